"""Importing optional packages."""

from importlib import import_module
from typing import Any

from caffedb.errors import MissingExtraError

_EXTRAS = {
    "cv2": ("Decoding images", "opencv-python-headless", "images"),
    "plyvel": ("LevelDB", "plyvel", "leveldb"),
    "ray": ("Running on Ray", "'ray[data]'", "ray"),
    "ray.data": ("caffedb.ray", "'ray[data]'", "ray"),
    "torch": ("caffedb.torch", "torch", "torch"),
}


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        purpose, package, extra = _EXTRAS[module]
        cause = "" if module.startswith(error.name or "?") else f" ({error})"
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra{cause}: pip install {package}"
        ) from None
