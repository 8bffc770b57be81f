"""The search in blocks against the reference, which takes other steps up the same objective."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sdkt_plugin import rvm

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


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(random_problems(max_size=24), st.integers(0, 999))
def test_where_it_converges_the_reference_finds_no_move(problem, seed):
    design, targets, options = problem
    columns, start = design.shape[2], None
    if seed % 2:
        lot = randn(columns, seed=seed)
        keep = (lot > 0.7) & ((lot > 0.7).cumsum(0) <= (options["max_vectors"] or columns))
        options |= {"keep": keep, "forbid": lot < -0.7}
    if seed % 3 == 0:
        start = rvm.solve(design[:, 1:, : max(columns - 2, 1)], targets[:, 1:], backend="blocks")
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


def test_factors_give_the_evidence_of_their_product():
    features, targets = episode(tasks=2, offset=0.5)
    fit = rvm.solve((features, features), targets, intercept=True, backend="blocks")
    evidence = rvm.log_evidence(features @ features.mT, targets, fit.alpha, 0.1, intercept=True)
    assert_close(fit.log_evidence, evidence)
