"""Decode JPEG, and tell lost data from a harmless flaw.

simplejpeg passes on libjpeg's complaints, so one decode both gives the pixels and vouches for
them. OpenCV gives the same pixels but fills in what is lost, so it decodes only the
files that simplejpeg cannot, with a second opinion.
"""

import math
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.spans import Spans
from caffedb._image import pillow
from caffedb._image.jpeg_segments import (
    END,
    LOST_DATA,
    START,
    Frame,
    check_scans,
    read_frame,
    tidy_copy,
)
from caffedb._image.move import Run
from caffedb._image.opencv import imdecode
from caffedb._image.orientation import upright
from caffedb._util.imports import require
from caffedb.errors import DataError

_MOST_PIXELS = 1 << 30  # OpenCV's limit.
_COMPLAINT_OF_LOSS = re.compile("premature end of data|bad (Huffman|arithmetic)|instead of RST")
_RUN_BYTES = 2 << 20  # Decoded images should still be in the processor's cache when they are used.
_SIGNATURE = START + b"\xff"


def decode(data: bytes, mode: str) -> Array:
    """Return the pixels, or raise if any are lost. All modes but "native" apply EXIF rotation."""
    return decode_reduced(data, read_frame(data), mode, 1)[0]


def frame_of(data: bytes | memoryview) -> Frame | None:
    """Return the file's frame, or None if it is no JPEG or a damaged one."""
    try:
        return read_frame(data) if data[:3] == _SIGNATURE else None
    except DataError:  # It is reported when the file is decoded.
        return None


def frames_of(files: Spans) -> list[Frame | None]:
    frames = [first := frame_of(files.view(0).data)] * len(files)
    unlike = np.arange(1, len(files))
    if first and files.sizes.min() >= first.head_bytes:  # Files from one tool often start alike.
        heads = files.take(files.starts, f"S{first.head_bytes}")
        unlike = np.flatnonzero(heads != heads[0])
    for row, file in zip(unlike.tolist(), files[unlike].views(), strict=True):
        frames[row] = frame_of(file)
    return frames


def decode_reduced(
    data: bytes | memoryview, frame: Frame, mode: str, reduction: int
) -> tuple[Array, int]:
    """Return the pixels with both sides divided, which saves work, and the divisor.

    That is `reduction`, or 1 for an unusual file and for one that `mode` has to turn.
    """
    _check_frame(data, frame)
    is_gray, rotates = _is_gray(frame, mode), _rotates(frame, mode)
    reduction = 1 if rotates else reduction
    size = _reduced_size(frame, reduction) if reduction > 1 else (0, 0)
    pixels = _decode_strictly(data, frame, "GRAY" if is_gray else "BGR", size)
    if pixels is None:
        pixels = _decode_with_opencv(bytes(data), frame, "gray" if is_gray else "color")
        reduction = 1
    elif reduction > 1 and pixels.shape[:2] != size:  # As for a tiny image.
        return decode_reduced(data, frame, mode, 1)
    elif is_gray:
        pixels = pixels[..., 0]
    return upright(pixels, frame.orientation) if rotates else pixels, reduction


def decode_run(
    files: Iterable[tuple[memoryview, Frame | None, int]], mode: str, *, mixes_sizes: bool
) -> Run | None:
    """Decode some of the files, each with its frame and its reduction, into one buffer.

    It stops before a file that does not fit, that is unlike the first, or that needs the care of
    `decode_reduced`. This loop is all the Python that a loader runs for an ordinary photo.
    """
    starts, sizes, used = list[int](), list[int](), 0
    last_frame, last_reduction = None, 0
    for file, frame, reduction in files:
        if frame is not last_frame or reduction != last_reduction:
            if frame is None or not _is_ordinary(frame, mode):
                break
            last_frame, last_reduction, size = frame, reduction, _reduced_size(frame, reduction)
            shape = *size, 1 if _is_gray(frame, mode) else 3
            length, (height, width) = math.prod(shape), size if reduction > 1 else (0, 0)
            if not starts:
                first, first_size = shape, frame.size
                buffer = np.empty(max(length, _RUN_BYTES), np.uint8)
                decode_jpeg, colours = _simplejpeg().decode_jpeg, "BGR" if shape[2] > 1 else "GRAY"
            elif shape[2] != first[2] or not (mixes_sizes or frame.size == first_size):
                break
        if used + length > len(buffer):
            break
        try:
            pixels = decode_jpeg(file, colours, False, False, height, width, 1, buffer[used:], True)
        except ValueError:
            break
        if pixels.shape != shape:  # As for a tiny image, which libjpeg reduces further.
            break
        starts.append(used)
        sizes += size
        used += length
    if not starts:
        return None
    places = np.array(starts, np.int64), np.array(sizes, np.int64).reshape(-1, 2)
    return Run(buffer, *places, channels=first[2], interleaved=first[2] > 1)


