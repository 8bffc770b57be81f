"""The RVM in a metric fitted to the task, and two other ways to choose vectors in that metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.episode import class_scores
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.shortlist import rank_in_class
from sdkt_plugin.api.strategy import KernelStrategy, Support, positions_of
from sdkt_plugin.base.settings import NonNegativeFloat, PositiveFloat
from sdkt_plugin.kernels import Linear
from sdkt_plugin.strategies.adapted.kernel import AdaptedHead
from sdkt_plugin.strategies.adapted.metric import fit_metric
from sdkt_plugin.strategies.adapted.support import AdaptedSupport, choose_candidates
from sdkt_plugin.strategies.relevance import SharedRVM
from sdkt_plugin.strategies.sgpr import SGPR
from sdkt_plugin.strategies.subsets import KMedoids

VECTORS_A_CLASS = 2
# Under a budget, a class gets more than this only if the search asks for them.
_FILLED_TO = 3
# A weight's prior variance over the targets', under the plain kernel and under the adapted one.
_PLAIN_PRIOR, _ADAPTED_PRIOR = 0.25, 2.0


@dataclass(frozen=True, kw_only=True)
class _MetricSettings:
    metric_noise: PositiveFloat | None = None
    """The pilot's noise, over the features' variance. By default, of least leave-one-out error."""
    plain_share: Annotated[NonNegativeFloat, Field(le=1)] | None = None
    """The share of the encoder's own kernel. By default, one over the shots."""


class Adapted(KernelStrategy):
    """Put before another kernel strategy among a class's bases, it runs that in a fitted metric."""

    def solve(self, support: Support) -> KernelHead:
        metric = fit_metric(support, self.settings.metric_noise, self.settings.plain_share)
        parts = metric.kernel, support.features, support.targets, support.ways
        head = self._solve_adapted(AdaptedSupport(*parts, metric))
        return AdaptedHead.of(head, support.features, support.labels) if support.ways else head

    def _solve_adapted(self, support: AdaptedSupport) -> KernelHead:
        return super().solve(support)  # type: ignore[safe-super]


