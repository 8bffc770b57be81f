"""Which items make up an episode. A sampler knows labels and positions, never the items."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import RandomState
from torch import Tensor

from sdkt_plugin.api.dataset import Protocol


@dataclass(frozen=True, eq=False)
class BalancedSampler:
    """Classes at random, and equally many items of each, without replacement.

    Attributes:
        labels: `(items,)`, each below `classes`.
    """

    labels: np.ndarray
    classes: int

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.classes)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The positions of each class's items."""
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(self.class_sizes)[:-1])

    def usable_classes(self, protocol: Protocol) -> np.ndarray:
        """The classes with enough items for the protocol."""
        return np.flatnonzero(self.class_sizes >= protocol.shots + protocol.queries)

    def draw(self, protocol: Protocol, episodes: Iterable[RandomState]) -> tuple[Tensor, Tensor]:
        """The positions and labels `(tasks, items)` of each episode, support items first."""
        usable = self.usable_classes(protocol)
        ways, shots, each = protocol.ways, protocol.shots, protocol.shots + protocol.queries
        index, labels = [], []
        for random in episodes:
            classes = random.permutation(usable)[:ways]
            # Row-major in (each, ways): the first `shots` rows are the support set.
            grid = np.stack([random.permutation(self.members[c])[:each] for c in classes], axis=1)
            support = random.permutation(ways * shots)
            query = random.permutation(ways * protocol.queries) + ways * shots
            order = np.concatenate([support, query])
            index.append(grid.ravel()[order])
            labels.append(order % ways)
        return torch.from_numpy(np.stack(index)), torch.from_numpy(np.stack(labels))

    def outsiders(
        self, protocol: Protocol, episode: RandomState, random: RandomState
    ) -> np.ndarray:
        """As many items of other classes as an episode has queries."""
        absent = np.ones(self.classes, dtype=bool)
        absent[episode.permutation(self.usable_classes(protocol))[: protocol.ways]] = False
        return random.choice(np.flatnonzero(absent[self.labels]), protocol.ways * protocol.queries)
