"""Where an episode's report goes: to files, and in brief to the terminal."""

from pathlib import Path

from sdkt_plugin.explain.figures import write_figures
from sdkt_plugin.explain.report import Report, write_html
from sdkt_plugin.reports.result_table import number


def write_report(report: Report, folder: Path) -> list[Path]:
    """The HTML page, then the PNG figures."""
    page = folder / "report.html"
    write_html(report, page)
    return [page, *write_figures(report, folder)]


def panel_table(report: Report) -> tuple[list[str], list[list[str]]]:
    rows = []
    for panel in report.panels:
        moved = panel.faithfulness.summary().values() if panel.faithfulness else ({}, {})
        vectors = None if panel.kept is None else len(panel.kept)
        scores = [number(movement.get("score"), 3) for movement in moved]
        rows.append([panel.name, str(panel.right), number(vectors, 0), *scores])
    header = ["method", f"right of {len(report.queries)}", f"vectors of {len(report.support)}"]
    return [*header, "score moves without: top contributor", "random image"], rows
