"""Sparse DKT (Adabi-Firuzjaee and Ghiasi-Shirazi, 2022): a deep kernel under an RVM."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from torch import Tensor

from sdkt_adapters._deep_kernel import (
    TASK_DEFAULTS,
    TASK_NOISE,
    DeepKernelMethod,
    DeepKernelSettings,
    EncodedTasks,
)
from sdkt_plugin import (
    RVM,
    Episode,
    NonNegativeFloat,
    PositiveInt,
    kernel_design,
    kernels,
)


@dataclass(frozen=True)
class TrainingSettings(DeepKernelSettings):
    """The settings of a Sparse DKT that are fixed once it is trained."""

    kernel: str = "bn-cosine"
    """The name of a registered kernel."""
    query_weight: NonNegativeFloat = 1.0
    """The weight in the loss of the queries' cross-entropy, under an RVM that is fitted to the
    support set. It has no effect in regression."""
    learn_noise_in_training: bool = True
    """Learn the noise for Eq. 7, even if predictions use a fixed one."""
    training_vectors: PositiveInt | None = field(default=None, kw_only=True)
    """The budget of that RVM. Unlike `max_vectors`, it shapes the kernel."""
    training_refit: bool = field(default=False, kw_only=True)
    """Whether that RVM refits its weights, as `refit` does in tests. A kernel with a length scale
    needs it: the RVM's own prior makes up for any scale, and the length then drifts away."""


class SparseDKT(DeepKernelMethod):
    """Learns a deep kernel under which a relevance vector machine predicts from a few items.

    The loss is a weighted sum of three terms: minus the RVM's log evidence on all items of an
    episode (Eq. 7, which alone is the paper's Algorithm 1), the queries' cross-entropy under an RVM
    that is fitted to the support set, and a Gaussian process's leave-one-out error.
    """

    @dataclass(frozen=True)
    class Settings(TrainingSettings, RVM.Settings):
        pass

    Strategy: ClassVar[type[RVM]] = RVM
    training_settings = frozenset(setting.name for setting in fields(TrainingSettings))
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        **{
            name: {"learn_noise": False, "noise": 0.3, "price": 1.0}
            for name in ("cpu", "few-shot", "gpu")
        },
    }
    regression_defaults: ClassVar[Mapping[str, Any]] = {
        "kernel": "rbf",
        "noise": "auto",
        "lr": 3e-3,
    }
    task_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "classes": {
            **TASK_DEFAULTS,
            "noise": TASK_NOISE,
            "price": 0.0,
            "tol": 0.01,
            "refit": True,
            "training_refit": True,
            "query_weight": 0.3,
        },
        "values": TASK_DEFAULTS,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "kernel": "linear",
            "intercept": False,
            "centre": False,
            "noise": 0.1,
            "learn_noise": False,
            "learn_noise_in_training": False,
            "price": 0.0,
            "query_weight": 0.0,
            "evidence_weight": 1.0,
            "leave_one_out_weight": 0.0,
            "prior_mean": False,
            "refit": False,
        }
    }

    def loss(self, episode: Episode) -> Tensor:
        """Return the weighted sum of the loss's terms on an `episode`."""
        terms = self.loss_terms(episode, self.encode_tasks(episode))
        return sum(terms[1:], terms[0])

    def loss_terms(self, episode: Episode, tasks: EncodedTasks) -> list[Tensor]:
        """Return each term of the loss times its weight, for an `episode` encoded as `tasks`."""
        settings = self.settings
        terms = []
        design: kernels.Design
        if weight := settings.leave_one_out_weight:
            matrices = kernels.member_matrices(self.kernel, tasks.features)
            terms.append(weight * self.leave_one_out_loss(tasks, matrices, self.nominal_noise))
            design = matrices.mean(0)
        elif settings.evidence_weight or settings.query_weight:
            design = kernel_design(self.kernel, tasks.features)
        if weight := settings.evidence_weight:
            learn_noise = settings.learn_noise or settings.learn_noise_in_training
            strategy = self.strategy.with_settings(learn_noise=learn_noise)
            # The evidence needs no held-out items, so support and query count alike.
            terms.append(
                weight * strategy.negative_log_evidence(design, tasks.residuals, unit=tasks.unit)
            )
        if settings.query_weight and episode.ways:
            means = self._query_means(episode, tasks, design)
            terms.append(
                settings.query_weight * self.class_loss(means, episode.query_y, episode.ways)
            )
        return terms

    def _query_means(self, episode: Episode, tasks: EncodedTasks, design: kernels.Design) -> Tensor:
        """Predict the queries `(tasks, queries, heads)` by an RVM on the support set alone."""
        strategy = self.strategy.with_settings(refit=self.settings.training_refit)
        support_targets, _ = episode.split(tasks.residuals)
        means = strategy.query_mean(design, support_targets, self.settings.training_vectors)
        return means if tasks.prior is None else means + episode.split(tasks.prior.mean(0))[1]
