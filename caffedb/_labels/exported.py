"""The targets that `export` puts beside the images of a folder, a WebDataset or a Parquet file."""

import csv
import io
import json
import posixpath
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

import numpy as np

from caffedb._containers.archive import Archive
from caffedb._containers.base import Container, File
from caffedb._containers.parquet import Parquet
from caffedb._format.arrays import Array
from caffedb._labels import webdataset
from caffedb._labels.finding import images_with_stem
from caffedb._labels.listing import Exported, Listing
from caffedb._store.sidecar import fields_of, schema_in
from caffedb._util.wording import command, located
from caffedb.errors import DataError, UsageError

DESCRIPTION_NAME, VECTORS_NAME = "targets.json", "targets.csv"
LIST_NAME, CLASSES_NAME, EXACT_CLASSES_NAME = "list.txt", "classes.txt", "classes.json"
PARQUET_KEY = "caffedb"
_MARK = "caffedb_targets"


def description(exported: Exported) -> bytes:
    fields = fields_of(exported.schema)
    fields = {
        _MARK: fields.pop("target_kind"),
        **fields,
        "dtype": exported.dtype,
        "images_have_classes": exported.images_have_classes,
    }
    return json.dumps(fields, indent=1).encode() + b"\n"


def exported_in(root: Container) -> Exported | None:
    """None unless `export` has described some targets there."""
    if isinstance(root, Parquet):
        texts = {table.metadata.get(PARQUET_KEY.encode(), b"") for table in root.tables}
    elif isinstance(root, Archive) and (paths := list(root.starting_with(webdataset.TARGETS))):
        texts = set(map(root.read, paths))
    else:
        texts = {root.read(DESCRIPTION_NAME)} if root.has_file(DESCRIPTION_NAME) else set()
    if not any(f'"{_MARK}"'.encode() in text for text in texts):
        return None
    if len(texts) > 1:
        raise DataError(f"{root.name}: its files have different targets; build each by itself")
    try:
        fields = json.loads(texts.pop())
        schema = schema_in(fields | {"target_kind": fields[_MARK]})
        if not schema.target.has_own_database:
            raise KeyError(fields[_MARK])
        return Exported(schema, np.dtype(fields["dtype"]).name, bool(fields["images_have_classes"]))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{root.name}: the description of its targets is damaged ({error}); export it again"
        ) from None


def check_has_no_list(root: Container) -> None:
    """Without the list of an exported folder, `images` and `masks` would pass for classes."""
    if root.has_file(DESCRIPTION_NAME):
        options = ["--list", root.place(LIST_NAME)]
        names = [own for own in (EXACT_CLASSES_NAME, CLASSES_NAME) if root.has_file(own)]
        options += ["--classes", root.place(names[0])] if names else []
        raise UsageError(f"{root.name} is an exported pair; build it with {command(*options)}")


def vectors_in(listing: Listing, exported: Exported) -> Array:
    vector_of, rows = _vector_finder(listing.root, exported), []
    for position, path in enumerate(listing.relative_paths()):
        with located(listing.place(position)):
            rows.append(vector_of(path))
    if len({len(row) for row in rows}) > 1:
        raise DataError(f"{listing.root.name}: its vectors differ in length; export it again")
    return np.array(rows, exported.dtype)


def files_of(listing: Listing, exported: Exported) -> Listing:
    root, paths = listing.root, listing.relative_paths()
    if isinstance(root, Parquet):
        column = Parquet(root.name, root.files, exported.field)
        return Listing.of(column, (column.paths[root.existing(path)] for path in paths))
    stems = (_stem_of_target(root, path, exported) for path in paths)
    files = ((images_with_stem(root, stem) or [f"{stem}.png"])[0] for stem in stems)
    return Listing.of(root.out_of_order(), files)


def _stem_of_target(root: Container, image: str, exported: Exported) -> str:
    stem = posixpath.splitext(image)[0]
    if root.has_file(DESCRIPTION_NAME):
        return f"{exported.field}s/{PurePosixPath(stem).name}"
    return f"{stem}.{exported.field}"


def _vector_finder(root: Container, exported: Exported) -> Callable[[str], Array]:
    if isinstance(root, Parquet):
        cells = (cell for table in root.tables for cell in table.values(exported.field))
        find = dict(zip(root.paths, cells, strict=True)).__getitem__
    elif root.has_file(DESCRIPTION_NAME):
        find = {row[0]: row[1:] for row in _rows(File(root, VECTORS_NAME)) if row}.__getitem__
    else:

        def find(path: str) -> object:
            return np.load(io.BytesIO(root.read(f"{posixpath.splitext(path)[0]}.npy")))

    def vector_of(path: str) -> Array:
        try:
            vector = np.array(find(path), np.float64)
            if vector.ndim == 1 and len(vector) == len(exported.schema.names or vector):
                return vector.astype(exported.dtype)
        except (KeyError, ValueError, TypeError, EOFError):
            pass
        raise DataError("its vector is missing, or is not a number for each column; correct it")

    return vector_of


def _rows(file: File) -> Iterator[list[str]]:
    with located(file.path), io.TextIOWrapper(file.stream(), "utf-8-sig", "replace") as text:
        try:
            yield from csv.reader(text)
        except csv.Error as error:
            raise DataError(f"it cannot be read as CSV ({error})") from None
