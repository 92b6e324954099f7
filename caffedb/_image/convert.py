"""From an image to what a record holds, by one rule for builds and copies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from caffedb._format.arrays import Array, Shape, check_record_shape
from caffedb._format.encode import encoded_value, raw_value
from caffedb._image import codec, jpeg, jpeg_segments, tiff
from caffedb._image.header import CAFFE_FORMATS, Header, read_header, shape_from_start
from caffedb._image.jpeg import is_sideways
from caffedb._image.move import Box, reductions_for, scaled, with_short_side
from caffedb._image.opencv import as_decoded_in_gray, in_mode, opencv
from caffedb._options.building import PixelOptions, SizeOptions
from caffedb._util.wording import option, size_text
from caffedb.errors import DataError, UsageError

# For each way to encode, the formats whose files may be stored as they are.
_KEPT_FORMATS = {
    "keep": CAFFE_FORMATS,
    "jpg": ("JPEG",),
    "png": ("PNG",),
}
_NOTABLE_GROWTH = 1.5
_MOST_CLASSES = 32
"""A palette image with more colours than this is a picture. Few masks show so many classes."""
_DIM = 1 << 14
"""Cameras and scanners put values of 10, 12 or 14 bits into files of 16."""


@dataclass(frozen=True)
class Storage:
    """How a record is to hold its image. A build takes it from the options alone."""

    channels: int | None
    """What gray and colour images both get. None keeps the image's own, and its orientation."""
    order: str | None
    format: str | None
    """Of the file, or None for pixels. What is no JPEG is stored without loss."""
    dtype: type | None
    """None keeps the depth that the image has."""
    keeps_depth: str = field(default_factory=lambda: option("encode", "raw"))
    """The option that would keep deep values, for messages."""


@dataclass(frozen=True)
class Converted:
    content: Array | bytes | None
    """CHW pixels, or an image file. None for a record that stays as it is."""
    shape: Shape
    original_size: Shape
    """The upright height and width that the image had."""
    turn: int
    """The EXIF orientation by which it was set upright."""
    warnings: dict[str, str]
    """By their kind."""

    def value(self, label: int) -> bytes:
        assert self.content is not None
        if isinstance(self.content, bytes):
            return encoded_value(self.content, label)
        return raw_value(self.content, label)


@dataclass(frozen=True)
class Extent:
    """An upright image's own height and width, and by how much decoding divided them."""

    size: Shape
    reduction: int = 1
    multiple: int = 1
    """How many times as high and as wide the pixels are, if they are those of its target."""

    @property
    def box(self) -> Box:
        """The whole image, in decoded pixels."""
        return Box(0, 0, *self.multiplied(self.size)).reduced(self.reduction, self.reduction)

    def multiplied(self, size: Shape) -> Shape:
        return size[0] * self.multiple, size[1] * self.multiple


@dataclass(frozen=True)
class Fit:
    """What a build or a copy does to an image, for its target to follow."""

    options: "ImageOptions"
    size: Shape
    """The height and width of the upright image, before it is resized."""
    turn: int = 1
    """The EXIF orientation that sets the target upright."""

    @property
    def new_size(self) -> Shape:
        return self.options.size_for(self.size)

    @property
    def moves(self) -> bool:
        return self.turn != 1 or self.new_size != self.size


