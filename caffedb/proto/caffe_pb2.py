"""Caffe's and SSD's messages for data, under the module name that old scripts import."""

from typing import TYPE_CHECKING, NoReturn

from caffedb.proto.annotated_datum_pb2 import (
    AnnotatedDatum,
    Annotation,
    AnnotationGroup,
    NormalizedBBox,
)
from caffedb.proto.blob_pb2 import BlobProto, BlobProtoVector, BlobShape
from caffedb.proto.datum_pb2 import Datum
from caffedb.proto.label_map_pb2 import LabelMap, LabelMapItem

__all__ = [
    "AnnotatedDatum",
    "Annotation",
    "AnnotationGroup",
    "BlobProto",
    "BlobProtoVector",
    "BlobShape",
    "Datum",
    "LabelMap",
    "LabelMapItem",
    "NormalizedBBox",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        raise AttributeError(
            f"module {__name__!r} has no attribute {name!r}: caffedb handles only data, so nets "
            "and solvers need Caffe's own caffe_pb2"
        )
