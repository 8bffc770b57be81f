"""From the keys and values that a user gives, and the defaults of plugins, to a checked config."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdkt_plugin import registry
from sdkt_plugin.base.device import check_device_name
from sdkt_plugin.base.errors import SdktError, SdktWarning, suggest
from sdkt_plugin.base.settings import as_plain_data, field_names, validate
from sdkt_plugin.config.run_config import (
    DEFAULT_DATASET,
    DEFAULT_METHOD,
    OBJECT,
    RUN_KEYS,
    TEST_TIME_KEYS,
    RunConfig,
    is_pretrained,
)
from sdkt_plugin.config.scopes import Scope, flatten, name_of, refuse_unknown, scopes_of

UNKNOWN_KEY = "is not a key of the run config, nor a setting of {owners}"


def configure(values: Mapping[str, Any] | None = None, /, **more: Any) -> RunConfig:
    """The config of one run, from keys of the run config and settings, side by side.

    What is not given comes from the preset, else the method's defaults, else the dataset's.
    `dataset` is a name, a folder's path or a `Dataset` object.

    Example:
        >>> configure(method="sparse-dkt-shared", dataset="omniglot", shots=5, price=2)
    """
    given = flatten({**(values or {}), **more})
    return configure_each([given.pop("method", DEFAULT_METHOD)], given)[0]


def configure_each(methods: Sequence[str], values: Mapping[str, Any]) -> list[RunConfig]:
    """One config a method. `key` reaches every method that has it, and `method.key` one."""
    given = flatten(values)
    runs = [scopes_of(m, Scope(m).pick(given).get("strategy")) for m in map(str, methods)]
    refuse_unknown(given, [scope for scopes in runs for scope in scopes], "{key!r} " + UNKNOWN_KEY)
    presets = [name for _, method, *_ in runs for name in method.kind.presets]
    for key, preset in given.items():
        if name_of(key) == "preset" and preset is not None and preset not in presets:
            raise SdktError(f"unknown preset {preset!r}; {suggest(str(preset), presets)}")
    return [_resolve(given, *scopes) for scopes in runs]


def reconfigure(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """The config for testing a trained run in another way. Training's own keys cannot change."""
    changes, values = flatten(changes), config.to_dict()
    fixed = set(RUN_KEYS) - TEST_TIME_KEYS | registry.methods.load(config.method).training_settings
    if not is_pretrained(config.backbone):  # Release 0.1.0 called such a backbone frozen.
        changes = {k: v for k, v in changes.items() if k != "finetune" or v not in (None, "frozen")}
    for key, value in changes.items():
        if (name := name_of(key)) in fixed and value != {**config.settings, **values}.get(name):
            raise SdktError(f"{name} is fixed once a run is trained; start a new one with sdkt run")
    if _dataset_name(changes.get("dataset", config.dataset)) != config.dataset:
        if dataset_class(changes["dataset"]).regression != (config.train_ways == 1):
            raise SdktError(
                "a run cannot move between classification and regression; test it on a dataset "
                f"of the same kind as {config.dataset}"
            )
        values = {k: v for k, v in values.items() if k not in ("ways", "shots", "queries")}
    strategy = changes.get("strategy", config.strategy)
    tested = Scope.tested(config.method, strategy)
    if strategy != config.strategy:
        del values["strategy_settings"]
    if strategy:
        of_method = changes.keys() & config.settings.keys() - fixed
        refuse_unknown(of_method, [tested], "the strategy {owners} has no setting {key!r}")
        own = {tested.own_key(name): value for name, value in tested.pick(changes).items()}
        changes = {k: v for k, v in changes.items() if k not in tested.keys} | own
    if tested.pick(changes).keys() & tested.kind.tuning_grid.keys():
        values["tune"] = False  # Or tuning would overrule the value that was just asked for.
    return configure(flatten(values), **changes)


def dataset_class(dataset: Any) -> Any:
    """The class behind a dataset's name, a folder's path or a `Dataset` object."""
    if not isinstance(dataset, str | Path):
        if not hasattr(dataset, "load"):
            raise SdktError(f"dataset={dataset!r} is not valid; give a name, a folder or a Dataset")
        return type(dataset)
    if dataset in registry.datasets:
        return registry.datasets.load(str(dataset))
    if str(dataset).startswith(OBJECT):
        from sdkt_plugin.api.dataset import Dataset

        return Dataset
    if not Path(dataset).is_dir():
        raise SdktError(
            f"{str(dataset)!r} is neither a dataset nor a folder; "
            f"{suggest(str(dataset), registry.datasets.names())}"
        )
    from sdkt_plugin.data.own.folder import FolderDataset

    return FolderDataset


def _resolve(
    given: Mapping[str, Any], run: Scope, method: Scope, strategy: Scope | None = None
) -> RunConfig:
    asked = run.pick(given)
    source = asked.get("dataset", DEFAULT_DATASET)
    dataset, name = dataset_class(source), _dataset_name(source)
    preset = asked.get("preset") if asked.get("preset") in method.kind.presets else None
    defaults = {
        **getattr(source, "defaults", dataset.defaults),
        **method.kind.defaults.get("*", {}),
        **method.kind.defaults.get(name, {}),
        **method.kind.presets.get(preset, {}),
    }
    if is_pretrained(str(asked.get("backbone", ""))):
        defaults |= _pretrained_defaults(asked.get("finetune") or "frozen", defaults)

    values = run.pick(defaults) | asked | {"method": run.owner, "dataset": name, "preset": preset}
    if values.get("data_root") is not None:
        values["data_root"] = str(Path(str(values["data_root"])).expanduser().absolute())
    values[method.block] = _settings(method, method.pick(defaults) | method.pick(given))
    if strategy:
        values[strategy.block] = _settings(strategy, strategy.pick(given))
    config = validate(RunConfig, values, "a run")
    _check(config, dataset.regression, [method, strategy] if strategy else [method])
    if strategy and hasattr(method.kind, "Strategy"):
        replaced = set(field_names(method.kind.Strategy.Settings))
        for key in sorted(replaced & given.keys() - set(strategy.names)):
            message = f"{key} has no effect on the test, whose strategy is {config.strategy}"
            warnings.warn(message, SdktWarning, stacklevel=2)
    finetune = (config.finetune or "frozen") if is_pretrained(config.backbone) else None
    return replace(config, finetune=finetune)


def _settings(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    for clash in set(scope.names) & set(RUN_KEYS):
        raise SdktError(
            f"{scope.owner} has a setting {clash!r}, which is a key of the run config; rename the "
            f"setting, for example to inner_{clash}"
        )
    return as_plain_data(validate(scope.kind.Settings, values, scope.owner))


def _check(config: RunConfig, regression: bool, parts: Sequence[Scope]) -> None:
    registry.backbones.load(config.backbone.partition(":")[0])
    if isinstance(config.settings.get("kernel"), str):
        registry.kernels.load(config.settings["kernel"])
    check_device_name(config.device)
    for part in parts:
        if regression and not part.kind.regression:
            raise SdktError(
                f"{part.owner} classifies only, and {config.dataset} is regression; "
                "choose another, such as sparse-dkt"
            )
    for key in ("ways", "train_ways"):
        if regression and getattr(config, key) != 1:
            raise SdktError(f"regression has no classes; leave {key} at 1")
        if not regression and getattr(config, key) < 2:
            raise SdktError(f"classification needs two classes; set {key} to 2 or more")


def _dataset_name(source: Any) -> str:
    if not isinstance(source, str | Path):
        return OBJECT + type(source).__name__
    if source in registry.datasets or str(source).startswith(OBJECT):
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
