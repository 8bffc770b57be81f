"""Seeded problems, and the dense formulae that the solver is checked against."""

import subprocess
import sys
from typing import Any

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor
from torch.distributions import MultivariateNormal
from torch.nn.functional import normalize, one_hot

from sdkt_plugin import rvm
from sdkt_plugin.rvm.design import standardise
from sdkt_plugin.rvm.problem import MIN_RIDGE, MIN_SPARSITY

SETTINGS: dict[str, dict[str, Any]] = {
    "paper": {},
    "learned noise": {"learn_noise": True, "intercept": True},
    "price": {"price": 1.5, "intercept": True},
    "shared": {"shared": True, "price": 2.0, "learn_noise": True},
    "budget": {"shared": True, "max_vectors": 4, "intercept": True},
}


def run_script(script: str) -> str:
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def randn(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def episode(
    tasks: int = 1, ways: int = 3, shots: int = 8, width: int = 16, offset: float = 0, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Unit features of overlapping classes, and one-versus-rest targets."""
    labels = torch.arange(ways).repeat(shots)
    centres, scatter = randn(tasks, ways * (shots + 1), width, seed=seed).tensor_split([ways], 1)
    features = normalize(0.7 * centres[:, labels] + scatter + offset, dim=2)
    return features, (2 * one_hot(labels).double() - 1).repeat(tasks, 1, 1)


def kernel_episode(**shape: Any) -> tuple[Tensor, Tensor]:
    features, targets = episode(**shape)
    return features @ features.mT, targets


def degenerate_problems() -> dict[str, tuple[Tensor, Tensor]]:
    features, targets = episode(shots=3)
    twice, flat, low = features.repeat(1, 2, 1), torch.ones_like(features), features[..., :1]
    kernel, rows = features @ features.mT, [0, 1, 2, 3, 6]
    return {
        "duplicate items": (twice @ twice.mT, targets.repeat(1, 2, 1)),
        "duplicates with other labels": (twice @ twice.mT, torch.cat([targets, -targets], 1)),
        "constant features": (flat @ flat.mT / 7, targets),
        "zero features": (0 * kernel, targets),
        "rank one": (low @ low.mT, targets),
        "one shot": (kernel[:, :3, :3], targets[:, :3]),
        "one item": (kernel[:, :1, :1], targets[:, :1]),
        "unbalanced classes": (kernel[:, rows][:, :, rows], targets[:, rows]),
        "constant targets": (kernel, torch.ones_like(targets)),
        "zero targets": (kernel, 0 * targets),
    }


def dense_evidence(
    design: Tensor, targets: Tensor, alpha: Tensor, noise: Tensor, intercept: bool = False
) -> Tensor:
    """Eq. 7 as an n-dimensional Gaussian, (tasks, outputs).

    The flat prior of an intercept is a very wide Gaussian one, divided by its own density.
    """
    covariance = torch.einsum("tip,tpo,tjp->toij", design, 1 / alpha, design)
    covariance = covariance + noise[..., None, None] * torch.eye(design.shape[1])
    wide = torch.tensor(1e6, dtype=torch.float64)
    gaussian = MultivariateNormal(0 * targets.mT, covariance + intercept * wide)
    return gaussian.log_prob(targets.mT) + intercept * 0.5 * torch.log(2 * torch.pi * wide)


def objective(fit: rvm.Fit, settings: dict[str, Any]) -> Tensor:
    """What the search climbs, for each group of outputs that shares a model."""
    cost = settings.get("price", 0) * fit.kept.sum(1).double()
    if settings.get("shared"):
        return fit.log_evidence.sum(1, keepdim=True) - cost[:, :1]
    return fit.log_evidence - cost


def assert_same_fit(actual: rvm.Fit, expected: rvm.Fit, design: Tensor, tol: float = 1e-6) -> None:
    for name in ("kept", "converged", "alpha", "weights", "noise", "intercept", "log_evidence"):
        got, wanted = getattr(actual, name).cpu(), getattr(expected, name)
        torch.testing.assert_close({name: got}, {name: wanted}, rtol=tol, atol=tol)
    got = [tensor.cpu() for tensor in actual.predict(design.to(actual.alpha.device))]
    torch.testing.assert_close(got, list(expected.predict(design)), rtol=tol, atol=tol)


@st.composite
def random_problems(draw: st.DrawFn, max_size: int) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """A noisy regression on correlated columns, with any valid mix of the solver's options."""
    rows, columns = draw(st.integers(5, max_size)), draw(st.integers(1, max_size))
    outputs, shared, seed = draw(st.integers(1, 3)), draw(st.booleans()), draw(st.integers(0, 999))
    design = randn(1, rows, columns, seed=seed)
    design += draw(st.sampled_from([0, 1, 4])) * randn(1, rows, 1, seed=seed + 1000)
    signal = design @ randn(1, columns, outputs, seed=seed + 2000) / columns**0.5
    budgets = st.none() | st.integers(1, 5) if shared or outputs == 1 else st.none()
    options = {
        "noise": draw(st.sampled_from([0.03, 0.1, 1.0])),
        "learn_noise": draw(st.booleans()),
        "shared": shared,
        "price": draw(st.sampled_from([0.0, 0.5, 3.0])),
        "max_vectors": draw(budgets),
        "intercept": draw(st.booleans()),
    }
    return design, signal + 0.3 * randn(1, rows, outputs, seed=seed + 3000), options


def scaled_problem(seed: int) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """A small regression, often ill-conditioned, whose design, targets and noise take any scale."""
    random = np.random.default_rng(seed)
    rows, columns = random.integers(4, 20), random.integers(2, 16)
    design = random.standard_normal((rows, columns))
    if seed % 4 == 1:
        design = design[:, :2] @ random.standard_normal((2, columns))
        design += 10.0 ** random.integers(-8, -1) * random.standard_normal((rows, columns))
    elif seed % 4 > 1:
        design = np.exp(-((design[:, :1] - design[:, 0]) ** 2) / 10 ** random.uniform(-1, 2))
    weights = random.standard_normal((design.shape[1], 1))
    targets = design @ (weights * (random.random(weights.shape) < 0.3))
    targets += random.choice([0, 0.1, 0.3]) * random.standard_normal((rows, 1))
    unit = 10.0 ** random.integers(-12, 13)
    options = {
        "noise": unit**2 * 10.0 ** random.integers(-16, 4),
        "learn_noise": bool(random.random() < 0.3),
        "intercept": bool(random.random() < 0.5),
        "price": random.choice([0, 0, 0.01, 2]),
    }
    design = design * 10.0 ** random.integers(-12, 13, design.shape[1])
    return torch.tensor(design)[None], torch.tensor(unit * targets)[None], options


def assert_local_optimum(
    fit: rvm.Fit, design: Tensor, targets: Tensor, options: dict[str, Any]
) -> None:
    """For one output: the evidence is as reported, and no change to one column raises it.

    It works by QR on the design, which keeps twice the digits that the solver's Gram matrix does.
    """
    unit, wanted, norms = (
        part[0].numpy() for part in standardise(design, targets, options["intercept"])
    )
    noise, rows, kept = fit.noise.item(), len(unit), fit.kept[0, :, 0].cpu().numpy()
    ridge = np.full(len(kept), np.inf)
    ridge[kept] = fit.alpha[0, :, 0].cpu().numpy()[kept] * noise / norms[kept] ** 2

    def unexplained(by: np.ndarray) -> tuple[np.ndarray, float]:
        """What a model leaves of each column and, last, of the targets; and its log determinant."""
        q, r = np.linalg.qr(np.vstack([unit[:, by], np.diag(ridge[by] ** 0.5)]), "complete")
        volume = np.log(np.diag(r) ** 2 / ridge[by]).sum()
        return q[:rows, by.sum() :].T @ np.hstack([unit, wanted]), volume

    rest, volume = unexplained(kept)
    volume += rows * np.log(2 * np.pi * noise) + options["intercept"] * np.log(
        rows / (2 * np.pi * noise)
    )
    evidence = -0.5 * (rest[:, -1] @ rest[:, -1] / noise + volume)
    slack = 0.05 + 1e-3 * abs(evidence) + 1e-14 * np.square(wanted).sum() / noise
    assert abs(fit.log_evidence.item() - evidence) < slack

    for column, now in enumerate(ridge):
        left = unexplained(kept & (np.arange(len(kept)) != column))[0] if kept[column] else rest
        sparsity, quality = left[:, column] @ left[:, [column, -1]]
        if kept[column] or sparsity > 2 * MIN_SPARSITY:
            ridges = np.append(np.geomspace(MIN_RIDGE, 1e6, 2000), [np.inf, now])
            worth = 0.5 * (quality**2 / noise / (ridges + sparsity) - np.log1p(sparsity / ridges))
            worth -= options["price"] * (ridges < np.inf)
            assert worth.max() - worth[-1] < slack
