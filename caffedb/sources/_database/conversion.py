"""Which records of a copy get another size, other channels or another storage, and which."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import check_kind_is_known
from caffedb._format.arrays import Shape
from caffedb._format.encode import annotated_value
from caffedb._image.convert import Converted, ImageOptions, Storage
from caffedb._image.header import format_of, orientation_of
from caffedb._image.jpeg import is_sideways
from caffedb._schema import Target, boxes
from caffedb._schema.image import Picture
from caffedb._store.scan import SCAN_BYTES
from caffedb._util.wording import shape_text
from caffedb.datum import datum_to_array, form_of, is_annotated, kind_of, parse_boxes, parse_datum
from caffedb.errors import DataError, UsageError
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum
from caffedb.sources._base import block_size_for

ENCODINGS = {"jpg": "JPEG", "png": "PNG", "raw": None}
_ALPHA = "this image, and any later one with alpha, loses that channel, as it would in a build"
_TURNED = (
    "this image, and any later one with an EXIF rotation, is turned upright; if it has a mask in "
    "another database, give that as --targets, so that it turns too"
)


@dataclass(frozen=True)
class Conversion:
    options: ImageOptions
    encode: str | None
    kind: Target
    """Where that is a picture, each record is a target, which has no rotation of its own."""
    old_order: str | None
    order: str | None
    """What the new database records."""
    channels: int | None = None
    """What gray and colour images both get, as in a build. None leaves each as it is."""
    has_targets: bool = True
    """Whether any that an image has are in this job."""

    @classmethod
    def of_images(cls, data: Dataset, options: ImageOptions, encode: str | None) -> "Conversion":
        kind, has_colour, channels = data.schema.target, _has_colour(data), None
        _check_applies(data, options, encode)
        if options.gray or ((options.resizes or options.encode or encode) and not kind.is_picture):
            channels = 3 if has_colour and not options.gray else 1
        order = "bgr" if ENCODINGS.get(encode or "") else options.channel_order
        needs_order = order or options.gray or data.records.is_encoded
        old_order = data.stored_order if has_colour and needs_order else data.schema.channel_order
        order = (order or old_order) if has_colour and not options.gray else None
        has_targets = data.targets is not None or kind.is_annotation
        return cls(options, encode, kind, old_order, order, channels, has_targets)

    @classmethod
    def of_targets(cls, targets: Dataset, options: ImageOptions) -> "Conversion | None":
        """They follow their images, and are stored as they were."""
        order = targets.schema.channel_order
        geometry = replace(options, gray=False, channel_order=None, encode=None, quality=None)
        return cls(geometry, None, targets.kind, order, order) if targets.kind.is_picture else None

    @property
    def description(self) -> tuple[object, ...]:
        return vars(self.options), self.encode, self.kind.name, self.old_order

    @property
    def keeps_aspects(self) -> bool:
        return self.options.short_side is not None or self.kind.is_annotation

    @property
    def sets_upright(self) -> bool:
        """Whether it applies the EXIF rotation of an encoded image."""
        return bool(self.channels) and not self.kind.is_picture

    @property
    def block_size(self) -> int:
        """So that small records which grow do not fill the memory."""
        return max(2, block_size_for(3 * (self.options.height or 1) * (self.options.width or 1)))

    def applied(self, record: bytes, image: Converted | None) -> tuple[bytes, Converted]:
        """A record that needs no change is not decoded. `image` is the one whose target it is."""
        options, datum = self.options, parse_datum(record)
        form = kind_of(datum) or form_of(record)
        channels, stored = form.shape[0], form.shape[1:]
        turn = orientation_of(datum.data) if datum.encoded and self.sets_upright else 1
        if image is not None and (options.resizes or image.turn != 1):
            turn = _turn_like(image, stored)
        size = stored[::-1] if is_sideways(turn) else stored
        old = format_of(datum.data) if datum.encoded else None
        new = ENCODINGS[self.encode] if self.encode else old
        flips = self.order not in (None, self.old_order)
        if not (
            turn != 1
            or options.size_for(size) != size
            or new != old
            or (new == "JPEG" and options.quality)
            or (new and self.encode and form.is_float)
            or (flips and (channels == 3 or (old and channels == 4)))
            or (self.channels not in (None, channels) and (channels in (1, 3) or old))
            or (channels not in (1, 3) and not old and self._needs_colours)
        ):
            return record, Converted(None, form.shape, stored, 1, {})

        self._check_record(datum, channels, new)
        if new == "JPEG" and self.kind.is_picture and not self.encode:
            new = "PNG"
        storage = Storage(self.channels, self.order, new, np.uint8 if new and self.encode else None)
        padding = self.kind.padding if isinstance(self.kind, Picture) else None
        content = datum.data if datum.encoded else datum_to_array(datum)
        converted = options.of_record(content, self.old_order, storage, padding, turn)
        if old and channels == 4 and self.channels:
            converted.warnings["alpha"] = _ALPHA
        if turn != 1 and not self.has_targets:
            converted.warnings["turned"] = _TURNED
        value = converted.value(datum.label)
        if is_annotated(record):
            annotation = self._annotation(record, turn, size)
            value = annotated_value(value, converted.shape if new else None, annotation)
        return value, converted

    @property
    def _needs_colours(self) -> str | None:
        """An option that cannot apply to an image which is neither gray nor in colour."""
        if ENCODINGS.get(self.encode or ""):
            return f"--encode {self.encode}"
        return "--gray" if self.options.gray else self.options.channel_order and "--channel-order"

    def _check_record(self, datum: Datum, channels: int, new: str | None) -> None:
        if datum.encoded:
            if new and self.order == "rgb":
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

    def _annotation(self, record: bytes, turn: int, size: Shape) -> bytes:
        own = parse_boxes(record)
        if own and (turn != 1 or self.options.window_of(size)):
            return boxes.annotation(boxes.fitted(own, turn, size, self.options))
        message = AnnotatedDatum.FromString(record)
        message.ClearField("datum")
        return message.SerializeToString()


def _turn_like(image: Converted, size: Shape) -> int:
    upright = image.original_size
    stored = upright[::-1] if is_sideways(image.turn) else upright
    if size not in (stored, upright):
        raise DataError(
            f"the target is {shape_text(size)}, but its image is {shape_text(stored)}, so they "
            "cannot be resized alike; copy each half by itself, the images with --no-targets"
        )
    return image.turn if size == stored else 1  # Otherwise it was drawn on the upright image.


def _check_applies(data: Dataset, options: ImageOptions, encode: str | None) -> None:
    kind = data.schema.target
    if kind.has_own_database and not kind.is_picture:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no size, colours or encoding to change; "
            "give it as --targets beside its images"
        )
    if kind.is_picture and kind.holds_classes and encode == "jpg":
        raise UsageError(f"{data.name} holds {kind.plural}, whose numbers JPEG would blur; use png")
    if options.quality and not encode and not data.records.is_encoded:
        raise UsageError("--quality is for JPEG, so it needs --encode jpg")
    if options.resizes or encode == "jpg":
        check_kind_is_known(data)


def _has_colour(data: Dataset) -> bool:
    """Whether any image does. An encoded one may be gray, which only its header tells."""
    for positions in data.records.chunks(SCAN_BYTES) if data.has_colour else ():
        for record in data.records.spans(positions):
            with suppress(DataError):  # It is reported in its turn.
                if form_of(record).shape[0] in (3, 4):
                    return True
    return False
