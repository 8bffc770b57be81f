"""`solve`: check the input, choose a back end, and feed it chunks of tasks in the best form."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from sdkt_plugin.errors import SdktError
from sdkt_plugin.rvm import checks, reference
from sdkt_plugin.rvm.design import Design, compress, detached, factors_of, formed, shape_of
from sdkt_plugin.rvm.evidence import with_intercept
from sdkt_plugin.rvm.fit import Fit, concatenate
from sdkt_plugin.rvm.problem import MAX_COLUMNS, Problem, Settings, TooLargeError

BACKENDS = ("auto", "reference", "numba", "triton")
# The float64 entries that a chunk of tasks may take in any one of its temporaries.
CPU_CHUNK_ENTRIES = 2**22
GPU_CHUNK_ENTRIES = 2**26
# A GPU multiplies far faster than it factorises, so there a design is formed up to this many rows.
GPU_MAX_FORMED_ROWS = 4096


def solve(
    design: Design,
    targets: Tensor,
    *,
    noise: float = 0.1,
    learn_noise: bool = False,
    shared: bool = False,
    price: float = 0.0,
    max_vectors: int | None = None,
    intercept: bool = False,
    tol: float = 1e-4,
    max_iter: int = 10_000,
    backend: str = "auto",
    check: bool = True,
) -> Fit:
    """Fit relevance vector machines by the sequential algorithm of Tipping and Faul.

    From the empty model, each step adds, re-estimates, deletes or swaps a column so as to raise::

        log N(targets; 0, design diag(1 / alpha) design' + noise I) - price * (columns kept)

    Args:
        design: (tasks, n, p), or factors (tasks, n, d) and (tasks, p, d) that stand for
            ``left @ right.mT``. Any real dtype and device; no gradient flows through the fit.
        targets: (tasks, n, outputs).
        noise: the variance of the noise, or its starting value if it is learned.
        learn_noise: fit the noise too, down to 1e-4 of the targets' variance.
        shared: one alpha and one noise, and so one set of vectors, for all outputs.
        price: the nats that a vector must earn to stay, summed over the outputs that share it.
        max_vectors: a hard budget of distinct vectors. Several outputs need ``shared``.
        intercept: fit an offset under a flat prior. It does not count as a vector.
        tol: stop when no move gains this many nats.
        max_iter: stop, not converged, after this many steps.
        backend: "reference", "numba" or "triton"; "auto" takes the tuned one for the device.
            A problem too large for "triton" goes to "numba", and ``fit.backend`` says so.
        check: if false, "triton" never waits for the device. Input that is not finite then gives
            NaN evidence, not an error, and a model that outgrows its tile stops, not converged.

    Raises:
        SdktError: for input of the wrong shape or range, not finite, or past the size limit.

    Example:
        >>> x = torch.linspace(-3, 3, 50)
        >>> kernel = torch.exp(-((x[:, None] - x) ** 2))[None]
        >>> fit = solve(kernel, x.sin()[None, :, None], noise=0.01, max_vectors=2)
        >>> mean, variance = fit.predict(kernel)
    """
    checks.check_regression(design, targets)
    budget = shape_of(design)[2]
    if budget > MAX_COLUMNS:
        raise SdktError(f"the design has {budget:,} columns; keep at most {MAX_COLUMNS:,} of them")
    if max_vectors is not None:
        budget = min(budget, checks.count(max_vectors, "max_vectors", minimum=1))
        if targets.shape[2] > 1 and not shared:
            raise SdktError("max_vectors counts distinct vectors; several outputs need shared=True")
    settings = Settings(
        noise=checks.positive(noise, "noise"),
        learn_noise=bool(learn_noise),
        shared=bool(shared),
        price=checks.positive(price, "price", or_zero=True),
        budget=budget,
        tol=checks.positive(tol, "tol"),
        max_iter=checks.count(max_iter, "max_iter", minimum=0),
    )
    fit = _run(_resolve(backend, targets.device), design, targets, bool(intercept), settings, check)
    # Every back end marks bad input with NaN evidence, which spares good input a pass over it.
    if check and not math.isfinite(fit.log_evidence.sum()):
        checks.require_finite(design, targets)
        raise SdktError("the design or the targets are too large to square; scale them down")
    return fit


def _resolve(backend: str, device: torch.device) -> str:
    if backend not in BACKENDS:
        raise SdktError(f"unknown backend {backend!r}; choose from {', '.join(BACKENDS)}")
    if backend == "auto":
        return "triton" if device.type == "cuda" and find_spec("triton") else "numba"
    if backend == "triton" and not find_spec("triton"):
        raise SdktError("backend 'triton' needs Triton; run `pip install triton` or use 'auto'")
    return backend


def _run(
    backend: str, design: Design, targets: Tensor, intercept: bool, settings: Settings, check: bool
) -> Fit:
    # Numba and Triton are slow to import, and Triton may be absent.
    if backend == "reference":
        return _in_chunks(reference.run, design, targets, intercept, settings)
    if backend == "triton":
        from sdkt_plugin.rvm import triton_backend

        run = partial(triton_backend.run, check=check)
        scratch = triton_backend.scratch_entries(shape_of(design)[2], targets.shape[2])
        with suppress(TooLargeError):
            return _in_chunks(run, design, targets, intercept, settings, scratch)
    from sdkt_plugin.rvm import numba_backend

    if isinstance(design, Tensor) and numba_backend.reads_in_place(design):
        _, rows, columns = design.shape
        checks.require_room(rows, columns, "a design")
        return numba_backend.run(Problem(design, targets, intercept, rows - intercept), settings)
    return _in_chunks(numba_backend.run, design, targets, intercept, settings)


def _in_chunks(
    run: Callable[[Problem, Settings], Fit],
    design: Design,
    targets: Tensor,
    intercept: bool,
    settings: Settings,
    scratch: int = 0,
) -> Fit:
    """Run a back end that needs ``scratch`` entries a task on as many tasks at a time as fit."""
    tasks, rows, columns = shape_of(design)
    on_cpu = targets.device.type == "cpu"
    factors = factors_of(design)
    rank = factors[0].shape[2] + targets.shape[2] if len(factors) == 2 else 0
    compressed = 0 < 2 * rank < rows and (on_cpu or rows > GPU_MAX_FORMED_ROWS)
    formed_rows = rank if compressed else rows
    checks.require_room(formed_rows, columns, "a design")
    entries = max(formed_rows * columns, max(rows, columns) * rank, scratch)
    size = max((CPU_CHUNK_ENTRIES if on_cpu else GPU_CHUNK_ENTRIES) // entries, 1)

    fits, observations = [], rows - intercept
    for start in range(0, tasks, size):
        chunk = slice(start, start + size)
        part, wanted = detached(design, chunk), targets.detach()[chunk]
        if compressed and not isinstance(part, Tensor):
            fit = run(Problem(*compress(*part, wanted, intercept), False, observations), settings)
            if intercept:
                fit = replace(fit, log_evidence=fit.log_evidence - 0.5 * math.log(rows))
                fit = with_intercept(fit, part, wanted)
        else:
            fit = run(Problem(formed(part), wanted, intercept, observations), settings)
        fits.append(fit)
    return concatenate(fits)
