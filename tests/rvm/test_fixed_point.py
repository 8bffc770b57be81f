"""The re-estimation loop of Eqs. 6 and 8."""

import pytest
import torch
from torch.testing import assert_close

from sdkt_plugin import rvm

from .problems import assert_same_fit, dense_evidence, episode, kernel_episode


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("learn_noise", [False, True])
def test_it_ends_where_the_evidence_is_stationary(learn_noise: bool, intercept: bool) -> None:
    design, targets = kernel_episode(shots=12)
    fit = rvm.solve_fixed_point(design, targets, learn_noise=learn_noise, intercept=intercept)
    log_alpha, log_noise = fit.alpha.log().requires_grad_(), fit.noise.log().requires_grad_()
    dense = dense_evidence(design, targets, log_alpha.exp(), log_noise.exp(), intercept)
    dense.sum().backward()
    assert fit.converged.all()
    assert_close(fit.log_evidence, dense.detach(), rtol=0, atol=1e-5)
    assert log_alpha.grad[fit.kept].abs().max() < 1e-2
    assert (log_noise.grad.abs().max() < 2e-2) == learn_noise


def test_it_is_about_as_sparse_and_as_probable_as_the_sequential_algorithm() -> None:
    design, targets = kernel_episode(tasks=3, shots=15)
    fixed, sequential = rvm.solve_fixed_point(design, targets), rvm.solve(design, targets)
    assert (fixed.log_evidence - sequential.log_evidence).mean().abs() < 2
    assert fixed.kept.sum().item() == pytest.approx(sequential.kept.sum().item(), rel=0.2)


def test_an_output_does_not_depend_on_the_others() -> None:
    design, targets = kernel_episode()
    together = rvm.solve_fixed_point(design, targets, learn_noise=True)
    for output, wanted in enumerate(targets.split(1, dim=2)):
        alone = rvm.solve_fixed_point(design, wanted, learn_noise=True)
        assert_close(alone.weights[..., 0], together.weights[..., output])


def test_factors_give_the_fit_of_their_product() -> None:
    features, targets = episode()
    design = features @ features.mT
    factored = rvm.solve_fixed_point((features, features), targets)
    assert_same_fit(factored, rvm.solve_fixed_point(design, targets), design)


def test_it_says_when_it_runs_out_of_iterations() -> None:
    fit = rvm.solve_fixed_point(*kernel_episode(), max_iter=2)
    assert not fit.converged.any()
    assert torch.equal(fit.steps, torch.full((1, 3), 2))
