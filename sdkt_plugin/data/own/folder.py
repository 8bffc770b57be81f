"""A user's folder of images as a benchmark."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch

from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.base.progress import track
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

_SPLIT_SEED = 0
_FEWEST_CLASSES = 2

_Images = Sequence[LabelledImage]


class FolderDataset(Dataset):
    """One subfolder a class, either directly in `root` or under its train, val and test.

    Undivided classes are dealt out the same way in every run: a quarter each to test and val, but
    at least two, and the rest to train. A missing val subfolder is taken from train likewise.
    """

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
        key = [self.image_size, self.skip_unreadable, files]
        name = f"folder-{split}-{self.image_size}px"
        return cached_split(name, key, lambda: self._decode(split, images))

    @cached_property
    def images(self) -> Mapping[SplitName, _Images]:
        """The files of each split."""
        folders = split_folders(self.root) if self.root.is_dir() else {}
        splits: dict[SplitName, _Images] = {
            split: read_class_folders(folder) for split, folder in folders.items()
        }
        if not splits:
            everything = read_labelled(self.root)
            held_out = _quarter(everything)
            splits["test"], rest = _deal(everything, held_out)
            splits["val"], splits["train"] = _deal(rest, held_out)
        elif "val" not in splits and "train" in splits:
            splits["val"], splits["train"] = _deal(splits["train"], _quarter(splits["train"]))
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
        items, labels = torch.empty(len(images), 3, size, size, dtype=torch.uint8), []
        decoded = decode_labelled(images, skip_unreadable=self.skip_unreadable)
        for row, (image, picture) in enumerate(track(decoded, f"Decoding {split}", len(images))):
            items[row] = to_square(picture, size)
            labels.append(number[image.label])
        classes = torch.tensor(labels, dtype=torch.long)
        return ClassSplit(split, items[: len(labels)], classes, list(number))


class WholeFolder(FolderDataset):
    """A folder that is only tested on, and so offers all its classes for that."""

    @cached_property
    def images(self) -> Mapping[SplitName, _Images]:
        return {"test": read_labelled(self.root)}


def _stamp(path: Path) -> list[int] | None:
    """None for a broken link, which decoding reports along with the other unreadable files."""
    return file_stamp(path) if os.path.exists(path) else None


def _labels(images: _Images) -> set[str]:
    return {image.label for image in images}


def _quarter(images: _Images) -> int:
    return max(_FEWEST_CLASSES, len(_labels(images)) // 4)


def _deal(images: _Images, count: int) -> tuple[_Images, _Images]:
    """The images of `count` random classes, and the others. A new class displaces one at most."""
    shuffled = sorted(_labels(images), key=lambda label: fingerprint([_SPLIT_SEED, label]))
    dealt = set(shuffled[:count])
    return (
        [image for image in images if image.label in dealt],
        [image for image in images if image.label not in dealt],
    )
