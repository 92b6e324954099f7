"""Taking files out of a tar archive in one pass, without writing their names anywhere."""

import mmap
import tarfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import PurePosixPath
from typing import Any

from caffedb._messages import quoted
from caffedb.errors import DataError
from caffedb.sources._unpacking import CHUNK_BYTES, GZIP_MAGIC, Stream, gunzipped, unpack

MAX_ARCHIVE_BYTES = 2 << 30
_MAX_MEMBERS = 10_000


class _Metered:
    """Lets tarfile read no more than the headers so far have promised."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.allowance = CHUNK_BYTES

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self.allowance -= len(chunk)
        if self.allowance < 0:
            raise DataError("the archive expands beyond what its headers promise")
        return chunk


def read_members(
    buffer: mmap.mmap, is_wanted: Callable[[PurePosixPath], bool]
) -> dict[PurePosixPath, bytes | mmap.mmap]:
    members, total = {}, 0
    with gunzipped(buffer) if buffer[:2] == GZIP_MAGIC else nullcontext(buffer) as stream:
        metered: Any = _Metered(stream)
        try:
            with tarfile.open(fileobj=metered, mode="r|", bufsize=1 << 16) as archive:
                for number, member in enumerate(archive):
                    total += max(member.size, 0)
                    if total > MAX_ARCHIVE_BYTES or number >= _MAX_MEMBERS:
                        raise DataError(
                            f"at {quoted(member.name)} the archive passes the limit of 2 GiB or "
                            f"{_MAX_MEMBERS:,} files; unpack it and give the folder"
                        )
                    metered.allowance = member.size + CHUNK_BYTES
                    name = PurePosixPath(member.name)
                    if member.isfile() and is_wanted(name):
                        content: Any = archive.extractfile(member)
                        members[name] = unpack(content, member.size)
        except (tarfile.TarError, RecursionError) as error:
            raise DataError(
                f"this is not a tar archive, or it is cut short ({error}); download it again"
            ) from None
        while metered.read(1 << 16):  # gzip's checksum is at the very end.
            pass
    return members
