"""Label images by their folders, and refuse layouts whose folders are no classes."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from caffedb._files.container import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.classes import assign_classes, check_distinct, sorted_names, training_classes
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._labels.splits import SPLIT, splits_in
from caffedb._labels.text import MASK_HEADING, fold_heading
from caffedb._schema.classes import Classes
from caffedb._util.wording import command, counted, names_flags, option, printable, some_of, warn
from caffedb.errors import DataError

PathFilter = Callable[[str], bool]
"""A test of whether a path belongs with the images, not their targets. A folder's ends in /."""

_ANNOTATION_FILE = re.compile(r"(?i)\.(xml|txt|json|csv|tsv|yaml|cache)\Z")

_IMAGE_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)|leftimg8bit|rgb")
_TARGET_FOLDER = re.compile(rf"{MASK_HEADING.pattern}|.*annot|anno?s?|gtfine|trimaps")
_SUPPORTING_FOLDER = re.compile(rf"{_TARGET_FOLDER.pattern}|imagesets|meta|depth")
_NAMED_AS_MASK = re.compile(r"([-_](?i:mask|seg|segmentation|label|gt))\.\w+\Z")


def all_images(root: Container) -> Listing:
    """Return the images at any depth, without labels. Annotations are passed over in silence."""
    files = list(_walk(root, lambda path: not _ANNOTATION_FILE.search(path)))
    return Listing.of(root, _select_images(root, files))


def read_folders(
    root: Container,
    options: ResolvedImagesOptions,
    keeps: PathFilter,
    training: Callable[[], Container | None],
) -> Listing:
    """Return the images, labelled by their folders. `training` opens any training set nearby."""
    classes, (folders, files) = options.classes, _top_entries(root, keeps)
    loose = list(filter(IMAGE_SUFFIX.search, files))
    wrapper = posixpath.basename(root.top.rstrip("/"))
    is_one_class = not folders and wrapper and classes and classes.labels_of(wrapper)
    has_classes = not (options.no_labels or (options.has_target_files and loose) or is_one_class)
    files = [path for path in _walk(root, keeps) if "/" in path or not (has_classes and folders)]
    if has_classes and not (classes and _are_listed(files, classes)):
        _check_are_classes(root, folders, files, has_target_files=options.has_target_files)
    if has_classes and folders and loose:
        finding = f"{root.name} has images outside any class subfolder ({_some_paths(loose)})"
        if not options.skip_bad:
            raise DataError(
                f"{finding}; move them, or leave them out with {option('skip_bad', True)}"
            )
        warn(f"{finding}, which are left out")
    paths = _select_images(root, files)
    # A database says which classes there are, and not which files are images.
    if not (options.has_target_files or (classes and not classes.in_full)):
        _check_has_no_masks(root, paths)
    listing = Listing.of(root, paths)
    if is_one_class and classes and not options.no_labels:
        assign_classes(listing, [wrapper] * len(listing), classes)
    if not has_classes or not listing:
        return listing
    if not folders:
        tip = f"if {printable(wrapper)} is their class, give {option('classes')} a file that has it"
        raise DataError(
            f"{root.name} has no class subfolders; make some, give labels with {option('list')}, "
            f"or take the images as they are with {option('no_labels', True)}"
            + (f"; {tip}" if wrapper else "")
        )
    file_classes = _classes_of([path.rpartition("/")[0] for path in paths], classes)
    if not classes and (training_root := training()):
        excluded = {name for name, _ in root.entries()} - set(folders)  # Such as the masks.
        training_folders, training_files = _top_entries(training_root, lambda _: True)
        names = [name for name in training_folders if name not in excluded]
        is_flat = any(map(IMAGE_SUFFIX.search, training_files)) and not set(names) & set(folders)
        if names and _are_like_classes(names) and not is_flat:
            classes = training_classes(_checked_names(training_root, names), training_root.name)
    assign_classes(listing, file_classes, classes or Classes(_checked_names(root, folders)))
    listing.is_sorted_by_class = True
    if empty := sorted(set(folders) - {name.partition("/")[0] for name in set(file_classes)}):
        warn(f"{root.name} has no images in {_some_paths(empty)}; each such class keeps its label")
    return listing


