"""Whether the top contributor matters: fit again without it, and without a random example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin.api.head import Head, Prediction
from sdkt_plugin.records.metrics import interval95


@dataclass(frozen=True)
class Movement:
    """How far the predicted class moved when one example was left out, `(episodes, queries)`."""

    score: Tensor
    probability: Tensor
    label_changed: Tensor

    @classmethod
    def pool(cls, episodes: list["Movement"]) -> "Movement":
        return cls(*map(torch.cat, zip(*(vars(each).values() for each in episodes), strict=True)))

    def summary(self) -> dict[str, float]:
        """Return means over all queries, and the 95% interval of the score's mean over episodes."""
        means = {name: float(values.double().mean()) for name, values in vars(self).items()}
        return means | {"score_ci95": interval95(self.score.mean(1))}


@dataclass(frozen=True)
class Faithfulness:
    """The movement without each query's top contributor, and without a random support example."""

    top: Movement
    random: Movement

    @classmethod
    def pool(cls, episodes: list["Faithfulness"]) -> "Faithfulness":
        return cls(
            Movement.pool([each.top for each in episodes]),
            Movement.pool([each.random for each in episodes]),
        )

    def summary(self) -> dict[str, dict[str, float]]:
        return {"top": self.top.summary(), "random": self.random.summary()}


def measure_faithfulness(
    fit: Callable[[Tensor, Tensor], Head],
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    random: np.random.RandomState,
    at_once: int = 1,
) -> Faithfulness:
    """Measure how far one task's predictions move when a support item is left out.

    Each fit starts from nothing, so it may put another example in the place of the missing one.

    Args:
        fit: makes a head of a batch of support inputs and their labels.
        support: `(1, items, ...)`, with two items or more of every class.
        labels: `(1, items)`.
        queries: `(1, queries, ...)`.
        random: chooses the items that the top contributors are compared with.
        at_once: how many of those fits memory allows in one batch.
    """
    head = fit(support, labels)
    before = head.predict(queries)
    explanation = head.explain(queries)
    predicted = before.labels[0]
    items = support.shape[1]
    contributions = explanation.contributions[0, torch.arange(len(predicted)), :, predicted]

    top = explanation.index[0, contributions.argmax(1)].cpu()
    at_random = torch.from_numpy(random.randint(items, size=len(top)))
    chosen = torch.stack([top, at_random])
    left_out, fit_of_query = chosen.clamp(min=0).unique(return_inverse=True)
    after = _without_each(fit, support, labels, queries, left_out.split(at_once))

    def movement(fits: Tensor, is_an_item: Tensor) -> Movement:
        def change(read: Callable[[Prediction], Tensor]) -> Tensor:
            return (read(after)[fits, torch.arange(len(fits))] - read(before)).cpu() * is_an_item

        own = predicted[None, :, None]
        return Movement(
            score=change(lambda p: p.scores.take_along_dim(own, 2)[..., 0]).abs(),
            probability=change(lambda p: p.probabilities.take_along_dim(own, 2)[..., 0]).abs(),
            label_changed=change(lambda p: p.labels) != 0,
        )

    # A head that keeps nothing has no top contributor, so nothing is left out and nothing moves.
    return Faithfulness(*map(movement, fit_of_query, chosen >= 0))


def _without_each(
    fit: Callable[[Tensor, Tensor], Head],
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    batches: Sequence[Tensor],
) -> Prediction:
    """Predict the queries once without each item of the `batches`, as a task of its own."""
    items = support.shape[1]
    parts = []
    for missing in batches:
        others = torch.arange(items - 1) + (torch.arange(items - 1) >= missing[:, None])
        head = fit(support[0, others], labels[0, others])
        parts.append(head.predict(queries.expand(len(missing), *queries.shape[1:])))
    return replace(Prediction.join(parts), calibration=parts[0].calibration)
