"""A bench as its YAML file describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from sdkt_plugin import registry
from sdkt_plugin.base.errors import SdktError, located, suggest
from sdkt_plugin.base.settings import NonNegativeFloat, validate
from sdkt_plugin.config.files import format_assignments, read_named, shipped
from sdkt_plugin.config.limits import MAX_SEEDS
from sdkt_plugin.config.run_config import Seed, Subject, keys_about
from sdkt_plugin.config.scopes import flatten, name_of, not_overridden, owner_of
from sdkt_plugin.config.sweep_spec import Request

T = TypeVar("T")

_PACKAGE = "sdkt_plugin.tune_configs.benches"
# The keys that say what a task looks like.
_PROTOCOL_KEYS = (*keys_about(Subject.TASK_SIZE), "episode_sampler")
# Keys that must not stand in a bench's `config`, or in one of its rows, and where they belong.
_NOT_IN_CONFIG = {"method": "methods", "dataset": "train and test"}
_NOT_IN_ROWS = {
    # A method that is dear to test may take fewer queries than its column.
    **{key: "protocols" for key in _PROTOCOL_KEYS if key != "queries"},
    "dataset": "train and test",
    "draws": "protocols",
    "seed": "seeds",
    "episode_seed": "config",
}


@dataclass(frozen=True)
class Published:
    """A score and the ± beside it, and support vectors a head. An accuracy is in percent."""

    accuracy: Annotated[NonNegativeFloat, Field(le=100)] | None = None
    deviation: NonNegativeFloat | None = None
    vectors: int | None = None
    delta_auprc: Annotated[float, Field(ge=-1, le=1)] | None = None
    r2: Annotated[float, Field(le=1)] | None = None
    note: str | None = None
    """How its conditions differ from the column's, in a few words that are printed beside it."""

    def __post_init__(self) -> None:
        if self.accuracy is None and self.delta_auprc is None and self.r2 is None:
            raise ValueError("it needs an accuracy, a delta_auprc or an r2")


@dataclass(frozen=True)
class MethodEntry:
    """A row: a method with flat `values`, its strategy among them, or other code's predictions."""

    method: str | None = None
    label: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    share_training: bool = True
    predictions: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        if self.label or not self.method:
            return self.label or Path(self.predictions[0]).stem
        values = dict(self.values)
        preset = values.pop("preset", None)
        strategy = values.pop("strategy", None)
        parts = [self.method, preset and f"({preset})", strategy and f"+ {strategy}"]
        return " ".join(filter(None, [*parts, format_assignments(values)]))


@dataclass(frozen=True)
class ProtocolEntry:
    """The flat keys of a test's episodes, and figures from elsewhere by a row's name or method."""

    values: dict[str, Any] = field(default_factory=dict)
    published: dict[str, Published] = field(default_factory=dict)


@dataclass(frozen=True)
class DatasetEntry:
    """A dataset's name or folder, with flat keys of its own and perhaps its own protocols."""

    dataset: str
    values: dict[str, Any] = field(default_factory=dict)
    protocols: list[ProtocolEntry] = field(default_factory=list)


