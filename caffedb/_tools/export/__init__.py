"""Export a database or a mean file. The output's name chooses the format."""

import os
from collections.abc import Callable
from pathlib import Path

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import mean_file_in, whole_dataset_of
from caffedb._dataset.targets import check_can_be_written, only_repeat_labels
from caffedb._image.display import Display
from caffedb._options import with_options
from caffedb._options.tools import ExportOptions
from caffedb._store.scan import Contents
from caffedb._tools.export.content import Export
from caffedb._tools.export.files import write_npz, write_parquet, write_tar
from caffedb._tools.export.folder import write_by_class, write_folder
from caffedb._tools.select import files_of, select_records
from caffedb._tools.show import PICTURE_FORMATS, check_has_order, save_picture
from caffedb._util.files import StrPath
from caffedb._util.imports import require
from caffedb._util.staging import (
    check_file_target,
    check_folder_target,
    check_spares_inputs,
    real_path,
    staged,
)
from caffedb._util.wording import option, warn
from caffedb.blob import load_chw_mean, write_mean
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database

_Write = Callable[[Export, Path], list[str]]
"""A function that makes the output, and returns the arguments with which a build reads it."""

_FILE_FORMATS: dict[str, _Write] = {".npz": write_npz, ".tar": write_tar, ".parquet": write_parquet}
_REFUSED = (
    *(".csv", ".tsv", ".zip", ".h5", ".hdf5", ".mat", ".npy", ".tfrecord", ".binaryproto"),
    *(".gz", ".tgz", ".bz2", ".xz", ".7z", *PICTURE_FORMATS),
)
"""The extensions of other formats. Whoever gives such a name does not expect a folder."""


@with_options(ExportOptions)
def export(database: Database, out: StrPath, options: ExportOptions) -> int:
    """Write a database in another format, whole or not at all, and return the number of records.

    database: the records. Those of a Reader are written as it gives them. It may also be a mean
        file, which is written as .npy, .binaryproto or a picture, and counts as 1.
    out: its name chooses the format, which is .npz, .tar (WebDataset), .parquet (as Hugging Face
        has it), or else a folder of image files. A folder must be new or empty. Boxes go into a
        folder's annotations.json, in COCO's form, or into Parquet's column `objects`.

    A folder, a .tar and a .parquet file hold a pair's targets beside its images. `no_targets`
    leaves out boxes too. A class name that repeats is written to Parquet as `crane (517)`, with a
    warning.
    """
    return export_files(database, Path(out), options)[0] or 1


def export_files(
    database: Database, out: Path, options: ExportOptions
) -> tuple[int | None, list[str]]:
    """Return the count (None for a mean), and the arguments with which a build reads `out`."""
    order = options.stored_order or options.channel_order
    if mean_file := mean_file_in(database):
        if options.by_class or options.targets or options.is_selection:
            raise UsageError(f"{mean_file} is a mean image, which has no records to choose among")
        _export_mean(mean_file, out, order, options.overwrite)
        return None, []
    write = _format_of(out, options.by_class)
    data = whole_dataset_of(
        database,
        options.targets,
        no_targets=options.no_targets,
        required=True,
        stored_order=order,
        makes_pictures=True,
    )
    data = select_records(data.fully_checked(), options)
    inputs = files_of(*data.records.paths, options.only, options.without)
    check_spares_inputs(out, [*data.files, *inputs])
    is_folder = write not in _FILE_FORMATS.values()
    if is_folder:
        folders = map(real_path, data.records.paths)
        if out.name.startswith("part-") and real_path(out).parent in folders:
            raise UsageError(f"{out} would pass for a shard of {data.name}; choose another name")
        check_folder_target(out)
    else:
        check_file_target(out, overwrite=options.overwrite)
    contents = Contents(data.records)
    has_boxes = bool(contents.annotated) and not options.no_targets
    check_can_be_written(data)
    _check_format_holds(data, write, has_boxes=has_boxes)
    if not data:
        raise DataError(f"{data.name}: the database has no records to export")
    job = Export(data, contents, out, options.progress or (lambda *_: None), has_boxes)
    if warning := data.records.unpadded_keys_warning:
        warn(warning)
    if (kind := data.schema.target).has_label_database:
        warn(
            f"{data.name} holds {kind.plural}, which are exported as images with labels; nothing "
            "there says what they are, or what their names stand for, unless it is given as "
            f"{option('targets')} beside its images"
        )
    with staged(out) as new:
        arguments = write(job, new)
        if is_folder:
            check_folder_target(out)
    if data.targets is not None:
        arguments += ["--labels-out", "LABELS_DB"]
    return len(data), arguments


def _export_mean(path: Path, out: Path, order: str | None, overwrite: bool) -> None:
    check_spares_inputs(out, [path])
    if out.suffix.lower() not in (".npy", ".binaryproto", *PICTURE_FORMATS):
        raise UsageError(
            f"{out}: a mean is exported to .npy, .binaryproto or a picture such as .png"
        )
    check_file_target(out, overwrite=overwrite)
    mean = load_chw_mean(path)
    if out.suffix.lower() in PICTURE_FORMATS:
        check_has_order(path, mean, order, "stored_order")
        save_picture(Display(order).picture_of(mean), out)
    else:
        write_mean(out, mean, overwrite=overwrite)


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


def _check_format_holds(data: Dataset, write: _Write, *, has_boxes: bool) -> None:
    has_targets = data.targets is not None and not only_repeat_labels(data)
    if has_boxes and has_targets:
        raise UsageError(f"an export holds either boxes or targets; leave out {option('targets')}")
    is_held = write in (write_folder, write_parquet) or (has_targets and write is write_tar)
    if (has_boxes or has_targets) and not is_held:
        names = {writer: f"a {suffix} file" for suffix, writer in _FILE_FORMATS.items()}
        what, formats = ("boxes", ".parquet") if has_boxes else ("targets", ".parquet or .tar")
        raise UsageError(
            f"{names.get(write, 'a folder by class')} holds no {what}, which {data.name} has; "
            f"export to a {formats} file or a plain folder, or leave them out with "
            f"{option('no_targets', True)}"
        )
