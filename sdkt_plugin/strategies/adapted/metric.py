"""Fitting a metric: the directions in which a pilot GP's prediction changes.

The metric is the pilot's average gradient outer product (Radhakrishnan et al., 2024).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sdkt_plugin.api.episode import class_means, class_scores
from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.api.strategy import Support
from sdkt_plugin.kernels import Linear, kernel_diagonal, kernel_matrix, points_of, squared_distances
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
# From this many items of a class on, its rows lie nearer their held-out places than their own.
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
        merit: `(tasks, n)`, from -4 to 0. Highest are the items that the others put in their own
            class, and among those the most typical.
        repeated: `(tasks, n)`, true for all but one of an item's copies, whose merit is the least.
    """

    kernel: AdaptedKernel
    points: Tensor
    places: Tensor
    merit: Tensor
    repeated: Tensor


def fit_metric(support: Support, noise: float | None, plain_share: float | None) -> Metric:
    """`noise` is the pilot's, as a multiple of the points' variance. None chooses either."""
    points = points_of(support.kernel, support.features)
    copies, repeated = count_copies(support.features, support.targets)
    distinct = 1 / copies
    if plain_share is None:
        share = (support.ways or 1) / distinct.sum(1, keepdim=True)
    else:
        share = torch.full_like(distinct[:, :1], plain_share)

    doubted = torch.zeros_like(repeated)
    if isinstance(support.kernel, Linear):
        pilot = Smoother.of((points, points), support.targets, copies)
        projection, held_out = _ridge(pilot, points, noise)
        own, others = points @ projection, _class_totals(distinct, support) - 1
        moved = others.square() / (others.square() + _HALF_HELD_OUT**2)
        places = own.lerp(held_out + own.mean(1, keepdim=True), moved)
        length, size = _variance(own).sqrt(), pilot.variance
        projection, places = projection / length, places / length
        if support.ways:
            scores = class_scores(held_out + support.targets.mean(1, keepdim=True), support.ways)
            doubted = scores.argmax(2) != support.labels
    else:
        projection, no_better = _by_gradients(support, points, noise)
        places = points @ projection
        size = kernel_diagonal(support.kernel, points).mean(1)[:, None, None].clamp_min(1e-12)
        share = share.masked_fill(no_better, 1) if plain_share is None else share

    share = share.clamp_max(1)
    kernel = AdaptedKernel(support.kernel, projection, torch.cat([1 - share, share / size], 2))
    merit = -(_oddness(support, points) + doubted + 2 * repeated)
    return Metric(kernel, points, places, merit, repeated)


def _ridge(pilot: Smoother, points: Tensor, noise: float | None) -> tuple[Tensor, Tensor]:
    """A linear pilot's weights, which are its gradient, and its centred held-out predictions."""
    floor = _LEAST_NOISE * min(points.shape[2] / points.shape[1], 1)
    chosen, _ = pilot.best_noise([noise] if noise else [s for s in NOISE_SHARES if s >= floor])
    weights = points.mT @ pilot.residuals(chosen) / chosen
    return weights, pilot.targets - pilot.held_out_residuals(chosen)


def _by_gradients(support: Support, points: Tensor, noise: float | None) -> tuple[Tensor, Tensor]:
    """The projection from a GP with an RBF kernel, and where the plain kernel does as well."""
    sample = shortlist(support.features, support.targets, support.ways, SAMPLE_SIZE)
    points, targets = take_rows(points, sample), take_rows(support.targets, sample)
    copies, _ = count_copies(points, targets)

    def sharpest(places: Tensor) -> tuple[Tensor, Tensor]:
        distances, variance = squared_distances(places, places), _variance(places)
        # An image or two must reach across their whole class.
        options = [s / variance for s in _SHARPNESSES if s <= 1 or not support.ways]
        return least(options, lambda s: held_out_error((-s * distances).exp(), targets, copies))

    centred = points - points.mean(1, keepdim=True)
    matrix = (-sharpest(centred)[0] * squared_distances(centred, centred)).exp()
    pilot = Smoother.of(matrix, targets, copies)
    duals = pilot.residuals(pilot.best_noise([noise] if noise else NOISE_SHARES)[0])
    # Head c's gradient at item i is the sum over j of duals[j, c] * matrix[i, j] * (x[j] - x[i]).
    fitted = matrix @ duals
    crossed = matrix * (fitted @ duals.mT)
    pairs = (duals @ duals.mT) * (matrix @ matrix) - crossed - crossed.mT
    pairs.diagonal(dim1=1, dim2=2).add_(fitted.square().sum(2))
    energies, directions = torch.linalg.eigh(centred.mT @ pairs @ centred)
    rank = max(targets.shape[2], _LEAST_RANK)
    projection = directions[..., -rank:] * energies[:, None, -rank:].clamp_min(0).sqrt()
    projection = projection / projection.norm(dim=(1, 2), keepdim=True).clamp_min(1e-300)

    sharpness, error = sharpest(centred @ projection)
    plain_error = held_out_error(kernel_matrix(support.kernel, points), targets, copies)
    return projection * sharpness.sqrt(), plain_error <= error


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
