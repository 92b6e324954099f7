"""Opening what `--boxes` or a list names, and finding each image's annotation in it."""

import glob
import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from caffedb._containers.archive import file_around, open_files, read_file
from caffedb._containers.base import Container
from caffedb._containers.lmdb import ImageLmdb
from caffedb._containers.parquet import Parquet, is_parquet
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.boxes.formats import (
    FORMS,
    OF_ALL_IMAGES,
    OF_ONE_IMAGE,
    TABLE_FORMS,
    Annotation,
    Annotations,
    Dialect,
    has_poses,
    one_of_many,
    read_objects,
)
from caffedb._labels.boxes.numbering import class_names
from caffedb._labels.class_file import classes_in
from caffedb._labels.classes import training_classes
from caffedb._labels.layouts import training_paths
from caffedb._labels.listing import Listing
from caffedb._labels.matching import find_all
from caffedb._labels.parquet import parquet_table
from caffedb._labels.words import splits_in
from caffedb._schema.boxes import BACKGROUND
from caffedb._schema.classes import Classes, Names
from caffedb._util.wording import counted, located, placed, printable, quoted, some_of, warn
from caffedb.errors import DataError, Error, NotFoundError, UsageError
from caffedb.sources._images.roots import open_root

_CLASS_FILES = ("classes.txt", "data.yaml", "dataset.yaml", "obj.names")
_MIB = 1 << 20
_DEEPEST = 8
_SAMPLED = 100


def read_one_file(path: str, form: str | None, dialect: Dialect) -> Annotations | None:
    """None if `path` is a folder or an archive, which has a file for each image."""
    extension = Path(path).suffix.lower()
    if os.path.isdir(path) and next(Path(path).glob("*.parquet"), None):
        return _read_parquet(os.path.join(glob.escape(path), "*.parquet"), dialect)
    if is_parquet(path):
        return _read_parquet(path, dialect)
    if os.path.isdir(path) and form in OF_ALL_IMAGES:
        raise UsageError(f"--box-format {form} needs --boxes to name its one file, not {path}")
    if os.path.isdir(path) or not (extension in (*TABLE_FORMS, ".txt") or form in OF_ALL_IMAGES):
        return None
    content = read_file(path)
    if form in OF_ONE_IMAGE:
        raise UsageError(f"--box-format {form} needs --boxes to name a folder, not {path}")
    if not (form := form or TABLE_FORMS.get(extension)):
        raise UsageError(f"{one_of_many(path)}, or if it is a table, give --box-format csv")
    on_disk = str((file_around(Path(path)) or [path])[0])
    return replace(OF_ALL_IMAGES[form](content, path, dialect), inputs=[on_disk])


def _read_parquet(path: str, dialect: Dialect) -> Annotations:
    root = open_root(path)
    assert isinstance(root, Parquet)
    names = root.tables[0].object_names
    if other := next((file for file in root.tables if file.object_names != names), None):
        raise DataError(f"{other.name} has other class names; give the files of one dataset")
    table = read_objects(parquet_table(root), root.paths, names, dialect)
    return replace(table, inputs=root.files, parquet=root)


def match_table(
    table: Annotations, root: Container, listing: Listing | None, *, skip_bad: bool
) -> tuple[Listing, list[Annotation]]:
    """Without a listing, the table chooses the images. They are in the order of `root`."""
    paths = dict(zip(table.by_name, _images_of(table, root), strict=True))
    missing = [name for name, path in paths.items() if path is None]
    if missing and (len(missing) == len(paths) or not (listing or skip_bad)):
        remedy = "add them, list the images that you have, or go on with --skip-bad"
        raise NotFoundError(
            f"{table.name}: {root.name} lacks {len(missing):,} of its "
            f"{counted(len(paths), 'image')} ({some_of([*map(quoted, missing)], 3)}); "
            + (remedy if len(missing) < len(paths) else "give the folder that holds them")
        )
    names: dict[str, str] = {}
    for name, path in paths.items():
        if path and (twin := names.setdefault(_absolute(root, path), name)) != name:
            raise DataError(
                f"{table.name}: {quoted(twin)} and {quoted(name)} are one image; spell them alike"
            )
    unknown = Annotation(fault=f"{table.name} does not mention it, so its boxes are unknown")
    if listing is None:
        found = sorted(filter(None, paths.values()), key=lambda path: path.split("/"))
        found = sorted(found, key=root.existing) if isinstance(root, Parquet | ImageLmdb) else found
        listing = Listing.of(root, [*found, *(name.lstrip("/") for name in missing)])
        unknown = Annotation(fault="the file is missing")
    listed = (names.get(_absolute(root, path)) for path in listing.relative_paths())
    return listing, [unknown if name is None else table.by_name[name] for name in listed]


