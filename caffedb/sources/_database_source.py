"""A `DatabaseSource` gives the records of a dataset, with edits to their classes and pixels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset, check_decodes
from caffedb._dataset.targets import exif_turn
from caffedb._format.arrays import Indices, Shape, as_indices, check_record_shape
from caffedb._format.encode import annotated_value, encoded_value, raw_value
from caffedb._image.codec import decode, to_chw
from caffedb._image.convert import Converted, Converter
from caffedb._image.header import format_of, pending_orientation
from caffedb._image.orientation import is_sideways, rotated_size
from caffedb._image.pixels import Storage
from caffedb._image.resize import Fit
from caffedb._schema import CLASS, Schema, Target, boxes
from caffedb._schema.label import Label
from caffedb._schema.renumbering import Renumbering
from caffedb._store.pairing import key_digest
from caffedb._store.scan import scan
from caffedb._store.sidecar import Lineage
from caffedb._util.persistence import digest_of
from caffedb._util.wording import option, placed, shape_text
from caffedb.datum import datum_to_array, form_of, is_annotated, kind_of, parse_boxes, parse_datum
from caffedb.errors import DataError, UsageError
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.sources._base import BLOCK_BYTES, Block, Positions, Skipped, Source

ENCODINGS = {"jpg": "JPEG", "png": "PNG", "raw": None}


@dataclass(frozen=True)
class ImageConversion:
    """An image conversion gives records another size, other channels or another encoding."""

    options: Converter
    encode: str | None
    schema: Schema
    """The records' schema. If its kind is a picture, each is a target, which is never rotated."""
    old_order: str | None
    order: str | None
    channels: int | None
    """The channels that gray and colour images both get. None leaves each as it is."""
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

    def apply(self, record: bytes) -> tuple[bytes, Converted]:
        """Return the new record and what was done. One that needs no change is not decoded."""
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

        turn = pending_orientation(datum.data) if old and self.sets_upright else 1
        size = rotated_size(stored, turn)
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
        converted = options.convert_record(content, self.old_order, storage, turn, as_target)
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
class TargetConversion:
    """A target conversion moves targets with their images, and stores them as they were."""

    options: Converter
    schema: Schema
    is_drawn_upright: bool

    @property
    def description(self) -> tuple[object, ...]:
        return vars(self.options), self.schema.description, self.is_drawn_upright

    def apply(self, record: bytes, image: Converted) -> bytes:
        if not (self.options.resizes or image.orientation != 1):
            return record
        fit = Fit(
            self.options, image.original_size, 1 if self.is_drawn_upright else image.orientation
        )
        if fit.moves and self.schema.ambiguity:
            raise UsageError(self.schema.ambiguity)
        self._check_size(form_of(record).shape[1:], fit, image)
        if not fit.moves:
            return record
        if not (datum := parse_datum(record)).encoded:
            target = self.schema.target.fitted(datum_to_array(datum), fit, self.schema)
            check_record_shape(target.shape, is_float=target.dtype != np.uint8)
            return raw_value(target, datum.label)
        self.options.checked_header(datum.data)
        target = self.schema.target.fitted(to_chw(decode(datum.data, "native")), fit, self.schema)
        return encoded_value(self.options.encode_target(target), datum.label)

    def _check_size(self, size: Shape, fit: Fit, image: Converted) -> None:
        kind, expected = self.schema.target, rotated_size(fit.size, fit.orientation)
        if kind.scale_factor(size, expected):
            return
        remedy = f"copy each half by itself, the images with {option('no_targets', True)}"
        if is_sideways(image.orientation) and kind.scale_factor(size, expected[::-1]):
            drawn_on = "stored" if self.is_drawn_upright else "upright"
            remedy = f"the image has an EXIF rotation, so give {option('drawn_on', drawn_on)}"
        raise DataError(
            f"the target is {shape_text(size)}, but its image is {shape_text(expected)}, so they "
            f"cannot be moved alike; {remedy}"
        )


