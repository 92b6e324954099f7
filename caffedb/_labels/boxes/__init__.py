"""Each image's boxes, from a file for each or from one table of them all."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.boxes.coco import read_coco, read_ssd_json
from caffedb._labels.boxes.lines import read_csv, read_ssd, read_yolo
from caffedb._labels.boxes.marks import Marks, Table
from caffedb._labels.boxes.matching import file_beside, names_in_table, warn_of_other_folders
from caffedb._labels.boxes.voc import read_voc
from caffedb._labels.listing import Listing
from caffedb._labels.splits import warn_of_other_split
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError, UsageError

_LARGEST_FILE = 16 << 20
_TRIED = 1000
_DEEPEST = 8


@dataclass(frozen=True)
class Format:
    ending: str
    read: Callable[[bytes, str], Marks]
    may_be_absent: bool = False
    """Whether an image without a file is one without objects."""


OF_ONE_IMAGE = {
    "voc": Format(".xml", read_voc),
    "yolo": Format(".txt", read_yolo, may_be_absent=True),
    "ssd": Format(".txt", read_ssd),
    "coco": Format(".json", read_ssd_json),
}
OF_MANY_IMAGES: Mapping[str, Callable[[bytes, str], Table]] = {"coco": read_coco, "csv": read_csv}
TABLE_ENDINGS = {".json": "coco", ".csv": "csv", ".tsv": "csv"}

_WHICH_TEXT = (
    "are text files, whose forms look alike; give --box-format yolo for a class and a box's centre "
    "and size as fractions, or --box-format ssd for a label and its corners in pixels"
)


def marks_in_files(listing: Listing, root: Container, name: str | None) -> Iterator[Marks]:
    """From a file for each image in `root`, by the image's path unless the list names it."""
    named = listing.annotations
    form = _format_of(listing, root, name)
    found, owners, folders = 0, dict[str, str](), dict[str, bool]()
    for position in range(len(listing)):
        if named is None:
            (path, exists), own = file_beside(root, listing, position, form.ending), root
        else:
            path, own = named.relative_path(position), named.root
            own = root if root.has_file(path) else own
            exists = own.has_file(path)
        if exists and not found and named is None:
            warn_of_other_split(listing.path(position), own.place(path))
        found += exists
        stem = IMAGE_SUFFIX.sub("", listing.relative_path(position))
        folder = posixpath.dirname(stem)
        folders[folder] = exists or folders.get(folder, False)
        if exists and named is None and owners.setdefault(path, stem) != stem:
            yield Marks(fault=f"{own.place(path)} could be of {owners[path]} too; list each one's")
        elif exists:
            yield _read(form, own, path)
        elif form.may_be_absent and named is None:
            yield Marks()
        else:
            yield Marks(fault=f"its annotation {own.place(path)} is missing")
    if named is None and not found:
        raise _none_found(listing, root, form.ending)
    bare = [listing.root.place(folder) for folder, has_any in folders.items() if not has_any]
    if bare and named is None and form.may_be_absent:
        warn(
            f"no image in {some_of(bare, 3, ' or ')} has a file in {root.name}, so those are "
            "stored as having no objects; if they have annotations elsewhere, build from each "
            "folder with its own, and give --append"
        )
    if named is None and listing.list_file is None:
        _warn_of_strays(listing, root, form.ending, found)


def _format_of(listing: Listing, root: Container, name: str | None) -> Format:
    if name is not None:
        return OF_ONE_IMAGE[name]
    if listing.annotations is not None:
        ending = listing.annotations.relative_path(0).rpartition(".")[2].lower()
        if ending == "txt":
            raise UsageError(f"the annotations in {listing.list_file} {_WHICH_TEXT}")
        return next(form for form in OF_ONE_IMAGE.values() if form.ending == f".{ending}")
    for ending in (".xml", ".txt"):
        files = (file_beside(root, listing, position, ending) for position in range(len(listing)))
        if any(exists for _, exists in files):
            if ending == ".txt":
                raise UsageError(f"the annotations in {root.name} {_WHICH_TEXT}")
            return OF_ONE_IMAGE["voc"]
    raise _none_found(listing, root, ".xml")


def _read(form: Format, root: Container, path: str) -> Marks:
    try:
        with located(file := root.place(path)):
            content = b"".join(islice(root.chunks(path, _LARGEST_FILE), 2))
            if len(content) > _LARGEST_FILE:
                raise DataError("the file is above the limit of 16 MiB for one image's boxes")
        return form.read(content, file)
    except DataError as error:
        return Marks(fault=str(error))


def _none_found(listing: Listing, root: Container, ending: str) -> NotFoundError:
    files = [file.name for file in islice(root.below(_DEEPEST), _TRIED)]
    remedy = "give the two folders in which the images and their annotations have the same paths"
    if tables := [own for own in files if own.endswith(tuple(TABLE_ENDINGS))]:
        remedy += f", or give --boxes one file for all, such as {root.place(tables[0])}"
    expected = root.place(file_beside(root, listing, 0, ending)[0])
    return NotFoundError(
        f"no image has an annotation: that of {listing.path(0)} would be {expected}, but "
        f"{root.name} has {some_of(files, 3) or 'no files'}; {remedy}"
    )


def _warn_of_strays(listing: Listing, root: Container, ending: str, found: int) -> None:
    files = [
        file.name
        for file in root.below(_DEEPEST)
        if file.name.lower().endswith(ending) and not file.name.endswith("classes.txt")
    ]
    if len(files) > found:
        used = {file_beside(root, listing, i, ending)[0] for i in range(len(listing))}
        strays = [own for own in files if own not in used]
        warn(
            f"{root.name}: no image is there for {counted(len(strays), 'annotation')}, such as "
            f"{strays[0]}; check its name and its folder"
        )


def marks_in_table(listing: Listing, table: Table, file: str, *, skip_bad: bool) -> list[Marks]:
    """Images that the table has and the root lacks are added to the listing, to be skipped."""
    names = names_in_table(listing, table.by_name, file)
    unknown = [position for position, name in enumerate(names) if name is None]
    if len(unknown) == len(names):
        raise NotFoundError(
            f"{file} has none of the images, such as {listing.path(0)}, but has "
            f"{some_of([quoted(name) for name in table.by_name], 3) or 'no others'}; give the "
            "folder that holds those"
        )
    used = set(names)
    absent = [] if listing.list_file else [name for name in table.by_name if name not in used]
    if absent and not skip_bad:
        raise NotFoundError(
            f"{file}: {listing.root.name} lacks {len(absent):,} of its "
            f"{counted(len(table.by_name), 'image')} ({some_of([quoted(n) for n in absent], 3)}); "
            "add them, list the images that you have, or go on with --skip-bad"
        )
    warn_of_other_folders(listing, names, file)
    if unknown:
        warn(
            f"{file} does not mention {counted(len(unknown), 'image')}, such as "
            f"{listing.path(unknown[0])}; those are stored as having no objects, unless you also "
            f"give --list {file}, which takes only its own"
        )
    for name in absent:
        listing.append(name, name.lstrip("/"))
    missing = [Marks(fault="the file is missing")] * len(absent)
    return [Marks() if name is None else table.by_name[name] for name in names] + missing
