"""A fitted head: what adapting to a support set returns, and what it says about queries."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.base.errors import SdktError


@dataclass(frozen=True)
class Prediction:
    """What a head says about a batch of queries.

    Attributes:
        scores: `(tasks, queries, classes)`; in regression the mean, `(tasks, queries, outputs)`.
        variance: the predictive variance of the scores, noise included, if the head has one.
        novelty: `(tasks, queries)`, higher for a query that is unlike every class.
        calibration: how the scores become `probabilities`.
    """

    scores: Tensor
    variance: Tensor | None = None
    novelty: Tensor | None = None
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def log_probabilities(self) -> Tensor:
        return self.calibration.log_probabilities(self.scores, self.variance)

    @property
    def probabilities(self) -> Tensor:
        return self.log_probabilities.exp()

    @property
    def labels(self) -> Tensor:
        return self.scores.argmax(-1)


@dataclass(frozen=True)
class Explanation:
    """A prediction taken apart: `intercept + contributions.sum(2)` is the score.

    Attributes:
        index: `(tasks, vectors)`, each vector's position in the support set; -1 pads.
        contributions: `(tasks, queries, vectors, classes)`. A vector contributes its weight times
            how much more similar it is to the query than to the average support item.
        intercept: `(tasks, 1, classes)`, the mean score over the support set.
    """

    index: Tensor
    contributions: Tensor
    intercept: Tensor

    @property
    def scores(self) -> Tensor:
        return self.intercept + self.contributions.sum(2)


@dataclass(frozen=True, kw_only=True, eq=False)
class Head(ABC):
    """A frozen predictor for a batch of tasks. Subclasses are frozen dataclasses with a `score`.

    Attributes:
        kept: `(tasks, support items, heads)`, true for the items that a prediction reads; None for
            a head that keeps no items.
        backend: the solver back end that fitted it, if one did.
        encoder: turns queries into features. `Method.adapt` sets it, and it reads the method's
            current weights: adapt again after more training.
    """

    kept: Tensor | None = None
    backend: str | None = None
    encoder: Callable[[Tensor], Tensor] | None = None
    calibration: Calibration = field(default_factory=Calibration)

    @abstractmethod
    def score(self, features: Tensor) -> Prediction:
        """Predict for encoded queries `(tasks, queries, ...)`, each apart from the others."""

    @torch.no_grad()
    def predict(self, query: Tensor) -> Prediction:
        """Predict for queries of the kind that the head was fitted on: inputs, or features."""
        return replace(self.score(self._encode(query)), calibration=self.calibration)

    def explain(self, query: Tensor) -> Explanation:
        """Each support vector's contribution to each score. Kernel heads only."""
        raise SdktError(
            f"a {type(self).__name__} has no support vectors to explain with; "
            "test the method under a kernel strategy, such as --strategy rvm-shared"
        )

    def _encode(self, query: Tensor) -> Tensor:
        return require_finite(self.encoder(query) if self.encoder else query, "query features")


def require_finite(tensor: Tensor, what: str) -> Tensor:
    if not bool(tensor.isfinite().all()):
        raise SdktError(
            f"the {what} are not finite (NaN or infinity); check the inputs, and that training "
            "did not diverge"
        )
    return tensor