@dataclass(frozen=True)
class BenchSpec:
    """The keys of a bench's file. `config` is flat: `dkt.noise`, not nested."""

    name: str
    methods: list[MethodEntry] = field(default_factory=list)
    train: list[DatasetEntry] = field(default_factory=list)
    test: list[DatasetEntry] = field(default_factory=list)
    protocols: list[ProtocolEntry] = field(default_factory=list)
    seeds: Annotated[list[Seed], Field(min_length=1)] = field(default_factory=lambda: [0, 1, 2])
    split: Literal["val", "test"] = "test"
    config: dict[str, Any] = field(default_factory=dict)
    resources: Request = field(default_factory=Request)
    reference: str | None = None

    def pinned(self, values: Mapping[str, Any], seeds: int | None = None) -> "BenchSpec":
        """Return this bench with other values for some keys, wherever it sets them.

        Args:
            values: keys and values, as flags give them. `method` is a name or a list of names,
                and picks rows or adds them. `seed` is the first of the seeds.
            seeds: how many seeds to train, in place of the bench's own number.
        """
        values = flatten(values)
        rows = self.methods
        if wanted := _listed(values.pop("method", None)):
            rows = [
                row
                for name in map(str, wanted)
                for row in [r for r in rows if name in (r.method, r.name)] or [MethodEntry(name)]
            ]
        left_out = {row.method for row in self.methods} - {row.method for row in rows}
        # Keys of the methods that are left out go too, so that one command suits any `--method`.
        config, values = (
            {key: value for key, value in keys.items() if owner_of(key) not in left_out}
            for keys in (self.config, values)
        )
        rows = [
            replace(row, values=_without_overridden(row.values, values, row.method)) for row in rows
        ]
        numbers = self.seeds
        if seeds or "seed" in values:
            numbers = _seed_range(values.pop("seed", numbers[0]), seeds or len(numbers))

        # In the config, these would reach the validation of each training, and so repeat it.
        shape = {key: values[key] for key in _PROTOCOL_KEYS if key in values}
        kept = {key: value for key, value in values.items() if key not in shape}

        def protocols(entries: list[ProtocolEntry]) -> list[ProtocolEntry]:
            moved = shape.keys() - {"queries"}
            return [
                ProtocolEntry(
                    _without_overridden(e.values, values) | shape, {} if moved else e.published
                )
                for e in entries
            ]

        shared_protocols = self.protocols
        if shape and not shared_protocols:
            shared_protocols = [ProtocolEntry()]
        return replace(
            self,
            methods=[row for number, row in enumerate(rows) if row not in rows[:number]],
            test=[
                DatasetEntry(
                    e.dataset, _without_overridden(e.values, values), protocols(e.protocols)
                )
                for e in self.test
            ],
            protocols=protocols(shared_protocols),
            seeds=numbers,
            config=_checked_config(not_overridden(config, kept) | kept),
        )


def shipped_benches() -> dict[str, Path]:
    """Return the files of the benches that come with the package, by name."""
    return shipped(_PACKAGE)


def load_bench(source: Path | str) -> BenchSpec:
    """Read and check a bench, from a YAML file or by the name of a shipped one."""
    path, written = read_named(source, "bench", _PACKAGE)
    with located(path.name):
        if not written.get("methods"):
            raise SdktError("it lists no methods; write methods: [NAME, ...]")
        return parse_bench({"name": path.stem, **written}, path.parent)


def parse_bench(values: Mapping[str, Any], beside: Path = Path()) -> BenchSpec:
    """Check the `values` of a bench's file. A relative path is looked for `beside` it first."""
    values = {str(key): value for key, value in values.items() if value is not None}
    parsers: dict[str, Callable[[Any], Any]] = {
        "methods": lambda written: _method(written, beside),
        "train": lambda written: _dataset(written, beside),
        "test": lambda written: _dataset(written, beside),
        "protocols": _protocol,
    }
    values |= {key: _each(key, values.get(key), parse) for key, parse in parsers.items()}
    config = flatten(_mapping(values.get("config", {}), "config"))
    if "seed" in config and isinstance(values.get("seeds"), list):
        raise SdktError("both seed and a list of seeds are given; keep one")
    if not isinstance(values.get("seeds"), list):
        values["seeds"] = _seed_range(config.pop("seed", 0), values.get("seeds", 3))
    values["config"] = _checked_config(config)
    resources = _mapping(values.get("resources", {}), "resources")
    values["resources"] = validate(Request, resources, "resources")
    spec = validate(BenchSpec, values | {"name": str(values.get("name", "bench"))}, "a bench")
    if len(set(spec.seeds)) < len(spec.seeds):
        raise SdktError("seeds repeats a number; list each once")
    if not (spec.train or spec.test):
        raise SdktError("it names no dataset; write train: NAME, test: [NAME, ...] or both")
    if any(entry.protocols for entry in spec.train):
        raise SdktError("train has protocols, which are a test's; move them to test")
    rows = {name for entry in spec.methods for name in (entry.name, entry.method) if name}
    for protocol in (*spec.protocols, *(p for entry in spec.test for p in entry.protocols)):
        if unknown := protocol.published.keys() - rows - set(registry.methods.names()):
            name = min(unknown)
            raise SdktError(f"published names {name!r}, which is no row; {suggest(name, rows)}")
    names = [entry.name for entry in spec.methods]
    if spec.reference is not None and spec.reference not in names:
        raise SdktError(f"reference={spec.reference!r} is no row; {suggest(spec.reference, names)}")
    return spec


