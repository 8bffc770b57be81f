"""scikit-learn estimators, for people who already have features."""

import sys
from copy import deepcopy
from dataclasses import dataclass, replace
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
from sdkt_plugin.base.settings import PositiveFloat, field_names, validate
from sdkt_plugin.fitting.folds import make_folds
from sdkt_plugin.fitting.heads import DEFAULT_STRATEGY, fit_calibrated, strategy_for
from sdkt_plugin.fitting.length_scale import Rescaled, with_best_length_scale
from sdkt_plugin.fitting.precomputed import Precomputed, with_positions
from sdkt_plugin.strategies.relevance import SharedRVM

_Floats = NDArray[np.float64]

_MAX_ITER = SharedRVM.Settings.max_iter
_PRECOMPUTED = "precomputed"
_WITH_A_LENGTH_SCALE = ("rbf", "matern")
# One temperature needs no more held-out rows than this, and every fold costs a fit.
_ROWS_TO_CALIBRATE = 1000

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

    @property
    def dual_coef_(self) -> _Floats:
        """`(outputs, support_)`: a score is these times the kernel's values, plus `intercept_`.

        Two classes have one output. The kernel is `head_.kernel`.
        """
        check_is_fitted(self)
        return self.head_.weights[0, self._real].mT.numpy()

    @property
    def intercept_(self) -> _Floats:
        check_is_fitted(self)
        return self.head_.intercept[0].numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == _PRECOMPUTED
        return tags

    def _kernel(self) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return deepcopy(self.kernel).eval()
        if self.kernel == _PRECOMPUTED:
            return Precomputed().eval()
        return registry.kernels.load(self.kernel)(self.n_features_in_).eval()

    def _training_items(self, rows: _Floats) -> Tensor:
        if self.kernel == _PRECOMPUTED and rows.shape[0] != rows.shape[1]:
            raise SdktError(
                f"a precomputed kernel matrix must be square, and X is {rows.shape}; give the "
                "kernel between all training rows"
            )
        return self._items(rows)

    def _items(self, rows: _Floats) -> Tensor:
        return with_positions(_tensor(rows)) if self.kernel == _PRECOMPUTED else _tensor(rows)

    def _keep(self, head: KernelHead) -> Self:
        steps = getattr(head.warm_start, "steps", None)
        self.n_iter_ = 1 if steps is None else max(int(steps.max()), 1)
        self.head_, self._real = replace(head, warm_start=None, kept=None), head.index[0] >= 0
        self.support_ = head.index[0, self._real].numpy()
        self.support_vectors_ = head.vectors[0, self._real, : self.n_features_in_].numpy()
        return self

    def _queries(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        return self._items(validate_data(self, X, dtype=np.float64, reset=False))[None]

    def _explain(self, X: ArrayLike) -> tuple[_Floats, _Floats]:
        queries = self._queries(X)
        explanation = self.head_.explain(queries)
        contributions = explanation.contributions[0][:, self._real]
        return contributions.numpy(), explanation.intercept[0, 0].numpy()


class RVMClassifier(ClassifierMixin, _SparseEstimator):
    """The classifier of `sdkt fit`: an RVM, balanced, with an out-of-fold temperature.

    Args:
        kernel: a registered name; a GPyTorch kernel, whose parameters are used as they are; or
            "precomputed", if `X` holds each row's kernel values with the training rows.
        max_vectors: the most rows that it may keep; by default two of each class, and under
            another strategy than `rvm-adapted` five times the classes.
        price: the nats of evidence that a vector must earn; by default next to nothing.
        seed: decides the folds.
        max_iter: the most steps of one search.
        strategy: the name of a kernel strategy. "auto" is `rvm-adapted` with the default kernel,
            and `rvm-shared` with any other, which is then used as it is.
    """

    strategy = "auto"  # For an estimator that an earlier release pickled.

    def __init__(
        self,
        kernel: str | Kernel = "cosine",
        max_vectors: int | None = None,
        price: float | None = None,
        seed: int = 0,
        max_iter: int = _MAX_ITER,
        strategy: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.seed = seed
        self.max_iter = max_iter
        self.strategy = strategy

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups`, such as patients, are kept together when the temperature is fitted."""
        rows, names = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(names)
        check_consistent_length(rows, groups)
        self.classes_, numbers = np.unique(names, return_inverse=True)
        if len(self.classes_) < 2:
            raise SdktError("y has only one class; give rows of two classes or more")
        features, labels = self._training_items(rows), torch.from_numpy(numbers)
        strategy = strategy_for(*self._strategy_and_settings())
        owners = None if groups is None else np.asarray(groups).tolist()
        folds = make_folds(features, labels, owners, self.seed)
        folds = folds[
            : 1 + int((np.cumsum([int(f.sum()) for f in folds]) < _ROWS_TO_CALIBRATE).sum())
        ]
        # Probabilities must rank the rows as `decision_function` does.
        fitted = fit_calibrated(
            strategy, self._kernel(), features, labels, folds, by_deviation=False
        )
        if not isinstance(fitted.head, KernelHead):
            raise SdktError(f"{self.strategy} has no support vectors; choose a kernel strategy")
        return self._keep(fitted.head)

    def _strategy_and_settings(self) -> tuple[str, int, dict[str, Any]]:
        name = self.strategy
        if name == "auto":
            name = DEFAULT_STRATEGY if self.kernel == "cosine" else "rvm-shared"
        if self.kernel == _PRECOMPUTED and name not in ("rvm", "rvm-shared"):
            raise SdktError(f"{name} cannot use a precomputed kernel; use rvm-shared or rvm")
        given = {"max_vectors": self.max_vectors, "price": self.price}
        settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if "max_iter" in field_names(registry.strategies.load(name).Settings):
            settings["max_iter"] = self.max_iter
        return name, len(self.classes_), settings

    def decision_function(self, X: ArrayLike) -> _Floats:
        """Scores near -1 and +1, `(rows, classes_)`; of two classes, `(rows,)` for the second."""
        queries = self._queries(X)
        scores = self.head_.predict(queries).scores[0].numpy()
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        queries = self._queries(X)
        return self.classes_[self.head_.predict(queries).labels[0].numpy()]

    def predict_proba(self, X: ArrayLike) -> _Floats:
        queries = self._queries(X)
        return self.head_.predict(queries).probabilities[0].numpy()

    def explain(self, X: ArrayLike) -> tuple[_Floats, _Floats]:
        """Contributions `(rows, support_, classes_)` and intercepts, which add up to the scores."""
        return self._explain(X)


@dataclass(frozen=True)
class _Reach:
    length_scale: PositiveFloat | None = None


class RVMRegressor(RegressorMixin, _SparseEstimator):
    """An RVM with learned noise, whose outputs all read the same rows.

    Args:
        kernel: a registered name; a GPyTorch kernel, whose parameters are used as they are; or
            "precomputed", if `X` holds each row's kernel values with the training rows.
        max_vectors: the most rows that it may keep; by default any number.
        price: the nats of evidence that a vector must earn.
        max_iter: the most steps of the search.
        length_scale: of "rbf" and "matern". By default it is chosen by leave-one-out error.

    Attributes:
        length_scale_: one for each feature; None for any other kernel.
    """

    length_scale = None  # For an estimator that an earlier release pickled.

    def __init__(
        self,
        kernel: str | Kernel = "rbf",
        max_vectors: int | None = None,
        price: float = 0.0,
        max_iter: int = _MAX_ITER,
        length_scale: float | None = None,
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.max_iter = max_iter
        self.length_scale = length_scale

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
        features = self._training_items(rows)[None]
        return self._keep(
            strategy.fit(self._scaled_kernel(features, targets[None]), features, targets[None])
        )

    def _scaled_kernel(self, features: Tensor, targets: Tensor) -> Kernel:
        given = validate(_Reach, {"length_scale": self.length_scale}, "RVMRegressor").length_scale
        kernel, self.length_scale_ = self._kernel(), None
        if self.kernel not in _WITH_A_LENGTH_SCALE:
            if given is not None:
                raise SdktError("length_scale is for the kernels 'rbf' and 'matern'; leave it out")
            return kernel
        own = kernel.base_kernel.lengthscale.item()
        if given is None:
            kernel = with_best_length_scale(kernel, features, targets)
        else:
            kernel = Rescaled(kernel, torch.full_like(features[0, 0], given / own))
        self.length_scale_ = own * kernel.scales.numpy()
        return kernel

    @property
    def dual_coef_(self) -> _Floats:
        """`(outputs, support_)`: `predict` is these times the kernel, plus `intercept_`."""
        return super().dual_coef_ * self._scaler.scale_[:, None]

    @property
    def intercept_(self) -> _Floats:
        return super().intercept_ * self._scaler.scale_ + self._scaler.mean_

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
