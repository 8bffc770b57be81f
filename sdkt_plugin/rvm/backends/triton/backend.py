"""The GPU back end: one Gram matrix a task, then one program of `triton_kernel` a problem."""

from functools import lru_cache, partial

import torch
import triton
from torch import Tensor

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.rvm.backends.backend import Backend
from sdkt_plugin.rvm.backends.chunks import in_chunks
from sdkt_plugin.rvm.backends.triton import kernel
from sdkt_plugin.rvm.backends.triton.deferred import DeferredFit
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

    design = formed(problem.design)
    unit, targets, norms = standardise(design, problem.targets, problem.intercept)
    energies = targets.square().unflatten(2, (groups, together)).sum((1, 3))
    reals = _on_device(unit.device, settings.noise, settings.price, settings.tol)
    inputs = [part.contiguous() for part in (unit.mT.bmm(unit), targets.mT.bmm(unit), energies)]
    ridge, noise = unit.new_empty(tasks, groups, columns), unit.new_empty(tasks, groups)
    steps = unit.new_empty(tasks, groups, dtype=torch.long)
    status = torch.full_like(steps, kernel.NEEDS_ROOM.value, dtype=torch.int32)
    shape = columns, groups, together, problem.observations
    limits = int(settings.learn_noise), settings.budget, settings.max_iter

    with torch.cuda.device_of(unit):
        for slots in TILES:
            kernel.search[(tasks * groups,)](
                *(*inputs, reals, ridge, noise, steps, status, *shape, *limits, slots, *padded),
                **launch_options(slots, *padded),
            )
            if slots >= settings.budget or (check and (status != kernel.NEEDS_ROOM.value).all()):
                break
        else:
            if check:
                raise TooLargeError
    optimum = Optimum(ridge, noise, status == kernel.CONVERGED.value, steps)
    if check:
        return fit_optimum(problem, norms, optimum, largest_model(ridge), "triton")
    # Copies, since the caller may overwrite its tensors before it reads the posterior.
    problem = problem._replace(design=design.clone(), targets=problem.targets.clone())
    return DeferredFit.of(
        partial(fit_optimum, problem, norms, optimum, min(slots, settings.budget), "triton"),
        alpha=optimum.alpha(norms).mT.expand(-1, -1, outputs).contiguous(),
        noise=noise.expand(-1, outputs).contiguous(),
        converged=optimum.converged.expand(-1, outputs).contiguous(),
        backend="triton",
    )


@lru_cache(maxsize=64)
def _on_device(device: torch.device, *reals: float) -> Tensor:
    """The numbers are filled in, since a copy from the host would wait."""
    return torch.stack([torch.full((), real, dtype=torch.float64, device=device) for real in reals])
