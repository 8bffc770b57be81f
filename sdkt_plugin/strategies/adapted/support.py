"""A support set in a fitted metric, and the items of it that may become vectors."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from sdkt_plugin.api.shortlist import MIN_SHORTLIST, rank_in_class, shortlist
from sdkt_plugin.api.strategy import Support
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.kernels import Linear
from sdkt_plugin.rvm.design import Design, pieces, take_rows
from sdkt_plugin.strategies.adapted.metric import Metric

# The candidates of a class: this many of its best items, and never its worst quarter.
_CANDIDATES_A_CLASS, _CANDIDATE_SHARE = 8, 0.75
_MAX_ENTRIES = 2**29


@dataclass(frozen=True, eq=False)
class AdaptedSupport(Support):
    """A support set under a fitted metric. Weights are fitted on rows at their held-out places."""

    metric: Metric
    among: Tensor | None = None

    @cached_property
    def candidates(self) -> Tensor | None:
        return self.among

    @cached_property
    def design(self) -> Design:
        assert self.among is not None
        return self.columns(self.among)

    def _mean_similarity(self, index: Tensor) -> Tensor:
        """Of the plain part alone. The other falls to 0, so an image counts only by being near."""
        plain = Support(self.metric.kernel.plain, self.features, self.targets, self.ways)
        return self.metric.kernel.shares[..., 1] * plain._mean_similarity(index)

    def columns(self, index: Tensor) -> Tensor:
        metric, (tasks, items, _), size = self.metric, self.targets.shape, index.shape[1]
        if items * size > _MAX_ENTRIES:
            raise SdktError(
                f"{items:,} items against {size:,} candidates need {8e-9 * items * size:.1f} GB; "
                "use fewer items, a lower max_vectors, or rvm-shared"
            )
        chosen = take_rows(metric.points, index.clamp_min(0))
        columns = chosen.new_empty(tasks, items, size)
        for rows in pieces(items, size, 2**18, at_least=256):
            points, places = metric.points[:, rows], metric.places[:, rows]
            columns[:, rows] = metric.kernel.between(points, places, chosen)
        return columns.mul_((index >= 0)[:, None])


def choose_candidates(support: AdaptedSupport, budget: int | None, keep: Tensor) -> Tensor:
    """The positions `(tasks, k)`, ascending, that the search may choose among."""
    merit, ways, items = support.metric.merit, support.ways, support.targets.shape[1]
    if not (ways and budget and isinstance(support.metric.kernel.plain, Linear)):
        return shortlist(support.features, support.targets, ways)
    usual = min(ways * _CANDIDATES_A_CLASS, math.ceil(_CANDIDATE_SHARE * items), MIN_SHORTLIST)
    rank = rank_in_class(merit, support.labels)
    # A turn takes the next item of every class; merit decides within the last turn.
    lateness = (rank - merit / 8).masked_fill(keep, -1)
    chosen = lateness.argsort(dim=1, stable=True)[:, : max(usual, 2 * budget, ways)]
    return chosen.sort(dim=1).values
