"""Read the datasets of an HDF5 file, and detect missing data, which HDF5 would give as zeros.

A chunk may hold a few values of each of thousands of rows. So a band of rows that shares its chunks
is unpacked to a scratch file, and its rows are read from there. Nothing is mapped, since the data
may be larger than the address space.
"""

import errno
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from itertools import islice, pairwise, product, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._files.archive import read_head
from caffedb._files.streams import ScratchFile
from caffedb._format.arrays import Array, Indices, Shape, check_plain_numbers
from caffedb._format.signatures import Kind, identify
from caffedb._util.imports import require
from caffedb._util.wording import located, printable, quoted, shape_text, size_text
from caffedb.errors import DataError, Error

_MAX_CHUNK_BYTES = 256 << 20
_MAX_NESTING = 8
_PIECE_BYTES = 8 << 20
_MAX_CHUNKS_PER_READ = 1024  # HDF5 takes some kilobytes for each, however small it is.
_MIN_BLANK_IMAGES = 2
_MIN_BLANK_LABELS = 20  # Shuffled labels end in fewer of one class.
_ROWS_COMPARED = 1000


def is_hdf5(path: Path) -> bool:
    # The signature may follow a user block. A tar or an array may hold it there by chance.
    if (kind := identify(read_head(path))) in (Kind.HDF5, Kind.TAR, Kind.NPY):
        return kind is Kind.HDF5
    return bool(find_spec("h5py") and require("h5py").is_hdf5(path))


class Hdf5:
    """This reader keeps an HDF5 file open, and knows the shape of each dataset."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(str(path)):
            self._file = _open(path)
            self.shapes: dict[str, Shape] = dict(_list_datasets(self._file))

    def close(self) -> None:
        self._file.close()

    def array(self, key: str) -> "DatasetRows":
        with _reading(place := f"{self.path}: {quoted(key)}"):
            link = self._file.get(key, getlink=True)
            if hasattr(link, "path") and _follow(self._file, key) is None:
                file = f" in {quoted(link.filename)}" if hasattr(link, "filename") else ""
                raise DataError(
                    f"it is a link to {quoted(link.path)}{file}, which is missing or unreadable; "
                    "put that back, or give the file that has the data"
                )
            dataset = self._file[key]
        return DatasetRows(dataset, place)


@contextmanager
def _reading(place: str) -> Iterator[None]:
    """Turn h5py's errors into ours. It raises half a dozen kinds for damage."""
    with located(place):
        try:
            yield
        except Error:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            cause = printable(str(error).strip("'\""))
            if getattr(error, "errno", None) == errno.EAGAIN or "already open for write" in cause:
                raise DataError(
                    "a program is writing it, or never closed it; wait for that program, or if it "
                    "has ended, run `h5clear -s` on the file"
                ) from None
            raise DataError(
                f"HDF5 cannot read it ({cause}); unless memory ran out or the disk failed, it is "
                "cut short or damaged, so save or copy it again"
            ) from None


def _open(path: Path) -> Any:
    # Each chunk is read once, and every part of a virtual dataset has a cache of this size.
    opener = partial(require("h5py").File, path, "r", rdcc_nbytes=1 << 20)
    try:
        return opener()  # The lock shows whether a program is writing the file.
    except OSError as error:
        if error.errno == errno.EAGAIN or not re.search(r"\block", str(error)):
            raise
    return opener(locking=False)  # Some network file systems have no locks.


def _list_datasets(root: Any) -> Iterator[tuple[str, Shape]]:
    """Yield each key with its shape. Unlike h5py's walk, this lists links, even broken ones."""
    h5py = require("h5py")
    groups = [("", [root])]
    for prefix, ancestors in groups:
        for name in ancestors[-1]:
            item = _follow(ancestors[-1], name)
            if isinstance(item, h5py.Group):
                # A link may lead back up, and MATLAB keeps the insides of its cells in #refs#.
                if item not in ancestors and name != "#refs#":
                    groups.append((f"{prefix}{name}/", [*ancestors, item]))
            elif not isinstance(item, h5py.Datatype):
                yield f"{prefix}{name}", getattr(item, "shape", None) or ()


