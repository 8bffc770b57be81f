"""Step 2, fit the metric: candidate votes from a mixture discriminant analysis.

Every support item belongs to the cell of the nearest kept item of its class. A kept item's logit is
minus the squared distance to its cell's centre, in a metric that plays down the directions in which
items vary anyway (Hastie and Tibshirani, 1996). The logit of each item under the fit to the others
has a closed form, by which the next step weighs the candidates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.examples import Examples, totals
from sdkt_plugin.strategies.adapted.moments import Grouping, Moments

NOISES = (0.1, 1.0, 10.0)
"""What is added to the scatter matrix, as multiples of the variance within classes."""

# A cell's centre is drawn towards that of its class as if by so many items: firmly in one kind of
# candidate, and lightly in the other.
_FIRM_PULL = 10.0
_LIGHT_PULL = 2.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to give each kept item a logit: `points @ weights + bias`.

    Attributes:
        weights: `(tasks, d, m)`.
        bias: `(tasks, 1, m)`.
        held_out: `(tasks, rows, m)`, the logits of some support items, each under the fit to the
            others, up to a constant for each row.
    """

    weights: Tensor
    bias: Tensor
    held_out: Tensor


@dataclass(frozen=True, eq=False)
class _Centres:
    """Each cell's centre, which is a weighted mean of the items of its class.

    Attributes:
        points: `(tasks, m, d)`.
        shares: `(tasks, rows, m)`, the weight in that mean of each row that is to be held out.
        looseness: `(tasks, 1, m)`, the sum of all squared weights. It is the centre's variance
            over that of an item.
    """

    points: Tensor
    shares: Tensor
    looseness: Tensor


@dataclass(frozen=True, eq=False)
class _HeldOut:
    """The items that are held out in turn.

    Attributes:
        rows: `(tasks, rows)`, their positions.
        points: `(tasks, rows, d)`.
        weights: `(tasks, rows, 1)`, how much each counts.
        leaving: `(tasks, rows, 1)`, the part of that weight which holding it out takes away.
        cells: `(tasks, rows, 1)`.
        in_cell: `(tasks, rows, m)`, true for the kept item of the row's cell.
        in_class: `(tasks, rows, m)`, true for the kept items of the row's class.
    """

    rows: Tensor
    points: Tensor
    weights: Tensor
    leaving: Tensor
    cells: Tensor
    in_cell: Tensor
    in_class: Tensor

    @classmethod
    def of(cls, examples: Examples, index: Tensor, cells: Tensor, rows: Tensor) -> Self:
        own_cells = cells.gather(1, rows)[..., None]
        labels = examples.labels.gather(1, rows)[..., None]
        return cls(
            rows=rows,
            points=take_rows(examples.points, rows),
            weights=examples.weights.gather(1, rows)[..., None],
            leaving=examples.held_out_weights(rows),
            cells=own_cells,
            in_cell=own_cells == torch.arange(index.shape[1], device=index.device),
            in_class=labels == examples.labels_at(index)[:, None],
        )


