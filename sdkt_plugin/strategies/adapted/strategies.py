"""The RVM in a metric fitted to the task, and two other ways to choose the items that it keeps."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.episode import code_targets
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.api.support import Support, positions_of
from sdkt_plugin.base.settings import NonNegativeFloat, PositiveFloat, PositiveOrAuto
from sdkt_plugin.kernels import Linear
from sdkt_plugin.strategies.adapted.pilot import rbf
from sdkt_plugin.strategies.adapted.regression import regress
from sdkt_plugin.strategies.adapted.selection import (
    Selection,
    most_typical,
    select_representatives,
)
from sdkt_plugin.strategies.adapted.task import Task
from sdkt_plugin.strategies.adapted.vote import fit_vote, held_out_loss
from sdkt_plugin.strategies.relevance import SharedRVM
from sdkt_plugin.strategies.sgpr import SGPR, inducing_points
from sdkt_plugin.strategies.subsets import KMedoids

# Without `max_vectors`, the classes share a budget of this many each, or the least if that is more.
_BUDGET_A_CLASS = 5
_LEAST_BUDGET = 25
# One class keeps no more than this, unless its even share of `max_vectors` is more.
_MOST_A_CLASS = 16
# The noise of the selecting RVM: the least squared eigenvalue that earns a kept item.
_SELECTION_NOISE = 0.16
# A class has as many outputs as the batch's largest has items. Nats count as if it had this many,
# so that one task does not change another.
_PRICED_OUTPUTS = 64
# The vote has up to 14 candidates, each in a few copies. That many values of 64 bytes hold them.
_VALUES_A_WEIGHT = 4


@dataclass(frozen=True, kw_only=True)
class _MetricSettings:
    metric_noise: PositiveFloat | None = None
    """The metric's noise, over the features' variance. By default, held-out errors decide."""
    plain_share: Annotated[NonNegativeFloat, Field(le=1)] | None = None
    """The share of the plain distance from a kept item, beside the fitted metric."""


def _usual_budget(ways: int) -> int:
    return max(_BUDGET_A_CLASS * ways, _LEAST_BUDGET)


class Adapted(KernelStrategy):
    """A strategy that keeps a few items, and lets them vote in a metric fitted to the task.

    Put it before another kernel strategy among a class's bases. That one then serves regression.
    """

    takes_weights = True
    balances_classes = True
    calibrates_itself = True
    fits_metric = True
    regression_defaults = SharedRVM.regression_defaults

    def solve(self, support: Support) -> KernelHead:
        if support.ways is None:
            # `regress` has put the fitted kernel in its place.
            return super().solve(support)  # type: ignore[safe-super]
        return self._classify(Task.of(support))

    def regress(self, support: Support) -> KernelHead:
        settings = self.settings
        return regress(support, super().regress, settings.metric_noise, settings.plain_share)

    def working_values(self, items: int, ways: int | None, width: int) -> int:
        """Each kept item has a weight for every feature and likeness, and a logit for each item."""
        if ways is None:
            return 0
        kept = min(items, self.settings.max_vectors or _usual_budget(ways))
        return _VALUES_A_WEIGHT * kept * (width + 2 * kept + items)

    @abstractmethod
    def _classify(self, task: Task) -> KernelHead:
        """Choose the items to keep, and return their `_vote`."""

    def _vote(self, task: Task, index: Tensor) -> KernelHead:
        return fit_vote(task, index, self.settings.metric_noise, self.settings.plain_share)


class AdaptedRVM(Adapted, SharedRVM):
    """An RVM chooses a few representative examples, which vote in a metric fitted to the task.

    It is registered as `rvm-adapted`. A varied class keeps more examples than a uniform one. The
    classes share `max_vectors`, by default five each and at least 25, and every class keeps one if
    that is enough. All the labels shape the metric, not only those of the kept examples.
    """

    @dataclass(frozen=True)
    class Settings(_MetricSettings, SharedRVM.Settings):
        noise: PositiveOrAuto | None = None
        """The noise of the RVM that selects: 0.16 for classes, and "auto" in regression. A lower
        one keeps more examples."""
        price: NonNegativeFloat | None = None
        """The nats of evidence that a further example of a class must earn; 0 for classes."""

    has_own_budget = True
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {"metric_noise": (None, 1.0, 10.0)}
    search_space: ClassVar[Mapping[str, Any]] = {
        "noise": {"loguniform": [0.03, 1.0]},
        "metric_noise": {"loguniform": [0.03, 10.0]},
        "plain_share": {"uniform": [0.0, 0.5]},
    }

    def starting_from(self, warm_start: Any) -> Self:
        """Return this strategy as it is, since its searches are too short to gain from a start."""
        return self

    def held_out_loss(self, points: Tensor, labels: Tensor, ways: int) -> Tensor:
        """Fit this head, and return its leave-one-out cross-entropy, to train an encoder on.

        The gradient passes through the fitted metric. It holds the view, the choice of kept items
        and the blend fixed.

        Args:
            points: `(tasks, n, d)`, the items as the encoder's kernel compares them.
            labels: `(tasks, n)`, from 0.
            ways: the number of classes.

        Returns:
            A scalar, the mean over tasks and classes.
        """
        kernel = Linear(0).to(points.device).requires_grad_(False)
        support = Support(kernel, points.detach(), code_targets(labels, ways), ways)
        task = Task.of(support)
        index = positions_of(self._representatives(task).chosen)
        with_gradients = replace(task.examples, points=task.view.points(kernel, points))
        task = replace(task, examples=with_gradients)
        return held_out_loss(task, index, self.settings.metric_noise)

    def _classify(self, task: Task) -> KernelHead:
        found = self._representatives(task)
        head = self._vote(task, positions_of(found.chosen))
        return replace(head, backend=found.search.backend, warm_start=found.search)

    def _representatives(self, task: Task) -> Selection:
        ways = task.examples.ways
        eligible = task.eligibility(*self._steering or ())
        pins = int(eligible.pinned.sum(1).max())
        budget = self.settings.max_vectors or max(_usual_budget(ways), pins + ways)
        most_a_class = max(_MOST_A_CLASS, math.ceil(budget / ways), pins)
        found = select_representatives(task, eligible, self._select, most_a_class, budget)
        if self.settings.price and found.chosen.shape[1] > ways:
            # If no example of any class earns the price, none is kept. At one shot an example has
            # no classmate to explain, and is spared that test.
            earned = found.search.kept.view(len(found.chosen), -1).any(1, keepdim=True)
            return replace(found, chosen=found.chosen & earned)
        return found

    def _select(self, design: Tensor, targets: Tensor, keep: Tensor, **options: Any) -> rvm.Fit:
        settings = self.settings
        scale = targets.shape[2] / _PRICED_OUTPUTS
        return rvm.solve(
            design,
            targets,
            shared=True,
            keep=keep if keep.any() else None,  # The fastest solver on a GPU takes no pins.
            noise=settings.noise or _SELECTION_NOISE,
            learn_noise=settings.learn_noise,
            price=(settings.price or 0) * scale,
            tol=settings.tol * scale,
            max_iter=settings.max_iter,
            backend=settings.backend,
            **options,
        )


class AdaptedKMedoids(Adapted, KMedoids):
    """Each class's medoids, which vote as the examples of `rvm-adapted` do."""

    @dataclass(frozen=True)
    class Settings(_MetricSettings, KMedoids.Settings):
        pass

    tuning_grid = AdaptedRVM.tuning_grid

    def _classify(self, task: Task) -> KernelHead:
        points = task.examples.points
        in_view = replace(task.support, kernel=Linear(0).to(points.device), features=points)
        return self._vote(task, self.choose(in_view))


class AdaptedSGPR(Adapted, SGPR):
    """A sparse GP's inducing points, which vote as the examples of `rvm-adapted` do."""

    @dataclass(frozen=True)
    class Settings(_MetricSettings, SGPR.Settings):
        pass

    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {
        **SGPR.tuning_grid,
        **AdaptedRVM.tuning_grid,
    }

    def _classify(self, task: Task) -> KernelHead:
        examples = task.examples
        targets = task.support.targets
        budget = self.settings.max_vectors
        # A class can be answered only if it has a voter, so each first gets its most typical item.
        chosen = most_typical(examples, task.eligibility().allowed)
        if budget > examples.ways:
            matrix = rbf(examples.points, examples.points, task.view.sharpness)
            if task.support.weights is not None:
                present = task.support.weights > 0
                matrix = matrix * present[:, None] * present[..., None]
            centred = targets - targets.mean(1, keepdim=True)
            further = inducing_points(matrix, centred, self.settings.noise, budget - examples.ways)
            chosen = chosen | task.support.marking(further)[..., 0]
        return self._vote(task, positions_of(chosen)[:, :budget])
