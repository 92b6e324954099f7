"""A pool of threads that can be dropped anywhere, and that works when no thread can start.

`ThreadPoolExecutor` takes locks to shut down, and the garbage collector may run a clean-up on a
thread that holds them.
"""

import atexit
import gc
import mmap
import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

_ROOM_FOR_A_THREAD = 192 << 20
"""Address space for its stack and its heap, with some left over for the work."""

# The collector's latest phase stands last. A callback written in Python would swallow Ctrl-C.
_collector_phases = OrderedDict.fromkeys(["start", "stop"])
gc.callbacks.append(_collector_phases.move_to_end)  # type: ignore[arg-type]


class Task(Generic[_Result]):
    """A call to be made on some thread. One thread at a time may wait for its result."""

    def __init__(self, call: Callable[[], _Result]) -> None:
        self.call = call
        self.is_done = False
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self, deferred: type[BaseException]) -> None:
        """Make the call. An error of the kind `deferred` is kept for `result` to raise."""
        try:
            self._value = self.call()
        except deferred as error:
            self._error = error
        self.is_done = True
        self._unfinished.release()

    def result(self) -> _Result:
        if not self.is_done:
            self._unfinished.acquire()
        if self._error is not None:
            raise self._error
        return self._value


class Pool:
    """Runs tasks on up to `size` threads, or at once in the caller's if none can start."""

    def __init__(self, size: int, name: str = "caffedb") -> None:
        self._size, self._name = size, name
        self._process = os.getpid()
        self._threads: list[threading.Thread] = []
        self._queue: SimpleQueue[Task[Any] | None] = SimpleQueue()  # Its `put` is reentrant.
        self._is_closed = False
        _pools.add(self)

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child, which has the pool without its threads."""
        return os.getpid() != self._process

    @property
    def runs_the_caller(self) -> bool:
        return threading.current_thread() in self._threads

    def submit(self, call: Callable[[], _Result]) -> Task[_Result]:
        task = Task(call)
        if len(self._threads) < self._size:
            self._add_thread()
        if self._threads:
            self._queue.put(task)
        else:
            task.run(Exception)
        return task

    def close(self) -> None:
        """Drop the tasks that have not begun, and wait for the others where that is safe."""
        self._is_closed = True
        if self.is_inherited:
            return
        self._queue.put(None)
        # The collector interrupts any code, which may hold a lock that the threads need.
        # It would also spoil an iterator over its phases, so those are copied in one call.
        is_collecting = list(_collector_phases)[-1] == "start"
        if not (is_collecting or sys.is_finalizing() or self.runs_the_caller):
            for thread in self._threads:
                thread.join()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._work, name=self._name, daemon=True)
        try:
            mmap.mmap(-1, _ROOM_FOR_A_THREAD).close()
            thread.start()
        except (RuntimeError, OSError, MemoryError):
            self._size = len(self._threads)
        else:
            self._threads.append(thread)

    def _work(self) -> None:
        while (task := self._queue.get()) and not self._is_closed:
            task.run(BaseException)
            del task  # An idle thread must keep nothing alive.
        self._queue.put(None)  # For the next thread.

    def _retire(self) -> None:
        """Finish what was submitted, and leave later tasks to the caller's thread."""
        threads, self._threads, self._size = self._threads, [], 0
        if not self.is_inherited:
            self._queue.put(None)
            for thread in threads:
                thread.join()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _retire_pools() -> None:
    # A thread that is still inside OpenCV when the interpreter ends aborts the process.
    for pool in list(_pools):
        pool._retire()
