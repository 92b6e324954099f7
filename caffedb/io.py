"""These are the conversions and image functions of `caffe.io`, with pycaffe's names and results.

So `import caffedb as caffe` is enough for a script that only reads and writes data.
"""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NoReturn

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from caffedb import datum as datums
from caffedb._format.arrays import Array, as_chw, as_numbers, could_be_hwc
from caffedb._image import codec, pillow, tiff
from caffedb._image.header import read_header
from caffedb._image.tiff import Tag
from caffedb._util.checks import check_whole
from caffedb._util.files import StrPath, reading
from caffedb._util.imports import require
from caffedb._util.wording import located, shape_text, warn
from caffedb.blob import in_shape_of
from caffedb.errors import DataError, UsageError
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
    "load_image",
    "resize_image",
]

_LUMINANCE = 0.2125, 0.7154, 0.0721  # Of red, green and blue. OpenCV and Pillow have others.

if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        raise AttributeError(
            f"module {__name__!r} has no attribute {name!r}: caffedb handles only data in Caffe's "
            "formats; `caffedb.Transform` crops and normalises"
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
    if could_be_hwc(array.shape):  # Scripts that only read it back again are right, so go on.
        warn(
            f"an image of {shape_text(array.shape)} looks like HWC, and is stored as it is, so "
            f"Caffe will see {len(array)} channels; for HWC, pass arr.transpose(2, 0, 1)"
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


def load_image(filename: StrPath | BinaryIO, color: bool = True) -> Array:
    """Return an image as pycaffe loads it: H x W x 3 float32 in RGB order, from 0 to 1.

    As in pycaffe, alpha is dropped, EXIF rotation is not applied, and a 16-bit colour PNG keeps its
    top 8 bits. A colour JPEG may differ by a few levels of 255, as it does between builds of
    libjpeg. A file from which pycaffe gets no such image, such as an animation, is refused.

    filename: the path of the file, or a file that is open for reading bytes.
    color: False gives H x W x 1, which for a colour image is its luminance.
    """
    if isinstance(filename, str | os.PathLike):
        name = os.fspath(filename)
        with reading(name):
            data = Path(name).read_bytes()
    elif hasattr(filename, "read") and isinstance(data := filename.read(), bytes):
        name = getattr(filename, "name", "the open file")
    else:
        raise UsageError(f"filename must be a path or a file opened with 'rb', not {filename!r}")
    with located(name):
        pixels = _stored_pixels(data)
    image = np.atleast_3d(pixels)[..., :3] / np.iinfo(pixels.dtype).max
    if image.shape[2] == 1:
        image = image.repeat(3 if color else 1, axis=2)
    elif not color:
        image = (image @ _LUMINANCE)[..., None]
    return np.asarray(image, np.float32)


def _stored_pixels(data: bytes) -> Array:
    """Return the gray or RGB values that pycaffe starts from, as uint8 or uint16."""
    header = read_header(data)
    unusual = DataError(
        f"pycaffe gets wrong pixels or none from this kind of {header.format}; save it as a PNG"
    )
    if header.format == "TIFF":
        # pycaffe takes a TIFF's numbers as they are stored, whatever its tags say that they mean.
        tags = tiff.read_tags(data)
        is_gray_or_rgb = (tags[Tag.PHOTOMETRIC], tags[Tag.CHANNELS]) in ((1, 1), (2, 3), (2, 4))
        is_unsigned = tags[Tag.SAMPLE_FORMAT] == 1 and header.bits in (8, 16)
        if not (is_gray_or_rgb and is_unsigned) or tags.is_premultiplied or header.orientation > 1:
            raise unusual
    elif header.format not in ("JPEG", "PNG") and header.bits > 8:
        raise unusual
    try:
        image = pillow.open_image(header.format, data)
        if getattr(image, "n_frames", 1) > 1:
            raise DataError("the file has several frames or pages; save the one that you want")
        # Pillow has other decoders for a PNM of text, or one whose white is not 255.
        if header.format == "PNM" and (image.tile[0][0] != "raw" or image.mode.startswith("I")):
            raise unusual
        if image.mode.startswith("I"):
            return np.array(image).astype(np.uint16)
        if header.format != "TIFF" or header.bits == 8:
            image.info.pop("transparency", None)  # Pillow warns when it drops a palette's alpha.
            return np.array(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    except DataError:
        raise
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise DataError(
            f"the {header.format} file is cut short or damaged ({error}); get it again"
        ) from None
    return codec.decode(data, "native")[..., 2::-1]  # Pillow has no colour of 16 bits.


def resize_image(im: ArrayLike, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """Return an H x W x K image in another size, as float32 on the same scale.

    The values are those of pycaffe with scikit-image 0.15, to a millionth of the largest. So an
    image of one or three channels is smoothed before it shrinks, and any other is not. This needs
    the `pycaffe` extra.

    im: the image, with any number of channels.
    new_dims: the new height and width.
    interp_order: 0 takes the nearest pixel, 1 is bilinear, 3 is bicubic, and 5 is the highest. With
        one or three channels, 0 is refused where a new pixel lies midway between two old ones.
    """
    image = as_numbers(im, "im")
    if image.ndim != 3 or not image.size:
        raise DataError(
            f"im must be H x W x K with some pixels, not of shape {image.shape}; for a gray image, "
            "pass im[..., None]"
        )
    if not np.isfinite(image).all():
        raise DataError("im has NaN or infinity; replace them, as numpy.nan_to_num does")
    if np.shape(new_dims) != (2,):
        raise UsageError(f"new_dims must be (height, width), not {new_dims!r}")
    whole = (int(n) if isinstance(n, float | np.floating) and n % 1 == 0 else n for n in new_dims)
    size = [check_whole("each of new_dims", side, least=1) for side in whole]
    order = check_whole("interp_order", interp_order, most=5)
    transform, ndimage = require("skimage.transform"), require("scipy.ndimage")

    if image.dtype == np.float16:  # SciPy has no such type.
        image = image.astype(np.float32)
    if image.shape[2] not in (1, 3):
        zoomed = ndimage.zoom(image, [*np.divide(size, image.shape[:2]), 1], order=order)
        return np.asarray(zoomed, np.float32)
    if image.min() == image.max():
        return np.full((*size, image.shape[2]), image.min(), np.float32)
    pairs = zip(image.shape[:2], size, strict=True)
    if order == 0 and any(old // math.gcd(old, new) % 2 == 0 for old, new in pairs):
        raise UsageError(
            f"from {shape_text(image.shape[:2])} to {shape_text(size)}, new pixels lie midway "
            "between old ones, and pycaffe's choice with interp_order=0 depends on rounding "
            "errors; give interp_order=1, or for a mask use Pillow's resize with NEAREST"
        )
    # Today's skimage.transform.resize has other cubics, so these are the steps of 0.15's.
    down, across = np.divide(image.shape[:2], size)
    blur = max(down - 1, 0) / 2, max(across - 1, 0) / 2, 0
    smooth = ndimage.gaussian_filter(image.astype(np.float64), blur, mode="mirror")
    to_old = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    resized = transform.warp(smooth, to_old, output_shape=size, order=order, mode="reflect")
    return np.asarray(resized, np.float32)
