"""Accuracy against support vectors for one trained encoder, under every strategy."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkt_plugin import registry
from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.base.csv_file import write_rows
from sdkt_plugin.base.errors import SdktError, suggest
from sdkt_plugin.base.progress import notice
from sdkt_plugin.base.settings import field_names
from sdkt_plugin.config.run_config import reconfigure
from sdkt_plugin.engine.experiment import open_tester
from sdkt_plugin.records.result import Result
from sdkt_plugin.reports.plotting import plot_calibration, plot_tradeoff
from sdkt_plugin.reports.result_table import by_protocol

DEFAULT_STRATEGIES = (
    "gp",
    "rvm-shared",
    "rvm",
    "lasso",
    "sgpr",
    "k-medoids",
    "random-subset",
    "svm",
)
_VECTORS_A_CLASS = (1, 2, 3, 5, 7)
_REGRESSION_BUDGETS = (3, 5, 7, 10, 15)
_METRICS = ("episodes", "accuracy", "nll", "ece", "auroc", "mse", "coverage", "support_")


@dataclass(frozen=True)
class Frontier:
    """The points of a frontier, the settings that made each, and the files that show them."""

    results: list[Result]
    dials: list[str]
    files: list[Path]


def trace_frontier(
    run_dir: Path | str,
    changes: Mapping[str, Any] | None = None,
    *,
    strategies: Sequence[str] = (),
    budgets: Sequence[int] = (),
    split: SplitName = "test",
    out: Path | None = None,
) -> Frontier:
    """Test a run under each strategy at each budget, embedding every image once.

    Settings that are neither the dial nor in `changes` are tuned on the validation classes. The
    table and the plots go to `out`, by default a new folder inside the run's.
    """
    changes = dict(changes or {})
    names = strategies or DEFAULT_STRATEGIES
    kinds = {name: registry.strategies.load(name) for name in names}
    settings = {name: _take_settings(name, kind, changes) for name, kind in kinds.items()}
    taken = {key for name in names for own in settings[name] for key in (own, f"{name}.{own}")}
    tester = open_tester(run_dir, {k: v for k, v in changes.items() if k not in taken})
    config, regression = tester.config, tester.data.dataset.regression
    for key in changes.keys() - taken & config.settings.keys():
        known = [setting for kind in kinds.values() for setting in field_names(kind.Settings)]
        raise SdktError(f"no strategy here has the setting {key!r}; {suggest(key, known)}")
    if regression and not strategies:
        kinds = {name: kind for name, kind in kinds.items() if kind.regression}
    if not budgets:
        usual = _REGRESSION_BUDGETS if regression else [n * config.ways for n in _VECTORS_A_CLASS]
        budgets = [budget for budget in usual if budget <= config.ways * config.shots]

    points: list[dict[str, Any]] = []
    for name, kind in kinds.items():
        for dial in kind.frontier_settings(budgets):
            chosen = dial | settings[name]
            tune = changes.get("tune", not chosen.keys() & kind.tuning_grid.keys())
            point = {"strategy": name, "tune": tune, **chosen}
            reconfigure(config, point)  # A bad value is refused before any work is done.
            points += [] if point in points else [point]

    results, dials = [], []
    for number, point in enumerate(points, start=1):
        notice(f"Point {number} of {len(points)}: {point['strategy']}")
        results.append(tester.test(point, split))
        chosen = {k: v for k, v in point.items() if k not in ("strategy", "tune")}
        shown = chosen | results[-1].tuned
        dials.append(" ".join(f"{k}={v}" for k, v in shown.items() if v is not None))
        tester.run.folder.add_result(results[-1])
    out = out or tester.run.folder.path / f"frontier-{time.strftime('%Y%m%d-%H%M%S')}"
    return Frontier(results, dials, _write(out, results, dials))


def _take_settings(name: str, kind: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    keys = [(own, key) for own in field_names(kind.Settings) for key in (own, f"{name}.{own}")]
    return {own: changes[key] for own, key in keys if key in changes}


def _write(out: Path, results: list[Result], dials: list[str]) -> list[Path]:
    files = [out / "frontier.csv", out / "frontier.png"]
    series: dict[str, list[Result]] = {}
    for result in results:
        series.setdefault(str(result.strategy), []).append(result)
    _write_csv(files[0], results, dials)
    plot_tradeoff(files[1], series, title=next(iter(by_protocol(results))))
    if not results[0].regression:
        files.append(out / "calibration.png")
        middle = {name: points[len(points) // 2] for name, points in series.items()}
        plot_calibration(
            files[2], {f"{n}, {r.support_vectors or 0:.0f} vectors": r for n, r in middle.items()}
        )
    return files


def _write_csv(path: Path, results: Sequence[Result], dials: Sequence[str]) -> None:
    summaries = [result.summary() for result in results]
    metrics = [name for name in summaries[0] if name.startswith(_METRICS)]
    rows = [
        [summary["strategy"], dial, *(summary[name] for name in metrics)]
        for summary, dial in zip(summaries, dials, strict=True)
    ]
    write_rows(path, [["strategy", "settings", *metrics], *rows])