def _follow(group: Any, name: str) -> Any:
    with suppress(KeyError, RuntimeError):  # The latter is for links that go round in a circle.
        return group[name]


class DatasetRows:
    """This reader gives any rows of an HDF5 dataset, in bounded memory."""

    def __init__(self, dataset: Any, place: str) -> None:
        with _reading(place):
            check_plain_numbers(dataset.dtype)
            if dataset.shape is None or math.prod(filter(None, dataset.shape)) >= 2**56:
                raise DataError("its shape is empty or damaged; save it again with its values")
            self.files, chunk = _storage(dataset)
            has_fill = dataset.id.get_create_plist().fill_value_defined()
            self.fill = dataset.fillvalue if has_fill else 0
        self._dataset, self.place = dataset, place
        self.shape: Shape = dataset.shape
        self.dtype: np.dtype[Any] = dataset.dtype
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._piece_rows = max(1, _PIECE_BYTES // max(1, self._row_bytes))
        # Rows that are stored apart can be read where they are.
        self._is_direct = chunk == (1, *self.shape[1:]) and not dataset.is_virtual
        self._tile = _tile(self.shape, chunk, self.dtype.itemsize) if self.shape else ()
        self._lock, self._scratch = threading.Lock(), ScratchFile()
        self._bands: dict[int, tuple[ScratchFile, int]] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, wanted: slice | Indices, /) -> Array:
        positions = np.arange(*wanted.indices(len(self))) if isinstance(wanted, slice) else wanted
        rows = np.empty((len(positions), *self.shape[1:]), self.dtype)
        if not rows.size:
            return rows
        # Each run of consecutive rows within a band is one read.
        is_start = (np.diff(positions) != 1) | (positions[1:] % self._tile[0] == 0)
        with _reading(self.place):
            for start, stop in pairwise([0, *(np.flatnonzero(is_start) + 1).tolist(), len(rows)]):
                first = positions.item(start)
                if self._is_direct:
                    rows[start:stop] = self._dataset[first : first + stop - start]
                else:
                    band, row = divmod(first, self._tile[0])
                    scratch, offset = self._band(band, is_in_order=isinstance(wanted, slice))
                    _read_into(rows[start:stop], scratch, offset + row * self._row_bytes)
        return rows

    def _band(self, band: int, *, is_in_order: bool) -> tuple[ScratchFile, int]:
        """Unpack a band once, and return its file and offset. A shuffle keeps every band."""
        with self._lock:
            if band not in self._bands:
                if is_in_order:  # Other threads may still be in the band before.
                    self._bands, self._scratch = dict([*self._bands.items()][-1:]), ScratchFile()
                offset, first = self._scratch.size, band * self._tile[0]
                for rows in self._whole_rows(first, min(first + self._tile[0], len(self))):
                    self._scratch.append(rows.tobytes())
                self._bands[band] = self._scratch, offset
            return self._bands[band]

    def _whole_rows(self, first: int, stop: int) -> Iterator[Array]:
        """Yield a band in pieces. If it is too large for memory, its tiles go through a file."""
        if self._tile[1:] == self.shape[1:]:
            yield self._dataset[first:stop]
            return
        scratch, tiles = ScratchFile(), []
        for region in self._regions():
            tiles.append((scratch.size, region))
            scratch.append(self._dataset[(slice(first, stop), *region)].tobytes())
        for row in range(0, stop - first, self._piece_rows):
            count = min(self._piece_rows, stop - first - row)
            rows = np.empty((count, *self.shape[1:]), self.dtype)
            for offset, region in tiles:
                part = rows[(slice(None), *region)]
                _read_into(part, scratch, offset + row * part[0].nbytes)
            yield rows

    def _regions(self) -> Iterator[tuple[slice, ...]]:
        """Return the part of a row that lies in each tile."""
        cuts = (
            [slice(start, start + step) for start in range(0, size, step)]
            for size, step in zip(self.shape[1:], self._tile[1:], strict=True)
        )
        return product(*cuts)

    def count_written(self, count: int, *, are_labels: bool) -> int:
        """Return how many of the first `count` rows come before any that was never written.

        HDF5 gives the fill value for such rows, and records only which chunks have storage. So
        within a chunk, and in a dataset without chunks, the sole sign is that it ends in blanks.
        """
        if not (count and self._row_bytes):
            return count
        with _reading(self.place):
            gap = _first_gap(self._dataset)
        if gap is not None and gap < count:
            # Only the first row of the last chunk is sure to have been written.
            last_chunk = islice(self._blank_rows_backwards(gap), self._dataset.chunks[0] - 1)
            return gap - sum(takewhile(bool, last_chunk))
        return count - (self._blank_labels(count) if are_labels else self._blank_images(count))

    def _blank_images(self, count: int) -> int:
        # This stops at the first other value, since the last rows' chunks may be the whole file.
        last = slice(-_MIN_BLANK_IMAGES, None)
        with _reading(self.place):
            tiles = (self._dataset[(last, *region)] for region in self._regions())
            ends_in_blanks = all(self._is_fill(tile).all() for tile in tiles)
        return self._unusual_blanks(count) if ends_in_blanks else 0

    def _blank_labels(self, count: int) -> int:
        # A set may well end with its empty masks or vectors, or, if it is sorted, with class 0.
        is_one_each = math.prod(self.shape[1:]) == 1
        if not is_one_each or (blanks := self._unusual_blanks(count)) < _MIN_BLANK_LABELS:
            return 0
        before = self[max(0, count - blanks - _ROWS_COMPARED) : count - blanks]
        is_shuffled = 4 * np.count_nonzero(before[1:] != before[:-1]) > len(before)
        return blanks if is_shuffled else 0

    def _unusual_blanks(self, stop: int) -> int:
        """Count the blank rows that end at `stop`, unless such rows are common before it."""
        are_blank = self._blank_rows_backwards(stop)
        last = sum(takewhile(bool, are_blank))
        earlier = sum(islice(are_blank, _ROWS_COMPARED))
        return last if 2 * earlier < last < stop else 0

    def _blank_rows_backwards(self, stop: int) -> Iterator[bool]:
        """Yield whether each row holds only the fill value, from row `stop - 1` to the first."""
        for end in range(stop, 0, -self._piece_rows):
            rows = self[max(0, end - self._piece_rows) : end]
            yield from self._is_fill(rows).reshape(len(rows), -1).all(axis=1)[::-1].tolist()

    def _is_fill(self, values: Array) -> Any:
        return np.isnan(values) if np.isnan(self.fill) else values == self.fill