def _method(written: Any, beside: Path) -> MethodEntry:
    values = _mapping({"method": written} if isinstance(written, str) else written, "an entry")
    own = {key: values.pop(key) for key in ("label", "share_training") if key in values}
    own |= {"label": str(own["label"])} if own.get("label") is not None else {}
    if "predictions" in values:
        files = [_locate_file(name, beside) for name in _listed(values.pop("predictions"))]
        if values or not files:
            raise SdktError("give it a label and one or more files of predictions, and no more")
        return validate(MethodEntry, own | {"predictions": files}, "an entry")
    if not (method := values.pop("method", None)):
        raise SdktError("it has neither a method nor predictions; write {method: NAME, ...}")
    registry.methods.load(str(method))
    values = _with_settings(values)
    for key in values:
        if place := _NOT_IN_ROWS.get(name_of(key)):
            raise SdktError(f"{key} must be the same for all methods; set it under {place}")
    return validate(MethodEntry, own | {"method": str(method), "values": values}, "an entry")


def _dataset(written: Any, beside: Path) -> DatasetEntry:
    values = _mapping(written if isinstance(written, Mapping) else {"dataset": written}, "an entry")
    if (name := values.pop("dataset", None)) is None or isinstance(name, list | Mapping):
        raise SdktError("it names no dataset; write a name, a folder or {dataset: NAME, ...}")
    protocols = _each("protocols", values.pop("protocols", None), _protocol)
    source = str(name) if name in registry.datasets else _locate_file(name, beside)
    return DatasetEntry(source, _with_settings(values), protocols)


def _protocol(written: Any) -> ProtocolEntry:
    values = _mapping(written, "an entry")
    published = {
        name: validate(Published, _mapping(figures, f"published.{name}"), f"published.{name}")
        for name, figures in _mapping(values.pop("published", None) or {}, "published").items()
    }
    return ProtocolEntry(_with_settings(values), published)


def _with_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Return an entry's flat keys, whether they stand in it or under its `settings`."""
    values = _mapping(values.pop("settings", None) or {}, "settings") | values
    return flatten({"episode_sampler" if k == "sampler" else k: v for k, v in values.items()})


def _checked_config(config: dict[str, Any]) -> dict[str, Any]:
    for key in config:
        shared = owner_of(key) in registry.methods and _NOT_IN_ROWS.get(name_of(key))
        if place := _NOT_IN_CONFIG.get(key) or shared:
            raise SdktError(f"a bench takes no {key} in its config; set it under {place}")
    return config


def _without_overridden(
    own: dict[str, Any], later: Mapping[str, Any], owner: Any = None
) -> dict[str, Any]:
    return not_overridden(own, [name_of(k) if owner_of(k) == owner else k for k in later])


def _seed_range(first: Any, count: Any) -> list[int]:
    if not (type(first) is type(count) is int and first >= 0 and 0 < count <= MAX_SEEDS):
        raise SdktError(
            f"{count!r} seeds from {first!r} cannot be counted; give seeds a list, or a whole "
            f"number from 1 to {MAX_SEEDS}"
        )
    return list(range(first, first + count))


def _each(key: str, written: Any, parse: Callable[[Any], T]) -> list[T]:
    entries = []
    for number, entry in enumerate(_listed(written), start=1):
        with located(f"{key}, entry {number}"):
            entries.append(parse(entry))
    return entries


def _locate_file(name: Any, beside: Path) -> str:
    path = Path(str(name)).expanduser()
    return str((beside / path).absolute()) if (beside / path).exists() else str(path)


def _mapping(written: Any, what: str) -> dict[str, Any]:
    if not isinstance(written, Mapping):
        raise SdktError(f"{what} holds no mapping; write {{key: value, ...}}")
    return {str(key): value for key, value in written.items()}


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]
