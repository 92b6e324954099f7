"""MNIST and the datasets that share its files: Fashion-MNIST, KMNIST, QMNIST and EMNIST."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from caffedb._format.arrays import Array, Indices, as_labels, check_record_shape
from caffedb._util.files import StrPath, reading, visible_files
from caffedb._util.options import check_choice
from caffedb._util.wording import located, shape_text, some_of, warn
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._arrays import ArraySource
from caffedb.sources._base import Source, SourceInfo, block_size_for, version_of
from caffedb.sources._idx import open_idx

_NAME = re.compile(r"(.*)(images|labels)(?:[-._]idx\d(?:[-._][a-z]+)?)?(?:\.gz)?", re.IGNORECASE)
_SPLIT_WORDS = {"train": "train", "test": "test", "t10k": "test"}
_QMNIST_COLUMNS = 8


def mnist(
    src: StrPath,
    *,
    split: str | None = None,
    labels: StrPath | None = None,
    transpose: bool = False,
) -> Source:
    """The images and labels in a folder as downloaded, or in the images file `src`.

    `split` is "train" (a folder's default) or "test". `labels` names the labels file where it
    cannot be found by its name. `transpose` swaps rows and columns, which EMNIST needs.
    """
    check_choice("split", split, (None, "train", "test"))
    images_path = _find_images(Path(src), split)
    images = open_idx(images_path)
    with located(images_path):
        _check_images(images)
    labels_path = _find_labels(images_path) if labels is None else Path(labels)
    numbers = _read_labels(labels_path)
    count, shape = images.shape[0], (1, *images.shape[1:])[-3:]
    if len(numbers) != count:
        raise DataError(
            f"{images_path} has {count:,} images, but {labels_path} has {len(numbers):,} labels; "
            "take both files from one split of one dataset"
        )
    if images_path.name.lower().startswith("emnist") and not transpose:
        warn(f"{images_path}: EMNIST stores its images transposed; --transpose sets them upright")

    info = SourceInfo(
        name=str(images_path),
        count=count,
        block_size=block_size_for(math.prod(shape)),
        inputs=(images_path, labels_path),
        version=version_of((images_path, labels_path), bool(transpose)),
        reopen=partial(
            mnist, images_path.absolute(), labels=labels_path.absolute(), transpose=transpose
        ),
    )
    array = images.reshape(count, *shape)
    return ArraySource([array.swapaxes(2, 3) if transpose else array], numbers, info)


def _check_images(images: Array) -> None:
    if len(images.shape) not in (3, 4):
        raise DataError(
            f"expected images (N x H x W), but the file holds {shape_text(images.shape)} values; "
            "if these are the labels, the images and labels are swapped"
        )
    check_record_shape(images.shape[1:], is_float=images.dtype != "u1")


def _read_labels(path: Path) -> Indices:
    array = open_idx(path)
    with located(path):
        if array.shape[1:] == (_QMNIST_COLUMNS,) and array.dtype == ">i4":
            array = array[:, 0]
        elif not array.shape or array.shape[1:] not in ((), (1,)):
            raise DataError(
                f"expected one label for each image, but the file holds {shape_text(array.shape)} "
                "values; if these are the images, the images and labels are swapped"
            )
        return as_labels(array, len(array))


@dataclass(frozen=True)
class _Named:
    """A file whose name says what it holds."""

    path: Path
    prefix: str
    role: str

    @property
    def home(self) -> Path:
        """Its folder, past one of its own name that unzipping made."""
        folder = self.path.parent
        own = _named(folder)
        return folder.parent if own and own.prefix == self.prefix else folder

    @property
    def split(self) -> str | None:
        words = re.split(r"[-._ ]", self.prefix)
        return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)


def _named(path: Path) -> _Named | None:
    match = _NAME.fullmatch(path.name)
    return _Named(path, match[1].lower(), match[2].lower()) if match else None


def _search(folder: Path, depth: int, role: str) -> list[_Named]:
    """The files of this role, with an unpacked copy before its gzipped twin."""
    found = filter(None, map(_named, visible_files(folder, depth)))
    return sorted((f for f in found if f.role == role), key=lambda f: f.path.suffix == ".gz")


def _find_images(src: Path, split: str | None) -> Path:
    with reading(src):
        is_folder = src.is_dir()
    if not is_folder:
        named = _named(src)
        if split and named and named.split not in (None, split):
            raise UsageError(f"{src} is the {named.split} split; give its folder to take {split}")
        return src
    split = split or "train"
    every = _search(src, 3, "images")
    found = [file for file in every if file.split == split]
    found = [file for file in found if file.home == src] or found
    datasets = {(file.home, file.prefix): file.path for file in reversed(found)}
    if len(datasets) > 1:
        raise DataError(
            f"{src} holds several datasets ({some_of(sorted(datasets.values()))}); "
            "give the images file of the one you want"
        )
    if not datasets:
        other = next((file for file in every if file.split), None)
        hint = f"for {other.path.name}, use --split {other.split}" if other else "give the file"
        example = "train" if split == "train" else "t10k"
        raise NotFoundError(
            f"{src} has no {split} images, such as {example}-images-idx3-ubyte.gz; {hint}"
        )
    return found[0].path


def _find_labels(images: Path) -> Path:
    named = _named(images)
    if named is not None:
        for file in _search(named.home, 1, "labels"):
            if (file.home, file.prefix) == (named.home, named.prefix):
                return file.path
    raise NotFoundError(f"{images}: found no labels file beside it; name one with --labels")