def _images_of(table: Annotations, root: Container) -> Sequence[str | None]:
    if rows := table.parquet:
        is_same = [*map(os.path.realpath, rows.files)] == [*map(os.path.realpath, root.files)]
        if is_same and isinstance(root, Parquet):
            return root.paths
        if rows.incomplete:  # No limit would keep out the images whose boxes are missing.
            raise DataError(f"{rows.incomplete}, or give --boxes one of the files")
        if rows.has_numbered_rows:
            raise UsageError(
                f"the images in {rows.name} have no names of their own, so its boxes cannot be "
                f"matched to those in {root.name}; give the same files as ROOT and as --boxes"
            )
    return find_all(root, list(table.by_name), lambda _: table.name)


def _absolute(root: Container, path: str) -> str:
    return os.path.abspath(root.location(path))


def match_files(
    listing: Listing, path: str | None, form: str | None, dialect: Dialect, *, has_classes: bool
) -> tuple[Annotations, list[Annotation]]:
    """From a file for each image, found by the image's path unless the list names it."""
    root, named = open_files(path).out_of_order() if path else listing.root, listing.annotations
    names = (named or listing).relative_paths()
    files = find_all(root, names, listing.place) if named else _find_files(listing, root, form)
    if not any(files):  # The list's paths start at the images, or none of its files is there.
        path, root, files = None, listing.root, list(names)
    used = dict.fromkeys(filter(None, files))
    form = form or _form_of(root, list(used), dialect)
    folders = sorted(set(map(posixpath.dirname, used)))
    # The other files number the classes too, and show that an image has not found its own.
    if has_classes and listing.list_file and all(files):
        others = []
    elif path:
        others = _files_in(root, form, "", _DEEPEST)
    else:
        others = [file for folder in folders for file in _files_in(root, form, folder, 0)]
    annotations = _read_files(root, list(used), others, form, dialect, has_classes=has_classes)
    name, by_name = path or root.location(folders[0]), annotations.by_name
    below = tuple(posixpath.join(folder, "") for folder in folders)
    strays = [f for f in others if f not in used and f.startswith(below) and by_name[f].boxes]
    if strays and all(files) and not listing.list_file:
        count = counted(len(strays), "annotation")
        warn(f"{name}: no image is there for {count}, such as {root.place(strays[0])}")
    annotated = {posixpath.dirname(image) for image, file in zip(names, files, strict=True) if file}
    # A list leaves out images on purpose, so their files are no sign of a slip.
    namesakes = {_stem(posixpath.basename(file)).casefold(): file for file in strays}
    stray = None if listing.list_file else next(iter(strays), None)

    def absent(image: str) -> Annotation:
        """YOLO has no file for an image without objects."""
        expected = root.place(_stem(image) + OF_ONE_IMAGE[form].extension)
        fault = f"its annotation {expected} is missing"
        if form != "yolo" or named:
            return Annotation(fault=fault)
        if other := namesakes.get(_stem(posixpath.basename(image)).casefold(), stray):
            fault += f", and no image takes {root.place(other)}; rename or remove that"
        elif posixpath.dirname(image) not in annotated:
            fault += ", as are all of its folder's; if they have no objects, give one an empty file"
        else:
            return Annotation()
        return Annotation(fault=fault)

    chosen = [by_name[f] if f else absent(image) for image, f in zip(names, files, strict=True)]
    return replace(annotations, name=name), chosen


def _find_files(listing: Listing, root: Container, form: str | None) -> list[str | None]:
    forms = [OF_ONE_IMAGE[form]] if form else OF_ONE_IMAGE.values()
    for extension in dict.fromkeys(each.extension for each in forms):
        probe = partial(_file_for, root, extension)
        files = find_all(root, listing.relative_paths(), listing.place, probe, beside=listing.root)
        if any(files):
            return files
    held = [file.name for file in islice(root.below(_DEEPEST), 10 * _SAMPLED)]
    remedy = f"give the folder whose files are named as the images are. {FORMS}"
    for file in [file for file in held if Path(file).suffix.lower() in TABLE_FORMS][:3]:
        with suppress(Error):
            read_one_file(root.location(file), None, Dialect())
            remedy = f"give --boxes one file for all, such as {root.place(file)}"
            break
    raise NotFoundError(
        f"no image has an annotation: {root.name} has none for {listing.path(0)}, but has "
        f"{some_of([*map(printable, held)], 3) or 'no files'}; {remedy}"
    )


