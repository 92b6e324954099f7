"""Which image files there are, and their labels."""

from array import array
from collections.abc import Mapping
from copy import copy

from xxhash import xxh3_64

from caffedb._util.digest import digest_of
from caffedb.errors import DataError
from caffedb.sources._images.roots.base import Root


class Listing:
    """Packed into arrays, so that a million files take tens of megabytes, not hundreds."""

    def __init__(self, root: Root, list_file: str | None = None) -> None:
        self.root, self.list_file = root, list_file
        self.class_names: tuple[str, ...] | None = None
        self.labels = array("d")
        """Row after row, of equal length."""
        self.has_labels = True
        self.masks: Listing | None = None
        """The file of each image's mask, whose class names are those of its numbers."""
        self.faults: Mapping[str, str] = {}
        """Why some paths are to be skipped."""
        self._text = bytearray()
        self._ends = array("q", [0])
        self._lines = array("q")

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

    def give_no_labels(self) -> None:
        self.has_labels = False
        self.labels = array("d", bytes(8 * len(self)))

    def digest(self) -> str:
        packed = xxh3_64(self._text), xxh3_64(self._ends.tobytes()), xxh3_64(self.labels.tobytes())
        masks = [] if self.masks is None else [self.masks.digest()]
        return digest_of(([part.hexdigest() for part in packed], self.class_names, *masks))

    def _entry(self, position: int) -> bytes:
        return bytes(self._text[self._ends[position] : self._ends[position + 1]])
