"""Import optional packages, and explain how to get those that are missing."""

import re
from importlib import import_module
from typing import Any

from caffedb.errors import MissingExtraError

_IMAGES = "Decoding images", "opencv-python-headless simplejpeg", "images"
_EXTRAS = {
    "cv2": _IMAGES,
    "simplejpeg": _IMAGES,
    "h5py": ("HDF5", "h5py", "hdf5"),
    "plyvel": ("LevelDB", "plyvel", "leveldb"),
    "pyarrow": ("Parquet", "pyarrow", "parquet"),
    "pyarrow.parquet": ("Parquet", "pyarrow", "parquet"),
    "ray": ("Running on Ray", "'ray[data]'", "ray"),
    "ray.data": ("caffedb.ray", "'ray[data]'", "ray"),
    "scipy.ndimage": ("resize_image", "scikit-image", "pycaffe"),
    "skimage.transform": ("resize_image", "scikit-image", "pycaffe"),
    "torch": ("caffedb.torch", "torch", "torch"),
}
_failures: dict[str, str] = {}
"""Why a package did not load. A second try fails for another reason, which hides the first."""


def require(module: str) -> Any:
    purpose, package, extra = _EXTRAS[module]
    if module not in _failures:
        try:
            return import_module(module)
        except ModuleNotFoundError as error:
            cause = "" if module.startswith(error.name or "?") else f" ({error})"
            raise MissingExtraError(
                f"{purpose} needs the {extra} extra{cause}: pip install {package}"
            ) from None
        # A package that was built for another NumPy raises ValueError.
        except (ImportError, OSError, MemoryError, SystemError, ValueError) as error:
            _failures.setdefault(module, load_failure(error))
    raise MissingExtraError(
        f"{purpose} needs {module}, which is installed but cannot be loaded: {_failures[module]}"
    )


def load_failure(error: BaseException) -> str:
    """Say in one line why an installed package did not load. NumPy gives a page of advice."""
    while isinstance(inner := error.__cause__ or error.__context__, ImportError):
        if isinstance(inner, ModuleNotFoundError):
            break
        error = inner
    cause = str(error).strip().rpartition("\n")[2] or "out of memory"
    if re.search(r"(?i)failed to map|cannot map|allocate memory|out of memory", cause):
        return f"{cause}; the process has run out of memory or address space, so raise `ulimit -v`"
    return cause
