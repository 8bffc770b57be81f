"""Where an episode's report goes: to files, to MLflow, and in brief to the terminal."""

from itertools import count
from pathlib import Path

from sdkt_plugin.base.storage import unwritable
from sdkt_plugin.explain.figures import write_figures
from sdkt_plugin.explain.report import Report, write_html
from sdkt_plugin.records.run_folder import RunFolder
from sdkt_plugin.reports.result_table import number
from sdkt_plugin.tracking import Tracker


def new_folder(run: RunFolder, episode: int) -> Path:
    """Make a folder in the run's that no other report has, even one being written right now."""
    stem = f"explain-episode-{episode}"
    for attempt in count(1):
        folder = run.path / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise unwritable(folder, error) from error
        break
    return folder


def write_report(report: Report, folder: Path) -> list[Path]:
    """The HTML page, then the PNG figures."""
    page = folder / "report.html"
    write_html(report, page)
    return [page, *write_figures(report, folder)]


def log_report(tracker: Tracker, run: RunFolder, files: list[Path]) -> None:
    """Add the files to the MLflow run of the run's own test, or else of its first."""
    if result := run.own_result(split=None) or next(iter(run.results()), None):
        tracker.log_result(result, files)


def panel_table(report: Report) -> tuple[list[str], list[list[str]]]:
    rows = []
    for panel in report.panels:
        moved = panel.faithfulness.summary().values() if panel.faithfulness else ({}, {})
        vectors = None if panel.kept is None else len(panel.kept)
        scores = [number(movement.get("score"), 3) for movement in moved]
        rows.append([panel.name, str(panel.right), number(vectors, 0), *scores])
    header = ["method", f"right of {len(report.queries)}", f"vectors of {len(report.support)}"]
    return [*header, "score moves without: top contributor", "random image"], rows
