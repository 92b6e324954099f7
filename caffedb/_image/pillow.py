"""Pillow decodes the files that OpenCV gets wrong or has no codec for. It loads on first use."""

import io
from importlib import import_module
from typing import Any

import numpy as np

from caffedb._format.arrays import Array

_PLUGINS = {"WebP": "WebP", "PNM": "Ppm", "JPEG 2000": "Jpeg2K"}


def open_image(kind: str, data: bytes) -> Any:
    # Not Image.open, whose limit on pixels is a global that the user may rely on.
    name = _PLUGINS.get(kind, kind.title())
    image = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(io.BytesIO(data))
    return _with_only_exif(image)


def upright_image(image: Any) -> Any:
    """Return the image upright, by the orientation in its EXIF data alone."""
    image.load()  # A PNG may have metadata behind its pixels.
    return import_module("PIL.ImageOps").exif_transpose(_with_only_exif(image))


def _with_only_exif(image: Any) -> Any:
    """Drop the other metadata in which Pillow would find an orientation."""
    for key in ("xmp", "XML:com.adobe.xmp", "Raw profile type exif"):
        image.info.pop(key, None)
    return image


def decode(kind: str, data: bytes) -> Array | None:
    """Return gray, BGR or BGRA pixels, or None if Pillow fails."""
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
