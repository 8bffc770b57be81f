"""Comparing the runs of an MLflow experiment."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.config.files import format_assignments
from sdkt_plugin.config.scopes import name_of
from sdkt_plugin.records.result import Result
from sdkt_plugin.reports.files import write_comparisons
from sdkt_plugin.reports.front import Comparison, Entry, compare
from sdkt_plugin.tracking.record import SETTINGS_TAG, config_params
from sdkt_plugin.tracking.tracker import connected

if TYPE_CHECKING:
    from sdkt_plugin.tracking.location import Location
    from sdkt_plugin.tracking.store import Logged

# Keys that are in a comparison's title, or that say where a run ran rather than what it was.
_UNTOLD = ("dataset", "ways", "shots", "queries", "backbone", "data_root", "device")


def compare_experiment(location: "Location", parent: str | None = None) -> list[Comparison]:
    """Compare all finished runs, and store with each parent run the comparison of its children.

    Args:
        parent: compare only the children of the latest parent run with this name or id.
    """
    if location.database and not location.database.exists():
        raise SdktError(
            f"there is no store {location.database}; give the --out or the --tracking-uri of your "
            "runs, or send them with sdkt sync"
        )
    with connected(location) as store:
        if location.experiment not in (names := store.experiments()):
            raise SdktError(
                f"{location} has no experiment {location.experiment!r}; "
                f"{suggest(location.experiment, names)}"
            )
        runs = list(store.runs())
        measured = [run for run in runs if run.results and run.status == "finished"]
        parent_ids = {run.parent for run in runs}
        parents = {run.id: run.name for run in runs if run.id in parent_ids}
        if parent is not None:
            parents = _named(parents, parent)
            measured = [run for run in measured if run.parent in parents]
        if not measured:
            raise SdktError(f"{location} holds no finished run to compare; run or sync some first")
        for run_id in parents:
            if children := [run for run in measured if run.parent == run_id]:
                with TemporaryDirectory() as scratch:
                    write_comparisons(Path(scratch), compare(_entries(children, {})))
                    store.attach(run_id, Path(scratch), "comparison")
    return compare(_entries(measured, parents if parent is None else {}))


def _named(parents: dict[str, str], wanted: str) -> dict[str, str]:
    for run_id, name in reversed(parents.items()):
        if wanted in (run_id, name):
            return {run_id: name}
    raise SdktError(f"no parent run is called {wanted!r}; {suggest(wanted, parents.values())}")


def _entries(runs: Sequence["Logged"], parents: dict[str, str]) -> list[Entry]:
    """A trial knows its settings. Another run is told by what differs among runs of its method."""
    varied = _varied(
        [r for run in runs if SETTINGS_TAG not in run.tags for r in run.results.values()]
    )
    entries = []
    for run in runs:
        name = f"{parents[run.parent]}/{run.name}" if run.parent in parents else run.name
        for _, result in sorted(run.results.items(), reverse=True):  # Validation before test.
            own = {k: v for k, v in _values(result).items() if (result.label, k) in varied}
            entries.append(Entry(name, result, run.tags.get(SETTINGS_TAG, format_assignments(own))))
    return entries


def _varied(results: Sequence[Result]) -> set[tuple[str, str]]:
    """The labels and keys at which results differ."""
    seen: dict[tuple[str, str], set[str]] = {}
    for result in results:
        for key, value in _values(result).items():
            seen.setdefault((result.label, key), set()).add(repr(value))
    return {place for place, values in seen.items() if len(values) > 1}


def _values(result: Result) -> dict[str, object]:
    params = config_params(result.config).items()
    return {name_of(key): value for key, value in params if key not in _UNTOLD} | result.tuned