def discriminants(
    examples: Examples, index: Tensor, cells: Tensor, rows: Tensor, noises: Sequence[float]
) -> list[Candidate]:
    """Return a candidate for each noise, by the scatter within classes and by that within cells.

    One more comes from a ridge regression at the middle noise.

    Args:
        examples: the support set.
        index: `(tasks, m)`, the kept items; -1 pads.
        cells: `(tasks, n)`, from `Examples.cells`.
        rows: `(tasks, rows)`, the items to hold out in turn.
        noises: see `NOISES`.
    """
    given = examples.points
    examples = _in_own_span(examples)
    moments = Moments.of(examples, index, cells)
    ridges = [noise * moments.variance.clamp_min(1e-9) for noise in noises]
    held_out = _HeldOut.of(examples, index, cells, rows)
    firm, light = (_centres(examples, moments, held_out, p) for p in (_FIRM_PULL, _LIGHT_PULL))
    # Cells of one or two items have next to no scatter of their own.
    finer = moments.by_class.where(examples.few, moments.by_cell)
    found = [
        *_candidates(moments.by_class, firm, held_out, ridges),
        *_candidates(finer, light, held_out, ridges),
        _by_regression(moments, held_out, ridges[len(ridges) // 2]),
    ]
    if examples.points is given:
        return found
    # The coordinates are `given @ basis`, for the basis `given' @ coordinates^-T`.
    weights = torch.cat([each.weights for each in found], 2)
    weights = given.mT @ torch.linalg.solve_triangular(examples.points.mT, weights, upper=True)
    each_own = weights.chunk(len(found), 2)
    return [replace(each, weights=own) for each, own in zip(found, each_own, strict=True)]


def _in_own_span(examples: Examples) -> Examples:
    """With more columns than items, give each item `n` coordinates, which are triangular."""
    points = examples.points
    if points.shape[2] <= points.shape[1]:
        return examples
    gram = points @ points.mT
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-9).add_(1e-9)
    return replace(examples, points=torch.linalg.cholesky(gram))


def _centres(examples: Examples, moments: Moments, held_out: _HeldOut, pull: float) -> _Centres:
    """Each centre is the mean of its cell's items and of `pull` items at the mean of its class."""
    cell_weights, cell_means = moments.of_own_cell()
    class_weights, class_means = moments.of_own_class()
    # An item weighs `weights * lent / total` in each centre of its class, and `weights / total`
    # more in that of its own cell. Padding is given class 0, which may have no weight.
    lent = (pull / class_weights).where(class_weights > 0, 0)
    total = cell_weights + pull
    squared = (examples.weights.square() * examples.held_out_share)[..., None]
    of_cell = totals(squared, moments.by_cell.groups, moments.count)[:, : total.shape[1]]
    of_class = take_rows(totals(squared, examples.labels, examples.ways), moments.classes)
    return _Centres(
        points=(cell_weights * cell_means + lent * class_weights * class_means) / total,
        shares=held_out.leaving * (held_out.in_cell + lent.mT * held_out.in_class) / total.mT,
        looseness=((of_cell * (1 + 2 * lent) + of_class * lent**2) / total**2).mT,
    )


def _candidates(
    grouping: Grouping, centres: _Centres, held_out: _HeldOut, ridges: Sequence[Tensor]
) -> Iterator[Candidate]:
    """Yield the candidates whose metric is the inverse of the scatter within some groups."""
    groups = grouping.groups.gather(1, held_out.rows)
    # Leaving a row out takes `removed * r r'` from the scatter, for its residual `r`.
    group_weight = take_rows(grouping.weights, groups)
    rest = (group_weight - held_out.leaving).clamp_min(1e-9 * group_weight + 1e-300)
    removed = held_out.leaving * group_weight / rest
    # It also moves each centre of its class away, which stretches the distance by this factor. The
    # only item of a class leaves no centre, and so is not held out.
    sole = centres.shares > 1 - 1e-9
    shares = centres.shares.masked_fill(sole, 0)
    stretch = (1 - shares) ** -2
    looseness = (centres.looseness - shares.square()) * stretch
    own_cell = held_out.cells.clamp_max(shares.shape[2] - 1)
    counted = held_out.weights * ~sole.any(2, keepdim=True)
    counted = counted / counted.sum(1, keepdim=True).clamp_min(1e-300)

    parts = [held_out.points, grouping.means, centres.points]
    joined = torch.cat(parts, 1)
    for ridge in ridges:
        factor = _factor(grouping.scatter, ridge)
        x, means, centre = _whitened(joined, factor).split([p.shape[1] for p in parts], 1)
        r = x - take_rows(means, groups)
        lengths = _squared_lengths(centre).mT
        # With many classes the tensors `(tasks, rows, m)` are large, so they are changed in place.
        products = x @ centre.mT
        distances = (_squared_lengths(x) + lengths).sub_(products, alpha=2)
        # Sherman and Morrison's formula gives the inverse of the smaller scatter.
        along = take_rows(means @ centre.mT, groups).sub_(products)
        along += (r * x).sum(2, keepdim=True)
        gain = removed / (1 - removed * _squared_lengths(r)).clamp_min(1e-9)
        distances.addcmul_(gain * along, along).mul_(stretch)
        # A centre of few items lies further from every query by its own noise. Without making up
        # for that, a rare class would never be the nearest.
        own = distances.gather(2, own_cell) / (1 + looseness.gather(2, own_cell))
        noise = counted.mT @ own
        yield Candidate(
            weights=2 * torch.linalg.solve_triangular(factor.mT, centre.mT, upper=True),
            bias=noise * centres.looseness - lengths,
            held_out=(noise * looseness).sub_(distances),
        )


def _by_regression(moments: Moments, held_out: _HeldOut, ridge: Tensor) -> Candidate:
    """Regress on targets of 1 for the kept items of an item's class, and 2 for its cell's."""
    cell_weights, cell_means = moments.of_own_cell()
    class_weights, class_means = moments.of_own_class()
    class_weights = class_weights * moments.present
    total, origin, scatter = moments.overall()
    level = (class_weights + cell_weights).mT / total
    with_targets = class_weights * (class_means - origin) + cell_weights * (cell_means - origin)
    factor = _factor(scatter, ridge)
    slopes = torch.cholesky_solve(with_targets.mT, factor)

    # A row's residual under the fit to the others is its own residual over 1 less its leverage.
    points = held_out.points - origin
    targets = held_out.in_class.double() + held_out.in_cell
    whitened = _whitened(points, factor)
    leverage = held_out.leaving * (_squared_lengths(whitened) + 1 / total)
    missed = (targets - level - points @ slopes) / (1 - leverage).clamp_min(1e-9)
    return Candidate(weights=slopes, bias=level - origin @ slopes, held_out=targets - missed)


def _factor(scatter: Tensor, ridge: Tensor) -> Tensor:
    """Return the Cholesky factor of a scatter matrix with `ridge` `(tasks, 1, 1)` added."""
    noisy = scatter.clone()
    noisy.diagonal(dim1=1, dim2=2).add_(ridge[:, 0])
    return torch.linalg.cholesky(noisy)


def _whitened(points: Tensor, factor: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor.mT, points, upper=True, left=False)


def _squared_lengths(points: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points, dim=2, keepdim=True).square()
