"""Means over trainings and episodes, with intervals that cover the choice of both.

The variance of such a mean has two parts. The seeds' part is the variance of their means over their
number, which also holds whatever differs between them by chance. The episodes' part is the mean
covariance of two seeds' means, which is zero unless they met the same episodes. An interval gives
each part the Student quantile of its own degrees of freedom (Banerjee, 1961).
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import covariance, fmean, variance
from typing import Any

from scipy.special import stdtrit

from sdkt_plugin.base.storage import fingerprint
from sdkt_plugin.records.metrics import Z95
from sdkt_plugin.records.result import Result

Scores = Mapping[int, Mapping[Hashable, float]]
"""By the training's seed, and then by episode."""

_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean, and the parts of its variance.

    Attributes:
        given_seeds: its variance if these were the only trainings. No interval is narrower.
    """

    mean: float
    seeds: int
    episodes: int
    of_seeds: float
    of_episodes: float
    given_seeds: float

    def half_width(self, risk: float = 0.05) -> float:
        def quantile(count: int) -> float:
            return float(stdtrit(max(count - 1, 1), 1 - risk / 2))

        for_seeds, for_episodes = quantile(self.seeds) ** 2, quantile(self.episodes) ** 2
        both = for_seeds * self.of_seeds + for_episodes * self.of_episodes
        return math.sqrt(max(both, for_episodes * self.given_seeds))

    def p_value(self) -> float:
        """The least risk at which the interval leaves out zero."""
        from scipy.optimize import brentq

        def margin(log_risk: float) -> float:
            return abs(self.mean) - self.half_width(math.exp(log_risk))

        if abs(self.mean) < _SMALLEST_P or self.episodes < 2:
            return 1.0
        least = math.log(_SMALLEST_P)
        return _SMALLEST_P if margin(least) > 0 else math.exp(brentq(margin, least, 0))


def estimate(scores: Scores) -> Estimate:
    runs = list(scores.values())
    means, count = [fmean(run.values()) for run in runs], len(runs)
    shared = max(fmean([_covariance(*pair) for pair in combinations(runs, 2)] or [0]), 0)
    own = fmean(_covariance(run, run) for run in runs)
    return Estimate(
        mean=fmean(means),
        seeds=count,
        episodes=len({episode for run in runs for episode in run}),
        of_seeds=variance(means) / count if count > 1 else 0.0,
        of_episodes=shared,
        given_seeds=(own + (count - 1) * shared) / count,
    )


def difference(ours: Scores, theirs: Scores) -> Estimate | None:
    """Paired by seed and episode; None if they share none. A lone seed meets all the other's."""
    if len(ours) == 1 < len(theirs):
        ours = dict.fromkeys(theirs, *ours.values())
    elif len(theirs) == 1:
        theirs = dict.fromkeys(ours, *theirs.values())
    paired = {
        seed: {key: value - theirs[seed][key] for key, value in run.items() if key in theirs[seed]}
        for seed, run in ours.items()
        if seed in theirs
    }
    paired = {seed: run for seed, run in paired.items() if run}
    return estimate(paired) if paired else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for their number, by Holm's method."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = corrected[place] = min(max(floor, (len(p_values) - rank) * p_values[place]), 1.0)
    return corrected


def scores_of(results: Iterable[Result]) -> Scores:
    """The accuracy or squared error of each episode."""
    scores: dict[int, dict[Hashable, float]] = {}
    for result in distinct(results):
        training, episodes = _seeds(result)
        numbered = enumerate(result.curves.get("per_episode") or _stand_in(result))
        scores.setdefault(training, {}).update({(episodes, n): value for n, value in numbered})
    return scores


def distinct(results: Iterable[Result]) -> list[Result]:
    """Of the tests of one thing, each once: the longest with its seeds, and of those the last."""
    by_length = sorted(results, key=lambda result: result.episodes)
    kept = {_seeds(result): result for result in by_length}
    return [kept[seeds] for seeds in sorted(kept)]


def mean_result(results: Iterable[Result]) -> Result:
    """Tests of one thing as one result."""
    first, *others = results = distinct(results)
    if not others:
        return first
    measured, pooled = [result.measures() for result in results], estimate(scores_of(results))
    names = set(measured[0]).intersection(*measured) - {"classes", "support_size"}
    means: dict[str, Any] = {name: fmean(each[name] for each in measured) for name in names}
    metric = "mse" if first.regression else "accuracy"
    widest = math.inf if first.regression else max(pooled.mean, 1 - pooled.mean)
    means |= {metric: pooled.mean, f"{metric}_ci95": min(pooled.half_width(), widest)}
    identity = fingerprint([result.id for result in results])[:32]
    return replace(first, **means, seeds=pooled.seeds, curves={}, id=identity)


def _seeds(result: Result) -> tuple[int, int]:
    """Of the training and of the episodes. Format 1 knows only one for both."""
    known = result.train_seed, result.episode_seed
    training, episodes = (result.seed if seed is None else seed for seed in known)
    return training, episodes


def _covariance(one: Mapping[Hashable, float], other: Mapping[Hashable, float]) -> float:
    """That of their means, through the episodes that both met."""
    shared = [key for key in one if key in other]
    if len(shared) < 2:
        return 0.0
    each = covariance([one[key] for key in shared], [other[key] for key in shared])
    return each * len(shared) / (len(one) * len(other))


def _stand_in(result: Result) -> list[float]:
    """Episodes with a result's mean and interval. Two such agree fully, which widens theirs."""
    pairs = max(result.episodes // 2, 1)
    spread = result.interval / Z95 * math.sqrt(2 * pairs - 1)
    return [abs(result.merit) + side * spread for side in (1, -1) * pairs]
