"""Decode and encode each format with the library that gets it right."""

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image import jpeg, pillow, png, tiff
from caffedb._image.header import (
    CAFFE_FORMATS,
    Header,
    format_of,
    orientation_of,
    read_header,
    unknown_format,
)
from caffedb._image.opencv import imdecode, in_mode, opencv
from caffedb._image.orientation import upright
from caffedb._util.wording import option, shape_text, warn
from caffedb.errors import DataError

_OPTIONAL_CODECS = {"WebP": ".webp", "GIF": ".gif", "JPEG 2000": ".jp2", "AVIF": ".avif"}


def decode(data: bytes, mode: str) -> Array:
    """Return pixels of the file's depth. "color" and "gray" apply EXIF rotation and drop alpha."""
    kind = format_of(data)
    if kind == "JPEG":
        return jpeg.decode(data, mode)
    if kind == "TIFF":
        return tiff.decode(data, mode)
    pixels = imdecode(png.default_image(data) if kind == "PNG" else data, mode)
    if pixels is None:
        pixels = in_mode(_decode_with_pillow(kind, data), mode)
    return pixels if mode == "native" else upright(pixels, orientation_of(data))


def _decode_with_pillow(kind: str | None, data: bytes) -> Array:
    if kind is None:
        raise unknown_format(data)
    # A build has a format's reader and writer together, and only the writer can be asked for.
    lacks_codec = kind in _OPTIONAL_CODECS and not opencv().haveImageWriter(_OPTIONAL_CODECS[kind])
    pixels = pillow.decode(kind, data) if lacks_codec else None
    if pixels is None:
        raise DataError(
            f"the {kind} image cannot be decoded: it is cut short, damaged or too large"
        )
    return pixels


def decode_with_alpha(data: bytes, header: Header) -> Array | None:
    """Return upright BGRA whose colours are not premultiplied, or None if no library gets it."""
    # OpenCV blends a TIFF onto black and differs by version on others, but Pillow has only 8 bits.
    is_for_opencv = header.format == "PNG" or header.bits > 8
    pixels = decode(data, "native") if is_for_opencv else pillow.decode(header.format, data)
    if pixels is not None and pixels.ndim == 2 and header.format == "PNG":
        alpha = np.where(pixels == png.transparent_gray(data), 0, white_of(pixels, header))
        pixels = np.dstack([pixels, pixels, pixels, alpha.astype(pixels.dtype)])
    if pixels is None or pixels.shape[2:] != (4,):
        return None
    if header.format != "TIFF":  # Both libraries turn that themselves.
        return upright(pixels, header.orientation)
    if is_for_opencv and tiff.read_tags(data).is_premultiplied:
        white = white_of(pixels, header)
        opacity = np.where(pixels[..., 3:] > 0, pixels[..., 3:] / white, 1)
        pixels[..., :3] = np.minimum(pixels[..., :3] / opacity, np.maximum(pixels[..., :3], white))
    return pixels


def white_of(pixels: Array, header: Header) -> int:
    """Return the value of white, and of an opaque alpha, in the pixels of this file."""
    if pixels.dtype.kind == "f":
        return 1
    return 255 if pixels.dtype == np.uint8 else (1 << bits_of(header)) - 1


def bits_of(header: Header) -> int:
    """Return the bits of each value in a file that decodes to more than 8."""
    return header.bits if header.bits > 8 else 16


def decode_record(data: bytes, mode: str, *, as_photo: bool = False) -> Array:
    """Return a CHW view as uint8, or as float32 where a native decode finds deeper values.

    `as_photo` brings a file with alpha or deep values to three channels of 8 bits.
    """
    pixels = decode(data, mode)
    if as_photo and mode == "native" and (pixels.shape[2:] == (4,) or pixels.dtype != np.uint8):
        # A second decode, in colour, would turn this image by its EXIF and not its neighbours.
        pixels, mode = np.ascontiguousarray(in_mode(pixels, "color")), "color"
    if pixels.dtype != np.uint8 and mode == "native":
        pixels = pixels.astype(np.float32)
    elif pixels.dtype != np.uint8:
        header = read_header(data)
        pixels = to_eight_bits(pixels, header, bits_of(header), option("decode", "native"))
    return to_chw(pixels)


def check_encoded(data: bytes) -> None:
    """Raise unless this is a whole image for a record. A PNG needs no extra."""
    header = read_header(data)
    if header.format not in (*CAFFE_FORMATS, "WebP"):  # Some builds of Caffe have WebP.
        raise DataError(f"Caffe cannot decode {header.format}; convert the image to PNG or JPEG")
    check_whole_file(data)
    if header.format == "TIFF" and tiff.has_several_pages(data):
        warn("a TIFF of several pages is stored whole, but only its first page is ever decoded")
    if warning := warning_for_caffe(header):
        warn(warning)


def check_whole_file(data: bytes) -> None:
    """Raise if image data is lost."""
    kind = read_header(data).format  # It checks a PNG's chunks.
    if kind == "JPEG":
        jpeg.check(data)
    elif kind != "PNG":
        decode(data, "native")


def warning_for_caffe(header: Header) -> str | None:
    """Return why Caffe may fail on such a record, in the same words for all of its kind."""
    if header.bits > 8:
        return (
            f"Caffe aborts on records encoded as {header.bits}-bit {header.format}; "
            "reduce them to 8 bits, or store their pixels as floats"
        )
    if header.foreign_kind is None:
        return None
    return (
        f"Caffe may abort on records encoded as {header.foreign_kind}, which not every OpenCV "
        "decodes; store them as PNG or JPEG"
    )


def encode(pixels: Array, extension: str, quality: int = 95) -> bytes:
    cv2 = opencv()
    # Left to itself, OpenCV compresses three floats with a loss. 8 is Deflate.
    settings = {
        ".jpg": [cv2.IMWRITE_JPEG_QUALITY, quality],
        ".tif": [cv2.IMWRITE_TIFF_COMPRESSION, 8],
    }
    try:
        encoded, data = cv2.imencode(extension, pixels, settings.get(extension, []))
    except cv2.error:
        encoded = False
    if not encoded:
        raise DataError(f"an image of {shape_text(pixels.shape[:2])} is too large for {extension}")
    return bytes(data)


def to_eight_bits(pixels: Array, header: Header, bits: int, remedy: str) -> Array:
    """Return the top 8 of so many `bits`. `remedy` is the option that would keep the values."""
    if pixels.dtype != np.uint16:
        raise DataError(f"the image holds {pixels.dtype} values, which only {remedy} can keep")
    top = (pixels >> bits - 8).astype(np.uint8)
    return ~top if header.is_white_zero else top


def to_chw(pixels: Array) -> Array:
    """Return HW or HWC pixels as a CHW view."""
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def to_hwc(image: Array) -> Array:
    """Return a CHW image as an HWC view, or as HW if it has one channel."""
    return image[0] if len(image) == 1 else image.transpose(1, 2, 0)


def red_for_blue(image: Array) -> Array:
    """Return a CHW image in the other channel order. Alpha stays last, and gray as it is."""
    if len(image) < 3:
        return image
    return image[::-1] if len(image) == 3 else image[[2, 1, 0, 3]]
