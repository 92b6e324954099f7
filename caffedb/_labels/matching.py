"""Find an image, its mask and its boxes by one rule: as written, or by the end of a path."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import PurePath

from caffedb._files.container import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.splits import splits_in
from caffedb._util.files import decoded_name
from caffedb._util.wording import option, quoted, some_of
from caffedb.errors import DataError

Probe = Callable[[str], Sequence[str]]
"""A function that returns the files that a path stands for, as by adding an extension to it."""

_DEEPEST = 8
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{0,4})+\Z")


def _images_at(root: Container, path: str) -> Sequence[str]:
    """Return the file at a path, or else the images that add an extension to it."""
    if root.has_file(path):
        return [path]
    return [] if not path or IMAGE_SUFFIX.search(path) else root.images_with_stem(path)


def find_all(
    root: Container,
    names: Sequence[str],
    place: Callable[[int], str],
    probe: Probe | None = None,
    *,
    beside: Container | None = None,
    listed_in: str = "",
) -> list[str | None]:
    """Return the path in `root` of each name, or None. Without `probe`, the names are images'.

    The names are taken as written. If that finds none, each loses as few of its outer folders as
    leaves a folder of the root. If that finds none either, each is looked for in the subfolders.
    A name that could be two files raises, and so do two names that come to one file, and a file
    that lies in another split than its name says.

    place: where the name at a position stands, for an error.
    beside: the root of the images, if the names are made from their paths. They are then never
        taken as absolute.
    listed_in: the name of their list. A subfolder of another split than it says is not theirs.
    """
    if not (probe or beside or root.top) and all(n[:1] != "/" and root.has_file(n) for n in names):
        return list(names)  # For speed alone.
    lookup = partial(_in_any_spelling, probe or partial(_images_at, root))
    names = [os.path.splitdrive(name)[1].lstrip("/") for name in names] if beside else names
    for step, make_probe in enumerate((_as_written, _shortened, _in_subfolders)):
        files_of, paths = make_probe(root, names, lookup), list[str | None]()
        for position, name in enumerate(names):
            if len(files := files_of(name)) > 1:
                raise DataError(
                    f"{place(position)}: {quoted(name)} could be "
                    f"{some_of([root.place(file) for file in files], 3, ' or ')}; give "
                    "a folder that has only the right one, or say which by more of its path or by "
                    "its extension"
                )
            paths.append(files[0] if files else None)
        if any(paths):
            if step or beside:
                list_name = listed_in if make_probe is _in_subfolders else ""
                _check_matches(root, names, paths, place, beside, list_name)
            break
    return paths


def find_image(root: Container, name: str) -> str | None:
    """Return the image that this name finds as it is written, or None."""
    files_of = _as_written(root, [], partial(_in_any_spelling, partial(_images_at, root)))
    return next(iter(files_of(name)), None)


def _in_any_spelling(probe: Probe, path: str) -> Sequence[str]:
    """Probe a path as it is, and then with slashes and in Unicode's other spellings."""
    if (files := probe(path)) or (path.isascii() and "\\" not in path):
        return files
    slashed = path.replace("\\", "/")
    # macOS decomposes accents. In a locale that is not UTF-8, names on disk mostly still are.
    spellings = (
        slashed,
        *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")),
        decoded_name(slashed.encode()) if slashed.isprintable() else slashed,
    )
    return next(filter(None, map(probe, spellings)), [])


def _as_written(root: Container, names: Sequence[str], lookup: Probe) -> Probe:
    def files_of(name: str) -> Sequence[str]:
        if name[:1] == "/":  # Caffe joins the root and the path as text.
            return lookup(name.lstrip("/")) or lookup(name)
        if root.top and name.startswith(root.top):
            return [*lookup(name), *lookup(name.removeprefix(root.top))]
        return lookup(name)

    return files_of


