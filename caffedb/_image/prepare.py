"""From a user's image file to what a record holds, by one rule for raw and encoded records."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np

from caffedb._format.arrays import Array, Shape, check_record_shape
from caffedb._image import codec, jpeg, jpeg_segments, pillow, tiff
from caffedb._image.header import CAFFE_FORMATS, Header, read_header
from caffedb._image.opencv import in_mode, opencv
from caffedb._image.resample import Box, block_sides, nearest_chw, resample, with_short_side
from caffedb._util.options import CHANNEL_ORDERS, MAX_PIXELS, check_choice, check_whole
from caffedb._util.wording import size_text
from caffedb.errors import DataError, UsageError

# For each way to encode, the formats whose files may be stored as they are.
_KEPT_FORMATS = {
    "keep": CAFFE_FORMATS,
    "jpg": ("JPEG",),
    "png": ("PNG",),
}
_NOTABLE_GROWTH = 1.5
_PALETTE_WARNING = (
    "this image, and any later one with a palette, is stored as the brightness of its colours; "
    "if they are masks, their class numbers are lost, so give them with --masks and --labels-out"
)


@dataclass(frozen=True)
class Prepared:
    content: Array | bytes
    """CHW pixels, or an image file."""
    shape: Shape
    original_size: Shape
    """The upright height and width of the file's image."""
    warnings: dict[str, str]
    """By their kind."""


