"""Giving the image in a record another size, other channels or another storage."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from caffedb._format.arrays import Array, Shape, check_record_shape
from caffedb._format.encode import annotated_value, encoded_value, raw_value
from caffedb._image import codec
from caffedb._image.header import format_of, orientation_of, read_header
from caffedb._image.jpeg import is_sideways, upright
from caffedb._image.opencv import as_decoded_in_gray
from caffedb._image.prepare import Extent, ImageOptions
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._store.view import View
from caffedb._targets import BOXES, MASK, TargetKind, boxes, infer_kind
from caffedb._targets.image import Picture
from caffedb._targets.storing import form_of
from caffedb._util.wording import shape_text, warn
from caffedb.datum import datum_to_array, is_annotated, kind_of, parse_boxes, parse_datum
from caffedb.errors import DataError, UsageError
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum
from caffedb.sources._base import block_size_for

ENCODINGS = {"jpg": "JPEG", "png": "PNG", "raw": None}
_ALPHA = "this image, and any later one with alpha, loses that channel, as it would in a build"
_DEPTH = "this image, and any later one of 16 bits, is reduced to 8; --encode raw keeps the values"
_TURNED = (
    "this image, and any later one with an EXIF rotation, is turned upright; if it has a mask in "
    "another database, give that as --targets, so that it turns too"
)


class UndecodableError(DataError):
    """What `skip_bad` goes past. An option that cannot apply to a record is no fault of its."""


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise UndecodableError(str(error)) from None


@dataclass(frozen=True)
class Changed:
    record: bytes
    shape: Shape
    old_size: Shape
    """The height and width that the image had as it was stored."""
    turn: int = 1
    warnings: Mapping[str, str] = field(default_factory=dict)


def unchanged(record: bytes) -> Changed:
    with _decoding():
        shape = form_of(record).shape
    return Changed(record, shape, shape[1:])


def check_decodes(record: bytes) -> None:
    with _decoding():
        if (datum := parse_datum(record)).encoded:
            codec.decode(datum.data, "native")
        parse_boxes(record)


@dataclass(frozen=True)
class ImageChange:
    options: ImageOptions
    encode: str | None
    kind: TargetKind
    """Where that is a picture, each record is a target, which has no rotation of its own."""
    old_order: str | None
    order: str | None
    """What the new database records."""
    channels: int | None = None
    """What gray and colour images both get, as in a build. None leaves each as it is."""
    has_targets: bool = True
    """Whether any that an image has are in this job."""

    @classmethod
    def of_images(cls, view: View, options: ImageOptions, encode: str | None) -> "ImageChange":
        kind = view.joined.kind
        _check_applies(view, options, encode)
        has_colour = _has_colour(view)
        channels = None
        if options.gray or ((options.resizes or encode) and not kind.is_picture):
            channels = 3 if has_colour and not options.gray else 1
        order = "bgr" if ENCODINGS.get(encode or "") else options.channel_order
        old_order = None
        if has_colour and (colours := view.colours):
            is_relied_on = order or options.gray or view.may_be_rgb
            old_order = colours.rely_on() if is_relied_on else colours.order
            order = order or (old_order if is_relied_on or view.is_encoded else view.channel_order)
        order = order if has_colour and not options.gray else None
        has_targets = view.targets is not None or kind is BOXES
        return cls(options, encode, kind, old_order, order, channels, has_targets)

    @classmethod
    def of_targets(cls, view: View, options: ImageOptions) -> "ImageChange | None":
        """They follow their images, and are stored as they were."""
        if view.targets is None or not view.target_kind.is_picture:
            return None
        order = view.targets.channel_order
        geometry = replace(options, gray=False, channel_order=None, encode=None, quality=None)
        return cls(geometry, None, view.target_kind, order, order)

    @property
    def description(self) -> str:
        return f"{self.options.description} {self.encode}"

    @property
    def presumed_order(self) -> str | None:
        return None if self.channels == 1 else self.order or self.old_order

    @property
    def keeps_aspects(self) -> bool:
        return self.options.short_side is not None or self.kind is BOXES

    @property
    def block_size(self) -> int:
        """So that small records which grow do not fill the memory."""
        return max(2, block_size_for(3 * (self.options.height or 1) * (self.options.width or 1)))

    def changed(self, record: bytes, image: Changed | None = None) -> Changed:
        """`image` is what became of the image whose target this record is."""
        options = self.options
        with _decoding():
            datum = parse_datum(record)
            form = kind_of(datum) or form_of(record)
            is_a_photo = datum.encoded and self.channels and not self.kind.is_picture
            turn = orientation_of(datum.data) if is_a_photo else 1
        channels, stored = form.shape[0], form.shape[1:]
        if image is not None and (options.resizes or image.turn != 1):
            turn = _turn_like(image, stored)
        size = stored[::-1] if is_sideways(turn) else stored
        old = format_of(datum.data) if datum.encoded else None
        new = ENCODINGS[self.encode] if self.encode else old
        if not (
            turn != 1
            or options.size_for(size) != size
            or new != old
            or (new == "JPEG" and options.quality)
            or (new and self.encode and form.is_float)
            or (self._flips and (channels == 3 or (old and channels == 4)))
            or (self.channels not in (None, channels) and (channels in (1, 3) or old))
            or (channels not in (1, 3) and not old and self._needs_colours)
        ):
            return Changed(record, form.shape, stored)

        self._check_record(datum, channels, new)
        with _decoding():
            pixels, whole = self._decoded(datum, turn)
        warnings = {"alpha": _ALPHA} if old and channels == 4 and self.channels else {}
        if turn != 1 and not self.has_targets:
            warnings["turned"] = _TURNED
        if self.encode and new and pixels.dtype != np.uint8:
            pixels, warnings["depth"] = codec.to_eight_bits(pixels, read_header(datum.data)), _DEPTH
        elif new is None and pixels.dtype != np.uint8:
            pixels = pixels.astype(np.float32, copy=False)
        if isinstance(self.kind, Picture):
            pixels = options.fitted_target(pixels, self.kind.padding)
        else:
            pixels = options.fitted(pixels, whole)
        shape = codec.to_chw(pixels).shape
        value = self._stored(pixels, new, datum.label)
        if is_annotated(record):
            annotation = self._annotation(record, turn, size)
            value = annotated_value(value, shape if new else None, annotation)
        return Changed(value, shape, stored, turn, warnings)

    @property
    def _flips(self) -> bool:
        """Gray is made from BGR."""
        return (self.old_order or "bgr") != (self.presumed_order or "bgr")

    @property
    def _needs_colours(self) -> str | None:
        """An option that cannot apply to an image which is neither gray nor in colour."""
        if ENCODINGS.get(self.encode or ""):
            return f"--encode {self.encode}"
        return "--gray" if self.options.gray else self.options.channel_order and "--channel-order"

    def _check_record(self, datum: Datum, channels: int, new: str | None) -> None:
        if datum.encoded:
            if new and self.order == "rgb" != self.old_order:
                raise DataError(
                    "encoded records decode to BGR, so --channel-order rgb needs --encode raw"
                )
        elif new and not datum.data:
            raise DataError(
                f"it holds floats, which --encode {self.encode} would cut to bytes; leave that out"
            )
        elif channels not in (1, 3) and (option := self._needs_colours):
            raise DataError(
                f"it has {channels} channels, but {option} needs 1 or 3; leave that out"
            )

    def _decoded(self, datum: Datum, turn: int) -> tuple[Array, Extent]:
        """HW or HWC and upright, with the new channels."""
        if datum.encoded and self.channels and not self.kind.is_picture:
            mode = "gray" if self.channels == 1 and not self._flips else "color"
            header = self.options.checked_header(datum.data)
            pixels, whole = self.options.decoded(datum.data, header, mode)
        else:
            if datum.encoded:
                pixels = codec.decode(datum.data, "native")
            else:
                planes = datum_to_array(datum)
                pixels = planes[0] if len(planes) == 1 else np.dstack(list(planes))
            pixels = upright(pixels, turn)
            whole = Extent(pixels.shape[:2])
        if pixels.shape[2:] == (3,) and self._flips:
            pixels = np.ascontiguousarray(pixels[..., ::-1])
        if self.channels == 1 and pixels.ndim == 3 and (self.options.gray or datum.encoded):
            return as_decoded_in_gray(pixels[..., :3]), whole
        return np.dstack([pixels] * 3) if (self.channels, pixels.ndim) == (3, 2) else pixels, whole

    def _stored(self, pixels: Array, new: str | None, label: int) -> bytes:
        if new is None:
            image = codec.to_chw(pixels)
            check_record_shape(image.shape, is_float=image.dtype != np.uint8)
            return raw_value(image, label)
        suffix = ".png" if pixels.dtype in (np.uint8, np.uint16) else ".tif"
        if new == "JPEG" and (self.encode or not self.kind.is_picture):
            suffix = ".jpg"
        return encoded_value(codec.encode(pixels, suffix, self.options.quality or 95), label)

    def _annotation(self, record: bytes, turn: int, size: Shape) -> bytes:
        with _decoding():
            own = parse_boxes(record)
        if own and (turn != 1 or self.options.window_of(size)):
            return boxes.annotation(boxes.fitted(own, turn, size, self.options))
        message = AnnotatedDatum.FromString(record)
        message.ClearField("datum")
        return message.SerializeToString()


def _turn_like(image: Changed, size: Shape) -> int:
    if size == image.old_size:
        return image.turn
    if is_sideways(image.turn) and size == image.old_size[::-1]:
        return 1  # It was drawn on the upright image.
    raise DataError(
        f"the target is {shape_text(size)}, but its image is {shape_text(image.old_size)}, so "
        "they cannot be resized alike; copy each half by itself, with a size of its own"
    )


def _check_applies(view: View, options: ImageOptions, encode: str | None) -> None:
    kind = view.joined.kind
    if kind.has_own_database and not kind.is_picture:
        raise UsageError(
            f"{view.name} holds {kind.plural}, which have no size, colours or encoding to change; "
            "give it as --targets beside its images"
        )
    if kind is MASK and encode == "jpg":
        raise UsageError(f"{view.name} holds masks, whose numbers JPEG would blur; use png")
    if options.quality and not encode and not view.is_encoded:
        raise UsageError("--quality is for JPEG, so it needs --encode jpg")
    if (options.resizes or encode == "jpg") and view.targets is None and may_be_masks(view):
        warn(
            f"{view.name} is taken for gray images, whose pixels are blended; if it holds masks, "
            'give it as --targets beside its images, or add "target_kind": "mask" to the '
            "caffedb.json of a plain copy"
        )


def may_be_masks(view: View) -> bool:
    """Nothing records what it holds, but it has one channel of bytes and no labels."""
    if view.joined.meaning.kind or infer_kind(view.joined.side.form()) is not MASK:
        return False
    with suppress(DataError):  # It is reported in its turn.
        return not all_labels(view).any()
    return False


def _has_colour(view: View) -> bool:
    """Whether any image does. An encoded one may be gray, which only its header tells."""
    for positions in view.chunks(SCAN_BYTES) if view.colours else ():
        for record in view.values(positions):
            with suppress(DataError):
                if form_of(record).shape[0] in (3, 4):
                    return True
    return False
