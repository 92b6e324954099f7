"""Which annotation is that of which image."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.finding import find_file, relative_paths, tails
from caffedb._labels.listing import Listing
from caffedb._labels.splits import splits_of
from caffedb._util.wording import quoted, some_of, warn
from caffedb.errors import DataError


def file_beside(root: Container, listing: Listing, position: int, ending: str) -> tuple[str, bool]:
    """The image's own relative path with another ending, and whether `root` has that."""
    path = listing.relative_path(position)
    top, (whole, paths) = listing.root.top, relative_paths(path, (root, listing.root))
    # YOLO's lists lead through a folder `images`, which `labels` stands beside.
    _, images, below = f"/{path}".rpartition("/images/")
    # The annotations may have the outer folders of the images' archive too, or its last.
    outer = [f"{posixpath.basename(top[:-1])}/{whole}", top + whole] if top else []
    stems = [IMAGE_SUFFIX.sub("", own) for own in (*paths, images and below, *outer)]
    for own in filter(None, dict.fromkeys([*stems, whole, posixpath.splitext(whole)[0]])):
        for name in (own + ending, own + ending.upper()):
            if found := find_file(root, name):
                return found[1], True
    return IMAGE_SUFFIX.sub("", whole) + ending, False


def names_in_table(listing: Listing, names: Iterable[str], file: str) -> list[str | None]:
    """What a table calls each image. It may have more outer folders than the path, or fewer."""
    exact = {_plain(name): name for name in names}
    longer = defaultdict(list)
    for plain, name in exact.items():
        for tail in tails(plain):
            longer[tail].append(name)
    paths = [_plain(listing.relative_path(position)) for position in range(len(listing))]
    taken = {exact[path]: path for path in paths if path in exact}
    found: list[str | None] = []
    for position, path in enumerate(paths):
        if path in exact:
            found.append(exact[path])
            continue
        near = [*longer.get(path, ()), *(exact[tail] for tail in tails(path) if tail in exact)]
        near = [name for name in near if taken.get(name) != _plain(name)]
        if len(near) > 1:
            shown = some_of([quoted(name) for name in near], 3, " or ")
            raise DataError(
                f"{listing.place(position)} could be {shown} of {file}; give the folder where "
                "those paths start"
            )
        if near and taken.setdefault(near[0], path) != path:
            raise DataError(
                f"{file}: {quoted(near[0])} could be {taken[near[0]]} or {path}; give the folder "
                "that holds just its images, or choose them with --list"
            )
        found.append(near[0] if near else None)
    return found


def warn_of_other_folders(listing: Listing, names: Iterable[str | None], file: str) -> None:
    """A name that was matched without its outer folders may be of a namesake in those."""
    dropped: dict[str, tuple[str, int]] = {}
    for position, name in enumerate(names):
        path = _plain(listing.relative_path(position))
        if name is not None and (plain := _plain(name)).endswith(f"/{path}"):
            dropped.setdefault(plain.removesuffix(f"/{path}"), (name, position))
    own = _splits_of(os.path.realpath(listing.root.place("")))
    of_other_splits = [folder for folder in dropped if own and _splits_of(folder) - own]
    if odd := of_other_splits or [*dropped][1:]:
        name, position = dropped[odd[0]]
        warn(
            f"{file}: {quoted(name)} is taken for {listing.path(position)}, though it names "
            "another folder; if that is another image, give the folder where those paths start"
        )


def _splits_of(folder: str) -> set[str]:
    """Of its last two names, as in train/images."""
    return splits_of(PurePath(folder).parts[-2:])


def _plain(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
