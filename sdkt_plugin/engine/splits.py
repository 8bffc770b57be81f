"""A dataset as one run uses it: splits loaded once, and protocols checked against them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import Dataset, Protocol, Split, SplitName
from sdkt_plugin.api.episode import send
from sdkt_plugin.api.method import Method
from sdkt_plugin.backbones.pretrained import PretrainedBackbone
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.assembly import build_protocol

_PRETRAINED_CHUNK = 32
_BASE_ITEMS = 1024


class Splits:
    """The splits of a dataset, for a method on `backbone`.

    Attributes:
        label: the dataset's, as `RunConfig.dataset_label` has it.
        whole: whether classes are tested that the dataset would otherwise keep for training.
        named: false for a dataset that was given as an object.
        uncropped: whether a pretrained backbone takes its images with their borders.
    """

    def __init__(
        self,
        dataset: Dataset,
        backbone: Backbone | None,
        label: str = "",
        whole: bool = False,
        named: bool = True,
        uncropped: bool = False,
    ) -> None:
        self.dataset, self.label, self.whole, self.named = dataset, label, whole, named
        self._pretrained = backbone if isinstance(backbone, PretrainedBackbone) else None
        self.uncropped = uncropped
        self._loaded: dict[str, Split] = {}
        self._features: dict[str, Split | None] = {}
        self._undivided: dict[int, Splits | None] = {}

    def undivided(self, seen: Dataset | None) -> "Splits | None":
        """See `Dataset.undivided`."""
        if id(seen) not in self._undivided:
            whole = self.dataset.undivided(seen)
            self._undivided[id(seen)] = (
                Splits(whole, self._pretrained, self.label, True, uncropped=self.uncropped)
                if whole
                else None
            )
        return self._undivided[id(seen)]

    @cached_property
    def stamp(self) -> str | None:
        return self.dataset.stamp()

    def digests(self, *names: SplitName) -> dict[str, str]:
        """What tells a dataset that is an object from another; nothing for one with a name."""
        return {n: self[n].content_digest() for n in names if not self.named}

    def __getitem__(self, name: SplitName) -> Split:
        if name not in self._loaded:
            self._loaded[name] = self.dataset.load(name)
        return self._loaded[name]

    def protocol(self, config: RunConfig, name: SplitName) -> Protocol:
        """The config's test protocol; on validation classes, with no more ways than they allow."""
        protocol = build_protocol(config)
        if protocol.sampler and not self[name].takes_samplers:
            raise SdktError(
                f"{self.label} draws its own episodes, and takes no sampler; leave out "
                f"{config.episode_sampler}"
            )
        if name == "val" and (usable := self[name].count_classes(protocol)) is not None:
            return replace(protocol, ways=max(min(protocol.ways, usable), 2))
        return protocol

    @contextmanager
    def fed(self, name: SplitName) -> Iterator[Split]:
        """The split as the method takes it, in this block only.

        A frozen network's features stand in for the images, and are kept on disk.
        """
        if (backbone := self._pretrained) is None:
            yield self[name]
            return
        with backbone.taking(whole=self.uncropped):
            if backbone.frozen and name not in self._features:
                encode = partial(_trunk_features, backbone)
                self._features[name] = self[name].with_encoder(encode, backbone.cache_key())
            features = self._features.get(name)
            split = self[name] if features is None else features
            try:
                with backbone.taking(self.uncropped, features=features is not None):
                    yield split
            finally:
                split.save_features()

    def base_features(self, method: Method) -> Tensor:
        """A method's features of a sample of the training images."""
        with self.fed("train") as split:
            images = split.minibatch(_BASE_ITEMS, 0, 0).support_x
            return method.encode(send(images, next(method.parameters()).device))[0]


def _trunk_features(backbone: PretrainedBackbone, images: Tensor) -> Tensor:
    chunks = send(images, backbone.get_buffer("mean").device).split(_PRETRAINED_CHUNK)
    with evaluating(backbone):
        return torch.cat([backbone.trunk_features(chunk) for chunk in chunks])
