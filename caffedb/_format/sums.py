"""Keep running sums of images, which can be made in pieces and merged."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, groupby, islice, product
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._util.imports import require
from caffedb._util.wording import option, shape_text
from caffedb.errors import DataError, Error

# The sum of this many bytes fits in uint16, and that of their squares is exact in float32.
_EXACT_ROWS = 256
_EXACT_SQUARES = 1 << 16  # The sum of this many squares of bytes fits in uint32.
_VALUES_IN_CACHE = 1 << 18
_MOST_ACCUMULATED = 1 << 19  # OpenCV's totals take eight bytes for each value.


@dataclass(frozen=True)
class Moments:
    """These are each channel's mean of `count` values, and their summed squared deviations."""

    count: int
    mean: Array
    squares: Array

    def merged(self, other: "Moments") -> "Moments":
        # Chan's update, which stays accurate where the spread is tiny beside the mean.
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        squares = self.squares + other.squares + gap * gap * (self.count * share)
        return Moments(count, self.mean + gap * share, squares)


class Sums:
    """Accumulate the sum image, which needs records of one shape, and the moments, which do not.

    float64 holds the sum of bytes exactly up to 35 trillion images.
    """

    def __init__(self, *, image: bool, moments: bool = False) -> None:
        self._wants_image, self._wants_moments = image, moments
        self.count = 0
        self.moments: Moments | None = None
        self._total: Array | None = None
        self._first: tuple[Shape, str] | None = None

    def mean(self) -> Array:
        assert self._total is not None
        # Dividing, not multiplying by the reciprocal, gives Caffe's bits.
        mean = np.empty(self._total.shape, np.float32)
        np.divide(self._total, self.count, out=mean)
        return mean

    def add_block(self, images: Array, name: Callable[[int], str]) -> None:
        """Add NCHW images, which suits small ones. `name(i)` names these sums' image `i`."""
        self._check_shape(images.shape[1:], name(self.count))
        if images.dtype == np.uint8:
            total = _sum_bytes(images)
        else:
            self._check_finite(images, name)
            total = np.add.reduce(images, dtype=np.float64)
        moments = _block_moments(images, total) if self._wants_moments else None
        self._include(len(images), total, moments)

    def add_each(self, images: Iterable[Array], name: Callable[[int], str]) -> None:
        """Add CHW images of any size and strides where they lie, keeping none of them."""
        for (shape, dtype), alike in groupby(images, lambda image: (image.shape, image.dtype)):
            self._check_shape(shape, name(self.count))
            if dtype != np.uint8:
                for image in alike:
                    self._check_finite(image[None], name)
                    self._include(1, image, _float_moments(image) if self._wants_moments else None)
            elif self._wants_image:
                self._add_bytes(alike, name)
            else:
                for moments in map(_byte_moments, alike):
                    self._include(1, None, moments)

    def add_totals(
        self, count: int, total: Array, squares: Array, name: Callable[[int], str]
    ) -> None:
        """Add images of bytes, given their sum and the sum of each channel's squares."""
        self._check_shape(total.shape, name(self.count))
        moments = _from_total(count, total, squares) if self._wants_moments else None
        self._include(count, total, moments)

    def merge(self, later: "Sums") -> None:
        if later._first is not None:
            self._check_shape(*later._first)
            self._include(later.count, later._total, later.moments)

    def _add_bytes(self, images: Iterator[Array], name: Callable[[int], str]) -> None:
        for first in images:
            group = chain([first], islice(images, _EXACT_ROWS - 1))
            if self._wants_moments and first.size <= _MOST_ACCUMULATED and _opencv():
                totals = _sum_with_opencv(group, first.shape)
            else:
                totals = _sum_with_numpy(group, first.shape, with_squares=self._wants_moments)
            self.add_totals(*totals, name)

    def _check_finite(self, images: Array, name: Callable[[int], str]) -> None:
        is_finite = np.isfinite(images)
        if not is_finite.all():
            faulty = self.count + int(is_finite.all(axis=(1, 2, 3)).argmin())
            raise DataError(f"{name(faulty)}: a value is NaN or infinite, so there is no mean")

    def _include(self, count: int, total: Array | None, moments: Moments | None) -> None:
        self.count += count
        if self._wants_image and total is not None:
            if self._total is None:
                self._total = np.zeros(total.shape)
            self._total += total
        if moments is not None:
            self.moments = moments if self.moments is None else self.moments.merged(moments)

    def _check_shape(self, shape: Shape, name: str) -> None:
        if self._first is None:
            self._first = shape, name
        expected, first_name = self._first
        if shape[0] != expected[0]:
            need = "number of channels"
            remedy = f"read encoded records with {option('decode', 'color')}"
        elif shape != expected and self._wants_image:
            need = "shape"
            remedy = (
                "resize them with `caffedb copy --height H --width W`, or get only the channel "
                "means, from channel_stats or from `caffedb mean` without OUT"
            )
        else:
            return
        raise DataError(
            f"{name} is {shape_text(shape)}, but {first_name} is {shape_text(expected)}, "
            f"and a mean needs one {need}; {remedy}"
        )


