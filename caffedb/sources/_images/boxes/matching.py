"""Open what `boxes` or a list names, and find each image's annotation in it."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from caffedb._files.archive import open_enclosing_archive, open_files, read_file, split_archive_path
from caffedb._files.container import Container
from caffedb._files.lmdb import ImageLmdb
from caffedb._files.parquet import Parquet, is_parquet
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.class_file import parse_classes
from caffedb._labels.classes import training_classes
from caffedb._labels.listing import Listing
from caffedb._labels.matching import find_all
from caffedb._labels.splits import splits_in, training_paths
from caffedb._labels.table import parquet_table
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
    known_formats,
)
from caffedb.sources._images.boxes.numbering import class_names
from caffedb.sources._images.roots import open_root

_CLASS_FILES = ("classes.txt", "data.yaml", "dataset.yaml", "obj.names")
_MIB = 1 << 20
_DEEPEST = 8
_SAMPLED = 100


def read_dataset_file(
    path: str, root: Container, format: str | None, dialect: Dialect
) -> Annotations | None:
    """Read one file for a whole dataset. Return None if `path` has a file for each image."""
    if isinstance(root, Parquet) and os.path.realpath(path) == os.path.realpath(root.name):
        return _read_parquet(root, dialect)
    extension = "" if os.path.isdir(path) else Path(path).suffix.lower()
    if format in EXTENSIONS and extension in formats.DATASET_FORMATS:
        raise UsageError(
            f"{option('box_format', format)} needs {option('boxes')} to name a folder, not {path}"
        )
    format = format or formats.DATASET_FORMATS.get(extension)
    if format in formats.DATASET_READERS and not os.path.isdir(path):
        annotations = formats.DATASET_READERS[format](read_file(path), path, dialect)
        return replace(annotations, inputs=[_on_disk(path)])
    if is_parquet(extension) or extension == ".txt":
        raise UsageError(f"{path} cannot be given by itself. {known_formats()}")
    return None


def _on_disk(path: str) -> str:
    return str((split_archive_path(Path(path)) or [Path(path)])[0])


def _read_parquet(root: Parquet, dialect: Dialect) -> Annotations:
    names = root.tables[0].object_names
    for file in root.tables:
        if file.object_names != names:
            raise DataError(f"{file.name} has other class names; give the files of one dataset")
    annotations = formats.read_objects(parquet_table(root), root.paths, names, dialect)
    return replace(annotations, inputs=root.files)


def match_dataset_file(
    annotations: Annotations, root: Container, listing: Listing | None
) -> tuple[Listing, list[Annotation]]:
    """Return the images and their annotations. Without a listing, the file chooses the images."""
    names = list(annotations.by_name)
    paths = find_all(root, names, lambda _: annotations.name)
    if names and not any(paths):
        raise NotFoundError(
            f"{annotations.name}: {root.name} has none of its images, such as {quoted(names[0])}; "
            "give the folder that holds them under those names"
        )
    # A val.json may well choose among the images of `train`, but hardly the other way round.
    apart = set(Path(_absolute(root, "")).parts[-2:]) - set(Path(annotations.name).absolute().parts)
    splits = {split for folder in apart for split in splits_in(folder)}
    if [*splits_in(Path(annotations.name).name)] == ["train"] and splits in ({"val"}, {"test"}):
        raise DataError(
            f"{annotations.name} is named for another split than {root.name}, whose images may "
            "only be namesakes; give the file of that split, or rename this one"
        )
    owners, absolute = dict[str, str](), cache(partial(_absolute, root))
    for name, path in zip(names, paths, strict=True):
        if path and (twin := owners.setdefault(absolute(path), name)) != name:
            raise DataError(
                f"{annotations.name}: {quoted(twin)} and {quoted(name)} are one image; spell them "
                "alike"
            )
    unknown = Annotation(fault=f"{annotations.name} does not mention it, so its boxes are unknown")
    if listing is None:
        present = sorted(filter(None, paths), key=lambda path: path.split("/"))
        if isinstance(root, Parquet | ImageLmdb):
            present.sort(key=root.position_of)
        missing = [name.lstrip("/") for name, path in zip(names, paths, strict=True) if not path]
        listing = Listing.of(root, present + missing)
        unknown = Annotation(
            fault=f"{annotations.name} has it, but it is missing; {option('list')} chooses images"
        )
    listed = (owners.get(absolute(path)) for path in listing.relative_paths())
    return listing, [unknown if name is None else annotations.by_name[name] for name in listed]


def _absolute(root: Container, path: str) -> str:
    return os.path.abspath(root.location(path))


def match_image_files(
    listing: Listing, path: str | None, format: str | None, dialect: Dialect, *, has_classes: bool
) -> tuple[Annotations, list[Annotation]]:
    """Return all the annotations, and each image's, which the list names or its path finds."""
    root, named = open_files(path).out_of_order() if path else listing.root, listing.annotations
    names = (named or listing).relative_paths()
    files = find_all(root, names, listing.place) if named else _find_files(listing, root, format)
    if not any(files):  # The list's paths start at the images, or none of its files is there.
        path, root, files = None, listing.root, list(names)
    used = dict.fromkeys(filter(None, files))
    format = format or _infer_format(root.place(next(iter(used))))
    folders = sorted(set(map(posixpath.dirname, used)))
    # The other files number the classes too, and show that an image has not found its own.
    if has_classes and listing.list_file and all(files):
        all_files = []
    elif path:
        all_files = _files_in(root, format, "", _DEEPEST)
    else:
        all_files = [file for folder in folders for file in _files_in(root, format, folder, 0)]
    annotations = _read_files(root, list(used), all_files, format, dialect, has_classes=has_classes)
    annotations = replace(annotations, name=path or root.location(folders[0]))
    below, by_name = tuple(posixpath.join(folder, "") for folder in folders), annotations.by_name
    strays = [f for f in all_files if f not in used and f.startswith(below) and by_name[f].boxes]
    if strays and all(files) and not listing.list_file:
        count = counted(len(strays), "annotation")
        warn(f"{annotations.name}: no image is there for {count}, such as {root.place(strays[0])}")
    may_lack_files = format == "yolo" and not named
    signs = _signs_of_loss(listing, root, files, strays) if may_lack_files else {}
    chosen = [by_name[file] if file else Annotation() for file in files]
    for at, file in enumerate(files):
        if not file and (at in signs or not may_lack_files):
            expected = root.place(posixpath.splitext(names[at])[0] + EXTENSIONS[format])
            chosen[at].fault = f"its annotation {expected} is missing{signs.get(at, '')}"
    return annotations, chosen


