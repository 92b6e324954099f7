"""Tell what a database's value is, when it is not a plain Datum."""

import re
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from caffedb._format.signatures import Kind, identify

_LABEL = 5
_VARINT, _BYTES = 0, 2
_MSGPACK = re.compile(rb"[\x91-\x9f]?[\x81-\x8f]([\xa1-\xbf]|\xc4.)\w|[\x91-\x9f][\xc4-\xc6]", re.S)
"""A map with named fields, or a list that starts with one or with bytes."""
_REWRITE = "load the values with the code that wrote them, and store them with Writer"
_VALUE_KINDS = {
    Kind.IMAGE: "a bare image file; `caffedb build images DB NEW_DB` packs an LMDB of those",
    Kind.PICKLE: f"a Python pickle, which caffedb never loads; {_REWRITE}",
    Kind.NPY: f"a .npy array; {_REWRITE}",
}


def _fields(value: bytes) -> list[Any]:
    """Return the fields of any protobuf message, or none if `value` is not one."""
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(value))
        return list(fields)
    except DecodeError:
        return []


def wrapped_messages(value: bytes) -> list[bytes]:
    """Return what field 1 holds: the Datum of SSD's AnnotatedDatum, or the tensors of Caffe2."""
    return [f.data for f in _fields(value) if (f.field_number, f.wire_type) == (1, _BYTES)]


def has_fork_label(value: bytes) -> bool:
    """Return whether the label is kept in a way that Caffe's own Datum would misread or drop."""
    fields = _fields(value)
    labels = [field for field in fields if field.field_number == _LABEL]
    if not labels:
        return any(field.field_number > 7 for field in fields)
    if len(labels) > 1 or labels[0].wire_type != _VARINT:
        return True
    return bool(2**31 <= labels[0].data < 2**64 - 2**31)


def other_format(value: bytes) -> str | None:
    """Describe the format of a value that is no Datum, or return None if it is unknown."""
    tensors = wrapped_messages(value)
    if tensors and all(_is_tensor(tensor) for tensor in tensors):
        return "Caffe2's TensorProtos, a different format; export it with Caffe2"
    if _MSGPACK.match(value):
        return f"MessagePack (msgpack); {_REWRITE}"
    kind = identify(value)
    # A damaged Datum may look like any of Caffe's messages.
    if kind in (None, Kind.DATUM, Kind.BLOB, Kind.CIFAR):
        return None
    if kind is Kind.TEXT:
        return f"text (it starts with {value[:12]!r})"
    return _VALUE_KINDS.get(kind, kind.value[0])


def _is_tensor(message: bytes) -> bool:
    # A Caffe2 tensor keeps its values in one of the packed fields from 3 on.
    fields = _fields(message)
    return any(field.field_number >= 3 and field.wire_type == _BYTES for field in fields)
