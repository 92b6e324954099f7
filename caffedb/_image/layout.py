"""CHW and NCHW arrays whose memory holds planes, or else each pixel's channels side by side."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._image.opencv import opencv

Allocator = Callable[[Shape, np.dtype[Any]], Array]


def empty(
    shape: Shape, dtype: np.dtype[Any], interleaved: bool, allocate: Allocator = np.empty
) -> Array:
    """An NCHW array."""
    if not interleaved:
        return allocate(shape, dtype)
    return allocate((shape[0], *shape[2:], shape[1]), dtype).transpose(0, 3, 1, 2)


def is_interleaved(images: Array) -> bool:
    """Whether three channels lie side by side, in either order, as a decoder leaves them."""
    steps, item = images.strides, images.itemsize
    return images.shape[-3] == 3 and abs(steps[-3]) == item and steps[-1] == 3 * item


def as_rows(interleaved: Array) -> Array:
    """For OpenCV, which then takes many images in one call: a picture with a row for each."""
    return interleaved.transpose(0, 2, 3, 1).reshape(len(interleaved), -1, 3)


def as_planes(images: Array) -> Array:
    """`as_rows` for images that have planes: such a picture for each channel."""
    return images.reshape(*images.shape[:2], -1).swapaxes(0, 1)


def copy_into(out: Array, images: Array) -> None:
    """One channel may stand for all."""
    if out.strides[-1] == out.itemsize or out.strides[-3::2] == images.strides[-3::2]:
        out[...] = images
        return
    for channel in range(out.shape[-3]):  # NumPy would run a loop for each pixel.
        out[..., channel, :, :] = images[..., channel % images.shape[-3], :, :]


def split_into(out: Array, interleaved: Array) -> None:
    """`copy_into` for NCHW planes. OpenCV is ten times as quick at it."""
    step = 1 if interleaved.strides[1] > 0 else -1
    opencv().split(as_rows(interleaved[:, ::step]), list(as_planes(out))[::step])


def mirrored(rows: Array) -> Array:
    """With the last axis reversed. NumPy is slow to read bytes backwards, so those are copied."""
    if rows.itemsize > 1 or rows.strides[-1] != 1:
        return rows[..., ::-1]
    word = math.gcd(rows.shape[-1], 8)  # Changing the byte order reverses up to eight at a time.
    return rows.view(f">u{word}")[..., ::-1].astype(f"<u{word}", order="C").view(rows.dtype)


def windows(images: Array, size: Shape, which: Array, tops: Array, lefts: Array) -> Array:
    """A new NCHW array of parts of the images. Moving a row as one item halves the time."""
    count, channels, height, width = images.shape
    steps = (channels * height * width, height * width, width, 1, width)
    rows: Array = np.ndarray(
        (count, channels, height - size[0] + 1, width - size[1] + 1, size[0]),
        f"V{size[1] * images.itemsize}",
        np.ascontiguousarray(images),
        strides=tuple(images.itemsize * step for step in steps),
    )
    chosen = np.ascontiguousarray(rows[which, :, tops, lefts])
    return np.ndarray((len(which), channels, *size), images.dtype, chosen)


def padded(images: Array, padding: int) -> Array:
    """NCHW images with zeros on each side."""
    if not padding:
        return images
    *others, height, width = images.shape
    larger = np.zeros((*others, height + 2 * padding, width + 2 * padding), images.dtype)
    larger[..., padding:-padding, padding:-padding] = images
    return larger
