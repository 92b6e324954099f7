"""What the checks of a net need to know of one database."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from caffedb._format.arrays import Array, Shape
from caffedb._format.gather import outline
from caffedb._loading.decode import read_each, records_at
from caffedb._store.directory import holds_leveldb, holds_lmdb, shards_in
from caffedb._store.integrity import MIXED_SHAPES, troubles_for_caffe
from caffedb._store.scan import SCAN_BYTES, Contents
from caffedb._store.view import View
from caffedb._util.wording import quoted
from caffedb.errors import DataError, MissingExtraError
from caffedb.proto.datum_pb2 import Datum

_SAMPLED = 1000


@dataclass(frozen=True)
class Finding:
    text: str
    is_error: bool = True
    place: str = ""
    phase: str = ""

    def at(self, place: str, phase: str) -> "Finding":
        return Finding(self.text, self.is_error, place, phase)


class Data:
    """A database that is valid and has records."""

    def __init__(self, source: Path, view: View) -> None:
        self.view, self.contents = view, Contents(view)
        self.backend = "LMDB" if holds_lmdb(source) else "LEVELDB"
        self.shapes: list[Shape] = list(self.contents.shapes)
        self.is_spatial = any(shape[1:] != (1, 1) for shape in self.shapes)

    @cached_property
    def channel_moments(self) -> tuple[Array, Array] | None:
        """Each channel's mean and std, from records spread over the database."""
        sample = self.view.subset(slice(None, None, len(self.view) // _SAMPLED + 1))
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
        for image in _images(self.view):
            own = np.flatnonzero(np.bincount(image.ravel())) if image.dtype == np.uint8 else image
            found = np.union1d(found, own.astype(np.float32))
            if len(found) > 1 << 16:  # These are no class numbers, which is already plain.
                break
        return found

    def differences(self, training: "Data", *, may_share: bool) -> Iterator[str]:
        """What is amiss with this as the test set of `training`."""
        own, other = self.view, training.view
        if own.colours and other.colours and own.served_order != other.served_order:
            yield (
                f"{own.name} is {str(own.served_order).upper()}, but the training set {other.name} "
                f"is {str(other.served_order).upper()}; build both in one channel order"
            )
        if own.class_names and other.class_names and own.class_names != other.class_names:
            yield (
                f"the class names of {own.name} differ from those of the training set "
                f"{other.name}; build it with --classes {other.name}"
            )
        if may_share:
            return
        shared = np.flatnonzero(np.isin(self._digests, training._digests))
        if len(shared):
            yield (
                f"{len(shared):,} of the {len(own):,} records of {own.name} are also in the "
                f"training set {other.name}, such as {quoted(own.key(shared.item(0)))}, so the "
                "score will be too high; `caffedb copy --without` leaves records out"
            )

    @cached_property
    def _digests(self) -> Array:
        """Of each image, whatever its key and label."""
        chunks = (self.view.values(positions) for positions in self.view.chunks(SCAN_BYTES))
        values = (value for chunk in chunks for value in chunk)
        return np.fromiter(map(_digest, values), np.uint64, len(self.view))


def open_data(
    source: Path, errors: list[str], warnings: list[str]
) -> tuple[Data | None, list[Finding]]:
    """Given what `verify` says of it."""
    findings = [Finding(text) for text in errors]
    if not (holds_lmdb(source) or holds_leveldb(source)) and not findings:
        what = "has shards, which Caffe cannot read as one" if shards_in(source) else "is no folder"
        findings.append(
            Finding(f"the source {source} {what}; `caffedb copy` makes a plain database")
        )
    if findings:
        return None, findings
    view = View.open([source])
    fatal = troubles_for_caffe(view)
    # Whether mixed shapes do harm depends on the layer, whose own check says so.
    warnings = [text for text in warnings if MIXED_SHAPES not in text]
    findings = [Finding(text, is_error=text in fatal) for text in warnings]
    try:
        data = Data(source, view) if view else None
    except MissingExtraError as error:
        raise DataError(f"the shapes in {source} cannot be checked. {error}") from None
    if data and data.contents.boxes is not None:
        raise DataError(f"{source} is SSD's, which only the AnnotatedData layer of that fork reads")
    return data, findings


def _images(view: View) -> Iterator[Array]:
    for positions in view.chunks(SCAN_BYTES):
        yield from read_each(records_at(view, positions))[0]


def _digest(value: bytes) -> int:
    if found := outline(memoryview(value)):
        return xxh3_64_intdigest(found.payload)
    datum = Datum.FromString(value)
    datum.ClearField("label")
    return xxh3_64_intdigest(datum.SerializeToString())