@dataclass(frozen=True)
class Extent:
    """An upright image's own height and width, and by how much decoding divided them."""

    size: Shape
    reduction: int = 1

    @property
    def box(self) -> Box:
        """The whole image, in decoded pixels."""
        return Box(0, 0, *self.size).reduced(self.reduction, self.reduction)


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    height: int | None = None
    width: int | None = None
    resize_mode: str = "squash"
    short_side: int | None = None
    gray: bool = False
    channel_order: str | None = None
    float: bool = False
    encode: str | None = None
    quality: int | None = None
    max_pixels: int = MAX_PIXELS
    description_as_given: str = field(init=False, compare=False, repr=False)
    """With NumPy's numbers spelt as NumPy does, which is what older journals hold."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "description_as_given", self.description)
        for option in fields(self):
            value = getattr(self, option.name)
            if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
                object.__setattr__(self, option.name, value.item())
        check_choice("resize_mode", self.resize_mode, ("squash", "crop", "pad"))
        check_choice("encode", self.encode, (None, *_KEPT_FORMATS))
        check_whole("max_pixels", self.max_pixels, least=1, most=1 << 30)
        if self.short_side is not None:
            check_whole("short_side", self.short_side, least=1)
            if (self.height, self.width, self.resize_mode) != (None, None, "squash"):
                raise UsageError(
                    "--short-side keeps each image's aspect, so it excludes --height, --width "
                    "and --resize-mode"
                )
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
        short_side = "" if self.short_side is None else f", short_side={self.short_side}"
        return (
            f"Recipe(height={self.height!a}, width={self.width!a}, "
            f"resize_mode={self.resize_mode!a}, gray={self.gray!a}, "
            f"channel_order={self.channel_order!a}, as_float={self.float!a}, "
            f"encode={self.encode!a}, quality={self.quality!a}, max_pixels={self.max_pixels!a}"
            f"{short_side})"
        )

    def checked_header(self, data: bytes) -> Header:
        header = read_header(data)
        if header.height * header.width > self.max_pixels:
            raise DataError(
                f"the image is {header.width:,} wide and {header.height:,} high, above the limit "
                f"of {self.max_pixels:,} pixels; if that is meant, raise --max-pixels"
            )
        return header

    def prepare(self, data: bytes) -> Prepared:
        header = self.checked_header(data)
        decoded, whole = self.decoded(data, header, "gray" if self.gray else "color")
        pixels, warnings = self._in_record_type(decoded, header)
        fitted = self.fitted(pixels, whole)
        pixels, is_resized = fitted, fitted is not pixels

        shape = (1 if self.gray else 3, *pixels.shape[:2])
        if not self.encode:
            check_record_shape(shape, is_float=self.float)
            bgr = codec.to_chw(pixels)
            return Prepared(
                bgr[::-1] if self.channel_order == "rgb" else bgr, shape, whole.size, warnings
            )
        if not is_resized and (kept := self._kept(data, header, pixels)):
            return Prepared(kept, shape, whole.size, warnings)
        # "keep" loses nothing that a resize has not lost already.
        is_jpeg = self.encode == "jpg" or (
            self.encode == "keep" and is_resized and header.format == "JPEG"
        )
        encoded = codec.encode(pixels, ".jpg" if is_jpeg else ".png", self.quality or 95)
        if self.encode == "keep" and not is_resized and len(encoded) > _NOTABLE_GROWTH * len(data):
            warnings["growth"] = _growth_warning(header, len(data), len(encoded))
        return Prepared(encoded, shape, whole.size, warnings)

    @property
    def resizes(self) -> bool:
        return self.height is not None or self.short_side is not None

    def size_for(self, size: Shape) -> Shape:
        """The height and width that an image of this size gets."""
        if self.height is not None and self.width is not None:
            return self.height, self.width
        return self._shrunk_size(size) or size

    def fitted(self, pixels: Array, whole: Extent) -> Array:
        """HW or HWC pixels in the size that is asked for: the same array, if they have that."""
        if (size := self.size_for(whole.size)) == whole.size:
            return pixels
        if pixels.shape[2:] not in ((), (3,)):  # OpenCV has limits on the channels.
            return np.dstack([self.fitted(plane.copy(), whole) for plane in codec.to_chw(pixels)])
        if self.height is None:
            return resample(pixels, whole.box, size)
        return self._resized(pixels, lambda part, size: opencv().resize(part, size[::-1]), 0)

    def window_of(self, size: Shape) -> Box | None:
        """What a record shows of an image of this size, unless that is just the whole of it."""
        if self.height is None or self.width is None or self.resize_mode == "squash":
            return None
        target = (self.height, self.width)
        if self.resize_mode == "crop":
            part = _largest_within(size, like=target)
            return Box((size[0] - part[0]) // 2, (size[1] - part[1]) // 2, *part)
        inner = _largest_within(target, like=size)
        down, across = size[0] / inner[0], size[1] / inner[1]
        top, left = (target[0] - inner[0]) // 2, (target[1] - inner[1]) // 2
        return Box(-top * down, -left * across, target[0] * down, target[1] * across)

    def _shrunk_size(self, size: Shape) -> Shape | None:
        """What `short_side` makes of this height and width, if it changes them."""
        if self.short_side is None or min(size) <= self.short_side:
            return None
        return with_short_side(size, self.short_side)

    def decoded(self, data: bytes, header: Header, mode: str) -> tuple[Array, Extent]:
        """Upright. A JPEG that is to shrink a lot is decoded at a reduced scale."""
        frame = jpeg.frame_of(data) if self.short_side else None
        if frame and frame.orientation == 1 and (size := self._shrunk_size(frame.size)):
            [wanted] = jpeg.reductions_within(block_sides([frame.size], [size])).tolist()
            pixels, reduction = jpeg.decode_reduced(data, frame, mode, wanted)
            return pixels, Extent(frame.size, reduction)
        unblended = pillow.decode("TIFF", data) if header.has_alpha and header.bits == 8 else None
        pixels = codec.decode(data, mode) if unblended is None else in_mode(unblended, mode)
        return pixels, Extent(pixels.shape[:2])

    def _in_record_type(self, pixels: Array, header: Header) -> tuple[Array, dict[str, str]]:
        """With warnings of what that loses."""
        warnings = {"palette": _PALETTE_WARNING} if self.gray and header.has_palette else {}
        if self.float and header.bits > 8 and pixels.dtype == np.uint8:
            raise DataError(
                f"only the top 8 of this {header.format}'s {header.bits} bits can be decoded; "
                "for --float, save it as uncompressed RGB or gray"
            )
        if self.float:
            return pixels.astype(np.float32), warnings
        if header.bits > 8 or pixels.dtype != np.uint8:
            warnings["depth"] = (
                f"this {header.bits if header.bits > 8 else 16}-bit image, and any later one, is "
                "reduced to its top 8 bits; --float keeps the values"
            )
        return pixels if pixels.dtype == np.uint8 else codec.to_eight_bits(pixels, header), warnings

    def _kept(self, data: bytes, header: Header, pixels: Array) -> bytes | None:
        """The file, if Caffe, which decodes records with no conversion, gets just these pixels."""
        if header.format not in _KEPT_FORMATS[str(self.encode)] or header.foreign_kind:
            return None
        if self.encode == "jpg" and self.quality is not None:
            return None
        if header.format == "JPEG":
            frame = jpeg_segments.read_frame(data)
            if (frame.channels, frame.orientation) != (1 if self.gray else 3, 1):
                return None
            # Without an end marker, OpenCV gives up before the last rows of a record.
            return data if jpeg_segments.is_closed(data) else jpeg_segments.tidied(data)
        if header.format == "TIFF" and not tiff.read_tags(data).is_plain:
            return None
        if header.format == "BMP" and data[28:30] == b"\x20\0":
            return None  # Versions of OpenCV disagree on whether 32 bits include alpha.
        native = codec.decode(data, "native")
        return data if native.dtype == pixels.dtype and np.array_equal(native, pixels) else None

    def fitted_target(self, target: Array, padding: int) -> Array:
        """HW or HWC, resized as its image is. Bytes may be class numbers, so none are blended."""

        def resize(part: Array, size: Shape) -> Array:
            box = Box(0, 0, *part.shape[:2])
            scaled = nearest_chw(codec.to_chw(part), box, size, mirror=False)
            return scaled.transpose(1, 2, 0).reshape(*size, *part.shape[2:])

        if target.dtype != np.uint8:
            return self.fitted(target, Extent(target.shape[:2]))
        if self.height is not None:
            return self._resized(target, resize, padding)
        return resize(target, size) if (size := self._shrunk_size(target.shape[:2])) else target

    def _resized(self, pixels: Array, resize: Callable[[Array, Shape], Array], fill: int) -> Array:
        assert self.height is not None
        assert self.width is not None
        target = (self.height, self.width)
        if self.resize_mode == "crop":
            pixels = _centre(pixels, _largest_within(pixels.shape[:2], like=target))
        size = (
            _largest_within(target, like=pixels.shape[:2]) if self.resize_mode == "pad" else target
        )
        resized = resize(pixels, size)
        if size == target:
            return resized
        padded = np.full((*target, *pixels.shape[2:]), fill, pixels.dtype)
        _centre(padded, size)[...] = resized
        return padded


def _growth_warning(header: Header, before: int, after: int) -> str:
    return (
        f"Caffe may not get the right pixels from this {header.format} as it is, so it is stored "
        f"as a PNG of {after / before:.1f} times the size ({size_text(after)}), as is any later "
        "file like it; --encode jpg is smaller, and --gray keeps gray JPEGs as they are"
    )


def _largest_within(frame: Shape, like: Shape) -> Shape:
    scale = min(frame[0] / like[0], frame[1] / like[1])
    return max(1, round(like[0] * scale)), max(1, round(like[1] * scale))


def _centre(pixels: Array, size: Shape) -> Array:
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    return pixels[top : top + size[0], left : left + size[1]]
