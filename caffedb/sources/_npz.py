"""The arrays of a .npz file. Each is unpacked once to a scratch file and mapped."""

import math
from pathlib import Path

import numpy as np

from caffedb._containers.archive import ZIP, Archive, listed
from caffedb._containers.base import File
from caffedb._containers.compressed import ArchiveFile, first_bytes
from caffedb._containers.members import Members, overlook
from caffedb._containers.scratch import spooled
from caffedb._format.arrays import Array, Shape, check_plain_numbers, read_npy_header
from caffedb._format.signatures import Kind, refuse_other_kind
from caffedb._util.files import map_file
from caffedb._util.wording import located, quoted, shape_text
from caffedb.errors import DataError

_MOST_TEXT_BYTES = 256 << 20


class Npz:
    usual_keys: tuple[str, str] | None = None

    def __init__(self, path: Path) -> None:
        self.path, file = path, ArchiveFile(str(path))
        self.shapes: dict[str, Shape] = {}
        numeric = []
        with located(path):
            self._archive = Archive(str(path), ZIP, [file], Members(listed(file, ZIP, overlook)))
            for name in (name for name in self._archive.paths if name.endswith(".npy")):
                with located(quoted(name)):
                    shape, _, dtype = read_npy_header(File(self._archive, name).stream())
                self.shapes[name[:-4]] = shape
                if dtype.kind not in "SU":
                    numeric.append(name[:-4])
            if not self.shapes:
                refuse_other_kind(map_file(path), "a .npz file of arrays", Kind.NPZ)
        self.is_unlabelled_export = numeric == ["images"] and (
            self.shapes.keys() - {"channel_order"} == {"images", "keys"}
        )

    def array(self, key: str, *, of_texts: bool = False) -> Array:
        with located(f"{self.path}: {quoted(key)}"):
            stream = File(self._archive, f"{key}.npy").stream()
            shape, is_fortran, dtype = read_npy_header(stream)
            size = math.prod(shape) * dtype.itemsize
            if not of_texts:
                check_plain_numbers(dtype)
            elif dtype.kind != "U" or len(shape) > 1 or not 0 < size <= _MOST_TEXT_BYTES:
                return np.empty(0)
            content = spooled(first_bytes(stream, size + 1))  # One more reaches the checksum.
            if len(content) != size:
                raise DataError(f"it is not the {shape_text(shape)} that its header promises")
        return np.ndarray(shape, dtype, content, order="F" if is_fortran else "C")

    def exported_texts(self, key: str) -> list[str] | None:
        """None if the file is no export, or has no texts under this key."""
        if not {"images", "keys", key} <= self.shapes.keys():
            return None
        try:
            return self.array(key, of_texts=True).ravel().tolist() or None
        except (DataError, SystemError):  # NumPy raises the latter for a character beyond Unicode.
            raise DataError(f"{self.path}: {quoted(key)} is damaged; export it again") from None
