"""The one rule that finds an image, its mask and its boxes: as written, or by the end of a path."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import PurePath

from caffedb._files.base import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.words import splits_in
from caffedb._util.files import decoded_name
from caffedb._util.wording import option, quoted, some_of
from caffedb.errors import DataError

Probe = Callable[[str], Sequence[str]]
"""The files of a root that a path stands for, such as those that add an extension to it."""

_DEEPEST = 8
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{0,4})+\Z")


def images_at(root: Container, path: str) -> Sequence[str]:
    """The file itself, or else the images that add an extension to it."""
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
    """The path in `root` of each name, or None. By default, the names are those of images.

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
    look = partial(_spelt, probe or partial(images_at, root))
    names = [os.path.splitdrive(name)[1].lstrip("/") for name in names] if beside else names
    for step, make in enumerate((_as_written, _shortened, _in_subfolders)):
        files_of, found = make(root, names, look), list[str | None]()
        for position, name in enumerate(names):
            if len(files := files_of(name)) > 1:
                raise DataError(
                    f"{place(position)}: {quoted(name)} could be "
                    f"{some_of([root.place(file) for file in files], 3, ' or ')}; give "
                    "a folder that has only the right one, or say which by more of its path or by "
                    "its extension"
                )
            found.append(files[0] if files else None)
        if any(found):
            if step or beside:
                _check_matches(
                    root, names, found, place, beside, listed_in * (make is _in_subfolders)
                )
            break
    return found


def file_in(root: Container, name: str) -> str | None:
    """The image that this name finds as it is written."""
    return next(iter(_as_written(root, [], partial(_spelt, partial(images_at, root)))(name)), None)


def _spelt(probe: Probe, path: str) -> Sequence[str]:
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


def _as_written(root: Container, names: Sequence[str], look: Probe) -> Probe:
    def files_of(name: str) -> Sequence[str]:
        if name[:1] == "/":  # Caffe joins the root and the path as text.
            return look(name.lstrip("/")) or look(name)
        if root.top and name.startswith(root.top):
            return [*look(name), *look(name.removeprefix(root.top))]
        return look(name)

    return files_of


def _shortened(root: Container, names: Sequence[str], look: Probe) -> Probe:
    @cache
    def cut(folder: str) -> tuple[str, str]:
        """The outer folders that the root lacks, and the rest."""
        parts = _parts(folder)
        ends = ("".join(f"{part}/" for part in parts[i:]) for i in range(len(parts) + 1))
        rest = next(
            end
            for end in ends
            if not end or _spelt(lambda path: [path] * root.has_folder(path[:-1]), end)
        )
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
        return look(rest + file) if dropped and dropped in allowed else []

    return files_of


def _in_subfolders(root: Container, names: Sequence[str], look: Probe) -> Probe:
    def key(path: str, depth: int) -> tuple[str, ...]:
        folder, file = _folder_and_file(path)
        return (*_parts(folder)[::-1][:depth], _stem(file))

    depths, folders_of = {len(key(name, _DEEPEST)) - 1 for name in names}, defaultdict(set)
    # The root of absolute paths may be that of the whole file system.
    for file in root.below(_DEEPEST) if root.identity("") != os.path.abspath(os.sep) else ():
        for depth in depths:
            folders_of[key(file.name, depth)].add(posixpath.dirname(file.name))

    def files_of(name: str) -> Sequence[str]:
        file, folders = _folder_and_file(name)[1], sorted(folders_of.get(key(name, _DEEPEST), ()))
        return [path for folder in folders if folder for path in look(f"{folder}/{file}")]

    return files_of


def _check_matches(
    root: Container,
    names: Sequence[str],
    found: Sequence[str | None],
    place: Callable[[int], str],
    beside: Container | None,
    listed_in: str,
) -> None:
    """Sets often number their files alike, so that a wrong folder has every name."""
    owners: dict[str, str] = {}
    are_apart = cache(_are_of_two_splits)
    start, own_start = (
        os.path.abspath(each.location("")) + "/" if each else "" for each in (beside, root)
    )
    for position, (name, path) in enumerate(zip(names, found, strict=True)):
        if path is None:
            continue
        folder, inner = _folder_and_file(name)[0], posixpath.dirname(path)
        if _parts(owner := owners.setdefault(path, folder)) != _parts(folder):
            fault = f"could as well belong to its namesake in {quoted(owner or '.')}"
        elif are_apart(start + folder, own_start + inner) or are_apart(
            f"{listed_in}/{folder}", inner
        ):
            fault = "lies in the folder of another split"
        else:
            continue
        raise DataError(
            f"{place(position)}: {root.place(path)} would be taken for {quoted(name)}, but "
            f"{fault}; give the folder where the paths start, or write them out in a "
            f"{option('list')}"
        )


def _are_of_two_splits(first: str, second: str) -> bool:
    """By the last two folders in which they differ, as in train/images."""
    parts = _parts(first), _parts(second)
    apart = [
        [part for part in own if part not in other][-2:] for own, other in (parts, parts[::-1])
    ]
    left, right = ({split[:3] for part in own for split in splits_in(part)} for own in apart)
    return bool(left and right and not left & right)


def _folder_and_file(name: str) -> tuple[str, str]:
    folder, _, file = name.replace("\\", "/").rpartition("/")
    return folder, file


def _parts(folder: str) -> list[str]:
    return [
        part
        for part in folder.replace("\\", "/").split("/")
        if part not in ("", ".", "..") and part[1:] != ":"
    ]


def _stem(path: str) -> str:
    """What all the files that a name may stand for have in common."""
    return unicodedata.normalize("NFC", _EXTENSIONS.sub("", posixpath.basename(path)[:300]))
