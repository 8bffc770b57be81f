"""The three steps of `rvm-adapted` for classes: select, fit the metric, vote."""

from dataclasses import replace

import pytest
import torch
from sklearn.datasets import load_iris, make_blobs, make_circles
from torch.nn.functional import one_hot
from torch.overrides import TorchFunctionMode

from sdkt_plugin import AdaptedRVM, ExactGP, Protocol, kernel_matrix, registry
from sdkt_plugin.data.digits import Digits
from sdkt_plugin.estimators import RVMClassifier
from sdkt_plugin.kernels import RBF, BatchNormArcCosine, BatchNormRBF, Cosine, Linear
from sdkt_plugin.strategies.adapted import discriminant
from sdkt_plugin.strategies.adapted.discriminant import discriminants
from sdkt_plugin.strategies.adapted.examples import Examples
from sdkt_plugin.strategies.adapted.moments import Moments
from sdkt_plugin.strategies.adapted.selection import most_typical

WIDTH = 60


def of_kinds(labels_of_kinds, shots, seed=0, tasks=3):
    """Items of well separated kinds, with each one's label and its kind."""
    random = torch.Generator().manual_seed(seed)
    kinds = (torch.arange(len(labels_of_kinds) * shots) % len(labels_of_kinds)).expand(tasks, -1)
    x = torch.randn(*kinds.shape, WIDTH, generator=random) + 7 * torch.eye(WIDTH)[kinds]
    return x, torch.tensor(labels_of_kinds)[kinds], kinds


def kept_of_each_class(head, labels):
    return (one_hot(labels) * head.kept[..., :1]).sum(1)


def top_evidence(head, queries):
    answers = head.predict(queries).labels[..., None, None]
    places = head.explain(queries).contributions.take_along_dim(answers, 3).argmax(2)[..., 0]
    return head.index.gather(1, places)


def test_the_top_evidence_has_the_kind_of_the_query():
    merged = [0, 1, 2] * 4
    (x, y, kinds), (new, _, new_kinds) = of_kinds(merged, 12), of_kinds(merged, 12, seed=1)
    head = AdaptedRVM().fit(Cosine(WIDTH), x, y)
    assert (kinds.gather(1, top_evidence(head, new)) == new_kinds).double().mean() > 0.95


@pytest.mark.parametrize("budget", [None, 8])
def test_a_varied_class_keeps_more_than_a_uniform_one_of_its_size(budget):
    x, y, kinds = of_kinds([0, 0, 0, 0, 1, 2], 40)
    used = (y[0] > 0) | (torch.arange(240) < 60)
    head = AdaptedRVM(max_vectors=budget).fit(Cosine(WIDTH), x[:, used], y[:, used])
    counts = kept_of_each_class(head, y[:, used])
    assert (counts[:, 0] >= 4).all()
    assert (counts[:, 1:] < counts[:, :1]).all()
    for task_kinds, kept in zip(kinds[:, used], head.kept[..., 0], strict=True):
        assert len(task_kinds[kept].unique()) == 6


def test_among_few_items_a_class_keeps_five_at_most():
    x, y, kinds = of_kinds([0, 0, 0, 1], 10)
    used = (kinds[0] == 3) | (torch.arange(40) < 3) | ((kinds[0] == 0) & (torch.arange(40) < 30))
    head = AdaptedRVM().fit(Cosine(WIDTH), x[:, used], y[:, used])
    assert kept_of_each_class(head, y[:, used]).max() == 5


@pytest.mark.parametrize("name", ["rvm-adapted", "k-medoids-adapted", "sgpr-adapted"])
@pytest.mark.parametrize("ways", [2, 4])
def test_evidence_is_a_share_of_one_vote_for_its_own_class(name, ways):
    (x, y, _), (new, _, _) = (of_kinds([*range(ways)] * 2, 10, seed) for seed in (0, 1))
    head = registry.strategies.load(name)().fit(Cosine(WIDTH), x, y)
    explanation, own = head.explain(new / 3), one_hot(y.gather(1, head.index.clamp_min(0)), ways)
    shares = (explanation.contributions * own[:, None]).sum(3)
    assert (shares >= 0).all()
    torch.testing.assert_close(shares.sum(2), torch.ones_like(shares[..., 0]))
    torch.testing.assert_close(shares @ own.double(), head.predict(new / 3).probabilities)
    dual = kernel_matrix(head.kernel, new / 3, head.vectors) * (head.index >= 0)[:, None]
    torch.testing.assert_close(dual, shares)


