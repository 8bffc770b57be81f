"""An item of weight `w` counts as `w` copies of it, or the strategy refuses."""

import pytest
import torch

from sdkt_plugin import SdktError, registry
from sdkt_plugin.api import support as support_module
from sdkt_plugin.kernels import RBF, Cosine

WEIGHING = ["gp", "rvm", "rvm-shared", "sgpr"]


def _task():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(30) % 3
    features = torch.randn(30, 6, generator=generator).double() + 2 * torch.eye(6)[labels]
    return features, labels, torch.randint(0, 4, (30,), generator=generator)


@pytest.mark.parametrize("kernel", [Cosine, RBF])
@pytest.mark.parametrize("name", WEIGHING)
def test_a_weight_counts_as_copies(name, kernel):
    features, labels, counts = _task()
    strategy, copies = registry.strategies.load(name)(centre=True), torch.repeat_interleave(counts)
    weighed = strategy.weighted(counts).fit(kernel(6), features[None], labels[None])
    repeated = strategy.fit(kernel(6), features[None, copies], labels[None, copies])
    ours, theirs = (head.predict(features[None] + 0.1) for head in (weighed, repeated))
    torch.testing.assert_close(ours.scores, theirs.scores, atol=0.02, rtol=0)
    torch.testing.assert_close(ours.variance, theirs.variance, atol=0.002, rtol=0)
    assert counts[weighed.index[weighed.index >= 0]].all()


def test_weights_reach_a_kernel_matrix_that_is_never_formed(monkeypatch):
    features, labels, counts = _task()
    strategy = registry.strategies.load("rvm-shared")(price=0).weighted(counts)
    formed = strategy.fit(RBF(6), features[None], labels[None]).predict(features[None])
    monkeypatch.setattr(support_module, "MAX_DENSE_ITEMS", 10)
    unformed = strategy.fit(RBF(6), features[None], labels[None]).predict(features[None])
    torch.testing.assert_close(unformed.scores, formed.scores, atol=0.02, rtol=0)


def test_each_task_of_an_uneven_batch_has_its_own_weights():
    features, labels, counts = _task()
    gp, weights = registry.strategies.load("gp")(), torch.stack([counts.flip(0), counts])
    both = gp.weighted(weights).fit(
        RBF(6), features.expand(2, -1, -1), torch.stack([labels % 2, labels])
    )
    alone = gp.weighted(counts).fit(RBF(6), features[None], labels[None])
    torch.testing.assert_close(
        both.predict(features.expand(2, -1, -1)).scores[1], alone.predict(features[None]).scores[0]
    )


@pytest.mark.parametrize("name", ["svm", "k-medoids", "simpleshot"])
def test_a_strategy_that_cannot_weigh_refuses(name):
    with pytest.raises(SdktError, match="cannot weigh"):
        registry.strategies.load(name)().weighted(torch.ones(3))


@pytest.mark.parametrize("weights", [torch.ones(3), torch.zeros(30), torch.arange(30) - 1.0])
def test_bad_weights_are_refused(weights):
    features, labels, _ = _task()
    with pytest.raises(SdktError, match="weights must be"):
        registry.strategies.load("gp")().weighted(weights).fit(RBF(6), features[None], labels[None])


@pytest.mark.parametrize("name", ["rvm-adapted", "k-medoids-adapted", "sgpr-adapted"])
def test_an_item_of_weight_zero_gets_no_vote(name):
    features, labels, counts = _task()
    counts = counts * (labels != 0)  # A whole class is absent, and some items of the others.
    strategy = registry.strategies.load(name)().weighted(counts)
    head = strategy.fit(Cosine(6), features[None], labels[None])
    assert counts[head.index[head.index >= 0]].all()
    assert head.predict(features[None]).labels.unique().tolist() == [1, 2]
