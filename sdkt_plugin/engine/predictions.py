"""Adapting to numbered episodes of a split, and pooling what the heads predict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from statistics import fmean
from typing import Any, TypeGuard

import torch
from torch import Tensor

from sdkt_plugin.api.calibration import Calibration
from sdkt_plugin.api.dataset import Protocol, Split
from sdkt_plugin.api.episode import Episode, send
from sdkt_plugin.api.head import Head, Prediction
from sdkt_plugin.api.method import FeatureMethod, Method
from sdkt_plugin.api.targets import CLASSES, Target, target_of_ways
from sdkt_plugin.api.uneven import fit_own_classes
from sdkt_plugin.base.memory import within_memory
from sdkt_plugin.base.modes import evaluating
from sdkt_plugin.base.progress import progress_bar
from sdkt_plugin.engine.batch_size import room_for_a_batch, tasks_at_once
from sdkt_plugin.engine.batches import batched, padded_batches
from sdkt_plugin.engine.task_results import TaskEpisode, TaskResults, describe_episodes
from sdkt_plugin.records import metrics
from sdkt_plugin.rvm.convergence import tally


@dataclass
class Predictions:
    """What the heads of many episodes said, a batch at a time, on the CPU.

    Attributes:
        split: the one that the episodes are of.
        of_tasks: in a family of tasks, what is known of each episode beside its predictions.
        baselines: in regression, the mean of the support targets, once for each query.
        contrasts: predictions for the queries and for as many outsiders, if those were asked for.
        shapes: the ways, support items and queries of each task.
        distinct, per_head: the support items that each task reads in all, and by one head.
        stored: the numbers that each task's head keeps.
        unconverged: the share of the RVM fits that were cut short.
        warm: whether fits went on from those at another budget.
    """

    split: Split
    of_tasks: list[TaskEpisode] = field(default_factory=list)
    batches: list[Prediction] = field(default_factory=list)
    targets: list[Tensor] = field(default_factory=list)
    baselines: list[Tensor] = field(default_factory=list)
    contrasts: list[tuple[Prediction, Prediction]] = field(default_factory=list)
    shapes: list[tuple[int, int, int]] = field(default_factory=list)
    distinct: list[Tensor] = field(default_factory=list)
    per_head: list[Tensor] = field(default_factory=list)
    stored: list[Tensor] = field(default_factory=list)
    backends: set[str] = field(default_factory=set)
    unconverged: float | None = None
    warm: bool = False
    target: Target = CLASSES

    def add(
        self,
        head: Head,
        episode: Episode,
        outsiders: Tensor | None,
        together: bool,
        counts: Sequence[int] | None = None,
    ) -> None:
        """Add what a head predicts for a batch's queries.

        Args:
            head: was fitted to the support sets of the `episode`.
            outsiders: inputs of other classes, which it is asked about too.
            together: whether those hide among the queries, as a transductive head needs.
            counts: how many of each task's queries are real, if the rest are padding.
        """

        def predict(query: Tensor) -> Prediction:
            return head.predict(query).map(lambda values: values.double().cpu())

        tasks, queries = episode.query_y.shape[:2]
        counts = counts or [queries] * tasks
        is_real = torch.arange(queries) < torch.tensor(counts)[:, None]
        predicted = predict(episode.query_x)
        self.batches.append(predicted.map(lambda values: values[is_real][None]))
        self.targets.append(episode.query_y.cpu()[is_real][None])
        self.of_tasks += describe_episodes(self.split, episode, counts)
        self.target = target_of_ways(episode.ways)
        if self.target.regression:
            mean = episode.support_y.double().mean(1, keepdim=True).cpu()
            self.baselines.append(mean.expand_as(episode.query_y)[is_real])
        self.shapes += [(episode.ways or 1, episode.support_y.shape[1], count) for count in counts]
        if outsiders is not None and together:
            mixed = predict(torch.cat([episode.query_x, outsiders], 1))
            size = outsiders.shape[1]
            self.contrasts.append(
                (mixed.map(lambda v: v[:, :-size]), mixed.map(lambda v: v[:, -size:]))
            )
        elif outsiders is not None:
            self.contrasts.append((predicted, predict(outsiders)))
        if head.kept is not None:
            self.distinct.append(head.kept.any(2).sum(1).double().cpu())
            self.per_head.append(head.kept.sum(1).double().mean(1).cpu())
        self.stored.append(head.stored_values.double().cpu().expand(len(episode.query_x)))
        self.backends |= {head.backend} if head.backend else set()

    def fit_calibration(self) -> Calibration:
        joined, targets = self._as_one_task()
        return Calibration.fit(joined.uncalibrated, joined.variance, targets)

    def _as_one_task(self) -> tuple[Prediction, Tensor]:
        return Prediction.join(self.batches, axis=1), torch.cat(self.targets, 1)

    def metrics(self, calibration: Calibration | None = None) -> dict[str, Any]:
        """Compute the metrics under `calibration`, or else under the best temperature for these."""
        joined, targets = self._as_one_task()
        sizes = [queries for *_, queries in self.shapes]
        found: dict[str, Any] = {
            "support_vectors": _mean(self.distinct),
            "support_vectors_per_head": _mean(self.per_head),
            "stored_values": _mean(self.stored) or None,
            "unconverged": self.unconverged,
            "backend": "+".join(sorted(self.backends)) or None,
        }
        if self.target.regression and self.of_tasks:
            return TaskResults(self.split, self.of_tasks, joined, targets).metrics() | found
        if self.target.regression:
            means = joined.scores
            baseline = torch.cat(self.baselines)[None]
            return metrics.regression(means, joined.variance, targets, sizes, baseline) | found
        calibration = calibration or self.fit_calibration()
        joined = replace(joined, calibration=calibration)
        found = metrics.classification(joined.log_probabilities, targets, sizes) | found
        if self.of_tasks:
            by_task = TaskResults(self.split, self.of_tasks, joined, targets).metrics()
            del found["curves"]["per_episode"]
            return found | by_task | {"curves": found["curves"] | by_task["curves"]}
        separations: dict[str, list[float]] = {}
        for sides in self.contrasts:
            inside, outside = (_doubts(replace(side, calibration=calibration)) for side in sides)
            for name, doubt in inside.items():
                separation = metrics.auroc(doubt, outside[name])
                separations.setdefault(name, []).extend([separation] * len(doubt))
        return found | {name: fmean(values) for name, values in separations.items()}

    def notes(self) -> list[str]:
        """Return what a reader of the `metrics` should know about them."""
        if not (self.of_tasks and self.target.regression):
            return []
        return TaskResults(self.split, self.of_tasks, *self._as_one_task()).notes()

    def sizes(self, protocol: Protocol) -> dict[str, Any]:
        """Return the tasks' shape: the protocol's or, if they have others, the mean of those."""
        ways, support, queries = (fmean(each) for each in zip(*self.shapes, strict=True))
        sampler_keeps_the_shape = protocol.least == replace(protocol, sampler=None)
        varying = bool(self.of_tasks) or len(set(self.shapes)) > 1 or not sampler_keeps_the_shape
        if varying:
            protocol = Protocol(round(ways), round(support / ways), round(queries / ways))
        shape = {"ways": protocol.ways, "shots": protocol.shots, "queries": protocol.queries}
        return shape | {"support_size": round(support), "varying": varying}


class Evaluator:
    """Tests on one split. It remembers features, so its methods must share one frozen encoder.

    Args:
        warm: let each fit go on from the last one that differed from it in `max_vectors` alone.
    """

    def __init__(self, split: Split, device: torch.device, warm: bool = False) -> None:
        self.split = split.delivering_to(device)
        self.device = device
        self._warm = warm
        self._features: Split | None = None
        self._warm_starts: dict[str, Any] = {}

    def __call__(
        self,
        method: Method,
        protocol: Protocol,
        seed: int,
        episodes: int,
        outsiders: bool = False,
        change: Callable[[Episode], Episode] | None = None,
        draws: int | None = None,
    ) -> Predictions:
        """Adapt a method to each of the first `episodes` of a seed, and predict their queries.

        Args:
            outsiders: whether to predict for items of other classes too.
            change: makes of each episode the one that is tested. One without queries is left out.
            draws: in a family of tasks, how often each is visited; see `Split.episode_numbers`.
        """
        split = self.inputs_of(method)
        found = Predictions(split)
        visited = split.episode_numbers(protocol, episodes, draws)

        def draw(number: int) -> Episode:
            episode = split.episodes(protocol, seed, [number])
            return change(episode) if change else episode

        bar = progress_bar(f"Episodes of {split.name}", len(visited))
        room = within_memory("a test", "ways, shots, queries, episodes or image_size")
        with evaluating(method), tally() as fits, bar as advance, room:
            for numbers, batch, counts in self._batches(method, draw, visited):
                parts = batch.to(self.device).even_parts() if batch.query_y.numel() else []
                others = split.draw_outsiders(protocol, seed, numbers) if outsiders else None
                strangers = () if others is None else send(others, self.device).chunk(len(parts))
                for part, (episode, stranger) in enumerate(zip_longest(parts, strangers)):
                    batch_key = (protocol, seed, numbers, part, change)
                    head = self._adapt(method, episode, batch_key, found)
                    found.add(head, episode, stranger, method.transductive, counts)
                advance(len(numbers))
        found.unconverged = fits.share
        return found

    def inputs_of(self, method: Method) -> Split:
        """Return the split whose episodes `fit` takes: of features, if the method takes those."""
        if not _takes_features(method):
            return self.split
        if self._features is None:
            device = self.device
            self._features = self.split.with_encoder(
                lambda x: method.encode(send(x, device)[None])[0]
            )
        return self.split if self._features is None else self._features

    def fit(self, method: Method, support: Tensor, targets: Tensor) -> Head:
        """Fit the head of a support set from `inputs_of(method)`."""
        fit: Callable[[Tensor, Tensor], Head] = method.adapt
        if _takes_features(method) and self._features is not None:
            fit = method.fit
        with evaluating(method):
            return fit_own_classes(fit, support, targets)

    def _batches(
        self, method: Method, draw: Callable[[int], Episode], numbers: Sequence[int]
    ) -> Iterator[tuple[list[int], Episode, list[int] | None]]:
        """Yield batches as `padded_batches` does. They have no counts if nothing is padded."""
        # The table of features is on the device by now, so it is not taken for spare memory.
        room = room_for_a_batch(self.device)

        def most(episode: Episode) -> int:
            if method.transductive and not _takes_features(method):
                return 1
            return tasks_at_once(method, episode, room)

        # Padding would be further queries to a transductive head.
        if self.split.scoring is None or method.transductive:
            yield from ((own, batch, None) for own, batch in batched(draw, numbers, most))
        else:
            yield from padded_batches(draw, numbers, most)

    def _adapt(self, method: Method, episode: Episode, batch_key: Any, found: Predictions) -> Head:
        if not self._warm or not getattr(method.settings, "max_vectors", None):
            return self.fit(method, episode.support_x, episode.support_y)
        key = repr((batch_key, replace(method.settings, max_vectors=None)))
        if self._warm_starts.get(key) is not None:
            cold = method
            method = method.starting_from(self._warm_starts[key])
            found.warm |= method is not cold
        head = self.fit(method, episode.support_x, episode.support_y)
        self._warm_starts[key] = head.warm_start
        return head


def _takes_features(method: Method) -> TypeGuard[FeatureMethod]:
    return isinstance(method, FeatureMethod) and method.encodes_apart


def _doubts(prediction: Prediction) -> dict[str, Tensor]:
    """The scores that might flag an outsider, by the name of their metric."""
    unlikely = prediction.log_probabilities.sort(-1).values[..., :-1].logsumexp(-1)
    novelty = -prediction.scores.amax(-1) if prediction.novelty is None else prediction.novelty
    doubts = {"auroc": novelty, "auroc_probability": unlikely}
    if prediction.variance is not None:
        doubts["auroc_variance"] = prediction.variance.mean(-1)
    return doubts


def _mean(batches: list[Tensor]) -> float | None:
    return float(torch.cat(batches).mean()) if batches else None
