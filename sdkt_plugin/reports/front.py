"""Results grouped by protocol, each group with its Pareto front."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sdkt_plugin.records.result import Result


@dataclass(frozen=True, eq=False)
class Entry:
    """A result, the name of its run, and the settings that tell it from the others."""

    name: str
    result: Result
    settings: str = ""


@dataclass(frozen=True)
class Comparison:
    """Entries of one protocol, from the fewest vectors to the most.

    Attributes:
        front: those that no other beats or equals on both counts; of equals, the first given.
    """

    title: str
    entries: list[Entry]
    front: list[Entry]

    def best(self, at_most_vectors: float | None = None) -> Entry | None:
        """The most accurate entry within a budget of distinct vectors, if any is."""
        budget = at_most_vectors or float("inf")
        return next((e for e in reversed(self.front) if tradeoff(e.result)[1] <= budget), None)


def tradeoff(result: Result) -> tuple[float, float]:
    """Accuracy, or minus the MSE, and distinct vectors.

    A method that keeps no items, such as MAML, has absorbed them all, and is charged for them all.
    """
    merit = -result.mse if result.mse is not None else result.accuracy or 0.0
    return merit, result.support_size if result.support_vectors is None else result.support_vectors


def compare(entries: Iterable[Entry]) -> list[Comparison]:
    """One comparison a protocol, since results of different ones say nothing of each other."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_protocol(entry.result), []).append(entry)
    return [_ranked(title, group) for title, group in groups.items()]


def assignments(values: Mapping[str, Any]) -> str:
    """Values as `--set` takes them."""
    return " ".join(f"{key}={value}" for key, value in values.items())


def _ranked(title: str, entries: list[Entry]) -> Comparison:
    def order(entry: Entry) -> tuple[float, float]:
        merit, vectors = tradeoff(entry.result)
        return vectors, -merit

    ranked = sorted(entries, key=order)
    front = ranked[:1]
    for entry in ranked:
        if tradeoff(entry.result)[0] > tradeoff(front[-1].result)[0]:
            front.append(entry)
    return Comparison(title, ranked, front)


def _protocol(result: Result) -> str:
    """All that makes one task harder than another. The number of episodes does not."""
    task = f"{result.ways}-way {result.shots}-shot"
    if result.regression:
        task = f"{result.shots} support points"
    elif result.ways != result.config["ways"]:  # The split had too few classes.
        task += f" (for {result.config['ways']}-way)"
    parts = [result.dataset, task, f"{result.queries} queries", f"{result.split} split"]
    return ", ".join(parts + ["transductive"] * result.transductive)
