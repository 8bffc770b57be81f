"""A labelled support set in the space that suits it, as all steps of an adapted head see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from sdkt_plugin.api.copies import contested, pooled_weights
from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.api.support import Support
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.examples import Examples, totals
from sdkt_plugin.strategies.adapted.pilot import Pilot, rbf
from sdkt_plugin.strategies.adapted.view import View, choose_view

# Selection and held-out errors cost more than in proportion to the items, so they look at a sample
# of this many a class. With many classes it shrinks to the total, but not below the least.
_SAMPLE_A_CLASS = 128
_SAMPLE_TOTAL = 1024
_LEAST_SAMPLE_A_CLASS = 10
# A column of more values than this holds measurements, and not categories.
_MOST_LEVELS = 10


@dataclass(frozen=True, eq=False)
class Eligibility:
    """Which support items may be kept. Each attribute is a mask `(tasks, n)`.

    Attributes:
        sampled: the items that selection looks at.
        allowed: those of them that may be kept.
        pinned: those of them that must be.
    """

    sampled: Tensor
    allowed: Tensor
    pinned: Tensor


@dataclass(frozen=True, eq=False)
class Task:
    """A batch of support sets, each in its own view.

    Attributes:
        support: as the strategy was given it.
        view: the map from features to points.
        curved: `(tasks, 1, 1)`, true where straight boundaries will not do.
        examples: the support items as points.
    """

    support: Support
    view: View
    curved: Tensor
    examples: Examples

    @classmethod
    def of(cls, support: Support, choose: Callable[..., tuple[View, Tensor]] = choose_view) -> Self:
        """Put a support set of classes in the view that a function like `choose_view` gives."""
        assert support.ways
        weights = pooled_weights(support.features, support.targets, support.weights)
        held_out_share = _held_out_shares(support, weights)
        observations = ((weights > 0) / held_out_share).sum(1, keepdim=True)
        weights = weights * observations / weights.sum(1, keepdim=True)
        view, curved = choose(support, weights, held_out_share=held_out_share)
        points = view.points(support.kernel, support.features)
        examples = Examples(
            points=points,
            labels=support.labels,
            weights=weights,
            ways=support.ways,
            held_out_share=held_out_share,
        )
        return cls(support=support, view=view, curved=curved, examples=examples)

    @cached_property
    def sample(self) -> Tensor:
        """The positions `(tasks, rows)` of the items that selection and held-out errors use."""
        ways = self.examples.ways
        size = min(_SAMPLE_A_CLASS * ways, max(_SAMPLE_TOTAL, _LEAST_SAMPLE_A_CLASS * ways))
        return shortlist(
            self.support.features, self.support.targets, ways, size, self.examples.weights
        )

    def eligibility(self, keep: Tensor | None = None, forbid: Tensor | None = None) -> Eligibility:
        """Return which items may be kept, given masks `(items,)` of pinned and of barred ones.

        An item that the others put in another class is poor evidence, and may be mislabelled. It
        is left out of the selection, unless its class has no better one or the others are too few.
        """
        labels = self.examples.labels
        distinct = self.examples.weights > 0
        nothing = torch.zeros_like(distinct)
        pinned = nothing if keep is None else keep.expand_as(nothing)
        permitted = distinct if forbid is None else distinct & ~forbid
        sampled = nothing.scatter(1, self.sample, True) & distinct
        contradicted = nothing.scatter(1, self.sample, self._contradicted()) & ~self.examples.few
        allowed = pinned | (permitted & sampled & ~contradicted)
        for next_best in (permitted & sampled, permitted):
            lacking = totals(allowed.long(), labels, self.examples.ways) == 0
            allowed = allowed | (next_best & lacking.gather(1, labels))
        return Eligibility(
            sampled=(sampled & ~contradicted) | allowed, allowed=allowed, pinned=pinned
        )

    def _contradicted(self) -> Tensor:
        """Return a mask `(tasks, rows)` of the sampled items that the rest put in another class."""
        points = take_rows(self.examples.points, self.sample).float()  # As the pilot works.
        targets = take_rows(self.support.targets, self.sample)
        weights = self.examples.weights.gather(1, self.sample)
        held_out_share = self.examples.held_out_share.gather(1, self.sample)
        pilot = Pilot(
            rbf(points, points, self.view.sharpness.float()),
            targets,
            weights,
            held_out_share=held_out_share,
        )
        return pilot.mistakes(self.examples.ways)


def _held_out_shares(support: Support, weights: Tensor) -> Tensor:
    """Return the share `(tasks, n)` of each item's pooled weight that holding it out takes away.

    Copies leave together, or they would vouch for each other. But in a table of categories each
    copy is an observation of its own, and a query will be one more. That shows in features that
    recur under several labels, or in columns that allow fewer combinations than there are rows.
    """
    by_chance = contested(support.features, support.targets, weights)
    if (weights > 1).any():
        levels = 1 + (support.features.sort(1).values.diff(dim=1) != 0).sum(1)
        combinations = levels.double().prod(1, keepdim=True)
        categories = levels.amax(1, keepdim=True) <= _MOST_LEVELS
        by_chance = by_chance | (categories & (combinations < weights.sum(1, keepdim=True)))
    return (1 / weights.clamp_min(1)).where(by_chance, 1)
