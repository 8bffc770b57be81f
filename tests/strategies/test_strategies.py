import itertools

import gpytorch
import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from sdkt_plugin import (
    RVM,
    SVM,
    ExactGP,
    Protocol,
    SdktError,
    SharedRVM,
    code_targets,
    registry,
    rvm,
)
from sdkt_plugin.api.head import require_finite
from sdkt_plugin.data.digits import Digits
from sdkt_plugin.kernels import MAX_DENSE_ITEMS, RBF, Cosine, Linear, kernel_matrix

every_strategy = pytest.mark.parametrize("name", registry.strategies.names())
PROBES = {"random-forest", "logistic", "nearest-mean", "nadaraya-watson", "simpleshot", "tim"}
every_kernel_strategy = pytest.mark.parametrize(
    "name", sorted({*registry.strategies.names()} - PROBES)
)
with_budget = pytest.mark.parametrize(
    "name",
    [
        "rvm",
        "rvm-shared",
        "lasso",
        "sgpr",
        "random-subset",
        "k-medoids",
        "rvm-adapted",
        "sgpr-adapted",
        "k-medoids-adapted",
    ],
)


def strategy(name, **settings):
    return registry.strategies.load(name)(**settings)


def pixels(ways=3, shots=12, tasks=2):
    split = Digits(image_size=8).load("train")
    return split.with_items(split.items.flatten(1)).episodes(
        Protocol(ways, shots, 10), 0, range(tasks)
    )


def accuracy(head, tasks):
    return (head.predict(tasks.query_x).labels == tasks.query_y).double().mean()


@every_kernel_strategy
@pytest.mark.parametrize("ways", [2, 3])
def test_a_strategy_classifies_and_its_contributions_add_up_to_its_scores(name, ways):
    tasks = pixels(ways)
    head = strategy(name).fit(Cosine(64), tasks.support_x, tasks.support_y)
    prediction = head.predict(tasks.query_x)
    assert accuracy(head, tasks) > 0.85
    assert head.kept.shape == (2, 12 * ways, 1 if ways == 2 else ways)
    assert (head.index >= 0).sum(1).tolist() == head.kept.any(2).sum(1).tolist()
    torch.testing.assert_close(prediction.probabilities.sum(-1), torch.ones(2, 10 * ways).double())
    torch.testing.assert_close(
        head.explain(tasks.query_x).scores, prediction.scores, atol=1e-12, rtol=0
    )
    if not name.endswith("adapted"):
        # Centred: over the support set itself, every vector's contributions cancel.
        assert head.explain(tasks.support_x).contributions.mean(1).abs().max() < 1e-9


def awkward_cases():
    x = torch.randn(1, 12, 6, generator=torch.Generator().manual_seed(0))
    y = torch.arange(12)[None] % 3
    return {
        "duplicates": (x[:, :4].repeat(1, 3, 1), y),
        "constant": (torch.ones_like(x), y),
        "zero": (torch.zeros_like(x), y),
        "rank one": (x[..., :1] * torch.arange(6), y),
        "one shot": (x[:, :3], y[:, :3]),
        "one item": (x[:, :1], y[:, :1]),
        "unbalanced": (x, torch.tensor([[0] * 10 + [1, 2]])),
        "absent class": (x, y.clamp_max(1) * 2),
        "huge": (x * 1e4, y),
    }


@every_strategy
@pytest.mark.parametrize("kernel", [Linear, Cosine, RBF])
@pytest.mark.parametrize("case", awkward_cases())
def test_awkward_support_sets_give_finite_predictions(name, kernel, case):
    x, y = awkward_cases()[case]
    prediction = strategy(name).fit(kernel(6), x, y).predict(torch.randn(1, 5, 6))
    assert prediction.probabilities.isfinite().all()
    assert prediction.variance is None or (prediction.variance > 0).all()


def test_a_fit_that_keeps_no_vector_predicts_the_commonest_class():
    x, y = awkward_cases()["unbalanced"]
    head = SharedRVM(price=1e6).fit(Cosine(6), x, y)
    assert not head.kept.any()
    assert head.predict(x).labels.unique().tolist() == [0]


@every_strategy
def test_features_that_are_not_finite_are_refused(name):
    x, y = awkward_cases()["one shot"]
    with pytest.raises(SdktError, match="support features are not finite"):
        strategy(name).fit(Cosine(6), x / 0, y)
    with pytest.raises(SdktError, match="query features are not finite"):
        strategy(name).fit(Cosine(6), x, y).predict(x * torch.nan)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("place", [0, 517, -1])
