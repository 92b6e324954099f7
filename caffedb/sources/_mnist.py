"""Make a source of MNIST or a set in its format: Fashion-MNIST, KMNIST, QMNIST or EMNIST."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from caffedb._files.container import File, Folder, file_at
from caffedb._files.streams import GZIP_MAGIC, decompress, read_chunks, spool
from caffedb._format.arrays import Array, Indices, Shape, as_labels, check_record_shape
from caffedb._format.signatures import (
    HEAD_BYTES,
    Kind,
    identify,
    refuse_other_kind,
    refuse_placeholder,
)
from caffedb._labels.pixel_table import read_label_table, read_pixel_table
from caffedb._labels.splits import splits_in
from caffedb._labels.text import Line, decode_lines
from caffedb._options import with_options
from caffedb._options.building import MnistOptions
from caffedb._schema import CLASS, Schema
from caffedb._util.checks import check_whole
from caffedb._util.files import StrPath
from caffedb._util.wording import located, option, shape_text
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of
from caffedb.sources._published import Part, files_in, files_of_split

_IDX_ENDING = r"(?:[-._]idx\d(?:[-._][a-z]+)?)?"
_IMAGES, _LABELS, _TABLE = f"images{_IDX_ENDING}", f"labels{_IDX_ENDING}", r"\.[ct]sv"
_EXAMPLE = "train-images-idx3-ubyte.gz or test.csv"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
_MAX_RANK = 32
_QMNIST_COLUMNS = 8


@with_options(MnistOptions)
def mnist(src: StrPath, options: MnistOptions) -> Source:
    """Return a source of MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    src: the folder or the archive as you downloaded it, or the IDX or CSV file of the images. Files
        may be gzipped. A CSV file has one square image on each line, with its label in the first
        column or in the one headed "label".
    """
    files = files_in(src := Path(src))
    parts = list(_parts_named(files, _IMAGES)) or list(_parts_named(files, _TABLE))
    file = labels_file = files_of_split(src, files, parts, options.split, _EXAMPLE)[0]
    lines = _text_lines(file)
    images, numbers = (
        read_pixel_table(lines, str(file.path)) if lines else (_idx_images(file), None)
    )
    if options.labels is not None:
        numbers = _read_labels(labels_file := file_at(Path(options.labels)))
    elif not lines:
        numbers = _read_labels(labels_file := _find_labels(file))
    if numbers is None:
        raise DataError(
            f"{file.path} has pixels but no column of labels, as a competition's test set has; "
            f"give them with {option('labels')}, which also takes Kaggle's sample_submission.csv"
        )
    count, shape = images.shape[0], (1, *images.shape[1:])[-3:]
    if len(numbers) != count:
        raise DataError(
            f"{file.path} has {count:,} images, but {labels_file.path} has {len(numbers):,} "
            "labels; take both files from one split of one dataset"
        )
    if (transpose := options.transpose) is None:
        transpose = file.path.name.lower().startswith("emnist")

    inputs = file.on_disk, labels_file.on_disk
    member = [file.name] if file.container.files else []
    array = images.reshape(count, *shape)
    labels = None if inputs[1] == inputs[0] else inputs[1].absolute()
    return ArraySource(
        images=(array.swapaxes(2, 3) if transpose else array).__getitem__,
        labels=numbers,
        count=count,
        reopen=partial(
            mnist, inputs[0].absolute(), split=options.split, labels=labels, transpose=transpose
        ),
        name=str(file.path),
        block_size=block_size_for(math.prod(shape)),
        schema=Schema(CLASS),
        fingerprint=fingerprint_of(inputs, transpose, *member),
        inputs=inputs,
    )


def _parts_named(files: Iterable[File], ending: str) -> Iterator[Part]:
    """Yield the files whose names end so, with an unpacked copy before its gzipped twin."""
    pattern = re.compile(rf"(.*){ending}(?:\.gz)?")
    for file in sorted(files, key=lambda file: file.name.endswith(".gz")):
        if match := pattern.fullmatch(file.path.name.lower()):
            folder = file.path.parent
            if (outer := pattern.fullmatch(folder.name.lower())) and outer[1] == match[1]:
                folder = folder.parent  # Unzipping makes a folder of the file's own name.
            split = next((word for word in splits_in(match[1]) if word in ("train", "test")), None)
            yield Part(file, folder, match[1], split)


def _find_labels(file: File) -> File:
    for images in _parts_named([file], _IMAGES):
        is_packed = bool(file.container.files)
        around = file.container.below(100) if is_packed else Folder(str(images.folder)).below(1)
        for labels in _parts_named(around, _LABELS):
            if (labels.folder, labels.dataset) == (images.folder, images.dataset):
                return labels.file
    raise NotFoundError(
        f"{file.path}: found no labels file beside it; name one with {option('labels')}"
    )


def _idx_images(file: File) -> Array:
    images = _idx_view(file)
    with located(file.path):
        if images.ndim not in (3, 4):
            raise _swapped_error("images (N x H x W)", images)
        check_record_shape(images.shape[1:], is_float=images.dtype != "u1")
    return images


def _read_labels(file: File) -> Indices:
    if lines := _text_lines(file):
        return read_label_table(lines, str(file.path))
    array = _idx_view(file)
    with located(file.path):
        if array.shape[1:] == (_QMNIST_COLUMNS,) and array.dtype == ">i4":
            array = array[:, 0]
        elif not array.shape or array.shape[1:] not in ((), (1,)):
            raise _swapped_error("one label for each image", array)
        return as_labels(array, len(array))


def _swapped_error(expected: str, array: Array) -> DataError:
    return DataError(
        f"expected {expected}, but the file holds {shape_text(array.shape)} values; "
        "perhaps the images and labels are swapped"
    )


def _open_stream(file: File) -> BinaryIO:
    is_gzipped = file.container.head(file.name).startswith(GZIP_MAGIC)
    return decompress(file.stream()) if is_gzipped else file.stream()


def _text_lines(file: File) -> Iterator[Line] | None:
    """Return the lines of a file, or None if it is not text."""
    try:
        head = _open_stream(file).read(HEAD_BYTES)
    except DataError:  # It is reported, with its place, when the whole is read.
        return None
    # Without its zero bytes, text in any form of Unicode looks alike. DOS ends it with Ctrl-Z.
    kind = identify(head) or identify(head.translate(None, b"\0\xfe\xff\x1a"))
    is_text = kind in (Kind.TABLE, Kind.TEXT) and not head.startswith(b"\0\0")
    return decode_lines(_open_stream(file), str(file.path)) if is_text else None


def read_idx(path: StrPath, *, limit: int | None = None) -> Array:
    """Read an IDX file of any type and rank, as a new array in native byte order.

    path: the file, which may be gzipped.
    limit: read only the first `limit` items. A gzipped file is unpacked no further than those.
    """
    limit = None if limit is None else check_whole("limit", limit)
    view = _idx_view(file_at(Path(path)), limit)
    return view.astype(view.dtype.newbyteorder("="))


def _idx_view(file: File, limit: int | None = None) -> Array:
    """Return a read-only, big-endian view of an IDX file's values."""
    content: Any = file.mapped()
    with located(file.path):
        refuse_placeholder(content[:HEAD_BYTES])
        is_gzipped = content[:2] == GZIP_MAGIC
        stream = decompress(content) if is_gzipped else content
        whole, dtype = _idx_header(stream)
        shape = whole if limit is None or not whole else (min(limit, whole[0]), *whole[1:])
        size = math.prod(shape if is_gzipped else whole) * dtype.itemsize
        offset = 0 if is_gzipped else content.tell()
        if is_gzipped:  # Asking for a byte too many reaches gzip's checksum, and finds any surplus.
            content = spool(read_chunks(stream, size + 1 if shape == whole else size))
        if (actual := len(content) - offset) != size:
            raise DataError(
                f"its header promises {shape_text(whole)} values, but the file "
                f"{'is cut short' if actual < size else 'holds more than that'}; get it again"
            )
        return np.ndarray(shape, dtype, content, offset)


def _idx_header(stream: Any) -> tuple[Shape, np.dtype[Any]]:
    magic = stream.read(4)
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in _TYPES or magic[3] > _MAX_RANK:
        refuse_other_kind(magic + stream.read(HEAD_BYTES), "an IDX file")
        raise DataError(f"this is not an IDX file, or it is cut short: it starts with {magic!r}")
    sizes = stream.read(4 * magic[3])
    if len(sizes) == 4 * magic[3]:
        shape = struct.unpack(f">{magic[3]}I", sizes)
        if math.prod(filter(None, shape)) < 2**60:
            return shape, np.dtype(f">{_TYPES[magic[2]]}")
    raise DataError("its header is cut short or damaged; download or copy it again")
