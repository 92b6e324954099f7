"""The records of a dataset, with their edits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset, check_decodes
from caffedb._dataset.targets import exif_turn
from caffedb._format.arrays import Indices, Shape, as_indices
from caffedb._image.convert import Converted, ImageOptions
from caffedb._schema import CLASS, Schema, Target
from caffedb._schema.label import Label
from caffedb._schema.renumbering import Renumbering
from caffedb._store.lineage import Lineage
from caffedb._store.pairing import key_digest
from caffedb._store.scan import scan
from caffedb._util.digest import digest_of
from caffedb._util.wording import option, placed
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import BLOCK_BYTES, Block, Positions, Skipped, Source
from caffedb.sources._database.conversion import Conversion, Following


@dataclass(frozen=True)
class Edits:
    """What is done to the records of one database, in this order, and what they then mean."""

    schema: Schema
    labels: Indices | None = None
    label: Label = CLASS
    """The kind that gives a record its new label."""
    renumbering: Renumbering | None = None
    conversion: Conversion | None = None
    following: Following | None = None
    """For the targets of images that have a conversion."""

    def __bool__(self) -> bool:
        return self.labels is not None or any((self.renumbering, self.conversion, self.following))

    @property
    def description(self) -> tuple[object, ...]:
        moves = sorted(self.renumbering.moves.items()) if self.renumbering else None
        labels = None if self.labels is None else digest_of(self.labels.tobytes())
        return (
            labels,
            moves,
            *(own and own.description for own in (self.conversion, self.following)),
        )

    def applied(
        self, record: bytes, position: int, old_label: int, image: Converted | None
    ) -> tuple[bytes, Converted | None]:
        """`image` is what became of the image whose target this record is."""
        if self.labels is not None and self.labels[position] != old_label:
            record = self.label.relabelled(record, self.labels.item(position))
        if self.renumbering:
            record = self.renumbering.applied(record)
        if self.following and image:
            record = self.following.applied(record, image)
        return self.conversion.applied(record) if self.conversion else (record, None)


class DatabaseSource(Source):
    def __init__(
        self,
        data: Dataset,
        edits: Sequence[Edits] = (),
        *,
        skip_bad: bool = False,
        inputs: Sequence[Path] = (),
    ) -> None:
        """There are `edits` for each half, or for none."""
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
        options = conversion.options if conversion else ImageOptions()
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
            self.unfit = UsageError(
                f"{data.name} has its targets in {data.targets.name}; say where they go with "
                f"{option('labels_out')}, or leave them behind with {option('no_targets', True)}"
            )

    def place(self, position: int) -> str:
        return self._data.records.place(position)

    def databases(self) -> list[Path]:
        return self._data.files

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        edits, is_label = self._edits[half], isinstance(kind, Label)
        labels = edits.labels if is_label else None
        old = self._data.halves[half].part.numbers(kind) if labels is None else labels.tolist()
        applies = edits.renumbering and isinstance(edits.renumbering.kind, Label) == is_label
        moves = edits.renumbering.moves if edits.renumbering and applies else {}
        return {moves.get(number, number) for number in old}

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        """With each step after which its halves no longer fit those of the old pair."""
        data, records, lineage = self._data, self._data.records, self._data.records.lineage
        if lineage.origins and (conversion := self._edits[0].conversion):
            if (options := conversion.options).resize_mode != "squash":
                lineage = lineage.reframed(options.resize_mode, options.height, options.width)
            if options.resizes:
                lineage = lineage.rescaled(options.height, options.width, options.short_side)
            may_turn = conversion.sets_upright and records.has_any_encoded()
            if may_turn and any(exif_turn(data, position) != 1 for position in range(len(data))):
                lineage = lineage.reframed("turned")
        keeps_numbers = records.is_whole and not any(each.has_gaps for each in records.databases)
        if seed is None and (keeps_numbers or (self._keeps_keys and not is_appended)):
            return lineage
        keys = key_digest(records)
        return lineage if keys is None else lineage.renumbered(keys, seed)

    def records(self, positions: Positions) -> Block:
        chosen = as_indices(positions)
        keeps_keys = self._keeps_keys and isinstance(positions, range)
        for half in self._data.halves:
            half.records.expect(chosen)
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
        """It raises at a record that is damaged."""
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
        """One half's new records, what became of their images, and the shapes that are known."""
        records, edits = self._data.halves[half].records, self._edits[half]
        labels, kinds = scan(records, positions, whole=True)
        values, images = records.values(positions), list(images)
        for row, position in enumerate(positions.tolist() if edits or self.skips_bad else ()):
            try:
                values[row], image = edits.applied(values[row], position, labels[row], images[row])
                if self.skips_bad and (image is None or image.content is None):
                    check_decodes(values[row])
            except (DataError, UsageError) as error:
                raise placed(records.place(position), error) from None
            images[row] = image
        forms = images if edits.conversion else kinds
        return values, images, [form.shape if form else None for form in forms]
