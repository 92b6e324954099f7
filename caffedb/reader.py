"""Reading databases."""

import io
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import Array, Indices
from caffedb._loading.batches import Batches
from caffedb._loading.check import check_database
from caffedb._loading.decode import as_targets, read_labelled, read_one, records_at
from caffedb._loading.fill import Batch, fill_batch
from caffedb._loading.order import Schedule
from caffedb._loading.transform import Transform
from caffedb._store.directory import is_database
from caffedb._store.pairing import paired
from caffedb._store.scan import all_labels, boxes_at
from caffedb._store.view import View
from caffedb._util.files import StrPath
from caffedb._util.options import CHANNEL_ORDERS, DECODE_MODES, check_choice, check_key
from caffedb._util.pickling import StablePickle
from caffedb._util.wording import shape_text, some_of, warn
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.proto.datum_pb2 import Datum

__all__ = ["Reader", "Record"]

_CURSOR_BYTES = 512 << 10


class _Default(int):
    """A default that can be told from the same number when a caller passes it."""


_UNSTATED = _Default(0)


class Record(NamedTuple):
    key: bytes
    image: Array
    """CHW: uint8, or float32 for float data."""
    label: Any
    """An int. For a Reader with targets, the target: (K,), (H, W) or CHW."""


class Reader(StablePickle):
    """The records of a database, or of several as one, in key order.

    A Reader writes nothing and holds no lock. It may be shared among threads, carried through
    fork and pickled. Its arrays are writable, C-contiguous, and stay valid after it closes.

    Encoded records are decoded as they are, or as `decode` ("color" or "gray") says.
    `channel_order` ("rgb" or "bgr") converts three-channel records; None gives what is stored.
    Reading checks each record's structure. `verify` first does all that `caffedb.verify` does,
    checksums included, and raises `DataError` at any damage.

    `targets` is a database with the same keys, such as masks or vectors. Its records then take the
    place of the labels: K x 1 x 1 as (K,), 1 x H x W as (H, W), and any other as CHW.
    """

    _pickled = "_open_table:_open_view"

    def __init__(
        self,
        path: StrPath | Iterable[StrPath],
        *,
        decode: str = "native",
        channel_order: str | None = None,
        verify: bool = False,
        targets: "Database | None" = None,
    ) -> None:
        check_choice("decode", decode, DECODE_MODES)
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        view = replace(View.open(paths_of(path)), decode=decode)
        if verify:
            _verify(view)
        view.give_warnings()
        if targets is not None:
            view = paired(view, view_of(targets))
            if view.is_replaced:
                raise DataError(f"{view.name} was replaced while it was being opened; try again")
        if verify and view.targets is not None:
            _verify(view.targets)
        self._open_view: View | None = (
            view.in_channel_order(channel_order) if channel_order else view
        )

    @property
    def _view(self) -> View:
        if self._open_view is None:
            raise UsageError("this Reader is closed")
        return self._open_view

    @property
    def class_names(self) -> list[str] | None:
        """The name of each label; None when the database does not record them."""
        names = self._view.class_names
        return None if names is None else list(names)

    @property
    def channel_order(self) -> str | None:
        """How colour records are served, "rgb" or "bgr"; None when it is not known."""
        return self._view.channel_order

    @cached_property
    def labels(self) -> Indices:
        """Each record's own label, also where there are targets. Copy it in order to change it."""
        labels = all_labels(self._view)
        labels.flags.writeable = False
        return labels

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Record]:
        return self.cursor()

    def cursor(self, start: str | bytes | None = None, *, loop: bool = False) -> Iterator[Record]:
        """Records from the key `start`, or from the first key above it.

        With `loop`, the first record follows the last for ever, as in Caffe's Data layer.
        """
        view = self._view
        if loop and not view:
            raise DataError(f"{view.name}: there are no records to loop over")
        first = 0 if start is None else view.seek(check_key(start))
        starts = chain([first], repeat(0)) if loop else iter([first])
        chunks = (chunk for each in starts for chunk in view.chunks(_CURSOR_BYTES, each))
        return chain.from_iterable(_records(view, chunk) for chunk in chunks)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Record: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> "Reader": ...

    def __getitem__(self, index: Any) -> "Record | Reader":
        """The record at a position, or a Reader of a slice, of positions, or of a mask.

        Positions may repeat and come in any order. The new Reader shares the files, and outlives
        this one.
        """
        view = self._view
        if not isinstance(index, slice | list | tuple | range) and not getattr(index, "ndim", 0):
            return _record(view, _position(view, index))
        reader = object.__new__(Reader)
        reader._open_view = view.subset(index if isinstance(index, slice) else _chosen(view, index))
        return reader

    def get(self, key: str | bytes) -> Record | None:
        """The record under `key`, or None. Among several databases, the first that has it."""
        found = self._view.look_up(check_key(key))
        return None if found is None else _record(*found)

    def __contains__(self, key: str | bytes) -> bool:
        return self._view.look_up(check_key(key)) is not None

    def keys(self) -> list[bytes]:
        return self._view.keys(np.arange(len(self), dtype=np.int64))

    def datum(self, index: int) -> Datum:
        """The compiled message at a position, as it is stored."""
        position = _position(self._view, index)
        self._view.expect_one(position)
        return self._view.datum(position)

    def boxes(self, index: int) -> Boxes:
        """The boxes of the record at a position, in a database of SSD's AnnotatedDatums.

        The result has `corners` (K x 4 float32: xmin, ymin, xmax and ymax, from 0 to 1), `labels`
        and `difficult`. K may be 0. A record that is not SSD's raises `DataError`.
        """
        view, position = self._view, _position(self._view, index)
        self.datum(position)  # A value that is no record at all is refused by its name.
        if (boxes := boxes_at(view, position)) is None:
            raise DataError(
                f"{view.place(position)}: the record is a plain Datum, which has a label and no "
                "boxes; only SSD's AnnotatedDatum has those"
            )
        return boxes

    def read(self, indices: ArrayLike | None = None) -> Batch:
        """The records at these positions, in this order, or else all. They must have one shape."""
        view = self._view
        positions = positions_in(view, np.arange(len(view)) if indices is None else indices)
        if len(positions):
            return fill_batch(records_at(view, positions))
        if not view:
            return Batch(np.empty((0, 0, 0, 0), np.uint8), positions)
        return Batch(*(like[:0].copy() for like in self.read([0])))

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = _UNSTATED,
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
        fewer than `world_size` records. `workers` threads work ahead of the loop: by default one
        for each core where there is decoding or scaling, and up to eight to transform large
        batches. 0 means none. They stay ahead by 128 MiB at most, or else by one batch.

        For another epoch, pass another `epoch`, or call `set_epoch` on the result.
        """
        schedule = Schedule(batch_size, shuffle, seed, epoch, rank, world_size, even, drop_last)
        return Batches(self._view, schedule, transform, workers, adopts_epoch=epoch is _UNSTATED)

    def close(self) -> None:
        """Let go of the files. Slices, cursors and batches already made hold them until done."""
        self._open_view = None

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        view = self._open_view
        what = "closed" if view is None else f"of {len(view):,} records from {view.name}"
        return f"<caffedb.Reader {what}>"

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the first records."""
        if not self._open_view:
            return None
        picture = io.BytesIO()
        import_module("caffedb").grid(self, limit=16).save(picture, "PNG")  # It is a layer above.
        return picture.getvalue()


