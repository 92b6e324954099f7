"""A WebDataset: one tar file, with `KEY.cls` beside each `KEY.jpg` or `KEY.png`."""

import json
import tarfile
from pathlib import Path
from typing import BinaryIO

from caffedb._tools.export.images import ImageFiles, refuse_colour_floats
from caffedb._tools.export.job import Export
from caffedb._util.wording import warn

# The webdataset and datasets libraries both skip a name of this form.
_CLASSES_MEMBER = "__classes__"
# The year 2000. A fixed time makes exports repeatable, and GNU tar complains of 0.
_MODIFIED = 946_684_800


def write_tar(job: Export, path: Path) -> list[str]:
    refuse_colour_floats(job)
    files, suffixes = ImageFiles(job), set()
    # A TarFile would keep every member's header in memory.
    with path.open("wb") as archive:
        if job.view.class_names:
            _add(archive, _CLASSES_MEMBER, json.dumps(job.view.class_names).encode())
        for file in files:
            _add(archive, file.name, file.content)
            _add(archive, f"{file.stem}.cls", b"%d" % file.label)
            suffixes.add(file.suffix)
        archive.write(bytes(2 * tarfile.BLOCKSIZE))
    if len(suffixes) > 1:
        warn(
            f"{job.out}: the images are of several formats, so ask webdataset for "
            f"'{';'.join(sorted(suffixes))}'; the datasets library needs a .parquet file for these"
        )
    return ["images", job.argument(), "DB", *files.build_options]


def _add(archive: BinaryIO, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(content), _MODIFIED
    archive.writelines([member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE)])
