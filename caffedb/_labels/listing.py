"""Which image files there are, and their labels."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64

from caffedb._containers.base import Container
from caffedb._format.arrays import Array
from caffedb._schema import Schema
from caffedb._schema.classes import Classes
from caffedb._util.digest import digest_of
from caffedb.errors import DataError, UsageError

Column = str | int
"""A heading, or a number from 1."""


@dataclass(frozen=True)
class Wanted:
    """What the user says of the labels, wherever they come from."""

    path_column: Column | None = None
    label_columns: Sequence[Column] = ()
    classes: Classes | None = None
    no_labels: bool = False
    has_masks: bool = False
    skip_bad: bool = False
    tags: str | None = None
    """Their separator."""
    one_hot: bool = False
    has_boxes: bool = False

    def __post_init__(self) -> None:
        if self.tags is not None and (not isinstance(self.tags, str) or not self.tags):
            raise UsageError("--tags takes the text that separates them, such as ' ' or ';'")
        ways = {"--no-labels": self.no_labels, "--tags": self.tags, "--one-hot": self.one_hot}
        if len(given := list(filter(ways.get, ways))) > 1:
            raise UsageError(f"{given[0]} and {given[1]} both say what the labels are; choose one")
        if self.has_boxes and (self.tags or self.one_hot or self.has_masks):
            raise UsageError("a record with boxes has no other labels and no mask; make two builds")
        if self.tags and self.has_masks:
            raise UsageError("--labels-out takes either tags or masks; make two builds")

    @property
    def needs_labels(self) -> bool:
        return not (self.no_labels or self.has_masks or self.has_boxes)


@dataclass(frozen=True)
class TagRows:
    """Each image's columns, one image after another. Most of a vector is 0, and is not held."""

    names: tuple[str, ...]
    columns: "array[int]"
    ends: "array[int]"

    def vectors(self, positions: Sequence[int]) -> Array:
        vectors = np.zeros((len(positions), len(self.names)), np.float32)
        for vector, position in zip(vectors, positions, strict=True):
            vector[self.columns[self.ends[position] : self.ends[position + 1]].tolist()] = 1
        return vectors

    def digest(self) -> str:
        packed = (xxh3_64(own.tobytes()).hexdigest() for own in (self.columns, self.ends))
        return digest_of((self.names, *packed))


@dataclass(frozen=True)
class VectorRows:
    """`TagRows`, for any numbers."""

    rows: Array
    names = None

    def vectors(self, positions: Sequence[int]) -> Array:
        return self.rows[list(positions)]

    def digest(self) -> str:
        return xxh3_64(self.rows.tobytes()).hexdigest()


@dataclass(frozen=True)
class Exported:
    """What `export` says of the targets that it puts beside the images."""

    schema: Schema
    dtype: str
    images_have_classes: bool

    @property
    def field(self) -> str:
        """What their column, their members and their folder are called."""
        return self.schema.target.export_name


class Listing:
    """Packed into arrays, so that a million files take tens of megabytes, not hundreds."""

    def __init__(self, root: Container, list_file: str | None = None) -> None:
        self.root, self.list_file = root, list_file
        self.class_names: tuple[str, ...] | None = None
        self.labels = array("d")
        """Row after row, of equal length."""
        self.headings: tuple[str, ...] | None = None
        """Of the columns that the labels come from."""
        self.columns = ""
        """The list's first row, for messages."""
        self.unused_masks = ""
        """The heading of a column of masks, where another was found to be the label."""
        self.has_labels = True
        self.tags: TagRows | VectorRows | None = None
        self.exported: Exported | None = None
        """If `tags` or `masks` are targets that `export` wrote."""
        self.masks: Listing | None = None
        """The file of each image's mask, whose class names are those of its numbers."""
        self.annotations: Listing | None = None
        """The file of each image's boxes, if the list names those."""
        self.faults: Mapping[str, str] = {}
        """Why some paths are to be skipped."""
        self._text = bytearray()
        self._ends = array("q", [0])
        self._lines = array("q")

    @classmethod
    def of(cls, root: Container, paths: Iterable[str]) -> "Listing":
        """Without labels."""
        listing = cls(root)
        for path in paths:
            listing.append(path, path)
        listing.give_no_labels()
        return listing

    def __len__(self) -> int:
        return len(self._lines)

    def append(self, name: str, path: str, line: int = 0) -> None:
        """`name` goes in the key. `path` is under the root, or absolute."""
        self._text += (name if path == name else f"{name}\0{path}").encode(errors="surrogatepass")
        self._ends.append(len(self._text))
        self._lines.append(line)

    def name(self, position: int) -> bytes:
        name = self._entry(position).partition(b"\0")[0]
        return name.decode(errors="surrogatepass").encode(errors="surrogateescape")

    def path(self, position: int) -> str:
        return self.root.place(self.relative_path(position))

    def read(self, position: int) -> bytes:
        path = self.relative_path(position)
        if path in self.faults:
            raise DataError(self.faults[path])
        return self.root.read(path)

    def relative_path(self, position: int) -> str:
        return self._entry(position).rpartition(b"\0")[2].decode(errors="surrogatepass")

    def line(self, position: int) -> int:
        return self._lines[position]

    def place(self, position: int) -> str:
        if self.list_file is None:
            return self.path(position)
        return f"{self.list_file}, line {self.line(position)}: {self.path(position)}"

    def for_workers(self) -> "Listing":
        other = copy(self)
        other.root = self.root.for_workers()
        other.masks = None if self.masks is None else self.masks.for_workers()
        return other

    def out_of_order(self) -> "Listing":
        other = copy(self)
        other.root = self.root.out_of_order()
        return other

    def give_no_labels(self) -> None:
        self.has_labels = False
        self.labels = array("d", bytes(8 * len(self)))

    def give_labels(self, labels: "array[float]", names: tuple[str, ...] | None) -> None:
        self.has_labels, self.labels, self.class_names = True, labels, names

    def digest(self) -> str:
        packed = xxh3_64(self._text), xxh3_64(self._ends.tobytes()), xxh3_64(self.labels.tobytes())
        targets = [own.digest() for own in (self.masks, self.tags) if own is not None]
        if own := self.exported:
            targets.append(digest_of((own.schema.description, own.dtype)))
        return digest_of(([part.hexdigest() for part in packed], self.class_names, *targets))

    def _entry(self, position: int) -> bytes:
        return bytes(self._text[self._ends[position] : self._ends[position + 1]])
