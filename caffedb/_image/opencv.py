"""OpenCV, which decodes most formats because it gives Caffe's pixels."""

import os
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._util.extras import require
from caffedb.errors import MissingExtraError

_own_threads: list[int] = []
"""OpenCV's setting, once for each loop that has switched it off."""


@cache
def opencv() -> Any:
    cv2 = require("cv2")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        # It would print its own complaint, without the file's name, before each of our errors.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    return cv2


class WithoutOwnThreads:
    """OpenCV's pool would take turns with our threads, and spin between such short calls.

    Not a `contextmanager`: in Python 3.10, one that a closed generator leaves makes a cycle,
    which would keep the database mapped until the next collection.
    """

    def __enter__(self) -> None:
        with suppress(MissingExtraError):  # Whatever needs OpenCV will say so.
            _own_threads.append(_own_threads[0] if _own_threads else opencv().getNumThreads())
            opencv().setNumThreads(0)  # Asked for 1, it would wait for threads lost in a fork.

    def __exit__(self, *_: object) -> None:
        if _own_threads:
            usual = _own_threads.pop()
            if not _own_threads:
                opencv().setNumThreads(usual if usual > 1 else 0)


def imdecode(data: bytes, mode: str) -> Array | None:
    """None if OpenCV cannot, whatever the reason. It turns a TIFF, and no other format."""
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


def in_mode(native: Array, mode: str) -> Array:
    """Gray, BGR or BGRA pixels with the channels that `mode` asks for."""
    if mode == "color" and native.shape[2:] == (4,) and native.dtype == np.uint8:
        bgr: Array = opencv().cvtColor(native, opencv().COLOR_BGRA2BGR)  # NumPy's copy is slow.
        return bgr
    if mode == "color":
        return np.dstack([native] * 3) if native.ndim == 2 else native[..., :3]
    if mode == "gray" and native.ndim == 3:
        cv2 = opencv()
        gray: Array = cv2.cvtColor(native[..., :3], cv2.COLOR_BGR2GRAY)
        return gray
    return native


def as_decoded_in_gray(bgr: Array) -> Array:
    """What decoding a PNG of these pixels in gray gives. Its weights are libpng's."""
    weights = np.array([3737, 19234, 9797], np.int32)
    gray: Array = (bgr @ weights / weights.sum()).astype(bgr.dtype)
    return gray