@pytest.mark.parametrize("width", [4, 40])
@pytest.mark.parametrize("pull", [1e-9, 1e9])
def test_held_out_logits_are_those_of_a_fit_without_the_item(width, pull, monkeypatch):
    # Between these two, a held-out item also takes its part of the pull with it.
    monkeypatch.setattr(discriminant, "_FIRM_PULL", pull)
    monkeypatch.setattr(discriminant, "_LIGHT_PULL", pull)
    monkeypatch.setattr(Examples, "few", torch.tensor([[False]]))
    random = torch.Generator().manual_seed(0)
    points = torch.randn(1, 18, width, generator=random).double()
    weights = 0.5 + torch.rand(1, 18, generator=random).double()
    examples = Examples(points, torch.arange(18)[None] % 3, weights, 3, torch.ones_like(weights))
    index, rows = torch.tensor([[0, 1, 2, 3, 4]]), torch.arange(18)[None]
    cells = examples.cells(index)

    def variance(each):
        squares = each.residuals(each.labels, 3).square().sum(2)
        return float((each.weights * squares).sum() / each.weights.sum())

    whole = discriminants(examples, index, cells, rows, [1.0])
    for item in (8, 11):
        others = replace(examples, weights=weights.index_fill(1, torch.tensor(item), 0))
        same_ridge = [variance(examples) / variance(others)]
        refits = (discriminants(others, index, cells, r, same_ridge) for r in (rows, rows[:, :1]))
        for held, refit, other in zip(whole, *refits, strict=True):
            # Fits differ in one number, their estimate of an item's noise, as these two do.
            free = torch.cat([torch.ones(1, 1, 5), refit.bias - other.bias], 1)[0].T

            def unexplained(logits, refit=refit, free=free, item=item):
                gap = (logits - points[:, item, None] @ refit.weights - refit.bias)[0].T
                return (gap - free @ torch.linalg.lstsq(free, gap).solution).norm()

            assert unexplained(held.held_out[:, item, None]) < 1e-6
            assert unexplained(points[:, item, None] @ held.weights + held.bias) > 1e-3


def exclusive_or():
    x = 2 * torch.rand(600, 6, generator=torch.Generator().manual_seed(0)) - 1
    return x * torch.tensor([0.01, 5, 1000, 1, 1, 30]), (x[:, 0] * x[:, 1] > 0).long()


@pytest.mark.parametrize(
    ("table", "least"),
    [
        (lambda: load_iris(return_X_y=True), 0.92),
        (lambda: make_circles(400, noise=0.08, factor=0.5, random_state=0), 0.97),
        (lambda: make_blobs(300, centers=[[2, 2], [6, 6], [10, 10]], random_state=0), 0.97),
        (exclusive_or, 0.9),
    ],
)
def test_a_narrow_table_needs_no_scaling_and_no_other_kernel(table, least):
    x, y = (torch.as_tensor(part)[None] for part in table())
    head = AdaptedRVM().fit(Cosine(x.shape[2]), x[:, ::2], y[:, ::2])
    assert (head.predict(x[:, 1::2]).labels == y[:, 1::2]).double().mean() > least


@pytest.mark.parametrize("kernel", [Cosine, RBF])
def test_one_wild_value_does_not_set_the_scale(kernel):
    x, y = (torch.as_tensor(part)[None] for part in load_iris(return_X_y=True))
    x[0, 4, 2:] = 999_999
    head = AdaptedRVM().fit(kernel(4), x[:, ::2], y[:, ::2])
    assert (head.predict(x[:, 1::2]).labels == y[:, 1::2]).double().mean() > 0.92


