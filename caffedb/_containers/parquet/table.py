"""One Parquet file: its columns, and their values."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._format.signatures import Kind, refuse_other_kind
from caffedb._util.extras import require
from caffedb._util.files import file_version, map_file, reading
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError

_Names = dict[str, tuple[str, ...]]

_IMAGE_NAMES = ("image", "img")
_BYTES_TYPES = ("binary", "large_binary", "binary_view")
_TEXT_TYPES = ("string", "large_string", "string_view")
_LIST_FEATURES = ("List", "Sequence", "LargeList")
_BUFFER_BYTES = 1 << 20
_MOST_IMAGES_AT_ONCE = 16
_VALUES_AT_ONCE = 4096
_LEAST_PIXELS = 16


class PixelColumnsError(DataError):
    """The table seems to have a column for each pixel."""


@dataclass(frozen=True)
class Table:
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
    def open(cls, name: str, chosen: str | int | None) -> "Table":
        """`chosen` is the column of images, or one of texts that name them."""
        content, path, version = map_file(Path(name)), os.path.abspath(name), file_version(name)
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

    def _with_images(self, schema: Any, chosen: str | int | None) -> "Table":
        fields = {field.name: _image_fields(field.type) for field in schema}
        found = [name for name in fields if fields[name]]
        found = found or [name for name in fields if self.types[name] in _BYTES_TYPES]
        column = None if chosen is None else self.column(chosen, "--path-column")
        names = column if column and self.types[column] in _TEXT_TYPES else None
        if column and not names:
            found = [column] if fields[column] or self.types[column] in _BYTES_TYPES else []
        found = [name for name in found if name.casefold() in _IMAGE_NAMES] or found
        if len(found) > 1:
            raise DataError(
                f"{some_of([quoted(name) for name in found])} could each hold the images; "
                "choose one with --path-column"
            )
        numeric = sum(bool(re.match("u?int|float|double", kind)) for kind in self.types.values())
        if not found and not column and numeric >= _LEAST_PIXELS:
            raise PixelColumnsError(
                f"this Parquet file has {numeric:,} columns of numbers, and none holds image "
                "files; if they are pixels and a label, run `pyarrow.csv.write_csv(pyarrow.parquet."
                f"read_table({self.name!r}), 'pixels.csv')`, and then `caffedb build mnist "
                "pixels.csv DB`"
            )
        if not found:
            finding = f"{quoted(column)} does not hold" if column and not names else "none holds"
            raise DataError(
                f"of {self.shown_columns}, {finding} image files; pack arrays with "
                "caffedb.sources.dataset, and a table of paths as a CSV file with --list"
            )
        return replace(
            self, image_column=found[0], image_fields=fields[found[0]], name_column=names
        )

    @property
    def shown_columns(self) -> str:
        return f"the columns {some_of([quoted(name) for name in self.types], 20)}"

    def column(self, chosen: str | int, option: str) -> str:
        """By its name, or by a number from 1."""
        names, text = list(self.types), str(chosen)
        if isinstance(chosen, str):
            for spell in (str, str.casefold):
                if len(same := [name for name in names if spell(name) == spell(text)]) == 1:
                    return same[0]
        if re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= len(names):
            return names[int(text) - 1]
        raise DataError(f"{option} {quoted(text)} is not among {self.shown_columns}")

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
        category = fields.get("category") if isinstance(fields, dict) else None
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
        column: tuple(map(str, own["names"]))
        for column, own in features.items()
        if isinstance(own, dict) and own.get("_type") == "ClassLabel" and own.get("names")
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
