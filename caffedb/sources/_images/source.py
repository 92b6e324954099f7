"""Records from a listing of image files."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Shape, value_warning
from caffedb._format.encode import RecordKind, annotated_value, encode_block, raw_value
from caffedb._image.convert import Converted, ImageOptions
from caffedb._labels.listing import Listing
from caffedb._labels.words import LABEL_HEADING, folded
from caffedb._schema import BOXES, MASK, VECTOR, Schema, Target
from caffedb._schema.boxes import SSD_LABEL
from caffedb._schema.label import Label
from caffedb._util.digest import digest_of
from caffedb._util.extras import require
from caffedb._util.files import file_version
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError, Error, UsageError
from caffedb.sources._base import (
    BLOCK_BYTES,
    Block,
    Positions,
    Skipped,
    Source,
    Tally,
    block_size_for,
    schema_of_images,
)
from caffedb.sources._images.boxes import BoxMaker
from caffedb.sources._images.masks import MaskMaker, MaskOptions, TargetMaker
from caffedb.sources._targets import schema_of_labels, schema_of_targets


class ImageFilesSource(Source):
    def __init__(
        self,
        listing: Listing,
        options: ImageOptions,
        skip_bad: bool,
        inputs: tuple[Path, ...],
        mask_options: MaskOptions,
        boxes: BoxMaker | None = None,
        incomplete: str | None = None,
    ) -> None:
        require("cv2")
        self._options, self._mask_options, self._boxes = options, mask_options, boxes
        self._box_rows = rows = boxes and boxes.rows
        self._read_from(listing)
        self._labels = labels = np.array(listing.labels).reshape(len(listing), -1 if listing else 1)
        self._is_whole = (labels == np.trunc(labels)) & (labels >= -(2**31)) & (labels < 2**31)
        self._has_plain_labels = labels.shape[1] == 1 and bool(self._is_whole.all())
        size = (
            3 * options.height * options.width if options.height and options.width else BLOCK_BYTES
        )
        schema, listed = self._schema(), (listing.digest(), rows and rows.digest())
        lacks_targets = self._lacks_targets()
        super().__init__(
            name=listing.list_file or listing.root.name,
            count=len(listing),
            block_size=min(16, max(2, block_size_for(size))),
            schema=schema,
            targets=None if lacks_targets else self._targets(schema),
            lacks_targets=lacks_targets,
            unfit=self._unfit(),
            fingerprint=digest_of((listed, mask_options.description, vars(options))),
            inputs=inputs,
            incomplete=incomplete,
            skips_bad=skip_bad,
            uses_all_cores=True,
            sizes_vary_on_purpose=options.short_side is not None or bool(rows),
        )

    def _read_from(self, listing: Listing) -> None:
        self._listing, options, masks = listing, self._options, listing.masks
        self._masks: MaskMaker | TargetMaker | None = None
        if masks is not None and listing.exported:
            self._masks = TargetMaker(masks, options, listing.exported)
        elif masks is not None:
            self._masks = MaskMaker(masks, options, self._mask_options)

    def _schema(self) -> Schema:
        listing, options = self._listing, self._options
        order = None if options.gray else options.channel_order or "bgr"
        if self._box_rows:
            return Schema(BOXES, self._box_rows.names, None, order)
        if not (listing.has_labels and self._has_plain_labels):
            return Schema(None, None, None, order, is_labelled=False)
        # Lists of masks for Caffe give each the label 0.
        names = listing.class_names
        return schema_of_images(names, order, has_classes=bool(names or self._labels.any()))

    def _lacks_targets(self) -> str:
        listing = self._listing
        if self._boxes:
            return "boxes are stored beside their image, so leave out --labels-out"
        if listing.unused_masks and listing.masks is None:
            return (
                f"it has both labels and the masks under {quoted(listing.unused_masks)}; choose "
                "with --label-column"
            )
        return ""

    def _targets(self, images: Schema) -> Schema:
        listing, width = self._listing, self._labels.shape[1]
        if listing.exported:
            own = listing.exported.schema
            return replace(own, label_names=own.label_names and listing.class_names)
        if listing.tags is not None:
            return Schema(VECTOR, listing.tags.names)
        if listing.masks is not None:
            return Schema(MASK, listing.masks.class_names, listing.class_names)
        headings = listing.headings or ()
        headings = headings if len(headings) == width and all(headings) else ()
        if self._has_plain_labels:
            # A heading such as "label" says that these are classes, and names no quantity.
            quantities = (own for own in headings if not LABEL_HEADING.fullmatch(folded(own)))
            return schema_of_labels(images, next(quantities, None))
        form = RecordKind((width, 1, 1), is_float=True)
        return schema_of_targets(form, None, headings or listing.class_names)

    def _unfit(self) -> Error | None:
        listing, labels = self._listing, self._labels
        if listing.exported:
            return UsageError(
                f"{listing.root.name} is an exported pair; give --labels-out DB for its targets, "
                "or leave them out with --no-targets"
            )
        if listing.tags is not None:
            return UsageError(
                "--tags makes vectors, which a Datum cannot hold; add --labels-out DB"
            )
        if listing.masks is not None and listing:
            return DataError(
                f"{self.place(0)}: its label is the mask {listing.masks.path(0)}, which a "
                "Datum cannot hold; --labels-out DB stores the masks"
            )
        if self._has_plain_labels or not listing:
            return None
        with np.errstate(over="ignore"):
            narrow = labels.astype(np.float32)
        if (
            wrong := ~np.isfinite(narrow) | ((labels == np.trunc(labels)) & (narrow != labels))
        ).any():
            raise DataError(
                f"{self.place(int(wrong.any(axis=1).argmax()))}: float32, which the label database "
                f"stores, cannot hold the label {labels[wrong][0]}, and it is not an int32; scale "
                "it"
            )
        remedy = "which a Datum cannot hold; --labels-out DB stores them as floats"
        if labels.shape[1] == 1:
            position = int(self._is_whole.argmin())
            return DataError(
                f"{self.place(position)}: the label {labels[position, 0]} is not an int32, {remedy}"
            )
        is_one_hot = listing.headings and np.count_nonzero(labels) == len(listing)
        return DataError(
            f"{self.place(0)}: several labels, {remedy}, and --label-column chooses among "
            f"{listing.columns or 'the columns'}"
            + ("; --one-hot takes each row's 1 as its class" if is_one_hot else "")
        )

    def place(self, position: int) -> str:
        return self._listing.place(position)

    def files_version(self, positions: Positions) -> int:
        total = 0
        for position in positions:
            for listing in self._files:
                with suppress(OSError, ValueError):
                    version = listing.root.version(listing.relative_path(position))
                    total += int(digest_of((position, version)), 16)
        return total

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        sent._read_from(self._listing.for_workers())
        # Without a file to look for, skip_bad would let a blind worker skip its whole shard.
        witnesses: dict[str, object] = {}
        for each in sent._files:
            witnesses |= each.root.witnesses(map(each.relative_path, range(len(each))))
        return partial(_if_visible, sent, witnesses)

    def inputs_near(self, output: Path) -> list[Path]:
        name = os.fsencode(output.name)
        suspects = range(len(self) if os.path.isfile(output) else 0)
        images = [
            listing.path(i)
            for listing in self._files
            for i in suspects
            if listing.name(i).endswith(name)
        ]
        return [*self.inputs, *map(Path, images)]

    @property
    def _files(self) -> list[Listing]:
        return [self._listing] if self._masks is None else [self._listing, self._masks.listing]

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        is_known = isinstance(kind, Label)
        return set(map(self._label, range(len(self)))) if is_known else super().numbers(kind, half)

    def out_of_order(self) -> Source:
        source = copy(self)
        source._read_from(self._listing.out_of_order())
        return source

    def records(self, positions: Positions) -> Block:
        kept, values, targets, skipped = [], [], [], {}
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        tallies: list[Tally] = []
        for position in positions:
            place = self.place(position)
            try:
                if self._box_rows and position in self._box_rows.faults:
                    raise DataError(self._box_rows.faults[position])
                file = self._listing.read(position)
                prepared = self._options.of_file(file)
                if self._masks is not None:
                    mask, found = self._masks.make(position, file, prepared.original_size)
                    targets.append(raw_value(mask, self._label(position)))
                    prepared.warnings.update(found)
            except DataError as error:
                if not self.skips_bad:
                    remedy = "fix it, or go on without it with --skip-bad"
                    raise type(error)(f"{place}: {error}; {remedy}") from None
                skipped[position] = Skipped(self._listing.path(position), str(error))
                continue
            kept.append(position)
            value = prepared.value(self._label(position))
            if self._boxes:
                size = prepared.original_size
                annotation, odd = self._boxes.make(position, file, size, self._options, place)
                shape = prepared.shape if isinstance(prepared.content, bytes) else None
                value = annotated_value(value, shape, annotation)
                tallies += odd
            values.append(value)
            shapes.setdefault(prepared.shape, place)
            warnings = _warnings(prepared, place) | warnings
        if self.unfit and self._masks is None and kept:
            tags = self._listing.tags
            rows = self._labels[kept].astype(np.float32) if tags is None else tags.vectors(kept)
            targets = encode_block(rows[:, :, None, None], [*map(self._label, kept)])
        return Block(
            values,
            names=[self._listing.name(position) for position in kept],
            targets=targets if self.unfit else None,
            skipped=skipped,
            shapes=shapes,
            warnings=warnings,
            tallies=tallies,
        )

    def _label(self, position: int) -> int:
        """Both databases of a pair have it, so that `split` divides them alike."""
        if self._box_rows:
            return SSD_LABEL
        return int(self._labels[position, 0]) if self._has_plain_labels else 0


def _if_visible(source: Source, witnesses: dict[str, object]) -> Source:
    for path, version in witnesses.items():
        if version not in (file_version(path), None):
            raise DataError(
                f"{path} is not the same on a Ray worker as where the build began; "
                "it has changed, or is not on a shared file system"
            )
    return source


def _warnings(prepared: Converted, place: str) -> dict[str, str]:
    warnings = dict(prepared.warnings)
    with located(place):
        if isinstance(prepared.content, np.ndarray) and (odd := value_warning(prepared.content)):
            warnings[odd] = odd
    return {kind: f"{place}: {warning}" for kind, warning in warnings.items()}
