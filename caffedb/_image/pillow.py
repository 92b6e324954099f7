"""Pillow, for the files that OpenCV gets wrong or has no codec for. It loads on first use."""

import io
from importlib import import_module
from typing import Any

import numpy as np

from caffedb._format.arrays import Array

_PLUGINS = {
    "JPEG": "Jpeg",
    "PNG": "Png",
    "BMP": "Bmp",
    "TIFF": "Tiff",
    "WebP": "WebP",
    "PNM": "Ppm",
    "GIF": "Gif",
    "JPEG 2000": "Jpeg2K",
    "AVIF": "Avif",
}


def open_image(kind: str, data: bytes) -> Any:
    # Not Image.open, whose limit on pixels is a global that the user may rely on.
    name = _PLUGINS[kind]
    image = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(io.BytesIO(data))
    return _with_only_exif(image)


def turned(image: Any) -> Any:
    """Upright, by the orientation in the file's header."""
    image.load()  # A PNG may have metadata behind its pixels.
    return import_module("PIL.ImageOps").exif_transpose(_with_only_exif(image))


def _with_only_exif(image: Any) -> Any:
    """Pillow would find an orientation in these too, and turns a TIFF as it loads it."""
    for key in ("xmp", "XML:com.adobe.xmp", "Raw profile type exif"):
        image.info.pop(key, None)
    return image


def decode(kind: str, data: bytes) -> Array | None:
    """Gray, BGR or BGRA. None if Pillow cannot, whatever the reason."""
    try:
        image = open_image(kind, data)
        image.load()
        if image.has_transparency_data:
            return np.array(image.convert("RGBA")).take([2, 1, 0, 3], axis=2)
        if image.mode in ("1", "L"):
            return np.array(image.convert("L"))
        if image.mode.startswith(("I", "F")):
            deep = np.array(image)
            return deep.astype(deep.dtype.newbyteorder("="))
        return np.array(image.convert("RGB")).take([2, 1, 0], axis=2)
    except Exception:  # Pillow's parsers raise many kinds.
        return None
