from unittest.mock import Mock

import numpy as np
import pytest
import torch

from sdkt_plugin import (
    ClassSplit,
    Composition,
    Protocol,
    Sampler,
    SdktError,
    TaskSplit,
    configure,
    evaluate,
)
from sdkt_plugin.data.digits import Digits
from sdkt_plugin.data.samplers import Balanced, MetaDataset, UnbalancedQueries


def split_of(sizes):
    labels = torch.repeat_interleave(torch.tensor(sizes))
    return ClassSplit("test", torch.rand(len(labels), 1), labels, list(map(str, range(len(sizes)))))


def counts(episode):
    return [y[0].bincount(minlength=episode.ways) for y in (episode.support_y, episode.query_y)]


def test_the_balanced_sampler_draws_the_episodes_of_release_0_1_0():
    split = Digits().load("test")
    for sampler in (None, Balanced()):
        episode = split.episodes(Protocol(3, 2, 1, sampler), 7, [3])
        assert episode.support_index[0].tolist() == [37, 409, 180, 261, 222, 437]
        assert episode.query_index[0].tolist() == [260, 364, 451]


def test_meta_dataset_keeps_to_its_definition():
    sizes = [2, 9, 30, 600, 1] + [150] * 60
    split, protocol, shapes = split_of(sizes), Protocol(5, 5, 5, MetaDataset()), []
    for number in range(400):
        episode = split.episodes(protocol, 0, [number])
        shots, queries = counts(episode)
        own = torch.tensor(sizes)[episode.support_class.unique()]
        assert set(queries.tolist()) == {min(10, int(own.min()) // 2)}
        assert 1 <= shots.min() <= shots.sum() <= 500
        items = torch.cat([episode.support_index, episode.query_index], 1)
        assert len(items.unique()) == items.numel()
        if (own == 150).all() and shots.min() > 20:
            assert 1 < shots.max() / shots.min() < 4.2, "the weights lie from a half to 2"
        shapes.append((episode.ways, int(shots.sum())))
    ways, support = np.array(shapes).T
    assert (ways.min(), ways.max()) == (5, 50)
    assert ways.mean() == pytest.approx(27.5, abs=2)
    assert support.min() < 50 < 450 < np.median(support)
    with pytest.raises(SdktError, match="differ in shape"):
        split.episodes(protocol, 0, range(5))


def test_unbalanced_queries_follow_a_dirichlet_as_far_as_the_classes_reach():
    protocol = Protocol(5, 1, 15, UnbalancedQueries())
    batch = split_of([200] * 8).episodes(protocol, 0, range(600))
    shares = torch.nn.functional.one_hot(batch.query_y).double().mean(1)
    assert batch.query_y.shape == (600, 75)
    assert float(shares.var()) == pytest.approx(0.2 * 0.8 / (5 * 2 + 1), rel=0.1)
    tight = split_of([17] * 5).episodes(protocol, 0, [0])
    assert (int(counts(tight)[1].max()), tight.query_y.numel()) == (16, 75)


def test_a_sampler_that_asks_for_too_much_is_named():
    class Greedy(Sampler):
        def compose(self, sizes, protocol, random):
            return Composition([0, 1], sizes[:2], [1, 1])

    with pytest.raises(SdktError, match="Greedy composed an episode that cannot be drawn"):
        split_of([4, 4]).episodes(Protocol(2, 1, 1, Greedy()), 0, [0])


def test_a_test_under_a_sampler_says_so_and_weighs_episodes_alike(trained_run, tmp_path, sdkt):
    import shutil

    run_dir = shutil.copytree(trained_run, tmp_path / "run")
    result = evaluate(run_dir, {"episode_sampler": "meta-dataset", "max_support": 60})
    assert (result.sampler, result.varying) == ("meta-dataset (max_support=60)", True)
    assert 3 < result.support_size <= 60
    assert result.accuracy == pytest.approx(np.mean(result.curves["per_episode"]))
    assert result.accuracy > 0.8
    printed = sdkt("eval", run_dir, "--sampler", "unbalanced-queries", "--no-tracking").out
    assert "3-way 10-shot, unbalanced-queries" in printed
    with pytest.raises(SdktError, match="must not fall"):
        configure(episode_sampler="meta-dataset", max_ways=3)
    failed = sdkt("run", "--dataset", "sinusoid", "--sampler", "meta-dataset", "--no-tracking")
    assert "takes no sampler" in failed.error


def test_an_epoch_is_shuffled_once_and_its_batches_do_not_depend_on_what_came_before(monkeypatch):
    split = split_of([5, 6])
    asked = [(0, 0), (0, 1), (0, 2), (0, 3), (1, 3), (0, 2)]
    expected = []
    for seed, number in asked:
        order = split.random_state(seed + 2**34, number // 3).permutation(11)
        expected.append(split.items[order[3 * (number % 3) :][:3]])
    shuffles = Mock(wraps=split.random_state)
    monkeypatch.setattr(ClassSplit, "random_state", shuffles)
    for (seed, number), items in zip(asked, expected, strict=True):
        assert torch.equal(split.minibatch(3, seed, number).support_x[0], items)
    assert shuffles.call_count == 4


@pytest.mark.parametrize("rows", [6, 40, 4000])
def test_a_familys_minibatch_holds_distinct_rows_with_their_labels(rows):
    numbers = torch.arange(rows)
    split = TaskSplit("train", numbers[:, None].float(), numbers % 2, numbers // rows, ["task"])
    first, again, second = (split.minibatch(10, 0, number) for number in (0, 0, 1))
    drawn = first.support_x[0, :, 0].long()
    assert len(drawn.unique()) == min(rows, 10)
    assert torch.equal(first.support_y[0], drawn % 2)
    assert torch.equal(first.support_x, again.support_x)
    assert rows < 10 or not torch.equal(first.support_x, second.support_x)
