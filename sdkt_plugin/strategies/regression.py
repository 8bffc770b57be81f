"""Regression with a noise that is fitted to the task, for every built-in kernel strategy.

The targets are standardised, and a Gaussian process tells their signal from their noise. The
strategy then fits its head, whose band is sized by held-out errors and put in the targets' units.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.noise import (
    MOST_ITEMS,
    NoiseFit,
    fit_noise,
    held_out_residuals,
    once_each,
    small_sample_factor,
    standardise_targets,
)
from sdkt_plugin.api.regression_head import Familiarity, RegressionHead
from sdkt_plugin.api.shortlist import shortlist
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.api.support import Support
from sdkt_plugin.base.settings import AUTO, PositiveFloat
from sdkt_plugin.rvm.design import take_rows, weighted_mean
from sdkt_plugin.rvm.problem import NOISE_FLOOR

TOLERANCE = 0.02
"""An RVM follows the smoothed targets to within this share of their held-out squared error."""


@dataclass(frozen=True, eq=False)
class Task:
    """A support set with standard targets, and what a Gaussian process finds in it.

    Attributes:
        support: its weights are never None, and count the copies of an item once.
        process: the signal and the noise, from at most `MOST_ITEMS` of the items.
        error: `(tasks, 1, outputs)`, the squared error that the process makes on a new item.
        smoothed: `(tasks, n, outputs)`, its mean at each item; None if it saw only a sample.
    """

    support: Support
    process: NoiseFit
    error: Tensor
    smoothed: Tensor | None

    @classmethod
    def of(cls, support: Support, noise_ratio: float | None = None) -> Self:
        """Fit the process to a support set whose targets are standard; see `fit_noise`."""
        assert support.weights is not None
        items = support.targets.shape[1]
        sample = support
        if items > MOST_ITEMS:
            sample = sample_of(support, MOST_ITEMS)
        assert sample.weights is not None
        process = fit_noise(sample.matrix, sample.targets, sample.weights, noise_ratio)
        fitted, missed = held_out_residuals(
            sample.matrix, sample.targets, sample.weights, process.ratio
        )
        error = _item_mean(missed.square(), sample.weights)
        error = error.where(error > 0, process.noise)
        # The part of the error that is not noise falls as the items grow in number.
        error = error.lerp(error.minimum(process.noise), 1 - sample.targets.shape[1] / items)
        smoothed = support.targets - fitted if sample is support else None
        return cls(support=support, process=process, error=error, smoothed=smoothed)

    @property
    def weights(self) -> Tensor:
        assert self.support.weights is not None
        return self.support.weights

    def head(
        self, fitted: KernelHead, variance_factor: Tensor, *, widened: bool = True
    ) -> RegressionHead:
        """Give a head the process's prior, and a band that allows for having few items."""
        familiarity = None
        far_error = self.process.noise
        if widened:
            far_error = far_error + (fitted.intercept[:, None] - self.process.level).square()
            familiarity = Familiarity.of(fitted, self.support.features, self.weights)
        return RegressionHead(
            **vars(fitted),
            variance_factor=variance_factor * small_sample_factor(self.weights),
            far_error=far_error,
            signal=self.process.signal,
            familiarity=familiarity,
        )


@dataclass(frozen=True)
class NoiseRatioSettings(KernelStrategy.Settings):
    """The settings of a strategy whose noise in regression may follow from its kernel."""

    noise_ratio: PositiveFloat | None = field(default=None, kw_only=True)
    """Under `noise="auto"`, hold the noise at this multiple of the signal, and fit only their
    common size to each task. It suits a kernel that was meta-trained at the same ratio."""


class RegressingStrategy(KernelStrategy):
    """A kernel strategy that fits real targets whatever their units, unless `noise` is a number."""

    regression = True

    @abstractmethod
    def solve_task(self, task: Task) -> RegressionHead:
        """Fit a head to the standard targets of a task."""

    def regress(self, support: Support) -> KernelHead:
        if getattr(self.settings, "noise", AUTO) != AUTO:
            return self.solve(support)
        weights = once_each(support.features, support.targets, support.weights)
        targets, origin, unit = standardise_targets(support.targets, weights)
        if not getattr(self.settings, "intercept", True):
            targets = support.targets / unit
            origin = torch.zeros_like(origin)
        standard = replace(support, targets=targets, weights=weights)
        head = self.solve_task(Task.of(standard, getattr(self.settings, "noise_ratio", None)))
        return replace(
            head,
            weights=head.weights * unit,
            intercept=head.intercept * unit[:, 0] + origin[:, 0],
            variance_factor=head.variance_factor * unit.square(),
            far_error=head.far_error * unit.square(),
            signal=head.signal * unit.square(),
        )


