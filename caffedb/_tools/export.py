"""Getting data out: image files with a list, one .npz, or a mean."""

import io
import json
import os
import re
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image.codec import check_whole_file, encode
from caffedb._image.header import format_of
from caffedb._loading.decode import read_each, read_one, records_at
from caffedb._store.scan import SCAN_BYTES, Contents, all_labels
from caffedb._store.view import View
from caffedb._tools.pictures import PICTURE_FORMATS, mean_picture, save_picture, to_picture
from caffedb._tools.select import Labels, selected
from caffedb._util.files import StrPath
from caffedb._util.options import CHANNEL_ORDERS, Progress, check_choice
from caffedb._util.staging import (
    check_file_target,
    check_folder_target,
    check_spares_inputs,
    real_path,
    staged,
)
from caffedb._util.wording import located, printable, shape_text, some_of, warn
from caffedb.blob import load_mean, save_mean
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, mean_file_in, view_of
from caffedb.sources._images.class_file import read_classes
from caffedb.sources._images.class_names import Classes

LIST_NAME, CLASSES_NAME, EXACT_CLASSES_NAME = "list.txt", "classes.txt", "classes.json"
_SUFFIXES = {"JPEG": "jpg", "TIFF": "tif", "JPEG 2000": "jp2"}


def export(
    database: Database,
    out: StrPath,
    *,
    channel_order: str | None = None,
    overwrite: bool = False,
    label: Labels = (),
    only: StrPath | None = None,
    without: StrPath | None = None,
    progress: Progress | None = None,
) -> int:
    """Write a database as a folder of image files or as .npz, and return the number of records.

    A folder must be new or empty; `overwrite` replaces a file. `channel_order` says how colours are
    stored, where the database does not. A mean file is written as .npy or a picture, and counts
    as 1. The output appears whole or not at all.

    `label` keeps the records of one or more classes. `only` and `without` name a database, or a
    text file of keys or file names, whose records are kept or left out.
    """
    choice = {"label": label, "only": only, "without": without}
    return export_files(database, Path(out), channel_order, overwrite, progress, **choice)[0] or 1


def export_files(
    database: Database,
    out: Path,
    channel_order: str | None,
    overwrite: bool,
    progress: Progress | None,
    **choice: Any,
) -> tuple[int | None, list[str]]:
    """The count (None for a mean), and the arguments that build a folder's records again."""
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    if mean_file := mean_file_in(database):
        if any(value not in (None, ()) for value in choice.values()):
            raise UsageError(f"{mean_file} is a mean image, which has no records to choose among")
        check_spares_inputs(out, [mean_file])
        _export_mean(mean_file, out, channel_order, overwrite)
        return None, []
    view, is_npz = selected(view_of(database), **choice), out.suffix.lower() == ".npz"
    check_spares_inputs(out, [*view.paths, *view.files])
    if is_npz:
        check_file_target(out, overwrite=overwrite)
    elif out.suffix.lower() in (".npy", *PICTURE_FORMATS):
        raise UsageError(f"{out}: a database is exported to a folder or a .npz file")
    elif out.name.startswith("part-") and real_path(out).parent in map(real_path, view.paths):
        raise UsageError(f"{out} would pass for a shard of {view.name}; choose another name")
    else:
        check_folder_target(out)
    if not view:
        raise DataError(f"{view.name}: the database has no records to export")
    view.warn_of_unpadded_keys()
    if view.targets is not None:
        warn(f"the targets of {view.name} are not exported; export {view.targets.name} too")
    contents = Contents(view)
    advance = progress or (lambda *_: None)
    with staged(out) as new:
        if is_npz:
            _write_npz(view, contents, new, advance)
            return len(view), []
        options = _write_folder(view, contents, new, channel_order, advance)
        classes = _write_classes(view.class_names, new) if view.class_names else None
        check_folder_target(out)
    folder = os.path.join(os.curdir, out) if str(out).startswith("-") else str(out)
    if classes and max(contents.labels) < len(view.class_names or ()):
        options += ["--classes", os.path.join(folder, classes)]
    elif classes:
        warn(
            f"{view.name}: the label {max(contents.labels)} has no name, so a build keeps no names"
        )
    return len(view), [folder, "DB", "--list", os.path.join(folder, LIST_NAME), *options]


def _export_mean(path: Path, out: Path, channel_order: str | None, overwrite: bool) -> None:
    if out.suffix.lower() not in (".npy", *PICTURE_FORMATS):
        raise UsageError(f"{out}: a mean is exported to .npy or to a picture such as .png")
    check_file_target(out, overwrite=overwrite)
    mean = load_mean(path)
    if out.suffix.lower() == ".npy":
        save_mean(out, mean, overwrite=overwrite)
    else:
        save_picture(mean_picture(path, mean, channel_order), out)


