"""Read the chunks of a PNG file. Only those that decide the pixels have to be valid."""

import struct
import zlib

from caffedb._image.orientation import exif_orientation
from caffedb.errors import DataError

_SIGNATURE_BYTES = 8
_ESSENTIAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
# Transparency, rotation, and the colour space, which libpng consults to make gray.
_INFLUENTIAL = (b"tRNS", b"eXIf", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT")
_LARGEST_INFLUENTIAL = 1 << 20  # OpenCV refuses a whole file for one very large chunk.
_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}  # By colour type. Gray with alpha becomes BGRA.


def _chunks(data: bytes) -> list[tuple[bytes, memoryview]]:
    """Return the name and all the bytes of each chunk that the default image needs, IHDR first."""
    chunks: list[tuple[bytes, memoryview]] = []
    start = _SIGNATURE_BYTES
    while not chunks or chunks[-1][0] != b"IEND":
        size = 12 + int.from_bytes(data[start : start + 4], "big")
        name, chunk = data[start + 4 : start + 8], memoryview(data)[start : start + size]
        if len(chunk) < size:
            raise DataError("the PNG file is cut short")
        if name == b"CgBI":
            raise DataError("this is Apple's CgBI variant of PNG; convert it to an ordinary PNG")
        is_valid = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")
        if name in _ESSENTIAL and not is_valid:
            raise DataError(f"the PNG file is damaged: its {name.decode()} chunk has changed")
        if name not in _ESSENTIAL and not (name.isalpha() and name[:1].islower()):
            raise DataError(f"the PNG file is damaged: {name!r} is not a chunk of PNG")
        if name in _ESSENTIAL or (
            name in _INFLUENTIAL and is_valid and size <= _LARGEST_INFLUENTIAL
        ):
            chunks.append((name, chunk))
        start += size
    if chunks[0][0] != b"IHDR" or len(chunks[0][1]) != 25 or b"IDAT" not in dict(chunks):
        raise DataError("the PNG file is damaged: its header or its image data is missing")
    return chunks


def default_image(data: bytes) -> bytes:
    """Return the PNG as Caffe sees it. A newer OpenCV would decode a frame of its animation."""
    return b"".join([data[:_SIGNATURE_BYTES], *(chunk for _, chunk in _chunks(data))])


def stated_size(data: bytes | memoryview) -> tuple[int, int] | None:
    """Return the height and width, if the data starts as a PNG does. Nothing is checked."""
    if data[12:16] != b"IHDR" or len(data) < 24:
        return None
    width, height = struct.unpack_from(">II", data, 16)
    return height, width


def shape_from_start(start: bytes) -> tuple[int, int, int] | None:
    """Return the decoded CHW shape, if `start` has valid chunks up to the pixels."""
    chunks: dict[bytes, bytes] = {}
    at = _SIGNATURE_BYTES
    while (name := start[at + 4 : at + 8]) != b"IDAT":
        end = at + 8 + int.from_bytes(start[at : at + 4], "big")
        if zlib.crc32(start[at + 4 : end]).to_bytes(4, "big") != start[end : end + 4]:
            return None
        chunks[name], at = start[at + 8 : end], end + 4
    if len(chunks.get(b"IHDR", b"")) != 13 or b"CgBI" in chunks:
        return None
    width, height, _, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    channels = _CHANNELS.get(colour_type)
    if channels == 3 and b"tRNS" in chunks:
        sizes = range(1, len(chunks.get(b"PLTE", b"")) // 3 + 1) if colour_type == 3 else [6]
        channels = 4 if len(chunks[b"tRNS"]) in sizes else None
    return (channels, height, width) if channels and height and width else None


def describe(data: bytes) -> tuple[int, int, int, int, bool, bool]:
    """Return the height, width, bits and orientation, and whether it has a palette and alpha."""
    chunks = _bodies(data)
    width, height, bits, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    orientation = exif_orientation(bytes(chunks.get(b"eXIf", b""))) or 1
    return height, width, bits, orientation, colour_type == 3, colour_type > 3 or b"tRNS" in chunks


def transparent_gray(data: bytes) -> int:
    """Return the decoded level that a gray PNG marks as transparent, which OpenCV ignores."""
    chunks = _bodies(data)
    level, bits = int.from_bytes(chunks[b"tRNS"][:2], "big"), chunks[b"IHDR"][8]
    return level * 255 // (2**bits - 1) if bits < 8 else level


def _bodies(data: bytes) -> dict[bytes, memoryview]:
    return {name: chunk[8:-4] for name, chunk in _chunks(data)}
