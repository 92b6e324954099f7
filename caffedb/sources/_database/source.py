"""The records of a view, and of its targets, with their edits."""

import pickle
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Indices, Shape, as_indices
from caffedb._store.integrity import BlockChecker
from caffedb._store.keys import unpadded_warning
from caffedb._store.lineage import Lineage
from caffedb._store.pairing import check_is_in_step, key_digest
from caffedb._store.scan import scan
from caffedb._store.view import View
from caffedb._targets import BOXES, CLASS, MASK, VECTOR, TargetKind
from caffedb._targets.meaning import Meaning
from caffedb._targets.regrouping import Regrouping
from caffedb._util.digest import digest_of
from caffedb._util.wording import located, placed, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import BLOCK_BYTES, Block, Positions, Skipped, Source, SourceInfo
from caffedb.sources._database.images import (
    Changed,
    ImageChange,
    UndecodableError,
    check_decodes,
    unchanged,
)

_SKIP_BAD = "`caffedb copy --skip-bad` goes on without it"


@dataclass(frozen=True)
class Edits:
    """What is done to the records of one database."""

    labels: Indices | None = None
    regrouping: Regrouping | None = None
    images: ImageChange | None = None

    @property
    def early_regrouping(self) -> Regrouping | None:
        """That of masks comes before they are resized, or their padding would be renamed too."""
        own = self.regrouping
        return own if own and own.kind is MASK and self.images else None

    @property
    def digests(self) -> list[str]:
        """Journals hold these, so an edit that is not made adds none."""
        made = [own.description for own in (self.regrouping, self.images) if own]
        return ([] if self.labels is None else [digest_of(self.labels.tobytes())]) + made


class _Half:
    """The images or the targets."""

    def __init__(self, view: View, edits: Edits, meaning: Meaning, order: str | None) -> None:
        if view.flips_channels:
            raise UsageError(
                "records are copied as stored, so open the Reader without channel_order; "
                "to convert them, give that to sources.database"
            )
        self.view, self.edits, self.checker = view, edits, BlockChecker(view)
        repeats = edits.labels is not None and view.joined.repeats_its_labels
        self._old = Meaning(VECTOR, label_names=()) if repeats else meaning
        self.meaning = edits.regrouping.meaning if edits.regrouping else meaning
        self.order = edits.images.order if edits.images else order
        if view.is_encoded:
            self._refuse_decoding()

    def numbers(self, kind: TargetKind) -> Collection[int]:
        labels, regrouping = self.edits.labels, self.edits.regrouping
        if labels is not None and kind is CLASS:
            old: Collection[int] = set(labels.tolist())
        else:
            old = self.view.joined.side.numbers(kind)
        return regrouping.new_numbers(old) if regrouping and regrouping.kind is kind else old

    def change_classes(
        self, values: list[bytes], positions: Indices, shapes: dict[Shape, str] | None = None
    ) -> None:
        """Raises at a record that is not valid. `shapes` is told where each shape first occurs."""
        view, edits = self.view, self.edits
        try:
            labels, kinds = scan(view, positions, whole=True)
        except DataError as error:
            raise DataError(f"{error}; {_SKIP_BAD}") from None
        if None in kinds:
            self._refuse_decoding()
        if shapes is not None:
            for kind in filter(None, dict.fromkeys(kinds)):
                shapes.setdefault(kind.shape, view.place(positions[kinds.index(kind)]))
        if edits.labels is not None:
            new = edits.labels[positions]
            for row in np.flatnonzero(labels != new).tolist():
                with located(view.place(positions[row])):
                    values[row] = self._old.relabelled(values[row], new.item(row))
        if edits.regrouping and not edits.early_regrouping:
            for row, value in enumerate(values):
                try:
                    values[row] = edits.regrouping.applied(value)
                except DataError as error:
                    raise placed(view.place(positions[row]), error) from None

    def _refuse_decoding(self) -> None:
        if self.view.decode != "native":
            raise UsageError(
                "records are copied as stored, so open the Reader without decode; to store the "
                'decoded pixels, give encode="raw" to sources.database'
            )


