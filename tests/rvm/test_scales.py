"""Whatever the scales of the design, the targets and the noise, "converged" means an optimum."""

import pytest
import torch
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.base.errors import SdktError

from .problems import SETTINGS, assert_local_optimum, episode, kernel_episode, randn, scaled_problem

every_backend = pytest.mark.parametrize("backend", ["reference", "numba", "blocks"])


@pytest.mark.parametrize(("backend", "count"), [("reference", 40), ("numba", 1000), ("blocks", 40)])
def test_a_converged_fit_is_a_local_optimum_at_any_scale(backend: str, count: int) -> None:
    unconverged = 0
    for seed in range(count):
        design, targets, options = scaled_problem(seed)
        fit = rvm.solve(design, targets, backend=backend, max_iter=1000, **options)
        if fit.converged.all():
            assert_local_optimum(fit, design, targets, options)
        else:
            unconverged += 1
    assert unconverged <= count // 200


@every_backend
@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(("design_unit", "unit"), [(1e-30, 1e30), (1e20, 1e-9)])
def test_a_change_of_units_changes_only_the_units(
    design_unit: float, unit: float, name: str, backend: str
) -> None:
    design, targets = kernel_episode(shots=4)
    options = {"backend": backend, "tol": 1e-2, **SETTINGS[name]}
    plain = rvm.solve(design, targets, noise=0.1, **options)
    scaled = rvm.solve(design * design_unit, targets * unit, noise=0.1 * unit**2, **options)
    assert torch.equal(scaled.kept, plain.kept)
    assert_close(scaled.weights * design_unit / unit, plain.weights)
    assert_close(scaled.noise / unit**2, plain.noise)


@every_backend
def test_learned_noise_finds_large_targets_whatever_it_starts_from(backend: str) -> None:
    x = randn(22, seed=3)
    design = torch.exp(-((x[:, None] - x) ** 2) / 3)[None]
    targets = 1e6 * (x.sin() + 0.1 * randn(22, seed=4))[None, :, None]
    low, lower, apt = (
        rvm.solve(design, targets, noise=noise, learn_noise=True, backend=backend)
        for noise in (0.1, 1e-20, 1e10)
    )
    assert torch.equal(low.alpha, lower.alpha)
    assert low.converged.all()
    assert low.log_evidence.item() == pytest.approx(apt.log_evidence.item(), abs=2)


def test_nearly_parallel_columns_do_not_wear_the_updates_into_a_cycle() -> None:
    design, targets = kernel_episode(tasks=2, ways=5, shots=20, width=64, offset=100)
    assert rvm.solve(design, targets, max_iter=1000, backend="numba").converged.all()


@every_backend
@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("level", [0.1, 1e6 / 7])
def test_an_intercept_leaves_nothing_of_constant_targets(
    level: float, factored: bool, backend: str
) -> None:
    features, targets = episode(shots=7, width=3)
    design = (features, features) if factored else features @ features.mT
    fit, expected = (
        rvm.solve(design, 0 * targets + value, learn_noise=True, intercept=True, backend=backend)
        for value in (level, 0)
    )
    assert not fit.kept.any()
    assert_close(fit.log_evidence, expected.log_evidence)


@every_backend
@pytest.mark.parametrize(("design_unit", "unit"), [(1e-160, 1.0), (1e-100, 1e100), (1.0, 1e160)])
def test_weights_that_float64_cannot_square_are_refused(
    design_unit: float, unit: float, backend: str
) -> None:
    design, targets = kernel_episode(shots=3)
    with pytest.raises(SdktError, match="too large or too small"):
        rvm.solve(design * design_unit, targets * unit, learn_noise=True, backend=backend)
