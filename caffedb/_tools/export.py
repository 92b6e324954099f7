"""Getting data out: image files with a list, one .npz, or a mean."""

import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from caffedb._arrays import Array
from caffedb._image import codec
from caffedb._image.header import format_of
from caffedb._messages import printable, shape_text, some_of, warn
from caffedb._options import Progress
from caffedb._staging import (
    check_file_target,
    check_folder_target,
    check_spares_inputs,
    real_path,
    staged,
)
from caffedb._store.census import SURVEY_BYTES, Census, all_labels
from caffedb._store.parts import is_database
from caffedb._store.table import Table
from caffedb._tools.pictures import PICTURE_FORMATS, mean_picture, save_picture, to_picture
from caffedb.blob import load_mean, save_mean
from caffedb.errors import DataError, UsageError
from caffedb.reader import table_of

LIST_NAME, CLASSES_NAME = "list.txt", "classes.txt"
_SUFFIXES = {"JPEG": "jpg", "TIFF": "tif", "JPEG 2000": "jp2"}


@dataclass(frozen=True)
class Exported:
    count: int | None
    """None for a mean."""
    rebuild: list[str] | None = None
    """The options with which `build images` makes the same records from the folder."""


def export(
    path: Path, out: Path, *, channel_order: str | None, overwrite: bool, progress: Progress | None
) -> Exported:
    check_spares_inputs(out, [path])
    if not is_database(path):
        _export_mean(path, out, channel_order, overwrite)
        return Exported(None)
    table, is_npz = table_of(path), out.suffix.lower() == ".npz"
    check_spares_inputs(out, table.files)
    if is_npz:
        check_file_target(out, overwrite=overwrite)
    elif out.suffix.lower() in (".npy", *PICTURE_FORMATS):
        raise UsageError(f"{out}: a database is exported to a folder or a .npz file")
    elif out.name.startswith("part-") and real_path(out).parent == real_path(path):
        raise UsageError(f"{out} would pass for a shard of {path}; choose another name")
    else:
        check_folder_target(out)
    if not table:
        raise DataError(f"{path}: the database has no records to export")
    census = Census()
    for positions in table.chunks(SURVEY_BYTES):
        census.add(table, positions)
    advance = progress or (lambda *_: None)
    with staged(out) as new:
        if is_npz:
            _write_npz(table, census, new, advance)
            return Exported(len(table))
        options = _write_folder(table, census, new, channel_order, advance)
        check_folder_target(out)
    if _names_serve(table, census):
        options += ["--classes", str(out / CLASSES_NAME)]
    return Exported(len(table), ["--list", str(out / LIST_NAME), *options])


def _export_mean(path: Path, out: Path, channel_order: str | None, overwrite: bool) -> None:
    if out.suffix.lower() not in (".npy", *PICTURE_FORMATS):
        raise UsageError(f"{out}: a mean is exported to .npy or to a picture such as .png")
    check_file_target(out, overwrite=overwrite)
    mean = load_mean(path)
    if out.suffix.lower() == ".npy":
        save_mean(out, mean, overwrite=overwrite)
    else:
        save_picture(mean_picture(path, mean, channel_order), out)


def _write_npz(table: Table, census: Census, file: Path, progress: Progress) -> None:
    if len(census.shapes) > 1:
        shapes = some_of([shape_text(shape) for shape in census.shapes], 3)
        raise DataError(f"{table.name}: one array cannot hold {shapes}; export to a folder")
    first = table.image(*table.locate(0))[0]
    dtype = np.dtype(np.float32 if "float32" in census.storage else first.dtype)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(table), *first.shape)}
    others: dict[str, Array] = {
        "labels": all_labels(table),
        "keys": np.array(table.keys(np.arange(len(table), dtype=np.int64))),
    }
    if table.class_names:
        others["class_names"] = np.array(table.class_names)
    if table.channel_order:
        others["channel_order"] = np.array(table.channel_order)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for positions in table.chunks(SURVEY_BYTES):
                images = np.asarray(table.block(positions)[0])
                if not np.can_cast(images.dtype, dtype):
                    raise DataError(
                        f"{table.name} mixes 8-bit and deeper images; export to a folder"
                    )
                member.write(images.astype(dtype, copy=False).tobytes())
                progress(int(positions[-1]) + 1, len(table))
        for name, array in others.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _write_folder(
    table: Table, census: Census, folder: Path, order: str | None, progress: Progress
) -> list[str]:
    channels = {shape[0] for shape in census.shapes}
    kinds = {storage.split()[0] for storage in census.storage}
    if kinds != {"encoded"} and not channels <= {1, 3}:
        raise DataError(f"{table.name}: image files need 1 or 3 channels; export to a .npz file")
    if len(kinds) > 1 or channels not in ({1}, {3}):
        warn(f"{table.name} mixes kinds of record or has alpha, which building again will not keep")
    order = table.true_order(order)

    (folder / "images").mkdir(parents=True)
    names = [_one_line(name) for name in table.class_names or ()]
    if names:
        (folder / CLASSES_NAME).write_text("".join(f"{name}\n" for name in names), "utf-8")
    # Labels that are all among the names would be read back as names, so give them as such.
    by_name = _names_serve(table, census) and all(str(label) in names for label in census.labels)
    with (folder / LIST_NAME).open("w", encoding="utf-8") as listing:
        for position in range(len(table)):
            name, content, label = _image_file(table, position, order)
            (folder / name).write_bytes(content)
            listing.write(f'{name} "{names[label]}"\n' if by_name else f"{name} {label}\n")
            progress(position + 1, len(table))

    options = ["--gray"] if channels == {1} else []
    if kinds == {"encoded"}:
        return [*options, "--encode", "keep"]
    options += ["--float"] if "float32" in kinds else []
    return options + (["--channel-order", "rgb"] if order == "rgb" and 3 in channels else [])


def _names_serve(table: Table, census: Census) -> bool:
    """Whether a build that is given the class names would arrive at the same labels."""
    names = [_one_line(name) for name in table.class_names or ()]
    if all(str(label) in names for label in census.labels):
        return len(set(names)) == len(names) > max(census.labels) >= min(census.labels) >= 0
    return bool(names) and max(census.labels) < len(names)


def _image_file(table: Table, position: int, order: str | None) -> tuple[str, bytes, int]:
    part, within = table.locate(position)
    datum = part.datum(within)
    if datum.encoded:
        kind = format_of(datum.data) or "bin"
        content, suffix = datum.data, _SUFFIXES.get(kind, kind.lower())
    elif datum.data:
        stream = io.BytesIO()
        to_picture(table.image(part, within)[0], order).save(stream, "PNG", compress_level=1)
        content, suffix = stream.getvalue(), "png"
    else:
        planes = table.image(part, within)[0][:: -1 if order == "rgb" else 1]
        content, suffix = codec.encode(np.dstack(list(planes)), ".tif"), "tif"
    # The position makes the name unique. Of the key, only letters and digits go into it.
    text = re.sub(r"\A\d+(_|\Z)|\.\w{1,4}\Z", "", part.file.key(within).decode(errors="replace"))
    stem = re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")[-80:]
    return f"images/{position:08d}{stem and '_'}{stem}.{suffix}", content, datum.label


def _one_line(name: str) -> str:
    """A class name that the reader of classes.txt will take as one whole line."""
    safe = printable(name).strip() or "(no name)"
    return f"\\{safe}" if safe.startswith(("# ", "<")) else safe
