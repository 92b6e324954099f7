"""Parquet files in Hugging Face's form: images as bytes and a path, and a column of labels."""

import os
from collections.abc import Iterable, Sequence

from caffedb._util.wording import located, printable, quoted, warn
from caffedb.errors import DataError
from caffedb.sources._images.roots.base import Columns, OwnImages, PackedRoot, check_size
from caffedb.sources._images.roots.folder import FolderRoot
from caffedb.sources._images.roots.parquet.labels import read_labels
from caffedb.sources._images.roots.parquet.rows import Rows
from caffedb.sources._images.roots.parquet.table import Table
from caffedb.sources._images.roots.row_names import row_names


def is_parquet(path: str) -> bool:
    """By its name."""
    return path.lower().endswith((".parquet", ".parq", ".pq"))


class ParquetRoot(PackedRoot):
    """The rows of `files`, one file after another."""

    has_columns = True

    def __init__(self, name: str, files: Sequence[str], columns: Columns) -> None:
        self._tables = [Table.open(file, columns.path) for file in files]
        self._label_columns = columns.labels
        self._rows = Rows(self._tables)
        self._folders = {t.name: FolderRoot(os.path.dirname(t.absolute_path)) for t in self._tables}
        self._given: list[str | None] = []
        """The paths as they are written. A row without bytes stands for the file there."""
        names: list[str | None] = []
        for table in self._tables:
            self._given += (paths := table.image_paths())
            names += paths if table.name_column is None else table.values(table.name_column)
        self._paths = row_names(names)
        super().__init__(name, files, self._paths)

    def _outside(self, number: int) -> tuple[FolderRoot, str]:
        return self._folders[self._rows.locate(number)[0].name], self._given[number] or ""

    def read_member(self, number: int) -> bytes:
        content = self._rows.read(number, is_in_order=self.is_read_in_order)
        if content is not None:
            check_size(len(content))
            return content
        folder, path = self._outside(number)
        if not path or "\0" in path:
            raise DataError("the image is null")
        with located(f"it has no bytes, only the path {quoted(folder.place(path))}"):
            return folder.read(path)

    def version(self, path: str) -> object:
        if (number := self.number_of(path)) is None:
            return None
        folder, outside = self._outside(number)
        return super().version(path), folder.version(outside) if folder.has_file(outside) else None

    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        found = super().witnesses(paths)
        for folder, path in map(self._outside, range(len(self._given))[:1]):
            found |= folder.witnesses([path])
        return found

    def place(self, path: str) -> str:
        if (number := self.number_of(path)) is None:
            return super().place(path)
        table, row = self._rows.locate(number)
        return table.place(row) + ("" if path == f"row-{number}" else f" ({printable(path)})")

    def own_images(self, *, with_labels: bool, needs_labels: bool) -> OwnImages:
        first = self._tables[0]
        if not with_labels or not (needs_labels or self._label_columns or first.usual_labels):
            return OwnImages(self._paths)
        labels, names = read_labels(self._tables, self._label_columns)
        if names and (strays := [label for label in labels if not 0 <= label < len(names)]):
            warn(
                f"{self.name}: {len(strays):,} of the labels, such as {strays[0]:g}, name none of "
                f"its {len(names):,} classes, and are stored as they are; -1 marks a hidden label"
            )
        return OwnImages(self._paths, labels, names)
