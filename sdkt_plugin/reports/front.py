"""Results grouped by their conditions, each group with its Pareto front."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sdkt_plugin.records.conditions import Conditions, comparable
from sdkt_plugin.records.result import Result
from sdkt_plugin.reports.result_table import task_of


@dataclass(frozen=True, eq=False)
class Entry:
    """A result, the name of its run, and the settings that tell it from the others."""

    name: str
    result: Result
    settings: str = ""


@dataclass(frozen=True)
class Comparison:
    """Entries that may be ranked, from the fewest vectors to the most.

    Attributes:
        front: those that no other beats or equals on both counts; of equals, the first given.
    """

    title: str
    entries: list[Entry]
    front: list[Entry]

    def best(self, at_most_vectors: float | None = None) -> Entry | None:
        """The most accurate entry within a budget of distinct vectors, if any is."""
        budget = at_most_vectors or float("inf")
        return next((e for e in reversed(self.front) if e.result.vectors <= budget), None)


def compare(entries: Iterable[Entry]) -> list[Comparison]:
    """One comparison for each set of conditions: results of others say nothing of each other."""
    groups = comparable(entries, lambda entry: entry.result)
    return [_ranked(_title(each, group[0].result, groups), group) for each, group in groups.items()]


def _ranked(title: str, entries: list[Entry]) -> Comparison:
    ranked = sorted(entries, key=lambda entry: (entry.result.vectors, -entry.result.merit))
    front = ranked[:1]
    for entry in ranked:
        if entry.result.merit > front[-1].result.merit:
            front.append(entry)
    return Comparison(title, ranked, front)


def _title(own: Conditions, result: Result, beside: Collection[Conditions]) -> str:
    parts = [own.data, task_of(result), f"{own.queries} queries", f"{own.split} split"]
    parts += ["transductive"] * own.transductive + [own.encoder] * own.encoder_matters(beside)
    return ", ".join(parts)
