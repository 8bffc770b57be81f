"""A group lasso over kernel columns."""

import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from sdkt_plugin.api.support import Support, positions_of
from sdkt_plugin.strategies.subsets import SubsetStrategy

_PATH_STEP = 0.75


class GroupLasso(SubsetStrategy):
    """Keeps the items that a group lasso selects for all classes, and refits their weights."""

    @dataclass(frozen=True)
    class Settings(SubsetStrategy.Settings):
        penalty: Annotated[float, Field(gt=0, lt=1)] = 0.01
        """The weakest penalty tried, as a share of the one that keeps nothing."""

    def choose(self, support: Support) -> Tensor:
        weights = torch.ones_like(support.labels) if support.weights is None else support.weights
        present = (weights > 0).cpu().numpy()
        matrices = support.matrix.cpu().numpy()
        targets = support.targets.cpu().numpy()
        chosen = np.zeros_like(present)
        for task, own in enumerate(present):
            chosen[task, own] = self._follow_path(matrices[task][own][:, own], targets[task][own])
        return positions_of(torch.from_numpy(chosen).to(support.targets.device))

    def _follow_path(self, matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Weaken the penalty until the budget is full, and mark the heaviest columns."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import lasso_path

        columns = matrix - matrix.mean(0)
        targets = targets - targets.mean(0)
        norms = np.linalg.norm(columns, axis=0)
        columns = np.divide(columns, norms, out=np.zeros_like(columns), where=norms > 1e-10)
        pull = np.linalg.norm(columns.T @ targets, axis=1)
        # Coordinate descent stops early, so its column order must not be the support's own.
        order = np.argsort(-pull, kind="stable")
        columns = np.asfortranarray(columns[:, order])
        targets = np.asfortranarray(targets)

        weights = np.zeros((targets.shape[1], len(order)), order="F")
        budget = self.settings.max_vectors
        share = 1.0
        while pull.any() and share > self.settings.penalty and weights.any(0).sum() < budget:
            share = max(share * _PATH_STEP, self.settings.penalty)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                path = lasso_path(
                    columns,
                    targets,
                    alphas=[share * pull.max() / len(targets)],
                    coef_init=weights,
                    precompute=False,
                    tol=1e-3,
                )
            weights = path[1][..., 0]

        size = np.linalg.norm(weights, axis=0)
        heaviest = np.argsort(-size, kind="stable")[: min(budget, np.count_nonzero(size))]
        return np.isin(np.arange(len(order)), order[heaviest])