def label_by_paths(listing: Listing, classes: Classes | None, training: Sequence[str]) -> bool:
    """Label a list's images by their folders. Return False if those are no class folders.

    training: the paths of the training set's list, if there is one.
    """
    folders = _class_folders(listing.relative_paths())
    file_classes = _classes_of(folders, classes)
    training = [path.replace("\\", "/") for path in training if "/" in path or "\\" in path]
    if "" in folders or not (classes or training or len(set(file_classes)) > 1):
        return False
    if not classes:
        names = set(_classes_of(_class_folders(training), None) if training else file_classes)
        are_initials = all(len(name) == 1 for name in names) and all("/" in f for f in folders)
        if are_initials or not _are_like_classes(sorted(names)):
            return False
        order = _checked_names(listing.root, sorted(names))
        classes = training_classes(order, "the training set's list") if training else Classes(order)
    assign_classes(listing, file_classes, classes)
    return True


def _are_listed(files: Sequence[str], classes: Classes) -> bool:
    folders = {posixpath.dirname(path) for path in files if IMAGE_SUFFIX.search(path)}
    return all(map(classes.labels_of, _classes_of(list(folders), classes)))


def _class_folders(paths: Sequence[str]) -> list[str]:
    """Return each path's folder, without the outer ones that all share."""
    folders = list(map(posixpath.dirname, paths))
    parts = [folder.split("/") for folder in set(folders)]
    shared = min(len(os.path.commonprefix(parts)), min(map(len, parts)) - 1)  # noqa: RUF071
    return [folder.split("/", shared)[-1] for folder in folders]


def _classes_of(folders: Sequence[str], classes: Classes | None) -> list[str]:
    """Return each folder's class: its deepest listed one, as in Places' /a/abbey, or its top."""
    names = {}
    for folder in set(folders):
        name = folder
        while "/" in name and not (classes and classes.labels_of(name)):
            name = name.rpartition("/")[0]
        names[folder] = name
    return [names[folder] for folder in folders]


def _checked_names(root: Container, folders: Sequence[str]) -> tuple[str, ...]:
    check_distinct({name: root.place(name) for name in folders})
    return sorted_names(folders)


def _top_entries(root: Container, keeps: PathFilter) -> tuple[list[str], list[str]]:
    """Return the folders and the files at the top. A database that was built there is no class."""
    entries = root.entries()
    folders = [name for name, is_folder in entries if is_folder and keeps(f"{name}/")]
    files = [name for name, is_folder in entries if not is_folder and keeps(name)]
    return [name for name in folders if not root.is_database(name)], files


def _select_images(root: Container, files: Sequence[str]) -> list[str]:
    """Return the files that may be images, and warn of the others."""
    images, ignored = list[str](), list[str]()
    for path in files:
        (images if root.may_be_image(path) else ignored).append(path)
    if not images and (ignored := ignored or _top_entries(root, lambda _: True)[1]):
        remedy = "`caffedb build --help` names the commands for other data"
        if any(map(IMAGE_SUFFIX.search, ignored)):
            remedy = f"check {option('image_suffix')} and {option('mask_suffix')}"
        raise DataError(f"{root.name} has no images, only {_some_paths(ignored)}; {remedy}")
    if ignored:
        warn(
            f"{root.name}: ignored {counted(len(ignored), 'file')} that no name or content shows "
            f"to be an image ({_some_paths(ignored)})"
        )
    return images


def _walk(root: Container, keeps: PathFilter, folder: str = "", *ancestors: str) -> Iterator[str]:
    if (identity := root.identity(folder)) in ancestors:
        raise DataError(f"{root.place(folder)} is a link to a folder above it; remove the link")
    for name, is_folder in root.entries(folder):
        path = f"{folder}/{name}" if folder else name
        if not is_folder and keeps(path):
            yield path
        elif is_folder and keeps(f"{path}/") and (folder or not root.is_database(path)):
            yield from _walk(root, keeps, path, identity, *ancestors)


def _some_paths(paths: Sequence[str]) -> str:
    return some_of([printable(path) for path in paths])


# Folders that are no classes.


def _are_like_classes(folders: Sequence[str]) -> bool:
    """Tell whether folders are named as classes, such as bullet_train, and not as dataset parts."""
    parts = list(filter(splits_in, folders))
    are_most = len(parts) == len(folders) or 2 * len(parts) > max(len(folders), 2)
    are_plain = any(SPLIT.fullmatch(name) or _is_named(_TARGET_FOLDER, name) for name in parts)
    differ = len({tuple(splits_in(name)) for name in parts}) > 1
    images = [name for name in folders if _is_named(_IMAGE_FOLDER, name)]
    supporting = [name for name in folders if _is_named(_SUPPORTING_FOLDER, name)]
    has_targets = len(images) == 1 and 2 * len(supporting) >= len(folders) - 1
    return not (has_targets or (are_most and (are_plain or differ)))


