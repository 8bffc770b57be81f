"""Going on from an earlier fit, and pinning and barring columns."""

from typing import Any

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.rvm.backends import chunks
from sdkt_plugin.rvm.problem import MAX_PINNED_RIDGE

from .problems import SETTINGS, assert_same_fit, episode, kernel_episode, randn, random_problems

both_back_ends = pytest.mark.parametrize("backend", ["reference", "numba"])


def mask(*columns: int, size: int = 24) -> torch.Tensor:
    return torch.isin(torch.arange(size), torch.tensor(columns))


@both_back_ends
@pytest.mark.parametrize("name", SETTINGS)
def test_a_converged_fit_restarts_without_a_step(name: str, backend: str) -> None:
    design, targets = kernel_episode(tasks=2)
    fit = rvm.solve(design, targets, **SETTINGS[name])
    again = rvm.solve(design, targets, start=fit, backend=backend, **SETTINGS[name])
    assert fit.steps.all()
    assert not again.steps.any()
    assert_same_fit(again, fit, design)


def test_a_fit_that_was_cut_short_goes_on_to_the_same_end() -> None:
    design, targets = kernel_episode(tasks=2)
    whole = rvm.solve(design, targets)
    rest = rvm.solve(design, targets, start=rvm.solve(design, targets, max_iter=5))
    assert torch.equal(rest.steps, whole.steps - 5)
    assert_same_fit(rest, whole, design)


@pytest.mark.parametrize("budgets", [range(10, 22, 2), range(20, 8, -2)], ids=["up", "down"])
def test_starting_from_the_last_budget_saves_steps(budgets: range) -> None:
    design, targets = kernel_episode(tasks=8, ways=5, shots=20, width=40)
    cold = [rvm.solve(design, targets, shared=True, max_vectors=budget) for budget in budgets]
    warm = cold[:1]
    for budget in budgets[1:]:
        warm.append(rvm.solve(design, targets, shared=True, max_vectors=budget, start=warm[-1]))
        assert warm[-1].kept.any(2).sum(1).tolist() == [budget] * 8
    steps = [sum(fit.steps.sum() for fit in fits[1:]) for fits in (warm, cold)]
    evidence = [sum(fit.log_evidence.sum() for fit in fits[1:]) for fits in (warm, cold)]
    assert steps[0] < 0.7 * steps[1]
    assert_close(*evidence, rtol=0.01, atol=0)


def test_a_smaller_budget_starts_from_the_columns_that_are_worth_most() -> None:
    design, weights = randn(1, 200, 6), torch.tensor([0.1, 3, 0.2, 0.1, 1, 0.2]).double()
    targets = design @ weights[:, None]
    fit = rvm.solve(design, targets, start=rvm.solve(design, targets), max_vectors=2, max_iter=0)
    assert fit.posterior.index.tolist() == [[1, 4]]


def test_a_fit_goes_on_after_rows_and_columns_were_appended() -> None:
    design, targets = kernel_episode(tasks=8, shots=30, width=40)
    earlier = rvm.solve(design[:, :87, :87], targets[:, :87])
    unmoved = rvm.solve(design, targets, start=earlier, max_iter=0)
    assert_close(unmoved.alpha[:, :87], earlier.alpha)
    assert not unmoved.kept[:, 87:].any()
    warm, cold = rvm.solve(design, targets, start=earlier), rvm.solve(design, targets)
    assert warm.kept[:, 87:].any()
    assert warm.steps.sum() < 0.8 * cold.steps.sum()
    assert_close(warm.log_evidence.mean(), cold.log_evidence.mean(), rtol=0, atol=0.5)


def test_a_shared_fit_goes_on_after_a_class_was_added() -> None:
    design, targets = kernel_episode()
    earlier = rvm.solve(design, targets[..., :2])
    fit = rvm.solve(design, targets, shared=True, start=earlier, max_iter=0)
    assert torch.equal(fit.kept[..., 2], earlier.kept.any(2))


def test_an_empty_start_does_not_hand_on_its_learned_noise() -> None:
    design, targets = kernel_episode()
    empty = rvm.solve(design, targets, learn_noise=True, price=1e6)
    fit = rvm.solve(design, targets, learn_noise=True, start=empty)
    assert_same_fit(fit, rvm.solve(design, targets, learn_noise=True), design)


