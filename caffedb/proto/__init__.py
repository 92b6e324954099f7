"""The compiled messages: Caffe's and SSD's. scripts/compile-protos makes all but caffe_pb2."""

from caffedb.proto import annotated_datum_pb2, blob_pb2, caffe_pb2, datum_pb2

__all__ = ["annotated_datum_pb2", "blob_pb2", "caffe_pb2", "datum_pb2"]
