"""Transductive information maximisation (Boudiaf et al., 2020), by gradient descent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from sdkt_plugin.api.episode import class_means, code_targets, count_ways
from sdkt_plugin.api.head import Head, Prediction, require_finite
from sdkt_plugin.api.strategy import Strategy
from sdkt_plugin.api.uneven import fit_own_classes
from sdkt_plugin.base.settings import NonNegativeFloat, NonNegativeInt, PositiveFloat


@dataclass(frozen=True, eq=False)
class InformationHead(Head):
    """It holds the support set at unit length, and is fitted anew for each set of queries."""

    support: Tensor
    labels: Tensor
    settings: Any

    def score(self, features: Tensor) -> Prediction:
        queries = normalize(features.detach(), dim=-1)
        weights = class_means(self.support, self.labels).requires_grad_()
        optimiser = torch.optim.Adam([weights], self.settings.inner_lr)
        for _ in range(self.settings.inner_steps):
            with torch.enable_grad():
                (weights.grad,) = torch.autograd.grad(self.losses(weights, queries).sum(), weights)
            optimiser.step()
        return Prediction(self._logits(weights.detach(), queries))

    def losses(self, weights: Tensor, queries: Tensor) -> Tensor:
        """`lambda CE - H(Y) + alpha H(Y | X)` of each task."""
        missed = cross_entropy(
            self._logits(weights, self.support).mT, self.labels, reduction="none"
        )
        each = self._logits(weights, queries).log_softmax(2)
        marginal = each.logsumexp(1).log_softmax(1)
        return (
            self.settings.support_weight * missed.mean(1)
            - self.settings.marginal_weight * _entropy(marginal)
            + self.settings.conditional_weight * _entropy(each).mean(1)
        )

    def _logits(self, weights: Tensor, points: Tensor) -> Tensor:
        return self.settings.sharpness * points @ normalize(weights, dim=-1).mT


def _entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


class TIM(Strategy):
    """Move the class means until the queries' labels are sure and evenly spread. Transductive.

    The classifier is a cosine one, as in easyfsl, whose defaults these are. It reads the backbone's
    features, and no kernel.
    """

    @dataclass(frozen=True)
    class Settings(Strategy.Settings):
        inner_steps: NonNegativeInt = 50
        inner_lr: PositiveFloat = 1e-4
        support_weight: NonNegativeFloat = 1.0
        marginal_weight: NonNegativeFloat = 1.0
        conditional_weight: NonNegativeFloat = 0.1
        sharpness: PositiveFloat = 10.0
        """The factor on the cosines."""

    transductive = True
    search_space: ClassVar[Mapping[str, Any]] = {"inner_lr": {"loguniform": [1e-4, 1e-2]}}
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        "inner_lr": (1e-4, 1e-3),
        "support_weight": (1.0, 0.1),
    }

    def fit(self, kernel: Kernel, features: Tensor, targets: Tensor) -> Head:
        return fit_own_classes(
            self._fit_batch, require_finite(features, "support features"), targets
        )

    def _fit_batch(self, features: Tensor, labels: Tensor) -> Head:
        everything = torch.ones_like(code_targets(labels, count_ways(labels)), dtype=torch.bool)
        points = normalize(features.detach(), dim=-1)
        return InformationHead(points, labels, self.settings, kept=everything)
