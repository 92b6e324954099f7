"""One square of a grid: a picture, what is drawn over it, and its caption."""

import colorsys
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from caffedb._format.arrays import Array
from caffedb._image.mask import IGNORED

LINE = 14
_TAG, _MASK_OPACITY, _SEAM = 11, 150, 2
_FEW_POINTS = 21
"""The colours of more could not be told apart, and large dots would hide the image."""

font = cache(ImageFont.load_default)


class Tile:
    """`orders` are the channel orders of the image and of a target that is one."""

    def __init__(self, side: int, orders: tuple[str | None, str | None] = (None, None)) -> None:
        self.side, self._orders = side, orders
        self.width = side
        self._size = (side, side)
        """The width and the height of the image, before it was fitted."""
        self.picture: Image.Image | None = None
        self.caption = [""]
        self.legend: set[tuple[int, str, tuple[int, int, int]]] = set()
        """The number, the text and the colour of each class or point that is drawn."""

    def show(self, image: Array, columns: Sequence[str] = ()) -> None:
        """A CHW image. Floats in a single row are written out, under the names of `columns`."""
        if not are_features(image):
            self.picture = fitted(to_picture(image, self._orders[0]), self.side).convert("RGB")
            self._size = image.shape[2], image.shape[1]
            return
        self.picture = Image.new("RGB", (self.side, self.side), "white")
        pen = ImageDraw.Draw(self.picture)
        pen.rectangle((0, 0, self.side - 1, self.side - 1), outline="silver")
        self.write(pen, self.numbers(image.ravel(), columns, (self.side - 4) // LINE, 4), 0, 2)

    def show_beside(self, image: Array) -> None:
        """A CHW target, to the right of its image. Its floats may have any range, as depths do."""
        assert self.picture
        values = _as_bytes(image, stretches=len(image) != 3)
        both = Image.new("RGB", (2 * self.side + _SEAM, self.side), "white")
        right = fitted(to_picture(values, self._orders[1]), self.side)
        both.paste(
            self.picture, (self.side - self.picture.width, (self.side - self.picture.height) // 2)
        )
        both.paste(right, (self.side + _SEAM, (self.side - right.height) // 2))
        self.picture, self.width = both, both.width

    def dots(self, points: Array, names: Sequence[str]) -> None:
        """K x 2 in the image's pixels, each in a colour of its own. NaN is not drawn."""
        assert self.picture
        pen, radius = ImageDraw.Draw(self.picture), 3 if len(points) <= _FEW_POINTS else 1.5
        centres = (points + 0.5) * np.divide(self.picture.size, self._size) - 0.5
        for number, (x, y) in enumerate(centres.tolist()):
            if abs(x) + abs(y) < 4 * self.side:
                frame = x - radius, y - radius, x + radius, y + radius
                pen.ellipse(frame, class_colour(number + 1), "black" if radius > 2 else None)
        for number in range(len(points) if len(points) <= _FEW_POINTS else 0):
            self._explain(number, names, class_colour(number + 1))

    def paint(self, mask: Array, names: Sequence[str]) -> None:
        """Class 0 stays clear, or is black where there is no picture under it."""
        numbers, is_alone = mask.astype(np.uint8), self.picture is None
        classes, colours = np.unique(numbers).tolist(), np.zeros((256, 4), np.uint8)
        for number in filter(None, classes):
            colours[number] = *class_colour(number), 255 if is_alone else _MASK_OPACITY
        layer = Image.fromarray(colours[numbers])
        size = self.picture.size if self.picture else _size_within(layer, self.side)
        layer = layer.resize(size, Image.Resampling.NEAREST)
        self.picture = self.picture or Image.new("RGB", size)
        self.picture.paste(layer, mask=layer)
        for number in classes if is_alone else filter(None, classes):
            self._explain(number, names, class_colour(number) if number else (0, 0, 0))

    def _explain(self, number: int, names: Sequence[str], colour: tuple[int, int, int]) -> None:
        self.legend.add((number, self.named(number, names, self.side - 16), colour))

    def outline(
        self, corners: Array, labels: Sequence[int], names: Sequence[str], *, thin: Sequence[bool]
    ) -> None:
        """Boxes in their classes' colours, each with a tag. The corners are fractions."""
        assert self.picture
        pen, last = ImageDraw.Draw(self.picture), np.subtract(self.picture.size, 1)
        ends = np.clip(np.nan_to_num(corners), 0, 1).reshape(-1, 2, 2)
        frames = np.rint(np.sort(ends, axis=1) * last).reshape(-1, 4).tolist()
        for frame, label, is_thin in zip(frames, labels, thin, strict=True):
            pen.rectangle(frame, outline=class_colour(label), width=1 if is_thin else 2)
        for (left, top, _, _), label in zip(frames, labels, strict=True):  # No line crosses a tag.
            text, colour = self.named(label, names, self.side // 2, 10), class_colour(label)
            width = font(10).getlength(text) + 3
            left, top = max(min(left, self.picture.width - width), 0), max(top - _TAG, 0)
            pen.rectangle((left, top, left + width, top + _TAG), colour)
            is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 128
            pen.text((left + 2, top - 1), text, "black" if is_light else "white", font(10))

    def write(self, pen: ImageDraw.ImageDraw, lines: Sequence[str], left: int, top: int) -> None:
        for number, line in enumerate(lines):
            corner = left + (self.width - font(12).getlength(line)) / 2, top + number * LINE
            pen.text(corner, line, "black", font(12))

    def named(self, label: int, names: Sequence[str], width: int = 0, size: int = 12) -> str:
        """The number, and as much of its name as fits."""
        name = _drawable(names, label)
        text = f"{label} {name}".strip()
        while name and font(size).getlength(text) > (width or self.side):
            name = name[:-1]
            text = f"{label} {name}..."
        return text

    def numbers(
        self, vector: Array, columns: Sequence[str], most_lines: int, margin: int = 0
    ) -> list[str]:
        lines: list[str] = []
        width, measure = self.side - margin, font(12).getlength
        for count, value in enumerate(vector[: 20 * most_lines].tolist()):
            word = f"{value:.4g}" if abs(value) < 1e4 or abs(value) >= 1e7 else f"{value:.0f}"
            name = _drawable(columns, count)
            while name and measure(f"{name} {word}") > width:
                name = name[:-1]
            word = f"{name} {word}".lstrip()
            if lines and measure(f"{lines[-1]},  {word}") <= width:
                lines[-1] += f",  {word}"
            elif len(lines) < most_lines - (len(vector) - count > 1):
                lines.append(word)
            else:
                return [*lines[: most_lines - 1], f"... of {len(vector):,}"]
        return lines


def are_features(image: Array) -> bool:
    return image.dtype.kind == "f" and image.size == max(image.shape)


def to_picture(image: Array, order: str | None) -> Image.Image:
    """Gray or RGB. Of a CHW image that is neither gray nor colour, the first channel is taken."""
    if len(image) in (3, 4):
        planes = image[:3] if order == "rgb" else image[2::-1]
        return Image.fromarray(np.ascontiguousarray(_as_bytes(planes).transpose(1, 2, 0)))
    is_a_column = image.shape[1:] == (1, 1)
    return Image.fromarray(_as_bytes(image.reshape(1, -1) if is_a_column else image[0]))


def fitted(picture: Image.Image, side: int) -> Image.Image:
    how = Image.Resampling.NEAREST if side >= max(picture.size) else Image.Resampling.BICUBIC
    return picture.resize(_size_within(picture, side), how, reducing_gap=2)


def class_colour(number: int) -> tuple[int, int, int]:
    """Steps of the golden ratio keep the hues of any few classes far apart."""
    if number == IGNORED:
        return 255, 255, 255
    hue, brightness = (number - 1) * 0.618034 % 1, 1 - 0.25 * ((number - 1) // 5 % 3)
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 1, brightness))
    return red, green, blue


def _size_within(picture: Image.Image, side: int) -> tuple[int, int]:
    scale = side / max(picture.size)
    return max(1, round(picture.width * scale)), max(1, round(picture.height * scale))


def _drawable(names: Sequence[str], number: int) -> str:
    # Pillow's own font has little beyond ASCII: accents are dropped, and other scripts left out.
    name = unicodedata.normalize("NFKD", names[number][:80]) if 0 <= number < len(names) else ""
    return "".join(c for c in name if c.isascii() and c.isprintable()).strip()


def _as_bytes(values: Array, *, stretches: bool = False) -> Array:
    """Floats from 0 to 1 or to 255 keep their brightness; others are stretched to fit."""
    if values.dtype == np.uint8:
        return values
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = finite.min(), finite.max()
    if low >= 0 and high <= 255 and not stretches:
        low, high = 0, 1 if high <= 1 else 255
    scaled: Array = np.rint((finite - low) * (255 / (high - low or 1))).astype(np.uint8)
    return scaled
