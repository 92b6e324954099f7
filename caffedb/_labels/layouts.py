"""How downloads are laid out: folders that are no classes, and the training set beside a set."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.words import MASK_HEADING, folded, splits_in
from caffedb._util.wording import command, printable, some_of
from caffedb.errors import DataError

_IMAGES = re.compile(r"(jpeg|png)?(images?|imgs?)|leftimg8bit")
_TARGETS = re.compile(rf"{MASK_HEADING.pattern}|ann(o|ot)?s?|gtfine|trimaps")
_ABOUT_IMAGES = re.compile(rf"{_TARGETS.pattern}|imagesets|meta")
_NAMED_AS_MASK = re.compile(r"([-_](?i:mask|seg|segmentation|label|gt))\.\w+\Z")
_HELD_OUT = re.compile(
    r"(?i)(?<![a-z])(test(ing)?|val(id(ation)?)?|dev|eval(uation)?)(?=(set|data)?(?![a-z]))"
)
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+[^.]*(?=\.parquet\Z)")
_NAMING_PARTS = 3


def training_paths(path: str | os.PathLike[str]) -> list[str]:
    """Where the training set would be, if the end of this path names a validation or test set."""
    parts = PurePath(os.path.abspath(path)).parts
    found = []
    for count in range(1, _NAMING_PARTS + 1):  # As in val/images, and in seg_test/seg_test.
        end = os.path.join(*parts[-count:])
        for word in (
            ("train", "training", "Train", "Training", "TRAIN") if _HELD_OUT.search(end) else ()
        ):
            other = os.path.join(*parts[:-count], _SHARD.sub("-*", _HELD_OUT.sub(word, end)))
            found.append(other if os.path.isabs(path) else os.path.relpath(other))
    return list(dict.fromkeys(found))


def are_like_classes(folders: Sequence[str]) -> bool:
    splits = sum(bool(splits_in(folder)) for folder in folders)
    return not (
        splits == len(folders) or 2 * splits > max(len(folders), 2) or _images_among(folders)
    )


def check_are_classes(root: Container, folders: Sequence[str], *, has_masks: bool) -> None:
    """Raises with the command that suits the layout."""
    first = _subfolders(root, folders[0])
    others = (set(_subfolders(root, folder)) for folder in folders[1:])
    if not are_like_classes(folders):
        layout = "they are named as the parts of a dataset are"
    elif len(first) > 1 and (
        len(folders) == 1 or any(len(each.intersection(first)) > 1 for each in others)
    ):
        layout = f"the classes seem to lie below them ({some_of([*map(printable, first)], 3)})"
    else:
        return
    images, beside = _images_and_targets(root, "")
    options = " and the options for its masks" if has_masks else ""
    words = [] if has_masks else _options_for(root, images, beside)
    raise DataError(
        f"{root.name}: its folders {some_of([*map(printable, folders)], 3)} would be the classes, "
        f"but {layout}; build one part at a time, as in "
        f"`{command('caffedb', 'build', 'images', root.location(images), 'DB', *words)}`{options}, "
        "or if they are classes, list them in a file and give that as --classes"
    )


def check_has_no_masks(root: Container, paths: Sequence[str]) -> None:
    named = list(filter(None, map(_NAMED_AS_MASK.search, paths)))
    stems = {IMAGE_SUFFIX.sub("", path) for path in paths} if named else set()
    if mask := next((match for match in named if match.string[: match.start()] in stems), None):
        raise DataError(
            f"{root.place(mask.string)} is named as the mask of the image beside it; give "
            f"--mask-suffix={mask[1]} and --labels-out, or if it is an image too, name the classes "
            "with --classes or the images with --list"
        )


def _subfolders(root: Container, folder: str) -> list[str]:
    return [name for name, is_folder in root.entries(folder) if is_folder]


def _images_among(folders: Sequence[str]) -> str | None:
    """The folder of images, if the others say something about those."""
    images = [folder for folder in folders if _IMAGES.fullmatch(folded(folder))]
    about_them = [folder for folder in folders if _ABOUT_IMAGES.fullmatch(folded(folder))]
    return images[0] if len(images) == 1 and 2 * len(about_them) >= len(folders) - 1 else None


def _images_and_targets(root: Container, folder: str) -> tuple[str, list[str]]:
    """The images of one part of the data below `folder`, and the folders that may describe them."""
    start, below = f"{folder}/" if folder else "", _subfolders(root, folder)
    splits = [name for name in below if splits_in(name)]
    if images := _images_among(below):
        others = [name for name in below if _TARGETS.fullmatch(folded(name))]
    elif folder and 2 * len(splits) <= len(below):
        return folder, []
    else:
        images = min(splits or below, key=lambda name: ("train" not in splits_in(name), len(name)))
        others = [
            name
            for name in below
            if name.startswith(images) and _TARGETS.fullmatch(folded(name[len(images) :]))
        ]
    deeper, beside = _images_and_targets(root, start + images)
    rest = deeper.removeprefix(start + images)
    return deeper, beside + [
        start + name + rest for name in others if root.has_folder(start + name + rest)
    ]


def _options_for(root: Container, images: str, beside: Sequence[str]) -> list[str]:
    for folder in beside:
        name = next((file.name for file in root.below(1, folder)), "").lower()
        if IMAGE_SUFFIX.search(name):
            return ["--masks", root.location(folder), "--labels-out", "MASKS_DB"]
        if name.endswith((".xml", ".txt")):
            return [
                "--boxes",
                root.location(folder),
                *["--box-format", "yolo"] * name.endswith(".txt"),
            ]
    for table in (f"{images}/metadata.jsonl", f"{images}/metadata.csv"):
        if root.has_file(table):
            return ["--list", root.location(table)]
    return [] if _subfolders(root, images) else ["--no-labels"]
