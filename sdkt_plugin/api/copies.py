"""Finding the support items that are exact copies, equal in their features and their targets."""

import torch
from torch import Tensor

# Those of MurmurHash3's finaliser, as signed integers.
_MULTIPLIERS = (0xFF51AFD7ED558CCD - 2**64, 0xC4CEB9FE1A85EC53 - 2**64)
_CACHED_VALUES = 2**15


def count_copies(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Count how often each item occurs.

    Args:
        features: `(tasks, n, d)`.
        targets: `(tasks, n, heads)`.

    Returns:
        The counts `(tasks, n, 1)`, and a mask `(tasks, n)` of the items that repeat an earlier one.
    """
    first = _firsts(_joined(_hash(features), targets))
    pooled = _sums_at(first, torch.ones_like(first, dtype=torch.float64))
    return pooled.gather(1, first)[..., None], pooled == 0


def pooled_weights(features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Give the first copy of each item the weight of all its copies, and the others none.

    Args:
        features: `(tasks, n, d)`.
        targets: `(tasks, n, heads)`.
        weights: `(tasks, n)`; by default 1 for each item.

    Returns:
        `(tasks, n)`, in float64.
    """
    first = _firsts(_joined(_hash(features), targets))
    return _sums_at(first, (torch.ones_like(first) if weights is None else weights).double())


def contested(features: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return a mask `(tasks, n)` of the items whose features also occur with other targets.

    Such rows recur by nature, as in a table of categories, and each is an observation of its own.
    The arguments are those of `pooled_weights`. Items of weight 0 contest nothing.
    """
    hashes = _hash(features)
    distinct = _sums_at(_firsts(_joined(hashes, targets)), weights.double()) > 0
    first = _firsts(hashes)
    return _sums_at(first, distinct.long()).gather(1, first) > 1


def _sums_at(positions: Tensor, values: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter_add_(1, positions, values)


def _firsts(hashes: Tensor) -> Tensor:
    """Return for each item the position `(tasks, n)` of the first with its hash, maybe itself."""
    hashes, order = hashes.sort(dim=1)
    groups = (hashes.diff(dim=1, prepend=hashes[:, :1]) != 0).cumsum(1)
    firsts = torch.zeros_like(order).scatter_reduce_(1, groups, order, "amin", include_self=False)
    return torch.empty_like(order).scatter_(1, order, firsts.gather(1, groups))


def _joined(hashes: Tensor, targets: Tensor) -> Tensor:
    """Return hashes `(tasks, n)` that cover the items' targets too."""
    return hashes + _scramble(_hash(targets))


def _hash(values: Tensor) -> Tensor:
    """Hash each row of `values` `(tasks, n, d)` to 64 bits, `(tasks, n)`.

    `torch.unique` would compare the rows themselves, but takes no batch and waits for a GPU.
    """
    rows = values.detach().flatten(0, 1)
    salts = _scramble(torch.arange(1, rows.shape[1] + 1, device=rows.device))
    # A CPU takes a few rows at a time, so that the passes over them stay in its cache.
    parts = rows.split(_CACHED_VALUES // (rows.shape[1] + 1) + 1) if rows.is_cpu else [rows]
    # Adding 0 turns -0.0 into 0.0.
    bits = ((part.double() + 0.0).view(torch.int64).add_(salts) for part in parts)
    return torch.cat([_scramble(part).sum(1) for part in bits]).view(values.shape[:2])


def _scramble(bits: Tensor) -> Tensor:
    """Mix 64-bit integers in place, so that each bit of one affects all the bits of its result."""
    for multiplier in _MULTIPLIERS:
        bits ^= bits >> 33
        bits *= multiplier
    bits ^= bits >> 33
    return bits
