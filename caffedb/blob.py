"""Convert between arrays and BlobProto, and read and write mean files."""

import io
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from caffedb._format.arrays import (
    MAX_RECORD_BYTES,
    NPY_MAGIC,
    Array,
    as_numbers,
    is_plainly_hwc,
    value_warning,
    view_npy,
)
from caffedb._format.signatures import Kind, OtherKindError, map_file, refuse_other_kind
from caffedb._format.spans import Buffer
from caffedb._util.files import StrPath
from caffedb._util.staging import check_file_target, staged
from caffedb._util.wording import located, shape_text, warn
from caffedb.errors import DataError
from caffedb.proto.blob_pb2 import BlobProto

__all__ = ["array_to_blob", "blob_to_array", "load_mean", "save_mean"]

_MEAN_FILE = "a mean file (BlobProto or .npy)"
_LEGACY_DIMENSIONS = ("num", "channels", "height", "width")
# The tag of a field that may come first, or the zeros that a lost write leaves.
_BLOB_START = re.compile(rb"[\x08\x10\x2a\x3a]|\0{16}")
_MAX_DIMENSIONS = 32  # Caffe's limit, and that of NumPy 1.
# The size of `data` is spelt as `num` is, so the compiled message can read and write it.
_NUM_TAG, _DATA_TAG = b"\x08", b"\x2a"
# Any legacy dimensions, and then the tag and the size of `data`.
_BEFORE_DATA = re.compile(
    rb"((?:[\x08\x10\x18\x20][\x80-\xff]{0,4}[\0-\x7f]){0,4})\x2a([\x80-\xff]{0,4}[\0-\x7f])"
)
_MAX_BLOB_BYTES = 2**31 - 32  # Protobuf's limit, less room for the dimensions.


def array_to_blob(array: ArrayLike) -> BlobProto:
    """Return a BlobProto that holds an array, with all of its dimensions.

    array: the numbers, which go to `data` as float32. float64 also goes to `double_data`, which
        keeps its precision but which `caffe.io` does not read.
    """
    values = as_numbers(array, "a blob")
    blob = BlobProto()
    blob.shape.SetInParent()
    blob.shape.dim.extend(values.shape)
    if values.dtype.kind == "f" and values.itemsize == 8:
        blob.double_data.extend(values.ravel().tolist())
    elif warning := value_warning(values):
        warn(warning)
    with np.errstate(all="ignore"):
        blob.data.extend(values.astype(np.float32).ravel().tolist())
    return blob


def blob_to_array(blob: BlobProto) -> Array:
    """Return the values of a BlobProto as an array, with all of its dimensions.

    blob: the message. The array is float64 if it has `double_data`, and float32 otherwise.
    """
    values = np.array(blob.double_data or blob.data, np.float64 if blob.double_data else np.float32)
    return in_shape_of(blob, values)


def in_shape_of(blob: BlobProto, values: Array) -> Array:
    """Return the values in the shape that the blob states, or raise if they do not fit it."""
    if any(blob.HasField(name) for name in _LEGACY_DIMENSIONS):
        shape = [getattr(blob, name) for name in _LEGACY_DIMENSIONS]
        if not blob.HasField("num"):
            shape[0] = 1
    else:
        shape = list(blob.shape.dim)
    fits = len(shape) <= _MAX_DIMENSIONS and min(shape, default=0) >= 0
    if not fits or math.prod(shape) != values.size or math.prod(filter(None, shape)) >= 2**31:
        raise DataError(
            f"the blob's shape is {shape_text(shape[:_MAX_DIMENSIONS])}, but it holds "
            f"{values.size:,} values; it is damaged, or from a fork that renumbers BlobProto"
        )
    return values.reshape(shape)


def save_mean(path: StrPath, mean: ArrayLike, *, overwrite: bool = False) -> None:
    """Write a mean file, which appears whole or not at all.

    path: the file. It is a BlobProto as `compute_image_mean` writes it, or a NumPy array if the
        name ends in .npy.
    mean: a CHW or HW image, or one value for each channel. A shape that looks like HWC, such as
        32x32x3, is refused.
    overwrite: replace a file that is already there.
    """
    if getattr(mean, "_fields", None) == ("mean", "std"):  # NumPy would make an image of two rows.
        raise TypeError("channel_stats gives both a mean and a std; save its .mean")
    with located(path):
        values = as_numbers(mean, "a mean")
        check_not_hwc(values)
        chw = as_mean(values, copy=False)
    write_mean(Path(path), chw, overwrite=overwrite)


def write_mean(path: Path, mean: Array, *, overwrite: bool) -> None:
    """Write a mean that is known to be CHW, whatever its shape looks like."""
    with located(path):
        parts = mean_file_parts(path, mean)
    check_file_target(path, overwrite=overwrite)
    with staged(path) as new, new.open("wb") as file:
        file.writelines(parts)


def check_not_hwc(mean: Array) -> None:
    if mean.ndim >= 3 and is_plainly_hwc(mean.shape[-3:]):
        raise DataError(
            f"a mean of {shape_text(mean.shape)} looks like HWC, and a mean file is CHW; move its "
            "channels first with numpy.moveaxis(mean, -1, -3), or write it with `caffedb mean`"
        )


