"""The IDX format of MNIST and its kin."""

import math
import mmap
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from caffedb._files import StrPath, map_file, refuse_impostor
from caffedb._messages import located, shape_text
from caffedb._options import check_whole
from caffedb._wire import Shape
from caffedb.errors import DataError
from caffedb.sources._unpacking import GZIP_MAGIC, MOST_DEFLATE_RATIO, Stream, gunzipped, unpack

if TYPE_CHECKING:
    from caffedb._arrays import Array

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
_MAX_RANK = 32


@dataclass(frozen=True)
class Idx:
    type: str
    shape: Shape
    buffer: bytes | mmap.mmap = b""
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape) * int(self.type[1])

    def array(self) -> "Array":
        """A read-only, big-endian view."""
        import numpy as np

        return np.ndarray(self.shape, f">{self.type}", self.buffer, self.offset)


def read_idx(path: StrPath, *, limit: int | None = None) -> "Array":
    """An IDX file of any type and rank, gzipped or not, as a new array in native byte order.

    `limit` keeps the first items only, and a gzip file is unpacked no further than those.
    """
    view = open_idx(Path(path), None if limit is None else check_whole("limit", limit)).array()
    return view.astype(view.dtype.newbyteorder("="))


def open_idx(path: Path, limit: int | None = None) -> Idx:
    buffer = map_file(path)
    with located(path):
        if buffer[:2] != GZIP_MAGIC:
            idx = _read_header(buffer)
            _check_size(idx, len(buffer) - buffer.tell())
            return replace(_limited(idx, limit), buffer=buffer, offset=buffer.tell())
        with gunzipped(buffer) as stream:
            whole = _read_header(stream)
            if whole.size > MOST_DEFLATE_RATIO * len(buffer):
                raise _cut_short(whole, f"more than a gzip file of {len(buffer):,} bytes can hold")
            idx = _limited(whole, limit)
            # Asking for a byte too many reaches gzip's checksum, and finds any surplus.
            content = unpack(stream, idx.size + (idx == whole))
            if len(content) != idx.size:
                _check_size(whole, len(content))
            return replace(idx, buffer=content)


def _read_header(stream: Stream) -> Idx:
    magic = stream.read(4)
    if len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _TYPES and magic[3] <= _MAX_RANK:
        sizes = stream.read(4 * magic[3])
        if len(sizes) == 4 * magic[3]:
            shape = struct.unpack(f">{magic[3]}I", sizes)
            if math.prod(filter(None, shape)) >= 2**60:
                raise _cut_short(Idx(_TYPES[magic[2]], shape), "more than any file holds")
            return Idx(_TYPES[magic[2]], shape)
    elif len(magic) == 4 or magic.strip(b"\0")[:1] > b"\x0e" or not magic:
        refuse_impostor(magic + stream.read(252))
        raise DataError(f"this is not an IDX file: it starts with {magic!r}")
    raise DataError("the file is cut short within its header; download or copy it again")


def _limited(idx: Idx, limit: int | None) -> Idx:
    if limit is None or not idx.shape:
        return idx
    return replace(idx, shape=(min(limit, idx.shape[0]), *idx.shape[1:]))


def _check_size(idx: Idx, found: int) -> None:
    if found < idx.size:
        raise _cut_short(idx, f"but only {found:,} follow")
    if found > idx.size:
        raise DataError(
            f"the file holds more than the {shape_text(idx.shape)} values that its header "
            "promises, so the header is wrong or the file is damaged; get it again"
        )


def _cut_short(idx: Idx, finding: str) -> DataError:
    return DataError(
        f"the file is cut short or damaged: its header promises {shape_text(idx.shape)} values "
        f"({idx.size:,} bytes), {finding}; download or copy it again"
    )
