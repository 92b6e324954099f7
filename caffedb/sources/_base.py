"""What the builder needs of an input. This protocol is private."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from caffedb._format.arrays import Shape
from caffedb._store.keys import KEY_DIGITS
from caffedb._store.lineage import Lineage
from caffedb._targets import CLASS, TargetKind
from caffedb._targets.meaning import Meaning
from caffedb._util.digest import digest_of
from caffedb._util.files import file_version
from caffedb.errors import UsageError

Positions = range | list[int]
"""A range has a step of 1."""

BLOCK_BYTES = 1 << 20
"""Small enough to stay in the processor's cache from the source to the store."""


class Skipped(NamedTuple):
    """A file that a build left out. It is a named tuple."""

    path: str
    """Which file it is."""
    reason: str
    """What is wrong with it."""


class Tally(NamedTuple):
    """Something odd, which gets one warning at the end of a build."""

    text: str
    number: int
    example: str


@dataclass(frozen=True)
class Block:
    """The records at some positions. The lists leave out those that were skipped."""

    values: list[bytes]
    names: list[bytes] | None = None
    """What follows the number in each key."""
    keys: list[bytes] | None = None
    """Keys that ascend with the position, and are kept unless the build shuffles. The builder
    fills in the others."""
    label_values: list[bytes] | None = None
    """The records of the label database."""
    skipped: Mapping[int, Skipped] = field(default_factory=dict)
    """By position."""
    shapes: Mapping[Shape, str] = field(default_factory=dict)
    """Where each shape first occurs, if the source's shapes can vary."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """Warnings by their kind. A build gives each kind once."""
    tallies: Sequence[Tally] = ()


@dataclass(frozen=True, kw_only=True)
class SourceInfo:
    """What a source says of itself."""

    name: str
    count: int
    block_size: int
    incomplete: str | None = None
    """What is missing from the set, and the remedy. `count` is then only what is there."""
    inputs: tuple[Path, ...] = ()
    """The files that no output may replace."""
    version: str | None = None
    """Changes when the source or its options do; None if it cannot tell."""
    older_version: str | None = None
    """What an earlier release called the same version, which a resume also accepts."""
    reopen: "Callable[[], Source] | None" = None
    """Opens the source's files again, by absolute paths."""
    has_labels: bool = True
    """False if each label is 0 only because a Datum needs one."""
    meaning: Meaning = Meaning(CLASS)  # noqa: RUF009 (it is frozen)
    channel_order: str | None = None
    label_meaning: Meaning = Meaning()  # noqa: RUF009
    """Of the label database, once `for_job` has been told that there is one."""
    label_channel_order: str | None = None
    numerals: tuple[str, ...] = ()
    """The labels as a list spells them, if they are numbers that may be the names of classes."""
    key_digits: int = KEY_DIGITS
    skips_bad: bool = False
    """Not part of the version, so that a build stopped by a bad file can go on past it."""
    uses_all_cores: bool = False
    """Whether making records is slow and leaves the interpreter free, so that threads pay."""
    sizes_vary_on_purpose: bool = False
    """Whether the user asked for records of different sizes, and so needs no warning of them."""
    append_id: str | None = None
    """Names the records that follow those of the database which this source is to replace."""


class Source(ABC):
    """The input of a build. `len(source)` is its number of records, before any is skipped.

    A source can make the records at any positions, any number of times, so it can be built more
    than once. Its methods are private.
    """

    info: SourceInfo

    def __len__(self) -> int:
        return self.info.count

    def __repr__(self) -> str:
        return f"<caffedb source of {len(self):,} records from {self.info.name}>"

    @abstractmethod
    def records(self, positions: Positions) -> Block: ...

    def place(self, position: int) -> str:
        return f"{self.info.name}, item {position}"

    def files_version(self, positions: Positions) -> int:
        """A sum over the positions that changes with their files, where each has its own."""
        return 0

    def reopener(self) -> "Callable[[], Source]":
        """What to send another machine, so that it can open the source for itself."""
        if self.info.reopen is None:
            raise UsageError(
                f"{self.info.name} lives in this process, so it cannot be sent to Ray workers; "
                "save it to files on a shared disk, or use caffedb.ray.write"
            )
        return self.info.reopen

    def inputs_near(self, output: Path) -> list[Path]:
        """The inputs that `output` could replace."""
        return list(self.info.inputs)

    def presumed_order(self) -> str | None:
        """The order of the colours, also where it is only a guess."""
        return self.info.channel_order

    def numbers(self, kind: TargetKind, *, of_labels_out: bool) -> Collection[int]:
        """Those that its targets use, where some may have no name."""
        return ()

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        """Of its records, once they are stored. `seed` is that of the shuffle, if there is one."""
        return Lineage()

    def for_job(self, *, has_labels_out: bool, shuffle: bool) -> "Source":
        """The source that serves such a job. This one never changes, as other jobs may have it.

        Raises unless the labels can be stored with, or without, a label database.
        """
        if has_labels_out:
            raise UsageError(f"{self.info.name} has no labels for labels_out; leave that out")
        return self


def block_size_for(record_bytes: int) -> int:
    return max(1, min(1024, BLOCK_BYTES // record_bytes))


def version_of(files: Iterable[Path], *options: object) -> str:
    """Journals hold this, so pass a new option only where it is used."""
    return digest_of(([(os.path.realpath(file), file_version(file)) for file in files], options))
