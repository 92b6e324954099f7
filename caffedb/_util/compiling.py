"""Compile functions with Numba, and cache the results on disk wherever that is possible."""

import os
import pickle
from collections.abc import Callable
from threading import Lock
from types import FunctionType
from typing import Any

import numba

from caffedb._util.persistence import digest_of

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
"""There is no fastmath, which may fuse or reorder operations and so lose Caffe's exact bits."""

_lock = Lock()
if hasattr(os, "register_at_fork"):  # A child would inherit Numba's locks in the held state.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

helper: Callable[..., Any] = numba.njit(**_OPTIONS)
"""The decorator of a function that only kernels call."""
inlined: Callable[..., Any] = numba.njit(**dict[str, Any](_OPTIONS, forceinline=True, _nrt=False))
"""The decorator of a helper whose call would cost as much as its work. It cannot allocate, and so
Numba counts no references to its arrays."""


class Kernel:
    """A kernel is a compiled function that runs without the GIL and checks no index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._versions: dict[object, Callable[..., Any]] = {}

    def __call__(self, version: object, *arguments: Any) -> Any:
        """Run the kernel. Calls with an equal `version` must have arguments of the same types."""
        if version not in self._versions:
            with _lock:
                if version not in self._versions:
                    self._versions[version] = self._compile(tuple(map(numba.typeof, arguments)))
        return self._versions[version](*arguments)

    def _compile(self, types: tuple[Any, ...]) -> Any:
        # Numba numbers the versions in a function's cache without a lock, so processes that start
        # together could load each other's. Under a name of its own, each has a cache to itself.
        function = FunctionType(self._function.__code__, self._function.__globals__)
        function.__qualname__ += "_" + digest_of((str(types), vars(numba.config)["BOUNDSCHECK"]))
        try:
            return numba.njit([types], cache=True, **_OPTIONS)(function)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            # There is no folder to write to, the disk is full, or the cache is damaged.
            return numba.njit([types], **_OPTIONS)(function)
