"""These compiled loops cut, pad, mirror, scale and normalise images in one pass, or sum them.

Nothing checks an index. So `_size_of` makes sure that an image lies in its buffer, and whatever a
plan says is then clamped to that size. Indices are unsigned, because Numba would test a signed one
for being negative, and that keeps a loop from being vectorised.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._image.move import Plan, Run
from caffedb._util.compiling import Kernel, helper, inlined
from caffedb.errors import DataError

index, single = np.uint64, np.float32

_NEAREST, _BILINEAR, _BICUBIC = 0, 1, 2
"""Each is its filter's radius, in pixels."""
_FILTERS = {"nearest": _NEAREST, "bilinear": _BILINEAR, "bicubic": _BICUBIC}
_UNCHANGED = np.array([[0], [1], [1]], np.float32)
_NO_MEAN = np.empty((0, 0, 0), np.float32)


class Output(NamedTuple):
    """The output is the images that a kernel writes, which all have one shape."""

    values: Array
    """A flat array of uint8, of float32, or of uint16 for the bits of float16."""
    channels: int
    height: int
    width: int
    interleaved: bool


def move(
    run: Run,
    plan: Plan,
    out: Array,
    interpolation: str = "bilinear",
    terms: Array = _UNCHANGED,
    mean_image: Array | None = None,
    fill: int = 0,
) -> None:
    """Write a run to an NCHW array as its plan says. One channel may stand for all.

    out: contiguous, either as it is or as NHWC.
    terms: rows of the mean, the scale and the std, for each channel or for all.
    mean_image: is subtracted from each image before that is cut.
    fill: what the padding holds.
    """
    interleaved = not out.flags.c_contiguous
    flat = np.frombuffer(out.transpose(0, 2, 3, 1) if interleaved else out, _bits(out.dtype))
    count, channels, height, width = out.shape
    output = Output(flat, channels, height, width, interleaved)
    if not len(run.starts) == len(run.sizes) == len(plan.boxes) == len(plan.mirrors) == count:
        raise ValueError("a run, its plan and its results differ in length")
    if terms.shape != (3, channels):
        terms = terms.reshape(3, 1).repeat(channels, axis=1)
    run.values.flags.writeable = False  # Writable ones would need a kernel of their own.
    version, common = (run.values.dtype, out.dtype), (run, output, terms, single(fill))
    if plan.scales:
        boxes, radius = np.ascontiguousarray(plan.boxes, np.float64), _FILTERS[interpolation]
        fits = _scale(version, *common, boxes, plan.mirrors, radius, plan.cuts_first)
    else:
        mean = _NO_MEAN if mean_image is None else mean_image
        fits = _cut(version, *common, plan.boxes, plan.mirrors, mean)
    if not fits:
        raise DataError(
            "a normalised value can be beyond 65,504, which is the most that float16 holds; give "
            'a smaller scale or a larger std, or leave out dtype="float16"'
        )


