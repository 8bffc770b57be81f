"""Reading CUB's photographs and bounding boxes, and telling whole photographs from cut ones."""

import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.data.published.sources import SourceFile
from sdkt_plugin.modalities.image.reading import has_image_suffix, read_image

_UPSTREAM_LONGER_SIDE = 500
_JPEG_QUALITY = 95

Box = tuple[int, int, int, int]
"""The left, top, right and bottom edges of a bounding box, in pixels."""


@dataclass(frozen=True)
class Photograph:
    """One image file of the sources.

    Attributes:
        path: as in `SourceFile`.
        content: the file's bytes.
        size: its width and height in pixels.
    """

    path: PurePosixPath
    content: bytes
    size: tuple[int, int]

    @property
    def species(self) -> str:
        return self.path.parent.name


@dataclass(frozen=True)
class Birds:
    """All that the sources hold.

    Attributes:
        photographs: in the order of their species and file names.
        boxes: each photograph's box under `_name_of` its path; empty if the sources list none.
    """

    photographs: Sequence[Photograph]
    boxes: Mapping[str, Box]

    @property
    def files(self) -> list[bytes]:
        """The bytes of each photograph's file."""
        return [photograph.content for photograph in self.photographs]

    @property
    def are_whole(self) -> bool:
        """Whether the images are the photographs as published, on which the boxes were measured.

        That the boxes lie inside the images proves nothing: they do so in enlarged copies too.
        """
        return are_upstream_sizes([each.size for each in self.photographs])

    def cut(self, photograph: Photograph) -> bytes:
        """Return a JPEG file of the part of a photograph that lies within its box."""
        width, height = photograph.size
        left, top, right, bottom = self.boxes.get(_name_of(photograph.path), (0, 0, 0, 0))
        left, right = max(left, 0), min(right, width)
        top, bottom = max(top, 0), min(bottom, height)
        if left >= right or top >= bottom:
            raise SdktError(
                f"bounding_boxes.txt has no box within {photograph.path}; pass the whole of "
                "CUB_200_2011.tgz"
            )
        whole = read_image(photograph.path, io.BytesIO(photograph.content))
        encoded = io.BytesIO()
        whole.crop((left, top, right, bottom)).save(
            encoded, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4"
        )
        return encoded.getvalue()


def are_upstream_sizes(sizes: Sequence[tuple[int, int]]) -> bool:
    """Say whether images of these widths and heights are CUB's photographs as they were published.

    Most of those are 500 pixels on their longer side, which a box hardly ever is.
    """
    return 4 * sum(max(size) == _UPSTREAM_LONGER_SIDE for size in sizes) >= len(sizes)


def read_birds(files: Iterable[SourceFile], species: Collection[str]) -> Birds:
    """Collect the photographs of some `species`, and their boxes if the files list them."""
    photographs: dict[str, Photograph] = {}
    lists: dict[str, str] = {}
    for file in files:
        path = file.path
        # The masks that are often unpacked beside the photographs have the same folders.
        is_photograph = has_image_suffix(path) and "segmentations" not in path.parts
        if path.name in ("images.txt", "bounding_boxes.txt"):
            lists[path.name] = file.content.decode(errors="replace")
        elif is_photograph and path.parent.name in species:
            # Decoded now, since damage would otherwise show only in training.
            photograph = Photograph(path=path, content=file.content, size=file.image().size)
            first = photographs.setdefault(_name_of(path), photograph)
            if first.content != photograph.content:
                raise SdktError(
                    f"{first.path} and {path} are two versions of one photograph; pass only the "
                    "whole photographs, or only the cut ones"
                )
    ordered = sorted(photographs.values(), key=lambda each: (each.species, each.path.name))
    return Birds(photographs=ordered, boxes=_read_boxes(lists))


def _read_boxes(lists: Mapping[str, str]) -> dict[str, Box]:
    """Join the lines `id path` of images.txt with `id x y width height` of bounding_boxes.txt."""
    if len(lists) < 2:
        return {}
    lines = {name: list(filter(str.strip, text.splitlines())) for name, text in lists.items()}
    boxes = {}
    try:
        paths = dict(line.split() for line in lines["images.txt"])
        for number, *measures in map(str.split, lines["bounding_boxes.txt"]):
            x, y, width, height = (round(float(measure)) for measure in measures)
            boxes[_name_of(PurePosixPath(paths[number]))] = (x, y, x + width, y + height)
    except (ValueError, KeyError, OverflowError) as error:
        raise SdktError(
            f"images.txt or bounding_boxes.txt is damaged ({error!r:.80}); take both from "
            "CUB_200_2011.tgz"
        ) from error
    return boxes


def _name_of(path: PurePosixPath) -> str:
    """Name a photograph by its species and its file, in whichever format that is."""
    return f"{path.parent.name}/{path.stem}"
