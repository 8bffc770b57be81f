"""From the keys and values that a user gives, and the defaults of plugins, to a checked config."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdkt_plugin import registry
from sdkt_plugin.api.stage import Stage
from sdkt_plugin.base.device import check_device_name
from sdkt_plugin.base.errors import SdktError, SdktWarning, suggest
from sdkt_plugin.base.settings import as_plain_data, field_names, validate, without_defaults
from sdkt_plugin.config.datasets import ask_contents, dataset_class, dataset_name
from sdkt_plugin.config.limits import check_limits
from sdkt_plugin.config.run_config import (
    DEFAULT_DATASET,
    DEFAULT_METHOD,
    DEFAULT_SAMPLER,
    FLAT_KEYS,
    OBJECT,
    RUN,
    RUN_KEYS,
    Role,
    RunConfig,
    Subject,
    keys_about,
    keys_with,
)
from sdkt_plugin.config.scopes import (
    STAGES,
    Scope,
    flatten,
    name_of,
    owner_of,
    refuse_unknown,
    scopes_of,
)

if TYPE_CHECKING:
    from sdkt_plugin.api.dataset import Contents

UNKNOWN_KEY = "is not a key of the run config, nor a setting of {owners}"

_REPLACED_IN_TASKS = {"shots": "support", "queries": "query_limit", "train_shots": "train_support"}


def configure(values: Mapping[str, Any] | None = None, /, **more: Any) -> RunConfig:
    """Make and check the config of one run.

    Whatever is not given comes from the preset, or else from the defaults of the method, of the
    dataset, and of its modality, in that order.

    Args:
        values: keys of the run config and settings of its plugins, side by side. `dataset` is a
            name, the path of a folder or table, or a `Dataset` object.
        more: the same as keywords, which outrank `values`.

    Example:
        >>> configure(method="sparse-dkt-shared", dataset="omniglot", shots=5, price=2)
    """
    given = flatten({**(values or {}), **more})
    return configure_each([given.pop("method", DEFAULT_METHOD)], given)[0]


def configure_each(methods: Sequence[str], values: Mapping[str, Any]) -> list[RunConfig]:
    """Make a config for each method. `key` reaches all that have it, and `method.key` one."""
    given = flatten(values)
    runs = [_Resolver(str(method), given) for method in methods]
    refuse_unknown(given, [scope for run in runs for scope in run.scopes], "{key!r} " + UNKNOWN_KEY)
    presets = [name for run in runs for name in run.presets]
    for key, preset in given.items():
        if name_of(key) == "preset" and preset is not None and preset not in presets:
            raise SdktError(f"unknown preset {preset!r}; {suggest(str(preset), presets)}")
    return [run.config() for run in runs]


def scopes_for(values: Mapping[str, Any]) -> list[Scope]:
    """List the scopes of the run that flat `values` describe, its stages' among them."""
    return _Resolver(str(values.get("method", DEFAULT_METHOD)), values).scopes


def presets_for(values: Mapping[str, Any]) -> list[str]:
    """List the presets that are open to the run that flat `values` describe."""
    return _Resolver(str(values.get("method", DEFAULT_METHOD)), values).presets


def contents_of(config: RunConfig) -> "Contents":
    """Return what the dataset of a config says of itself, such as its defaults."""
    return ask_contents(config.dataset, config.dataset_settings, vars(config))