def test_rows_of_categories_that_recur_under_both_labels_get_their_frequencies():
    random = torch.Generator().manual_seed(0)
    x = torch.randint(2, (1, 600, 3), generator=random).double()
    chance = (x @ torch.tensor([2.5, 1.5, 0.0]).double() - 2).sigmoid()
    y = (torch.rand(1, 600, generator=random) < chance).long()
    head = AdaptedRVM().fit(Cosine(3), x, y)
    assert (head.predict(x).probabilities[..., 1] - chance).abs().mean() < 0.06


@pytest.mark.parametrize(("levels", "columns", "least"), [(2, 2, 1), (2, 3, 1), (3, 2, 0.85)])
def test_an_interaction_of_a_few_categories_is_learned(levels, columns, least):
    x = torch.randint(levels, (200, columns), generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] + x[:, 1]) % 2
    assert torch.equal(
        AdaptedRVM().fit(Cosine(columns), x[None], y[None]).predict(x[None]).labels[0], y
    )
    assert RVMClassifier().fit(x.numpy(), y.numpy()).score(x.numpy(), y.numpy()) >= least


def test_a_task_is_fitted_alike_beside_one_of_another_view():
    circles, y = (torch.as_tensor(part) for part in make_circles(100, noise=0.05, random_state=0))
    noise = torch.randn(100, 2, generator=torch.Generator().manual_seed(0)).double()
    x, y = torch.stack([circles, noise + 1.5 * y[:, None]]), y.expand(2, -1)
    together = AdaptedRVM().fit(Cosine(2), x, y)
    assert together.kernel.curved.flatten(1).any(1).tolist() == [True, False]
    for task in (slice(0, 1), slice(1, 2)):
        alone = AdaptedRVM().fit(Cosine(2), x[task], y[task])
        found, expected = alone.predict(x[task] / 2), together.predict(x / 2)
        torch.testing.assert_close(found.scores, expected.scores[task], atol=1e-4, rtol=0)
        torch.testing.assert_close(found.novelty, expected.novelty[task], atol=1e-4, rtol=0)
        assert alone.stored_values == together.stored_values[task]


@pytest.mark.parametrize("kernel", [Cosine, BatchNormRBF])
def test_at_one_shot_it_is_level_with_the_gp(kernel):
    split = Digits(image_size=8).load("train")
    tasks = split.with_items(split.items.flatten(1)).episodes(Protocol(5, 1, 20), 0, range(200))
    ours, full = (
        each.fit(kernel(64), tasks.support_x, tasks.support_y).predict(tasks.query_x).labels
        for each in (AdaptedRVM(), ExactGP())
    )
    assert (ours == tasks.query_y).double().mean() > (full == tasks.query_y).double().mean() - 0.01


def test_with_only_the_plain_distance_the_nearest_kept_item_leads():
    (x, y, _), (new, _, _) = (of_kinds([0, 1, 2], 20, seed, tasks=1) for seed in (0, 1))
    head = AdaptedRVM(plain_share=1, max_vectors=3).fit(Cosine(WIDTH), x, y)
    distances = torch.cdist(head.kernel.points(new / 9), head.kernel.points(head.vectors))
    assert torch.equal(top_evidence(head, new / 9), head.index.gather(1, distances.argmin(2)))


def test_pins_and_bars_hold_in_a_class_larger_than_the_sample():
    x, y, _ = of_kinds([0, 1], 300, tasks=1)
    keep, forbid = torch.arange(600) < 2, (y[0] == 1) & (torch.arange(600) > 1)
    head = AdaptedRVM().steered(keep, forbid).fit(Cosine(WIDTH), x, y)
    assert head.kept[0, :2].all()
    assert not head.kept[0, forbid].any()


