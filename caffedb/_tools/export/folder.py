"""A folder of image files, with a list of their labels and the class names."""

import csv
import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from caffedb._labels.class_file import read_classes
from caffedb._labels.exported import (
    CLASSES_NAME,
    DESCRIPTION_NAME,
    EXACT_CLASSES_NAME,
    LIST_NAME,
    VECTORS_NAME,
)
from caffedb._schema.classes import Classes
from caffedb._tools.export.boxes import CocoFile
from caffedb._tools.export.images import ImageFile, ImageFiles
from caffedb._tools.export.job import Export
from caffedb._tools.export.targets import Targets, targets_of
from caffedb._util.wording import printable, warn
from caffedb.errors import DataError

BOXES_NAME = "annotations.json"


def write_folder(job: Export, folder: Path) -> list[str]:
    files = ImageFiles(job)
    (folder / "images").mkdir(parents=True)
    if targets := targets_of(job):
        return _write_pair(job, files, targets, folder)
    if not job.has_boxes:
        return write_listed(job, files, folder, lambda file: f"images/{file.name}", " ")
    coco = CocoFile(job)

    def noted_path(file: ImageFile) -> str:
        coco.add(file, path := f"images/{file.name}")
        return path

    write_listed(job, files, folder, noted_path, " ")
    coco.write(folder / BOXES_NAME)
    return [
        "images",
        job.argument(),
        "DB",
        "--boxes",
        job.argument(BOXES_NAME),
        *files.build_options,
    ]


def _write_pair(job: Export, files: ImageFiles, targets: Targets, folder: Path) -> list[str]:
    (folder / DESCRIPTION_NAME).write_bytes(targets.exported.as_json())
    if targets.files:
        (own := folder / f"{targets.exported.field}s").mkdir()
        pictures = iter(targets.files)

        def beside_its_target(file: ImageFile) -> str:
            (own / (target := next(pictures)).name).write_bytes(target.content)
            return f"images/{file.name}"

        return write_listed(job, files, folder, beside_its_target, " ")
    with (folder / VECTORS_NAME).open("w", encoding="utf-8", newline="") as stream:
        table, vectors = csv.writer(stream, lineterminator="\n"), targets.vectors()
        schema = targets.exported.schema
        names = schema.target.columns(schema.names) or map(str, range(1, targets.width + 1))
        # A spreadsheet would take some names for formulas. The description has them as they are.
        table.writerow(["path", *(re.sub(r"\A(?=[-+=@])", "'", printable(own)) for own in names)])

        def with_its_row(file: ImageFile) -> str:
            table.writerow([path := f"images/{file.name}", *map(str, next(vectors))])
            return path

        return write_listed(job, files, folder, with_its_row, " ")


def write_listed(
    job: Export,
    files: ImageFiles,
    folder: Path,
    path_of: Callable[[ImageFile], str],
    separator: str,
) -> list[str]:
    """Put each file at its path in `folder`, whose subfolders are there, and list them all."""
    labels, names = job.contents.labels, job.class_names or ()
    with (folder / LIST_NAME).open("w", encoding="utf-8", newline="\n") as listing:
        if _pass_for_other_names(labels, Classes(names)):
            listing.write(f"path{separator}class_index\n")
        for file in files:
            path = path_of(file)
            (folder / path).write_bytes(file.content)
            listing.write(f"{path}{separator}{file.label}\n")
    arguments = ["images", job.argument(), "DB", "--list", job.argument(LIST_NAME)]
    arguments += files.build_options
    classes = _write_classes(names, folder) if names else None
    if classes and max(labels) < len(names):
        arguments += ["--classes", job.argument(classes)]
    elif classes:
        warn(f"{job.data.name}: the label {max(labels)} has no name, so a build keeps no names")
    return arguments


def _pass_for_other_names(labels: Collection[int], classes: Classes) -> bool:
    """Whether a build could take one of these labels for the name of another class."""
    names = {label: classes.name_like(str(label)) for label in labels}
    return any(name and classes.labels_of(name) != [label] for label, name in names.items())


def _write_classes(names: Sequence[str], folder: Path) -> str:
    """The name of a file that gives just these names again. Not every name fits on a line."""
    lines = "".join(f"{printable(name).strip() or '(no name)'}\n" for name in names)
    (folder / CLASSES_NAME).write_text(lines, "utf-8", newline="\n")
    with suppress(DataError):
        if read_classes(folder / CLASSES_NAME) == Classes(tuple(names)):
            return CLASSES_NAME
    exact = json.dumps(list(names), indent=2) + "\n"
    (folder / EXACT_CLASSES_NAME).write_text(exact, "ascii", newline="\n")
    return EXACT_CLASSES_NAME
