"""Read a database's records, one by one or in batches."""

import io
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import chain, repeat
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from caffedb._dataset.dataset import Dataset, schema_of
from caffedb._dataset.opening import DatasetHolder, dataset_of, paths_of
from caffedb._dataset.targets import as_targets, boxes_as_label, repeats_labels, stored_boxes
from caffedb._format.arrays import Array, Indices
from caffedb._loading.batches import Batches
from caffedb._loading.check import check_records
from caffedb._loading.fetch import read_one
from caffedb._loading.order import Schedule
from caffedb._loading.render import Batch, check_is_upright, render_records
from caffedb._loading.transform import Transform
from caffedb._store.records import reopen
from caffedb._store.scan import all_labels
from caffedb._util.checks import CHANNEL_ORDERS, DECODE_MODES, check_choice, check_key
from caffedb._util.files import StrPath
from caffedb._util.findings import texts_of
from caffedb._util.persistence import Arguments, PickledByArguments, public
from caffedb._util.wording import shape_text, some_of, warn
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.proto.datum_pb2 import Datum

__all__ = ["Reader", "Record"]

_CURSOR_BYTES = 512 << 10


@public
class Record(NamedTuple):
    """A Record is a named tuple of a key, an image and a label."""

    key: bytes
    """The key under which the record is stored."""
    image: Array
    """The CHW image. It is uint8, or float32 if the record holds floats."""
    label: Any
    """An int. If the Reader has targets, it is the target, of shape (K,), (K, 2), (H, W) or
    CHW. In a database of boxes, it is a `Boxes`."""


