"""Design matrices, given whole or as two factors."""

from collections.abc import Iterator
from typing import TypeAlias

import torch
from torch import Tensor

# A column that centring shrinks to this share of its squared norm holds only rounding error.
CONSTANT_COLUMN = 1e-12
# The entries a task of a piece, where a matrix is read piece by piece.
PIECE_ENTRIES = 2**22

# (tasks, n, p), or left (tasks, n, d) and right (tasks, p, d), which stand for left @ right.mT.
Design: TypeAlias = Tensor | tuple[Tensor, Tensor]


def pieces(
    length: int, width: int, entries: int = PIECE_ENTRIES, at_least: int = 1
) -> Iterator[slice]:
    """Ranges that cover ``length`` lines of ``width`` entries, about ``entries`` at a time."""
    size = max(entries // max(width, 1), at_least)
    return (slice(first, first + size) for first in range(0, length, size))


def factors_of(design: Design) -> tuple[Tensor, ...]:
    return tuple(design) if isinstance(design, tuple | list) else (design,)


def shape_of(design: Design) -> tuple[int, int, int]:
    if isinstance(design, Tensor):
        return design.shape[0], design.shape[1], design.shape[2]
    left, right = design
    return left.shape[0], left.shape[1], right.shape[1]


def detached(design: Design, tasks: slice = slice(None)) -> Design:
    if isinstance(design, Tensor):
        return design.detach()[tasks]
    return design[0].detach()[tasks], design[1].detach()[tasks]


def formed(design: Design) -> Tensor:
    """The matrix itself. Factors are multiplied in float64, which keeps the product's rank."""
    if isinstance(design, Tensor):
        return design
    left, right = design
    return left.double().bmm(right.double().mT)


def take_columns(design: Design, index: Tensor) -> Tensor:
    """The columns at ``index`` (tasks, groups, m), as float64 (tasks, groups, n, m)."""
    flat = index.flatten(1)
    if isinstance(design, Tensor) or flat.shape[1] >= shape_of(design)[2]:
        columns = take_rows(formed(design).mT, flat).double()
    else:
        left, right = design
        columns = take_rows(right, flat).double() @ left.double().mT
    return columns.unflatten(1, index.shape[1:]).mT


def take_rows(matrix: Tensor, index: Tensor) -> Tensor:
    """The rows of ``matrix`` (tasks, p, k) at ``index`` (tasks, m)."""
    return matrix.gather(1, index[..., None].expand(-1, -1, matrix.shape[2]))


def column_means(design: Design) -> Tensor:
    """(tasks, p), in float64."""
    if isinstance(design, Tensor):
        return design.mean(1, dtype=torch.float64)
    left, right = design
    return (left.mean(1, keepdim=True, dtype=torch.float64) @ right.double().mT)[:, 0]


def standardise(design: Tensor, targets: Tensor, intercept: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Unit columns, the targets and each column's norm; all after centring, with an intercept.

    A constant column becomes zero and gets norm 0, so that no back end can choose it.
    """
    design, targets = design.double(), targets.double()
    raw_norms = norms = torch.linalg.vector_norm(design, dim=1)
    if intercept:
        design = design - design.mean(1, keepdim=True)
        targets = targets - targets.mean(1, keepdim=True)
        norms = torch.linalg.vector_norm(design, dim=1)
    varies = norms > CONSTANT_COLUMN**0.5 * raw_norms
    # Multiplying by the mask, not selecting, lets a norm that overflowed show as NaN.
    return design / torch.where(varies, norms, torch.inf)[:, None], targets, norms * varies


def compress(
    left: Tensor, right: Tensor, targets: Tensor, intercept: bool
) -> tuple[Tensor, Tensor]:
    """A design and targets of only d + outputs rows, with the same inner products as the originals.

    With ``[left, targets] = QR``, multiplying both by Q' changes none of design'design,
    design'targets and targets'targets, and those are all that the evidence depends on.
    """
    rows, rank = left.shape[1:]
    joined = torch.cat([left.double(), targets.double()], dim=2)
    if intercept:
        joined -= joined.mean(1, keepdim=True)
    triangle = torch.linalg.qr(joined, mode="r").R
    design = triangle[..., :rank] @ right.double().mT
    if intercept:
        energy = torch.linalg.vector_norm(design, dim=1).square()
        raw_energy = energy + rows * column_means((left, right)).square()
        design *= (energy > CONSTANT_COLUMN * raw_energy)[:, None]
    return design, triangle[..., rank:]
