"""OpenCV decodes most formats, because it gives Caffe's pixels. It loads on first use."""

import os
from functools import cache
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._util.imports import require


@cache
def opencv() -> Any:
    cv2 = require("cv2")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        # It would print its own complaint, without the file's name, before each of our errors.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    return cv2


def imdecode(data: bytes, mode: str) -> Array | None:
    """Return the pixels, or None if OpenCV fails. It sets a TIFF upright, and no other format."""
    cv2 = opencv()
    # Which formats OpenCV would turn by their EXIF depends on its version.
    as_stored = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    flags = {
        "native": cv2.IMREAD_UNCHANGED,
        "color": cv2.IMREAD_COLOR | as_stored,
        # Converting a colour decode to gray would differ from Caffe in half the pixels.
        "gray": cv2.IMREAD_GRAYSCALE | as_stored,
    }
    try:
        pixels: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags[mode])
    except cv2.error:
        return None
    return pixels


def in_mode(pixels: Array, mode: str) -> Array:
    """Return gray, BGR or BGRA pixels with the channels that `mode` asks for."""
    if mode == "color" and pixels.shape[2:] == (4,) and pixels.dtype == np.uint8:
        pixels = opencv().cvtColor(pixels, opencv().COLOR_BGRA2BGR)  # NumPy's copy is slow.
    elif mode == "color":
        pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels[..., :3]
    elif mode == "gray" and pixels.ndim == 3:
        pixels = opencv().cvtColor(pixels[..., :3], opencv().COLOR_BGR2GRAY)
    return pixels