def test_it_decomposes_no_matrix_in_a_way_that_a_gpu_does_a_task_at_a_time():
    called = set()

    class Recording(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **kwargs or {})

    x, y = (torch.as_tensor(part)[None] for part in make_circles(60, random_state=0))
    with Recording():
        AdaptedRVM().fit(Cosine(2), x, y)
    assert "linalg_cholesky" in called
    assert not [name for name in called if "eig" in name.removesuffix("weights") or "svd" in name]


def test_the_nearest_item_is_most_typical_and_only_a_true_tie_goes_to_the_outer_one():
    # In class 0 the inner item is nearer to the mean by a hair. Class 1 is a pair, and so a tie.
    points = torch.tensor([[9.0, 11.0, 7.0 - 3e-6, 13.0, -3.0, -5.0]], dtype=torch.float64)
    ones = torch.ones_like(points)
    examples = Examples(points[..., None], torch.tensor([[0, 0, 0, 0, 1, 1]]), ones, 2, ones)
    assert most_typical(examples, ones.bool()).nonzero()[:, 1].tolist() == [0, 5]


@pytest.mark.parametrize("curved", [False, True])
def test_a_step_against_the_gradient_lowers_the_held_out_loss(curved):
    if curved:
        x, y = make_circles(80, noise=0.15, factor=0.5, random_state=0)
    else:
        x, y = make_blobs(80, n_features=6, centers=2, cluster_std=12, random_state=0)
    points = torch.tensor(x)[None].requires_grad_()
    labels = torch.tensor(y)[None]
    head = AdaptedRVM().fit(Linear(0), points, labels)
    assert (head.kernel.curved is not None) == curved

    loss = AdaptedRVM().held_out_loss(points, labels, 2)
    loss.backward()
    step = 1e-4 * points.grad / points.grad.norm()
    with torch.no_grad():
        gain = loss - AdaptedRVM().held_out_loss(points - step, labels, 2)
    # The blend is held fixed, and its prior keeps it a little off the least loss.
    assert float(gain) == pytest.approx(float((step * points.grad).sum()), rel=0.2)


def test_each_scatter_is_that_of_the_items_around_their_own_means():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(1, 30, 4, generator=generator).double()
    weights = torch.rand(1, 30, generator=generator).double()
    labels = torch.arange(30)[None] % 4
    examples = Examples(points, labels, weights, 4, torch.ones_like(weights))
    # The last two classes keep nothing, and each is then a cell of its own.
    index = torch.tensor([[0, 4, 1, -1]])
    cells = examples.cells(index)
    moments = Moments.of(examples, index, cells)
    for groups, scatter in [
        (labels, moments.by_class.scatter),
        (cells.where(labels < 2, labels + 2), moments.by_cell.scatter),
        (labels * 0, moments.overall()[2]),
    ]:
        residuals = examples.residuals(groups, 6)
        torch.testing.assert_close(scatter, residuals.mT @ (weights[..., None] * residuals))


def test_under_the_arc_cosine_kernel_two_kept_items_follow_a_curved_boundary():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, 1000, 6, generator=generator)
    y = (x[..., 0] * x[..., 1] > 0).long()
    found = {}
    for kind in (Cosine, BatchNormArcCosine):
        head = AdaptedRVM(max_vectors=2).fit(kind(6).eval(), x[:, :200], y[:, :200])
        found[kind] = (head.predict(x[:, 200:]).labels == y[:, 200:]).double().mean()
    assert found[BatchNormArcCosine] > 0.8 > 0.65 > found[Cosine]


@pytest.mark.parametrize("width", [16, 3000])
def test_the_random_directions_give_the_arc_cosine_kernel(width):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, 20, width, generator=generator) + torch.randn(width, generator=generator)
    unit = torch.nn.functional.normalize(x.double(), dim=2)
    angle = (unit @ unit.mT).clamp(-1, 1).acos()
    exact = (angle.sin() + (torch.pi - angle) * angle.cos()) / torch.pi
    found = kernel_matrix(BatchNormArcCosine(width).eval(), x)
    torch.testing.assert_close(found, exact, atol=0.05, rtol=0)