def _tile(shape: Shape, chunk: Shape, item_bytes: int) -> Shape:
    """Return the shape to read at once: whole chunks, across the rows first and then down."""
    tile = [max(1, min(sizes)) for sizes in zip(shape, chunk, strict=True)]
    room = min(_MAX_CHUNKS_PER_READ, _PIECE_BYTES // (math.prod(tile) * item_bytes))
    for axis in reversed(range(len(shape))):
        count = max(1, min(room, -(-shape[axis] // tile[axis])))
        tile[axis], room = min(shape[axis], tile[axis] * count), room // count
    return tuple(tile)


def _read_into(array: Array, scratch: ScratchFile, offset: int) -> None:
    array[...] = np.ndarray(array.shape, array.dtype, scratch.read(offset, array.nbytes))


def _first_gap(dataset: Any) -> int | None:
    """Return the first row of which some chunk has no storage."""
    if dataset.chunks is None:
        return None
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


def _storage(dataset: Any, depth: int = 0) -> tuple[list[Path], Shape]:
    """Return the files that the values come from, and the least that is worth reading at once."""
    file, row = Path(dataset.file.filename), (1, *dataset.shape[1:])
    if dataset.is_virtual:
        parts = list(_virtual_parts(dataset, file, depth))
        # To read along the tallest chunks of its parts unpacks each of them only a few times.
        tallest = max((chunk for _, chunk in parts if len(chunk) == len(row)), default=row)
        return [file, *(path for paths, _ in parts for path in paths)], tallest
    if dataset.external:
        return [file, *_external_files(dataset)], row
    if dataset.size and not dataset.id.get_storage_size():
        raise DataError("its values were never written; save it again, and close the file")
    return [file], _chunk_to_read(dataset) if dataset.chunks else row


def _chunk_to_read(dataset: Any) -> Shape:
    """Return the whole of a compressed chunk, or some rows of a large plain one."""
    chunk, settings = dataset.chunks, dataset.id.get_create_plist()
    size = math.prod(chunk) * dataset.dtype.itemsize
    if not settings.get_nfilters():
        return (min(chunk[0], max(1, chunk[0] * _PIECE_BYTES // size)), *chunk[1:])
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not require("h5py").h5z.filter_avail(code):
            raise DataError(
                f"it needs the HDF5 filter {code} ({quoted(name)}), which is not installed; set "
                "HDF5_PLUGIN_PATH to a folder that has it, such as that of "
                "`pip install hdf5plugin`, or save the dataset with gzip"
            )
    if size > max(_MAX_CHUNK_BYTES, math.prod(dataset.shape[1:]) * dataset.dtype.itemsize):
        raise DataError(
            f"its compressed chunks of {shape_text(chunk)} are {size_text(size)} each, which is "
            "too large to unpack in memory; save it with smaller ones, as chunks=True does"
        )
    return tuple(chunk)


def _external_files(dataset: Any) -> Iterator[Path]:
    folder = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()))
    left = dataset.size * dataset.id.get_type().get_size()
    for name, offset, room in dataset.external:
        path, size = folder / name, min(room, left)
        if not size:
            continue
        if not path.is_file() or path.stat().st_size < offset + size:
            raise DataError(
                f"its values are in {quoted(str(path.absolute()))}, which is missing or cut short; "
                "copy that file again, or set HDF5_EXTFILE_PREFIX to its folder"
            )
        left -= size
        yield path


def _virtual_parts(dataset: Any, file: Path, depth: int) -> Iterator[tuple[list[Path], Shape]]:
    """Yield the storage of each part of a virtual dataset. They must be whole, and fill it."""
    if depth > _MAX_NESTING:
        raise DataError("virtual datasets refer to one another without end; save it again")
    sources = dataset.virtual_sources()
    if sum(_count_points(source.vspace, dataset.size) for source in sources) < dataset.size:
        raise DataError("its parts do not fill this virtual dataset; save it again with their size")
    for target, name, key, selection in sources:
        path = file if name == "." else _find_part(name.replace("%%", "%"), file)
        with _reading(f"its part {quoted(key)} in {path}"), _open(path) as opened:
            part = opened.get(key)
            is_dataset = isinstance(part, require("h5py").Dataset)
            is_there = is_dataset and _covers(part, selection, target)
            if not is_there or _first_gap(part) is not None:
                raise DataError("it is missing, too small or partly written; put a whole one back")
            storage = _storage(part, depth + 1)
        yield storage


def _find_part(name: str, file: Path) -> Path:
    """Look for the file of a virtual dataset's part where HDF5 does, in the same order."""
    path = Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", f"{file.parent}/")
    folders = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    folders += [file.parent, Path(), file.resolve().parent]
    places = [folder / (path.name if path.is_absolute() else path) for folder in folders]
    for place in [path, *places] if path.is_absolute() else places:
        if place.is_file():
            return place
    raise DataError(
        f"it is a virtual dataset, and its part {quoted(name)} is missing; "
        "put that file back, or set HDF5_VDS_PREFIX to its folder"
    )


def _covers(part: Any, selection: Any, target: Any) -> bool:
    """Tell whether the part has all that a virtual dataset takes from it."""
    if selection.get_select_type() == require("h5py").h5s.SEL_ALL:
        return bool((part.size or 0) >= _count_points(target, 0))
    if not _count_points(selection, 0):
        return True
    last = selection.get_select_bounds()[1]
    return len(last) == part.ndim and all(a < b for a, b in zip(last, part.shape, strict=True))


def _count_points(selection: Any, if_unlimited: int) -> int:
    """Count the values in a selection, which may be unlimited so that it grows with its part."""
    h5s = require("h5py").h5s
    if selection.get_select_type() == h5s.SEL_HYPERSLABS and selection.is_regular_hyperslab():
        _, _, count, block = selection.get_regular_hyperslab()
        if h5s.UNLIMITED in count + block:
            return if_unlimited
    return int(selection.get_select_npoints())
