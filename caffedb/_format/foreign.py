"""Telling what a value is, when it is not a plain Datum."""

import re
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

_LABEL = 5
_VARINT, _BYTES = 0, 2

_SIGNATURES = (
    (rb"\Z", "empty"),
    (
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*",
        "a bare image file; wrap such bytes with Writer.write_encoded",
    ),
    (
        rb"\x80[\x02-\x05].*\.\Z|\(([dl]p\d+\n|cnumpy).*\.\Z|cnumpy.*\.\Z",
        "a Python pickle, which caffedb never loads; convert it with the code that wrote it",
    ),
    (rb"\x93NUMPY", "a .npy array; load such values and write them with Writer"),
    (rb"PK\x03\x04", "a zip archive, such as torch.save writes"),
)


def _fields(value: bytes) -> list[Any]:
    """The fields of any protobuf message, or none if `value` is not one."""
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(value))
        return list(fields)
    except DecodeError:
        return []


def wrapped_messages(value: bytes) -> list[bytes]:
    """What field 1 holds: the Datum of SSD's AnnotatedDatum, or the tensors of Caffe2."""
    return [f.data for f in _fields(value) if (f.field_number, f.wire_type) == (1, _BYTES)]


def has_fork_label(value: bytes) -> bool:
    """Whether the label is kept in a way that Caffe's own Datum would misread or drop."""
    fields = _fields(value)
    labels = [field for field in fields if field.field_number == _LABEL]
    if not labels:
        return any(field.field_number > 7 for field in fields)
    if len(labels) > 1 or labels[0].wire_type != _VARINT:
        return True
    return bool(2**31 <= labels[0].data < 2**64 - 2**31)


def describe(value: bytes) -> str:
    """What `value` seems to be, to follow "it is"."""
    for pattern, kind in _SIGNATURES:
        if re.match(pattern, value, re.DOTALL):
            return kind
    tensors = wrapped_messages(value)
    if tensors and all(_is_tensor(tensor) for tensor in tensors):
        return "Caffe2's TensorProtos, a different format; export it with Caffe2"
    return f"damaged or of another format (it starts with {value[:12]!r})"


def _is_tensor(message: bytes) -> bool:
    # A Caffe2 tensor keeps its values in one of the packed fields from 3 on.
    fields = _fields(message)
    return any(field.field_number >= 3 and field.wire_type == _BYTES for field in fields)
