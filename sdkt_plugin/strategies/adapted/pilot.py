"""A cheap pilot GP on a sample of the support set, whose held-out errors compare metrics."""

from functools import cached_property

import torch
from torch import Tensor

from sdkt_plugin.kernels import squared_distances
from sdkt_plugin.strategies.held_out_labels import HeldOutLabels

# The pilot's noise, as a share of the variance of its kernel.
_NOISE_SHARE = 0.1


class Pilot:
    """An exact GP with a constant mean, whose leave-one-out predictions have a closed form.

    With `A` the inverse of the noisy kernel matrix, the duals are `A @ targets`, and the fit to
    the other items misses item `i` by `duals[i] / A[i, i]`.

    It works in float32, which is twice as fast and precise enough at its noise.

    Args:
        matrix: `(tasks, n, n)`, the kernel between the items.
        targets: `(tasks, n, heads)`, of about unit size.
        weights: `(tasks, n)`, how much each item counts. An item of weight 0 plays no part.
        noise: as a share of the kernel's variance; by default 0.1.
        held_out_share: `(tasks, n)`, as `Examples` has it; by default 1.
    """

    def __init__(
        self,
        matrix: Tensor,
        targets: Tensor,
        weights: Tensor,
        noise: float | None = None,
        held_out_share: Tensor | None = None,
    ) -> None:
        self.matrix = matrix.float()
        self.targets = targets.float()
        self.weights = weights.float()
        self.noise = noise or _NOISE_SHARE
        self.held_out_share = (
            torch.ones_like(self.weights) if held_out_share is None else held_out_share.float()
        )

    @cached_property
    def _noises(self) -> Tensor:
        """The noise variance of each item, `(tasks, n)`."""
        shares = (self.weights / self.weights.sum(1, keepdim=True))[:, None]
        diagonal = self.matrix.diagonal(dim1=1, dim2=2)[..., None]
        variance = (shares @ (diagonal - self.matrix @ shares.mT))[:, 0].clamp_min(1e-2)
        return self.noise * variance / self.weights.clamp_min(1e-12)

    @cached_property
    def _precision(self) -> Tensor:
        """The inverse of the noisy kernel matrix, with the constant mean projected out."""
        inverse = torch.cholesky_inverse(
            torch.linalg.cholesky(self.matrix + self._noises.diag_embed())
        )
        influence = inverse.sum(1, keepdim=True)
        return inverse.baddbmm(influence.mT, influence / influence.sum(2, keepdim=True), alpha=-1)

    @cached_property
    def duals(self) -> Tensor:
        """The weights `(tasks, n, heads)` of the items' kernel values in a prediction."""
        return self._precision @ self.targets

    @cached_property
    def held_out_residuals(self) -> Tensor:
        """By how much the fit to the other items misses each item, `(tasks, n, heads)`."""
        whole = self._precision.diagonal(dim1=1, dim2=2)
        precision = (1 / self._noises).lerp(whole, self.held_out_share)
        return self.duals / precision.clamp_min(1e-30)[..., None]

    @cached_property
    def error(self) -> Tensor:
        """The weighted sum of the squared held-out residuals, `(tasks, 1, 1)`."""
        return self.weights[:, None] @ self.held_out_residuals.square().sum(2, keepdim=True)

    def mistakes(self, ways: int) -> Tensor:
        """Return a mask `(tasks, n)` of the items that the others put in another class."""
        held_out = HeldOutLabels.from_residuals(self.targets, self.held_out_residuals, ways)
        return held_out.contradicted

    def sensitivity(self, points: Tensor) -> Tensor:
        """Return how much the prediction changes along each column, `(tasks, 1, d)`.

        This is the root of the diagonal of the gradients' average outer product (Radhakrishnan et
        al., 2024), up to one factor. `matrix` must be an RBF kernel of `points` `(tasks, n, d)`.
        """
        points = points.float()
        # Head c's gradient at item i is the sum over j of duals[j, c] * matrix[i, j] * (x_j - x_i).
        weighted = self.matrix * self.weights[..., None]
        fitted = self.matrix @ self.duals
        crossed = weighted * (fitted @ self.duals.mT)
        pairs = (self.duals @ self.duals.mT) * (self.matrix @ weighted) - crossed - crossed.mT
        pairs = pairs + (self.weights * fitted.square().sum(2)).diag_embed()
        return (points * (pairs @ points)).sum(1, keepdim=True).clamp_min(0).sqrt().double()


def rbf(rows: Tensor, columns: Tensor, sharpness: Tensor | float) -> Tensor:
    """Return `exp(-sharpness * squared distance)`, `(tasks, rows, columns)`."""
    return (-sharpness * squared_distances(rows, columns)).exp_()
