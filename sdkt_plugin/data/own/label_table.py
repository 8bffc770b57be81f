"""Labelled images from a table."""

import os
import re
from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path, PureWindowsPath

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.base.errors import SdktError, counted, some, warn
from sdkt_plugin.data.own.columns import Columns, TableOptions, rate
from sdkt_plugin.data.own.entry import LabelledImage, composed
from sdkt_plugin.data.own.layout import masks_among, split_in
from sdkt_plugin.data.own.locating import Locator
from sdkt_plugin.data.own.spelling import warn_of_typing_slips, whole_number
from sdkt_plugin.data.own.table import MAX_TABLE_BYTES, NoImagesError, Table, read_table

_BYTES_GLANCED_AT = 2**15
# Among numbers these can only be gaps. Among names, "none" may well be a class.
_GAPS_IN_NUMBERS = {"None", "none", "null", "?", "-", "."}


def read_label_table(
    path: Path, options: TableOptions, guessing: bool = True
) -> list[LabelledImage]:
    """Every labelled row. Without `guessing` or a heading for labels, all rows with empty ones."""
    locator = Locator(image_root(path, options))
    rating = partial(rate, options=options, finds=locator.finds)
    table = read_table(path, _content(path), rating, options.encoding)
    if not table.lines:
        return []
    columns = Columns(table, options)
    cells, splits, groups = columns.paths(locator.finds), columns.splits(), columns.groups()
    written = columns.labels(guessing)
    if written is None and guessing:  # A list of CLASS/FILE.
        written = [PureWindowsPath(cell).parent.name for cell in cells]
    labels = _labels(table, written, options.missing_labels) if written else [""] * len(cells)
    if (groups := groups or columns.likely_groups()) is None:
        columns.warn_of_groups(
            labels if written else [PureWindowsPath(c).parent.name or "." for c in cells]
        )
    groups = _cleaned(groups or [""] * len(cells), TableOptions.missing_labels)

    rows = [row for row, label in enumerate(labels) if label or (cells[row] and not written)]
    if splits and (outside := {row for row in rows if not splits[row]}):
        _warn_of_rows(table, sorted(outside), "in no known split")
        rows = [row for row in rows if row not in outside]
    for row in rows:
        if not cells[row]:
            raise SdktError(
                f"{path}, line {table.lines[row]}, has no path; fill it in or delete the row"
            )
    own: list[SplitName | None] = [splits[row] if splits else None for row in rows]
    hints = [split or split_in(path) for split in own]
    files = locator.locate([cells[row] for row in rows], [labels[row] for row in rows], hints)
    if files and not any(map(os.path.isfile, files)):
        raise SdktError(
            f"none of the {counted(len(files), 'image')} of {path}, such as {cells[rows[0]]!r}, is "
            f"under {locator.root}; name their folder with --image-root, or check --path-column"
        )
    if masks := masks_among(files):
        warn(f"{path} lists {counted(len(masks), 'mask')} beside the images, such as {min(masks)}")
    images = (
        LabelledImage(file, labels[row], groups[row] or None, split)
        for file, row, split in zip(files, rows, own, strict=True)
    )
    # A file that is in two splits stays in both, to be seen there.
    return list({(image, image.split): image for image in images}.values())


def names_images(path: Path, options: TableOptions) -> bool:
    """False if its first lines show that a table is about something else."""
    rating = partial(rate, options=options, finds=Locator(image_root(path, options)).finds)
    try:
        with path.open("rb") as file:
            start = b"".join(file.readlines(_BYTES_GLANCED_AT))
        read_table(path, start, rating, options.encoding or "latin-1")
    except NoImagesError:
        return b"\0" in start  # UTF-16
    except (OSError, SdktError):
        pass
    return True


def image_root(table: Path, options: TableOptions) -> Path:
    if options.image_root is None:
        return table.parent
    named = Path(options.image_root).expanduser()
    for folder in filter(Path.is_dir, (table.parent / named, named)):
        return folder
    raise SdktError(f"there is no folder {named}; check --image-root")


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise SdktError(
                f"{path} is larger than a table's limit of {MAX_TABLE_BYTES // 2**20} MB; give a "
                "folder of images, or a table of their paths and labels"
            )
        return path.read_bytes()
    except OSError as error:
        raise SdktError(f"cannot read {path}: {error.strerror}; check the path") from error


def _labels(table: Table, cells: list[str], missing: Collection[str]) -> list[str]:
    """Empty where a row has none."""
    for line, cell in zip(table.lines, cells, strict=True):
        if re.fullmatch(r"\[.+,.+\]", cell):
            raise SdktError(
                f"{table.name}, line {line}, has the labels {cell:.60}; give each image one, or "
                "name another column with --label-column"
            )
    labels = _cleaned(cells, missing)
    if gaps := [row for row, label in enumerate(labels) if not label]:
        marks = sorted({cells[row] for row in gaps} - {""})
        hint = f"; if {some(marks)} is a class, add --set missing_labels=[]" * bool(marks)
        _warn_of_rows(table, gaps, "whose label is missing", hint)
    warn_of_typing_slips(str(table.name), set(filter(None, labels)))
    return labels


def _cleaned(cells: list[str], missing: Collection[str]) -> list[str]:
    """Without marks for a gap, and with 1.0 as 1 if both kinds occur."""
    values = set(cells) - {"", *missing}
    numbers = {value: number for value in values if (number := whole_number(value))}
    if missing and len(numbers) > 1 and values - numbers.keys() <= _GAPS_IN_NUMBERS:
        values = set(numbers)
    clean = {value: composed(value) for value in values}
    if any(count > 1 for count in Counter(numbers.values()).values()):
        clean |= numbers
    return [clean.get(cell, "") for cell in cells]


def _warn_of_rows(table: Table, rows: list[int], which: str, hint: str = "") -> None:
    lines = some([table.lines[row] for row in rows])
    warn(f"left out {counted(len(rows), 'row')} of {table.name} {which} (line {lines}){hint}")