@dataclass(frozen=True)
class Edits:
    """Edits change the records of one database in the order of their fields, to fit `schema`."""

    schema: Schema
    labels: Indices | None = None
    label: Label = CLASS
    """The kind that gives a record its new label."""
    renumbering: Renumbering | None = None
    conversion: ImageConversion | None = None
    target_conversion: TargetConversion | None = None

    def __bool__(self) -> bool:
        steps = self.renumbering, self.conversion, self.target_conversion
        return self.labels is not None or any(steps)

    @property
    def description(self) -> tuple[object, ...]:
        moves = sorted(self.renumbering.moves.items()) if self.renumbering else None
        labels = None if self.labels is None else digest_of(self.labels.tobytes())
        steps = self.conversion, self.target_conversion
        return labels, moves, *(step and step.description for step in steps)

    def apply(
        self, record: bytes, position: int, old_label: int, image: Converted | None
    ) -> tuple[bytes, Converted | None]:
        """Edit a record. If it is a target, `image` says what became of its image."""
        if self.labels is not None and self.labels[position] != old_label:
            record = self.label.relabel(record, self.labels.item(position))
        if self.renumbering:
            record = self.renumbering.apply(record)
        if self.target_conversion and image:
            record = self.target_conversion.apply(record, image)
        return self.conversion.apply(record) if self.conversion else (record, None)


