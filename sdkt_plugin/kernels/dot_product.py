"""Kernels that are a dot product of mapped features, so that their matrix need not be formed."""

from typing import Any

import gpytorch
import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn
from torch.nn.functional import normalize

from sdkt_plugin.rvm.design import weighted_mean

# With fewer, the directions' own noise costs most of what the curves gain.
_DIRECTIONS = 2048


class Linear(gpytorch.kernels.LinearKernel):
    """The linear kernel, `k(x, y) = variance * x . y`, with a learned variance.

    Args:
        features: the number of features.
    """

    unit_length = False

    def __init__(self, features: int) -> None:
        super().__init__()
        self.variance = torch.tensor(1.0)

    def standardise(self, x: Tensor) -> Tensor:
        """Return the features `x` as they are. Subclasses shift and scale them here."""
        return x

    def feature_map(self, x: Tensor) -> Tensor:
        """Map features `x` to float64 vectors, whose dot products are the kernel."""
        x = self.standardise(x).double()
        return (normalize(x, dim=-1) if self.unit_length else x) * self.variance.sqrt()

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        left = self.feature_map(x1)
        right = left if x2 is x1 else self.feature_map(x2)
        return ((left * right).sum(-1) if diag else left @ right.mT).to(x1.dtype)


class Cosine(Linear):
    """The cosine kernel, `k(x, y) = variance * x . y / (|x| |y|)`."""

    unit_length = True


class BatchNormCosine(Cosine):
    """The cosine kernel on batch-normalised features, which is DKT's default.

    Args:
        features: the number of features.
    """

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.norm = nn.BatchNorm1d(features)

    def standardise(self, x: Tensor) -> Tensor:
        return batch_normalised(self.norm, x)


class BatchNormArcCosine(Linear):
    """The arc-cosine kernel (Cho and Saul, 2009) between the unit vectors of `BatchNormCosine`.

    It is `k(u, v) = variance * (u . v + sum_w |w . u| |w . v|) / 2`, over fixed random directions
    `w`. So it curves about as `BatchNormRBF` does, and yet is a dot product. A head that is linear
    in the kernel's points, such as the vote of `rvm-adapted`, can then follow those curves.

    Args:
        features: the number of features.

    Attributes:
        mapped_width: how many numbers `feature_map` makes of an item.
    """

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.norm = nn.BatchNorm1d(features)
        self.mapped_width = features + _DIRECTIONS
        # Under this gain a unit vector's projections have length 1 too.
        gain = max(features / _DIRECTIONS, 1) ** 0.5
        generator = torch.Generator().manual_seed(0)
        directions = nn.init.orthogonal_(torch.empty(features, _DIRECTIONS), gain, generator)
        self.register_buffer("directions", directions)

    def standardise(self, x: Tensor) -> Tensor:
        unit = normalize(batch_normalised(self.norm, x), dim=-1) * 0.5**0.5
        return torch.cat([unit, (unit @ self.directions).abs()], dim=-1)


def batch_normalised(norm: nn.BatchNorm1d, x: Tensor) -> Tensor:
    """Apply a batch norm to features `(..., d)`, with the items of all tasks as one batch."""
    return norm(x.flatten(0, -2).to(norm.weight.dtype)).view_as(x)


class _Centred(Linear):
    """A dot-product kernel whose origin is the mean of each task's support set."""

    def __init__(self, base: Linear, origin: Tensor) -> None:
        super().__init__(origin.shape[-1])
        self.base = base
        self.raw_variance = base.raw_variance
        self.unit_length = base.unit_length
        self.register_buffer("origin", origin)
        self.to(origin.device)

    @property
    def task_values(self) -> int:
        return self.origin[0].numel()

    def standardise(self, x: Tensor) -> Tensor:
        return self.base.standardise(x) - self.origin


def centred(kernel: Kernel, support: Tensor, weights: Tensor | None = None) -> Kernel:
    """Move the origin of a dot-product kernel to the mean of each task's support set.

    Args:
        kernel: any kernel. One that is not `Linear` is returned as it is.
        support: the support set's features, `(tasks, items, d)`.
        weights: `(tasks, items)`, how much each item counts in the mean.

    Returns:
        A kernel for these tasks, which shares the parameters of `kernel`.
    """
    if isinstance(kernel, Linear):
        return centred_on(kernel, weighted_mean(kernel.standardise(support), weights))
    return kernel


def centred_on(kernel: Linear, origin: Tensor) -> Kernel:
    """Do what `centred` does, for an `origin` `(tasks, 1, d)` that it has found before."""
    return _Centred(kernel, origin).train(kernel.training)


def uncentred(kernel: Kernel) -> Kernel:
    """Undo `centred`. A `kernel` that was not centred is returned as it is."""
    return kernel.base if isinstance(kernel, _Centred) else kernel


def points_of(kernel: Kernel, features: Tensor) -> Tensor:
    """Return the items as points on which a linear model can be fitted.

    Args:
        kernel: a dot-product kernel gives its feature map. Any other leaves the features be.
        features: `(tasks, items, d)`.

    Returns:
        `(tasks, items, d)` in float64.
    """
    return kernel.feature_map(features) if isinstance(kernel, Linear) else features.double()
