"""WebDataset's convention: the label of `x.jpg` is the number in `x.cls`."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from caffedb._files.archive import NOTE_NAMES, NOTES, Archive
from caffedb._files.members import is_visible
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.listing import Listing
from caffedb._util.wording import located, option, quoted, some_of
from caffedb.errors import DataError

CLASSES_MEMBER, TARGETS_MEMBER = NOTE_NAMES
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


def is_shard(stem: str, tar: Archive) -> bool:
    """Whether a tar among several is a part of the whole, rather than a class."""
    return bool(_SHARD_NUMBER.search(stem)) or any(_labels_by_image(tar.paths).values())


def _is_label(path: str) -> bool:
    return path.endswith(_LABEL) and is_visible(path)


def _key(path: str) -> str:
    """A sample's key ends at the first dot of its name."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _labels_by_image(paths: Sequence[str]) -> dict[str, Sequence[str]]:
    """`x.jpg` has `x.cls` and `x.input.png` has `x.output.cls`. Writers allow dots in keys too."""
    if not (labels := set(filter(_is_label, paths))):
        return {}
    namesakes = {image: image.rpartition(".")[0] + _LABEL for image in filter(is_image, paths)}
    by_key = defaultdict(list)
    for label in sorted(labels.difference(namesakes.values())):
        by_key[_key(label)].append(label)

    def labels_of(image: str) -> Sequence[str]:
        exact = [label for label in (namesakes[image], _key(image) + _LABEL) if label in labels]
        return exact[:1] or by_key.get(_key(image), ())

    return {image: labels_of(image) for image in namesakes}


def read_webdataset(root: Archive, *, no_labels: bool) -> Listing | None:
    """None if no image has a `.cls` file, which leaves the labels to its folders."""
    paths = root.paths
    if root.has_folder(TARGETS):
        paths = [path for path in paths if not _TARGET_FILE.search(path)]
    found = _labels_by_image(paths)
    if not any(found.values()):  # LaTeX's classes end in .cls too.
        if root.why_no_classes and not no_labels and any(entry[1] for entry in root.entries()):
            raise DataError(
                f"{root.name}: {root.why_no_classes}, or give {option('list')} or "
                f"{option('no_labels', True)}"
            )
        return None
    if no_labels:
        return Listing.of(root, found)
    with located(root.name):
        names, owners = _class_names(root), _owners(found)
    strays = sorted(label for label in filter(_is_label, paths) if label not in owners)
    listing = Listing.of(root, [*found, *strays])
    listing.faults = dict.fromkeys(strays, "this label has no image beside it")
    numbers = np.zeros(len(listing))
    for position, (image, labels) in enumerate(found.items()):
        try:
            numbers[position] = _number(labels[0] if labels else None, root)
        except DataError as error:
            listing.faults[image] = str(error)
    listing.give_labels(numbers, names)
    return listing


def _owners(labels_by_image: dict[str, Sequence[str]]) -> dict[str, str]:
    """The one image of each label."""
    owners: dict[str, str] = {}
    for image, labels in labels_by_image.items():
        for label in labels:
            if owners.setdefault(label, image) != image or len(labels) > 1:
                members = [*map(quoted, dict.fromkeys([owners[label], image, *labels]))]
                raise DataError(
                    f"a sample has two images or two labels ({some_of(members)}); give the wanted "
                    f"ones in a {option('list')}"
                )
    return owners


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
        raise DataError(
            "its shards have different class names; build each, and add with "
            f"{option('append', True)}"
        )
    return (found.pop() or None) if found else None