def _signs_of_loss(
    images: Listing, root: Container, files: Sequence[str | None], strays: Sequence[str]
) -> dict[int, str]:
    """Return, by position, why a missing YOLO file may not mean an image without objects."""
    pairs, signs = list(zip(images.relative_paths(), files, strict=True)), {}
    annotated = {posixpath.dirname(image) for image, file in pairs if file}
    namesakes = {Path(file).stem.casefold(): file for file in strays}
    # A list leaves out images on purpose, so their files are no sign of a slip.
    stray = None if images.list_file else next(iter(strays), None)
    for at, image in ((at, image) for at, (image, file) in enumerate(pairs) if not file):
        as_voc = posixpath.splitext(image)[0] + ".xml"  # labelImg writes either form.
        namesake = namesakes.get(Path(image).stem.casefold(), stray)
        if suspect := as_voc if root.has_file(as_voc) else namesake:
            signs[at] = f", and no image takes {root.place(suspect)}; rename or remove that"
        elif posixpath.dirname(image) not in annotated:
            signs[at] = ", as are all of its folder's; for no objects, give one an empty file"
    return signs


def _find_files(listing: Listing, root: Container, format: str | None) -> list[str | None]:
    for extension in [EXTENSIONS[format]] if format else dict.fromkeys(EXTENSIONS.values()):
        probe = partial(_file_for, root, extension)
        files = find_all(root, listing.relative_paths(), listing.place, probe, beside=listing.root)
        if any(files):
            return files
    held = [printable(file.name) for file in islice(root.below(_DEEPEST), 3)]
    raise NotFoundError(
        f"no image has an annotation of its name: {root.name} has none for {listing.path(0)}, but "
        f"has {some_of(held) or 'no files'}. {known_formats()}"
    )


def _file_for(root: Container, extension: str, image: str) -> list[str]:
    stems = dict.fromkeys([IMAGE_SUFFIX.sub("", image), image, posixpath.splitext(image)[0]])
    files = (stem + end for stem in stems for end in (extension, extension.upper()))
    return [posixpath.normpath(file) for file in islice(filter(root.has_file, files), 1)]


