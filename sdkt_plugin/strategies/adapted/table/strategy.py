"""The strategy that `sdkt fit` takes for `rvm-adapted`, if the features are a table's columns."""

from dataclasses import replace
from typing import Any

from gpytorch.kernels import Kernel
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.support import Support
from sdkt_plugin.kernels import squared_distances
from sdkt_plugin.strategies.adapted.examples import FEW_A_CLASS
from sdkt_plugin.strategies.adapted.regression import standard_sample
from sdkt_plugin.strategies.adapted.strategies import AdaptedRVM
from sdkt_plugin.strategies.adapted.table.relevance import matern
from sdkt_plugin.strategies.adapted.table.view import TableView, fit_table_view
from sdkt_plugin.strategies.adapted.table.vote import fit_table_vote
from sdkt_plugin.strategies.adapted.task import Task
from sdkt_plugin.strategies.adapted.view import View
from sdkt_plugin.strategies.relevance import SharedRVM

# A few kept rows cannot fill a table with a sharper kernel, and a smoother one adds no curve.
_SHARPNESSES_OF_A_VOTE = (0.25, 8.0)


class TableKernel(Kernel):
    """The kernel of `fit_relevance`, between the points of a table's view.

    Args:
        view: the map from features to points, and the factor on their distances and products.
        linear_share: the factor on the dot product.
    """

    def __init__(self, view: TableView, linear_share: float) -> None:
        super().__init__()
        self.view = view
        self.linear_share = linear_share
        self.training = False

    @property
    def task_values(self) -> int:
        return self.view.stored_values + 1

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        rows, columns = (self.view.points(None, x) * self.view.sharpness.sqrt() for x in (x1, x2))
        if diag:
            return 1 + self.linear_share * rows.square().sum(2)
        return matern(squared_distances(rows, columns)) + self.linear_share * rows @ columns.mT


class TableRVM(AdaptedRVM):
    """`rvm-adapted` for one table, of whose columns a few may matter much and the others little.

    It fits each column's scale by evidence, where `AdaptedRVM` chooses among a few views. With ten
    rows a class or fewer, or if `metric_noise` or `plain_share` is set, it does as `AdaptedRVM`.
    """

    takes_weights = True
    regression_defaults = AdaptedRVM.regression_defaults

    def solve(self, support: Support) -> KernelHead:
        if support.ways is None or not self._weighs_columns(support):
            return super().solve(support)
        return self._classify(Task.of(support, _view_for_classes))

    def regress(self, support: Support) -> KernelHead:
        if not self._weighs_columns(support):
            return super().regress(support)
        sample = standard_sample(support)
        assert sample.weights is not None
        kernel = TableKernel(*fit_table_view(sample, sample.weights))
        return SharedRVM.regress(self, replace(support, kernel=kernel))

    def _weighs_columns(self, support: Support) -> bool:
        tasks, rows, _ = support.features.shape
        has_own_metric = (self.settings.metric_noise, self.settings.plain_share) != (None, None)
        return tasks == 1 and rows > FEW_A_CLASS * (support.ways or 1) and not has_own_metric

    def _vote(self, task: Task, index: Tensor) -> KernelHead:
        if isinstance(task.view, TableView) and (index >= 0).all():
            return fit_table_vote(task, index)
        return super()._vote(task, index)


def _view_for_classes(support: Support, weights: Tensor, **_: Any) -> tuple[View, Tensor]:
    """Do for a table what `choose_view` does. Its boundaries may always curve."""
    view, _share = fit_table_view(support, weights)
    return replace(view, sharpness=view.sharpness.clamp(*_SHARPNESSES_OF_A_VOTE)), ~view.own
