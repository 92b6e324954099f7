"""Parquet files in Hugging Face's form: images as bytes and a path."""

import os
from collections.abc import Iterable, Sequence
from copy import copy

from caffedb._containers.base import Packed, check_size, row_names
from caffedb._containers.folder import Folder
from caffedb._containers.parquet.rows import Rows
from caffedb._containers.parquet.table import Table
from caffedb._util.wording import located, printable, quoted
from caffedb.errors import DataError


def is_parquet(path: str) -> bool:
    """By its name."""
    return path.lower().endswith((".parquet", ".parq", ".pq"))


class Parquet(Packed):
    """The rows of `files`, one file after another."""

    _is_read_in_order = True

    def __init__(self, name: str, files: Sequence[str], column: str | int | None) -> None:
        self.tables = [Table.open(file, column) for file in files]
        self._rows = Rows(self.tables)
        self._folders = {t.name: Folder(os.path.dirname(t.absolute_path)) for t in self.tables}
        self._given: list[str | None] = []
        """The paths as they are written. A row without bytes stands for the file there."""
        names: list[str | None] = []
        for table in self.tables:
            self._given += (paths := table.image_paths())
            names += paths if table.name_column is None else table.values(table.name_column)
        super().__init__(name, files, row_names(names))

    @property
    def has_numbered_rows(self) -> bool:
        """Whether any row is known only by its number."""
        return any(path.partition("/")[0] == f"row-{row}" for row, path in enumerate(self.paths))

    def _outside(self, number: int) -> tuple[Folder, str]:
        return self._folders[self._rows.locate(number)[0].name], self._given[number] or ""

    def out_of_order(self) -> "Parquet":
        other = copy(self)
        other._is_read_in_order = False
        return other

    def read(self, path: str) -> bytes:
        number = self.existing(path)
        content = self._rows.read(number, is_in_order=self._is_read_in_order)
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
