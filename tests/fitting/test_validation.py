import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, recall_score

from sdkt_plugin import Prediction
from sdkt_plugin.fitting.folds import FALSE_ALARM_RATE, OutOfFold, make_folds

_ITEMS = st.tuples(st.integers(0, 3), st.none() | st.integers(0, 6))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(_ITEMS, min_size=2, max_size=40))
def test_folds_are_disjoint_split_no_group_and_leave_every_class_behind(items):
    labels = torch.tensor([label for label, _ in items]).unique(return_inverse=True)[1]
    groups = [group for _, group in items]
    folds = make_folds(torch.arange(len(items))[:, None], labels, groups)
    assert (sum(folds, torch.zeros(len(items))) <= 1).all()
    for fold in folds:
        assert set(labels[~fold].tolist()) == set(labels.tolist())
        inside, outside = ({groups[i] for i in side.nonzero()} for side in (fold, ~fold))
        assert inside & outside <= {None}


def test_every_image_is_held_out_once_in_folds_that_mirror_the_classes():
    labels = torch.tensor([0] * 50 + [1] * 10)
    folds = make_folds(torch.arange(60)[:, None], labels)
    assert [labels[fold].bincount().tolist() for fold in folds] == [[10, 2]] * 5


def test_many_groups_are_dealt_out_whole_and_evenly():
    labels, groups = torch.arange(3000) // 1000, (torch.arange(3000) // 2).tolist()
    folds = make_folds(torch.randn(3000, 2), labels, groups)
    assert [labels[fold].bincount().tolist() for fold in folds] == [[200] * 3] * 5
    assert all(torch.equal(fold[::2], fold[1::2]) for fold in folds)
    assert (sum(folds) == 1).all()


def test_the_scores_are_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 40 + [1] * 9 + [2] * 3)
    prediction = Prediction(torch.randn(52, 3, generator=generator))
    scores = OutOfFold(labels, prediction).scores()
    assert scores.recall == pytest.approx(recall_score(labels, prediction.labels, average=None))
    assert scores.balanced_accuracy == pytest.approx(
        balanced_accuracy_score(labels, prediction.labels)
    )


def test_the_novelty_threshold_raises_false_alarms_at_the_stated_rate():
    # For uniform novelties, the share above a threshold is one less the threshold.
    draws = torch.from_numpy(np.random.RandomState(0).rand(2000, 59))
    thresholds = [
        OutOfFold(torch.zeros(59), Prediction(torch.zeros(59, 2), novelty=row)).novelty_threshold()
        for row in draws
    ]
    assert 1 - np.mean(thresholds) == pytest.approx(FALSE_ALARM_RATE, abs=0.004)
