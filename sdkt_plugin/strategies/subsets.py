"""Strategies that pick their vectors first, then fit the weights on all the labels."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin import rvm
from sdkt_plugin.api.kernel_head import KernelHead
from sdkt_plugin.api.regression_head import RegressionHead
from sdkt_plugin.api.strategy import KernelStrategy
from sdkt_plugin.api.support import Support
from sdkt_plugin.base.settings import NonNegativeInt, PositiveFloat, PositiveInt
from sdkt_plugin.rvm.design import pieces, weighted_mean
from sdkt_plugin.rvm.weighted import fit_weighted
from sdkt_plugin.strategies import nystrom
from sdkt_plugin.strategies.regression import RegressingStrategy, Task, with_held_out_band

_MIN_NOISE = 1e-6


class SubsetStrategy(RegressingStrategy):
    """A strategy that first chooses support vectors, and then fits their weights to all labels.

    A subclass defines `choose`. The fit is a Bayesian ridge regression on the chosen columns of the
    kernel matrix.

    Its prior precision and noise maximise the evidence, as an RVM's do, so two such strategies
    differ from each other and from the RVM in the choice of vectors alone.
    """

    @dataclass(frozen=True)
    class Settings(KernelStrategy.Settings):
        centre: bool = True
        max_vectors: PositiveInt = 15
        """The most support vectors to choose."""
        refit_noise: PositiveFloat | None = field(default=None, kw_only=True)
        """Fit the weights of classes under the Gaussian process's prior with this noise variance,
        as an RVM does with `refit`."""

    uses_prior_mean = True
    search_space: ClassVar[Mapping[str, Any]] = {"max_vectors": {"choice": [5, 10, 15, 25, 50]}}

    @abstractmethod
    def choose(self, support: Support) -> Tensor:
        """Choose the support vectors of each task in a `support`.

        Returns:
            Their positions in the support set, `(tasks, m)`, padded with -1.
        """

    def solve(self, support: Support) -> KernelHead:
        index = self.choose(support)
        if self.settings.refit_noise and support.ways:
            noise = torch.full_like(support.targets[:, 0, :1], self.settings.refit_noise)
            return nystrom.refit(support, index, noise, intercept=True)
        columns = support.columns(index)
        alpha, noise = _ridge_by_evidence(columns, support.targets, support.weights)
        weigh = partial(rvm.fit_weights, alpha=alpha, noise=noise)
        fit = fit_weighted(weigh, columns, support.targets, support.weights, intercept=True)
        return support.head_on(index, fit)

    def solve_task(self, task: Task) -> RegressionHead:
        return with_held_out_band(task, self.solve(task.support))


class RandomSubset(SubsetStrategy):
    """Keeps support items that are drawn at random, evenly from the classes."""

    @dataclass(frozen=True)
    class Settings(SubsetStrategy.Settings):
        subset_seed: NonNegativeInt = 0

    exemptions: ClassVar[Mapping[str, str]] = {"support-order": "the subset is drawn by position"}

    def choose(self, support: Support) -> Tensor:
        classes = support.labels
        draw = np.random.RandomState(self.settings.subset_seed).permutation(classes.shape[1])
        shuffled = torch.from_numpy(draw).to(classes.device)
        members = torch.nn.functional.one_hot(classes[:, shuffled])
        turn = (members.cumsum(1) * members).sum(-1)
        return shuffled[turn.argsort(dim=1, stable=True)[:, : self.settings.max_vectors]]


class KMedoids(SubsetStrategy):
    """Keeps the medoids of each class under the kernel's distance, found as in PAM."""

    def choose(self, support: Support) -> Tensor:
        diagonal = support.matrix.diagonal(dim1=1, dim2=2)
        distance = (diagonal[:, None] + diagonal[..., None] - 2 * support.matrix).clamp_min(0)
        classes = support.labels
        # Other classes are further than anything, so every class gets a medoid if it can.
        far = distance.amax((1, 2), keepdim=True) * distance.shape[1] + 1
        distance = torch.where(classes[:, None] == classes[..., None], distance, far)
        budget = min(self.settings.max_vectors, distance.shape[1])
        weights = torch.ones_like(classes) if support.weights is None else support.weights
        index = np.full((len(classes), budget), -1)
        distances = distance.cpu().numpy()
        for task, present in enumerate((weights > 0).cpu().numpy()):
            own = np.flatnonzero(present)
            medoids = _medoids(distances[task][np.ix_(own, own)], min(budget, len(own)))
            index[task, : len(medoids)] = own[medoids]
        return torch.from_numpy(index).to(distance.device)


