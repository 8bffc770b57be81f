"""What the scikit-learn classifier and regressor share."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.head import Prediction
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.estimators.storing import load_estimator, save_estimator
from sdkt_plugin.fitting.precomputed import Precomputed, with_positions
from sdkt_plugin.rvm.checks import MAX_ENTRIES
from sdkt_plugin.strategies.relevance import SharedRVM

Floats = NDArray[np.float64]

MAX_ITER = SharedRVM.Settings.max_iter
PRECOMPUTED = "precomputed"
WITH_A_LENGTH_SCALE = ("rbf", "matern")
# The work on so many stays in a processor's cache, and the memory in use stays small.
_QUERIES_AT_ONCE = 512


@dataclass(frozen=True)
class TopContributions:
    """The kept rows that contribute most to one score of each row of `X`.

    That score is `intercepts + contributions.sum(1) + rest`.

    Attributes:
        columns: `(rows,)`, the output, or the position in `classes_`, whose score is explained.
        support: `(rows, count)`, the positions of the kept rows in the training data.
        contributions: `(rows, count)`, in falling order of their absolute values.
        intercepts: `(rows,)`.
        rest: `(rows,)`, the sum of the other kept rows' contributions.
    """

    columns: NDArray[np.int64]
    support: NDArray[np.int64]
    contributions: Floats
    intercepts: Floats
    rest: Floats


class SparseEstimator(BaseEstimator):
    """An estimator whose predictions read only a few of its training rows.

    Attributes:
        head_: the fitted `KernelHead`, of one task.
        n_iter_: the steps that the search took.
    """

    kernel: str | Kernel
    head_: KernelHead

    def save(self, path: Path | str, *, overwrite: bool = False) -> None:
        """Write the fitted estimator to a file that every later release opens.

        Args:
            path: the file to write. It has the format of a model's file, and holds no pickle.
            overwrite: whether a file that is there may be replaced.
        """
        check_is_fitted(self)
        save_estimator(self, Path(path), overwrite)

    @classmethod
    def load(cls, path: Path | str, kernel: Kernel | None = None) -> Self:
        """Open a fitted estimator.

        Args:
            path: a file that `save` wrote.
            kernel: if it was fitted with a GPyTorch kernel, one that is built alike. The file holds
                that kernel's parameters, but no code.
        """
        return load_estimator(cls, Path(path), kernel)

    def explain_top(
        self, X: ArrayLike, count: int = 5, column: int | None = None
    ) -> TopContributions:
        """Find the kept rows that contribute most to each prediction.

        `explain` returns a number for every row, kept row and class. This needs `count` for a row.

        Args:
            X: `(rows, features)`.
            count: how many contributions to keep for each row, or all if there are fewer.
            column: the output, or the position in `classes_`, whose score is explained. By default
                it is each row's predicted class, or the first output.
        """
        queries = self._queries(X)
        top = self.head_.explain_top(queries, min(count, len(self.support_)), column)
        return TopContributions(
            columns=top.columns[0].numpy(),
            support=top.index[0].numpy(),
            contributions=top.contributions[0].numpy(),
            intercepts=top.intercept[0].numpy(),
            rest=top.rest[0].numpy(),
        )

    @property
    def support_(self) -> NDArray[np.int64]:
        """The positions `(vectors,)` in `X` of the rows that predictions read."""
        real = self._real
        return self.head_.index[0, real].numpy()

    @property
    def support_vectors_(self) -> Floats:
        """The values `(vectors, features)` of the rows that predictions read."""
        real = self._real
        return self.head_.vectors[0, real, : self.n_features_in_].numpy()

    @property
    def dual_coef_(self) -> Floats:
        """The weights `(outputs, vectors)` of the kept rows. Two classes have one output.

        The scores are `k(X, support_vectors_) @ dual_coef_.T + intercept_`; `k` is `head_.kernel`.
        """
        check_is_fitted(self)
        return self.head_.weights[0, self._real].mT.numpy()

    @property
    def intercept_(self) -> Floats:
        """The constant `(outputs,)` that is added to the scores."""
        check_is_fitted(self)
        return self.head_.intercept[0].numpy()

    @property
    def _real(self) -> Tensor:
        """A mask of the head's vectors that are no padding."""
        check_is_fitted(self)
        return self.head_.index[0] >= 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        tags.input_tags.sparse = True
        return tags

    def _kernel(self) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return deepcopy(self.kernel).eval()
        if self.kernel == PRECOMPUTED:
            return Precomputed().eval()
        return registry.kernels.load(self.kernel)(self.n_features_in_).eval()

    def _training_items(self, rows: Floats) -> Tensor:
        if self.kernel == PRECOMPUTED and rows.shape[0] != rows.shape[1]:
            raise SdktError(
                f"a precomputed kernel matrix must be square, and X is {rows.shape}; give the "
                "kernel between all training rows"
            )
        return self._items(rows)

    def _items(self, rows: Floats) -> Tensor:
        return with_positions(as_tensor(rows)) if self.kernel == PRECOMPUTED else as_tensor(rows)

    def _keep(self, head: KernelHead) -> Self:
        """Store a fitted head, and the steps that its search took."""
        steps = getattr(head.warm_start, "steps", None)
        self.n_iter_ = 1 if steps is None else max(int(steps.max()), 1)
        self.head_ = replace(head, warm_start=None, kept=None)
        return self

    def _queries(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        return self._items(
            validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        )[None]

    def _predicted(self, X: ArrayLike, read: Callable[[Prediction], Tensor]) -> NDArray[Any]:
        """Return what `read` takes from the head's prediction, `(rows, ...)`."""
        parts = self._queries(X).split(_QUERIES_AT_ONCE, dim=1)
        return torch.cat([read(self.head_.predict(part))[0] for part in parts]).numpy()

    def _explain(self, X: ArrayLike) -> tuple[Floats, Floats]:
        queries = self._queries(X)
        explanation = self.head_.explain(queries)
        contributions = explanation.contributions[0]
        if not self._real.all():  # Picking copies them, and they may take gigabytes.
            contributions = contributions[:, self._real]
        return contributions.numpy(), explanation.intercept[0, 0].numpy()


def as_tensor(array: NDArray[Any] | sparse.csr_array) -> Tensor:
    """Copy an array into a dense float64 tensor. Torch takes no read-only or reversed array.

    Raises:
        SdktError: if a sparse matrix is too large to make dense.
    """
    if sparse.issparse(array):
        rows, columns = array.shape
        if rows * columns > MAX_ENTRIES:
            raise SdktError(
                f"sparse X of {rows:,} by {columns:,} needs {rows * columns * 8 / 2**30:.1f} GiB "
                "once it is dense; give fewer rows at a time, or fewer columns with TruncatedSVD"
            )
        array = array.toarray()  # type: ignore[union-attr]
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
