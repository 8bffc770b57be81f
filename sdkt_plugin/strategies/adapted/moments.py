"""The means and scatter matrices of a support set, by class and by cell.

A scatter matrix costs more than all else that reads every item. So only that within classes is
formed from the items. The others differ from it by the scatter of a few means.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.examples import Examples, totals


@dataclass(frozen=True, eq=False)
class Grouping:
    """A division of the support items into groups, of which some may be empty.

    Attributes:
        groups: `(tasks, n)`, each item's group.
        weights: `(tasks, count, 1)`, the summed weight of each group.
        means: `(tasks, count, d)`.
        scatter: `(tasks, d, d)`, the weighted sum of `r r'`, for each item less its group's mean.
    """

    groups: Tensor
    weights: Tensor
    means: Tensor
    scatter: Tensor

    def where(self, wanted: Tensor, other: "Grouping") -> "Grouping":
        """Return this grouping for the tasks of a mask `(tasks, 1)`, and the other for the rest."""
        each = wanted[..., None]
        padding = (0, 0, 0, other.means.shape[1] - self.means.shape[1])
        return Grouping(
            groups=self.groups.where(wanted, other.groups),
            weights=pad(self.weights, padding).where(each, other.weights),
            means=pad(self.means, padding).where(each, other.means),
            scatter=self.scatter.where(each, other.scatter),
        )


@dataclass(frozen=True, eq=False)
class Moments:
    """All that a discriminant needs to know of the items that it does not hold out.

    Attributes:
        by_class: the classes.
        by_cell: the `m` cells, and then one group for each class, with its items that are in none.
        classes: `(tasks, m)`, the class of each kept item; 0 for padding.
        present: `(tasks, m, 1)`, false for padding.
    """

    by_class: Grouping
    by_cell: Grouping
    classes: Tensor
    present: Tensor

    @classmethod
    def of(cls, examples: Examples, index: Tensor, cells: Tensor) -> Self:
        """Summarise a support set with kept items at `index`, and `cells` from `Examples.cells`."""
        labels = examples.labels
        weights = examples.weights[..., None]
        class_means = examples.means(labels, examples.ways)
        residuals = take_rows(-class_means, labels).add_(examples.points)
        weighted = weights * residuals
        by_class = Grouping(
            groups=labels,
            weights=totals(weights, labels, examples.ways),
            means=class_means,
            scatter=residuals.mT @ weighted,
        )

        size = index.shape[1]
        groups = cells.where(cells < size, size + labels)
        classes = examples.labels_at(index).clamp_min(0)
        cell_weights = totals(weights, groups, size + examples.ways)
        sums = totals(weighted, groups, size + examples.ways)
        offsets = sums / cell_weights.clamp_min(1e-300)
        by_cell = Grouping(
            groups=groups,
            weights=cell_weights,
            means=torch.cat([take_rows(class_means, classes), class_means], 1) + offsets,
            scatter=by_class.scatter.baddbmm(offsets.mT, sums, alpha=-1),
        )
        return cls(by_class, by_cell, classes, present=(index >= 0)[..., None])

    @property
    def count(self) -> int:
        """The number of groups in `by_cell`."""
        return self.by_cell.means.shape[1]

    @property
    def variance(self) -> Tensor:
        """The mean squared distance of an item from the mean of its class, `(tasks, 1, 1)`."""
        trace = self.by_class.scatter.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        return trace / self.by_class.weights.sum(1, keepdim=True)

    def of_own_cell(self) -> tuple[Tensor, Tensor]:
        """Return the weight `(tasks, m, 1)` and mean `(tasks, m, d)` of each kept item's cell."""
        size = self.classes.shape[1]
        return self.by_cell.weights[:, :size], self.by_cell.means[:, :size]

    def of_own_class(self) -> tuple[Tensor, Tensor]:
        """Return the same of each kept item's class."""
        by_class = self.by_class
        return take_rows(by_class.weights, self.classes), take_rows(by_class.means, self.classes)

    def overall(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the summed weight, the mean and the scatter of all items."""
        by_class = self.by_class
        total = by_class.weights.sum(1, keepdim=True)
        mean = by_class.weights.mT @ by_class.means / total
        offsets = by_class.means - mean
        return total, mean, by_class.scatter.baddbmm(offsets.mT, by_class.weights * offsets)
