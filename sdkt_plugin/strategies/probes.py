"""The classifiers that people put on frozen features when they need no kernel machine.

Each reads the encoder's points: a dot-product kernel's feature map, or else the features.
"""

import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.functional import one_hot

from sdkt_plugin.api.episode import class_means, class_scores
from sdkt_plugin.api.head import Head, Prediction
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.api.support import Support
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.settings import PositiveFloat, PositiveInt
from sdkt_plugin.kernels import points_of, squared_distances, task_values
from sdkt_plugin.rvm.design import take_rows
from sdkt_plugin.strategies.subsets import KMedoids

_MAX_ITER = 1000
# Finite, so that a class without a voter is merely very unlikely.
_NO_VOTE = -1e4


@dataclass(frozen=True, kw_only=True, eq=False)
class _PointsHead(Head):
    kernel: Kernel

    @abstractmethod
    def _scores(self, points: Tensor) -> Tensor: ...

    @property
    def stored_values(self) -> Tensor:
        return super().stored_values + task_values(self.kernel)

    def score(self, features: Tensor) -> Prediction:
        with evaluating(self.kernel):
            scores = self._scores(points_of(self.kernel, features))
        return Prediction(scores, novelty=-scores.amax(-1))


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearHead(_PointsHead):
    """A head whose scores are `points @ weights + intercept`.

    Attributes:
        weights: `(tasks, d, classes)`.
        intercept: `(tasks, classes)`.
    """

    weights: Tensor
    intercept: Tensor

    def _scores(self, points: Tensor) -> Tensor:
        return points @ self.weights + self.intercept[:, None]


@dataclass(frozen=True, kw_only=True, eq=False)
class VotingHead(_PointsHead):
    """A head whose score for a class is `log sum exp(-sharpness * distance^2)` over its voters.

    Attributes:
        voters: `(tasks, voters, d)`.
        votes: `(tasks, voters, classes)`, true for the class of each.
        sharpness: `(tasks, 1, 1)`.
    """

    voters: Tensor
    votes: Tensor
    sharpness: Tensor

    def _scores(self, points: Tensor) -> Tensor:
        nearness = -self.sharpness * squared_distances(points, self.voters)
        nearest = nearness.amax(2, keepdim=True)
        sums = (nearness - nearest).exp() @ self.votes.to(nearness.dtype)
        return nearest + sums.log().clamp_min(_NO_VOTE)


class _Probe(KernelStrategy):
    @dataclass(frozen=True)
    class Settings(KernelStrategy.Settings):
        centre: bool = True


class Logistic(_Probe):
    """Fits a linear probe with scikit-learn's logistic regression, a task at a time on the CPU."""

    @dataclass(frozen=True)
    class Settings(_Probe.Settings):
        cost: PositiveFloat = 10.0
        """Its C, the inverse of the L2 penalty."""

    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        "cost": (10.0, 3.0, 30.0, 1.0, 100.0, 1e3)
    }
    search_space: ClassVar[Mapping[str, Any]] = {"cost": {"loguniform": [0.3, 1000.0]}}

    def solve(self, support: Support) -> Any:
        points = points_of(support.kernel, support.features)
        tasks = zip(points.cpu().numpy(), support.labels.cpu().numpy(), strict=True)
        fitted = torch.from_numpy(np.stack([self._regress(x, y) for x, y in tasks]))
        fitted = class_scores(fitted.to(points.device), support.ways)
        return LinearHead(kernel=support.kernel, weights=fitted[:, :-1], intercept=fitted[:, -1])

    def _regress(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return `(d + 1, heads)`: each head's weights, and its intercept in the last row."""
        from sklearn.linear_model import LogisticRegression

        if labels.min() == labels.max():
            return np.append(np.zeros(points.shape[1]), 2.0 * labels[0] - 1)[:, None]
        probe = LogisticRegression(C=self.settings.cost, max_iter=_MAX_ITER)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            probe.fit(points, labels)
        # Two classes have one logit, of which each class's score is half.
        return np.vstack([probe.coef_.T, probe.intercept_]) / (2 if len(probe.coef_) == 1 else 1)


class NearestMean(_Probe):
    """Predicts the class whose mean is nearest to the query, as a prototypical network does."""

    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {"centre": (True, False)}

    def solve(self, support: Support) -> Any:
        points = points_of(support.kernel, support.features)
        means = class_means(points, support.labels, support.ways)
        return LinearHead(
            kernel=support.kernel, weights=2 * means.mT, intercept=-means.square().sum(2)
        )


class NadarayaWatson(_Probe):
    """The medoids of each class vote for it, each by its nearness to the query."""

    @dataclass(frozen=True)
    class Settings(_Probe.Settings):
        max_vectors: PositiveInt = 15
        sharpness: PositiveFloat = 3.0
        """How fast a vote falls with squared distance, in units of the support set's variance."""

    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        "sharpness": (3.0, 1.0, 10.0, 30.0),
        "centre": (True, False),
    }
    search_space: ClassVar[Mapping[str, Any]] = {"sharpness": {"loguniform": [0.3, 100.0]}}

    def solve(self, support: Support) -> Any:
        index = KMedoids(max_vectors=self.settings.max_vectors).choose(support)
        points = points_of(support.kernel, support.features)
        variance = points.var(1, correction=0, keepdim=True).sum(2, keepdim=True)
        return VotingHead(
            kernel=support.kernel,
            voters=take_rows(points, index),
            votes=one_hot(support.labels.gather(1, index), support.ways or 0).bool(),
            sharpness=self.settings.sharpness / torch.where(variance > 1e-12, variance, 1),
            kept=support.marking(index),
        )
