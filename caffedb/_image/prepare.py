"""From a user's image file to what a record holds, by one rule for raw and encoded records."""

from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Shape, check_record_shape
from caffedb._image import codec
from caffedb._image.header import CAFFE_FORMATS, Header, read_header, without_alpha
from caffedb._util.options import CHANNEL_ORDERS, MAX_PIXELS, check_choice, check_whole
from caffedb.errors import DataError, UsageError

# For each way to encode, the formats whose files may be stored as they are.
_KEPT_FORMATS = {
    "keep": CAFFE_FORMATS,
    "jpg": ("JPEG",),
    "png": ("PNG",),
}


@dataclass(frozen=True)
class Prepared:
    content: Array | bytes
    """CHW pixels, or an image file."""
    shape: Shape
    lost_depth: bool


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    height: int | None = None
    width: int | None = None
    resize_mode: str = "squash"
    gray: bool = False
    channel_order: str | None = None
    float: bool = False
    encode: str | None = None
    quality: int | None = None
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        check_choice("resize_mode", self.resize_mode, ("squash", "crop", "pad"))
        check_choice("encode", self.encode, (None, *_KEPT_FORMATS))
        check_whole("max_pixels", self.max_pixels, least=1, most=1 << 30)
        if self.height is not None and self.width is not None:
            size = (
                check_whole("height", self.height, least=1),
                check_whole("width", self.width, least=1),
            )
            check_record_shape((1 if self.gray else 3, *size), is_float=self.float)
        elif (self.height, self.width, self.resize_mode) != (None, None, "squash"):
            raise UsageError("resizing needs both --height and --width")
        if self.float and self.encode:
            raise UsageError("--float and --encode exclude each other: Caffe decodes only to bytes")
        check_choice("channel_order", self.channel_order, CHANNEL_ORDERS)
        if self.channel_order == "rgb" and self.encode:
            raise UsageError("encoded records decode to BGR, so --channel-order cannot be rgb")
        if self.quality is not None:
            check_whole("quality", self.quality, least=1, most=100)
            if self.encode not in ("jpg", "keep"):
                raise UsageError("--quality is for JPEG, so it needs --encode jpg")

    @property
    def description(self) -> str:
        """Journals and sidecars hold its digest, so it never changes for the same options."""
        return (
            f"Recipe(height={self.height!a}, width={self.width!a}, "
            f"resize_mode={self.resize_mode!a}, gray={self.gray!a}, "
            f"channel_order={self.channel_order!a}, as_float={self.float!a}, "
            f"encode={self.encode!a}, quality={self.quality!a}, max_pixels={self.max_pixels!a})"
        )

    def prepare(self, data: bytes) -> Prepared:
        header = read_header(data)
        if header.height * header.width > self.max_pixels:
            raise DataError(
                f"the image is {header.width:,} wide and {header.height:,} high, above the limit "
                f"of {self.max_pixels:,} pixels; if that is meant, raise --max-pixels"
            )
        mode = "gray" if self.gray else "color"
        pixels = codec.decode(data, mode)
        if header.format == "TIFF" and header.mode in ("RGBA", "LA") and pixels.dtype == np.uint8:
            pixels = codec.decode(without_alpha(data), mode)
        lost_depth = pixels.dtype != np.uint8 and not self.float
        if self.float:
            pixels = pixels.astype(np.float32)
        elif lost_depth:
            pixels = codec.to_eight_bits(pixels)
        is_resized = self.height is not None and pixels.shape[:2] != (self.height, self.width)
        if is_resized:
            pixels = self._resized(pixels)

        shape = (1 if self.gray else 3, *pixels.shape[:2])
        if not self.encode:
            check_record_shape(shape, is_float=self.float)
            bgr = codec.to_chw(pixels)
            return Prepared(bgr[::-1] if self.channel_order == "rgb" else bgr, shape, lost_depth)
        if not is_resized and self._may_keep(data, header, pixels):
            return Prepared(data, shape, lost_depth)
        # "keep" loses nothing that a resize has not lost already.
        is_jpeg = self.encode == "jpg" or (
            self.encode == "keep" and is_resized and header.format == "JPEG"
        )
        encoded = codec.encode(pixels, ".jpg" if is_jpeg else ".png", self.quality or 95)
        return Prepared(encoded, shape, lost_depth)

    def _may_keep(self, data: bytes, header: Header, pixels: Array) -> bool:
        """Whether Caffe, which decodes records with no conversion, would get just these pixels."""
        if header.format not in _KEPT_FORMATS[str(self.encode)]:
            return False
        if self.encode == "jpg" and self.quality is not None:
            return False
        if header.format == "JPEG" and b"Exif\0" not in data:
            return header.mode == ("L" if self.gray else "RGB")
        native = codec.decode(data, "native")
        return (
            header.mode != "CMYK"
            and native.dtype == pixels.dtype
            and np.array_equal(native, pixels)
        )

    def _resized(self, pixels: Array) -> Array:
        assert self.height is not None
        assert self.width is not None
        resize, target = codec.opencv().resize, (self.height, self.width)
        if self.resize_mode == "crop":
            pixels = _centre(pixels, _largest_within(pixels.shape[:2], like=target))
        size = (
            _largest_within(target, like=pixels.shape[:2]) if self.resize_mode == "pad" else target
        )
        resized: Array = resize(pixels, size[::-1])
        if size == target:
            return resized
        padded = np.zeros((*target, *pixels.shape[2:]), pixels.dtype)
        _centre(padded, size)[...] = resized
        return padded


def _largest_within(frame: Shape, like: Shape) -> Shape:
    scale = min(frame[0] / like[0], frame[1] / like[1])
    return max(1, round(like[0] * scale)), max(1, round(like[1] * scale))


def _centre(pixels: Array, size: Shape) -> Array:
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    return pixels[top : top + size[0], left : left + size[1]]
