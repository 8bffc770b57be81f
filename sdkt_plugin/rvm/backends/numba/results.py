"""Writing a finished model into the fields of a `Fit`, and computing its compact posterior."""

import math
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sdkt_plugin.rvm.backends.numba.gram import Gram
from sdkt_plugin.rvm.backends.numba.jit import allocating, entry_point
from sdkt_plugin.rvm.backends.numba.model import Model, factorise
from sdkt_plugin.rvm.backends.numba.threads import in_blocks
from sdkt_plugin.rvm.fit import Fit, Posterior


class Results(NamedTuple):
    """The per-task fields of a `Fit`, in its order. Threads fill disjoint tasks."""

    alpha: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    intercept: np.ndarray
    log_evidence: np.ndarray
    converged: np.ndarray
    steps: np.ndarray
    centre: np.ndarray


@allocating
def write_results(
    model: Model,
    gram: Gram,
    design: np.ndarray,
    targets: np.ndarray,
    noise: float,
    volume: float,
    results: Results,
    task: int,
    first: int,
) -> np.ndarray:
    """Record a finished model. Returns Sigma for the unscaled columns, in ascending order."""
    size, weights = model.size[0], model.slot_scratch
    kept, found = np.empty(size, np.int64), 0
    for column in range(len(model.slot_of)):
        if model.slot_of[column] >= 0:
            kept[found], found = column, found + 1
    covariance = np.empty((size, size))
    factorise(model, gram)
    for k, column in enumerate(kept):
        slot = model.slot_of[column]
        for other in range(k + 1):
            entry = model.sigma[slot, model.slot_of[kept[other]]] * noise
            entry *= gram.scale[column] * gram.scale[kept[other]]
            covariance[k, other] = covariance[other, k] = entry
        volume -= np.log(model.cholesky[slot, slot] ** 2 * model.ridge[slot])
        if not 0 < covariance[k, k] < np.inf:
            volume = np.nan

    for output in range(first, first + len(model.pull)):
        results.alpha[task, :, output] = np.inf
        misfit, offset = 0.0, gram.offset[output]
        for k, column in enumerate(kept):
            slot, scale = model.slot_of[column], gram.scale[column]
            mean, ridge = model.mean[output - first, slot], model.ridge[slot]
            results.alpha[task, column, output] = ridge / (noise * scale**2)
            results.weights[task, column, output] = weights[k] = mean * scale
            offset -= weights[k] * gram.centre[column]
            misfit += ridge * mean**2
        # From the data, since the running residual is a difference that a close fit cancels.
        for i in range(len(design)):
            error = targets[i, output] - offset
            for k in range(size):
                error -= weights[k] * design[i, np.uint64(kept[k])]
            misfit += error**2
        results.intercept[task, output] = offset
        results.log_evidence[task, output] = -0.5 * (misfit / noise + volume)
    return covariance


_ARRAYS = (*Results._fields[:-1], "_centre", "_covariance")
_COMPACTED = itemgetter("alpha", "weights", "_centre", "noise")


class NumbaFit(Fit):
    """A fit on the CPU, whose arrays become tensors when they are read.

    Wrapping them all, and making the posterior in torch, would cost several times a small search.
    """

    @classmethod
    def of(cls, results: Results, covariance: np.ndarray, intercept_share: float) -> Self:
        fit, arrays = object.__new__(cls), dict(zip(_ARRAYS, (*results, covariance), strict=True))
        vars(fit).update(backend="numba", _intercept_share=intercept_share, _arrays=arrays)
        return fit

    def __getattr__(self, name: str) -> Any:
        if name not in _ARRAYS:
            raise AttributeError(name)
        return vars(self).setdefault(name, torch.from_numpy(self._arrays[name]))

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        """The fields as arrays. `of` sets them, so only a copy by `replace` computes them here."""
        return {name: vars(self)[name].numpy(force=True) for name in _ARRAYS}

    def _is_finite(self) -> bool:
        return math.isfinite(sum(self._arrays["log_evidence"].ravel().tolist()))

    @cached_property
    def posterior(self) -> Posterior:
        alpha, own = self._arrays["alpha"], self._arrays["_covariance"]
        tasks, groups, _, width = own.shape
        index, weights, centre, base_variance = _compact(
            *_COMPACTED(self._arrays), groups, self._intercept_share
        )
        size = index.shape[1]
        covariance = own
        if groups > 1 or width != size:
            # It is mostly zeros, which NumPy gets from the system at less cost than Numba does.
            covariance = np.zeros((tasks, groups, size, size))
            in_blocks(partial(_spread, own, alpha, index, covariance), tasks, covariance.size)
        return Posterior(
            *map(torch.from_numpy, (index, weights, covariance, centre, base_variance))
        )


@entry_point
def _compact(
    alpha: np.ndarray,
    all_weights: np.ndarray,
    all_centres: np.ndarray,
    noise: np.ndarray,
    groups: int,
    intercept_share: float,
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Fit.posterior` but its covariance, over the columns that are kept."""
    tasks, columns, outputs = alpha.shape
    union, sizes, size = np.empty((tasks, columns), np.int64), np.zeros(tasks, np.int64), 1
    for task in range(tasks):
        for column in range(columns):
            kept = False
            for group in range(groups):
                kept |= alpha[task, column, group] != np.inf
            union[task, sizes[task]] = column
            sizes[task] += kept
        size = max(size, sizes[task])

    index, weights = np.empty((tasks, size), np.int64), np.zeros((tasks, size, outputs))
    centre, base_variance = np.zeros((tasks, size)), np.empty((tasks, outputs))
    for task in range(tasks):
        index[task] = -1
        for output in range(outputs):
            base_variance[task, output] = noise[task, output] * (1 + intercept_share)
        for k in range(sizes[task]):
            column = union[task, k]
            index[task, k], centre[task, k] = column, all_centres[task, column]
            for output in range(outputs):
                weights[task, k, output] = all_weights[task, column, output]
    return index, weights, centre, base_variance


@entry_point
def _spread(
    own: np.ndarray,
    alpha: np.ndarray,
    index: np.ndarray,
    covariance: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Copy each group's ``own`` covariance to the places of its columns within ``index``."""
    place = np.empty(index.shape[1], np.uint64)
    for task in range(start, stop):
        for group in range(own.shape[1]):
            count = 0
            for k, column in enumerate(index[task]):
                place[count] = k
                count += column >= 0 and alpha[task, column, group] != np.inf
            for k in range(count):
                source, row = own[task, group, k], covariance[task, group, place[k]]
                for other in range(count):
                    row[place[other]] = source[other]
