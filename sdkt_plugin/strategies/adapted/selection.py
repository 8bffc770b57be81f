"""Step 1, select: the examples that between them look like the rest of their class."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.shortlist import rank_in_class
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.examples import Examples, totals
from sdkt_plugin.strategies.adapted.pilot import rbf
from sdkt_plugin.strategies.adapted.task import Eligibility, Task

# Two points of variance 1 lie at a mean squared distance of 2. Likeness counts from there.
_CHANCE_LIKENESS = math.exp(-2)
# Among few items, any one may be the only one of its kind. There a difference counts this many
# times as much, and a class keeps up to so many.
_GAIN_AMONG_FEW = 6.0
_MOST_AMONG_FEW = 5
# Squared distances between points of variance 1 that differ by less than this are equal.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of `select_representatives`.

    Attributes:
        chosen: `(tasks, n)`, true for the items to keep.
        search: the RVMs' fit before any budget, with one problem for each task and class.
    """

    chosen: Tensor
    search: rvm.Fit


def select_representatives(
    task: Task,
    eligible: Eligibility,
    solve: Callable[..., rvm.Fit],
    most_a_class: int,
    budget: int,
) -> Selection:
    """Let an RVM explain each class's matrix of likenesses by a few of that matrix's own columns.

    A class of several kinds has a matrix of several blocks, and needs a column for each. So the RVM
    decides both which items are kept and how many.

    Args:
        task: the support sets.
        eligible: which of their items may be kept.
        solve: `rvm.solve` with the strategy's settings, for outputs that share their vectors.
        most_a_class: the most items that one class may keep.
        budget: the most that a task may keep. Every class gets one, as far as it goes.
    """
    examples = task.examples
    members = _members(examples, eligible.sampled)
    tasks, ways, size = members.shape
    present = (members >= 0).flatten(0, 1)
    positions = members.clamp_min(0).flatten(1)

    def by_class(mask: Tensor) -> Tensor:
        """Lay out a mask `(tasks, n)` as one row for each task and class."""
        return mask.gather(1, positions).view_as(present) & present

    # Where the labels change over short distances, likeness must end as soon.
    sharpness = task.view.sharpness.clamp_min(1).where(task.curved, 1)
    points = take_rows(examples.points, positions) * sharpness.sqrt()
    recurring = by_class(examples.held_out_share < 1)
    likeness = _likeness(points.view(tasks * ways, size, -1), present, recurring)
    few = examples.few.expand(-1, ways)
    likeness = likeness.where(~few.reshape(-1, 1, 1), _GAIN_AMONG_FEW * likeness)
    pinned = by_class(eligible.pinned)
    allowed = by_class(eligible.allowed)

    free = solve(likeness, likeness, keep=pinned, forbid=~allowed, max_vectors=most_a_class)
    kept = free.kept[..., 0] | pinned
    wanted = kept.sum(1).maximum(allowed.any(1)).view(tasks, ways)
    pins = pinned.sum(1).view(tasks, ways)
    evidence = free.log_evidence.sum(1).view(tasks, ways)
    granted = wanted.minimum(pins.clamp_min(_MOST_AMONG_FEW)).where(few, wanted)
    quotas = _apportion(budget, granted, pins, evidence).flatten()
    # The best few columns are not the first few of many, so a class that is cut searches again.
    cut = quotas < wanted.flatten()
    kept = kept & ~cut[:, None]
    for quota in quotas[cut & (quotas > 0)].unique().tolist():
        own = cut & (quotas == quota)
        matrix = likeness[own]
        fit = solve(matrix, matrix, keep=pinned[own], forbid=~allowed[own], max_vectors=quota)
        kept[own] = fit.kept[..., 0] | pinned[own]

    chosen = totals(kept.view(tasks, -1).long(), positions, examples.labels.shape[1]) > 0
    # An RVM keeps nothing of a class whose items are no more alike than any two.
    empty = ((quotas > 0) & ~kept.any(1)).view(tasks, ways).gather(1, examples.labels)
    if empty.any():
        chosen = chosen | (empty & most_typical(examples, eligible.allowed))
    return Selection(chosen=chosen, search=free)


