"""Fitting how much of a task's targets is signal under a kernel, and how much is noise.

The model is the Gaussian process `y ~ N(mean, signal * (K + ratio * diag(1 / weights)))`. The mean
is integrated out and the signal has a closed form, so only the ratio is searched. Each ratio costs
one batched Cholesky factorisation, and nothing here waits for a GPU.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sdkt_plugin.api.copies import contested, pooled_weights
from sdkt_plugin.rvm.design import exact_mean, pieces, weighted_mean

MOST_ITEMS = 1024
"""The items that suffice to fit the noise, at a cost that grows with their cube."""
# The ratios that are tried, as multiples of the kernel's variance over the items.
_RATIOS = tuple(10 ** (power / 2) for power in range(-12, 5))
# A misfit below this, of targets whose variance is 1, is rounding error.
_LEAST_MISFIT = 1e-12
# A CPU factorises matrices of so many entries at a time, which then stay in its cache.
_CACHED_ENTRIES = 2**18


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """A Gaussian process that was fitted to each task.

    Attributes:
        ratio: `(tasks, 1, 1)`, the noise over the signal. All outputs share it.
        signal: `(tasks, 1, outputs)`, the factor on the kernel.
        level: `(tasks, 1, outputs)`, the mean, to which predictions return far from the items.
        deviance: `(tasks, 1, 1)`, minus twice the log evidence up to a constant, summed over the
            outputs. It is differentiable in the kernel matrix, with the ratio held fixed.
    """

    ratio: Tensor
    signal: Tensor
    level: Tensor
    deviance: Tensor

    @property
    def noise(self) -> Tensor:
        """The noise variance `(tasks, 1, outputs)` of an item of weight 1."""
        return self.ratio * self.signal


def standardise_targets(
    targets: Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each output of each task the mean 0 and the variance 1.

    Args:
        targets: `(tasks, n, outputs)`.
        weights: `(tasks, n)`, how much each item counts.

    Returns:
        The standard targets in float64, and the `origin` and the `unit`, each `(tasks, 1,
        outputs)`, for which `targets = origin + unit * standard`. A constant has the unit 1.
    """
    origin = exact_mean(targets)
    origin = origin + weighted_mean(targets - origin, weights)
    variance = weighted_mean((targets - origin).square(), weights)
    unit = variance.where(variance > 0, 1).sqrt()
    return (targets - origin) / unit, origin, unit


