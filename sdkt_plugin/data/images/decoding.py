"""The values that an image file holds, each format through its own library."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import COMPRESSION_INFO

MAX_PIXELS = 120_000_000

# Named, because Pillow would otherwise hand PostScript to an outside program.
_OF_PILLOW = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_ALPHA = (1, 2)
_FIRST_PAGE = "only the first page or frame is read"

logging.getLogger("tifffile").addHandler(logging.NullHandler())


class UndecodableError(Exception):
    """A sound file that is not one picture to us. The message is the reason."""


@dataclass
class Decoded:
    """A picture that Pillow can show as it is, or else values `(height, width, 1 or 3)`.

    Attributes:
        opacity: of such values, from 0 to 1.
        window: the values that the file itself wants shown as black and as white.
        remarks: what was left out.
    """

    pixels: Image.Image | np.ndarray
    orientation: int = 1
    opacity: np.ndarray | None = None
    window: tuple[float, float] | None = None
    inverted: bool = False
    remarks: list[str] = field(default_factory=list)

    @property
    def depth(self) -> str | None:
        """Images of one depth share a range of values. None if 8 bits need none."""
        if self.window:
            return "windowed"
        if isinstance(self.pixels, Image.Image) or self.pixels.dtype == np.uint8:
            return None
        return "float" if self.pixels.dtype.kind == "f" else "integer"


def decode(file: IO[bytes], bands: Sequence[int] = (), side: int | None = None) -> Decoded:
    """With `side`, a JPEG is decoded at the least size that is still twice as large."""
    start = _start_of(file)
    if _is_dicom(start):  # First, since its preamble may be a TIFF's header.
        return _dicom(file)
    if start.startswith(_TIFF_STARTS):
        return _tiff(file, bands)
    if _is_heif(start):
        found = _extra("pillow_heif", "HEIC").open_heif(file)
        _check_size(*found.size)
        return Decoded(found.to_pillow())
    if _is_deep_colour_png(start):
        import imagecodecs

        _check_size(*Image.open(file, formats=["PNG"]).size)
        file.seek(0)
        return decoded_from(imagecodecs.png_decode(file.read()))
    return _pillow(file, side)


def decoded_from(image: Image.Image | np.ndarray) -> Decoded:
    """An array is `(height, width)`, or has its channels last. A second or fourth is alpha."""
    if isinstance(image, np.ndarray):
        values = np.atleast_3d(image * np.uint8(255) if image.dtype == bool else image)
        if image.ndim not in (2, 3) or values.shape[2] > 4 or not values.size:
            raise UndecodableError(
                f"an array of shape {image.shape}: give (height, width), or put the channels last"
            )
        return _with_alpha(values, has_alpha=values.shape[2] in (2, 4))
    image.load()
    decoded = Decoded(image)
    with suppress(Exception):  # Editors leave broken EXIF blocks in sound pictures.
        decoded.orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode.startswith(("I", "F")):
        decoded.pixels = np.atleast_3d(np.asarray(image))
    return decoded


def may_be_deep(file: IO[bytes]) -> bool:
    """From the first bytes alone, so that a folder of JPEGs is not decoded to find out."""
    start = _start_of(file)
    deep_png = start.startswith(b"\x89PNG") and start[24:25] == b"\x10"
    return deep_png or _is_dicom(start) or start.startswith((*_TIFF_STARTS, b"P2", b"P5", b"Pf"))


def starts_like_an_image(file: IO[bytes]) -> bool:
    start = _start_of(file)
    if start.startswith(_TIFF_STARTS) or _is_dicom(start) or _is_heif(start):
        return True
    try:
        Image.open(file, formats=_OF_PILLOW)
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
    return True


def _pillow(file: IO[bytes], side: int | None = None) -> Decoded:
    image = Image.open(file, formats=_OF_PILLOW)
    _check_size(*image.size)
    # A camera's further pictures in a JPEG are previews and gain maps.
    paged = image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)
    if side:
        image.draft(None, (2 * side, 2 * side))
    decoded = decoded_from(image)
    decoded.remarks += [_FIRST_PAGE] * paged
    return decoded


def _tiff(file: IO[bytes], bands: Sequence[int]) -> Decoded:
    """Pillow keeps only the high byte of deep colour, and opens no other bands."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        everything: Any = tiff.pages
        first = everything[0]
        pages = [first, *(p for p in everything[1:] if not (p.is_reduced or p.is_mask))]
        _check_size(first.imagewidth, first.imagelength * max(first.samplesperpixel // 4, 1))
        count, kind = first.samplesperpixel, first.photometric
        has_alpha = bool(first.extrasamples) and first.extrasamples[-1] in _ALPHA and not bands
        if bands and count == 1 < len(pages):
            chosen = [pages[number] for number in _chosen(bands, len(pages), "pages")]
            for page in chosen:
                _check_size(page.imagewidth, page.imagelength)
            return Decoded(np.dstack([_bands_of(page)[..., 0] for page in chosen]))
        shallow = first.dtype in (np.uint8, bool) and first.compression in COMPRESSION_INFO
        plain = count - has_alpha == (3 if kind == _RGB else 1) and not (bands and count > 1)
        if kind > _PALETTE or (shallow and plain):
            file.seek(0)
            decoded = _pillow(file)
        else:
            decoded = _of_bands(first, bands, has_alpha)
    remarks = [f"{_FIRST_PAGE}; --set bands=[N] picks a TIFF's page"] * (len(pages) > 1)
    decoded.remarks += remarks
    return decoded


def _of_bands(page: Any, bands: Sequence[int], has_alpha: bool) -> Decoded:
    values: Any = _bands_of(page)
    # Writers call any fourth band alpha, infrared too. A true one is opaque somewhere.
    decoded = _with_alpha(values, has_alpha and values[..., -1].max() == _opaque(values))
    values = decoded.pixels
    if (count := values.shape[2]) > 1 and (bands or (count != 3 and page.photometric != _RGB)):
        values = values[..., _chosen(bands, count, "bands")]
    elif count > 3:
        values = values[..., :3]
        decoded.remarks.append("only red, green and blue are read; --set bands=[...] picks others")
    decoded.pixels = _without(values, page.nodata) if "GDAL_NODATA" in page.tags else values
    decoded.inverted = page.photometric == _WHITE_IS_ZERO
    decoded.orientation = int(page.tags.valueof("Orientation", 1))
    return decoded


def _without(values: np.ndarray, filler: Any) -> np.ndarray:
    """With the least real value where a file marks that it has none."""
    real = values != filler
    return np.where(real, values, np.nanmin(values[real])) if real.any() else values


def _opaque(values: np.ndarray) -> int:
    return 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max


def _bands_of(page: Any) -> np.ndarray:
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.concatenate(list(values), axis=2)


def _chosen(bands: Sequence[int], count: int, parts: str) -> list[int]:
    if not bands or max(bands) > count:
        raise UndecodableError(
            f"a TIFF of {count} {parts}: name one or three of them, as in --set bands=[1]"
        )
    return [number - 1 for number in bands]


def _with_alpha(values: np.ndarray, has_alpha: bool) -> Decoded:
    if not has_alpha:
        return Decoded(values)
    return Decoded(values[..., :-1], opacity=(values[..., -1] / _opaque(values)).clip(0, 1))


def _dicom(file: IO[bytes]) -> Decoded:
    pydicom = _extra("pydicom", "DICOM")
    scan = pydicom.dcmread(file)
    if "Rows" not in scan:
        raise UndecodableError("a DICOM file that holds no picture")
    if (frames := int(scan.get("NumberOfFrames") or 1)) > 1:
        raise UndecodableError(f"a DICOM file of {frames} frames: export them one a file")
    _check_size(scan.Columns, scan.Rows)
    syntax = scan.file_meta.TransferSyntaxUID
    if not pydicom.pixels.get_decoder(syntax).is_available:
        raise UndecodableError(f"DICOM in {syntax.name} needs pip install python-gdcm")
    values, kind = scan.pixel_array, scan.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        return Decoded(pydicom.pixels.apply_color_lut(values, scan))
    if not kind.startswith("MONOCHROME"):
        return Decoded(values)
    values = _without(values, scan.get("PixelPaddingValue"))
    values = np.atleast_3d(pydicom.pixels.apply_modality_lut(values, scan))
    decoded = Decoded(values, inverted=kind == "MONOCHROME1")
    if scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(v)[0]) for v in (scan.WindowCenter, scan.WindowWidth))
        decoded.window = centre - width / 2, centre + width / 2 - (width > 1)
    return decoded


def _extra(module: str, name: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UndecodableError(
            f"{name} needs this package's extra: pip install '.[formats]'"
        ) from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _start_of(file: IO[bytes]) -> bytes:
    start = file.read(132)
    file.seek(0)
    return start


def _is_dicom(start: bytes) -> bool:
    return start[128:] == b"DICM"


def _is_heif(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start[:40]


def _is_deep_colour_png(start: bytes) -> bool:
    return start.startswith(b"\x89PNG") and start[24:25] == b"\x10" and start[25:26] != b"\0"
