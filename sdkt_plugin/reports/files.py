"""The files of a comparison."""

from collections.abc import Sequence
from pathlib import Path

from sdkt_plugin.base.storage import write_text
from sdkt_plugin.records.result import Result
from sdkt_plugin.reports.front import Comparison
from sdkt_plugin.reports.plotting import plot_tradeoff
from sdkt_plugin.reports.table import FORMATS, one_line


def write_comparisons(folder: Path, comparisons: Sequence[Comparison]) -> list[Path]:
    """Write the table in each format and a plot of each front, in place of any that are there."""
    files = []
    for suffix, render in FORMATS.values():
        files.append(folder / f"table{suffix}")
        write_text(files[-1], render(comparisons))
    for number, comparison in enumerate(comparisons, start=1):
        series: dict[str, list[Result]] = {}
        for entry in comparison.entries:
            series.setdefault(one_line(entry.result.label), []).append(entry.result)
        front = [entry.result for entry in comparison.front]
        files.append(folder / f"front-{number}.png")
        plot_tradeoff(files[-1], series, one_line(comparison.title), connect=False, front=front)
    for stale in set(folder.glob("front-*.png")) - set(files):
        stale.unlink()
    return files
