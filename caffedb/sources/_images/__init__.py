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
    """A source of image files. By default they are decoded and stored as BGR pixels.

    root: a folder, a zip or tar archive, a WebDataset, Parquet files, or an LMDB of image files.
        Without `list`, each subfolder is a class, and the classes are numbered in sorted order. A
        root that has labels of its own, such as a Parquet file, gives those instead.
    list: a text or CSV file in which each line has an image's path under `root`, and its labels. A
        label may be the path of a mask. Missing files are reported at once, all together.
    list_encoding: the encoding of the list, if it is not Unicode.
    path_column: the column of the list or the Parquet file that gives the images, by its heading or
        by a number from 1. It is needed only if the choice is ambiguous.
    label_column: the column of labels, or several columns, named in the same way.
    progress: a function that is called with the bytes of the list that have been read, and its
        size.
    classes: the class names in the order of their labels, or a file of them. It may also be a
        database. Its classes then keep their numbers, and new ones follow.
    height, width: resize each image to this size. Give both or neither.
    resize_mode: how an image of another aspect ratio is resized. "squash" (the default) stretches
        it as Caffe does, "crop" takes its centre, and "pad" centres it on black.
    short_side: shrink each image whose short side is longer than this, and keep its aspect ratio.
        Use it instead of `height` and `width`.
    gray: store one channel.
    float: store float32, which keeps the values of 16-bit images.
    channel_order: the order in which pixels are stored, "bgr" (the default) or "rgb". Encoded
        records are always BGR.
    encode: store image files instead of pixels. "jpg" and "png" store that format. "keep" stores
        each file as it is if Caffe decodes it to the right pixels, and encodes it again otherwise.
    quality: the quality of the JPEGs that are encoded, from 1 to 100. The default is 95.
    max_pixels: refuse an image with more pixels, before it is decoded. The default is 250 million.
    skip_bad: leave out missing and damaged files, and list them in `Report.skipped`.
    no_labels: give every image the label 0. Images are then found at any depth, and a list needs
        only paths.
    masks: a folder or an archive that has each image's mask under the same relative path, with any
        suffix. The build's `labels_out` gets the masks as class numbers. `root` then needs no class
        subfolders, and without them `classes` names the masks' numbers.
    binary_masks: store masks of 0 and 255 as 0 and 1.

    The `**options` are the keywords from `classes` on.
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
    """A source of the images that a list file names. It is `images` with a list.

    root: the folder or archive where the list's paths start.
    list: the file in which each line has an image's path and its labels.
    list_encoding, path_column, label_column, progress: the same as in `images`.
    options: any of the other keywords of `images`.
    """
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
    """A source of images that are sorted into class folders. It is `images` without a list.

    root: the folder or archive that has a subfolder for each class.
    options: the keywords of `images`, from `classes` on.
    """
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
