"""The compiled messages: Caffe's and SSD's, made by scripts/compile-protos."""

from caffedb.proto import annotated_datum_pb2, blob_pb2, datum_pb2

__all__ = ["annotated_datum_pb2", "blob_pb2", "datum_pb2"]
