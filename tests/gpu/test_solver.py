"""The solver on a second device. A simulated one interprets the kernel, and gets toy sizes."""

import pytest
import torch

from sdkt_plugin import rvm

from ..rvm.problems import SETTINGS, assert_same_fit, episode, kernel_episode

pytestmark = pytest.mark.gpu


def agreement(gpu, design, targets, backend="triton", **options):
    """The share of heads that end at the CPU's evidence."""
    fit = rvm.solve(design.to(gpu.device), targets.to(gpu.device), backend=backend, **options)
    assert fit.backend == backend
    assert fit.converged.all()
    on_cpu = "numba" if backend == "triton" else backend
    gap = (
        fit.log_evidence.cpu() - rvm.solve(design, targets, backend=on_cpu, **options).log_evidence
    )
    return (gap.abs() < 1e-5).double().mean()


@pytest.mark.parametrize("name", SETTINGS)
def test_triton_agrees_with_numba_at_full_size(gpu, name):
    shapes = [(50, 5, 15), (50, 2, 125), (50, 20, 5)] if gpu.real else [(1, 2, 2)]
    for tasks, ways, shots in shapes:
        problem = kernel_episode(tasks=tasks, ways=ways, shots=shots, width=96)
        # Rounding may send a rare search to another local optimum.
        assert agreement(gpu, *problem, **SETTINGS[name], tol=1e-4 if gpu.real else 0.5) > 0.95


def test_triton_repeats_itself(gpu):
    """Threads that raced for a matrix would give copies of one problem different answers."""
    copies, ways, shots = (2000, 20, 5) if gpu.real else (2, 2, 1)
    problem = kernel_episode(ways=ways, shots=shots, width=96)
    design, targets = (part.to(gpu.device).expand(copies, -1, -1) for part in problem)
    fit = rvm.solve(design, targets, shared=True, backend="triton")
    assert fit.backend == "triton"
    assert (fit.steps == fit.steps[0]).all()
    torch.testing.assert_close(fit.alpha, fit.alpha[:1].expand_as(fit.alpha), rtol=1e-7, atol=0)


def test_the_block_search_agrees_with_itself_on_the_cpu(gpu):
    tasks, ways, shots = (20, 20, 10) if gpu.real else (1, 3, 3)
    problem = kernel_episode(tasks=tasks, ways=ways, shots=shots, width=96)
    assert agreement(gpu, *problem, backend="blocks", **SETTINGS["budget"]) > 0.8


def test_an_unchecked_solve_and_its_gradient_never_wait(gpu):
    problem = episode(ways=5, shots=20, width=64) if gpu.real else episode(ways=2, shots=2)
    features, targets = (tensor.to(gpu.device) for tensor in problem)
    design = (features.requires_grad_(), features)

    def step():
        fit = rvm.solve(design, targets, learn_noise=True, intercept=True, tol=0.1, check=False)
        rvm.log_evidence(design, targets, fit.alpha, fit.noise, intercept=True).sum().backward()
        return fit.weights

    step()
    with gpu.without_waiting():
        weights = step()
    assert features.grad.isfinite().all()
    assert weights.any()


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_the_other_back_ends_answer_on_the_device(gpu, backend):
    design, targets = kernel_episode(shots=2)
    fit = rvm.solve(design.to(gpu.device), targets.to(gpu.device), backend=backend, tol=0.1)
    assert fit.weights.is_cuda
    assert_same_fit(fit, rvm.solve(design, targets, backend=backend, tol=0.1), design)
