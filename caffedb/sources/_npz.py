"""The arrays in a .npz file."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from caffedb._arrays import Array, check_plain_numbers, read_npy_header
from caffedb._files import reading
from caffedb._messages import located, quoted, shape_text
from caffedb._wire import Shape
from caffedb.errors import DataError
from caffedb.sources._unpacking import unpack

ZIP_MAGIC = b"PK"


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    with reading(path), located(path):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise DataError(f"the .npz file is cut short or damaged ({error})") from None


def npz_shapes(path: Path) -> dict[str, Shape]:
    """The shape of each array, by its key."""
    shapes = {}
    with _opened(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member, located(quoted(name)):
                    shapes[name.removesuffix(".npy")] = read_npy_header(member)[0]
    return shapes


def map_npz_array(path: Path, key: str) -> Array:
    with _opened(path) as archive:
        with archive.open(f"{key}.npy") as member, located(quoted(key)):
            shape, is_fortran, dtype = read_npy_header(member)
            check_plain_numbers(dtype)
            size = math.prod(shape) * dtype.itemsize
            content = unpack(member, size + 1)  # The byte too many reaches the checksum.
        if len(content) != size:
            raise DataError(
                f"{quoted(key)} is not the {shape_text(shape)} that its header promises"
            )
    return np.ndarray(shape, dtype, content, order="F" if is_fortran else "C")
