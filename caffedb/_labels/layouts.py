"""Downloads whose folders are no classes, though they would pass for them."""

import re
from collections.abc import Sequence

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.listing import Listing
from caffedb._labels.words import MASK_HEADING, folded, splits_in
from caffedb._util.wording import command, some_of
from caffedb.errors import NotFoundError

_IMAGES = re.compile(r"(jpeg|png)?(images?|imgs?)|leftimg8bit")
_ABOUT_IMAGES = re.compile(rf"{MASK_HEADING.pattern}|ann(o|ot)?s?|imagesets|meta|gtfine|trimaps")
_NAMED_AS_MASK = re.compile(r"(?i)(.+)([-_](?:mask|seg|segmentation|label|gt))\.\w+")
_METADATA = ("metadata.jsonl", "metadata.csv")
_SAMPLED = 100


def doubt_of_layout(root: Container, folders: Sequence[str], *, has_masks: bool) -> str | None:
    """Why these folders may be no classes, with the command that is then right."""
    sets = [folder for folder in folders if splits_in(folder)]
    if shared := _shared_subfolders(root, folders):
        layout = f"these hold the same folders ({some_of(shared, 3)})"
    elif len(sets) == len(folders) or 2 * len(sets) > max(len(folders), 2):
        layout = "these are named as a dataset's splits are"
    elif _images_among(folders):
        layout = "that is how images are kept apart from their labels"
    else:
        return None
    images, masks = _images_and_masks(root, "")
    advice = f"`caffedb build images {command(root.place(images))} DB"
    names = [name for name, _ in root.entries(images)]
    if has_masks:
        advice += "` and the options for its masks"
    elif masks:
        advice += f" --masks {command(root.place(masks))} --labels-out MASKS_DB`"
    elif table := next((name for name in _METADATA if name in names), None):
        advice += f" --list {command(root.place(f'{images}/{table}'))}`"
    else:
        is_flat = not _subfolders(root, images)
        advice += " --no-labels`, or give the labels with --list" if is_flat else "`"
    return (
        f"{root.name}: its classes are {some_of(folders, 3)}, but {layout}; if they are no "
        f"classes, build one part at a time, as in {advice}"
    )


def doubt_of_masks(listing: Listing) -> str | None:
    paths = [listing.relative_path(i) for i in range(min(len(listing), _SAMPLED))]
    stems = {IMAGE_SUFFIX.sub("", path) for path in paths}
    twins = [own for own in map(_NAMED_AS_MASK.fullmatch, paths) if own and own[1] in stems]
    if 4 * len(twins) <= len(paths):
        return None
    return (
        f"{listing.root.name}: files such as {twins[0][0]} are taken as images; if they are masks, "
        f"give --mask-suffix={twins[0][2]} and --labels-out"
    )


def _subfolders(root: Container, folder: str) -> list[str]:
    return [name for name, is_folder in root.entries(folder) if is_folder]


def _shared_subfolders(root: Container, folders: Sequence[str]) -> list[str]:
    first = _subfolders(root, folders[0])
    others = (set(_subfolders(root, folder)) for folder in folders[1:] if len(first) > 1)
    return first if any(len(own.intersection(first)) > 1 for own in others) else []


def _images_among(folders: Sequence[str]) -> str | None:
    """The folder of images, if the others say something about those."""
    images = [folder for folder in folders if _IMAGES.fullmatch(folded(folder))]
    others = [folder for folder in folders if folder not in images]
    about_them = [folder for folder in others if _ABOUT_IMAGES.fullmatch(folded(folder))]
    return images[0] if len(images) == 1 and 2 * len(about_them) >= len(others) else None


def _images_and_masks(root: Container, folder: str) -> tuple[str, str | None]:
    """The folders of one part of the data, below `folder`."""
    start, below = f"{folder}/" if folder else "", _subfolders(root, folder)
    if images := _images_among(below):
        others = [own for own in below if own != images]
    else:
        sets = [own for own in below if splits_in(own)]
        if folder and 2 * len(sets) <= len(below):
            return folder, None
        images = min(sets or below, key=lambda own: ("train" not in splits_in(own), len(own)))
        endings = {own: folded(own.removeprefix(images)) for own in below if own.startswith(images)}
        others = [own for own, ending in endings.items() if _ABOUT_IMAGES.fullmatch(ending)]
    deeper, masks = _images_and_masks(root, start + images)
    rest = deeper.removeprefix(start + images)
    beside = (start + own + rest for own in others)
    return deeper, masks or next((own for own in beside if _has_images(root, own)), None)


def _has_images(root: Container, folder: str) -> bool:
    """In it, or in its first subfolder."""
    try:
        folders = [folder, *(f"{folder}/{own}" for own in _subfolders(root, folder)[:1])]
    except NotFoundError:
        return False
    return any(IMAGE_SUFFIX.search(name) for own in folders for name, _ in root.entries(own))
