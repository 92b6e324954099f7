"""Make records from a listing of image files."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Shape
from caffedb._format.encode import annotated_value
from caffedb._image.convert import Converter, record_value
from caffedb._labels.listing import Listing
from caffedb._labels.text import LABEL_HEADING, fold_heading
from caffedb._options.building import BuildOptions
from caffedb._schema import BOXES, CLASS, Schema, Target
from caffedb._schema.boxes import SSD_LABEL
from caffedb._schema.label import Label
from caffedb._util.files import StrPath, file_version
from caffedb._util.imports import require
from caffedb._util.persistence import digest_of
from caffedb._util.wording import option, placed, quoted
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import (
    BLOCK_BYTES,
    Block,
    Positions,
    Skipped,
    Source,
    block_size_for,
    differs_on_worker,
    schema_of_labels,
)
from caffedb.sources._images.boxes import BoxReader
from caffedb.sources._images.targets import Targets, are_int32, skip_advice


class ImageFilesSource(Source):
    """This source converts the files of a listing, with their labels, targets or boxes."""

    def __init__(
        self,
        listing: Listing,
        converter: Converter,
        inputs: Iterable[StrPath],
        targets: Targets | None = None,
        boxes: BoxReader | None = None,
        skip_bad: bool = False,
        is_for_ssd: bool = False,
    ) -> None:
        """`is_for_ssd` puts each Datum into an AnnotatedDatum, even without boxes."""
        require("cv2")
        if listing.faults and not skip_bad:
            raise listing.refusal(listing.faults)
        self._listing, self._converter, labels = listing, converter, listing.labels
        self._targets, self._boxes, self._is_for_ssd = targets, boxes, is_for_ssd
        is_plain = labels is not None and labels.shape[1] == 1 and are_int32(labels).all()
        self._labels = labels[:, 0].astype(np.int32) if labels is not None and is_plain else None
        size = 3 * (converter.height or 0) * (converter.width or 0)
        digests = [part and part.digest() for part in (listing, targets and targets.files)]
        described = targets and (targets.digest, targets.schema.description), boxes and boxes.digest
        schema = self._schema()
        super().__init__(
            name=listing.list_file or listing.root.name,
            count=len(listing),
            block_size=min(16, max(2, block_size_for(size or BLOCK_BYTES))),
            schema=schema,
            targets=None if self.why_no_targets() else self._schema_of_targets(schema),
            needs_labels_out=targets.without_labels_out if targets else None,
            fingerprint=digest_of((digests, described, vars(converter))),
            inputs=tuple(map(Path, inputs)),
            # A list says for itself which images are meant, and any that is missing is reported.
            incomplete=None if listing.list_file else listing.root.incomplete,
            is_sorted_by_class=listing.is_sorted_by_class,
            made_masks_binary=bool(targets and targets.made_masks_binary),
            skips_bad=skip_bad,
            uses_all_cores=True,
            sizes_vary_on_purpose=converter.short_side is not None or boxes is not None,
        )

    def _schema(self) -> Schema:
        names, converter = self._listing.class_names, self._converter
        order = None if converter.gray else converter.channel_order or "bgr"
        if self._boxes:
            return Schema(BOXES, names, None, order)
        if self._labels is None:
            return Schema(None, None, None, order, is_labelled=False)
        # Images without classes may be targets. Lists of masks for Caffe give each the label 0.
        return Schema(CLASS if names or self._labels.any() else None, names, None, order)

    def check_build(self, options: BuildOptions) -> None:
        # Only an append may add classes, and `for_append` has then cleared these faults.
        if self._listing.new_class_faults and not self.skips_bad:
            raise self._listing.refusal(self._listing.new_class_faults)
        super().check_build(options)

    def why_no_targets(self) -> str:
        if self._boxes or self._is_for_ssd:
            return f"boxes are stored beside their image, so leave out {option('labels_out')}"
        if (heading := self._listing.unused_masks) and not self._targets:
            return (
                f"it has both labels and the masks under {quoted(heading)}; choose with "
                f"{option('label_column')}"
            )
        return ""

    def _schema_of_targets(self, images: Schema) -> Schema:
        if self._targets:
            return replace(self._targets.schema, label_names=images.names)
        # A heading such as "label" says that these are classes, and names no quantity.
        headings = self._listing.headings
        quantities = (text for text in headings if not LABEL_HEADING.fullmatch(fold_heading(text)))
        return schema_of_labels(images, next(quantities, None))

    def for_append(self) -> Source:
        if not self._listing.appended_names:
            return self
        listing = copy(self._listing)
        listing.class_names, listing.new_class_faults = listing.appended_names, {}
        return ImageFilesSource(
            listing, self._converter, self.inputs, self._targets, self._boxes, self.skips_bad
        )

    def place(self, position: int) -> str:
        return self._listing.place(position)

    def files_version(self, positions: Positions) -> int:
        total = 0
        for position in positions:
            for listing in self._listings:
                with suppress(OSError, ValueError):
                    version = listing.root.version(listing.relative_path(position))
                    total += int(digest_of((position, version)), 16)
        return total

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        listings = [listing.with_root(listing.root.for_workers()) for listing in self._listings]
        sent._listing = listings[0]
        if self._targets and len(listings) > 1:
            sent._targets = replace(self._targets, files=listings[1])
        # Without a file to look for, skip_bad would let a blind worker skip its whole shard.
        required: dict[str, object] = {}
        for listing in listings:
            paths = map(listing.relative_path, range(len(listing)))
            required |= listing.root.required_files(paths)
        return partial(_check_visible, sent, required)

    def inputs_near(self, output: Path) -> list[Path]:
        name = os.fsencode(output.name)
        suspects = range(len(self) if os.path.isfile(output) else 0)
        images = [
            listing.root.location(listing.relative_path(i))
            for listing in self._listings
            for i in suspects
            if listing.name(i).endswith(name)
        ]
        return [*self.inputs, *map(Path, images)]

    @property
    def _listings(self) -> list[Listing]:
        files = self._targets.files if self._targets else None
        return [self._listing] if files is None else [self._listing, files]

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        is_known = isinstance(kind, Label)
        return set(map(self._label, range(len(self)))) if is_known else super().numbers(kind, half)

    def out_of_order(self) -> Source:
        source = copy(self)
        source._listing = self._listing.with_root(self._listing.root.out_of_order())
        return source

    def records(self, positions: Positions) -> Block:
        kept, values, targets, skipped = [], [], [], {}
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        for position in positions:
            place, label = self.place(position), self._label(position)
            try:
                file = self._listing.read(position)
                image = self._converter.convert_file(file)
                value, annotation, box_warnings = image.value(label), b"", dict[str, str]()
                if self._boxes:
                    annotation, box_warnings = self._boxes.make(position, file, image.original_size)
                if self._boxes or self._is_for_ssd:
                    shape = image.shape if isinstance(image.content, bytes) else None
                    value = annotated_value(value, shape, annotation)
                if self._targets:
                    targets.append(self._target(position, file, image.original_size))
            except UsageError as error:
                raise placed(place, error) from None
            except DataError as error:
                if not self.skips_bad:
                    raise type(error)(f"{place}: {error}; {skip_advice()}") from None
                skipped[position] = Skipped(self._listing.path(position), str(error))
                continue
            kept.append(position)
            values.append(value)
            shapes.setdefault(image.shape, place)
            for kind, text in {**image.warnings, **box_warnings}.items():
                warnings.setdefault(kind, f"{place}: {text}")
        return Block(
            values,
            names=[self._listing.name(position) for position in kept],
            targets=targets if self._targets else None,
            skipped=skipped,
            shapes=shapes,
            warnings=warnings,
        )

    def _target(self, position: int, image_file: bytes, size: Shape) -> bytes:
        assert self._targets
        make, files = self._targets.make, self._targets.files
        try:
            target = make(position, files.read(position) if files else b"", image_file, size)
        except (DataError, UsageError) as error:
            if files is None:
                raise
            name = self._targets.schema.target.export_name
            raise placed(f"its {name} {files.path(position)}", error) from None
        return record_value(target, self._label(position))

    def _label(self, position: int) -> int:
        """Return the label. Both halves of a pair get it, so that `split` divides them alike."""
        if self._boxes:
            return SSD_LABEL
        return 0 if self._labels is None else int(self._labels[position])


def _check_visible(source: Source, required: dict[str, object]) -> Source:
    """Return the source on a Ray worker, if that sees the same files."""
    for path, version in required.items():
        if version not in (file_version(path), None):
            raise differs_on_worker(path)
    return source
