"""Build, read and train from Caffe's databases, without Caffe."""

from typing import TYPE_CHECKING

from caffedb._lazy import lazy_names
from caffedb.errors import (
    DataError,
    DataWarning,
    Error,
    ExistsError,
    MissingExtraError,
    NotFoundError,
    StorageError,
    UsageError,
)

if TYPE_CHECKING:
    from caffedb import ray as ray
    from caffedb import sources
    from caffedb import torch as torch
    from caffedb._loading.batches import Batch
    from caffedb._loading.transform import Transform
    from caffedb._statistics import channel_stats, compute_mean
    from caffedb._tools.grid import grid
    from caffedb._tools.verify import verify
    from caffedb.blob import array_to_blob, blob_to_array, load_mean, save_mean
    from caffedb.builder import build
    from caffedb.datum import array_to_datum, datum_to_array
    from caffedb.reader import Reader, Record
    from caffedb.writer import Writer
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "_loading.batches": "Batch",
            "_loading.transform": "Transform",
            "_statistics": "channel_stats compute_mean",
            "_tools.grid": "grid",
            "_tools.verify": "verify",
            "blob": "array_to_blob blob_to_array load_mean save_mean",
            "builder": "build",
            "datum": "array_to_datum datum_to_array",
            "ray": "",
            "reader": "Reader Record",
            "sources": "",
            "torch": "",
            "writer": "Writer",
        },
    )

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "DataError",
    "DataWarning",
    "Error",
    "ExistsError",
    "MissingExtraError",
    "NotFoundError",
    "Reader",
    "Record",
    "StorageError",
    "Transform",
    "UsageError",
    "Writer",
    "array_to_blob",
    "array_to_datum",
    "blob_to_array",
    "build",
    "channel_stats",
    "compute_mean",
    "datum_to_array",
    "grid",
    "load_mean",
    "save_mean",
    "sources",
    "verify",
]
