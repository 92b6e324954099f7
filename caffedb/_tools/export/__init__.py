"""Getting data out. The output's name chooses the format, and each format has a file here."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from caffedb._store.contents import Contents
from caffedb._store.pairing import check_is_in_step
from caffedb._store.view import View
from caffedb._targets import BOXES
from caffedb._tools.export.by_class import write_by_class
from caffedb._tools.export.folder import write_folder
from caffedb._tools.export.job import Export
from caffedb._tools.export.mean import export_mean
from caffedb._tools.export.npz import write_npz
from caffedb._tools.export.parquet import write_parquet
from caffedb._tools.export.tar import write_tar
from caffedb._tools.pictures import PICTURE_FORMATS
from caffedb._tools.select import Labels, selected
from caffedb._util.extras import require
from caffedb._util.files import StrPath
from caffedb._util.options import CHANNEL_ORDERS, Progress, check_choice
from caffedb._util.staging import (
    check_file_target,
    check_folder_target,
    check_spares_inputs,
    real_path,
    staged,
)
from caffedb._util.wording import warn
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, mean_file_in, view_of

_Write = Callable[[Export, Path], list[str]]
"""Makes the file or folder, and returns the arguments of `caffedb build` that read it again."""

_FILE_FORMATS: dict[str, _Write] = {".npz": write_npz, ".tar": write_tar, ".parquet": write_parquet}
_REFUSED = (".csv", ".zip", ".h5", ".mat", ".npy", *PICTURE_FORMATS)
# Such names have always made a folder, which whoever gives one may not expect.
_DOUBTFUL = (".tsv", ".hdf5", ".tfrecord", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".binaryproto")


def export(
    database: Database,
    out: StrPath,
    *,
    targets: Database | None = None,
    by_class: bool = False,
    channel_order: str | None = None,
    overwrite: bool = False,
    label: Labels = (),
    only: StrPath | None = None,
    without: StrPath | None = None,
    progress: Progress | None = None,
) -> int:
    """Write a database in another format, whole or not at all, and return the number of records.

    database: the records. Those of a Reader are written as it gives them. It may also be a mean
        file, which is written as .npy, .binaryproto or a picture, and counts as 1.
    out: its name chooses the format, which is .npz, .tar (WebDataset), .parquet (as Hugging Face
        has it), or else a folder of image files. A folder must be new or empty. Boxes go into a
        folder's annotations.json, in COCO's form, or into Parquet's column `objects`.
    targets: a database of masks or vectors with the same keys, unless the Reader has its own. A
        folder, a .tar and a .parquet file get them beside the images.
    by_class: give the folder a subfolder for each class, which torchvision's ImageFolder reads.
    channel_order: "rgb" or "bgr", for a database that does not record its order.
    overwrite: replace a file that is already there.
    label: export only the records of this class, or of these classes, by name or by number.
    only: export only the records that are named in this database, or in this text file of keys or
        file names.
    without: leave out the records that are named there, in the same way.
    progress: a function that is called with the number of records that are done, and the total.
    """
    count, _ = export_files(
        database,
        Path(out),
        targets=targets,
        by_class=by_class,
        channel_order=channel_order,
        overwrite=overwrite,
        progress=progress,
        label=label,
        only=only,
        without=without,
    )
    return count or 1


def export_files(
    database: Database,
    out: Path,
    *,
    targets: Database | None,
    by_class: bool,
    channel_order: str | None,
    overwrite: bool,
    progress: Progress | None,
    **choice: Any,
) -> tuple[int | None, list[str]]:
    """The count (None for a mean), and the arguments of `caffedb build` that read `out` again."""
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    if mean_file := mean_file_in(database):
        if by_class or targets or any(value not in (None, ()) for value in choice.values()):
            raise UsageError(f"{mean_file} is a mean image, which has no records to choose among")
        export_mean(mean_file, out, channel_order, overwrite)
        return None, []
    write = _format_of(out, by_class)
    view = selected(view_of(database, targets), **choice)
    check_spares_inputs(out, [*view.paths, *view.files])
    is_folder = write not in _FILE_FORMATS.values()
    if is_folder:
        _check_folder(out, view)
    else:
        check_file_target(out, overwrite=overwrite)
    if view.targets is not None and (cause := _why_no_targets(view, write)):
        if targets is not None:
            raise UsageError(f"{cause}, or export each database by itself")
        other = view.targets.name
        warn(f"the targets of {view.name} are not exported: {cause}, or export {other} too")
        view = replace(view, targets=None)
    if view.targets is not None:
        check_is_in_step(view, view.targets)
    if not view:
        raise DataError(f"{view.name}: the database has no records to export")
    job = Export(view, Contents(view), out, channel_order, progress or (lambda *_: None))
    _warn_of_losses(job, keeps_boxes=job.has_boxes and write in (write_folder, write_parquet))
    with staged(out) as new:
        arguments = write(job, new)
        if is_folder:
            check_folder_target(out)
    return len(view), arguments + ["--labels-out", "LABELS_DB"] * (view.targets is not None)


def _format_of(out: Path, by_class: bool) -> _Write:
    suffix = "" if os.path.isdir(out) else out.suffix.lower()
    if suffix in _REFUSED:
        raise UsageError(
            f"{out}: a database cannot be exported as {suffix}; name a folder, or a .npz, .tar "
            "or .parquet file"
        )
    if suffix in _DOUBTFUL:
        warn(f"{out} becomes a folder; the files that export writes are .npz, .tar and .parquet")
    if suffix not in _FILE_FORMATS:
        return write_by_class if by_class else write_folder
    if by_class:
        raise UsageError(f"{out}: --by-class (by_class=) makes a folder, not a {suffix} file")
    if suffix == ".parquet":
        require("pyarrow.parquet")  # Say so before the records are scanned.
    return _FILE_FORMATS[suffix]


def _why_no_targets(view: View, write: _Write) -> str | None:
    if view.joined.kind is BOXES:
        return "an export holds either boxes or targets; leave out the targets"
    if write in (write_npz, write_by_class):
        what = "a .npz file" if write is write_npz else "a folder by class"
        return f"{what} holds no targets; export to a .parquet or .tar file or a plain folder"
    return None


def _check_folder(out: Path, view: View) -> None:
    if out.name.startswith("part-") and real_path(out).parent in map(real_path, view.paths):
        raise UsageError(f"{out} would pass for a shard of {view.name}; choose another name")
    check_folder_target(out)


def _warn_of_losses(job: Export, *, keeps_boxes: bool) -> None:
    view = job.view
    view.warn_of_unpadded_keys()
    if (kind := view.joined.kind).has_own_database:
        warn(
            f"{view.name} holds {kind.plural}, which are exported as images with labels; nothing "
            "there says what they are, or what their names stand for, unless it is given as "
            "--targets beside its images"
        )
    if job.contents.boxes is not None and not keeps_boxes:
        warn(
            f"{view.name} is SSD's, and only its images are exported: the boxes are dropped; "
            "a .parquet file keeps them, and so does a folder without --by-class"
        )
