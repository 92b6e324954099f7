"""Whether all of a dataset can be read. HDF5 itself gives zeros for much that is missing."""

import errno
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Shape
from caffedb._util.extras import require
from caffedb._util.files import reading
from caffedb._util.wording import located, printable, quoted, shape_text, size_text
from caffedb.errors import DataError, Error

_MOST_CHUNK_BYTES = 256 << 20
_MOST_NESTING = 8


class Storage(NamedTuple):
    files: tuple[Path, ...]
    """All that the values come from."""
    chunks: Shape | None
    is_filtered: bool
    """If so, as when it is compressed, a chunk can only be read whole."""
    first_gap: int | None
    """The first row of which some part has no storage, and so was never written."""


@contextmanager
def explained(place: str) -> Iterator[None]:
    """Turn h5py's errors into ours. It raises half a dozen kinds for damage."""
    with reading(place), located(place):
        try:
            yield
        except Error:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            cause, number = printable(str(error).strip("'\"")), getattr(error, "errno", None)
            if number == errno.EAGAIN or "already open for write" in cause:
                raise DataError(
                    "a program is writing it, or never closed it; wait for that program, or if it "
                    "has ended, run `h5clear -s` on the file"
                ) from None
            if number in (errno.EACCES, errno.EIO, errno.EMFILE):
                raise OSError(number, os.strerror(number)) from None
            if "memory allocation failed" in cause:
                raise DataError(
                    f"HDF5 ran out of memory ({cause}); raise `ulimit -v`, or if that does not "
                    "help, the file is damaged, so copy it again"
                ) from None
            fault = "cut short" if "truncated file" in cause else "damaged"
            raise DataError(f"the HDF5 file is {fault} ({cause}); save or copy it again") from None


def open_file(path: Path) -> Any:
    # Each chunk is read once, and every part of a virtual dataset has a cache of this size.
    opener = partial(require("h5py").File, path, "r", rdcc_nbytes=1 << 20)
    try:
        return opener()  # The lock shows whether a program is writing the file.
    except OSError as error:
        if error.errno == errno.EAGAIN or not re.search(r"\block", str(error)):
            raise
    return opener(locking=False)  # Some network file systems have no locks.


def check_numbers(dataset: Any) -> None:
    h5py, dtype = require("h5py"), dataset.dtype
    if dtype.kind not in "biuf":
        held = dtype.name
        if h5py.check_string_dtype(dtype):
            held = "strings"
        elif h5py.check_vlen_dtype(dtype) is not None:
            held = "rows of variable length"
        elif dtype.names:
            held = f"a compound type ({', '.join(map(quoted, dtype.names))})"
        raise DataError(
            f"it holds {held}, not plain numbers; save it as numbers of one shape, or choose "
            "another dataset with --images-key or --labels-key"
        )
    if dataset.shape is None:
        raise DataError("it is empty, and has no shape; save it again with its values")
    if math.prod(filter(None, dataset.shape)) >= 2**56:
        raise DataError(f"its shape of {shape_text(dataset.shape)} is damaged; save it again")


def storage_of(dataset: Any, depth: int = 0) -> Storage:
    """Raises if the values are missing, or cannot be unpacked here."""
    own = Path(dataset.file.filename)
    if dataset.is_virtual:
        return _virtual(dataset, own, depth)
    if dataset.external:
        return Storage((own, *_external_files(dataset)), None, False, None)
    if dataset.size and not dataset.id.get_storage_size():
        raise DataError("its values were never written; save it again, and close the file")
    if dataset.chunks is None:
        return Storage((own,), None, False, None)
    return Storage((own,), dataset.chunks, _check_filters(dataset), _first_gap(dataset))


