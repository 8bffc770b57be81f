"""CUB-200-2011 (Wah et al., 2011) in torchmeta's split, as whole photographs or cut to boxes."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np
from PIL import Image

from sdkt_plugin.api.dataset import SplitName
from sdkt_plugin.api.sampler import Protocol
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.progress import notice, track
from sdkt_plugin.data.dataset import ClassSplit
from sdkt_plugin.data.published.benchmark import (
    PhotographBenchmark,
    all_splits_from,
    require_classes,
)
from sdkt_plugin.data.published.cub_sources import Birds, are_upstream_sizes, read_birds
from sdkt_plugin.data.published.download import Download
from sdkt_plugin.data.published.recipes import NOISY_CLASSES, fine_grained_presets
from sdkt_plugin.data.published.sources import SourceFile
from sdkt_plugin.data.split_names import SPLITS
from sdkt_plugin.data.torchmeta_compat import import_torchmeta, torchmeta_asset

_ARCHIVE = Download(
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
    "97eceeb196236b17998738112f37df78",
)
_ALTERED = "not the upstream photographs"


class CUB(PhotographBenchmark):
    """CUB has 200 species of birds with 41 to 60 photographs each, split 100/50/50."""

    @dataclass(frozen=True)
    class Settings(PhotographBenchmark.Settings):
        boxes: bool = False
        """Use each photograph cut to its bird's bounding box, and stretched to a square. These
        images are prepared with `--set boxes=true` too, and lie in a folder of their own."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **PhotographBenchmark.defaults,
        **NOISY_CLASSES,
        "image_size": 84,
        "ways": 2,
        "shots": 50,
    }
    presets = fine_grained_presets(84)
    pretraining_note = (
        "some of CUB's images and species are also in ImageNet, which most pretrained encoders "
        "have seen; do not compare this result with methods trained on the base classes alone"
    )
    name = folder = "cub"
    reader = "CUB"
    class_sizes = range(41, 61)
    downloads = all_splits_from(_ARCHIVE)

    def load(self, split: SplitName) -> ClassSplit:
        if self.settings.boxes:
            return _CutToBoxes(self.root, self.image_size).load(split)
        loaded = super().load(split)
        if self._is_altered:
            return _AlteredSplit(split, loaded.items, loaded.labels, loaded.class_names)
        return loaded

    def stamp(self) -> str | None:
        """Keep results on a cut or resized copy in `cub/` apart from those on the photographs."""
        return _ALTERED if not self.settings.boxes and self._is_altered else None

    @cached_property
    def _is_altered(self) -> bool:
        """Whether the folder for whole photographs holds images of other sizes than upstream's."""
        for split in SPLITS:
            data, _ = self.split_files(self.root.expanduser() / self.folder, split)
            # Loading reports a file that is missing or damaged.
            with suppress(OSError, KeyError), h5py.File(data) as file:
                firsts = [io.BytesIO(images[0]) for images in file["datasets"].values()]
                return not are_upstream_sizes([Image.open(first).size for first in firsts])
        return False

    @classmethod
    def prepare(
        cls, root: Path, sources: Sequence[Path] = (), *, boxes: bool | None = None
    ) -> Path:
        """Add the files that `root` lacks, and return their folder.

        Args:
            root, sources: as for any benchmark.
            boxes: true for images that are cut to their boxes, or are to be. False says that the
                sources are whole photographs. With None, they must show that themselves.
        """
        if boxes is None:
            return super().prepare(root, sources)
        return (_CutToBoxes if boxes else _SaidToBeWhole).prepare(root, sources)

    @classmethod
    def classes_of(cls, split: SplitName) -> list[str]:
        return torchmeta_asset("cub", f"{split}.json")

    @classmethod
    def convert(cls, files: Iterable[SourceFile]) -> Mapping[str, Any]:
        published = cls.all_classes()
        birds = read_birds(files, published)
        found = {photograph.species for photograph in birds.photographs}
        require_classes(found, published, f"{_ARCHIVE.filename}, or the folder that it holds")
        classes: dict[str, list[np.ndarray]] = {species: [] for species in published}
        for photograph, content in zip(birds.photographs, cls._images_of(birds), strict=True):
            classes[photograph.species].append(np.frombuffer(content, np.uint8))
        return cls.divide_classes(classes)

    @classmethod
    def _images_of(cls, birds: Birds) -> list[bytes]:
        """Return the image file to store for each photograph."""
        if not birds.are_whole:
            raise SdktError(
                "these images are not of the sizes of CUB's photographs, so say what they are: "
                "--set boxes=true if they are cut to the birds' boxes, or --set boxes=false if "
                "they are whole photographs that were resized"
            )
        return birds.files


class _SaidToBeWhole(CUB):
    """Prepares whole photographs of any size, on the user's word."""

    @classmethod
    def _images_of(cls, birds: Birds) -> list[bytes]:
        return birds.files


class _CutToBoxes(CUB):
    """The images of `boxes=true`. They lie apart, since torchmeta takes `cub/` for whole ones."""

    folder = "cub-boxes"
    _is_altered = False

    def open_classes(self, split: SplitName, **options: Any) -> Any:
        class InOwnFolder(import_torchmeta().datasets.cub.CUBClassDataset):  # type: ignore[misc]
            folder = self.folder

        options.setdefault("transform", self._stretched)
        return InOwnFolder(str(self.root), meta_split=split, **options)

    def _stretched(self, box: Image.Image) -> Image.Image:
        """Resize the whole box to a square, since its centre alone often lacks the bird's head."""
        side = self.image_size or min(box.size)
        return box.resize((side, side), Image.Resampling.BICUBIC)

    @classmethod
    def _images_of(cls, birds: Birds) -> list[bytes]:
        if birds.are_whole and birds.boxes:
            return [birds.cut(each) for each in track(birds.photographs, "Cutting to the boxes")]
        if birds.are_whole:
            raise SdktError(
                "these are whole photographs, and cutting them needs bounding_boxes.txt and "
                f"images.txt; pass those too, or {_ARCHIVE.filename}"
            )
        if birds.boxes:
            raise SdktError(
                "the boxes of bounding_boxes.txt do not fit these images; pass the original "
                "photographs, or if the images are cut already, their folder alone"
            )
        notice("The sources have no bounding_boxes.txt, so their images are taken as cut already")
        return birds.files

    @classmethod
    def _how_to_prepare(cls, root: Path) -> str:
        return f"{super()._how_to_prepare(root).removesuffix('`')} --set boxes=true`"


class _AlteredSplit(ClassSplit):
    """A split whose results say that its images are not of the upstream sizes."""

    def check_protocol(self, protocol: Protocol) -> list[str]:
        note = (
            f"the images in cub/ are {_ALTERED}, but a resized or cut copy; if they are cut to the "
            "birds' boxes, rename that folder to cub-boxes, and set boxes=true"
        )
        return [*super().check_protocol(protocol), note]
