"""Dividing work, and working ahead on threads with results in order and bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[_Result, None, None]:
    """Like `map`, on `threads` threads, or in the caller's if that is 0.

    An error arrives in the place of its result. Closing the generator joins the threads.
    """
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="caffedb")
    ahead: deque[Future[_Result]] = deque()
    try:
        for future in _submitted(pool, function, items):
            ahead.append(future)
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[Future[_Result]]:
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:  # An item that cannot be made fails in its turn too.
        failed: Future[_Result] = Future()
        failed.set_exception(error)
        yield failed


def even_ranges(count: int, pieces: int) -> list[range]:
    """`range(count)` in pieces whose lengths differ by one at most."""
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]
