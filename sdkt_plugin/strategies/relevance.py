"""Relevance vector machines: the paper's, one with shared vectors, and the fixed-point form."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.noise import standardise_targets
from sdkt_plugin.api.regression_head import RegressionHead
from sdkt_plugin.api.support import Support
from sdkt_plugin.base.settings import (
    AUTO,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    PositiveOrAuto,
)
from sdkt_plugin.kernels import Design, Linear, uncentred
from sdkt_plugin.rvm.design import weighted_mean
from sdkt_plugin.rvm.evidence import predictive_mean
from sdkt_plugin.rvm.fit import kept_first
from sdkt_plugin.rvm.weighted import fit_weighted
from sdkt_plugin.strategies import nystrom
from sdkt_plugin.strategies.gp import ExactGP
from sdkt_plugin.strategies.regression import (
    TOLERANCE,
    NoiseRatioSettings,
    RegressingStrategy,
    Task,
    solve_smoothed,
)

_SOLVER_SETTINGS = ("learn_noise", "tol", "max_iter", "backend")

# The shared RVM's defaults, chosen on validation classes (docs/method.md).
_NOISE_SHARE = 0.16
_FULL_PRICE = 5.0
_FULL_PRICE_SHOTS = 15


@dataclass(frozen=True)
class _Likelihood(NoiseRatioSettings):
    centre: bool = True
    noise: PositiveOrAuto = 0.1
    """The noise variance; its starting value when it is learned. In regression the default is
    "auto", which fits it to each task."""
    learn_noise: bool = False
    """Fit the noise to each task by its evidence, together with alpha."""
    intercept: bool = True
    """Fit a constant to each task, which costs no support vector."""


class _RelevanceStrategy(RegressingStrategy):
    """What the RVMs share: how they meet real targets, and a single item of each class."""

    def _noise(self, targets: Tensor) -> float:
        return self.settings.noise

    def _has_nothing_to_select(self, support: Support) -> bool:
        """Return whether every class has one item, and any budget has room for them all.

        The intercept could then stand in for any one class. The evidence would drop that item,
        and every query that is not close to another would be given its class.
        """
        items = support.targets.shape[1]
        budget = getattr(self.settings, "max_vectors", None)
        return items == support.ways and self.settings.intercept and (budget or items) >= items

    def _keep_all(self, support: Support) -> KernelHead:
        """Fit the Gaussian process. So few items give no origin to centre a kernel on."""
        process = ExactGP(noise=self._noise(support.targets))
        return process.solve(replace(support, kernel=uncentred(support.kernel)))

    def solve_task(self, task: Task) -> RegressionHead:
        # A free intercept trades off against wide kernels, and can end many deviations away from
        # the targets, where predictions then go in a gap. Only under a budget is it worth that.
        free = self.settings.intercept and bool(getattr(self.settings, "max_vectors", None))
        solve = self.with_settings(noise=1.0, learn_noise=False, intercept=free).solve
        return solve_smoothed(task, solve, from_level=self.settings.intercept and not free)


class RVM(_RelevanceStrategy):
    """The relevance vector machine (Tipping, 2001), which predicts from a few support items.

    It models the targets as `y = K w + noise`, with a prior `w_j ~ N(0, 1 / alpha_j)` for each
    column of the kernel matrix. Maximising the evidence sends most alphas to infinity, and the
    items that are left are the support vectors. Classes are regressed as -1 and +1, and as in the
    Sparse DKT paper each one-versus-rest head picks its own vectors.
    """

    @dataclass(frozen=True)
    class Settings(_Likelihood):
        price: NonNegativeFloat = 0.0
        """The nats of evidence that a vector must earn to stay."""
        max_vectors: PositiveInt | None = None
        """A hard budget of distinct vectors."""
        tol: PositiveFloat = 1e-4
        """The search stops when no step gains this many nats."""
        backend: Literal["auto", "reference", "numba", "triton", "blocks"] = "auto"
        """The solver's implementation. All solve the same problem."""
        max_iter: PositiveInt = field(default=10_000, kw_only=True)
        """The most steps of one search."""
        refit: bool = field(default=False, kw_only=True)
        """Let the RVM only choose the vectors, and fit their weights under the Gaussian process's
        prior. That helps where labels are noisy. It has no effect under `noise="auto"`."""
        smooth: bool = field(default=False, kw_only=True)
        """With `refit`, choose the vectors that best follow the Gaussian process's mean, and not
        the noisy labels. Give it a budget, since it keeps many more without one."""

    shared: ClassVar[bool] = False
    regression_defaults: ClassVar[Mapping[str, Any]] = {"noise": AUTO}
    takes_weights = True
    uses_prior_mean = True
    _start: rvm.Fit | None = None
    _steering: tuple[Tensor, Tensor] | None = None
    search_space: ClassVar[Mapping[str, Any]] = {
        "noise": {"loguniform": [0.01, 1.0]},
        "learn_noise": {"choice": [False, True]},
        "price": {"uniform": [0.0, 10.0]},
    }

    @classmethod
    def frontier_settings(cls, budgets: Sequence[int]) -> list[dict[str, Any]]:
        return [{"price": price} for price in (0.0, 2.0, 5.0, 10.0)]

    def starting_from(self, warm_start: Any) -> Self:
        warm = copy.copy(self)
        warm._start = warm_start
        return warm

    def steered(self, keep: Tensor, forbid: Tensor) -> Self:
        bound = copy.copy(self)
        bound._steering = keep, forbid
        return bound

    def solve(self, support: Support) -> KernelHead:
        if self._has_nothing_to_select(support) and not self._steering:
            return self._keep_all(support)
        if self._holds_intercept(support):
            level = weighted_mean(support.targets, support.weights)
            centred = replace(support, targets=support.targets - level)
            head = self.with_settings(intercept=False)._search(centred)
            return replace(head, intercept=level[:, 0])
        return self._search(support)

    def _holds_intercept(self, support: Support) -> bool:
        """Return whether the intercept must be the targets' mean, and not be fitted.

        Under a kernel such as `rbf`, an item is far more like itself than any query is. With few
        shots, shared vectors then leave a whole class to the intercept, and it takes most queries.
        """
        few = support.ways is not None and _shots(support) < _FULL_PRICE_SHOTS
        curved = not isinstance(support.kernel, Linear)
        return self.shared and self.settings.intercept and few and curved

    def _search(self, support: Support) -> KernelHead:
        design = support.design
        budget = self.settings.max_vectors
        chooser = self
        targets = support.targets
        if self._smooths:
            chooser, targets = self._smoothed(support.matrix, targets, support.weights)
        solve: Callable[..., rvm.Fit] = partial(
            chooser._solve,
            targets=targets,
            weights=support.weights,
            price=self._price(support),
            **self._kept_and_forbidden(support),
        )
        if budget and not self.shared and support.targets.shape[-1] > 1:
            # Separate heads cannot keep to a common budget, so they pick from a shared shortlist.
            shortlist = solve(design, shared=True, max_vectors=budget).kept[..., 0]
            solve = partial(solve, forbid=~shortlist)
            budget = None
        start = self._start if budget else None
        fit = solve(design, shared=self.shared, max_vectors=budget, start=start)
        head = support.posterior_head(fit)
        if self.settings.refit:
            noise = self._noise_of_labels(fit, targets)
            head = nystrom.refit(support, head.index, noise, intercept=self.settings.intercept)
        return replace(head, backend=fit.backend, warm_start=fit)

    @property
    def _smooths(self) -> bool:
        return self.settings.smooth and self.settings.refit

    def _smoothed(
        self, matrix: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> tuple[Self, Tensor]:
        """Return an RVM that follows its targets closely, and the process's mean as those."""
        noise = self._noise(targets)
        process = ExactGP(noise=noise, intercept=self.settings.intercept)
        # A nat is cheaper under the smaller noise, by their ratio.
        tol = self.settings.tol * noise / TOLERANCE
        chooser = self.with_settings(noise=TOLERANCE, learn_noise=False, tol=tol)
        return chooser, process.smoothed(matrix.detach(), targets.detach(), weights)

    def _noise_of_labels(self, fit: rvm.Fit, targets: Tensor) -> Tensor:
        """Return the noise `(tasks, heads or 1)` under which the weights are fitted."""
        _, noise = self._prior(fit)
        return torch.full_like(noise, self._noise(targets)) if self._smooths else noise

    def solve_task(self, task: Task) -> RegressionHead:
        # A nat is cheaper by this share under the smoothed targets' small noise.
        tol = self.settings.tol if task.smoothed is None else self.settings.tol / TOLERANCE
        # Smoothed targets have the process's prior in them already, so there is nothing to refit.
        return super(RVM, self.with_settings(tol=tol, refit=False)).solve_task(task)

    def _kept_and_forbidden(self, support: Support) -> dict[str, Tensor]:
        """Return the `keep` and `forbid` of `rvm.solve`, where there are any."""
        masks = dict(zip(("keep", "forbid"), self._steering or (), strict=False))
        if support.weights is not None:
            absent = (support.weights == 0) & ~masks.get("keep", torch.tensor(False))
            masks["forbid"] = absent | masks.get("forbid", False)
        if (candidates := support.candidates) is None:
            return masks
        return {
            name: mask.expand_as(support.labels).gather(1, candidates)
            for name, mask in masks.items()
        }

    def negative_log_evidence(
        self, design: Design, targets: Tensor, *, unit: Tensor | float | None = None
    ) -> Tensor:
        """Fit an RVM and return minus its log evidence (Eq. 7), which Sparse DKT trains on.

        These are lines 3 to 5 of Algorithm 1. Alpha and the noise are at a stationary point, so
        holding them fixed gives the exact gradient. Price and budget are left out: they are dials
        for test time, and a fit that they had emptied would have no gradient.

        Args:
            design: the kernel matrix `(tasks, n, n)`, or its factors; see `kernel_design`.
            targets: `(tasks, n, heads)`. With `noise="auto"` they are standardised.
            unit: `(tasks, 1, heads)`, by which they are then divided in place of their own standard
                deviation. Give it if a learned prior mean has been subtracted from them.

        Returns:
            A scalar, the mean over tasks, items and heads.
        """
        if self.settings.noise == AUTO:
            usual = self.with_settings(noise=_Likelihood.noise)
            _, origin, own_unit = standardise_targets(targets)
            standard = (targets - origin) / (own_unit if unit is None else unit)
            return usual.negative_log_evidence(design, standard)
        fit = self._solve(design, targets, shared=self.shared, check=targets.is_cpu)
        evidence = rvm.log_evidence(
            design, targets, *self._prior(fit), intercept=self.settings.intercept
        )
        return evidence.sum() / -targets.numel()

    def query_mean(self, design: Design, targets: Tensor, max_vectors: int | None = None) -> Tensor:
        """Fit an RVM to the support items, and predict the queries' mean (Eq. 9) with gradients.

        The gradient holds alpha fixed or, with `refit`, the choice of vectors.

        Args:
            design: the kernel matrix of the `n` support items and then the queries, or its factors.
            targets: of the support items, `(tasks, n, heads)`.
            max_vectors: a budget of support vectors for each head, or for all if they share them.

        Returns:
            `(tasks, queries, heads)`.
        """
        n = targets.shape[1]
        rows = design[0].bmm(design[1][:, :n].mT) if isinstance(design, tuple) else design[..., :n]
        level = targets.mean(1, keepdim=True) if self.settings.intercept else 0
        matrix = rows[:, :n]
        chooser, followed = self._smoothed(matrix, targets) if self._smooths else (self, targets)
        fit = chooser._solve(
            matrix, followed, shared=self.shared, max_vectors=max_vectors, check=targets.is_cpu
        )
        alpha, _ = self._prior(fit)
        noise = self._noise_of_labels(fit, targets)
        if self.settings.refit:
            index = _kept_columns(alpha, max_vectors)
            rows = rows.take_along_dim(index.clamp_min(0)[:, None], dim=2)
            rows = rows @ nystrom.whitening(rows, index)
            alpha = torch.ones_like(rows[:, 0, :, None])
        if self.settings.intercept:
            rows = rows - rows[:, :n].mean(1, keepdim=True)
        support, query = rows.split([n, rows.shape[1] - n], dim=1)
        return predictive_mean(support, targets - level, alpha, noise, query) + level

    def _prior(self, fit: rvm.Fit) -> tuple[Tensor, Tensor]:
        """Return alpha and the noise; once if the heads share them, to save factorisations."""
        groups = 1 if self.shared else None
        return fit.alpha[..., :groups], fit.noise[:, :groups]

    def _solve(
        self,
        design: Design | rvm.Pairwise,
        targets: Tensor,
        weights: Tensor | None = None,
        **options: Any,
    ) -> rvm.Fit:
        options |= {name: getattr(self.settings, name) for name in _SOLVER_SETTINGS}
        solve = partial(rvm.solve, noise=self._noise(targets), **options)
        return fit_weighted(solve, design, targets, weights, intercept=self.settings.intercept)

    def _price(self, support: Support) -> float:
        return self.settings.price


class SharedRVM(RVM):
    """A relevance vector machine in which all classes share one set of support vectors.

    Each item has one alpha for all heads, so a many-way decision reads far fewer distinct items
    than under `RVM`.
    """

    @dataclass(frozen=True)
    class Settings(RVM.Settings):
        noise: PositiveOrAuto | None = None  # type: ignore[assignment]
        """By default 0.16 of the variance of the -1/+1 targets, which is 0.1 for five ways. In
        regression the default is "auto", which fits it to each task."""
        price: NonNegativeFloat | None = None  # type: ignore[assignment]
        """By default 5, less in proportion below 15 shots, and 0 when there is a budget."""

    shared = True
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        "noise": (None, 0.2, 0.3),
        "centre": (True, False),
    }

    @classmethod
    def frontier_settings(cls, budgets: Sequence[int]) -> list[dict[str, Any]]:
        return [{"max_vectors": budget} for budget in budgets]

    def _noise(self, targets: Tensor) -> float:
        ways = max(targets.shape[-1], 2)
        return self.settings.noise or _NOISE_SHARE * 4 * (ways - 1) / ways**2

    def _price(self, support: Support) -> float:
        if self.settings.price is not None:
            return self.settings.price
        if self.settings.max_vectors:
            return 0.0
        # A vector can earn little evidence from few labels, and a full price would keep none.
        return _FULL_PRICE * min(_shots(support) / _FULL_PRICE_SHOTS, 1)


