"""scikit-learn estimators, for people who already have features."""

import sys
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.fitting.heads import fit_calibrated
from sdkt_plugin.strategies.relevance import SharedRVM

_Floats = NDArray[np.float64]

_MAX_ITER = SharedRVM.Settings.max_iter

# Where release 0.1.0 had the parts of a head, and its pickled estimators look for them.
sys.modules["sdkt_plugin.kernel_head"] = sys.modules[KernelHead.__module__]
sys.modules["sdkt_plugin.calibration"] = sys.modules[Calibration.__module__]


class _SparseEstimator(BaseEstimator):
    """What the two share.

    Attributes:
        head_: the fitted `KernelHead`, of one task.
        support_: the rows of `X` that predictions read, and `support_vectors_` their values.
        n_iter_: the steps that the search took.
    """

    kernel: str | Kernel
    head_: KernelHead
    max_iter = _MAX_ITER  # For an estimator that an earlier release pickled.

    def _kernel(self) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return deepcopy(self.kernel).eval()
        return registry.kernels.load(self.kernel)(self.n_features_in_).eval()

    def _keep(self, head: KernelHead) -> Self:
        self.n_iter_ = max(int(head.warm_start.steps.max()), 1)
        self.head_, self._real = replace(head, warm_start=None), head.index[0] >= 0
        self.support_ = head.index[0, self._real].numpy()
        self.support_vectors_ = head.vectors[0, self._real].numpy()
        return self

    def _queries(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        return _tensor(validate_data(self, X, dtype=np.float64, reset=False))[None]

    def _explain(self, X: ArrayLike) -> tuple[_Floats, _Floats]:
        queries = self._queries(X)
        explanation = self.head_.explain(queries)
        contributions = explanation.contributions[0][:, self._real]
        return contributions.numpy(), explanation.intercept[0, 0].numpy()


class RVMClassifier(ClassifierMixin, _SparseEstimator):
    """The classifier of `sdkt fit`: a shared RVM, balanced, with an out-of-fold temperature.

    Args:
        kernel: a registered name, or a GPyTorch kernel, whose parameters are used as they are.
        max_vectors: the most rows that it may keep; by default five for each class.
        price: the nats of evidence that a vector must earn; by default next to nothing.
        seed: decides the folds.
        max_iter: the most steps of one search.
    """

    def __init__(
        self,
        kernel: str | Kernel = "cosine",
        max_vectors: int | None = None,
        price: float | None = None,
        seed: int = 0,
        max_iter: int = _MAX_ITER,
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.seed = seed
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups`, such as patients, are kept together when the temperature is fitted."""
        rows, names = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(names)
        check_consistent_length(rows, groups)
        self.classes_, numbers = np.unique(names, return_inverse=True)
        if len(self.classes_) < 2:
            raise SdktError("y has only one class; give rows of two classes or more")
        features, labels = _tensor(rows), torch.from_numpy(numbers)
        given = {name: getattr(self, name) for name in ("max_vectors", "price", "max_iter")}
        settings = {name: value for name, value in given.items() if value is not None}
        owners = None if groups is None else np.asarray(groups).tolist()
        head, _, _ = fit_calibrated(self._kernel(), features, labels, owners, self.seed, settings)
        return self._keep(head)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        queries = self._queries(X)
        return self.classes_[self.head_.predict(queries).labels[0].numpy()]

    def predict_proba(self, X: ArrayLike) -> _Floats:
        queries = self._queries(X)
        return self.head_.predict(queries).probabilities[0].numpy()

    def explain(self, X: ArrayLike) -> tuple[_Floats, _Floats]:
        """Contributions `(rows, support_, classes_)` and intercepts, which add up to the scores."""
        return self._explain(X)


class RVMRegressor(RegressorMixin, _SparseEstimator):
    """An RVM with learned noise, whose outputs all read the same rows.

    Args:
        kernel: a registered name, which suits standardised features, or a GPyTorch kernel.
        max_vectors: the most rows that it may keep; by default any number.
        price: the nats of evidence that a vector must earn.
        max_iter: the most steps of the search.
    """

    def __init__(
        self,
        kernel: str | Kernel = "rbf",
        max_vectors: int | None = None,
        price: float = 0.0,
        max_iter: int = _MAX_ITER,
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, values = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, multi_output=True, ensure_min_samples=2
        )
        self._output_shape = values.shape[1:]
        # The outputs share one noise, so they must share a scale.
        self._scaler = StandardScaler().set_output(transform="default")
        targets = _tensor(self._scaler.fit_transform(values.reshape(len(values), -1)))
        strategy = SharedRVM(
            centre=False,
            learn_noise=True,
            price=self.price,
            max_vectors=self.max_vectors,
            max_iter=self.max_iter,
        )
        return self._keep(strategy.fit(self._kernel(), _tensor(rows)[None], targets[None]))

    def predict(self, X: ArrayLike, return_std: bool = False) -> _Floats | tuple[_Floats, _Floats]:
        """The mean and, if asked for, the predictive standard deviation, noise included."""
        queries = self._queries(X)
        prediction, shape = self.head_.predict(queries), (-1, *self._output_shape)
        assert prediction.variance is not None
        mean = self._scaler.inverse_transform(prediction.scores[0].numpy()).reshape(shape)
        deviation = (prediction.variance[0].sqrt().numpy() * self._scaler.scale_).reshape(shape)
        return (mean, deviation) if return_std else mean

    def explain(self, X: ArrayLike) -> tuple[_Floats, _Floats]:
        """Contributions `(rows, support_, outputs)` and intercepts, which add up to `predict`."""
        contributions, intercept = self._explain(X)
        scale = self._scaler.scale_
        return contributions * scale, intercept * scale + self._scaler.mean_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _tensor(array: NDArray[Any]) -> Tensor:
    """A copy, since torch takes neither read-only nor reversed arrays."""
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
