"""One-versus-rest support vector machines, batched and differentiable through the optimum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.api.support import Support, positions_of
from sdkt_plugin.base.settings import PositiveFloat
from sdkt_plugin.rvm.ridge import positive_definite_solve

# A dual above this share of the largest marks a support vector.
_SUPPORT_THRESHOLD = 1e-3
_ITERATIONS = 25
_GAP = 1e-9
_STEP_TO_BOUNDARY = 0.995


class SVM(KernelStrategy):
    """Soft-margin support vector machines, one for each class against the rest, as in MetaOptNet.

    It classifies only, and has no predictive variance.
    """

    @dataclass(frozen=True)
    class Settings(KernelStrategy.Settings):
        cost: PositiveFloat = 1.0
        """The C of the SVM: the upper bound on each dual."""

    search_space: ClassVar[Mapping[str, Any]] = {"cost": {"loguniform": [0.03, 30.0]}}
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {"cost": (1.0, 10.0, 3.0, 0.3, 0.1)}

    @classmethod
    def frontier_settings(cls, budgets: Sequence[int]) -> list[dict[str, Any]]:
        """List three costs, whatever the `budgets`, since only a higher cost makes it sparser."""
        return [{"cost": cost} for cost in (0.3, 1.0, 10.0)]

    def solve(self, support: Support) -> KernelHead:
        weights, intercept = self.optimum(support.matrix, support.targets)
        kept = weights.abs() > _SUPPORT_THRESHOLD * weights.abs().amax(1, keepdim=True)
        index = positions_of(kept.any(-1))
        weights = (weights * kept).take_along_dim(index.clamp_min(0)[..., None], dim=1)
        return support.head(index, weights, intercept, kept=kept)

    def optimum(self, matrix: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Solve the SVMs' dual problems, with gradients with respect to the kernel matrix.

        For each head, `w` minimises `w'Kw / 2 - y'w` subject to `0 <= y * w <= cost` and
        `sum(w) = 0`. The gradient is that of one Newton step on the optimality conditions,
        which at the optimum is the implicit one.

        Args:
            matrix: the kernel matrix `K`, `(tasks, n, n)`.
            targets: `y`, as -1 and +1, `(tasks, n, heads)`.

        Returns:
            The signed duals `w` `(tasks, n, heads)`, and the intercepts `(tasks, heads)`.
        """
        matrix = matrix[:, None]
        signs = targets.mT[..., None]
        with torch.no_grad():
            weights, intercept, factor = _interior_point(matrix, signs, self.settings.cost)
        if matrix.requires_grad:
            nothing = (matrix - matrix.detach()) @ weights
            step, shift = _newton_step(factor, -nothing, torch.zeros_like(intercept))
            weights = weights + step
            intercept = intercept + shift
        return weights[..., 0].mT, intercept[..., 0, 0]


def _newton_step(factor: Tensor, residual: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
    """Solve `H step + shift = residual` with `sum(step) = total`, given H's Cholesky factor."""
    both = torch.cat([residual, torch.ones_like(residual)], dim=-1)
    free, level = positive_definite_solve(factor, both).split(1, dim=-1)
    shift = (free.sum(-2, keepdim=True) - total) / level.sum(-2, keepdim=True)
    return free - shift * level, shift


def _interior_point(matrix: Tensor, signs: Tensor, cost: float) -> tuple[Tensor, Tensor, Tensor]:
    """Mehrotra's predictor-corrector method on columns `(tasks, heads, n, 1)`.

    Returns the signed duals, the intercept and the Cholesky factor of the last Newton system.
    """
    # The last axis holds the two bounds: the slack to 0 and to `cost`, and their multipliers.
    slack = torch.full_like(signs, cost / 2).repeat(1, 1, 1, 2)
    multiplier = torch.ones_like(slack)
    outward = torch.cat([signs, -signs], dim=-1)
    intercept = torch.zeros_like(signs[..., :1, :])

    def mean(values: Tensor) -> Tensor:
        return values.mean((-2, -1), keepdim=True)

    def direction(aim: Tensor | float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Compute the Newton step towards `slack * multiplier = aim`, cut to stay in bounds."""
        pull = residual + (outward * aim / slack).sum(-1, keepdim=True)
        step, shift = _newton_step(factor, pull, -weights.sum(-2, keepdim=True))
        d_slack = outward * step
        d_multiplier = (aim - multiplier * d_slack) / slack - multiplier
        shrink = torch.maximum(-d_slack / slack, -d_multiplier / multiplier)
        length = _STEP_TO_BOUNDARY / shrink.amax((-2, -1), keepdim=True).clamp_min(1)
        return d_slack, d_multiplier, shift, length

    for _ in range(_ITERATIONS):
        weights = signs * slack[..., :1]
        barrier = torch.diag_embed((multiplier / slack).sum(-1))
        factor = torch.linalg.cholesky_ex(barrier.add_(matrix)).L
        gap = mean(slack * multiplier)
        running = gap > _GAP * slack[..., :1].amax(-2, keepdim=True)
        # Asking on a GPU would make the host wait, so there every iteration runs.
        if matrix.is_cpu and not running.any():
            break
        residual = signs - matrix @ weights - intercept
        d_slack, d_multiplier, _, length = direction(0.0)
        hoped = mean((slack + length * d_slack) * (multiplier + length * d_multiplier))
        aim = (hoped / gap) ** 3 * gap - d_slack * d_multiplier
        d_slack, d_multiplier, shift, length = direction(aim)
        running &= length.isfinite()
        slack = torch.where(running, slack + length * d_slack, slack)
        multiplier = torch.where(running, multiplier + length * d_multiplier, multiplier)
        intercept = torch.where(running, intercept + length * shift, intercept)
    return signs * slack[..., :1], intercept, factor
