"""A WebDataset: one tar file, with `KEY.cls` beside each `KEY.jpg` or `KEY.png`."""

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from caffedb._labels.webdataset import CLASSES_MEMBER, TARGETS_MEMBER
from caffedb._tools.export.images import ImageFiles, as_npy, refuse_colour_floats
from caffedb._tools.export.job import Export
from caffedb._tools.export.targets import Targets, targets_of
from caffedb._util.wording import warn

# The year 2000. A fixed time makes exports repeatable, and GNU tar complains of 0.
_MODIFIED = 946_684_800


def write_tar(job: Export, path: Path) -> list[str]:
    refuse_colour_floats(job)
    files, targets, suffixes = ImageFiles(job), targets_of(job), set()
    members = _members_of(targets) if targets else None
    # A TarFile would keep every member's header in memory.
    with path.open("wb") as archive:
        if job.class_names:
            _add(archive, CLASSES_MEMBER, json.dumps(job.class_names).encode())
        if targets:
            _add(archive, TARGETS_MEMBER, targets.exported.as_json())
        for file in files:
            _add(archive, file.name, file.content)
            _add(archive, f"{file.stem}.cls", b"%d" % file.label)
            if members:
                ending, content = next(members)
                _add(archive, f"{file.stem}.{ending}", content)
            suffixes.add(file.suffix)
        archive.write(bytes(2 * tarfile.BLOCKSIZE))
    if len(suffixes) > 1:
        warn(
            f"{job.out}: the images are of several formats, so ask webdataset for "
            f"'{';'.join(sorted(suffixes))}'; the datasets library needs a .parquet file for these"
        )
    return ["images", job.argument(), "DB", *files.build_options]


def _members_of(targets: Targets) -> Iterator[tuple[str, bytes]]:
    """The ending and the content of each."""
    if targets.files:
        if not targets.files.has_arrays:
            refuse_colour_floats(targets.job)
        field = targets.exported.field
        return ((f"{field}.{file.suffix}", file.content) for file in targets.files)
    return (("npy", as_npy(vector)) for vector in targets.vectors())


def _add(archive: BinaryIO, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(content), _MODIFIED
    archive.writelines([member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE)])
