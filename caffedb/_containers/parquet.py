"""Parquet files in Hugging Face's form: images as bytes and a path."""

import json
import os
import re
import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, islice, repeat
from pathlib import Path
from typing import Any

from caffedb._containers.base import Packed, check_size, row_names
from caffedb._containers.folder import Folder
from caffedb._containers.streams import Scratch
from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._format.signatures import Kind, refuse_other_kind
from caffedb._util.extras import require
from caffedb._util.files import file_version, map_file, reading
from caffedb._util.wording import located, printable, quoted, some_of
from caffedb.errors import DataError

_Names = dict[str, tuple[str, ...]]
_Item = bytes | DataError | None
"""An image file, the reason why it cannot be read, or null."""

_IMAGE_NAMES = ("image", "img")
_BYTES_TYPES = ("binary", "large_binary", "binary_view")
_TEXT_TYPES = ("string", "large_string", "string_view")
_LIST_FEATURES = ("List", "Sequence", "LargeList")
_BUFFER_BYTES = 1 << 20
_MOST_IMAGES_AT_ONCE = 16
_VALUES_AT_ONCE = 4096
_MOST_WAITING_BYTES = 32 << 20
_MOST_WAITING_ROWS = 4096


def is_parquet(path: str) -> bool:
    """By its name."""
    return path.lower().endswith((".parquet", ".parq", ".pq"))


class Parquet(Packed):
    """The rows of `files`, one file after another."""

    _is_read_in_order = True

    def __init__(self, name: str, files: Sequence[str], column: str | int | None) -> None:
        self.tables = [ParquetFile.open(file, column) for file in files]
        self._rows = _Rows(self.tables)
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
        with located(f"it has no bytes, only the path {quoted(folder.location(path))}"):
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


