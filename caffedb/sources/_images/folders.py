"""A folder with one subfolder of images for each class."""

from collections.abc import Iterator
from functools import cache

from caffedb._util.wording import counted, some_of, warn
from caffedb.errors import DataError
from caffedb.sources._images.class_names import Classes, number_classes
from caffedb.sources._images.listing import Listing
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, Root


def read_folders(root: Root, classes: Classes | None, skip_bad: bool) -> Listing:
    folders = _top_folders(root, skip_bad)

    @cache
    def class_of(folder: str) -> str:
        """The deepest folder that the classes name, such as Places' /a/abbey, or else the top."""
        if "/" not in folder or (classes and classes.labels_of(folder)):
            return folder
        return class_of(folder.rpartition("/")[0])

    listing = Listing(root)
    owners, others, empty = [], [], []
    for folder in folders:
        before = len(listing)
        for path in _files_below(root, folder, (root.identity(""),)):
            if root.may_be_image(path):
                listing.append(path, path)
                owners.append(class_of(path.rpartition("/")[0]))
            else:
                others.append(path)
        if len(listing) == before:
            empty.append(folder)
    places = {name: root.place(name) for name in sorted({*owners, *empty})}
    listing.class_names, labels = number_classes(places, classes)
    listing.labels.extend(labels[owner] for owner in owners)
    for folder in empty:
        warn(f"{places[folder]} has no files that are images, but keeps the label {labels[folder]}")
    if places.keys() <= set(folders):
        _warn_of_sets(root, folders)
    _warn_of_others(root, others)
    return listing


def read_unlabelled(root: Root) -> Listing:
    """All images at any depth, with label 0."""
    listing, others = Listing(root), []
    for name, is_folder in root.entries():
        if not (is_folder and root.is_database(name)):
            for path in _files_below(root, name, (root.identity(""),)) if is_folder else [name]:
                if root.may_be_image(path):
                    listing.append(path, path)
                else:
                    others.append(path)
    listing.give_no_labels()
    _warn_of_others(root, others)
    return listing


def is_flat(root: Root) -> bool:
    return any(not is_folder and IMAGE_SUFFIX.search(name) for name, is_folder in root.entries())


def _warn_of_sets(root: Root, folders: list[str]) -> None:
    """A download often holds train/ and val/, or parts, each with all the class folders."""
    if len(folders) < 2:
        return
    first = {name for name, is_folder in root.entries(folders[0]) if is_folder}
    as_entries = {(name, True) for name in first}
    if len(first) > 1 and any(len(as_entries & {*root.entries(each)}) > 1 for each in folders[1:]):
        warn(
            f"{root.name}: its classes are {some_of(folders, 3)}, but these hold the same folders "
            f"({some_of(sorted(first), 3)}); if those are the classes, build one part at a time, "
            "as in data/train or data.zip/train, or give --list"
        )


def _warn_of_others(root: Root, others: list[str]) -> None:
    if others:
        warn(
            f"{root.name}: ignored {counted(len(others), 'file')} that no name or content "
            f"shows to be an image ({some_of(others)})"
        )


def _top_folders(root: Root, skip_bad: bool) -> list[str]:
    entries = root.entries()
    # A database built inside the root is no class.
    folders = [name for name, is_folder in entries if is_folder and not root.is_database(name)]
    if not folders:
        raise DataError(
            f"{root.name} has no class subfolders; make some, give labels with --list, or "
            "take the images as they are with --no-labels"
        )
    if loose := [
        name for name, is_folder in entries if not is_folder and IMAGE_SUFFIX.search(name)
    ]:
        finding = f"{root.name} has images outside any class subfolder ({some_of(loose)})"
        if not skip_bad:
            raise DataError(f"{finding}; move them, or leave them out with --skip-bad")
        warn(f"{finding}, which are left out")
    return folders


def _files_below(root: Root, folder: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if (identity := root.identity(folder)) in ancestors:
        raise DataError(f"{root.place(folder)} is a link to a folder above it; remove the link")
    for name, is_folder in root.entries(folder):
        if is_folder:
            yield from _files_below(root, f"{folder}/{name}", (*ancestors, identity))
        else:
            yield f"{folder}/{name}"
