"""scikit-learn estimators, for people who already have features."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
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
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.fitting.folds import calibrated, make_folds
from sdkt_plugin.fitting.heads import fit_balanced, sparse_strategy
from sdkt_plugin.strategies.relevance import SharedRVM

Floats = NDArray[np.float64]


class _SparseEstimator(BaseEstimator):
    """What the two share.

    Attributes:
        head_: the fitted `KernelHead`, of one task.
        support_: the rows of `X` that predictions read, and `support_vectors_` their values.
    """

    kernel: str | Kernel
    head_: KernelHead

    def _kernel(self) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return deepcopy(self.kernel).eval()
        return registry.kernels.load(self.kernel)(self.n_features_in_).eval()

    def _keep(self, head: KernelHead) -> Self:
        self.head_, self._real = head, head.index[0] >= 0
        self.support_ = head.index[0, self._real].numpy()
        self.support_vectors_ = head.vectors[0, self._real].numpy()
        return self

    def _queries(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        return _tensor(validate_data(self, X, dtype=np.float64, reset=False))[None]

    def _explain(self, X: ArrayLike) -> tuple[Floats, Floats]:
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
    """

    def __init__(
        self,
        kernel: str | Kernel = "cosine",
        max_vectors: int | None = None,
        price: float | None = None,
        seed: int = 0,
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups`, such as patients, are kept together when the temperature is fitted."""
        rows, names = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(names)
        check_consistent_length(rows, groups)
        self.classes_, numbers = np.unique(names, return_inverse=True)
        if len(self.classes_) < 2:
            raise SdktError("y has only one class; give rows of two classes or more")
        features, labels = _tensor(rows), torch.from_numpy(numbers)
        given = {"max_vectors": self.max_vectors, "price": self.price}
        settings = {name: value for name, value in given.items() if value is not None}
        fit = partial(fit_balanced, sparse_strategy(labels, settings), self._kernel())
        owners = None if groups is None else np.asarray(groups).tolist()
        folds = make_folds(features, labels, owners, self.seed)
        calibration, _ = calibrated(fit, features, labels, folds)
        return self._keep(replace(fit(features, labels), calibration=calibration))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        queries = self._queries(X)
        return self.classes_[self.head_.predict(queries).labels[0].numpy()]

    def predict_proba(self, X: ArrayLike) -> Floats:
        queries = self._queries(X)
        return self.head_.predict(queries).probabilities[0].numpy()

    def explain(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Contributions `(rows, support_, classes_)` and intercepts, which add up to the scores."""
        return self._explain(X)


class RVMRegressor(RegressorMixin, _SparseEstimator):
    """An RVM with learned noise, whose outputs all read the same rows.

    Args:
        kernel: a registered name, which suits standardised features, or a GPyTorch kernel.
        max_vectors: the most rows that it may keep; by default any number.
        price: the nats of evidence that a vector must earn.
    """

    def __init__(
        self, kernel: str | Kernel = "rbf", max_vectors: int | None = None, price: float = 0.0
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, values = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, multi_output=True, ensure_min_samples=2
        )
        self._output_shape = values.shape[1:]
        # The outputs share one noise, so they must share a scale.
        self._scaler = StandardScaler().set_output(transform="default")
        targets = _tensor(self._scaler.fit_transform(values.reshape(len(values), -1)))
        strategy = SharedRVM(
            centre=False, learn_noise=True, price=self.price, max_vectors=self.max_vectors
        )
        return self._keep(strategy.fit(self._kernel(), _tensor(rows)[None], targets[None]))

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mean and, if asked for, the predictive standard deviation, noise included."""
        queries = self._queries(X)
        prediction, shape = self.head_.predict(queries), (-1, *self._output_shape)
        assert prediction.variance is not None
        mean = self._scaler.inverse_transform(prediction.scores[0].numpy()).reshape(shape)
        deviation = (prediction.variance[0].sqrt().numpy() * self._scaler.scale_).reshape(shape)
        return (mean, deviation) if return_std else mean

    def explain(self, X: ArrayLike) -> tuple[Floats, Floats]:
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