def _write_npz(view: View, contents: Contents, file: Path, progress: Progress) -> None:
    if len(contents.shapes) > 1:
        shapes = some_of([shape_text(shape) for shape in contents.shapes], 3)
        raise DataError(f"{view.name}: one array cannot hold {shapes}; export to a folder")
    first = read_one(view, 0)[0]
    dtype = np.dtype(np.float32 if "float32" in contents.storage else first.dtype)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(view), *first.shape)}
    others: dict[str, Array] = {
        "labels": all_labels(view),
        "keys": np.array(view.keys(np.arange(len(view), dtype=np.int64))),
    }
    if view.class_names:
        others["class_names"] = np.array(view.class_names)
    if view.channel_order:
        others["channel_order"] = np.array(view.channel_order)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for positions in view.chunks(SCAN_BYTES):
                images = np.asarray(read_each(records_at(view, positions))[0])
                if not np.can_cast(images.dtype, dtype):
                    raise DataError(
                        f"{view.name} mixes 8-bit and deeper images; export to a folder"
                    )
                member.write(images.astype(dtype, copy=False).tobytes())
                progress(int(positions[-1]) + 1, len(view))
        for name, array in others.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _write_folder(
    view: View, contents: Contents, folder: Path, order: str | None, progress: Progress
) -> list[str]:
    channels = {shape[0] for shape in contents.shapes}
    kinds = {storage.split()[0] for storage in contents.storage}
    if kinds != {"encoded"} and not channels <= {1, 3}:
        raise DataError(f"{view.name}: image files need 1 or 3 channels; export to a .npz file")
    if len(kinds) > 1 or channels not in ({1}, {3}):
        warn(f"{view.name} mixes kinds of record or has alpha, which building again will not keep")
    order = view.true_order(order)

    (folder / "images").mkdir(parents=True)
    with (folder / LIST_NAME).open("w", encoding="utf-8") as listing:
        if _pass_for_other_names(contents.labels, Classes(tuple(view.class_names or ()))):
            listing.write("path class_index\n")
        for position in range(len(view)):
            name, content, label = _image_file(view, position, order)
            (folder / name).write_bytes(content)
            listing.write(f"{name} {label}\n")
            progress(position + 1, len(view))

    options = ["--gray"] if channels == {1} else []
    if kinds == {"encoded"}:
        return [*options, "--encode", "keep"]
    options += ["--float"] if "float32" in kinds else []
    return options + (["--channel-order", "rgb"] if order == "rgb" and 3 in channels else [])


def _pass_for_other_names(labels: Collection[int], classes: Classes) -> bool:
    """Whether a build would take these labels for class names, and so give other labels."""
    names = {label: classes.name_like(str(label)) for label in labels}
    return all(names.values()) and any(
        classes.labels_of(name or "") != [label] for label, name in names.items()
    )


def _write_classes(names: Sequence[str], folder: Path) -> str:
    """The name of a file that gives just these names again. Not every name fits on a line."""
    lines = "".join(f"{printable(name).strip() or '(no name)'}\n" for name in names)
    (folder / CLASSES_NAME).write_text(lines, "utf-8")
    with suppress(DataError):
        if read_classes(folder / CLASSES_NAME) == Classes(tuple(names)):
            return CLASSES_NAME
    (folder / EXACT_CLASSES_NAME).write_text(json.dumps(list(names), indent=2) + "\n", "ascii")
    return EXACT_CLASSES_NAME


def _image_file(view: View, position: int, order: str | None) -> tuple[str, bytes, int]:
    datum = view.datum(position)
    if datum.encoded:
        kind = format_of(datum.data) or "bin"
        with located(view.place(position)):
            check_whole_file(datum.data)
        content, suffix = datum.data, _SUFFIXES.get(kind, kind.lower())
    elif datum.data:
        stream = io.BytesIO()
        to_picture(read_one(view, position)[0], order).save(stream, "PNG", compress_level=1)
        content, suffix = stream.getvalue(), "png"
    else:
        planes = read_one(view, position)[0][:: -1 if order == "rgb" else 1]
        content, suffix = encode(np.dstack(list(planes)), ".tif"), "tif"
    # The position makes the name unique. Of the key, only letters and digits go into it.
    text = re.sub(r"\A\d+(_|\Z)|\.\w{1,4}\Z", "", view.key(position).decode(errors="replace"))
    stem = re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")[-80:]
    return f"images/{position:08d}{stem and '_'}{stem}.{suffix}", content, datum.label