@dataclass(frozen=True)
class ParquetFile:
    name: str
    absolute_path: str
    version: tuple[int, int]
    group_sizes: tuple[int, ...]
    """The number of rows in each row group."""
    types: dict[str, str]
    """Of each column, in their order."""
    class_names: dict[str, tuple[str, ...]]
    """Of the columns that have any."""
    tag_names: dict[str, tuple[str, ...]]
    """Of the columns that hold a list of classes in each row."""
    object_names: tuple[str, ...]
    """Of the categories in a detection dataset's column `objects`."""
    metadata: dict[bytes, bytes]
    image_column: str = ""
    image_fields: tuple[str, ...] = ()
    """Empty if the column holds the bytes themselves."""
    name_column: str | None = None

    @classmethod
    def open(cls, name: str, chosen: str | int | None) -> "ParquetFile":
        """`chosen` is the column of images, or one of texts that name them."""
        content, path, version = map_file(Path(name)), os.path.abspath(name), file_version(name)
        name = printable(name)
        with located(name):
            if content[:4] == b"PARE":
                raise DataError("the Parquet file is encrypted; save it again without that")
            if content[:4] != b"PAR1":
                refuse_other_kind(content, "a Parquet file", Kind.PARQUET)
            with _opened(path, version) as file:
                schema, metadata = file.schema_arrow, file.metadata
                groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
                types = {field.name: str(field.type) for field in schema}
                if len(types) < len(schema):
                    raise DataError("two of its columns have one name; rename one")
                sizes = tuple(group.num_rows for group in groups)
                if sum(sizes) != metadata.num_rows or min(sizes, default=0) < 0:
                    raise _damaged("its row groups do not add up")
                notes = schema.metadata or {}
                table = cls(name, path, version, sizes, types, *_names(notes), notes)
                return table._with_images(schema, chosen)

    def _with_images(self, schema: Any, chosen: str | int | None) -> "ParquetFile":
        fields = {field.name: _image_fields(field.type) for field in schema}
        column = None if chosen is None else self._column(chosen)
        names = column if column and self.types[column] in _TEXT_TYPES else None
        among = [column] if column and not names else list(fields)
        found = [name for name in among if fields[name]]
        found = found or [name for name in among if self.types[name] in _BYTES_TYPES]
        found = [name for name in found if name.casefold() in _IMAGE_NAMES] or found
        if len(found) > 1:
            raise DataError(
                f"{_shown(found)} could each hold the images; choose one with --path-column"
            )
        if not found:
            raise DataError(
                f"of the columns {_shown(among)}, none holds image files; pack arrays with "
                "caffedb.sources.dataset, and save any other table as a CSV file"
            )
        return replace(
            self, image_column=found[0], image_fields=fields[found[0]], name_column=names
        )

    def _column(self, chosen: str | int) -> str:
        """By its name, or by a number from 1."""
        names, text = list(self.types), str(chosen)
        if isinstance(chosen, str):
            for spell in (str, str.casefold):
                if len(same := [name for name in names if spell(name) == spell(text)]) == 1:
                    return same[0]
        if re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= len(names):
            return names[int(text) - 1]
        raise DataError(f"--path-column {quoted(text)} is not among the columns {_shown(names)}")

    def place(self, row: int) -> str:
        return f"{self.name}, row {row}"

    def values(self, column: str, field: str | None = None) -> Iterator[Any]:
        """One for each row. With `field`, the rest of the column is not read."""
        count = 0
        with located(self.name), _opened(self.absolute_path, self.version) as file:
            for some in _batches(file, column, field, _VALUES_AT_ONCE):
                count += len(some)
                yield from some
            if count != sum(self.group_sizes):
                raise _damaged(f"the column {quoted(column)} does not have a value for each row")

    def image_paths(self) -> list[str | None]:
        if "path" not in self.image_fields:
            return [None] * sum(self.group_sizes)
        return list(self.values(self.image_column, "path"))

    def images(self, group: int) -> Iterator[bytes | None]:
        """A page at a time, however large the row group is."""
        with _opened(self.absolute_path, self.version) as file:
            # Not the column's own size: pyarrow aborts the process if that entry is damaged.
            size = file.metadata.row_group(group).total_byte_size
            usual_size = size // max(1, self.group_sizes[group])
            if usual_size > MAX_RECORD_BYTES:
                raise DataError("the images of its row group are above the limit of 1 GiB")
            count = min(_MOST_IMAGES_AT_ONCE, 1 + _BUFFER_BYTES // max(1, usual_size))
            field = "bytes" if self.image_fields else None
            for some in _batches(file, self.image_column, field, count, [group]):
                yield from some


def _shown(columns: Sequence[str]) -> str:
    return some_of([quoted(name) for name in columns], 20)


def _batches(
    file: Any, column: str, field: str | None, size: int, groups: list[int] | None = None
) -> Iterator[list[Any]]:
    wanted = column if field is None else f"{column}.{field}"
    for batch in file.iter_batches(size, groups, [wanted], use_threads=False):
        if column not in batch.schema.names:
            raise _damaged(f"the column {quoted(column)} is not where it should be")
        values = batch.column(column)
        yield (values if field is None else values.flatten()[0]).to_pylist()


def _image_fields(kind: Any) -> tuple[str, ...]:
    if not require("pyarrow").types.is_struct(kind):
        return ()
    types = {field.name: str(field.type) for field in kind}
    if types.get("bytes") not in (*_BYTES_TYPES, "null"):
        return ()
    return ("bytes", "path") if types.get("path") in _TEXT_TYPES else ("bytes",)


def _names(metadata: dict[bytes, bytes]) -> tuple[_Names, _Names, tuple[str, ...]]:
    """Those of each feature that is a ClassLabel, of each list of them, and of the objects."""
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        described = json.loads(metadata.get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features") or {}
        items = {column: _item_of(feature) for column, feature in features.items()}
        fields = items.get("objects") or features.get("objects")
        fields = fields if isinstance(fields, dict) else {}
        category = fields.get("category") or fields.get("categories")
        objects = _class_names({"": _item_of(category) or category}).get("", ())
        return _class_names(features), _class_names(items), objects
    raise _damaged("its list of features, which holds the class names, cannot be read")


def _item_of(feature: Any) -> Any:
    """What a list holds. None for any other feature."""
    if isinstance(feature, dict) and feature.get("_type") in _LIST_FEATURES:
        return feature.get("feature")
    return feature[0] if isinstance(feature, list) and len(feature) == 1 else None


def _class_names(features: dict[str, Any]) -> _Names:
    return {
        column: tuple(map(str, each["names"]))
        for column, each in features.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel" and each.get("names")
    }


@contextmanager
def _opened(path: str, version: tuple[int, int]) -> Iterator[Any]:
    arrow, parquet = require("pyarrow"), require("pyarrow.parquet")
    can_verify = int(arrow.__version__.partition(".")[0]) >= 15
    with reading(path), open(path, "rb") as file:
        if file_version(path) != version:
            raise DataError("the Parquet file has changed during the build")
        try:
            yield parquet.ParquetFile(
                file,
                metadata=_footer(path, version),
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                **({"page_checksum_verification": True} if can_verify else {}),
            )
        except MemoryError:
            raise DataError(
                "a page of the Parquet file does not fit in memory; save it with smaller row groups"
            ) from None
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None):  # The system's, not pyarrow's.
                raise
            raise _damaged(" ".join(str(error).split())[:200]) from None


@lru_cache(maxsize=4)
def _footer(path: str, version: tuple[int, int]) -> Any:
    """Kept, because it describes every row group and is needed for each."""
    with open(path, "rb") as file:
        return require("pyarrow.parquet").read_metadata(file)


def _damaged(finding: str) -> DataError:
    return DataError(f"the Parquet file is cut short or damaged ({finding}); download it again")


class _Rows:
    """Rows that are wanted in order are streamed. For any other, its row group is unpacked once
    to a scratch file. So no group is read more than twice, and memory does not grow with it.
    """

    def __init__(self, tables: Sequence[ParquetFile]) -> None:
        self._tables = tables
        self._groups = [(t, group) for t in tables for group in range(len(t.group_sizes))]
        self._starts = list(accumulate((t.group_sizes[g] for t, g in self._groups), initial=0))
        self._table_starts = list(accumulate((sum(t.group_sizes) for t in tables), initial=0))
        self._lock = threading.Lock()
        self._stream: Iterator[_Item] | None = None
        self._next = 0
        self._waiting: dict[int, _Item] = {}
        """Rows that the stream has passed, and that a slower thread is about to ask for."""
        self._waiting_bytes = 0
        self._scratch = Scratch()
        self._offsets: dict[int, array[int]] = {}
        """Where the rows of each unpacked group start in the scratch file, and the last ends."""
        self._unusual: dict[int, _Item] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Rows, (self._tables,)

    def locate(self, number: int) -> tuple[ParquetFile, int]:
        at = bisect_right(self._table_starts, number) - 1
        return self._tables[at], number - self._table_starts[at]

    def read(self, number: int, *, is_in_order: bool) -> bytes | None:
        group = bisect_right(self._starts, number) - 1
        with self._lock:
            if number in self._waiting:
                item = self._take(number)
            elif is_in_order and group not in self._offsets and number >= self._next:
                item = self._streamed(group, number)
            else:
                item = self._unpacked(group, number)
        if isinstance(item, DataError):
            raise DataError(str(item))
        return item

    def _streamed(self, group: int, number: int) -> _Item:
        stream, self._stream = self._stream, None  # One that has raised cannot go on.
        if stream is None or self._starts[group] - self._next > _MOST_WAITING_ROWS:
            groups = range(group, len(self._groups))
            stream = (item for each in groups for item in self._items(each))
            self._next = self._starts[group]
        for row, item in enumerate(islice(stream, number - self._next), self._next):
            self._waiting[row] = item
            self._waiting_bytes += _size(item)
            while (
                self._waiting_bytes > _MOST_WAITING_BYTES or len(self._waiting) > _MOST_WAITING_ROWS
            ):
                self._take(next(iter(self._waiting)))
        item = next(stream)
        self._stream, self._next = stream, number + 1
        return item

    def _take(self, number: int) -> _Item:
        self._waiting_bytes -= _size(self._waiting[number])
        return self._waiting.pop(number)

    def _unpacked(self, group: int, number: int) -> _Item:
        if group not in self._offsets:
            offsets = array("q", [self._scratch.size])
            for each, item in enumerate(self._items(group), self._starts[group]):
                if isinstance(item, bytes):
                    self._scratch.append(item)
                else:
                    self._unusual[each] = item
                offsets.append(self._scratch.size)
            self._offsets[group] = offsets
        if number in self._unusual:
            return self._unusual[number]
        row = number - self._starts[group]
        start, end = self._offsets[group][row : row + 2]
        return self._scratch.read(start, end - start)

    def _items(self, group: int) -> Iterator[_Item]:
        """One for each row, also past damage, so that skipping does not read the group again."""
        table, within = self._groups[group]
        left = table.group_sizes[within]
        fault = DataError("the Parquet file is damaged: a row group ends early; download it again")
        try:
            for item in islice(table.images(within), left):
                left -= 1
                yield item
        except DataError as error:
            fault = error
        yield from repeat(fault, left)


def _size(item: _Item) -> int:
    return len(item) if isinstance(item, bytes) else 0
