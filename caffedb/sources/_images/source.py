"""Records from a listing of image files."""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Shape, value_warning
from caffedb._format.encode import NOT_ENCODED, encode_block, encoded_value
from caffedb._image.prepare import ImageOptions, Prepared
from caffedb._util.digest import digest_of, digest_of_text
from caffedb._util.extras import require
from caffedb._util.files import file_version
from caffedb._util.wording import located
from caffedb.errors import DataError
from caffedb.sources._base import Block, Positions, Skipped, Source, SourceInfo
from caffedb.sources._images.listing import Listing
from caffedb.sources._images.lists.file import Listings
from caffedb.sources._images.masks import MaskMaker

_BLOCK_BYTES = 1 << 20


class ImageFilesSource(Source):
    def __init__(
        self,
        listings: Listings,
        options: ImageOptions,
        skip_bad: bool,
        inputs: tuple[Path, ...],
        binary_masks: bool,
    ) -> None:
        require("cv2")
        self._listings: Listings | None = listings
        self._options, self._skip_bad = options, skip_bad
        self._inputs, self._binary_masks = inputs, binary_masks
        self._take(listings.without_labels_out)

    def _take(self, listing: Listing) -> None:
        self._listing, options, masks = listing, self._options, listing.masks
        self._masks = None if masks is None else MaskMaker(masks, options, self._binary_masks)
        self._labels = np.array(listing.labels).reshape(len(listing), -1 if listing else 1)
        self._is_whole = (self._labels == np.trunc(self._labels)) & (self._labels >= -(2**31))
        self._is_whole &= self._labels < 2**31
        self._has_plain_labels = self._labels.shape[1] == 1 and bool(self._is_whole.all())
        size = (
            3 * options.height * options.width if options.height and options.width else _BLOCK_BYTES
        )
        listed = listing.digest() + ("binary" if self._binary_masks else "")
        self.info = SourceInfo(
            name=listing.list_file or listing.root.name,
            count=len(listing),
            block_size=min(16, max(2, _BLOCK_BYTES // size)),
            inputs=self._inputs,
            version=digest_of_text(f"({listed!a}, {options.description})"),
            older_version=digest_of_text(f"({listed!a}, {options.description_as_given})"),
            skips_bad=self._skip_bad,
            target_class_names=None if masks is None else masks.class_names,
            has_labels=listing.has_labels,
            class_names=listing.class_names,
            channel_order=None if options.gray else options.channel_order or "bgr",
            uses_all_cores=True,
            sizes_vary_on_purpose=options.short_side is not None,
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
        sent._listings, listing = None, self._listing.for_workers()
        sent._take(listing)
        sent.info = self.info
        # Without a file to look for, skip_bad would let a blind worker skip its whole shard.
        witnesses: dict[str, object] = {}
        for each in sent._files:
            witnesses |= each.root.witnesses(map(each.relative_path, range(len(each))))
        return partial(_if_visible, sent, witnesses)

    def expect_shuffle(self) -> None:
        for listing in self._files:
            listing.root.is_read_in_order = False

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

    def check_labels(self, *, has_labels_out: bool) -> None:
        if self._listings is not None:
            self._choose_listing(self._listings, has_labels_out)
        if self._masks is not None and not has_labels_out:
            raise DataError(
                f"{self.place(0)}: its label is the mask {self._masks.listing.path(0)}, which a "
                "Datum cannot hold; --labels-out DB stores the masks"
            )
        if has_labels_out and self._masks is None:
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

    def _choose_listing(self, listings: Listings, has_labels_out: bool) -> None:
        listing = listings.with_labels_out if has_labels_out else listings.without_labels_out
        if isinstance(listing, DataError):
            raise listing
        if not has_labels_out and len(listing.labels) > len(listing):
            raise DataError(
                f"{listing.place(0)}: several labels, which a Datum cannot hold; --labels-out DB "
                f"stores them as floats, and --label-column chooses among {listings.columns}"
            )
        if listing is not self._listing:
            self._take(listing)

    def records(self, positions: Positions) -> Block:
        kept, values, mask_values, skipped = [], [], [], {}
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        for position in positions:
            place = self.place(position)
            try:
                file = self._listing.read(position)
                prepared = self._options.prepare(file)
                if self._masks is not None:
                    mask, found = self._masks.make(position, file, prepared.original_size)
                    mask_values.append(_value(mask, self._label(position)))
                    prepared.warnings.update(found)
            except DataError as error:
                if not self._skip_bad:
                    remedy = "fix it, or go on without it with --skip-bad"
                    raise DataError(f"{place}: {error}; {remedy}") from None
                skipped[position] = Skipped(self._listing.path(position), str(error))
                continue
            kept.append(position)
            values.append(_value(prepared.content, self._label(position)))
            shapes.setdefault(prepared.shape, place)
            warnings = _warnings(prepared, place) | warnings
        with np.errstate(over="ignore"):  # Refused by check_labels if they are to be stored.
            vectors = self._labels[kept, :, None, None].astype(np.float32)
        return Block(
            values,
            names=[self._listing.name(position) for position in kept],
            label_values=mask_values
            or (encode_block(vectors, map(self._label, kept)) if kept else []),
            skipped=skipped,
            shapes=shapes,
            warnings=warnings,
        )

    def _label(self, position: int) -> int:
        """Both databases of a pair have it, so that `split` divides them alike."""
        return int(self._labels[position, 0]) if self._has_plain_labels else 0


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
    return encode_block(content[None], [label])[0] + NOT_ENCODED


def _warnings(prepared: Prepared, place: str) -> dict[str, str]:
    warnings = dict(prepared.warnings)
    with located(place):
        if not isinstance(prepared.content, bytes) and (odd := value_warning(prepared.content)):
            warnings[odd] = odd
    return {kind: f"{place}: {warning}" for kind, warning in warnings.items()}
