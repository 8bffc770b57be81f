"""The files in a folder, as people keep one: nested, linked, and strewn with litter."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.base.errors import SdktError

SPLITS: tuple[SplitName, ...] = get_args(SplitName)

_SPLIT_WORDS: dict[SplitName, str] = {
    "train": "train|training|trainval|trn",
    "val": "val|valid|validation|validate|dev",
    "test": "test|testing|tst|eval|evaluation|holdout|heldout|pred|predict|prediction|unlabell?ed",
}
_FILLER = "sets?|data|dataset|images?|imgs?|split|folder|dir|files"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"}
_LITTER |= {"dicomdir"}


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in _LITTER


def parse_split(name: str) -> tuple[SplitName, str] | None:
    """The one split that a name such as `seg_train` or `TestSet2` names, and its other words."""
    found, rest = set(), []
    for word in map(str.lower, _WORD.findall(re.sub("(?i)(hold|held)[ _-]out", "holdout", name))):
        own = {
            s for s, words in _SPLIT_WORDS.items() if re.fullmatch(f"({words})({_FILLER})?", word)
        }
        found |= own
        rest += [] if own or re.fullmatch(_FILLER, word) else [word]
    found -= {"val"} if "train" in found else set()  # train_val is trained on.
    return (found.pop(), " ".join(rest)) if len(found) == 1 else None


def list_folder(folder: Path) -> list[Path]:
    """A folder's entries by name, without litter and without links that lead back up to it."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not is_litter(entry.name))
        return [entry for entry in entries if not _leads_back_up(entry)]
    except OSError as error:
        raise SdktError(
            f"cannot list {folder}: {error.strerror}; check the path and its permissions"
        ) from error


def find_files(path: Path) -> Iterator[Path]:
    """The files under a folder, in depth and by name. Links are followed, to each folder once."""
    if not path.exists():
        raise SdktError(f"there is no file or folder {path}; check the path")
    return _walk(path, set())


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in visited:
        visited.add(real)
        for entry in list_folder(path):
            yield from _walk(entry, visited)


def _leads_back_up(entry: Path) -> bool:
    if not (entry.is_symlink() and entry.is_dir()):
        return False
    target = entry.resolve()
    # The folders on the way here count too: the way may itself have led through a link.
    way = (entry.parent, *entry.parent.absolute().parents)
    return any(folder.resolve().is_relative_to(target) for folder in way)
