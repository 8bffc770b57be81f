"""The checked search space of a sweep, and the run configs that its points stand for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, product, zip_longest
from typing import Any

from sdkt_plugin import registry
from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.base.settings import field_names
from sdkt_plugin.config.run_config import DEFAULT_METHOD, RunConfig, configure, reconfigure
from sdkt_plugin.sweep.axis import Axis
from sdkt_plugin.sweep.spec import SweepSpec, located

_DEFAULT_SAMPLES = 16
# These always take turns: a search among them would only find the easiest task.
_PROTOCOL_KEYS = ("dataset", "ways", "shots", "queries")
_BLOCKS = ("settings", "strategy_settings")


@dataclass(frozen=True)
class Cell:
    """One combination of the grid's values, with the axes that are left to sample in it."""

    fixed: Mapping[str, Any]
    grid: Mapping[str, Any]
    sampled: Mapping[str, Axis]


class Space:
    """Making one checks every key, and every listed value or end of a range, for every method.

    Args:
        trained: the config of the run that a sweep of test-time settings tests.

    Attributes:
        probes: the configs that were checked. Between them they take each of those values.
    """

    def __init__(self, spec: SweepSpec, trained: RunConfig | None = None) -> None:
        self.spec, self._trained = spec, trained
        self.probes: list[RunConfig] = []
        with located(spec.name):
            branches = list(self._branches())
            self._check_keys(branches)
            of_each = [self._cells(branch) for branch in branches]
        # Interleaved, so that even a few trials reach every method.
        self.cells: list[Cell] = list(filter(None, chain.from_iterable(zip_longest(*of_each))))

    @property
    def num_samples(self) -> int:
        """How many trials the sweep runs, unless it runs out of new configs."""
        if not any(cell.sampled for cell in self.cells):
            return min(self.spec.num_samples or len(self.cells), len(self.cells))
        return self.spec.num_samples or max(len(self.cells), _DEFAULT_SAMPLES)

    def configs(self, cell: Cell, point: Mapping[str, Any]) -> list[RunConfig]:
        """The config of each seed."""
        values = {**cell.fixed, **point}
        seeded = [values | {"seed": seed} for seed in self.spec.seeds] or [values]
        return list(map(self._configure, seeded))

    def _configure(self, values: Mapping[str, Any]) -> RunConfig:
        if self._trained:
            config = reconfigure(self._trained, {"device": "auto", **values})
        else:
            config = configure(values)
        if ":" in config.device:
            raise SdktError("Ray gives each trial its GPU; set device to auto, cuda or cpu")
        return config

    def _branches(self) -> Iterator["_Branch"]:
        base = self._trained or RunConfig(DEFAULT_METHOD)
        choices = []
        for key, group in (("method", registry.methods), ("strategy", registry.strategies)):
            with located(f"{'space' if key in self.spec.space else 'config'}.{key}"):
                names = [self.spec.config.get(key, getattr(base, key))]
                if key in self.spec.space:
                    names = list(Axis.parse(self.spec.space[key]).values)
                for name in names:
                    if name is not None or key == "method":
                        group.load(str(name))
                choices.append(names)
        for method, strategy in product(*choices):
            yield _Branch(method, strategy, trains=self._trained is None)

    def _check_keys(self, branches: list["_Branch"]) -> None:
        known = {key for branch in branches for key in branch.targets}
        owners = " or ".join(dict.fromkeys(name for branch in branches for name in branch.owners))
        for block in ("config", "space"):
            for key in getattr(self.spec, block):
                if key not in known:
                    near = [name for name in known if ("." in name) == ("." in key)]
                    raise SdktError(
                        f"{block}.{key} is not a key of the run config, nor a setting of "
                        f"{owners}; {suggest(key, near)}"
                    )

    def _cells(self, branch: "_Branch") -> list[Cell]:
        spec, parts = self.spec, {"method": branch.method, "strategy": branch.strategy}
        keys = branch.effective([key for key in (*spec.config, *spec.space) if key not in parts])
        fixed = parts | {key: spec.config[key] for key in keys if key in spec.config}
        written = {key: spec.space[key] for key in keys if key in spec.space}
        if spec.searches_defaults():
            written |= branch.default_space(besides=keys)
        with located("config"):
            self.probes += self.configs(Cell(fixed, {}, {}), {})
        axes = {}
        for key, axis in written.items():
            with located(f"space.{key}" if key in spec.space else f"the default space of {key}"):
                axes[key] = self._checked(Axis.parse(axis), key, fixed, branch)
        in_turn = {
            key: axis.values
            for key, axis in axes.items()
            if not axis.is_range
            and (axis.kind == "grid" or spec.search == "grid" or key in _PROTOCOL_KEYS)
        }
        sampled = {key: axis for key, axis in axes.items() if key not in in_turn}
        varied = {key: name for key, name in parts.items() if key in spec.space}
        return [
            Cell(fixed, varied | dict(zip(in_turn, values, strict=True)), sampled)
            for values in product(*in_turn.values())
        ]

    def _checked(self, axis: Axis, key: str, fixed: dict[str, Any], branch: "_Branch") -> Axis:
        if axis.is_range and self.spec.search == "grid":
            raise SdktError("a grid search cannot cover a range; list values, or search at random")
        probes = [self._configure(fixed | {key: value}) for value in axis.values]
        self.probes += probes
        # The setting's own type decides whether `[0, 10]` means whole numbers.
        return replace(axis, integer=isinstance(branch.value(probes[0], key), int))


class _Branch:
    """One method under one strategy, and the keys that reach them.

    Attributes:
        targets: for each way to write a key, the places in the config that it sets.
    """

    def __init__(self, method: str, strategy: str | None, trains: bool) -> None:
        self.method, self.strategy = method, strategy
        self.targets: dict[str, set[tuple[str, str]]] = {}
        self.owners: dict[str, Any] = {}
        self._add("", [name for name in field_names(RunConfig) if name not in _BLOCKS], method)
        # A trained method's settings play no part in a test under another strategy.
        if trains or not strategy:
            self.owners[method] = kind = registry.methods.load(method)
            self._add("settings", field_names(kind.Settings), method, "settings")
        if strategy:
            self.owners[strategy] = kind = registry.strategies.load(strategy)
            self._add(_BLOCKS[1], field_names(kind.Settings), strategy, _BLOCKS[1])

    def effective(self, keys: list[str]) -> list[str]:
        """The keys that reach this branch, but for bare ones that `owner.key` overrules."""
        scoped = {place for key in keys if "." in key for place in self.targets.get(key, ())}
        return [
            key
            for key in keys
            if key in self.targets and ("." in key or self.targets[key] - scoped)
        ]

    def default_space(self, besides: list[str]) -> dict[str, Any]:
        """The space that the tested part declares, but for what the keys `besides` set."""
        owner = self.strategy or self.method
        taken = {place for key in besides for place in self.targets[key]}
        declared = {f"{owner}.{key}": axis for key, axis in self.owners[owner].search_space.items()}
        return {k: axis for k, axis in declared.items() if not self.targets.get(k, set()) & taken}

    def value(self, config: RunConfig, key: str) -> Any:
        block, name = max(self.targets[key])
        return getattr(config, block)[name] if block else getattr(config, name)

    def _add(self, block: str, names: list[str], *scopes: str) -> None:
        for name in names:
            for key in (name, *(f"{scope}.{name}" for scope in scopes)):
                self.targets.setdefault(key, set()).add((block, name))
