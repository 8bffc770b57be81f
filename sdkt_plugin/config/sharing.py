"""Which of the keys that a study varies leave the training as it is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sdkt_plugin.config.resolve import scopes_for
from sdkt_plugin.config.scopes import Scope

# Training reads some of these, but only in order to validate.
_OF_TESTS = frozenset(
    {"strategy", "shots", "queries", "episodes", "episode_sampler", "episode_seed"}
    | {"probabilities", "tune", "mirror", "val_episodes"}
)


def keys_of_tests(keys: Iterable[str], values: Mapping[str, Any]) -> set[str]:
    """Those of `keys` that the run which flat `values` describe can be given after its training."""
    scopes = scopes_for(values)
    return {key for key in keys if _is_of_tests(key, scopes)}


def reaching(values: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the flat `values` that mean something to the run that `run` describes."""
    known = {key for scope in scopes_for(run) for key in scope.keys}
    return {key: value for key, value in values.items() if key in known}


def _is_of_tests(key: str, scopes: Sequence[Scope]) -> bool:
    reached = {scope.block: scope for scope in scopes if key in scope.keys}
    if reached.keys() & {"strategy_settings", "sampler_settings"}:
        return True
    if method := reached.get("settings"):
        kind = method.kind
        return method.keys[key] in {*kind.test_settings, *kind.tuning_grid} - kind.training_settings
    return "" in reached and reached[""].keys[key] in _OF_TESTS
