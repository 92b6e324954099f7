"""Reading databases."""

import operator
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from caffedb._arrays import Array, Indices
from caffedb._files import StrPath
from caffedb._loading.batches import Batch, Batches, stack
from caffedb._loading.order import Schedule
from caffedb._loading.transform import Transform
from caffedb._messages import some_of, warn
from caffedb._options import CHANNEL_ORDERS, DECODE_MODES, check_choice, check_key
from caffedb._store.table import Table
from caffedb.errors import DataError, UsageError
from caffedb.proto.datum_pb2 import Datum

__all__ = ["Reader", "Record"]

_CURSOR_BYTES = 512 << 10


class Record(NamedTuple):
    key: bytes
    image: Array
    """CHW: uint8, or float32 for float data."""
    label: int


class Reader:
    """The records of a database, or of several as one, in key order.

    A Reader writes nothing and holds no lock. It may be shared among threads, carried through
    fork and pickled. Its arrays are writable, C-contiguous, and stay valid after it closes.

    Encoded records are decoded as they are, or as `decode` ("color" or "gray") says.
    `channel_order` ("rgb" or "bgr") converts three-channel records; None gives what is stored.
    Reading checks each record's structure. `verify` first does all that `caffedb.verify` does,
    checksums included, and raises `DataError` at any damage.
    """

    def __init__(
        self,
        path: StrPath | Iterable[StrPath],
        *,
        decode: str = "native",
        channel_order: str | None = None,
        verify: bool = False,
    ) -> None:
        check_choice("decode", decode, DECODE_MODES)
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        table = replace(Table.open(paths_of(path)), decode=decode)
        if verify:
            _verify(table)
        table.warn_of_oddities()
        self._open_table: Table | None = (
            table.in_channel_order(channel_order) if channel_order else table
        )

    @property
    def _table(self) -> Table:
        if self._open_table is None:
            raise UsageError("this Reader is closed")
        return self._open_table

    @property
    def class_names(self) -> list[str] | None:
        """The name of each label; None when the database does not record them."""
        names = self._table.class_names
        return None if names is None else list(names)

    @property
    def channel_order(self) -> str | None:
        """How colour records are served, "rgb" or "bgr"; None when it is not known."""
        return self._table.channel_order

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Record]:
        return self.cursor()

    def cursor(self, start: str | bytes | None = None, *, loop: bool = False) -> Iterator[Record]:
        """Records from the key `start`, or from the first key above it.

        With `loop`, the first record follows the last for ever, as in Caffe's Data layer.
        """
        table = self._table
        if loop and not table:
            raise DataError(f"{table.name}: there are no records to loop over")
        first = 0 if start is None else _seek(table, check_key(start))
        starts = chain([first], repeat(0)) if loop else iter([first])
        chunks = (chunk for each in starts for chunk in table.chunks(_CURSOR_BYTES, each))
        return chain.from_iterable(_records(table, chunk) for chunk in chunks)

    @overload
    def __getitem__(self, index: int) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> "Reader": ...

    def __getitem__(self, index: int | slice) -> "Record | Reader":
        """The record at a position, or a Reader of a slice, which outlives this one."""
        table = self._table
        if not isinstance(index, slice):
            return _record(table, _position(table, index))
        view = object.__new__(Reader)
        view._open_table = table.sliced(index)
        return view

    def get(self, key: str | bytes) -> Record | None:
        """The record under `key`, or None. Among several databases, the first that has it."""
        position = self._table.find(check_key(key))
        return None if position is None else _record(self._table, position)

    def __contains__(self, key: str | bytes) -> bool:
        return self._table.find(check_key(key)) is not None

    def keys(self) -> list[bytes]:
        return self._table.keys(np.arange(len(self), dtype=np.int64))

    def datum(self, index: int) -> Datum:
        """The compiled message at a position, as it is stored."""
        part, within = self._table.locate(_position(self._table, index))
        return part.datum(within)

    def read(self, indices: ArrayLike) -> Batch:
        """The records at these positions, in this order. They must have one shape."""
        table = self._table
        positions = positions_in(table, indices)
        if not len(positions):
            like = self[0].image if table else np.empty((0, 0, 0), np.uint8)
            return Batch(np.empty((0, *like.shape), like.dtype), positions)
        images, labels = table.block(positions)
        return Batch(stack(table, positions, images), labels)

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        transform: Transform | None = None,
        workers: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        even: str | None = None,
        drop_last: bool = False,
    ) -> Batches:
        """One epoch of batches. The last may be smaller, unless `drop_last`.

        The shuffle covers all records. It and the transform's random choices depend on `seed`,
        `epoch` and the position alone. Together the `world_size` ranks see each record once;
        `even` gives them equally many batches, by repeating ("pad") or leaving out ("drop")
        fewer than `world_size` records. `workers` threads work ahead of the loop: by default up
        to eight where there is decoding, or a large batch to transform. 0 means none.
        """
        schedule = Schedule.checked(
            batch_size,
            shuffle=shuffle,
            seed=seed,
            epoch=epoch,
            rank=rank,
            world_size=world_size,
            even=even,
            drop_last=drop_last,
        )
        return Batches(self._table, schedule, transform, workers)

    def close(self) -> None:
        """Let go of the files. Slices, cursors and batches already made hold them until done."""
        self._open_table = None

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        table = self._open_table
        what = "closed" if table is None else f"of {len(table):,} records from {table.name}"
        return f"<caffedb.Reader {what}>"


