"""What image each row of an array is."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffedb._format.arrays import (
    Array,
    Rows,
    Shape,
    as_nchw,
    check_record_shape,
    evident_layout,
    stand_in,
)
from caffedb._util.options import check_whole
from caffedb._util.wording import counted, shape_text, warn
from caffedb.errors import DataError, UsageError


class Arrangement(NamedTuple):
    shape: Shape
    """CHW, whatever the layout."""
    layout: str

    @property
    def row_shape(self) -> Shape:
        return self.shape if self.layout == "chw" else (*self.shape[1:], self.shape[0])

    def nchw(self, rows: Array) -> Array:
        images = rows.reshape(len(rows), *self.row_shape)
        return images if self.layout == "chw" else np.moveaxis(images, -1, 1)


def check_shape(shape: str | Sequence[int] | None) -> Shape | None:
    if shape is None:
        return None
    sizes: Sequence[int] = ()
    if not isinstance(shape, str):
        sizes = shape if np.iterable(shape) and not isinstance(shape, bytes | set) else ()
    elif match := re.fullmatch(r"(\d{1,12})x(\d{1,12})x(\d{1,12})", shape.lower()):
        sizes = [int(size) for size in match.groups()]
    if len(sizes := tuple(sizes)) != 3:
        raise UsageError(
            f"--shape must be channels, height and width, such as 3x32x32 or 128x1x1, not {shape!r}"
        )
    return tuple(check_whole("each size in --shape", size, least=1) for size in sizes)


def arrangement_of(images: Rows, shape: Shape | None, layout: str | None) -> Arrangement:
    """It looks only at the array's shape and type, so nothing is read."""
    whole, row = shape_text(images.shape), images.shape[1:]
    if not 0 < len(images.shape) <= 4:
        raise DataError(f"images must be NCHW, NHWC, NHW or flat rows, but these are {whole}")
    if shape is None and len(row) < 2:
        raise DataError(
            f"it is {whole}, so each row is {counted(math.prod(row), 'value')} without a height or "
            f"a width; {_shapes_for(math.prod(row))}"
        )
    if shape is None:
        layout = (layout or evident_layout(row)) if len(row) == 3 else "chw"
        array = stand_in(images)
        array = as_nchw(array if layout == "chw" else np.moveaxis(array, -1, 1))
        return Arrangement(array.shape[1:], layout)

    found = Arrangement(shape, layout or "chw")
    if math.prod(row) != math.prod(shape):
        raise DataError(
            f"it is {whole}, so each row is {counted(math.prod(row), 'value')}, but --shape "
            f"{shape_text(shape)} needs {math.prod(shape):,}; {_shapes_for(math.prod(row))}"
        )
    # To reshape what has a height and a width already would scramble its pixels.
    if len(_long_axes(row)) > 1 and _long_axes(row) != _long_axes(found.row_shape):
        raise DataError(
            f"its rows are not flat but {shape_text(row)}, which is not --shape "
            f"{shape_text(shape)} in the layout {found.layout}; leave --shape out"
        )
    if len(_long_axes(row)) == 1 < shape[1] and shape[0] > 4 and shape[2] in (1, 3, 4):
        warn(
            f"--shape {shape_text(shape)} means {shape[0]:,} channels; for images with their "
            f"channels last, give --shape {shape_text((shape[2], *shape[:2]))} --layout hwc"
        )
    check_record_shape(shape, is_float=images.dtype != np.uint8)
    return found


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _shapes_for(size: int) -> str:
    if not size:
        return "save it again with its values"
    advice = f"reshape it with --shape {size}x1x1 for features, or"
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if side > 1 and channels * side * side == size:
            last = " (and --layout hwc if their channels are last)" if channels > 1 else ""
            return f"{advice} --shape {channels}x{side}x{side} for flattened images{last}"
    return f"{advice} the CxHxW of flattened images"