def _is_ordinary(frame: Frame, mode: str) -> bool:
    is_unusual = frame.unusual_kind or frame.channels == 4 or frame.has_several_scans
    return not (is_unusual or _rotates(frame, mode)) and frame.height * frame.width <= _MOST_PIXELS


def _is_gray(frame: Frame, mode: str) -> bool:
    return mode == "gray" or (mode == "native" and frame.channels == 1)


def _rotates(frame: Frame, mode: str) -> bool:
    return mode != "native" and frame.orientation != 1


def _reduced_size(frame: Frame, reduction: int) -> Shape:
    return -(-frame.height // reduction), -(-frame.width // reduction)


def check(data: bytes) -> None:
    """Raise if image data is lost. This is quicker than `decode`."""
    frame = read_frame(data)
    _check_frame(data, frame)
    if _decode_strictly(data, frame, "GRAY", (1, 1)) is None:
        _check_last_scan(tidy_copy(data))


@cache
def _simplejpeg() -> Any:
    return require("simplejpeg")


def _check_frame(data: bytes | memoryview, frame: Frame) -> None:
    if not 0 < frame.height * frame.width <= _MOST_PIXELS:
        raise DataError(f"a JPEG {frame.width:,} wide and {frame.height:,} high cannot be decoded")
    if frame.has_several_scans and not frame.unusual_kind:
        check_scans(bytes(data))


def _decode_strictly(
    data: bytes | memoryview, frame: Frame, colours: str, least: Shape
) -> Array | None:
    """Return HWC pixels that are known to be whole, or None if simplejpeg cannot tell."""
    # simplejpeg's conversion of CMYK is not Caffe's.
    if frame.unusual_kind or frame.channels == 4:
        return None
    decode_jpeg = _simplejpeg().decode_jpeg
    options = colours, False, False, *least  # Neither the quick DCT nor quick upsampling.
    pixels: Array | None = None
    try:
        pixels = decode_jpeg(data, *options, strict=True)
    except ValueError:
        try:
            pixels = decode_jpeg(tidy_copy(bytes(data)), *options, strict=True)
        except ValueError as complaint:
            if _COMPLAINT_OF_LOSS.search(str(complaint)):
                raise DataError(LOST_DATA) from None
    return pixels


def _decode_with_opencv(data: bytes, frame: Frame, mode: str) -> Array:
    tidy = tidy_copy(data)
    pixels = imdecode(tidy, mode)
    if pixels is None and frame.unusual_kind:
        raise DataError(f"this is a {frame.unusual_kind}, which cannot be read; convert it to PNG")
    if pixels is None:
        raise DataError("the JPEG image cannot be decoded: it is cut short or damaged")
    _check_last_scan(tidy)
    return pixels


def _check_last_scan(tidy: bytes) -> None:
    """Raise if added bytes change the pixels, as they do only after a scan that is cut short."""
    # Pillow, because OpenCV would print a complaint about the added bytes.
    longer = tidy.removesuffix(END) + bytes(range(0x5A, 0xDA)) + END
    pixels, extended = pillow.decode("JPEG", tidy), pillow.decode("JPEG", longer)
    if pixels is not None and (extended is None or not np.array_equal(pixels, extended)):
        raise DataError(LOST_DATA)