def _shortened(root: Container, names: Sequence[str], lookup: Probe) -> Probe:
    """Return a probe that first drops the outer folders that the root lacks."""

    def folders_at(path: str) -> Sequence[str]:
        return [path] if root.has_folder(path[:-1]) else []

    @cache
    def cut(folder: str) -> tuple[str, str]:
        """Split a folder into the outer part that the root lacks, and the rest."""
        parts = _parts(folder)
        ends = ("".join(f"{part}/" for part in parts[i:]) for i in range(len(parts) + 1))
        rest = next(end for end in ends if not end or _in_any_spelling(folders_at, end))
        return "/".join(parts[: len(parts) - rest.count("/")]), rest

    # Once some names lead through the root or its folders, those that lead elsewhere are not in it.
    root_name = PurePath(os.path.abspath(root.location(""))).name
    cuts = {cut(_folder_and_file(name)[0]) for name in names}
    allowed = (
        {outer for outer, _ in cuts if posixpath.basename(outer) == root_name}
        or {outer for outer, rest in cuts if rest}
        or {outer for outer, _ in cuts}
    )

    def files_of(name: str) -> Sequence[str]:
        folder, file = _folder_and_file(name)
        dropped, rest = cut(folder)
        return lookup(rest + file) if dropped and dropped in allowed else []

    return files_of


def _in_subfolders(root: Container, names: Sequence[str], lookup: Probe) -> Probe:
    """Return a probe that looks for the end of each name in all the root's subfolders."""

    def key(path: str, depth: int) -> tuple[str, ...]:
        folder, file = _folder_and_file(path)
        # All the files that a name may stand for have this stem in common.
        stem = unicodedata.normalize("NFC", _EXTENSIONS.sub("", file[:300]))
        return (*_parts(folder)[::-1][:depth], stem)

    depths, folders_of = {len(key(name, _DEEPEST)) - 1 for name in names}, defaultdict(set)
    # The root of absolute paths may be that of the whole file system.
    for file in root.below(_DEEPEST) if root.identity("") != os.path.abspath(os.sep) else ():
        for depth in depths:
            folders_of[key(file.name, depth)].add(posixpath.dirname(file.name))

    def files_of(name: str) -> Sequence[str]:
        file, folders = _folder_and_file(name)[1], sorted(folders_of.get(key(name, _DEEPEST), ()))
        return [path for folder in folders if folder for path in lookup(f"{folder}/{file}")]

    return files_of


def _check_matches(
    root: Container,
    names: Sequence[str],
    paths: Sequence[str | None],
    place: Callable[[int], str],
    beside: Container | None,
    listed_in: str,
) -> None:
    """Raise for a file that may be another's. Sets often number their files alike."""
    first_folders: dict[str, str] = {}
    are_of_two_splits = cache(_are_of_two_splits)
    name_start = os.path.abspath(beside.location("")) + "/" if beside else ""
    root_start = os.path.abspath(root.location("")) + "/"
    for position, (name, path) in enumerate(zip(names, paths, strict=True)):
        if path is None:
            continue
        folder, inner = _folder_and_file(name)[0], posixpath.dirname(path)
        pairs = (name_start + folder, root_start + inner), (f"{listed_in}/{folder}", inner)
        if _parts(first_folder := first_folders.setdefault(path, folder)) != _parts(folder):
            fault = f"could as well belong to its namesake in {quoted(first_folder or '.')}"
        elif are_of_two_splits(*pairs[0]) or are_of_two_splits(*pairs[1]):
            fault = "lies in the folder of another split"
        else:
            continue
        raise DataError(
            f"{place(position)}: {root.place(path)} would be taken for {quoted(name)}, but "
            f"{fault}; give the folder where the paths start, or write them out in a "
            f"{option('list')}"
        )


def _are_of_two_splits(first: str, second: str) -> bool:
    """Tell whether paths name different splits, in the last two folders in which they differ."""

    def splits(path: str, compared: str) -> set[str]:
        folders = [part for part in _parts(path) if part not in _parts(compared)][-2:]
        return {split[:3] for folder in folders for split in splits_in(folder)}

    left, right = splits(first, second), splits(second, first)
    return bool(left and right and not left & right)


def _folder_and_file(name: str) -> tuple[str, str]:
    folder, _, file = name.replace("\\", "/").rpartition("/")
    return folder, file


def _parts(folder: str) -> list[str]:
    parts = folder.replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..") and part[1:] != ":"]