Database = StrPath | Iterable[StrPath] | Reader
"""What the functions that read a database take."""


def view_of(database: Database) -> View:
    return (database if isinstance(database, Reader) else Reader(database))._view


def mean_file_in(given: Database) -> Path | None:
    """For the functions that take a database or a mean file: the path, if it is the latter."""
    if isinstance(given, str | os.PathLike) and not is_database(Path(given)):
        return Path(given)
    return None


def paths_of(given: StrPath | Iterable[StrPath]) -> list[Path]:
    paths = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not paths:
        raise UsageError("expected the path of a database, but the list is empty")
    return [Path(path) for path in paths]


def _verify(view: View) -> None:
    findings = check_database(view)
    if findings.errors:
        raise DataError(some_of(findings.errors, 5, "\n"))
    for unchecked in findings.unchecked:
        warn(unchecked)


def positions_in(view: View, indices: ArrayLike) -> Indices:
    """Users' indices, checked, and with negative ones counted from the end."""
    asked = np.asarray(indices)
    if asked.ndim != 1 or (asked.size and asked.dtype.kind not in "iu"):
        raise TypeError("expected a list of positions; for a key, use get")
    if not asked.size:
        return np.empty(0, np.int64)
    for extreme in (asked.min(), asked.max()):
        _position(view, extreme)
    return asked.astype(np.int64) % len(view)


def _chosen(view: View, index: ArrayLike) -> Indices:
    is_wrapped = isinstance(index, tuple) and len(index) == 1  # As np.where gives positions.
    asked = np.asarray(index).reshape(-1) if is_wrapped else np.asarray(index)
    if asked.dtype != bool:
        return positions_in(view, asked)
    if asked.shape != (len(view),):
        raise IndexError(f"a mask of {shape_text(asked.shape)} does not fit {len(view):,} records")
    return np.flatnonzero(asked)


def _position(view: View, index: int) -> int:
    if isinstance(index, str | bytes):
        raise TypeError(f"a Reader is indexed by position; for a key, use get({index!r})")
    position, count = operator.index(index), len(view)
    if not -count <= position < count:
        raise IndexError(f"position {position} is outside the {count:,} records")
    return position % count


def _record(view: View, position: int) -> Record:
    image, label = read_one(view, position)
    if view.targets is None:
        return Record(view.key(position), image, label)
    target = read_one(view.targets, position)[0]
    return Record(view.key(position), image, as_targets(target[None], view.targets)[0])


def _records(view: View, positions: Indices) -> Iterator[Record]:
    try:
        images, labels = read_labelled(view, positions)
    except DataError:
        # The valid records before the faulty one come first.
        return (_record(view, position) for position in positions.tolist())
    fields = zip(view.keys(positions), images, labels, strict=True)
    # Record(...) is a Python function, and would cost as much as the reading.
    return map(tuple.__new__, repeat(Record), fields)