def _file_for(root: Container, extension: str, image: str) -> list[str]:
    stems = dict.fromkeys([IMAGE_SUFFIX.sub("", image), image, _stem(image)])
    files = (stem + end for stem in stems for end in (extension, extension.upper()))
    return [posixpath.normpath(file) for file in islice(filter(root.has_file, files), 1)]


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def _form_of(root: Container, files: Sequence[str], dialect: Dialect) -> str:
    forms = [
        form for form, each in OF_ONE_IMAGE.items() if files[0].lower().endswith(each.extension)
    ]
    if len(forms) == 1:
        return forms[0]
    sample = filter(root.has_file, files[:_SAMPLED])
    tried = [_read(root, file, form, dialect) for file in sample for form in forms]
    if any(each.fault for each in tried) and not any(each.boxes for each in tried):
        raise DataError(f"{root.place(files[0])} is neither YOLO's text nor SSD's. {FORMS}")
    raise UsageError(
        f"the annotations, such as {root.place(files[0])}, are text files, whose forms look alike; "
        "give --box-format yolo for a class and a box's centre and size as fractions, or "
        "--box-format ssd for a label and its corners in pixels"
    )


def _files_in(root: Container, form: str, folder: str, depth: int) -> list[str]:
    files = (file.name for file in root.below(depth, folder))
    return [file for file in files if file.lower().endswith(OF_ONE_IMAGE[form].extension)]


def _read(root: Container, path: str, form: str, dialect: Dialect) -> Annotation:
    try:
        content = _content(root, path, OF_ONE_IMAGE[form].mebibytes)
        return OF_ONE_IMAGE[form].read(content, root.place(path), dialect)
    except DataError as error:
        return Annotation(fault=str(error))


def _content(root: Container, path: str, mebibytes: int = 16) -> bytes:
    try:
        content = b"".join(islice(root.chunks(path, _MIB), mebibytes + 1))
    except DataError as error:
        raise placed(root.place(path), error) from None
    if len(content) > mebibytes * _MIB:
        raise DataError(f"{root.place(path)}: the file is above the limit of {mebibytes} MiB")
    return content


def _read_files(
    root: Container,
    used: Sequence[str],
    others: Sequence[str],
    form: str,
    dialect: Dialect,
    *,
    has_classes: bool = False,
) -> Annotations:
    """YOLO's class file names its numbers, and may say that its lines are poses."""
    folders = sorted(set(map(posixpath.dirname, used))) or [""]
    found = (_class_file(root, folder) for folder in folders if form == "yolo")
    contents = {file: _content(root, file) for file in found if file}
    names: set[Names] = set()
    for file, content in contents.items():
        try:
            names.add(classes_in(content, root.place(file), dialect.encoding).names)
        except DataError as error:
            if not has_classes:
                raise DataError(f"{error}; or name the classes with --classes") from None
    if len(names) > 1:
        raise DataError(
            f"{some_of([*map(root.place, contents)], 3)} number the classes in different ways; "
            "build from one folder at a time, with --append"
        )
    if any(re.search(rb"(?m)^kpt_shape", content) for content in contents.values()):
        dialect = replace(dialect, has_poses=True)
    elif form == "yolo":
        sample = (partial(_content, root, file) for file in used[:: len(used) // _SAMPLED + 1])
        dialect = replace(dialect, has_poses=has_poses(sample, dialect))
    return Annotations(
        root.name,
        form,
        {file: _read(root, file, form, dialect) for file in dict.fromkeys([*used, *others])},
        min(names, default=()),
        is_upright=form == "yolo",
        inputs=[root.name, *root.files, *map(root.location, contents)],
    )


def _class_file(root: Container, folder: str) -> str | None:
    """The nearest. It may lie above folders that are named `labels` or for a split."""
    for _ in range(3):
        files = (posixpath.normpath(posixpath.join(folder, name)) for name in _CLASS_FILES)
        if found := next(filter(root.has_file, files), None):
            return found
        name = os.path.basename(_absolute(root, folder))
        is_inside = posixpath.normpath(folder)[0] != "."
        if not (is_inside or name.lower() == "labels" or splits_in(name)):
            break
        folder = posixpath.normpath(posixpath.join(folder, ".."))
    return None


def training_set(annotations: Annotations, dialect: Dialect) -> tuple[Classes | None, list[str]]:
    """The classes and files of the training set of this form beside a validation or test set."""
    form = annotations.form
    place = f"without --classes, {annotations.name} takes those of the training set beside it"
    for path in training_paths(annotations.name) if form != "ssd" else ():
        with suppress(NotFoundError), located(place):
            if form in OF_ONE_IMAGE:
                root = open_files(path)
                files = _files_in(root, form, "", _DEEPEST)
                # YOLO's names are all in its class file.
                other = _read_files(root, files[:1], files * (form != "yolo"), form, dialect)
            elif one := read_one_file(path, form if form in OF_ALL_IMAGES else None, dialect):
                other = one
            else:
                break
            if other.form == form and (names := class_names(other)):
                classes = training_classes((BACKGROUND, *names), path)
                return replace(classes, has_background=True), list(other.inputs)
            break
    return None, []
