"""Hold the image files of a build with their labels, and the options for labelling them."""

from array import array
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64

from caffedb._files.container import Container
from caffedb._format.arrays import Array
from caffedb._labels.table import Column
from caffedb._schema import VECTOR, Target
from caffedb._schema.classes import Classes, Names
from caffedb._util.persistence import digest_of
from caffedb._util.wording import counted, option
from caffedb.errors import DataError, UsageError

_MOST_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class ResolvedImagesOptions:
    """These are the `ImagesOptions` that concern labels, checked, and with `classes` read."""

    path_column: Column | None = None
    label_columns: Sequence[Column] = ()
    classes: Classes | None = None
    no_labels: bool = False
    tags: str | None = None
    """The separator between tags."""
    one_hot: bool = False
    kind: Target | None = None
    """The kind of the targets, if the user has stated it."""
    has_target_files: bool = False
    """Whether masks or other pictures are files that are found by the names of the images."""
    has_boxes: bool = False
    encoding: str | None = None
    """The encoding of every text file that has no byte-order mark."""
    skip_bad: bool = False

    def __post_init__(self) -> None:
        if self.tags is not None and (not isinstance(self.tags, str) or not self.tags):
            raise UsageError(
                f"{option('tags')} takes the text that separates them, such as ' ' or ';'"
            )
        ways = {
            option("no_labels", True): self.no_labels,
            option("tags"): self.tags,
            option("one_hot", True): self.one_hot,
        }
        if len(chosen := [name for name, value in ways.items() if value]) > 1:
            raise UsageError(
                f"{chosen[0]} and {chosen[1]} both say what the labels are; choose one"
            )
        if self.has_boxes and (self.tags or self.one_hot or self.has_target_files):
            raise UsageError("a record with boxes has no other labels and no mask; make two builds")
        if self.tags and self.has_target_files:
            raise UsageError(f"{option('labels_out')} takes either tags or masks; make two builds")

    @property
    def numeric_kind(self) -> Target:
        """The kind of target that several numbers in a row make."""
        return self.kind if self.kind and not self.kind.is_picture else VECTOR

    @property
    def needs_labels(self) -> bool:
        return not (self.no_labels or self.has_target_files or self.has_boxes)


@dataclass(frozen=True)
class Tags:
    """Tags hold only the columns in which each image's vector is 1, one image after another."""

    names: Names
    columns: "array[int]"
    ends: "array[int]"

    def vector(self, position: int) -> Array:
        vector = np.zeros(len(self.names), np.float32)
        vector[self.columns[self.ends[position] : self.ends[position + 1]].tolist()] = 1
        return vector


class Listing:
    """A listing holds files and labels in arrays, so that a million take tens of megabytes."""

    def __init__(self, root: Container, list_file: str | None = None) -> None:
        self.root, self.list_file = root, list_file
        self.labels: Array | None = None
        """A row of float64 for each file."""
        self.class_names: Names | None = None
        self.headings: Names = ()
        """The headings of the columns that the labels come from."""
        self.vector_heading = ""
        """The heading of the one column that has all of an image's numbers."""
        self.column_summary = ""
        """A list of all the table's columns, for messages."""
        self.is_sorted_by_class = False
        self.tags: Tags | None = None
        self.masks: Listing | None = None
        """The file of each image's mask or other picture, if the list names those."""
        self.annotations: Listing | None = None
        """The file of each image's boxes, if the list names those."""
        self.unused_masks = ""
        """The heading of a column of masks, where another is the label."""
        self.inputs: list[str] = []
        """Further files that were read, which no output may replace."""
        self.faults: dict[str, str] = {}
        """The cause for each path that is refused, or skipped on request."""
        self.new_class_faults: dict[str, str] = {}
        """The cause for each path that is refused unless an append adds its class."""
        self.appended_names: Names | None = None
        """`class_names`, followed by the classes that an append would add."""
        self._text = bytearray()
        self._ends = array("q", [0])
        self._lines = array("q")

    @classmethod
    def of(cls, root: Container, paths: Iterable[str]) -> "Listing":
        listing = cls(root)
        for path in paths:
            listing.append(path, path)
        return listing

    def __len__(self) -> int:
        return len(self._lines)

    def append(self, name: str, path: str, line: int = 0) -> None:
        """Add a file. `name` goes in its key, and `path` is under the root, or absolute."""
        self._text += (name if path == name else f"{name}\0{path}").encode(errors="surrogatepass")
        self._ends.append(len(self._text))
        self._lines.append(line)

    def name(self, position: int) -> bytes:
        name = self._entry(position).partition(b"\0")[0]
        return name.decode(errors="surrogatepass").encode(errors="surrogateescape")

    def relative_path(self, position: int) -> str:
        return self._entry(position).rpartition(b"\0")[2].decode(errors="surrogatepass")

    def relative_paths(self) -> list[str]:
        return list(map(self.relative_path, range(len(self))))

    def path(self, position: int) -> str:
        return self.root.place(self.relative_path(position))

    def line(self, position: int) -> int:
        return self._lines[position]

    def place(self, position: int) -> str:
        if self.list_file is None:
            return self.path(position)
        return f"{self.list_file}, line {self.line(position)}: {self.path(position)}"

    def read(self, position: int) -> bytes:
        path = self.relative_path(position)
        if fault := self.faults.get(path) or self.new_class_faults.get(path):
            raise DataError(fault)
        return self.root.read(path)

    def with_root(self, root: Container) -> "Listing":
        """Return the same listing, read through another container of its files."""
        listing = copy(self)
        listing.root = root
        return listing

    def set_labels(self, labels: Any, names: Names | None) -> None:
        self.labels = np.asarray(labels, np.float64).reshape(len(self), -1 if self else 1)
        self.class_names = names

    def refusal(self, faults: dict[str, str]) -> DataError:
        """Return the error that lists these faults, for when they are not to be skipped."""
        positions = [i for i, path in enumerate(self.relative_paths()) if path in faults]
        named = positions[:_MOST_NAMED]
        lines = [f"{self.place(i)}: {faults[self.relative_path(i)]}" for i in named]
        finding = f"{len(positions):,} of {counted(len(self), 'image')} cannot be stored"
        remedy = f"fix them, or go on without them with {option('skip_bad', True)}"
        return DataError("\n  ".join([f"{finding}; {remedy}", *lines]))

    def digest(self) -> str:
        tags = (self.tags.columns, self.tags.ends) if self.tags else ()
        labels = b"" if self.labels is None else self.labels.tobytes()
        packed = self._text, self._ends, labels, *tags
        parts = [xxh3_64(bytes(part)).hexdigest() for part in packed]
        return digest_of((parts, self.class_names, self.tags and self.tags.names))

    def _entry(self, position: int) -> bytes:
        return bytes(self._text[self._ends[position] : self._ends[position + 1]])
