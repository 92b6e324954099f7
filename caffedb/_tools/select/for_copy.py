"""The records that `caffedb copy` takes, and their new labels."""

from pathlib import Path
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices
from caffedb._schema.classes import Classes
from caffedb._store.directory import is_database
from caffedb._store.scan import SCAN_BYTES
from caffedb._tools.select import classes_of_labels, select
from caffedb._tools.select.relabel import NO_LABEL, new_labels
from caffedb._util.wording import counted, quoted
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError


def chosen_for_copy(
    data: Dataset, relabel: Path | None, classes: Classes | None, *, skip_bad: bool, **choice: Any
) -> tuple[Dataset, Indices | None]:
    """A damaged record is taken, so that `skip_bad` names it in its turn."""
    data, valid = data.fully_checked(), np.arange(len(data), dtype=np.int64)
    by_pixels = any(own and is_database(own) for own in (choice["only"], choice["without"]))
    if skip_bad and (relabel or choice["label"] or by_pixels):
        valid = valid[~np.logical_or.reduce([_damaged(half) for half in data.halves])]
    own = data if len(valid) == len(data) else data.subset(valid)
    labels = None
    if relabel is not None:
        labels = np.zeros(len(data), np.int64)
        labels[valid] = new_labels(own, relabel, classes_of_labels(own, classes))
    if (chosen := select(own, classes=classes, **choice)) is not None:
        chosen = np.delete(np.arange(len(data)), np.delete(valid, chosen))
        data, labels = data.subset(chosen), None if labels is None else labels[chosen]
    if labels is not None and (left := np.flatnonzero(labels == NO_LABEL)).size:
        raise DataError(
            f"{data.name} has no labels, and {relabel} gives none to "
            f"{counted(len(left), 'record')}, such as {quoted(data.records.key(left[0]))}; give "
            "each a label, or leave those out with --only"
        )
    return data, labels


def _damaged(data: Dataset) -> Array:
    is_bad = np.zeros(len(data), bool)
    for positions in data.records.chunks(SCAN_BYTES):
        is_bad[positions[list(data.records.damage(positions))]] = True
        for position, record in zip(positions.tolist(), data.records.spans(positions), strict=True):
            try:
                datum_to_array(parse_datum(record))
            except DataError:
                is_bad[position] = True
    return is_bad