def _sum_with_numpy(
    images: Iterable[Array], shape: Shape, *, with_squares: bool
) -> tuple[int, Array, Array]:
    """Return the count, the sum and each channel's squares of up to `_EXACT_ROWS` uint8 images."""
    count, total, squares = 0, np.zeros(shape, np.uint16), np.zeros(shape[0])
    for image in images:
        count += 1
        for where in _pieces(shape):
            piece = image[where].astype(np.uint16, order="C")
            total[where] += piece
            if with_squares:
                piece *= piece
                squares[where[0]] += _narrow_sums(piece)
    return count, total, squares


def _sum_with_opencv(images: Iterable[Array], shape: Shape) -> tuple[int, Array, Array]:
    """Return exactly what `_sum_with_numpy` does, in half the passes."""
    count, (total, squares) = 0, np.zeros((2, shape[0] * shape[1], shape[2]), np.float32)
    for image in images:
        count, rows = count + 1, np.ascontiguousarray(image).reshape(total.shape)
        _opencv().accumulate(rows, total)
        _opencv().accumulateSquare(rows, squares)
    return count, total.reshape(shape), _channel_sums(squares.reshape(shape))


@cache
def _opencv() -> Any:
    with suppress(Error):
        return require("cv2")
    return None


def _from_sums(count: int, sums: Array, squares: Array) -> Moments:
    """Return the moments of bytes, whose sums and sums of squares are exact."""
    mean = sums / count
    return Moments(count, mean, np.maximum(squares - sums * mean, 0))


def _from_total(images: int, total: Array, squares: Array) -> Moments:
    return _from_sums(images * total[0].size, _channel_sums(total), squares)


def _channel_sums(image: Array) -> Array:
    sums: Array = image.sum(axis=(1, 2), dtype=np.float64)
    return sums


def _narrow_sums(piece: Array) -> Array:
    sums: Array = np.add.reduce(piece, axis=(1, 2), dtype=np.uint32)
    return sums


def _byte_moments(image: Array) -> Moments:
    sums, squares = np.zeros((2, len(image)))
    for where in _pieces(image.shape):
        piece = image[where].astype(np.uint16, order="C")
        sums[where[0]] += _narrow_sums(piece)
        piece *= piece
        squares[where[0]] += _narrow_sums(piece)
    return _from_sums(image[0].size, sums, squares)


def _float_moments(image: Array) -> Moments:
    mean, squares = _channel_sums(image) / image[0].size, np.zeros(len(image))
    for where in _pieces(image.shape):
        deviations = image[where] - mean[where[0], None, None]
        squares[where[0]] += np.einsum("chw,chw->c", deviations, deviations)
    return Moments(image[0].size, mean, squares)


@lru_cache(maxsize=64)
def _pieces(shape: Shape) -> list[tuple[slice, ...]]:
    """Cut an image into parts that fit in the cache, of up to `_EXACT_SQUARES` values a channel."""
    columns = min(shape[2], _EXACT_SQUARES)
    rows = min(shape[1], _EXACT_SQUARES // columns)
    steps = _VALUES_IN_CACHE // (rows * columns), rows, columns
    cuts = (
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return list(product(*cuts))


def _block_moments(rows: Array, total: Array) -> Moments:
    channels = rows.shape[1]
    if rows.dtype != np.uint8:
        count = rows.size // channels
        mean = _channel_sums(total) / count
        deviations = rows.reshape(len(rows), channels, -1) - mean[:, None]
        return Moments(count, mean, np.einsum("ncp,ncp->c", deviations, deviations))
    by_pixel = np.zeros(total.size)
    for group in (group for groups in _exact_groups(rows) for group in groups):
        step = _VALUES_IN_CACHE // len(group)
        for first in range(0, total.size, step):
            floats = group[:, first : first + step].astype(np.float32)
            by_pixel[first : first + step] += np.einsum("np,np->p", floats, floats)
    return _from_total(len(rows), total, by_pixel.reshape(channels, -1).sum(axis=1))


def _sum_bytes(rows: Array) -> Array:
    # Narrow sums are several times faster than summing straight into float64.
    narrow = [np.add.reduce(groups, axis=1, dtype=np.uint16) for groups in _exact_groups(rows)]
    sums = np.concatenate(narrow)
    total: Array = sums[0] if len(sums) == 1 else sums.sum(axis=0, dtype=np.uint32)
    return total.reshape(rows.shape[1:])


def _exact_groups(rows: Array) -> list[Array]:
    """Return the flattened images in groups of `_EXACT_ROWS`, and then the rest as one group."""
    flat = rows.reshape(len(rows), -1)
    whole = len(flat) - len(flat) % _EXACT_ROWS
    groups = [flat[:whole].reshape(-1, _EXACT_ROWS, flat.shape[1]), flat[None, whole:]]
    return [group for group in groups if group.size]
