"""Read Parquet files that hold each image as bytes and a path, as Hugging Face's do."""

import json
import os
import sys
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import lru_cache, partial
from itertools import accumulate, chain, islice, repeat
from pathlib import Path
from typing import Any

from caffedb._files.container import Folder, IndexedContainer, check_size, row_names
from caffedb._files.streams import ScratchFile
from caffedb._format.signatures import Kind, map_file, refuse_other_kind
from caffedb._schema.classes import Names
from caffedb._util.files import file_version, reading
from caffedb._util.imports import require
from caffedb._util.wording import located, option, printable, quoted, some_of
from caffedb.errors import DataError

_Item = bytes | DataError | None
"""An image file, the reason why it cannot be read, or null."""

_IMAGE_NAMES = ("image", "img")
_BYTES_TYPES = ("binary", "large_binary", "binary_view")
_TEXT_TYPES = ("string", "large_string", "string_view")
_BUFFER_BYTES = 1 << 20
_MOST_IMAGES_AT_ONCE = 16
_VALUES_AT_ONCE = 4096
_MOST_WAITING_BYTES = 32 << 20
_MOST_ROWS_TO_PASS = 4096


def is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".parq", ".pq"))


class Parquet(IndexedContainer):
    """This container holds the images in the rows of `files`, one file after another."""

    _is_read_in_order = True

    def __init__(self, name: str, files: Sequence[str], column: str | None) -> None:
        """Open the files. `column` has the images, or else texts that name them."""
        self.tables = [ParquetFile(file) for file in files]
        self._written_paths: list[str | None] = []
        """The paths as they are written. A row without bytes stands for the file there."""
        names: list[str | None] = []
        for table in self.tables:
            has_names = table.types.get(column or "") in _TEXT_TYPES
            table.find_images([column] if column and not has_names else list(table.types))
            self._written_paths += (paths := table.image_paths())
            names += table.values(column) if column and has_names else paths
        self._starts = list(accumulate((table.count for table in self.tables), initial=0))
        self._images = _ImageReader(self.tables)
        super().__init__(name, files, row_names(names))

    def _locate(self, number: int) -> tuple["ParquetFile", int]:
        index = bisect_right(self._starts, number) - 1
        return self.tables[index], number - self._starts[index]

    def _external_file(self, number: int) -> tuple[Folder, str]:
        """Return the folder and the path of the file that a row without bytes stands for."""
        folder = Folder(os.path.dirname(self._locate(number)[0].path))
        return folder, self._written_paths[number] or ""

    def out_of_order(self) -> "Parquet":
        container = copy(self)
        container._is_read_in_order = False
        return container

    def read(self, path: str) -> bytes:
        number = self.position_of(path)
        item = self._images.get(number, is_in_order=self._is_read_in_order)
        if isinstance(item, DataError):
            raise DataError(str(item))
        if item is not None:
            check_size(len(item))
            return item
        folder, path = self._external_file(number)
        if not path or "\0" in path:
            raise DataError("the image is null")
        with located(f"it has no bytes, only the path {quoted(folder.location(path))}"):
            return folder.read(path)

    def version(self, path: str) -> object:
        if (number := self.find(path)) is None:
            return None
        folder, file = self._external_file(number)
        return super().version(path), folder.version(file) if folder.has_file(file) else None

    def required_files(self, paths: Iterable[str]) -> dict[str, object]:
        files = super().required_files(paths)
        if self.paths:
            folder, path = self._external_file(0)
            files |= folder.required_files([path])
        return files

    def place(self, path: str) -> str:
        if (number := self.find(path)) is None:
            return super().place(path)
        table, row = self._locate(number)
        named = "" if path == f"row-{number}" else f" ({printable(path)})"
        return f"{table.name}, row {row}{named}"


