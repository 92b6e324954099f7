"""Decode an image to the channels and the depth of its record, or refuse what that would lose."""

from dataclasses import dataclass, field

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image import codec, jpeg
from caffedb._image.header import Header
from caffedb._image.move import reductions_for, with_short_side
from caffedb._image.opencv import in_mode
from caffedb._image.resize import Extent
from caffedb._options.building import PixelOptions
from caffedb._util.wording import option
from caffedb.errors import DataError

_DIM = 1 << 14
"""Cameras and scanners put values of 10, 12 or 14 bits into files of 16."""
_GRAY_WEIGHTS = np.array([3737, 19234, 9797], np.int32)
"""These are libpng's, so they give what decoding a PNG in gray would."""


@dataclass(frozen=True)
class Storage:
    """A storage says how a record is to hold its image."""

    channels: int | None
    """The channels that gray and colour images both get. None keeps them, and the orientation."""
    order: str | None
    format: str | None
    """The file's format, or None for pixels. Any but "JPEG" is stored without loss."""
    dtype: type | None
    """The type of the values. None keeps the depth that the image has."""
    keeps_depth: str = field(default_factory=lambda: option("encode", "raw"))
    """The option that would keep deep values, for messages."""


def decode_pixels(
    image: Array | bytes,
    header: Header | None,
    storage: Storage,
    options: PixelOptions,
    short_side: int | None = None,
    is_rgb: bool = False,
) -> tuple[Array, Extent, dict[str, str]]:
    """Return a file or a CHW array as HW or HWC in BGR, with its extent and warnings by kind.

    short_side: lets a JPEG that will shrink that far be decoded at a reduced scale.
    """
    opacity, extent = None, None
    if not isinstance(image, bytes):
        pixels = np.ascontiguousarray(codec.to_hwc(image))
    elif header and storage.channels:
        mode = "gray" if storage.channels == 1 and not is_rgb else "color"
        # To drop an alpha is what OpenCV does, except in a TIFF, which it blends onto black.
        if header.has_alpha and (options.alpha != "drop" or header.format == "TIFF"):
            pixels, opacity = _decode_with_opacity(image, header, mode, options.alpha)
        else:
            pixels, extent = _decode_for_size(image, mode, short_side)
    else:
        pixels = codec.decode(image, "native")
    if is_rgb and pixels.shape[2:] == (3,):
        pixels = np.ascontiguousarray(pixels[..., ::-1])
    if (storage.channels, pixels.shape[2:]) == (1, (3,)):
        pixels = (pixels @ _GRAY_WEIGHTS / _GRAY_WEIGHTS.sum()).astype(pixels.dtype)
    elif (storage.channels, pixels.ndim) == (3, 2):
        pixels = np.dstack([pixels] * 3)
    warnings: dict[str, str] = {}
    if header and (header.bits > 8 or pixels.dtype != np.uint8):
        pixels, warnings = _reduce_depth(pixels, header, storage, options.bits)
    if header and opacity is not None:
        background = codec.white_of(pixels, header) if options.alpha == "white" else 0
        opacity = opacity if pixels.ndim == 2 else opacity[..., None]
        mixed = pixels * opacity + background * (1 - opacity)
        pixels = (mixed if pixels.dtype.kind == "f" else np.rint(mixed)).astype(pixels.dtype)
    if storage.dtype is np.float32 or (pixels.dtype != np.uint8 and not storage.format):
        pixels = pixels.astype(np.float32, copy=False)
    return pixels, extent or Extent(pixels.shape[:2]), warnings


def _decode_for_size(data: bytes, mode: str, short_side: int | None) -> tuple[Array, Extent | None]:
    frame = jpeg.frame_of(data) if short_side else None
    if short_side and frame and frame.orientation == 1 and min(frame.size) > short_side:
        [most] = reductions_for([frame.size], [with_short_side(frame.size, short_side)]).tolist()
        pixels, reduction = jpeg.decode_reduced(data, frame, mode, most)
        return pixels, Extent(frame.size, reduction)
    return codec.decode(data, mode), None


def _decode_with_opacity(
    data: bytes, header: Header, mode: str, background: str | None
) -> tuple[Array, Array | None]:
    """Return the upright colours, and their opacity from 0 to 1 if they need a background."""
    layers = codec.decode_with_alpha(data, header)
    if layers is not None and (header.format == "TIFF" or mode == "color"):
        pixels = np.ascontiguousarray(in_mode(layers, mode))
    else:
        pixels = codec.decode(data, mode)  # Only the decoder gives Caffe's gray.
    if background == "drop":
        return pixels, None
    if layers is None:
        raise DataError(
            f"its transparency cannot be read; {option('alpha', 'drop')} stores it without that"
        )
    alpha, opaque = layers[..., 3], codec.white_of(layers, header)
    if alpha.min() >= opaque:
        return pixels, None
    if background is None:
        raise DataError(
            f"it has transparent pixels; give it a background with {option('alpha', 'white')} "
            f"or {option('alpha', 'black')}, or store the colours that they hide with "
            f"{option('alpha', 'drop')}"
        )
    return pixels, alpha / np.float32(opaque)


def _reduce_depth(
    pixels: Array, header: Header, storage: Storage, chosen_bits: int | None
) -> tuple[Array, dict[str, str]]:
    """Return a deep file's values, or their top 8 bits where the record holds bytes."""
    stated = codec.bits_of(header)
    bits = min(chosen_bits or stated, stated)
    if pixels.dtype == np.uint8 and storage.dtype:
        if storage.dtype is np.float32 or bits < stated:
            raise top_bits_error(header)
        pixels = pixels.astype(np.uint16) << stated - 8
    if storage.dtype is not np.uint8:
        return pixels, {}
    reduced = codec.to_eight_bits(pixels, header, bits, storage.keeps_depth)
    brightest = int(pixels.max())
    used = max(8, brightest.bit_length() + brightest.bit_length() % 2)
    if brightest >> bits:
        raise DataError(
            f"its values reach {brightest:,}, which needs {option('bits', used)} or more"
        )
    if chosen_bits is not None:
        return reduced, {}
    if stated == 16 and 0 < brightest < _DIM:
        raise DataError(
            f"its 16-bit values reach only {brightest:,}, so it would be stored nearly black; "
            f"say how many bits the files use, as in {option('bits', used)}, or "
            f"{option('bits', 16)} if this one is just dark, or keep the values with "
            f"{storage.keeps_depth}"
        )
    # A sensor's hot pixels are at full scale, however few bits the others use.
    if stated == 16 and 0 < np.count_nonzero(pixels >= _DIM) <= pixels.size // 1000:
        raise DataError(
            f"nearly all its 16-bit values are below {_DIM:,}, so it would be stored nearly "
            f"black; keep the values with {storage.keeps_depth}, or give {option('bits', 16)} "
            "if it is just dark"
        )
    warning = (
        f"this {stated}-bit image, and any later one, is reduced to its top 8 bits; "
        f"{storage.keeps_depth} keeps the values"
    )
    return reduced, {"depth": warning}


def top_bits_error(header: Header) -> DataError:
    return DataError(
        f"only the top 8 of this {header.format}'s {codec.bits_of(header)} bits can be decoded; "
        "save it as an uncompressed TIFF in RGB or gray"
    )
