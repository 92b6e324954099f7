"""The datasets of an HDF5 file, by name."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from caffedb._format.arrays import Shape
from caffedb._format.signatures import HEAD_BYTES, Kind, identify
from caffedb._util.extras import require
from caffedb._util.wording import quoted
from caffedb.errors import DataError
from caffedb.sources._hdf5.checks import check_numbers, explained, open_file, storage_of
from caffedb.sources._hdf5.rows import DatasetRows

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512


def is_hdf5(stream: IO[bytes]) -> bool:
    """The signature may follow a user block, such as MATLAB's, whose size is a power of two."""
    stream.seek(0)
    if (kind := identify(stream.read(HEAD_BYTES))) in (Kind.HDF5, Kind.TAR, Kind.NPY):
        return kind is Kind.HDF5  # The others may hold the signature further on.
    offset, size = _SMALLEST_USER_BLOCK, stream.seek(0, os.SEEK_END)
    while offset < size:
        stream.seek(offset)
        if stream.read(len(_SIGNATURE)) == _SIGNATURE:
            return True
        offset *= 2
    return False


def stored_rows(given: Any, place: str) -> DatasetRows | None:
    """The rows of a dataset that the caller has opened with h5py. None for anything else."""
    if not ((h5py := sys.modules.get("h5py")) and isinstance(given, h5py.Dataset)):
        return None
    with explained(place):
        return DatasetRows(given, storage_of(given), place)


class Hdf5:
    def __init__(self, path: Path) -> None:
        self.path = path
        with explained(str(path)):
            self._file = open_file(path)
            self.shapes: dict[str, Shape] = dict(_shapes(self._file))

    def close(self) -> None:
        self._file.close()

    def array(self, key: str) -> DatasetRows:
        place = f"{self.path}: {quoted(key)}"
        with explained(place):
            dataset = self._dataset(key)
            check_numbers(dataset)
            return DatasetRows(dataset, storage_of(dataset), place)

    def _dataset(self, key: str) -> Any:
        if (dataset := _follow(self._file, key)) is not None:
            return dataset
        link = self._file.get(key, getlink=True)
        if hasattr(link, "path"):
            file = f" in {quoted(link.filename)}" if hasattr(link, "filename") else ""
            raise DataError(
                f"it is a link to {quoted(link.path)}{file}, which is missing or unreadable; "
                "put that back, or give the file that has the data"
            )
        return self._file[key]  # It raises, and says what is damaged.


def _shapes(root: Any) -> Iterator[tuple[str, Shape]]:
    """h5py's own walk leaves out links. A broken one is listed, so that it is not passed over."""
    h5py = require("h5py")
    groups = [("", [root])]
    for prefix, lineage in groups:
        for name in lineage[-1]:
            item = _follow(lineage[-1], name)
            if isinstance(item, h5py.Group):
                # A link may lead back up, and MATLAB keeps the insides of its cells in #refs#.
                if item not in lineage and name != "#refs#":
                    groups.append((f"{prefix}{name}/", [*lineage, item]))
            elif not isinstance(item, h5py.Datatype):
                yield f"{prefix}{name}", getattr(item, "shape", None) or ()


def _follow(group: Any, name: str) -> Any:
    try:
        return group[name]
    except (KeyError, RuntimeError):  # The latter is for links that go round in a circle.
        return None