def reconfigure(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """Make the config that tests a trained run in another way.

    Raises:
        SdktError: if one of the `changes` would need another training.
    """
    changes = flatten(changes)
    values = config.to_dict()
    fixed = keys_with(Role.TRAINING).union(registry.methods.load(config.method).training_settings)
    _refuse_changes_to_training(config, changes, fixed)
    del values["target_kind"], values["modality"]
    dataset = dataset_name(changes.get("dataset", config.dataset))
    if dataset not in registry.datasets and isinstance(changes.get("dataset", ""), str | Path):
        values |= {"modality": config.modality}  # A folder is read as the run's own data were.
    if dataset == config.dataset:
        values["target_kind"] = config.target_kind
    else:
        _require_the_same_kind(config, values | changes)
        its_own = [*keys_about(Subject.TASK_SIZE), "draws", "framing", "dataset_settings"]
        if _is_set_for_each_source(config):
            its_own.append("modality_settings")
        values = {key: value for key, value in values.items() if key not in its_own}
    if changes.get("episode_sampler", config.episode_sampler) != config.episode_sampler:
        del values["sampler_settings"]
    strategy = changes.get("strategy", config.strategy)
    tested = Scope.tested(config.method, strategy)
    if strategy != config.strategy:
        del values["strategy_settings"]
    if strategy:
        of_method = changes.keys() & config.settings.keys() - fixed
        refuse_unknown(of_method, [tested], "the strategy {owners} has no setting {key!r}")
        own = {tested.own_key(name): value for name, value in tested.pick(changes).items()}
        changes = {k: v for k, v in changes.items() if k not in tested.keys} | own
    if "episodes" in changes and "draws" not in changes:
        values["draws"] = None
    if tested.pick(changes).keys() & tested.kind.tuning_grid.keys():
        values["tune"] = False  # Or tuning would overrule the value that was just asked for.
    # The preset's values are all here already, and another dataset may not know its name.
    changed = configure(flatten(values), **changes | {"preset": None})
    return replace(changed, preset=config.preset, train_support=config.train_support)


def _refuse_changes_to_training(
    config: RunConfig, changes: Mapping[str, Any], fixed: frozenset[str]
) -> None:
    """Raise if a change reaches a stage, or gives another value to what the weights depend on."""
    stages = [stage.get("name", Stage.name) for stage in config.train_stages]
    changed = [key for key in changes if owner_of(key) in stages]
    changed += [
        name_of(key)
        for key, value in changes.items()
        if name_of(key) in fixed and not _leaves_as_it_is(config, key, value)
    ]
    scopes = [Scope.of_backbone(config.backbone)]
    if config.modality and not _is_set_for_each_source(config):
        scopes.append(Scope.of_modality(config.modality))
    for scope in scopes:
        trained = _checked(scope, scope.values_in(config))
        asked = _checked(scope, trained | scope.pick(changes))
        changed += [name for name in trained if asked[name] != trained[name]]
    if changed:
        raise SdktError(
            f"{changed[0]} is fixed once a run is trained; start a new one with sdkt run"
        )


def _leaves_as_it_is(config: RunConfig, key: str, value: Any) -> bool:
    """Say whether a key has this value in a config already, once `configure` has normalised it.

    A config holds `finetune=None`, for one, if its backbone is not pretrained, whatever was given.
    """

    def value_in(some: RunConfig) -> Any:
        return (some.settings | vars(some)).get(name_of(key))

    if value == value_in(config):
        return True
    if value_in(config) is None and value != value_in(RunConfig()):
        return False  # `configure` would drop it, and `finetune=full` would seem to have been done.
    with suppress(SdktError), warnings.catch_warnings(action="ignore"):
        asked = configure(flatten(config.to_dict()) | {"preset": None, key: value})
        return value_in(asked) == value_in(config)
    return False


def _is_set_for_each_source(config: RunConfig) -> bool:
    """Say whether the modality's settings describe the data, and not the network's inputs."""
    return config.modality is None or Scope.of_modality(config.modality).kind.learns_each_source


def _require_the_same_kind(config: RunConfig, values: Mapping[str, Any]) -> None:
    """Raise unless the dataset that flat `values` name has the run's target and modality."""
    _, contents = _dataset_scopes_and_contents(values["dataset"], values, values)
    if contents.target is not config.target:
        raise SdktError(
            "a run cannot move between classification and regression; test it on a dataset "
            f"of the same kind as {config.dataset}"
        )
    if config.modality and contents.modality not in (None, config.modality):
        raise SdktError(
            f"the run takes the modality {config.modality}, and that dataset has "
            f"{contents.modality}; test it on a dataset of the same kind as {config.dataset}"
        )


def _dataset_scopes_and_contents(
    dataset: Any, given: Mapping[str, Any], keys: Mapping[str, Any]
) -> tuple[list[Scope], "Contents"]:
    """Return the scope of a dataset's settings, which an object lacks, and what it then holds."""
    name = dataset_name(dataset)
    if name.startswith(OBJECT):
        return [], ask_contents(dataset, {}, keys)
    scope = Scope.of_dataset(name, dataset_class(dataset))
    settings = validate(scope.kind.Settings, scope.pick(given), scope.owner)
    return [scope], ask_contents(dataset, vars(settings), keys)


class _Resolver:
    """Picks, out of the given values and the defaults, those that are meant for one method.

    Attributes:
        contents: what the dataset says of itself.
        defaults: those of the target, modality, dataset, method, preset and backbone, merged.
        values: the keys of the run config, from what was given and from the defaults.
        scopes: all that a given key may reach.
    """

    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        run = Scope(name)
        asked = run.pick(given)
        for key in ("data_root", "init_run"):
            if asked.get(key) is not None:
                asked[key] = str(Path(str(asked[key])).expanduser().absolute())
        dataset = asked.get("dataset", DEFAULT_DATASET)
        if asked.get("init_run") and "backbone" not in asked:
            inherited = _keys_of_origin(Path(asked["init_run"]), dataset)
            asked = run.pick(inherited) | asked
            given = inherited | dict(given)
        self.given = given
        _, self.method, *self.strategies = scopes_of(name, asked.get("strategy"))
        self.of_data, self.contents = _dataset_scopes_and_contents(dataset, given, asked)
        of_dataset = {"modality": self.contents.modality, "target_kind": self.contents.target.name}
        for key, value in of_dataset.items():
            if asked.get(key) not in (None, value):
                raise SdktError(f"{dataset_name(dataset)} has the {key} {value}; leave {key} out")
        modality = self.contents.modality
        self.modality = Scope.of_modality(modality) if modality else None

        self.presets = [*self.method.kind.presets, *self.contents.presets]
        preset = asked.get("preset") if asked.get("preset") in self.presets else None
        self.defaults = self._defaults(dataset_name(dataset), preset)
        chosen = run.pick(self.defaults) | asked
        self.backbone = Scope.of_backbone(str(chosen.get("backbone", RunConfig.backbone)))
        finetune = chosen.get("finetune") or "frozen"
        self.defaults |= self.backbone.kind.run_defaults(finetune, self.defaults)

        usual = run.pick(self.defaults)
        self.values = usual | asked | of_dataset
        self.values |= {"method": name, "dataset": dataset_name(dataset), "preset": preset}
        self.values["finetune"] = finetune
        if "episodes" in asked and "draws" not in asked:
            self.values["draws"] = None  # A dataset's usual draws would overrule the episodes.
        if usual.get("framing") and self.values["framing"] is None:
            self.values["framing"] = "plain"  # Asked for as `none`, against the dataset's default.
        self.stages = _stages_by_name(self.values.get(STAGES) or [])
        sampler = Scope.of_sampler(str(self.values.get("episode_sampler", DEFAULT_SAMPLER)))
        self.of_data = [sampler, *self.of_data]
        # Settings that say how a user's files are read mean nothing to a dataset with a name.
        is_path = Path(dataset_name(dataset)).is_absolute()
        if self.modality and (is_path or not self.modality.kind.learns_each_source):
            self.of_data.append(self.modality)
        stages = map(Scope.of_stage, self.stages)
        self.scopes = [run, self.method, *self.strategies, *stages, *self.of_data, self.backbone]

    def config(self) -> RunConfig:
        """Check all values, and return them as a config."""
        values = self.values | {STAGES: [self._stage(name) for name in self.stages]}
        for scope in (self.method, self.backbone):
            settings = scope.pick(self.defaults) | scope.pick(self.given)
            values[scope.block] = _checked(scope, settings)
        for scope in self.strategies:
            usual = scope.kind.regression_defaults if self.contents.target.regression else {}
            values[scope.block] = _checked(scope, scope.pick(usual) | scope.pick(self.given))
        for scope in self.of_data:
            settings = _checked(scope, scope.pick(self.given))
            values[scope.block] = without_defaults(settings, scope.kind.Settings())
        config = validate(RunConfig, values, "a run")
        if not self.backbone.kind.is_pretrained:
            config = replace(config, finetune=None)
        config = replace(config, train_support=config.train_support or config.support)
        _check(config, [self.method, *self.strategies])
        self._warn_of_idle_values(config)
        return config

    def _defaults(self, dataset: str, preset: Any) -> dict[str, Any]:
        """Merge all defaults but the backbone's, from the weakest to the strongest."""
        name = self.method.owner
        method = self.method.kind
        contents = self.contents
        layers = [self.modality.kind.defaults if self.modality else {}, contents.defaults]
        of_data = [item for layer in layers for item in flatten(layer).items()]
        is_of_tasks = contents.defaults.get("support") is not None
        return {
            **contents.target.defaults,
            **{key: value for key, value in of_data if owner_of(key) != name},
            **method.defaults.get("*", {}),
            **(method.regression_defaults if contents.target.regression else {}),
            **(method.task_defaults.get(contents.target.name, {}) if is_of_tasks else {}),
            **{name_of(key): value for key, value in of_data if owner_of(key) == name},
            **method.defaults.get(dataset, {}),
            **contents.presets.get(preset, {}),
            **method.defaults.get(preset, {}),
            **method.presets.get(preset, {}),
        }

    def _stage(self, name: str) -> dict[str, Any]:
        values = {**self.stages[name], **Scope.of_stage(name).pick(self.given)}
        stage = validate(Stage, values, f"the stage {name}")
        return without_defaults(as_plain_data(stage), Stage())

    def _warn_of_idle_values(self, config: RunConfig) -> None:
        """Warn of given values that are valid, and that nothing in this run reads."""
        messages = []
        if config.strategy and hasattr(self.method.kind, "Strategy"):
            replaced = set(field_names(self.method.kind.Strategy.Settings))
            messages += [
                f"{key} has no effect on the test, whose strategy is {config.strategy}"
                for key in sorted(replaced & self.given.keys() - config.strategy_settings.keys())
            ]
        taken = field_names(self.modality.kind.Settings) if self.modality else []
        messages += [
            f"{key} has no effect on {config.dataset}, which holds no images"
            for key in FLAT_KEYS
            if self.given.get(key) and key not in taken
        ]
        if config.support is not None:
            messages += [
                f"{key} has no effect on a family of tasks; set {instead}"
                for key, instead in _REPLACED_IN_TASKS.items()
                if key in self.given
                and self.given[key] != self.defaults.get(key, getattr(RunConfig, key))
            ]
        for message in messages:
            warnings.warn(message, SdktWarning, stacklevel=3)


def _stages_by_name(written: Any) -> dict[str, Mapping[str, Any]]:
    if not (
        isinstance(written, list | tuple) and all(isinstance(s, Stage | Mapping) for s in written)
    ):
        raise SdktError(f"{STAGES} is not a list of stages; write [{{name: NAME, steps: N}}, ...]")
    stages = [vars(stage) if isinstance(stage, Stage) else stage for stage in written]
    named = {str(stage.get("name", Stage.name)): stage for stage in stages}
    if len(named) < len(stages) or any(
        n in registry.methods or n in registry.strategies for n in named
    ):
        raise SdktError("give each stage a name that no other stage, method or strategy has")
    return named


def _keys_of_origin(run_dir: Path, dataset: Any) -> dict[str, Any]:
    """Return the flat values that a run on `dataset` takes over from the one it starts from."""
    if not (run_dir / "config.json").is_file():
        raise SdktError(f"{run_dir} is not a run folder; give --init a folder that sdkt run made")
    stored = RUN.read_json(run_dir / "config.json").get("config", {})
    origin = RunConfig.from_stored(stored, str(run_dir))
    keys = ["backbone", "backbone_settings", "finetune", "image_size"]
    if Path(dataset_name(dataset)).is_absolute():
        keys.append("modality")
    if not _is_set_for_each_source(origin):
        keys.append("modality_settings")
    return flatten({key: getattr(origin, key) for key in keys})


def _checked(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """Check values for the settings of a scope, and return all its settings as plain data."""
    if clashes := sorted(set(scope.names) & set(RUN_KEYS)):
        raise SdktError(
            f"{scope.owner} has a setting {clashes[0]!r}, which is a key of the run config; rename "
            f"the setting, for example to inner_{clashes[0]}"
        )
    settings = as_plain_data(validate(scope.kind.Settings, values, scope.owner))
    return {name: settings[name] for name in scope.names}


def _check(config: RunConfig, learners: Sequence[Scope]) -> None:
    """Raise if values that are each valid do not fit together, or suit neither of `learners`."""
    if isinstance(config.settings.get("kernel"), str):
        registry.kernels.load(config.settings["kernel"])
    check_device_name(config.device)
    check_limits(config)
    if config.mirror and config.finetune in ("frozen", "projection"):
        raise SdktError("a frozen encoder's features are cached unmirrored; leave mirror out")
    for learner in learners:
        if config.regression and not learner.kind.regression:
            raise SdktError(
                f"{learner.owner} classifies only, and {config.dataset} is regression; "
                "choose another, such as sparse-dkt"
            )
    ways = {"ways": config.ways, "train_ways": config.train_ways}
    for stage in config.stages():
        if config.regression and stage.loss == "classes":
            raise SdktError(f"regression has no classes; set {stage.name}.steps=0")
        ways[f"{stage.name}.train_ways"] = stage.train_ways or config.train_ways
    for key, count in ways.items():
        config.target.check_ways(key, count)