def target_deviation(targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the targets' standard deviation `(tasks, 1, outputs)`, which is 0 for a constant.

    The `targets` and `weights` are those of `standardise_targets`.
    """
    standard, _, unit = standardise_targets(targets, weights)
    return unit * weighted_mean(standard.square(), weights).sqrt()


def kernel_variance(matrix: Tensor, weights: Tensor | None) -> Tensor:
    """Return the items' variance `(tasks, 1, 1)` in a kernel's feature space, which is above 0."""
    diagonal = matrix.diagonal(dim1=1, dim2=2)[..., None]
    variance = weighted_mean(diagonal - weighted_mean(matrix, weights).mT, weights)
    # Where all items are alike, what is left is rounding error.
    variance = variance.maximum(1e-8 * diagonal.amax(1, keepdim=True))
    return variance.where(variance > 0, 1)


def fit_noise(
    matrix: Tensor, targets: Tensor, weights: Tensor | None = None, ratio: float | None = None
) -> NoiseFit:
    """Fit the signal and the noise of each task by their evidence.

    The log ratio is its posterior mean, not its most likely value. With few items or many
    features, no noise at all explains the targets as well as some noise does, and a maximum would
    often lie there. The prior is Jeffreys' for the noise's share of the variance.

    Args:
        matrix: `(tasks, n, n)`, the kernel between the items.
        targets: `(tasks, n, outputs)`, standardised.
        weights: `(tasks, n)`. An item's noise is divided by its weight; at 0 it is absent.
        ratio: the noise over the signal, if it is known. Only their common size is then fitted.

    Returns:
        The fitted process of each task.
    """
    weights = torch.ones_like(targets[..., 0]) if weights is None else weights
    if ratio is not None:
        return _at(torch.full_like(matrix[:, :1, :1], ratio), matrix, targets, weights)
    with torch.no_grad():
        spread = kernel_variance(matrix, weights)
        ratios = torch.stack([ratio * spread for ratio in _RATIOS])
        groups = pieces(len(ratios), matrix.numel(), _CACHED_ENTRIES if matrix.is_cpu else None)
        deviances = torch.cat([_at(ratios[g], matrix, targets, weights).deviance for g in groups])
        log_prior = (ratios / spread).log() / 2 - (ratios / spread).log1p()
        posterior = (log_prior - deviances.nan_to_num(torch.inf) / 2).softmax(0)
        fitted = (posterior * ratios.log()).sum(0).exp()
    return _at(fitted, matrix, targets, weights)


def held_out_residuals(
    matrix: Tensor, targets: Tensor, weights: Tensor, ratio: Tensor
) -> tuple[Tensor, Tensor]:
    """Return by how much the process misses each item, with that item and without it.

    The arguments are those of `fit_noise`, and its ratio. Both results are `(tasks, n, outputs)`,
    and 0 for an absent item.
    """
    root = weights.sqrt()[..., None]
    half = torch.linalg.solve_triangular(
        _factor(ratio, matrix, root)[0], root[..., 0].diag_embed(), upper=False
    )
    precision = half.mT @ half
    influence = precision.sum(1, keepdim=True)
    precision = precision - influence.mT * influence / influence.sum(2, keepdim=True)
    duals = precision @ targets
    diagonal = precision.diagonal(dim1=1, dim2=2)[..., None]
    fitted = (duals * ratio / weights[..., None]).where(root > 0, 0)
    return fitted, (duals / diagonal).where(diagonal > 0, 0)


def once_each(features: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return weights `(tasks, n)` under which the copies of an item count once.

    A copy is no new measurement: it agrees with its original exactly, so the noise would seem to
    be zero. The first copy gets the mean weight of all, and the weights above 0 have the mean 1.
    Rows whose features also occur with other targets are measurements, and all of them count.

    Args:
        features: `(tasks, n, d)`.
        targets: `(tasks, n, outputs)`.
        weights: `(tasks, n)`, how much each item counts so far; by default all alike.
    """
    weights = torch.ones_like(targets[..., 0]) if weights is None else weights
    copies = pooled_weights(features, targets, weights > 0)
    once = pooled_weights(features, targets, weights) / copies.clamp_min(1)
    weights = weights.where(contested(features, targets, weights), once)
    return weights * (weights > 0).sum(1, keepdim=True) / weights.sum(1, keepdim=True)


def small_sample_factor(weights: Tensor) -> Tensor:
    """Return the factor `(tasks, 1, 1)` on a variance that was estimated from few items.

    With it, a Gaussian 95% band is about as wide as Student's: 2 for 5 items, and 1.03 for 100.

    Args:
        weights: `(tasks, n)`. The items are those whose weight is above 0.
    """
    items = (weights > 0).sum(1).double()[:, None, None]
    return (items + 1) / (items - 2).clamp_min(0.5)


def _factor(ratio: Tensor, matrix: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """Factorise `root K root + ratio I`, with 1 on the diagonal for an absent item."""
    noise = torch.where(root > 0, ratio, 1)[..., 0]
    noisy = (root * matrix * root.mT).expand(*noise.shape, -1).clone()
    noisy.diagonal(dim1=-2, dim2=-1).add_(noise)
    return torch.linalg.cholesky_ex(noisy)


def _at(ratio: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor) -> NoiseFit:
    """Fit the signal at `ratio` `(..., tasks, 1, 1)`. A failed factorisation gives NaN."""
    root = weights.sqrt()[..., None]
    factor, failed = _factor(ratio, matrix, root)
    whitened = torch.linalg.solve_triangular(
        factor, torch.cat([root, root * targets], dim=2), upper=False
    )
    ones, values = whitened[..., :1], whitened[..., 1:]
    certainty = ones.mT @ ones
    level = ones.mT @ values / certainty
    misfit = (values - ones * level).square().sum(-2, keepdim=True)
    freedom = ((root > 0).sum(1, keepdim=True) - 1).clamp_min(1)
    # A constant output says nothing of the signal or the ratio, and is given a misfit of 1.
    varies = (root * targets).any(1, keepdim=True)
    signal = misfit.where(varies, 1).clamp_min(_LEAST_MISFIT) / freedom
    log_det = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)[..., None, None]
    deviance = (freedom * signal.log() + log_det + certainty.log()).where(varies, 0)
    deviance = deviance.sum(-1, keepdim=True).masked_fill(failed[..., None, None] != 0, torch.nan)
    return NoiseFit(ratio=ratio, signal=signal, level=level, deviance=deviance)
