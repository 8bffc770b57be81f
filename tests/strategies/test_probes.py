import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from sdkt_plugin.kernels import Cosine, Linear
from sdkt_plugin.strategies.probes import Logistic, NadarayaWatson, NearestMean


def task(ways):
    labels = torch.arange(60)[None] % ways
    noise = torch.randn(2, 60, 8, generator=torch.Generator().manual_seed(0)).double()
    x, new = (noise + 2 * torch.eye(8)[labels] + 1).split(1)
    mean = x.mean(1)
    return x, labels, new, normalize(x[0] - mean), normalize(new[0] - mean)


@pytest.mark.parametrize("ways", [2, 4])
def test_logistic_is_scikit_learns_on_centred_unit_features(ways):
    x, y, new, unit, new_unit = task(ways)
    head = Logistic(cost=3).fit(Cosine(8), x, y)
    expected = LogisticRegression(C=3).fit(unit, y[0]).predict_proba(new_unit)
    np.testing.assert_allclose(head.predict(new).probabilities[0], expected, atol=1e-5)
    assert (head.kept, int(head.stored_values)) == (None, 9 * ways + 8)


def test_nearest_mean_is_scikit_learns():
    x, y, new, unit, new_unit = task(4)
    expected = NearestCentroid().fit(unit, y[0]).predict(new_unit)
    assert NearestMean().fit(Cosine(8), x, y).predict(new).labels[0].tolist() == expected.tolist()


def test_nadaraya_watson_gives_each_class_its_medoids_share_of_the_votes():
    x, y, new, _, _ = task(4)
    head = NadarayaWatson(max_vectors=8, sharpness=2).fit(Linear(8), x, y)
    kept = head.kept[0, :, 0]
    assert (int(kept.sum()), y[0, kept].unique().tolist()) == (8, [0, 1, 2, 3])
    distances = torch.cdist(new[0], x[0, kept]).square() / x[0].var(0, correction=0).sum()
    expected = (-2 * distances).softmax(1) @ torch.eye(4).double()[y[0, kept]]
    torch.testing.assert_close(head.predict(new).probabilities[0], expected)
