"""Turning CHW arrays into pictures for people to look at."""

from pathlib import Path

import numpy as np
from PIL import Image

from caffedb._arrays import Array
from caffedb._messages import warn
from caffedb._staging import staged
from caffedb.errors import UsageError

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}


def to_picture(image: Array, order: str | None) -> Image.Image:
    """Gray or RGB. Of an image that is neither gray nor colour, the first channel is taken."""
    if len(image) in (3, 4):
        planes = image[:3] if order == "rgb" else image[2::-1]
        return Image.fromarray(np.ascontiguousarray(_as_bytes(planes).transpose(1, 2, 0)))
    if image.shape[1:] == (1, 1):  # A vector, such as a record of labels.
        return Image.fromarray(_as_bytes(image.reshape(1, -1)))
    return Image.fromarray(_as_bytes(image[0]))


def mean_picture(path: Path, mean: Array, order: str | None) -> Image.Image:
    if order is None and len(mean) == 3:
        order = "rgb" if mean.shape == (3, 32, 32) else "bgr"
        reason = "it has CIFAR's size" if order == "rgb" else "that is usual for Caffe"
        warn(
            f"{path} does not record its channel order, and is taken as {order.upper()} because "
            f"{reason}; --channel-order says otherwise"
        )
    return to_picture(mean, order)


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_FORMATS:
        raise UsageError(f"{path}: a picture's name must end in {', '.join(PICTURE_FORMATS)}")


def save_picture(picture: Image.Image, path: Path) -> None:
    with staged(path) as new:
        picture.save(new, PICTURE_FORMATS[path.suffix.lower()])


def _as_bytes(values: Array) -> Array:
    """Floats from 0 to 1 or to 255 keep their brightness; others are stretched to fit."""
    if values.dtype == np.uint8:
        return values
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = finite.min(), finite.max()
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    scaled: Array = np.rint((finite - low) * (255 / (high - low or 1))).astype(np.uint8)
    return scaled
