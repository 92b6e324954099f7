"""Export to a folder of image files, with a list or with a subfolder for each class."""

import csv
import json
import re
import unicodedata
from collections.abc import Collection, Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.class_file import read_classes
from caffedb._labels.exported import (
    CLASSES_NAME,
    DESCRIPTION_NAME,
    EXACT_CLASSES_NAME,
    LIST_NAME,
    VECTORS_NAME,
)
from caffedb._schema.classes import Classes
from caffedb._tools.export.content import (
    Export,
    ImageFile,
    ImageFiles,
    Targets,
    category_names,
    objects_of,
    targets_of,
)
from caffedb._util.wording import option, printable, quoted, some_of, warn
from caffedb.errors import DataError

_Placed = Generator[tuple[str, ImageFile], None, None]
"""Files with their paths in the folder."""

_BOXES_NAME = "annotations.json"
# ImageFolder skips a file with any other extension, without a word.
_EXTENSIONS = {
    "jpg": ("jpg", "jpeg"),
    "png": ("png",),
    "bmp": ("bmp",),
    "tif": ("tif", "tiff"),
    "webp": ("webp",),
    "pnm": ("ppm", "pgm"),
}
_UNSAFE = re.compile(
    r"""[<>:"/\\|?*] | \A[ .#] | [ .]\Z  # Some system refuses or hides these.
    | \A(?=(con|prn|aux|nul|com\d|lpt\d)(\.|\Z))  # Windows takes these for devices.""",
    re.IGNORECASE | re.VERBOSE,
)
_MOST_NAME_BYTES = 200


def write_folder(job: Export, folder: Path) -> list[str]:
    """Write images/ and its list, with any targets or boxes beside them."""
    files = ImageFiles(job)
    (folder / "images").mkdir(parents=True)
    placed: _Placed = ((f"images/{file.name}", file) for file in files)
    if targets := targets_of(job):
        (folder / DESCRIPTION_NAME).write_bytes(targets.exported.as_json())
        placed = _write_targets(placed, targets, folder)
    elif job.has_boxes:
        placed = _write_coco(placed, job, folder / _BOXES_NAME)
    arguments = _write_listed(job, files, placed, folder, " ")
    if job.has_boxes:
        boxes = ["--boxes", job.argument(_BOXES_NAME)]
        return ["images", job.argument(), "DB", *boxes, *files.build_options]
    return arguments


def _write_targets(placed: _Placed, targets: Targets, folder: Path) -> _Placed:
    """Write the target of each image that passes through, as a file or as a row of a table."""
    if targets.files:
        (subfolder := folder / f"{targets.exported.field}s").mkdir()
        for image, target in zip(placed, targets.files, strict=True):
            (subfolder / target.name).write_bytes(target.content)
            yield image
        return
    with (folder / VECTORS_NAME).open("w", encoding="utf-8", newline="") as stream:
        table, schema = csv.writer(stream, lineterminator="\n"), targets.exported.schema
        names = schema.target.columns(schema.names) or map(str, range(1, targets.width + 1))
        # A spreadsheet would take some names for formulas. The description has them as they are.
        table.writerow(["path", *(re.sub(r"\A(?=[-+=@])", "'", printable(name)) for name in names)])
        for (path, file), vector in zip(placed, targets.vectors(), strict=True):
            table.writerow([path, *map(str, vector)])
            yield path, file


def _write_coco(placed: _Placed, job: Export, out: Path) -> _Placed:
    """Note the boxes of each image that passes through, and then write COCO's file."""
    names = enumerate(category_names(job), 1)
    categories = [json.dumps({"id": label, "name": name}) for label, name in names]
    images, annotations = list[str](), list[str]()  # As text, they take a tenth of the memory.
    for path, file in placed:
        size, objects = objects_of(job, file)
        image_id = file.position + 1  # COCO's evaluation takes an id of 0 for none.
        images.append(json.dumps({"id": image_id, "file_name": path, **size}))
        for box in objects:
            ids = {"id": len(annotations) + 1, "image_id": image_id}
            ids |= {"category_id": box.pop("label"), "iscrowd": int(box.pop("difficult"))}
            annotations.append(json.dumps(ids | box))
        yield path, file
    lists = {"categories": categories, "images": images, "annotations": annotations}
    with out.open("w", encoding="ascii", newline="\n") as stream:
        stream.write('{"info": {}, "licenses": []')
        for key, entries in lists.items():
            stream.writelines([f',\n"{key}": [\n', ",\n".join(entries), "\n]"])
        stream.write("}\n")


