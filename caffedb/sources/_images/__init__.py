"""Users' own image files, by a list or by class subfolders."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from caffedb._image.prepare import ImageOptions
from caffedb._util.files import StrPath
from caffedb._util.options import Progress, check_whole
from caffedb.errors import UsageError
from caffedb.sources._base import Source
from caffedb.sources._images.class_file import read_classes
from caffedb.sources._images.folders import is_flat, read_folders, read_unlabelled
from caffedb.sources._images.lists.file import ListFile, Listings, finds_files, read_list
from caffedb.sources._images.masks import check_masks_exist, find_masks
from caffedb.sources._images.own_labels import read_own
from caffedb.sources._images.roots import open_root
from caffedb.sources._images.roots.base import Columns, Root
from caffedb.sources._images.roots.folder import FolderRoot
from caffedb.sources._images.source import ImageFilesSource

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _ImageKeywords(TypedDict, total=False):
    classes: StrPath | Sequence[str] | None
    height: int | None
    width: int | None
    resize_mode: str
    short_side: int | None
    gray: bool
    channel_order: str | None
    float: bool
    encode: str | None
    quality: int | None
    max_pixels: int
    skip_bad: bool
    no_labels: bool
    masks: StrPath | None
    binary_masks: bool


def images(
    root: StrPath,
    list: StrPath | None = None,
    *,
    list_encoding: str | None = None,
    path_column: str | int | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    progress: Progress | None = None,
    **options: "Unpack[_ImageKeywords]",
) -> Source:
    """The images that `root` holds, as BGR records.

    root: a folder, or anything else that `caffedb build images` takes. Without `list`, its class
        subfolders give the labels, in sorted order, unless it has labels of its own.
    list: a file that names the images, one to a line with its labels. A label may be the file of
        a mask. Missing files are reported here, all together.
    list_encoding: the list's encoding, if it is not Unicode.
    path_column: the column of paths, by its heading or a number from 1, if the list leaves doubt.
    label_column: likewise the column of labels, or several columns.
    progress: called with the bytes of the list that are read, and its size.
    classes: a file of class names, or the names; their order fixes the labels. Given a database,
        its classes keep their numbers, and new ones follow.
    height, width, resize_mode: resize by "squash" (the default), "crop" or "pad".
    short_side: instead, shrink each image whose short side is longer, keeping its aspect.
    gray: one channel. float: store float32, keeping 16-bit values.
    channel_order: "rgb" stores raw records in that order instead.
    encode, quality: store files, not pixels: "keep", "jpg" or "png".
    max_pixels: refuse larger images from their headers.
    skip_bad: go on past missing and damaged files, and report each.
    no_labels: take all images at any depth, or a list of paths alone, with label 0.
    masks: a folder or archive with each image's mask under the same relative path, with any
        suffix. The build's `labels_out` gets their class numbers. `root` may then be flat, and
        `classes` then names the masks' numbers.
    binary_masks: store masks of 0 and 255 as 0 and 1.
    """
    wanted = () if label_column is None else label_column
    labels = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    columns = Columns(
        None if path_column is None else _check_column("path_column", path_column),
        tuple(_check_column("label_column", column) for column in labels),
    )
    if list is not None:
        file = ListFile(Path(list), list_encoding, columns.path, columns.labels, progress)
        return _image_source(_listed_root(root, file), file, **options)
    if list_encoding is not None:
        raise UsageError("--list-encoding needs --list")
    opened = open_root(
        root, columns, by_class=not (options.get("no_labels") or options.get("masks"))
    )
    if columns != Columns() and not opened.has_columns:
        raise UsageError(f"--{'label' if columns.path is None else 'path'}-column needs --list")
    return _image_source(opened, None, **options)


def image_list(
    root: StrPath,
    list: StrPath,
    *,
    list_encoding: str | None = None,
    path_column: str | int | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    progress: Progress | None = None,
    **options: "Unpack[_ImageKeywords]",
) -> Source:
    """The images that the file `list` names under `root`. `images` explains the options."""
    return images(
        root,
        list,
        list_encoding=list_encoding,
        path_column=path_column,
        label_column=label_column,
        progress=progress,
        **options,
    )


def image_folder(root: StrPath, **options: "Unpack[_ImageKeywords]") -> Source:
    """The images in the class subfolders of `root`. `images` explains the options."""
    return images(root, **options)


def _listed_root(root: StrPath, file: ListFile) -> Root:
    """A list's paths may lead out of a folder that itself holds nothing but a stray archive."""
    if os.path.isdir(root) and finds_files(folder := FolderRoot(str(Path(root))), file):
        return folder
    return open_root(root)


def _check_column(option: str, column: str | int) -> str | int:
    return column if isinstance(column, str) else check_whole(option, column, least=1)


def _image_source(
    root: Root,
    list_file: ListFile | None,
    *,
    classes: StrPath | Sequence[str] | None = None,
    skip_bad: bool = False,
    no_labels: bool = False,
    masks: StrPath | None = None,
    binary_masks: bool = False,
    **keywords: Any,
) -> Source:
    options = ImageOptions(**keywords)
    # A database whose classes are taken may well be the one that is replaced.
    is_file = isinstance(classes, str | os.PathLike) and not os.path.isdir(classes)
    inputs = (root.name, *root.files, list_file and list_file.path, classes if is_file else None)
    files = tuple(Path(file) for file in inputs if isinstance(file, str | os.PathLike))
    known, mask_root = read_classes(classes), None if masks is None else open_root(masks)
    if mask_root:
        root.hidden, files = (
            mask_root.identity(""),
            (*files, *map(Path, (mask_root.name, *mask_root.files))),
        )
        if root.hidden == root.identity(""):
            raise UsageError("the masks lie among the images; pair them in a --list instead")
    if list_file is not None:
        list_file = replace(list_file, no_labels=no_labels, may_lack_labels=bool(mask_root))
        listings = read_list(root, list_file, known, skip_bad)
        root.is_read_in_order = False
    else:
        if own := root.own_images(with_labels=not no_labels, needs_labels=not mask_root):
            listing = read_own(root, own, known, skip_bad)
        elif no_labels or (mask_root and is_flat(root)):
            listing = read_unlabelled(root)
        else:
            listing = read_folders(root, known, skip_bad)
        listings = Listings(listing, listing)
    listing = listings.without_labels_out
    if mask_root:
        if listing.masks is not None or len(listing.labels) > len(listing):
            raise UsageError("with --masks, a list may give each image one label, and no mask")
        mask_root.is_read_in_order = False
        listing.masks = find_masks(listing, mask_root)
        listings = Listings(listing, listing)
    if listing.masks is not None:
        listing.masks.class_names = known.names if known and not listing.class_names else None
        if not skip_bad:
            check_masks_exist(listing, listing.masks, mask_root or root)
    elif binary_masks:
        raise UsageError("--binary-masks needs masks, from --masks or from a list's second column")
    elif no_labels and known:
        raise UsageError("--no-labels leaves --classes nothing to name; drop one of them")
    return ImageFilesSource(listings, options, skip_bad, files, binary_masks)
