"""A folder of image files, with a list of their labels and the class names."""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from caffedb._tools.export.images import ImageFile, ImageFiles
from caffedb._tools.export.job import Export
from caffedb._util.wording import printable, warn
from caffedb.errors import DataError
from caffedb.sources._images.class_file import read_classes
from caffedb.sources._images.class_names import Classes

LIST_NAME, CLASSES_NAME, EXACT_CLASSES_NAME = "list.txt", "classes.txt", "classes.json"


def write_folder(job: Export, folder: Path) -> list[str]:
    files = ImageFiles(job)
    (folder / "images").mkdir(parents=True)
    return write_listed(job, files, folder, lambda file: f"images/{file.name}", " ")


def write_listed(
    job: Export,
    files: ImageFiles,
    folder: Path,
    path_of: Callable[[ImageFile], str],
    separator: str,
) -> list[str]:
    """Put each file at its path in `folder`, whose subfolders are there, and list them all."""
    labels, names = job.contents.labels, job.view.class_names or ()
    with (folder / LIST_NAME).open("w", encoding="utf-8") as listing:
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
        warn(f"{job.view.name}: the label {max(labels)} has no name, so a build keeps no names")
    return arguments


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
