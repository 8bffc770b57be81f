"""From a bench's file to its trainings and tests. Nothing here reads data or run folders."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sdkt_plugin import registry
from sdkt_plugin.base.errors import SdktError, located, suggest
from sdkt_plugin.base.settings import as_plain_data
from sdkt_plugin.config.bench_spec import (
    BenchSpec,
    DatasetEntry,
    MethodEntry,
    ProtocolEntry,
    Published,
)
from sdkt_plugin.config.resolve import (
    UNKNOWN_KEY,
    configure,
    dataset_class,
    presets_for,
    reconfigure,
    scopes_for,
)
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.config.scopes import DATA_BLOCKS, Scope, not_overridden, refuse_unknown
from sdkt_plugin.config.sharing import keys_of_tests, reaching
from sdkt_plugin.engine.assembly import build_protocol

MAX_TESTS = 100_000

_PINNED: tuple[str, ...] = ("dataset", "data_root", "skip_unreadable", "framing", "ways", "shots")
_PINNED += ("queries", "episodes", "episode_sampler", "episode_seed")


@dataclass(frozen=True, eq=False)
class Column:
    """Episodes that every row is tested on.

    Attributes:
        config: holds the keys that decide them; its method plays no part.
        changes: the same keys, and all settings of the dataset and the sampler.
        data, task: the two parts of its title.
    """

    source: DatasetEntry
    config: RunConfig
    changes: Mapping[str, Any]
    published: Mapping[str, Published]
    data: str = ""
    task: str = ""

    @property
    def title(self) -> str:
        return f"{self.data}, {self.task}"


@dataclass(frozen=True, eq=False)
class Test:
    """One row in one column at one seed.

    Attributes:
        train: the bench's training set, unless each dataset is its own.
    """

    __test__ = False  # For pytest, which collects by name.

    entry: MethodEntry
    train: str | None
    column: Column
    training: RunConfig
    config: RunConfig


class Plan:
    """Making one checks every key of a bench."""

    def __init__(self, spec: BenchSpec) -> None:
        self.spec, self._config = spec, {"episode_seed": 0} | spec.config
        self._scopes: list[Scope] = []
        self._presets: list[str] = []
        with located(spec.name):
            for name, count in Counter(entry.name for entry in spec.methods).items():
                if count > 1:
                    raise SdktError(f"methods has {name!r} {count} times; give each its own label")
            found = [
                self._column(data, protocol)
                for data in spec.test or spec.train
                for protocol in data.protocols or spec.protocols or [ProtocolEntry()]
            ]
            self.columns = _titled(found)
            count = len(spec.methods) * len(spec.train or [0]) * len(found) * len(spec.seeds)
            if count > MAX_TESTS:
                raise SdktError(f"it has {count:,} tests, of {MAX_TESTS:,} at most; divide it")
            self.tests = list(self._tests())
            if self.tests:
                refuse_unknown(spec.config, self._scopes, f"config.{{key}} {UNKNOWN_KEY}")
            if (preset := spec.config.get("preset")) and preset not in self._presets:
                raise SdktError(f"unknown preset {preset!r}; {suggest(str(preset), self._presets)}")
        self._trained_on = {t.training.dataset_label for t in self.tests if t.training.total_steps}
        self._tuning = any(test.config.tune for test in self.tests)

    def uses(self, column: Column) -> dict[str, Any]:
        """What `Domains` must know, for all rows of a column to be tested on the same classes."""
        validating = self.spec.split == "val" or column.config.dataset_label in self._trained_on
        return {"validating": validating, "tuning": self._tuning}

    def source_of(self, column: Column) -> RunConfig:
        """A training that a column's episodes follow from, even if no row of the bench trains."""
        if own := [test.training for test in self.tests if test.column is column]:
            return max(own, key=lambda training: training.total_steps)
        if self.spec.train:
            return configure(self._of_data(self.spec.train[0]))
        return replace(column.config, steps=0)

    def _of_data(self, data: DatasetEntry, more: Mapping[str, Any] = {}) -> dict[str, Any]:
        own = not_overridden(data.values, more) | dict(more) | {"dataset": data.dataset}
        scopes = [s for s in scopes_for(self._config | own) if s.block in DATA_BLOCKS]
        self._scopes += scopes
        known = {*_PINNED, *(key for scope in scopes for key in scope.keys)}
        for key in own.keys() - known:
            near = suggest(key, [name for name in known if "." not in name])
            raise SdktError(f"{key!r} is no key of a test's episodes on {data.dataset}; {near}")
        return {k: v for k, v in not_overridden(self._config, own).items() if k in known} | own

    def _column(self, data: DatasetEntry, protocol: ProtocolEntry) -> Column:
        values = self._of_data(data, protocol.values)
        config = configure(values)
        changes = {key: getattr(config, key) for key in _PINNED}
        for scope in (each for each in scopes_for(values) if each.block in DATA_BLOCKS):
            settings = as_plain_data(scope.kind.Settings()) | dict(scope.values_in(config))
            changes |= {scope.own_key(name): value for name, value in settings.items()}
        return Column(data, config, changes, protocol.published)

    def _tests(self) -> Iterator[Test]:
        groups = [(data, self.columns) for data in self.spec.train] or [
            (data, [column for column in self.columns if column.source is data])
            for data in self.spec.test
        ]
        for data, columns in groups:
            for entry in (entry for entry in self.spec.methods if entry.method and columns):
                with located(entry.name):
                    yield from self._row(entry, data, columns)

    def _row(self, entry: MethodEntry, data: DatasetEntry, columns: list[Column]) -> Iterator[Test]:
        base = not_overridden(self._config, data.values) | data.values
        base |= {"method": entry.method, "dataset": data.dataset}
        self._presets += (presets := presets_for(base))
        if base.get("preset") not in presets:
            base.pop("preset", None)
        whole = not_overridden(base, entry.values) | entry.values
        scopes = scopes_for(whole)
        self._scopes += scopes
        refuse_unknown([*entry.values, *data.values], scopes, "{key!r} " + UNKNOWN_KEY)
        strategy = Scope(str(entry.method)).pick(whole).get("strategy")
        later = keys_of_tests(entry.values, whole) if entry.share_training else set()
        early = {key: value for key, value in entry.values.items() if key not in later}
        trained = not_overridden(base, early) | early
        trained = not_overridden(trained, ["strategy"])
        if registry.methods.load(str(entry.method)).fixed_ways and not strategy:
            trained["ways"] = max(column.config.ways for column in columns)
        training = configure(reaching(trained, trained), episode_seed=None)

        tested = Scope.tested(training.method, strategy)
        changes = {"strategy": strategy, **(tested.pick(whole) if strategy else {})}
        changes |= {key: entry.values[key] for key in later}
        own = self._own_counts(entry, whole, training)
        for seed in self.spec.seeds:
            seeded = replace(training, seed=seed)
            for column in columns:
                config = reconfigure(seeded, {**changes, **column.changes, **own})
                train = training.dataset_label if self.spec.train else None
                yield Test(entry, train, column, seeded, config)

    def _own_counts(
        self, entry: MethodEntry, values: Mapping[str, Any], training: RunConfig
    ) -> dict[str, Any]:
        """Episodes and queries in which a row departs from its columns, as a dear method may."""
        own = {}
        usual = dataset_class(training.dataset).defaults.get("episodes", RunConfig.episodes)
        if "episodes" not in values and training.episodes != usual:
            own["episodes"] = training.episodes
        for name in ("episodes", "queries"):
            if (key := f"{entry.method}.{name}") in values or name in entry.values:
                own[name] = values[key if key in values else name]
        return own


