"""The fourth step of reading a source: from the rows of a table to examples."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.api.example import Cell, Example
from sdkt_plugin.base.errors import SdktError, counted, suggest, warn
from sdkt_plugin.data.sources.cells import (
    NO_NOTATION,
    Notation,
    TypedRow,
    typed_columns,
)
from sdkt_plugin.data.sources.guessed_columns import splits_of_column
from sdkt_plugin.data.sources.labels import clean_names, read_labels
from sdkt_plugin.data.sources.locating import Locator
from sdkt_plugin.data.sources.masks import masks_among
from sdkt_plugin.data.sources.one_cell import plain_text
from sdkt_plugin.data.sources.options import MISSING_MARKS, ColumnType, TableOptions
from sdkt_plugin.data.sources.picking import Columns
from sdkt_plugin.data.sources.spelling import warn_of_typing_slips
from sdkt_plugin.data.sources.table import Table, heading_key
from sdkt_plugin.data.split_names import split_in


@dataclass(frozen=True)
class Rows:
    """What a table says of each of its rows, in lists of one length.

    Attributes:
        usable: the indices of the rows that become examples.
        values: the cell, or the row's typed cells. In a table of files, it is the cell that names
            the file until `locate_files` has found that.
        targets, tasks, groups, splits, order: as `Example` has them; None where a row has none.
        ids: the names that the user has given the rows.
        unnamed_cells: as `Example` has them.
        notation: in which the numbers and dates were read.
    """

    usable: Sequence[int]
    values: Sequence[Any]
    targets: Sequence[Any]
    tasks: Sequence[str | None]
    groups: Sequence[str | None]
    splits: Sequence[SplitName | None]
    order: Sequence[float | None]
    ids: Sequence[str | None]
    unnamed_cells: Sequence[dict[str, str] | None]
    notation: Notation


def read_rows(
    table: Table,
    columns: Columns,
    options: TableOptions,
    usual: Notation = NO_NOTATION,
    *,
    learnt: bool = True,
) -> Rows:
    """Read the columns that have a role, and warn of the rows that lack what an example needs.

    Args:
        table: the cells.
        columns: their roles. If they have no target, every row is usable.
        options: what the user has said of the table.
        usual: settles the numbers and dates that the table leaves ambiguous.
        learnt: whether a model will learn the labels; see `read_labels`.
    """
    nothing = [None] * len(table.lines)
    typed, notation = typed_columns(table, _wanted_types(table, columns, options), options, usual)

    def names(column: int | None, missing: Sequence[str] = MISSING_MARKS) -> Sequence[str | None]:
        if column is None:
            return nothing
        return [name or None for name in clean_names(table.texts(column), missing)]

    targets: Sequence[Any] = columns.possible_labels or nothing
    usable = list(range(len(table.lines)))
    if columns.labels is not None:
        targets = read_labels(table, columns.labels, options, learnt=learnt)
        usable = [row for row in usable if targets[row]]
    elif columns.numbers is not None:
        targets = typed[columns.numbers]
        usable = _having(targets, usable, table, "whose value is missing")

    rows = Rows(
        usable=usable,
        values=_values(table, columns, typed),
        targets=targets,
        tasks=names(columns.tasks, options.missing_labels),
        groups=names(columns.groups),
        splits=nothing if columns.splits is None else splits_of_column(table, columns.splits),
        order=nothing if columns.order is None else _order(table, columns.order, typed),
        ids=names(columns.ids, missing=()),
        unnamed_cells=_texts_by_heading(table, columns.unnamed) if columns.unnamed else nothing,
        notation=notation,
    )
    if columns.splits is not None:
        usable = _having(rows.splits, usable, table, "in no known split")
    if columns.labels is None and columns.numbers is None:
        return replace(rows, usable=usable)

    for what, column, own in (
        ("tasks", columns.tasks, rows.tasks),
        ("groups", columns.groups, rows.groups),
    ):
        if column is not None:
            warn_of_typing_slips(str(table.name), set(filter(None, own)), what)
    if columns.tasks is not None:
        usable = _having(rows.tasks, usable, table, "whose task is missing")
    if columns.order is not None:
        usable = _having(rows.order, usable, table, "whose place in the order is missing")
    if columns.cell is not None:
        filled = [value or None for value in rows.values]
        usable = _having(
            filled, usable, table, f"with nothing under {table.headings[columns.cell]!r}"
        )
    _require_distinct_ids(table, rows, usable)
    return replace(rows, usable=usable)


def locate_files(table: Table, rows: Rows, locator: Locator, options: TableOptions) -> Rows:
    """Replace the cells that name files by the files.

    Raises:
        SdktError: if a usable row names none, or if not one file is there.
    """
    noun = locator.modality.noun
    or_as_features = ""
    if options.target_column is not None and options.path_column is None:
        # A table of features is taken for one of files if it has a heading such as `file`.
        or_as_features = "; to predict from its other columns instead, add --modality table"
    for row in rows.usable:
        if not rows.values[row]:
            raise SdktError(
                f"{table.where(row)}, has no path; fill it in or delete the row{or_as_features}"
            )
    cells = [rows.values[row] for row in rows.usable]
    split_of_table = split_in(table.name)
    files = locator.locate(
        cells,
        labels=[str(rows.targets[row]) for row in rows.usable],
        splits=[rows.splits[row] or split_of_table for row in rows.usable],
    )
    if files and not any(map(os.path.isfile, files)):
        raise SdktError(
            f"none of the {counted(len(files), noun)} of {table.name}, such as {cells[0]!r:.200}, "
            f"is under {locator.root}; name their folder with --image-root, or check --path-column"
            f"{or_as_features}"
        )
    if masks := masks_among(files):
        count = counted(len(masks), "mask")
        warn(f"{table.name} lists {count} beside the {noun}s, such as {min(masks)}")
    values = list(rows.values)
    for row, file in zip(rows.usable, files, strict=True):
        values[row] = file
    return replace(rows, values=values)


def make_examples(table: Table, rows: Rows, name: str, split: SplitName | None) -> list[Example]:
    """Make an example of each usable row.

    Args:
        table: where the rows stand.
        rows: what they say.
        name: the table's name, without outer folders, for the names of rows that have no id.
        split: that of the rows that have none of their own.
    """
    origin = f"{table.name}, {table.unit} "
    unnamed = f"{name}, {table.unit} "
    return [
        Example(
            value=rows.values[row],
            target=rows.targets[row],
            group=rows.groups[row],
            split=rows.splits[row] or split,
            task=rows.tasks[row],
            name=rows.ids[row] or f"{unnamed}{table.lines[row]}",
            embedded_at=_embedded_at(table, rows.values[row]) if table.unpacked_in else None,
            order=rows.order[row],
            origin=f"{origin}{table.lines[row]}",
            unnamed_cells=rows.unnamed_cells[row],
        )
        for row in rows.usable
    ]


def _embedded_at(table: Table, value: Any) -> Path | None:
    is_embedded = isinstance(value, Path) and value.parent == table.unpacked_in
    return Path(table.name, value.name) if is_embedded else None


def _wanted_types(
    table: Table, columns: Columns, options: TableOptions
) -> dict[int, ColumnType | None]:
    """Return the columns whose cells are not just text, each with its type if that is known."""
    by_key = {heading_key(name): name for name in columns.features}
    declared = {}
    for heading, kind in (options.column_types or {}).items():
        name = heading if heading in columns.features else by_key.get(heading_key(heading))
        if name is None:
            raise SdktError(
                f"column_types names {heading!r}, which is no feature column of {table.name}; "
                f"{suggest(heading, columns.features)}"
            )
        declared[name] = kind
    types = {column: declared.get(name) for name, column in columns.features.items()}
    if columns.order is not None:
        types.setdefault(columns.order, None)
    if columns.numbers is not None:
        types[columns.numbers] = "number"
    return types


def _values(table: Table, columns: Columns, typed: dict[int, list[Cell]]) -> Sequence[Any]:
    if columns.paths is not None:
        return table.texts(columns.paths)
    if columns.cell is not None:
        return list(map(plain_text, table.texts(columns.cell)))
    rows = zip(*(typed[column] for column in columns.features.values()), strict=True)
    return [TypedRow(zip(columns.features, cells, strict=True)) for cells in rows]


def _texts_by_heading(table: Table, columns: Mapping[str, int]) -> list[dict[str, str]]:
    """Return the cells of some columns for each row, written as the names of groups are."""
    texts = [clean_names(table.texts(column), MISSING_MARKS) for column in columns.values()]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*texts, strict=True)]


def _order(table: Table, column: int, typed: dict[int, list[Cell]]) -> list[float | None]:
    """Return the numbers by which the rows are ordered. A date is its seconds since 1970."""
    order: list[float | None] = []
    for row, cell in enumerate(typed[column]):
        if isinstance(cell, str):
            raise SdktError(
                f"{table.where(row)}, has {cell!r:.60} under {table.headings[column]!r}; name a "
                "column of numbers or dates with --order-column"
            )
        order.append(cell.replace(tzinfo=UTC).timestamp() if isinstance(cell, datetime) else cell)
    return order


def _having(cells: Sequence[Any], rows: list[int], table: Table, which: str) -> list[int]:
    """Return those `rows` whose cell is not None, and warn of the others."""
    if lacking := [row for row in rows if cells[row] is None]:
        table.warn_of_left_out(lacking, which)
    return [row for row in rows if cells[row] is not None]


def _require_distinct_ids(table: Table, rows: Rows, usable: Sequence[int]) -> None:
    first_rows: dict[tuple[str | None, str], int] = {}
    for row in usable:
        if (own := rows.ids[row]) is None:
            continue
        first = first_rows.setdefault((rows.tasks[row], own), row)
        if first != row:
            raise SdktError(
                f"{table.where(row)}, has the id {own!r:.60} of {table.unit} {table.lines[first]}; "
                "give each row its own, or name that column with --group-column"
            )
