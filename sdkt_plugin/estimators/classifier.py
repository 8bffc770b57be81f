"""The scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data
from torch import Tensor

from sdkt_plugin import registry
from sdkt_plugin.api.episode import code_targets
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.settings import field_names
from sdkt_plugin.estimators.base import (
    MAX_ITER,
    PRECOMPUTED,
    WITH_A_LENGTH_SCALE,
    Floats,
    SparseEstimator,
)
from sdkt_plugin.estimators.rows import distinct_rows
from sdkt_plugin.fitting.folds import make_folds
from sdkt_plugin.fitting.heads import DEFAULT_STRATEGY, strategy_for
from sdkt_plugin.fitting.length_scale import with_best_length_scale
from sdkt_plugin.fitting.priors import fit_with_priors
from sdkt_plugin.strategies.adapted.examples import FEW_A_CLASS

# One temperature needs no more held-out rows than this, and every fold costs a fit.
_ROWS_TO_CALIBRATE = 1000


class RVMClassifier(ClassifierMixin, SparseEstimator):
    """A relevance vector classifier, which predicts from a few of its training rows.

    It is the head of `sdkt fit` as a scikit-learn estimator. Its probabilities are calibrated, and
    reflect how common each class is in the training data.

    Args:
        kernel: a registered name; a GPyTorch kernel, whose parameters are used as they are; or
            "precomputed", if `X` holds each row's kernel values with the training rows. Under
            "cosine", "rbf" and "matern", the columns need no scaling.
        max_vectors: the most rows that it may keep; by default five times the classes, and under
            `rvm-adapted` at least 25.
        price: the nats of evidence that a vector must earn; by default next to nothing.
        seed: decides the folds, where there are any.
        max_iter: the most steps of one search.
        strategy: the name of a kernel strategy. "auto" is `rvm-adapted` for "cosine", "rbf" and
            "matern", and `rvm-shared` for any other kernel, which is then used as it is.
        class_weight: "balanced" makes all classes equally likely beforehand. A dict multiplies
            the shares of the classes that it names.

    Attributes:
        classes_: the labels, in the order of the columns of `predict_proba`.
    """

    def __init__(
        self,
        kernel: str | Kernel = "cosine",
        max_vectors: int | None = None,
        price: float | None = None,
        seed: int = 0,
        max_iter: int = MAX_ITER,
        strategy: str = "auto",
        class_weight: str | Mapping[Any, float] | None = None,
    ) -> None:
        self.kernel = kernel
        self.max_vectors = max_vectors
        self.price = price
        self.seed = seed
        self.max_iter = max_iter
        self.strategy = strategy
        self.class_weight = class_weight

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Choose the rows to keep, fit their weights, and calibrate the probabilities.

        Args:
            X: `(rows, features)`, dense or sparse.
            y: `(rows,)`, the labels.
            groups: `(rows,)`, such as patients. The probabilities are then calibrated on folds
                that keep each group together.
            sample_weight: `(rows,)`. A row of weight 2 counts as two copies. One of weight 0 is
                as good as absent, and so is a class that has no other.
        """
        rows, names = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(names)
        check_consistent_length(rows, groups)
        items = self._training_items(rows)
        given_classes, numbers = np.unique(names, return_inverse=True)
        distinct = distinct_rows(
            items[:, : self.n_features_in_], torch.from_numpy(numbers), sample_weight
        )
        features = items[distinct.positions]
        present, labels = torch.from_numpy(numbers)[distinct.positions].unique(return_inverse=True)
        self.classes_ = given_classes[present.numpy()]
        if len(self.classes_) < 2:
            raise SdktError("y has only one class with any weight; give rows of two or more")

        strategy = self._strategy()
        shares = labels.bincount(distinct.weights)
        if self.class_weight == "balanced":
            shares = torch.ones_like(shares)
        elif self.class_weight is not None:
            shares = shares * self._factors(given_classes, names, present)
        # A strategy that cannot weigh counts copies once, and refuses a `sample_weight`.
        weighs = strategy.takes_weights or sample_weight is not None
        row_groups = None if groups is None else np.asarray(groups)[distinct.positions].tolist()
        head = fit_with_priors(
            strategy,
            self._kernel_for(strategy, features, labels),
            features,
            labels,
            weights=distinct.weights if weighs else torch.ones_like(distinct.weights),
            priors=shares / shares.sum(),
            folds=self._folds(
                strategy, features, labels, row_groups, float(distinct.weights.sum())
            ),
        )
        return self._keep(distinct.renumbered(head))

    def _strategy(self) -> Strategy:
        name = self.strategy
        if name == "auto":
            adapts = self.kernel in ("cosine", *WITH_A_LENGTH_SCALE)
            name = DEFAULT_STRATEGY if adapts else "rvm-shared"
        if self.kernel == PRECOMPUTED and name not in ("rvm", "rvm-shared"):
            raise SdktError(f"{name} cannot use a precomputed kernel; use rvm-shared or rvm")
        given = {"max_vectors": self.max_vectors, "price": self.price}
        settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if "max_iter" in field_names(registry.strategies.load(name).Settings):
            settings["max_iter"] = self.max_iter
        return strategy_for(name, len(self.classes_), settings)

    def _factors(self, given_classes: NDArray[Any], names: NDArray[Any], present: Tensor) -> Tensor:
        """Return what a `class_weight` dict multiplies the share of each of `classes_` by."""
        found = compute_class_weight(self.class_weight, classes=given_classes, y=names)
        factors = torch.from_numpy(found)[present]
        if not ((factors >= 0) & factors.isfinite()).all() or not factors.any():
            raise SdktError("class_weight must be finite, none below zero, and not all zero")
        return factors

    def _kernel_for(self, strategy: Strategy, features: Tensor, labels: Tensor) -> Kernel:
        """Return the kernel, with a length scale for the data unless the strategy finds its own."""
        if strategy.fits_metric or self.kernel not in WITH_A_LENGTH_SCALE:
            return self._kernel()
        targets = code_targets(labels[None], len(self.classes_))
        return with_best_length_scale(self._kernel(), features[None], targets)

    def _folds(
        self,
        strategy: Strategy,
        features: Tensor,
        labels: Tensor,
        groups: list[Any] | None,
        rows: float,
    ) -> list[Tensor]:
        """Return the folds for the temperature. `rows` counts the copies of a row too."""
        # A strategy calibrates itself by leaving out single rows. That knows of no groups, and is
        # too sure of itself on few rows, whose folds cost little.
        few = max(rows, len(labels)) <= min(FEW_A_CLASS * len(self.classes_), _ROWS_TO_CALIBRATE)
        if strategy.calibrates_itself and groups is None and not few:
            return []
        folds = make_folds(features, labels, groups, self.seed)
        held_out = np.cumsum([int(fold.sum()) for fold in folds])
        return folds[: 1 + int((held_out < _ROWS_TO_CALIBRATE).sum())]

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's score for the rows of `X`, `(rows, features)`.

        Under `rvm-adapted` a score is twice the class's probability less 1.

        Returns:
            `(rows, classes)`. With two classes it is `(rows,)`, the score of the second.
        """
        scores = self._predicted(X, lambda found: found.scores)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the likeliest label `(rows,)` for each row of `X`, `(rows, features)`."""
        labels = self._predicted(X, lambda found: found.labels)
        return self.classes_[labels]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probabilities `(rows, classes)` for the rows of `X`, `(rows, features)`."""
        return self._predicted(X, lambda found: found.probabilities)

    def explain(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Split the scores of the rows of `X`, `(rows, features)`, among the kept rows.

        Returns:
            The contributions `(rows, vectors, classes)`, in the order of `support_`, and the
            intercepts `(classes,)`. The scores are `contributions.sum(1) + intercepts`.
        """
        return self._explain(X)
