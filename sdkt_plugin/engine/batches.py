"""Episodes, which need not all have one shape, as batches that do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor

from sdkt_plugin.api.episode import Episode


def batched(
    draw: Callable[[int], Episode], numbers: Iterable[int], most: Callable[[Episode], int]
) -> Iterator[tuple[list[int], Episode]]:
    """Runs of equally shaped episodes, each with its numbers, of at `most` so many tasks."""
    drawn = ((number, draw(number)) for number in numbers)
    for _, run in groupby(drawn, lambda each: _shape(*each)):
        for first in run:
            own, episodes = zip(first, *islice(run, most(first[1]) - 1), strict=True)  # noqa: B031
            yield list(own), _joined(episodes)


def held_out_support(episode: Episode) -> Episode:
    """One task without its queries, in which a support item of each class that has two is one."""
    x, y = episode.support_x, episode.support_y
    same = y[0, :, None] == y[0]
    held = (same.tril(-1).sum(1) == 0) & (same.sum(1) > 1)
    return Episode(x[:, ~held], y[:, ~held], x[:, held], y[:, held], episode.ways)


def _shape(number: int, episode: Episode) -> Any:
    if type(episode) is not Episode:  # There is no telling how its own fields would be joined.
        return number
    return [value.shape if isinstance(value, Tensor) else value for value in vars(episode).values()]


def _joined(episodes: tuple[Episode, ...]) -> Episode:
    if len(episodes) == 1:
        return episodes[0]
    names = [name for name, value in vars(episodes[0]).items() if isinstance(value, Tensor)]
    tensors: Any = {name: torch.cat([getattr(each, name) for each in episodes]) for name in names}
    return replace(episodes[0], **tensors)
