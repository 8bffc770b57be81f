"""A comparison as a table, in formats where a name stays text whatever it holds."""

import re
from collections.abc import Sequence
from typing import Any

from sdkt_plugin.base.csv_file import csv_text
from sdkt_plugin.reports.front import Comparison
from sdkt_plugin.reports.result_table import result_table

TEXT_COLUMNS = 4

_NESTED = ("config", "tuned", "notes")

_LATEX = {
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

    lines = []
    for comparison in comparisons:
        header, rows = comparison_table(comparison)
        rule = ["---" if n < TEXT_COLUMNS else "---:" for n in range(len(header))]
        lines += [f"### {escaped(one_line(comparison.title))}", ""]
        lines += [f"| {' | '.join(map(escaped, row))} |" for row in (header, rule, *rows)]
        lines.append("")
    return "\n".join(lines)


def as_latex(comparisons: Sequence[Comparison]) -> str:
    """Tables that need no package."""

    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    lines = []
    for comparison in comparisons:
        header, rows = comparison_table(comparison)
        head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in (header, *rows))
        sides = "l" * TEXT_COLUMNS + "r" * (len(header) - TEXT_COLUMNS)
        lines += [r"\begin{table}", rf"\caption{{{escaped(one_line(comparison.title))}}}"]
        lines += [rf"\begin{{tabular}}{{{sides}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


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


def as_csv(comparisons: Sequence[Comparison]) -> str:
    """One row a result, with numbers in full."""
    rows = records(comparisons)
    columns = list(dict.fromkeys(key for row in rows for key in row if key not in _NESTED))
    return csv_text([columns, *([row.get(key) for key in columns] for row in rows)])


FORMATS = {"csv": (".csv", as_csv), "markdown": (".md", as_markdown), "latex": (".tex", as_latex)}