@dataclass(frozen=True, kw_only=True)
class ImageOptions(SizeOptions, PixelOptions):
    """Converts images as these options ask."""

    any_palette: bool = False
    """Whether to make gray even what looks like a mask, as Caffe's tools do."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bits is not None and self.float:
            raise UsageError(
                f"{option('bits')} makes bytes, and {option('float', True)} keeps the values; "
                "choose one"
            )
        has_frame = (self.height, self.width, self.resize_mode) != (None, None, "squash")
        if self.short_side is not None and has_frame:
            raise UsageError(
                f"{option('short_side')} keeps each image's aspect, so it excludes "
                f"{option('height')}, {option('width')} and {option('resize_mode')}"
            )
        if self.height is not None and self.width is not None:
            check_record_shape(
                (1 if self.gray else 3, self.height, self.width), is_float=self.float
            )
        elif has_frame:
            raise UsageError(f"resizing needs both {option('height')} and {option('width')}")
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

    def checked_header(self, data: bytes) -> Header:
        header = read_header(data)
        if header.height * header.width > self.max_pixels:
            raise DataError(
                f"the image is {header.width:,} wide and {header.height:,} high, above the limit "
                f"of {self.max_pixels:,} pixels; if that is meant, raise {option('max_pixels')}"
            )
        return header

    def _header_of_file(self, file: bytes) -> Header:
        header = self.checked_header(file)
        if header.format == "TIFF" and not self.first_frame and tiff.has_several_pages(file):
            raise DataError(
                "this TIFF has several pages, and a record holds one; save each as a file, or "
                f"store only the first with {option('first_frame', True)}"
            )
        return header

    def values_of(self, file: bytes, channels: int | None) -> Array:
        """A picture that is a target: upright, as CHW in BGR, and with its file's own values.

        channels: 3 makes colour of gray. None keeps either as it is.
        """
        header, full_size = self._header_of_file(file), replace(self, short_side=None)
        if channels is None:
            shape = shape_from_start(file) or codec.to_chw(codec.decode(file, "native")).shape
            channels = 1 if shape[0] == 1 else 3
        pixels = full_size._pixels(file, header, Storage(channels, None, "PNG", None))[0]
        if header.bits > 8 and pixels.dtype == np.uint8:
            raise _only_top_bits(header)
        return codec.to_chw(pixels)

    def without_loss(self, target: Array, file: bytes | None = None) -> bytes:
        """A CHW target as a file. That may be its own `file`, if that has just these values."""
        pixels = np.ascontiguousarray(codec.to_hwc(target))
        keeping = ImageOptions(
            encode="png" if self.encode == "png" else "keep", gray=pixels.ndim < 3
        )
        kept = file and keeping._kept(file, read_header(file), pixels)
        return kept or codec.encode(pixels, _lossless_suffix(pixels))

    def of_file(self, file: bytes) -> Converted:
        """A user's image, as a build stores it."""
        header = self._header_of_file(file)
        # Every GIF has a palette, so there it is no sign of a mask.
        if self.gray and header.has_palette and header.format != "GIF" and not self.any_palette:
            _refuse_mask(codec.decode(file, "color"))
        dtype = np.float32 if self.float else np.uint8
        keeps_depth = (
            f"{option('float', True)} without {option('encode')}"
            if self.encode
            else option("float", True)
        )
        raw = Storage(1 if self.gray else 3, self.channel_order, None, dtype, keeps_depth)
        pixels, whole, warnings = self._pixels(file, header, raw)
        if self.float and not np.isfinite(pixels).all():
            raise DataError("some of its values are NaN or infinite; replace them with numbers")
        fitted = self.fitted(pixels, whole)
        is_resized, turn = fitted is not pixels, header.orientation
        if self.encode and not is_resized and (kept := self._kept(file, header, pixels)):
            return Converted(kept, codec.to_chw(pixels).shape, whole.size, turn, warnings)
        # "keep" loses nothing that a resize has not lost already.
        is_jpeg = self.encode == "jpg" or (
            self.encode == "keep" and is_resized and header.format == "JPEG"
        )
        content = self._stored(fitted, self.encode and ("JPEG" if is_jpeg else "PNG"), raw.order)
        if self.encode == "keep" and not is_resized and len(content) > _NOTABLE_GROWTH * len(file):
            warnings["growth"] = _growth_warning(header, len(file), len(content))
        return Converted(content, codec.to_chw(fitted).shape, whole.size, turn, warnings)

    def of_record(
        self,
        image: Array | bytes,
        order: str | None,
        storage: Storage,
        turn: int = 1,
        as_target: Callable[[Array, Fit], Array] | None = None,
    ) -> Converted:
        """A record's CHW pixels or its file, whose colours are in this `order`.

        turn: its EXIF orientation, if that is applied.
        as_target: resizes it in the way of its kind, if it is a target.
        """
        header = self.checked_header(image) if isinstance(image, bytes) else None
        decoder = replace(self, short_side=None) if as_target else self  # At the full scale.
        pixels, whole, warnings = decoder._pixels(image, header, storage, is_rgb=order == "rgb")
        if as_target:
            pixels = codec.to_hwc(as_target(codec.to_chw(pixels), Fit(self, whole.size)))
        else:
            pixels = self.fitted(pixels, whole)
        content = self._stored(pixels, storage.format, storage.order)
        return Converted(content, codec.to_chw(pixels).shape, whole.size, turn, warnings)

    def _pixels(
        self, image: Array | bytes, header: Header | None, storage: Storage, is_rgb: bool = False
    ) -> tuple[Array, Extent, dict[str, str]]:
        """HW or HWC in BGR, with the channels and the type of the record, and what that loses."""
        opacity = None
        if not isinstance(image, bytes):
            pixels = np.ascontiguousarray(codec.to_hwc(image))
            whole = Extent(pixels.shape[:2])
        elif header and storage.channels:
            mode = "gray" if storage.channels == 1 and not is_rgb else "color"
            # To drop an alpha is what OpenCV does, except in a TIFF, which it blends onto black.
            if header.has_alpha and (self.alpha != "drop" or header.format == "TIFF"):
                pixels, opacity = self._with_opacity(image, header, mode)
                whole = Extent(pixels.shape[:2])
            else:
                pixels, whole = self._decoded(image, mode)
        else:
            whole = Extent((pixels := codec.decode(image, "native")).shape[:2])
        if is_rgb and pixels.shape[2:] == (3,):
            pixels = np.ascontiguousarray(pixels[..., ::-1])
        if (storage.channels, pixels.shape[2:]) == (1, (3,)):
            pixels = as_decoded_in_gray(pixels)
        elif (storage.channels, pixels.ndim) == (3, 2):
            pixels = np.dstack([pixels] * 3)
        warnings: dict[str, str] = {}
        if header and (header.bits > 8 or pixels.dtype != np.uint8):
            pixels, warnings = self._of_deep_file(pixels, header, storage)
        if header and opacity is not None:
            ground = codec.white_of(pixels, header) if self.alpha == "white" else 0
            pixels = _blended(pixels, opacity, ground)
        is_float = storage.dtype is np.float32 or (pixels.dtype != np.uint8 and not storage.format)
        return pixels.astype(np.float32, copy=False) if is_float else pixels, whole, warnings

    def _stored(self, pixels: Array, format: str | None, order: str | None) -> Array | bytes:
        if format:
            suffix = ".jpg" if format == "JPEG" else _lossless_suffix(pixels)
            return codec.encode(pixels, suffix, self.quality or 95)
        image = codec.to_chw(pixels)
        check_record_shape(image.shape, is_float=image.dtype != np.uint8)
        return image[::-1] if order == "rgb" and len(image) == 3 else image

    @property
    def resizes(self) -> bool:
        return self.height is not None or self.short_side is not None

    def size_for(self, size: Shape) -> Shape:
        """The height and width that an image of this size gets."""
        if self.height is not None and self.width is not None:
            return self.height, self.width
        return self._shrunk_size(size) or size

    def fitted(self, pixels: Array, whole: Extent, *, blends: bool = True, fill: int = 0) -> Array:
        """HW or HWC pixels in the size that is asked for: the same array, if they have that.

        blends: otherwise each new pixel is the nearest old one, as class numbers need.
        fill: what the padding holds.
        """
        if (size := self.size_for(whole.size)) == whole.size:
            return pixels
        if self.height is None:
            how = "bilinear" if blends else "nearest"
            return scaled(pixels, whole.box, whole.multiplied(size), how)
        taken, inner = self._parts(whole.size)
        resized = _resized(_centre(pixels, taken, whole), whole.multiplied(inner), blends=blends)
        if inner == size:
            return resized
        padded = np.full((*whole.multiplied(size), *pixels.shape[2:]), fill, pixels.dtype)
        _centre(padded, inner, whole)[...] = resized
        return padded

    def _parts(self, size: Shape) -> tuple[Shape, Shape]:
        """The size of the central part that is taken of an image, and the size that this gets."""
        new = self.size_for(size)
        taken = _largest_within(size, like=new) if self.resize_mode == "crop" else size
        return taken, _largest_within(new, like=size) if self.resize_mode == "pad" else new

    def window_of(self, size: Shape) -> Box | None:
        """What a record shows of an image of this size, unless that is just the whole of it."""
        if self.resize_mode == "squash":
            return None
        new, (taken, inner) = np.array(self.size_for(size)), np.array(self._parts(size))
        step = taken / inner
        corner = (size - taken) // 2 - (new - inner) // 2 * step
        return Box(*corner.tolist(), *(new * step).tolist())

    def _shrunk_size(self, size: Shape) -> Shape | None:
        """What `short_side` makes of this height and width, if it changes them."""
        if self.short_side is None or min(size) <= self.short_side:
            return None
        return with_short_side(size, self.short_side)

    def _decoded(self, data: bytes, mode: str) -> tuple[Array, Extent]:
        """Upright. A JPEG that is to shrink a lot is decoded at a reduced scale."""
        frame = jpeg.frame_of(data) if self.short_side else None
        if frame and frame.orientation == 1 and (size := self._shrunk_size(frame.size)):
            [wanted] = reductions_for([frame.size], [size]).tolist()
            pixels, reduction = jpeg.decode_reduced(data, frame, mode, wanted)
            return pixels, Extent(frame.size, reduction)
        pixels = codec.decode(data, mode)
        return pixels, Extent(pixels.shape[:2])

    def _with_opacity(self, data: bytes, header: Header, mode: str) -> tuple[Array, Array | None]:
        """Upright colours, and how opaque each is from 0 to 1, if they need a background."""
        layers = codec.decode_with_alpha(data, header)
        if layers is not None and (header.format == "TIFF" or mode == "color"):
            pixels = np.ascontiguousarray(in_mode(layers, mode))
        else:
            pixels = codec.decode(data, mode)  # Only the decoder gives Caffe's gray.
        if self.alpha == "drop":
            return pixels, None
        if layers is None:
            raise DataError(
                f"its transparency cannot be read; {option('alpha', 'drop')} stores it without that"
            )
        alpha, opaque = layers[..., 3], codec.white_of(layers, header)
        if alpha.min() >= opaque:
            return pixels, None
        if self.alpha is None:
            raise DataError(
                f"it has transparent pixels; give it a background with {option('alpha', 'white')} "
                f"or {option('alpha', 'black')}, or store the colours that they hide with "
                f"{option('alpha', 'drop')}"
            )
        return pixels, alpha / np.float32(opaque)

    def _of_deep_file(
        self, pixels: Array, header: Header, storage: Storage
    ) -> tuple[Array, dict[str, str]]:
        """Its values, or their top 8 bits with a warning, where the record holds bytes."""
        stated = codec.bits_of(header)
        bits = min(self.bits or stated, stated)
        if pixels.dtype == np.uint8 and storage.dtype:
            if storage.dtype is np.float32 or bits < stated:
                raise _only_top_bits(header)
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
        if self.bits is not None:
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


