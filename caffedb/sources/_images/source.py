"""Records from a listing of image files."""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Shape, value_warning
from caffedb._format.encode import (
    RecordKind,
    annotated_value,
    encode_block,
    encoded_value,
    raw_value,
)
from caffedb._image.prepare import ImageOptions, Prepared
from caffedb._labels.class_names import with_columns_as_classes
from caffedb._labels.listing import Listing
from caffedb._labels.lists.file import Listings
from caffedb._labels.words import LABEL_HEADING, folded
from caffedb._targets import BOXES, MASK, VECTOR
from caffedb._targets.boxes import SSD_LABEL
from caffedb._targets.meaning import Meaning, of_images, of_targets, without_labels
from caffedb._util.digest import digest_of, digest_of_text
from caffedb._util.extras import require
from caffedb._util.files import file_version
from caffedb._util.wording import located, quoted, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import (
    BLOCK_BYTES,
    Block,
    Positions,
    Skipped,
    Source,
    SourceInfo,
    Tally,
    block_size_for,
)
from caffedb.sources._images.boxes import BoxMaker
from caffedb.sources._images.masks import MaskMaker, MaskOptions, TargetMaker


class ImageFilesSource(Source):
    def __init__(
        self,
        listings: Listings,
        options: ImageOptions,
        skip_bad: bool,
        inputs: tuple[Path, ...],
        mask_options: MaskOptions,
        boxes: BoxMaker | None = None,
        incomplete: str | None = None,
    ) -> None:
        require("cv2")
        self._listings: Listings | None = listings
        self._options, self._skip_bad = options, skip_bad
        self._inputs, self._mask_options, self._boxes = inputs, mask_options, boxes
        self._box_rows, self._incomplete = boxes and boxes.rows, incomplete
        self._take(listings.without_labels_out)

    def _read_from(self, listing: Listing) -> None:
        self._listing, options, masks = listing, self._options, listing.masks
        self._masks: MaskMaker | TargetMaker | None = None
        if masks is not None and listing.exported:
            self._masks = TargetMaker(masks, options, listing.exported)
        elif masks is not None:
            self._masks = MaskMaker(masks, options, self._mask_options)

    def _take(self, listing: Listing) -> None:
        self._read_from(listing)
        options = self._options
        self._labels = np.array(listing.labels).reshape(len(listing), -1 if listing else 1)
        self._is_whole = (self._labels == np.trunc(self._labels)) & (self._labels >= -(2**31))
        self._is_whole &= self._labels < 2**31
        self._has_plain_labels = self._labels.shape[1] == 1 and bool(self._is_whole.all())
        size = (
            3 * options.height * options.width if options.height and options.width else BLOCK_BYTES
        )
        names = listing.class_names
        # Lists of masks for Caffe give each the label 0.
        meaning = of_images(names, has_labels=bool(names or self._labels.any()))
        listed = listing.digest() + self._mask_options.description
        if self._box_rows:
            meaning, listed = Meaning(BOXES, self._box_rows.names), listed + self._box_rows.digest()
        self.info = SourceInfo(
            name=listing.list_file or listing.root.name,
            count=len(listing),
            block_size=min(16, max(2, block_size_for(size))),
            incomplete=self._incomplete,
            inputs=self._inputs,
            version=digest_of_text(f"({listed!a}, {options.description})"),
            older_version=digest_of_text(f"({listed!a}, {options.description_as_given})"),
            skips_bad=self._skip_bad,
            has_labels=listing.has_labels,
            meaning=meaning if self._has_plain_labels else without_labels(meaning),
            label_meaning=self._label_meaning(),
            label_channel_order=listing.exported.channel_order if listing.exported else None,
            numerals=listing.numerals if self._has_plain_labels else (),
            channel_order=None if options.gray else options.channel_order or "bgr",
            uses_all_cores=True,
            sizes_vary_on_purpose=options.short_side is not None or bool(self._box_rows),
        )

    def _label_meaning(self) -> Meaning:
        listing, form = self._listing, RecordKind((self._labels.shape[1], 1, 1), is_float=True)
        if listing.exported:
            own = listing.exported.meaning
            return replace(own, label_names=own.label_names and listing.class_names)
        if listing.tags is not None:
            return Meaning(VECTOR, column_names=listing.tags.names)
        if listing.masks is not None:
            return Meaning(MASK, listing.masks.class_names, label_names=listing.class_names)
        are_labels, headings = self._has_plain_labels, listing.headings
        if are_labels and headings and LABEL_HEADING.fullmatch(folded(headings[0])):
            headings = None  # It says that these are classes, and names no quantity.
        return of_targets(form, listing.class_names, are_labels=are_labels, headings=headings)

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
        sent._listings = None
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
        return [*self.info.inputs, *map(Path, images)]

    @property
    def _files(self) -> list[Listing]:
        return [self._listing] if self._masks is None else [self._listing, self._masks.listing]

    def for_job(self, *, has_labels_out: bool, shuffle: bool) -> Source:
        listing, source = self._listing, copy(self)
        if self._listings is not None:
            listing = _chosen(self._listings, has_labels_out)
            paired = self._listings.with_labels_out
            if isinstance(paired, Listing) and paired.exported and not has_labels_out:
                warn(
                    f"the targets in {listing.root.name} are left out; --labels-out DB stores them"
                )
            if (masks := self._listings.unused_masks) and has_labels_out:
                warn(
                    f"{self.info.name}: --labels-out gets the labels, and not the masks under "
                    f"{quoted(masks)}; choose among {self._listings.columns} with --label-column"
                )
        if listing is not self._listing:
            source._take(listing)
        if shuffle:
            source._read_from(listing.out_of_order())
        source._check_labels(has_labels_out)
        return source

    def _check_labels(self, has_labels_out: bool) -> None:
        if self._boxes and has_labels_out:
            raise UsageError("boxes are stored beside their image, so leave out --labels-out")
        if self._listing.tags is not None and not has_labels_out:
            raise UsageError("--tags makes vectors, which a Datum cannot hold; add --labels-out DB")
        if self._masks is not None and not has_labels_out:
            raise DataError(
                f"{self.place(0)}: its label is the mask {self._masks.listing.path(0)}, which a "
                "Datum cannot hold; --labels-out DB stores the masks"
            )
        if has_labels_out and self._masks is None and not self._listing.exported:
            with np.errstate(over="ignore"):
                narrow = self._labels.astype(np.float32)
            is_whole = self._labels == np.trunc(self._labels)
            wrong = ~np.isfinite(narrow) | (is_whole & (narrow != self._labels))
            fault = "float32, which the label database stores, cannot hold the label {}; scale it"
        else:
            wrong = ~self._is_whole | (self._labels.shape[1] > 1)
            what = (
                "the label {} is not an int32" if self._labels.shape[1] == 1 else "several labels"
            )
            fault = f"{what}, which a Datum cannot hold; --labels-out DB stores them as floats"
        if wrong.any():
            position = int(wrong.any(axis=1).argmax())
            raise DataError(f"{self.place(position)}: {fault.format(self._labels[wrong][0])}")

    def records(self, positions: Positions) -> Block:
        kept, values, mask_values, skipped = [], [], [], {}
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        tallies: list[Tally] = []
        for position in positions:
            place = self.place(position)
            try:
                if self._box_rows and position in self._box_rows.faults:
                    raise DataError(self._box_rows.faults[position])
                file = self._listing.read(position)
                prepared = self._options.prepare(file)
                if self._masks is not None:
                    mask, found = self._masks.make(position, file, prepared.original_size)
                    mask_values.append(_value(mask, self._label(position)))
                    prepared.warnings.update(found)
            except DataError as error:
                if not self._skip_bad:
                    remedy = "fix it, or go on without it with --skip-bad"
                    raise type(error)(f"{place}: {error}; {remedy}") from None
                skipped[position] = Skipped(self._listing.path(position), str(error))
                continue
            kept.append(position)
            value = _value(prepared.content, self._label(position))
            if self._boxes:
                size = prepared.original_size
                annotation, odd = self._boxes.make(position, file, size, self._options, place)
                shape = prepared.shape if isinstance(prepared.content, bytes) else None
                value = annotated_value(value, shape, annotation)
                tallies += odd
            values.append(value)
            shapes.setdefault(prepared.shape, place)
            warnings = _warnings(prepared, place) | warnings
        with np.errstate(over="ignore"):  # Refused by `for_job` if they are to be stored.
            tags = self._listing.tags
            rows = self._labels[kept].astype(np.float32) if tags is None else tags.vectors(kept)
        return Block(
            values,
            names=[self._listing.name(position) for position in kept],
            label_values=mask_values
            or (encode_block(rows[:, :, None, None], [*map(self._label, kept)]) if kept else []),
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


def _chosen(listings: Listings, has_labels_out: bool) -> Listing:
    listing = listings.with_labels_out if has_labels_out else listings.without_labels_out
    if isinstance(listing, DataError):
        raise listing
    if not has_labels_out and len(listing.labels) > len(listing):
        is_one_hot = listing.headings and np.count_nonzero(listing.labels) == len(listing)
        raise DataError(
            f"{listing.place(0)}: several labels, which a Datum cannot hold; --labels-out DB "
            f"stores them as floats, and --label-column chooses among {listings.columns}"
            + ("; --one-hot takes each row's 1 as its class" if is_one_hot else "")
        )
    return with_columns_as_classes(listing, listing.class_names or ())


def _if_visible(source: Source, witnesses: dict[str, object]) -> Source:
    for path, version in witnesses.items():
        if version not in (file_version(path), None):
            raise DataError(
                f"{path} is not the same on a Ray worker as where the build began; "
                "it has changed, or is not on a shared file system"
            )
    return source


def _value(content: Array | bytes, label: int) -> bytes:
    if isinstance(content, bytes):
        return encoded_value(content, label)
    return raw_value(content, label)


def _warnings(prepared: Prepared, place: str) -> dict[str, str]:
    warnings = dict(prepared.warnings)
    with located(place):
        if not isinstance(prepared.content, bytes) and (odd := value_warning(prepared.content)):
            warnings[odd] = odd
    return {kind: f"{place}: {warning}" for kind, warning in warnings.items()}