Database = StrPath | Iterable[StrPath] | Reader
"""What the functions that read a database take."""


def table_of(database: Database) -> Table:
    return (database if isinstance(database, Reader) else Reader(database))._table


def paths_of(given: StrPath | Iterable[StrPath]) -> list[Path]:
    paths = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not paths:
        raise UsageError("expected the path of a database, but the list is empty")
    return [Path(path) for path in paths]


def _verify(table: Table) -> None:
    from caffedb._store.integrity import find_damage

    findings = find_damage(table)
    if findings.errors:
        raise DataError(some_of(findings.errors, 5, "\n"))
    for unchecked in findings.unchecked:
        warn(unchecked)


def positions_in(table: Table, indices: ArrayLike) -> Indices:
    """Users' indices, checked, and with negative ones counted from the end."""
    asked = np.asarray(indices)
    if asked.ndim != 1 or (asked.size and asked.dtype.kind not in "iu"):
        raise TypeError("expected a list of positions; for a key, use get")
    if not asked.size:
        return np.empty(0, np.int64)
    for extreme in (asked.min(), asked.max()):
        _position(table, extreme)
    return asked.astype(np.int64) % len(table)


def _position(table: Table, index: int) -> int:
    if isinstance(index, str | bytes):
        raise TypeError(f"a Reader is indexed by position; for a key, use get({index!r})")
    position, count = operator.index(index), len(table)
    if not -count <= position < count:
        raise IndexError(f"position {position} is outside the {count:,} records")
    return position % count


def _record(table: Table, position: int) -> Record:
    part, within = table.locate(position)
    return Record(part.file.key(within), *table.image(part, within))


def _records(table: Table, positions: Indices) -> Iterator[Record]:
    try:
        images, labels = table.block(positions)
    except DataError:
        # The sound records before the faulty one come first.
        return (_record(table, position) for position in positions.tolist())
    fields = zip(table.keys(positions), images, labels.tolist(), strict=True)
    # Record(...) is a Python function, and would cost as much as the reading.
    return map(tuple.__new__, repeat(Record), fields)


def _seek(table: Table, key: bytes) -> int:
    exact = table.find(key)
    if exact is not None:
        return exact
    keys = chain.from_iterable(map(table.keys, table.chunks(64 << 20)))
    return next((position for position, found in enumerate(keys) if found > key), len(table))
