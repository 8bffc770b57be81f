"""The Tanimoto kernel, and kernels that combine several over parts of the features."""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from linear_operator import to_dense
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from sdkt_plugin.kernels.matrices import kernel_matrix, mapped_width, task_factors


class Tanimoto(Kernel):
    """The Tanimoto kernel, `k(x, y) = x . y / (|x|^2 + |y|^2 - x . y)`.

    It is the usual similarity of molecular fingerprints. On bits it is the Jaccard index, and it is
    positive definite on any real vectors. Two vectors of zeros have the similarity 1.

    Args:
        features: the number of features.
    """

    def __init__(self, features: int) -> None:
        super().__init__()

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        left = x1.square().sum(-1)
        right = left if x2 is x1 else x2.square().sum(-1)
        if diag:
            shared = (x1 * x2).sum(-1)
            union = left + right - shared
        else:
            shared = x1 @ x2.mT
            union = left[..., None] + right[..., None, :] - shared
        empty = union == 0
        return (shared + empty) / (union + empty)


class Ensemble(Kernel):
    """The mean of one kernel over the features of several networks, `mean_m k(x_m, y_m)`.

    Args:
        base: the kernel for one member's features. All members share its parameters.
        members: the number of equal, consecutive blocks into which the features are cut.
    """

    def __init__(self, base: Kernel, members: int) -> None:
        super().__init__()
        self.base = base
        self.members = members
        self.mapped_width = members * mapped_width(base)

    def task_factors(self, support: Tensor, weights: Tensor | None) -> Tensor | None:
        """Return each member's own factors for a `support` with `weights`; see `TaskRBF`."""
        repeated = None if weights is None else weights.repeat(self.members, 1)
        factors = task_factors(self.base, self._as_tasks(support), repeated)
        if factors is None:
            return None
        return factors.unflatten(0, (self.members, -1)).movedim(0, 2).flatten(2)

    def by_member(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        """Return `forward` of `x1`, `x2` and `params` for each member, along a new first axis."""
        left = self._as_tasks(x1)
        right = left if x2 is x1 else self._as_tasks(x2)
        return to_dense(self.base.forward(left, right, **params)).unflatten(0, (self.members, -1))

    def forward(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        return self.by_member(x1, x2, **params).mean(0)

    def _as_tasks(self, x: Tensor) -> Tensor:
        """Rearrange `(tasks, items, members * d)` as `(members * tasks, items, d)`."""
        return x.unflatten(2, (self.members, -1)).movedim(2, 0).flatten(0, 1)


class WithTanimoto(Kernel):
    """A kernel on learned features, plus a learned share of the Tanimoto kernel on raw ones.

    With the learned features `z` and the raw features `c`, it is
    `base(z, z') + share * tanimoto(c, c')`.

    Args:
        base: the kernel for the learned features, which come first.
        raw_features: how many features at the end are raw, such as a fingerprint's counts.
    """

    def __init__(self, base: Kernel, raw_features: int) -> None:
        super().__init__()
        self.base = base
        self.tanimoto = Tanimoto(raw_features)
        self.raw_features = raw_features
        self.mapped_width = mapped_width(base) + raw_features
        self.raw_share = nn.Parameter(torch.tensor(-1.0))

    def task_factors(self, support: Tensor, weights: Tensor | None) -> Tensor | None:
        """Return the base kernel's factors for a `support` with `weights`; raw features get 1."""
        factors = task_factors(self.base, support[..., : -self.raw_features], weights)
        return None if factors is None else pad(factors, (0, self.raw_features), value=1.0)

    def by_member(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        """Return `forward` of `x1`, `x2` and `params` for each member, along a new first axis."""
        widths = [x1.shape[-1] - self.raw_features, self.raw_features]
        left, left_raw = x1.split(widths, dim=-1)
        right, right_raw = (left, left_raw) if x2 is x1 else x2.split(widths, dim=-1)
        similarity = self.tanimoto.forward(left_raw.detach(), right_raw.detach(), **params)
        return _by_member(self.base, left, right, **params) + softplus(self.raw_share) * similarity

    def forward(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        return self.by_member(x1, x2, **params).mean(0)


def member_matrices(kernel: Kernel, features: Tensor) -> Tensor:
    """Return the kernel matrix of each member of an ensemble, so that each can have its own loss.

    Args:
        kernel: any kernel. One that holds no `Ensemble` has a single member.
        features: `(tasks, n, d)`.

    Returns:
        `(members, tasks, n, n)` in float64. The mean over the members is the `kernel_matrix`.
    """
    if not hasattr(kernel, "by_member"):
        return kernel_matrix(kernel, features)[None]
    features = features.double()
    if (factors := task_factors(kernel, features)) is not None:
        features = features * factors
    return kernel.by_member(features, features)


def _by_member(kernel: Kernel, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
    if hasattr(kernel, "by_member"):
        return kernel.by_member(x1, x2, **params)
    return to_dense(kernel.forward(x1, x2, **params))[None]
