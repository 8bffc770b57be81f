"""Named columns from a CSV file, as spreadsheets save one."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import charset_normalizer

from sdkt_plugin.base.errors import SdktError

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]

_Row = tuple[int, list[str]]


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and cells of each row under the header, which may have a title above it.

    Args:
        columns: the headings that each column may have, best first, in lower case without spaces.
        required: the columns by which the header, and so the delimiter, is recognised.
    """
    text = _read_text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, header in rows:
            places = _locate(columns, header)
            if places.keys() >= set(required):
                return _under_header(path, header, places, rows)
    raise SdktError(
        f"{path} has no header with the columns {' and '.join(required)}; save it as CSV, "
        f"beginning with the line {','.join(required)}"
    )


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SdktError(f"cannot read {path}: {error.strerror}; check the path") from error
    if b"\0" not in content:  # As UTF-16 has, which can also pass for UTF-8.
        with suppress(UnicodeDecodeError):  # A guess takes some valid UTF-8 for Windows-1252.
            return content.decode("utf-8-sig")
    text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None:
        raise SdktError(f"{path} is not a text file; save it as CSV in UTF-8")
    return str(text)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise SdktError(f"{path}, line {reader.line_num}: {error}; save it as CSV") from error


def _locate(columns: Mapping[str, Sequence[str]], header: list[str]) -> dict[str, int]:
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return {
        column: headings.index(found[0])
        for column, spellings in columns.items()
        if (found := [spelling for spelling in spellings if spelling in headings])
    }


def _under_header(
    path: Path, header: list[str], places: Mapping[str, int], rows: Iterator[_Row]
) -> Iterator[tuple[int, dict[str, str]]]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise SdktError(
                f"{path}, line {line}, has more cells than the header; put quotes around a cell "
                "that holds the delimiter"
            )
        if cells != header:  # Joined files repeat it.
            cells += [""] * len(header)
            yield line, {column: cells[place] for column, place in places.items()}
