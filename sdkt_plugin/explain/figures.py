"""An episode's report as PNG figures, after Figures 8 to 10 of the paper."""

import math
import warnings
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from sdkt_plugin.explain.numbers import percent, signed
from sdkt_plugin.explain.report import Panel, Report
from sdkt_plugin.explain.verdicts import EVIDENCE_SHOWN, Item, Verdict
from sdkt_plugin.reports.plotting import figure

FIGURE_NAMES = ("methods.png", "support.png", "evidence.png")

# The Okabe-Ito colours. Each goes with a sign or a kind of line, and never stands alone.
_BLUE = "#0072b2"
_ORANGE = "#d55e00"
_GREY = "#555555"
_INCHES = 0.5  # The side of one cell.
# Pillow shrinks a picture to about its size on the page, many times faster than matplotlib would.
_TILE_PIXELS = 96
_NAME_INCHES = 2.5
_MOST_COLUMNS = 25
_MOST_ROWS = 20
_QUERIES_SHOWN = 6


def write_figures(report: Report, folder: Path) -> list[Path]:
    """Draw each of `FIGURE_NAMES` into a folder, and return their paths.

    They are mosaics of pictures by class. So a report of numbers, texts or rows has none.
    """
    if report.is_textual or not report.classes:
        return []
    drawings = (_draw_methods, _draw_support, _draw_evidence)
    paths = [folder / name for name in FIGURE_NAMES]
    with warnings.catch_warnings():
        # Class names may be in any script. The HTML has them all; matplotlib's font may not.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        for path, draw in zip(paths, drawings, strict=True):
            draw(report, path)
    return paths


