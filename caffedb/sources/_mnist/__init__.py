"""MNIST and the datasets that share its files: Fashion-MNIST, KMNIST, QMNIST and EMNIST."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from caffedb._format.arrays import Array, Indices, as_labels, check_record_shape
from caffedb._util.files import StrPath
from caffedb._util.options import check_choice
from caffedb._util.signatures import HEAD_BYTES, Kind, identify, refuse_other_kind
from caffedb._util.wording import located, shape_text, warn
from caffedb.errors import DataError
from caffedb.sources._archives import GZIP_MAGIC, gunzipped
from caffedb.sources._arrays import ArraySource
from caffedb.sources._base import Source, SourceInfo, block_size_for, version_of
from caffedb.sources._mnist.files import Files, find_images, find_labels
from caffedb.sources._mnist.idx import idx_view
from caffedb.sources._mnist.pixel_table import (
    Line,
    NoTableError,
    read_label_table,
    read_pixel_table,
)
from caffedb.sources._text import stream_lines

_QMNIST_COLUMNS = 8


def mnist(
    src: StrPath,
    *,
    split: str | None = None,
    labels: StrPath | None = None,
    transpose: bool = False,
) -> Source:
    """A source of MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    src: the folder or the zip as you downloaded it, or the IDX or CSV file of the images. Files may
        be gzipped. A CSV file has one square image on each line, with its label in the first column
        or in the one headed "label".
    split: "train" or "test". A folder gives "train" by default.
    labels: the file of labels, if it cannot be found by its name.
    transpose: swap rows and columns, which EMNIST needs.
    """
    check_choice("split", split, (None, "train", "test"))
    files, images_path = find_images(Path(src), split)
    images, numbers = _read_images(files, images_path)
    if labels is not None:
        labels_path = labels_file = Path(labels)
        numbers = _read_labels(Files(), labels_path)
    elif numbers is not None:
        labels_path, labels_file = images_path, files.on_disk(images_path)
    elif _is_text(files, images_path):
        raise DataError(
            f"{images_path} has pixels but no column of labels, as a competition's test set has; "
            "give them with --labels, which also takes Kaggle's sample_submission.csv"
        )
    else:
        labels_path = find_labels(files, images_path)
        numbers, labels_file = _read_labels(files, labels_path), files.on_disk(labels_path)
    count, shape = images.shape[0], (1, *images.shape[1:])[-3:]
    if len(numbers) != count:
        raise DataError(
            f"{images_path} has {count:,} images, but {labels_path} has {len(numbers):,} labels; "
            "take both files from one split of one dataset"
        )
    if images_path.name.lower().startswith("emnist") and not transpose:
        warn(f"{images_path}: EMNIST stores its images transposed; --transpose sets them upright")

    images_file = files.on_disk(images_path)
    member = [] if images_file == images_path else [str(images_path.relative_to(images_file))]
    info = SourceInfo(
        name=str(images_path),
        count=count,
        block_size=block_size_for(math.prod(shape)),
        inputs=(images_file, labels_file),
        version=version_of((images_file, labels_file), bool(transpose), *member),
        reopen=partial(
            mnist,
            images_file.absolute(),
            split=split,
            labels=None if labels_file == images_file else labels_file.absolute(),
            transpose=transpose,
        ),
    )
    array = images.reshape(count, *shape)
    return ArraySource([array.swapaxes(2, 3) if transpose else array], numbers, info)


def _read_images(files: Files, path: Path) -> tuple[Array, Indices | None]:
    """With the labels, if the same file has them."""
    if _is_text(files, path):
        with _lines(files, path) as lines:
            return read_pixel_table(lines, path)
    images = idx_view(files.content(path), path)
    with located(path):
        if len(images.shape) not in (3, 4):
            raise DataError(
                f"expected images (N x H x W), but the file holds {shape_text(images.shape)} "
                "values; if these are the labels, the images and labels are swapped"
            )
        check_record_shape(images.shape[1:], is_float=images.dtype != "u1")
    return images, None


def _read_labels(files: Files, path: Path) -> Indices:
    if _is_text(files, path):
        with _lines(files, path) as lines:
            return read_label_table(lines, path)
    array = idx_view(files.content(path), path)
    with located(path):
        if array.shape[1:] == (_QMNIST_COLUMNS,) and array.dtype == ">i4":
            array = array[:, 0]
        elif not array.shape or array.shape[1:] not in ((), (1,)):
            raise DataError(
                f"expected one label for each image, but the file holds {shape_text(array.shape)} "
                "values; if these are the images, the images and labels are swapped"
            )
        return as_labels(array, len(array))


@contextmanager
def _unpacked(files: Files, path: Path) -> Iterator[Any]:
    with files.open(path) as file:
        is_gzipped = file.read(2) == GZIP_MAGIC
        file.seek(0)
        packed: Any = file
        with gunzipped(packed) if is_gzipped else nullcontext(file) as stream:
            yield stream


def _head(files: Files, path: Path) -> bytes:
    """Empty if it cannot be read, which is reported when the whole is."""
    try:
        with _unpacked(files, path) as stream:
            return bytes(stream.read(HEAD_BYTES))
    except DataError:
        return b""


def _is_text(files: Files, path: Path) -> bool:
    head = _head(files, path)
    # Without its zero bytes, text in any form of Unicode looks alike. DOS ends it with Ctrl-Z.
    kind = identify(head) or identify(head.translate(None, b"\0\xfe\xff\x1a"))
    return kind in (Kind.TABLE, Kind.TEXT) and not head.startswith(b"\0\0")


@contextmanager
def _lines(files: Files, path: Path) -> Iterator[Iterator[Line]]:
    head = _head(files, path)
    try:
        with _unpacked(files, path) as stream:
            yield stream_lines(stream, head[:256], str(path), keep_indent=True)
    except NoTableError:
        with located(path):
            refuse_other_kind(head, "an IDX file or rows of numbers")
        raise
    except DataError as error:
        if str(error).startswith(str(files.on_disk(path))):
            raise
        raise DataError(f"{path}: {error}") from None  # gzip does not know the name.
