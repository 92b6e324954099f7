"""What an image file is, found without decoding it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from caffedb._format.arrays import Shape
from caffedb._image import pillow, png, tiff
from caffedb._image.jpeg_segments import ORIENTATION_TAG, read_frame
from caffedb._image.tiff import Tag
from caffedb._util.impostors import refuse_impostor
from caffedb.errors import DataError

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
    "PNM": rb"P[1-6]\s+[\d#]",
    "GIF": rb"GIF8[79]a",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1.{4,20}avi[fs])",
}
_UNREADABLE_SIGNATURES = {
    "HEIC": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "DICOM": rb".{128}DICM",
    "PDF": rb"%PDF-",
    "SVG": rb"(<\?xml.{,300})?<svg",
    "ICO": rb"\0\0\x01\0[^\0]\0",
    "QOI": rb"qoif",
    "PAM": rb"P7\s",
    "PFM": rb"P[Ff]\s",
    "Sun raster": rb"\x59\xa6\x6a\x95",
}
CAFFE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "PNM")


@dataclass(frozen=True)
class Header:
    format: str
    height: int
    width: int
    bits: int = 8
    """Of each value, in a PNG or TIFF."""
    has_palette: bool = False
    """Whether this is a PNG or TIFF whose stored numbers stand for colours."""
    has_alpha: bool = False
    """Whether this is a TIFF with alpha, which OpenCV would blend onto black."""
    is_white_zero: bool = False
    foreign_kind: str | None = None
    """The name of the format or its variant, if Caffe cannot decode it."""


def format_of(data: bytes) -> str | None:
    return _matching(_SIGNATURES, data)


def unknown_format(data: bytes) -> DataError:
    if kind := _matching(_UNREADABLE_SIGNATURES, data):
        return DataError(f"the format is {kind}, which cannot be read; convert it to JPEG or PNG")
    return DataError(f"this is not an image that can be read (it starts with {data[:12]!r})")


def read_header(data: bytes) -> Header:
    """Raises `DataError` for what is not an image, and for a PNG that is cut or changed."""
    kind = format_of(data)
    if kind is None:
        refuse_impostor(data[:256])
        raise unknown_format(data)
    if kind == "JPEG":
        frame = read_frame(data)
        return Header(kind, frame.height, frame.width, foreign_kind=frame.unusual_kind)
    if kind == "PNG":
        return Header(kind, *png.describe(data))
    if kind == "TIFF":
        return _tiff_header(data)
    try:
        image = pillow.open_image(kind, data)
    except ImportError:
        raise DataError(f"this Pillow cannot read {kind}; upgrade it, or convert to PNG") from None
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise DataError(f"the {kind} file is cut short, damaged or unusual ({error})") from None
    foreign_kind = None if kind in CAFFE_FORMATS else kind
    return Header(kind, image.height, image.width, foreign_kind=foreign_kind)


def shape_from_start(start: bytes) -> Shape | None:
    """The shape that a native decode gives, if these first bytes of a JPEG or PNG tell it."""
    kind = format_of(start)
    if kind == "JPEG":
        with suppress(DataError):
            frame = read_frame(start)
            if frame.height and frame.width:
                return 1 if frame.channels == 1 else 3, frame.height, frame.width
    return png.shape_from_start(start) if kind == "PNG" else None


def orientation_of(data: bytes) -> int:
    """EXIF's, from 1 (upright) to 8."""
    kind = format_of(data)
    if kind == "JPEG":
        return read_frame(data).orientation
    if kind in ("PNG", "TIFF", "WebP") and (kind != "PNG" or b"eXIf" in data):
        with suppress(Exception):  # Metadata that cannot be read turns nothing.
            return int(pillow.open_image(kind, data).getexif().get(ORIENTATION_TAG, 1))
    return 1


def _matching(signatures: dict[str, bytes], data: bytes) -> str | None:
    found = (name for name, sign in signatures.items() if re.match(sign, data, re.DOTALL))
    return next(found, None)


def _tiff_header(data: bytes) -> Header:
    tags = tiff.read_tags(data)
    return Header(
        "TIFF",
        tags[Tag.HEIGHT],
        tags[Tag.WIDTH],
        bits=tags[Tag.BITS],
        has_palette=tags[Tag.PHOTOMETRIC] == tiff.PALETTE,
        has_alpha=tags.has_alpha,
        is_white_zero=tags[Tag.PHOTOMETRIC] == tiff.WHITE_IS_ZERO,
        foreign_kind="BigTIFF" if tiff.is_big(data) else None,
    )
