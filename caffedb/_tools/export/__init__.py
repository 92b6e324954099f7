"""Getting data out. The output's name chooses the format, and each format has a file here."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.pairs import check_can_be_written, only_repeat_labels
from caffedb._store.scan import Contents
from caffedb._tools.export.by_class import write_by_class
from caffedb._tools.export.folder import write_folder
from caffedb._tools.export.job import Export
from caffedb._tools.export.mean import export_mean
from caffedb._tools.export.npz import write_npz
from caffedb._tools.export.parquet import write_parquet
from caffedb._tools.export.tar import write_tar
from caffedb._tools.pictures import PICTURE_FORMATS
from caffedb._tools.select import Labels, files_of, selected
from caffedb._util.checks import CHANNEL_ORDERS, Progress, check_choice
from caffedb._util.extras import require
from caffedb._util.files import StrPath
from caffedb._util.staging import (
    check_file_target,
    check_folder_target,
    check_spares_inputs,
    real_path,
    staged,
)
from caffedb._util.wording import option, warn
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, mean_file_in, whole_dataset_of

_Write = Callable[[Export, Path], list[str]]
"""Makes the file or folder, and returns the arguments of `caffedb build` that read it again."""

_FILE_FORMATS: dict[str, _Write] = {".npz": write_npz, ".tar": write_tar, ".parquet": write_parquet}
_REFUSED = (
    *(".csv", ".tsv", ".zip", ".h5", ".hdf5", ".mat", ".npy", ".tfrecord", ".binaryproto"),
    *(".gz", ".tgz", ".bz2", ".xz", ".7z", *PICTURE_FORMATS),
)
"""Whoever gives such a name does not expect a folder."""


def export(
    database: Database,
    out: StrPath,
    *,
    targets: Database | None = None,
    no_targets: bool = False,
    by_class: bool = False,
    stored_order: str | None = None,
    channel_order: str | None = None,
    overwrite: bool = False,
    label: Labels = (),
    only: StrPath | None = None,
    without: StrPath | None = None,
    list_encoding: str | None = None,
    progress: Progress | None = None,
) -> int:
    """Write a database in another format, whole or not at all, and return the number of records.

    database: the records. Those of a Reader are written as it gives them. It may also be a mean
        file, which is written as .npy, .binaryproto or a picture, and counts as 1.
    out: its name chooses the format, which is .npz, .tar (WebDataset), .parquet (as Hugging Face
        has it), or else a folder of image files. A folder must be new or empty. Boxes go into a
        folder's annotations.json, in COCO's form, or into Parquet's column `objects`.
    targets: a database of masks or vectors with the same keys, unless the Reader has its own or
        the images were built with theirs. A folder, a .tar and a .parquet file get them beside the
        images.
    no_targets: export only the images and their labels, without their targets or boxes.
    by_class: give the folder a subfolder for each class, which torchvision's ImageFolder reads.
    stored_order, channel_order: "rgb" or "bgr", for a database or a mean that does not record the
        order of its colours. Either keyword says it.
    overwrite: replace a file that is already there.
    label: export only the records of this class, or of these classes, by name or by number.
    only: export only the records that are named in this database, or in this text file of keys or
        file names.
    without: leave out the records that are named there, in the same way.
    list_encoding: the encoding of those text files, if it is not Unicode.
    progress: a function that is called with the number of records that are done, and the total.
    """
    if stored_order and channel_order not in (None, stored_order):
        raise UsageError(
            "export converts no colours; for that, give it a Reader with channel_order"
        )
    count, _ = export_files(
        database,
        Path(out),
        targets=targets,
        no_targets=no_targets,
        by_class=by_class,
        stored_order=stored_order or channel_order,
        overwrite=overwrite,
        progress=progress,
        label=label,
        only=only,
        without=without,
        list_encoding=list_encoding,
    )
    return count or 1


def export_files(
    database: Database,
    out: Path,
    *,
    targets: Database | None,
    no_targets: bool,
    by_class: bool,
    stored_order: str | None,
    overwrite: bool,
    progress: Progress | None,
    **choice: Any,
) -> tuple[int | None, list[str]]:
    """The count (None for a mean), and the arguments of `caffedb build` that read `out` again."""
    check_choice("stored_order", stored_order, CHANNEL_ORDERS)
    if mean_file := mean_file_in(database):
        if by_class or targets or any(value not in (None, ()) for value in choice.values()):
            raise UsageError(f"{mean_file} is a mean image, which has no records to choose among")
        export_mean(mean_file, out, stored_order, overwrite)
        return None, []
    write = _format_of(out, by_class)
    data = whole_dataset_of(
        database,
        targets,
        no_targets=no_targets,
        required=True,
        stored_order=stored_order,
        makes_pictures=True,
    )
    data = selected(data.fully_checked(), **choice)
    check_spares_inputs(
        out, [*data.files, *files_of(*data.records.paths, choice["only"], choice["without"])]
    )
    is_folder = write not in _FILE_FORMATS.values()
    if is_folder:
        _check_folder(out, data)
    else:
        check_file_target(out, overwrite=overwrite)
    contents = Contents(data.records)
    has_boxes = bool(contents.annotated) and not no_targets
    check_can_be_written(data)
    _check_has_room(data, write, has_boxes=has_boxes)
    if not data:
        raise DataError(f"{data.name}: the database has no records to export")
    job = Export(data, contents, out, progress or (lambda *_: None), has_boxes)
    _give_warnings(data)
    with staged(out) as new:
        arguments = write(job, new)
        if is_folder:
            check_folder_target(out)
    return len(data), arguments + ["--labels-out", "LABELS_DB"] * (data.targets is not None)


def _format_of(out: Path, by_class: bool) -> _Write:
    suffix = "" if os.path.isdir(out) else out.suffix.lower()
    if suffix in _REFUSED:
        raise UsageError(
            f"{out}: a database cannot be exported as {suffix}; name a folder, or a .npz, .tar "
            "or .parquet file"
        )
    if suffix not in _FILE_FORMATS:
        return write_by_class if by_class else write_folder
    if by_class:
        raise UsageError(f"{out}: {option('by_class', True)} makes a folder, not a {suffix} file")
    if suffix == ".parquet":
        require("pyarrow.parquet")  # Say so before the records are scanned.
    return _FILE_FORMATS[suffix]


def _check_has_room(data: Dataset, write: _Write, *, has_boxes: bool) -> None:
    has_targets = data.targets is not None and not only_repeat_labels(data)
    if has_boxes and has_targets:
        raise UsageError(f"an export holds either boxes or targets; leave out {option('targets')}")
    holders = [write_folder, write_parquet, *[write_tar] * has_targets]
    if (has_boxes or has_targets) and write not in holders:
        suffix = {own: f"a {suffix} file" for suffix, own in _FILE_FORMATS.items()}
        what = "boxes" if has_boxes else "targets"
        raise UsageError(
            f"{suffix.get(write, 'a folder by class')} holds no {what}, which {data.name} has; "
            f"export to a .parquet {'or .tar ' * has_targets}file or a plain folder, or leave them "
            f"out with {option('no_targets', True)}"
        )


def _check_folder(out: Path, data: Dataset) -> None:
    if out.name.startswith("part-") and real_path(out).parent in map(real_path, data.records.paths):
        raise UsageError(f"{out} would pass for a shard of {data.name}; choose another name")
    check_folder_target(out)


def _give_warnings(data: Dataset) -> None:
    if warning := data.records.unpadded_keys_warning:
        warn(warning)
    if (kind := data.schema.target).has_own_database:
        warn(
            f"{data.name} holds {kind.plural}, which are exported as images with labels; nothing "
            "there says what they are, or what their names stand for, unless it is given as "
            f"{option('targets')} beside its images"
        )
