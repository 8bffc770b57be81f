"""The inner products of a design's unit columns: all that the evidence depends on."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from sdkt_plugin.rvm.design import CONSTANT_COLUMN, pieces

# A symmetric product is made in bands of this many rows, which spares nearly half of the work.
BAND = 256


class FormedGram(NamedTuple):
    """Gram matrices held whole. Problem ``b`` of a batch reads that of ``task[b]``."""

    matrix: Tensor  # (tasks, p, p)
    task: Tensor  # (problems,)

    def of(self, problems: Tensor) -> "FormedGram":
        return self._replace(task=self.task[problems])

    def between(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The entries (problems, m, k) at ``rows`` (problems, m) and ``columns`` (problems, k)."""
        return self.matrix[self.task[:, None, None], rows[..., None], columns[:, None]]

    def rows(self, rows: Tensor, parts: Iterable[slice]) -> Iterator[Tensor]:
        """Whole rows, a range of columns at a time."""
        flat = (self.task[:, None] * self.matrix.shape[1] + rows).flatten()
        for part in parts:
            yield self.matrix.flatten(0, 1)[:, part].index_select(0, flat).unflatten(0, rows.shape)


class FactoredGram(NamedTuple):
    """One task's Gram matrix, as ``vectors @ metric @ vectors.T`` with scaled rows and columns."""

    vectors: Tensor  # (p, d), of any dtype
    metric: Tensor | None  # (d, d); None is the identity
    scale: Tensor  # (p,)

    def of(self, problems: Tensor) -> "FactoredGram":
        return self

    def between(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self._probes(rows) @ (self.vectors[columns] * self.scale[columns, None]).mT

    def rows(self, rows: Tensor, parts: Iterable[slice]) -> Iterator[Tensor]:
        probes = self._probes(rows)
        for part in parts:
            yield (probes @ self.vectors[part].double().T).mul_(self.scale[part])

    def _probes(self, rows: Tensor) -> Tensor:
        probes = self.vectors[rows] * self.scale[rows, None]
        return probes if self.metric is None else probes @ self.metric


Gram: TypeAlias = FormedGram | FactoredGram


class Moments(NamedTuple):
    """Sums over the rows of a matrix (tasks, n, k), about its mean if there is an intercept."""

    gram: Tensor  # (tasks, k, k)
    overlap: Tensor  # (tasks, outputs, k), with the targets
    mean: Tensor  # (tasks, k); zero without an intercept


def moments(read: Callable[[slice], Tensor], width: int, targets: Tensor, centre: bool) -> Moments:
    """One pass over the rows that ``read`` gives. The targets are already centred."""
    tasks, rows, outputs = targets.shape
    gram, overlap = targets.new_zeros(tasks, width, width), targets.new_zeros(tasks, outputs, width)
    total, origin = targets.new_zeros(tasks, 1, width), None
    for part in pieces(rows, width):
        block = read(part).double()
        if centre:  # About a point near the mean, so that the last correction cancels no digits.
            origin = block.mean(1, keepdim=True) if origin is None else origin
            block = block - origin
            total += block.sum(1, keepdim=True)
        overlap.baddbmm_(targets[:, part].mT, block)
        for first in range(0, width, BAND):
            band = slice(first, first + BAND)
            gram[:, band, first:] += block[..., band].mT @ block[..., first:]
    for first in range(BAND, width, BAND):
        gram[:, first:, first - BAND : first] = gram[:, first - BAND : first, first:].mT
    if origin is None:
        return Moments(gram, overlap, total[:, 0])
    gram.baddbmm_(total.mT, total, alpha=-1 / rows)
    return Moments(gram, overlap, (origin + total / rows)[:, 0])


def unit_scale(energy: Tensor, mean: Tensor, rows: int) -> Tensor:
    """One over each column's norm: 0 for a constant column, and NaN for one that is not finite."""
    constant = energy <= CONSTANT_COLUMN * (energy + rows * mean.square())
    return torch.where(constant, 0, energy.rsqrt()) + 0 * energy
