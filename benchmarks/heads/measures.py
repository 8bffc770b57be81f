"""What is measured of one head on one draw."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from heads.problems import Draw
from sdkt_plugin import AdaptedRVM, KernelHead, Strategy, kernel_matrix
from sdkt_plugin.api.shortlist import rank_in_class
from sdkt_plugin.api.support import positions_of
from sdkt_plugin.explain.evidence import measure_top_evidence
from sdkt_plugin.explain.faithfulness import measure_faithfulness
from sdkt_plugin.kernels import centred
from sdkt_plugin.records.metrics import auroc, classification
from sdkt_plugin.strategies.adapted.examples import totals
from sdkt_plugin.strategies.adapted.task import Task

Figures = dict[str, float]

_REFITTED_QUERIES = 30
_REFITS_AT_ONCE = 4


class RandomExamples(AdaptedRVM):
    """The same head on random examples: of each class, as many as the RVM keeps."""

    def _classify(self, task: Task) -> KernelHead:
        labels, kept = task.examples.labels, super()._classify(task).kept[..., 0]
        counts = totals(kept.long(), labels, task.examples.ways).gather(1, labels)
        lots = torch.rand(labels.shape, generator=torch.Generator().manual_seed(0))
        return self._vote(task, positions_of(rank_in_class(lots, labels) < counts))


def _accuracy(answers: Tensor, draw: Draw) -> float:
    return float((answers == draw.query_y).double().mean())


def of_rival(answer: Callable[[Draw], Tensor], draw: Draw) -> Figures:
    """Measure a classifier that only answers."""
    return {"accuracy": _accuracy(answer(draw), draw)}


def of_strategy(strategy: Strategy, draw: Draw) -> Figures:
    """Measure a kernel strategy, and how often the top evidence of a right answer has its kind."""
    head = strategy.fit(draw.kernel, draw.x[None], draw.y[None])
    answers = head.predict(draw.query_x[None]).labels[0]
    found = {"accuracy": _accuracy(answers, draw), "kept": int(head.kept.any(2).sum()) / head.ways}
    if draw.kinds is not None:
        contributions = head.explain(draw.query_x[None]).contributions[0]
        top = head.index[0, contributions[torch.arange(len(answers)), :, answers].argmax(1)]
        same = draw.kinds[top] == draw.query_kinds
        found["own_kind"] = float(same[answers == draw.query_y].double().mean())
    return found


def of_evidence(strategy: Strategy, draw: Draw) -> Figures:
    """Measure what a head stores, how it is calibrated, and how good its top evidence is."""
    x, y, queries = draw.x[None], draw.y[None], draw.query_x[None]
    fit = partial(strategy.fit, draw.kernel)
    head = fit(x, y)
    likeness = kernel_matrix(centred(draw.kernel, x), queries, x)[0]
    found = measure_top_evidence(head, draw.query_x, draw.y, likeness).summary()
    found["stored_values"] = float(head.stored_values)
    found["ece"] = classification(head.predict(queries).log_probabilities, draw.query_y[None])[
        "ece"
    ]

    # Fitted without a third of the classes, whose queries are then the strangers.
    known = head.ways - head.ways // 3
    novelty = fit(x[:, draw.y < known], y[:, draw.y < known]).predict(queries).novelty
    found["auroc"] = auroc(novelty[:, draw.query_y < known], novelty[:, draw.query_y >= known])
    return found


def of_refits(strategy: Strategy, draw: Draw) -> Figures:
    """Measure how far an answer moves when the head is fitted again without one example."""
    random = np.random.RandomState(0)
    some = draw.query_x[None, random.permutation(len(draw.query_x))[:_REFITTED_QUERIES]]
    fit = partial(strategy.fit, draw.kernel)
    moved = measure_faithfulness(fit, draw.x[None], draw.y[None], some, random, _REFITS_AT_ONCE)
    return {f"refit_{part}": each["probability"] for part, each in moved.summary().items()}
