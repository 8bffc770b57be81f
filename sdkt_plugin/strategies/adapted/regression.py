"""Regression in a metric fitted to the task."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.noise import fit_noise, kernel_variance, once_each, standardise_targets
from sdkt_plugin.api.support import Support
from sdkt_plugin.kernels import kernel_diagonal, kernel_matrix, task_values
from sdkt_plugin.strategies.adapted.pilot import rbf
from sdkt_plugin.strategies.adapted.view import View, best_view, choose_view, simple_views
from sdkt_plugin.strategies.regression import sample_of

# The items that suffice to compare kernels, at a cost that grows with their cube.
_SAMPLE_SIZE = 512
# The sharpnesses that are tried, on points of variance 1: from all but linear to a hundred waves.
_SHARPNESSES = tuple(4.0**power for power in range(-3, 8))
# The best of those is then tried this many times as sharp.
_FINER = (0.5, 1.0, 2.0)
# Views are compared at the best of these.
_USUAL_SHARPNESSES = (1 / 32, 1 / 4, 2.0)
_PLAIN_SHARES = (1.0, 0.5, 0.0)


class ViewKernel(Kernel):
    """`shares[0] * exp(-sharpness * |view(x) - view(y)|^2) + shares[1] * plain(x, y)`.

    Args:
        plain: the encoder's kernel.
        view: the map from features to points, and the sharpness.
        shares: `(tasks, 1, 2)`.
    """

    def __init__(self, plain: Kernel, view: View, shares: Tensor) -> None:
        super().__init__()
        self.plain = plain
        self.view = view
        self.shares = shares
        self.training = False

    @property
    def task_values(self) -> int:
        own = (self.view.origin, self.view.scales, self.view.sharpness, self.shares)
        return sum(part[0].numel() for part in own) + task_values(self.plain)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if diag:
            return self.shares[..., 0] + self.shares[..., 1] * kernel_diagonal(self.plain, x1)
        rows, columns = (self.view.points(self.plain, x) for x in (x1, x2))
        near = rbf(rows, columns, self.view.sharpness)
        plain = kernel_matrix(self.plain, x1, x2)
        return self.shares[..., :1] * near + self.shares[..., 1:] * plain


def regress(
    support: Support,
    fit: Callable[[Support], KernelHead],
    metric_noise: float | None,
    plain_share: float | None,
) -> KernelHead:
    """Fit a kernel to real targets, and run a strategy under it.

    Args:
        support: its targets may be in any units.
        fit: the strategy's own `regress`.
        metric_noise: the noise of the pilot that weighs the columns, over its kernel's variance.
        plain_share: the share of the encoder's own kernel; by default, that of most evidence.
    """
    sample = standard_sample(support)
    view, cost = fit_view(sample, rbf, metric_noise)
    points = view.points(sample.kernel, sample.features)
    near = rbf(points, points, view.sharpness)
    # The shares are of the kernels' variances, so the plain one is brought to the other's.
    scale = kernel_variance(near, sample.weights) / kernel_variance(sample.matrix, sample.weights)
    shares = _PLAIN_SHARES if plain_share is None else [plain_share]
    share = _simplest_good(
        [torch.full_like(scale, share) for share in shares],
        lambda share: (
            _deviance(sample, near.lerp(scale * sample.matrix, share)) + cost * (share < 1)
        ),
    )
    kernel = ViewKernel(support.kernel, view, torch.cat([1 - share, share * scale], dim=2))
    return fit(replace(support, kernel=kernel))


def standard_sample(support: Support) -> Support:
    """Return enough items to compare kernels on, with standard targets and each copy once."""
    weights = once_each(support.features, support.targets, support.weights)
    targets, _, _ = standardise_targets(support.targets, weights)
    return sample_of(replace(support, targets=targets, weights=weights), _SAMPLE_SIZE)


def fit_view(
    sample: Support, shape: Callable[[Tensor, Tensor, Tensor], Tensor], noise: float | None = None
) -> tuple[View, Tensor]:
    """Choose the view of most evidence, and then its sharpness.

    The view that would be chosen for classes competes with the simple ones. Real targets need a
    far wider range of kernels than classes do, each at its own noise.

    Args:
        sample: a `standard_sample`.
        shape: the kernel between two sets of points at a sharpness, such as `rbf`.
        noise: see `choose_view`.

    Returns:
        The view, and by how much `(tasks, 1, 1)` its choice flatters its deviance.
    """
    assert sample.weights is not None

    def deviance(view: View, sharpness: Tensor | float) -> Tensor:
        points = view.points(sample.kernel, sample.features)
        return _deviance(sample, shape(points, points, sharpness * torch.ones_like(view.sharpness)))

    views = [*simple_views(sample, sample.weights), choose_view(sample, sample.weights, noise)[0]]
    deviances = [
        torch.stack([deviance(view, usual) for usual in _USUAL_SHARPNESSES]).amin(0)
        for view in views
    ]
    # The last view's scales may be fitted to the targets. Schwarz's criterion is what they cost.
    items = (sample.weights > 0).sum(1).double()[:, None, None]
    scales_cost = sample.features.shape[2] * items.log()
    deviances[-1] = deviances[-1] + scales_cost
    scaled = deviances[-1] < torch.stack(deviances[:-1]).amin(0)
    # `best_view` compares errors by their ratio, so the deviances become errors an item.
    view = best_view(views, [(each / items / sample.targets.shape[2]).exp() for each in deviances])

    options = [torch.full_like(view.sharpness, sharpness) for sharpness in _SHARPNESSES]
    rough = _simplest_good(options, partial(deviance, view))
    finer = [rough * factor for factor in _FINER]
    view = replace(view, sharpness=_simplest_good(finer, partial(deviance, view)))
    # The kind of view and the sharpness are two more numbers that were fitted.
    return view, 2 * items.log() + scales_cost.where(scaled, 0)


def _deviance(sample: Support, matrix: Tensor) -> Tensor:
    """Return minus twice the log evidence `(tasks, 1, 1)` of a kernel matrix, at its own noise."""
    return fit_noise(matrix, sample.targets, sample.weights).deviance.nan_to_num(torch.inf)


def _simplest_good(options: Sequence[Tensor], deviance: Callable[[Tensor], Tensor]) -> Tensor:
    """Return each task's first option `(tasks, 1, 1)` whose evidence is within a nat of the best.

    The options come simplest first, and less than a nat is chance.
    """
    deviances = torch.stack([deviance(option) for option in options])
    first = (deviances <= deviances.amin(0) + 2).byte().argmax(0, keepdim=True)
    return torch.stack(list(options)).take_along_dim(first, 0)[0]
