"""The CPU back end, in which whole tasks run in compiled code."""

import numpy as np
import torch

from sdkt_plugin.rvm import checks
from sdkt_plugin.rvm.backends.backend import Backend
from sdkt_plugin.rvm.backends.chunks import in_chunks
from sdkt_plugin.rvm.backends.numba.gram import load_task, new_gram
from sdkt_plugin.rvm.backends.numba.jit import entry_point
from sdkt_plugin.rvm.backends.numba.model import new_model
from sdkt_plugin.rvm.backends.numba.results import NumbaFit, Results, write_results
from sdkt_plugin.rvm.backends.numba.search import search
from sdkt_plugin.rvm.backends.numba.threads import in_blocks
from sdkt_plugin.rvm.design import formed
from sdkt_plugin.rvm.fit import Fit
from sdkt_plugin.rvm.problem import Regressions, Settings, TooLargeError

MAX_MODEL_SIZE = 4096
# The most entries in a thread's Gram cache. Only the rows that are used take up memory.
MAX_CACHE_ENTRIES = 2**27
MIN_CACHED_ROWS = 64


class NumbaBackend(Backend):
    def run(self, problem: Regressions, settings: Settings) -> Fit:
        if isinstance(problem.design, torch.Tensor) and _reads_in_place(problem.design):
            _, rows, columns = problem.design.shape
            checks.require_room(rows, columns, "a design")
            return _solve(problem, settings)
        return in_chunks(_solve, problem, settings)


def _reads_in_place(design: torch.Tensor) -> bool:
    """Whether `_solve` needs no copy of the design, and so no chunks."""
    native = design.dtype in (torch.float32, torch.float64)
    return native and design.is_cpu and design.is_contiguous()


def _solve(problem: Regressions, settings: Settings) -> Fit:
    matrix = formed(problem.design)
    design = _array(matrix, torch.float64, torch.float32)
    targets = _array(problem.targets, torch.float64)
    (tasks, rows, columns), outputs = design.shape, targets.shape[2]
    results = Results(
        alpha=np.empty((tasks, columns, outputs)),
        weights=np.zeros((tasks, columns, outputs)),
        noise=np.empty((tasks, outputs)),
        intercept=np.zeros((tasks, outputs)),
        log_evidence=np.empty((tasks, outputs)),
        converged=np.zeros((tasks, outputs), np.bool_),
        steps=np.zeros((tasks, outputs), np.int64),
        centre=np.zeros((tasks, columns)),
    )
    cached_rows = min(columns, max(MAX_CACHE_ENTRIES // columns, MIN_CACHED_ROWS))
    # Beside the kept columns' rows, a cache that evicts needs one for a trial and its companion.
    slots = min(settings.budget, cached_rows - 2 * (cached_rows < columns), MAX_MODEL_SIZE)
    keep = forbid = np.zeros((tasks, columns), np.bool_)
    if problem.keep is not None:
        keep = problem.keep.numpy(force=True).copy()
    if problem.forbid is not None:
        forbid = problem.forbid.numpy(force=True).copy()
    if problem.start is None:  # The search reads its start from where it writes its result.
        results.alpha.fill(np.inf)
        results.noise.fill(settings.noise)
    else:
        results.alpha[:] = problem.start.alpha.mT.numpy(force=True)
        results.noise[:] = problem.start.noise.numpy(force=True)
    if problem.steered and ((results.alpha < np.inf) | keep[..., None]).sum(1).max() > slots:
        raise TooLargeError
    shape = (keep, forbid, problem.intercept, problem.observations, cached_rows, slots)

    def solve_block(start: int, stop: int) -> np.ndarray:
        # Numba finds the type of a plain tuple several times faster than that of a named one.
        return _solve_tasks(design, targets, *shape, (*settings,), (*results,), start, stop)

    covariance = _stack(in_blocks(solve_block, tasks, design.size))
    share = problem.intercept / rows
    if matrix.is_cpu:
        return NumbaFit.of(results, covariance, share)
    alpha, weights, noise, offset, evidence, converged, steps, centre, sigma = (
        torch.from_numpy(array).to(matrix.device) for array in (*results, covariance)
    )
    return Fit(
        alpha, weights, noise, offset, evidence, converged, steps, "numba", centre, sigma, share
    )


def _array(tensor: torch.Tensor, *dtypes: torch.dtype) -> np.ndarray:
    """Contiguous, and float64 unless it has one of ``dtypes``."""
    tensor = tensor if tensor.dtype in dtypes else tensor.double()
    return np.ascontiguousarray(tensor.numpy(force=True))


def _stack(blocks: list[np.ndarray]) -> np.ndarray:
    if len(blocks) == 1:
        return blocks[0]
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
    plain_settings: tuple,
    plain_results: tuple,
    start: int,
    stop: int,
) -> np.ndarray:
    """Fill the `Results` for a range of tasks, and return their covariances, padded with zeros."""
    settings, results = Settings(*plain_settings), Results(*plain_results)
    rows, columns, outputs = design.shape[1], design.shape[2], targets.shape[2]
    together = outputs if settings.shared else 1
    gram, model = new_gram(rows, columns, outputs, cached_rows), new_model(columns, together, slots)
    found, width = [], 1
    for task in range(start, stop):
        if not load_task(gram, design[task], targets[task], intercept):
            results.log_evidence[task] = np.nan
            continue
        for j in range(columns):
            results.centre[task, j] = gram.centre[j]
        for first in range(0, outputs, together):
            begin = results.alpha[task, :, first], results.noise[task, first]
            noise, converged, steps = search(
                model,
                gram,
                design[task],
                first,
                *begin,
                keep[task],
                forbid[task],
                observations,
                settings,
            )
            volume = observations * np.log(2 * np.pi * noise) + intercept * np.log(rows)
            covariance = write_results(
                model, gram, design[task], targets[task], noise, volume, results, task, first
            )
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
