"""Deep Kernel Transfer (Patacchiola et al., 2020): a deep kernel under an exact GP."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.settings import fast_computations
from linear_operator.operators import CholLinearOperator, TriangularLinearOperator
from torch import Tensor, nn

from sdkt_adapters._deep_kernel import (
    TASK_DEFAULTS,
    TASK_NOISE,
    DeepKernelMethod,
    DeepKernelSettings,
    EncodedTasks,
)
from sdkt_plugin import (
    Backbone,
    Episode,
    ExactGP,
    Problem,
    fit_noise,
    kernels,
    once_each,
    standardise_targets,
)


class DKT(DeepKernelMethod):
    """Learns a deep kernel under which an exact Gaussian process predicts from every support item.

    The loss is minus the process's log marginal likelihood (Eq. 3) on all items of an episode, its
    leave-one-out error, or a weighted sum of both.
    """

    @dataclass(frozen=True)
    class Settings(DeepKernelSettings, ExactGP.Settings):
        kernel: str = "bn-cosine"
        """The name of a registered kernel."""
        meta_learn_noise: bool = False
        """Learn one factor on `noise` for all tasks, with the kernel. It takes the place
        of `noise="auto"`."""

    Strategy = ExactGP
    training_settings = frozenset(
        {"kernel", "meta_learn_noise", *DeepKernelSettings.__annotations__}
    )
    regression_defaults: ClassVar[Mapping[str, Any]] = {
        "kernel": "rbf",
        "noise": "auto",
        "lr": 3e-3,
        "kernel_lr": 1e-2,
    }
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "classes": TASK_DEFAULTS | {"noise": TASK_NOISE},
        "values": TASK_DEFAULTS,
    }

    def __init__(self, backbone: Backbone, problem: Problem, **settings: Any) -> None:
        super().__init__(backbone, problem, **settings)
        self.log_noise_factor = nn.Parameter(torch.zeros(()), self.settings.meta_learn_noise)

    @property
    def noise(self) -> Tensor:
        """The noise variance in training, and in tests unless it is fitted to each task."""
        return self.nominal_noise * self.log_noise_factor.double().exp()

    @property
    def _fits_noise_to_task(self) -> bool:
        return self.settings.noise == "auto" and not self.settings.meta_learn_noise

    @property
    def strategy(self) -> ExactGP:
        """The Gaussian process that adapts to a task, with any learned noise."""
        if self._fits_noise_to_task:
            return super().strategy
        return super().strategy.with_settings(noise=self.noise.item())

    def loss(self, episode: Episode) -> Tensor:
        """Return the weighted sum of the loss's terms on all items of an `episode`."""
        tasks = self.encode_tasks(episode)
        matrices = kernels.member_matrices(self.kernel, tasks.features)
        terms = []
        if weight := self.settings.evidence_weight:
            terms.append(weight * self._negative_log_evidence(episode, tasks, matrices))
        if weight := self.settings.leave_one_out_weight:
            terms.append(weight * self.leave_one_out_loss(tasks, matrices, self.noise))
        return torch.stack(terms).sum()

    def _negative_log_evidence(
        self, episode: Episode, tasks: EncodedTasks, matrices: Tensor
    ) -> Tensor:
        """Return minus Eq. 3 for each item and head, with each ensemble member as a task."""
        members, _, items, _ = matrices.shape
        covariance = matrices.flatten(0, 1)
        targets = tasks.member_residuals.expand(members, -1, -1, -1).flatten(0, 1)
        if self._fits_noise_to_task:
            weights = once_each(episode.x.flatten(2), tasks.targets).repeat(members, 1)
            # The unit is that of the whole targets, so that the loss falls as a prior mean explains
            # more of them.
            _, origin, unit = standardise_targets(tasks.targets.repeat(members, 1, 1), weights)
            standard = (targets - origin) / unit
            process = fit_noise(covariance, standard, weights, self.settings.noise_ratio)
            return process.deviance.sum() / (2 * targets.numel())
        if self.settings.intercept:
            targets = targets - targets.mean(1, keepdim=True)
        noisy = covariance + self.noise * torch.eye(items, device=targets.device)
        # One factor serves all heads, and cholesky_ex does not make the host wait for a GPU.
        factor = TriangularLinearOperator(torch.linalg.cholesky_ex(noisy).L)
        prior = MultivariateNormal(torch.zeros_like(targets[..., 0]), CholLinearOperator(factor))
        with fast_computations(log_prob=False):
            return -prior.log_prob(targets.movedim(-1, 0)).mean() / items
