"""A `Source` is what the builder needs of an input. This protocol is private."""

import os
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffedb._format.arrays import Shape
from caffedb._options.building import BuildOptions
from caffedb._schema import VECTOR, Schema, Target
from caffedb._store.keys import KEY_DIGITS
from caffedb._store.sidecar import Lineage
from caffedb._util.files import file_version
from caffedb._util.persistence import digest_of, public
from caffedb._util.threads import ranges_of
from caffedb._util.wording import option
from caffedb.datum import parse_datum
from caffedb.errors import DataError, Error, UsageError
from caffedb.proto.datum_pb2 import Datum

Positions = range | list[int]
"""Positions in a source. A range has a step of 1."""

BLOCK_BYTES = 1 << 20
"""The size of a block, which stays in the processor's cache from the source to the store."""


@public
class Skipped(NamedTuple):
    """This named tuple describes a file that a build left out."""

    path: str
    """The file's path."""
    reason: str
    """What is wrong with the file."""


@dataclass(frozen=True)
class Block:
    """A block holds the records at some positions. Its lists leave out those that were skipped."""

    values: list[bytes]
    names: list[bytes] | None = None
    """What follows the number in each key."""
    keys: list[bytes] | None = None
    """Keys that ascend with the position, and are kept unless the build shuffles. The builder
    fills in the others."""
    targets: list[bytes] | None = None
    """The records of the label database, unless they would only repeat the labels."""
    skipped: Mapping[int, Skipped] = field(default_factory=dict)
    """The files that were left out, by their position."""
    shapes: Mapping[Shape, str] = field(default_factory=dict)
    """Where each shape first occurs, if the source's shapes can vary."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """Warnings by their kind. A build gives each kind once."""
    needs_labels_out: Error | None = None
    """The error of a build without `labels_out`, where only these records show the need for it."""

    @property
    def halves(self) -> tuple[list[bytes], list[bytes]]:
        """The records of the images, and those of the label database."""
        return self.values, self.targets or []


@dataclass(kw_only=True, eq=False, repr=False)
class Source:
    """A source is the input of a build. `len(source)` counts its records, before any is skipped.

    A source can make the records at any positions, any number of times, so it can be built more
    than once. Its attributes and methods are private.
    """

    name: str
    count: int
    block_size: int
    schema: Schema
    targets: Schema | None = None
    """The schema of the label database that it can fill, if it can fill one."""
    needs_labels_out: Error | None = None
    """The error of a build without `labels_out`, if a Datum's label cannot hold the targets."""
    fingerprint: str | None = None
    """A digest that changes when the source or its options do, or None if it cannot tell."""
    inputs: tuple[Path, ...] = ()
    """The paths that it reads, which no output may replace."""
    incomplete: str | None = None
    """What is missing from the set, and the remedy. `count` is then only what is there."""
    is_sorted_by_class: bool = False
    """Whether its order is only that of the class folders, so that a build shuffles it."""
    made_masks_binary: bool = False
    """Whether it turns 255 into 1 only because its masks hold nothing else."""
    key_digits: int = KEY_DIGITS
    skips_bad: bool = False
    """Whether it skips bad files. The fingerprint omits this, so a build can resume past one."""
    uses_all_cores: bool = False
    """Whether making records is slow and leaves the interpreter free, so that threads pay."""
    sizes_vary_on_purpose: bool = False
    """Whether the user asked for records of different sizes, and so needs no warning of them."""

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"<caffedb source of {len(self):,} records from {self.name}>"

    def records(self, positions: Positions) -> Block:
        raise NotImplementedError

    def check_build(self, options: BuildOptions) -> None:
        """Raise if the source cannot be built with these options."""
        if not self.count:
            raise DataError(f"{self.name} has no images, so there is nothing to build")
        if self.incomplete and not (options.limit and options.limit <= self.count):
            raise DataError(
                f"{self.incomplete}, or take what is there with {option('limit', self.count)}"
            )
        if self.needs_labels_out and options.labels_out is None:
            raise copy(self.needs_labels_out)  # Its traceback would keep the source's files mapped.
        if options.labels_out is not None and not self.targets:
            raise UsageError(
                f"{self.name} has no targets for {option('labels_out')}: {self.why_no_targets()}"
            )

    def why_no_targets(self) -> str:
        """Return why it can fill no label database, and the remedy."""
        return "its labels are stored beside their images, so leave that out"

    def place(self, position: int) -> str:
        return f"{self.name}, item {position}"

    def files_version(self, positions: Positions) -> int:
        """Return a sum over the positions that changes with their files, if each has its own."""
        return 0

    def reopener(self) -> "Callable[[], Source]":
        """Return a function that pickles, and that opens the source on another machine."""
        return partial(pickle.loads, pickle.dumps(self))

    def for_append(self) -> "Source":
        """Return the same source, with the classes that only an append may add."""
        return self

    def out_of_order(self) -> "Source":
        """Return the same source, ready to be read in a shuffle."""
        return self

    def inputs_near(self, output: Path) -> list[Path]:
        """Return the inputs that `output` could replace."""
        return list(self.inputs)

    def databases(self) -> list[Path]:
        """Return the files of the databases whose records it gives."""
        return []

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        """Return the numbers that its records (half 0) or its targets (half 1) use."""
        blocks = map(self.records, ranges_of(range(len(self)), self.block_size))
        return {number for block in blocks for number in kind.count(block.halves[half])}

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        """Return the lineage of its records once stored. `seed` is that of any shuffle."""
        return Lineage()


def cannot_be_sent(source: Source) -> Error:
    return UsageError(
        f"{source.name} lives in this process, so it cannot be sent to Ray workers; "
        "save it to files on a shared disk, or use caffedb.ray.write"
    )


def differs_on_worker(name: str) -> Error:
    return DataError(
        f"{name} is not the same on a Ray worker as where the build began; "
        "it has changed, or is not on a shared file system"
    )


def block_size_for(record_bytes: int) -> int:
    return max(1, min(1024, BLOCK_BYTES // record_bytes))


def fingerprint_of(files: Iterable[Path], *options: object) -> str:
    return digest_of(([(os.path.realpath(file), file_version(file)) for file in files], options))


def schema_of_labels(images: Schema, heading: str | None = None) -> Schema:
    """Return the schema of a label database that holds each image's label as a float."""
    return Schema(VECTOR, (heading,) if heading and not images.names else None, images.names)


def label_record(image: bytes) -> bytes:
    """Return the record of a label database that holds the label of an image's record."""
    label = parse_datum(image).label
    if np.float32(label).item() != label:
        raise DataError(
            f"float32, which the label database stores, cannot hold the label {label}; scale it"
        )
    return Datum(channels=1, height=1, width=1, label=label, float_data=[label]).SerializeToString()