def test_one_value_that_is_not_finite_is_found_among_many(bad, place):
    values = torch.full((1031,), torch.finfo().max)
    assert require_finite(values, "features") is values
    values[place] = bad
    with pytest.raises(SdktError, match="not finite"):
        require_finite(values, "features")


def test_padding_adds_nothing_to_a_tasks_variance():
    tasks, chosen = pixels(shots=30, tasks=6), strategy("lasso", max_vectors=30, penalty=0.3)
    head = chosen.fit(Cosine(64), tasks.support_x, tasks.support_y)
    padded = [int((head.index < 0).sum(1).argmax())]
    assert (head.index[padded] < 0).any()
    alone = chosen.fit(Cosine(64), tasks.support_x[padded], tasks.support_y[padded])
    torch.testing.assert_close(
        head.predict(tasks.query_x).variance[padded], alone.predict(tasks.query_x[padded]).variance
    )


@with_budget
def test_a_budget_bounds_the_distinct_vectors(name):
    tasks = pixels(ways=4)
    head = strategy(name, max_vectors=6).fit(Cosine(64), tasks.support_x, tasks.support_y)
    assert head.vectors.shape[1] == head.kept.any(2).sum(1).max() <= 6
    assert accuracy(head, tasks) > 0.7


@pytest.mark.parametrize("kind", [RVM, SharedRVM])
def test_a_higher_price_keeps_fewer_vectors(kind):
    tasks = pixels(shots=40)
    heads = [kind(price=p).fit(Cosine(64), tasks.support_x, tasks.support_y) for p in (0, 2, 20)]
    cheap, fair, dear = (int(head.kept.sum()) for head in heads)
    assert cheap > fair > dear > 0


@pytest.mark.parametrize(("ways", "shots"), [(2, 1), (5, 1), (5, 3), (2, 60), (5, 30)])
def test_the_shared_defaults_stay_near_the_gp_at_any_size(ways, shots):
    tasks = pixels(ways, shots, tasks=60)
    sparse, full = (
        accuracy(kind.fit(Cosine(64), tasks.support_x, tasks.support_y), tasks)
        for kind in (SharedRVM(), ExactGP())
    )
    assert sparse > full - 0.04


@pytest.mark.parametrize("name", registry.kernels.names())
def test_every_kernel_classifies_and_passes_a_gradient(name):
    tasks, kernel = pixels(), registry.kernels.load(name)(64)
    x = (3 * tasks.support_x).requires_grad_()
    kernel_matrix(kernel, x).sum().backward()
    assert x.grad.abs().sum() > 0
    head = RVM().fit(kernel, x, tasks.support_y)
    assert (head.predict(3 * tasks.query_x).labels == tasks.query_y).double().mean() > 0.8


def test_a_dense_kernel_past_the_limit_is_refused_with_its_memory():
    items = MAX_DENSE_ITEMS + 1
    with pytest.raises(SdktError, match=r"about 2\.1 GB"):
        ExactGP().fit(RBF(2), torch.rand(1, items, 2), torch.arange(items)[None] % 2)


