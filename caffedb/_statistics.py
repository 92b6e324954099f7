"""The mean image of a database, and the mean and spread of its channels."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._options import Progress
from caffedb._parallel import ordered_map, usable_cores
from caffedb._staging import check_file_target, check_spares_inputs
from caffedb._store.table import Table
from caffedb._sums import Sums
from caffedb.blob import save_mean
from caffedb.errors import DataError
from caffedb.reader import Database, table_of

_TASK_BYTES = 4 << 20
_MOST_THREADS = 8  # Memory bandwidth, not arithmetic, is the limit beyond this.


class ChannelStats(NamedTuple):
    mean: Array
    std: Array
    """The population standard deviation over all pixels."""


def compute_mean(database: Database, *, progress: Progress | None = None) -> Array:
    """The mean image, CHW float32, in the channel order in which the records are read.

    The sum of uint8 records is exact at any count; float records are summed in float64.
    """
    return sum_table(table_of(database), image=True, progress=progress).mean()


def channel_stats(database: Database, *, progress: Progress | None = None) -> ChannelStats:
    """Each channel's mean and standard deviation, in float64. Sizes may vary."""
    return stats_of(sum_table(table_of(database), image=False, moments=True, progress=progress))


def summarise(
    database: Database,
    mean_out: Path | None,
    *,
    overwrite: bool,
    moments: bool,
    progress: Progress | None,
) -> Sums:
    """One pass for the moments, if they are wanted, and for the mean file, if one is named."""
    table = table_of(database)
    if mean_out is not None:
        check_spares_inputs(mean_out, table.files)
        check_file_target(mean_out, overwrite=overwrite)
    sums = sum_table(table, image=bool(mean_out) or not moments, moments=moments, progress=progress)
    if mean_out is not None:
        save_mean(mean_out, sums.mean(), overwrite=overwrite)
    return sums


def sum_table(
    table: Table, *, image: bool, moments: bool = False, progress: Progress | None = None
) -> Sums:
    if not table:
        raise DataError(f"{table.name}: the database has no records, so it has no mean")

    def sum_chunk(positions: Indices) -> Sums:
        sums = Sums(image=image, moments=moments)
        for images, _ in table.blocks(positions, 1 if table.is_encoded else len(positions)):
            sums.add(images, lambda row: table.place(positions[row]))
        return sums

    total = Sums(image=image, moments=moments)
    threads = min(usable_cores(), _MOST_THREADS)
    with closing(ordered_map(sum_chunk, table.chunks(_TASK_BYTES), threads)) as chunks:
        for sums in chunks:
            total.merge(sums)
            if progress:
                progress(total.count, len(table))
    return total


def stats_of(sums: Sums) -> ChannelStats:
    assert sums.moments is not None
    return ChannelStats(sums.moments.mean, np.sqrt(sums.moments.squares / sums.moments.count))
