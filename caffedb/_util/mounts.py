"""Finding out, before the work, whether the system will let it be moved into place."""

import errno
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_IMMOVABLE = (errno.EBUSY, errno.EXDEV, errno.EPERM, errno.EACCES)


def is_mount_point(place: Path) -> bool:
    """Unlike `os.path.ismount`, this sees Linux's bind mounts, of files too."""
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), os.fsencode(place))
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        if any(line.split(b" ")[4] == escaped for line in mounts):
            return place.exists()
    return os.path.ismount(place)


def try_renaming(place: Path, scratch: Path) -> None:
    """Raise what moving folders from `scratch` to `place`, and back, would raise."""
    first, second = scratch / "first", scratch / "second"
    first.mkdir(parents=True)
    (first / "content").touch()
    first.rename(second)
    if sys.platform == "win32" or not place.is_dir():
        return
    # A folder cannot replace one that has content, but the system first checks that it can move
    # at all. One from a lower layer of a container's image cannot.
    try:
        place.rename(second)
    except OSError as error:
        if error.errno in _IMMOVABLE:
            raise
    else:
        second.rename(place)
