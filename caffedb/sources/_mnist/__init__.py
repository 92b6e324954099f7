"""MNIST and the datasets that share its files: Fashion-MNIST, KMNIST, QMNIST and EMNIST."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from caffedb._containers.archive import Archive, alone, holds_other_files, open_dataset
from caffedb._containers.base import File
from caffedb._containers.folder import Folder
from caffedb._containers.streams import GZIP_MAGIC, decompressed
from caffedb._format.arrays import Array, Indices, as_labels, check_record_shape
from caffedb._format.signatures import HEAD_BYTES, Kind, identify
from caffedb._labels.pixel_table import read_label_table, read_pixel_table
from caffedb._labels.text import Line, lines_in
from caffedb._labels.words import splits_in
from caffedb._util.files import StrPath
from caffedb._util.options import check_choice
from caffedb._util.wording import located, shape_text, some_of
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of, schema_of_images
from caffedb.sources._mnist.idx import idx_view

_NAME = re.compile(
    r"(?P<prefix>.*)(?:(?P<role>images|labels)(?:[-._]idx\d(?:[-._][a-z]+)?)?|\.[ct]sv)(?:\.gz)?"
)
_DEPTH = 3
_QMNIST_COLUMNS = 8


def mnist(
    src: StrPath,
    *,
    split: str | None = None,
    labels: StrPath | None = None,
    transpose: bool | None = None,
) -> Source:
    """A source of MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    src: the folder or the archive as you downloaded it, or the IDX or CSV file of the images. Files
        may be gzipped. A CSV file has one square image on each line, with its label in the first
        column or in the one headed "label".
    split: "train" or "test". A folder gives "train" by default.
    labels: the file of labels, if it cannot be found by its name.
    transpose: whether to swap rows and columns. By default that is done if the file's name starts
        with "emnist", since EMNIST stores its images on their side.
    """
    check_choice("split", split, (None, "train", "test"))
    file = labels_file = _find_images(Path(src), split)
    lines = _lines(file)
    table = read_pixel_table(lines, str(file.path)) if lines else None
    images, numbers = table or (_idx_images(file), None)
    if labels is not None or numbers is None:
        if labels is None and lines:
            raise DataError(
                f"{file.path} has pixels but no column of labels, as a competition's test set "
                "has; give them with --labels, which also takes Kaggle's sample_submission.csv"
            )
        labels_file = _find_labels(file) if labels is None else alone(Path(labels))
        numbers = _read_labels(labels_file)
    count, shape = images.shape[0], (1, *images.shape[1:])[-3:]
    if len(numbers) != count:
        raise DataError(
            f"{file.path} has {count:,} images, but {labels_file.path} has {len(numbers):,} "
            "labels; take both files from one split of one dataset"
        )
    if transpose is None:
        transpose = file.path.name.lower().startswith("emnist")

    inputs = file.on_disk, labels_file.on_disk
    member = [file.name] if file.container.files else []
    array = images.reshape(count, *shape)
    apart = None if inputs[1] == inputs[0] else inputs[1].absolute()
    return ArraySource(
        images=array.swapaxes(2, 3) if transpose else array,
        labels=numbers,
        count=count,
        reopen=partial(mnist, inputs[0].absolute(), split=split, labels=apart, transpose=transpose),
        name=str(file.path),
        block_size=block_size_for(math.prod(shape)),
        schema=schema_of_images(None, None),
        fingerprint=fingerprint_of(inputs, bool(transpose), *member),
        inputs=inputs,
    )


def _idx_images(file: File) -> Array:
    images = idx_view(file.mapped(), file.path)
    with located(file.path):
        if len(images.shape) not in (3, 4):
            raise DataError(
                f"expected images (N x H x W), but the file holds {shape_text(images.shape)} "
                "values; if these are the labels, the images and labels are swapped"
            )
        check_record_shape(images.shape[1:], is_float=images.dtype != "u1")
    return images


def _read_labels(file: File) -> Indices:
    if lines := _lines(file):
        return read_label_table(lines, str(file.path))
    array = idx_view(file.mapped(), file.path)
    with located(file.path):
        if array.shape[1:] == (_QMNIST_COLUMNS,) and array.dtype == ">i4":
            array = array[:, 0]
        elif not array.shape or array.shape[1:] not in ((), (1,)):
            raise DataError(
                f"expected one label for each image, but the file holds {shape_text(array.shape)} "
                "values; if these are the images, the images and labels are swapped"
            )
        return as_labels(array, len(array))


def _unpacked(file: File) -> BinaryIO:
    is_gzipped = file.container.head(file.name).startswith(GZIP_MAGIC)
    return decompressed(file.stream()) if is_gzipped else file.stream()


def _lines(file: File) -> Iterator[Line] | None:
    """None if the file is not text."""
    try:
        head = _unpacked(file).read(HEAD_BYTES)
    except DataError:  # It is reported, with its place, when the whole is read.
        return None
    # Without its zero bytes, text in any form of Unicode looks alike. DOS ends it with Ctrl-Z.
    kind = identify(head) or identify(head.translate(None, b"\0\xfe\xff\x1a"))
    is_text = kind in (Kind.TABLE, Kind.TEXT) and not head.startswith(b"\0\0")
    return lines_in(_unpacked(file), str(file.path)) if is_text else None


@dataclass(frozen=True)
class _Name:
    """What a file's name says that it holds."""

    file: File
    role: str
    """It is "images", "labels" or "table"."""
    prefix: str
    folder: Path
    """Past one of the file's own name, which unzipping makes."""

    @property
    def split(self) -> str | None:
        return next((split for split in splits_in(self.prefix) if split in ("train", "test")), None)


