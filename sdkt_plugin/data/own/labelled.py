"""A user's labelled images, from class folders, a table, or splits of either."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.base.errors import SdktError, SdktWarning, counted, some, warn
from sdkt_plugin.base.progress import notice
from sdkt_plugin.data.files import SPLITS, parse_split
from sdkt_plugin.data.images import find_images
from sdkt_plugin.data.own import layout
from sdkt_plugin.data.own.columns import TableOptions
from sdkt_plugin.data.own.entry import LabelledImage, composed, labels_of
from sdkt_plugin.data.own.label_table import image_root, read_label_table

_Tables = Mapping[Path, SplitName | None]


def read_labelled(source: Path, options: TableOptions = TableOptions()) -> list[LabelledImage]:
    """The images to fit on: the training part, if there are splits. None is decoded yet."""
    source = Path(source).expanduser()
    listed = list_labelled(source, options, ["train"])
    held = {image.path for image in listed if image.split in ("val", "test")}
    images = [image for image in listed if image.path not in held]
    parts = layout.split_folders(source) if source.is_dir() else {}
    tables = layout.label_tables(source) if source.is_dir() else {}
    others = [path.name for path, split in (parts or tables).items() if split in ("val", "test")]
    if (held or others) and not images and "train" not in parts.values():
        raise SdktError(f"{source} has no training part; give the images that are to be fitted on")
    require_classes(images, source, "the training part of " * bool(held or others))
    if held or others:
        left = some(others) or f"{counted(len(held), 'image')} of val or test"
        warn(f"{source} is divided into splits: fitting on the training part, and not on {left}")
    elif layout.split_in(source) == "test" and _has_a_training_part_beside(source):
        warn(
            f"{source} looks like a test split; a model that is fitted on it cannot be tested on it"
        )
    return images


def list_labelled(
    source: Path, options: TableOptions, wanted: Collection[SplitName] = SPLITS
) -> list[LabelledImage]:
    """Each with its split, if it has one. A folder or table of a split not `wanted` is not read."""
    if not source.exists():
        raise SdktError(f"there is no file or folder {source}; check the path")
    if source.is_dir():
        images, root = _of_folder(source, options, wanted), source
    else:
        images, root = read_label_table(source, options), image_root(source, options)
    if options.split_column == TableOptions.split_column and not any(i.split for i in images):
        images = layout.with_splits_of_paths(images, root)
    return [replace(image, group=image.group or _original(image.path)) for image in images]


def require_classes(images: Sequence[LabelledImage], source: Path, part: str = "") -> None:
    if len(labels := labels_of(images)) > 1:
        return
    found = f"only the class {labels.pop()!r}" if labels else "no labelled images"
    tables = layout.tables_in(source) if source.is_dir() else []
    usable = [table for table in tables if layout.split_in(table) in (None, "train")]
    raise SdktError(
        f"{part}{source} holds {found}; pass a folder with one subfolder a class, or a table of "
        f"path and label, with two classes or more{f', such as {some(usable)}' * bool(usable)}"
    )


def _of_folder(
    folder: Path, options: TableOptions, wanted: Collection[SplitName]
) -> list[LabelledImage]:
    tables = {t: s for t, s in layout.label_tables(folder).items() if s is None or s in wanted}
    if tables and (options.path_column or options.label_column):
        return _of_tables(tables, options)
    if parts := layout.split_folders(folder):
        images = [
            replace(image, split=split)
            for part, split in parts.items()
            if split in wanted
            for image in _of_part(part, options, several=list(parts.values()).count(split) > 1)
        ]
    else:
        images = layout.read_class_folders(folder)
    if not tables:
        return images
    if len(labels_of(images)) < 2:
        return _of_tables(tables, options)
    return _reconciled(images, tables, options)


def _of_part(part: Path, options: TableOptions, several: bool) -> list[LabelledImage]:
    folder, (split, rest) = layout.unwrapped(part), parse_split(part.name) or (None, "")
    if several and rest and not (layout.subfolders(folder) or layout.tables_in(folder)):
        return [LabelledImage(path, composed(rest)) for path in find_images(folder)]  # train_cats
    try:
        return _of_folder(folder, options, SPLITS)
    except SdktError as error:
        return _unless_training(split, error)


def _of_tables(tables: _Tables, options: TableOptions) -> list[LabelledImage]:
    images = []
    for table, split in tables.items():
        notice(f"Reading the labels in {table}")
        try:
            listed = read_label_table(table, options)
        except SdktError as error:
            listed = _unless_training(split, error)
        images += [replace(image, split=image.split or split) for image in listed]
    return images


def _unless_training(split: SplitName | None, error: SdktError) -> list[LabelledImage]:
    """A competition's test part has no labels."""
    if split in (None, "train"):
        raise error
    warn(f"left out the {split} part: {error}")
    return []


def _reconciled(
    images: list[LabelledImage], tables: _Tables, options: TableOptions
) -> list[LabelledImage]:
    """Class folders beside a table. If they agree, the folders keep their names."""
    table = min(tables, key=lambda each: tables[each] not in (None, "train"))
    try:
        with warnings.catch_warnings(action="ignore", category=SdktWarning):
            rows = {row.path: row for row in read_label_table(table, options, guessing=False)}
    except SdktError as error:
        if layout.is_metadata(table):
            warn(f"took the folders' names as labels, since {error}")
        return images
    pairs = {(image.label, rows[image.path].label) for image in images if image.path in rows}
    if not pairs:
        return images
    if len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
        if tables[table] and not any(image.split for image in images):  # train.csv picks a part.
            names = {theirs: ours for ours, theirs in pairs}
            listed = _of_tables(tables, options)
            return [replace(row, label=names.get(row.label, row.label)) for row in listed]
        told = (rows.get(image.path, image) for image in images)
        return [
            replace(image, group=row.group, split=image.split or row.split)
            for image, row in zip(images, told, strict=True)
        ]
    if layout.is_metadata(table):
        return _of_tables(tables, options)
    warn(f"took the folders' names as labels, and {table} has others; to use those, pass that file")
    return images


def _original(path: Path) -> str | None:
    """Roboflow names the distorted copies of a picture `NAME.rf.HASH.jpg`."""
    found = re.fullmatch(r"(.+)\.rf\.[0-9a-f]{32}", path.stem)
    return str(path.with_name(found[1])) if found else None


def _has_a_training_part_beside(source: Path) -> bool:
    folder = source.absolute().parent
    return any(layout.split_in(path) == "train" for path in folder.iterdir())
