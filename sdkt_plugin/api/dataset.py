"""What a dataset is to the rest of the package: three splits that episodes are drawn from."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin.api.episode import Episode
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import default_data_root

SplitName = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Protocol:
    """The size of a task: classes, and support and query items a class (regression: one way)."""

    ways: int
    shots: int
    queries: int

    @property
    def items(self) -> int:
        return self.ways * (self.shots + self.queries)


class Split(ABC):
    """A source of episodes. Episode `i` is a pure function of `i`, the seed and the split."""

    name: str

    @abstractmethod
    def episodes(self, protocol: Protocol, seed: int, numbers: Sequence[int]) -> Episode:
        """The episodes with these numbers, as one batch on the CPU."""

    def random_state(self, seed: int, number: int) -> np.random.RandomState:
        """The only source of chance for one episode."""
        # RandomState's algorithms are frozen, so episodes outlast NumPy releases.
        entropy = [seed, zlib.crc32(self.name.encode()), number]
        return np.random.RandomState(np.random.PCG64(entropy))


@dataclass(frozen=True, eq=False)
class ClassSplit(Split):
    """Labelled items held in one tensor.

    Attributes:
        items: uint8 images `(items, channels, height, width)`, or float inputs `(items, ...)`.
        labels: `(items,)`, each an index into `class_names`.
    """

    name: str
    items: Tensor
    labels: Tensor
    class_names: Sequence[str]

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The positions of each class's items."""
        labels = self.labels.numpy()
        sizes = np.bincount(labels, minlength=len(self.class_names))
        return np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return np.array([len(members) for members in self.members])

    def usable_classes(self, protocol: Protocol) -> np.ndarray:
        """The classes with enough items for the protocol."""
        return np.flatnonzero(self.class_sizes >= protocol.shots + protocol.queries)

    def describe_small_classes(self, protocol: Protocol) -> str:
        """Name the classes that are too small, with their sizes; empty if all fit."""
        needed = protocol.shots + protocol.queries
        small = np.flatnonzero(self.class_sizes < needed)
        if not len(small):
            return ""
        named = ", ".join(f"{self.class_names[c]!r} has {self.class_sizes[c]}" for c in small[:8])
        more = f" and {len(small) - 8} more" if len(small) > 8 else ""
        return (
            f"{len(small)} of {len(self.class_names)} {self.name} classes have fewer than the "
            f"{needed} items that {protocol.shots} shots and {protocol.queries} queries need "
            f"({named}{more})"
        )

    def require(self, protocol: Protocol) -> np.ndarray:
        """The usable classes, or an error if they are fewer than the ways."""
        usable = self.usable_classes(protocol)
        if len(usable) >= protocol.ways:
            return usable
        prefix = "train_" if self.name == "train" else ""
        if len(self.class_names) < protocol.ways:
            raise SdktError(
                f"{protocol.ways} ways need more classes than the {len(self.class_names)} of the "
                f"{self.name} split; lower {prefix}ways"
            )
        raise SdktError(
            f"{self.describe_small_classes(protocol)}, which leaves too few for {protocol.ways} "
            f"ways; lower {prefix}shots or {prefix}queries"
        )

    def inputs(self, index: Tensor) -> Tensor:
        """The items at `index`, of any shape, as a network takes them."""
        items = self.items.index_select(0, index.flatten().to(self.items.device))
        items = items.float().div_(255) if items.dtype == torch.uint8 else items.float()
        return items.unflatten(0, index.shape)

    def with_items(self, items: Tensor) -> "ClassSplit":
        """The same episodes over other items, such as the images' features."""
        return replace(self, items=items)

    def draw(self, protocol: Protocol, seed: int, numbers: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The positions and labels `(tasks, items)` of each episode, support items first."""
        usable = self.require(protocol)
        ways, shots, each = protocol.ways, protocol.shots, protocol.shots + protocol.queries
        index, labels = [], []
        for number in numbers:
            random = self.random_state(seed, number)
            classes = random.permutation(usable)[:ways]
            # Row-major in (each, ways): the first `shots` rows are the support set.
            grid = np.stack([random.permutation(self.members[c])[:each] for c in classes], axis=1)
            support = random.permutation(ways * shots)
            query = random.permutation(ways * protocol.queries) + ways * shots
            order = np.concatenate([support, query])
            index.append(grid.ravel()[order])
            labels.append(order % ways)
        return torch.from_numpy(np.stack(index)), torch.from_numpy(np.stack(labels))

    def episodes(self, protocol: Protocol, seed: int, numbers: Sequence[int]) -> Episode:
        index, labels = self.draw(protocol, seed, numbers)
        size = protocol.ways * protocol.shots
        support, query = index[:, :size], index[:, size:]
        return Episode(
            support_x=self.inputs(support),
            support_y=labels[:, :size],
            query_x=self.inputs(query),
            query_y=labels[:, size:],
            ways=protocol.ways,
            support_class=self.labels[support],
            query_class=self.labels[query],
            support_index=support,
            query_index=query,
        )


class Dataset(ABC):
    """Three splits with no class in common. Register a subclass under `sdkt.datasets`.

    Attributes:
        defaults: the dataset's usual protocol, as keys of the run config or settings of methods.
        regression: whether targets are real numbers.
        native_size: the side of the stored images, if they have one. Nothing is gained by
            decoding them larger for a pretrained encoder, which resizes for itself.
        pretraining_note: said with each result of a pretrained encoder, if the test classes are
            likely to be in its training data.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    regression: ClassVar[bool] = False
    native_size: ClassVar[int | None] = None
    pretraining_note: ClassVar[str | None] = None

    def __init__(self, root: Path | None = None, image_size: int | None = None) -> None:
        """Only stores its arguments; `load` does the work."""
        self.root = Path(root) if root else default_data_root()
        self.image_size: int | None = image_size or self.defaults.get("image_size")

    @abstractmethod
    def load(self, split: SplitName) -> Split:
        """Read one split, with images at `image_size`."""

    def augment(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Distort training images `(items, channels, height, width)` on their own device.

        All chance comes from `generator`, which is on that device too.
        """
        return images

    @classmethod
    def prepare(cls, root: Path, sources: Sequence[Path] = ()) -> Path:
        """Write the dataset under `root`, from `sources` or by download, and return its folder."""
        raise SdktError(f"{cls.__name__} has nothing to prepare; use it as it is")
