"""A comparison as a table, in formats where a name stays text whatever it holds."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

from sdkt_plugin.base.csv_file import csv_text
from sdkt_plugin.reports.front import Comparison
from sdkt_plugin.reports.result_table import result_table

TEXT_COLUMNS = 4

_NESTED = ("config", "tuned", "notes", "origin")

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # At the start of a row, these would be read as options of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)


def comparison_table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """The header and rows, of which the first `TEXT_COLUMNS` columns are text."""
    (method, *measures), rows = result_table([entry.result for entry in comparison.entries])
    return ["front", "run", method, "settings", *measures], [
        [
            "*" * (entry in comparison.front),
            *map(one_line, (entry.name, label, entry.settings)),
            *rest,
        ]
        for entry, (label, *rest) in zip(comparison.entries, rows, strict=True)
    ]


def as_markdown(comparisons: Sequence[Comparison]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", text)

    return _rendered(comparisons, "pipe", escaped, "### {title}\n\n{table}\n")


def as_latex(comparisons: Sequence[Comparison]) -> str:
    """Tables that need no package."""
    around = "\\begin{{table}}\n\\caption{{{title}}}\n{table}\n\\end{{table}}\n"
    return _rendered(comparisons, "latex_raw", lambda text: text.translate(_LATEX), around)


def _rendered(
    comparisons: Sequence[Comparison], style: str, escaped: Callable[[str], str], around: str
) -> str:
    """Escaped here: tabulate escapes nothing in Markdown, and too little in LaTeX."""
    parts = []
    for comparison in comparisons:
        header, rows = comparison_table(comparison)
        head, *body = (list(map(escaped, row)) for row in (header, *rows))
        sides = ["left"] * TEXT_COLUMNS + ["right"] * (len(head) - TEXT_COLUMNS)
        table = tabulate(body, head, style, colalign=sides, disable_numparse=True)
        parts.append(around.format(title=escaped(one_line(comparison.title)), table=table))
    return "\n".join(parts)


def one_line(text: str) -> str:
    """Without the line breaks and control codes that would break a row or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def records(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    """Each result as `--json` prints it, with its place in the comparison."""
    return [
        {"protocol": comparison.title, "run": entry.name, "pareto": entry in comparison.front}
        | {"settings": entry.settings, **entry.result.summary()}
        for comparison in comparisons
        for entry in comparison.entries
    ]


def as_csv(comparisons: Sequence[Comparison], first: Sequence[str] = ()) -> str:
    """One row a result, with numbers in full, and the columns `first` before the others."""
    rows = records(comparisons)
    keys = [*first, *(key for row in rows for key in row if key not in _NESTED)]
    columns = list(dict.fromkeys(keys))
    return csv_text([columns, *([row.get(key) for key in columns] for row in rows)])


FORMATS = {"csv": (".csv", as_csv), "markdown": (".md", as_markdown), "latex": (".tex", as_latex)}
