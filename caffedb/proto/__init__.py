"""The compiled messages: `datum_pb2` and `blob_pb2`, made by scripts/compile-protos."""

from caffedb.proto import blob_pb2, datum_pb2

__all__ = ["blob_pb2", "datum_pb2"]
