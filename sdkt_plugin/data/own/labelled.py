"""A user's labelled images: one subfolder a class, or a CSV of path, label and group."""

import hashlib
import os
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.data.files import list_folder, split_named
from sdkt_plugin.data.images import find_images, has_image_suffix, read_images
from sdkt_plugin.data.own.table import read_table

_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "classname", "category"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
}
_EXAMPLES_IN_A_WARNING = 5


@dataclass(frozen=True)
class LabelledImage:
    """An image file and its class. Cross-validation keeps the images of one `group` together."""

    path: Path
    label: str
    group: str | None = None


def read_labelled(source: Path) -> list[LabelledImage]:
    """List the images of a folder or a CSV file, of two classes or more. None is decoded yet."""
    source = Path(source).expanduser()
    if not source.exists():
        raise SdktError(f"there is no file or folder {source}; check the path")
    if source.is_dir() and (splits := split_folders(source)):
        raise SdktError(
            f"{source} holds splits, not classes; pass one of them, such as "
            f"{next(iter(splits.values()))}"
        )
    images = read_class_folders(source) if source.is_dir() else _read_csv(source)
    labels = {image.label for image in images}
    if len(labels) < 2:
        found = f"only the class {labels.pop()!r}" if labels else "no labelled images"
        raise SdktError(
            f"{source} holds {found}; pass a folder with one subfolder a class, or a CSV of path "
            "and label, with two classes or more"
        )
    return images


def read_class_folders(folder: Path) -> list[LabelledImage]:
    """The images at any depth in each subfolder, labelled with its name. Warns of what is left."""
    images, empty, loose = [], [], []
    for entry in list_folder(folder):
        if entry.is_dir():
            paths = list(find_images(entry))
            images += [LabelledImage(path, _composed(entry.name)) for path in paths]
            if not paths:
                empty.append(entry.name)
        elif has_image_suffix(entry):
            loose.append(entry.name)
        elif not entry.exists():  # A broken link, perhaps to a class on a disk that is not there.
            empty.append(entry.name)
    if empty and images:
        _warn(f"left out the classes of {folder} that hold no image: {', '.join(empty)}")
    if loose and images:
        _warn(f"left out the images in {folder} that are in no class's folder: {_some(loose)}")
    return images


def split_folders(folder: Path) -> dict[SplitName, Path]:
    """The train, val and test subfolders, if that is how a folder is divided."""
    subfolders = [entry for entry in list_folder(folder) if entry.is_dir()]
    splits = {
        split: subfolder
        for subfolder in subfolders
        if (split := split_named(subfolder.name)) and any(map(Path.is_dir, list_folder(subfolder)))
    }
    # One such name among others is a class: a train is also a vehicle.
    return splits if len(splits) > 1 or len(splits) == len(subfolders) else {}


def decode_labelled(
    images: Iterable[LabelledImage], *, skip_unreadable: bool = False
) -> Iterator[tuple[LabelledImage, Image.Image]]:
    """`read_images`, with a warning at the end if one picture has two labels."""
    by_path = defaultdict(list)
    for image in images:
        by_path[image.path].append(image)
    by_pixels: defaultdict[object, list[LabelledImage]] = defaultdict(list)
    for path, picture in read_images(by_path, skip_unreadable=skip_unreadable):
        by_pixels[picture.size, hashlib.sha256(picture.tobytes()).digest()] += by_path[path]
        for image in by_path[path]:
            yield image, picture
    conflicts = [
        " = ".join(f"{copy.path} ({copy.label})" for copy in copies)
        for copies in by_pixels.values()
        if len({copy.label for copy in copies}) > 1
    ]
    if conflicts:
        _warn(f"the same picture has different labels: {_some(conflicts)}")


def _read_csv(table: Path) -> list[LabelledImage]:
    images = []
    for line, row in read_table(table, _COLUMNS, required=("path", "label")):
        if blank := [column for column in ("path", "label") if not row[column]]:
            raise SdktError(
                f"{table}, line {line}, has no {blank[0]}; fill it in or delete the row"
            )
        path = _locate(table.parent, row["path"])
        images.append(LabelledImage(path, _composed(row["label"]), row.get("group") or None))
    _warn_of_typing_slips(table, {image.label for image in images})
    return list(dict.fromkeys(images))


def _warn_of_typing_slips(table: Path, labels: Iterable[str]) -> None:
    """They are not merged, because "a" and "A" may well be two classes."""
    alike = defaultdict(list)
    for label in sorted(labels):
        alike[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(repr(label))
    if slips := [" and ".join(spellings) for spellings in alike.values() if len(spellings) > 1]:
        _warn(f"{table} has labels that look alike, and are taken as different: {_some(slips)}")


def _locate(folder: Path, written: str) -> Path:
    """A path as Windows or macOS may have spelt it, from the CSV file's own folder."""
    written = written.replace("\\", "/")
    spellings = (written, _composed(written), unicodedata.normalize("NFD", written))
    paths = [folder / os.path.expanduser(spelling) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def _composed(text: str) -> str:
    """macOS stores an accent apart from its letter, which would make two labels of one."""
    return unicodedata.normalize("NFC", text)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _EXAMPLES_IN_A_WARNING
    return ", ".join(names[:_EXAMPLES_IN_A_WARNING]) + (f" and {more} more" if more > 0 else "")


def _warn(message: str) -> None:
    warnings.warn(message, SdktWarning, stacklevel=3)
