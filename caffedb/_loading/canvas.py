"""Where the images of one batch are put."""

import os
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._image.layout import Allocator, empty
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

Images = Array | list[Array]
"""NCHW, or a CHW array for each record where they may differ."""


class Canvas:
    """Threads may fill different rows at the same time.

    With an allocator, the first images to arrive decide the shape of one array for all. Images
    that do not fit it get arrays of their own, as all do without an allocator.
    """

    def __init__(self, count: int, allocate: Allocator | None, channels_last: bool) -> None:
        self._count, self._allocate, self._channels_last = count, allocate, channels_last
        self._whole: Array | None = None
        self._locks: dict[int, Lock] = {}
        """By process, since a fork may copy one while it is held."""
        self._parts: dict[int, Array] = {}
        """Each by its first row."""

    def place(self, rows: range, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """For the images of these rows, which have this shape each."""
        if self._allocate and self._whole is None:
            # Threads that arrive together would otherwise each take the memory of a batch.
            with self._locks.setdefault(os.getpid(), Lock()):
                if self._whole is None:
                    size = (self._count, *shape)
                    self._whole = empty(size, dtype, self._channels_last, self._allocate)
        whole = self._whole
        if whole is not None and (whole.shape[1:], whole.dtype) == (shape, dtype):
            return whole[rows.start : rows.stop]
        part = self._parts[rows.start] = empty((len(rows), *shape), dtype, self._channels_last)
        return part

    def adopt(self, images: Array) -> None:
        """All the images, in an array that nothing else uses."""
        self._whole = images

    def take(self, rows: Sequence[int]) -> Images:
        """It lets go of them, as a thread may hold on to its finished task for a while."""
        whole, parts, self._whole, self._parts = self._whole, self._parts, None, {}
        if whole is not None and not parts and len(rows) == self._count:
            return whole
        images = {} if whole is None else dict(enumerate(whole))
        for first, part in parts.items():
            images.update(enumerate(part, first))
        return [images[row] for row in rows]

    def take_stacked(self, rows: Sequence[int], place: Callable[[int], str]) -> Array:
        images = self.take(rows)
        if not isinstance(images, list):
            return images
        first = images[0]
        for row, image in zip(rows, images, strict=True):
            if image.shape != first.shape:
                remedy = (
                    "crop them with Transform(crop_size=...), or build with --height and --width"
                    if len(image) == len(first)
                    else 'use Transform(channel_order="rgb"), or Reader(decode="color")'
                )
                raise DataError(
                    f"records of different shapes cannot be batched: {place(rows[0])} is "
                    f"{shape_text(first.shape)}, and {place(row)} is "
                    f"{shape_text(image.shape)}; {remedy}"
                )
        dtype = np.result_type(*{image.dtype for image in images})  # Bytes among floats are floats.
        return np.stack(images, out=empty((len(rows), *first.shape), dtype, self._channels_last))