class ParquetFile:
    """This reader knows one file's columns and row groups, and opens it for each read."""

    image_column = ""

    def __init__(self, name: str) -> None:
        content = map_file(Path(name))
        self.name, self.path = printable(name), os.path.abspath(name)
        self._version = file_version(name)
        with located(name):
            if content[:4] == b"PARE":
                raise DataError("the Parquet file is encrypted; save it again without that")
            if content[:4] != b"PAR1":
                refuse_other_kind(content, "a Parquet file", Kind.PARQUET)
            with _opened(self.path, self._version) as file:
                schema, footer = file.schema_arrow, file.metadata
                self.types = {field.name: str(field.type) for field in schema}
                self._fields = {field.name: _image_fields(field.type) for field in schema}
                groups = map(footer.row_group, range(footer.num_row_groups))
                self.count, self.group_sizes = footer.num_rows, [group.num_rows for group in groups]
            if len(self.types) < len(schema):
                raise DataError("two of its columns have one name; rename one")
            if sum(self.group_sizes) != self.count or min(self.group_sizes, default=0) < 0:
                raise _damaged("its row groups do not add up")
            self.metadata: dict[bytes, bytes] = schema.metadata or {}
            self.class_names = _class_names(self.metadata)
            """The names for each column that has a class, or a list of classes, in each row."""
        has_objects = "struct" in self.types.get("objects", "")
        self.object_names = self.class_names.pop("objects", ()) if has_objects else ()
        """The names of the categories in a detection dataset."""

    def find_images(self, among: Sequence[str]) -> None:
        columns = [name for name in among if self._fields.get(name)]
        columns = columns or [name for name in among if self.types.get(name) in _BYTES_TYPES]
        columns = [name for name in columns if name.casefold() in _IMAGE_NAMES] or columns
        shown = some_of([quoted(name) for name in columns or among], 20)
        if len(columns) > 1:
            raise DataError(
                f"{self.name}: {shown} could each hold the images; choose one with "
                f"{option('path_column')}"
            )
        if not columns:
            raise DataError(
                f"{self.name}: of the columns {shown}, none holds image files; pack arrays with "
                "caffedb.sources.dataset, and save any other table as a CSV file"
            )
        self.image_column = columns[0]

    def values(self, column: str, field: str | None = None) -> list[Any]:
        """Return a value for each row. With `field`, the rest of the column is not read."""
        with located(self.name), _opened(self.path, self._version) as file:
            values = list(_values(file, column, field, _VALUES_AT_ONCE))
            if len(values) != self.count:
                raise _damaged(f"the column {quoted(column)} does not have a value for each row")
        return values

    def image_paths(self) -> list[str | None]:
        has_paths = "path" in self._fields[self.image_column]
        return self.values(self.image_column, "path") if has_paths else [None] * self.count

    def images(self, group: int) -> Iterator[_Item]:
        """Yield the images of a row group, reading a page at a time.

        Each row past any damage yields the error, so that skipping does not read the group again.
        """
        left, fault = self.group_sizes[group], _damaged("a row group ends early")
        field = "bytes" if self._fields[self.image_column] else None
        try:
            with _opened(self.path, self._version) as file:
                # Asking for the column's size aborts the process if that entry is damaged.
                usual_size = file.metadata.row_group(group).total_byte_size // max(1, left)
                check_size(usual_size)
                size = min(_MOST_IMAGES_AT_ONCE, 1 + _BUFFER_BYTES // max(1, usual_size))
                for item in islice(_values(file, self.image_column, field, size, [group]), left):
                    left -= 1
                    yield item
        except DataError as error:
            fault = error
        yield from repeat(fault, left)


def _values(
    file: Any, column: str, field: str | None, size: int, groups: list[int] | None = None
) -> Iterator[Any]:
    path = column if field is None else f"{column}.{field}"
    for batch in file.iter_batches(size, groups, [path], use_threads=False):
        if column not in batch.schema.names:
            raise _damaged(f"the column {quoted(column)} is not where it should be")
        values = batch.column(column)
        yield from (values if field is None else values.flatten()[0]).to_pylist()


def _image_fields(kind: Any) -> tuple[str, ...]:
    """Return the fields of a type if it is Hugging Face's struct for an image, and else none."""
    if not require("pyarrow").types.is_struct(kind):
        return ()
    types = {field.name: str(field.type) for field in kind}
    if types.get("bytes") not in (*_BYTES_TYPES, "null"):
        return ()
    return ("bytes", "path") if types.get("path") in _TEXT_TYPES else ("bytes",)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, Names]:
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        described = json.loads(metadata.get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features") or {}
        pairs = [(name, _names_in(spec, name == "objects")) for name, spec in features.items()]
        return {column: names for column, names in pairs if names}
    raise _damaged("its list of features, which holds the class names, cannot be read")


def _names_in(feature: Any, has_objects: bool) -> Names:
    """Return the names of a ClassLabel, which may be a list's item or the objects' category."""
    if isinstance(feature, list) and feature:
        return _names_in(feature[0], has_objects)
    if not isinstance(feature, dict):
        return ()
    if feature.get("_type") == "ClassLabel":
        return tuple(map(str, feature.get("names") or ()))
    category = has_objects and (feature.get("category") or feature.get("categories"))
    return _names_in(category or feature.get("feature"), has_objects)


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
    """Return a file's footer. It is cached, because it is needed for every row group."""
    with open(path, "rb") as file:
        return require("pyarrow.parquet").read_metadata(file)


def _damaged(finding: str) -> DataError:
    return DataError(f"the Parquet file is cut short or damaged ({finding}); download it again")


class _ImageReader:
    """This reader streams the rows that are wanted in order.

    For any other row, it unpacks the row group once to a scratch file. So no group is read more
    than twice, and memory does not grow with it.
    """

    def __init__(self, tables: Sequence[ParquetFile]) -> None:
        self._tables, self._scratch = tables, ScratchFile()
        self._groups = [partial(t.images, i) for t in tables for i in range(len(t.group_sizes))]
        """A function for each row group that yields its images."""
        self._starts = list(accumulate((size for t in tables for size in t.group_sizes), initial=0))
        self._stream: Iterator[_Item] | None = None
        self._next = self._waiting_bytes = 0
        self._waiting = OrderedDict[int, _Item]()
        """Rows that the stream has passed, and that a slower thread is about to ask for."""
        self._unpacked: dict[int, list[range | DataError | None]] = {}
        """Where each row of a group lies in the scratch file."""

    def __reduce__(self) -> tuple[object, ...]:
        return _ImageReader, (self._tables,)

    def get(self, number: int, *, is_in_order: bool) -> _Item:
        group = bisect_right(self._starts, number) - 1
        with self._scratch.lock:
            if number in self._waiting:
                return self._take(number)
            if is_in_order and group not in self._unpacked and number >= self._next:
                return self._stream_to(group, number)
            if group not in self._unpacked:
                self._unpacked[group] = list(map(self._spill, self._groups[group]()))
        span = self._unpacked[group][number - self._starts[group]]
        return self._scratch.read(span.start, len(span)) if isinstance(span, range) else span

    def _spill(self, item: _Item) -> range | DataError | None:
        if not isinstance(item, bytes):
            return item
        self._scratch.append(item)
        return range(self._scratch.size - len(item), self._scratch.size)

    def _stream_to(self, group: int, number: int) -> _Item:
        stream, self._stream = self._stream, None  # One that has raised cannot go on.
        if stream is None or self._starts[group] - self._next > _MOST_ROWS_TO_PASS:
            stream = chain.from_iterable(images() for images in self._groups[group:])
            self._next = self._starts[group]
        for row, item in enumerate(islice(stream, number - self._next), self._next):
            self._waiting[row] = item
            self._waiting_bytes += sys.getsizeof(item)
            while self._waiting_bytes > _MOST_WAITING_BYTES:
                self._take(next(iter(self._waiting)))
        item = next(stream)
        self._stream, self._next = stream, number + 1
        return item

    def _take(self, number: int) -> _Item:
        self._waiting_bytes -= sys.getsizeof(self._waiting[number])
        return self._waiting.pop(number)