def _bits(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """Return the type in which a kernel writes such values, since Numba has no float16."""
    return np.dtype(np.uint16) if dtype.itemsize == 2 else dtype


# Cutting.


@Kernel
def _cut(
    run: Run, out: Output, terms: Array, fill: float, boxes: Indices, mirrors: Array, mean: Array
) -> bool:
    """Take boxes of whole pixels, as Caffe does. Return whether all values fit their type."""
    plane, fits = out.height * out.width, True
    out_channel, out_row, out_step = _steps(out.interleaved, out.channels, out.height, out.width)
    for number in range(len(run.starts)):
        height, width = _size_of(run, number, out)
        if len(mean) and mean.shape != (out.channels, height, width):
            raise ValueError("the mean image does not fit")
        channel_step, row_step, step = _steps(run.interleaved, run.channels, height, width)
        # The part of the box that lies on the image, and the column where its left edge goes.
        top, left = boxes[number, 0], boxes[number, 1]
        rows = range(max(top, 0), min(top + out.height, height))
        first, count = max(left, 0), min(left + out.width, width) - max(left, 0)
        column = out.width - 1 - (first - left) if mirrors[number] else first - left
        ahead = -out_step if mirrors[number] else out_step
        for channel in range(out.channels):
            channel_terms = terms[0, channel], terms[1, channel], terms[2, channel]
            corner = number * out.channels * plane + channel * out_channel
            if count < out.width or len(rows) < out.height:
                for place in range(plane):
                    fits &= _put(out, corner + place * out_step, fill, channel_terms)
            start = run.starts[number] + _source_of(run, channel) * channel_step + first * step
            for y in rows:
                source, under = start + y * row_step, (channel * height + y) * width + first
                place = corner + (y - top) * out_row + column * out_step
                row = run, source, mean, under, out, place, count, channel_terms
                # With steps that it knows, the compiler vectorises the usual cases.
                if (step, ahead) == (1, 1):
                    fits &= _cut_row(row, 1, 1)
                elif (step, ahead) == (1, -1):
                    fits &= _cut_row(row, 1, -1)
                elif (step, ahead) == (3, 1):
                    fits &= _cut_row(row, 3, 1)
                elif (step, ahead) == (3, -1):
                    fits &= _cut_row(row, 3, -1)
                else:
                    fits &= _cut_row(row, step, ahead)
    return fits


@inlined
def _cut_row(row: tuple[Any, ...], step: int, ahead: int) -> bool:
    run, source, mean, under, out, place, count, terms = row
    fits = True
    for x in range(count):
        value = single(run.values[index(source + x * step)])
        if len(mean):
            value -= mean.flat[index(under + x)]
        fits &= _put(out, place + x * ahead, value, terms)
    return fits


# Scaling.


@Kernel
def _scale(
    run: Run,
    out: Output,
    terms: Array,
    fill: float,
    boxes: Array,
    mirrors: Array,
    radius: int,
    cuts_first: bool,
) -> bool:
    """Scale boxes as Pillow does: across, and then down. Return whether all values fit their type.

    Blending whole rows is quick and blending within a row is not. So the box is transposed for the
    first pass, and transposed back for the second.
    """
    terms, fits = _along_a_line(terms, out), True
    line_channel, _, line_step = _steps(out.interleaved, out.channels, 1, out.width)
    for number in range(len(run.starts)):
        height, width = _size_of(run, number, out)
        top, left, tall, wide = boxes[number]
        down = _taps(top, tall, out.height, height, radius, cuts_first)
        across = _taps(left, wide, out.width, width, radius, cuts_first)

        columns = _columns(run, number, height, width, down, across)
        length = columns.shape[1]
        line = np.empty(max(length, out.channels * out.width + 8), single)
        narrowed = np.empty(out.width * length, run.values.dtype)
        for x in range(out.width):
            _blend(columns, across, out.width - 1 - x if mirrors[number] else x, fill, line)
            for place in range(length):
                narrowed[index(x * length + place)] = _as_stored(line[index(place)], run.values)

        starts = np.empty(out.channels * out.width, np.int64)
        for channel in range(out.channels):
            first = _source_of(run, channel) * (length // run.channels)
            for x in range(out.width):
                starts[channel * line_channel + x * line_step] = x * length + first
        rows = _transposed(narrowed, starts, down.stop - down.start)
        for y in range(out.height):
            _blend(rows, down, y, fill, line)
            fits &= _store(line, run, terms, out, number, y)
    return fits


class Taps(NamedTuple):
    """Taps say which old pixels make each new one, along one axis."""

    start: int
    stop: int
    """The old pixels that any of them needs."""
    firsts: Indices
    counts: Indices
    weights: Array
    """Each new pixel has its first old one, how many there are, and a row of their weights."""


@helper
def _taps(start: float, span: float, count: int, side: int, radius: int, cuts_first: bool) -> Taps:
    """Return Pillow's weights for scaling a stretch of an image's `side` to `count` pixels."""
    low, high = (math.floor(start), math.ceil(start + span)) if cuts_first else (0, side)
    step = span / count
    spread = max(step, 1.0)  # A shrink widens the filter, which is what antialiases it.
    reach = radius * spread
    most = math.ceil(2 * reach) + 1
    firsts, counts = np.empty(count, np.int64), np.empty(count, np.int64)
    weights = np.empty((count, most), single)
    for new in range(count):
        centre, total = start + (new + 0.5) * step, 0.0
        first, stop = math.floor(centre - reach + 0.5), math.ceil(centre + reach - 0.5)
        if radius == _NEAREST:
            first, stop = math.floor(centre), math.floor(centre) + 1
        first, stop = max(first, low), min(stop, high, first + most)
        base = firsts[new] = min(max(first, 0), side - 1)
        counts[new] = max(min(stop, side) - max(first, 0), 0) if low <= centre < high else 0
        for old in range(first, stop):
            weight = _filter(abs(old + 0.5 - centre) * (1 / spread), radius)
            total += weight
            if 0 <= old < side:  # Padding counts too, but it is black.
                weights[index(new), index(old - base)] = weight
        for tap in range(counts[new]):
            weights[index(new), index(tap)] *= 1 / total
    return Taps(firsts[0], min(firsts[-1] + most, side), firsts, counts, weights)


@inlined
def _filter(distance: float, radius: int) -> float:
    if radius == _NEAREST:
        return 1.0
    if radius == _BILINEAR:
        return 1 - distance
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2


@helper
def _columns(run: Run, number: int, height: int, width: int, down: Taps, across: Taps) -> Array:
    """Return the part of an image that the taps need. Each row is a column of every channel."""
    channel_step, row_step, step = _steps(run.interleaved, run.channels, height, width)
    tall, wide = -(-(down.stop - down.start) // 8) * 8, across.stop - across.start
    planes = 1 if run.interleaved else run.channels
    starts = np.empty(planes * tall, np.int64)
    for plane in range(planes):
        corner = run.starts[number] + plane * channel_step + across.start * step
        for y in range(tall):
            starts[plane * tall + y] = corner + min(down.start + y, down.stop - 1) * row_step
    columns: Array = _transposed(run.values, starts, wide * step).reshape(wide, -1)
    return columns


@helper
def _transposed(values: Array, starts: Indices, count: int) -> Array:
    """Return the rows of `count` values at `starts` as columns, padded to a multiple of eight."""
    result = np.empty((count, -(-len(starts) // 8) * 8), values.dtype)
    words, packed, last = result.view(np.uint64), np.empty(count, np.uint64), len(starts) - 1
    for first in range(0, len(starts), 8):
        rows = (
            starts[first], starts[min(first + 1, last)],
            starts[min(first + 2, last)], starts[min(first + 3, last)],
            starts[min(first + 4, last)], starts[min(first + 5, last)],
            starts[min(first + 6, last)], starts[min(first + 7, last)],
        )  # fmt: skip
        if values.itemsize > 1:
            for x in range(count):
                for row in range(8):
                    result[index(x), index(first + row)] = values[index(rows[row] + x)]
            continue
        # Bytes move eight at a time, as one little-endian word.
        for x in range(count):
            word = np.uint64(0)
            for row in range(8):
                word |= np.uint64(values[index(rows[row] + x)]) << np.uint64(8 * row)
            packed[index(x)] = word
        for x in range(count):
            words[index(x), index(first // 8)] = packed[index(x)]
    return result


@inlined
def _blend(rows: Array, taps: Taps, new: int, fill: float, line: Array) -> None:
    """Put one new row in the line."""
    length, weights = index(rows.shape[1]), taps.weights[new]
    first, count = index(taps.firsts[new] - taps.start), index(taps.counts[new])
    if count == 0:
        for x in range(len(line)):
            line[x] = fill
        return
    # Two rows at a time take half the passes.
    if count % index(2):
        for x in range(length):
            line[x] = weights[0] * single(rows[first, x])
    else:
        one, two = weights[0], weights[1]
        for x in range(length):
            line[x] = one * single(rows[first, x]) + two * single(rows[first + index(1), x])
    for tap in range(index(2) - count % index(2), count, index(2)):
        row, one, two = first + tap, weights[tap], weights[tap + index(1)]
        for x in range(length):
            line[x] += one * single(rows[row, x]) + two * single(rows[row + index(1), x])


@inlined
def _as_stored(value: Any, like: Array) -> Any:
    """Round a value if the image has bytes, as Pillow does after each pass."""
    if isinstance(like[0], np.uint8):
        return min(max(np.int32(value + single(0.5)), np.int32(0)), np.int32(255))
    return value


# Summing.


def add_up(run: Run) -> tuple[Array, Array]:
    """Return the CHW sum of planar bytes of one size, and the sum of each channel's squares."""
    shape, step = (run.channels, *run.sizes[0].tolist()), -1 if run.flips else 1
    total, squares = np.zeros(shape, np.uint32), np.zeros(run.channels, np.int64)
    if run.starts.min() < 0 or run.starts.max() + total.size > len(run.values):
        raise ValueError("an image does not lie in its buffer")
    run.values.flags.writeable = False
    _add(None, run.values, run.starts, total.reshape(run.channels, -1), squares)
    return total[::step], squares[::step]


@Kernel
def _add(values: Array, starts: Indices, total: Array, squares: Array) -> None:
    """Add images to the total, four at a time so as to need a quarter of the passes over it."""
    whole, length = len(starts) - len(starts) % 4, index(total.shape[1])
    for channel in range(len(total)):
        planes = (starts + channel * total.shape[1]).astype(index)
        square_sum: Any = 0
        for first in range(0, whole, 4):
            i, j, k, m = planes[first : first + 4]
            for x in range(length):
                a, b, c, d = values[i + x], values[j + x], values[k + x], values[m + x]
                total[channel, x] += a + b + c + d
                square_sum += np.uint32(a * a + b * b + c * c + d * d)
        for i in planes[whole:]:
            for x in range(length):
                total[channel, x] += values[i + x]
                square_sum += np.uint32(values[i + x] * values[i + x])
        squares[channel] = square_sum


# What cutting and scaling share.


@inlined
def _size_of(run: Run, number: int, out: Output) -> tuple[int, int]:
    start, height, width = run.starts[number], run.sizes[number, 0], run.sizes[number, 1]
    room = (len(run.values) - start) // run.channels
    if start < 0 or min(height, width) < 1 or height > room // width:
        raise ValueError("an image does not lie in its buffer")
    if run.channels != 1 and run.channels != out.channels:
        raise ValueError("an image has other channels than its result")
    return height, width


@inlined
def _steps(interleaved: bool, channels: int, height: int, width: int) -> tuple[int, int, int]:
    """Return how far it is to the next channel, the next row and the next column."""
    return (1, width * channels, channels) if interleaved else (height * width, width, 1)


@inlined
def _source_of(run: Run, channel: int) -> int:
    source = min(channel, run.channels - 1)
    return run.channels - 1 - source if run.flips else source


@helper
def _along_a_line(terms: Array, out: Output) -> Array:
    """Return the mean, the scale and the std for each value of a line."""
    spread = np.empty((3, out.channels * out.width), single)
    for place in range(spread.shape[1]):
        channel = place % out.channels if out.interleaved else place // out.width
        for term in range(3):
            spread[term, place] = terms[term, channel]
    return spread


@inlined
def _store(line: Array, run: Run, terms: Array, out: Output, number: int, y: int) -> bool:
    """Normalise the line into a row of the output. Return whether its values fit their type."""
    planes = 1 if out.interleaved else out.channels
    length, fits = out.width * out.channels if out.interleaved else out.width, True
    for plane in range(planes):
        start = ((number * planes + plane) * out.height + y) * length
        for x in range(length):
            at = index(plane * length + x)
            fits &= _put(
                out,
                start + x,
                single(_as_stored(line[at], run.values)),
                (terms[0, at], terms[1, at], terms[2, at]),
            )
    return fits


@inlined
def _put(out: Output, place: int, value: Any, terms: tuple[Any, Any, Any]) -> bool:
    """Write one value, normalised in Caffe's order. Return whether it fits its type."""
    mean, scale, std = terms
    value = (value - mean) * scale / std
    if isinstance(out.values[0], np.uint16):
        out.values[index(place)] = _half(value)
        return not single(65520) <= abs(value) < np.inf
    out.values[index(place)] = value
    return True


@inlined
def _half(value: Any) -> Any:
    """Return the bits of the nearest float16."""
    bits: Any = single(value).view(np.int32)
    sign, size = bits >> 16 & 0x8000, bits & 0x7FFF_FFFF
    if size > 0x7F80_0000:
        return sign | 0x7E00  # NaN.
    if size < 0x3880_0000:  # Below 2 ** -14, it counts in steps of 2 ** -24.
        return sign | np.int32(np.rint(abs(value) * single(2**24)))
    return sign | min((size - 0x3800_0000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)
