"""Eqs. 6, 7 and 9 against dense Gaussian algebra."""

import pytest
import torch
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.rvm.evidence import predictive_mean

from .problems import SETTINGS, assert_same_fit, dense_evidence, episode, kernel_episode, randn

both_offsets = pytest.mark.parametrize("intercept", [False, True])


def sparse_alpha(*shape: int) -> torch.Tensor:
    return randn(*shape, seed=1).exp().masked_fill(randn(*shape, seed=2) > -0.3, torch.inf)


@pytest.mark.parametrize("backend", ["reference", "numba"])
@pytest.mark.parametrize("name", SETTINGS)
def test_the_reported_evidence_is_a_dense_gaussian_log_density(name: str, backend: str) -> None:
    design, targets = kernel_episode(tasks=2)
    fit = rvm.solve(design, targets, backend=backend, **SETTINGS[name])
    dense = dense_evidence(design, targets, fit.alpha, fit.noise, "intercept" in SETTINGS[name])
    assert_close(fit.log_evidence, dense, rtol=0, atol=1e-5)


@both_offsets
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("noise", [0.3, randn(2, 3).exp()], ids=["number", "tensor"])
def test_log_evidence_is_a_dense_gaussian_log_density(
    noise: float | torch.Tensor, groups: int, intercept: bool
) -> None:
    left, right, targets = randn(2, 9, 4), randn(2, 7, 4, seed=3), randn(2, 9, 3, seed=4)
    alpha, variance = sparse_alpha(2, 7, groups), noise * torch.ones(2, 3, dtype=torch.float64)
    dense = dense_evidence(left @ right.mT, targets, alpha, variance, intercept)
    for design in (left @ right.mT, (left, right)):
        evidence = rvm.log_evidence(design, targets, alpha, noise, intercept=intercept)
        assert_close(evidence, dense, rtol=0, atol=1e-5)


