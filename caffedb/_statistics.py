"""The mean image of a database, and the mean and spread of its channels."""

import pickle
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._memory import keep_freed_memory
from caffedb._options import Progress
from caffedb._parallel import even_ranges, ordered_map, usable_cores
from caffedb._staging import check_file_target, check_spares_inputs
from caffedb._store.table import Table
from caffedb._sums import Sums
from caffedb.blob import save_mean
from caffedb.errors import DataError
from caffedb.reader import Database, table_of

_TASK_BYTES = 4 << 20
_TASKS_FOR_EACH_CORE = 4
_MOST_THREADS = 8  # Memory bandwidth, not arithmetic, is the limit beyond this.


class ChannelStats(NamedTuple):
    mean: Array
    std: Array
    """The population standard deviation over all pixels."""


def compute_mean(
    database: Database, *, ray: str | None = None, progress: Progress | None = None
) -> Array:
    """The mean image, CHW float32, in the channel order in which the records are read.

    The sum of uint8 records is exact at any count; float records are summed in float64.
    With `ray`, the address of a cluster, tasks there sum ranges of the records.
    """
    return sum_table(table_of(database), image=True, ray=ray, progress=progress).mean()


def channel_stats(
    database: Database, *, ray: str | None = None, progress: Progress | None = None
) -> ChannelStats:
    """Each channel's mean and standard deviation, in float64. Sizes may vary."""
    return stats_of(
        sum_table(table_of(database), image=False, moments=True, ray=ray, progress=progress)
    )


def summarise(
    database: Database,
    mean_out: Path | None,
    *,
    overwrite: bool,
    moments: bool,
    ray: str | None = None,
    progress: Progress | None,
) -> Sums:
    """One pass for the moments, if they are wanted, and for the mean file, if one is named."""
    table = table_of(database)
    if mean_out is not None:
        check_spares_inputs(mean_out, table.files)
        check_file_target(mean_out, overwrite=overwrite)
    sums = sum_table(
        table, image=bool(mean_out) or not moments, moments=moments, ray=ray, progress=progress
    )
    if mean_out is not None:
        save_mean(mean_out, sums.mean(), overwrite=overwrite)
    return sums


def sum_table(
    table: Table,
    *,
    image: bool,
    moments: bool = False,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Sums:
    if not table:
        raise DataError(f"{table.name}: the database has no records, so it has no mean")
    keep_freed_memory()
    empty = partial(Sums, image=image, moments=moments)
    pieces = _sums_here(empty, table) if ray is None else _sums_on_ray(empty, table, ray)
    total = empty()
    with closing(pieces):
        for sums in pieces:
            total.merge(sums)
            if progress:
                progress(total.count, len(table))
    return total


def _sums_here(empty: Callable[[], Sums], table: Table) -> Generator[Sums, None, None]:
    # Bytes need no wider copy, so fewer and larger tasks fit in the same memory. Their size must
    # not depend on the machine, or the rounding would.
    are_bytes = all(layout and not layout.is_float for layout in table.layouts)
    size = 4 * _TASK_BYTES if are_bytes else _TASK_BYTES
    threads = min(usable_cores(), _MOST_THREADS // 2 if are_bytes else _MOST_THREADS)

    def indexed(positions: Indices) -> Indices:
        """Left to the threads, each would walk the same pages."""
        part, within = table.locate(int(positions[-1]))
        part.file.index_to(within + 1)
        return positions

    return ordered_map(partial(_sum_chunk, empty, table), map(indexed, table.chunks(size)), threads)


def _sum_chunk(empty: Callable[[], Sums], table: Table, positions: Indices) -> Sums:
    sums = empty()
    for images, _ in table.blocks(positions, 1 if table.is_encoded else len(positions)):
        sums.add(images, lambda row: table.place(positions[row]))
    return sums


def _sums_on_ray(
    empty: Callable[[], Sums], table: Table, address: str
) -> Generator[Sums, None, None]:
    from caffedb._cluster import cluster_map, connected

    with connected(address) as ray:
        tasks = _TASKS_FOR_EACH_CORE * int(ray.cluster_resources().get("CPU", 1))
        ranges = even_ranges(len(table), min(max(tasks, 1), len(table)))
        reopen = partial(pickle.loads, pickle.dumps(table))
        yield from cluster_map(ray, partial(_sum_range, empty), reopen, ranges)


def _sum_range(empty: Callable[[], Sums], table: Table, rows: range) -> Sums:
    sums, own = empty(), table.sliced(slice(rows.start, rows.stop))
    for positions in own.chunks(_TASK_BYTES):
        sums.merge(_sum_chunk(empty, own, positions))
    return sums


def stats_of(sums: Sums) -> ChannelStats:
    assert sums.moments is not None
    return ChannelStats(sums.moments.mean, np.sqrt(sums.moments.squares / sums.moments.count))
