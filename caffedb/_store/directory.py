"""What a database's directory holds, and so what may be replaced."""

import os
import re
from pathlib import Path

from caffedb._files import writing
from caffedb._messages import printable, some_of
from caffedb._staging import STAGING_SUFFIX, already_exists, real_path
from caffedb._store.sidecar import SIDECAR_NAME
from caffedb.errors import ExistsError

DATA_NAME = "data.mdb"

_OWN_FILE = re.compile(r"data\.mdb|lock\.mdb|caffedb\.json")
_USUAL_MEAN = "mean.binaryproto"


def is_database_file(name: str) -> bool:
    return bool(_OWN_FILE.fullmatch(name))


def database_files(directory: Path) -> list[Path]:
    """The files that make up the database, present or not. A mean is not among them."""
    return [directory / name for name in (DATA_NAME, "lock.mdb", SIDECAR_NAME)]


def check_database_target(target: Path, *, overwrite: bool, mean_name: str | None = None) -> None:
    """Raise unless a new database may take the place of what is at `target`."""
    with writing(target):
        if not target.exists():
            return
        if not target.is_dir():
            raise ExistsError(f"{target} already exists and is not a folder; choose another name")
        strangers = _strangers(target, {_USUAL_MEAN, mean_name})
        if strangers:
            raise ExistsError(
                f"{target} already exists and holds {some_of(strangers, 3)}, which is no part of "
                "a database, so not even --overwrite replaces it; choose another name"
            )
        if not overwrite and any(target.iterdir()):
            raise ExistsError(already_exists(target))
        place = real_path(target)
        if os.path.ismount(place) or place == Path.cwd():
            raise ExistsError(
                f"{target} is a mount point or the current folder, which a finished database "
                "cannot be moved onto; name a folder inside it"
            )


def _strangers(directory: Path, means: set[str | None]) -> list[str]:
    return [
        printable(entry.name)
        for entry in sorted(directory.iterdir())
        if not entry.name.endswith(STAGING_SUFFIX)
        and (entry.is_dir() or not (is_database_file(entry.name) or entry.name in means))
    ]
