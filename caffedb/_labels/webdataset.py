"""WebDataset's convention: the label of `x.jpg` is the number in `x.cls`."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence

from caffedb._containers.archive import NOTES, Archive
from caffedb._containers.members import is_visible
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.listing import Listing
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError

CLASSES_MEMBER, TARGETS_MEMBER = "__classes__", "__targets__"
"""They describe their shard. The webdataset and datasets libraries both skip names of this form."""
CLASS_NAMES, TARGETS = f"{NOTES}{CLASSES_MEMBER}/", f"{NOTES}{TARGETS_MEMBER}/"
"""The hidden folders in which a root has those of each shard."""
_TARGET_FILE = re.compile(r"\.(mask|target)\.\w+\Z")
_MOST_CLASS_NAMES_BYTES = 64 << 20
_MOST_LABEL_BYTES = 64
_LABEL = ".cls"
_UNTYPED_IMAGES = (".img", ".image")
_SHARD_NUMBER = re.compile(r"(\A|[-_./])\d{3,}\Z")


def is_image(path: str) -> bool:
    return bool(IMAGE_SUFFIX.search(path) or path.endswith(_UNTYPED_IMAGES)) and is_visible(path)


def with_notes(shard: Archive, number: int = 0) -> Archive:
    """The shard with the members that describe it in the hidden folders, under its number."""
    notes = {
        path: f"{NOTES}{name}/{number}/{path}"
        for path in shard.paths
        if (name := path.rpartition("/")[2]) in (CLASSES_MEMBER, TARGETS_MEMBER)
    }
    members = (each._replace(path=notes.get(each.path, each.path)) for each in shard.members())
    return Archive(shard.name, shard.parts, members) if notes else shard


def _has_labels(paths: Sequence[str]) -> bool:
    """LaTeX's classes end in .cls too, so one must belong to an image."""
    labels = _labels(paths)
    return bool(labels) and any(map(_label_finder(paths, labels), filter(is_image, paths)))


def is_shard(stem: str, tar: Archive) -> bool:
    """Whether a tar among several is a part of the whole, rather than a class."""
    return bool(_SHARD_NUMBER.search(stem)) or _has_labels(tar.paths)


def _key(path: str) -> str:
    """A sample's key ends at the first dot of its name."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _labels(paths: Sequence[str]) -> set[str]:
    return {path for path in paths if path.endswith(_LABEL) and is_visible(path)}


def _label_finder(paths: Sequence[str], labels: set[str]) -> Callable[[str], list[str]]:
    """`x.jpg` has `x.cls` and `x.input.png` has `x.output.cls`. Writers allow dots in keys too."""

    def namesake(image: str) -> str:
        return image.rpartition(".")[0] + _LABEL

    fields = defaultdict(list)
    for label in sorted(labels.difference(map(namesake, filter(is_image, paths)))):
        fields[_key(label)].append(label)

    def labels_of(image: str) -> list[str]:
        exact = [label for label in (namesake(image), _key(image) + _LABEL) if label in labels]
        return exact[:1] or fields.get(_key(image), [])

    return labels_of


def read_webdataset(root: Archive, *, no_labels: bool) -> Listing | None:
    """None if it has no `.cls` files, which leaves the labels to its folders."""
    name, paths = root.name, root.paths
    if not _has_labels(paths):
        if root.why_no_classes and not no_labels and any(entry[1] for entry in root.entries()):
            raise DataError(f"{name}: {root.why_no_classes}, or give --list or --no-labels")
        return None
    if any(root.starting_with(TARGETS)):
        paths = [path for path in paths if not _TARGET_FILE.search(path)]
    if no_labels:
        return Listing.of(root, filter(is_image, paths))
    with located(name):
        names = _class_names(root)
    labels = _labels(paths)
    labels_of = _label_finder(paths, labels)
    owners: dict[str, str] = {}
    images, numbers, faults = list(filter(is_image, paths)), array("d"), {}
    for image in images:
        if len(found := labels_of(image)) > 1:
            raise DataError(
                f"{name}: {quoted(image)} has the labels {some_of(list(map(quoted, found)))}; "
                "give the wanted ones in a --list"
            )
        label = found[0] if found else None
        if label and owners.setdefault(label, image) != image:
            raise DataError(
                f"{name}: the sample of {quoted(label)} has two images, {quoted(owners[label])} "
                f"and {quoted(image)}; name the wanted ones in a --list"
            )
        try:
            numbers.append(_number(label, root))
        except DataError as error:
            numbers.append(0)
            faults[image] = str(error)
    for label in sorted(labels - owners.keys()):
        images.append(label)
        numbers.append(0)
        faults[label] = "this label has no image beside it"
    listing = Listing.of(root, images)
    listing.give_labels(numbers, names)
    listing.faults = faults
    return listing


def _number(label: str | None, root: Archive) -> int:
    if label is None:
        raise DataError(f"it has no {_LABEL} file with its label, as the other images have")
    text = root.read(label) if root.size(label) < _MOST_LABEL_BYTES else root.head(label)
    if len(text) >= _MOST_LABEL_BYTES or not re.fullmatch(rb"\s*[-+]?[0-9]{1,15}\s*", text):
        raise DataError(f"its label {quoted(text)} is not a whole number")
    return int(text)


def _class_names(root: Archive) -> tuple[str, ...] | None:
    """The names that every shard gives."""
    found = set()
    for path in root.starting_with(CLASS_NAMES):
        if root.size(path) > _MOST_CLASS_NAMES_BYTES:
            raise DataError("its class names are above the limit of 64 MiB")
        content = b"".join(root.chunks(path))
        try:
            names = json.loads(content)
        except (ValueError, RecursionError):
            names = None
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise DataError("its class names are not a JSON list of texts; export it again")
        found.add(tuple(names))
    if len(found) > 1:
        raise DataError("its shards have different class names; build each, and add with --append")
    return (found.pop() or None) if found else None
