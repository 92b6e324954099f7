"""What the checks of a net need to know of one database."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import box_counts
from caffedb._format.arrays import Array, Shape
from caffedb._format.net import DataLayer
from caffedb._image.codec import warning_for_caffe
from caffedb._image.header import Header, format_of, orientation_of, read_header
from caffedb._image.jpeg import is_sideways
from caffedb._loading.digests import Digests, digests_of
from caffedb._loading.fetch import fetch
from caffedb._loading.render import images_of
from caffedb._schema import Schema, infer_kind
from caffedb._schema.classes import Names
from caffedb._store.directory import holds_leveldb, holds_lmdb, shards_in
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES, Contents, all_labels, labels_and_shapes
from caffedb._tools.for_caffe import order_warning, troubles_for_caffe
from caffedb._util.findings import Finding, warning
from caffedb._util.wording import command, option, quoted
from caffedb.datum import parse_datum
from caffedb.errors import DataError, MissingExtraError

_SAMPLED = 1000


class Data:
    """A database that is valid and has records."""

    def __init__(self, source: Path, data: Dataset) -> None:
        self._data, self.records, self.schema = data, data.records, data.schema
        self.contents = Contents(data.records)
        self.backend = "LMDB" if holds_lmdb(source) else "LEVELDB"
        self.shapes: list[Shape] = list(self.contents.shapes)
        self.is_spatial = infer_kind(data.part.form()).is_picture

    def decoded_shapes(self, layer: DataLayer) -> list[Shape]:
        """Before any crop. Forcing the colours also sets a JPEG upright."""
        channels = 3 if layer.transform.force_color else 1 if layer.transform.force_gray else None
        if not channels or not self.records.is_encoded:
            return self.shapes
        raw = [kind.shape for kind in self.contents.raw_kinds]
        return list(dict.fromkeys([*((channels, *size) for size in self.upright_sizes), *raw]))

    @cached_property
    def upright_sizes(self) -> list[Shape]:
        """Of its encoded records."""
        sizes: dict[Shape, None] = {}
        for positions in self.records.chunks(SCAN_BYTES):
            shapes = labels_and_shapes(self.records, positions)[1]
            for value, shape in zip(self.records.values(positions), shapes, strict=True):
                if (datum := parse_datum(value)).encoded:
                    sizes[shape[:0:-1] if _is_a_sideways_jpeg(datum.data) else shape[1:]] = None
        return list(sizes)

    @cached_property
    def deep_files(self) -> list[Header]:
        """One for each kind of encoded record that has more than 8 bits."""
        found = {}
        if self.contents.storage.keys() & {"encoded PNG", "encoded TIFF"}:
            for positions in self.records.chunks(SCAN_BYTES):
                for datum in map(parse_datum, self.records.values(positions)):
                    if datum.encoded and (header := read_header(datum.data)).bits > 8:
                        found[header.format, header.bits] = header
        return list(found.values())

    @cached_property
    def lacks_values(self) -> bool:
        marked = _images(self._data) if self._data.kind.may_lack_values else ()
        return any(np.isnan(target).any() for target in marked)

    @cached_property
    def box_classes(self) -> list[int]:
        return sorted(box_counts(self._data)) if self.contents.annotated else []

    @cached_property
    def order_warning(self) -> str | None:
        return order_warning(self.records, all_labels(self.records))

    @cached_property
    def channel_moments(self) -> tuple[Array, Array] | None:
        """Each channel's mean and std, from records spread over the database."""
        sample = self._data.subset(slice(None, None, len(self._data) // _SAMPLED + 1))
        try:
            moments = [
                (
                    image.mean(axis=(1, 2), dtype=float),
                    np.square(image, dtype=float).mean(axis=(1, 2)),
                )
                for image in _images(sample)
            ]
        except MissingExtraError:
            return None
        if len({len(mean) for mean, _ in moments}) > 1:
            return None
        mean, square = np.mean(moments, axis=0)
        return mean, np.sqrt(np.maximum(square - mean * mean, 0))

    @cached_property
    def values(self) -> Array:
        """The different numbers in its images, as a mask or a vector of labels has them."""
        found = np.empty(0, np.float32)
        for image in _images(self._data):
            own = np.flatnonzero(np.bincount(image.ravel())) if image.dtype == np.uint8 else image
            found = np.union1d(found, own.astype(np.float32))
            if len(found) > 1 << 16:  # These are no class numbers, which is already plain.
                break
        return found

    def differences(self, training: "Data", *, may_share: bool) -> Iterator[Finding]:
        """What is amiss with this as the test set of `training`."""
        own, other = self.records, training.records
        first, second = (data.schema.channel_order for data in (self, training))
        if (
            first
            and second
            and first != second
            and self._data.has_colour
            and training._data.has_colour
        ):
            yield Finding(
                f"{own.name} is {first.upper()}, but the training set {other.name} is "
                f"{second.upper()}; build both in one channel order"
            )
        for names, theirs in zip(_names(self.schema), _names(training.schema), strict=True):
            if names and theirs and names != theirs:
                are_columns = names is self.schema.names and not self.schema.target.holds_classes
                what, remedy = (
                    ("columns", f"build both with the same {option('label_column')} options")
                    if are_columns
                    else ("class names", f"renumber it with `caffedb copy --classes {other.name}`")
                )
                yield Finding(
                    f"the {what} of {own.name} differ from those of the training set "
                    f"{other.name}; {remedy}",
                    is_error=any(map(str.__ne__, names, theirs)),
                )
        if may_share:
            return
        with suppress(MissingExtraError):  # That is among the warnings already.
            shared = np.flatnonzero(self._digests.twins(training._digests) >= 0)
            if len(shared):
                yield warning(
                    f"{len(shared):,} of the {len(own):,} records of {own.name} are also in the "
                    f"training set {other.name}, such as {quoted(own.key(shared.item(0)))}, so the "
                    f"score will be too high; save the lines of `"
                    f"{command('caffedb', 'duplicates', other.name, own.name)}`, and give them to "
                    "`caffedb copy --without`"
                )

    @cached_property
    def _digests(self) -> Digests:
        return digests_of(self._data)


Opened = dict[DataLayer, Data]
"""The Data layers of a net whose databases could be opened."""


def open_data(source: Path, verified: list[Finding]) -> tuple[Data | None, list[Finding]]:
    """Given what `verify` says of it."""
    findings = [Finding(own.text) for own in verified if own.is_error]
    if not (holds_lmdb(source) or holds_leveldb(source)) and not findings:
        what = "has shards, which Caffe cannot read as one" if shards_in(source) else "is no folder"
        findings.append(
            Finding(f"the source {source} {what}; `caffedb copy` makes a plain database")
        )
    if findings:
        return None, findings
    records = Records.open([source])
    try:
        data = Data(source, Dataset.of(records)) if records else None
    except MissingExtraError as error:
        raise DataError(f"the shapes in {source} cannot be checked. {error}") from None
    # Whether Caffe can read deep files depends on the layer, which is checked later.
    for_later = {warning_for_caffe(header) for header in data.deep_files} if data else set()
    findings = [own for own in verified if own.text not in for_later]
    return data, [*findings, *map(Finding, troubles_for_caffe(records))]


def _is_a_sideways_jpeg(file: bytes) -> bool:
    return format_of(file) == "JPEG" and is_sideways(orientation_of(file))


def _names(schema: Schema) -> tuple[Names | None, Names | None]:
    return schema.names if schema.is_labelled else None, schema.label_names


def _images(data: Dataset) -> Iterator[Array]:
    for positions in data.records.chunks(SCAN_BYTES):
        yield from images_of(fetch(data, positions))
