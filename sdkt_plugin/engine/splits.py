"""A dataset as one run uses it: splits loaded once, and protocols checked against them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import Dataset, Protocol, Split, SplitName
from sdkt_plugin.api.episode import send
from sdkt_plugin.backbones.pretrained import PretrainedBackbone
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.storage import tensor_fingerprint
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.assembly import build_dataset

_PRETRAINED_CHUNK = 32


class Splits:
    """The splits of a dataset, for a method on `backbone`."""

    def __init__(self, dataset: Dataset, backbone: Backbone | None, named: bool = True) -> None:
        self.dataset, self._named = dataset, named
        frozen = isinstance(backbone, PretrainedBackbone) and backbone.frozen
        self._frozen: PretrainedBackbone | None = backbone if frozen else None  # type: ignore[assignment]
        self._loaded: dict[str, Split] = {}
        self._features: dict[str, Split | None] = {}

    @classmethod
    def of(cls, config: RunConfig, backbone: Backbone | None, given: Dataset | None) -> "Splits":
        """Those of a dataset that was `given` as an object, or else of the one the config names."""
        return cls(given or build_dataset(config, backbone), backbone, named=given is None)

    def digests(self, *names: SplitName) -> dict[str, str]:
        """What tells a dataset that is an object from another; nothing for one with a name."""
        return {name: self[name].content_digest() for name in names if not self._named}

    def __getitem__(self, name: SplitName) -> Split:
        if name not in self._loaded:
            self._loaded[name] = self.dataset.load(name)
        return self._loaded[name]

    def protocol(self, config: RunConfig, name: SplitName) -> Protocol:
        """The config's test protocol; on validation classes, with no more ways than they allow."""
        protocol = Protocol(config.ways, config.shots, config.queries)
        if name == "val" and (usable := self[name].count_classes(protocol)) is not None:
            return replace(protocol, ways=max(min(protocol.ways, usable), 2))
        return protocol

    @contextmanager
    def fed(self, name: SplitName) -> Iterator[Split]:
        """The split as the method takes it, in this block only.

        A frozen network's features stand in for the images, and are kept on disk under a key of
        its weights, its preprocessing and the data.
        """
        if (backbone := self._frozen) is None:
            yield self[name]
            return
        if name not in self._features:
            weights = tensor_fingerprint(backbone.trunk.state_dict())
            key = [weights, backbone.description["preprocessing"], *["patches"] * backbone.patches]
            self._features[name] = self[name].with_encoder(partial(_trunk_features, backbone), key)
        features = self._features[name]
        split = self[name] if features is None else features
        try:
            with backbone.skipping_trunk(features is not None):
                yield split
        finally:
            split.save_features()


def _trunk_features(backbone: PretrainedBackbone, images: Tensor) -> Tensor:
    chunks = send(images, backbone.get_buffer("mean").device).split(_PRETRAINED_CHUNK)
    with evaluating(backbone):
        return torch.cat([backbone.trunk_features(chunk) for chunk in chunks])
