"""Image files of many kinds, valid and damaged, that all show one picture."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from support import photo

RGB = photo(48, 64)
DEEP = RGB.astype("u2") * 256 + 77
END = b"\xff\xd9"


def saved(kind, image=RGB, **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, kind, **options
    )
    return stream.getvalue()


def place(content, name="x.jpg"):
    Path("root/c").mkdir(parents=True, exist_ok=True)
    Path("root/c", name).write_bytes(content)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def chunk(name, body, checksum=None):
    checksum = zlib.crc32(name + body) if checksum is None else checksum
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", checksum)


def tiff(strips, *, bits, channels=1, photometric=1, planar=1, order="<", big=False, more=()):
    """An uncompressed TIFF of the picture's size, with a strip for each plane."""
    sizes = [len(strip) for strip in strips]
    offsets = [16 + sum(sizes[:number]) for number in range(len(sizes))]
    tags = {256: [64], 257: [48], 258: [bits] * channels, 259: [1], 262: [photometric]}
    tags |= {273: offsets, 277: [channels], 278: [48], 279: sizes, 284: [planar], **dict(more)}
    word, count = ("Q", "Q") if big else ("I", "H")
    width = struct.calcsize(order + word)
    body, entries = b"".join(strips), b""
    for tag, values in tags.items():
        field = struct.pack(f"{order}{len(values)}H", *values)
        if len(field) > width:
            field, body = struct.pack(order + word, 16 + len(body)), body + field
        entries += struct.pack(f"{order}HH{word}", tag, 3, len(values)) + field.ljust(width, b"\0")
    magic = struct.pack(f"{order}3H", 43, 8, 0) if big else struct.pack(f"{order}H", 42)
    start = (b"II" if order == "<" else b"MM") + magic + struct.pack(order + word, 16 + len(body))
    directory = struct.pack(order + count, len(tags)) + entries + bytes(width)
    return start.ljust(16, b"\0") + body + directory


def planar_tiff(order):
    planes = [DEEP[..., channel].astype(f"{order}u2").tobytes() for channel in range(3)]
    return tiff(planes, bits=16, channels=3, photometric=2, planar=2, order=order)


def twelve_bit_tiff(values):
    bits = np.unpackbits(values.astype(">u2").view("u1").reshape(-1, 2), axis=1)[:, 4:]
    return tiff([np.packbits(bits).tobytes()], bits=12)


def big_tiff(order="<"):
    return tiff([RGB.tobytes()], bits=8, channels=3, photometric=2, order=order, big=True)


PNG = saved("PNG")
JPEG = saved("JPEG", quality=95)
PROGRESSIVE = saved("JPEG", quality=95, progressive=True)
CMYK = saved("JPEG", Image.fromarray(RGB).convert("CMYK"), quality=95)
WEBP = saved("WebP", lossless=True)
_AFTER_JFIF = 20


def _with_segment(marker, body):
    segment = struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
    return JPEG[:_AFTER_JFIF] + segment + JPEG[_AFTER_JFIF:]


def _with_chunk(extra):
    return PNG[:33] + extra + PNG[33:]


_FRAMES = [Image.fromarray(photo(48, 64, seed)) for seed in (1, 2)]
_STRAY_BYTES = JPEG[:_AFTER_JFIF] + b"stray" + JPEG[_AFTER_JFIF:]
_SCAN_TERMS = JPEG.index(b"\xff\xda") + 11

ODD_JPEGS = {
    "no-end-marker.jpg": JPEG[:-2],
    "progressive-without-end.jpg": PROGRESSIVE[:-2],
    "short-header.jpg": JPEG[:2] + b"\xff\xe0\0\7JFIF\0" + JPEG[_AFTER_JFIF:],
    "future-jfif.jpg": JPEG[:11] + b"\3" + JPEG[12:],
    "short-adobe.jpg": _with_segment(0xEE, b"Adobe"),
    "broken-exif.jpg": _with_segment(0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    "broken-profile.jpg": _with_segment(0xE2, b"ICC_PROFILE\0"),
    "thumbnail.jpg": _with_segment(0xE1, b"Exif\0\0" + saved("JPEG", RGB[:8, :8])),
    "stray-bytes.jpg": _STRAY_BYTES,
    "padded-scan.jpg": JPEG[:-2] + bytes(40) + END,
    "zero-scan-terms.jpg": JPEG[:_SCAN_TERMS] + bytes(3) + JPEG[_SCAN_TERMS + 3 :],
    "trailer.jpg": JPEG + JPEG[:900],
}
ODD_LOSSLESS = {
    "large-metadata.png": _with_chunk(chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(3 << 20)))),
    "bad-text-crc.png": _with_chunk(chunk(b"tEXt", b"a\0b", checksum=1)),
    "short-resolution.png": _with_chunk(chunk(b"pHYs", b"\0")),
    "animated.png": saved("PNG", save_all=True, default_image=True, append_images=_FRAMES),
    "animated-from-first.png": saved("PNG", save_all=True, append_images=_FRAMES),
    "lossless.webp": WEBP,
    "big.tif": big_tiff(),
    "big-endian-big.tif": big_tiff(">"),
    "lzma.tif": saved("TIFF", compression="lzma"),
}
CUT_JPEGS = {
    "cut": JPEG[:-300],
    "nearly whole": JPEG[:-6],
    "closed": JPEG[:-300] + END,
    "restarted": JPEG[:-300] + JPEG,
    "behind a harmless flaw": _STRAY_BYTES[:-300] + END,
    "between scans": PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xda")] + END,
    "in the last scan": PROGRESSIVE[:-30] + END,
    "cmyk": CMYK[:-300] + END,
}
