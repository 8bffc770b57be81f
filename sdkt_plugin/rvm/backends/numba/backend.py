"""The CPU back end: whole tasks run in compiled code, on as many threads as torch uses.

The threads are Python's own and live for one call. Numba's thread pool would bring a second OpenMP
runtime into torch's process, and would not survive the fork of a DataLoader worker.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from sdkt_plugin.rvm import checks
from sdkt_plugin.rvm.backends.backend import Backend
from sdkt_plugin.rvm.backends.chunks import in_chunks
from sdkt_plugin.rvm.backends.numba.gram import Gram, load_task, new_gram
from sdkt_plugin.rvm.backends.numba.jit import allocating, entry_point
from sdkt_plugin.rvm.backends.numba.model import Model, clear, new_model
from sdkt_plugin.rvm.backends.numba.search import search
from sdkt_plugin.rvm.design import formed
from sdkt_plugin.rvm.fit import Fit
from sdkt_plugin.rvm.problem import MIN_RIDGE, Regressions, Settings, TooLargeError

MAX_MODEL_SIZE = 4096
# The most entries in a thread's Gram cache. Only the rows that are used take up memory.
MAX_CACHE_ENTRIES = 2**27
MIN_CACHED_ROWS = 64
# Tasks differ in cost, so each thread takes several blocks of them.
BLOCKS_A_THREAD = 12
# Starting threads costs about as much as solving a design of this many entries.
MIN_THREADED_ENTRIES = 50_000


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


class NumbaBackend(Backend):
    def run(self, problem: Regressions, settings: Settings) -> Fit:
        if isinstance(problem.design, torch.Tensor) and _reads_in_place(problem.design):
            checks.require_room(*problem.design.shape[1:], "a design")
            return _solve(problem, settings)
        return in_chunks(_solve, problem, settings)


def _reads_in_place(design: torch.Tensor) -> bool:
    """Whether `_solve` needs no copy of the design, and so no chunks."""
    native = design.dtype in (torch.float32, torch.float64)
    return native and design.is_cpu and design.is_contiguous()


def _solve(problem: Regressions, settings: Settings) -> Fit:
    matrix = formed(problem.design)
    device, (tasks, rows, columns) = matrix.device, matrix.shape
    outputs = problem.targets.shape[2]
    exact = matrix if matrix.dtype == torch.float32 else matrix.double()
    design = np.ascontiguousarray(exact.numpy(force=True))
    targets = np.ascontiguousarray(problem.targets.double().numpy(force=True))
    results = Results(
        alpha=np.full((tasks, columns, outputs), np.inf),
        weights=np.zeros((tasks, columns, outputs)),
        noise=np.full((tasks, outputs), settings.noise),
        intercept=np.zeros((tasks, outputs)),
        log_evidence=np.full((tasks, outputs), np.nan),
        converged=np.zeros((tasks, outputs), np.bool_),
        steps=np.zeros((tasks, outputs), np.int64),
        centre=np.zeros((tasks, columns)),
    )
    cached_rows = min(columns, max(MAX_CACHE_ENTRIES // columns, MIN_CACHED_ROWS))
    # A column on trial needs a row of the cache beside those of the kept ones.
    slots = min(settings.budget, cached_rows - (cached_rows < columns), MAX_MODEL_SIZE)
    keep, forbid = (
        np.zeros((tasks, columns), np.bool_) if mask is None else mask.numpy(force=True).copy()
        for mask in (problem.keep, problem.forbid)
    )
    if problem.start is not None:  # The search reads its start from where it writes its result.
        results.alpha[:] = problem.start.alpha.mT.numpy(force=True)
        results.noise[:] = problem.start.noise.numpy(force=True)
    if ((results.alpha < np.inf) | keep[..., None]).sum(1).max() > slots:
        raise TooLargeError
    shape = (keep, forbid, problem.intercept, problem.observations, cached_rows, slots)

    def solve_block(start: int, stop: int) -> np.ndarray:
        return _solve_tasks(design, targets, *shape, settings, results, start, stop)

    threads = min(torch.get_num_threads(), tasks) if design.size >= MIN_THREADED_ENTRIES else 1
    if threads == 1:
        covariance = solve_block(0, tasks)
    else:
        blocks = min(tasks, threads * BLOCKS_A_THREAD)
        edges = [tasks * block // blocks for block in range(blocks + 1)]
        with ThreadPoolExecutor(threads) as pool:
            covariance = _stack(list(pool.map(solve_block, edges, edges[1:])))

    alpha, weights, noise, offset, evidence, converged, steps, centre, sigma = (
        torch.from_numpy(array).to(device) for array in (*results, covariance)
    )
    share = problem.intercept / rows
    return Fit(
        alpha, weights, noise, offset, evidence, converged, steps, "numba", centre, sigma, share
    )


def _stack(blocks: list[np.ndarray]) -> np.ndarray:
    width = max(block.shape[3] for block in blocks)
    stacked = np.zeros((sum(map(len, blocks)), blocks[0].shape[1], width, width))
    start = 0
    for block in blocks:
        stacked[start : start + len(block), :, : block.shape[3], : block.shape[3]] = block
        start += len(block)
    return stacked


@entry_point
def _solve_tasks(
    design: np.ndarray,
    targets: np.ndarray,
    keep: np.ndarray,
    forbid: np.ndarray,
    intercept: bool,
    observations: int,
    cached_rows: int,
    slots: int,
    settings: Settings,
    results: Results,
    start: int,
    stop: int,
) -> np.ndarray:
    """Fill ``results`` for a range of tasks, and return their covariances, padded with zeros."""
    rows, columns, outputs = design.shape[1], design.shape[2], targets.shape[2]
    together = outputs if settings.shared else 1
    gram, model = new_gram(rows, columns, outputs, cached_rows), new_model(columns, together, slots)
    found, width = [], 1
    for task in range(start, stop):
        if not load_task(gram, design[task], targets[task], intercept):
            continue
        for j in range(columns):
            results.centre[task, j] = gram.centre[j]
        for first in range(0, outputs, together):
            clear(model, gram, first, keep[task], forbid[task])
            alpha, noise = results.alpha[task, :, first], results.noise[task, first]
            noise, converged, steps = search(
                model, gram, design[task], alpha, noise, observations, settings
            )
            volume = observations * np.log(2 * np.pi * noise) + intercept * np.log(rows)
            covariance = _write_posterior(model, gram, noise, volume, results, task, first)
            for output in range(first, first + together):
                results.noise[task, output], results.steps[task, output] = noise, steps
                results.converged[task, output] = converged
            found.append((task - start, first // together, covariance))
            width = max(width, len(covariance))

    padded = np.zeros((stop - start, outputs // together, width, width))
    for task, group, covariance in found:
        for k in range(len(covariance)):
            for other in range(len(covariance)):
                padded[task, group, k, other] = covariance[k, other]
    return padded


@allocating
def _write_posterior(
    model: Model, gram: Gram, noise: float, volume: float, results: Results, task: int, first: int
) -> np.ndarray:
    """Solve Eq. 6 afresh, free of the updates' rounding. Returns Sigma for the unscaled columns."""
    size = model.size[0]
    kept, found = np.empty(size, np.int64), 0
    for column in range(len(model.slot_of)):
        if model.slot_of[column] >= 0:
            kept[found], found = column, found + 1
    root = _inverse_root(model, gram, kept)
    for k in range(size):
        volume -= np.log(root[k, k] ** 2 * model.ridge[model.slot_of[kept[k]]])

    for output in range(first, first + len(model.pull)):
        residual, offset, mean = gram.energy[output], gram.offset[output], np.zeros(size)
        for k in range(size):
            white = 0.0
            for other in range(k + 1):
                white += root[k, other] * gram.overlap[output, kept[other]]
            for other in range(k + 1):
                mean[other] += white * root[k, other]
            residual -= white**2
        results.alpha[task, :, output] = np.inf
        for k, column in enumerate(kept):
            scale, ridge = gram.scale[column], model.ridge[model.slot_of[column]]
            results.alpha[task, column, output] = ridge / (noise * scale**2)
            results.weights[task, column, output] = mean[k] * scale
            offset -= mean[k] * scale * gram.centre[column]
        results.intercept[task, output] = offset
        results.log_evidence[task, output] = -0.5 * (max(residual, 0.0) / noise + volume)

    covariance = np.zeros((size, size))
    for k in range(size):
        for term in range(k, size):
            weight = root[term, k]
            for other in range(k + 1):
                covariance[k, other] += weight * root[term, other]
        for other in range(k + 1):
            covariance[k, other] *= noise * gram.scale[kept[k]] * gram.scale[kept[other]]
            covariance[other, k] = covariance[k, other]
    return covariance


@allocating
def _inverse_root(model: Model, gram: Gram, kept: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor of ``G + diag(ridge)`` over the ``kept`` columns."""
    size = len(kept)
    lower, root = np.empty((size, size)), np.zeros((size, size))
    for k in range(size):
        slot = model.slot_of[kept[k]]
        for other in range(k + 1):
            entry = gram.rows[model.row[slot], kept[other]]
            for term in range(other):
                entry -= lower[k, term] * lower[other, term]
            if other < k:
                lower[k, other] = entry * root[other, other]
            else:
                root[k, k] = 1 / np.sqrt(max(entry + model.ridge[slot], MIN_RIDGE))
        for term in range(k):
            weight = lower[k, term] * root[k, k]
            for other in range(term + 1):
                root[k, other] -= weight * root[term, other]
    return root
