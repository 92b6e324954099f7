"""What the builder needs of an input. This protocol is private."""

import os
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from caffedb._format.arrays import Shape
from caffedb._schema import CLASS, Schema, Target
from caffedb._schema.classes import Names
from caffedb._store.keys import KEY_DIGITS
from caffedb._store.lineage import Lineage
from caffedb._util.digest import digest_of
from caffedb._util.files import file_version
from caffedb._util.pickling import public
from caffedb._util.threads import ranges_of
from caffedb.errors import Error, UsageError

Positions = range | list[int]
"""A range has a step of 1."""

BLOCK_BYTES = 1 << 20
"""Small enough to stay in the processor's cache from the source to the store."""


@public
class Skipped(NamedTuple):
    """A file that a build left out. It is a named tuple."""

    path: str
    """Which file it is."""
    reason: str
    """What is wrong with it."""


@dataclass(frozen=True)
class Block:
    """The records at some positions. The lists leave out those that were skipped."""

    values: list[bytes]
    names: list[bytes] | None = None
    """What follows the number in each key."""
    keys: list[bytes] | None = None
    """Keys that ascend with the position, and are kept unless the build shuffles. The builder
    fills in the others."""
    targets: list[bytes] | None = None
    """The records of the label database, unless they would only repeat the labels."""
    skipped: Mapping[int, Skipped] = field(default_factory=dict)
    """By position."""
    shapes: Mapping[Shape, str] = field(default_factory=dict)
    """Where each shape first occurs, if the source's shapes can vary."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """Warnings by their kind. A build gives each kind once."""
    unfit: Error | None = None
    """As in `Source`, where only the records show it."""


@dataclass(kw_only=True, eq=False, repr=False)
class Source:
    """The input of a build. `len(source)` is its number of records, before any is skipped.

    A source can make the records at any positions, any number of times, so it can be built more
    than once. Its attributes and methods are private.
    """

    name: str
    count: int
    block_size: int
    schema: Schema
    targets: Schema | None = None
    """Of the label database that it can fill, if it can."""
    lacks_targets: str = ""
    """Why it cannot, and the remedy."""
    unfit: Error | None = None
    """Why it needs a label database: its targets are more than a Datum's label can hold."""
    refusal: Error | None = None
    """Why only an append can take it."""
    fingerprint: str | None = None
    """Changes when the source or its options do. None if it cannot tell."""
    inputs: tuple[Path, ...] = ()
    """All that it reads, which no output may replace."""
    incomplete: str | None = None
    """What is missing from the set, and the remedy. `count` is then only what is there."""
    is_sorted_by_class: bool = False
    """Whether its order is only that of the class folders, so that a build shuffles it."""
    made_masks_binary: bool = False
    """Whether it turns 255 into 1 only because its masks hold nothing else."""
    key_digits: int = KEY_DIGITS
    skips_bad: bool = False
    """Not part of the fingerprint, so that a build stopped by a bad file can go on past it."""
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

    def place(self, position: int) -> str:
        return f"{self.name}, item {position}"

    def files_version(self, positions: Positions) -> int:
        """A sum over the positions that changes with their files, where each has its own."""
        return 0

    def reopener(self) -> "Callable[[], Source]":
        """What to send another machine, so that it has the source too."""
        return partial(pickle.loads, pickle.dumps(self))

    def for_append(self) -> "Source":
        """The same source, with the classes that only an append may add."""
        return self

    def out_of_order(self) -> "Source":
        """The same source, ready to be read in a shuffle."""
        return self

    def inputs_near(self, output: Path) -> list[Path]:
        """The inputs that `output` could replace."""
        return list(self.inputs)

    def databases(self) -> list[Path]:
        """The files of the databases whose records it gives."""
        return []

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        """Those that its records (0) or its targets (1) use, where some may have no name."""
        blocks = map(self.records, ranges_of(range(len(self)), self.block_size))
        return {
            n for own in blocks for n in kind.count((own.targets or []) if half else own.values)
        }

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        """Of its records, once they are stored. `seed` is that of the shuffle, if there is one."""
        return Lineage()


def schema_of_images(names: Names | None, order: str | None, *, has_classes: bool = True) -> Schema:
    """Without classes, the images may well be meant as the targets of others."""
    return Schema(CLASS if has_classes else None, names, None, order)


def cannot_be_sent(source: Source) -> Error:
    return UsageError(
        f"{source.name} lives in this process, so it cannot be sent to Ray workers; "
        "save it to files on a shared disk, or use caffedb.ray.write"
    )


def block_size_for(record_bytes: int) -> int:
    return max(1, min(1024, BLOCK_BYTES // record_bytes))


def fingerprint_of(files: Iterable[Path], *options: object) -> str:
    return digest_of(([(os.path.realpath(file), file_version(file)) for file in files], options))
