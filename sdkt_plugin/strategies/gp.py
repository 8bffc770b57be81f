"""The exact Gaussian process, which keeps every support item."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead, Uncertainty
from sdkt_plugin.api.regression_head import RegressionHead
from sdkt_plugin.api.support import Support
from sdkt_plugin.base.settings import AUTO, PositiveOrAuto
from sdkt_plugin.strategies.regression import (
    NoiseRatioSettings,
    RegressingStrategy,
    Task,
    solve_as_process,
)


class ExactGP(RegressingStrategy):
    """Gaussian process regression on every support item, which is DKT's head.

    The score of a query `x` is `b + k(x, X) (K + noise * I)^-1 (y - b)`, where `K` is the kernel
    matrix of the support set `X`, and the intercept `b` is fitted by maximum likelihood. Classes
    are regressed as -1 and +1, each against the rest.
    """

    @dataclass(frozen=True)
    class Settings(NoiseRatioSettings):
        noise: PositiveOrAuto = 0.1
        """The noise variance. In regression the default is "auto", which fits it to each task."""
        intercept: bool = True
        """Fit a constant to each task. Without it, scores return to 0 far from the data."""

    regression_defaults: ClassVar[Mapping[str, Any]] = {"noise": AUTO}
    takes_weights = True
    uses_prior_mean = True
    search_space: ClassVar[Mapping[str, Any]] = {"noise": {"loguniform": [0.01, 3.0]}}
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        "noise": (0.1, 0.03, 0.3, 1.0, 3.0, 10.0),
        "centre": (False, True),
    }

    def solve(self, support: Support) -> KernelHead:
        tasks, items, _ = support.targets.shape
        precision = self._precision(support.matrix, support.weights)
        weights, intercept = self._regress(precision, support.targets)
        index = torch.arange(items, device=weights.device).expand(tasks, items)
        if support.weights is not None:
            index = index.masked_fill(support.weights == 0, -1)
        return support.head(index, weights, intercept, self._uncertainty(precision, intercept))

    def solve_task(self, task: Task) -> RegressionHead:
        return solve_as_process(task, self.with_settings(noise=1.0).solve)

    def smoothed(self, matrix: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the posterior mean at the support items themselves, `(tasks, n, heads)`.

        Args:
            matrix: the kernel matrix, `(tasks, n, n)`.
            targets: `(tasks, n, heads)`.
            weights: `(tasks, n)`, how often each item counts; None if each counts once.
        """
        noisy, scale = self._with_noise(matrix, weights)
        # A training step calls this, so unlike `_precision` it must not wait for a GPU.
        duals, intercept = self._regress(torch.linalg.inv_ex(noisy).inverse * scale, targets)
        return matrix @ duals + intercept[:, None]

    def leave_one_out(self, matrix: Tensor, targets: Tensor, noise: Tensor | float) -> Tensor:
        """Predict each item from all the others, in closed form and with gradients.

        With `P = (K + noise * I)^-1`, the prediction for item `i` is `y_i - (P y)_i / P_ii`
        (Rasmussen and Williams, 2006, section 5.4.2). Any intercept is fitted without `i` too.

        Args:
            matrix: the kernel matrix `K`, `(..., n, n)`.
            targets: `(..., n, heads)`.
            noise: the variance of the noise.

        Returns:
            `(..., n, heads)`.
        """
        identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        # This inverse has a cheaper gradient than a Cholesky factor's, and does not wait for a GPU.
        precision = torch.linalg.inv_ex(matrix + noise * identity).inverse
        if self.settings.intercept:
            influence = precision.sum(-2, keepdim=True)
            precision = precision - influence.mT * (influence / influence.sum(-1, keepdim=True))
        return targets - precision @ targets / precision.diagonal(dim1=-2, dim2=-1)[..., None]

    def _precision(self, covariance: Tensor, weights: Tensor | None = None) -> Tensor:
        """Invert `covariance + diag(noise / weights)`."""
        noisy, scale = self._with_noise(covariance, weights)
        return torch.cholesky_inverse(psd_safe_cholesky(noisy)).mul_(scale)

    def _with_noise(
        self, covariance: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor | float]:
        """Form `covariance + diag(noise / weights)` in a way that allows a weight of zero.

        Returns:
            A matrix and a scale. The inverse of the one, times the other, is that sum's inverse.
        """
        scale = 1.0 if weights is None else (weights[:, None] * weights[..., None]).sqrt()
        noisy = covariance * scale
        noisy.diagonal(dim1=1, dim2=2).add_(self.settings.noise)
        return noisy, scale

    def _regress(self, precision: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights and the intercept, which is fitted by generalised least squares."""
        mean = torch.zeros_like(targets[:, :1])
        if self.settings.intercept:
            influence = precision.sum(1, keepdim=True)
            mean = influence @ targets / influence.sum(2, keepdim=True)
        return precision @ (targets - mean), mean[:, 0]

    def _uncertainty(self, explained: Tensor, intercept: Tensor) -> Uncertainty:
        """Return the terms of the variance `noise + k(x, x) - k' explained k`."""
        return Uncertainty(
            base=torch.full_like(intercept, self.settings.noise),
            form=-explained[:, None],
            offset=torch.zeros_like(explained[:, 0]),
            function_space=True,
        )
