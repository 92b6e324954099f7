"""Divide work among threads, with results in order and bounded memory.

The pool can be dropped anywhere, and works when no thread can start. `ThreadPoolExecutor` takes
locks to shut down, and the garbage collector may run a clean-up on a thread that holds them.
"""

import atexit
import gc
import mmap
import os
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from importlib import import_module
from itertools import islice
from queue import SimpleQueue
from typing import Any, Generic, NoReturn, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ROOM_FOR_A_THREAD = 192 << 20
"""Address space for its stack and its heap, with some left over for the work."""

# The collector's latest phase stands last. A callback written in Python would swallow Ctrl-C.
_collector_phases = OrderedDict.fromkeys(["start", "stop"])
gc.callbacks.append(_collector_phases.move_to_end)  # type: ignore[arg-type]


class Task(Generic[_Result]):
    """A task is a call to be made on some thread. One thread at a time may wait for its result."""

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
    """A pool runs tasks on up to `size` threads, or at once in the caller's if none can start."""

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
    def owns_current_thread(self) -> bool:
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
        if not (is_collecting or sys.is_finalizing() or self.owns_current_thread):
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


def usable_cores() -> int:
    """Return how many cores this process may use, by its affinity and its container's quota."""
    return int(import_module("loky").cpu_count())


def cores_for_a_rank(ranks_on_host: int) -> int:
    """Return one process's share of the cores. torchrun says how many ranks this host has."""
    stated = os.environ.get("LOCAL_WORLD_SIZE", "")
    ranks = int(stated) if stated.isdecimal() else ranks_on_host
    return -(-usable_cores() // max(ranks, 1))


def ordered_map(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    ahead: int | None = None,
) -> Generator[_Result, None, None]:
    """Work like `map` on up to `threads` threads, or in the caller's if there are none.

    At most `ahead` items (by default `2 * threads`) are taken beyond the one whose result is due.
    An error arrives in the place of its result. Closing the generator joins the threads; when it is
    collected, they end by themselves. A forked child goes on with threads of its own, and calls
    `function` again for the items that were unfinished.
    """
    if not threads:
        yield from map(function, items)
        return
    window = 1 + (2 * threads if ahead is None else ahead)
    calls = _calls(function, items)
    pool = Pool(threads)
    tasks: deque[Task[_Result]] = deque()
    try:
        while True:
            if pool.is_inherited:
                pool = Pool(threads)
                tasks = deque(task if task.is_done else pool.submit(task.call) for task in tasks)
            tasks.extend(map(pool.submit, islice(calls, window - len(tasks))))
            if not tasks:
                return
            yield tasks.popleft().result()
    finally:
        pool.close()


def _calls(
    function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[Callable[[], _Result]]:
    try:
        for item in items:
            yield partial(function, item)
    except Exception as error:  # An item that cannot be made fails in its turn too.
        yield partial(_raise, error)


def _raise(error: Exception) -> NoReturn:
    raise error


def even_ranges(count: int, pieces: int) -> list[range]:
    """Split `range(count)` into pieces whose lengths differ by one at most."""
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def ranges_of(numbers: range, size: int) -> Iterator[range]:
    """Split `numbers` into pieces of `size`. The last may be shorter."""
    return (numbers[first : first + size] for first in range(0, len(numbers), size))
