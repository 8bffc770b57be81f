"""A labelled support set in its view, which the three steps of an adapted head work on."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sdkt_plugin.kernels import squared_distances
from sdkt_plugin.rvm.design import take_rows

FEW_A_CLASS = 10


@dataclass(frozen=True, eq=False)
class Examples:
    """The support items as points.

    Attributes:
        points: `(tasks, n, d)`, of mean 0 and variance 1.
        labels: `(tasks, n)`.
        weights: `(tasks, n)`, how much each item counts. Of an item's copies the first has the
            weight of all and the others have 0, so that they are held out together.
        ways: the number of classes.
        held_out_share: `(tasks, n)`, the share of an item's weight that holding it out takes
            away. It is 1, except for rows that recur by chance, of which only one copy leaves.
    """

    points: Tensor
    labels: Tensor
    weights: Tensor
    ways: int
    held_out_share: Tensor

    @property
    def few(self) -> Tensor:
        """A mask `(tasks, 1)` of the tasks with too few items to show clusters or wrong labels."""
        observations = ((self.weights > 0) / self.held_out_share).sum(1, keepdim=True)
        return observations <= FEW_A_CLASS * self.ways

    def of_tasks(self, tasks: Tensor) -> Self:
        """Return the support sets at some positions of the batch."""
        return replace(
            self,
            points=self.points[tasks],
            labels=self.labels[tasks],
            weights=self.weights[tasks],
            held_out_share=self.held_out_share[tasks],
        )

    def held_out_weights(self, rows: Tensor) -> Tensor:
        """Return the weight `(tasks, rows, 1)` that leaves with each item at `rows`."""
        return (self.weights * self.held_out_share).gather(1, rows)[..., None]

    def means(self, groups: Tensor, count: int) -> Tensor:
        """Return the mean point `(tasks, count, d)` of each of the items' `groups` `(tasks, n)`."""
        weights = self.weights[..., None]
        sums = totals(weights * self.points, groups, count)
        return sums / totals(weights, groups, count).clamp_min(1e-300)

    def residuals(self, groups: Tensor, count: int) -> Tensor:
        """Return each point less the mean of its group, `(tasks, n, d)`."""
        return take_rows(-self.means(groups, count), groups).add_(self.points)

    def labels_at(self, index: Tensor) -> Tensor:
        """Return the labels of the items at `index` `(tasks, m)`, and -1 where that pads."""
        return self.labels.gather(1, index.clamp_min(0)).masked_fill(index < 0, -1)

    def cells(self, index: Tensor) -> Tensor:
        """Return each item's cell `(tasks, n)`: the nearest kept item of its class, in `index`.

        The items of a class that keeps nothing are in the spare cell `m`.
        """
        distances = squared_distances(self.points, take_rows(self.points, index.clamp_min(0)))
        foreign = self.labels[..., None] != self.labels_at(index)[:, None]
        nearest = distances.masked_fill_(foreign, torch.inf).min(2)
        return nearest.indices.masked_fill(nearest.values.isinf(), index.shape[1])


def totals(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Sum `values` `(tasks, n, ...)` by their `groups` `(tasks, n)`, to `(tasks, count, ...)`."""
    index = groups.view(*groups.shape, *[1] * (values.ndim - 2)).expand_as(values)
    return values.new_zeros(len(values), count, *values.shape[2:]).scatter_add_(1, index, values)
