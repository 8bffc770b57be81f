"""How unlike every class a query is. A vote cannot say, since its shares always add up to 1."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from sdkt_plugin.kernels import squared_distances
from sdkt_plugin.rvm.design import weighted_mean
from sdkt_plugin.strategies.adapted.examples import Examples

# The weight of the distance from every class, beside the shortfall of the best logits.
_DISTANCE_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Usual:
    """What the support items are like, for comparison with a query.

    Attributes:
        scales: `(tasks, 1, d)`, which bring the support set to variance 1. No label shapes them.
        centres: `(tasks, classes, d)`, the mean of each class after that scaling.
        lead: `(tasks, 1)`, by how much the best logits of an item exceed its mean logit.
    """

    scales: Tensor
    centres: Tensor
    lead: Tensor

    @classmethod
    def of(cls, unshaped: Examples, by_column: Tensor, logits: Tensor, present: Tensor) -> Self:
        """Describe a support set.

        Args:
            unshaped: its items, before any scaling.
            by_column: `(tasks, 1, 1)`, true where the columns may have units of their own.
            logits: `(tasks, rows, m)`, those of the kept items for some of its items.
            present: `(tasks, m)`, false for padding.
        """
        mean = weighted_mean(unshaped.points, unshaped.weights)
        variances = weighted_mean((unshaped.points - mean).square_(), unshaped.weights)
        pooled = variances.mean(2, keepdim=True)
        # A column that never varied has no unit of its own, and yet a stranger may differ in it.
        varies = variances > 1e-18 * mean.square()
        variances = variances.where(by_column & varies, pooled.where(pooled > 1e-20, 1))
        scales = (variances * variances.shape[2]).rsqrt()
        lead = _lead(logits, present).mean(1, keepdim=True)
        return cls(
            scales=scales,
            centres=unshaped.means(unshaped.labels, unshaped.ways) * scales,
            lead=lead.where(lead > 1e-9, 1),
        )

    @property
    def stored_values(self) -> int:
        """How many numbers it holds of each task."""
        return self.scales[0].numel() + self.centres[0].numel() + 1

    def novelty(self, unshaped: Tensor, logits: Tensor, present: Tensor) -> Tensor:
        """Return a score `(tasks, queries)` that is high for a query unlike every class.

        It adds how far the query's lead falls short of the usual one, and its squared distance from
        the nearest class, which sees the directions that the metric plays down.
        """
        distance = squared_distances(unshaped * self.scales, self.centres).amin(2)
        return 1 - _lead(logits, present) / self.lead + _DISTANCE_WEIGHT * distance


def _lead(logits: Tensor, present: Tensor) -> Tensor:
    mean = (logits * present[:, None]).sum(2) / present.sum(1, keepdim=True).clamp_min(1)
    return logits.logsumexp(2) - mean