class DatabaseSource(Source):
    def __init__(
        self,
        view: View,
        edits: Edits = Edits(),
        of_targets: Edits = Edits(),
        *,
        skip_bad: bool = False,
        inputs: Sequence[Path] = (),
    ) -> None:
        meaning, order = view.joined.meaning, view.channel_order
        if order is None and not edits.images and view.may_be_rgb and view.colours:
            order = view.colours.rely_on()  # New keys would hide what the guess rests on.
        meaning = replace(meaning, kind=BOXES) if view.joined.kind is BOXES else meaning
        self._view, self._halves = view, [_Half(view, edits, meaning, order)]
        self._of_targets, self._is_on_a_worker = of_targets, False
        self._keeps_keys = len(view.paths) == 1 and view.keys_ascend
        self._decodes = skip_bad or edits.images is not None
        others = edits.digests
        if view.targets is not None:
            others += [view.targets.content_digest, *of_targets.digests]
        block_size = min(4096, view.records_in(BLOCK_BYTES))
        self.info = SourceInfo(
            name=view.name,
            count=len(view),
            block_size=min(block_size, edits.images.block_size) if edits.images else block_size,
            inputs=(*view.files, *inputs),
            version=digest_of((view.version, view.selection_digest, self._keeps_keys, *others)),
            meaning=self._halves[0].meaning,
            channel_order=self._halves[0].order,
            skips_bad=skip_bad,
            uses_all_cores=self._decodes and not view.has_small_records,
            sizes_vary_on_purpose=bool(edits.images and edits.images.keeps_aspects),
        )

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        sent._is_on_a_worker = True
        return partial(pickle.loads, pickle.dumps(sent))

    def place(self, position: int) -> str:
        return self._view.place(position)

    def presumed_order(self) -> str | None:
        if change := self._halves[0].edits.images:
            return change.presumed_order
        return self._view.served_order if self._view.colours else None

    def numbers(self, kind: TargetKind, *, of_labels_out: bool) -> Collection[int]:
        return self._halves[-1 if of_labels_out else 0].numbers(kind)

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        view, own = self._view, self._view.joined.lineage
        keeps_keys = self._keeps_keys and not is_appended
        if seed is None and (keeps_keys or (view.is_whole and not view.joined.has_gaps)):
            return own
        keys = key_digest(view)
        return own if keys is None else own.renumbered(keys, seed)

    def for_job(self, *, has_labels_out: bool, shuffle: bool) -> Source:
        view, targets = self._view, self._view.targets
        if targets is None and has_labels_out:
            raise UsageError(
                f"{view.name} has no labels for labels_out; name their database with --targets, "
                "or leave that out"
            )
        if targets is None:
            return self
        if not has_labels_out:
            warn(f"the targets of {view.name} are not copied; labels_out would take them")
            return self
        meaning, labels, paired = view.target_meaning, self._halves[0].edits.labels, copy(self)
        check_is_in_step(view, targets, is_relabelled=labels is not None)
        follows = labels is not None and (meaning.label_names or targets.joined.repeats_its_labels)
        edits = replace(self._of_targets, labels=labels if follows else None)
        other = _Half(targets, edits, meaning, targets.channel_order)
        paired._halves = [self._halves[0], other]
        paired.info = replace(
            self.info, label_meaning=other.meaning, label_channel_order=other.order
        )
        if labels is not None and not follows and meaning.kind is VECTOR:
            warn(f"only the images are relabelled; the vectors of {targets.name} stay as they are")
        return paired

    def records(self, positions: Positions) -> Block:
        chosen, is_in_order = as_indices(positions), isinstance(positions, range)
        # A copy gets fresh checksums, which must not vouch for damaged records. But in a
        # shuffle, each of many workers would have to read the whole database for this.
        warnings = self._check(chosen) if is_in_order or not self._is_on_a_worker else {}
        for half in self._halves:
            half.view.expect(chosen)
        values, *others = (half.view.values(chosen) for half in self._halves)
        block = Block(values, label_values=others[0] if others else None, warnings=warnings)
        if self._decodes:
            block = self._with_new_images(block, positions)
        kept = chosen[~np.isin(chosen, list(block.skipped))] if block.skipped else chosen
        if not len(kept):
            return block
        shapes = dict(block.shapes)
        self._halves[0].change_classes(block.values, kept, None if self._decodes else shapes)
        for half in self._halves[1:]:
            half.change_classes(block.label_values or [], kept)
        return self._with_keys(replace(block, shapes=shapes), positions, kept)

    def _check(self, positions: Indices) -> dict[str, str]:
        warnings = {}
        for half in self._halves:
            for fault in half.checker.faults(positions):
                if not self.info.skips_bad:
                    raise DataError(f"{fault}; if that was meant, remove caffedb.json")
                warnings[fault] = f"{fault}; those that still decode are copied as they are"
        return warnings

    def _with_new_images(self, block: Block, positions: Positions) -> Block:
        columns: list[list[bytes]] = [[], []]
        shapes: dict[Shape, str] = {}
        skipped, warnings = {}, dict(block.warnings)
        stored = [block.values, block.label_values or []][: len(self._halves)]
        for position, *records in zip(positions, *stored, strict=True):
            made: list[Changed] = []
            try:
                for half, record in zip(self._halves, records, strict=True):
                    made.append(self._changed(half, record, *made))
            except UndecodableError as error:
                place = half.view.place(position)
                if not self.info.skips_bad:
                    raise DataError(f"{place}: {error}; {_SKIP_BAD}") from None
                cause = f"its target, {place}: {error}" if made else str(error)
                skipped[position] = Skipped(self.place(position), cause)
                continue
            except DataError as error:
                raise placed(half.view.place(position), error) from None
            if made[0].shape not in shapes:
                shapes[made[0].shape] = self.place(position)
            for column, own in zip(columns, made, strict=False):
                column.append(own.record)
                for kind in own.warnings.keys() - warnings.keys():
                    warnings[kind] = f"{self.place(position)}: {own.warnings[kind]}"
        return Block(columns[0], None, None, columns[1], skipped, shapes, warnings)

    def _changed(self, half: _Half, record: bytes, image: Changed | None = None) -> Changed:
        change = half.edits.images
        if regrouping := half.edits.early_regrouping:
            check_decodes(unchanged(record).record)
            record = regrouping.applied(record)
        made = change.changed(record, image) if change else unchanged(record)
        if self.info.skips_bad and made.record is record:
            check_decodes(record)
        return made

    def _with_keys(self, block: Block, positions: Positions, kept: Indices) -> Block:
        view = self._view
        if not (isinstance(positions, range) and self._keeps_keys):
            block, warning = (
                replace(block, names=view.names(kept)),
                view.joined.lost_numbers_warning or view.joined.unpadded_keys_warning,
            )
        else:
            # Only these keys and the one before them, so that --limit leaves the rest unread.
            keys = view.keys(np.concatenate([[positions[0] - 1], kept]) if positions[0] else kept)
            block, fault = replace(block, keys=keys[-len(kept) :]), unpadded_warning(keys)
            warning = fault and f"{view.name}: {fault}"
        return replace(block, warnings={**block.warnings, "keys": warning}) if warning else block
