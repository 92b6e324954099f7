"""Room on the disk for what is too large for memory."""

import mmap
import tempfile
from collections.abc import Iterable

from caffedb._util.files import map_descriptor, mapping, scratch_space


def spooled(chunks: Iterable[bytes]) -> bytes | mmap.mmap:
    """The chunks, joined in a scratch file that has no name and goes with the map."""
    with scratch_space():
        scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    with scratch:
        for chunk in chunks:
            rest = memoryview(chunk)
            with scratch_space():
                while rest:
                    rest = rest[scratch.write(rest) :]
        if not scratch.tell():
            return b""
        with mapping("the unpacked file", scratch.tell()):
            return map_descriptor(scratch.fileno())
