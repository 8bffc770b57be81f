"""Finding and decoding image files, whatever their format, mode and size."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import IO

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.data.files import find_files

MAX_PIXELS = 120_000_000

# Named, because Pillow would otherwise hand PostScript to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
# Photographs that cannot be decoded here. They are found, so that they are reported.
_FOREIGN_SUFFIXES = {".heic", ".heif", ".avif", ".jxl", ".dcm"}
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels"


class UnreadableImagesError(SdktError):
    """Some files are not usable images. `reasons` says why, for each of them."""

    def __init__(self, message: str, reasons: dict[PurePath, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = reasons or {}


def has_image_suffix(path: PurePath) -> bool:
    """Whether the name promises an image."""
    return path.suffix.lower() in _SUFFIXES or path.suffix.lower() in _FOREIGN_SUFFIXES


def find_images(path: Path) -> Iterator[Path]:
    """The images under a folder, in depth and by name; or the one file that `path` names.

    A file counts if its name or its first bytes say that it is an image.
    """
    path = Path(path)
    return (
        file
        for file in find_files(path)
        if file == path or has_image_suffix(file) or _starts_like_an_image(file)
    )


def read_image(path: PurePath, content: IO[bytes] | None = None) -> Image.Image:
    """Decode a file, or its `content`, to upright 8-bit RGB. Transparency becomes white."""
    try:
        with _open(content or Path(path)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            with suppress(Exception):  # Editors leave broken EXIF blocks in sound pictures.
                ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Exception as error:  # Pillow's decoders raise all sorts on damaged input.
        reason = _describe(error)
        raise UnreadableImagesError(
            f"cannot read the image {path} ({reason}); replace or remove it", {path: reason}
        ) from error


def read_images(
    paths: Iterable[Path], *, skip_unreadable: bool = False
) -> Iterator[tuple[Path, Image.Image]]:
    """Decode files one at a time. At the end, one error names every unreadable file.

    With `skip_unreadable` that is a warning. Without it, nothing more is yielded after the first
    failure, so that no work is spent on a result that will be thrown away.
    """
    reasons: dict[PurePath, str] = {}
    for path in paths:
        try:
            image = read_image(path)
        except UnreadableImagesError as error:
            reasons |= error.reasons
            continue
        if skip_unreadable or not reasons:
            yield path, image
    if not reasons:
        return
    listing = ", ".join(f"{path} ({reason})" for path, reason in reasons.items())
    count = f"{len(reasons)} unreadable image{'s' if len(reasons) > 1 else ''}"
    if not skip_unreadable:
        raise UnreadableImagesError(
            f"{count}: {listing}; replace or remove each, or pass --skip-unreadable", reasons
        )
    warnings.warn(f"skipped {count}: {listing}", SdktWarning, stacklevel=2)


def crop_square(image: Image.Image, size: int) -> Image.Image:
    """Resize the shorter side to `size`, and keep the centre."""
    return ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)


def to_square(image: Image.Image, size: int) -> Tensor:
    """`crop_square` as uint8 `(channels, size, size)`: three channels for RGB, one for grey."""
    pixels = np.atleast_3d(np.asarray(crop_square(image, size)))
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy())


def _open(source: Path | IO[bytes]) -> Image.Image:
    """Read the header only. `MAX_PIXELS` takes the place of Pillow's warning."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(source, formats=_FORMATS)


def _starts_like_an_image(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe would wait for ever.
        return False
    try:
        _open(path).close()
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
    return True


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(np.nan_to_num(np.asarray(image, np.float32)), image.mode)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(grey: np.ndarray, mode: str) -> Image.Image:
    """Scale the mode's usual range, widened if values lie outside it. Pillow would clip."""
    black = min(0.0, float(grey.min()))
    white = max(1.0 if mode == "F" else 65535.0, float(grey.max()))
    return Image.fromarray(np.rint((grey - black) * (255 / (white - black))).astype(np.uint8))


def _describe(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "not a JPEG, PNG, WebP, TIFF, BMP or GIF image"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"damaged: {error}"
