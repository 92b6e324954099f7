"""One epoch's batches."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._loading.order import as_indices
from caffedb._messages import shape_text
from caffedb.errors import DataError

Images = Array | list[Array]
"""NCHW if the records were read as one block, else a CHW array for each."""


class Batch(NamedTuple):
    images: Array
    """NCHW."""
    labels: Indices


class Records(Protocol):
    def __len__(self) -> int: ...

    def blocks(self, positions: Indices, size: int) -> Iterator[tuple[Images, Indices]]: ...

    def place(self, position: int) -> str: ...


def stack(records: Records, positions: Indices, images: Images) -> Array:
    if not isinstance(images, list):
        return images
    for position, image in zip(positions, images, strict=True):
        if image.shape != images[0].shape:
            raise DataError(
                f"records of different shapes cannot be batched: {records.place(positions[0])} is "
                f"{shape_text(images[0].shape)}, and {records.place(position)} is "
                f"{shape_text(image.shape)}"
            )
    return np.stack(images)


class Batches:
    """The batches of one epoch, made by `Reader.batches`."""

    def __init__(self, records: Records, batch_size: int, drop_last: bool) -> None:
        self._records, self._size = records, batch_size
        self._count = len(records) - (len(records) % batch_size if drop_last else 0)

    def __len__(self) -> int:
        return -(-self._count // self._size)

    def __iter__(self) -> Iterator[Batch]:
        positions = as_indices(range(self._count))
        for step, (images, labels) in enumerate(self._records.blocks(positions, self._size)):
            chosen = positions[step * self._size :][: self._size]
            yield Batch(stack(self._records, chosen, images), labels)