def _write_listed(
    job: Export, files: ImageFiles, placed: _Placed, folder: Path, separator: str
) -> list[str]:
    """Put each file at its path in `folder`, whose subfolders are there, and list them all."""
    labels, names = job.contents.labels, job.class_names or ()
    # After an error, `placed` must let go of its own file before the folder is removed.
    with closing(placed), (folder / LIST_NAME).open("w", encoding="utf-8", newline="\n") as listing:
        if _labels_look_like_names(labels, Classes(names)):
            listing.write(f"path{separator}class_index\n")
        for path, file in placed:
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


def _labels_look_like_names(labels: Collection[int], classes: Classes) -> bool:
    """Tell whether a build could take one of these labels for the name of another class."""
    names = {label: classes.name_like(str(label)) for label in labels}
    return any(name and classes.labels_of(name) != [label] for label, name in names.items())


def _write_classes(names: Sequence[str], folder: Path) -> str:
    """Write the class names, and return the name of the file that holds them exactly."""
    lines = "".join(f"{printable(name).strip() or '(no name)'}\n" for name in names)
    (folder / CLASSES_NAME).write_text(lines, "utf-8", newline="\n")
    with suppress(DataError):
        if read_classes(folder / CLASSES_NAME) == Classes(tuple(names)):
            return CLASSES_NAME
    exact = json.dumps(list(names), indent=2) + "\n"
    (folder / EXACT_CLASSES_NAME).write_text(exact, "ascii", newline="\n")
    return EXACT_CLASSES_NAME


# A subfolder for each class, as torchvision's ImageFolder reads.


def write_by_class(job: Export, folder: Path) -> list[str]:
    if "float32" in job.contents.storage:
        raise DataError(
            f"{job.data.name} has float records, whose values ImageFolder would not keep; export "
            f"to a .npz file, or without {option('by_class', True)}"
        )
    files, folders, taken = ImageFiles(job, _EXTENSIONS), _class_folders(job), set[str]()
    _warn_of_changes(job, folders)
    for name in folders.values():
        (folder / name).mkdir(parents=True)

    def path_of(file: ImageFile) -> str:
        stem, extension = _original_name(file)
        return _claim_path(taken, f"{folders[file.label]}/{stem}", file.position, f".{extension}")

    # These paths may hold spaces and commas, but no tab.
    return _write_listed(job, files, ((path_of(file), file) for file in files), folder, "\t")


def _claim_path(taken: set[str], stem: str, number: int, extension: str = "") -> str:
    """Take a path that is new even where a file system ignores case and Unicode forms."""
    while (folded := unicodedata.normalize("NFC", stem + extension).casefold()) in taken:
        stem += f"_{number}"
    taken.add(folded)
    return stem + extension


def _class_folders(job: Export) -> dict[int, str]:
    """Return the folder of each label with records, as ImageFolder refuses an empty one."""
    names, labels = dict(enumerate(job.class_names or ())), sorted(job.contents.labels)
    digits = len(str(labels[-1]))  # Padded numbers sort as numbers do.
    taken = {LIST_NAME, CLASSES_NAME, EXACT_CLASSES_NAME}
    return {
        label: _claim_path(taken, _safe_name(names.get(label, "")) or f"{label:0{digits}d}", label)
        for label in labels
    }


def _warn_of_changes(job: Export, folders: dict[int, str]) -> None:
    renamed = [
        f"{quoted(name)} is {quoted(folders[label])}"
        for label, name in enumerate(job.class_names or ())
        if folders.get(label, name) != name
    ]
    if renamed:
        warn(f"{job.out}: not every class name can be a folder's, so {some_of(renamed, 3)}")
    moved = [
        f"{quoted(folders[label])} gets {place}, not {label}"
        for place, label in enumerate(sorted(folders, key=folders.__getitem__))
        if place != label
    ]
    if moved:
        warn(
            f"{job.out}: ImageFolder numbers the folders from 0 in the order of their names, so "
            f"its labels differ from the database's ({some_of(moved, 3, '; ')}); {LIST_NAME} has "
            "the database's"
        )


def _original_name(file: ImageFile) -> tuple[str, str]:
    """Return the stem and the extension. The original extension stays if it fits the content."""
    name = re.split(r"[/\\]", file.name_in_key.decode(errors="surrogateescape"))[-1]
    stem, _, extension = name.rpartition(".") if IMAGE_SUFFIX.search(name) else (name, "", "")
    extensions = _EXTENSIONS[file.suffix]
    if extension.lower() not in extensions:
        extension = extensions[0]
    return _safe_name(stem) or f"{file.position:08d}", extension


def _safe_name(name: str) -> str:
    visible = "".join(character if character.isprintable() else "_" for character in name)
    return _UNSAFE.sub("_", visible.encode()[:_MOST_NAME_BYTES].decode(errors="ignore"))
