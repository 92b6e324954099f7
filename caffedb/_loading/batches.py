"""One epoch's batches, and the filling of each."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._loading.decode import Records, find_records, keep_freed_memory
from caffedb._loading.order import Schedule
from caffedb._loading.transform import Transform
from caffedb._store.view import View
from caffedb._util.digest import digest_of
from caffedb._util.options import check_whole
from caffedb._util.parallel import ordered_map, usable_cores
from caffedb._util.pickling import StablePickle
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

_STATE_VERSION = 1
_DRAWN_AT_ONCE = 4096
_LARGE_BATCH_BYTES = 4 << 20
_MOST_THREADS = 8  # Each holds two batches.


class Batch(NamedTuple):
    images: Array
    """NCHW."""
    labels: Indices


class Batches(StablePickle):
    """The batches of one epoch, made by `Reader.batches`.

    Each loop over it starts at the first batch, except the next after `load_state_dict`.
    """

    _pickled = "_records:_view _schedule _transform _threads _slots _step _resume_at"

    def __init__(
        self, view: View, schedule: Schedule, transform: Transform | None, workers: int | None
    ) -> None:
        if transform is not None and type(transform).__call__ is not Transform.__call__:
            raise TypeError("transform must be a caffedb.Transform; apply others to each batch")
        self._view, self._schedule, self._transform = view, schedule, transform
        if workers is None:
            # On batches that fit the cache, threads lose more than they gain.
            is_large = schedule.batch_size > view.records_in(_LARGE_BATCH_BYTES)
            is_slow = view.is_encoded or (transform is not None and is_large)
            self._threads = min(usable_cores(), _MOST_THREADS) if is_slow else 0
        else:
            self._threads = check_whole("workers", workers)
        self._slots = schedule.slots(len(view))
        self._step = self._resume_at = 0

    def __len__(self) -> int:
        """The whole epoch's batches, also after `load_state_dict`."""
        return -(-len(self._slots) // self._schedule.batch_size)

    def __iter__(self) -> Generator[Batch, None, None]:
        self._step = self._resume_at
        return self._counted()

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON that says how many batches the loop has been given, and of what."""
        return {**self._settings(), "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give just the batches that remained, without reading the others.

        Raises `DataError` if the database or a setting other than `workers` differs.
        """
        step = state.get("step") if isinstance(state, Mapping) else None
        if type(step) is not int:
            raise DataError("this is not a state from Batches.state_dict(): it has no step")
        for name, value in self._settings().items():
            if state.get(name) != value:
                values = f" ({state.get(name)!r}, not {value!r})"
                raise DataError(
                    f"the state was saved with a different {name}"
                    f"{'' if name in ('database', 'transform') else values}; "
                    "make the batches as they were made then, or start the epoch afresh"
                )
        if not 0 <= step <= len(self):
            raise DataError(f"the state is at step {step}, but the epoch has {len(self)} batches")
        self._step = self._resume_at = step

    def _settings(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "database": self._view.content_digest,
            "transform": self._transform and digest_of(self._transform._description),
            **self._schedule.__getstate__(),
        }

    def _counted(self) -> Generator[Batch, None, None]:
        # Not in __iter__: frameworks make iterators that they never use.
        start, self._resume_at = self._resume_at, 0
        with closing(self._from(start)) as batches:
            for step, batch in enumerate(batches, start + 1):
                self._step = step
                yield batch

    def _from(self, start: int) -> Generator[Batch, None, None]:
        keep_freed_memory()
        size = self._schedule.batch_size
        slots = self._slots[start * size :]
        positions = self._schedule.positions(len(self._view), slots)
        work = zip(find_records(self._view, positions, size), self._draws(slots), strict=True)
        yield from ordered_map(lambda each: fill_batch(self._transform, *each), work, self._threads)

    def _draws(self, slots: range) -> Iterator[Array]:
        """Each batch's random numbers."""
        size, each = self._schedule.batch_size, self._transform._draws if self._transform else 0
        step = size * max(1, _DRAWN_AT_ONCE // size)
        for first in range(0, len(slots), step):
            draws = self._schedule.draws(slots[first : first + step], each)
            yield from (draws[row : row + size] for row in range(0, len(draws), size))


def fill_batch(transform: Transform | None, records: Records, draws: Array) -> Batch:
    """NCHW images and their labels. A record that is not plain is filled in alone.

    `draws` holds the random numbers that the transform gets for each record.
    """
    if transform is None or records.are_small:
        images, labels, left = records.copy_plain()
    else:
        images, labels, left = None, np.empty(len(records), np.int64), list(range(len(records)))
    if images is not None and transform is not None:
        try:
            images = transform._convert_block(images, draws)
        except DataError as error:
            raise records.fault(min(set(range(len(records))) - set(left)), error) from None
    if images is not None and not left:
        return Batch(images, labels)

    slots = _Slots(len(records), images)
    for row in left:
        record = records.stored(row)
        labels[row] = record.label
        try:
            if transform is None:
                image = record.image()
                slots.place(row, image.shape, image.dtype)[...] = image
            else:
                transform._convert_record(record, draws[row], partial(slots.place, row))
        except DataError as error:
            raise records.fault(row, error) from None
    records.check_unchanged()
    return Batch(slots.stacked(records), labels)


class _Slots:
    """A batch that is allocated once, by the first image, and the images that do not fit it."""

    def __init__(self, count: int, images: Array | None) -> None:
        self._count, self._images = count, images
        self._misfits: dict[int, Array] = {}

    def place(self, row: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if self._images is None:
            self._images = np.empty((self._count, *shape), dtype)
        if (shape, dtype) != (self._images.shape[1:], self._images.dtype):
            return self._misfits.setdefault(row, np.empty(shape, dtype))
        slot: Array = self._images[row]
        return slot

    def stacked(self, records: Records) -> Array:
        assert self._images is not None
        if not self._misfits:
            return self._images
        images = [self._misfits.get(row, image) for row, image in enumerate(self._images)]
        for position, image in zip(records.positions.tolist(), images, strict=True):
            if image.shape != images[0].shape:
                remedy = (
                    "crop them with Transform(crop_size=...), or build with --height and --width"
                    if len(image) == len(images[0])
                    else 'encoded ones can be read with Reader(decode="color")'
                )
                raise DataError(
                    "records of different shapes cannot be batched: "
                    f"{records.view.place(records.positions.item(0))} is "
                    f"{shape_text(images[0].shape)}, and {records.view.place(position)} is "
                    f"{shape_text(image.shape)}; {remedy}"
                )
        return np.stack(images)  # Bytes among floats become floats.
