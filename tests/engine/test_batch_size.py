"""The memory that a test allows a task, against what its tensors really take."""

import weakref

import pytest
import torch
from sklearn.datasets import load_digits
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sdkt_adapters.dkt import DKT
from sdkt_adapters.maml import MAML
from sdkt_plugin import Episode, Problem, registry
from sdkt_plugin.backbones.identity import Identity
from sdkt_plugin.backbones.mlp import MLP
from sdkt_plugin.engine.batch_size import BYTES_A_VALUE, values_of_a_task
from sdkt_plugin.kernels import BatchNormArcCosine, Ensemble, WithTanimoto


class PeakMemory(TorchDispatchMode):
    """Follows the bytes of the tensors that are made in a block."""

    def __init__(self):
        super().__init__()
        self.alive = weakref.WeakSet()
        self.peak = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if not op.is_view:
            self.alive.update(
                t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t)
            )
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.alive))
        return result


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Pieces have a fixed size, which is next to nothing beside a full batch."""
    monkeypatch.setattr("sdkt_plugin.rvm.design.PIECE_ENTRIES", 2**12)
    monkeypatch.setattr("sdkt_plugin.api.noise._CACHED_ENTRIES", 2**12)


def fitted_within_its_allowance(method, episode):
    with PeakMemory() as memory:
        head = method.adapt(episode.support_x, episode.support_y)
        head.predict(episode.query_x)
    allowed = BYTES_A_VALUE * values_of_a_task(method, episode)
    assert allowed / 20 < memory.peak < allowed
    return head


def under(strategy, kernel="bn-rbf", backbone=Identity):
    def build(shape, problem):
        method = DKT(backbone(shape), problem, kernel=kernel)
        return method.under(registry.strategies.load(strategy)())

    return build


def wide_mlp(shape):
    return MLP(shape, hidden_units=512)


def in_an_ensemble(shape, problem):
    method = DKT(Identity(shape), problem)
    method.kernel = WithTanimoto(Ensemble(BatchNormArcCosine(2), members=3), raw_features=2)
    return method


def maml(shape, problem):
    return MAML(wide_mlp(shape), problem, inner_steps=2)


@pytest.mark.parametrize(
    ("build", "ways", "support", "queries", "width"),
    [
        pytest.param(under("rvm-adapted"), 5, 25, 10, 2048, id="more features than items"),
        pytest.param(under("rvm-adapted"), 3, 150, 6, 150, id="as many features as items"),
        pytest.param(under("rvm-adapted", "bn-arccos"), 5, 25, 10, 8, id="a wide feature map"),
        pytest.param(in_an_ensemble, 5, 25, 10, 8, id="a wide feature map for each member"),
        pytest.param(under("gp"), 5, 5, 10, 1024, id="copies of the features"),
        pytest.param(under("random-subset"), None, 60, 10, 4, id="searches over noises"),
        pytest.param(under("random-forest"), 2, 8, 500, 2, id="trees by queries"),
        pytest.param(under("gp", "spectral"), 2, 60, 60, 40, id="a matrix for each feature"),
        pytest.param(under("gp", backbone=wide_mlp), 2, 6, 6, 1, id="more features than inputs"),
        pytest.param(maml, 2, 2, 2, 1, id="weights for each task"),
    ],
)
def test_a_task_takes_no_more_memory_than_it_is_allowed(build, ways, support, queries, width):
    torch.manual_seed(0)
    tested = build((width,), Problem(ways)).eval()
    x = torch.randn(1, support + queries, width)
    y = torch.arange(support + queries)[None] % ways if ways else x[..., :1].sin()
    task = torch.tensor([0])
    episode = Episode(x[:, :support], y[:, :support], x[:, support:], y[:, support:], task=task)

    fitted_within_its_allowance(tested, episode)


@pytest.mark.parametrize(
    ("strategy", "ways", "shots", "width"),
    [
        ("rvm-adapted", 10, 3, 1600),
        ("rvm-adapted", 10, 5, 1600),
        ("rvm-adapted", 5, 5, 64),
        ("k-medoids-adapted", 10, 5, 1600),
    ],
)
def test_a_vote_with_curves_takes_no_more_memory_than_it_is_allowed(strategy, ways, shots, width):
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    each_class = [(labels == n).nonzero()[:, 0][torch.randperm(170)] for n in range(ways)]
    chosen = torch.stack(each_class, 1)[: shots + 1].flatten()[None]
    x, y = (pixels[chosen].float() @ torch.randn(64, width)).relu(), labels[chosen]
    episode = Episode(x[:, ways:], y[:, ways:], x[:, :ways], y[:, :ways])
    tested = under(strategy)((width,), Problem(ways)).eval()
    assert fitted_within_its_allowance(tested, episode).kernel.curved is not None
