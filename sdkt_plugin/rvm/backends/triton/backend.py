"""The GPU back end: one Gram matrix a task, then one program of `triton_kernel` a problem."""

import torch
import triton

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.rvm.backends.backend import Backend
from sdkt_plugin.rvm.backends.chunks import in_chunks
from sdkt_plugin.rvm.backends.triton import kernel
from sdkt_plugin.rvm.design import formed, shape_of, standardise
from sdkt_plugin.rvm.evidence import Optimum, fit_optimum, largest_model
from sdkt_plugin.rvm.fit import Fit
from sdkt_plugin.rvm.problem import Regressions, Settings, TooLargeError

# The sizes of Sigma to try. Most models fit the first, of which several run on a multiprocessor at
# once. Later launches redo only the others, and find out which those are on the device.
TILES = (32, 64, 128)
# The registers hold a few copies of Q, which is (outputs that share a model, columns), padded.
MAX_COLUMNS = 2048
MAX_QUALITY_ENTRIES = 16_384


def scratch_entries(columns: int, outputs: int) -> int:
    """The size of a task's largest temporary: its Gram matrix, or its outputs' kept columns."""
    return columns * max(columns, outputs * min(columns, TILES[-1]))


def launch_options(slots: int, columns: int, outputs: int) -> dict[str, int]:
    largest_tile = max(slots * slots, columns * max(outputs, kernel.ROWS_A_LOAD.value))
    return {
        "num_warps": min(max(largest_tile // 512, 4), 16),  # 16 entries a thread, where possible
        # Fusing would round a sum differently in each thread, and all of them must branch alike.
        "enable_fp_fusion": False,
    }


class TritonBackend(Backend):
    def run(self, problem: Regressions, settings: Settings) -> Fit:
        if problem.steered:  # The kernel starts from the empty model, and takes no masks.
            raise TooLargeError
        scratch = scratch_entries(shape_of(problem.design)[2], problem.targets.shape[2])
        return in_chunks(_solve, problem, settings, scratch)


def _solve(problem: Regressions, settings: Settings) -> Fit:
    """Raises `TooLargeError` for a problem past the limits, or with ``check`` past the tiles."""
    (tasks, _, columns), check = shape_of(problem.design), settings.check
    outputs = problem.targets.shape[2]
    groups, together = (1, outputs) if settings.shared else (outputs, 1)
    if not problem.targets.is_cuda and isinstance(kernel.search, triton.JITFunction):
        raise SdktError("backend 'triton' needs tensors on a GPU; use backend 'auto' or 'numba'")
    padded = max(triton.next_power_of_2(columns), 32), triton.next_power_of_2(together)
    if columns > MAX_COLUMNS or padded[0] * padded[1] > MAX_QUALITY_ENTRIES:
        raise TooLargeError

    unit, targets, norms = standardise(formed(problem.design), problem.targets, problem.intercept)
    energies = targets.square().sum(1).view(tasks, groups, together).sum(2)
    reals = [unit.new_full((), real) for real in (settings.noise, settings.price, settings.tol)]
    inputs = [unit.mT @ unit, targets.mT @ unit, energies, torch.stack(reals)]
    inputs = [tensor.contiguous() for tensor in inputs]
    ridge, noise = unit.new_empty(tasks, groups, columns), unit.new_empty(tasks, groups)
    steps = unit.new_empty(tasks, groups, dtype=torch.int32)
    status = torch.full_like(steps, kernel.NEEDS_ROOM.value)
    shape = columns, groups, together, problem.observations
    limits = int(settings.learn_noise), settings.budget, settings.max_iter

    with torch.cuda.device_of(unit):
        for slots in TILES:
            kernel.search[(tasks * groups,)](
                *(*inputs, ridge, noise, steps, status, *shape, *limits, slots, *padded),
                **launch_options(slots, *padded),
            )
            if slots >= settings.budget or (check and (status != kernel.NEEDS_ROOM.value).all()):
                break
        else:
            if check:
                raise TooLargeError
    width = largest_model(ridge) if check else min(slots, settings.budget)
    optimum = Optimum(ridge, noise, status == kernel.CONVERGED.value, steps.long())
    return fit_optimum(problem, norms, optimum, width, "triton")
