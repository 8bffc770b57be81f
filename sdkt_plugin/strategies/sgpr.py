"""Sparse variational regression (Titsias, 2009), with inducing points among the support items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.support import Support
from sdkt_plugin.base.settings import PositiveInt, PositiveOrAuto
from sdkt_plugin.rvm.design import take_rows, weighted_mean
from sdkt_plugin.rvm.ridge import positive_definite_solve
from sdkt_plugin.strategies.gp import ExactGP

# An item whose variance the chosen ones explain up to this share would only add rounding error.
_EXPLAINED = 1e-7


class SGPR(ExactGP):
    """A sparse Gaussian process, whose inducing points are chosen among the support items.

    Points are added one at a time, each the one that raises Titsias's lower bound on the evidence
    most. The weights are fitted to the labels of all items.
    """

    @dataclass(frozen=True)
    class Settings(ExactGP.Settings):
        centre: bool = True
        noise: PositiveOrAuto = 0.3
        """The noise variance. In regression the default is "auto", which fits it to each task."""
        max_vectors: PositiveInt = 15
        """The number of inducing points."""

    takes_weights = True
    uses_prior_mean = True
    regression_defaults = ExactGP.regression_defaults
    tuning_grid: ClassVar[Mapping[str, Sequence[Any]]] = {"noise": (0.3, 0.1, 1.0)}

    def solve(self, support: Support) -> KernelHead:
        targets = support.targets
        matrix = support.matrix
        centred = targets
        if self.settings.intercept:
            centred = targets - weighted_mean(targets, support.weights)
        if support.weights is not None:
            root = support.weights.sqrt()[..., None]
            matrix = root * matrix * root.mT
            centred = root * centred
        index = inducing_points(matrix, centred, self.settings.noise, self.settings.max_vectors)
        columns = support.columns(index)
        present = index >= 0
        positions = index.clamp_min(0)
        inducing = take_rows(take_rows(support.matrix, positions).mT, positions)
        inducing = inducing * present[..., None] * present[:, None] + torch.diag_embed(~present)
        # With projection = Kmm^-1 Kmn, this is the exact GP on Knm Kmm^-1 Kmn.
        projection = positive_definite_solve(torch.linalg.cholesky(inducing), columns.mT)
        precision = self._precision(columns @ projection, support.weights)
        weights, intercept = self._regress(precision, targets)
        uncertainty = self._uncertainty(projection @ precision @ projection.mT, intercept)
        return support.head(index, projection @ weights, intercept, uncertainty)


def inducing_points(matrix: Tensor, targets: Tensor, noise: float, budget: int) -> Tensor:
    """Choose inducing points greedily, and return their positions `(tasks, m)`, padded with -1.

    A new point adds `v v'` to `C = Knm Kmm^-1 Kmn + noise I`, where `v` is its column of the
    unexplained covariance, scaled as in a Cholesky step. With `s = v' C^-1 v` and `q = v' C^-1 y`,
    twice the bound gains `q^2 / (1 + s) - log(1 + s) + v'v / noise` for each head.
    """
    tasks = torch.arange(len(matrix), device=matrix.device)
    floor = _EXPLAINED * matrix.diagonal(dim1=1, dim2=2).amax(1, keepdim=True)
    unexplained = matrix.clone()
    solved = matrix / noise  # C^-1 times `unexplained`
    chosen = []
    for _ in range(min(budget, matrix.shape[1])):
        variance = unexplained.diagonal(dim1=1, dim2=2)
        eligible = variance > floor
        inverse = torch.where(eligible, 1 / variance, 0)
        s = torch.linalg.vecdot(unexplained, solved, dim=1) * inverse
        q_squared = (targets.mT @ solved).square().mean(1) * inverse
        trace = unexplained.norm(dim=2).square() * inverse / noise
        gain = q_squared / (1 + s) - s.log1p() + trace
        best = gain.masked_fill(~eligible, -torch.inf).argmax(1)
        chosen.append(torch.where(eligible.any(1), best, -1))

        scale = inverse[tasks, best, None, None].sqrt()
        v = unexplained[tasks, :, best, None] * scale
        u = solved[tasks, :, best, None] * scale
        unexplained.baddbmm_(v, v.mT, alpha=-1)
        solved.baddbmm_(u, v.mT + u.mT @ unexplained / (1 + u.mT @ v), alpha=-1)
    return torch.stack(chosen, dim=1)
