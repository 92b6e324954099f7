"""Dividing a database into a training and a validation set."""

from pathlib import Path

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._loading.order import permutation
from caffedb._options import MAX_SEED, Progress, check_whole
from caffedb._store.census import all_labels
from caffedb.builder._job import Job
from caffedb.builder._pipeline import Report, run
from caffedb.errors import DataError, UsageError
from caffedb.reader import table_of
from caffedb.sources._database import DatabaseSource


def split(
    database: Path,
    train: Path,
    val: Path,
    *,
    val_fraction: float,
    seed: int,
    overwrite: bool,
    progress: Progress | None,
) -> list[Report]:
    """Both sets keep their keys and order, and each label's share of the records."""
    if not 0 < val_fraction < 1:
        raise UsageError(f"--val-fraction must be between 0 and 1, not {val_fraction}")
    table = table_of(database)
    if not 0 < round(val_fraction * len(table)) < len(table):
        raise DataError(
            f"{database}: a --val-fraction of {val_fraction} of its {len(table):,} records "
            "would leave one of the sets empty"
        )
    in_val = _stratified(all_labels(table), val_fraction, check_whole("seed", seed, most=MAX_SEED))
    source = DatabaseSource(table)
    jobs = [
        Job(source.subset(np.flatnonzero(chosen)), path, overwrite=overwrite)
        for chosen, path in ((~in_val, train), (in_val, val))
    ]
    return run(jobs, progress)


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
