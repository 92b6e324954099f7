"""Finding the LMDB files behind a path."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from caffedb._files import reading, visible_files
from caffedb._messages import quoted, some_of
from caffedb._rows import Layout
from caffedb._store.directory import DATA_NAME
from caffedb._store.lmdb_pages import LMDB_MAGIC
from caffedb._store.lmdb_reader import LmdbFile
from caffedb._store.sidecar import SIDECAR_NAME, Sidecar, read_sidecar
from caffedb.datum import layout_of, parse_datum
from caffedb.errors import DataError, NotFoundError
from caffedb.proto.datum_pb2 import Datum


@dataclass(frozen=True)
class Part:
    """One plain Caffe database."""

    path: Path
    file: LmdbFile
    sidecar: Sidecar | None
    sidecar_fault: str | None
    """Why the sidecar that is there cannot be used."""

    @property
    def size(self) -> int:
        """In bytes, on disk."""
        return self.file.stamp[0]

    def place(self, position: int) -> str:
        return f"{self.path}, key {quoted(self.file.key(position))}"

    def datum(self, position: int) -> Datum:
        value = self.file.value(position)
        try:
            return parse_datum(value)
        except DataError as error:
            raise DataError(f"{self.place(position)}: {error}") from None

    @cached_property
    def first(self) -> Datum | None:
        """The first record, if it is sound. Its fault is reported when it is read."""
        try:
            return self.datum(0) if self.file.count else None
        except DataError:
            return None

    @cached_property
    def layout(self) -> Layout | None:
        """The layout that the records are expected to share."""
        return None if self.first is None else layout_of(self.first)


def is_database(path: Path) -> bool:
    """Whether `path` should be opened as a database rather than as a mean file."""
    with reading(path):
        if not path.is_file() or path.suffix == ".mdb":
            return True
        with path.open("rb") as file:
            return LMDB_MAGIC in file.read(32)


def open_parts(path: Path) -> list[Part]:
    with reading(path):
        path.stat()
        if not path.is_dir():
            return [_open_part(path, path, path.parent if path.name == DATA_NAME else None)]
        if (path / DATA_NAME).exists():
            return [_open_part(path, path / DATA_NAME, path)]
        nearby = [file.parent for file in visible_files(path, 1) if file.name == DATA_NAME]
    hint = f"did you mean {some_of(nearby, 3, ' or ')}?" if nearby else "`caffedb build` makes one"
    raise NotFoundError(f"{path}: this folder is not a database, as it has no {DATA_NAME}; {hint}")


def _open_part(path: Path, data: Path, directory: Path | None) -> Part:
    file = LmdbFile(data)
    try:
        sidecar = None if directory is None else read_sidecar(directory)
    except DataError as error:
        return Part(path, file, None, str(error))
    if sidecar is not None and sidecar.count != file.count:
        fault = (
            f"{path}: {SIDECAR_NAME} counts {sidecar.count:,} records, "
            f"but the database has {file.count:,}"
        )
        return Part(path, file, None, fault)
    return Part(path, file, sidecar, None)
