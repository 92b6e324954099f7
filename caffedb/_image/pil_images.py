"""Convert the PIL images of a dataset by the same rules as image files."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from caffedb._format.arrays import Array, Shape
from caffedb._image.orientation import ORIENTATION_TAG, orientation_for, rotated_size, upright
from caffedb.errors import DataError


def pixels_of(image: Image.Image, *, gray: bool, channel_order: str | None) -> Array:
    """Return the upright pixels, as HW or CHW."""
    rotated: Any = ImageOps.exif_transpose(image)
    if _is_deep(rotated):
        return np.stack([np.asarray(rotated)] * (1 if gray else 3))
    if rotated.has_transparency_data and rotated.convert("RGBA").getextrema()[3][0] < 255:
        raise DataError(
            "its image is partly transparent; have the dataset paste it on a background, or drop "
            'its alpha with convert("RGB")'
        )
    if gray:
        return np.asarray(rotated.convert("L"))
    planes = np.asarray(rotated.convert("RGBA")).transpose(2, 0, 1)
    return planes[:3] if channel_order == "rgb" else planes[2::-1]


def is_gray(image: Any) -> bool:
    return image.mode in ("1", "L", "LA", "La") or _is_deep(image)


def has_white_as_zero(image: Image.Image) -> bool:
    """Return whether it is black and white with white first, as Pillow's quantize makes it."""
    is_inverted = image.mode == "P" and (image.getpalette() or [])[:6] == [255] * 3 + [0] * 3
    return is_inverted and image.getextrema() == (0, 1)


def _is_deep(image: Any) -> bool:
    return bool(image.mode[0] in "IF")


def rotate_label(image: Image.Image, label: Any, drawn_on: str | None) -> Any:
    """Rotate a mask by its own EXIF orientation, or else by its image's if it was drawn so.

    An array counts as a mask if it has the image's size or a multiple of it, either way up.
    """
    is_pil = isinstance(label, Image.Image)
    if is_pil and orientation_of(label) != 1:
        return np.asarray(ImageOps.exif_transpose(label))
    orientation = orientation_of(image)
    if orientation == 1 or not (is_pil or isinstance(label, np.ndarray)):
        return label
    size = rotated_size(image.size[::-1], orientation)
    mask = np.asarray(label)
    if is_pil or _lies_over(mask.shape[:2], size):
        return upright(mask, orientation_for(orientation, size, mask.shape[:2], drawn_on))
    if _lies_over(mask.shape[1:], size):
        return np.stack([rotate_label(image, plane, drawn_on) for plane in mask])
    return label


def _lies_over(shape: Shape, size: Shape) -> bool:
    multiple = max(shape, default=0) // max(size)
    return sorted(shape) == sorted(side * multiple for side in size)


def orientation_of(image: Image.Image) -> int:
    orientation = image.getexif().get(ORIENTATION_TAG)
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def load_image(content: bytes | None, path: str | None, role: str) -> Image.Image:
    """Return the loaded image of a Hugging Face item that holds a file's bytes or its path."""
    if content is None and not path:
        raise DataError(f"its {role} has neither bytes nor a path; filter such items out")
    try:
        with Image.open(str(path) if content is None else io.BytesIO(content)) as image:
            image.load()
    except FileNotFoundError:
        raise DataError(f"its {role} has no bytes, and there is no file {path}") from None
    except UnidentifiedImageError:
        raise DataError(f"its {role} is not an image file; filter such items out") from None
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise DataError(f"its {role} cannot be decoded ({error}); fix or remove it") from None
    return image
