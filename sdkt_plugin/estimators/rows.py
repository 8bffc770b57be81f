"""The rows that an estimator fits: each distinct one once, with the weight of all its copies."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array
from torch import Tensor

from sdkt_plugin.api.copies import contested, pooled_weights
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.base.errors import SdktError


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """The distinct rows that have any weight, in an order that depends on their values alone.

    A fit to them is thus the same whether a row is given twice or with a weight of 2.

    Attributes:
        positions: `(distinct,)`, where each first stands among the rows that were given.
        weights: `(distinct,)` in float64, the summed weight of its copies.
    """

    positions: Tensor
    weights: Tensor

    def renumbered(self, head: KernelHead) -> KernelHead:
        """Return a head that was fitted to these rows, with its `index` into the given ones."""
        return replace(head, index=torch.where(head.index < 0, -1, self.positions[head.index]))


def distinct_rows(
    rows: Tensor,
    targets: Tensor,
    sample_weight: ArrayLike | None,
    *,
    merging_contested: bool = True,
) -> DistinctRows:
    """Drop the rows of weight 0, and merge those that are equal in values and targets.

    Args:
        rows: `(n, d)`.
        targets: `(n,)` or `(n, outputs)`.
        sample_weight: `(n,)` or one number; None weighs each row 1.
        merging_contested: if false, rows stay apart whose values also occur with other targets.
            Merged, a rare target would count as much towards the noise as a common one.

    Raises:
        SdktError: if the weights are not one a row, or any is negative, or all are 0.
    """
    weights = torch.tensor(_checked(sample_weight, len(rows)))
    used = weights.nonzero()[:, 0]
    rows = rows[used]
    targets = targets.reshape(len(weights), -1)[used]
    pooled = pooled_weights(rows[None], targets[None], weights[None, used])[0]
    if not merging_contested:
        apart = contested(rows[None], targets[None], weights[None, used])[0]
        pooled = weights[used].where(apart, pooled)
    order = _order_by_value(rows, targets)
    distinct = order[pooled[order] > 0]
    return DistinctRows(positions=used[distinct], weights=pooled[distinct])


def _order_by_value(rows: Tensor, targets: Tensor) -> Tensor:
    """Return the order that sorts the rows by their bytes, so that ties are settled alike."""
    table = np.column_stack([targets.numpy(), rows.numpy()])
    table += 0.0  # The bytes of -0.0 are not those of 0.0.
    keys = table.view(np.dtype((np.void, table.strides[0])))[:, 0]
    return torch.from_numpy(keys.argsort(kind="stable"))


def _checked(sample_weight: ArrayLike | None, rows: int) -> NDArray[np.float64]:
    given = 1.0 if sample_weight is None else sample_weight
    if np.isscalar(given):
        given = np.full(rows, given)
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise SdktError(f"sample_weight has the shape {weights.shape}; give one of ({rows},)")
    if (weights < 0).any():
        raise SdktError("a sample_weight is negative; give weights of zero or more")
    if not weights.any():
        raise SdktError("every sample_weight is zero; give some rows a weight above zero")
    return weights
