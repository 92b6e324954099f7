"""Summing a view's records, on threads or on Ray."""

import pickle
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

from caffedb._format.arrays import as_indices
from caffedb._format.sums import Sums
from caffedb._loading.decode import Records, find_records, read_each, records_at
from caffedb._loading.memory import keep_freed_memory
from caffedb._store.view import View
from caffedb._util.cluster import cluster_map, connected
from caffedb._util.options import Progress
from caffedb._util.parallel import even_ranges, ordered_map, usable_cores
from caffedb.errors import DataError

_TASK_BYTES = 4 << 20
_TASKS_FOR_EACH_CORE = 4
_MOST_THREADS = 8  # Memory bandwidth, not arithmetic, is the limit beyond this.


def sum_view(
    view: View,
    *,
    image: bool,
    moments: bool = False,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Sums:
    if not view:
        raise DataError(f"{view.name}: the database has no records, so it has no mean")
    keep_freed_memory()
    empty = partial(Sums, image=image, moments=moments)
    pieces = _sums_here(empty, view) if ray is None else _sums_on_ray(empty, view, ray)
    total = empty()
    with closing(pieces):
        for sums in pieces:
            total.merge(sums)
            if progress:
                progress(total.count, len(view))
    return total


def _sums_here(empty: Callable[[], Sums], view: View) -> Generator[Sums, None, None]:
    # Bytes need no wider copy, so fewer and larger tasks fit in the same memory. Their size must
    # not depend on the machine, or the rounding would.
    are_bytes = all(kind and not kind.is_float for kind in view.kinds)
    size = 4 * _TASK_BYTES if are_bytes else _TASK_BYTES
    threads = min(usable_cores(), _MOST_THREADS // 2 if are_bytes else _MOST_THREADS)
    # Records are found here: left to the threads, each would walk the same pages.
    found = (records_at(view, positions) for positions in view.chunks(size))
    return ordered_map(partial(_sum_chunk, empty), found, threads)


def _sum_chunk(empty: Callable[[], Sums], chunk: Records) -> Sums:
    view, positions, sums = chunk.view, chunk.positions, empty()
    # How large an encoded record is shows only once it is decoded.
    for records in find_records(view, positions, 1) if view.is_encoded else [chunk]:
        sums.add(read_each(records)[0], lambda row: view.place(positions.item(row)))
    return sums


def _sums_on_ray(
    empty: Callable[[], Sums], view: View, address: str
) -> Generator[Sums, None, None]:
    with connected(address) as ray:
        tasks = _TASKS_FOR_EACH_CORE * int(ray.cluster_resources().get("CPU", 1))
        ranges = even_ranges(len(view), min(max(tasks, 1), len(view)))
        reopen = partial(pickle.loads, pickle.dumps(view))
        yield from cluster_map(ray, partial(_sum_range, empty), reopen, ranges)


def _sum_range(empty: Callable[[], Sums], view: View, span: range) -> Sums:
    sums, step = empty(), view.records_in(_TASK_BYTES)
    for records in find_records(view, as_indices(span), step):
        sums.merge(_sum_chunk(empty, records))
    return sums
