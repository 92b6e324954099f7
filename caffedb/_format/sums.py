"""Running sums of images, which can be made in pieces and merged."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

# The sum of this many bytes fits in uint16, and that of their squares is exact in float32.
_EXACT_ROWS = 256
_FLOATS_IN_CACHE = 1 << 18


@dataclass(frozen=True)
class Moments:
    """For each channel: the mean of `count` values, and the sum of their squared deviations."""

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
    """The sum image, which needs records of one shape, and the moments, which do not.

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
        return (self._total / self.count).astype(np.float32)

    def add(self, images: Array | list[Array], name: Callable[[int], str]) -> None:
        """Add NCHW images or a list of CHW ones. `name(i)` names these sums' image `i`."""
        for rows in [image[None] for image in images] if isinstance(images, list) else [images]:
            if self._first is None or self._first[0] != rows.shape[1:]:
                self._admit(rows.shape[1:], name(self.count))
            if rows.dtype == np.uint8:
                total = _sum_bytes(rows)
            elif np.isfinite(rows).all():
                total = np.add.reduce(rows, dtype=np.float64)
            else:
                faulty = self.count + int(np.isfinite(rows).all(axis=(1, 2, 3)).argmin())
                raise DataError(f"{name(faulty)}: a value is NaN or infinite, so there is no mean")
            self._include(len(rows), total, _moments(rows, total) if self._wants_moments else None)

    def merge(self, later: "Sums") -> None:
        if later._first is not None:
            self._admit(*later._first)
            self._include(later.count, later._total, later.moments)

    def _include(self, count: int, total: Array | None, moments: Moments | None) -> None:
        self.count += count
        if self._wants_image and total is not None:
            if self._total is None:
                self._total = np.zeros(total.shape)
            self._total += total
        if moments is not None:
            self.moments = moments if self.moments is None else self.moments.merged(moments)

    def _admit(self, shape: Shape, name: str) -> None:
        if self._first is None:
            self._first = shape, name
        expected, first_name = self._first
        if shape[0] != expected[0]:
            need, remedy = "number of channels", "for encoded records, use --decode color"
        elif shape != expected and self._wants_image:
            need, remedy = "shape", "build with --height and --width, or use channel means"
        else:
            return
        raise DataError(
            f"{name} is {shape_text(shape)}, but {first_name} is {shape_text(expected)}, "
            f"and a mean needs one {need}; {remedy}"
        )


def _moments(rows: Array, total: Array) -> Moments:
    channels = rows.shape[1]
    count = rows.size // channels
    sums = total.reshape(channels, -1).sum(axis=1, dtype=np.float64)
    mean = sums / count
    if rows.dtype != np.uint8:
        deviations = rows.reshape(len(rows), channels, -1) - mean[:, None]
        return Moments(count, mean, np.einsum("ncp,ncp->c", deviations, deviations))
    by_pixel = np.zeros(total.size)
    for group in (group for groups in _exact_groups(rows) for group in groups):
        step = _FLOATS_IN_CACHE // len(group)
        for first in range(0, total.size, step):
            floats = group[:, first : first + step].astype(np.float32)
            by_pixel[first : first + step] += np.einsum("np,np->p", floats, floats)
    squares = by_pixel.reshape(channels, -1).sum(axis=1)
    return Moments(count, mean, np.maximum(squares - sums * mean, 0))


def _sum_bytes(rows: Array) -> Array:
    # Narrow sums are several times faster than summing straight into float64.
    narrow = [np.add.reduce(groups, axis=1, dtype=np.uint16) for groups in _exact_groups(rows)]
    sums = np.concatenate(narrow)
    total: Array = sums[0] if len(sums) == 1 else sums.sum(axis=0, dtype=np.uint32)
    return total.reshape(rows.shape[1:])


def _exact_groups(rows: Array) -> list[Array]:
    """The flattened images in groups of `_EXACT_ROWS`, and then the rest as one group."""
    flat = rows.reshape(len(rows), -1)
    whole = len(flat) - len(flat) % _EXACT_ROWS
    groups = [flat[:whole].reshape(-1, _EXACT_ROWS, flat.shape[1]), flat[None, whole:]]
    return [group for group in groups if group.size]
