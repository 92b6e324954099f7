"""Read labels by WebDataset's convention, in which the label of `x.jpg` is in `x.cls`."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from caffedb._files.archive import METADATA_FOLDER, METADATA_MEMBERS, Archive
from caffedb._files.members import is_visible
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.listing import Listing
from caffedb._util.wording import located, option, quoted, some_of
from caffedb.errors import DataError

CLASSES_MEMBER, TARGETS_MEMBER = METADATA_MEMBERS
# An archive keeps those two members of each shard in these hidden folders.
_CLASS_NAMES = f"{METADATA_FOLDER}{CLASSES_MEMBER}/"
TARGETS = f"{METADATA_FOLDER}{TARGETS_MEMBER}/"
_TARGET_FILE = re.compile(r"\.(mask|target)\.\w+\Z")
_MOST_CLASS_NAMES_BYTES = 64 << 20
_MOST_LABEL_BYTES = 64
_CLS = ".cls"
_UNTYPED_IMAGES = (".img", ".image")
_SHARD_NUMBER = re.compile(r"(\A|[-_./])\d{3,}\Z")


def is_image(path: str) -> bool:
    return bool(IMAGE_SUFFIX.search(path) or path.endswith(_UNTYPED_IMAGES)) and is_visible(path)


def is_shard(stem: str, tar: Archive) -> bool:
    """Tell whether a tar among several is a part of the whole, rather than a class."""
    return bool(_SHARD_NUMBER.search(stem)) or any(_labels_by_image(tar.paths).values())


def _is_label(path: str) -> bool:
    return path.endswith(_CLS) and is_visible(path)


def _key(path: str) -> str:
    """Return a sample's key, which ends at the first dot of its file's name."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _labels_by_image(paths: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return each image's label files, as `x.cls` for `x.jpg` or `x.output.cls` for `x.in.png`."""
    if not (labels := set(filter(_is_label, paths))):
        return {}
    namesakes = {image: image.rpartition(".")[0] + _CLS for image in filter(is_image, paths)}
    by_key = defaultdict(list)
    for label in sorted(labels.difference(namesakes.values())):
        by_key[_key(label)].append(label)
    label_files: dict[str, Sequence[str]] = {}
    for image, namesake in namesakes.items():
        exact = [label for label in (namesake, _key(image) + _CLS) if label in labels]
        label_files[image] = exact[:1] or by_key.get(_key(image), ())
    return label_files


def read_webdataset(root: Archive, *, no_labels: bool) -> Listing | None:
    """Return the images with their labels, or None if no image has a `.cls` file."""
    paths = root.paths
    if root.has_folder(TARGETS):
        paths = [path for path in paths if not _TARGET_FILE.search(path)]
    label_files = _labels_by_image(paths)
    if not any(label_files.values()):  # LaTeX's classes end in .cls too.
        if root.class_folder_error and not no_labels and any(entry[1] for entry in root.entries()):
            raise DataError(
                f"{root.name}: {root.class_folder_error}, or give {option('list')} or "
                f"{option('no_labels', True)}"
            )
        return None
    if no_labels:
        return Listing.of(root, label_files)
    with located(root.name):
        names, images = _read_class_names(root), _images_by_label(label_files)
    orphans = sorted(label for label in filter(_is_label, paths) if label not in images)
    listing = Listing.of(root, [*label_files, *orphans])
    listing.faults = dict.fromkeys(orphans, "this label has no image beside it")
    numbers = np.zeros(len(listing))
    for position, (image, labels) in enumerate(label_files.items()):
        try:
            numbers[position] = _read_label(labels[0] if labels else None, root)
        except DataError as error:
            listing.faults[image] = str(error)
    listing.set_labels(numbers, names)
    return listing


def _images_by_label(labels_by_image: dict[str, Sequence[str]]) -> dict[str, str]:
    """Return the image of each label file. Raise if a sample has two images or two labels."""
    images: dict[str, str] = {}
    for image, labels in labels_by_image.items():
        for label in labels:
            if images.setdefault(label, image) != image or len(labels) > 1:
                members = [*map(quoted, dict.fromkeys([images[label], image, *labels]))]
                raise DataError(
                    f"a sample has two images or two labels ({some_of(members)}); give the wanted "
                    f"ones in a {option('list')}"
                )
    return images


def _read_label(label: str | None, root: Archive) -> int:
    if label is None:
        raise DataError(f"it has no {_CLS} file with its label, as the other images have")
    text = root.read(label) if root.size(label) < _MOST_LABEL_BYTES else root.head(label)
    if len(text) >= _MOST_LABEL_BYTES or not re.fullmatch(rb"\s*[-+]?[0-9]{1,15}\s*", text):
        raise DataError(f"its label {quoted(text)} is not a whole number")
    return int(text)


def _read_class_names(root: Archive) -> tuple[str, ...] | None:
    """Return the class names that the shards record, which must all be the same."""
    distinct = set()
    for path in root.starting_with(_CLASS_NAMES):
        if root.size(path) > _MOST_CLASS_NAMES_BYTES:
            raise DataError("its class names are above the limit of 64 MiB")
        content = b"".join(root.chunks(path))
        try:
            names = json.loads(content)
        except (ValueError, RecursionError):
            names = None
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise DataError("its class names are not a JSON list of texts; export it again")
        distinct.add(tuple(names))
    if len(distinct) > 1:
        raise DataError(
            "its shards have different class names; build each, and add with "
            f"{option('append', True)}"
        )
    return (distinct.pop() or None) if distinct else None
