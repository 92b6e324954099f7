"""Find an image file's format, size and orientation without decoding it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from caffedb._format.arrays import Shape
from caffedb._format.signatures import refuse_placeholder
from caffedb._image import pillow, png, tiff
from caffedb._image.jpeg_segments import read_frame
from caffedb._image.orientation import exif_orientation
from caffedb._image.tiff import Tag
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
    "DICOM": rb".{128}DICM",
}
CAFFE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "PNM")
IMAGE_ENDING = r"\.(?i:jpe?g|jpe|jfif|png|bmp|dib|tiff?|webp|p[bgpn]m|gif|jp2|avif|heic)"
IMAGE_SUFFIX = re.compile(rf"{IMAGE_ENDING}\Z")
TARGET_SUFFIX = re.compile(rf"({IMAGE_ENDING}|\.npy)\Z")
"""A mask or another picture that is a target may also be an array."""


@dataclass(frozen=True)
class Header:
    format: str
    height: int
    width: int
    bits: int = 8
    """The bits of each value. A PNM counts as 8, and shows its 16 when it is decoded."""
    orientation: int = 1
    """The EXIF orientation. As in Caffe and in browsers, XMP's does not count."""
    has_palette: bool = False
    """Whether the stored numbers stand for colours."""
    has_alpha: bool = False
    """Whether any pixel can be transparent."""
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
    """Return the header. Raise for what is not an image, and for a PNG that is cut or changed."""
    kind = format_of(data)
    if kind is None:
        refuse_placeholder(data[:256])
        raise unknown_format(data)
    if kind == "JPEG":
        frame = read_frame(data)
        return Header(
            kind, *frame.size, orientation=frame.orientation, foreign_kind=frame.unusual_kind
        )
    if kind == "PNG":
        return Header(kind, *png.describe(data))
    return _tiff_header(data) if kind == "TIFF" else _header_by_pillow(kind, data)


def shape_from_start(start: bytes) -> Shape | None:
    """Return the shape of a native decode, if these first bytes of a JPEG or PNG tell it."""
    kind = format_of(start)
    if kind == "JPEG":
        with suppress(DataError):
            frame = read_frame(start)
            if frame.height and frame.width:
                return 1 if frame.channels == 1 else 3, frame.height, frame.width
    return png.shape_from_start(start) if kind == "PNG" else None


def orientation_of(data: bytes) -> int:
    """Return the EXIF orientation that decoding in colour or gray applies."""
    kind = format_of(data)
    if kind in ("JPEG", "TIFF", "WebP", "AVIF") or (kind == "PNG" and b"eXIf" in data):
        return read_header(data).orientation
    return 1


def pending_orientation(data: bytes) -> int:
    """Return the orientation that a native decode leaves unapplied. It sets a TIFF upright."""
    return 1 if format_of(data) == "TIFF" else orientation_of(data)


def _matching(signatures: dict[str, bytes], data: bytes) -> str | None:
    matches = (name for name, sign in signatures.items() if re.match(sign, data, re.DOTALL))
    return next(matches, None)


def _tiff_header(data: bytes) -> Header:
    tags = tiff.read_tags(data)
    return Header(
        "TIFF",
        tags[Tag.HEIGHT],
        tags[Tag.WIDTH],
        bits=tags[Tag.BITS],
        orientation=tags[Tag.ORIENTATION] if tags[Tag.ORIENTATION] in range(1, 9) else 1,
        has_palette=tags[Tag.PHOTOMETRIC] == tiff.PALETTE,
        has_alpha=tags.has_alpha,
        is_white_zero=tags[Tag.PHOTOMETRIC] == tiff.WHITE_IS_ZERO,
        foreign_kind="BigTIFF" if tiff.is_big(data) else None,
    )


def _header_by_pillow(kind: str, data: bytes) -> Header:
    try:
        image = pillow.open_image(kind, data)
    except ImportError:
        raise DataError(f"this Pillow cannot read {kind}; upgrade it, or convert to PNG") from None
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise DataError(f"the {kind} file is cut short, damaged or unusual ({error})") from None
    return Header(
        kind,
        image.height,
        image.width,
        bits=_stated_bits(kind, data),
        # Pillow puts AVIF's rotation and mirror into the EXIF.
        orientation=exif_orientation(image.info.get("exif", b"")) or 1,
        has_palette=image.mode == "P",
        has_alpha=image.has_transparency_data,
        foreign_kind=None if kind in CAFFE_FORMATS else kind,
    )


def _stated_bits(kind: str, data: bytes) -> int:
    """Return the bits of each value, which Pillow does not tell and OpenCV does not scale."""
    if kind == "AVIF" and (match := re.search(rb"pixi\0{4}.(.)", data, re.DOTALL)):
        return ord(match[1])
    if kind == "JPEG 2000" and (match := re.search(rb"\xff\x4f\xff\x51.{38}(.)", data, re.DOTALL)):
        return (ord(match[1]) & 0x7F) + 1
    return 8


def starts_an_image(head: bytes) -> bool:
    kind = format_of(head[:32])
    return kind is not None and (kind != "BMP" or b"\0" in head[:32])  # Text may start with "BM".
