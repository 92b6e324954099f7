"""Decode TIFF, including the layouts that OpenCV gets wrong."""

import io
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from importlib import import_module
from itertools import islice

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image import pillow
from caffedb._image.opencv import imdecode, in_mode
from caffedb.errors import DataError


class Tag(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    CHANNELS = 277
    ROWS_PER_STRIP = 278
    STRIP_SIZES = 279
    PLANAR = 284
    PREDICTOR = 317
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    EXTRA_CHANNELS = 338
    SAMPLE_FORMAT = 339


WHITE_IS_ZERO, _GRAY, _RGB, PALETTE = range(4)
_COMMON_COMPRESSIONS = (1, 5, 8, 32773, 32946)  # None, LZW, Deflate, PackBits, Deflate again.
_PIECES = {Tag.STRIP_OFFSETS: Tag.STRIP_SIZES, Tag.TILE_OFFSETS: Tag.TILE_SIZES}
_PREVIEW_OR_MASK = 0b101  # Bits of the subfile type.
_MOST_PREVIEWS = 64
_CUT_SHORT = "the TIFF file is cut short or damaged"


@dataclass(frozen=True)
class Tags:
    """These are the tags that decide the pixels of one image."""

    values: Mapping[Tag, tuple[int, ...]]

    def __getitem__(self, tag: Tag) -> int:
        """Return the tag's first value. Wherever we rely on a default, TIFF's is 1."""
        return (self.values.get(tag) or (1,))[0]

    @property
    def has_alpha(self) -> bool:
        """Whether there is one extra channel, and its type is not 0, which means unspecified."""
        colours = 3 if self[Tag.PHOTOMETRIC] == _RGB else 1
        has_extra = self[Tag.PHOTOMETRIC] <= PALETTE and self[Tag.CHANNELS] == colours + 1
        return has_extra and self[Tag.EXTRA_CHANNELS] != 0

    @property
    def is_premultiplied(self) -> bool:
        return self.values.get(Tag.EXTRA_CHANNELS) == (1,)

    @property
    def area(self) -> int:
        return self[Tag.HEIGHT] * self[Tag.WIDTH]

    @property
    def is_plain(self) -> bool:
        """Whether every build of OpenCV decodes the layout alike."""
        return (
            self[Tag.COMPRESSION] in _COMMON_COMPRESSIONS
            and (self[Tag.PHOTOMETRIC], self[Tag.CHANNELS]) in ((_GRAY, 1), (_RGB, 3))
            and (self[Tag.BITS], self[Tag.ORIENTATION], self[Tag.PLANAR]) == (8, 1, 1)
            and Tag.TILE_OFFSETS not in self.values
        )


def is_big(data: bytes) -> bool:
    return data.startswith((b"II+\0", b"MM\0+"))


def read_tags(data: bytes) -> Tags:
    """Return the first image's tags. Raise if they, or its pixels, lie beyond the file's end."""
    tags = next(_directories(data), None)
    if tags is None:
        raise DataError(_CUT_SHORT)
    for offsets, sizes in _PIECES.items():
        pieces = list(zip(tags.values.get(offsets, ()), tags.values.get(sizes, ()), strict=False))
        # Writers often misstate the size of an only strip, and libtiff works it out again.
        if len(pieces) > 1 and max(map(sum, pieces)) > len(data):
            raise DataError(_CUT_SHORT)
    return tags


def has_several_pages(data: bytes) -> bool:
    """Return whether another image follows that is no thumbnail, mask or level of a pyramid."""
    directories = _directories(data)
    first = next(directories)
    return any(
        2 * tags.area >= first.area
        and not (Tag.SUBFILE_TYPE in tags.values and tags[Tag.SUBFILE_TYPE] & _PREVIEW_OR_MASK)
        for tags in islice(directories, _MOST_PREVIEWS)
    )


def _directories(data: bytes) -> Iterator[Tags]:
    """Yield the tags of each image, up to the first that is damaged."""
    # Pillow looks for BigTIFF's mark only where little-endian files have it.
    start = b"II+\0" + data[4:16] if is_big(data) else data[:8]
    prefix = b"MM" if data.startswith(b"MM\0+") else None
    stream, seen = io.BytesIO(data), {0}
    with suppress(Exception):  # Pillow's parsers raise many kinds.
        directory = import_module("PIL.TiffImagePlugin").ImageFileDirectory_v2(start, prefix)
        while directory.next < len(data) and directory.next not in seen:
            seen.add(stream.seek(directory.next))
            directory.load(stream)
            if Tag.WIDTH not in directory or Tag.HEIGHT not in directory:
                return
            yield Tags({tag: _numbers(directory[tag]) for tag in Tag if tag in directory})


def decode(data: bytes, mode: str) -> Array:
    tags = read_tags(data)
    if tags[Tag.CHANNELS] > 4:
        raise DataError(
            f"this is a TIFF with {tags[Tag.CHANNELS]} channels, and an image file can have at "
            "most four; load it as an array, and store that with `build arrays` or Writer"
        )
    if tags[Tag.PLANAR] == 2 and tags[Tag.CHANNELS] > 1 and tags[Tag.BITS] > 8:
        return in_mode(_decode_planes(data, tags), mode)
    pixels = imdecode(data, mode)
    if pixels is None:  # OpenCV does not change the channels of a float image, for one.
        pixels = imdecode(data, "native")
    if pixels is None:
        return in_mode(_decode_with_pillow(data, tags), mode)
    if pixels.dtype == np.uint16 and 8 < tags[Tag.BITS] < 16:
        pixels >>= 16 - tags[Tag.BITS]  # OpenCV has stretched the values to 16 bits.
    return in_mode(pixels, mode)


def _numbers(value: int | bytes | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, value)) if isinstance(value, tuple | bytes) else (int(value),)


