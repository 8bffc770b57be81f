"""Meta-Baseline (Chen et al., 2021)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from sdkt_plugin import (
    Backbone,
    Episode,
    FeatureMethod,
    Head,
    PositiveFloat,
    Prediction,
    Problem,
    Stage,
    class_means,
)

_PRETRAIN = Stage(name="pretrain", loss="classes", batch_size=100)


@dataclass(frozen=True)
class CosineHead(Head):
    directions: Tensor

    def score(self, features: Tensor) -> Prediction:
        return Prediction(normalize(features, dim=-1) @ self.directions.mT)


class MetaBaseline(FeatureMethod):
    """Train a classifier of all base classes, and then episodes of cosines to the class means.

    The scores are `tau * cos(x, mean)`, where `tau` is learned.
    """

    @dataclass(frozen=True)
    class Settings(FeatureMethod.Settings):
        logit_scale: PositiveFloat = 10.0
        """The starting value of the learned factor on the cosines, which the paper calls tau."""

    training_settings = frozenset({"logit_scale"})
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "*": {"train_stages": [_PRETRAIN, Stage()]},
        # The presets' episodes are too few for `tau` to move far from where it starts.
        **{preset: {"logit_scale": 30.0, "lr": 1e-3} for preset in ("cpu", "few-shot", "gpu")},
    }

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        self.log_scale = nn.Parameter(torch.tensor(math.log(self.settings.logit_scale)))

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        return self._head(class_means(features, targets))

    def loss(self, episode: Episode) -> Tensor:
        support, query = episode.split(self.embed(episode.x))
        head = self._head(class_means(support, episode.support_y, episode.ways))
        return cross_entropy(head.score(query).scores.mT, episode.query_y)

    def _head(self, means: Tensor) -> CosineHead:
        return CosineHead(self.log_scale.exp() * normalize(means, dim=-1))