def _names(files: Iterable[File]) -> Iterator[_Name]:
    """An unpacked copy comes before its gzipped twin."""
    for file in sorted(files, key=lambda file: file.name.endswith(".gz")):
        if match := _NAME.fullmatch(file.path.name.lower()):
            folder = file.path.parent
            if (outer := _NAME.fullmatch(folder.name.lower())) and outer[1] == match[1]:
                folder = folder.parent
            yield _Name(file, match["role"] or "table", match["prefix"], folder)


def _find_images(src: Path, split: str | None) -> File:
    """The IDX file of images or the table that `src` is or holds."""
    if (container := open_dataset(src)) is None:
        named = next((name.split for name in _names([alone(src)])), None)
        if split and named not in (None, split):
            raise UsageError(f"{src} is the {named} split; give its folder to take {split}")
        return alone(src)
    names = [name for name in _names(container.below(_DEPTH)) if name.role != "labels"]
    if isinstance(container, Archive):
        container.check()
        if not names:
            raise holds_other_files(container, "IDX files or a CSV file")
        if len(names) == 1 and not (split and names[0].split):
            return names[0].file
    return _choose(src, names, split or "train")


def _choose(src: Path, names: list[_Name], split: str) -> File:
    found = [name for name in names if name.split == split]
    # A name such as training_log.csv gives way to one with the very word.
    words = {split, "t10k"}
    found = [name for name in found if words & {*re.split("[-._ ]", name.prefix)}] or found
    found = [name for name in found if name.role == "images"] or found  # Kaggle may ship both.
    found = [name for name in found if name.folder == src] or found
    datasets = {(name.folder, name.prefix): name.file.path for name in reversed(found)}
    remedy = "give the file" if src.is_dir() else "unpack it and give the file"
    if len(datasets) > 1:
        raise DataError(
            f"{src} holds several datasets ({some_of(sorted(datasets.values()))}); "
            f"{remedy} with the images that you want"
        )
    if not datasets:
        other = next((name for name in names if name.split), None)
        hint = f"for {other.file.path.name}, use --split {other.split}" if other else remedy
        example = "train" if split == "train" else "t10k"
        raise NotFoundError(
            f"{src} has no {split} images, such as {example}-images-idx3-ubyte.gz or "
            f"{split}.csv; {hint}"
        )
    return found[0].file


def _find_labels(images: File) -> File:
    for known in _names([images]):
        is_packed = bool(images.container.files)
        around = images.container if is_packed else Folder(str(known.folder))
        for name in _names(around.below(_DEPTH + 1 if is_packed else 1)):
            if (name.role, name.folder, name.prefix) == ("labels", known.folder, known.prefix):
                return name.file
    raise NotFoundError(f"{images.path}: found no labels file beside it; name one with --labels")