def most_typical(examples: Examples, allowed: Tensor) -> Tensor:
    """Return a mask `(tasks, n)` of each class's allowed item that is nearest to the class mean."""
    distances = examples.residuals(examples.labels, examples.ways).square_().sum(2)
    distances = distances.masked_fill(~allowed, torch.inf)
    least = distances.new_full((len(distances), examples.ways), torch.inf)
    least = least.scatter_reduce(1, examples.labels, distances, "amin")
    nearest = allowed & (distances <= least.gather(1, examples.labels) + _ROUNDING)
    # The two items of a pair are equally near. The one further from the mean of all items wins.
    from_centre = examples.points.square().sum(2).masked_fill(~nearest, -torch.inf)
    return nearest & (rank_in_class(from_centre, examples.labels) == 0)


def _members(examples: Examples, sampled: Tensor) -> Tensor:
    """Return the positions `(tasks, ways, size)` of each class's sampled items; -1 pads."""
    tasks, items = sampled.shape
    # Ordered by a value of their own, so that the search settles ties alike for any order of items.
    order = examples.points.square().sum(2).masked_fill(~sampled, -1)
    rank = rank_in_class(order, examples.labels)
    size = int(rank.masked_fill(~sampled, 0).max()) + 1
    spare = examples.ways * size
    slots = (examples.labels * size + rank).masked_fill(~sampled, spare)
    positions = torch.arange(items, device=slots.device).expand_as(slots)
    members = slots.new_full((tasks, spare + 1), -1).scatter_(1, slots, positions)
    return members[:, :spare].view(tasks, examples.ways, size)


def _likeness(points: Tensor, present: Tensor, recurring: Tensor) -> Tensor:
    """Return how alike the items `(classes, size, d)` of each class are, `(classes, size, size)`.

    It is normalised as for spectral clustering, so that every separate kind has an eigenvalue near
    1, whatever its size. The RVM then keeps a column for each squared eigenvalue above its noise.
    """
    likeness = (rbf(points, points, 1.0) - _CHANCE_LIKENESS).clamp_min(0)
    likeness = likeness * present[:, None] * present[..., None]
    # An item's likeness to itself would let each column explain its own row and nothing else, so
    # it is lowered to that of the item's nearest classmate. For a `recurring` row, that is a copy.
    likeness.diagonal(dim1=1, dim2=2).zero_()
    likeness = likeness + likeness.amax(1).masked_fill(recurring, 1 - _CHANCE_LIKENESS).diag_embed()
    scales = likeness.sum(1, keepdim=True).clamp_min(1e-150).rsqrt()
    # The RVM weighs a column's gain against the noise of all outputs, padding included.
    return likeness * scales * scales.mT * points.shape[1] ** 0.5


def _apportion(budget: int, wanted: Tensor, pins: Tensor, evidence: Tensor) -> Tensor:
    """Share out a budget as seats in a parliament, in proportion to what each class wants.

    Pinned items are seated first, and then one item of every class. All tensors, and the quotas
    that are returned, are `(tasks, ways)`. Ties go to the class of lower `evidence`.
    """
    seat = torch.arange(max(int(wanted.max()), 1), device=wanted.device)
    exists = seat < wanted[..., None]
    claims = [
        exists,
        seat < pins[..., None],
        seat == 0,
        wanted[..., None] / (2 * seat + 1),
        -evidence[..., None],
    ]
    order = torch.arange(exists[0].numel(), device=wanted.device).expand(len(wanted), -1)
    # Stable sorts, from the least important claim to the most.
    for claim in reversed(claims):
        values = claim.expand_as(exists).flatten(1).double().gather(1, order)
        order = order.gather(1, values.argsort(dim=1, descending=True, stable=True))
    return (exists & (order.argsort(1) < budget).view_as(exists)).sum(2)
