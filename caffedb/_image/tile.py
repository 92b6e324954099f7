"""Draw one square of a grid: a picture, what lies over it, and its caption."""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from caffedb._format.arrays import Array
from caffedb._image.display import Colour, Display, class_colour

LINE = 14
_MASK_OPACITY, _SEAM = 130, 2
_LARGE_SIDE = 400
"""The side from which dots and tags are drawn larger."""
_FEW_POINTS = 21
"""The most points that get large dots and a legend, since more would hide the image."""

font = cache(ImageFont.load_default)


class Tile:
    """A tile is drawn in steps. Its first display is the image's, and its last a target's."""

    def __init__(self, side: int, displays: Sequence[Display]) -> None:
        self.side, self._displays = side, displays
        self.width = side
        self._size = (side, side)
        """The width and the height of the image, before it was fitted."""
        self.picture: Image.Image | None = None
        self.caption: list[str] = []
        self.legend: dict[int, tuple[str, Colour]] = {}
        """The name and the colour of each class or point that is drawn."""

    def draw_image(self, image: Array, columns: Sequence[str] = ()) -> None:
        """Draw a CHW image. Floats in a single row are written out, named by `columns`."""
        if not are_features(image):
            self.picture = fitted(self._displays[0].picture_of(image), self.side).convert("RGB")
            self._size = image.shape[2], image.shape[1]
            return
        self.picture = Image.new("RGB", (self.side, self.side), "white")
        pen = ImageDraw.Draw(self.picture)
        pen.rectangle((0, 0, self.side - 1, self.side - 1), outline="silver")
        self.write(pen, self.vector_lines(image.ravel(), columns, (self.side - 4) // LINE, 4), 0, 2)

    def draw_beside(self, image: Array) -> None:
        """Draw a CHW target to the right of its image."""
        assert self.picture
        display = replace(self._displays[-1], stretches=len(image) != 3)
        left, right = self.picture, fitted(display.picture_of(image), self.side)
        self.width, height = 2 * self.side + _SEAM, max(left.height, right.height)
        self.picture = Image.new("RGB", (left.width + _SEAM + right.width, height), "white")
        self.picture.paste(left, (0, (height - left.height) // 2))
        self.picture.paste(right, (left.width + _SEAM, (height - right.height) // 2))

    def draw_points(self, points: Array, names: Sequence[str]) -> None:
        """Draw K x 2 points, in the image's pixels, each in its own colour. NaN is not drawn."""
        assert self.picture
        pen, are_few = ImageDraw.Draw(self.picture), len(points) <= _FEW_POINTS
        radius = (3 if are_few else 1.5) * (2 if self.side >= _LARGE_SIDE else 1)
        centres = (points + 0.5) * np.divide(self.picture.size, self._size) - 0.5
        for number, (x, y) in enumerate(centres.tolist()):
            if abs(x) + abs(y) < 4 * self.side:
                frame = x - radius, y - radius, x + radius, y + radius
                pen.ellipse(frame, class_colour(number + 1), "black" if are_few else None)
            if are_few:
                self.legend[number] = _name_of(number, names), class_colour(number + 1)

    def draw_mask(self, mask: Array, names: Sequence[str]) -> None:
        """Draw a mask. Class 0 stays clear, or is black where there is no picture under it."""
        numbers, is_alone = mask.astype(np.uint8), self.picture is None
        classes, colours = np.unique(numbers).tolist(), np.zeros((256, 4), np.uint8)
        for number in filter(None, classes):
            colours[number] = *class_colour(number), 255 if is_alone else _MASK_OPACITY
        plain = Image.fromarray(numbers)
        size = self.picture.size if self.picture else _size_within(plain, self.side)
        layer = Image.fromarray(colours[np.asarray(plain.resize(size, Image.Resampling.NEAREST))])
        self.picture = self.picture or Image.new("RGB", size)
        self.picture.paste(layer, mask=layer)
        for number in classes if is_alone else filter(None, classes):
            colour = class_colour(number) if number else (0, 0, 0)
            self.legend[number] = _name_of(number, names), colour

    def draw_boxes(
        self, corners: Array, labels: Sequence[int], names: Sequence[str], *, thin: Sequence[bool]
    ) -> None:
        """Draw boxes in their classes' colours. The corners are fractions.

        A box has a tag only where that fits on it and hides no other. The legend names the rest.
        """
        assert self.picture
        pen, last = ImageDraw.Draw(self.picture), np.subtract(self.picture.size, 1)
        ends = np.clip(np.nan_to_num(corners), 0, 1).reshape(-1, 2, 2)
        frames = np.rint(np.sort(ends, axis=1) * last).reshape(-1, 4).astype(int).tolist()
        covers = np.zeros(self.picture.size[::-1], np.int32)  # How many lines and tags lie there.
        for frame, label, is_thin in zip(frames, labels, thin, strict=True):
            pen.rectangle(frame, outline=class_colour(label), width=1 if is_thin else 2)
            self.legend[label] = _name_of(label, names), class_colour(label)
            _add_edge(covers, frame, 1)
        size = 14 if self.side >= _LARGE_SIDE else 10
        for frame, label in zip(frames, labels, strict=True):
            (name, colour), (left, top, right, bottom) = self.legend[label], frame
            text = _tag_text(label, name, size, right - left)
            if not text or (top <= size and bottom - top < 3 * size):
                continue
            right, top = left + int(font(size).getlength(text)) + 3, max(top - size - 1, 0)
            _add_edge(covers, frame, -1)
            if not (place := covers[top : top + size + 2, left : right + 1]).any():
                place += 1
                pen.rectangle((left, top, right, top + size + 1), colour)
                is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 128
                pen.text((left + 2, top - 1), text, "black" if is_light else "white", font(size))
            _add_edge(covers, frame, 1)

    def write(
        self,
        pen: ImageDraw.ImageDraw,
        lines: Sequence[str],
        left: int,
        top: int,
        ink: str = "black",
    ) -> None:
        for number, line in enumerate(lines):
            corner = left + (self.width - font(12).getlength(line)) / 2, top + number * LINE
            pen.text(corner, line, ink, font(12))

    def label_text(self, label: int, names: Sequence[str]) -> str:
        """Return the label and as much of its name as fits."""
        return shortened(f"{label} {_name_of(label, names)}".strip(), self.side)

    def vector_lines(
        self, vector: Array, columns: Sequence[str], most_lines: int, margin: int = 0
    ) -> list[str]:
        """Return lines that write out a vector's values, as far as they fit."""
        lines: list[str] = []
        width, measure = self.side - margin, font(12).getlength
        for count, value in enumerate(vector[: 20 * most_lines].tolist()):
            word, name = number_text(value), drawable(_name_of(count, columns)[:80])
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


def fitted(picture: Image.Image, side: int) -> Image.Image:
    how = Image.Resampling.NEAREST if side >= max(picture.size) else Image.Resampling.BICUBIC
    return picture.resize(_size_within(picture, side), how, reducing_gap=2)


def number_text(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def drawable(text: str) -> str:
    """Drop accents and put `?` for other scripts, since Pillow's font has little beyond ASCII."""
    return "".join(c if c.isascii() and c.isprintable() else "?" for c in _without_accents(text))


def shortened(text: str, width: int, *, keeps_end: bool = False) -> str:
    """Return as much of the text as can be drawn in this width."""
    text, measure = drawable(text[-width:] if keeps_end else text[:width]), font(12).getlength

    def cut(count: int) -> str:
        return f"...{text[len(text) - count :]}" if keeps_end else f"{text[:count]}..."

    if measure(text) <= width:
        return text
    return cut(
        bisect_right(range(1, len(text)), float(width), key=lambda count: measure(cut(count)))
    )


def _tag_text(label: int, name: str, size: int, width: int) -> str | None:
    """Return the label with its name, or else the label alone, if that fits in this width."""
    for text in (_without_accents(f"{label} {name[:80]}".strip()), str(label)):
        if text.isascii() and font(size).getlength(text) + 3 <= width:
            return text
    return None


def _without_accents(text: str) -> str:
    apart = unicodedata.normalize("NFKD", text)
    return "".join(c for c in apart if not unicodedata.combining(c))


def _name_of(number: int, names: Sequence[str]) -> str:
    return names[number] if 0 <= number < len(names) else ""


def _add_edge(counts: Array, frame: Sequence[int], amount: int) -> None:
    left, top, right, bottom = frame
    counts[[top, bottom], left : right + 1] += amount
    counts[top + 1 : bottom, [left, right]] += amount


def _size_within(picture: Image.Image, side: int) -> tuple[int, int]:
    scale = side / max(picture.size)
    return max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
