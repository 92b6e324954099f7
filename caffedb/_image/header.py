"""What an image file is, found without decoding it."""

import io
import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from PIL import ImageOps
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, ImageFileDirectory_v2

from caffedb._util.files import refuse_impostor
from caffedb.errors import DataError

# The formats that OpenCV reads: the signature, and Pillow's module and class.
_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "Jpeg"),
    "PNG": (rb"\x89PNG\r\n\x1a\n", "Png"),
    "BMP": (rb"BM", "Bmp"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "Tiff"),
    "WebP": (rb"RIFF....WEBP", "WebP"),
    "PNM": (rb"P[1-6]\s", "Ppm"),
    "GIF": (rb"GIF8[79]a", "Gif"),
    "JPEG 2000": (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "Jpeg2K"),
    "AVIF": (rb"....ftypavi[fs]", "Avif"),
}
CAFFE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WebP", "PNM")


@dataclass(frozen=True)
class Header:
    format: str
    height: int
    width: int
    mode: str
    """Pillow's name for the kind of pixel."""


def format_of(data: bytes) -> str | None:
    return next(
        (name for name, (sign, _) in _FORMATS.items() if re.match(sign, data, re.DOTALL)), None
    )


def read_header(data: bytes) -> Header:
    """Raises `DataError` for what is not an image, and for a JPEG or PNG that is cut short."""
    kind = format_of(data)
    if kind is None:
        refuse_impostor(data[:256])
        raise DataError(f"this is not an image that can be read (it starts with {data[:12]!r})")
    stream = io.BytesIO(data)
    try:
        image = _open(kind, stream)
        header = Header(kind, image.height, image.width, image.mode)
        if kind == "PNG":
            image.verify()
    except Exception as error:  # Pillow's parsers raise many kinds.
        if kind == "TIFF" and "pixel mode" in str(error):
            return _tiff_header(data)
        raise DataError(f"the {kind} file is cut short, damaged or unusual ({error})") from None
    # Some builds of OpenCV give a cut JPEG a gray tail. The stream stands at the first scan.
    if kind == "JPEG" and data.find(b"\xff\xd9", stream.tell()) < 0:
        raise DataError("the JPEG file is cut short")
    return header


def without_alpha(tiff: bytes) -> bytes:
    """The TIFF as a PNG with its alpha dropped. OpenCV would blend it onto black."""
    png = io.BytesIO()
    try:
        image: Any = ImageOps.exif_transpose(_open("TIFF", io.BytesIO(tiff)))
        image.convert("RGB").save(png, "PNG", compress_level=0)
    except Exception as error:
        raise DataError(f"the TIFF file is cut short, damaged or unusual ({error})") from None
    return png.getvalue()


def _open(kind: str, stream: io.BytesIO) -> Any:
    # Not Image.open, whose limit on pixels is a global that the user may rely on.
    name = _FORMATS[kind][1]
    return getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(stream)


def _tiff_header(data: bytes) -> Header:
    """For pixels that only OpenCV knows, such as three floats."""
    tags, stream = ImageFileDirectory_v2(data[: 16 if data[2] == 43 else 8]), io.BytesIO(data)
    stream.seek(tags.next)
    tags.load(stream)
    return Header("TIFF", tags[IMAGELENGTH], tags[IMAGEWIDTH], "")
