"""The one typed description of a run, and how it is put together from flags, files and defaults."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from sdkt_plugin import registry
from sdkt_plugin.base.errors import SdktError, SdktWarning, suggest
from sdkt_plugin.base.settings import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    as_plain_data,
    field_names,
    validate,
)

DEFAULT_METHOD = "sparse-dkt"
DEFAULT_DATASET = "digits"


@dataclass(frozen=True)
class RunConfig:
    """Everything that decides a run. Make one with `configure`, which checks and completes it."""

    method: str = DEFAULT_METHOD
    preset: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    strategy: str | None = None
    strategy_settings: dict[str, Any] = field(default_factory=dict)

    dataset: str = DEFAULT_DATASET
    data_root: str | None = None
    skip_unreadable: bool = False
    image_size: PositiveInt | None = None
    backbone: str = "conv4"
    finetune: Literal["frozen", "projection", "full"] = "frozen"

    ways: PositiveInt = 5
    shots: PositiveInt = 5
    queries: PositiveInt = 15
    episodes: PositiveInt = 600
    probabilities: Literal["calibrated", "sigmoid"] = "calibrated"
    tune: bool = False

    steps: NonNegativeInt = 1000
    train_ways: PositiveInt = 5
    train_shots: PositiveInt = 5
    train_queries: PositiveInt = 5
    tasks_per_step: PositiveInt = 1
    lr: PositiveFloat = 1e-3
    kernel_lr: NonNegativeFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.0
    augment: bool = True
    val_every: PositiveInt = 250
    val_episodes: PositiveInt = 100
    checkpoint_every: PositiveInt = 100

    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0
    device: str = "auto"
    precision: Literal["float32", "bfloat16"] = "float32"

    def to_dict(self) -> dict[str, Any]:
        """Plain data, from which `configure` makes an equal config."""
        return asdict(self)


TEST_TIME_KEYS = frozenset(
    {"strategy", "dataset", "data_root", "skip_unreadable", "ways", "shots", "queries", "episodes"}
    | {"probabilities", "tune", "val_episodes", "seed", "device", "precision"}
)
"""The keys of the run config that a trained run can be tested with other values of."""

_NESTED = ("settings", "strategy_settings")
_RUN_KEYS = [name for name in field_names(RunConfig) if name not in _NESTED]


def configure(values: Mapping[str, Any] | None = None, /, **more: Any) -> RunConfig:
    """The config of one run, from keys of the run config and settings, side by side.

    What is not given comes from the preset, else the method's defaults, else the dataset's.
    `dataset` is a name, a folder's path or a `Dataset` object.

    Example:
        >>> configure(method="sparse-dkt-shared", dataset="omniglot", shots=5, price=2)
    """
    given = _flatten({**(values or {}), **more})
    return configure_each([given.pop("method", DEFAULT_METHOD)], given)[0]


def configure_each(methods: Sequence[str], values: Mapping[str, Any]) -> list[RunConfig]:
    """One config a method. `key` reaches every method that has it, and `method.key` one."""
    given = _flatten(values)
    resolvers = [_Resolver(method, given) for method in methods]
    known = {key for resolver in resolvers for key in resolver.known_keys()}
    for key in given:
        if key not in known:
            near = [name for name in known if ("." in name) == ("." in key)]
            raise SdktError(
                f"{key!r} is not a key of the run config, nor a setting of "
                f"{' or '.join(map(str, methods))}; {suggest(key, near)}"
            )
    presets = [name for resolver in resolvers for name in resolver.method.presets]
    for key, preset in given.items():
        if key.split(".")[-1] == "preset" and preset is not None and preset not in presets:
            raise SdktError(f"unknown preset {preset!r}; {suggest(str(preset), presets)}")
    return [resolver.resolve() for resolver in resolvers]


def reconfigure(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """The config for testing a trained run in another way. Training's own keys cannot change."""
    changes, values = _flatten(changes), config.to_dict()
    tested = registry.methods.load(config.method)
    for key, value in changes.items():
        name = key.rpartition(".")[2]
        trained = name in tested.training_settings or name in set(_RUN_KEYS) - TEST_TIME_KEYS
        if trained and value != {**config.settings, **values}.get(name):
            raise SdktError(f"{name} is fixed once a run is trained; start a new one with sdkt run")
    if changes.get("strategy", config.strategy) != config.strategy:
        del values["strategy_settings"]
    if _dataset_name(changes.get("dataset", config.dataset)) != config.dataset:
        if dataset_class(changes["dataset"]).regression != (config.train_ways == 1):
            raise SdktError(
                "a run cannot move between classification and regression; test it on a dataset "
                f"of the same kind as {config.dataset}"
            )
        values = {k: v for k, v in values.items() if k not in ("ways", "shots", "queries")}
    if strategy := changes.get("strategy", config.strategy):
        fixed, tested = tested.training_settings, registry.strategies.load(str(strategy))
        # The method's own settings play no part in a test under another strategy.
        own = field_names(tested.Settings)
        for key in changes.keys() & config.settings.keys() - {*own, *fixed}:
            raise SdktError(f"the strategy {strategy} has no setting {key!r}; {suggest(key, own)}")
        changes = {f"{strategy}.{k}" if k in own else k: v for k, v in changes.items()}
    if any(key.rpartition(".")[2] in tested.tuning_grid for key in changes):
        values["tune"] = False  # Or tuning would overrule the value that was just asked for.
    return configure(_flatten(values), **changes)


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise SdktError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")


def is_pretrained(backbone: str) -> bool:
    """Whether a backbone is named `FAMILY:SOURCE`."""
    return ":" in backbone