@public
class Reader(DatasetHolder, PickledByArguments):
    """A Reader gives a database's records in key order. It writes nothing and holds no lock.

    path: the folder of a database, or a list of several, which are read one after the other. They
        must hold the same kind of target, and no number may have two names.
    decode: how encoded records are decoded. "native" keeps the file's own channels, and gives
        float32 if it has more than 8 bits. "color" always gives three channels, and "gray" gives
        one.
    channel_order: convert records of three channels to "rgb" or "bgr". By default they are given as
        they are stored. Targets in colour are converted too, unless they are a Reader with a
        `channel_order` of its own.
    stored_order: "rgb" or "bgr", for a database that does not record the order of its colours.
        Whatever needs to know that order raises `DataError` without it. To say it of the targets,
        give them as a Reader of their own.
    verify: first look for damage in all the records, as `caffedb.verify` does, and raise
        `DataError` if there is any. Without it, each record is checked when it is first read.
    targets: a database with the same keys, such as masks or vectors. Its records take the place of
        the labels. K x 1 x 1 is given as (K,), 1 x H x W as (H, W), and any other shape as CHW.
        Keypoints are given as K x 2 float32, with x and y in pixels.
    boxes: whether each record's `Boxes` take the place of its label. By default they do, if the
        database has boxes and no `targets` are given.

    A Reader may be shared among threads, used after a fork, and pickled. A `with` block closes it.
    Its images are writable and C-contiguous, and they stay valid after it closes.
    """

    _derived = ("_open",)

    def __init__(
        self,
        path: StrPath | Iterable[StrPath],
        *,
        decode: str = "native",
        channel_order: str | None = None,
        stored_order: str | None = None,
        verify: bool = False,
        targets: "Database | None" = None,
        boxes: bool | None = None,
    ) -> None:
        check_choice("decode", decode, DECODE_MODES)
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        if boxes and targets is not None:
            raise UsageError("boxes and targets both take the place of the labels; give one")
        data = dataset_of(paths_of(path), targets, stored_order=stored_order)
        has_boxes = data.kind.is_annotation
        if boxes and data and not has_boxes:
            raise DataError(
                f"{data.name} has no boxes; leave out boxes=True, or use `caffedb build images "
                "--boxes`"
            )
        for half in data.halves if verify else ():
            findings = check_records(half).findings
            if errors := texts_of(findings, are_errors=True):
                raise DataError(some_of(errors, 5, "\n"))
            for unchecked in texts_of(findings, are_errors=False):
                warn(unchecked)
        gives_boxes = has_boxes if boxes is None else bool(boxes)
        data = replace(data, decode=decode, asked_order=channel_order, gives_boxes=gives_boxes)
        data.check_order()
        self._open = data

    def _arguments(self) -> Arguments:
        if (data := self._open) is None:
            return {}
        return {
            "path": list(map(str, data.records.paths)),
            "version": data.records.version,
            "positions": data.records.selection,
            "decode": data.decode,
            "channel_order": data.asked_order,
            "stored_order": data.schema.channel_order,
            "boxes": data.gives_boxes,
            "targets": None if data.targets is None else reader_of(data.targets),
        }

    def _restore(self, saved: Arguments) -> None:
        self._open = None
        if saved:
            records = reopen(paths_of(saved["path"]), saved["version"], saved["positions"])
            self._open = Dataset(
                records,
                schema_of(records, saved["stored_order"], overrules=True),
                decode=saved["decode"],
                asked_order=saved["channel_order"],
                gives_boxes=saved["boxes"],
                targets=None if saved["targets"] is None else as_targets(saved["targets"]._data),
            )

    @property
    def class_names(self) -> list[str] | None:
        """The name of each label, or None if the database does not record them.

        A label database that only repeats the classes of its images has none of its own.
        """
        schema = self._data.schema
        has_names = schema.label_names and not schema.target.holds_classes
        describes_labels = has_names and not repeats_labels(self._data)
        names = schema.label_names if describes_labels else schema.class_names
        return None if names is None else list(names)

    @property
    def target_kind(self) -> str:
        """What the database holds: "class", "vector", "keypoints", "mask", "image" or "boxes".

        If the Reader has targets, it describes those. A database that does not record its kind is
        "class" or "boxes" by itself. As targets, it gets the kind that its records' shape suggests.
        """
        return self._data.kind.name

    @property
    def target_names(self) -> list[str] | None:
        """What the targets' numbers mean, or None if the database does not record that.

        These are the names of the classes, of a mask's values, of a vector's columns or of points.
        """
        names = self._data.target_half.schema.names
        return None if names is None else list(names)

    @property
    def channel_order(self) -> str | None:
        """The order in which colours are given, "rgb" or "bgr", or None if it is not known."""
        return self._data.channel_order

    @cached_property
    def labels(self) -> Indices:
        """Each record's own label, as a read-only int64 array. Targets do not replace these."""
        labels = all_labels(self._data.records)
        labels.flags.writeable = False
        return labels

    def __len__(self) -> int:
        """Return the number of records."""
        return len(self._data)

    def __iter__(self) -> Iterator[Record]:
        """Iterate over all the records, each as a `Record`."""
        return self.cursor()

    def cursor(self, start: str | bytes | None = None, *, loop: bool = False) -> Iterator[Record]:
        """Iterate over the records from a key onwards.

        start: the first key. If no record has it, the next key above it is taken. By default the
            cursor starts at the first record.
        loop: go back to the first record after the last, for ever, as Caffe's Data layer does.
        """
        data = self._data
        if loop and not data:
            raise DataError(f"{data.name}: there are no records to loop over")
        first = 0 if start is None else data.records.seek(check_key(start))
        starts = chain([first], repeat(0)) if loop else iter([first])
        chunks = (chunk for at in starts for chunk in data.records.chunks(_CURSOR_BYTES, at))
        return chain.from_iterable(_records(data, chunk) for chunk in chunks)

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
        data = self._data
        if not isinstance(index, slice | list | tuple | range) and not getattr(index, "ndim", 0):
            return _record(data, _position(data, index))
        return reader_of(
            data.subset(index if isinstance(index, slice) else _selection(data, index))
        )

    def get(self, key: str | bytes) -> Record | None:
        """Return the record that has a key, or None if there is none.

        key: the key. If several databases have it, the record of the first is returned.
        """
        data, key = self._data, check_key(key)
        if data.targets is not None:
            return None if (position := data.records.find(key)) is None else _record(data, position)
        match = data.records.look_up(key)
        return None if match is None else _record(replace(data, records=match[0]), match[1])

    def __contains__(self, key: str | bytes) -> bool:
        """Return whether a record has this key.

        key: the key, as str or bytes.
        """
        return self._data.records.look_up(check_key(key)) is not None

    def keys(self) -> list[bytes]:
        """Return every record's key, in the order of the records."""
        return self._data.records.keys(np.arange(len(self), dtype=np.int64))

    def datum(self, index: int) -> Datum:
        """Return a record as the Datum that is stored, without decoding its image.

        index: the record's position.
        """
        position = _position(self._data, index)
        self._data.records.prefetch_one(position)
        return self._data.records.datum(position)

    def boxes(self, index: int) -> Boxes:
        """Return the boxes of a record in a database of SSD's AnnotatedDatums. There may be none.

        index: the record's position.

        They are as they are stored. A record that is a plain Datum raises `DataError`.
        """
        data, position = self._data, _position(self._data, index)
        self.datum(position)  # A value that is no record at all is refused by its name.
        if (boxes := stored_boxes(data, position)) is None:
            raise DataError(
                f"{data.records.place(position)}: the record is a plain Datum, which has a label "
                "and no boxes; only SSD's AnnotatedDatum has those"
            )
        return boxes

    def read(self, indices: ArrayLike | None = None) -> Batch:
        """Read records into one batch. They must all have the same shape.

        indices: the positions to read, in the order that you want. By default all are read.
        """
        data = self._data
        positions = positions_in(data, np.arange(len(data)) if indices is None else indices)
        if len(positions):
            return render_records(data, positions, np.empty).batch(range(len(positions)))
        if not data:
            return Batch(np.empty((0, 0, 0, 0), np.uint8), positions)
        return Batch(*(like[:0].copy() for like in self.read([0])))

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        epoch: int | None = None,
        transform: Transform | None = None,
        workers: int | None = None,
        rank: int | None = None,
        world_size: int = 1,
        even: str | None = "split",
        drop_last: bool = False,
        positions: bool = False,
        skip_bad: bool = False,
        elastic: bool = False,
    ) -> Batches:
        """Return batches to loop over, once for each epoch. No result depends on the workers.

        batch_size: the number of records in a batch. The last batch may be smaller.
        shuffle: take the records in a random order, drawn over the whole database.
        seed: with the epoch, it decides the shuffle and the transform's random choices. By default
            it is 0 if you name an epoch or a rank, and is otherwise drawn from `np.random`.
        epoch: the number of the first loop's epoch, by default 0. Each loop takes the next.
        transform: a `caffedb.Transform` to apply to each image.
        workers: the number of threads that work ahead of the loop, or 0 for none. By default there
            is one for each of this rank's cores if images are decoded or scaled, up to eight if
            large batches are transformed, and otherwise none. They stay ahead by at most 128 MiB,
            or by one batch if that is larger.
        rank, world_size: the number of this process, from 0, and how many processes there are.
            Together they see each record once.
        even: how all ranks get the same number of batches. "split" halves the last batch of a rank
            that would have one fewer. "pad" repeats records and "drop" leaves some out, in either
            case fewer than `world_size`. With None, the numbers may differ.
        drop_last: leave out the last batch if it is smaller than the others.
        positions: give each batch a third item, `positions`: its records' positions in this Reader,
            as int64.
        skip_bad: leave a damaged record out of its batch, with its target, and warn once for its
            key. The number of batches stays the same. A batch with no good record raises
            `DataError`.
        elastic: let `load_state_dict` take the state of any rank, from a run with another
            `world_size` or `batch_size`. The ranks then share the records that remained, and each
            record gets the random choices that it would have had. It needs "pad" or "drop".
        """
        schedule = Schedule(
            batch_size, shuffle, seed or 0, epoch or 0, rank or 0, world_size, even, drop_last
        )
        batches = Batches(
            reader_of(self._data),
            schedule,
            transform,
            workers,
            adopts_epoch=epoch is None,
            adopts_seed=seed is None,
            positions=positions,
            skip_bad=skip_bad,
            elastic=elastic,
        )
        if seed is None and epoch is None and rank is None and world_size == 1:
            batches._draw_seed(np.random.randint)
        return batches

    def close(self) -> None:
        """Release the files. Slices, cursors and batches that you already have keep working."""
        self._open = None

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        data = self._open
        what = "closed" if data is None else f"of {len(data):,} records from {data.name}"
        return f"<caffedb.Reader {what}>"

    def _repr_png_(self) -> bytes | None:
        """Return a picture of the first records, for a notebook to show."""
        if not self._open:
            return None
        picture = io.BytesIO()
        try:
            import_module("caffedb").grid(self, limit=16).save(picture, "PNG")  # A layer above.
        except DataError:  # `grid` says why.
            return None
        return picture.getvalue()


