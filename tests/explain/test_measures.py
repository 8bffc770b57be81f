from functools import partial

import numpy as np
import pytest
import torch

from sdkt_plugin import ExactGP, SharedRVM, kernel_matrix
from sdkt_plugin.explain.faithfulness import measure_faithfulness
from sdkt_plugin.explain.verdicts import Item, VerdictMaker
from sdkt_plugin.fitting.leave_one_out import leave_one_out
from sdkt_plugin.kernels import RBF, Cosine


def blobs(items, ways=3, seed=0):
    labels = torch.arange(items) % ways
    noise = torch.randn(items, 8, generator=torch.Generator().manual_seed(seed))
    return noise + 4 * torch.eye(8)[labels], labels


@pytest.mark.parametrize("kernel", [Cosine, RBF])
@pytest.mark.parametrize("ways", [2, 3])
def test_leave_one_out_equals_fitting_the_gp_again_without_each_item(kernel, ways):
    features, labels = blobs(12, ways)
    found = leave_one_out(kernel(8), features, labels)
    for item in range(12):
        others = torch.arange(12) != item
        head = ExactGP(noise=found.noise).fit(
            kernel(8), features[None, others], labels[None, others]
        )
        torch.testing.assert_close(found.scores[item], head.predict(features[None]).scores[0, item])


def test_wrong_labels_have_the_largest_residuals():
    features, labels = blobs(60)
    labels[[4, 17]] = (labels[[4, 17]] + 1) % 3
    residuals = leave_one_out(Cosine(8), features, labels).residuals
    assert set(residuals.topk(2).indices.tolist()) == {4, 17}


@pytest.mark.parametrize("at_once", [1, 4, 100])
def test_faithfulness_is_the_change_after_refitting_without_each_querys_top_contributor(at_once):
    (support, labels), (queries, _) = blobs(30), blobs(12, seed=1)
    fit = partial(ExactGP(noise=1).fit, RBF(8))
    task = support[None], labels[None]
    found = measure_faithfulness(fit, *task, queries[None], np.random.RandomState(0), at_once)
    for number, query in enumerate(queries[:, None, None]):
        before = fit(*task).predict(query)
        label = before.labels.item()
        others = torch.arange(30) != fit(*task).explain(query).contributions[..., label].argmax()
        after = fit(support[None, others], labels[None, others]).predict(query)
        moved = (after.scores - before.scores)[0, 0, label].abs()
        torch.testing.assert_close(found.top.score[0, number], moved)
    assert found.top.score.mean() > 2 * found.random.score.mean() > 0


def test_a_head_that_keeps_nothing_does_not_move_without_a_top_contributor():
    (support, labels), (queries, _) = blobs(30), blobs(12, seed=1)
    fit = partial(SharedRVM(price=500).fit, RBF(8))
    task = support[None], labels[None]
    assert not fit(*task).kept.any()
    found = measure_faithfulness(fit, *task, queries[None], np.random.RandomState(0))
    assert not any(moved.any() for moved in vars(found.top).values())


@pytest.mark.parametrize("ways", [2, 3])
def test_a_verdict_names_the_largest_contributions_and_says_which_are_alike(ways):
    (features, labels), (queries, _) = blobs(45, ways), blobs(9, ways, seed=1)
    kernel, classes = RBF(8), ["a", "b", "c"][:ways]
    head = SharedRVM(price=0, noise=0.01).fit(kernel, features[None], labels[None])
    support = [Item(str(number), classes[label]) for number, label in enumerate(labels)]
    judge, items = VerdictMaker(head, classes, support), [Item("query")] * 9
    typical = kernel_matrix(kernel, features).mean(0)
    for query, brief, full in zip(
        queries, judge.verdicts(items, queries, 3), judge.verdicts(items, queries, 99), strict=True
    ):
        sizes = sorted(abs(e.contribution) for e in full.evidence)
        assert sorted(abs(e.contribution) for e in brief.evidence) == sizes[-3:]
        shown = sum(e.contribution for e in brief.evidence)
        assert brief.intercept + shown + brief.rest == pytest.approx(brief.score)
        above = kernel_matrix(kernel, query[None], features)[0] > typical
        assert all(e.alike == above[int(e.item.name)] for e in full.evidence)
