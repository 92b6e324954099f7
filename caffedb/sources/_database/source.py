"""The records of a dataset, with their edits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import exif_turn
from caffedb._format.arrays import Indices, Shape, as_indices
from caffedb._image import codec
from caffedb._image.convert import Converted
from caffedb._schema import CLASS, Schema, Target
from caffedb._schema.label import Label
from caffedb._schema.renumbering import Renumbering
from caffedb._store.keys import unpadded_warning
from caffedb._store.lineage import Lineage
from caffedb._store.pairing import key_digest
from caffedb._store.scan import scan
from caffedb._util.digest import digest_of
from caffedb._util.wording import placed
from caffedb.datum import kind_of, parse_boxes, parse_datum
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import BLOCK_BYTES, Block, Positions, Skipped, Source
from caffedb.sources._database.conversion import Conversion

_SKIP_BAD = "`caffedb copy --skip-bad` goes on without it"


@dataclass(frozen=True)
class Edits:
    """What is done to the records of one database, in this order, and what they then mean."""

    schema: Schema
    labels: Indices | None = None
    label: Label = CLASS
    """The kind that gives a record its new label."""
    renumbering: Renumbering | None = None
    conversion: Conversion | None = None

    def __bool__(self) -> bool:
        return self.labels is not None or bool(self.renumbering or self.conversion)

    @property
    def description(self) -> tuple[object, ...]:
        moves = sorted(self.renumbering.moves.items()) if self.renumbering else None
        labels = None if self.labels is None else digest_of(self.labels.tobytes())
        return labels, moves, self.conversion and self.conversion.description

    def applied(
        self, record: bytes, position: int, image: Converted | None
    ) -> tuple[bytes, Converted | None]:
        """`image` is what became of the image whose target this record is."""
        label = parse_datum(record).label  # It raises at a record that is not valid.
        if self.labels is not None and self.labels[position] != label:
            record = self.label.relabelled(record, self.labels.item(position))
        if self.renumbering:
            record = self.renumbering.applied(record)
        return self.conversion.applied(record, image) if self.conversion else (record, None)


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
            _check_is_as_stored(half)
        self._data, records = data.fully_checked(), data.records
        self._edits = edits = edits or [Edits(half.schema) for half in data.halves]
        self._keeps_keys = len(records.paths) == 1 and records.keys_ascend
        conversion = edits[0].conversion
        size = sum(half.records.record_bytes for half in data.halves)
        versions = [(half.records.version, half.records.selection_digest) for half in data.halves]
        unfit = data.targets and UsageError(
            f"{data.name} has its targets in {data.targets.name}; say where they go with "
            "--labels-out, or leave them behind with --no-targets (no_targets=True)"
        )
        super().__init__(
            name=data.name,
            count=len(data),
            block_size=min(
                4096, max(1, BLOCK_BYTES // size), conversion.block_size if conversion else 4096
            ),
            schema=edits[0].schema,
            targets=edits[1].schema if edits[1:] else None,
            unfit=unfit or None,
            fingerprint=digest_of((versions, self._keeps_keys, [own.description for own in edits])),
            inputs=(*data.files, *inputs),
            skips_bad=skip_bad,
            uses_all_cores=bool(skip_bad or conversion) and not records.has_small_records,
            sizes_vary_on_purpose=bool(conversion and conversion.keeps_aspects),
        )

    def place(self, position: int) -> str:
        return self._data.records.place(position)

    def databases(self) -> list[Path]:
        return self._data.files

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        edits, is_label = self._edits[half], isinstance(kind, Label)
        if edits.labels is not None and is_label:
            old: Collection[int] = set(edits.labels.tolist())
        else:
            old = self._data.halves[half].part.numbers(kind)
        moves = edits.renumbering.moves if edits.renumbering else {}
        applies = edits.renumbering and isinstance(edits.renumbering.kind, Label) == is_label
        return {moves.get(number, number) for number in old} if applies else old

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        records, own = self._data.records, self._framed_lineage()
        keeps_numbers = records.is_whole and not any(each.has_gaps for each in records.databases)
        if seed is None and (keeps_numbers or (self._keeps_keys and not is_appended)):
            return own
        keys = key_digest(records)
        return own if keys is None else own.renumbered(keys, seed)

    def _framed_lineage(self) -> Lineage:
        """With what a half of a pair goes through here that the other half must go through too."""
        data, own, conversion = self._data, self._data.records.lineage, self._edits[0].conversion
        if not (own.origins and conversion):
            return own
        if (options := conversion.options).resize_mode != "squash":
            own = own.reframed(options.resize_mode, options.height, options.width)
        if conversion.has_targets or not conversion.sets_upright:
            return own
        positions = range(len(data) if data.records.has_any_encoded() else 0)
        return own.reframed("turned") if any(exif_turn(data, at) != 1 for at in positions) else own

    def records(self, positions: Positions) -> Block:
        chosen, halves = as_indices(positions), self._data.halves
        skipped: dict[int, Skipped] = {}
        for half in halves:
            half.records.expect(chosen)
            for row, fault in sorted(half.records.damage(chosen).items()):
                if not self.skips_bad:
                    raise fault
                cause = str(fault).removeprefix(f"{self.place(positions[row])}: ").partition(";")[0]
                skipped[positions[row]] = Skipped(self.place(positions[row]), cause)
        kept = chosen[~np.isin(chosen, list(skipped))] if skipped else chosen
        columns = [half.records.values(kept) for half in halves] if len(kept) else [[], []]
        if self.skips_bad or any(self._edits):
            block = self._edited(kept, columns, skipped)
            kept = kept[~np.isin(kept, list(skipped))]
        else:
            block = Block(columns[0], targets=columns[-1], shapes=self._valid_shapes(kept))
        return self._with_keys(block, positions, kept) if len(kept) else block

    def _valid_shapes(self, positions: Indices) -> dict[Shape, str]:
        """Where each shape first occurs. Raises at a record that is not valid."""
        try:
            kinds, *_ = (scan(half.records, positions, whole=True)[1] for half in self._data.halves)
        except DataError as error:
            raise DataError(f"{error}; {_SKIP_BAD}") from None
        firsts = (kind for kind in dict.fromkeys(kinds) if kind)
        return {kind.shape: self.place(positions[kinds.index(kind)]) for kind in firsts}

    def _edited(
        self, positions: Indices, stored: list[list[bytes]], skipped: dict[int, Skipped]
    ) -> Block:
        """It adds to `skipped`."""
        columns: list[list[bytes]] = [[], []]
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        for position, *records in zip(positions.tolist(), *stored, strict=True):
            made: list[tuple[bytes, Converted | None]] = []
            try:
                for edits, record in zip(self._edits, records, strict=False):
                    made.append(edits.applied(record, position, made[0][1] if made else None))
                    if self.skips_bad and not (made[-1][1] and made[-1][1].content is not None):
                        _check_decodes(record)
            except DataError as error:
                place = self._data.halves[half := records.index(record)].records.place(position)
                cause = self._cause_to_skip(record, error, place)
                cause = f"its target, {place}: {cause}" if half else cause
                skipped[position] = Skipped(self.place(position), cause)
                continue
            for column, (record, converted) in zip(columns, made, strict=False):
                column.append(record)
                for kind, text in converted.warnings.items() if converted else ():
                    warnings.setdefault(kind, f"{self.place(position)}: {text}")
            form = made[0][1] or kind_of(parse_datum(made[0][0]))
            if form and form.shape not in shapes:
                shapes[form.shape] = self.place(position)
        return Block(columns[0], None, None, columns[1], skipped, shapes, warnings)

    def _cause_to_skip(self, record: bytes, error: DataError, place: str) -> str:
        """Only a damaged record is skipped. An option that cannot apply is no fault of its."""
        try:
            _check_decodes(record)
        except DataError as damage:
            if self.skips_bad:
                return str(damage)
            raise DataError(f"{place}: {damage}; {_SKIP_BAD}") from None
        raise placed(place, error) from None

    def _with_keys(self, block: Block, positions: Positions, kept: Indices) -> Block:
        records = self._data.records
        if not (isinstance(positions, range) and self._keeps_keys):
            block, warning = (
                replace(block, names=records.names(kept)),
                records.unpadded_keys_warning,
            )
        else:
            # Only these keys and the one before them, so that --limit leaves the rest unread.
            keys = records.keys(
                np.concatenate([[positions[0] - 1], kept]) if positions[0] else kept
            )
            block, fault = replace(block, keys=keys[-len(kept) :]), unpadded_warning(keys)
            warning = fault and f"{records.name}: {fault}"
        return replace(block, warnings={**block.warnings, "keys": warning}) if warning else block


def _check_decodes(record: bytes) -> None:
    if (datum := parse_datum(record)).encoded:
        codec.decode(datum.data, "native")
    parse_boxes(record)


def _check_is_as_stored(data: Dataset) -> None:
    if data.flips():
        raise UsageError(
            "records are copied as stored, so open the Reader without channel_order; "
            "to convert them, give that to sources.database"
        )
    if data.decode != "native" and data.has_files:
        raise UsageError(
            "records are copied as stored, so open the Reader without decode; to store the "
            'decoded pixels, give encode="raw" to sources.database'
        )
