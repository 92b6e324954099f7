"""How downloads are laid out: folders that are no classes, and the training set beside a set."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from caffedb._files.base import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.words import MASK_HEADING, SPLIT, WORD, folded, splits_in
from caffedb._util.wording import command, option, printable, some_of
from caffedb.errors import DataError

_IMAGES = re.compile(r"(jpeg|png)?(images?|imgs?)|leftimg8bit|rgb")
_TARGETS = re.compile(rf"{MASK_HEADING.pattern}|.*annot|anno?s?|gtfine|trimaps")
_ABOUT_IMAGES = re.compile(rf"{_TARGETS.pattern}|imagesets|meta|depth")
_NAMED_AS_MASK = re.compile(r"([-_](?i:mask|seg|segmentation|label|gt))\.\w+\Z")
_SHARD = re.compile(r"-[0-9*]+-of-[0-9*][^.]*(?=\.parquet\Z)")
_QUALIFIER = re.compile(r"(?i)(?<=\0)([-_ ]?(set|data)|[0-9])(?![a-z0-9])")
_NAMING_PARTS = 3


def training_paths(path: str | os.PathLike[str]) -> list[str]:
    """Where the training set would be, if the end of this path names a validation or test set."""
    parts, found = PurePath(os.path.abspath(path)).parts, []
    for count in range(1, _NAMING_PARTS + 1):  # As in val/images, and in seg_test/seg_test.
        end = _SHARD.sub("-*", WORD.sub(_blanked, os.path.join(*parts[-count:])))
        for form in (end, _QUALIFIER.sub("", end)) if "\0" in end else ():
            for word in ("train", "training", "Train", "Training", "TRAIN", "trainval"):
                other = os.path.join(*parts[:-count], form.replace("\0", word))
                found.append(other if os.path.isabs(path) else os.path.relpath(other))
    return list(dict.fromkeys(found))


def _blanked(word: re.Match[str]) -> str:
    """With a zero in place of the word for a validation or test set."""
    match = SPLIT.fullmatch(word[0])
    is_held_out = match and match[1].lower() in ("test", "val", "dev", "eval")
    return f"\0{match[2] or ''}" if match and is_held_out else word[0]


def are_like_classes(folders: Sequence[str]) -> bool:
    """A word for a split may be part of a class's name, as in bullet_train and extra_large."""
    parts = list(filter(splits_in, folders))
    are_most = len(parts) == len(folders) or 2 * len(parts) > max(len(folders), 2)
    are_plain = any(SPLIT.fullmatch(name) or _TARGETS.fullmatch(folded(name)) for name in parts)
    differ = len({tuple(splits_in(name)) for name in parts}) > 1
    images = [name for name in folders if _IMAGES.fullmatch(folded(name))]
    about_them = [name for name in folders if _ABOUT_IMAGES.fullmatch(folded(name))]
    has_targets = len(images) == 1 and 2 * len(about_them) >= len(folders) - 1
    return not (has_targets or (are_most and (are_plain or differ)))


def check_are_classes(
    root: Container, folders: Sequence[str], files: Sequence[str], *, has_masks: bool
) -> None:
    """Raises with the command that suits the layout. `files` are all those below `folders`."""
    images = [path for path in files if "/" in path and IMAGE_SUFFIX.search(path)]
    below = defaultdict(set)  # Where a folder has its images. Its own are in "".
    for folder in set(map(posixpath.dirname, images)):
        top, _, rest = folder.partition("/")
        below[top].add(rest.partition("/")[0])
    counts = Counter(name for names in [folders, *below.values()] for name in names if name)
    holders = [top for top, names in below.items() if "" not in names]
    if not below:
        return
    if not (are_like_classes(folders) and are_like_classes(list(below))):
        layout = "they are named as the parts of a dataset are"
    elif (
        any(sum(counts[name] > 1 for name in names) > 1 for names in below.values())
        or any(len(below) == 1 or SPLIT.fullmatch(top) for top in holders)
        or (len(holders) == len(below) and all(len(top) == 1 and top.isalpha() for top in holders))
    ):
        layout = "the classes seem to lie below them"
    else:
        return
    raise DataError(
        f"{root.name}: its folders {some_of([*map(printable, folders)], 3)} would be the classes, "
        f"but {layout}; build one part at a time, as in {_advice(root, images, files, has_masks)}, "
        "or list the classes in a file, nested ones by their paths, and give that as "
        f"{option('classes')}"
    )


def check_has_no_masks(root: Container, paths: Sequence[str]) -> None:
    named = list(filter(None, map(_NAMED_AS_MASK.search, paths)))
    stems = {IMAGE_SUFFIX.sub("", path) for path in paths} if named else set()
    if mask := next((match for match in named if match.string[: match.start()] in stems), None):
        raise DataError(
            f"{root.place(mask.string)} is named as the mask of the image beside it; give "
            f"{option('mask_suffix', mask[1])} and {option('labels_out')}, or if it is an image "
            f"too, name the classes in a file for {option('classes')}, or the images with "
            f"{option('list')}"
        )


def _advice(root: Container, images: Sequence[str], files: Sequence[str], has_masks: bool) -> str:
    """The command for one part. It has options only where the files leave no doubt of them."""
    folders = set(map(posixpath.dirname, images))
    others = {folder for folder in folders if _speaks_of(_ABOUT_IMAGES, folder)}
    part, *deeper = min(
        folders - others or folders,
        key=lambda path: ("train" not in splits_in(path), -path.count("/"), len(path), path),
    ).split("/")
    for name in deeper:
        is_alone = [each for each, is_folder in root.entries(part) if is_folder] == [name]
        if not (is_alone or splits_in(name) or _IMAGES.fullmatch(folded(name))):
            break
        part += f"/{name}"
    line = "caffedb", "build", "images", root.location(part), "DB"
    if has_masks:
        return f"`{command(*line)}` and the options for its masks"
    inside = next(path for path in images if path.startswith(f"{part}/"))[len(part) :]
    if (options := _options_for(root, part, inside, files)) or (
        inside.count("/") > 1 and not others
    ):
        return f"`{command(*line, *options)}`"
    return (
        f"`{command(*line, '--no-labels')}` (give any labels as {option('list')}, "
        f"{option('boxes')} or {option('masks')} instead)"
    )


def _speaks_of(words: re.Pattern[str], folder: str) -> bool:
    return any(words.fullmatch(folded(name)) for name in folder.split("/")[:2])


def _options_for(root: Container, part: str, inside: str, files: Sequence[str]) -> list[str]:
    """`inside` is the path of an image in `part`, after a slash."""
    stem = posixpath.splitext(inside)[0]
    for path in files:
        start, extension = posixpath.splitext(path)
        folder = start.removesuffix(stem)
        if folder == start or not splits_in(folder).keys() <= splits_in(part).keys():
            continue
        if extension in (".xml", ".txt"):
            return [
                "--boxes",
                root.location(folder),
                *["--box-format", "yolo"] * (extension == ".txt"),
            ]
        if IMAGE_SUFFIX.search(path) and folder != part and _speaks_of(_TARGETS, folder):
            return ["--masks", root.location(folder), "--labels-out", "MASKS_DB"]
    tables = filter(root.has_file, (f"{part}/metadata.jsonl", f"{part}/metadata.csv"))
    return next((["--list", root.location(table)] for table in tables), [])


def by_training_set() -> str:
    return f"takes its classes from the training set beside it, unless you give {option('classes')}"
