"""Opening what `--boxes` or a list names, and finding each image's annotation in it."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from caffedb._files.archive import archive_around, file_around, open_files, read_file
from caffedb._files.base import Container
from caffedb._files.lmdb import ImageLmdb
from caffedb._files.parquet import Parquet, is_parquet
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.class_file import classes_in
from caffedb._labels.classes import training_classes
from caffedb._labels.layouts import training_paths
from caffedb._labels.listing import Listing
from caffedb._labels.matching import find_all
from caffedb._labels.parquet import parquet_table
from caffedb._labels.words import splits_in
from caffedb._schema.boxes import BACKGROUND
from caffedb._schema.classes import Classes, Names
from caffedb._util.wording import counted, located, option, printable, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._images.boxes import formats
from caffedb.sources._images.boxes.formats import (
    EXTENSIONS,
    Annotation,
    Annotations,
    Dialect,
    known_forms,
)
from caffedb.sources._images.boxes.numbering import class_names
from caffedb.sources._images.roots import open_root

_CLASS_FILES = ("classes.txt", "data.yaml", "dataset.yaml", "obj.names")
_MIB = 1 << 20
_DEEPEST = 8
_SAMPLED = 100


def read_one_file(
    path: str, root: Container, form: str | None, dialect: Dialect
) -> Annotations | None:
    """None if `path` is a folder or an archive, which has a file for each image."""
    if isinstance(root, Parquet) and os.path.realpath(path) == os.path.realpath(root.name):
        return _read_parquet(root, dialect)
    extension = "" if os.path.isdir(path) else Path(path).suffix.lower()
    if form in EXTENSIONS and extension in formats.TABLE_FORMS:
        raise UsageError(
            f"{option('box_format', form)} needs {option('boxes')} to name a folder, not {path}"
        )
    form = form or formats.TABLE_FORMS.get(extension)
    if form in formats.OF_ALL_IMAGES and not os.path.isdir(path):
        annotations = formats.OF_ALL_IMAGES[form](read_file(path), path, dialect)
        return replace(annotations, inputs=[_on_disk(path)])
    if is_parquet(extension) or extension == ".txt":
        raise UsageError(f"{path} cannot be given by itself. {known_forms()}")
    return None


def _on_disk(path: str) -> str:
    return str((file_around(Path(path)) or [Path(path)])[0])


def _read_parquet(root: Parquet, dialect: Dialect) -> Annotations:
    names = root.tables[0].object_names
    if other := next((file for file in root.tables if file.object_names != names), None):
        raise DataError(f"{other.name} has other class names; give the files of one dataset")
    table = formats.read_objects(parquet_table(root), root.paths, names, dialect)
    return replace(table, inputs=root.files)


def match_table(
    table: Annotations, root: Container, listing: Listing | None
) -> tuple[Listing, list[Annotation]]:
    """Without a listing, the table chooses the images. They are in the order of `root`."""
    names = list(table.by_name)
    paths = find_all(root, names, lambda _: table.name)
    if names and not any(paths):
        raise NotFoundError(
            f"{table.name}: {root.name} has none of its images, such as {quoted(names[0])}; give "
            "the folder that holds them under those names"
        )
    # A val.json may well choose among the images of `train`, but hardly the other way round.
    apart = set(Path(_absolute(root, "")).parts[-2:]) - set(Path(table.name).absolute().parts)
    splits = {split for folder in apart for split in splits_in(folder)}
    if [*splits_in(Path(table.name).name)] == ["train"] and splits in ({"val"}, {"test"}):
        raise DataError(
            f"{table.name} is named for another split than {root.name}, whose images may only be "
            "namesakes; give the file of that split, or rename this one"
        )
    owners, absolute = dict[str, str](), cache(partial(_absolute, root))
    for name, path in zip(names, paths, strict=True):
        if path and (twin := owners.setdefault(absolute(path), name)) != name:
            raise DataError(
                f"{table.name}: {quoted(twin)} and {quoted(name)} are one image; spell them alike"
            )
    unknown = Annotation(fault=f"{table.name} does not mention it, so its boxes are unknown")
    if listing is None:
        found = sorted(filter(None, paths), key=lambda path: path.split("/"))
        found = sorted(found, key=root.existing) if isinstance(root, Parquet | ImageLmdb) else found
        missing = [name.lstrip("/") for name, path in zip(names, paths, strict=True) if not path]
        listing = Listing.of(root, found + missing)
        unknown = Annotation(
            fault=f"{table.name} has it, but it is missing; {option('list')} chooses images"
        )
    listed = (owners.get(absolute(path)) for path in listing.relative_paths())
    return listing, [unknown if name is None else table.by_name[name] for name in listed]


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
    form = form or _form_of(root.place(next(iter(used))))
    folders = sorted(set(map(posixpath.dirname, used)))
    # The other files number the classes too, and show that an image has not found its own.
    if has_classes and listing.list_file and all(files):
        others = []
    elif path:
        others = _files_in(root, form, "", _DEEPEST)
    else:
        others = [file for folder in folders for file in _files_in(root, form, folder, 0)]
    annotations = _read_files(root, list(used), others, form, dialect, has_classes=has_classes)
    annotations = replace(annotations, name=path or root.location(folders[0]))
    below, by_name = tuple(posixpath.join(folder, "") for folder in folders), annotations.by_name
    strays = [f for f in others if f not in used and f.startswith(below) and by_name[f].boxes]
    if strays and all(files) and not listing.list_file:
        count = counted(len(strays), "annotation")
        warn(f"{annotations.name}: no image is there for {count}, such as {root.place(strays[0])}")
    may_lack_files = form == "yolo" and not named
    doubts = _doubts(listing, root, files, strays) if may_lack_files else {}
    chosen = [by_name[file] if file else Annotation() for file in files]
    for at, file in enumerate(files):
        if not file and (at in doubts or not may_lack_files):
            expected = root.place(posixpath.splitext(names[at])[0] + EXTENSIONS[form])
            chosen[at].fault = f"its annotation {expected} is missing{doubts.get(at, '')}"
    return annotations, chosen


def _doubts(
    images: Listing, root: Container, files: Sequence[str | None], strays: Sequence[str]
) -> dict[int, str]:
    """YOLO has no file for an image without objects. These may only have failed to find theirs."""
    pairs, doubts = list(zip(images.relative_paths(), files, strict=True)), {}
    annotated = {posixpath.dirname(image) for image, file in pairs if file}
    namesakes = {Path(file).stem.casefold(): file for file in strays}
    # A list leaves out images on purpose, so their files are no sign of a slip.
    stray = None if images.list_file else next(iter(strays), None)
    for at, image in ((at, image) for at, (image, file) in enumerate(pairs) if not file):
        as_voc = posixpath.splitext(image)[0] + ".xml"  # labelImg writes either form.
        other = as_voc if root.has_file(as_voc) else None
        if other := other or namesakes.get(Path(image).stem.casefold(), stray):
            doubts[at] = f", and no image takes {root.place(other)}; rename or remove that"
        elif posixpath.dirname(image) not in annotated:
            doubts[at] = ", as are all of its folder's; for no objects, give one an empty file"
    return doubts


def _find_files(listing: Listing, root: Container, form: str | None) -> list[str | None]:
    for extension in [EXTENSIONS[form]] if form else dict.fromkeys(EXTENSIONS.values()):
        probe = partial(_file_for, root, extension)
        files = find_all(root, listing.relative_paths(), listing.place, probe, beside=listing.root)
        if any(files):
            return files
    held = [printable(file.name) for file in islice(root.below(_DEEPEST), 3)]
    raise NotFoundError(
        f"no image has an annotation of its name: {root.name} has none for {listing.path(0)}, but "
        f"has {some_of(held) or 'no files'}. {known_forms()}"
    )


def _file_for(root: Container, extension: str, image: str) -> list[str]:
    stems = dict.fromkeys([IMAGE_SUFFIX.sub("", image), image, posixpath.splitext(image)[0]])
    files = (stem + end for stem in stems for end in (extension, extension.upper()))
    return [posixpath.normpath(file) for file in islice(filter(root.has_file, files), 1)]


def _form_of(file: str) -> str:
    forms = [form for form, extension in EXTENSIONS.items() if file.lower().endswith(extension)]
    if len(forms) != 1:
        raise UsageError(
            f"the form of {file} is not known, as text files look alike. {known_forms()}"
        )
    return forms[0]


def _files_in(root: Container, form: str, folder: str, depth: int) -> list[str]:
    files = (file.name for file in root.below(depth, folder))
    return [file for file in files if file.lower().endswith(EXTENSIONS[form])]


def _content(root: Container, path: str) -> bytes:
    limit = 256 if path.lower().endswith(".json") else 16  # labelme's file holds its image too.
    with located(root.place(path)):
        if len(content := b"".join(islice(root.chunks(path, _MIB), limit + 1))) > limit * _MIB:
            raise DataError(f"the file is above the limit of {limit} MiB")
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
    contents = _class_files(root, used) if form == "yolo" else {}
    names: set[Names] = set()
    for file, content in contents.items():
        try:
            names.add(classes_in(content, file, dialect.encoding).names)
        except DataError as error:
            if not has_classes:
                raise DataError(f"{error}; or name the classes with {option('classes')}") from None
    if len(names) > 1:
        raise DataError(
            f"{some_of([*map(printable, contents)], 3)} number the classes in different ways; "
            f"build from one folder at a time, with {option('append', True)}"
        )
    if form == "yolo" and dialect.has_poses is None:
        is_stated = any(re.search(rb"(?m)^kpt_shape", text) for text in contents.values())
        with located(root.name):
            has_poses = is_stated or formats.has_poses(_sample(root, used), dialect)
        dialect = replace(dialect, has_poses=has_poses)
    by_name, read = {}, formats.OF_ONE_IMAGE[form]
    for file in dict.fromkeys([*used, *others]):
        try:
            by_name[file] = read(_content(root, file), root.place(file), dialect)
        except DataError as error:
            by_name[file] = Annotation(fault=str(error))
    inputs = [root.name, *root.files, *contents]
    return Annotations(root.name, form, by_name, min(names, default=()), inputs)


def _sample(root: Container, files: Sequence[str]) -> Iterator[bytes]:
    for file in files[:: len(files) // _SAMPLED + 1]:
        with suppress(DataError):  # It is reported in its turn.
            yield _content(root, file)


def _class_files(root: Container, files: Sequence[str]) -> dict[str, bytes]:
    """The nearest to each of these. It may lie above folders named `labels` or for a split."""
    contents, whole, start = {}, root, ""
    if _on_disk(root.name) != str(Path(root.name)):  # It is a folder within an archive.
        whole, inner = archive_around(root.name, "an archive")
        start = inner + root.top
    for folder in sorted(set(map(posixpath.dirname, files))):
        for _ in range(3):
            paths = (posixpath.normpath(posixpath.join(start, folder, n)) for n in _CLASS_FILES)
            if path := next(filter(whole.has_file, paths), None):
                contents[whole.location(path)] = _content(whole, path)
                break
            name = os.path.basename(_absolute(root, folder))
            is_inside = posixpath.normpath(folder)[0] != "."
            if not (is_inside or name.lower() == "labels" or splits_in(name)):
                break
            folder = posixpath.normpath(posixpath.join(folder, ".."))
    return contents


def training_set(annotations: Annotations, dialect: Dialect) -> tuple[Classes | None, list[str]]:
    """The classes and files of the training set of this form beside a validation or test set."""
    place = (
        f"without {option('classes')}, {annotations.name} takes those of the training set beside it"
    )
    for path in training_paths(annotations.name) if annotations.form != "ssd" else ():
        with suppress(NotFoundError), located(place):
            other = _read_for_classes(path, annotations.form, dialect)
            if names := class_names(other):
                classes = training_classes((BACKGROUND, *names), path)
                return replace(classes, has_background=True), [*other.inputs, _on_disk(path)]
            break
    return None, []


def _read_for_classes(path: str, form: str, dialect: Dialect) -> Annotations:
    if form in EXTENSIONS:
        files = _files_in(root := open_files(path), form, "", _DEEPEST)
        # YOLO's names are all in its class file.
        others, dialect = [] if form == "yolo" else files, replace(dialect, has_poses=False)
        return _read_files(root, files[:1], others, form, dialect)
    if (is_parquet(path) or os.path.isdir(path)) and isinstance(rows := open_root(path), Parquet):
        return _read_parquet(rows, dialect)
    readers = {"coco": formats.read_coco_categories, "cvat": formats.read_cvat}
    return readers.get(form, formats.read_rows)(read_file(path), path, dialect)
