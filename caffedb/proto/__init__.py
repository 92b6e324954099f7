"""The compiled messages: `datum_pb2` and `blob_pb2`, made by scripts/compile-protos."""
