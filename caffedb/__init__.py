"""Build, read and train from Caffe's databases, without Caffe."""

from importlib import import_module
from typing import TYPE_CHECKING

from caffedb._util.pickling import keep_old_paths_loadable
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
    from caffedb import proto as proto
    from caffedb import ray as ray
    from caffedb import sources
    from caffedb import torch as torch
    from caffedb._loading.batches import Batch
    from caffedb._loading.transform import Transform
    from caffedb._tools.download import download
    from caffedb._tools.export import export
    from caffedb._tools.info import DatabaseInfo, MeanInfo, info
    from caffedb._tools.mean import channel_stats, compute_mean
    from caffedb._tools.show import grid
    from caffedb._tools.split import split
    from caffedb._tools.verify import Verdict, verify
    from caffedb.blob import array_to_blob, blob_to_array, load_mean, save_mean
    from caffedb.builder import Report, build
    from caffedb.datum import array_to_datum, datum_to_array
    from caffedb.reader import Reader, Record
    from caffedb.writer import Writer
else:

    def __getattr__(name: str) -> object:
        """A name imports its module on first use, so that `caffedb --help` is quick."""
        if name in ("proto", "ray", "sources", "torch"):
            return import_module(f"caffedb.{name}")
        for home in _HOMES.split() if name in __all__ else ():
            if value := getattr(import_module(f"caffedb.{home}"), name, None):
                return globals().setdefault(name, value)
        raise AttributeError(f"module 'caffedb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


# Searched in this order, so that a name loads little above its own layer.
_HOMES = """datum blob reader writer _tools.mean _tools.info _tools.verify builder _tools.split
    _tools.show _tools.export _tools.download"""

keep_old_paths_loadable()

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "DataError",
    "DataWarning",
    "DatabaseInfo",
    "Error",
    "ExistsError",
    "MeanInfo",
    "MissingExtraError",
    "NotFoundError",
    "Reader",
    "Record",
    "Report",
    "StorageError",
    "Transform",
    "UsageError",
    "Verdict",
    "Writer",
    "array_to_blob",
    "array_to_datum",
    "blob_to_array",
    "build",
    "channel_stats",
    "compute_mean",
    "datum_to_array",
    "download",
    "export",
    "grid",
    "info",
    "load_mean",
    "save_mean",
    "sources",
    "split",
    "verify",
]
