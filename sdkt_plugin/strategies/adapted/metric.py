"""Fitting a metric: the directions in which a pilot GP's prediction changes.

The metric is the pilot's average gradient outer product (Radhakrishnan et al., 2024).
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sdkt_plugin.api.episode import class_means
from sdkt_plugin.api.shortlist import labels_of, shortlist
from sdkt_plugin.api.strategy import Support
from sdkt_plugin.kernels import Linear, kernel_matrix, points_of, squared_distances
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.adapted.kernel import AdaptedKernel
from sdkt_plugin.strategies.smoother import (
    NOISE_SHARES,
    SAMPLE_SIZE,
    Smoother,
    count_copies,
    held_out_error,
    least,
)

# With fewer items than features, the others all but determine a centred item, and leaving it out
# favours no noise at all.
_LEAST_NOISE = 0.3
# With more shots than this, rows lie nearer their held-out places than their own.
_HALF_HELD_OUT = 10
_SHARPNESSES = (256.0, 64.0, 16.0, 4.0, 1.0, 0.25, 0.06)
_LEAST_RANK = 4


@dataclass(frozen=True, eq=False)
class Metric:
    """A fitted kernel, with what its pilot learned of each support item.

    Attributes:
        points: `(tasks, n, d)`, the items as the plain kernel sees them.
        places: `(tasks, n, rank)`, where each would lie in the metric if it were a query. The
            metric has seen its label, so its own projection lies too near its class.
        merit: `(tasks, n)`, from -4 to 0: highest for typical items, and lower for these two kinds.
        doubted: `(tasks, n)`, true for an item that the others put in another class.
        repeated: `(tasks, n)`, true for all but one of an item's copies.
    """

    kernel: AdaptedKernel
    points: Tensor
    places: Tensor
    merit: Tensor
    doubted: Tensor
    repeated: Tensor


def fit_metric(support: Support, noise: float | None, plain_share: float | None) -> Metric:
    """`noise` is the pilot's, as a multiple of the points' variance. None chooses either."""
    points = points_of(support.kernel, support.features)
    copies, repeated = count_copies(support.features, support.targets)
    shots = (1 / copies).sum(1, keepdim=True) / (support.ways or 1)
    if isinstance(support.kernel, Linear):
        pilot = _linear_pilot(support, points, copies, shots, noise)
    else:
        pilot = _rbf_pilot(support, points, noise)
    share = torch.where(pilot.helps, (1 / shots).clamp_max(1), 1)
    if plain_share is not None:
        share = torch.full_like(share, plain_share)
    shares = torch.cat([1 - share, share / pilot.plain_variance], 2)
    kernel = AdaptedKernel(support.kernel, pilot.projection, shares)
    merit = -(_oddness(support, points) + pilot.doubted + 2 * repeated)
    return Metric(kernel, points, pilot.places, merit, pilot.doubted, repeated)


class _Pilot(NamedTuple):
    projection: Tensor
    places: Tensor
    doubted: Tensor
    plain_variance: Tensor
    helps: Tensor


def _linear_pilot(
    support: Support, points: Tensor, copies: Tensor, shots: Tensor, noise: float | None
) -> _Pilot:
    """Ridge regression, whose gradient is its weights."""
    ridge = Smoother.of((points, points), support.targets, copies)
    floor = _LEAST_NOISE * min(points.shape[2] / points.shape[1], 1)
    chosen, _ = ridge.best_noise([noise] if noise else [s for s in NOISE_SHARES if s >= floor])
    weights = points.mT @ ridge.residuals(chosen) / chosen
    own, missed = points @ weights, ridge.held_out_residuals(chosen)
    # All classes move alike, or the rare ones would seem the surest. A sole image stays.
    moved = (shots - 1).square() / ((shots - 1).square() + _HALF_HELD_OUT**2)
    moved = moved * (_class_totals(1 / copies, support) > 1.5)
    places = own.lerp(ridge.targets - missed + own.mean(1, keepdim=True), moved)
    if support.ways:
        scale = _variance(own).rsqrt()
    else:
        sample = shortlist(support.features, support.targets, None, SAMPLE_SIZE)
        scale = _best_scale(take_rows(places, sample), take_rows(support.targets, sample), True)[0]
    doubted, always = _mistaken(support.targets, missed, support.ways), shots.new_ones(1).bool()
    return _Pilot(weights * scale, places * scale, doubted, ridge.variance, always)


def _rbf_pilot(support: Support, points: Tensor, noise: float | None) -> _Pilot:
    """A GP with an RBF kernel on a sample, and the strongest directions of its gradients."""
    ways, sample = (
        support.ways,
        shortlist(support.features, support.targets, support.ways, SAMPLE_SIZE),
    )
    some, targets = take_rows(points, sample), take_rows(support.targets, sample)
    copies, centred = count_copies(some, targets)[0], some - some.mean(1, keepdim=True)
    scaled = centred * _best_scale(centred, targets, bool(ways))[0]
    matrix = squared_distances(scaled, scaled).neg().exp()
    gp = Smoother.of(matrix, targets, copies)
    chosen, _ = gp.best_noise([noise] if noise else NOISE_SHARES)
    projection = _gradient_directions(centred, matrix, gp.residuals(chosen))
    scale, error = _best_scale(centred @ projection, targets, bool(ways))
    plain = kernel_matrix(support.kernel, some)
    mistaken = _mistaken(targets, gp.held_out_residuals(chosen), ways)
    return _Pilot(
        projection * scale,
        points @ projection * scale,
        torch.zeros_like(support.labels).bool().scatter_(1, sample, mistaken),
        plain.diagonal(dim1=1, dim2=2).mean(1)[:, None, None].clamp_min(1e-12),
        error < held_out_error(plain, targets, copies),
    )


def _gradient_directions(points: Tensor, matrix: Tensor, duals: Tensor) -> Tensor:
    """A low-rank root, of norm 1, of an RBF model's gradient outer products at its own points."""
    # Head c's gradient at item i is the sum over j of duals[j, c] * matrix[i, j] * (x[j] - x[i]).
    fitted = matrix @ duals
    crossed = matrix * (fitted @ duals.mT)
    pairs = (duals @ duals.mT) * (matrix @ matrix) - crossed - crossed.mT
    pairs.diagonal(dim1=1, dim2=2).add_(fitted.square().sum(2))
    energies, directions = torch.linalg.eigh(points.mT @ pairs @ points)
    rank = max(duals.shape[2], _LEAST_RANK)
    root = directions[..., -rank:] * energies[:, None, -rank:].clamp_min(0).sqrt()
    return root / root.norm(dim=(1, 2), keepdim=True).clamp_min(1e-300)