def _draw_methods(report: Report, path: Path) -> None:
    """Every query under every method, with the mistakes marked."""
    count = min(len(report.queries), _MOST_ROWS * _MOST_COLUMNS // 2)
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    methods = len(report.panels)
    size = (methods * max(columns * _INCHES, 3), rows * _INCHES + 0.9)
    with figure(path, columns=methods, size=size) as all_axes:
        for axes, panel in zip(all_axes, report.panels, strict=True):
            right = f"{panel.right} of {len(panel.verdicts)} right"
            _grid(axes, columns, rows, f"{panel.name}\n{right}, {_reads(report, panel)}")
            for number, verdict in enumerate(panel.verdicts[:count]):
                row, column = divmod(number, columns)
                _tile(axes, verdict.query, column, row)
                if verdict.mistaken:
                    _outline(axes, column, row, _ORANGE, "✗")


def _draw_support(report: Report, path: Path) -> None:
    """The support set by class, with each method's vectors outlined."""
    classes = list(report.by_class())
    shots = max(len(items) for _, items in classes)
    columns = min(shots, _MOST_COLUMNS)
    rows_each = math.ceil(shots / columns)
    panels = [panel for panel in report.panels if panel.kept is not None] or report.panels[:1]
    rows = len(classes) * rows_each
    cell = _INCHES * min(1, _MOST_ROWS / rows)
    size = (max(columns * cell, 3) + _NAME_INCHES, len(panels) * (rows * cell + 0.5))
    with figure(path, rows=len(panels), size=size) as all_axes:
        for axes, panel in zip(all_axes, panels, strict=True):
            _grid(axes, columns, rows, f"{panel.name} {_reads(report, panel)}")
            axes.set_xlim(left=-_NAME_INCHES / cell)
            for number, (name, items) in enumerate(classes):
                top = number * rows_each
                axes.text(-0.1, top + 0.5, _short(name, 32), ha="right", va="center", size=8)
                for place, item in enumerate(items):
                    row, column = divmod(place, columns)
                    kept = item in (panel.kept or ())
                    _tile(axes, item, column, top + row, alpha=1 if kept else 0.45)
                    if kept:
                        _outline(axes, column, top + row, _BLUE)


def _draw_evidence(report: Report, path: Path) -> None:
    """A few queries, each beside its vectors in order of contribution, method by method."""
    panels = [p for p in report.panels if any(v.evidence for v in p.verdicts)] or report.panels[:1]
    shown = _telling(panels[0].verdicts)
    columns = EVIDENCE_SHOWN + 1.5
    pitch = 1.6
    size = (len(panels) * columns * _INCHES * 1.2, len(shown) * pitch * _INCHES * 1.2 + 0.9)
    with figure(path, columns=len(panels), size=size) as all_axes:
        all_axes[0].figure.supxlabel(
            "Left: the query, and the probability of its predicted class.\n"
            "Right: shares of the vote, or contributions to that class's score.\n"
            "= solid: has the predicted label.  ≠ dashed: has another label.  ✗: a mistake.",
            size=8,
            color=_GREY,
        )
        for axes, panel in zip(all_axes, panels, strict=True):
            _grid(axes, columns, len(shown) * pitch, f"{panel.name}\n{_reads(report, panel)}")
            for row, number in enumerate(shown):
                _evidence_row(axes, panel.verdicts[number], row * pitch, panel.votes)


def _evidence_row(axes: Any, verdict: Verdict, row: float, votes: bool) -> None:
    _tile(axes, verdict.query, 0, row, caption=f"query\n{percent(verdict.probability)}")
    if verdict.mistaken:
        _outline(axes, 0, row, _ORANGE, "✗")
    listed = verdict.voters if votes else verdict.in_favour + verdict.against
    for place, evidence in enumerate(listed):
        agrees = evidence.item.label == verdict.label
        column = place + 1.3
        caption = f"{signed(evidence.contribution)}\n{evidence.relation}"
        if votes:
            caption = f"{percent(abs(evidence.contribution))}\nof vote"
        _tile(axes, evidence.item, column, row, caption=caption)
        marks = (_BLUE, "=", "-") if agrees else (_ORANGE, "≠", (0, (2, 1)))
        _outline(axes, column, row, *marks)


def _telling(verdicts: Sequence[Verdict]) -> list[int]:
    """The two least sure queries, after the first query of each class."""
    least_sure = sorted(range(len(verdicts)), key=lambda n: verdicts[n].probability)[:2]
    firsts: dict[str | None, int] = {}
    for number, verdict in enumerate(verdicts):
        if number not in least_sure:
            firsts.setdefault(verdict.query.label, number)
    return [*list(firsts.values())[: _QUERIES_SHOWN - len(least_sure)], *least_sure]


def _reads(report: Report, panel: Panel) -> str:
    if panel.kept is None:
        return f"keeps no {report.noun}s"
    return f"reads {len(panel.kept)} of {len(report.support)} {report.noun}s"


def _short(text: str, length: int) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= length else "…" + text[1 - length :]


def _grid(axes: Any, columns: float, rows: float, title: str) -> None:
    axes.set(xlim=(-0.1, columns + 0.1), ylim=(rows + 0.1, -0.1), aspect="equal", anchor="N")
    axes.set_title(title, size=10)
    axes.set_axis_off()


def _tile(
    axes: Any, item: Item, column: float, row: float, alpha: float = 1, caption: str = ""
) -> None:
    stored = Image.open(BytesIO(item.thumbnail)) if item.thumbnail else Image.new("L", (1, 1), 200)
    extent = (column + 0.07, column + 0.93, row + 0.93, row + 0.07)
    picture = stored.convert("RGB")
    picture.thumbnail((_TILE_PIXELS, _TILE_PIXELS), Image.Resampling.LANCZOS)
    axes.imshow(picture, extent=extent, alpha=alpha, interpolation="hanning")
    if caption:
        axes.text(column + 0.5, row + 1.02, caption, ha="center", va="top", size=7.5)


def _outline(
    axes: Any, column: float, row: float, colour: str, sign: str = "", line: Any = "-"
) -> None:
    left, right, top, bottom = column + 0.06, column + 0.94, row + 0.06, row + 0.94
    corners = [left, right, right, left], [top, top, bottom, bottom]
    axes.fill(*corners, fill=False, edgecolor=colour, linestyle=line, linewidth=2)
    if sign:
        badge = {"facecolor": colour, "edgecolor": "none", "pad": 1}
        axes.text(left + 0.02, top + 0.02, sign, va="top", size=7, color="white", bbox=badge)