class AdaptedRVM(Adapted, SharedRVM):
    """The shared RVM in a metric fitted to the task. It keeps one or two images of each class.

    With `max_vectors` the classes share that budget, and each keeps one if it is large enough.
    """

    @dataclass(frozen=True)
    class Settings(_MetricSettings, SharedRVM.Settings):
        pass

    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {"metric_noise": (None, 1.0, 3.0, 10.0)}
    search_space: ClassVar[Mapping[str, Any]] = {
        "noise": {"loguniform": [0.01, 1.0]},
        "metric_noise": {"loguniform": [0.03, 10.0]},
        "plain_share": {"uniform": [0.0, 0.5]},
    }

    def starting_from(self, warm_start: Any) -> Self:
        """Another budget has other candidates, so every search starts afresh."""
        return self

    def _solve_adapted(self, support: AdaptedSupport) -> KernelHead:
        ways, budget = support.ways, self.settings.max_vectors
        keep = torch.zeros_like(support.metric.repeated)
        if self._steering:
            keep, support = self._steering[0].expand_as(keep), _steered(support, *self._steering)
        if ways and not budget:
            budget = VECTORS_A_CLASS * ways
            if self._steering:
                budget = int(
                    support.labels[keep].bincount(minlength=ways).clamp_min(VECTORS_A_CLASS).sum()
                )
        among = choose_candidates(support, budget, keep)
        support, pinned = replace(support, among=among), keep.gather(1, among)
        barred = support.metric.repeated
        if not isinstance(support.metric.kernel.plain, Linear):  # There all items are candidates.
            barred = barred | (support.metric.doubted & ~keep)
        covering = bool(ways and budget and budget >= ways)
        # With one item a class there is nothing to choose, and the fit is that of `rvm-shared`.
        whole = covering and support.targets.shape[1] == ways and not self.settings.price
        steering = (
            {"keep": torch.ones_like(barred)} if whole else {"forbid": barred.gather(1, among)}
        )
        if self._steering and not whole:
            steering["keep"] = pinned
        search = self._solve(
            support.design,
            support.targets,
            shared=True,
            price=self._price(support),
            max_vectors=budget,
            **steering,
        )
        if budget and covering and not whole:
            chosen = self._from_every_class(support, among, search, budget, pinned)
            marked = torch.zeros_like(support.metric.repeated).scatter_(1, among, chosen)
            head = self._weigh(support, positions_of(marked), search)
        else:
            head = support.posterior_head(search)
        return replace(head, warm_start=search)

    def _from_every_class(
        self, support: AdaptedSupport, among: Tensor, search: rvm.Fit, budget: int, pinned: Tensor
    ) -> Tensor:
        """A mask of the candidates: each class's best, then the search's other vectors.

        Unless there is a price, the best of the other items take what is left of the budget.
        """
        labels, kept = support.labels.gather(1, among), search.kept[..., 0]
        own = class_scores(search.weights, support.ways).gather(2, labels[..., None])[..., 0]
        # Merit lies between -4 and 0, and so below the strength of any vector of the search.
        strength = torch.where(kept, 2 + own.atan(), support.metric.merit.gather(1, among))
        strength = strength + 16 * pinned
        rank = rank_in_class(strength, labels)
        priority = torch.where(kept, strength, strength - 4 * rank) + 10 * (rank == 0)
        wanted = ~support.metric.repeated.gather(1, among)
        if self.settings.price:
            wanted &= (kept | (rank == 0)) & kept.any(1, keepdim=True)
        if self.settings.max_vectors:
            wanted &= kept | (rank < _FILLED_TO)
        else:
            wanted &= rank < VECTORS_A_CLASS
        wanted |= pinned
        order = priority.masked_fill(~wanted, -torch.inf).argsort(
            dim=1, descending=True, stable=True
        )
        return wanted & (order.argsort(1) < budget)

    def _weigh(self, support: AdaptedSupport, index: Tensor, search: rvm.Fit) -> KernelHead:
        """Under one prior for all vectors.

        Under the search's own, a class that can be told by elimination would get no weight, and
        with it every query that lies between the classes.
        """
        prior = (
            _PLAIN_PRIOR + (_ADAPTED_PRIOR - _PLAIN_PRIOR) * support.metric.kernel.shares[:, 0, 0]
        )
        variance = prior * support.targets.var(1, correction=0).mean(1).clamp_min(1e-6)
        alpha = (1 / variance)[:, None, None].expand(-1, index.shape[1], 1)
        columns, noise = support.columns(index), search.noise[:, :1]
        intercept = self.settings.intercept
        fit = rvm.fit_weights(columns, support.targets, alpha, noise, intercept=intercept)
        return support.head_on(index, fit, search.backend)

    def _price(self, support: Support) -> float:
        if self.settings.price is None and support.ways:
            return 0.0
        return super()._price(support)


def _steered(support: AdaptedSupport, keep: Tensor, forbid: Tensor) -> AdaptedSupport:
    """A forbidden item is treated as a copy is, and comes after all others."""
    metric = support.metric
    merit = metric.merit.masked_fill(forbid, -5)
    return replace(
        support, metric=replace(metric, merit=merit, repeated=metric.repeated & ~keep | forbid)
    )


class AdaptedKMedoids(Adapted, KMedoids):
    """Each class's medoids in the metric of `rvm-adapted`."""

    @dataclass(frozen=True)
    class Settings(_MetricSettings, KMedoids.Settings):
        pass

    tuning_grid = AdaptedRVM.tuning_grid


class AdaptedSGPR(Adapted, SGPR):
    """The sparse GP's inducing points in the metric of `rvm-adapted`."""

    @dataclass(frozen=True)
    class Settings(_MetricSettings, SGPR.Settings):
        pass

    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        **SGPR.tuning_grid,
        **AdaptedRVM.tuning_grid,
    }