def _kept_columns(alpha: Tensor, max_vectors: int | None) -> Tensor:
    """List the columns `(tasks, m)` that any head keeps under `alpha`, padded with -1.

    Counting them would wait for a GPU, so there `m` is the budget, or else all the columns.
    """
    kept = (alpha != torch.inf).any(2)
    width = max(int(kept.sum(1).max()), 1) if kept.is_cpu else max_vectors or kept.shape[1]
    index = kept_first(kept, width)
    return index.where(kept.gather(1, index), -1)


def _shots(support: Support) -> float:
    """Return the items a class, each counted as often as its weight says."""
    items = support.targets.shape[1]
    if support.weights is not None:
        items = int(support.weights.sum(1).mean().round())
    return items / (support.ways or 1)


class FixedPointRVM(_RelevanceStrategy):
    """Tipping's original RVM algorithm, which starts from every item and iterates Eqs. 6 and 8."""

    @dataclass(frozen=True)
    class Settings(_Likelihood):
        max_iter: PositiveInt = field(default=1000, kw_only=True)

    regression_defaults = RVM.regression_defaults
    takes_weights = True
    uses_prior_mean = True
    search_space: ClassVar[Mapping[str, Any]] = {"noise": {"loguniform": [0.01, 1.0]}}

    def solve(self, support: Support) -> KernelHead:
        if self._has_nothing_to_select(support):
            return self._keep_all(support)
        solve = partial(
            rvm.solve_fixed_point,
            noise=self.settings.noise,
            learn_noise=self.settings.learn_noise,
            max_iter=self.settings.max_iter,
        )
        matrix = support.matrix
        weights = support.weights
        intercept = self.settings.intercept
        if weights is not None:
            matrix = matrix * (weights > 0)[:, None]  # A column of zeros is never kept.
        fit = fit_weighted(solve, matrix, support.targets, weights, intercept=intercept)
        return support.posterior_head(fit)
