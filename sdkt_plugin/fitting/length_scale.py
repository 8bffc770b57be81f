"""Fitting the length scales of a stationary kernel to the data."""

from typing import Any

from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.support import Support
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.kernels import kernel_matrix
from sdkt_plugin.strategies.adapted.regression import fit_view, standard_sample


class Rescaled(Kernel):
    """The kernel `inner(x / scales, y / scales)`, with one of `scales` `(d,)` for each feature."""

    scales: Tensor

    def __init__(self, inner: Kernel, scales: Tensor) -> None:
        super().__init__()
        self.inner = inner
        self.training = False
        self.register_buffer("scales", scales)

    def forward(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        return self.inner.forward(x1 / self.scales, x2 / self.scales, **params)


def with_best_length_scale(
    kernel: Kernel, features: Tensor, targets: Tensor, weights: Tensor | None = None
) -> Rescaled:
    """Fit a length scale for each feature to a sample of one task, as `fit_view` does.

    Args:
        kernel: "rbf" or "matern".
        features: `(1, n, d)`.
        targets: `(1, n, outputs)`, real numbers or coded classes.
        weights: `(1, n)`, how much each item counts.
    """
    own = kernel.base_kernel.lengthscale.item()

    def stretch(sharpness: Tensor) -> Tensor:
        """Return the factor on the points under which an RBF kernel has this sharpness."""
        return own * (2 * sharpness).sqrt()

    def shape(rows: Tensor, columns: Tensor, sharpness: Tensor) -> Tensor:
        return kernel_matrix(kernel, rows * stretch(sharpness), columns * stretch(sharpness))

    with evaluating(kernel):
        support = Support(kernel, features, targets, None, weights=weights)
        view, _ = fit_view(standard_sample(support), shape)
    return Rescaled(kernel, 1 / (view.scales * stretch(view.sharpness))[0, 0])
