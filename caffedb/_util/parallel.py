"""Dividing work, and working ahead on threads with results in order and bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from importlib import import_module
from itertools import islice
from typing import NoReturn, TypeVar

from caffedb._util.threads import Pool, Task

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    """Return how many cores this process may use, by its affinity and its container's quota."""
    return int(import_module("loky").cpu_count())


def cores_for_a_rank(ranks_on_host: int) -> int:
    """Return one process's share of the cores. torchrun says how many ranks this host has."""
    stated = os.environ.get("LOCAL_WORLD_SIZE", "")
    return -(-usable_cores() // max(int(stated) if stated.isdecimal() else ranks_on_host, 1))


def ordered_map(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    ahead: int | None = None,
) -> Generator[_Result, None, None]:
    """Like `map`, on up to `threads` threads, or in the caller's if that is 0 or none can start.

    At most `ahead` items (by default `2 * threads`) are taken beyond the one whose result is
    due. An error arrives in the place of its result. Closing the generator joins the threads;
    when it is collected, they end by themselves. A forked child goes on with threads of its
    own, and calls `function` again for the items that were unfinished.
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
    """`range(count)` in pieces whose lengths differ by one at most."""
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def ranges_of(numbers: range, size: int) -> Iterator[range]:
    """`numbers` in pieces of `size`. The last may be shorter."""
    return (numbers[first : first + size] for first in range(0, len(numbers), size))