@both_back_ends
def test_pinned_columns_stay_at_any_price_and_count_in_the_budget(backend: str) -> None:
    design, targets = kernel_episode()
    options: dict[str, Any] = {"keep": mask(2, 5), "backend": backend}
    assert rvm.solve(design, targets, price=1e6, **options).posterior.index.tolist() == [[2, 5]]
    fit = rvm.solve(design, targets, shared=True, max_vectors=3, **options)
    assert fit.kept[0, [2, 5]].all()
    assert fit.kept.any(2).sum() == 3


@both_back_ends
def test_a_useless_pinned_column_gets_the_weakest_weight_allowed(backend: str) -> None:
    design = torch.eye(4).double()[None] * torch.tensor([1, 2, 0, 1])
    fit = rvm.solve(design, 5 * design[..., :1], keep=mask(1, 2, size=4), backend=backend)
    assert fit.posterior.index.tolist() == [[0, 1]]
    assert fit.alpha[0, 1].item() == pytest.approx(MAX_PINNED_RIDGE * 2**2 / 0.1)


@both_back_ends
@pytest.mark.parametrize("name", SETTINGS)
def test_barring_columns_is_the_same_as_leaving_them_out(name: str, backend: str) -> None:
    design, targets = kernel_episode()
    free = rvm.solve(design, targets, **SETTINGS[name])
    barred = free.kept[0, :, 0]
    options = {"forbid": barred, "backend": backend, **SETTINGS[name]}
    expected = rvm.solve(design[..., ~barred], targets, **SETTINGS[name])
    assert_close(rvm.solve(design, targets, **options).weights[:, ~barred], expected.weights)
    assert not rvm.solve(design, targets, start=free, **options).kept[:, barred].any()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(random_problems(max_size=16), st.booleans(), st.integers(0, 999))
def test_numba_takes_the_same_steps_as_the_reference(problem: Any, shared: bool, seed: int) -> None:
    design, targets, options = problem
    columns = design.shape[2]
    lot = randn(columns, seed=seed)
    keep = (lot > 0.7) & ((lot > 0.7).cumsum(0) <= (options["max_vectors"] or columns))
    start = rvm.solve(design[:, 1:, : max(columns - 2, 1)], targets[:, 1:], shared=shared)
    options |= {"start": start if seed % 4 else None, "keep": keep, "forbid": lot < -0.7}
    fit = rvm.solve(design, targets, backend="numba", **options)
    expected = rvm.solve(design, targets, backend="reference", **options)
    assert fit.kept[:, keep].all()
    assert not fit.kept[:, lot < -0.7].any()
    assert fit.kept.sum(1).max() <= (options["max_vectors"] or columns)
    assert torch.equal(fit.steps, expected.steps)
    assert_same_fit(fit, expected, design)


def test_starts_and_masks_follow_their_tasks_through_compressed_chunks(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    features, targets = episode(tasks=5, width=6)
    design, lot = features @ features.mT, randn(5, 24)
    start = rvm.solve(design, targets, price=3)
    options = {"start": start, "keep": lot > 1.5, "forbid": lot < -0.5, "intercept": True}
    whole = rvm.solve(design, targets, **options)
    monkeypatch.setattr(chunks, "CPU_CHUNK_ENTRIES", 2 * 9 * 24)
    assert_same_fit(rvm.solve((features, features), targets, **options), whole, design)


def ones_fit(tasks: int, columns: int, outputs: int) -> rvm.Fit:
    design, targets = torch.ones(tasks, 2, columns), torch.ones(tasks, 2, outputs)
    return rvm.fit_weights(design, targets, torch.ones(tasks, columns, 1), 0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": [1, 2]}, r"keep must be a boolean tensor \(1, 24\) or \(24,\), not list"),
        ({"keep": torch.arange(24)}, "keep must be a boolean tensor .* not torch.int64"),
        ({"forbid": mask(1, size=23)}, r"forbid must be a boolean tensor .* \(23,\)"),
        ({"keep": mask(1, 7), "forbid": mask(7)}, "column 7 is in both keep and forbid"),
        ({"keep": mask(1, 2, 3), "max_vectors": 2, "shared": True}, "keep pins 3 columns"),
        ({"start": torch.ones(1, 24, 3)}, "start must be the Fit of an earlier call, not Tensor"),
        ({"start": ones_fit(2, 24, 3)}, "start has 2 tasks and the design 1"),
        ({"start": ones_fit(1, 25, 3)}, "start has 25 columns and the design only 24"),
        ({"start": ones_fit(1, 24, 2)}, "start has 2 outputs and the targets 3"),
    ],
)
def test_a_wrong_start_or_mask_is_named(options: dict[str, Any], message: str) -> None:
    with pytest.raises(SdktError, match=message):
        rvm.solve(*kernel_episode(), **options)