@both_offsets
@pytest.mark.parametrize("factored", [False, True])
def test_the_outer_gradient_passes_gradcheck(factored: bool, intercept: bool) -> None:
    features, targets = episode(shots=3, width=4)
    alpha = rvm.solve((features, features), targets, intercept=intercept).alpha

    def evidence(features: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        design = (features, features) if factored else features @ features.mT
        return rvm.log_evidence(design, targets, alpha, noise, intercept=intercept)

    assert torch.autograd.gradcheck(
        evidence, (features.requires_grad_(), randn(1, 3).exp().requires_grad_())
    )


def test_the_outer_gradient_reaches_the_kept_columns_of_every_head_and_no_others() -> None:
    design, targets = kernel_episode()
    design = design.float().requires_grad_()
    fit = rvm.solve(design, targets)
    assert not fit.weights.requires_grad
    for head, evidence in enumerate(rvm.log_evidence(design, targets, fit.alpha, fit.noise)[0]):
        (gradient,) = torch.autograd.grad(evidence, design, retain_graph=True)
        assert gradient.any()
        assert torch.equal(gradient.any(1), fit.kept[..., head])


def test_an_empty_model_has_a_zero_gradient() -> None:
    design, targets = kernel_episode()
    alpha = torch.full((1, 24, 3), torch.inf)
    rvm.log_evidence(design.requires_grad_(), targets, alpha, 0.1).sum().backward()
    assert torch.equal(design.grad, torch.zeros_like(design))


def test_log_evidence_reads_no_value_from_an_accelerator() -> None:
    # The meta device has shapes and no values, so that any read would raise.
    features, targets = (tensor.to("meta") for tensor in episode())
    design = (features.requires_grad_(), features)
    evidence = rvm.log_evidence(design, targets, targets.detach(), 0.1, intercept=True)
    evidence.sum().backward()
    assert features.grad.shape == features.shape


@pytest.mark.parametrize("name", SETTINGS)
def test_predictions_are_those_of_the_equivalent_gaussian_process(name: str) -> None:
    design, targets = kernel_episode(tasks=2)
    rows, fit = 0.3 * randn(2, 5, 24), rvm.solve(design, targets, **SETTINGS[name])
    both = torch.cat([design, rows], 1)
    prior = torch.einsum("tip,tpo,tjp->toij", both, 1 / fit.alpha, both)
    prior += fit.noise[..., None, None] * torch.eye(29) + 1e6 * ("intercept" in SETTINGS[name])
    gain = torch.linalg.solve(prior[..., :24, :24], prior[..., :24, 24:])
    mean = torch.einsum("toiq,tio->tqo", gain, targets)
    variance = (prior[..., 24:, 24:] - prior[..., 24:, :24] @ gain).diagonal(dim1=2, dim2=3).mT
    assert_close(fit.predict(rows), (mean, variance), rtol=0, atol=1e-6)


def test_prediction_reads_only_the_kept_columns() -> None:
    design, targets = kernel_episode(tasks=4)
    fit = rvm.solve(design, targets, price=1.0, intercept=True)
    assert (fit.posterior.index < 0).any()
    spoiled = design.masked_fill(~fit.kept.any(2)[:, None], torch.nan)
    assert_close(fit.predict(spoiled), fit.predict(design))


@pytest.mark.parametrize(("shared", "groups"), [(False, 3), (True, 1)])
def test_the_posterior_lists_the_kept_columns_in_order_and_pads_with_zeros(
    shared: bool, groups: int
) -> None:
    design, targets = kernel_episode(tasks=4)
    fit = rvm.solve(design, targets, shared=shared, intercept=True)
    posterior, size = fit.posterior, int(fit.kept.any(2).sum(1).max())
    assert posterior.covariance.shape == (4, groups, size, size)
    for task, index in enumerate(posterior.index):
        kept = fit.kept[task].any(1).nonzero()[:, 0]
        padding = slice(len(kept), None)
        assert index.tolist() == kept.tolist() + [-1] * (size - len(kept))
        assert_close(posterior.centre[task, : len(kept)], design[task, :, kept].mean(0))
        assert not posterior.weights[task, padding].any()
        assert not posterior.centre[task, padding].any()
        uses = (fit.kept[task, index, :groups] & (index >= 0)[:, None]).T
        assert torch.equal(posterior.covariance[task] != 0, uses[:, None] & uses[:, :, None])


@pytest.mark.parametrize("name", SETTINGS)
def test_fit_weights_recovers_a_fit_from_its_alpha_and_noise(name: str) -> None:
    features, targets = episode(tasks=2)
    design, intercept = (features, features), "intercept" in SETTINGS[name]
    fit = rvm.solve(design, targets, **SETTINGS[name])
    again = rvm.fit_weights(design, targets, fit.alpha, fit.noise, intercept=intercept)
    assert_same_fit(again, fit, features @ features.mT)


def test_the_evidence_has_second_derivatives_and_gradients_in_targets_and_alpha() -> None:
    inputs = randn(1, 5, 3), randn(1, 5, 2, seed=1), randn(1, 3, 1, seed=2).exp()
    inputs = tuple(tensor.requires_grad_() for tensor in inputs)

    def evidence(*tensors: torch.Tensor) -> torch.Tensor:
        return rvm.log_evidence(*tensors, 0.3, intercept=True)

    assert torch.autograd.gradcheck(evidence, inputs)
    assert torch.autograd.gradgradcheck(evidence, inputs)
    slope = torch.func.grad(lambda design: evidence(design, *inputs[1:]).sum())(inputs[0])
    assert_close(slope, torch.autograd.grad(evidence(*inputs).sum(), inputs[0])[0])


@pytest.mark.parametrize("groups", [1, 2])
def test_the_predictive_mean_is_that_of_the_posterior_and_passes_gradcheck(groups: int) -> None:
    design, targets, rows = randn(2, 6, 4), randn(2, 6, 2, seed=1), randn(2, 3, 4, seed=2)
    alpha = sparse_alpha(2, 4, groups)

    def mean(design: torch.Tensor, targets: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return predictive_mean(design, targets, alpha, 0.3, rows)

    expected = rvm.fit_weights(design, targets, alpha, 0.3).predict(rows)[0]
    assert_close(mean(design, targets, rows), expected)
    assert torch.autograd.gradcheck(mean, [x.requires_grad_() for x in (design, targets, rows)])
