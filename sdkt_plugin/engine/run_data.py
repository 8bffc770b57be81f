"""A dataset as one run uses it: splits loaded once, and protocols checked against them."""

from dataclasses import replace

from sdkt_plugin.api.backbone import Backbone
from sdkt_plugin.api.dataset import ClassSplit, Dataset, Protocol, Split, SplitName
from sdkt_plugin.api.method import Problem
from sdkt_plugin.backbones.pretrained import PretrainedBackbone
from sdkt_plugin.config.run_config import RunConfig
from sdkt_plugin.engine.features import FrozenFeatureSplit


class RunData:
    """The splits of a dataset. Under a frozen backbone, their items are its cached features."""

    def __init__(self, dataset: Dataset, backbone: Backbone | None) -> None:
        self.dataset, self.backbone = dataset, backbone
        self._splits: dict[str, Split] = {}

    def split(self, name: SplitName) -> Split:
        if name not in self._splits:
            split, backbone = self.dataset.load(name), self.backbone
            frozen = isinstance(backbone, PretrainedBackbone) and backbone.frozen
            if frozen and isinstance(split, ClassSplit):
                split = FrozenFeatureSplit(split, backbone)  # type: ignore[arg-type]
            self._splits[name] = split
        return self._splits[name]

    def protocol(self, config: RunConfig, name: SplitName) -> Protocol:
        """The config's test protocol; on validation classes, with no more ways than they allow."""
        protocol, split = Protocol(config.ways, config.shots, config.queries), self.split(name)
        if name == "val" and isinstance(split, ClassSplit):
            usable = len(split.usable_classes(protocol))
            return replace(protocol, ways=max(min(protocol.ways, usable), 2))
        return protocol

    def check(self, name: SplitName, protocol: Protocol) -> list[str]:
        """Refuse a protocol that the split cannot fill, and name any classes that it leaves out."""
        split = self.split(name)
        if not isinstance(split, ClassSplit):
            return []
        split.require(protocol)
        small = split.describe_small_classes(protocol)
        return [f"{small}; they are left out"] if small else []

    def usable_classes(self, name: SplitName, protocol: Protocol) -> int | None:
        split = self.split(name)
        return len(split.usable_classes(protocol)) if isinstance(split, ClassSplit) else None

    def input_shape(self) -> tuple[int, ...]:
        split = self.split("val")
        if isinstance(split, ClassSplit):
            return tuple(split.items.shape[1:])
        return tuple(split.episodes(Protocol(1, 1, 1), 0, [0]).support_x.shape[2:])

    def problem(self, config: RunConfig) -> Problem:
        if self.dataset.regression:
            targets = self.split("val").episodes(Protocol(1, 1, 1), 0, [0]).support_y
            return Problem(ways=None, outputs=targets[0, 0].numel())
        # A run that trains nothing has no use for the training split, and does not read it.
        train = self.split("train") if config.steps else None
        return Problem(config.ways, len(train.class_names) if isinstance(train, ClassSplit) else 0)

    def save_features(self) -> None:
        for split in self._splits.values():
            if isinstance(split, FrozenFeatureSplit):
                split.save()
