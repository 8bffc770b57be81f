"""The scikit-learn regressor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from sdkt_plugin.api.head import Prediction
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.settings import PositiveFloat, validate
from sdkt_plugin.estimators.base import (
    MAX_ITER,
    PRECOMPUTED,
    WITH_A_LENGTH_SCALE,
    Floats,
    SparseEstimator,
    as_tensor,
)
from sdkt_plugin.estimators.rows import distinct_rows
from sdkt_plugin.fitting.heads import fit_balanced
from sdkt_plugin.fitting.length_scale import Rescaled, with_best_length_scale
from sdkt_plugin.fitting.precomputed import Precomputed
from sdkt_plugin.fitting.value_calibration import ErrorGrowth, PredictedValues, ValueCalibration
from sdkt_plugin.strategies.relevance import SharedRVM


@dataclass(frozen=True)
class _LengthScale:
    length_scale: PositiveFloat | None = None


class RVMRegressor(RegressorMixin, SparseEstimator):
    """A relevance vector regressor, which predicts from a few of its training rows.

    It fits its own noise, and can give a standard deviation with each prediction, which grows
    with the prediction if the errors do. Several outputs share one set of kept rows.

    Args:
        kernel: a registered name; a GPyTorch kernel, whose parameters are used as they are; or
            "precomputed", if `X` holds each row's kernel values with the training rows.
        max_vectors: the most rows that it may keep; by default any number.
        price: the nats of evidence that a vector must earn.
        max_iter: the most steps of the search.
        length_scale: of "rbf" and "matern". By default each feature's is fitted to the rows.

    Attributes:
        length_scale_: one for each feature, and infinite for a constant one; None for any other
            kernel.
    """

    def __init__(
        self,
        kernel: str | Kernel = "rbf",
        max_vectors: int | None = None,
        price: float = 0.0,
        max_iter: int = MAX_ITER,
        length_scale: float | None = None,
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.max_iter = max_iter
        self.length_scale = length_scale

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the rows to keep, and fit their weights and the noise.

        Args:
            X: `(rows, features)`, dense or sparse.
            y: `(rows,)` or `(rows, outputs)`, in any units.
            sample_weight: `(rows,)`. A row's noise is inversely proportional to its weight, so only
                the ratios matter. A row that is given twice counts as one of twice the weight,
                unless its `X` also occurs with other targets: each is then a measurement.
        """
        rows, values = validate_data(
            self,
            X,
            y,
            accept_sparse="csr",
            dtype=np.float64,
            y_numeric=True,
            multi_output=True,
            ensure_min_samples=2,
        )
        self._output_shape = values.shape[1:]
        items = self._training_items(rows)
        targets = as_tensor(values).reshape(values.shape[0], -1)
        columns = items[:, : self.n_features_in_]
        distinct = distinct_rows(columns, targets, sample_weight, merging_contested=False)
        features = items[distinct.positions]
        targets = targets[distinct.positions]
        strategy = SharedRVM(
            centre=False, price=self.price, max_vectors=self.max_vectors, max_iter=self.max_iter
        )
        kernel = self._scaled_kernel(features[None], targets[None], distinct.weights[None])
        if self.kernel == PRECOMPUTED:
            kernel = Precomputed(diagonal=float(items.diagonal().mean())).eval()
        head = fit_balanced(strategy, kernel, features, targets, weights=distinct.weights)
        fitted = head.predict(features[None])
        errors = (targets - fitted.scores[0]) * (
            distinct.weights[:, None] / fitted.variance[0]
        ).sqrt()
        if growth := ErrorGrowth.fit(fitted.scores[0], errors):
            head = replace(head, calibration=ValueCalibration(growth=growth))
        return self._keep(distinct.renumbered(head))

    def _scaled_kernel(self, features: Tensor, targets: Tensor, weights: Tensor) -> Kernel:
        """Return the kernel with its length scales, and record those in `length_scale_`."""
        checked = validate(_LengthScale, {"length_scale": self.length_scale}, "RVMRegressor")
        given = checked.length_scale
        kernel = self._kernel()
        self.length_scale_ = None
        if self.kernel not in WITH_A_LENGTH_SCALE:
            if given is not None:
                raise SdktError("length_scale is for the kernels 'rbf' and 'matern'; leave it out")
            return kernel
        own = kernel.base_kernel.lengthscale.item()
        if given is None:
            kernel = with_best_length_scale(kernel, features, targets, weights)
        else:
            kernel = Rescaled(kernel, torch.full_like(features[0, 0], given / own))
        self.length_scale_ = own * kernel.scales.numpy()
        return kernel

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Predict the targets of some rows.

        Args:
            X: `(rows, features)`.
            return_std: whether to return the predictive standard deviation too, noise included.

        Returns:
            The mean, `(rows,)` or `(rows, outputs)` as `y` was; or the mean and the deviation.
        """

        def with_deviations(found: Prediction) -> Tensor:
            return torch.stack([found.scores, PredictedValues(found).deviations], -1)

        check_is_fitted(self)
        shape = (-1, *self._output_shape)
        if not return_std:
            return self._predicted(X, lambda found: found.scores).reshape(shape)
        both = self._predicted(X, with_deviations)
        return both[..., 0].reshape(shape), both[..., 1].reshape(shape)

    def explain(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Split the predictions for the rows of `X`, `(rows, features)`, among the kept rows.

        Returns:
            The contributions `(rows, vectors, outputs)`, in the order of `support_`, and the
            intercepts `(outputs,)`. The predictions are `contributions.sum(1) + intercepts`.
        """
        return self._explain(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
