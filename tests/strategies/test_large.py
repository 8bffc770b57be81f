"""Heads of large problems: more items than a kernel matrix may hold, and many classes."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sdkt_plugin.api import shortlist as shortlists
from sdkt_plugin.api import support as support_module
from sdkt_plugin.api.episode import code_targets
from sdkt_plugin.estimators import RVMClassifier, RVMRegressor
from sdkt_plugin.kernels import MAX_DENSE_ITEMS, RBF, kernel_matrix
from sdkt_plugin.rvm import design
from sdkt_plugin.strategies.relevance import RVM, SharedRVM
from sdkt_plugin.strategies.subsets import RandomSubset


@pytest.fixture(autouse=True)
def a_short_shortlist(monkeypatch):
    monkeypatch.setattr(shortlists, "MIN_SHORTLIST", 60)


def rings(items, tasks=1, seed=0):
    """Three classes that no linear kernel tells apart."""
    torch.manual_seed(seed)
    labels = torch.arange(items).expand(tasks, -1) % 3
    direction = torch.nn.functional.normalize(torch.randn(tasks, items, 2), dim=2)
    return direction * (labels[..., None] + 0.5) + 0.1 * torch.randn(tasks, items, 2), labels


@pytest.mark.parametrize(
    "chosen", [SharedRVM(max_vectors=20), RVM(max_vectors=20), RVM(price=5), RandomSubset()]
)
def test_a_head_from_the_shortlist_reads_the_items_that_it_names(chosen, monkeypatch):
    monkeypatch.setattr(support_module, "MAX_DENSE_ITEMS", 100)
    monkeypatch.setattr(design, "PIECE_ENTRIES", 5000)
    (x, labels), (queries, truth), kernel = rings(300, 2), rings(200, 2, seed=1), RBF(2)
    head = chosen.fit(kernel, x, labels)
    assert (head.predict(queries).labels == truth).double().mean() > 0.95
    for task, index in enumerate(head.index):
        real = index >= 0
        assert real.sum() <= (chosen.settings.max_vectors or 60)
        assert torch.equal(head.kept[task].any(1).nonzero()[:, 0], index[real].sort().values)
        assert torch.equal(head.vectors[task, real], x[task, index[real]])
        similarity = kernel_matrix(kernel, x[task], x[task, index[real]])
        assert_close(head.mean_similarity[task, real], similarity.mean(0))


@pytest.mark.parametrize("sizes", [(500, 8), (400, 100, 8)])
def test_the_shortlist_shares_its_places_among_the_classes_whatever_the_order(sizes):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    x, order = rings(len(labels))[0][0], torch.randperm(len(labels))
    both = (
        torch.stack([x, x[order]]),
        code_targets(torch.stack([labels, labels[order]]), len(sizes)),
    )
    plain, shuffled = shortlists.shortlist(*both, len(sizes))
    assert torch.equal(order[shuffled].sort().values, plain)
    *large, small = labels[plain].bincount().tolist()
    assert small == 8
    assert large == pytest.approx([52 / len(large)] * len(large), abs=2)


def test_the_regressor_takes_more_items_than_a_kernel_matrix_may_hold():
    generator = np.random.default_rng(0)
    x = generator.uniform(-5, 5, (3 * MAX_DENSE_ITEMS, 1))
    fitted = RVMRegressor(price=2).fit(x, np.sin(x[:, 0]) + 0.1 * generator.normal(size=len(x)))
    mean, deviation = fitted.predict(x[:100], return_std=True)
    assert fitted.head_.backend == "blocks"
    assert np.array_equal(fitted.support_vectors_, x[fitted.support_])
    assert np.abs(mean - np.sin(x[:100, 0])).mean() < 0.01
    assert deviation == pytest.approx(0.1, rel=0.03)


def test_the_classifier_does_too(monkeypatch):
    monkeypatch.setattr(support_module, "MAX_DENSE_ITEMS", 100)
    (x, labels), (queries, truth) = rings(300), rings(200, seed=1)
    fitted = RVMClassifier("matern", strategy="rvm-shared").fit(x[0].numpy(), labels[0].numpy())
    assert fitted.head_.backend == "blocks"
    assert fitted.score(queries[0].numpy(), truth[0].numpy()) > 0.95


def test_many_separate_heads_keep_small_covariances_and_predict_the_same(monkeypatch):
    (x, labels), (queries, _) = rings(60, 2), rings(20, 2, seed=1)
    joint = RVM().fit(RBF(2), x, labels)
    monkeypatch.setattr(support_module, "_MAX_JOINT_COVARIANCES", 0)
    separate = RVM().fit(RBF(2), x, labels)
    assert separate.uncertainty.form.shape[3] < joint.uncertainty.form.shape[3]
    assert_close(separate.predict(queries).variance, joint.predict(queries).variance)
