"""Read the targets that `export` puts beside the images of a folder, a tar or a Parquet file."""

import io
import json
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from caffedb._files.archive import Archive
from caffedb._files.container import Container
from caffedb._files.parquet import Parquet
from caffedb._format.arrays import Array
from caffedb._labels import webdataset
from caffedb._labels.listing import Listing
from caffedb._labels.table import parse_numbers, parse_table
from caffedb._labels.text import decode_lines
from caffedb._schema import Schema
from caffedb._store.sidecar import schema_from_json, schema_to_json
from caffedb._util.wording import located
from caffedb.errors import DataError

DESCRIPTION_NAME, VECTORS_NAME = "targets.json", "targets.csv"
LIST_NAME, CLASSES_NAME, EXACT_CLASSES_NAME = "list.txt", "classes.txt", "classes.json"
PARQUET_KEY = "caffedb"
_KIND_KEY = "caffedb_targets"


@dataclass(frozen=True)
class TargetMetadata:
    """This metadata describes the targets that `export` wrote."""

    schema: Schema
    dtype: str
    images_have_classes: bool
    is_encoded: bool = False
    """Whether the targets' records held files, as they then do again if the build encodes."""

    @property
    def field(self) -> str:
        """The name of the targets' column, of their tar members and of their folder."""
        return self.schema.target.export_name

    def as_json(self) -> bytes:
        fields = schema_to_json(self.schema)
        fields = {_KIND_KEY: fields.pop("target_kind"), **fields}
        fields |= {"dtype": self.dtype, "images_have_classes": self.images_have_classes}
        fields |= {"is_encoded": True} if self.is_encoded else {}
        return json.dumps(fields, indent=1).encode() + b"\n"


def read_target_metadata(root: Container) -> TargetMetadata | None:
    """Return the metadata of the targets that `export` wrote there, or None if it wrote none."""
    if isinstance(root, Parquet):
        texts = {table.metadata.get(PARQUET_KEY.encode(), b"") for table in root.tables}
    elif isinstance(root, Archive) and (paths := list(root.starting_with(webdataset.TARGETS))):
        texts = set(map(root.read, paths))
    else:
        texts = {root.read(DESCRIPTION_NAME)} if root.has_file(DESCRIPTION_NAME) else set()
    if not any(f'"{_KIND_KEY}"'.encode() in text for text in texts):
        return None
    if len(texts) > 1:
        raise DataError(f"{root.name}: its files have different targets; build each by itself")
    try:
        fields = json.loads(texts.pop())
        schema = schema_from_json(fields | {"target_kind": fields[_KIND_KEY]})
        if not schema.target.has_label_database:
            raise KeyError(fields[_KIND_KEY])
        flags = bool(fields["images_have_classes"]), bool(fields.get("is_encoded"))
        return TargetMetadata(schema, np.dtype(fields["dtype"]).name, *flags)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{root.name}: the description of its targets is damaged ({error}); export it again"
        ) from None


def list_target_files(root: Container, images: list[str], field: str) -> Listing:
    """Return the file of each image's mask or other picture."""
    if isinstance(root, Parquet):
        column = Parquet(root.name, root.files, field)
        return Listing.of(column, (column.paths[root.position_of(path)] for path in images))
    is_folder, files = root.has_file(DESCRIPTION_NAME), []
    for stem, _ in map(posixpath.splitext, images):
        stem = f"{field}s/{posixpath.basename(stem)}" if is_folder else f"{stem}.{field}"
        present = root.images_with_stem(stem) or list(filter(root.has_file, [f"{stem}.npy"]))
        files.append(present[0] if present else f"{stem}.png")
    return Listing.of(root.out_of_order(), files)


def read_target_vectors(images: Listing, exported: TargetMetadata, encoding: str | None) -> Array:
    """Return the vector of each image. Raise if one is missing or has another length."""
    find, schema = _vector_finder(images.root, exported, encoding), exported.schema
    rows, width = [], len(schema.target.columns(schema.names) or ())
    for position, path in enumerate(images.relative_paths()):
        with suppress(KeyError, ValueError, TypeError, EOFError):
            vector = np.array(find(path), np.float64)
            if vector.shape == (width := width or len(vector),):
                rows.append(vector.astype(exported.dtype))
        if len(rows) == position:
            raise DataError(
                f"{images.place(position)}: its vector is missing, or is not a number for each "
                "column; correct it"
            )
    return np.array(rows)


def _vector_finder(
    root: Container, exported: TargetMetadata, encoding: str | None
) -> Callable[[str], object]:
    """Return a function that gives the vector of the image at a path."""
    if isinstance(root, Parquet):
        cells = (cell for table in root.tables for cell in table.values(exported.field))
        return dict(zip(root.paths, cells, strict=True)).__getitem__
    if not root.has_file(DESCRIPTION_NAME):
        return lambda path: np.load(io.BytesIO(root.read(f"{posixpath.splitext(path)[0]}.npy")))
    with located(name := root.place(VECTORS_NAME)):
        content = root.read(VECTORS_NAME)
    # The description has the columns' names, which may look like anything but headings.
    table = parse_table(islice(decode_lines(content, name, encoding), 1, None), name, root.has_file)
    columns = range(1, table.width)
    # With commas it is as it was written, and may hold NaN. A spreadsheet spells numbers anew.
    texts = zip(*map(table.column, columns), strict=True)
    has_gaps = exported.schema.target.may_lack_values
    is_as_written = table.delimiter == "," and not has_gaps
    rows = texts if is_as_written else parse_numbers(table, columns, has_gaps=has_gaps)
    return dict(zip(table.column(0), rows, strict=False)).__getitem__
