"""Compressed inputs, unpacked once to a scratch file and mapped."""

import mmap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from caffedb._files import scratch_space
from caffedb.errors import DataError

GZIP_MAGIC = b"\x1f\x8b"
MOST_DEFLATE_RATIO = 1032
CHUNK_BYTES = 1 << 20


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


@contextmanager
def gunzipped(buffer: mmap.mmap) -> Iterator[Stream]:
    import gzip

    buffer.seek(0)
    try:
        with gzip.GzipFile(fileobj=buffer, mode="rb") as stream:
            yield stream
    except EOFError:
        raise DataError("the gzip file is cut short; download or copy it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"the gzip file is damaged ({error}); download or copy it again") from None


def unpack(stream: Stream, most: int) -> bytes | mmap.mmap:
    """Up to `most` bytes of the stream. The scratch file has no name and goes with the map."""
    import tempfile

    with scratch_space():
        scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    with scratch:
        while chunk := stream.read(min(CHUNK_BYTES, most - scratch.tell())):
            rest = memoryview(chunk)
            with scratch_space():
                while rest:
                    rest = rest[scratch.write(rest) :]
        if not scratch.tell():
            return b""
        return mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ)
