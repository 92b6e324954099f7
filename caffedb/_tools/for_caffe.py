"""What will trouble Caffe in a database that is valid."""

import numpy as np

from caffedb._format.arrays import Indices
from caffedb._store.records import Records

LACKS_VALUES = (
    "some of its points are missing, and their NaN would spoil Caffe's EuclideanLoss; `caffedb ls` "
    "marks those records as missing, and `caffedb copy --without` takes its lines"
)


def troubles_for_caffe(records: Records) -> list[str]:
    """Why Caffe cannot read it."""
    found = []
    for shard in records.shards:
        if not shard.file.count:
            found.append(f"{shard.path}: there are no records, so Caffe cannot read it")
        if warning := shard.foreign_keys_warning:
            found.append(warning)
        if shard.file.is_lmdb_1:
            found.append(
                f"{shard.path} is in LMDB 1.0's format, which Caffe cannot open; "
                "`caffedb copy` writes the older one"
            )
    return found


def order_warning(records: Records, labels: Indices) -> str | None:
    """Given the label of each record."""
    runs = 1 + np.count_nonzero(np.diff(labels))
    if not 1 < len(np.unique(labels)) == runs <= len(labels) // 2:
        return None
    return (
        f"{records.name}: the records are sorted by label, and Caffe reads them in that order; "
        "to train on them, use `caffedb copy --shuffle`"
    )