def _check_are_classes(
    root: Container, folders: Sequence[str], files: Sequence[str], *, has_target_files: bool
) -> None:
    """Raise with a command that suits the layout, unless the folders above `files` are classes."""
    images = [path for path in files if "/" in path and IMAGE_SUFFIX.search(path)]
    if not images:
        return
    below = defaultdict(set)  # The subfolders that hold each folder's images, with "" for itself.
    for folder in set(map(posixpath.dirname, images)):
        top, _, rest = folder.partition("/")
        below[top].add(rest.partition("/")[0])
    counts = Counter(name for names in [folders, *below.values()] for name in names if name)
    holders = [top for top, names in below.items() if "" not in names]
    if not (_are_like_classes(folders) and _are_like_classes(list(below))):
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
        f"but {layout}; build one part at a time, as in "
        f"{_advice(root, images, files, has_target_files)}, or list the classes in a file, nested "
        f"ones by their paths, and give that as {option('classes')}"
    )


def _check_has_no_masks(root: Container, paths: Sequence[str]) -> None:
    """Raise if a file such as a_mask.png would be stored as an image beside a.png."""
    named = list(filter(None, map(_NAMED_AS_MASK.search, paths)))
    stems = {IMAGE_SUFFIX.sub("", path) for path in paths} if named else set()
    if mask := next((match for match in named if match.string[: match.start()] in stems), None):
        raise DataError(
            f"{root.place(mask.string)} is named as the mask of the image beside it; give "
            f"{option('mask_suffix', mask[1])} and {option('labels_out')}, or if it is an image "
            f"too, name the classes in a file for {option('classes')}, or the images with "
            f"{option('list')}"
        )


def _advice(
    root: Container, images: Sequence[str], files: Sequence[str], has_target_files: bool
) -> str:
    """Return how to build one part, with options only where the files clearly show them."""
    folders = set(map(posixpath.dirname, images))
    not_images = {folder for folder in folders if _is_named(_SUPPORTING_FOLDER, folder)}
    part, *deeper = min(
        folders - not_images or folders,
        key=lambda path: ("train" not in splits_in(path), -path.count("/"), len(path), path),
    ).split("/")
    for name in deeper:
        is_alone = [entry for entry, is_folder in root.entries(part) if is_folder] == [name]
        if not (is_alone or splits_in(name) or _is_named(_IMAGE_FOLDER, name)):
            break
        part += f"/{name}"
    if has_target_files:
        return f"{_example(root.location(part))} and the options for its masks"
    inside = next(path for path in images if path.startswith(f"{part}/"))[len(part) :]
    options = _options_for(root, part, inside, files)
    if options or (inside.count("/") > 1 and not not_images):
        return _example(root.location(part), *options)
    return (
        f"{_example(root.location(part), option('no_labels', True))} (give any labels as "
        f"{option('list')}, {option('boxes')} or {option('masks')} instead)"
    )


def _example(root: str, *options: str) -> str:
    if not names_flags():
        return f"`{', '.join([option('root', root), *options])}`"
    return f"`{' '.join([command('caffedb', 'build', 'images', root, 'DB'), *options])}`"


def _is_named(words: re.Pattern[str], folder: str) -> bool:
    """Tell whether one of the first two folders of a path is one of these words."""
    return any(words.fullmatch(fold_heading(name)) for name in folder.split("/")[:2])


def _options_for(root: Container, part: str, inside: str, files: Sequence[str]) -> list[str]:
    """Return the options that find the labels of `part`, which has an image at `inside`."""
    stem = posixpath.splitext(inside)[0]
    for path in files:
        start, extension = posixpath.splitext(path)
        folder = start.removesuffix(stem)
        if folder == start or not splits_in(folder).keys() <= splits_in(part).keys():
            continue
        if extension in (".xml", ".txt"):
            boxes = option("boxes", root.location(folder))
            return [boxes, option("box_format", "yolo")] if extension == ".txt" else [boxes]
        if IMAGE_SUFFIX.search(path) and folder != part and _is_named(_TARGET_FOLDER, folder):
            return [option("masks", root.location(folder)), option("labels_out", "MASKS_DB")]
    tables = filter(root.has_file, (f"{part}/metadata.jsonl", f"{part}/metadata.csv"))
    return [option("list", root.location(table)) for table in tables][:1]
