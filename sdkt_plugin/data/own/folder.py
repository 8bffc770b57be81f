"""A user's folder of images as a benchmark."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch

from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.base.progress import track
from sdkt_plugin.base.settings import NonNegativeInt
from sdkt_plugin.base.storage import fingerprint
from sdkt_plugin.data.cache import cached_split, file_stamp
from sdkt_plugin.data.dataset import ClassSplit, Dataset, SplitName
from sdkt_plugin.data.images import to_square
from sdkt_plugin.data.own.labelled import (
    LabelledImage,
    decode_labelled,
    read_class_folders,
    read_labelled,
    split_folders,
)

_FEWEST_CLASSES = 2

_Images = Sequence[LabelledImage]


class FolderDataset(Dataset):
    """One subfolder a class, either directly in `root` or under its train, val and test.

    Undivided classes are dealt out the same way in every run: a quarter each to test and val, but
    at least two, and the rest to train. A missing val subfolder is taken from train likewise.
    """

    @dataclass(frozen=True)
    class Settings(Dataset.Settings):
        split_seed: NonNegativeInt = 0
        """Decides how undivided classes are dealt out."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "image_size": 84,
        "ways": 2,
        "shots": 5,
        "queries": 5,
        "train_ways": 2,
        "train_shots": 5,
        "train_queries": 5,
        "steps": 500,
        "val_every": 100,
        "val_episodes": 50,
        "episodes": 200,
    }

    def __init__(
        self, root: Path, image_size: int | None = None, skip_unreadable: bool = False
    ) -> None:
        super().__init__(Path(root).expanduser(), image_size)
        self.skip_unreadable = skip_unreadable

    def load(self, split: SplitName) -> ClassSplit:
        images = self.images.get(split, [])
        if (count := len(_labels(images))) < _FEWEST_CLASSES:
            raise SdktError(
                f"{self.root} has {count} {split} classes, and a split needs two; give it six "
                "classes or more, or subfolders train, val and test with two each"
            )
        files = [[str(each.path.absolute()), each.label, _stamp(each.path)] for each in images]
        key = [self.image_size, self.skip_unreadable, files, str(self.root.absolute())]
        name = f"folder-{split}-{self.image_size}px"
        return cached_split(name, key, lambda: self._decode(split, images))

    def undivided(self, seen: Dataset | None) -> Dataset | None:
        if split_folders(self.root) or (seen and seen.root == self.root):
            return None
        met = seen.images if isinstance(seen, FolderDataset) else {}
        known = _labels([*met.get("train", []), *met.get("val", [])])
        whole = copy.copy(self)
        whole.images = {"test": [each for each in self._listed if each.label not in known]}
        return whole if len(_labels(whole.images["test"])) >= _FEWEST_CLASSES else None

    def stamp(self) -> str:
        files = [each for images in self.images.values() for each in images]
        sizes = [(self._name(e), e.label, (_stamp(e.path) or [0])[0]) for e in files]
        return fingerprint(sorted(sizes))[:16]

    @cached_property
    def _listed(self) -> _Images:
        return read_labelled(self.root)

    @cached_property
    def images(self) -> Mapping[SplitName, _Images]:
        """The files of each split."""
        folders = split_folders(self.root) if self.root.is_dir() else {}
        splits: dict[SplitName, _Images] = {
            split: read_class_folders(folder) for split, folder in folders.items()
        }
        if not splits:
            held_out = _quarter(self._listed)
            splits["test"], rest = self._deal(self._listed, held_out)
            splits["val"], splits["train"] = self._deal(rest, held_out)
        elif "val" not in splits and "train" in splits:
            splits["val"], splits["train"] = self._deal(splits["train"], _quarter(splits["train"]))
        seen = _labels([*splits.get("train", []), *splits.get("val", [])])
        if shared := sorted(seen & _labels(splits.get("test", []))):
            warnings.warn(
                f"{len(shared)} test classes of {self.root}, such as {shared[0]!r}, are also in "
                "train or val, so the result does not measure learning of new classes",
                SdktWarning,
                stacklevel=2,
            )
        return splits

    def _decode(self, split: SplitName, images: _Images) -> ClassSplit:
        size = self.image_size or self.defaults["image_size"]
        # Taken from the files found, so a class that skipping empties is reported as too small.
        number = {name: index for index, name in enumerate(sorted(_labels(images)))}
        items, read = torch.empty(len(images), 3, size, size, dtype=torch.uint8), []
        decoded = decode_labelled(images, skip_unreadable=self.skip_unreadable)
        for row, (image, picture) in enumerate(track(decoded, f"Decoding {split}", len(images))):
            items[row] = to_square(picture, size)
            read.append(image)
        labels = torch.tensor([number[image.label] for image in read], dtype=torch.long)
        names = list(map(self._name, read))
        return ClassSplit(split, items[: len(read)], labels, list(number), item_names=names)

    def _name(self, image: LabelledImage) -> str:
        return Path(os.path.relpath(image.path, self.root)).as_posix()

    def _deal(self, images: _Images, count: int) -> tuple[_Images, _Images]:
        """The images of `count` random classes, and the rest. A new class displaces one at most."""
        seed = self.settings.split_seed
        dealt = set(sorted(_labels(images), key=lambda label: fingerprint([seed, label]))[:count])
        return (
            [image for image in images if image.label in dealt],
            [image for image in images if image.label not in dealt],
        )


def _stamp(path: Path) -> list[int] | None:
    """None for a broken link, which decoding reports along with the other unreadable files."""
    return file_stamp(path) if os.path.exists(path) else None


def _labels(images: _Images) -> set[str]:
    return {image.label for image in images}


def _quarter(images: _Images) -> int:
    return max(_FEWEST_CLASSES, len(_labels(images)) // 4)
