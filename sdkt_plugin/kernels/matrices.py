"""Evaluating a kernel on the features of a batch of tasks."""

from typing import Any

import gpytorch
import torch
from gpytorch.kernels import Kernel
from linear_operator import to_dense
from torch import Tensor

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.kernels.dot_product import Linear, points_of

Design = Tensor | tuple[Tensor, Tensor]
"""A kernel matrix `(tasks, n, n)`, or two factors whose product `left @ right.mT` it is."""

MAX_DENSE_ITEMS = 8192
"""The most items whose whole kernel matrix is formed."""
# The matrix, the kernel's temporaries, and a factorisation or Gram matrix of the same size.
_DENSE_COPIES = 4


def kernel_matrix(kernel: Kernel, rows: Tensor, columns: Tensor | None = None) -> Tensor:
    """Evaluate a kernel between two sets of items, for each task.

    Args:
        kernel: if it scales features by task and `scaled_to_task` has not fixed that scale, the
            columns count as the support set.
        rows: features `(tasks, n, d)`.
        columns: features `(tasks, m, d)`; by default the rows again.

    Returns:
        `(tasks, n, m)` in float64, with gradients.

    Raises:
        SdktError: if there are no `columns` and more than `MAX_DENSE_ITEMS` rows.
    """
    if columns is None:
        _refuse_if_too_large(rows.shape[-2])
    left = rows.double()
    right = left if columns is None else columns.double()
    with gpytorch.settings.lazily_evaluate_kernels(False):
        return to_dense(scaled_to_task(kernel, right)(left, right))


def kernel_diagonal(kernel: Kernel, rows: Tensor) -> Tensor:
    """Evaluate a `kernel` between each of the `rows` and itself, giving `(tasks, items)`."""
    return kernel(rows.double(), diag=True)


def kernel_design(kernel: Kernel, features: Tensor) -> Design:
    """Return the kernel matrix of a support set in the form that is cheapest for the solver.

    Args:
        kernel: any kernel.
        features: `(tasks, n, d)`.

    Returns:
        Two factors `(tasks, n, d)` for a dot-product kernel, and else the matrix `(tasks, n, n)`.
    """
    if isinstance(kernel, Linear):
        mapped = kernel.feature_map(features)
        return mapped, mapped
    return kernel_matrix(kernel, features)


class TaskScaled(Kernel):
    """A kernel on features that are first multiplied by each task's own factors.

    Args:
        base: the encoder's kernel.
        factors: `(tasks, 1, d)`.
    """

    def __init__(self, base: Kernel, factors: Tensor) -> None:
        super().__init__()
        self.base = base
        self.register_buffer("factors", factors)
        self.training = base.training

    @property
    def task_values(self) -> int:
        """How many numbers it holds of each task."""
        return self.factors[0].numel()

    def forward(self, x1: Tensor, x2: Tensor, **params: Any) -> Tensor:
        left = x1 * self.factors
        return self.base.forward(left, left if x2 is x1 else x2 * self.factors, **params)


def task_factors(kernel: Kernel, support: Tensor, weights: Tensor | None = None) -> Tensor | None:
    """Return the factors `(tasks, 1, d)` that a kernel wants on each task's features, if any."""
    find_factors = getattr(kernel, "task_factors", None)
    return find_factors(support, weights) if find_factors else None


def scaled_to_task(kernel: Kernel, support: Tensor, weights: Tensor | None = None) -> Kernel:
    """Fix the scale of a kernel such as `task-rbf` by each task's support set.

    Args:
        kernel: any kernel. One without a method `task_factors` is returned as it is.
        support: the support set's features, `(tasks, items, d)`.
        weights: `(tasks, items)`, how much each item counts.

    Returns:
        A kernel for these tasks, which shares the parameters of `kernel`.
    """
    if not hasattr(kernel, "task_factors"):
        return kernel
    factors = task_factors(kernel, support.double(), weights)
    return kernel if factors is None else TaskScaled(kernel, factors)


def task_values(kernel: Kernel) -> int:
    """Count the numbers that a `kernel` holds of each task, as a centred one holds its origin."""
    return getattr(kernel, "task_values", 0)


def compared_points(kernel: Kernel, features: Tensor) -> Tensor:
    """Return the points between which a kernel measures distance.

    Args:
        kernel: one that transforms the features first says how in a method `compared_points`. For
            any other, the points are those of `points_of`.
        features: `(tasks, items, d)`.

    Returns:
        `(tasks, items, d)` in float64.
    """
    transform = getattr(kernel, "compared_points", None)
    return transform(features.double()) if transform else points_of(kernel, features)


def squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """Compute the squared Euclidean distances between two sets of points by one matrix product.

    Args:
        rows: `(tasks, n, d)`.
        columns: `(tasks, m, d)`.

    Returns:
        `(tasks, n, m)`.
    """
    across, down = (torch.linalg.vector_norm(x, dim=2).square() for x in (columns, rows))
    return (down[..., None] + across[:, None]).baddbmm_(rows, columns.mT, alpha=-2).clamp_min_(0)


def _refuse_if_too_large(items: int) -> None:
    if items > MAX_DENSE_ITEMS:
        gigabytes = _DENSE_COPIES * 8 * items**2 / 1e9
        raise SdktError(
            f"{items} items need their whole kernel matrix, about {gigabytes:.1f} GB a task, and "
            f"the limit is {MAX_DENSE_ITEMS} items; use rvm or rvm-shared, which form no such "
            "matrix at test time, or fewer items"
        )


def mapped_width(kernel: Kernel | None) -> int:
    """Return how many numbers a `kernel` makes of an item, or 0 if it does not widen features."""
    return getattr(kernel, "mapped_width", 0)
