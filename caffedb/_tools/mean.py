"""Compute the mean image of a database, and the mean and spread of its channels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffedb._dataset.opening import dataset_of
from caffedb._format.arrays import Array
from caffedb._format.sums import Sums
from caffedb._loading.mean import sum_records
from caffedb._util.checks import Progress
from caffedb._util.persistence import public
from caffedb._util.staging import check_file_target, check_spares_inputs
from caffedb.blob import write_mean
from caffedb.reader import Database


@public
class ChannelStats(NamedTuple):
    """This named tuple of two float64 arrays is what `caffedb.channel_stats` returns."""

    mean: Array
    """Each channel's mean over all pixels."""
    std: Array
    """Each channel's population standard deviation over all pixels."""


def compute_mean(
    database: Database, *, ray: str | None = None, progress: Progress | None = None
) -> Array:
    """Return the mean image as CHW float32, in the channel order in which the records are read.

    database: the records, which must all have the same shape.
    ray: the address of a Ray cluster, such as "auto". Tasks there then sum the records.
    progress: a function that is called with the number of records that are done, and the total.

    The sum of uint8 records is exact, however many there are. Float records are summed in float64.
    """
    return sum_records(dataset_of(database), image=True, ray=ray, progress=progress).mean()


def channel_stats(
    database: Database, *, ray: str | None = None, progress: Progress | None = None
) -> ChannelStats:
    """Return the mean and the standard deviation of each channel.

    database: the records. Their heights and widths may differ. The channels are in the order in
        which they are read, so for a transform to RGB, pass a Reader with that `channel_order`.
    ray, progress: the same as in `compute_mean`.
    """
    sums = sum_records(dataset_of(database), image=False, moments=True, ray=ray, progress=progress)
    return stats_of(sums)


def summarise(
    database: Database,
    mean_out: Path | None,
    *,
    overwrite: bool,
    moments: bool,
    ray: str | None = None,
    progress: Progress | None,
) -> Sums:
    """Sum the records once, for their moments if they are wanted, and write any mean file."""
    data = dataset_of(database)
    if mean_out is not None:
        check_spares_inputs(mean_out, data.files)
        check_file_target(mean_out, overwrite=overwrite)
    image = bool(mean_out) or not moments
    sums = sum_records(data, image=image, moments=moments, ray=ray, progress=progress)
    if mean_out is not None:
        write_mean(mean_out, sums.mean(), overwrite=overwrite)
    return sums


def stats_of(sums: Sums) -> ChannelStats:
    assert sums.moments is not None
    return ChannelStats(sums.moments.mean, np.sqrt(sums.moments.squares / sums.moments.count))
