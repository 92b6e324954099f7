"""Which part of an image a transform takes: Caffe's windows, and torchvision's boxes."""

import math
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._image.resample import Box

WINDOW_DRAWS = 3
"""Uniform numbers for each image: the crop's top, its left, and whether to mirror."""
_ATTEMPTS = 10
BOX_DRAWS = WINDOW_DRAWS + 2 * _ATTEMPTS
"""Those, and an area and an aspect for each attempt."""
_WIDEST = 4 / 3


def random_box(frame: Shape, area: tuple[float, float], draws: list[float]) -> Box:
    """With the distribution of torchvision's RandomResizedCrop."""
    for share, aspect in zip(draws[WINDOW_DRAWS::2], draws[WINDOW_DRAWS + 1 :: 2], strict=True):
        pixels = frame[0] * frame[1] * (area[0] + share * (area[1] - area[0]))
        ratio = _WIDEST ** (2 * aspect - 1)
        height, width = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < height <= frame[0] and 0 < width <= frame[1]:
            top, left = draws[0] * (frame[0] - height + 1), draws[1] * (frame[1] - width + 1)
            return Box(int(top), int(left), height, width)
    height, width = (
        min(frame[0], round(frame[1] * _WIDEST)),
        min(frame[1], round(frame[0] * _WIDEST)),
    )
    return Box((frame[0] - height) // 2, (frame[1] - width) // 2, height, width)


def box_of_resized(frame: Shape, resized: Shape, size: Shape, draws: list[float] | None) -> Box:
    """What a crop of the resized image shows of the original. Without draws, it is the centre."""
    room = resized[0] - size[0], resized[1] - size[1]
    if draws is None:  # torchvision rounds where Caffe cuts off.
        top, left = round(room[0] / 2), round(room[1] / 2)
    else:
        top, left = int(draws[0] * (room[0] + 1)), int(draws[1] * (room[1] + 1))
    down, across = frame[0] / resized[0], frame[1] / resized[1]
    return Box(top * down, left * across, size[0] * down, size[1] * across)


@dataclass(frozen=True)
class Windows:
    """The ways to take a picture of `size` from one of `frame`, numbered from 0."""

    frame: Shape
    size: Shape
    is_central: bool
    may_mirror: bool

    def __len__(self) -> int:
        return math.prod(self._choices)

    def choose(self, draws: Array) -> Array:
        choices = self._choices
        return np.asarray(np.ravel_multi_index(tuple((draws * choices).astype(np.intp).T), choices))

    def cut(self, images: Array, chosen: Array) -> Array:
        """A new array with the chosen window of each NCHW image."""
        tops, lefts, are_mirrored = np.unravel_index(chosen, self._choices)
        if self.is_central:
            tops, lefts = tops + self._room[0] // 2, lefts + self._room[1] // 2
        result = _crops(np.ascontiguousarray(images), self.size, tops, lefts)
        if self.may_mirror:
            _mirror(result, np.flatnonzero(are_mirrored))
        return result

    def slices(self, draws: Array) -> tuple[slice, slice, bool]:
        """The rows and columns of one image's window, and whether it is mirrored."""
        top, left, is_mirrored = (
            int(d * n) for d, n in zip(draws.tolist(), self._choices, strict=True)
        )
        if self.is_central:
            top, left = self._room[0] // 2, self._room[1] // 2
        return slice(top, top + self.size[0]), slice(left, left + self.size[1]), bool(is_mirrored)

    @property
    def _room(self) -> Shape:
        return self.frame[0] - self.size[0], self.frame[1] - self.size[1]

    @property
    def _choices(self) -> Shape:
        """How many there are for each draw."""
        corners = (1, 1) if self.is_central else (self._room[0] + 1, self._room[1] + 1)
        return *corners, 2 if self.may_mirror else 1


def _crops(images: Array, size: Shape, tops: Array, lefts: Array) -> Array:
    """Moving a row of pixels as one item halves the time."""
    count, channels, height, width = images.shape
    steps = (channels * height * width, height * width, width, 1, width)
    rows: Array = np.ndarray(
        (count, channels, height - size[0] + 1, width - size[1] + 1, size[0]),
        f"V{size[1] * images.itemsize}",
        images,
        strides=tuple(images.itemsize * step for step in steps),
    )
    chosen = np.ascontiguousarray(rows[np.arange(count), :, tops, lefts])
    return np.ndarray((count, channels, *size), images.dtype, chosen)


def _mirror(images: Array, chosen: Array) -> None:
    """In place. Reversing whole images and then the order of their rows beats many short rows."""
    flat = images.reshape(len(images), math.prod(images.shape[1:]))
    backwards = mirrored(flat[chosen])
    row = f"V{images.shape[3] * images.itemsize}"
    flat.view(row)[chosen] = backwards.view(row)[:, ::-1]


def mirrored(rows: Array) -> Array:
    """A new array with the last axis reversed."""
    if rows.itemsize > 1 or rows.strides[-1] != 1:
        return np.ascontiguousarray(rows[..., ::-1])
    word = math.gcd(rows.shape[-1], 8)  # Changing the byte order reverses up to eight at a time.
    return rows.view(f">u{word}")[..., ::-1].astype(f"<u{word}", order="C").view(rows.dtype)
