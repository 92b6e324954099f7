"""A folder with one subfolder of images for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

from caffedb._store.directory import holds_database
from caffedb._util.files import visible_entries
from caffedb._util.wording import some_of, warn
from caffedb.errors import DataError
from caffedb.sources._images.class_names import number_classes
from caffedb.sources._images.listing import IMAGE_SUFFIX, Listing


def read_folders(root: str, classes: tuple[str, ...] | None, skip_bad: bool) -> Listing:
    entries = visible_entries(root)
    # A database built inside the root is no class.
    folders = [
        name for name, is_folder in entries if is_folder and not holds_database(Path(root, name))
    ]
    if not folders:
        raise DataError(f"{root} has no class subfolders; make some, or give labels with --list")
    if loose := [
        name for name, is_folder in entries if not is_folder and IMAGE_SUFFIX.search(name)
    ]:
        finding = f"{root} has images outside any class subfolder ({some_of(loose)})"
        if not skip_bad:
            raise DataError(f"{finding}; move them, or leave them out with --skip-bad")
        warn(f"{finding}, which are left out")

    listing = Listing(root)
    places = {name: os.path.join(root, name) for name in folders}
    listing.class_names, labels = number_classes(places, classes)
    for folder in folders:
        before = len(listing)
        for name in _files_below(root, folder, (os.path.realpath(root),)):
            listing.append(name, name, [labels[folder]])
        if len(listing) == before:
            warn(f"{places[folder]} has no files, but keeps the label {labels[folder]}")
    return listing


def _files_below(root: str, folder: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    path = os.path.join(root, folder)
    if (real := os.path.realpath(path)) in ancestors:
        raise DataError(f"{path} is a link to a folder above it; remove the link")
    for name, is_folder in visible_entries(path):
        if is_folder:
            yield from _files_below(root, f"{folder}/{name}", (*ancestors, real))
        else:
            yield f"{folder}/{name}"