def load_mean(path: StrPath) -> Array:
    """Read a mean file as a CHW float32 array.

    path: a BlobProto or a .npy file. The content decides which it is, not the name.
    """
    return read_mean(Path(path), _MEAN_FILE)


def load_chw_mean(path: Path, wanted: str = _MEAN_FILE) -> Array:
    """Read a mean file to describe, draw or convert it. Only a blob says where its channels are."""
    mean = read_mean(path, wanted)
    if path.suffix.lower() == ".npy":
        with located(path):
            check_not_hwc(mean)
    return mean


def read_mean(path: Path, wanted: str) -> Array:
    """Read a mean file. A file of another kind is refused as not being what is `wanted`."""
    buffer = map_file(path)
    with located(path):
        if buffer[: len(NPY_MAGIC)] == NPY_MAGIC:
            return as_mean(view_npy(buffer))
        with suppress(DataError):  # The compiled message, below, finds the cause.
            if (values := _view_blob(buffer)) is not None:
                return as_mean(values)
        content = buffer[:] if len(buffer) <= MAX_RECORD_BYTES else b""
        blob = _parse_blob(content)
        if not _has_values(blob):
            refuse_other_kind(buffer, wanted, Kind.BLOB)
            raise _no_mean(content, wanted)
        try:
            return as_mean(blob_to_array(blob))
        except DataError:
            refuse_other_kind(buffer, wanted, Kind.BLOB)
            raise


def _view_blob(buffer: Buffer) -> Array | None:
    """Return a view of the values, if they are one packed `data` field, as Caffe writes them."""
    if not (head := _BEFORE_DATA.match(buffer)):
        return None
    size = _parse_blob(_NUM_TAG + head[2]).num
    end = head.end() + size
    if size <= 0 or size % 4 or not 0 <= len(buffer) - end <= MAX_RECORD_BYTES:
        return None
    rest = _parse_blob(head[1] + bytes(buffer[end:]))
    if not rest.ListFields() or _has_values(rest):
        return None
    return in_shape_of(rest, np.frombuffer(buffer, "<f4", size // 4, head.end()))


def _parse_blob(content: bytes) -> BlobProto:
    try:
        return BlobProto.FromString(content)
    except DecodeError:
        return BlobProto()


def _has_values(blob: BlobProto) -> bool:
    return bool(blob.data or blob.double_data)


def _no_mean(content: bytes, wanted: str) -> DataError:
    """Return the error for a file that is no mean, and of no other known kind."""
    for ending in (b"\n", b"\r\n"):
        if content.endswith(ending) and _has_values(_parse_blob(content.removesuffix(ending))):
            return OtherKindError(
                "this is a BlobProto with a stray newline at its end, which Caffe refuses too; "
                f"remove that with `truncate -s -{len(ending)}`"
            )
    blob = _parse_blob(content)
    if blob.shape.dim or blob.channels:
        unknown: Any = UnknownFieldSet(blob)
        if numbers := [field.field_number for field in unknown]:
            return OtherKindError(
                f"this is a BlobProto of a fork of Caffe, with field {numbers[-1]} in place of "
                "`data`; read it with that fork's caffe_pb2, and write it with save_mean"
            )
        if blob.diff or blob.double_diff:
            return OtherKindError("this is a BlobProto of gradients (`diff`), with no `data`")
    if _BLOB_START.match(content):
        return DataError(
            "the mean file is cut short or damaged; copy it again, or make one with `caffedb mean`"
        )
    return OtherKindError(
        f"this is not {wanted}, nor any other kind of file that caffedb knows: it starts with "
        f"{content[:12]!r}"
    )


def as_mean(mean: ArrayLike, *, copy: bool = True) -> Array:
    """Return a CHW float32 array, from 1CHW, CHW, HW, or one value for each channel."""
    values = as_numbers(mean, "a mean")
    if values.ndim == 1:
        values = values[:, None, None]
    if values.ndim < 2 or not values.size or math.prod(values.shape[:-3]) != 1:
        raise DataError(f"a mean must be one CHW image, but this is {shape_text(values.shape)}")
    with np.errstate(all="ignore"):
        chw = values.astype(np.float32, order="C", copy=copy).reshape(-1, *values.shape[-2:])
    if not np.isfinite([chw.min(), chw.max()]).all():
        raise DataError("the mean has values that are NaN, infinite or beyond float32")
    return chw


def mean_file_parts(path: Path, mean: Array) -> tuple[bytes, memoryview]:
    """Return the header of the file that `path` calls for, and a view of the values."""
    values = np.ascontiguousarray(mean, "<f4")
    if path.suffix.lower() == ".npy":
        stream = io.BytesIO()
        npy.write_array_header_1_0(stream, npy.header_data_from_array_1_0(values))
        return stream.getvalue(), values.data.cast("B")
    channels, height, width = mean.shape
    blob = BlobProto(num=1, channels=channels, height=height, width=width)
    if values.nbytes > _MAX_BLOB_BYTES:
        raise DataError(
            f"a mean of {shape_text(mean.shape)} is above a BlobProto's limit of 2 GiB; "
            "give the file a name that ends in .npy"
        )
    size = BlobProto(num=values.nbytes).SerializeToString().removeprefix(_NUM_TAG)
    return blob.SerializeToString() + _DATA_TAG + size, values.data.cast("B")
