import pickle

import gpytorch
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from sdkt_plugin.estimators import RVMClassifier, RVMRegressor


@parametrize_with_checks([RVMClassifier(), RVMRegressor()])
def test_it_passes_scikit_learns_check(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def digits():
    pixels, labels = load_digits(n_class=4, return_X_y=True)
    names = np.array(["zero", "one", "two", "three"])[labels]
    return pixels[::2], names[::2], pixels[1::2], names[1::2]


def test_the_classifier_is_accurate_and_calibrated_from_a_few_rows(digits):
    x, y, new_x, new_y = digits
    classifier = RVMClassifier(max_vectors=12).fit(x, y)
    accuracy = classifier.score(new_x, new_y)
    assert accuracy > 0.95
    assert classifier.predict_proba(new_x).max(1).mean() == pytest.approx(accuracy, abs=0.03)
    assert len(classifier.support_) == 12
    assert np.array_equal(classifier.support_vectors_, x[classifier.support_])
    contributions, intercept = classifier.explain(new_x)
    best = (contributions.sum(1) + intercept).argmax(1)
    assert np.array_equal(classifier.classes_[best], classifier.predict(new_x))


def test_the_budget_can_be_searched(digits):
    search = GridSearchCV(RVMClassifier(), {"max_vectors": [1, 10]}, cv=2).fit(*digits[:2])
    assert search.best_params_ == {"max_vectors": 10}


def test_groups_make_the_temperature_honest_about_copies():
    random = np.random.RandomState(0)
    groups = np.arange(30).repeat(4)
    x, new_x = random.randn(30, 40)[groups], random.randn(200, 40)
    sureness = [
        RVMClassifier(max_vectors=30).fit(x, groups % 2, given).predict_proba(new_x).max(1).mean()
        for given in (None, groups)
    ]
    assert sureness[0] > sureness[1] + 0.1


def test_the_regressor_finds_a_curve_and_its_noise_in_the_targets_units():
    random = np.random.RandomState(0)
    x, new_x = random.uniform(-3, 3, (2, 200, 1))
    y = 500 + 100 * np.sin(x[:, 0]) + 10 * random.randn(200)
    regressor = RVMRegressor(gpytorch.kernels.RBFKernel()).fit(x, y)
    mean, deviation = regressor.predict(new_x, return_std=True)
    assert np.abs(mean - 500 - 100 * np.sin(new_x[:, 0])).mean() < 4
    assert deviation.mean() == pytest.approx(10, rel=0.15)
    assert len(regressor.support_) < 15
    contributions, intercept = regressor.explain(new_x)
    assert np.allclose((contributions.sum(1) + intercept)[:, 0], mean)


def test_an_unknown_kernel_gets_its_near_miss(digits):
    with pytest.raises(ValueError, match="did you mean 'cosine'"):
        RVMClassifier("cosin").fit(*digits[:2])


def test_a_classifier_that_the_first_release_pickled_still_predicts():
    rows, labels = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 2
    fitted = RVMClassifier().fit(rows + labels[:, None], labels)
    del fitted.max_iter, vars(fitted.head_)["warm_start"]
    stored = pickle.dumps(fitted, protocol=2)  # In which modules are plain lines of text.
    assert b"sdkt_plugin.api.kernel_head" in stored
    loaded = pickle.loads(stored.replace(b"sdkt_plugin.api.", b"sdkt_plugin."))
    assert np.array_equal(loaded.predict_proba(rows), fitted.predict_proba(rows))
    assert loaded.get_params() == RVMClassifier().get_params()
