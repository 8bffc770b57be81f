"""From names to objects: the dataset, the backbone and the method of a config."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import Dataset, Protocol
from sdkt_plugin.api.method import Method, Problem
from sdkt_plugin.backbones.pretrained import Finetune, PretrainedBackbone
from sdkt_plugin.base.device import uses_bfloat16
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.config.resolve import dataset_class
from sdkt_plugin.config.run_config import OBJECT, RunConfig


def build_dataset(config: RunConfig, backbone: Backbone | None = None) -> Dataset:
    """The config's dataset, with images of a size that suits `backbone` if it is pretrained."""
    if config.dataset.startswith(OBJECT):
        raise SdktError("this run's dataset was a Python object; pass it again as dataset=")
    kind, size = dataset_class(config.dataset), config.image_size
    if isinstance(backbone, PretrainedBackbone):
        size = min(backbone.side(config.framing == "whole"), kind.native_size or 10**9)
    if config.dataset in registry.datasets:
        dataset = kind(config.data_root, size)
    else:
        dataset = kind(Path(config.dataset), size, config.skip_unreadable, config.framing)
    return dataset.with_settings(**config.dataset_settings) if config.dataset_settings else dataset


def build_protocol(config: RunConfig) -> Protocol:
    """That of the config's tests."""
    kind = registry.samplers.load(config.episode_sampler) if config.sampler_label else None
    sampler = kind and kind(**config.sampler_settings)
    return Protocol(config.ways, config.shots, config.queries, sampler)


def build_backbone(
    name: str,
    input_shape: tuple[int, ...] = (),
    image_size: int | None = None,
    finetune: Finetune | None = None,
    description: dict[str, Any] | None = None,
) -> Backbone:
    """A backbone by name. `input_shape` is for an untrained one, the rest for `FAMILY:SOURCE`."""
    family, colon, source = name.partition(":")
    kind = registry.backbones.load(family)
    if issubclass(kind, PretrainedBackbone):
        if not source:
            raise SdktError(f"{family} needs a model; write {family}:NAME or {family}:FOLDER")
        return kind(source, image_size, finetune or "frozen", description)
    if colon:
        raise SdktError(f"the backbone {family} takes no model name; write just {family}")
    return kind(input_shape)


def build_method(
    name: str,
    input_shape: tuple[int, ...],
    ways: int | None,
    *,
    backbone: str = "conv4",
    base_classes: int | None = None,
    outputs: int = 1,
    **settings: Any,
) -> Method:
    """An untrained method for a training loop of your own. `ways=None` means regression.

    Example:
        >>> method = build_method("sparse-dkt-shared", (1, 28, 28), ways=5, price=3)
    """
    problem = Problem(ways, base_classes, outputs)
    return registry.methods.load(name)(build_backbone(backbone, input_shape), problem, **settings)


def as_tested(
    method: Method, config: RunConfig, base: Callable[[Method], Tensor | None] = lambda _: None
) -> Method:
    """A trained method with the config's test-time settings, or under its strategy.

    Args:
        base: gives a method's features of training images, for a strategy that reads them.
    """
    method = method.with_settings(**config.settings)
    method.mixed_precision = uses_bfloat16(config.precision, next(method.parameters()).device)
    method.mirrored = config.mirror
    if config.strategy is not None:
        strategy = registry.strategies.load(config.strategy)(**config.strategy_settings)
        if strategy.reads_base and (features := base(method)) is not None:
            strategy = strategy.given_base(features)
        method = method.under(strategy)
        method.mirrored = config.mirror
    return method
