"""Users' own image files, by a list or by class subfolders."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from caffedb._image.prepare import ImageOptions
from caffedb._util.files import StrPath
from caffedb.errors import NotFoundError
from caffedb.sources._base import Source
from caffedb.sources._images.class_names import read_classes
from caffedb.sources._images.folders import read_folders
from caffedb.sources._images.list_file import read_list
from caffedb.sources._images.source import ImageFilesSource

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _ImageKeywords(TypedDict, total=False):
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
    **options: "Unpack[_ImageKeywords]",
) -> Source:
    """The images that the file `list` names, one to a line with its labels, under `root`.

    Missing files are reported here, all together. The other options are `image_folder`'s.
    """
    return _image_source(root, Path(list), list_encoding, **options)


def image_folder(root: StrPath, **options: "Unpack[_ImageKeywords]") -> Source:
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
    skip_bad: bool = False,
    **keywords: Any,
) -> Source:
    options = ImageOptions(**keywords)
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
    return ImageFilesSource(listing, options, skip_bad, tuple(files))
