"""From users' labels to the schema and the records of a label database."""

import numpy as np

from caffedb._format.arrays import Array, channels_first, check_record_shape, value_warning
from caffedb._format.encode import RecordKind
from caffedb._schema import KINDS, VECTOR, Schema, infer_kind
from caffedb._schema.classes import Names
from caffedb._util.wording import shape_text
from caffedb.datum import parse_datum
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum


def target_records(labels: Array, layout: str | None) -> tuple[Array, dict[str, str]]:
    """N numbers, vectors or masks as NCHW, with warnings by their kind.

    Integer masks become bytes. All else, but images of bytes, becomes float32.
    """
    if labels.ndim > 4:
        raise DataError(f"a label of {shape_text(labels.shape[1:])} is no vector, mask or image")
    if labels.ndim <= 2:
        records = labels.reshape(len(labels), -1, 1, 1)
    else:
        records = labels[:, None] if labels.ndim == 3 else _channels_first(labels, layout)
    is_mask = labels.ndim > 2 and records.dtype.kind != "f"
    check_record_shape(records.shape[1:], is_float=not is_mask)
    if not is_mask:
        warning = value_warning(records)
        return records.astype(np.float32), {warning: f"labels: {warning}"} if warning else {}
    narrow = records.astype(np.uint8)
    if (narrow != records).any():
        raise DataError(
            f"a mask holds the value {records[narrow != records][0]}, but class numbers are from 0 "
            "to 255, where 255 means ignore; renumber them, or pass floats"
        )
    return narrow, {}


def schema_of_targets(
    form: RecordKind, kind: str | None, names: Names | None, channel_order: str | None = None
) -> Schema:
    """For a user's arrays of targets. `names` are of a mask's values, or of as many columns."""
    own = Schema().as_kind(KINDS[kind] if kind else infer_kind(form), form).target
    fits = own.holds_classes or not (own.is_picture or own.misfit(form, names or ()))
    return Schema(own, names if fits else None, None, channel_order if form.shape[0] == 3 else None)


def schema_of_labels(images: Schema, heading: str | None = None) -> Schema:
    """Of a label database that holds each image's label as a float."""
    return Schema(VECTOR, (heading,) if heading and not images.names else None, images.names)


def label_record(image: bytes) -> bytes:
    """The label of an image's record, as a label database has it."""
    label = parse_datum(image).label
    if np.float32(label).item() != label:
        raise DataError(
            f"float32, which the label database stores, cannot hold the label {label}; scale it"
        )
    return Datum(channels=1, height=1, width=1, label=label, float_data=[label]).SerializeToString()


def _channels_first(labels: Array, layout: str | None) -> Array:
    """A single channel shows the layout, whatever the images' is."""
    if (labels.shape[1] == 1) != (labels.shape[3] == 1):
        layout = "chw" if labels.shape[1] == 1 else "hwc"
    return labels if labels.shape[2:] == (1, 1) else channels_first(labels, layout)
