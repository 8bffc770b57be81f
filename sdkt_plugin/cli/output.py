"""Printing to standard output: tables for people, JSON for programs."""

import json
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdkt_plugin.records.result import Result


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=1))


def printable(text: str) -> str:
    """Spell out what a terminal would obey, and the bytes of a name that are not Unicode."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "", text_columns: int = 1
) -> None:
    """Cells are plain text, never markup. The columns after `text_columns` are right-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, name in enumerate(header):
        side = "left" if number < text_columns else "right"
        table.add_column(Text(printable(name)), justify=side, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if title:
        print(title)
    Console(width=None if sys.stdout.isatty() else 400).print(table)


def print_notes(results: Sequence["Result"]) -> None:
    for note in dict.fromkeys(note for result in results for note in result.notes):
        print(f"Note: {printable(note)}")


def print_results(results: Sequence["Result"], as_json: bool) -> None:
    if as_json:
        print_json({"results": [result.summary() for result in results]})
        return
    from sdkt_plugin.reports.result_table import result_table, titled_groups

    for title, group in titled_groups(results).items():
        print_table(*result_table(group), title=title)
        print_notes(group)
    if len(results) > 1:
        print("Note: one seed does not rank methods; sdkt bench trains several")
    for run_dir in dict.fromkeys(result.run_dir for result in results):
        print(f"Run folder: {run_dir}")
