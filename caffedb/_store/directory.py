"""Tell what a database's directory holds, and so whether it may be replaced."""

import os
import re
from pathlib import Path

from caffedb._store.lmdb.pages import LMDB_MAGIC
from caffedb._store.lmdb.writer import DATA_NAME
from caffedb._util.files import reading, writing
from caffedb._util.staging import STAGING_SUFFIX, already_exists, check_movable
from caffedb._util.wording import option, printable, some_of
from caffedb.errors import ExistsError

SIDECAR_NAME = "caffedb.json"
MANIFEST_NAME = "MANIFEST-1"
"""The file of the records' checksums. LevelDB has such names too, so every release takes it for a
part of the database, and can still replace that or append to it."""
USUAL_MEAN = "mean.binaryproto"
LEVELDB_FILE = re.compile(r"CURRENT|LOCK|LOG|LOG\.old|MANIFEST-\d+|\d{6,}\.(log|ldb|sst|dbtmp)")
_LMDB_FILES = (DATA_NAME, "lock.mdb")


def is_database_file(name: str) -> bool:
    return name in (*_LMDB_FILES, SIDECAR_NAME) or bool(LEVELDB_FILE.fullmatch(name))


def holds_lmdb(directory: Path) -> bool:
    return os.path.exists(directory / DATA_NAME)


def holds_leveldb(directory: Path) -> bool:
    return os.path.isfile(directory / "CURRENT") and any(directory.glob("MANIFEST-*"))


def shard_name(number: int) -> str:
    return f"part-{number:05d}"


def shards_in(directory: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, directory.glob("part-" + "[0-9]" * 5)))


def holds_plain_database(directory: Path) -> bool:
    return holds_lmdb(directory) or holds_leveldb(directory)


def holds_database(directory: Path) -> bool:
    return holds_plain_database(directory) or any(map(holds_plain_database, shards_in(directory)))


def database_files(directory: Path) -> list[Path]:
    """Return the files that make up a database, or would. A mean is not among them."""
    names = {*_LMDB_FILES, SIDECAR_NAME, *filter(is_database_file, os.listdir(directory))}
    return [directory / name for name in sorted(names, key=str.lower)]


def input_files(path: Path) -> list[Path]:
    """Return the paths that no output may replace, where a job reads this file or database."""
    with reading(path):
        folders = (shards_in(path) or [path]) if path.is_dir() else []
        return [path, *(file for folder in folders for file in database_files(folder))]


def check_database_target(target: Path, *, overwrite: bool, mean_name: str | None = None) -> None:
    """Raise unless a new database may take the place of what is at `target`."""
    with writing(target):
        if not target.exists():
            return
        if not target.is_dir():
            raise ExistsError(f"{target} already exists and is not a folder; choose another name")
        if foreign := _foreign_entries(target, {USUAL_MEAN, mean_name}):
            raise ExistsError(
                f"{target} already exists and holds {some_of(foreign, 3)}, which is no part of a "
                f"database, so not even {option('overwrite', True)} replaces it; "
                "choose another name"
            )
        if not overwrite and any(target.iterdir()):
            raise ExistsError(already_exists(target))
        check_movable(target)


def _foreign_entries(directory: Path, means: set[str | None]) -> list[str]:
    # A name such as LOG, or a lone mean, is a database's own only beside a database.
    is_database, shards = holds_database(directory), set(shards_in(directory))

    def belongs(entry: Path) -> bool:
        if entry.is_dir():
            if entry in shards and not entry.is_symlink():
                return not _foreign_entries(entry, means)
            return entry.name.endswith(STAGING_SUFFIX)
        if is_database:
            return is_database_file(entry.name) or entry.name in means
        return entry.name in (*_LMDB_FILES, SIDECAR_NAME, MANIFEST_NAME)

    return [printable(entry.name) for entry in sorted(directory.iterdir()) if not belongs(entry)]


def is_database(path: Path) -> bool:
    """Return whether `path` should be opened as a database rather than as a mean file."""
    with reading(path):
        if not path.is_file() or path.suffix == ".mdb":
            return True
        with path.open("rb") as file:
            return LMDB_MAGIC in file.read(32)
