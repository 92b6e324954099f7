"""From a mask's file to its class numbers."""

import io
import math
from collections.abc import Mapping

import numpy as np

from caffedb._format.arrays import Array, Shape, check_plain_numbers, read_npy_header
from caffedb._image import codec, pillow
from caffedb._image.header import Header, orientation_of
from caffedb._image.jpeg import is_sideways, upright
from caffedb._util.wording import counted, shape_text, some_of
from caffedb.errors import DataError

IGNORED = 255

Colour = tuple[int, int, int]
"""Red, green and blue."""


def class_numbers(data: bytes, header: Header) -> Array:
    """HW uint8, turned by the file's own EXIF rotation: a palette's indices, or gray values."""
    try:
        image = pillow.open_image(header.format, data)
    except Exception:  # Pillow's parsers raise many kinds. OpenCV may yet read it.
        image = None
    if image is not None and image.mode in ("P", "1"):
        try:
            return np.array(pillow.turned(image)).astype(np.uint8)
        except Exception as error:
            raise DataError(f"the {header.format} file is cut short or damaged ({error})") from None
    if header.has_palette:
        raise DataError("its palette's indices cannot be read; save it again as a PNG")
    pixels = codec.decode(data, "color")
    values = pixels[..., 0]
    if (pixels != values[..., None]).any():
        raise DataError(
            "it is in colour; name its colours with --mask-colors, or save its class "
            "numbers as a gray or palette PNG"
        )
    if image is not None and "A" in image.mode:
        alpha = codec.decode(data, "native")[..., -1]
        if alpha.min() != alpha.max():
            raise DataError("it is partly transparent; save its class numbers without alpha")
    return _as_bytes(values)


def from_npy(data: bytes) -> Array:
    stream = io.BytesIO(data)
    shape, is_fortran, dtype = read_npy_header(stream)
    check_plain_numbers(dtype)
    size = shape
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        size = shape[1:] if shape[0] == 1 else shape[:2]
    if len(size) != 2 or len(data) - stream.tell() != math.prod(shape) * dtype.itemsize:
        raise DataError(f"it is {shape_text(shape)}, or is cut short; save one H x W array")
    return _as_bytes(np.ndarray(size, dtype, data, stream.tell(), order="F" if is_fortran else "C"))


def from_colours(data: bytes, header: Header, numbers: Mapping[Colour, int]) -> Array:
    """HW uint8, turned by the file's own EXIF rotation."""
    if (pixels := codec.decode(data, "color")).dtype != np.uint8:
        raise DataError("its colours have more than 8 bits; save it with 8")
    codes = pixels.astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
    by_code = {red << 16 | green << 8 | blue: own for (red, green, blue), own in numbers.items()}
    known, numbered = np.array(sorted(by_code.items())).T
    places = np.minimum(np.searchsorted(known, codes), len(known) - 1)
    if (is_unknown := known[places] != codes).any():
        unknown, counts = np.unique(codes[is_unknown], return_counts=True)
        colour = ", ".join(map(str, int(unknown[counts.argmax()]).to_bytes(3, "big")))
        others = (
            f", and {counted(len(unknown) - 1, 'other colour')} too" if len(unknown) > 1 else ""
        )
        remedy = "a JPEG blurs colours, so use PNG" if header.format == "JPEG" else "add it there"
        raise DataError(
            f"the colour {colour} of {counted(int(counts.max()), 'pixel')} is missing from "
            f"--mask-colors{others}; {remedy}"
        )
    mask: Array = numbered.astype(np.uint8)[places]
    return mask


def white_in_palette(data: bytes, header: Header, indices: Array) -> Array | None:
    """Which pixels are white, if a palette makes all of them black or white."""
    has_palette = header.has_palette or header.format in ("GIF", "BMP")
    if not has_palette or len(_values(indices)) > 2:
        return None
    pixels = codec.decode(data, "color")
    is_white = (pixels == 255).all(axis=2)
    return is_white if (is_white | ~pixels.any(axis=2)).all() else None


def _as_bytes(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        narrow = values.astype(np.uint8)
    if (narrow != values).any():
        raise DataError(
            f"it holds the value {values[narrow != values][0]}, but class numbers are whole and "
            "from 0 to 255; renumber them"
        )
    return narrow


def turn_from_image(mask_file: bytes, image_file: bytes) -> int:
    """The EXIF rotation of the image, unless the mask has its own."""
    turn = orientation_of(image_file)
    return turn if turn != 1 and orientation_of(mask_file) == 1 else 1


def like_its_image(mask: Array, turn: int, size: Shape) -> Array:
    """With the `turn` from its image, whose upright height and width are `size`."""
    if turn != 1:
        # A mask that has only the upright size was drawn on the upright image.
        turned = upright(mask, turn)
        mask = turned if turned.shape[:2] == size else mask
    if mask.shape[:2] != size:
        raise DataError(
            f"it is {shape_text(mask.shape[:2])}, but the image is {shape_text(size)}; "
            "give both one size"
        )
    return mask


def may_be_upright(turn: int, size: Shape) -> bool:
    """Whether `like_its_image` turns a mask whose size cannot show how it was drawn."""
    return turn != 1 and (not is_sideways(turn) or size[0] == size[1])


def _values(mask: Array) -> list[int]:
    values: list[int] = np.flatnonzero(np.bincount(mask.ravel())).tolist()
    return values


def is_binary(mask: Array) -> bool:
    return {*_values(mask)} - {0} in (set(), {1}, {255})


def as_binary(mask: Array) -> Array:
    if not is_binary(mask):
        raise DataError(
            f"it holds {some_of(_values(mask))}, but --binary-masks is for 0 and 255; leave that "
            "option out, or threshold the masks"
        )
    return np.minimum(mask, 1)
