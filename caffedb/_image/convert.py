"""Decode, resize and store an image as a record, by one rule for builds and copies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Shape, check_record_shape
from caffedb._format.encode import encoded_value, raw_value
from caffedb._image import codec, jpeg_segments, tiff
from caffedb._image.header import CAFFE_FORMATS, Header, format_of, read_header, shape_from_start
from caffedb._image.mask import MOST_CLASSES
from caffedb._image.pixels import Storage, decode_pixels, top_bits_error
from caffedb._image.resize import Fit, Resizer
from caffedb._options.building import PixelOptions
from caffedb._util.wording import option, size_text
from caffedb.errors import DataError, UsageError

_FORMATS = {"jpg": "JPEG", "png": "PNG"}
_NOTABLE_GROWTH = 1.5


@dataclass(frozen=True)
class Converted:
    """A converted image has its record's content, and what its target needs to follow it."""

    content: Array | bytes | None
    """CHW pixels, or an image file. None for a record that stays as it is."""
    shape: Shape
    original_size: Shape
    """The upright height and width that the image had."""
    orientation: int
    """The EXIF orientation by which it was set upright."""
    warnings: dict[str, str]
    """The text of each kind of warning."""

    def value(self, label: int) -> bytes:
        assert self.content is not None
        return record_value(self.content, label)


def record_value(content: Array | bytes, label: int) -> bytes:
    """Return the Datum of CHW pixels or of an image file."""
    if isinstance(content, bytes):
        return encoded_value(content, label)
    return raw_value(content, label)


@dataclass(frozen=True, kw_only=True)
class Converter(Resizer, PixelOptions):
    """A converter makes the contents of records from images, as its options ask."""

    any_palette: bool = False
    """Whether to make gray even what looks like a mask, as Caffe's tools do."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bits is not None and self.float:
            raise UsageError(
                f"{option('bits')} makes bytes, and {option('float', True)} keeps the values; "
                "choose one"
            )
        if self.height is not None and self.width is not None:
            shape = 1 if self.gray else 3, self.height, self.width
            check_record_shape(shape, is_float=self.float)
        if self.float and self.encode:
            raise UsageError(
                f"{option('float', True)} and {option('encode')} exclude each other: Caffe decodes "
                "only to bytes"
            )
        if self.channel_order == "rgb" and self.encode:
            raise UsageError(
                f"encoded records decode to BGR, so {option('channel_order')} cannot be rgb"
            )
        if self.quality is not None and self.encode not in ("jpg", "keep"):
            raise UsageError(
                f"{option('quality')} is for JPEG, so it needs {option('encode', 'jpg')}"
            )

    def convert_file(self, file: bytes) -> Converted:
        """Return a user's image file as a build stores it."""
        header = self._single_page_header(file)
        # Every GIF has a palette, so there it is no sign of a mask.
        if self.gray and header.has_palette and header.format != "GIF" and not self.any_palette:
            _refuse_mask(codec.decode(file, "color"))
        keeps_depth = option("float", True)
        if self.encode:
            keeps_depth += f" without {option('encode')}"
        dtype = np.float32 if self.float else np.uint8
        raw = Storage(1 if self.gray else 3, self.channel_order, None, dtype, keeps_depth)
        pixels, extent, warnings = decode_pixels(file, header, raw, self, self.short_side)
        if self.float and not np.isfinite(pixels).all():
            raise DataError("some of its values are NaN or infinite; replace them with numbers")
        resized = self.resize(pixels, extent)
        is_resized, shape = resized is not pixels, codec.to_chw(resized).shape
        format = _FORMATS.get(self.encode or "")
        may_keep = self.encode == "keep" or (header.format == format and self.quality is None)
        if may_keep and not is_resized and (kept := _kept_file(file, header, pixels)):
            return Converted(kept, shape, extent.size, header.orientation, warnings)
        if self.encode == "keep":  # It loses nothing that a resize has not lost already.
            format = "JPEG" if is_resized and header.format == "JPEG" else "PNG"
        content = self._store(resized, format, raw.order)
        if self.encode == "keep" and not is_resized and len(content) > _NOTABLE_GROWTH * len(file):
            warnings["growth"] = _growth_warning(header, len(file), len(content))
        return Converted(content, shape, extent.size, header.orientation, warnings)

    def convert_record(
        self,
        image: Array | bytes,
        order: str | None,
        storage: Storage,
        orientation: int = 1,
        as_target: Callable[[Array, Fit], Array] | None = None,
    ) -> Converted:
        """Return a record's CHW pixels or file, in this channel `order`, as a copy stores it.

        orientation: the file's EXIF orientation, if that is applied.
        as_target: resizes it in the way of its kind, if it is a target.
        """
        header = self.checked_header(image) if isinstance(image, bytes) else None
        short_side, is_rgb = None if as_target else self.short_side, order == "rgb"
        pixels, extent, warnings = decode_pixels(image, header, storage, self, short_side, is_rgb)
        if as_target:
            pixels = codec.to_hwc(as_target(codec.to_chw(pixels), Fit(self, extent.size)))
        else:
            pixels = self.resize(pixels, extent)
        content = self._store(pixels, storage.format, storage.order)
        return Converted(content, codec.to_chw(pixels).shape, extent.size, orientation, warnings)

    def decode_target(self, file: bytes, *, as_colour: bool) -> Array:
        """Return a picture that is a target: upright, as CHW in BGR, and with the file's values."""
        header, channels = self._single_page_header(file), 3
        if not as_colour:
            shape = shape_from_start(file) or codec.to_chw(codec.decode(file, "native")).shape
            channels = 1 if shape[0] == 1 else 3
        pixels = decode_pixels(file, header, Storage(channels, None, "PNG", None), self)[0]
        if header.bits > 8 and pixels.dtype == np.uint8:
            raise top_bits_error(header)
        return codec.to_chw(pixels)

    def encode_target(self, target: Array, file: bytes | None = None) -> bytes:
        """Return a CHW target as a lossless file, which is `file` if that has just these values."""
        pixels = np.ascontiguousarray(codec.to_hwc(target))
        if file and (self.encode != "png" or format_of(file) == "PNG"):
            return _kept_file(file, read_header(file), pixels) or _encode_losslessly(pixels)
        return _encode_losslessly(pixels)

    def checked_header(self, data: bytes) -> Header:
        """Return a file's header, or refuse an image that has too many pixels to be decoded."""
        header = read_header(data)
        if header.height * header.width > self.max_pixels:
            raise DataError(
                f"the image is {header.width:,} wide and {header.height:,} high, above the limit "
                f"of {self.max_pixels:,} pixels; if that is meant, raise {option('max_pixels')}"
            )
        return header

    def _single_page_header(self, file: bytes) -> Header:
        header = self.checked_header(file)
        if header.format == "TIFF" and not self.first_frame and tiff.has_several_pages(file):
            raise DataError(
                "this TIFF has several pages, and a record holds one; save each as a file, or "
                f"store only the first with {option('first_frame', True)}"
            )
        return header

    def _store(self, pixels: Array, format: str | None, order: str | None) -> Array | bytes:
        if format == "JPEG":
            return codec.encode(pixels, ".jpg", self.quality or 95)
        if format:
            return _encode_losslessly(pixels)
        image = codec.to_chw(pixels)
        check_record_shape(image.shape, is_float=image.dtype != np.uint8)
        return image[::-1] if order == "rgb" and len(image) == 3 else image


