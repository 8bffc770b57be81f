"""The cells of a table, as spreadsheets and data tools save one."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import Any

import charset_normalizer

from sdkt_plugin.base.csv_file import as_written
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.progress import notice
from sdkt_plugin.data.images import has_image_suffix

MAX_TABLE_BYTES = 2**28

# Spaces come last, since headings hold them.
_DELIMITERS = (",;\t|", " ")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ROWS_BEFORE_THE_HEADER = 50

_Row = tuple[int, list[str]]

Rating = Callable[[list[str]], float]
"""Of some cells: 1 or more for a header, less for a row of data, and 0 for neither."""


class NoImagesError(SdktError):
    """A table is about something else."""


@dataclass(frozen=True)
class Table:
    """Text cells by column. A table without a header has the headings 1, 2 and so on."""

    name: PurePath
    headings: list[str]
    columns: list[list[str]]
    lines: list[int]


def read_table(name: PurePath, content: bytes, rate: Rating, encoding: str | None = None) -> Table:
    """CSV under any delimiter and title, JSON Lines, a JSON list, or Parquet."""
    if content.startswith(b"PAR1"):
        return _of_records(name, _parquet(name, content))
    text = _text(name, content, encoding)
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _of_records(name, _json(name, text))
    for delimiters in _DELIMITERS:
        starts = {d: _start(_rows(name, text, d), rate, d == " ") for d in delimiters}
        delimiter = max(starts, key=lambda each: starts[each][0])
        rating, (line, header) = starts[delimiter]
        if rating:
            break
    else:
        raise NoImagesError(
            f"{name} has no column of image files, and no header that names one; save it as CSV, "
            "beginning with the line path,label, or give --path-column and --image-root"
        )
    # Joined files repeat the header.
    rows = [row for row in _rows(name, text, delimiter) if row[0] > line and row[1] != header]
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise SdktError(
                f"{name}, line {line}, has more cells than the header or the first row; put quotes "
                "around a cell that holds the delimiter"
            )
    columns = [[c[n] if n < len(c) else "" for _, c in rows] for n in range(len(header))]
    return Table(name, header, columns, [line for line, _ in rows])


def _start(rows: Iterator[_Row], rate: Rating, lone: bool) -> tuple[float, _Row]:
    """How well a delimiter suits, and the header with its line. `lone` allows a single column."""
    best, first = (0.0, (0, [""])), list(islice(rows, _ROWS_BEFORE_THE_HEADER))
    for place, (line, cells) in enumerate(first):
        rating = rate(cells) if lone or len(cells) > 1 else 0
        if 0 < rating < 1:
            return best if best[0] else (rating, _header_above(first, place))
        if rating > best[0]:
            best = rating, (line, cells)
        if rating >= 2:
            break
    return best


def _header_above(rows: list[_Row], place: int) -> _Row:
    """A row whose label recurs below is no header, though its file is missing."""
    width, below = len(rows[place][1]), {c for _, cells in rows[place:] for c in enumerate(cells)}
    while place and len(above := rows[place - 1][1]) == width and all(above[1:]):
        if below.isdisjoint(enumerate(above)):
            return rows[place - 1]
        place -= 1
    return rows[place][0] - 1, [str(number + 1) for number in range(width)]


def _text(name: PurePath, content: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise SdktError(f"{name} is not in {encoding} ({error}); check --encoding") from error
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9)
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise SdktError(f"{name} is a workbook or an archive; save it as CSV")
    if best is None or "\0" in str(best) or (best.encoding == "cp1252" and _garbled(str(best))):
        raise SdktError(
            f"{name} is not in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8, or name its "
            "encoding, as in --encoding cp1251 for Cyrillic"
        )
    if best.encoding == "cp1252" and (word := re.search(r"\w*[^\0-\x7f]+\w*", str(best))):
        notice(f"Reading {name} as Windows-1252. If {word[0]!r:.40} is wrong, give --encoding.")
    return str(best)


def _garbled(text: str) -> bool:
    """Western words have an accent here and there. Other scripts come out as nothing else."""
    runs = [len(run) for run in re.findall(r"[^\0-\x7f]+", text)]
    whole = re.findall(r"(?<![^\W\d_])[^\0-\x7f]{2,}(?![A-Za-z])", text)
    return 2 * max(sum(map(len, whole)), sum(run for run in runs if run > 3)) > sum(runs)


def _rows(name: PurePath, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [as_written(cell.strip()) for cell in row]):
                yield reader.line_num, _words(cells) if delimiter == " " else cells
    except csv.Error as error:
        raise SdktError(f"{name}, line {reader.line_num}: {error}; save it as CSV") from error


def _words(cells: list[str]) -> list[str]:
    """In a list of `path label`, nobody quotes a path that has spaces."""
    words = list(filter(None, cells))
    ends = [n for n, word in enumerate(words, 1) if has_image_suffix(PurePath(word))]
    return [" ".join(words[: ends[0]]), *words[ends[0] :]] if ends else words


def _json(name: PurePath, text: str) -> list[tuple[int, Any]]:
    line = 1
    try:
        if text.lstrip().startswith("["):
            return list(enumerate(json.loads(text), 1))
        records = []
        for line, written in enumerate(io.StringIO(text, newline=None), 1):
            records += [(line, json.loads(written))] if written.strip() else []
        return records
    except (ValueError, RecursionError) as error:
        raise SdktError(
            f"{name}, from line {line}, is not JSON ({error}); write one object a line"
        ) from error


def _parquet(name: PurePath, content: bytes) -> list[tuple[int, Any]]:
    from pyarrow import ArrowException, BufferReader, parquet

    try:
        return list(enumerate(parquet.ParquetFile(BufferReader(content)).read().to_pylist(), 1))
    except (ArrowException, OSError) as error:
        raise SdktError(f"{name} is damaged ({error}); write it again") from error


def _of_records(name: PurePath, records: list[tuple[int, Any]]) -> Table:
    for line, record in records:
        if not isinstance(record, dict):
            raise SdktError(f"{name}, line {line}, is not an object; write one for each image")
    headings = list(dict.fromkeys(key for _, record in records for key in record))
    columns = [[_cell(record.get(key)) for _, record in records] for key in headings]
    return Table(name, headings, columns, [line for line, _ in records])


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return "" if value is None else str(value).strip()
