"""Decode a mask's file to its class numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, npy_array
from caffedb._image import codec, pillow, tiff
from caffedb._image.header import Header
from caffedb._util.wording import counted, option, shape_text, some_of
from caffedb.errors import DataError

IGNORED = WHITE = 255
_GRAY = 127
_WIDE_WHITE = 0xFFFF
MOST_CLASSES = 32
"""Few masks show more classes than this, so a file with more values may be a picture."""
_SMALL_STEP = 8

Colour = tuple[int, ...]
"""A colour is its red, green and blue."""


@dataclass(frozen=True)
class Mask:
    """A mask has the values of its file, set upright by that file's own EXIF orientation."""

    numbers: Array
    """HW uint8: a palette's indices, or gray values."""
    palette: Array | None = None
    """256 rows of red, green and blue."""
    is_lossy: bool = False
    has_minus_one: bool = False
    """Whether it had labelme's -1 for "ignore". That is 255 among the numbers, and is not white."""

    @cached_property
    def values(self) -> set[int]:
        row = self.numbers.ravel()
        runs = np.concatenate([row[:1], row[1:][row[1:] != row[:-1]]])  # These are few to count.
        return set(np.flatnonzero(np.bincount(runs)).tolist())

    @property
    def last_class(self) -> int:
        """Its highest number other than 255."""
        return max(self.values - {IGNORED}, default=0)

    @cached_property
    def as_shown(self) -> "Mask":
        """Its gray values, if a palette shows it in black and white. Either may come first."""
        if self.palette is None:
            return self
        used = self.palette[sorted(self.values)]
        is_gray = (used == used[:, :1]).all() and used.max() in (0, WHITE)
        return Mask(self.palette[:, 0].take(self.numbers)) if is_gray else self

    @property
    def is_black_and_white(self) -> bool:
        return self.as_shown.values <= {0, WHITE} and not self.has_minus_one

    @property
    def has_soft_edges(self) -> bool:
        """Whether the values between black and white are thin seams, where classes fill areas."""
        numbers, grays = self.as_shown.numbers, self.as_shown.values - {0, WHITE}
        if not grays or max(self.as_shown.values) < _GRAY or self.has_minus_one:
            return False
        is_gray, inner = (numbers != 0) & (numbers != WHITE), numbers[1:, 1:]
        is_flat = is_gray[1:, 1:] & (inner == numbers[:-1, 1:]) & (inner == numbers[1:, :-1])
        gray, white = np.count_nonzero(is_gray), np.count_nonzero(numbers == WHITE)
        is_thin = 4 * np.count_nonzero(is_flat) < 2 * gray <= numbers.size
        is_ramp = len(grays) > MOST_CLASSES and gray < white  # Seams that were enlarged.
        return bool(is_ramp or (is_thin and (max(grays) >= _GRAY or 10 * gray < white)))

    @property
    def is_a_picture(self) -> bool:
        """Whether it has many values, and mostly passes from one to a near one."""
        if self.palette is not None or len(self.values) <= 2 * MOST_CLASSES:
            return False
        numbers = self.numbers.astype(np.int16)
        steps = np.concatenate([np.diff(numbers, axis=axis).ravel() for axis in (0, 1)])
        return bool(np.median(np.abs(steps[steps != 0])) <= _SMALL_STEP)

    def binary(self) -> Array:
        """Return the mask as 0 and 1, with white as 1."""
        shown = self.as_shown
        if self.is_lossy and 0 < max(shown.values) <= _GRAY:
            raise DataError(f"it is lossy, and has no pixel above {_GRAY}; save it as a PNG")
        if self.is_lossy or self.is_black_and_white or self.has_soft_edges:
            return (shown.numbers > _GRAY).astype(np.uint8)
        if not shown.values <= ({0, 1, IGNORED} if self.has_minus_one else {0, 1}):
            raise DataError(
                f"it holds {some_of(sorted(shown.values))}, but {option('binary_masks', True)} is "
                "for black and white; leave that option out, or threshold the masks"
            )
        return shown.numbers


