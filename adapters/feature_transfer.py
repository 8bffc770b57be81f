"""Feature Transfer: train a classifier on all base classes, then a new linear head a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from sdkt_adapters._linear_heads import EvidenceHead, LogisticHead, RidgeHead
from sdkt_plugin import (
    Backbone,
    Episode,
    FeatureMethod,
    Head,
    PositiveFloat,
    PositiveOrAuto,
    Problem,
    Protocol,
    SdktError,
    standardise_targets,
    with_output_axis,
)


class FeatureTransfer(FeatureMethod):
    """Trains an ordinary classifier, and adapts by logistic or ridge regression on its features."""

    @dataclass(frozen=True)
    class Settings(FeatureMethod.Settings):
        logit_scale: PositiveFloat = 16.0
        """The factor on the cosines of the base classifier."""
        ridge: PositiveOrAuto = 0.1
        """The L2 penalty of the new head. In regression the default is "auto", which fits it to
        each task."""

    regression = True
    regression_defaults: ClassVar[Mapping[str, Any]] = {"ridge": "auto", "lr": 1e-2}
    training_settings = frozenset({"logit_scale"})
    search_space: ClassVar[Mapping[str, Any]] = {"ridge": {"loguniform": [0.003, 3.0]}}
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {"ridge": (0.1, 0.01, 0.03, 0.3, 1.0, 3.0)}
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        # The presets' first stage is all of its training.
        **{preset: {"steps": 0} for preset in ("cpu", "few-shot", "gpu")},
    }

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        if problem.ways is None:
            return
        if problem.base_classes is None:
            raise SdktError("feature-transfer needs base_classes, the size of the training split")
        self.norm = nn.BatchNorm1d(backbone.out_features)
        self.class_vectors = nn.Parameter(
            0.01 * torch.randn(problem.base_classes, backbone.out_features)
        )

    def training_protocol(self, protocol: Protocol) -> Protocol:
        """Spread the items of a `protocol` over as many classes as possible, like a minibatch."""
        if self.problem.base_classes is None:
            return protocol
        each = -(-protocol.items // self.problem.base_classes)
        return Protocol(ways=protocol.items // each, shots=each, queries=0)

    def loss(self, episode: Episode) -> Tensor:
        features = self.embed(episode.x)
        if episode.ways is None:
            # Regression has no base classes: every training task gets its own best linear head.
            targets = episode.y
            if self.settings.ridge == "auto":
                targets, _, _ = standardise_targets(targets)
            return (self.fit(features, targets).score(features).scores - targets).square().mean()
        if episode.support_class is None or episode.query_class is None:
            raise SdktError(
                "feature-transfer trains on dataset-wide classes; leave out torchmeta's "
                "target_transform, and call Episode.from_torchmeta(batch, class_ids)"
            )
        classes = torch.cat([episode.support_class, episode.query_class], dim=1).flatten()
        cosines = normalize(self.norm(features.flatten(0, 1))) @ normalize(self.class_vectors).T
        return cross_entropy(self.settings.logit_scale * cosines, classes)

    def fit(self, features: Tensor, targets: Tensor) -> Head:
        if self.settings.ridge == "auto":
            return EvidenceHead.fit(features, with_output_axis(targets))
        if targets.is_floating_point():
            return RidgeHead.fit(features, with_output_axis(targets), self.settings.ridge)
        return LogisticHead.fit(features, targets, self.settings.ridge)
