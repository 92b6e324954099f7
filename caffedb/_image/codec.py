"""Decoding and encoding. Pixels here are OpenCV's: HW, or HWC in BGR order."""

import os
from functools import cache
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image.header import CAFFE_FORMATS, format_of, read_header
from caffedb._util.extras import require
from caffedb.errors import DataError

_OPTIONAL_CODECS = {
    "TIFF": ".tif",
    "WebP": ".webp",
    "GIF": ".gif",
    "JPEG 2000": ".jp2",
    "AVIF": ".avif",
}


@cache
def opencv() -> Any:
    cv2 = require("cv2")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        # It would print its own complaint, without the file's name, before each of our errors.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    return cv2


def decode(data: bytes, mode: str) -> Array:
    """At the file's own depth. "color" and "gray" apply EXIF rotation and drop alpha."""
    cv2 = opencv()
    flags = {
        "native": cv2.IMREAD_UNCHANGED,
        "color": cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH,
        # Converting a colour decode to gray would differ from Caffe in half the pixels.
        "gray": cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH,
    }
    try:
        pixels: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags[mode])
    except cv2.error:
        pixels = None
    if pixels is None and mode == "color" and format_of(data) == "TIFF":
        # OpenCV does not spread a gray float TIFF over three channels itself.
        pixels = decode(data, "native")
        pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else None
    if pixels is None:
        raise DataError(_why_undecodable(data))
    return pixels


def _why_undecodable(data: bytes) -> str:
    cv2, kind = opencv(), format_of(data)
    if kind is None:
        return f"the data is not an image (it starts with {data[:12]!r})"
    # A build has a format's reader and writer together, and only the writer can be asked for.
    if kind in _OPTIONAL_CODECS and not cv2.haveImageWriter(_OPTIONAL_CODECS[kind]):
        return f"OpenCV {cv2.__version__} was built without {kind}; upgrade it, or convert to PNG"
    return f"the {kind} image cannot be decoded: it is cut short, damaged or too large"


def decode_record(data: bytes, mode: str) -> Array:
    """CHW, as uint8, or as float32 where a native decode finds deeper values."""
    pixels = decode(data, mode)
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32) if mode == "native" else to_eight_bits(pixels)
    return to_chw(pixels)


def check_encoded(data: bytes) -> None:
    """Raise unless this is a whole image that Caffe can decode. JPEG and PNG need no OpenCV."""
    kind = read_header(data).format
    if kind not in CAFFE_FORMATS:
        raise DataError(f"Caffe cannot decode {kind}; convert the image to PNG or JPEG")
    if kind not in ("JPEG", "PNG"):
        decode(data, "native")


def encode(pixels: Array, suffix: str, quality: int = 95) -> bytes:
    cv2 = opencv()
    # Left to itself, OpenCV compresses three floats with a loss.
    by_suffix = {
        ".jpg": [cv2.IMWRITE_JPEG_QUALITY, quality],
        ".tif": [cv2.IMWRITE_TIFF_COMPRESSION, 1],
    }
    settings = by_suffix.get(suffix, [])
    try:
        encoded, data = cv2.imencode(suffix, pixels, settings)
    except cv2.error:
        encoded = False
    if not encoded:
        raise DataError(
            f"an image of {pixels.shape[0]}x{pixels.shape[1]} is too large for {suffix}"
        )
    return bytes(data)


def to_eight_bits(pixels: Array) -> Array:
    if pixels.dtype != np.uint16:
        raise DataError(f"the image holds {pixels.dtype} values, which only --float can keep")
    return (pixels >> 8).astype(np.uint8)


def to_chw(pixels: Array) -> Array:
    return pixels[None] if pixels.ndim == 2 else np.ascontiguousarray(pixels.transpose(2, 0, 1))
