"""Which records of a copy get another size, other channels or another storage, and which."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import check_kind_is_known
from caffedb._format.arrays import Shape, check_record_shape
from caffedb._format.encode import annotated_value, encoded_value, raw_value
from caffedb._image.codec import decode, to_chw
from caffedb._image.convert import Converted, Fit, ImageOptions, Storage
from caffedb._image.header import format_of, pending_turn
from caffedb._image.jpeg import is_sideways
from caffedb._schema import Schema, Target, boxes
from caffedb._store.scan import SCAN_BYTES
from caffedb._util.wording import option, shape_text
from caffedb.datum import datum_to_array, form_of, is_annotated, kind_of, parse_boxes, parse_datum
from caffedb.errors import DataError, UsageError
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

ENCODINGS = {"jpg": "JPEG", "png": "PNG", "raw": None}


@dataclass(frozen=True)
class Conversion:
    options: ImageOptions
    encode: str | None
    schema: Schema
    """Where its kind is a picture, each record is a target, which has no rotation of its own."""
    old_order: str | None
    order: str | None
    channels: int | None
    """What gray and colour images both get, as in a build. None leaves each as it is."""
    is_drawn_upright: bool
    """Whether boxes and masks belong to the upright image, and not to the stored pixels."""

    @property
    def description(self) -> dict[str, object]:
        return vars(self) | {"options": vars(self.options), "schema": self.schema.description}

    @property
    def kind(self) -> Target:
        return self.schema.target

    @property
    def sets_upright(self) -> bool:
        """Whether it applies the EXIF rotation of an encoded image."""
        return bool(self.channels) and not self.kind.is_picture

    def applied(self, record: bytes) -> tuple[bytes, Converted]:
        """A record that needs no change is not decoded."""
        options, datum = self.options, parse_datum(record)
        form = kind_of(datum) or form_of(record)
        channels, stored = form.shape[0], form.shape[1:]
        old = format_of(datum.data) if datum.encoded else None
        new = ENCODINGS[self.encode] if self.encode else old
        if not old and new and form.is_float:
            raise DataError(
                f"it holds floats, which {option('encode')} would cut to bytes; leave that out"
            )
        if not old and channels not in (1, 3) and (new or options.gray or options.channel_order):
            raise DataError(
                f"it has {channels} channels, but {option('gray', True)}, "
                f"{option('channel_order')} and image files need 1 or 3; give only a size"
            )

        turn = pending_turn(datum.data) if old and self.sets_upright else 1
        size = stored[::-1] if is_sideways(turn) else stored
        has_colour = channels == 3 or (old and channels == 4)
        if not (
            (turn, options.size_for(size), new) != (1, size, old)
            or (new == "JPEG" and options.quality)
            or (new and self.encode and form.is_float)
            or (has_colour and self.order not in (None, self.old_order))
            or ((old or channels in (1, 3)) and self.channels not in (None, channels))
        ):
            return record, Converted(None, form.shape, stored, 1, {})

        if new and self.order == "rgb":
            raise DataError(
                f"encoded records decode to BGR, so the order rgb needs {option('encode', 'raw')}"
            )
        if new == "JPEG" and self.kind.is_picture and not self.encode:
            new = "PNG"
        keeps_values = self.kind.is_picture and not options.bits
        if keeps_values and new == "JPEG" and form.is_float:
            raise DataError(
                f"it has more than 8 bits, which JPEG would cut; use png, or give {option('bits')}"
            )
        makes_bytes = new and self.encode and not keeps_values
        storage = Storage(self.channels, self.order, new, np.uint8 if makes_bytes else None)
        as_target = partial(self.kind.fitted, schema=self.schema) if self.kind.is_picture else None
        content = datum.data if datum.encoded else datum_to_array(datum)
        converted = options.of_record(content, self.old_order, storage, turn, as_target)
        value = converted.value(datum.label)
        if is_annotated(record):
            annotation = self._annotation(record, 1 if self.is_drawn_upright else turn, size)
            value = annotated_value(value, converted.shape if new else None, annotation)
        return value, converted

    def _annotation(self, record: bytes, turn: int, size: Shape) -> bytes:
        stored = parse_boxes(record)
        if stored and (turn != 1 or self.options.window_of(size)):
            return boxes.annotation(boxes.fitted(stored, turn, size, self.options))
        message = AnnotatedDatum.FromString(record)
        message.ClearField("datum")
        return message.SerializeToString()


@dataclass(frozen=True)
class Following:
    """Targets follow their images, and are stored as they were."""

    options: ImageOptions
    schema: Schema
    is_drawn_upright: bool

    @property
    def description(self) -> tuple[object, ...]:
        return vars(self.options), self.schema.description, self.is_drawn_upright

    def applied(self, record: bytes, image: Converted) -> bytes:
        if not (self.options.resizes or image.turn != 1):
            return record
        fit = Fit(self.options, image.original_size, 1 if self.is_drawn_upright else image.turn)
        if fit.moves and self.schema.doubt:
            raise UsageError(self.schema.doubt)
        self._check_size(form_of(record).shape[1:], fit, image)
        if not fit.moves:
            return record
        if not (datum := parse_datum(record)).encoded:
            target = self.schema.target.fitted(datum_to_array(datum), fit, self.schema)
            check_record_shape(target.shape, is_float=target.dtype != np.uint8)
            return raw_value(target, datum.label)
        self.options.checked_header(datum.data)
        target = self.schema.target.fitted(to_chw(decode(datum.data, "native")), fit, self.schema)
        return encoded_value(self.options.without_loss(target), datum.label)

    def _check_size(self, size: Shape, fit: Fit, image: Converted) -> None:
        kind, expected = self.schema.target, fit.size[::-1] if is_sideways(fit.turn) else fit.size
        if kind.multiple(size, expected):
            return
        remedy = f"copy each half by itself, the images with {option('no_targets', True)}"
        if is_sideways(image.turn) and kind.multiple(size, expected[::-1]):
            drawn_on = "stored" if self.is_drawn_upright else "upright"
            remedy = f"the image has an EXIF rotation, so give {option('drawn_on', drawn_on)}"
        raise DataError(
            f"the target is {shape_text(size)}, but its image is {shape_text(expected)}, so they "
            f"cannot be moved alike; {remedy}"
        )


def conversion_of(
    data: Dataset, options: ImageOptions, encode: str | None, is_drawn_upright: bool
) -> Conversion | None:
    """None if the options change no image."""
    kind, plain = data.schema.target, ImageOptions(max_pixels=options.max_pixels)
    is_rebuilt = bool(encode or is_drawn_upright or replace(options, channel_order=None) != plain)
    if not (data and (is_rebuilt or options.channel_order)):
        return None
    _check_applies(data, options, encode)
    has_colour = _has_colour(data)
    keeps_colour = has_colour and not options.gray
    order = "bgr" if ENCODINGS.get(encode or "") else options.channel_order
    needs_order = order or options.gray or data.records.is_encoded
    old_order = data.stored_order if has_colour and needs_order else data.schema.channel_order
    if order := (order or old_order) if keeps_colour else None:
        data.check_order(order)
    is_alike = options.gray or (is_rebuilt and not kind.is_picture)
    channels = (3 if keeps_colour else 1) if is_alike else None
    return Conversion(options, encode, data.schema, old_order, order, channels, is_drawn_upright)


def _check_applies(data: Dataset, options: ImageOptions, encode: str | None) -> None:
    kind = data.schema.target
    if kind.has_own_database and not kind.is_picture:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no size, colours or encoding to change; "
            f"give it as {option('targets')} beside its images"
        )
    if kind.is_picture and kind.holds_classes and encode == "jpg":
        raise UsageError(f"{data.name} holds {kind.plural}, whose numbers JPEG would blur; use png")
    if options.quality and not encode and not data.records.is_encoded:
        raise UsageError(f"{option('quality')} is for JPEG, so it needs {option('encode', 'jpg')}")
    if options.bits and not ENCODINGS.get(encode or ""):
        raise UsageError(
            f"{option('bits')} is for files that become bytes, so it needs "
            f"{option('encode', 'jpg')} or png"
        )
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
