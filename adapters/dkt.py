"""Deep Kernel Transfer (Patacchiola et al., 2020): a deep kernel under an exact GP."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.settings import fast_computations
from linear_operator.operators import CholLinearOperator, TriangularLinearOperator
from torch import Tensor, nn

from sdkt_plugin import (
    Backbone,
    Episode,
    ExactGP,
    KernelMethod,
    Problem,
    code_targets,
    kernel_matrix,
)


class DKT(KernelMethod):
    """Learn the kernel by a GP's marginal likelihood (Eq. 3); every support item predicts."""

    @dataclass(frozen=True)
    class Settings(ExactGP.Settings):
        kernel: str = "bn-cosine"
        meta_learn_noise: bool = False
        """Learn one factor on `noise` for all tasks, with the kernel."""

    Strategy = ExactGP
    regression = True
    training_settings = frozenset({"kernel", "meta_learn_noise"})
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        **{name: {"noise": 0.3} for name in ("cub", "miniimagenet", "cifar-fs")},
        # At the presets' step size, Eq. 3 costs a pre-trained encoder three points.
        **{preset: {"lr": 1e-5} for preset in ("cpu", "gpu")},
        "sinusoid": {"kernel": "rbf", "meta_learn_noise": True, "lr": 1e-2, "kernel_lr": 1e-2},
    }

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        self.log_noise_factor = nn.Parameter(torch.zeros(()), self.settings.meta_learn_noise)

    @property
    def noise(self) -> Tensor:
        return self.settings.noise * self.log_noise_factor.double().exp()

    @property
    def strategy(self) -> ExactGP:
        return super().strategy.with_settings(noise=self.noise.item())

    def loss(self, episode: Episode) -> Tensor:
        targets = code_targets(episode.y, episode.ways)
        if self.settings.intercept:
            targets = targets - targets.mean(1, keepdim=True)
        covariance = kernel_matrix(self.kernel, self.embed(episode.x))
        items = targets.shape[1]
        noisy = covariance + self.noise * torch.eye(items, device=targets.device)
        # One factor serves all heads, and cholesky_ex does not make the host wait for a GPU.
        factor = TriangularLinearOperator(torch.linalg.cholesky_ex(noisy).L)
        prior = MultivariateNormal(torch.zeros_like(targets[..., 0]), CholLinearOperator(factor))
        with fast_computations(log_prob=False):
            return -prior.log_prob(targets.movedim(-1, 0)).mean() / items
