"""Import optional packages, and our own modules, only when a job needs them."""

import re
from collections.abc import Callable, Mapping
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


def lazy_names(package: dict[str, Any], homes: Mapping[str, str]) -> Callable[[str], object]:
    """Return a package's `__getattr__`, given its globals and the names in each of its modules.

    A module without names stands for itself.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split() or [home]}

    def find(name: str) -> object:
        if name not in home_of:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = import_module(f"{package['__name__']}.{home_of[name]}")
        return package.setdefault(name, getattr(module, name) if homes[home_of[name]] else module)

    return find