def _best_scale(places: Tensor, targets: Tensor, wide: bool) -> tuple[Tensor, Tensor]:
    """The factor on `places` that gives an RBF kernel the least held-out error, and that error.

    It must be `wide` if an image or two are to reach across their class. So must one on held-out
    places, whose fine structure betrays each item's own target.
    """
    distances, variance = squared_distances(places, places), _variance(places)
    copies, _ = count_copies(places, targets)
    options = [s / variance for s in _SHARPNESSES if s <= 1 or not wide]
    best, error = least(options, lambda s: held_out_error((-s * distances).exp(), targets, copies))
    return best.sqrt(), error


def _mistaken(targets: Tensor, residuals: Tensor, ways: int | None) -> Tensor:
    """Where predictions with these residuals name another class; nowhere in regression."""
    return labels_of(targets - residuals, ways) != labels_of(targets, ways)


def _oddness(support: Support, points: Tensor) -> Tensor:
    """Each item's squared distance from the mean of its class, scaled to below 1."""
    distances = squared_distances(points, class_means(points, support.labels, support.ways or 1))
    distance = distances.gather(2, support.labels[..., None])[..., 0]
    return distance / (distance.amax(1, keepdim=True) + 1e-12)


def _class_totals(values: Tensor, support: Support) -> Tensor:
    """For each item, the sum of `values` `(tasks, n, 1)` over its class."""
    labels = support.labels[..., None]
    totals = values.new_zeros(len(values), support.ways or 1, 1).scatter_add_(1, labels, values)
    return totals.gather(1, labels)


def _variance(points: Tensor) -> Tensor:
    """The mean squared distance from the mean, `(tasks, 1, 1)`; 1 where all points are alike."""
    variance = points.var(1, correction=0, keepdim=True).sum(2, keepdim=True)
    return torch.where(variance > 1e-20, variance, 1)