def _encode_losslessly(pixels: Array) -> bytes:
    return codec.encode(pixels, ".png" if pixels.dtype in (np.uint8, np.uint16) else ".tif")


def _kept_file(data: bytes, header: Header, pixels: Array) -> bytes | None:
    """Return the file if Caffe, which does not convert what it decodes, gets just these pixels."""
    if header.format not in CAFFE_FORMATS or header.foreign_kind:
        return None
    if header.format == "JPEG":
        frame = jpeg_segments.read_frame(data)
        if (frame.channels, frame.orientation) != (len(codec.to_chw(pixels)), 1):
            return None
        # Without an end marker, OpenCV gives up before the last rows of a record.
        return data if jpeg_segments.is_closed(data) else jpeg_segments.tidy_copy(data)
    if header.format == "TIFF" and not tiff.read_tags(data).is_plain:
        return None
    if header.format == "BMP" and data[28:30] == b"\x20\0":
        return None  # Versions of OpenCV disagree on whether 32 bits include alpha.
    native = codec.decode(data, "native")
    return data if native.dtype == pixels.dtype and np.array_equal(native, pixels) else None


def _refuse_mask(colours: Array) -> None:
    """Refuse a mask, whose class numbers gray would replace with their colours' brightness."""
    is_gray = (colours == colours[..., :1]).all()
    if not is_gray and len(np.unique(colours @ [1, 1 << 8, 1 << 16])) <= MOST_CLASSES:
        raise DataError(
            f"it has a palette of few colours, as a mask does, and {option('gray', True)} would "
            f"lose its class numbers; give masks with {option('masks')} and "
            f"{option('labels_out')}, or if it is a picture, build without {option('gray', True)} "
            "and then use `caffedb copy --gray`"
        )


def _growth_warning(header: Header, before: int, after: int) -> str:
    return (
        f"Caffe may not get the right pixels from this {header.format} as it is, so it is stored "
        f"as a PNG of {after / before:.1f} times the size ({size_text(after)}), as is any later "
        f"file like it; {option('encode', 'jpg')} is smaller, and {option('gray', True)} keeps "
        "gray JPEGs as they are"
    )
