"""MNIST and the datasets that share its files: Fashion-MNIST, KMNIST, QMNIST and EMNIST."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from caffedb._containers.base import File
from caffedb._containers.compressed import GZIP_MAGIC, decompressed
from caffedb._containers.dataset import alone
from caffedb._format.arrays import Array, Indices, as_labels, check_record_shape
from caffedb._format.signatures import HEAD_BYTES, Kind, identify
from caffedb._labels.pixel_table import Line, read_label_table, read_pixel_table
from caffedb._labels.text import stream_lines
from caffedb._util.files import StrPath
from caffedb._util.options import check_choice
from caffedb._util.wording import located, shape_text
from caffedb.errors import DataError
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of, schema_of_images
from caffedb.sources._mnist.files import find_images, find_labels
from caffedb.sources._mnist.idx import idx_view

_Result = TypeVar("_Result")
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
    file = labels_file = find_images(Path(src), split)
    table = _from_text(file, read_pixel_table)
    images, numbers = table or (_idx_images(file), None)
    if labels is not None or numbers is None:
        if labels is None and table:
            raise DataError(
                f"{file.path} has pixels but no column of labels, as a competition's test set "
                "has; give them with --labels, which also takes Kaggle's sample_submission.csv"
            )
        labels_file = find_labels(file) if labels is None else alone(Path(labels))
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
    if (numbers := _from_text(file, read_label_table)) is not None:
        return numbers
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


def _head(file: File) -> bytes:
    """Empty if it cannot be read, which is reported when the whole is."""
    try:
        return _unpacked(file).read(HEAD_BYTES)
    except DataError:
        return b""


def _from_text(file: File, read: Callable[[Iterator[Line], Path], _Result]) -> _Result | None:
    """None if the file is not text."""
    head = _head(file)
    # Without its zero bytes, text in any form of Unicode looks alike. DOS ends it with Ctrl-Z.
    kind = identify(head) or identify(head.translate(None, b"\0\xfe\xff\x1a"))
    if kind not in (Kind.TABLE, Kind.TEXT) or head.startswith(b"\0\0"):
        return None
    lines = stream_lines(_unpacked(file), head[:256], str(file.path), keep_indent=True)
    return read(lines, file.path)
