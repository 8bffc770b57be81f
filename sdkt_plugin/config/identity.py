"""When two configs ask for the same run, even if different releases wrote them."""

from dataclasses import replace

from sdkt_plugin import registry
from sdkt_plugin.base.settings import without_defaults
from sdkt_plugin.base.storage import fingerprint
from sdkt_plugin.config.run_config import RunConfig, is_pretrained

_PLACES = ("device", "data_root", "checkpoint_every")
_IDLE_IN_TRAINING = (*_PLACES, "episodes", "episode_seed", "probabilities", "tune")


def identity(config: RunConfig) -> str:
    """A digest of all that is not at its declared default, which a new key therefore leaves be."""
    if not is_pretrained(config.backbone):
        config = replace(config, finetune=RunConfig.finetune)
    values = config.to_dict()
    for block, group, name in (
        ("settings", registry.methods, config.method),
        ("strategy_settings", registry.strategies, str(config.strategy)),
    ):
        if name in group:
            values[block] = without_defaults(values[block], group.load(name).Settings())
    return fingerprint(without_defaults(values, RunConfig()))


def same_run(one: RunConfig, other: RunConfig) -> bool:
    return one == other or identity(one) == identity(other)


def identity_of_training(config: RunConfig) -> str:
    """The same for the weights: without the keys that only a test reads, or that name a place."""
    usual = RunConfig()
    return identity(replace(config, **{key: getattr(usual, key) for key in _IDLE_IN_TRAINING}))


def identity_of_test(config: RunConfig) -> str:
    """The same for a result: wherever it was made, and however its episodes' seed is written."""
    usual = {key: getattr(RunConfig, key) for key in _PLACES}
    return identity(replace(config, **usual, episode_seed=config.test_seed))
