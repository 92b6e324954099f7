"""Build, read and train from Caffe's databases, without Caffe."""

import re
from typing import TYPE_CHECKING

from caffedb._upgrade import keep_old_paths_loadable
from caffedb._util.imports import lazy_names
from caffedb._version import __version__ as __version__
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
    from caffedb import io as io
    from caffedb import proto as proto
    from caffedb import ray as ray
    from caffedb import sources
    from caffedb import torch as torch
    from caffedb._loading.batches import Batches, BatchWithPositions
    from caffedb._loading.render import Batch
    from caffedb._loading.transform import Transform
    from caffedb._tools.browse import Browser, browse
    from caffedb._tools.download import download
    from caffedb._tools.duplicates import duplicates
    from caffedb._tools.export import export
    from caffedb._tools.info import DatabaseInfo, MeanInfo, info
    from caffedb._tools.mean import ChannelStats, channel_stats, compute_mean
    from caffedb._tools.show import grid
    from caffedb._tools.split import split
    from caffedb._tools.verifying import Verdict, verify
    from caffedb.blob import array_to_blob, blob_to_array, load_mean, save_mean
    from caffedb.builder import Report, build
    from caffedb.datum import Boxes, array_to_datum, datum_to_array
    from caffedb.reader import Reader, Record
    from caffedb.sources._base import Skipped
    from caffedb.writer import Writer
else:
    _find = lazy_names(
        globals(),
        {
            **dict.fromkeys(("io", "proto", "ray", "sources", "torch"), ""),
            "_loading.batches": "Batches BatchWithPositions",
            "_loading.render": "Batch",
            "_loading.transform": "Transform",
            "_tools.browse": "Browser browse",
            "_tools.download": "download",
            "_tools.duplicates": "duplicates",
            "_tools.export": "export",
            "_tools.info": "DatabaseInfo MeanInfo info",
            "_tools.mean": "ChannelStats channel_stats compute_mean",
            "_tools.show": "grid",
            "_tools.split": "split",
            "_tools.verifying": "Verdict verify",
            "blob": "array_to_blob blob_to_array load_mean save_mean",
            "builder": "Report build",
            "datum": "Boxes array_to_datum datum_to_array",
            "reader": "Reader Record",
            "sources._base": "Skipped",
            "writer": "Writer",
        },
    )
    _OF_PYCAFFE = (
        r"Net|NetSpec|Layer|Classifier|Detector|Timer|NCCL|TRAIN|TEST|\w+Solver|get_solver|set_\w+"
        r"|solver_\w+|layers|params|draw|net_spec|to_proto|layer_type_list|init_log|log|has_nccl"
    )

    def __getattr__(name: str) -> object:
        if re.fullmatch(_OF_PYCAFFE, name):
            raise AttributeError(
                f"module 'caffedb' has no attribute {name!r}: caffedb handles only data, so "
                "running a net needs Caffe itself; of pycaffe, it has `io` and `proto.caffe_pb2`"
            )
        return _find(name)


def __dir__() -> list[str]:
    return __all__


keep_old_paths_loadable()

__all__ = [
    "Batch",
    "BatchWithPositions",
    "Batches",
    "Boxes",
    "Browser",
    "ChannelStats",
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
    "Skipped",
    "StorageError",
    "Transform",
    "UsageError",
    "Verdict",
    "Writer",
    "array_to_blob",
    "array_to_datum",
    "blob_to_array",
    "browse",
    "build",
    "channel_stats",
    "compute_mean",
    "datum_to_array",
    "download",
    "duplicates",
    "export",
    "grid",
    "info",
    "load_mean",
    "save_mean",
    "sources",
    "split",
    "verify",
]
