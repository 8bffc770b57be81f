"""The search in blocks on a second device: without waits, and on the paths of a large problem."""

import pytest
import torch
from torch.testing import assert_close

from sdkt_plugin import rvm
from sdkt_plugin.kernels import RBF
from sdkt_plugin.rvm.backends.blocks import block, columns
from sdkt_plugin.strategies.relevance import SharedRVM

from ..rvm.problems import episode, kernel_episode

pytestmark = pytest.mark.gpu


def test_an_unchecked_search_never_waits_and_tells_which_tasks_converged(gpu):
    design, targets = kernel_episode(tasks=4, shots=3)
    options = {"shared": True, "price": 0.5, "intercept": True, "tol": 0.01}
    on_device = design.to(gpu.device), targets.to(gpu.device)
    with gpu.without_waiting():
        fit = rvm.solve(*on_device, backend="blocks", check=False, max_iter=3, **options)
    onward = rvm.solve(design, targets, backend="reference", start=fit, **options)
    assert 0 < fit.converged.sum().item() < fit.converged.numel()
    assert torch.equal(fit.converged.cpu(), onward.steps == 0)
    evidence = rvm.log_evidence(design, targets, fit.alpha.cpu(), 0.1, intercept=True)
    assert_close(fit.log_evidence.cpu(), evidence)


def test_blocks_of_factors_give_the_fit_of_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(columns, "ALWAYS_FORMED", 0)
    monkeypatch.setattr(block, "MIN_FREED", 2)
    monkeypatch.setattr(block, "MIN_CANDIDATES", 4)
    x, targets = episode(ways=5, shots=6, width=3)
    options = {"shared": True, "max_vectors": 4, "tol": 0.5, "backend": "blocks"}
    fits = [
        rvm.solve((x.to(at), x.to(at)), targets.to(at), **options) for at in (gpu.device, "cpu")
    ]
    assert_close(fits[0].weights.cpu(), fits[1].weights)


def test_a_shortlist_stays_on_the_device(gpu, monkeypatch):
    monkeypatch.setattr("sdkt_plugin.api.support.MAX_DENSE_ITEMS", 10)
    monkeypatch.setattr("sdkt_plugin.api.shortlist.MIN_SHORTLIST", 15)
    x, targets = episode()
    strategy, labels = SharedRVM(max_vectors=3, tol=1.0, backend="blocks"), targets.argmax(2)
    heads = [strategy.fit(RBF(16).to(at), x.to(at), labels.to(at)) for at in (gpu.device, "cpu")]
    assert heads[0].weights.is_cuda
    assert torch.equal(heads[0].index.cpu(), heads[1].index)