Database = StrPath | Iterable[StrPath] | Reader
"""The type of the argument that names a database to read."""


def reader_of(data: Dataset) -> Reader:
    reader = object.__new__(Reader)
    reader._open = data
    return reader


def positions_in(data: Dataset, indices: ArrayLike) -> Indices:
    """Validate a user's indices, and return them as positions from 0."""
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError("expected a list of positions; for a key, use get")
    if not array.size:
        return np.empty(0, np.int64)
    for extreme in (array.min(), array.max()):
        _position(data, extreme)
    return array.astype(np.int64) % len(data)


def _selection(data: Dataset, index: ArrayLike) -> Indices:
    is_wrapped = isinstance(index, tuple) and len(index) == 1  # As np.where gives positions.
    array = np.asarray(index).reshape(-1) if is_wrapped else np.asarray(index)
    if array.dtype != bool:
        return positions_in(data, array)
    if array.shape != (len(data),):
        raise IndexError(f"a mask of {shape_text(array.shape)} does not fit {len(data):,} records")
    return np.flatnonzero(array)


def _position(data: Dataset, index: int) -> int:
    if isinstance(index, str | bytes):
        raise TypeError(f"a Reader is indexed by position; for a key, use get({index!r})")
    position, count = operator.index(index), len(data)
    if not -count <= position < count:
        raise IndexError(f"position {position} is outside the {count:,} records")
    return position % count


def _record(data: Dataset, position: int) -> Record:
    image, label = read_one(data, position)
    if data.gives_boxes:
        return Record(data.records.key(position), image, boxes_as_label(data, position))
    if (targets := data.served_targets()) is None:
        return Record(data.records.key(position), image, label)
    check_is_upright(data, np.array([position]))
    target = read_one(targets, position)[0]
    return Record(data.records.key(position), image, data.kind.served(target[None])[0])


def _records(data: Dataset, positions: Indices) -> Iterator[Record]:
    try:
        images, labels = render_records(data, positions).unstacked()
    except DataError:
        # The valid records before the faulty one come first.
        return (_record(data, position) for position in positions.tolist())
    fields = zip(data.records.keys(positions), images, labels, strict=True)
    # Record(...) is a Python function, and would cost as much as the reading.
    return map(tuple.__new__, repeat(Record), fields)
