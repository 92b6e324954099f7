"""Labels from folders: each holds the images of one class."""

import os
import posixpath
import re
from array import array
from collections.abc import Callable, Iterator
from functools import cache

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.class_names import number_classes
from caffedb._labels.layouts import doubt_of_layout, doubt_of_masks
from caffedb._labels.listing import Listing, Wanted
from caffedb._labels.masks import Masks
from caffedb._schema.classes import Classes
from caffedb._util.wording import counted, quoted, some_of, warn
from caffedb.errors import DataError

_ABOUT_BOXES = re.compile(r"(?i)\.(xml|txt|json|csv|tsv|yaml|cache)\Z")


def read_folders(root: Container, wanted: Wanted, masks: Masks | None) -> Listing:
    """Without labels, all the images at any depth."""
    # A database built inside the root is no class.
    top = [own for own in _entries(root, "", masks) if not (own[1] and root.is_database(own[0]))]
    suffix, is_a_mask = (masks.image_suffix, masks.is_a_mask) if masks else ("", lambda _: False)
    files = [name for name, is_folder in top if not (is_folder or is_a_mask(name))]
    loose = list(filter(IMAGE_SUFFIX.search, files))
    if top and not (any(is_folder for _, is_folder in top) or any(map(root.may_be_image, files))):
        raise _no_images(root, [name for name, _ in top], suffix)
    if has_classes := not (wanted.no_labels or (masks and loose)):
        top = [entry for entry in top if entry[1]]
        _check_top(root, top, loose, wanted.skip_bad)
    listing, others, mask_count = Listing(root), [], 0
    for path in _files(root, top, (root.identity(""),), masks):
        if wanted.has_boxes and _ABOUT_BOXES.search(path):
            continue
        if is_a_mask(path):
            mask_count += bool(IMAGE_SUFFIX.search(path))
        elif root.may_be_image(path) and (masks is None or masks.is_an_image(path)):
            listing.append(path, path)
        else:
            others.append(path)
    if (others or suffix) and not listing:
        raise _no_images(root, others, suffix)
    if has_classes:
        _label(listing, [name for name, _ in top], wanted)
    else:
        listing.give_no_labels()
    if others:
        warn(
            f"{root.name}: ignored {counted(len(others), 'file')} that no name or content "
            f"shows to be an image{' with that suffix' * bool(suffix)} ({some_of(others)})"
        )
    if mask_count > len(listing):
        warn(
            f"{root.name} has {counted(mask_count, 'file')} named as masks, but "
            f"{counted(len(listing), 'image')}; those that belong to no image are left out"
        )
    if masks is None and not wanted.has_boxes and (doubt := doubt_of_masks(listing)):
        warn(doubt)
    return listing


def _no_images(root: Container, files: list[str], suffix: str) -> DataError:
    if suffix:
        return DataError(
            f"{root.name} has no images that end in {quoted(suffix)}; correct --image-suffix"
        )
    return DataError(
        f"{root.name} has no images, only {some_of(files)}; `caffedb build --help` names the "
        "commands for other data"
    )


def label_by_paths(listing: Listing, classes: Classes | None) -> bool:
    """For a list without labels. False if its paths do not lead into folders of classes."""
    folders = [posixpath.dirname(listing.relative_path(i)) for i in range(len(listing))]
    parts = [folder.split("/") for folder in set(folders)]
    if "" in folders or not (classes or len(parts) > 1):
        return False
    shared = min(len(os.path.commonprefix(parts)), min(map(len, parts)) - 1)  # noqa: RUF071
    class_of = _class_finder(classes)
    owners = [class_of(folder.split("/", shared)[-1]) for folder in folders]
    places: dict[str, str] = {}
    for position, owner in enumerate(owners):
        if owner not in places:
            places[owner] = listing.place(position)
    if not classes and len(places) == 1:
        return False
    _give_classes(listing, owners, places, classes)
    warn(
        f"{listing.list_file} has no labels, so the images' folders are their classes "
        f"({some_of(sorted(places), 3)}); if that is not meant, add labels or give --no-labels"
    )
    return True


def _class_finder(classes: Classes | None) -> Callable[[str], str]:
    @cache
    def class_of(folder: str) -> str:
        """The deepest folder that the classes name, such as Places' /a/abbey, or else the top."""
        # Calling itself would make a cycle, which keeps the database of the classes open.
        while "/" in folder and not (classes and classes.labels_of(folder)):
            folder = folder.rpartition("/")[0]
        return folder

    return class_of


def _give_classes(
    listing: Listing, owners: list[str], places: dict[str, str], classes: Classes | None
) -> dict[str, int]:
    names, labels = number_classes(places, classes)
    listing.give_labels(array("d", map(labels.__getitem__, owners)), names)
    return labels


def _label(listing: Listing, folders: list[str], wanted: Wanted) -> None:
    root, classes, class_of = listing.root, wanted.classes, _class_finder(wanted.classes)
    owners = [class_of(listing.relative_path(i).rpartition("/")[0]) for i in range(len(listing))]
    filled = {owner.partition("/")[0] for owner in set(owners)}
    empty = [folder for folder in folders if folder not in filled]
    places = {name: root.place(name) for name in sorted({*owners, *empty})}
    labels = _give_classes(listing, owners, places, classes)
    for folder in empty:
        warn(f"{places[folder]} has no files that are images, but keeps the label {labels[folder]}")
    is_confirmed = classes and all(map(classes.labels_of, places))
    if not is_confirmed and (doubt := doubt_of_layout(root, folders, has_masks=wanted.has_masks)):
        warn(doubt)


def _check_top(
    root: Container, folders: list[tuple[str, bool]], loose: list[str], skip_bad: bool
) -> None:
    if not folders:
        raise DataError(
            f"{root.name} has no class subfolders; make some, give labels with --list, or "
            "take the images as they are with --no-labels"
        )
    if loose:
        finding = f"{root.name} has images outside any class subfolder ({some_of(loose)})"
        if not skip_bad:
            raise DataError(f"{finding}; move them, or leave them out with --skip-bad")
        warn(f"{finding}, which are left out")


def _files(
    root: Container,
    entries: list[tuple[str, bool]],
    ancestors: tuple[str, ...],
    masks: Masks | None,
) -> Iterator[str]:
    for path, is_folder in entries:
        if not is_folder:
            yield path
        elif (identity := root.identity(path)) in ancestors:
            raise DataError(f"{root.place(path)} is a link to a folder above it; remove the link")
        else:
            yield from _files(root, _entries(root, path, masks), (*ancestors, identity), masks)


def _entries(root: Container, folder: str, masks: Masks | None) -> list[tuple[str, bool]]:
    """With their paths, and without the masks' folder."""
    start = f"{folder}/" if folder else ""
    entries = [(start + name, is_folder) for name, is_folder in root.entries(folder)]
    if masks is None or masks.are_among_images:
        return entries
    hidden = masks.root.identity("")
    return [own for own in entries if not (own[1] and root.identity(own[0]) == hidden)]
