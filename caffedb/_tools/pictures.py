"""Turning CHW arrays into pictures for people to look at."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image

from caffedb._format.arrays import Array, Shape
from caffedb._image.mask import IGNORED
from caffedb._util.staging import staged
from caffedb._util.wording import warn

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}


def to_picture(image: Array, order: str | None) -> Image.Image:
    """Gray or RGB. Of an image that is neither gray nor colour, the first channel is taken."""
    if len(image) in (3, 4):
        planes = image[:3] if order == "rgb" else image[2::-1]
        return Image.fromarray(np.ascontiguousarray(_as_bytes(planes).transpose(1, 2, 0)))
    if image.shape[1:] == (1, 1):  # A vector, such as a record of labels.
        return Image.fromarray(_as_bytes(image.reshape(1, -1)))
    return Image.fromarray(_as_bytes(image[0]))


def mean_picture(name: object, mean: Array, order: str | None) -> Image.Image:
    return to_picture(mean, order or guessed_order(name, mean.shape))


def guessed_order(name: object, shape: Shape) -> str | None:
    """For pixels that do not say their order."""
    if shape[0] != 3 or shape[1:] == (1, 1):
        return None
    order = "rgb" if shape == (3, 32, 32) else "bgr"
    reason = "it has CIFAR's size" if order == "rgb" else "that is usual for Caffe"
    warn(
        f"{name} does not record its channel order, and is taken as {order.upper()} because "
        f"{reason}; --channel-order (channel_order=) says otherwise"
    )
    return order


def overlaid(
    picture: Image.Image, target: Array, order: str | None
) -> tuple[Image.Image, list[int]]:
    """The picture under a CHW target, and the classes that it shows. Class 0 stays clear."""
    picture = picture.convert("RGB")
    if len(target) > 1 or target.dtype.kind == "f":
        layer = to_picture(target, order).convert("RGB").resize(picture.size)
        return Image.blend(picture, layer, 0.5), []
    mask = target[0].astype(np.uint8)
    classes = [number for number in np.unique(mask).tolist() if number]
    colours = np.zeros((256, 4), np.uint8)
    for number in classes:
        colours[number] = *class_colour(number), 150
    layer = Image.fromarray(colours[mask]).resize(picture.size, Image.Resampling.NEAREST)
    picture.paste(layer, mask=layer)
    return picture, classes


def class_colour(number: int) -> tuple[int, int, int]:
    """Steps of the golden ratio keep the hues of any few classes far apart."""
    if number == IGNORED:
        return 255, 255, 255
    hue, brightness = (number - 1) * 0.618034 % 1, 1 - 0.25 * ((number - 1) // 5 % 3)
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 1, brightness))
    return red, green, blue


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