def test_the_rvm_head_predicts_equation_9_from_its_kept_vectors_alone():
    tasks, kernel = pixels(), Cosine(64)
    head = RVM(centre=False).fit(kernel, tasks.support_x, tasks.support_y)
    fit = rvm.solve(
        kernel_matrix(kernel, tasks.support_x), code_targets(tasks.support_y, 3), intercept=True
    )
    mean, variance = fit.predict(kernel_matrix(kernel, tasks.query_x, tasks.support_x).detach())
    prediction = head.predict(tasks.query_x)
    torch.testing.assert_close(prediction.scores, mean, atol=1e-4, rtol=0)
    torch.testing.assert_close(prediction.variance, variance, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", [RVM, SharedRVM])
def test_the_training_prediction_is_the_heads(kind):
    tasks, kernel, chosen = pixels(), Cosine(64), kind(centre=False, price=0)
    mean = chosen.query_mean(kernel_matrix(kernel, tasks.x), code_targets(tasks.support_y, 3))
    head = chosen.fit(kernel, tasks.support_x, tasks.support_y)
    torch.testing.assert_close(mean, head.predict(tasks.query_x).scores, atol=1e-4, rtol=0)


class Model(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel_of):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.double().likelihood.noise = torch.tensor(0.25).double()
        self.kernel = kernel_of(self.likelihood).double()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


def curve(items=20):
    random = torch.Generator().manual_seed(1)
    x = 6 * torch.rand(items, 1, generator=random).double()
    return x, x[:, 0].sin() + 0.1 * torch.randn(items, generator=random)


def test_the_gp_agrees_with_gpytorch():
    (x, y), query = curve(), torch.linspace(-2, 8, 9).double()[:, None]
    model = Model(x, y, lambda _: RBF(1)).eval()
    expected = model.likelihood(model(query))
    head = ExactGP(noise=0.25, intercept=False).fit(RBF(1), x[None], y[None, :, None])
    found = head.predict(query[None])
    torch.testing.assert_close(found.scores[0, :, 0], expected.mean, atol=1e-6, rtol=0)
    torch.testing.assert_close(found.variance[0, :, 0], expected.variance, atol=1e-6, rtol=0)


def test_sgpr_adds_the_point_that_gpytorchs_bound_prefers():
    x, y = curve()

    def bound(index):
        model = Model(
            x, y, lambda noise: gpytorch.kernels.InducingPointKernel(RBF(1), x[index], noise)
        )
        return gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y).item()

    expected = []
    for _ in range(3):
        expected.append(max(set(range(20)) - {*expected}, key=lambda j: bound([*expected, j])))
    sgpr = strategy("sgpr", noise=0.25, intercept=False, max_vectors=3)
    assert sgpr.fit(RBF(1), x[None], y[None, :, None]).index[0].tolist() == expected


def test_sgpr_with_every_point_is_the_gp():
    tasks = pixels(shots=5)
    sparse, full = (
        kind.fit(Cosine(64), tasks.support_x, tasks.support_y).predict(tasks.query_x)
        for kind in (strategy("sgpr", noise=0.1, centre=False, max_vectors=15), ExactGP())
    )
    torch.testing.assert_close(sparse.scores, full.scores)
    torch.testing.assert_close(sparse.variance, full.variance)


def test_k_medoids_finds_the_best_medoid_of_each_class():
    tasks = pixels(ways=2, shots=6, tasks=1)
    head = strategy("k-medoids", max_vectors=2, centre=False).fit(
        Linear(64), tasks.support_x, tasks.support_y
    )
    x, y = tasks.support_x[0], tasks.support_y[0]
    distance = torch.cdist(x, x).square().masked_fill(y != y[:, None], torch.inf)
    best = min(itertools.combinations(range(12), 2), key=lambda m: distance[list(m)].amin(0).sum())
    assert sorted(head.index[0].tolist()) == list(best)


def test_the_lasso_finds_the_columns_that_made_the_targets():
    x = torch.linspace(0, 60, 30)[None, :, None]
    targets = (
        kernel_matrix(RBF(1), x).detach()[..., [4, 21]] @ torch.tensor([[2.0, 1], [-1, 3]]).double()
    )
    head = strategy("lasso", max_vectors=2).fit(RBF(1), x, targets)
    assert head.index.tolist() == [[4, 21]]
    torch.testing.assert_close(head.predict(x).scores, targets, atol=1e-3, rtol=0)


@pytest.mark.parametrize("cost", [0.1, 1.0, 100.0])
def test_the_svm_dual_is_scikit_learns(cost):
    tasks = pixels()
    matrix, targets = (
        kernel_matrix(Linear(64), tasks.support_x).detach(),
        code_targets(tasks.support_y, 3),
    )
    weights, intercept = SVM(cost=cost).optimum(matrix, targets)
    for task, head in itertools.product(range(2), range(3)):
        peer = SVC(C=cost, kernel="precomputed", tol=1e-9).fit(matrix[task], targets[task, :, head])
        expected = np.zeros(36)
        expected[peer.support_] = peer.dual_coef_[0]
        np.testing.assert_allclose(weights[task, :, head], expected, atol=1e-4)
        np.testing.assert_allclose(intercept[task, head], peer.intercept_[0], atol=1e-4)


def test_the_gradient_through_the_svm_optimum_is_right():
    x = torch.randn(1, 9, 12, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    targets = code_targets(torch.arange(9)[None] % 3, 3)
    assert torch.autograd.gradcheck(
        lambda x: SVM(cost=0.15).optimum(x @ x.mT, targets), x, eps=1e-4, atol=1e-4
    )