def _decode_with_pillow(data: bytes, tags: Tags) -> Array:
    pixels = pillow.decode("TIFF", data)
    if pixels is not None:
        return pixels
    if tags[Tag.COMPRESSION] in _COMMON_COMPRESSIONS and tags[Tag.PHOTOMETRIC] <= _RGB:
        raise DataError(f"{_CUT_SHORT}, or too large")
    raise DataError(
        f"neither OpenCV nor Pillow can decode this TIFF (compression {tags[Tag.COMPRESSION]}, "
        f"photometric {tags[Tag.PHOTOMETRIC]}); if other programs can, convert it to PNG"
    )


def _decode_planes(data: bytes, tags: Tags) -> Array:
    """Decode deep channels that are stored apart, which OpenCV scrambles and Pillow cuts."""
    if tags[Tag.PHOTOMETRIC] > _RGB:
        return _decode_with_pillow(data, tags)
    order = (2, 1, 0, 3)[: tags[Tag.CHANNELS]] if tags[Tag.CHANNELS] > 2 else (0,)
    planes = [decode(_plane_as_tiff(data, tags, number), "gray") for number in order]
    return np.dstack(planes) if len(planes) > 1 else planes[0]


def _plane_as_tiff(data: bytes, tags: Tags, number: int) -> bytes:
    """Return the file with new tags at its end, which show one plane as a gray image."""
    values: dict[Tag, tuple[int, ...]] = {tag: (tags[tag],) for tag in tags.values}
    values |= {Tag.CHANNELS: (1,), Tag.PLANAR: (1,), Tag.PHOTOMETRIC: (_GRAY,)}
    values.pop(Tag.EXTRA_CHANNELS, None)
    for tag in values.keys() & {*_PIECES, *_PIECES.values()}:
        count = len(tags.values[tag]) // tags[Tag.CHANNELS]
        values[tag] = tags.values[tag][number * count : (number + 1) * count]
    order, long = "<" if data.startswith(b"II") else ">", 4
    entries = lists = b""
    try:
        for tag, numbers in sorted(values.items()):
            field = numbers[0] if len(numbers) == 1 else len(data) + len(lists)
            entries += struct.pack(f"{order}HHII", tag, long, len(numbers), field)
            lists += struct.pack(f"{order}{len(numbers)}I", *numbers)
    except struct.error:
        raise DataError(_CUT_SHORT) from None
    start = data[:2] + struct.pack(f"{order}HI", 42, len(data) + len(lists))
    return start + data[8:] + lists + struct.pack(f"{order}H", len(values)) + entries + bytes(4)
