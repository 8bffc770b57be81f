"""The search in blocks against the reference, which takes other steps up the same objective."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.rvm import design as designs
from sdkt_plugin.rvm.backends import chunks
from sdkt_plugin.rvm.backends.blocks import backend, block, columns, products, search, survey

from .problems import (
    SETTINGS,
    assert_same_fit,
    degenerate_problems,
    episode,
    kernel_episode,
    objective,
    randn,
    random_problems,
)


def assert_the_reference_stays(fit, design, targets, **options):
    """It finds no move left, and works out the same posterior and evidence at that alpha."""
    options |= {"start": fit, "backend": "reference", "tol": 1.01e-4}
    again = rvm.solve(design, targets, **options)
    assert fit.backend == "blocks"
    assert not again.steps.any()
    assert_same_fit(fit, again, design)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(random_problems(max_size=24), st.integers(0, 999))
def test_where_it_converges_the_reference_finds_no_move(problem, seed):
    design, targets, options = problem
    size, start = design.shape[2], None
    if seed % 2:
        lot = randn(size, seed=seed)
        keep = (lot > 0.7) & ((lot > 0.7).cumsum(0) <= (options["max_vectors"] or size))
        options |= {"keep": keep, "forbid": lot < -0.7}
    if seed % 3 == 0:
        start = rvm.solve(design[:, 1:, : max(size - 2, 1)], targets[:, 1:], backend="blocks")
    fit = rvm.solve(design, targets, backend="blocks", start=start, **options)
    assert_the_reference_stays(fit, design, targets, **options)


@pytest.mark.parametrize("name", SETTINGS)
def test_on_average_it_ends_within_a_hundredth_of_one_column_a_step(name):
    problem, options = kernel_episode(tasks=12, shots=15), SETTINGS[name]
    ours, theirs = (rvm.solve(*problem, backend=b, **options) for b in ("blocks", "numba"))
    assert ours.converged.all()
    assert_close(*(objective(fit, options).mean() for fit in (ours, theirs)), rtol=0.01, atol=0)


@pytest.mark.parametrize("name", degenerate_problems())
def test_a_degenerate_problem_converges_to_finite_predictions(name):
    design, targets = degenerate_problems()[name]
    for both in (False, True):
        fit = rvm.solve(design, targets, learn_noise=both, intercept=both, backend="blocks")
        mean, variance = fit.predict(design)
        assert fit.converged.all()
        assert mean.abs().max() < 3
        assert ((variance > 0) & (variance < 10)).all()


@pytest.mark.parametrize("spoilt", [0, 1], ids=["design", "targets"])
def test_without_the_check_only_the_bad_task_gets_nan_evidence(spoilt):
    problem = kernel_episode(tasks=2)
    problem[spoilt][0, 0] = torch.nan
    fit = rvm.solve(*problem, check=False, backend="blocks")
    assert fit.log_evidence.isnan().tolist() == [[True] * 3, [False] * 3]
    assert fit.converged.tolist() == [[False] * 3, [True] * 3]


def rbf(left, right):
    return (left @ right.mT - 1).exp()


@pytest.fixture
def small_is_large(monkeypatch):
    """Blocks, bands and pieces so small that sixty columns take every path of a large problem."""
    for module, sizes in {
        block: {"MIN_FREED": 4, "MIN_CANDIDATES": 8},
        columns: {"ALWAYS_FORMED": 10, "MAX_FORMED": 10},
        products: {"BAND": 7},
        survey: {"PASS_ENTRIES": 1, "MIN_PASS_COLUMNS": 25},
        designs: {"PIECE_ENTRIES": 200},
    }.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("form", ["matrix", "factors", "pairwise"])
def test_in_blocks_every_form_of_design_ends_where_the_reference_finds_no_move(form, name):
    x, targets = episode(tasks=2, ways=5, shots=12, width=4, offset=0.5)
    matrix = x @ x.mT if form == "factors" else rbf(x, x)
    design = {"matrix": matrix, "factors": (x, x), "pairwise": rvm.Pairwise(x, x, rbf)}[form]
    lot = torch.arange(60)
    options = {"keep": lot == 7, "forbid": lot % 9 == 0, **SETTINGS[name]}
    fit = rvm.solve(design, targets, backend="blocks", **options)
    assert_the_reference_stays(fit, matrix, targets, **options)
    assert_close(fit.predict(design), fit.predict(matrix))


@pytest.mark.usefixtures("small_is_large")
def test_no_step_lowers_the_objective_and_a_search_cut_short_says_so():
    problem, options = kernel_episode(shots=20), {"shared": True, "price": 2.0, "backend": "blocks"}
    steps = int(rvm.solve(*problem, **options).steps.max())
    fits = [rvm.solve(*problem, max_iter=limit, **options) for limit in range(steps + 1)]
    assert steps > 5
    assert [int(fit.steps.max()) for fit in fits] == list(range(steps + 1))
    assert [bool(fit.converged.all()) for fit in fits] == [False] * steps + [True]
    assert torch.cat([objective(fit, options) for fit in fits]).diff(dim=0).min() > 0


def test_a_large_model_leaves_only_swaps_that_gain_little(monkeypatch):
    monkeypatch.setattr(search, "MAX_EXACTLY_SWAPPED", 5)
    design, targets = kernel_episode(tasks=6, ways=6, shots=10)
    options = {"shared": True, "max_vectors": 12}
    fit = rvm.solve(design, targets, backend="blocks", **options)
    empty, further = (
        rvm.solve(design, targets, start=start, max_iter=steps, backend="reference", **options)
        for start, steps in [(None, 0), (fit, 1)]
    )
    gained, left = (
        objective(a, {}).sum(1) - objective(b, {}).sum(1) for a, b in [(fit, empty), (further, fit)]
    )
    assert fit.converged.all()
    assert (left > 1e-3).any()
    assert (left < 0.01 * gained / 12).all()


def test_a_model_that_fills_its_room_stops_and_says_so(monkeypatch):
    monkeypatch.setattr(backend, "MAX_VECTORS", 3)
    fit = rvm.solve(*kernel_episode(), backend="blocks")
    assert fit.kept.sum(1).tolist() == [[3, 3, 3]]
    assert not fit.converged.any()


def test_tasks_and_outputs_keep_their_places_through_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CPU_CHUNK_ENTRIES", 2 * 24 * 24)
    design, targets = kernel_episode(tasks=3)
    options = {"forbid": randn(3, 24) > 0.5, "intercept": True}
    fit = rvm.solve(design, targets, backend="blocks", **options)
    assert_the_reference_stays(fit, design, targets, **options)


def test_auto_takes_it_for_a_hundred_classes_that_share_their_vectors():
    x, targets = episode(ways=100, shots=8, width=32)
    shared = rvm.solve((x, x), targets, shared=True, price=5, noise=0.0063, intercept=True)
    assert shared.backend == "blocks"
    assert shared.converged.all()
    assert shared.steps.max() < 200
    assert rvm.solve((x, x), targets, max_iter=1).backend == "numba"


def test_a_pairwise_design_is_refused_before_it_is_computed_or_if_it_is_not_finite():
    many, (x, targets) = torch.ones(1).expand(1, 20_000, 2), episode()
    with pytest.raises(SdktError, match="Gram matrix of 20,000 by 20,000"):
        rvm.solve(rvm.Pairwise(many, many, rbf), many)
    with pytest.raises(SdktError, match="design is not finite"):
        rvm.solve(rvm.Pairwise(x, x / 0, rbf), targets)
    with pytest.raises(SdktError, match="design is not finite"):
        rvm.solve(rvm.Pairwise(x, x, lambda a, b: rbf(a, b) * torch.nan), targets)
    with pytest.raises(SdktError, match=r"must give \(1, 24, 24\) for these items"):
        rvm.solve(rvm.Pairwise(x, x, torch.add), targets)