def _infer_format(file: str) -> str:
    matches = [name for name, ending in EXTENSIONS.items() if file.lower().endswith(ending)]
    if len(matches) != 1:
        raise UsageError(
            f"the form of {file} is not known, as text files look alike. {known_formats()}"
        )
    return matches[0]


def _files_in(root: Container, format: str, folder: str, depth: int) -> list[str]:
    files = (file.name for file in root.below(depth, folder))
    return [file for file in files if file.lower().endswith(EXTENSIONS[format])]


def _content(root: Container, path: str) -> bytes:
    limit = 256 if path.lower().endswith(".json") else 16  # labelme's file holds its image too.
    with located(root.place(path)):
        if len(content := b"".join(islice(root.chunks(path, _MIB), limit + 1))) > limit * _MIB:
            raise DataError(f"the file is above the limit of {limit} MiB")
    return content


def _read_files(
    root: Container,
    used: Sequence[str],
    all_files: Sequence[str],
    format: str,
    dialect: Dialect,
    *,
    has_classes: bool = False,
) -> Annotations:
    """Read a file for each image. YOLO's class file names its numbers, and may declare poses."""
    contents = _class_files(root, used) if format == "yolo" else {}
    names: set[Names] = set()
    for file, content in contents.items():
        try:
            names.add(parse_classes(content, file, dialect.encoding).names)
        except DataError as error:
            if not has_classes:
                raise DataError(f"{error}; or name the classes with {option('classes')}") from None
    if len(names) > 1:
        raise DataError(
            f"{some_of([*map(printable, contents)], 3)} number the classes in different ways; "
            f"build from one folder at a time, with {option('append', True)}"
        )
    if format == "yolo" and dialect.has_poses is None:
        is_stated = any(re.search(rb"(?m)^kpt_shape", text) for text in contents.values())
        with located(root.name):
            has_poses = is_stated or formats.has_poses(_sample(root, used), dialect)
        dialect = replace(dialect, has_poses=has_poses)
    by_name, read = {}, formats.IMAGE_READERS[format]
    for file in dict.fromkeys([*used, *all_files]):
        try:
            by_name[file] = read(_content(root, file), root.place(file), dialect)
        except DataError as error:
            by_name[file] = Annotation(fault=str(error))
    inputs = [root.name, *root.files, *contents]
    return Annotations(root.name, format, by_name, min(names, default=()), inputs)


def _sample(root: Container, files: Sequence[str]) -> Iterator[bytes]:
    for file in files[:: len(files) // _SAMPLED + 1]:
        with suppress(DataError):  # It is reported in its turn.
            yield _content(root, file)


def _class_files(root: Container, files: Sequence[str]) -> dict[str, bytes]:
    """Return each file's nearest class file, which may lie above `labels` or a split's folder."""
    contents, whole, start = {}, root, ""
    if _on_disk(root.name) != str(Path(root.name)):  # It is a folder within an archive.
        whole, inner = open_enclosing_archive(root.name, "an archive")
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


def training_set_classes(
    annotations: Annotations, dialect: Dialect
) -> tuple[Classes | None, list[str]]:
    """Return the classes and files of the training set beside a validation or test set."""
    name = annotations.name
    place = f"without {option('classes')}, {name} takes those of the training set beside it"
    for path in training_paths(name) if annotations.format != "ssd" else ():
        with suppress(NotFoundError), located(place):
            training = _read_for_classes(path, annotations.format, dialect)
            if names := class_names(training):
                classes = training_classes((BACKGROUND, *names), path)
                return replace(classes, has_background=True), [*training.inputs, _on_disk(path)]
            break
    return None, []


def _read_for_classes(path: str, format: str, dialect: Dialect) -> Annotations:
    if format in EXTENSIONS:
        files = _files_in(root := open_files(path), format, "", _DEEPEST)
        # YOLO's names are all in its class file.
        all_files, dialect = [] if format == "yolo" else files, replace(dialect, has_poses=False)
        return _read_files(root, files[:1], all_files, format, dialect)
    if (is_parquet(path) or os.path.isdir(path)) and isinstance(rows := open_root(path), Parquet):
        return _read_parquet(rows, dialect)
    readers = formats.DATASET_READERS | {"coco": formats.read_coco_categories}
    return readers.get(format, formats.read_rows)(read_file(path), path, dialect)
