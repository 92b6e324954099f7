"""WebDataset's convention: the label of `x.jpg` is the number in `x.cls`."""

import json
import re
from array import array
from collections.abc import Callable, Iterable, Sequence

from caffedb._util.wording import quoted
from caffedb.errors import DataError
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, OwnImages
from caffedb.sources._images.roots.members import is_visible

MOST_CLASS_NAMES_BYTES = 64 << 20
MOST_LABEL_BYTES = 64
_LABEL = ".cls"
_UNTYPED_IMAGES = (".img", ".image")
_SHARD_NUMBER = re.compile(r"(\A|[-_.])\d{3,}\Z")


def is_image(path: str) -> bool:
    return bool(IMAGE_SUFFIX.search(path) or path.endswith(_UNTYPED_IMAGES)) and is_visible(path)


def holds_class_names(path: str) -> bool:
    return path.rpartition("/")[2] == "__classes__"


def has_labels(paths: Sequence[str]) -> bool:
    """LaTeX's classes end in .cls too, so one must belong to an image."""
    labels = {path for path in paths if path.endswith(_LABEL)}
    return bool(labels) and any(_label_of(path, labels) for path in paths if is_image(path))


def is_shard(stem: str, paths: Sequence[str]) -> bool:
    """Whether a tar among several is a part of the whole, rather than a class."""
    return bool(_SHARD_NUMBER.search(stem)) or has_labels(paths)


def _label_of(image: str, labels: set[str]) -> str | None:
    """A sample's key ends at the first dot of its name, though writers allow dots in keys."""
    folder, slash, name = image.rpartition("/")
    keys = (name.rpartition(".")[0], name.partition(".")[0])
    return next((path for key in keys if (path := folder + slash + key + _LABEL) in labels), None)


def read_samples(
    name: str, paths: Sequence[str], read: Callable[[str], bytes], names: tuple[str, ...] | None
) -> OwnImages:
    labels = {path for path in paths if path.endswith(_LABEL) and is_visible(path)}
    owners: dict[str, str] = {}
    images, numbers, faults = list(filter(is_image, paths)), array("d"), {}
    for image in images:
        label = _label_of(image, labels)
        if label and owners.setdefault(label, image) != image:
            raise DataError(
                f"{name}: the sample of {quoted(label)} has two images, {quoted(owners[label])} "
                f"and {quoted(image)}; name the wanted ones in a --list"
            )
        try:
            numbers.append(_number(label, read))
        except DataError as error:
            numbers.append(0)
            faults[image] = str(error)
    for label in sorted(labels - owners.keys()):
        images.append(label)
        numbers.append(0)
        faults[label] = "this label has no image beside it"
    return OwnImages(images, numbers, names, faults)


def _number(label: str | None, read: Callable[[str], bytes]) -> int:
    if label is None:
        raise DataError(f"it has no {_LABEL} file with its label, as the other images have")
    text = read(label)
    if len(text) >= MOST_LABEL_BYTES or not re.fullmatch(rb"\s*[-+]?[0-9]{1,15}\s*", text):
        raise DataError(f"its label {quoted(text)} is not a whole number")
    return int(text)


def parse_class_names(contents: Iterable[bytes]) -> tuple[str, ...] | None:
    """The names that every shard gives."""
    found = set()
    for content in contents:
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
