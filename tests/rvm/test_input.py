"""Awkward input gives finite predictions, and wrong input gives an error that names the cause."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.base.errors import SdktError

from .problems import degenerate_problems, episode, kernel_episode

SOLVERS: dict[str, Callable[..., rvm.Fit]] = {
    "reference": partial(rvm.solve, backend="reference"),
    "numba": partial(rvm.solve, backend="numba"),
    "shared": partial(rvm.solve, shared=True, price=1.0, max_vectors=3),
    "fixed point": partial(rvm.solve_fixed_point, max_iter=50),
}
every_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=list(SOLVERS))


@every_solver
@pytest.mark.parametrize("name", degenerate_problems())
def test_a_degenerate_problem_gives_finite_predictions(name: str, solve: Any) -> None:
    design, targets = degenerate_problems()[name]
    for learn_noise, intercept in [(False, False), (False, True), (True, False), (True, True)]:
        fit = solve(design, targets, learn_noise=learn_noise, intercept=intercept)
        mean, variance = fit.predict(design)
        assert fit.log_evidence.isfinite().all()
        assert mean.abs().max() < 3
        assert ((variance > 0) & (variance < 10)).all()


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_of_two_copies_of_an_item_at_most_one_is_kept(backend: str) -> None:
    design, targets = kernel_episode()
    fit = rvm.solve(design.repeat(1, 1, 2), targets, backend=backend)
    assert not (fit.kept[:, :24] & fit.kept[:, 24:]).any()
    assert_close(fit.log_evidence, rvm.solve(design, targets).log_evidence)


@pytest.mark.parametrize("noise", [1e-4, 1e-8, 1e-14])
def test_a_smooth_kernel_with_almost_no_noise_is_interpolated(noise: float) -> None:
    x = torch.linspace(-5, 5, 100, dtype=torch.float64)
    design, targets = torch.exp(-((x[:, None] - x) ** 2) / 8)[None], x.sin()[None, :, None]
    mean, variance = rvm.solve(design, targets, noise=noise).predict(design)
    assert_close(mean, targets, rtol=0, atol=0.02)
    assert variance.max() < 1e-3


def test_constant_factors_keep_no_vector_beside_an_intercept() -> None:
    features, targets = episode(shots=20, width=3)
    constant = features[:, :1].expand_as(features) / 3
    assert not rvm.solve((constant, constant), targets, noise=1e-3, intercept=True).kept.any()


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_a_fit_that_keeps_no_vector_predicts_the_mean(backend: str) -> None:
    design, targets = kernel_episode()
    fit = rvm.solve(design, targets, price=1e6, intercept=True, backend=backend)
    mean, variance = fit.predict(design)
    assert fit.posterior.index.tolist() == [[-1]]
    assert_close(mean, torch.full_like(mean, -1 / 3))
    assert_close(variance, torch.full_like(variance, 0.1 + 0.1 / 24))


@every_solver
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_input_that_is_not_finite_is_named(value: float, intercept: bool, solve: Any) -> None:
    features, targets = episode(tasks=2, width=4)
    design, bad_features, bad_targets = features @ features.mT, features.clone(), targets.clone()
    bad_targets[1, 2, 0] = bad_features[1, 2, 0] = value
    with pytest.raises(SdktError, match="targets are not finite"):
        solve(design, bad_targets, intercept=intercept)
    design[1, 2, 3] = value
    for bad in (design, (features, bad_features), (bad_features, features)):
        with pytest.raises(SdktError, match="design is not finite"):
            solve(bad, targets, intercept=intercept)


@every_solver
def test_values_that_overflow_when_squared_are_refused(solve: Any) -> None:
    design, targets = kernel_episode()
    with pytest.raises(SdktError, match="too large"):
        solve(design * 1e200, targets)


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_without_the_check_only_the_bad_task_gets_nan_evidence(backend: str) -> None:
    design, targets = kernel_episode(tasks=2)
    design[0, 0, 0] = torch.nan
    fit = rvm.solve(design, targets, check=False, backend=backend)
    assert fit.log_evidence.isnan().tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 0}, "noise must be a finite number above 0"),
        ({"noise": float("nan")}, "noise must be"),
        ({"noise": "low"}, "noise must be"),
        ({"price": -1}, "price must be a finite number at least 0"),
        ({"tol": 0}, "tol must be"),
        ({"max_iter": -1}, "max_iter must be"),
        ({"max_vectors": 0, "shared": True}, "max_vectors must be"),
        ({"max_vectors": 2.5, "shared": True}, "max_vectors must be a whole number"),
        ({"max_vectors": 2}, "need shared=True"),
        ({"backend": "cuda"}, "choose from auto, reference, numba, triton"),
    ],
)
def test_an_option_out_of_range_is_named(options: dict[str, Any], message: str) -> None:
    with pytest.raises(SdktError, match=message):
        rvm.solve(*kernel_episode(), **options)


@pytest.mark.parametrize(
    ("design", "targets", "message"),
    [
        (torch.ones(4, 4), torch.ones(1, 4, 1), "design must be real and of shape"),
        (torch.ones(1, 4, 4), torch.ones(1, 4), "targets must be real and of shape"),
        (torch.ones(1, 4, 4).numpy(), torch.ones(1, 4, 1), "design must be a tensor"),
        (torch.ones(1, 4, 4), torch.ones(1, 5, 1), r"not \(1, 4, 4\) and \(1, 5, 1\)"),
        (torch.ones(1, 4, 0), torch.ones(1, 4, 1), "none of them zero"),
        ((torch.ones(1, 4, 2), torch.ones(1, 4, 3)), torch.ones(1, 4, 1), "the factors of"),
        ((torch.ones(1, 4, 2),), torch.ones(1, 4, 1), "two factors"),
        (torch.ones(1, 4, 4, device="meta"), torch.ones(1, 4, 1), "move one of them"),
    ],
)
def test_a_wrong_shape_is_named(design: Any, targets: torch.Tensor, message: str) -> None:
    with pytest.raises(SdktError, match=message):
        rvm.solve(design, targets)


@every_solver
def test_a_design_past_the_limit_is_refused_with_the_memory_it_would_need(solve: Any) -> None:
    with pytest.raises(SdktError, match=r"40,000 by 40,000 would need 11\.9 GiB"):
        solve(torch.ones(1).expand(1, 40_000, 40_000), torch.ones(1, 40_000, 1))


def test_a_wrong_alpha_noise_or_query_is_named() -> None:
    design, targets = kernel_episode()
    alpha = torch.ones(1, 24, 1)
    with pytest.raises(SdktError, match=r"alpha must be \(1, 24, 3 or 1\)"):
        rvm.log_evidence(design, targets, torch.ones(1, 24, 2), 0.1)
    with pytest.raises(SdktError, match=r"noise must broadcast to \(1, 3\)"):
        rvm.log_evidence(design, targets, alpha, torch.ones(2))
    with pytest.raises(SdktError, match="alpha must be above 0"):
        rvm.fit_weights(design, targets, 0 * alpha, 0.1)
    with pytest.raises(SdktError, match="noise must be finite and above 0"):
        rvm.fit_weights(design, targets, alpha, torch.zeros(1, 3))
    with pytest.raises(SdktError, match="collinear"):
        rvm.fit_weights(design, targets, 1e-30 * alpha, 0.1)
    with pytest.raises(SdktError, match=r"rows must be \(1, queries, 24\)"):
        rvm.fit_weights(design, targets, alpha, 0.1).predict(design[..., :5])
