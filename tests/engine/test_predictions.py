from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from sdkt_adapters.protonet import ProtoNet
from sdkt_plugin import (
    ExactGP,
    Head,
    Prediction,
    Problem,
    Protocol,
    SdktError,
    Strategy,
    build_method,
    configure,
    run,
    rvm,
)
from sdkt_plugin.backbones.mlp import MLP
from sdkt_plugin.base.device import GPU_SHARE, batch_values
from sdkt_plugin.data.digits import Digits
from sdkt_plugin.engine.evaluation import Tester
from sdkt_plugin.engine.predictions import Evaluator

GIB = 2**30


def test_a_transductive_method_is_reported_so_under_any_strategy(quick, tmp_path):
    config = configure(quick, method="maml", steps=0, query_statistics=True, strategy="gp")
    assert run(config, tmp_path).transductive


@dataclass(frozen=True)
class BatchCentredHead(Head):
    """Novelty is the distance from the support set, less the mean of that over the queries."""

    support: torch.Tensor

    def score(self, features):
        distance = torch.cdist(features, self.support).amin(-1)
        return Prediction(features[..., :2], novelty=distance - distance.mean(1, keepdim=True))


class BatchCentred(Strategy):
    transductive = True

    def fit(self, kernel, features, targets):
        return BatchCentredHead(features)


def test_a_transductive_head_meets_the_outsiders_among_the_queries():
    torch.manual_seed(0)
    method = build_method("protonet", (1, 16, 16), 2, backbone="mlp").under(BatchCentred())
    predict = Evaluator(Digits().load("test"), torch.device("cpu"))
    found = predict(method, Protocol(2, 20, 10), 0, 20, outsiders=True).metrics()
    assert method.transductive
    assert found["auroc"] > 0.9  # As a batch of their own they would be centred too, giving 0.5.


def test_a_transductive_encoder_sees_one_episode_at_a_time():
    class Centring(ProtoNet):
        transductive = True

        def embed(self, x):
            return super().embed(x) - super().embed(x).mean(1, keepdim=True)

    method = Centring(MLP((1, 16, 16)), Problem(2)).under(ExactGP())
    few, more = (
        Evaluator(Digits().load("test"), torch.device("cpu"))(
            method, Protocol(2, 5, 5), 0, episodes
        )
        for episodes in (2, 9)
    )
    assert torch.equal(
        Prediction.join(few.batches).scores, Prediction.join(more.batches).scores[:2]
    )


def test_a_warm_tester_goes_on_from_the_budget_before_in_fewer_steps(trained_run, monkeypatch):
    solve, steps = rvm.solve, []

    def counting(*arguments, **options):
        fit = solve(*arguments, **options)
        steps[-1] += int(fit.steps.sum())
        return fit

    monkeypatch.setattr(rvm, "solve", counting)
    results = []
    for warm in (False, True):
        tester = Tester.open(trained_run, warm=warm)
        for budget in (5, 6):
            steps.append(0)
            result = tester.test({"strategy": "rvm-shared", "max_vectors": budget})
        results.append(result)
    assert steps[0] == steps[2]
    assert [len(result.notes) for result in results] == [0, 1]
    assert steps[3] < 0.7 * steps[1]
    assert 5 < results[1].support_vectors <= 6
    assert results[1].accuracy == pytest.approx(results[0].accuracy, abs=0.02)


@pytest.mark.parametrize(
    ("free", "held", "used", "share", "spare"),
    [
        (79, 1, 1, "", 79),
        (2, 1, 1, "", 2),
        (2, 4, 1, "", 5),
        (79, 1, 1, "0.05", 3),
        (1, 0, 0, "0.5", 1),
    ],
)
def test_a_batch_fits_in_the_free_memory_and_in_the_trials_share(
    monkeypatch, free, held, used, share, spare
):
    monkeypatch.setenv(GPU_SHARE, share)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GIB, 80 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: held * GIB)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: used * GIB)
    gpu = SimpleNamespace(type="cuda")
    assert batch_values(gpu, 1, 2**28, 32) == min(spare * GIB // 32, 2**28)
    monkeypatch.setenv(GPU_SHARE, "25%")
    with pytest.raises(SdktError, match="no part of a GPU"):
        batch_values(gpu, 1, 2**28, 32)