def from_image(data: bytes, header: Header) -> Mask:
    if header.format == "TIFF" and tiff.has_several_pages(data):
        raise DataError("this TIFF has several pages; save the mask as a file of one")
    try:
        image = pillow.open_image(header.format, data)
    except Exception:  # Pillow's parsers raise many kinds. OpenCV may yet read it.
        image = None
    mode = image.mode if image else ""
    if image and mode in ("P", "1"):
        try:
            indices = np.array(pillow.upright_image(image)).astype(np.uint8)
        except Exception as error:
            raise DataError(f"the {header.format} file is cut short or damaged ({error})") from None
        levels = bytes(image.getpalette() or (0, 0, 0, WHITE, WHITE, WHITE))
        palette = np.frombuffer(levels.ljust(768, b"\0"), np.uint8).reshape(-1, 3)
        # Every GIF has a palette, in an order that its encoder chose.
        is_gray_gif = header.format == "GIF" and (palette == palette[:, :1]).all()
        return Mask(palette[:, 0].take(indices)) if is_gray_gif else Mask(indices, palette)
    if header.has_palette:
        raise DataError("its palette's indices cannot be read; save it again as a PNG")
    is_lossy = _is_lossy(data, header, image.info if image else {})
    if mode == "L" or is_lossy:
        return Mask(codec.decode(data, "gray"), is_lossy=is_lossy)
    blue, green, red = codec.to_chw(codec.decode(data, "color"))
    if (blue != green).any() or (blue != red).any():
        raise DataError(
            f"it is in colour; name its colours with {option('mask_colors')}, or save its class "
            f"numbers as a gray or palette PNG, or {picture_advice()}"
        )
    if "A" in mode and np.ptp(codec.decode(data, "native")[..., -1]):
        raise DataError("it is partly transparent; save its class numbers without alpha")
    return _from_values(blue)


def _is_lossy(data: bytes, header: Header, info: Mapping[Any, Any]) -> bool:
    if header.format == "WebP":  # Its lossless chunk is called VP8L.
        return data[12:16] != b"VP8L" and b"VP8 " in data
    return header.format == "JPEG" or "jpeg" in str(info.get("compression"))


def from_npy(data: bytes) -> Mask:
    array = npy_array(data)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if len(array) == 1 else array[..., 0]
    if array.ndim != 2:
        raise DataError(
            f"it is {shape_text(array.shape)}; save one H x W array, or {picture_advice()}"
        )
    return _from_values(array)


def _from_values(values: Array) -> Mask:
    if values.dtype == np.uint16 and not (values % _WIDE_WHITE).any():
        values = values >> 8
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.uint8)
    differs = numbers != values
    if (wrong := values[differs][values[differs] != -1]).size:
        raise DataError(
            f"it holds the value {wrong[0]}, but class numbers are whole and from 0 to 255; "
            f"{picture_advice()}, and otherwise renumber them"
        )
    numbers[differs] = IGNORED
    return Mask(numbers, has_minus_one=bool(differs.any()))


def from_colours(data: bytes, header: Header, numbers: Mapping[Colour, int]) -> Mask:
    if (pixels := codec.decode(data, "color")).dtype != np.uint8:
        raise DataError("its colours have more than 8 bits; save it with 8")
    codes = pixels.astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)
    if header.has_alpha and not np.ptp(codes) and np.ptp(codec.decode(data, "native")[..., -1]):
        raise DataError("it is drawn only in its transparency; save it in colours")
    by_code = {red << 16 | green << 8 | blue: n for (red, green, blue), n in numbers.items()}
    known, numbered = np.array(sorted(by_code.items())).T
    places = np.minimum(np.searchsorted(known, codes), len(known) - 1)
    if (is_unknown := known[places] != codes).any():
        unknown, counts = np.unique(codes[is_unknown], return_counts=True)
        colour = ", ".join(map(str, int(unknown[counts.argmax()]).to_bytes(3, "big")))
        more = f", and {counted(len(unknown) - 1, 'other colour')} too" if unknown[1:].size else ""
        remedy = "a JPEG blurs colours, so use PNG" if header.format == "JPEG" else "add it there"
        raise DataError(
            f"the colour {colour} of {counted(int(counts.max()), 'pixel')} is missing from "
            f"{option('mask_colors')}{more}; {remedy}"
        )
    return Mask(numbered.astype(np.uint8)[places])


def picture_advice() -> str:
    return (
        f"if it is a photo or a depth map, give {option('targets')} in the place of "
        f"{option('masks')}, or {option('target_kind', 'image')}"
    )
