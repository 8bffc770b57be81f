"""The interface of an adaptation strategy."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.episode import code_targets, count_ways
from sdkt_plugin.api.head import Head, require_finite
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.noise import target_deviation
from sdkt_plugin.api.support import Support
from sdkt_plugin.api.uneven import fit_own_classes
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.settings import Configurable, field_names
from sdkt_plugin.kernels import PriorMean, centred, prior_mean_of, scaled_to_task
from sdkt_plugin.rvm.convergence import tally


class Strategy(Configurable, ABC):
    """A way to adapt to a task: it fits a frozen `Head` to the features of a support set.

    A strategy sees features and a kernel, never the inputs themselves, and has nothing to
    meta-train, so it can be tested on any trained encoder. Register a subclass under
    `sdkt.strategies`. Most are best written as a `KernelStrategy`.

    Args:
        settings: values for the fields of `Settings`, which are then in `self.settings`.

    Attributes:
        transductive: whether its heads' prediction for a query depends on the other queries.
        takes_weights: whether `weighted` is supported.
        balances_classes: whether it gives a small class as much say as a large one. If not,
            `sdkt fit` and the estimators repeat the items of small classes for it.
        calibrates_itself: whether its heads give calibrated logits, fitted by holding out single
            support items. It then reads a weight as the number of times that an item occurs.
        fits_metric: whether it fits length scales to each support set, so that no caller need.
        has_own_budget: whether it limits its kept items sensibly when `max_vectors` is not given.
            If not, `sdkt fit` and the estimators allow it five for each class.

    Example:
        >>> head = SharedRVM(max_vectors=10).fit(Cosine(64), features, labels)
        >>> head.predict(query_features).probabilities
    """

    transductive = False
    takes_weights: ClassVar[bool] = False
    balances_classes: ClassVar[bool] = False
    calibrates_itself: ClassVar[bool] = False
    fits_metric: ClassVar[bool] = False
    has_own_budget: ClassVar[bool] = False

    def __init__(self, **settings: Any) -> None:
        self._configure(settings)

    @abstractmethod
    def fit(self, kernel: Kernel, features: Tensor, targets: Tensor) -> Head:
        """Fit one head to a batch of support sets.

        Args:
            kernel: the encoder's kernel. A strategy is free to ignore it.
            features: `(tasks, n, d)`.
            targets: integer labels `(tasks, n)`, or real targets `(tasks, n, outputs)`.

        Returns:
            A head that predicts from the features of queries, `(tasks, queries, d)`.
        """

    def starting_from(self, warm_start: Any) -> Self:
        """Return this strategy, set to continue an earlier fit instead of starting afresh.

        `sdkt frontier` uses it to go from one budget to the next.

        Args:
            warm_start: the `Head.warm_start` of a fit to the same support set.
        """
        return self

    def steered(self, keep: Tensor, forbid: Tensor) -> Self | None:
        """Return this strategy, set to keep some support items and never to keep others.

        Args:
            keep: a mask `(items,)` of the items that must become support vectors.
            forbid: a mask `(items,)` of those that must not. Their labels still count.

        Returns:
            A copy, or None if the strategy cannot be steered.
        """
        return None

    def weighted(self, weights: Tensor) -> Self:
        """Return this strategy, set to count each support item as often as its weight says.

        Args:
            weights: `(tasks, items)`, or `(items,)` for every task. An item of weight 2 counts
                as two copies of it, and one of weight 0 is as good as absent.

        Raises:
            SdktError: if the strategy cannot weigh items.
        """
        raise SdktError(
            f"{type(self).__name__} cannot weigh its support items; leave the weights out, or "
            "choose rvm, rvm-shared or gp"
        )

    @property
    def reads_base(self) -> bool:
        """Whether it uses features of the training set, which tests then pass to `given_base`."""
        return False

    def given_base(self, features: Tensor) -> Self:
        """Return this strategy, knowing the `features` `(items, d)` of some training items."""
        return self

    def working_values(self, items: int, ways: int | None, width: int) -> int:
        """Count the values that a task needs beside its features and kernel matrices.

        A test allows each 64 bytes, when it decides how many tasks to fit at once.

        Args:
            items: the size of the support set.
            ways: the number of classes, or None in regression.
            width: the features of an item, as the kernel maps them.
        """
        return 0

    @classmethod
    def frontier_settings(cls, budgets: Sequence[int]) -> list[dict[str, Any]]:
        """List the settings at which `sdkt frontier` tests this strategy, one for each point.

        Args:
            budgets: the numbers of support vectors that the frontier should cover.
        """
        if "max_vectors" in field_names(cls.Settings):
            return [{"max_vectors": budget} for budget in budgets]
        return [{}]


class KernelStrategy(Strategy):
    """A strategy whose head is a weighted sum of similarities to some of the support items.

    `fit` checks the inputs, codes labels as -1 and +1, prepares the kernel for each task and
    subtracts any prior mean. A subclass defines `solve`, which gets the result as a `Support`.

    Attributes:
        takes_weights: whether `solve` honours `Support.weights`. A class that defines `solve`
            must say so itself, whatever its parent does.
        uses_prior_mean: whether `solve` treats the targets of classes as real numbers, as least
            squares does, so that an encoder's prior mean can be subtracted from them. It too must
            be said beside `solve`. In regression every strategy uses the prior mean.
    """

    uses_prior_mean: ClassVar[bool] = False
    _weights: Tensor | None = None

    @dataclass(frozen=True)
    class Settings(Strategy.Settings):
        centre: bool = False
        """Move the origin of a dot-product kernel to the mean of the support features."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # What a parent's `solve` can do says nothing of a new one.
        if "solve" in vars(cls):
            cls.takes_weights = vars(cls).get("takes_weights", False)
            cls.uses_prior_mean = vars(cls).get("uses_prior_mean", False)
            cls.regression_defaults = vars(cls).get("regression_defaults", {})

    def weighted(self, weights: Tensor) -> Self:
        if not self.takes_weights:
            return super().weighted(weights)
        bound = copy.copy(self)
        bound._weights = weights
        return bound

    @abstractmethod
    def solve(self, support: Support) -> KernelHead:
        """Choose the support vectors and their weights.

        Args:
            support: the batch of support sets. Its method `head` builds the result.
        """

    def regress(self, support: Support) -> KernelHead:
        """Fit the real targets of a `support`. By default `solve` does, in their own units."""
        return self.solve(support)

    def fit(self, kernel: Kernel, features: Tensor, targets: Tensor) -> KernelHead:
        if features.ndim != 3 or features.shape[:2] != targets.shape[:2]:
            raise SdktError(
                f"features {tuple(features.shape)} must be (tasks, items, d), and targets "
                f"{tuple(targets.shape)} must start with the same (tasks, items)"
            )
        weights = [] if self._weights is None else [_checked_weights(self._weights, features)]
        fit_batch = partial(self._fit_batch, kernel, self._prior_mean_for(kernel, targets))
        with tally():
            return fit_own_classes(fit_batch, features, targets, *weights)

    def _prior_mean_for(self, kernel: Kernel, targets: Tensor) -> PriorMean | None:
        """Return the kernel's prior mean, if this strategy can use it on targets of this kind."""
        prior_mean = prior_mean_of(kernel)
        if prior_mean is None:
            return None
        if (ways := count_ways(targets)) is not None:
            fits = self.uses_prior_mean and ways == 2 and prior_mean.outputs == 1
        else:
            fits = prior_mean.outputs == targets.shape[2:].numel()
        return prior_mean if fits else None

    def _fit_batch(
        self,
        kernel: Kernel,
        prior_mean: PriorMean | None,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
    ) -> KernelHead:
        ways = count_ways(targets)
        if ways is None and not self.regression:
            raise SdktError(f"{type(self).__name__} classifies only; give it integer labels")
        features = require_finite(features.detach(), "support features")
        coded = require_finite(code_targets(targets, ways), "targets")
        with evaluating(kernel):
            kernel = centred(kernel, features, weights) if self.settings.centre else kernel
            kernel = scaled_to_task(kernel, features, weights)
            support = Support(kernel, features, coded, ways, weights=weights)
            strategy = self._for_targets(real=ways is None)
            solve = strategy.solve if ways else strategy.regress
            if prior_mean is None:
                return solve(support)
            scale = torch.ones_like(coded[:, :1]) if ways else target_deviation(coded, weights)
            prior = scale * prior_mean(features)
            rest = replace(support, targets=coded - prior, prior_scores=prior if ways else None)
            return replace(solve(rest), prior_scale=scale)


def _checked_weights(weights: Tensor, features: Tensor) -> Tensor:
    """Return the weights as `(tasks, items)` in float64, on the device of the features."""
    tasks, items, _ = features.shape
    if weights.shape not in ((items,), (tasks, items)):
        raise SdktError(
            f"weights must be ({tasks}, {items}) or ({items},), not {tuple(weights.shape)}"
        )
    weights = weights.detach().to(features.device, torch.float64).expand(tasks, items)
    if not ((weights >= 0) & weights.isfinite()).all() or not weights.any(1).all():
        raise SdktError("weights must be finite, none below zero, and not all zero")
    return weights
