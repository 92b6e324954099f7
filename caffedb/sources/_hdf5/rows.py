"""The rows of an HDF5 dataset: how many were written, and reading any in bounded memory.

A chunk may hold a few values of each of thousands of rows. So a band of rows that shares its chunks
is unpacked to a scratch file, and its rows are read from there. Nothing is mapped, since the data
may be larger than the address space.
"""

import math
import threading
from collections.abc import Iterator
from itertools import islice, pairwise, product, takewhile
from typing import Any

import numpy as np

from caffedb._containers.streams import Scratch
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._util.wording import counted
from caffedb.errors import DataError
from caffedb.sources._hdf5.checks import Storage, explained

_PIECE_BYTES = 8 << 20
_MOST_CHUNKS = 1024
"""In one read. HDF5 takes some kilobytes for each, however small it is."""
_BANDS_IN_ORDER = 2
"""Threads may be on both sides of a border."""
_FEWEST_BLANK_IMAGES = 2
_FEWEST_BLANK_LABELS = 20
"""Shuffled labels end in fewer of one class."""
_ROWS_COMPARED = 1000


class DatasetRows:
    def __init__(self, dataset: Any, storage: Storage, place: str, shuffle: bool = False) -> None:
        self.shape: Shape = dataset.shape
        self.dtype: np.dtype[Any] = dataset.dtype
        self.files, self.first_gap = storage.files, storage.first_gap
        has_fill = dataset.id.get_create_plist().fill_value_defined()
        self.fill = dataset.fillvalue if has_fill else 0
        self.chunk_rows = storage.chunks[0] if storage.chunks else 1
        self._dataset, self._storage, self.place = dataset, storage, place
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        # Rows that are stored apart can be read where they are.
        self._is_direct = storage.chunks in (None, (1, *self.shape[1:])) and not dataset.is_virtual
        self._tile = _tile(self.shape, self.dtype.itemsize, storage)
        self._lock = threading.Lock()
        self._bands: dict[int, tuple[Scratch, int]] = {}
        self._all_bands = Scratch() if shuffle else None

    def for_a_shuffle(self) -> "DatasetRows":
        """A shuffle comes back to every band, and so keeps them all."""
        return DatasetRows(self._dataset, self._storage, self.place, shuffle=True)

    def ends_in_blanks(self, count: int) -> bool:
        """It stops at the first other value, since these rows' chunks may be the whole file."""
        last = slice(len(self) - count, len(self))
        with explained(self.place):
            return all(self._is_fill(self._dataset[(last, *own)]).all() for own in self._regions())

    def blanks_before(self, stop: int) -> Iterator[bool]:
        """Whether each row holds only the fill value, from the one before `stop` to the first."""
        step = max(1, _PIECE_BYTES // self._row_bytes)
        for end in range(stop, 0, -step):
            rows = self[max(0, end - step) : end]
            yield from self._is_fill(rows).reshape(len(rows), -1).all(axis=1)[::-1].tolist()

    def _is_fill(self, values: Array) -> Any:
        return np.isnan(values) if np.isnan(self.fill) else values == self.fill

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, asked: slice | Indices, /) -> Array:
        positions = np.arange(*asked.indices(len(self))) if isinstance(asked, slice) else asked
        rows = np.empty((len(positions), *self.shape[1:]), self.dtype)
        if not rows.size:
            return rows
        # Each run of consecutive rows within a band is one read.
        is_start = (np.diff(positions) != 1) | (positions[1:] % self._tile[0] == 0)
        with explained(self.place):
            for start, stop in pairwise([0, *(np.flatnonzero(is_start) + 1).tolist(), len(rows)]):
                rows[start:stop] = self._run(int(positions[start]), stop - start)
        return rows

    def _run(self, first: int, count: int) -> Any:
        if self._is_direct:
            return self._dataset[first : first + count]
        band, row = divmod(first, self._tile[0])
        scratch, offset = self._unpacked(band)
        shape = (count, *self.shape[1:])
        return _read(scratch, offset + row * self._row_bytes, shape, self.dtype)

    def _unpacked(self, band: int) -> tuple[Scratch, int]:
        with self._lock:
            if band not in self._bands:
                if self._all_bands is None and len(self._bands) == _BANDS_IN_ORDER:
                    del self._bands[next(iter(self._bands))]
                scratch = self._all_bands or Scratch()
                offset, first = scratch.size, band * self._tile[0]
                for rows in self._whole_rows(first, min(first + self._tile[0], len(self))):
                    scratch.append(rows.tobytes())
                self._bands[band] = scratch, offset
            return self._bands[band]

    def _whole_rows(self, first: int, stop: int) -> Iterator[Array]:
        """A band, in pieces. If it is too large for memory, its tiles wait in a scratch file."""
        if self._tile[1:] == self.shape[1:]:
            yield self._dataset[first:stop]
            return
        scratch, tiles = Scratch(), []
        for region in self._regions():
            tiles.append((scratch.size, region))
            scratch.append(self._dataset[(slice(first, stop), *region)].tobytes())
        step = max(1, _PIECE_BYTES // self._row_bytes)
        for row in range(0, stop - first, step):
            rows = np.empty((min(step, stop - first - row), *self.shape[1:]), self.dtype)
            for offset, region in tiles:
                part = rows[(slice(None), *region)]
                part[...] = _read(scratch, offset + row * part[0].nbytes, part.shape, self.dtype)
            yield rows

    def _regions(self) -> Iterator[tuple[slice, ...]]:
        """The parts of a row that lie in each tile."""
        cuts = (
            [slice(start, start + step) for start in range(0, size, step)]
            for size, step in zip(self.shape[1:], self._tile[1:], strict=True)
        )
        return product(*cuts)


def _tile(shape: Shape, item_bytes: int, storage: Storage) -> Shape:
    """What to read at once: whole chunks, across the rows first, and then down them."""
    chunks = storage.chunks or shape
    tile = [max(1, min(size, chunk)) for size, chunk in zip(shape, chunks, strict=True)]
    if tile and not storage.is_filtered:  # Then a part of a chunk costs only what it holds.
        tile[0] = min(tile[0], max(1, _PIECE_BYTES // (math.prod(tile[1:]) * item_bytes)))
    room = min(_MOST_CHUNKS, _PIECE_BYTES // (math.prod(tile) * item_bytes))
    for axis in reversed(range(len(shape))):
        count = max(1, min(room, -(-shape[axis] // tile[axis])))
        tile[axis], room = min(shape[axis], tile[axis] * count), room // count
    return tuple(tile)


def _read(scratch: Scratch, offset: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.ndarray(shape, dtype, scratch.read(offset, math.prod(shape) * dtype.itemsize))


def written_rows(
    total: int, images: DatasetRows | None, labels: DatasetRows | None
) -> tuple[int, str | None]:
    """How many leading rows of both were written, and what to say if that is not all.

    HDF5 gives the fill value for the others, and records only which chunks have storage. So within
    a chunk, and in a dataset without chunks, the sole sign is that it ends in blank rows.
    """
    count, incomplete = total, None
    for rows, count_blanks in ((images, _blank_images), (labels, _blank_labels)):
        if rows is None or 0 in rows.shape:
            continue
        if rows.first_gap is not None and rows.first_gap < count:
            # Only the first row of the last chunk is sure to have been written.
            doubtful = islice(rows.blanks_before(rows.first_gap), rows.chunk_rows - 1)
            count = rows.first_gap - sum(takewhile(bool, doubtful))
            incomplete = (
                f"{rows.place}: from row {count:,} on, some or all of its {counted(total, 'row')} "
                "were never written; write the rest"
            )
        elif blanks := count_blanks(rows, count):
            count -= blanks
            incomplete = (
                f"{rows.place}: from row {count:,} of {total:,} on, it holds only {rows.fill}, as "
                "rows that were never written do; write the rest, give that array as a .npy file "
                "if it is meant so"
            )
    if incomplete and not count:
        raise DataError(incomplete)
    return count, incomplete


def _blank_images(rows: DatasetRows, count: int) -> int:
    if count <= _FEWEST_BLANK_IMAGES or not rows.ends_in_blanks(_FEWEST_BLANK_IMAGES):
        return 0
    return _unusual_blanks(rows, count)


def _blank_labels(rows: DatasetRows, count: int) -> int:
    """A set may well end with its empty masks or vectors, or, if it is sorted, with class 0."""
    if math.prod(rows.shape[1:]) > 1:
        return 0
    if (blanks := _unusual_blanks(rows, count)) < _FEWEST_BLANK_LABELS:
        return 0
    before = rows[max(0, count - blanks - _ROWS_COMPARED) : count - blanks]
    is_shuffled = 4 * np.count_nonzero(before[1:] != before[:-1]) > len(before)
    return blanks if is_shuffled else 0


def _unusual_blanks(rows: DatasetRows, stop: int) -> int:
    """The blank rows that end at `stop`, unless such rows are common before them, as in masks."""
    are_blank = rows.blanks_before(stop)
    last = sum(takewhile(bool, are_blank))
    enough = (last + 1) // 2
    earlier = sum(islice(filter(None, islice(are_blank, _ROWS_COMPARED)), enough))
    return last if earlier < enough and last < stop else 0
