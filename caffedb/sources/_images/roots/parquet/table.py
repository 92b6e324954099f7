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
from caffedb._util.extras import require
from caffedb._util.files import file_version, map_file, reading
from caffedb._util.signatures import Kind, refuse_other_kind
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError

_IMAGE_NAMES = ("image", "img")
_LABEL_NAMES = ("label", "labels", "fine_label", "target", "class")
_BYTES_TYPES = ("binary", "large_binary", "binary_view")
_TEXT_TYPES = ("string", "large_string", "string_view")
_BUFFER_BYTES = 1 << 20
_MOST_IMAGES_AT_ONCE = 16
_VALUES_AT_ONCE = 4096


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
                table = cls(name, path, version, sizes, types, _class_names(schema.metadata))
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

    @property
    def usual_labels(self) -> list[str]:
        """The columns that look like labels: by their name, or else by having class names."""
        named = [name for word in _LABEL_NAMES for name in self.types if name.casefold() == word]
        return named[:1] or [name for name in self.types if name in self.class_names]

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


def _class_names(metadata: dict[bytes, bytes] | None) -> dict[str, tuple[str, ...]]:
    if not metadata or b"huggingface" not in metadata:
        return {}
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        features = json.loads(metadata[b"huggingface"]).get("info", {}).get("features") or {}
        return {
            column: tuple(map(str, feature["names"]))
            for column, feature in features.items()
            if isinstance(feature, dict)
            and feature.get("_type") == "ClassLabel"
            and feature.get("names")
        }
    raise _damaged("its list of features, which holds the class names, cannot be read")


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
