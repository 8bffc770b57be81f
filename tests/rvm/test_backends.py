"""The Numba back end against the reference, and the ways in which a batch is split up."""

import pickle
import sys
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.data import DataLoader

from sdkt_plugin import rvm
from sdkt_plugin.rvm.backends import chunks
from sdkt_plugin.rvm.backends.numba import backend as numba_backend

from .problems import (
    SETTINGS,
    assert_same_fit,
    episode,
    kernel_episode,
    randn,
    random_problems,
    run_script,
)


@pytest.fixture
def two_threads() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(random_problems(max_size=30), st.sampled_from([1e-2, 1e-4]))
@pytest.mark.slow
def test_numba_takes_the_same_steps_as_the_reference(problem: Any, tol: float) -> None:
    design, targets, options = problem
    fit = rvm.solve(design, targets, tol=tol, backend="numba", **options)
    expected = rvm.solve(design, targets, tol=tol, backend="reference", **options)
    assert (fit.backend, expected.backend) == ("numba", "reference")
    assert torch.equal(fit.steps, expected.steps)
    assert_same_fit(fit, expected, design)


def test_numba_stays_with_the_reference_on_an_ill_conditioned_kernel() -> None:
    design, targets = kernel_episode(tasks=3, ways=2, shots=15, offset=60)
    fits = [rvm.solve(design, targets[..., :1], backend=name) for name in ("numba", "reference")]
    assert_close(fits[0].log_evidence, fits[1].log_evidence, rtol=0, atol=1e-3)


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 31, 32, 33])
@pytest.mark.parametrize("rows", [7, 16, 41])
def test_numba_reads_designs_that_end_anywhere_in_a_vector(rows: int, columns: int) -> None:
    design = randn(2, rows, columns).float()
    design[1] = torch.nan  # What lies just past the first task must not leak into it.
    targets = design.double().sum(2, keepdim=True) + 0.1 * randn(2, rows, 1, seed=1)
    options: dict[str, Any] = {"intercept": True, "tol": 0.1}
    fit = rvm.solve(design, targets, backend="numba", check=False, **options)
    expected = rvm.solve(design[:1], targets[:1], backend="reference", **options)
    assert_close(fit.weights[:1], expected.weights)
    assert_close(fit.log_evidence[:1], expected.log_evidence)


@pytest.mark.parametrize("name", [*SETTINGS, "empty"])
def test_the_compiled_posterior_is_that_of_torch(name: str) -> None:
    fit = rvm.solve(*kernel_episode(tasks=3), backend="numba", **SETTINGS.get(name, {"price": 1e6}))
    plain = rvm.Fit(**{field.name: getattr(fit, field.name) for field in fields(fit)})
    for copy in (fit, replace(fit), pickle.loads(pickle.dumps(fit))):
        assert_close(vars(copy.posterior), vars(plain.posterior), rtol=0, atol=0)


def test_auto_takes_numba_on_the_cpu() -> None:
    assert rvm.solve(*kernel_episode()).backend == "numba"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_floats_are_solved_in_float64(dtype: torch.dtype) -> None:
    design, targets = (tensor.to(dtype) for tensor in kernel_episode())
    expected = rvm.solve(design.double(), targets.double(), intercept=True)
    assert_same_fit(rvm.solve(design, targets, intercept=True), expected, design, tol=1e-9)


@pytest.mark.parametrize("backend", ["reference", "numba"])
@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("width", [6, 20], ids=["compressed", "formed"])
def test_factors_give_the_fit_of_their_product(width: int, name: str, backend: str) -> None:
    left, targets = episode(shots=10, width=width, offset=0.5)
    right, options = randn(1, 17, width, seed=5), {"backend": backend, **SETTINGS[name]}
    expected = rvm.solve(left @ right.mT, targets, **options)
    fit = rvm.solve((left, right), targets, **options)
    assert_same_fit(fit, expected, left @ right.mT)
    assert_close(fit.predict((left, right)), expected.predict(left @ right.mT))


def test_factors_are_solved_at_a_size_where_their_product_would_be_refused() -> None:
    features, targets = episode(shots=10_000, width=8)
    fit = rvm.solve((features, features), targets, shared=True, max_vectors=4, intercept=True)
    assert fit.kept.any(2).sum() == 4
    assert (
        fit.predict((features, features))[0].argmax(2) == targets.argmax(2)
    ).double().mean() > 0.7


def test_chunks_give_the_fit_of_the_whole_batch(monkeypatch: pytest.MonkeyPatch) -> None:
    features, targets = episode(tasks=7)
    design = features @ features.mT
    whole = rvm.solve(design, targets, intercept=True)
    monkeypatch.setattr(chunks, "CPU_CHUNK_ENTRIES", 2 * 24 * 24)
    chunked = rvm.solve((features, features), targets, intercept=True)
    assert_same_fit(chunked, whole, design, tol=1e-9)


def test_a_small_gram_cache_changes_nothing(monkeypatch: pytest.MonkeyPatch) -> None:
    design, targets = kernel_episode(ways=12, shots=20, width=30)
    roomy = rvm.solve(design, targets)
    assert roomy.kept.any(2).sum() > numba_backend.MIN_CACHED_ROWS
    monkeypatch.setattr(numba_backend, "MAX_CACHE_ENTRIES", 0)
    assert_same_fit(rvm.solve(design, targets), roomy, design, tol=1e-12)


def test_a_model_that_fills_its_slots_stops_and_says_so(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(numba_backend, "MAX_MODEL_SIZE", 3)
    fit = rvm.solve(*kernel_episode())
    assert fit.kept.sum(1).tolist() == [[3, 3, 3]]
    assert not fit.converged.any()


@pytest.mark.usefixtures("two_threads")
def test_two_threads_give_exactly_the_fit_of_one() -> None:
    design, targets = kernel_episode(tasks=40, shots=20)
    threaded = rvm.solve(design, targets, intercept=True)
    torch.set_num_threads(1)
    assert_same_fit(threaded, rvm.solve(design, targets, intercept=True), design, tol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.usefixtures("two_threads")
def test_a_forked_worker_can_solve_after_its_parent_has_used_threads() -> None:
    problem = kernel_episode(tasks=40, shots=20)
    expected = rvm.solve(*problem).weights
    loader = DataLoader(
        [problem],
        collate_fn=lambda batch: rvm.solve(*batch[0]).weights,
        num_workers=1,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert torch.equal(next(iter(loader)), expected)


def test_a_second_process_compiles_nothing() -> None:
    rvm.solve(*kernel_episode())
    script = """
import torch
from numba.core.event import install_recorder
from sdkt_plugin import rvm

with install_recorder("numba:run_pass") as passes:
    rvm.solve(torch.eye(3).double()[None], torch.ones(1, 3, 2), shared=True, price=1)
print(len(passes.buffer))
"""
    assert run_script(script).strip() == "0"
