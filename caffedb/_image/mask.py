"""From a mask's file to its class numbers."""

from contextlib import suppress

import numpy as np
from PIL import ImageOps

from caffedb._format.arrays import Array, Shape
from caffedb._image import codec, jpeg_segments, pillow
from caffedb._image.header import Header, format_of
from caffedb._image.jpeg import upright
from caffedb._image.jpeg_segments import ORIENTATION_TAG
from caffedb._util.wording import shape_text, some_of
from caffedb.errors import DataError

IGNORED = 255


def class_numbers(data: bytes, header: Header) -> Array:
    """HW uint8, turned by the file's own EXIF rotation: a palette's indices, or gray values."""
    try:
        image = pillow.open_image(header.format, data)
    except Exception:  # Pillow's parsers raise many kinds. OpenCV may yet read it.
        image = None
    if image is not None and image.mode in ("P", "1"):
        try:
            return np.array(ImageOps.exif_transpose(image)).astype(np.uint8)
        except Exception as error:
            raise DataError(f"the {header.format} file is cut short or damaged ({error})") from None
    if header.has_palette:
        raise DataError("its palette's indices cannot be read; save it again as a PNG")
    pixels = codec.decode(data, "color")
    values = pixels[..., 0]
    if (pixels != values[..., None]).any():
        raise DataError("it is in colour; save its class numbers as a gray or palette PNG")
    if image is not None and "A" in image.mode:
        alpha = codec.decode(data, "native")[..., -1]
        if alpha.min() != alpha.max():
            raise DataError("it is partly transparent; save its class numbers without alpha")
    with np.errstate(invalid="ignore"):
        narrow = values.astype(np.uint8)
    if (narrow != values).any():
        raise DataError(
            f"it holds the value {values[narrow != values][0]}, but class numbers are whole and "
            "from 0 to 255; renumber them"
        )
    return narrow


def like_its_image(mask: Array, mask_file: bytes, image_file: bytes, size: Shape) -> Array:
    """With the EXIF rotation of the image, whose upright height and width are `size`."""
    if (turn := _orientation(image_file)) != 1 and _orientation(mask_file) == 1:
        # A mask that has only the upright size was drawn on the upright image.
        turned = upright(mask, turn)
        mask = turned if turned.shape == size else mask
    if mask.shape != size:
        raise DataError(
            f"it is {shape_text(mask.shape)}, but the image is {shape_text(size)}; "
            "give both one size"
        )
    return mask


def as_binary(mask: Array, header: Header) -> Array:
    if header.format == "JPEG":  # It blurs the two values.
        return (mask > 127).astype(np.uint8)
    values = np.flatnonzero(np.bincount(mask.ravel())).tolist()
    if not ({*values} <= {0, 255} or {*values} <= {0, 1}):
        raise DataError(
            f"it holds {some_of(values)}, but --binary-masks is for 0 and 255; leave that option "
            "out, or threshold the masks"
        )
    return np.minimum(mask, 1)


def _orientation(data: bytes) -> int:
    kind = format_of(data)
    if kind == "JPEG":
        return jpeg_segments.read_frame(data).orientation
    if kind in ("PNG", "TIFF", "WebP") and (kind != "PNG" or b"eXIf" in data):
        with suppress(Exception):  # Metadata that cannot be read turns nothing.
            return int(pillow.open_image(kind, data).getexif().get(ORIENTATION_TAG, 1))
    return 1
