"""The Triton back end: in its interpreter, through its compiler, and on a GPU if there is one."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pytest
import torch
from hypothesis import given, settings
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.base.errors import SdktError

from .problems import (
    SETTINGS,
    assert_local_optimum,
    assert_same_fit,
    degenerate_problems,
    kernel_episode,
    randn,
    random_problems,
    run_script,
    scaled_problem,
)

pytestmark = pytest.mark.slow

triton = pytest.importorskip("triton")
Solver = Callable[..., rvm.Fit]


@pytest.fixture(autouse=True)
def _recent_triton(request: pytest.FixtureRequest) -> None:
    if not request.node.get_closest_marker("gpu"):
        # Triton 3.3 compiles the kernel, but its interpreter cannot negate a boolean.
        pytest.importorskip("triton", "3.6")


@pytest.fixture(scope="module", params=["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)])
def solve(request: pytest.FixtureRequest) -> Iterator[Solver]:
    """`rvm.solve` on the Triton back end, given tensors on the CPU."""
    if request.param == "gpu":
        yield lambda *data, **options: rvm.solve(
            *(part.cuda() for part in data), backend="triton", **options
        )
        return
    # Triton chooses its interpreter when it is imported, so that needs a process of its own.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            process.submit(int).result()
        yield lambda *data, **options: process.submit(
            rvm.solve, *data, backend="triton", **options
        ).result()


def assert_agrees(
    solve: Solver, design: torch.Tensor, targets: torch.Tensor, **options: Any
) -> None:
    fit = solve(design, targets, **options)
    expected = rvm.solve(design, targets, backend="reference", **options)
    assert fit.backend == "triton"
    assert torch.equal(fit.steps.cpu(), expected.steps)
    assert_same_fit(fit, expected, design, tol=1e-5)


@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(problem=random_problems(max_size=9))
def test_it_takes_the_same_steps_as_the_reference(solve: Solver, problem: Any) -> None:
    design, targets, options = problem
    assert_agrees(solve, design, targets, tol=0.02, **options)


@pytest.mark.parametrize("name", SETTINGS)
def test_it_agrees_on_a_batch_of_episodes(solve: Solver, name: str) -> None:
    assert_agrees(solve, *kernel_episode(tasks=2, shots=5, width=6), tol=0.1, **SETTINGS[name])


def test_it_swaps_at_a_full_budget(solve: Solver) -> None:
    a, b, c = randn(3, 40)
    design, targets = torch.stack([a + b + 0.6 * c, a, b], 1)[None], (a + b)[None, :, None]
    assert solve(design, targets, max_vectors=2).posterior.index.tolist() == [[1, 2]]


def test_it_agrees_on_nearly_parallel_columns(solve: Solver) -> None:
    design, targets = kernel_episode(ways=2, shots=8, offset=30)
    assert_agrees(solve, design, targets[..., :1], tol=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_it_ends_at_a_local_optimum_at_any_scale(solve: Solver, seed: int) -> None:
    design, targets, options = scaled_problem(seed)
    fit = solve(design, targets, tol=0.03, **options)
    assert fit.converged.all()
    assert_local_optimum(fit, design, targets, options)


def test_it_does_not_vouch_for_updates_that_rounding_has_worn(solve: Solver) -> None:
    design, targets = 1 + 2e-5 * torch.eye(3).double()[None], torch.tensor([[[3.0], [-3], [1]]])
    assert solve(design, targets, noise=1e-3).backend == "blocks"
    assert not solve(design, targets, noise=1e-3, check=False).converged.any()


def test_it_says_when_it_runs_out_of_steps(solve: Solver) -> None:
    fit = solve(*kernel_episode(), shared=True, max_iter=2)
    assert fit.steps.tolist() == [[2, 2, 2]]
    assert not fit.converged.any()


@pytest.mark.parametrize("name", degenerate_problems())
def test_a_degenerate_problem_ends_at_the_evidence_of_the_reference(
    solve: Solver, name: str
) -> None:
    design, targets = degenerate_problems()[name]
    options = {"shared": True, "learn_noise": True, "intercept": True, "tol": 0.1}
    fit, expected = solve(design, targets, **options), rvm.solve(design, targets, **options)
    # Any two of three centred columns span the targets, so rounding picks the pair.
    slack = options["tol"] if name == "one shot" else 1e-6
    assert_close(fit.log_evidence.sum().cpu(), expected.log_evidence.sum(), rtol=0, atol=slack)
    assert all(part.isfinite().all() for part in fit.predict(design.to(fit.alpha.device)))


def test_input_that_is_not_finite_is_named(solve: Solver) -> None:
    design, targets = kernel_episode(shots=2)
    design[0, 1, 2] = torch.nan
    with pytest.raises(SdktError, match="design is not finite"):
        solve(design, targets, shared=True, tol=1)


def independent_columns(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A problem that keeps every column, in as many steps."""
    return torch.eye(size)[None], 1 + torch.arange(size)[None, :, None] / size


