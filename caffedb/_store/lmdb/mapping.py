"""Mapping a file without keeping it open, so that `ulimit -n` does not limit the shards."""

import ctypes
import mmap
import os
import sys
from functools import cache
from typing import Any

import numpy as np

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs. The mmap module does not name it.


def map_detached(descriptor: int) -> mmap.mmap:
    """A read-only map of the whole file, which needs no descriptor once it is made."""
    if sys.platform == "win32":  # It keeps a handle, of which there are millions.
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    if sys.version_info >= (3, 13):
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ, trackfd=False)
    # Older Pythons keep a copy of the descriptor, though the system needs none. So the file is
    # mapped over an anonymous map, whose object then serves it and in the end unmaps it.
    size = os.fstat(descriptor).st_size
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    address = np.frombuffer(buffer, np.uint8).ctypes.data
    flags = mmap.MAP_SHARED | _MAP_FIXED
    if _system_mmap()(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return buffer


@cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    function.restype = ctypes.c_void_p
    return function
