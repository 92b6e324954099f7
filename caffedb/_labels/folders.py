"""Labels from folders, each of which holds the images of one class."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from caffedb._files.base import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.classes import check_distinct, give_classes, sorted_names, training_classes
from caffedb._labels.layouts import are_like_classes, check_are_classes, check_has_no_masks
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._schema.classes import Classes
from caffedb._util.wording import counted, option, printable, some_of, warn
from caffedb.errors import DataError

Keeps = Callable[[str], bool]
"""Whether a path belongs with the images, and not with their targets. A folder's ends in /."""

_ABOUT_IMAGES = re.compile(r"(?i)\.(xml|txt|json|csv|tsv|yaml|cache)\Z")


def all_images(root: Container) -> Listing:
    """At any depth, without labels. Annotations among them are passed over in silence."""
    return Listing.of(
        root, _images(root, _files(root, lambda path: not _ABOUT_IMAGES.search(path)))
    )


def read_folders(
    root: Container, options: LabelOptions, keeps: Keeps, training: Callable[[], Container | None]
) -> Listing:
    """`training` opens the training set beside this one, if there is such a set."""
    classes, (folders, files) = options.classes, _top(root, keeps)
    loose = list(filter(IMAGE_SUFFIX.search, files))
    wrapper = posixpath.basename(root.top.rstrip("/"))
    is_one_class = not folders and wrapper and classes and classes.labels_of(wrapper)
    has_classes = not (options.no_labels or (options.has_masks and loose) or is_one_class)
    files = _files(root, (lambda p: "/" in p and keeps(p)) if has_classes and folders else keeps)
    if has_classes and not (classes and _are_listed(files, classes)):
        check_are_classes(root, folders, files, has_masks=options.has_masks)
    if has_classes and folders and loose:
        finding = f"{root.name} has images outside any class subfolder ({_shown(loose)})"
        if not options.skip_bad:
            raise DataError(
                f"{finding}; move them, or leave them out with {option('skip_bad', True)}"
            )
        warn(f"{finding}, which are left out")
    paths = _images(root, files)
    # A database says which classes there are, and not which files are images.
    if not (options.has_masks or (classes and not classes.in_full)):
        check_has_no_masks(root, paths)
    listing = Listing.of(root, paths)
    if is_one_class and classes and not options.no_labels:
        give_classes(listing, [wrapper] * len(listing), classes)
    if not has_classes or not listing:
        return listing
    if not folders:
        raise DataError(
            f"{root.name} has no class subfolders; make some, give labels with {option('list')}, "
            f"or take the images as they are with {option('no_labels', True)}"
            + (
                f"; if {printable(wrapper)} is their class, give {option('classes')} a file that "
                "has it"
            )
            * bool(wrapper)
        )
    owners = _owners([path.rpartition("/")[0] for path in paths], classes)
    if not classes and (other := training()):
        apart = {name for name, _ in root.entries()} - set(folders)  # Such as that of the masks.
        theirs, their_files = _top(other, lambda _: True)
        names = [name for name in theirs if name not in apart]
        is_flat = any(map(IMAGE_SUFFIX.search, their_files)) and not set(names) & set(folders)
        if names and are_like_classes(names) and not is_flat:
            classes = training_classes(_names(other, names), other.name)
    give_classes(listing, owners, classes or Classes(_names(root, folders)))
    listing.is_sorted_by_class = True
    if empty := sorted(set(folders) - {owner.partition("/")[0] for owner in set(owners)}):
        warn(f"{root.name} has no images in {_shown(empty)}; each such class keeps its label")
    return listing


def label_by_paths(listing: Listing, classes: Classes | None, training: Sequence[str]) -> bool:
    """For a list without labels. False if its paths do not lead into folders of classes.

    training: the paths of the training set's list, if there is one.
    """
    folders = _class_folders(listing.relative_paths())
    owners = _owners(folders, classes)
    training = [path.replace("\\", "/") for path in training if "/" in path or "\\" in path]
    if "" in folders or not (classes or training or len(set(owners)) > 1):
        return False
    if not classes:
        names = set(_owners(_class_folders(training), None) if training else owners)
        are_initials = all(len(name) == 1 for name in names) and all("/" in f for f in folders)
        if are_initials or not are_like_classes(sorted(names)):
            return False
        found = _names(listing.root, sorted(names))
        classes = training_classes(found, "the training set's list") if training else Classes(found)
    give_classes(listing, owners, classes)
    return True


def _are_listed(files: Sequence[str], classes: Classes) -> bool:
    folders = {posixpath.dirname(path) for path in files if IMAGE_SUFFIX.search(path)}
    return all(map(classes.labels_of, _owners(list(folders), classes)))


def _class_folders(paths: Sequence[str]) -> list[str]:
    """Each path's folder, without the outer ones that all share."""
    folders = list(map(posixpath.dirname, paths))
    parts = [folder.split("/") for folder in set(folders)]
    shared = min(len(os.path.commonprefix(parts)), min(map(len, parts)) - 1)  # noqa: RUF071
    return [folder.split("/", shared)[-1] for folder in folders]


def _owners(folders: Sequence[str], classes: Classes | None) -> list[str]:
    """The deepest folder that the classes name, such as Places' /a/abbey, or else the top."""
    owners = {}
    for folder in set(folders):
        owner = folder
        while "/" in owner and not (classes and classes.labels_of(owner)):
            owner = owner.rpartition("/")[0]
        owners[folder] = owner
    return [owners[folder] for folder in folders]


def _names(root: Container, folders: Sequence[str]) -> tuple[str, ...]:
    check_distinct({name: root.place(name) for name in folders})
    return sorted_names(folders)


def _top(root: Container, keeps: Keeps) -> tuple[list[str], list[str]]:
    """Its folders and its files. A database that was built inside it is no class."""
    entries = root.entries()
    folders = [name for name, is_folder in entries if is_folder and keeps(f"{name}/")]
    files = [name for name, is_folder in entries if not is_folder and keeps(name)]
    return [name for name in folders if not root.is_database(name)], files


def _images(root: Container, files: Sequence[str]) -> list[str]:
    images, others = list[str](), list[str]()
    for path in files:
        (images if root.may_be_image(path) else others).append(path)
    if not images and (others := others or _top(root, lambda _: True)[1]):
        remedy = "`caffedb build --help` names the commands for other data"
        if any(map(IMAGE_SUFFIX.search, others)):
            remedy = f"check {option('image_suffix')} and {option('mask_suffix')}"
        raise DataError(f"{root.name} has no images, only {_shown(others)}; {remedy}")
    if others:
        warn(
            f"{root.name}: ignored {counted(len(others), 'file')} that no name or content shows to "
            f"be an image ({_shown(others)})"
        )
    return images


def _files(root: Container, keeps: Keeps) -> list[str]:
    return list(_walk(root, "", (root.identity(""),), keeps))


def _walk(root: Container, folder: str, ancestors: tuple[str, ...], keeps: Keeps) -> Iterator[str]:
    for name, is_folder in root.entries(folder):
        path = f"{folder}/{name}" if folder else name
        if not keeps(path + "/" * is_folder) or (
            is_folder and not folder and root.is_database(path)
        ):
            continue
        if not is_folder:
            yield path
        elif (identity := root.identity(path)) in ancestors:
            raise DataError(f"{root.place(path)} is a link to a folder above it; remove the link")
        else:
            yield from _walk(root, path, (*ancestors, identity), keeps)


def _shown(paths: Sequence[str]) -> str:
    return some_of([printable(path) for path in paths])
