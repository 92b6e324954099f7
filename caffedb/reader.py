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
from caffedb._loading.doubts import warn_of_unlike_targets
from caffedb._loading.fill import Batch, read_batch, read_each
from caffedb._loading.order import Schedule
from caffedb._loading.records import read_one
from caffedb._loading.transform import Transform
from caffedb._store.directory import is_database
from caffedb._store.pairing import doubt_of, paired
from caffedb._store.scan import all_labels
from caffedb._store.targets import boxes_as_label, boxes_at
from caffedb._store.view import View
from caffedb._targets import BOXES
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
    """One record of a database. It is a named tuple."""

    key: bytes
    """The key under which the record is stored."""
    image: Array
    """The CHW image. It is uint8, or float32 if the record holds floats."""
    label: Any
    """An int. If the Reader has targets, it is the target, of shape (K,), (H, W) or CHW. With
    `boxes=True`, it is a `Boxes`."""


class Reader(StablePickle):
    """Reads the records of a database in key order. It writes nothing and holds no lock.

    path: the folder of a database, or a list of several, which are read one after the other. They
        must hold the same kind of target, and no number may have two names.
    decode: how encoded records are decoded. "native" keeps the file's own channels, and gives
        float32 if it has more than 8 bits. "color" always gives three channels, and "gray" gives
        one.
    channel_order: convert records of three channels to "rgb" or "bgr". By default they are given as
        they are stored.
    verify: first look for damage as `caffedb.verify` does, checksums included, and raise
        `DataError` if there is any. Without it, only the structure of each record that you read is
        checked.
    targets: a database with the same keys, such as masks or vectors. Its records take the place of
        the labels. K x 1 x 1 is given as (K,), 1 x H x W as (H, W), and any other shape as CHW.
    boxes: give each record's `Boxes` in the place of its label, for a detection database.

    A Reader may be shared among threads, used after a fork, and pickled. A `with` block closes it.
    Its images are writable and C-contiguous, and they stay valid after it closes.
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
        boxes: bool = False,
    ) -> None:
        check_choice("decode", decode, DECODE_MODES)
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        view = replace(View.open(paths_of(path)), decode=decode, gives_boxes=bool(boxes))
        if boxes and targets is not None:
            raise UsageError("boxes and targets both take the place of the labels; give one")
        if boxes and view and view.joined.kind is not BOXES:
            raise DataError(
                f"{view.name} has no boxes; leave out boxes=True, or build with --boxes"
            )
        if verify:
            _verify(view)
        view.give_warnings()
        if targets is not None:
            view = _with_targets(view, targets)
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
        """The name of each label, or None if the database does not record them."""
        names = self._view.class_names
        return None if names is None else list(names)

    @property
    def target_kind(self) -> str:
        """What the database holds: "class", "vector", "mask", "image" or "boxes".

        If the Reader has targets, it describes those. A database that does not record its kind is
        "class" or "boxes" by itself. As targets, it gets the kind that its records' shape suggests.
        """
        return self._view.target_kind.name

    @property
    def target_names(self) -> list[str] | None:
        """What the targets' numbers mean, or None if the database does not record that.

        These are the names of the classes, of a mask's values, or of a vector's columns.
        """
        names = self._view.target_meaning.names
        return None if names is None else list(names)

    @property
    def channel_order(self) -> str | None:
        """The order in which colours are given, "rgb" or "bgr", or None if it is not known."""
        return self._view.channel_order

    @cached_property
    def labels(self) -> Indices:
        """Each record's own label, as a read-only int64 array. Targets do not replace these."""
        labels = all_labels(self._view)
        labels.flags.writeable = False
        return labels

    def __len__(self) -> int:
        """The number of records."""
        return len(self._view)

    def __iter__(self) -> Iterator[Record]:
        """Iterate over all the records, each as a `Record`."""
        return self.cursor()

    def cursor(self, start: str | bytes | None = None, *, loop: bool = False) -> Iterator[Record]:
        """Iterate over the records from a key onwards.

        start: the first key. If no record has it, the next key above it is taken. By default the
            cursor starts at the first record.
        loop: go back to the first record after the last, for ever, as Caffe's Data layer does.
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
        """Return the `Record` at a position, or a new `Reader` of several records.

        index: a position, a slice, a list or array of positions, or a boolean mask. Positions may
            repeat and come in any order, and negative ones count from the end.

        The new Reader shares the files, and stays open when this one closes.
        """
        view = self._view
        if not isinstance(index, slice | list | tuple | range) and not getattr(index, "ndim", 0):
            return _record(view, _position(view, index))
        reader = object.__new__(Reader)
        reader._open_view = view.subset(index if isinstance(index, slice) else _chosen(view, index))
        return reader

    def get(self, key: str | bytes) -> Record | None:
        """Return the record that has a key, or None if there is none.

        key: the key. If several databases have it, the record of the first is returned.
        """
        found = self._view.look_up(check_key(key))
        return None if found is None else _record(*found)

    def __contains__(self, key: str | bytes) -> bool:
        """Whether a record has this key.

        key: the key, as str or bytes.
        """
        return self._view.look_up(check_key(key)) is not None

    def keys(self) -> list[bytes]:
        """Return every record's key, in the order of the records."""
        return self._view.keys(np.arange(len(self), dtype=np.int64))

    def datum(self, index: int) -> Datum:
        """Return a record as the Datum that is stored, without decoding its image.

        index: the record's position.
        """
        position = _position(self._view, index)
        self._view.expect_one(position)
        return self._view.datum(position)

    def boxes(self, index: int) -> Boxes:
        """Return the boxes of a record in a database of SSD's AnnotatedDatums. There may be none.

        index: the record's position.

        They are as they are stored. A record that is a plain Datum raises `DataError`.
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
        """Read records into one batch. They must all have the same shape.

        indices: the positions to read, in the order that you want. By default all are read.
        """
        view = self._view
        positions = positions_in(view, np.arange(len(view)) if indices is None else indices)
        if len(positions):
            return read_batch(view, positions)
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
        positions: bool = False,
        skip_bad: bool = False,
        elastic: bool = False,
    ) -> Batches:
        """Return one epoch of batches, whose content does not depend on the number of workers.

        batch_size: the number of records in a batch. The last batch may be smaller.
        shuffle: take the records in a random order, drawn over the whole database.
        seed, epoch: these two decide the shuffle and the transform's random choices. For another
            epoch, pass another `epoch`, or call `set_epoch` on the result.
        transform: a `caffedb.Transform` to apply to each image.
        workers: the number of threads that work ahead of the loop, or 0 for none. By default there
            is one for each core if images are decoded or scaled, up to eight if large batches are
            transformed, and otherwise none. They stay ahead by at most 128 MiB, or by one batch if
            that is larger.
        rank, world_size: the number of this process, from 0, and how many processes there are.
            Together they see each record once.
        even: give all ranks the same number of batches. "pad" repeats records and "drop" leaves
            some out, in either case fewer than `world_size`.
        drop_last: leave out the last batch if it is smaller than the others.
        positions: give each batch a third item, `positions`: its records' positions in this Reader,
            as int64.
        skip_bad: leave a damaged record out of its batch, with its target, and warn once for its
            key. The number of batches stays the same. A batch with no good record raises
            `DataError`.
        elastic: let `load_state_dict` take the state of any rank, from a run with another
            `world_size` or `batch_size`. The ranks then share the records that remained, and each
            record gets the random choices that it would have had. It needs `even`.
        """
        schedule = Schedule(batch_size, shuffle, seed, epoch, rank, world_size, even, drop_last)
        return Batches(
            self._view,
            schedule,
            transform,
            workers,
            adopts_epoch=epoch is _UNSTATED,
            positions=positions,
            skip_bad=skip_bad,
            elastic=elastic,
        )

    def close(self) -> None:
        """Release the files. Slices, cursors and batches that you already have keep working."""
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


def view_of(database: Database, targets: Database | None = None) -> View:
    view = (database if isinstance(database, Reader) else Reader(database))._view
    return view if targets is None else _with_targets(view, targets)


def _with_targets(images: View, targets: Database) -> View:
    other = view_of(targets)
    pair = paired(images, other)
    if doubt := doubt_of(images, other):
        warn(doubt)
    return pair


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
    if view.gives_boxes:
        return Record(view.key(position), image, boxes_as_label(view, position))
    if view.targets is None:
        return Record(view.key(position), image, label)
    warn_of_unlike_targets(view, np.array([position]))
    target = read_one(view.targets, position)[0]
    return Record(view.key(position), image, view.target_kind.served(target[None])[0])


def _records(view: View, positions: Indices) -> Iterator[Record]:
    try:
        images, labels = read_each(view, positions)
    except DataError:
        # The valid records before the faulty one come first.
        return (_record(view, position) for position in positions.tolist())
    fields = zip(view.keys(positions), images, labels, strict=True)
    # Record(...) is a Python function, and would cost as much as the reading.
    return map(tuple.__new__, repeat(Record), fields)