def sample_of(support: Support, size: int) -> Support:
    """Return at most `size` items of a support set with weights, whatever the items' order."""
    assert support.weights is not None
    positions = shortlist(support.features, support.targets, None, size, support.weights)
    return replace(
        support,
        features=take_rows(support.features, positions),
        targets=take_rows(support.targets, positions),
        weights=support.weights.gather(1, positions),
    )


def solve_as_process(task: Task, solve: Callable[[Support], KernelHead]) -> RegressionHead:
    """Fit an exact or a sparse Gaussian process, whose `solve` takes the noise to be 1."""
    ratio = task.process.ratio
    deviation = task.process.signal.sqrt()
    # An item's noise is 1 over its weight, so weights give each task a noise of its own.
    targets = task.support.targets / deviation
    weights = task.weights / ratio[..., 0]
    head = solve(replace(task.support, targets=targets, weights=weights))
    assert head.uncertainty is not None
    head = replace(head, uncertainty=replace(head.uncertainty, base=ratio[..., 0]))
    return task.head(_times(head, deviation), task.process.signal, widened=False)


def solve_smoothed(
    task: Task, solve: Callable[[Support], KernelHead], *, from_level: bool
) -> RegressionHead:
    """Fit an RVM, whose `solve` takes the noise to be 1, to the targets less their noise.

    Given the noisy targets of a small task, an RVM keeps the vectors that happen to fit the noise.
    Given the process's mean, it keeps the fewest that follow that mean. A large task has no such
    trouble, and keeps its own targets.

    With `from_level`, `solve` fits no intercept, and the head gets the process's level as its own.
    """
    targets = task.smoothed
    noise = TOLERANCE * task.error
    if targets is None:
        targets = task.support.targets
        noise = task.process.noise
    deviation = noise.clamp_min(TOLERANCE * NOISE_FLOOR).sqrt()
    # The solver is faster without weights.
    weights = None if (task.weights == 1).all() else task.weights
    level = task.process.level if from_level else torch.zeros_like(task.process.level)
    head = solve(replace(task.support, targets=(targets - level) / deviation, weights=weights))
    head = _times(head, deviation)
    head = replace(head, intercept=head.intercept + level[:, 0])
    if task.smoothed is None:
        return with_held_out_band(task, head)
    fitted = head.score(task.support.features)
    error = task.error + _item_mean((fitted.scores - targets).square(), task.weights)
    return task.head(head, error / _item_mean(fitted.variance, task.weights))


def with_held_out_band(task: Task, head: KernelHead) -> RegressionHead:
    """Size the band of a posterior over weights by its leave-one-out error.

    That error flatters the head, since its vectors were chosen with all the targets in view. So
    the band is never narrower than the process's own.
    """
    assert head.uncertainty is not None
    fitted = head.score(task.support.features)
    weights = task.weights[..., None]
    assert fitted.variance is not None
    of_weights = fitted.variance / head.uncertainty.base[:, None] - 1
    items = weights.sum(1, keepdim=True)
    leverage = weights * (1 + of_weights * (items + 1)) / items
    missed = (task.support.targets - fitted.scores) / (1 - leverage).clamp_min(1 / items)
    # An error that was measured on a sample may be two standard errors too high.
    least = task.error * (1 - 2 * (2 / MOST_ITEMS) ** 0.5) if task.smoothed is None else task.error
    error = _item_mean(missed.square(), task.weights).maximum(least)
    return task.head(head, error / _item_mean(fitted.variance, task.weights))


def _item_mean(values: Tensor | None, weights: Tensor) -> Tensor:
    """Average over the items that are present, each once, to `(tasks, 1, outputs)`."""
    assert values is not None
    return weighted_mean(values, (weights > 0).double())


def _times(head: KernelHead, factor: Tensor) -> KernelHead:
    """Multiply a head's mean by `factor` `(tasks, 1, outputs)`."""
    return replace(head, weights=head.weights * factor, intercept=head.intercept * factor[:, 0])