class DatabaseSource(Source):
    """This source gives a dataset's records. One that no edit changes is not decoded."""

    def __init__(
        self,
        data: Dataset,
        edits: Sequence[Edits] = (),
        *,
        skip_bad: bool = False,
        inputs: Sequence[Path] = (),
    ) -> None:
        """Take `edits` for each half of the dataset, or for none."""
        for half in data.halves:
            if half.flips() or (half.decode != "native" and half.has_files):
                raise UsageError(
                    "records are copied as stored, so open the Reader without channel_order and "
                    'without decode; sources.database converts, with channel_order or encode="raw"'
                )
        self._data, records = data.fully_checked(), data.records
        self._edits = edits = edits or [Edits(half.schema) for half in data.halves]
        self._keeps_keys = len(records.paths) == 1 and records.keys_ascend
        conversion = edits[0].conversion
        options = conversion.options if conversion else Converter()
        # Small records that grow must not fill the memory.
        grown = 3 * (options.height or 0) * (options.width or 0)
        size = max(grown, sum(half.records.record_bytes for half in data.halves))
        has_boxes = data.schema.target.is_annotation
        versions = [(half.records.version, half.records.selection_digest) for half in data.halves]
        super().__init__(
            name=data.name,
            count=len(data),
            block_size=min(4096, max(1, BLOCK_BYTES // size)),
            schema=edits[0].schema,
            targets=edits[1].schema if edits[1:] else None,
            fingerprint=digest_of((versions, self._keeps_keys, [e.description for e in edits])),
            inputs=(*data.files, *inputs),
            skips_bad=skip_bad,
            uses_all_cores=bool(skip_bad or conversion) and not records.has_small_records,
            sizes_vary_on_purpose=bool(options.short_side or (conversion and has_boxes)),
        )
        if data.targets:
            self.needs_labels_out = UsageError(
                f"{data.name} has its targets in {data.targets.name}; say where they go with "
                f"{option('labels_out')}, or leave them behind with {option('no_targets', True)}"
            )

    def place(self, position: int) -> str:
        return self._data.records.place(position)

    def why_no_targets(self) -> str:
        return f"a copy takes a label database as {option('targets')}; give that, or leave this out"

    def databases(self) -> list[Path]:
        return self._data.files

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        edits, is_label = self._edits[half], isinstance(kind, Label)
        labels = edits.labels if is_label else None
        old = self._data.halves[half].profile.numbers(kind) if labels is None else labels.tolist()
        applies = edits.renumbering and isinstance(edits.renumbering.kind, Label) == is_label
        moves = edits.renumbering.moves if edits.renumbering and applies else {}
        return {moves.get(number, number) for number in old}

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        """Add each step after which its halves no longer fit those of the old pair."""
        data, records, lineage = self._data, self._data.records, self._data.records.lineage
        if lineage.origins and (conversion := self._edits[0].conversion):
            if (options := conversion.options).resize_mode != "squash":
                lineage = lineage.reframed(options.resize_mode, options.height, options.width)
            if options.resizes:
                lineage = lineage.rescaled(options.height, options.width, options.short_side)
            may_turn = conversion.sets_upright and records.has_any_encoded()
            if may_turn and any(exif_turn(data, position) != 1 for position in range(len(data))):
                lineage = lineage.reframed("turned")
        keeps_numbers = records.is_whole and not any(db.has_gaps for db in records.databases)
        if seed is None and (keeps_numbers or (self._keeps_keys and not is_appended)):
            return lineage
        keys = key_digest(records)
        return lineage if keys is None else lineage.renumbered(keys, seed)

    def records(self, positions: Positions) -> Block:
        chosen = as_indices(positions)
        # A shuffle or an append, which numbers the records again, asks with a list.
        keeps_keys = self._keeps_keys and isinstance(positions, range)
        for half in self._data.halves:
            half.records.prefetch(chosen)
            if not self.skips_bad:
                half.records.check(chosen)
        try:
            return self._block(chosen, keeps_keys)
        except DataError:
            # Only a damaged record is skipped. An option that cannot apply is no fault of its.
            if not (causes := self._data.damage(chosen)):
                raise
        skipped = {position: Skipped(self.place(position), why) for position, why in causes.items()}
        if not self.skips_bad:
            place, cause = next(iter(skipped.values()))
            raise DataError(f"{place}: {cause}; `caffedb copy --skip-bad` goes on without it")
        kept = chosen[~np.isin(chosen, list(skipped))]
        return replace(self._block(kept, keeps_keys) if len(kept) else Block([]), skipped=skipped)

    def _block(self, positions: Indices, keeps_keys: bool) -> Block:
        """Make the block of these positions, or raise at a damaged record."""
        records = self._data.records
        values, images, shapes = self._edited(0, positions, [None] * len(positions))
        places = {
            shape: self.place(positions.item(shapes.index(shape)))
            for shape in filter(None, dict.fromkeys(shapes))
        }
        warnings: dict[str, str] = {}
        for row, image in enumerate(images if self._edits[0].conversion else ()):
            for kind, text in image.warnings.items() if image else ():
                warnings.setdefault(kind, f"{self.place(positions.item(row))}: {text}")
        if not keeps_keys and records.unpadded_keys_warning:  # New numbers hide it from `verify`.
            warnings["keys"] = records.unpadded_keys_warning
        targets = self._edited(1, positions, images)[0] if self._edits[1:] else None
        block = Block(values, targets=targets, shapes=places, warnings=warnings)
        if keeps_keys:
            return replace(block, keys=records.keys(positions))
        return replace(block, names=records.names(positions))

    def _edited(
        self, half: int, positions: Indices, images: list[Converted | None]
    ) -> tuple[list[bytes], list[Converted | None], list[Shape | None]]:
        """Return a half's new records, what became of their images, and the known shapes."""
        records, edits = self._data.halves[half].records, self._edits[half]
        labels, kinds = scan(records, positions, whole=True)
        values, images = records.values(positions), list(images)
        for row, position in enumerate(positions.tolist() if edits or self.skips_bad else ()):
            try:
                values[row], image = edits.apply(values[row], position, labels[row], images[row])
                if self.skips_bad and (image is None or image.content is None):
                    check_decodes(values[row])
            except (DataError, UsageError) as error:
                raise placed(records.place(position), error) from None
            images[row] = image
        forms = images if edits.conversion else kinds
        return values, images, [form.shape if form else None for form in forms]
