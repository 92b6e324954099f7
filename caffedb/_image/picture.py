"""PIL images, which are converted by the same rules as image files."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from caffedb._format.arrays import Array, Shape
from caffedb._image.convert import turn_for
from caffedb._image.jpeg import is_sideways, upright
from caffedb._image.jpeg_segments import ORIENTATION_TAG
from caffedb.errors import DataError

_GRAY_MODES = ("1", "L", "LA", "La")


def pixels_of(picture: Image.Image, *, gray: bool, channel_order: str | None) -> Array:
    """Upright, and HW or CHW."""
    turned: Any = ImageOps.exif_transpose(picture)
    if not _is_deep(turned) and _is_transparent(turned):
        raise DataError(
            "its image is partly transparent; have the dataset paste it on a background, or drop "
            'its alpha with convert("RGB")'
        )
    if _is_deep(turned):
        return np.stack([np.asarray(turned)] * (1 if gray else 3))
    if gray:
        return np.asarray(turned.convert("L"))
    planes = np.asarray(turned.convert("RGBA")).transpose(2, 0, 1)
    return planes[:3] if channel_order == "rgb" else planes[2::-1]


def is_gray(picture: Any) -> bool:
    return picture.mode in _GRAY_MODES or _is_deep(picture)


def has_white_as_zero(picture: Image.Image) -> bool:
    """As Pillow's quantize makes it of a black and white picture."""
    is_inverted = picture.mode == "P" and (picture.getpalette() or [])[:6] == [255] * 3 + [0] * 3
    return is_inverted and picture.getextrema() == (0, 1)


def _is_transparent(picture: Any) -> bool:
    return bool(picture.has_transparency_data and picture.convert("RGBA").getextrema()[3][0] < 255)


def _is_deep(picture: Any) -> bool:
    return bool(picture.mode[0] in "IF")


def turned_like(picture: Image.Image, label: Any, drawn_on: str | None) -> Any:
    """A mask gets its own EXIF rotation, or else its image's if it was drawn before that.

    An array counts as a mask if it has the image's size or a multiple of it, either way up.
    """
    is_picture = isinstance(label, Image.Image)
    if is_picture and orientation_of(label) != 1:
        return np.asarray(ImageOps.exif_transpose(label))
    if (turn := orientation_of(picture)) == 1 or not (is_picture or isinstance(label, np.ndarray)):
        return label
    size = picture.size if is_sideways(turn) else picture.size[::-1]
    mask = np.asarray(label)
    if is_picture or _lies_over(mask.shape[:2], size):
        return upright(mask, turn_for(turn, size, mask.shape[:2], drawn_on))
    if _lies_over(mask.shape[1:], size):
        return np.stack([turned_like(picture, plane, drawn_on) for plane in mask])
    return label


def _lies_over(shape: Shape, size: Shape) -> bool:
    multiple = max(shape, default=0) // max(size)
    return sorted(shape) == sorted(side * multiple for side in size)


def orientation_of(picture: Image.Image) -> int:
    turn = picture.getexif().get(ORIENTATION_TAG)
    return int(turn) if turn and turn in range(1, 9) else 1


def picture_in(content: bytes | None, path: str | None, role: str) -> Image.Image:
    if content is None and not path:
        raise DataError(f"its {role} has neither bytes nor a path; filter such items out")
    try:
        with Image.open(str(path) if content is None else io.BytesIO(content)) as picture:
            picture.load()
    except FileNotFoundError:
        raise DataError(f"its {role} has no bytes, and there is no file {path}") from None
    except UnidentifiedImageError:
        raise DataError(f"its {role} is not an image file; filter such items out") from None
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise DataError(f"its {role} cannot be decoded ({error}); fix or remove it") from None
    return picture
