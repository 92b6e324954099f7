"""Dividing a database into a training and a validation set."""

from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._loading.order import permutation
from caffedb._store.scan import all_labels
from caffedb._util.files import StrPath
from caffedb._util.options import MAX_SEED, Progress, check_whole
from caffedb.builder._job import Job
from caffedb.builder._pipeline import Report, run
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, view_of
from caffedb.sources._database import DatabaseSource


def split(
    database: Database,
    train: StrPath,
    val: StrPath,
    *,
    val_fraction: float = 0.1,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> tuple[Report, Report]:
    """Divide a database into a training set and a validation set, and return their reports.

    database: the records to divide. It is not changed.
    train, val: the folders of the two new databases.
    val_fraction: the share of each label's records that goes to `val`, between 0 and 1.
    seed: the seed of the random choice.
    overwrite: replace databases that are already there.
    progress: a function that is called with the number of records that are done, and the total.

    Both sets keep their keys and their order, and no record is decoded.
    """
    if not 0 < val_fraction < 1:
        raise UsageError(f"--val-fraction must be between 0 and 1, not {val_fraction}")
    view = view_of(database)
    if not 0 < round(val_fraction * len(view)) < len(view):
        raise DataError(
            f"{view.name}: a --val-fraction of {val_fraction} of its {len(view):,} records "
            "would leave one of the sets empty"
        )
    in_val = _stratified(all_labels(view), val_fraction, check_whole("seed", seed, most=MAX_SEED))
    jobs = [
        Job(DatabaseSource(view.subset(np.flatnonzero(chosen))), Path(path), overwrite=overwrite)
        for chosen, path in ((~in_val, train), (in_val, val))
    ]
    train_report, val_report = run(jobs, progress)
    return train_report, val_report


def _stratified(labels: Indices, fraction: float, seed: int) -> Array:
    shuffled = permutation(len(labels), seed)
    grouped = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, counts = np.unique(labels[grouped], return_index=True, return_counts=True)
    quotas = np.floor(counts * fraction).astype(np.int64)
    # What rounding down left over goes to the largest remainders; ties are settled by chance,
    # and a label is the last to get it if that would leave it nothing to train on.
    remainders = counts * fraction - quotas
    priority = np.lexsort((permutation(len(counts), seed), -remainders, quotas + 1 == counts))
    quotas[priority[: round(fraction * len(labels)) - quotas.sum()]] += 1
    chosen = np.zeros(len(labels), bool)
    chosen[grouped] = np.arange(len(labels)) < np.repeat(starts + quotas, counts)
    return chosen