def _titled(columns: Sequence[Column]) -> list[Column]:
    """Each with the shortest title that tells it from the others."""
    labels = {column.config.dataset_label for column in columns}
    short = Counter(Path(label).name for label in labels)
    titled = []
    for column in columns:
        label = column.config.dataset_label
        data = Path(label).name if short[Path(label).name] == 1 else label
        titled.append(replace(column, data=data, task=_task(column.config)))
    for key in ("queries", "episodes", "episode_seed", "framing"):
        titles = Counter(column.title for column in titled)
        alike = {(c.title, getattr(c.config, key)) for c in titled}
        titled = [
            replace(c, task=f"{c.task}, {_told(key, getattr(c.config, key))}")
            if titles[c.title] > 1 and sum(title == c.title for title, _ in alike) > 1
            else c
            for c in titled
        ]
    return list({column.title: column for column in titled}.values())


def _told(key: str, value: Any) -> str:
    return f"{value} {key}" if key in ("queries", "episodes") else f"{key}={value}"


def _task(config: RunConfig) -> str:
    if dataset_class(config.dataset).regression:
        return f"{config.shots} support points"
    protocol = build_protocol(config)
    shaped = protocol.least == replace(protocol, sampler=None)
    parts = [f"{config.ways}-way {config.shots}-shot" * shaped, config.sampler_label]
    return ", ".join(filter(None, parts))
