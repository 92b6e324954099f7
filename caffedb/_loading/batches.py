"""One epoch's batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._digest import digest_of
from caffedb._loading.order import Schedule
from caffedb._loading.transform import Transform
from caffedb._loading.windows import DRAWS
from caffedb._memory import keep_freed_memory
from caffedb._messages import shape_text
from caffedb._options import check_whole
from caffedb._parallel import ordered_map, usable_cores
from caffedb.errors import DataError

Images = Array | list[Array]
"""NCHW if the records were read as one block, else a CHW array for each."""

_STATE_VERSION = 1
_DRAWN_AT_ONCE = 4096
_LARGE_BATCH_BYTES = 4 << 20
_MOST_THREADS = 8  # Each holds two batches.


class Batch(NamedTuple):
    images: Array
    """NCHW."""
    labels: Indices


class _Order(NamedTuple):
    """What a batch is made from."""

    positions: Indices
    draws: Array


class Records(Protocol):
    @property
    def is_encoded(self) -> bool: ...

    @property
    def fingerprint(self) -> str: ...

    def __len__(self) -> int: ...

    def records_in(self, size: int) -> int: ...

    def blocks(self, positions: Indices, size: int) -> Iterator[tuple[Images, Indices]]: ...

    def place(self, position: int) -> str: ...


def stack(records: Records, positions: Indices, images: Images) -> Array:
    if not isinstance(images, list):
        return images
    for position, image in zip(positions, images, strict=True):
        if image.shape != images[0].shape:
            remedy = "crop them with Transform(crop_size=...), or build with --height and --width"
            if len(image) != len(images[0]):
                remedy = 'encoded ones can be read with Reader(decode="color")'
            raise DataError(
                f"records of different shapes cannot be batched: {records.place(positions[0])} is "
                f"{shape_text(images[0].shape)}, and {records.place(position)} is "
                f"{shape_text(image.shape)}; {remedy}"
            )
    return np.stack(images)


class Batches:
    """The batches of one epoch, made by `Reader.batches`.

    Each loop over it starts at the first batch, except the next after `load_state_dict`.
    """

    def __init__(
        self, records: Records, schedule: Schedule, transform: Transform | None, workers: int | None
    ) -> None:
        if transform is not None and type(transform).__call__ is not Transform.__call__:
            raise TypeError("transform must be a caffedb.Transform; apply others to each batch")
        self._records, self._schedule, self._transform = records, schedule, transform
        if workers is None:
            # On batches that fit the cache, threads lose more than they gain.
            is_large = schedule.batch_size > records.records_in(_LARGE_BATCH_BYTES)
            is_slow = records.is_encoded or (transform is not None and is_large)
            self._threads = min(usable_cores(), _MOST_THREADS) if is_slow else 0
        else:
            self._threads = check_whole("workers", workers)
        self._slots = schedule.slots(len(records))
        self._step = self._resume_at = 0

    def __len__(self) -> int:
        """The whole epoch's batches, also after `load_state_dict`."""
        return -(-len(self._slots) // self._schedule.batch_size)

    def __iter__(self) -> Generator[Batch, None, None]:
        self._step, self._resume_at = self._resume_at, 0
        return self._counted(self._step)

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
            "database": self._records.fingerprint,
            "transform": self._transform and digest_of(self._transform._description),
            **asdict(self._schedule),
        }

    def _counted(self, start: int) -> Generator[Batch, None, None]:
        with closing(self._from(start)) as batches:
            for step, batch in enumerate(batches, start + 1):
                self._step = step
                yield batch

    def _from(self, start: int) -> Generator[Batch, None, None]:
        keep_freed_memory()
        size = self._schedule.batch_size
        slots = self._slots[start * size :]
        positions = self._schedule.positions(len(self._records), slots)
        orders = self._orders(positions, slots)
        if self._threads:
            yield from ordered_map(self._load, orders, self._threads)
        else:
            yield from map(self._finish, orders, self._records.blocks(positions, size))

    def _orders(self, positions: Indices, slots: range) -> Iterator[_Order]:
        size = self._schedule.batch_size
        step = size * max(1, _DRAWN_AT_ONCE // size)
        for first in range(0, len(slots), step):
            chosen = positions[first : first + step]
            draws = np.empty((len(chosen), 0))
            if self._transform is not None:
                draws = self._schedule.draws(slots[first : first + step], DRAWS)
            for row in range(0, len(chosen), size):
                yield _Order(chosen[row : row + size], draws[row : row + size])

    def _load(self, order: _Order) -> Batch:
        [block] = self._records.blocks(order.positions, len(order.positions))
        return self._finish(order, block)

    def _finish(self, order: _Order, block: tuple[Images, Indices]) -> Batch:
        images, labels = block
        if self._transform is not None:
            images = self._transformed(self._transform, images, order)
        return Batch(stack(self._records, order.positions, images), labels)

    def _transformed(self, transform: Transform, images: Images, order: _Order) -> Images:
        def apply(row: int, block: Array) -> Array:
            try:
                return transform._apply(block, order.draws[row : row + len(block)])
            except DataError as error:
                raise DataError(f"{self._records.place(order.positions[row])}: {error}") from None

        if not isinstance(images, list):
            return apply(0, images)
        if all(image.shape == images[0].shape for image in images):
            return apply(0, np.stack(images))
        return [apply(row, image[None])[0] for row, image in enumerate(images)]