def dataset_class(dataset: Any) -> Any:
    """The class behind a dataset's name, a folder's path or a `Dataset` object."""
    if not isinstance(dataset, str | Path):
        if not hasattr(dataset, "load"):
            raise SdktError(f"dataset={dataset!r} is not valid; give a name, a folder or a Dataset")
        return type(dataset)
    if dataset in registry.datasets:
        return registry.datasets.load(str(dataset))
    if str(dataset).startswith("object:"):
        from sdkt_plugin.api.dataset import Dataset

        return Dataset
    if not Path(dataset).is_dir():
        raise SdktError(
            f"{str(dataset)!r} is neither a dataset nor a folder; "
            f"{suggest(str(dataset), registry.datasets.names())}"
        )
    from sdkt_plugin.data.own.folder import FolderDataset

    return FolderDataset


def _flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"dkt": {"noise": 1}}` becomes `{"dkt.noise": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in _flatten(value).items()}
        else:
            flat[str(key)] = value
    return flat


class _Resolver:
    """Picks out of the given values those that are meant for one method."""

    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        self.name, self.given = str(name), given
        self.method = registry.methods.load(self.name)
        self.run = self._pick(_RUN_KEYS, given, self.name)
        self.strategy_name = str(self.run["strategy"]) if self.run.get("strategy") else None
        self.strategy = self.strategy_name and registry.strategies.load(self.strategy_name)

    def known_keys(self) -> list[str]:
        scopes = [(_RUN_KEYS, [self.name])]
        scopes.append((field_names(self.method.Settings), ["settings", self.name]))
        if self.strategy:
            owners = ["strategy_settings", str(self.strategy_name)]
            scopes.append((field_names(self.strategy.Settings), owners))
        return [
            key
            for names, owners in scopes
            for name in names
            for key in (name, *(f"{owner}.{name}" for owner in owners))
        ]

    def resolve(self) -> RunConfig:
        source = self.run.get("dataset", DEFAULT_DATASET)
        dataset, name = dataset_class(source), _dataset_name(source)
        preset = self.run.get("preset") if self.run.get("preset") in self.method.presets else None
        defaults = {
            **getattr(source, "defaults", dataset.defaults),
            **self.method.defaults.get("*", {}),
            **self.method.defaults.get(name, {}),
            **self.method.presets.get(preset, {}),
        }
        if is_pretrained(str(self.run.get("backbone", ""))):
            defaults |= _pretrained_defaults(self.run.get("finetune", "frozen"), defaults)

        values = self._pick(_RUN_KEYS, defaults) | self.run
        values |= {"method": self.name, "dataset": name, "preset": preset}
        if values.get("data_root") is not None:
            values["data_root"] = str(Path(str(values["data_root"])).expanduser().absolute())
        values["settings"] = self._settings(self.method, self.name, "settings", defaults)
        if self.strategy_name:
            values["strategy_settings"] = self._settings(
                self.strategy, self.strategy_name, "strategy_settings", {}
            )
        config = validate(RunConfig, values, "a run")
        self._check(config, dataset.regression)
        return config

    def _settings(
        self, owner: Any, name: str, block: str, defaults: Mapping[str, Any]
    ) -> dict[str, Any]:
        names = field_names(owner.Settings)
        for clash in set(names) & set(_RUN_KEYS):
            raise SdktError(
                f"{name} has a setting {clash!r}, which is a key of the run config; rename the "
                f"setting, for example to inner_{clash}"
            )
        stored = {n: self.given[f"{block}.{n}"] for n in names if f"{block}.{n}" in self.given}
        values = self._pick(names, defaults) | stored | self._pick(names, self.given, name)
        return as_plain_data(validate(owner.Settings, values, name))

    @staticmethod
    def _pick(names: Sequence[str], values: Mapping[str, Any], scope: str = "") -> dict[str, Any]:
        """The values of `names`; `scope.name` overrides the bare `name`."""
        keys = [(name, name) for name in names] + [(name, f"{scope}.{name}") for name in names]
        return {name: values[key] for name, key in keys if key in values}

    def _check(self, config: RunConfig, regression: bool) -> None:
        registry.backbones.load(config.backbone.partition(":")[0])
        if isinstance(config.settings.get("kernel"), str):
            registry.kernels.load(config.settings["kernel"])
        check_device_name(config.device)
        if self.strategy and hasattr(self.method, "Strategy"):
            replaced = set(field_names(self.method.Strategy.Settings))
            for key in sorted(replaced & self.given.keys() - config.strategy_settings.keys()):
                message = f"{key} has no effect on the test, whose strategy is {config.strategy}"
                warnings.warn(message, SdktWarning, stacklevel=2)
        for name, part in ((self.name, self.method), (self.strategy_name, self.strategy)):
            if regression and part and not part.regression:
                raise SdktError(
                    f"{name} classifies only, and {config.dataset} is regression; "
                    "choose another, such as sparse-dkt"
                )
        for key in ("ways", "train_ways"):
            if regression and getattr(config, key) != 1:
                raise SdktError(f"regression has no classes; leave {key} at 1")
            if not regression and getattr(config, key) < 2:
                raise SdktError(f"classification needs two classes; set {key} to 2 or more")


def _dataset_name(source: Any) -> str:
    if not isinstance(source, str | Path):
        return f"object:{type(source).__name__}"
    if source in registry.datasets or str(source).startswith("object:"):
        return str(source)
    return str(Path(source).absolute())


def _pretrained_defaults(finetune: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A pretrained backbone has its own input size, and needs little training or none."""
    own: dict[str, Any] = {"image_size": None}
    if "kernel" not in defaults:
        own["kernel"] = "cosine"  # Batch norm would need training to find its statistics.
    if finetune == "frozen":
        return own | {"steps": 0}
    short = {"steps": min(defaults.get("steps", 1000), 1000), "val_every": 250}
    return own | short | {"lr": 1e-5 if finetune == "full" else 1e-4}
