"""Read and apply EXIF orientations, the eight ways to rotate and mirror. 1 means upright."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._util.wording import option
from caffedb.errors import DataError

ORIENTATION_TAG = 0x0112


def exif_orientation(exif: bytes) -> int | None:
    """Return the orientation in the EXIF data of any format, or None if it is missing or broken."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, directory)
        for entry in range(count):
            tag, value = struct.unpack_from(f"{order}H6xH", exif, directory + 2 + 12 * entry)
            if tag == ORIENTATION_TAG and 1 <= value <= 8:
                return int(value)
    return None


def is_sideways(orientation: int) -> bool:
    """Return whether setting an image upright exchanges its height and its width."""
    return orientation >= 5


def rotated_size(size: Shape, orientation: int) -> Shape:
    """Return the upright height and width of a stored image, or the stored ones of an upright."""
    return size[::-1] if is_sideways(orientation) else size


def reversed_axes(orientation: int) -> tuple[bool, bool]:
    """Return whether setting an image upright reverses x and y, after any swap of the two."""
    return orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def upright(pixels: Array, orientation: int) -> Array:
    if is_sideways(orientation):
        pixels = pixels.swapaxes(0, 1)
    across, down = reversed_axes(orientation)
    if across:
        pixels = pixels[:, ::-1]
    if down:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def orientation_for(
    orientation: int, size: Shape, stated: Sequence[float] | None, drawn_on: str | None
) -> int:
    """Return the orientation that makes an annotation fit its image, which has this upright `size`.

    stated: the height and width that the annotation has or states. Which of them is longer tells
        how it was drawn, even if the image was resized later. Where it cannot, `drawn_on` does.
    """
    if stated and is_sideways(orientation):
        agreement = (stated[0] - stated[1]) * (size[0] - size[1])
        if agreement:
            return 1 if agreement > 0 else orientation
    if orientation != 1 and drawn_on is None:
        raise DataError(
            f"the image has an EXIF rotation (orientation {orientation}), and no size shows "
            "whether it was annotated before or after that turn; give "
            f"{option('drawn_on', 'upright')} if the tool showed it upright, as most do, or else "
            f"{option('drawn_on', 'stored')}"
        )
    return orientation if drawn_on == "stored" else 1
