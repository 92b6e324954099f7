"""The texts that a .npz export keeps beside its arrays."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from caffedb._format.arrays import read_npy_header
from caffedb._util.files import reading
from caffedb.errors import DataError

_ALWAYS_THERE = {"images.npy", "labels.npy", "keys.npy"}
_MOST_BYTES = 256 << 20


def exported_texts(path: Path, key: str) -> list[str] | None:
    """None if the .npz file is no export, or has no texts under this key."""
    with reading(path), zipfile.ZipFile(path) as archive:
        if not {*_ALWAYS_THERE, f"{key}.npy"} <= set(archive.namelist()):
            return None
        try:
            with archive.open(f"{key}.npy") as member:
                shape, _, dtype = read_npy_header(member)
                if dtype.kind != "U" or len(shape) > 1:
                    return None
                content = member.read(_MOST_BYTES)
            texts: list[str] = np.frombuffer(content, dtype).reshape(shape or 1).tolist()
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SystemError) as error:
            raise DataError(
                f"{path}: '{key}' is damaged or too large ({error}); export it again"
            ) from None
    return texts
