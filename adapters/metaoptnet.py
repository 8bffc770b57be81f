"""MetaOptNet (Lee et al., 2019), with the one-versus-rest SVMs of the Sparse DKT paper."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sdkt_plugin import (
    SVM,
    Backbone,
    Episode,
    KernelMethod,
    Problem,
    class_scores,
    code_targets,
    kernel_matrix,
)


class MetaOptNet(KernelMethod):
    """Learn the features by the queries' cross-entropy under SVMs fitted to the support set."""

    @dataclass(frozen=True)
    class Settings(SVM.Settings):
        kernel: str = "bn-cosine"

    Strategy = SVM

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        # An SVM's scores lie near -1 and +1, too close for a confident softmax.
        self.log_scale = nn.Parameter(torch.tensor(math.log(4.0)))

    def loss(self, episode: Episode) -> Tensor:
        matrix = kernel_matrix(self.kernel, self.embed(episode.x))
        support, query = episode.split(matrix[..., : episode.support_x.shape[1]])
        targets = code_targets(episode.support_y, episode.ways)
        weights, intercept = self.strategy.optimum(support, targets)
        scores = class_scores(query @ weights + intercept[:, None], episode.ways)
        return cross_entropy(scores.mT * self.log_scale.exp(), episode.query_y)
