"""Users' own image files, by a list or by class subfolders."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from caffedb._files import StrPath
from caffedb._image.recipe import Recipe
from caffedb._options import MAX_PIXELS
from caffedb.errors import NotFoundError
from caffedb.sources._class_folders import read_folders
from caffedb.sources._class_names import read_classes
from caffedb.sources._image_files import ImageFilesSource
from caffedb.sources._list_file import read_list
from caffedb.sources._source import Source

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _ImageOptions(TypedDict, total=False):
    classes: StrPath | Sequence[str] | None
    height: int | None
    width: int | None
    resize_mode: str
    gray: bool
    channel_order: str | None
    float: bool
    encode: str | None
    quality: int | None
    max_pixels: int
    skip_bad: bool


def image_list(
    root: StrPath,
    list: StrPath,
    *,
    list_encoding: str | None = None,
    **options: "Unpack[_ImageOptions]",
) -> Source:
    """The images that the file `list` names, one to a line with its labels, under `root`.

    Missing files are reported here, all together. The other options are `image_folder`'s.
    """
    return _image_source(root, Path(list), list_encoding, **options)


def image_folder(root: StrPath, **options: "Unpack[_ImageOptions]") -> Source:
    """The images in the class subfolders of `root`, in sorted order, as BGR records.

    classes: a file of class names, or the names; their order fixes the labels.
    height, width, resize_mode: resize by "squash" (the default), "crop" or "pad".
    gray: one channel. float: store float32, keeping 16-bit values.
    channel_order: "rgb" stores raw records in that order instead.
    encode, quality: store files, not pixels: "keep", "jpg" or "png".
    max_pixels: refuse larger images from their headers.
    skip_bad: go on past missing and damaged files, and report each.
    """
    return _image_source(root, None, None, **options)


def _image_source(
    root: StrPath,
    list_file: Path | None,
    list_encoding: str | None,
    *,
    classes: StrPath | Sequence[str] | None = None,
    height: int | None = None,
    width: int | None = None,
    resize_mode: str = "squash",
    gray: bool = False,
    channel_order: str | None = None,
    float: bool = False,
    encode: str | None = None,
    quality: int | None = None,
    max_pixels: int = MAX_PIXELS,
    skip_bad: bool = False,
) -> Source:
    recipe = Recipe(
        height=height,
        width=width,
        resize_mode=resize_mode,
        gray=gray,
        channel_order=channel_order,
        as_float=float,
        encode=encode,
        quality=quality,
        max_pixels=max_pixels,
    )
    folder = str(Path(root))
    if not os.path.isdir(folder):
        raise NotFoundError(f"{folder}: no such folder; give the folder that holds the images")
    if list_file is None:
        listing = read_folders(folder, read_classes(classes), skip_bad)
    else:
        listing = read_list(folder, list_file, list_encoding, read_classes(classes), skip_bad)
    files = [
        Path(file) for file in (folder, list_file, classes) if isinstance(file, str | os.PathLike)
    ]
    return ImageFilesSource(listing, recipe, skip_bad, tuple(files))
