"""A predicted number as a weighted sum of the predictions at the kept items, and a remainder.

A kernel head's own terms, `w_j * k(x, v_j)`, say little in regression. Under a wide kernel they are
hundreds of times the size of the targets, and cancel. So the function is instead interpolated from
its values at the kept items `V`, whose kernel matrix is `K`::

    f(x) = mean + sum_j share_j(x) * (f(v_j) - mean) + rest,    share(x) = k(x, V) (K + ridge)^-1

The shares, which kriging calls its weights, say which kept items an answer follows. Without the
ridge, two kept items that nearly coincide would get large shares of opposite signs.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.noise import kernel_variance
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.kernels import kernel_matrix

# As a share of the kept items' variance under the kernel.
_RIDGE = 0.05


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Splits the predictions of one task's regression head among its kept items.

    Attributes:
        head: the head, whose first output is the one that is split.
        inverse: `(vectors, vectors)`, the inverse of `K + ridge`.
        heights: `(vectors,)`, by how much each vector's prediction exceeds `explain`'s intercept.
    """

    head: KernelHead
    inverse: Tensor
    heights: Tensor

    @classmethod
    def of(cls, head: KernelHead) -> Self:
        """Prepare to split the predictions of a `head`."""
        present = (head.index[0] >= 0).double()
        with evaluating(head.kernel):
            matrix = kernel_matrix(head.kernel, head.vectors)[0] * present * present[:, None]
        identity = torch.eye(len(matrix), device=matrix.device)
        ridge = _RIDGE * kernel_variance(matrix[None], present[None])[0] * identity
        return cls(
            head=head,
            inverse=torch.linalg.inv(matrix + ridge) * present,
            heights=(matrix - head.mean_similarity) @ head.weights[0, :, 0],
        )

    def shares(self, features: Tensor) -> Tensor:
        """Return each vector's share `(queries, vectors)`, for `features` `(queries, d)`."""
        with evaluating(self.head.kernel):
            similarity = kernel_matrix(self.head.kernel, features[None], self.head.vectors)
        return similarity[0] @ self.inverse
