"""Which items make up an episode. A sampler knows labels and positions, never the items."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import RandomState

from sdkt_plugin.api.dataset import Protocol


def balanced_episode(
    members: Sequence[np.ndarray], usable: np.ndarray, protocol: Protocol, random: RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and labels of equally many `members` of some `usable` classes, support first."""
    ways, shots, each = protocol.ways, protocol.shots, protocol.shots + protocol.queries
    classes = random.permutation(usable)[:ways]
    # Row-major in (each, ways): the first `shots` rows are the support set.
    grid = np.stack([random.permutation(members[c])[:each] for c in classes], axis=1)
    support = random.permutation(ways * shots)
    query = random.permutation(ways * protocol.queries) + ways * shots
    order = np.concatenate([support, query])
    return grid.ravel()[order], order % ways


def outsiders(
    labels: np.ndarray, inside: np.ndarray, count: int, random: RandomState
) -> np.ndarray:
    """The positions of some items of other classes than those of the items at `inside`."""
    return random.choice(np.flatnonzero(~np.isin(labels, labels[inside])), count)


def shuffled_batch(
    items: int, size: int, number: int, shuffle: Callable[[int], RandomState]
) -> np.ndarray:
    """The positions of batch `number`, where each epoch takes the items in a new order."""
    epoch, place = divmod(number, max(items // size, 1))
    return shuffle(epoch).permutation(items)[place * size :][:size]
