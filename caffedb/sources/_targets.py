"""A label database that only repeats the label of each image."""

import numpy as np

from caffedb._schema import VECTOR, Schema
from caffedb.datum import parse_datum
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum


def schema_of_labels(images: Schema, heading: str | None = None) -> Schema:
    """Return the schema of a label database that holds each image's label as a float."""
    return Schema(VECTOR, (heading,) if heading and not images.names else None, images.names)


def label_record(image: bytes) -> bytes:
    """Return the record of a label database that holds the label of an image's record."""
    label = parse_datum(image).label
    if np.float32(label).item() != label:
        raise DataError(
            f"float32, which the label database stores, cannot hold the label {label}; scale it"
        )
    return Datum(channels=1, height=1, width=1, label=label, float_data=[label]).SerializeToString()
