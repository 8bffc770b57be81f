"""Batches in which some task lacks a class that another has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sdkt_plugin.api.episode import count_ways, is_uneven
from sdkt_plugin.api.head import Explanation, Head, Prediction, spread


def fit_own_classes(fit: Callable[[Tensor, Tensor], Head], inputs: Tensor, targets: Tensor) -> Any:
    """`fit(inputs, targets)`, but that no task is given a class that it has no item of."""
    if not is_uneven(targets):
        return fit(inputs, targets)
    classes, labels = zip(*(task.unique(return_inverse=True) for task in targets), strict=True)
    heads = [fit(x[None], y[None]) for x, y in zip(inputs, labels, strict=True)]
    kept = [head.kept[0].mT for head in heads if head.kept is not None]
    return UnevenHead(
        heads=heads,
        classes=[own.long() for own in classes],
        ways=count_ways(targets) or 0,
        kept=pad_sequence(kept, batch_first=True).mT if kept else None,
        backend=heads[0].backend,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class UnevenHead(Head):
    """One head a task, each on its own `classes`. Any other class scores minus infinity."""

    heads: Sequence[Head]
    classes: Sequence[Tensor]
    ways: int

    def score(self, features: Tensor) -> Prediction:
        parts = [head.predict(x[None]) for head, x in zip(self.heads, features, strict=True)]
        return Prediction.join(
            [part.widened(own, self.ways) for part, own in zip(parts, self.classes, strict=True)]
        )

    def explain(self, query: Tensor) -> Explanation:
        index, contributions, intercepts = [], [], []
        for head, own, x in zip(self.heads, self.classes, self._encode(query), strict=True):
            part = head.explain(x[None])
            index.append(part.index[0])
            contributions.append(spread(part.contributions[0], own, self.ways, 0).transpose(0, 1))
            intercepts.append(spread(part.intercept, own, self.ways, -torch.inf))
        return Explanation(
            index=pad_sequence(index, batch_first=True, padding_value=-1),
            contributions=pad_sequence(contributions, batch_first=True).transpose(1, 2),
            intercept=torch.cat(intercepts),
        )