def _first_gap(dataset: Any) -> int | None:
    down, *across = (-(-a // b) for a, b in zip(dataset.shape, dataset.chunks, strict=True))
    if (count := dataset.id.get_num_chunks()) >= down * math.prod(across):
        return None
    bands: Counter[int] = Counter()
    if hasattr(dataset.id, "chunk_iter"):
        dataset.id.chunk_iter(lambda chunk: bands.update(chunk.chunk_offset[:1]))
    else:  # Before HDF5 1.12.3 there is only this, which walks the index for each chunk.
        bands.update(dataset.id.get_chunk_info(number).chunk_offset[0] for number in range(count))
    starts = range(0, len(dataset), dataset.chunks[0])
    return next((start for start in starts if bands[start] < math.prod(across)), None)


def _check_filters(dataset: Any) -> bool:
    """Returns whether there are any."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(number) for number in range(settings.get_nfilters())]
    for code, _, _, name in filters:
        if not require("h5py").h5z.filter_avail(code):
            raise DataError(
                f"it needs the HDF5 filter {code}{f' ({printable(name)})' if name else ''}, which "
                "is not installed; set HDF5_PLUGIN_PATH to a folder that has it, such as that of "
                "`pip install hdf5plugin`, or save the dataset with gzip"
            )
    size = math.prod(dataset.chunks) * dataset.dtype.itemsize
    row_size = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
    if filters and not (size <= max(_MOST_CHUNK_BYTES, row_size) and _has_room_for(size)):
        raise DataError(
            f"its compressed chunks of {shape_text(dataset.chunks)} are {size_text(size)} each, "
            "which is too large to unpack in memory; save it with smaller ones, such as "
            f"chunks={(1, *dataset.shape[1:]) if dataset.ndim > 1 else True}"
        )
    return bool(filters)


def _has_room_for(chunk_bytes: int) -> bool:
    """Asked first, because HDF5 reports a filter that ran out of memory as it does damage."""
    try:
        np.empty(4 * chunk_bytes, np.uint8)  # Packed, in a buffer that doubles, and our copy.
    except MemoryError:
        return False
    return True


def _external_files(dataset: Any) -> Iterator[Path]:
    folder = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()))
    left = dataset.size * dataset.id.get_type().get_size()
    for name, offset, room in dataset.external:
        path, size = folder / name, min(room, left)
        if not size:
            continue
        if not path.is_file() or path.stat().st_size < offset + size:
            raise DataError(
                f"its values are in {quoted(str(path.absolute()))}, which is "
                f"{'cut short' if path.is_file() else 'missing'}; copy that file again, or set "
                "HDF5_EXTFILE_PREFIX to its folder"
            )
        left -= size
        yield path


def _virtual(dataset: Any, own: Path, depth: int) -> Storage:
    if depth > _MOST_NESTING:
        raise DataError("virtual datasets refer to one another without end; save it again")
    h5py, parts, targets, gaps = require("h5py"), [], [], []
    for target, file_name, key, selection in dataset.virtual_sources():
        path = own if file_name == "." else _find_part(file_name.replace("%%", "%"), own)
        with explained(f"its part {quoted(key)} in {path}"), open_file(path) as file:
            part = file.get(key)
            if not isinstance(part, h5py.Dataset) or not _fills(part, selection, target):
                raise DataError("it is missing or too small; put back the file that had it")
            parts.append(storage_of(part, depth + 1))
            if (gap := parts[-1].first_gap) is not None:
                taken, placed = _rows_of(selection, part), _rows_of(target, dataset)
                if gap < taken.stop:
                    is_row_for_row = len(taken) == len(placed)
                    gaps.append(placed.start + max(0, gap - taken.start) * is_row_for_row)
        targets.append(target)
    if dataset.size and not parts:
        raise DataError("it is a virtual dataset without parts; save it again")
    if dataset.ndim and sum(_points(target, dataset.size) for target in targets) < dataset.size:
        gaps.append(_covered_rows(dataset, targets))
    # To read along the tallest chunks of its parts unpacks each of them only a few times.
    chunks = [part.chunks for part in parts if part.chunks and len(part.chunks) == dataset.ndim]
    return Storage(
        tuple(dict.fromkeys([own, *(file for part in parts for file in part.files)])),
        max(chunks, default=(1, *dataset.shape[1:])),
        any(part.is_filtered for part in parts),
        min(gaps, default=None),
    )


def _covered_rows(dataset: Any, targets: list[Any]) -> int:
    """The leading rows of a virtual dataset that its parts fill."""
    covered = points = 0
    for stop, own in sorted((_rows_of(each, dataset).stop, _points(each, 0)) for each in targets):
        points += own
        if points == stop * math.prod(dataset.shape[1:]):
            covered = stop
    return covered


def _rows_of(selection: Any, dataset: Any) -> range:
    """From the first row that is selected to the last, or all if the selection has no bounds."""
    if selection.get_select_type() == require("h5py").h5s.SEL_ALL or not _points(selection, 0):
        return range(len(dataset))
    first, last = selection.get_select_bounds()
    return range(first[0], last[0] + 1)


def _find_part(name: str, own: Path) -> Path:
    """It looks where HDF5 does, in the same order."""
    path = Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", f"{own.parent}/")
    given = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    folders = [*given, own.parent, Path(), own.resolve().parent]
    places = [folder / (path.name if path.is_absolute() else path) for folder in folders]
    for place in [path, *places] if path.is_absolute() else places:
        if place.is_file():
            return place
    raise DataError(
        f"it is a virtual dataset, and its part {quoted(name)} is missing; "
        f"put that file back, or set HDF5_VDS_PREFIX to its folder"
    )


def _fills(part: Any, selection: Any, target: Any) -> bool:
    """Whether the part has all that a virtual dataset takes from it."""
    if selection.get_select_type() == require("h5py").h5s.SEL_ALL:
        return bool((part.size or 0) >= _points(target, 0))
    if not _points(selection, 0):
        return True
    last = selection.get_select_bounds()[1]
    return len(last) == part.ndim and all(a < b for a, b in zip(last, part.shape, strict=True))


def _points(selection: Any, if_unlimited: int) -> int:
    """A selection may be unlimited, so that it grows with its part."""
    h5s = require("h5py").h5s
    if selection.get_select_type() == h5s.SEL_HYPERSLABS and selection.is_regular_hyperslab():
        _, _, count, block = selection.get_regular_hyperslab()
        if h5s.UNLIMITED in count + block:
            return if_unlimited
    return int(selection.get_select_npoints())