def _resized(pixels: Array, size: Shape, *, blends: bool) -> Array:
    """Only OpenCV gives Caffe's pixels. It has limits on the channels."""
    if not blends:
        return scaled(pixels, Box(0, 0, *pixels.shape[:2]), size, "nearest")
    if pixels.shape[2:] not in ((), (3,)):
        return np.dstack([_resized(plane, size, blends=True) for plane in codec.to_chw(pixels)])
    resized: Array = opencv().resize(pixels, size[::-1])
    return resized


def _lossless_suffix(pixels: Array) -> str:
    return ".png" if pixels.dtype in (np.uint8, np.uint16) else ".tif"


def _only_top_bits(header: Header) -> DataError:
    return DataError(
        f"only the top 8 of this {header.format}'s {codec.bits_of(header)} bits can be decoded; "
        "save it as an uncompressed TIFF in RGB or gray"
    )


def _refuse_mask(colours: Array) -> None:
    """Gray would replace a mask's class numbers with the brightness of their colours."""
    is_gray = (colours == colours[..., :1]).all()
    if not is_gray and len(np.unique(colours @ [1, 1 << 8, 1 << 16])) <= _MOST_CLASSES:
        raise DataError(
            f"it has a palette of few colours, as a mask does, and {option('gray', True)} would "
            f"lose its class numbers; give masks with {option('masks')} and "
            f"{option('labels_out')}, or if it is a picture, build without {option('gray', True)} "
            "and then use `caffedb copy --gray`"
        )