def _medoids(distance: np.ndarray, budget: int) -> list[int]:
    def best_addition(others: list[int]) -> tuple[int, np.ndarray]:
        nearest = distance[others].min(0, initial=np.inf)
        cost = np.minimum(distance, nearest).sum(1)
        cost[others] = np.inf
        # Two members of a pair tie exactly; the more central one wins whatever their order.
        tied = np.flatnonzero(cost <= cost.min() * (1 + 1e-9))
        return int(tied[centrality[tied].argmin()]), cost

    centrality = distance.sum(1)
    medoids: list[int] = []
    for _ in range(budget):
        medoids.append(best_addition(medoids)[0])
    improved = True
    while improved:
        improved = False
        for slot, current in enumerate(medoids):
            better, cost = best_addition(medoids[:slot] + medoids[slot + 1 :])
            if cost[better] < cost[current] * (1 - 1e-9):
                medoids[slot] = better
                improved = True
    return medoids


def _ridge_by_evidence(
    columns: Tensor, targets: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Fit one prior precision for all unit columns, and the noise, by their evidence.

    Returns:
        Alpha `(tasks, m, 1)` for the columns as they are, and the noise `(tasks, 1)`.
    """
    weights = torch.ones_like(targets[..., 0]) if weights is None else weights
    columns = (columns - weighted_mean(columns, weights)) * weights.sqrt()[..., None]
    targets = (targets - weighted_mean(targets, weights)) * weights.sqrt()[..., None]
    observations = ((weights > 0).sum(1, keepdim=True) - 1).clamp_min(1)
    norms = columns.norm(dim=1, keepdim=True)
    norms = torch.where(norms > 1e-10, norms, 1)
    unit = columns / norms
    gram = unit.mT @ unit
    overlap = unit.mT @ targets

    # Given the ratio of the weights' prior variance to the noise, the best noise is closed-form.
    ratios = torch.logspace(-2, 8, 41, dtype=columns.dtype, device=columns.device)
    groups = pieces(len(ratios), max(gram.numel(), overlap.numel()))
    terms = [_evidence_terms(gram, overlap, ratios[group]) for group in groups]
    explained, log_det = (torch.cat(parts, dim=1) for parts in zip(*terms, strict=True))
    total = targets.square().sum(1).mean(-1, keepdim=True)
    noises = ((total - explained) / observations).clamp_min(_MIN_NOISE)
    best = (observations * noises.log() + log_det).argmin(1, keepdim=True)
    noise = noises.gather(1, best)
    return norms.mT.square() / (ratios[best] * noise)[..., None], noise


def _evidence_terms(gram: Tensor, overlap: Tensor, ratios: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the two terms of a ridge regression's evidence, at several prior-to-noise ratios.

    One singular value decomposition would serve all ratios, but a GPU computes those a task at a
    time. It computes Cholesky factors side by side.

    Args:
        gram: `(tasks, m, m)`, the columns' inner products, `G`.
        overlap: `(tasks, m, heads)`, their inner products with the targets, `b`.
        ratios: `(ratios,)`.

    Returns:
        With `A = I + ratio * G`, the explained sum of squares `ratio * b' A^-1 b` as a mean over
        the heads, and `log det A`. Each is `(tasks, ratios)`.
    """
    system = ratios[:, None, None] * gram[:, None]
    system.diagonal(dim1=2, dim2=3).add_(1)
    factor = torch.linalg.cholesky_ex(system).L
    whitened = torch.linalg.solve_triangular(factor, overlap[:, None], upper=False)
    explained = ratios * whitened.square().sum(2).mean(2)
    return explained, 2 * factor.diagonal(dim1=2, dim2=3).log().sum(2)