def test_a_model_that_outgrows_a_tile_is_redone_in_the_next(solve: Solver) -> None:
    design, targets = independent_columns(34)
    targets = torch.cat([targets, targets * (targets > 1.9)], 2)
    assert_agrees(solve, design, targets)


def test_a_problem_with_too_many_columns_goes_to_blocks(solve: Solver) -> None:
    assert solve(randn(1, 5, 3000), randn(1, 5, 1), max_vectors=2).backend == "blocks"


def test_it_bars_columns_itself_and_passes_pinned_ones_on(solve: Solver) -> None:
    most = torch.arange(24) > 2
    barred = solve(*kernel_episode(), forbid=most)
    assert barred.backend == "triton"
    assert torch.equal(barred.kept.cpu(), rvm.solve(*kernel_episode(), forbid=most).kept)
    assert solve(*kernel_episode(), keep=most).backend == "blocks"


def test_a_model_past_the_last_tile_goes_to_blocks_or_without_the_check_stops(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = """
import torch
from sdkt_plugin import rvm
from sdkt_plugin.rvm.backends.triton import backend as triton_backend

triton_backend.TILES = (8,)
for check in (True, False):
    design, targets = torch.eye(10).double()[None], torch.ones(1, 10, 1)
    fit = rvm.solve(design, targets, backend="triton", check=check)
    print(fit.backend, fit.converged.item(), fit.kept.sum().item())
"""
    assert run_script(script).splitlines() == ["blocks True 10", "triton False 8"]


def test_tensors_on_the_cpu_are_refused_outside_the_interpreter() -> None:
    with pytest.raises(SdktError, match="needs tensors on a GPU"):
        rvm.solve(*kernel_episode(), backend="triton")


def test_without_the_check_no_value_is_read_back(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    from sdkt_plugin.rvm.backends.triton import backend as triton_backend
    from sdkt_plugin.rvm.backends.triton import kernel as triton_kernel

    # The meta device has shapes and no values, so that any read would raise.
    launches: list[Any] = []
    monkeypatch.setattr(triton_kernel, "search", {(6,): lambda *args, **_: launches.append(args)})
    design, targets = (tensor.to("meta") for tensor in kernel_episode(tasks=2, shots=30))
    fit = rvm.solve(design, targets, backend="triton", intercept=True, check=False)
    assert fit.alpha.shape == (2, 90, 3)
    assert len(launches) == len(triton_backend.TILES)


@pytest.mark.parametrize(
    ("capability", "tile"),
    [(80, (32, 128, 1)), (90, (32, 128, 1)), (90, (128, 128, 32)), (90, (128, 1024, 16))],
    ids=str,
)
@pytest.mark.slow
def test_the_kernel_compiles_in_float64_without_spills(capability: int, tile: Any) -> None:
    from registers import compiled, usage

    binary = compiled(*tile, capability)
    assert f".target sm_{capability}" in binary.asm["ptx"]
    assert ".f32" not in binary.asm["ptx"]
    assert usage(binary)["spilled bytes"] == 0


@pytest.mark.slow
def test_no_nan_reaches_the_argmax(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = tmp_path / "script.py"  # Triton reads a kernel's source from its file.
    script.write_text("""
import torch, triton, triton.language as tl
from sdkt_plugin.rvm.backends.triton.algebra import highest

@triton.jit
def screen(gains):
    at = tl.arange(0, 4)
    tl.store(gains + at, highest(tl.load(gains + at), at < 3))

tl.max = lambda values, *_, **__: values  # The interpreter's own would skip NaN, unlike a GPU's.
screen[(1,)](gains := torch.tensor([torch.nan, -2, torch.inf, 5]))
print(*gains.tolist())
""")
    assert subprocess.check_output([sys.executable, script], text=True) == "-inf -2.0 inf -inf\n"