def _blended(pixels: Array, opacity: Array, ground: int) -> Array:
    opacity = opacity if pixels.ndim == 2 else opacity[..., None]
    mixed: Array = pixels * opacity + ground * (1 - opacity)
    return (mixed if pixels.dtype.kind == "f" else np.rint(mixed)).astype(pixels.dtype)


def _growth_warning(header: Header, before: int, after: int) -> str:
    return (
        f"Caffe may not get the right pixels from this {header.format} as it is, so it is stored "
        f"as a PNG of {after / before:.1f} times the size ({size_text(after)}), as is any later "
        f"file like it; {option('encode', 'jpg')} is smaller, and {option('gray', True)} keeps "
        "gray JPEGs as they are"
    )


def _largest_within(frame: Shape, like: Shape) -> Shape:
    scale = min(frame[0] / like[0], frame[1] / like[1])
    return max(1, round(like[0] * scale)), max(1, round(like[1] * scale))


def _centre(pixels: Array, size: Shape, whole: Extent) -> Array:
    """Its edges are those of the image's pixels, also in a target that has a multiple of them."""
    margins = (np.floor_divide(pixels.shape[:2], whole.multiple) - size) // 2
    (top, left), (height, width) = whole.multiplied(tuple(margins)), whole.multiplied(size)
    return pixels[top : top + height, left : left + width]


def turn_for(
    orientation: int, upright: Shape, stated: Sequence[float] | None, drawn_on: str | None
) -> int:
    """The EXIF orientation by which an annotation is turned to fit its upright image.

    stated: the height and width that the annotation has or states. Which of them is longer tells
        how it was drawn, even if the image was resized later. Where it cannot, `drawn_on` does.
    """
    if stated and is_sideways(orientation):
        agreement = (stated[0] - stated[1]) * (upright[0] - upright[1])
        if agreement:
            return 1 if agreement > 0 else orientation
    if orientation != 1 and drawn_on is None:
        raise DataError(
            f"the image has an EXIF rotation (orientation {orientation}), and no size shows "
            "whether it was annotated before or after that turn; give "
            f"{option('drawn_on', 'upright')} if the tool showed it upright, as most do, or else "
            f"{option('drawn_on', 'stored')}"
        )
    return orientation if drawn_on == "stored" else 1
