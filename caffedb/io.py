"""The conversions of pycaffe's `caffe.io`, with its names, its bytes and its result types.

So `import caffedb as caffe` is enough for a script that only reads and writes data.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from caffedb import datum as datums
from caffedb._format.arrays import Array, as_chw, as_numbers
from caffedb._util.wording import shape_text
from caffedb.blob import in_shape_of
from caffedb.errors import DataError
from caffedb.proto import caffe_pb2
from caffedb.proto.blob_pb2 import BlobProto
from caffedb.proto.datum_pb2 import Datum

__all__ = [
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "datum_to_array",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        raise AttributeError(
            f"module {__name__!r} has no attribute {name!r}: caffedb handles only data in Caffe's "
            "formats; `caffedb.sources.images` loads and resizes files, and `caffedb.Transform` "
            "crops and normalises"
        )


def array_to_datum(arr: ArrayLike, label: int | None = None) -> Datum:
    """Return the Datum of a CHW array.

    arr: uint8 goes to `data`, and any other numbers to `float_data`.
    label: without one, the Datum has no label field.
    """
    if (array := as_numbers(arr, "an image")).ndim != 3:
        raise DataError(
            f"Incorrect array shape: {shape_text(array.shape)} is not C x H x W; for a gray image, "
            "pass arr[None]"
        )
    datum = datums.datum_of(as_chw(array), 0 if label is None else label)
    if label is None:
        datum.ClearField("label")
    return datum


def datum_to_array(datum: Datum) -> Array:
    """Return the CHW image of a Datum, as uint8 or as float64.

    datum: the message. Unlike pycaffe, this also decodes one that holds an image file.
    """
    image = datums.datum_to_array(datum)
    return image if image.dtype == np.uint8 else image.astype(np.float64)


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> BlobProto:
    """Return the BlobProto of an array, with all of its dimensions.

    arr: the numbers, which are stored as float32.
    diff: gradients of the same shape.
    """
    values, blob = as_numbers(arr, "a blob"), BlobProto()
    blob.shape.dim.extend(values.shape)
    blob.data.extend(values.astype(np.float64).ravel().tolist())
    if diff is not None:
        blob.diff.extend(as_numbers(diff, "a diff").astype(np.float64).ravel().tolist())
    return blob


def blobproto_to_array(blob: BlobProto, return_diff: bool = False) -> Array:
    """Return the values of a BlobProto as float64. Those of a mean file are 1 x C x H x W.

    blob: the message.
    return_diff: return its gradients instead.
    """
    values = (blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data)
    if return_diff and not values and (blob.data or blob.double_data):
        raise DataError("the blob has no gradients; leave out return_diff")
    return in_shape_of(blob, np.array(values, np.float64))


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    """Return the bytes of a BlobProtoVector.

    arraylist: an array for each blob.
    """
    return caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(str: bytes) -> list[Array]:
    """Return the blobs of a BlobProtoVector, as float64 arrays.

    str: its bytes.
    """
    try:
        blobs = caffe_pb2.BlobProtoVector.FromString(str).blobs
    except DecodeError:
        raise DataError("these bytes are cut short, or are no BlobProtoVector") from None
    return list(map(blobproto_to_array, blobs))
