"""The items that may become vectors, where a kernel matrix is too large to form."""

import torch
from torch import Tensor

MIN_SHORTLIST, SHORTLIST_A_CLASS, MAX_SHORTLIST = 2048, 5, 8192
# Its multiples, modulo 1, are spread evenly however many of them are taken.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def shortlist(features: Tensor, targets: Tensor, ways: int | None) -> Tensor:
    """Positions `(tasks, k)`, ascending: about as many of each class, or all of a small one.

    A class's share is spread evenly along one fixed direction in feature space, so that it does not
    depend on the order of the items. `targets` are coded, as a `Support` holds them.
    """
    items, width = features.shape[1:]
    size = min(max(SHORTLIST_A_CLASS * (ways or 1), MIN_SHORTLIST), MAX_SHORTLIST, items)
    direction = torch.arange(width, dtype=features.dtype, device=features.device).cos()
    along = (features * direction).sum(2).argsort(dim=1, stable=True)
    classes, grouped = _classes(targets, ways).gather(1, along).sort(dim=1, stable=True)
    first, end = (torch.searchsorted(classes, classes, right=side) for side in (False, True))
    place = (torch.arange(items, device=features.device) - first).double()
    turn = (place * _GOLDEN_RATIO).frac() * (end - first)
    chosen = turn.argsort(dim=1, stable=True)[:, :size]
    return along.gather(1, grouped.gather(1, chosen)).sort(dim=1).values


def _classes(targets: Tensor, ways: int | None) -> Tensor:
    if ways is None:
        return torch.zeros_like(targets[..., 0], dtype=torch.long)
    return (targets[..., 0] > 0).long() if ways == 2 else targets.argmax(2)
