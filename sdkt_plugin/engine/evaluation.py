"""Meta-testing: adapt to numbered episodes of a split, and pool what the heads predict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.dataset import ClassSplit, Protocol, Split
from sdkt_plugin.api.episode import send
from sdkt_plugin.api.head import Head, Prediction
from sdkt_plugin.api.method import FeatureMethod, Method
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.progress import progress_bar
from sdkt_plugin.engine.features import FeatureSplit
from sdkt_plugin.records import metrics

# Values in a batch of episodes, by device type: inputs, and one kernel matrix for each head.
_BATCH_VALUES = {"cpu": 2**21, "cuda": 2**28}
# Fine-tuning keeps every activation, which is many times the size of the inputs.
_ACTIVATIONS_PER_INPUT = 200


@dataclass(frozen=True)
class Outcome:
    """The predictions of many episodes, with the episode as the leading axis, on the CPU.

    Attributes:
        outsiders: predictions for queries from classes outside each episode, if asked for.
        distinct, per_head: the mean number of support items read in all, and by one head.
    """

    prediction: Prediction
    targets: Tensor
    outsiders: Prediction | None
    distinct: float | None
    per_head: float | None
    backend: str | None

    @property
    def regression(self) -> bool:
        return self.targets.is_floating_point()

    def fit_calibration(self) -> Calibration:
        return Calibration.fit(self.prediction.scores, self.prediction.variance, self.targets)

    def metrics(self, calibration: Calibration | None = None) -> dict[str, Any]:
        """The metrics under `calibration`, or else under the best temperature for this outcome."""
        vectors = {"support_vectors": self.distinct, "support_vectors_per_head": self.per_head}
        inside = self.prediction
        if self.regression:
            return metrics.regression(inside.scores, inside.variance, self.targets) | vectors
        inside = replace(inside, calibration=calibration or self.fit_calibration())
        found = metrics.classification(inside.log_probabilities, self.targets) | vectors
        if self.outsiders is not None:
            outside = replace(self.outsiders, calibration=inside.calibration)
            doubts = zip(_doubts(inside).items(), _doubts(outside).values(), strict=True)
            found |= {name: metrics.auroc(ours, theirs) for (name, ours), theirs in doubts}
        return found


def merit(found: dict[str, Any]) -> float:
    """What choices on validation classes maximise: accuracy, or minus the squared error."""
    return found["accuracy"] if "accuracy" in found else -found["mse"]


class Evaluator:
    """Tests on one split. It remembers features, so its methods must share one frozen encoder."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.split, self.device = split, device
        self._features: FeatureSplit | None = None

    def __call__(
        self, method: Method, protocol: Protocol, seed: int, episodes: int, outsiders: bool = False
    ) -> Outcome:
        split = self.split
        adapt: Callable[[Tensor, Tensor], Head] = method.adapt
        if isinstance(method, FeatureMethod) and isinstance(split, ClassSplit):
            split, adapt = self._embedded(method, split), method.fit
        strangers = None
        if isinstance(split, ClassSplit):
            index, _ = split.draw(protocol, seed, range(episodes))
            strangers = _outsiders(split, index, protocol, seed) if outsiders else None
            if isinstance(split, FeatureSplit):
                split.compute(index if strangers is None else torch.cat([index, strangers], dim=1))

        inside, outside, targets, kept, backends = [], [], [], [], set()
        with evaluating(method), progress_bar(f"Episodes of {split.name}", episodes) as advance:
            for numbers in self._batches(method, split, protocol, seed, episodes):
                episode = split.episodes(protocol, seed, numbers).to(self.device)
                head = adapt(episode.support_x, episode.support_y)
                inside.append(head.predict(episode.query_x))
                targets.append(episode.query_y.cpu())
                if strangers is not None and isinstance(split, ClassSplit):
                    outside.append(
                        head.predict(send(split.inputs(strangers[numbers]), self.device))
                    )
                if head.kept is not None:
                    kept.append(head.kept.cpu())
                backends.add(head.backend)
                advance(len(numbers))

        reads = torch.cat(kept) if kept else None
        return Outcome(
            prediction=_joined(inside),
            targets=torch.cat(targets),
            outsiders=_joined(outside) if outside else None,
            distinct=None if reads is None else float(reads.any(2).sum(1).double().mean()),
            per_head=None if reads is None else float(reads.sum(1).double().mean()),
            backend="+".join(sorted(filter(None, backends))) or None,
        )

    def tune(self, method: Method, protocol: Protocol, seed: int, episodes: int) -> dict[str, Any]:
        """The best point of the method's `tuning_grid` on this split; the first among equals."""
        grid = method.tuning_grid
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        if not grid:
            return {}

        def quality(point: dict[str, Any]) -> float:
            return merit(self(method.with_settings(**point), protocol, seed, episodes).metrics())

        return max(points, key=quality)

    def _embedded(self, method: Method, split: ClassSplit) -> FeatureSplit:
        if self._features is None:
            device = self.device
            self._features = FeatureSplit(split, lambda x: method.encode(send(x, device)[None])[0])
        return self._features

    def _batches(
        self, method: Method, split: Split, protocol: Protocol, seed: int, episodes: int
    ) -> Iterator[list[int]]:
        """Episode numbers, in batches that fit in memory."""
        width = split.episodes(protocol, seed, [0]).support_x[0, 0].numel()
        if not isinstance(method, FeatureMethod):
            width *= _ACTIVATIONS_PER_INPUT
        values = protocol.items * (width + protocol.items * protocol.ways)
        size = max(_BATCH_VALUES[self.device.type] // values, 1)
        for start in range(0, episodes, size):
            yield list(range(start, min(start + size, episodes)))


def _outsiders(split: ClassSplit, index: Tensor, protocol: Protocol, seed: int) -> Tensor | None:
    """For each episode, as many items of other classes as it has queries; None if none exist."""
    if np.count_nonzero(split.class_sizes) <= protocol.ways:
        return None
    labels, chosen = split.labels.numpy(), []
    for number, items in enumerate(index.numpy()):
        absent = np.ones(len(split.class_names), dtype=bool)
        absent[labels[items]] = False
        # Another seed than the episode's own, whose first draws chose its classes.
        random = split.random_state(seed + 2**32, number)
        chosen.append(
            random.choice(np.flatnonzero(absent[labels]), protocol.ways * protocol.queries)
        )
    return torch.from_numpy(np.stack(chosen))


def _doubts(prediction: Prediction) -> dict[str, Tensor]:
    """The scores that might flag an outsider, by the name of their metric."""
    unlikely = prediction.log_probabilities.sort(-1).values[..., :-1].logsumexp(-1)
    novelty = -prediction.scores.amax(-1) if prediction.novelty is None else prediction.novelty
    doubts = {"auroc": novelty, "auroc_probability": unlikely}
    if prediction.variance is not None:
        doubts["auroc_variance"] = prediction.variance.mean(-1)
    return doubts


def _joined(batches: Sequence[Prediction]) -> Prediction:
    def join(name: str) -> Any:
        parts = [getattr(batch, name) for batch in batches]
        return None if parts[0] is None else torch.cat(parts).double().cpu()

    return Prediction(join("scores"), join("variance"), join("novelty"))
