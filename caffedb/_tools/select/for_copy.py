"""The records that `caffedb copy` takes, and their new labels."""

from pathlib import Path
from typing import Any

import numpy as np

from caffedb._format.arrays import Indices
from caffedb._store.scan import invalid_in, undecodable_in
from caffedb._targets.names import Classes
from caffedb._tools.select import classes_of_labels, select
from caffedb._tools.select.relabel import new_labels
from caffedb.reader import Reader, view_of


def chosen_for_copy(
    db: Reader, relabel: Path | None, classes: Classes | None, *, skip_bad: bool, **choice: Any
) -> tuple[Reader, Indices | None]:
    """A record whose label cannot be read is taken, so that `skip_bad` names it in its turn."""
    view, valid = view_of(db), None
    if skip_bad and (relabel or choice["label"]):
        is_bad = invalid_in(view)
        if choice["label"] and view.target_kind.has_own_database:
            is_bad |= undecodable_in(view.targets or view)
        view = view.subset(valid := np.flatnonzero(~is_bad))
    labels = (
        None if relabel is None else new_labels(view, relabel, classes_of_labels(view, classes))
    )
    chosen = select(view, classes=classes, **choice)
    if valid is not None and labels is not None:
        labels, own = np.zeros(len(db), np.int64), labels
        labels[valid] = own
    if chosen is None:
        return db, labels
    if valid is not None:
        chosen = np.delete(np.arange(len(db)), np.delete(valid, chosen))
    return db[chosen], None if labels is None else labels[chosen]
