"""Validate the images, labels and .npy files that users hand over. Nothing is changed quietly."""

import io
import math
import mmap
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from caffedb._util.wording import option, shape_text, size_text
from caffedb.errors import DataError, Error

Array = NDArray[Any]
Indices = NDArray[np.int64]
Shape = tuple[int, ...]

CHANNEL_COUNTS = (1, 3, 4)
MAX_RECORD_BYTES = 1 << 30
NPY_MAGIC = b"\x93NUMPY"

_MOST_GRAY_RATIO = 4
_NOT_FINITE = "some values are NaN or infinite, and are stored so; a loss must leave them out"
_TOO_SMALL = "some values are too small for float32 and are stored as 0; scale them up"


class Rows(Protocol):
    """This is an array, or something on the disk that gives some of its rows as one."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice | Indices, /) -> Array: ...


def broadcast_zeros(rows: Rows) -> Array:
    """Return zeros of the same shape and type that take no memory, for checks of the shape."""
    return np.broadcast_to(np.zeros((), rows.dtype), rows.shape)


def as_indices(positions: range | list[int] | Indices) -> Indices:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step, dtype=np.int64)
    return np.asarray(positions, np.int64)


def payload_size(shape: Shape, *, is_float: bool) -> int:
    # Caffe does not pack float_data, so each float has a tag byte of its own.
    return math.prod(shape) * (5 if is_float else 1)


def check_record_shape(shape: Shape, *, is_float: bool = False) -> None:
    size = payload_size(shape, is_float=is_float)
    if not size:
        raise DataError(f"an image of {shape_text(shape)} has no pixels")
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"an image of {shape_text(shape)} makes a record of {size_text(size)}, "
            "above the limit of 1 GiB; resize or tile it"
        )


def as_numbers(values: ArrayLike, what: str, remedy: str = "") -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{what} must be an array of numbers of one shape ({error})") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{what} must hold real numbers, not {array.dtype.name}{remedy}")
    return array


def as_label_numbers(labels: ArrayLike) -> Array:
    return as_numbers(labels, "a label", "; give each class an int32, counting from 0")


def as_chw(image: ArrayLike, layout: str | None = "chw", *, expects_chw: bool = False) -> Array:
    """Return an image of two or three axes as CHW. The options are those of `layout_of`."""
    array = as_numbers(image, "an image")
    if array.ndim not in (2, 3):
        raise DataError(
            f"an image must be CHW or HW, but this is {shape_text(array.shape)}; "
            "a vector goes in as values.reshape(-1, 1, 1)"
        )
    if array.ndim == 2:
        array = array[None]
    elif layout_of(array.shape, layout, expects_chw=expects_chw) == "hwc":
        array = array.transpose(2, 0, 1)
    check_record_shape(array.shape, is_float=array.dtype != np.uint8)
    return array


def as_nchw(images: ArrayLike, layout: str | None, *, expects_chw: bool = False) -> Array:
    """Return images of two or three axes each as NCHW. The options are those of `layout_of`."""
    array = as_numbers(images, "the images")
    if array.ndim not in (3, 4):
        raise DataError(
            f"images must be NCHW or NHW, but these are {shape_text(array.shape)}; "
            "flattened images need a reshape, such as images.reshape(-1, 28, 28)"
        )
    if array.ndim == 3:
        if layout != "chw" and array.shape[2] in (3, 4) and min(array.shape[:2]) > 4:
            raise DataError(
                f"{shape_text(array.shape)} could be one HWC image or {len(array):,} gray ones; "
                f"give images[None] for one, or {option('layout', 'chw')} for gray ones"
            )
        array = array[:, None]
    elif layout_of(array.shape[1:], layout, expects_chw=expects_chw) == "hwc":
        array = array.transpose(0, 3, 1, 2)
    check_record_shape(array.shape[1:], is_float=array.dtype != np.uint8)
    return array


def layout_of(shape: Shape, stated: str | None, *, expects_chw: bool = False) -> str:
    """Return "chw" or "hwc" for an image of three axes, or raise if the shape does not tell.

    With `expects_chw`, the caller has asked its users for CHW, so an image is that unless it could
    be HWC, and is never turned unasked.
    """
    if stated:
        return stated
    if expects_chw:
        if not could_be_hwc(shape):
            return "chw"
    elif shape[0] in CHANNEL_COUNTS and shape[2] not in CHANNEL_COUNTS:
        return "chw"
    elif is_plainly_hwc(shape):
        return "hwc"
    where = " when you make the Writer or the source" if expects_chw else ""
    raise DataError(
        f"images of {shape_text(shape)} could be CHW or HWC; say which with "
        f"{option('layout', 'chw')} or {option('layout', 'hwc')}{where}"
    )


def is_plainly_hwc(shape: Shape) -> bool:
    """Tell HWC from features (4096x1x1), feature maps (64x4x4) and signals (6x128x1)."""
    height, width, channels = shape
    is_a_signal = channels == 1 and max(height, width) > _MOST_GRAY_RATIO * min(height, width)
    ends_in_channels = channels in CHANNEL_COUNTS and height not in CHANNEL_COUNTS
    return ends_in_channels and width != channels and not is_a_signal


def could_be_hwc(shape: Shape) -> bool:
    height, width, channels = shape
    return channels in CHANNEL_COUNTS and height > max(CHANNEL_COUNTS) and width > 1


def check_pixels(images: Array, numbers: Sequence[int] | None = None) -> str | None:
    """Raise unless a net can train on these values, and return any warning about them.

    `numbers` are what to call the images along the first axis.
    """

    def name(row: int) -> str:
        return "the image" if numbers is None else f"image {numbers[row]}"

    warning = value_warning(images)
    if warning == _NOT_FINITE:
        place = tuple(np.argwhere(~np.isfinite(images))[0])
        raise DataError(
            f"{name(place[0])} holds {'NaN' if np.isnan(images[place]) else 'infinity'}, which "
            "would spoil a mean and a training run; replace such values, as "
            "numpy.nan_to_num(images, posinf=0, neginf=0) does"
        )
    if warning == _TOO_SMALL:
        rows = images.reshape(1 if numbers is None else len(images), -1)
        vanishes = rows.any(axis=1) & ~rows.astype(np.float32).any(axis=1)
        if vanishes.any():
            raise DataError(
                f"all values of {name(int(vanishes.argmax()))} are too small for float32, and "
                "would be stored as 0; scale them up"
            )
    return warning


def as_floats(numbers: Array) -> Array:
    """Convert integers to float32, and refuse any that it would round."""
    if numbers.dtype.kind == "f":
        return numbers
    value_warning(numbers)
    return numbers.astype(np.float32)


def value_warning(values: Array) -> str | None:
    """Raise if float32 would change a value by more than rounding, and return any warning."""
    if values.dtype.kind != "f" and values.itemsize <= 2:
        return None
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32, copy=False)
        if values.dtype.kind != "f":
            # Past the top of an integer type, the cast back saturates on some machines.
            top = np.nextafter(np.float32(np.iinfo(values.dtype).max), np.float32(0))
            _refuse_changed(values, (narrow.astype(values.dtype) != values) | (narrow > top))
            return None
        finite = np.isfinite(narrow)
        if not finite.all():
            _refuse_changed(values, ~finite & np.isfinite(values))
            return _NOT_FINITE
        if values.itemsize > 4 and ((narrow == 0) & (values != 0)).any():
            return _TOO_SMALL
    return None


def row_chunks(rows: Rows, count: int) -> Iterator[Array]:
    """Yield the first `count` rows, about a million values at a time."""
    step = max(1, (1 << 20) // max(1, math.prod(rows.shape[1:])))
    return (rows[first : min(first + step, count)] for first in range(0, count, step))


def wide_bytes_warning(images: Rows, count: int) -> str | None:
    """Return a warning for integer pixels that would fit in bytes, but are stored as floats."""
    if images.dtype.kind not in "iu" or images.dtype.itemsize == 1 or 0 in images.shape:
        return None
    if not all(piece.min() >= 0 and piece.max() <= 255 for piece in row_chunks(images, count)):
        return None
    return (
        f"the pixels are {images.dtype.name}, so they are stored as floats, which take five times "
        "the space; they lie from 0 to 255, so convert them with astype('uint8') first"
    )


def _refuse_changed(values: Array, changed: Array) -> None:
    if changed.any():
        raise DataError(
            f"float32, which Caffe stores, cannot hold the value {values[changed][0]}; "
            "scale the data, or round it yourself with astype('float32')"
        )


def as_labels(labels: ArrayLike, count: int) -> Indices:
    array = as_label_numbers(labels)
    if array.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{count:,} images need {count:,} labels, one number each, but the labels are "
            f"{shape_text(array.shape)}; for one-hot labels, pass labels.argmax(1)"
        )
    array = array.reshape(count)
    with np.errstate(all="ignore"):
        narrow = array.astype(np.int32)
    wrong = np.flatnonzero(narrow != array)
    if len(wrong):
        position = f" (at position {wrong[0]})" if count > 1 else ""
        raise DataError(_not_int32(f"{array[wrong[0]]}{position}"))
    return narrow.astype(np.int64)


def as_label(label: Any) -> int:
    try:
        number = operator.index(label)
    except TypeError:
        array = as_label_numbers(label)
        if array.size != 1:
            raise DataError(_not_int32(f"of {array.size} numbers")) from None
        return int(as_labels(array.reshape(1), 1)[0])
    if not -(2**31) <= number < 2**31:
        raise DataError(_not_int32(str(number)))
    return number


def _not_int32(label: str) -> str:
    return (
        f"the label {label} is not an int32, which is all that a Datum holds; "
        f"write other labels to a second database, as a build's {option('labels_out')} does"
    )


def read_npy_header(stream: Any) -> tuple[Shape, bool, np.dtype[Any]]:
    """Read up to the data, and return the shape, whether the order is Fortran's, and the type."""
    try:
        major, _ = np.lib.format.read_magic(stream)
        read = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
        shape, is_fortran, dtype = read(stream)
    except Error:  # The stream's, if it is damaged.
        raise
    except Exception as error:  # NumPy's parser raises half a dozen kinds.
        raise DataError(f"this is not a valid .npy array ({error}); save it again") from None
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56 or len(shape) > 32:
        raise DataError("the array's header is damaged; save it again")
    return shape, is_fortran, dtype


def check_plain_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        raise DataError(f"the array holds {dtype.name}, not plain numbers; save it as numbers")


def npy_array(data: bytes) -> Array:
    """Return the array in the bytes of a .npy file, which must hold nothing else."""
    stream = io.BytesIO(data)
    shape, is_fortran, dtype = read_npy_header(stream)
    check_plain_numbers(dtype)
    if not 0 < math.prod(shape) * dtype.itemsize == len(data) - stream.tell():
        raise DataError(f"it is empty, or is cut short of its {shape_text(shape)}; save it again")
    return np.ndarray(shape, dtype, data, stream.tell(), order="F" if is_fortran else "C")


def view_npy(buffer: mmap.mmap) -> Array:
    """Return the array in a mapped .npy file, without copying it."""
    shape, is_fortran, dtype = read_npy_header(buffer)
    check_plain_numbers(dtype)
    try:
        return np.ndarray(shape, dtype, buffer, buffer.tell(), order="F" if is_fortran else "C")
    except (TypeError, ValueError, OverflowError):
        raise DataError(
            f"the file is cut short: its header promises {shape_text(shape)} of {dtype.name}, "
            f"but it has {len(buffer):,} bytes; save or copy it again"
        ) from None
