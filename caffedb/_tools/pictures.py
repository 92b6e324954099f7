"""Turning CHW arrays into pictures for people to look at."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image

from caffedb._format.arrays import Array, Shape
from caffedb._format.encode import RecordKind
from caffedb._image.mask import IGNORED
from caffedb._targets import MASK, VECTOR, TargetKind, infer_kind
from caffedb._targets.storing import form_of_array
from caffedb._util.staging import staged
from caffedb._util.wording import warn

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}


def to_picture(image: Array, order: str | None) -> Image.Image:
    """Gray or RGB. Of an image that is neither gray nor colour, the first channel is taken."""
    if len(image) in (3, 4):
        planes = image[:3] if order == "rgb" else image[2::-1]
        return Image.fromarray(np.ascontiguousarray(_as_bytes(planes).transpose(1, 2, 0)))
    if infer_kind(form_of_array(image)) is VECTOR:
        return Image.fromarray(_as_bytes(image.reshape(1, -1)))
    return Image.fromarray(_as_bytes(image[0]))


def mean_picture(name: object, mean: Array, order: str | None) -> Image.Image:
    return to_picture(mean, order or guessed_order(name, mean.shape))


def guessed_order(name: object, shape: Shape) -> str | None:
    """For pixels that do not say their order."""
    if shape[0] != 3 or infer_kind(RecordKind(shape, is_float=True)) is VECTOR:
        return None
    order = "rgb" if shape == (3, 32, 32) else "bgr"
    reason = "it has CIFAR's size" if order == "rgb" else "that is usual for Caffe"
    warn(
        f"{name} does not record its channel order, and is taken as {order.upper()} because "
        f"{reason}; --channel-order (channel_order=) says otherwise"
    )
    return order


def overlaid(
    picture: Image.Image, target: Array, kind: TargetKind, order: str | None
) -> tuple[Image.Image, list[int]]:
    """The picture under a CHW target, and the classes that it shows. Class 0 stays clear."""
    picture = picture.convert("RGB")
    if kind is not MASK:
        layer = to_picture(target, order).convert("RGB").resize(picture.size)
        return Image.blend(picture, layer, 0.5), []
    layer, classes = coloured(target, picture.size, opacity=150)
    picture.paste(layer, mask=layer)
    return picture, [number for number in classes if number]


def coloured(
    mask: Array, size: tuple[int, int], opacity: int = 255
) -> tuple[Image.Image, list[int]]:
    """An RGBA picture of a 1 x H x W mask, in which class 0 is clear black, and its classes."""
    numbers = mask[0].astype(np.uint8)
    classes, colours = np.unique(numbers).tolist(), np.zeros((256, 4), np.uint8)
    for number in filter(None, classes):
        colours[number] = *class_colour(number), opacity
    return Image.fromarray(colours[numbers]).resize(size, Image.Resampling.NEAREST), classes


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
