"""Read the segments of a JPEG file. Pillow's parser refuses metadata that libjpeg skips."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from caffedb._image.orientation import exif_orientation
from caffedb.errors import DataError

START, END = b"\xff\xd8", b"\xff\xd9"
LOST_DATA = "the JPEG file is cut short or damaged: part of its image data is missing"

_SCAN, _JFIF, _EXIF, _ADOBE = 0xDA, 0xE0, 0xE1, 0xEE
_TABLES = (0xC4, 0xCC, 0xDB, 0xDD)
_FRAMES = {*range(0xC0, 0xD0)} - {0xC8, *_TABLES}
_PROGRESSIVE_FRAMES = (0xC2, 0xCA)
_ORDINARY_FRAMES = (0xC0, 0xC1, 0xC9, *_PROGRESSIVE_FRAMES)
_LOSSLESS_FRAMES = (0xC3, 0xCB)
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # Not stuffing, a restart or padding.
_PLAIN_MARKERS = frozenset(range(0xFFC0, 0xFFFF)) - {*range(0xFFD0, 0xFFD8)}
_TABLE_MARKERS = frozenset(0xFF00 | marker for marker in _TABLES)
_marker_and_length = struct.Struct(">HH").unpack_from


class Frame(NamedTuple):
    """A frame holds what the segments before the first scan say."""

    height: int
    width: int
    channels: int
    orientation: int
    """The EXIF orientation."""
    has_several_scans: bool
    unusual_kind: str | None
    """Its name, if this is a kind of JPEG that Caffe and most other programs cannot decode."""
    head_bytes: int
    """The length of the start of the file that decides all these fields."""

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


def read_frame(data: bytes | memoryview) -> Frame:
    """Return the file's frame. Loaders call this for each image, so it avoids searching."""
    frame_marker, frame_start, orientation = 0, 0, None
    end, size = len(START), len(data)
    with suppress(struct.error):
        while True:
            code, length = _marker_and_length(data, end)
            if code not in _PLAIN_MARKERS:
                end = _next_marker(data, end)
                code, length = _marker_and_length(data, end)
            start, end = end + 4, end + 2 + (length if length > 2 else 2)
            if code in _TABLE_MARKERS:
                continue
            if end > size or (marker := code & 0xFF) in (START[1], END[1]):
                break
            if marker in _FRAMES and length >= 11:
                frame_marker, frame_start = marker, start
            elif marker == _SCAN and frame_start and length > 2:
                bits, height, width, channels = struct.unpack_from(">BHHB", data, frame_start)
                is_split = frame_marker in _PROGRESSIVE_FRAMES or data[start] < channels
                kind = _unusual_kind(frame_marker, bits, channels)
                return Frame(height, width, channels, orientation or 1, is_split, kind, end)
            elif marker == _EXIF and data[start:end][:5] == b"Exif\0":
                orientation = orientation or exif_orientation(bytes(data[start + 6 : end]))
    raise DataError(LOST_DATA)


def is_closed(data: bytes) -> bool:
    """Return whether an end marker follows the last scan."""
    *_, (_, _, end) = _segments(data)
    return data.startswith(END, _next_marker(data, end))


def check_scans(data: bytes) -> None:
    """Raise unless the scans cover the whole image. libjpeg is content with the first few."""
    missing: dict[int, int] = {}  # For each channel, a bit for each term.
    is_progressive = False
    for marker, body, _ in _segments(data):
        if marker in _FRAMES:
            is_progressive = marker in _PROGRESSIVE_FRAMES
            missing = dict.fromkeys(body[6::3], (1 << 64) - 1)
        elif marker == _SCAN and len(body) >= 6:
            first, last, bits = body[-3:] if is_progressive else (0, 63, 0)
            if bits & 0x0F == 0:  # The scan brings its terms' lowest bit.
                for channel in missing.keys() & body[1:-3:2]:
                    missing[channel] &= (1 << first) - 1 | -2 << last
    if any(missing.values()):
        raise DataError(LOST_DATA)


def tidy_copy(data: bytes) -> bytes:
    """Return the same image with an end marker, and without metadata or flaws between segments.

    libjpeg reports only its first complaint, so a harmless one would hide lost data.
    """
    pieces, is_sequential = [START], False
    for marker, body, end in _segments(data):
        coded = b""
        if marker == _JFIF and body.startswith(b"JFIF\0") and len(body) >= 14:
            body = b"JFIF\0\1\1\0\0\1\0\1\0\0"  # Like Adobe's, it tells the colour space.
        elif marker == _SCAN:
            coded = data[end : _next_marker(data, end)].rstrip(b"\xff")
            body = body[:-3] + b"\0\x3f\0" if is_sequential else body
        elif marker in _FRAMES:
            is_sequential = marker in _ORDINARY_FRAMES and marker not in _PROGRESSIVE_FRAMES
        elif marker not in (_ADOBE, *_TABLES):
            continue
        pieces += [struct.pack(">BBH", 0xFF, marker, len(body) + 2), body, coded]
    return b"".join([*pieces, END])


def _segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Yield the marker, the body and the end of each whole segment of the first image."""
    end, size = len(START), len(data)
    while (match := _MARKER.search(data, end)) and (start := match.end()) + 2 <= size:
        marker, end = data[start - 1], start + max(2, data[start] << 8 | data[start + 1])
        if end > size or marker in (START[1], END[1]):
            return
        yield marker, data[start + 2 : end], end


def _next_marker(data: bytes | memoryview, start: int) -> int:
    match = _MARKER.search(data, start)
    return match.start() if match else len(data)


def _unusual_kind(marker: int, bits: int, channels: int) -> str | None:
    if marker not in _ORDINARY_FRAMES:
        return "lossless JPEG" if marker in _LOSSLESS_FRAMES else "hierarchical JPEG"
    if bits != 8:
        return f"{bits}-bit JPEG"
    return None if channels in (1, 3, 4) else f"{channels}-channel JPEG"
