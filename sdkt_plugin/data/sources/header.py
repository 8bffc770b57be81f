"""From rows to a table: which are its title, its header, its units, its data and its totals."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from sdkt_plugin.base.errors import SdktError, some
from sdkt_plugin.data.sources.grid import TOP_ROWS, Grid, Row
from sdkt_plugin.data.sources.guessed_columns import LABEL_HEADINGS, PATH_HEADINGS
from sdkt_plugin.data.sources.locating import Locator
from sdkt_plugin.data.sources.one_cell import is_a_gap, looks_like_a_number
from sdkt_plugin.data.sources.options import Column, TableOptions
from sdkt_plugin.data.sources.table import Table, as_text, heading_key

_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.I)
# It ends a table that was copied from a chat or a README.
_CODE_FENCE = ["```"]

_TextRow = tuple[int, list[str]]


class NoFilesError(SdktError):
    """A table was expected to list files, and is about something else."""


@dataclass(frozen=True)
class _Start:
    """Where the data of a table starts.

    Attributes:
        line: the last line above the data.
        headings: the header's cells, or 1, 2 and so on if there is no header.
        is_doubtful: whether the header might be a row of data.
    """

    line: int
    headings: list[str]
    is_doubtful: bool = False


def table_of_grid(
    grid: Grid, options: TableOptions, locator: Locator | None, most_rows: int | None = None
) -> Table:
    """Find the header of some rows, and lay out the data below it in columns.

    Args:
        grid: the rows of a text file or a sheet.
        options: the headings that they name show which row is the header.
        locator: for a table of files, what tells a file from a heading; otherwise None.
        most_rows: how many rows of data to take; by default all.

    Raises:
        NoFilesError: if there is a `locator`, and neither a file nor a heading for files.
    """
    if locator and grid.delimiter == " ":
        grid = _with_whole_paths(grid, locator)
    top = [(line, list(map(as_text, cells))) for line, cells in islice(grid.rows(), TOP_ROWS)]
    start = _start_of_files(top, options, locator) if locator else _start_of_cells(top, options)
    if start is None:
        noun = locator.modality.noun if locator else "example"
        raise NoFilesError(
            f"{grid.name} has no column of {noun} files, and no header that names one; save it as "
            "CSV, beginning with the line path,label, or give --path-column and --image-root"
        )
    rows = list(islice(_rows_below(start, grid), most_rows))
    notices = list(grid.notices)
    if start.is_doubtful:
        notices.append(
            f"Taking {grid.unit} {start.line} of {grid.name} as its header: {some(start.headings)}."
        )
    warnings = list(grid.warnings)
    if not locator and _starts_with_units(rows):
        first_line, _ = rows.pop(0)
        warnings.append(f"left out {grid.name}, {grid.unit} {first_line}, as a row of units")
    if not locator and _ends_with_totals(rows):
        last_line, _ = rows.pop()
        warnings.append(f"left out {grid.name}, {grid.unit} {last_line}, as a row of totals")
    return Table(
        name=grid.name,
        headings=start.headings,
        columns=[[cells[n] for _, cells in rows] for n in range(len(start.headings))],
        lines=[line for line, _ in rows],
        unit=grid.unit,
        delimiter=grid.delimiter,
        notices=notices,
        warnings=warnings,
    )


def _rows_below(start: _Start, grid: Grid) -> Iterator[Row]:
    """Yield the rows of data, each at least as long as the header."""
    width = len(start.headings)
    # Joined files repeat the header. Under numbers for headings, the same numbers are data.
    repeated = None if all(map(str.isdecimal, start.headings)) else start.headings
    for row in grid.rows():
        line, cells = row
        if line <= start.line or cells in (repeated, _CODE_FENCE):
            continue
        if len(cells) > width and any(cell != "" for cell in cells[width:]):
            raise SdktError(
                f"{grid.name}, {grid.unit} {line}, has more cells than the header or the first "
                "row; put quotes around a cell that holds the delimiter, or name the delimiter "
                "with --set delimiter"
            )
        yield row if len(cells) >= width else (line, cells + [""] * (width - len(cells)))


def _starts_with_units(rows: Sequence[Row]) -> bool:
    """Say whether the first row has only words, such as `kg`, and those only above numbers."""
    top = [list(map(as_text, cells)) for _, cells in rows[:TOP_ROWS]]
    if len(top) < 3:
        return False
    first, *below = top
    filled = {column: cell for column, cell in enumerate(first) if cell}
    if len(filled) < 2 or all(map(is_a_gap, filled.values())):
        return False
    for column, cell in filled.items():
        numbers = [row[column] for row in below if not is_a_gap(row[column])]
        if looks_like_a_number(cell) or not (numbers and all(map(looks_like_a_number, numbers))):
            return False
    return True


def _ends_with_totals(rows: Sequence[Row]) -> bool:
    """Say whether the last row is a word such as `Total`, which no other row has, and numbers."""
    if len(rows) < 2:
        return False
    last = [as_text(cell) for cell in rows[-1][1]]
    word, *others = filter(None, last)
    if not (_TOTAL.fullmatch(word) and others and all(map(looks_like_a_number, others))):
        return False
    column = last.index(word)
    return all(cells[column] != word for _, cells in rows[:-1])


def _start_of_cells(top: Sequence[_TextRow], options: TableOptions) -> _Start:
    """Find the header of a table of values: the first row that has the most named headings."""
    if not top:
        return _Start(line=0, headings=[])
    columns = [*options.named_columns().values(), *(options.feature_columns or ())]
    named = _heading_keys(columns)
    matches = [len(named.intersection(map(heading_key, cells))) for _, cells in top]
    if max(matches):
        line, cells = top[matches.index(max(matches))]
        return _Start(line=line, headings=cells)

    # No heading is known. A title fills one cell, and the table starts below any titles.
    first = next((n for n, (_, cells) in enumerate(top) if sum(map(bool, cells)) > 1), 0)
    line, cells = top[first]
    if named or _is_pandas_header(cells):
        return _Start(line=line, headings=cells)
    if any(map(looks_like_a_number, cells)) or _recurs(cells, top[first + 1 :]):
        return _without_header(line, cells)
    return _Start(line=line, headings=cells, is_doubtful=True)


def _start_of_files(
    top: Sequence[_TextRow], options: TableOptions, locator: Locator
) -> _Start | None:
    """Find the best header above the first row that gives a file, if there is either."""
    if len(top) > 1 and _is_pandas_header(top[0][1]) and any(map(locator.is_named, top[1][1])):
        return _Start(line=top[0][0], headings=top[0][1])
    of_paths = {*PATH_HEADINGS, *_heading_keys([options.path_column])}
    of_targets = {*LABEL_HEADINGS, *_heading_keys([options.target_column])}
    is_a_list = not top or len(top[-1][1]) == 1
    header = None
    for row, (line, cells) in enumerate(top):
        if len(cells) == 1 and not (is_a_list or locator.is_named(cells[0])):  # A title.
            continue
        keys = set(map(heading_key, cells))
        names_a_file = any(map(locator.is_named, cells))
        if not names_a_file and keys & of_paths and keys & of_targets:
            return _Start(line=line, headings=cells)
        if names_a_file or any(map(locator.finds, cells)):
            return header or _start_above(top, row, names_a_file)
        if header is None and keys & of_paths:
            header = _Start(line=line, headings=cells)
    return header


def _start_above(top: Sequence[_TextRow], row: int, names_a_file: bool) -> _Start:
    """Look for unknown headings above the first file that was found, past files that are missing.

    Args:
        top: the first rows.
        row: the index of the first that gives a file.
        names_a_file: whether it gives a name with an extension, rather than an id.
    """
    first = top[row][1]
    below = top[row:]
    while row and len(above := top[row - 1][1]) == len(first):
        if names_a_file or not _is_numbered_like(above, first):
            if not all(above[1:]):  # A title, which a spreadsheet has padded with empty cells.
                break
            if not _recurs(above, below):
                return _Start(line=top[row - 1][0], headings=above, is_doubtful=not names_a_file)
        row -= 1
    return _without_header(top[row][0], first)


def _without_header(line: int, cells: Sequence[str]) -> _Start:
    return _Start(line=line - 1, headings=[str(number + 1) for number in range(len(cells))])


def _heading_keys(columns: Sequence[Column | None]) -> set[str]:
    """Return the keys of those columns that are given by a heading, and not by a number."""
    texts = [str(column) for column in columns if column is not None]
    return {heading_key(text) for text in texts if not text.isdecimal()} - {""}


def _recurs(cells: Sequence[str], below: Sequence[_TextRow]) -> bool:
    """Say whether any cell of a row stands in its column again, as no heading does."""
    known = {(column, cell) for _, row in below for column, cell in enumerate(row) if cell}
    return not known.isdisjoint(enumerate(cells))


def _is_numbered_like(cells: Sequence[str], data: Sequence[str]) -> bool:
    """Say whether a row has digits just where a row of ids has them, as `5,owl` and `6,cat` do."""
    own, theirs = ([bool(re.search(r"\d", cell)) for cell in row] for row in (cells, data))
    return own == theirs and any(own)


def _is_pandas_header(cells: list[str]) -> bool:
    """Say whether a row is 0, 1 and so on, as pandas heads columns that have no names."""
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def _with_whole_paths(grid: Grid, locator: Locator) -> Grid:
    """Join the words of each path in a list of `path label`, where nobody writes quotes."""

    def rows() -> Iterator[Row]:
        for line, cells in grid.rows():
            words = list(filter(None, cells))
            end = next((n for n, word in enumerate(words, 1) if locator.is_named(word)), 1)
            yield line, [" ".join(words[:end]), *words[end:]]

    return replace(grid, rows=rows)
