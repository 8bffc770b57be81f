from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sdkt_plugin import ClassSplit, Episode, Protocol, SdktError, class_scores, code_targets
from sdkt_plugin.data.digits import Digits


def numbered(sizes):
    """A split whose every item is its own position, with the classes interleaved."""
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    labels = labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))]
    items = torch.arange(len(labels)).float()[:, None]
    return ClassSplit("test", items, labels, [f"c{n}" for n in range(len(sizes))])


@given(
    ways=st.integers(2, 5),
    shots=st.integers(1, 4),
    queries=st.integers(1, 3),
    other_sizes=st.lists(st.integers(0, 12), max_size=5),
    seed=st.integers(0, 2**32 - 1),
    number=st.integers(0, 10**6),
)
@settings(derandomize=True, deadline=None)
def test_an_episode_is_well_formed_and_depends_on_nothing_but_its_number(
    ways, shots, queries, other_sizes, seed, number
):
    split, protocol = numbered([7] * ways + other_sizes), Protocol(ways, shots, queries)
    episode = split.episodes(protocol, seed, [number])
    index = torch.cat([episode.support_index, episode.query_index], dim=1)[0]
    classes = torch.cat([episode.support_class, episode.query_class], dim=1)[0]

    assert len(index.unique()) == protocol.items
    assert episode.x.flatten().tolist() == index.tolist()
    assert classes.tolist() == split.labels[index].tolist()
    assert episode.support_y[0].bincount().tolist() == [shots] * ways
    assert episode.query_y[0].bincount().tolist() == [queries] * ways
    assert len(set(zip(episode.y[0].tolist(), classes.tolist(), strict=True))) == ways
    assert torch.equal(split.episodes(protocol, seed, [number + 1, number]).x[1], episode.x[0])


def test_seed_split_and_number_each_change_the_episode_and_position_tells_no_label():
    split, protocol = numbered([20] * 10), Protocol(4, 5, 2)
    many = split.episodes(protocol, 0, range(400))
    assert len(many.support_index.unique(dim=0)) == 400
    assert not torch.equal(split.episodes(protocol, 1, [0]).x[0], many.x[0])
    assert not torch.equal(replace(split, name="val").episodes(protocol, 0, [0]).x[0], many.x[0])
    assert many.support_y[:, 0].bincount().min() > 70


def test_classes_that_are_too_small_are_named_with_their_sizes():
    with pytest.raises(SdktError, match=r"2 of 3 test classes .*'c1' has 3, 'c2' has 4"):
        numbered([9, 3, 4]).episodes(Protocol(2, 4, 1), 0, [0])


def test_two_classes_have_one_head():
    coded = code_targets(torch.tensor([[0, 1]]), 2)
    assert coded.tolist() == [[[-1], [1]]]
    assert class_scores(coded, 2).argmax(-1).tolist() == [[0, 1]]
    assert code_targets(torch.tensor([[2]]), 3).tolist() == [[[-1, -1, 1]]]


def test_a_missing_task_axis_is_named():
    with pytest.raises(SdktError, match="task axis"):
        Episode(torch.zeros(4, 2), torch.zeros(4), torch.zeros(4, 2), torch.zeros(4))


def test_the_splits_of_digits_share_no_class():
    names = [Digits().load(split).class_names for split in ("train", "val", "test")]
    assert names == [list("01234"), list("56"), list("789")]


def test_a_subclass_of_class_split_decides_which_classes_are_drawn():
    class Few(ClassSplit):
        def usable_classes(self, protocol):
            return super().usable_classes(protocol)[:3]

    split = Few("test", torch.randn(100, 2), torch.arange(100) % 10, list("abcdefghij"))
    for each in (split, split.with_encoder(torch.neg)):
        drawn = each.episodes(Protocol(2, 2, 2), 0, range(20)).support_class
        assert drawn.unique().tolist() == [0, 1, 2]
