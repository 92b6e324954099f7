"""The IDX format of MNIST and its kin."""

import math
import mmap
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from caffedb._containers.streams import GZIP_MAGIC, decompressed, first_bytes, spooled
from caffedb._format.arrays import Array, Shape
from caffedb._format.signatures import HEAD_BYTES, refuse_other_kind
from caffedb._util.files import StrPath, map_file
from caffedb._util.impostors import refuse_impostor
from caffedb._util.options import check_whole
from caffedb._util.wording import located, shape_text
from caffedb.errors import DataError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
_MAX_RANK = 32
_MOST_DEFLATE_RATIO = 1032


def read_idx(path: StrPath, *, limit: int | None = None) -> Array:
    """Read an IDX file of any type and rank, as a new array in native byte order.

    path: the file, which may be gzipped.
    limit: read only the first `limit` items. A gzipped file is unpacked no further than those.
    """
    limit = None if limit is None else check_whole("limit", limit)
    view = idx_view(map_file(Path(path)), Path(path), limit)
    return view.astype(view.dtype.newbyteorder("="))


def idx_view(buffer: bytes | mmap.mmap, path: Path, limit: int | None = None) -> Array:
    """A read-only, big-endian view of the content of the file `path`."""
    if isinstance(buffer, bytes):  # Only what is empty is not mapped.
        raise DataError(f"{path}: the file is empty; download or copy it again")
    is_zipped = buffer[:2] == GZIP_MAGIC
    stream = decompressed(buffer) if is_zipped else buffer
    with located(path):
        whole, dtype = _read_header(stream)
        shape = whole if limit is None or not whole else (min(limit, whole[0]), *whole[1:])
        if not is_zipped:
            _check_size(whole, dtype, len(buffer) - buffer.tell())
            return np.ndarray(shape, dtype, buffer, buffer.tell())
        if _size(whole, dtype) > _MOST_DEFLATE_RATIO * len(buffer):
            finding = f"more than a gzip file of {len(buffer):,} bytes can hold"
            raise _cut_short(whole, dtype, finding)
        # Asking for a byte too many reaches gzip's checksum, and finds any surplus.
        content = spooled(first_bytes(stream, _size(shape, dtype) + (shape == whole)))
        if len(content) != _size(shape, dtype):
            _check_size(whole, dtype, len(content))
        return np.ndarray(shape, dtype, content)


def _read_header(stream: BinaryIO | mmap.mmap) -> tuple[Shape, str]:
    magic = stream.read(4)
    if len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _TYPES and magic[3] <= _MAX_RANK:
        sizes = stream.read(4 * magic[3])
        if len(sizes) == 4 * magic[3]:
            shape, dtype = struct.unpack(f">{magic[3]}I", sizes), f">{_TYPES[magic[2]]}"
            if math.prod(filter(None, shape)) >= 2**60:
                raise _cut_short(shape, dtype, "more than any file holds")
            return shape, dtype
    elif len(magic) == 4 or magic.strip(b"\0")[:1] > b"\x0e" or not magic:
        head = magic + stream.read(HEAD_BYTES)
        refuse_impostor(head)
        refuse_other_kind(stream if isinstance(stream, mmap.mmap) else head, "an IDX file")
        raise DataError(f"this is not an IDX file: it starts with {magic!r}")
    raise DataError("the file is cut short within its header; download or copy it again")


def _size(shape: Shape, dtype: str) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


def _check_size(shape: Shape, dtype: str, found: int) -> None:
    if found < _size(shape, dtype):
        raise _cut_short(shape, dtype, f"but only {found:,} follow")
    if found > _size(shape, dtype):
        raise DataError(
            f"the file holds more than the {shape_text(shape)} values that its header "
            "promises, so the header is wrong or the file is damaged; get it again"
        )


def _cut_short(shape: Shape, dtype: str, finding: str) -> DataError:
    return DataError(
        f"the file is cut short or damaged: its header promises {shape_text(shape)} values "
        f"({_size(shape, dtype):,} bytes), {finding}; download or copy it again"
    )
