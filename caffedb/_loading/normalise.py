"""A transform's mean, and its scale or std. Each way of applying them gives the same bits."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffedb._format.arrays import Array, Shape
from caffedb._image.layout import (
    as_planes,
    as_rows,
    copy_into,
    is_interleaved,
    padded,
)
from caffedb._image.move import Plan
from caffedb._image.opencv import opencv
from caffedb._loading.plan import Geometry
from caffedb._util.wording import shape_text, warn
from caffedb.errors import DataError

_FLOAT = np.dtype(np.float32)
_PIECE_VALUES = 1 << 20
_WINDOW_VALUES = 1 << 20
_LONG_RUN = 1 << 14
_SHORT_PLANE = 1 << 12
"""Half of NumPy's buffer, through which it copies a value that is broadcast over so few."""
_UNITS_WARNING = (
    "the mean and std look like those for pixels from 0 to 1, but these images are uint8, from 0 "
    "to 255; multiply the mean and the std by 255"
)


class Normaliser:
    """The mean is CHW, and the others are C x 1 x 1. One value may stand for all channels."""

    def __init__(
        self, mean: Array, scale: Array | None, std: Array | None, geometry: Geometry
    ) -> None:
        self._mean, self._scale, self._std = mean, scale, std
        steps = (np.subtract, mean), (np.multiply, scale), (np.divide, std)
        self._steps = [(operation, values) for operation, values in steps if values is not None]
        self._runs: dict[np.ufunc, tuple[object, Array]] = {}
        """The latest for each step, with the layout that it suits."""
        self._windows: dict[Shape, Array | None] = {}
        self._geometry = geometry
        self._has_a_mean_image = mean.shape[1:] != (1, 1)
        self._shapes_that_fit: set[Shape] = set()
        top, spread = mean.max(), 1 if std is None else std.max()
        is_for_fractions = 0 <= top < 1 and spread <= 1 and (top > 0 or spread < 1)
        self._warnings_to_give = [_UNITS_WARNING] if is_for_fractions else []

    def check(self, shape: Shape) -> None:
        """That the settings fit an image of this shape."""
        essence = shape if self._has_a_mean_image else shape[:1]
        if essence in self._shapes_that_fit:
            return
        for name, values in (("mean", self._mean), ("scale", self._scale), ("std", self._std)):
            if values is not None and values.shape not in (shape, (shape[0], 1, 1), (1, 1, 1)):
                raise DataError(
                    f"the {name} is {shape_text(values.shape)}, but the image is "
                    f"{shape_text(shape)}; give one value for each channel"
                    + (", or a mean image of the size before cropping" if name == "mean" else "")
                )
        self._shapes_that_fit.add(essence)

    def check_units(self, images: Iterable[Array]) -> None:
        if self._warnings_to_give and any(
            own.dtype == np.uint8 and own.max() > 1 for own in images
        ):
            with suppress(IndexError):  # Another thread has just given it.
                warn(self._warnings_to_give.pop())

    def write(self, out: Array, pixels: Array, plan: Plan | None = None) -> None:
        """Both are NCHW, and they may be the same. One channel of `pixels` may stand for all.

        plan: what was done to the images, which a mean image has to follow.
        """
        if out.dtype != _FLOAT and pixels.dtype == np.uint8 and not self._has_a_mean_image:
            self._look_up(out, pixels)
            return
        if pixels is out:
            self._compute(out, plan)
            return
        # Each piece stays in the cache from one step to the next.
        step = max(1, _PIECE_VALUES // out[0].size)
        for rows in (slice(first, first + step) for first in range(0, len(out), step)):
            floats = out[rows] if out.dtype == _FLOAT else np.empty(out[rows].shape, _FLOAT)
            copy_into(floats, pixels[rows])
            self._compute(floats, plan and plan[rows])
            if out.dtype != _FLOAT:
                _narrow(out[rows], floats)

    def _compute(self, out: Array, plan: Plan | None) -> None:
        for operation, values in self._steps:
            if plan and values is self._mean and self._has_a_mean_image:
                self._subtract_moved_means(out, plan)
            else:
                self._apply(operation, values, out)

    def _apply(self, operation: np.ufunc, values: Array, out: Array) -> None:
        interleaved, plane = not out.flags.c_contiguous, out.shape[2] * out.shape[3]
        is_for_planes = values.shape[1:] == (1, 1) and not interleaved
        if values.size == 1 or (is_for_planes and (plane > _SHORT_PLANE or out.size < _LONG_RUN)):
            operation(out, values, out=out)
            return
        # NumPy is slow to broadcast over short stretches, so it gets a long run of copies.
        repeats = plane if is_for_planes else 1
        known = self._runs.get(operation)
        if known is None or known[0] != (interleaved, repeats):
            once = (values.transpose(1, 2, 0) if interleaved else values).repeat(repeats)
            known = (interleaved, repeats), np.tile(once, -(-_LONG_RUN // len(once)))
            self._runs[operation] = known
        run, flat = known[1], (out.transpose(0, 2, 3, 1) if interleaved else out).reshape(-1)
        rows, rest = np.split(flat, [len(flat) - len(flat) % len(run)])
        operation(rows := rows.reshape(-1, len(run)), run, out=rows)
        operation(rest, run[: len(rest)], out=rest)

    def _subtract_moved_means(self, out: Array, plan: Plan) -> None:
        """From each image, the part of the mean image that lies under its crop."""
        both, (height, width) = self._plain_and_mirrored, out.shape[2:]
        tops, lefts = plan.boxes[:, :2].T + plan.padding
        corners = (
            plan.mirrors.astype(np.intp),
            tops,
            np.where(plan.mirrors, both.shape[3] - width - lefts, lefts),
        )
        if (every := self._every_window(height, width)) is not None:
            out -= every[corners]
            return
        for image, which, top, left in zip(out, *(own.tolist() for own in corners), strict=True):
            image -= both[which, :, top : top + height, left : left + width]

    def _every_window(self, height: int, width: int) -> Array | None:
        """By the mirror, the top and the left, if that is small. A whole one is quick to copy."""
        if (height, width) not in self._windows:
            both = self._plain_and_mirrored
            every = sliding_window_view(both, (height, width), (2, 3)).transpose(0, 2, 3, 1, 4, 5)
            self._windows[height, width] = every.copy() if every.size <= _WINDOW_VALUES else None
        return self._windows[height, width]

    @cached_property
    def _plain_and_mirrored(self) -> Array:
        """The mean of padded images has their black border."""
        mean = padded(self._mean, self._geometry.padding)
        return np.array([mean, mean[:, :, ::-1]])

    def _look_up(self, out: Array, pixels: Array) -> None:
        """NumPy takes ten times as long to round to float16 as to compute in float32."""
        tables, out = self._tables, out.view(np.uint16)
        if self._geometry.scales and is_interleaved(out) and is_interleaved(pixels):
            opencv().LUT(as_rows(pixels), tables.T[None].copy(), as_rows(out))
            return
        planes = as_planes(pixels)
        for channel, place in enumerate(as_planes(out)):
            plane, table = planes[channel % len(planes)], tables[channel % len(tables)]
            if self._geometry.scales and out.flags.c_contiguous:  # Scaling has loaded OpenCV.
                opencv().LUT(plane, table, place)
            else:
                place[...] = table[plane]

    @cached_property
    def _tables(self) -> Array:
        """The bits of the float16 that each byte becomes, for each channel or for all."""
        count = max(len(values) for _, values in self._steps)
        tables = np.empty((1, count, 1, 256), np.float16)
        self.write(tables, np.arange(256, dtype=_FLOAT).reshape(1, 1, 1, -1))
        return tables.reshape(count, 256).view(np.uint16)


def _narrow(out: Array, floats: Array) -> None:
    try:
        with np.errstate(over="raise"):
            copy_into(out, floats)
    except FloatingPointError:
        raise DataError(
            "a normalised value can be beyond 65,504, which is the most that float16 holds; give "
            'a smaller scale or a larger std, or leave out dtype="float16"'
        ) from None
