"""Make a source of CIFAR-10 or CIFAR-100, in the binary or the python version."""

import mmap
import re
from bisect import bisect_right
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caffedb._files.container import File
from caffedb._format.arrays import Array, Indices
from caffedb._format.pickles import PickledArray, as_text, is_pickle, load_dict
from caffedb._format.signatures import Kind, refuse_other_kind, refuse_placeholder
from caffedb._format.spans import group_rows
from caffedb._labels.text import check_utf_8, decode_lines
from caffedb._options import with_options
from caffedb._options.building import CifarOptions
from caffedb._schema import CLASS, Schema
from caffedb._util.files import StrPath
from caffedb._util.wording import located, option
from caffedb.errors import DataError, UsageError
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of
from caffedb.sources._published import Part, files_in, files_of_split

_SHAPE = (3, 32, 32)
_PIXELS = 3072
_ROW_BYTES = {10: 1 + _PIXELS, 100: 2 + _PIXELS}
_MAX_OBJECT_IMAGES = 100_000
_ARCHIVE_NAME = re.compile(r"cifar.*\.(tar(\.gz|\.bz2|\.xz)?|tgz|zip)")
_BATCHES = {
    (10, "train"): [f"data_batch_{number}" for number in range(1, 6)],
    (10, "test"): ["test_batch"],
    (100, "train"): ["train"],
    (100, "test"): ["test"],
}
# The number of classes and the split that each file's name stands for.
_BATCH_NAMES = {
    name + end: key for key, names in _BATCHES.items() for name in names for end in (".bin", "")
}
# For each number of classes: the binary version's file, and the python version's with its key.
_NAME_FILES = {
    10: ("batches.meta.txt", "batches.meta", "label_names"),
    20: ("coarse_label_names.txt", "meta", "coarse_label_names"),
    100: ("fine_label_names.txt", "meta", "fine_label_names"),
}


class _Batch(NamedTuple):
    classes: int
    images: Array
    labels: Array


@with_options(CifarOptions)
def cifar(src: StrPath, options: CifarOptions) -> Source:
    """Return a source of CIFAR-10 or CIFAR-100, whose records are RGB.

    src: the folder, one batch file or an archive, of the binary or the python version. No code in
        a pickle is ever run.
    """
    src, coarse = Path(src), options.coarse
    files, incomplete = _find_batches(src, options.split)
    batches = [_read_batch(file, coarse) for file in files]
    if coarse and batches[0].classes == 10:
        raise UsageError(
            f"{src} is CIFAR-10, which has no coarse labels; leave out {option('coarse', True)}"
        )
    classes = 20 if coarse else batches[0].classes
    beside = _files_beside(files[0])
    names = _class_names(beside, classes)
    classes = len(names) if names else classes
    for file, batch in zip(files, batches, strict=True):
        if (outside := (batch.labels < 0) | (batch.labels >= classes)).any():
            raise DataError(
                f"{file.path}: the label of row {outside.argmax()} is outside its {classes} "
                "classes, so it or its class names are damaged, or it is not CIFAR; get it again"
            )

    labels = np.concatenate([batch.labels for batch in batches]).astype(np.int64)
    inputs = tuple(dict.fromkeys(file.on_disk for file in (*files, *beside.values())))
    return ArraySource(
        images=partial(_read_rows, [batch.images for batch in batches]),
        labels=labels,
        count=len(labels),
        reopen=partial(cifar, src.absolute(), **vars(options)),
        name=str(src),
        block_size=block_size_for(_PIXELS),
        schema=Schema(CLASS, names, channel_order="rgb"),
        fingerprint=fingerprint_of(inputs, [file.path.name for file in files], coarse),
        inputs=inputs,
        incomplete=incomplete,
        key_digits=5,
    )


def _read_rows(batches: list[Array], wanted: slice | Indices) -> Array:
    """Return some images of several batches, which stay where they are mapped."""
    firsts = list(accumulate(map(len, batches), initial=0))
    if isinstance(wanted, slice):
        number = bisect_right(firsts, wanted.start) - 1
        if wanted.stop <= firsts[number + 1]:
            return batches[number][wanted.start - firsts[number] : wanted.stop - firsts[number]]
        wanted = np.arange(wanted.start, wanted.stop, dtype=np.int64)
    images = np.empty((len(wanted), *_SHAPE), np.uint8)
    for number, rows in group_rows(np.searchsorted(firsts, wanted, "right") - 1):
        images[rows] = batches[number][wanted[rows] - firsts[number]]
    return images


def _find_batches(src: Path, split: str | None) -> tuple[list[File], str | None]:
    """Return the batch files of a split, and what to say if some are missing."""
    files = files_in(src)
    known = {file: key for file in files if (key := _BATCH_NAMES.get(file.path.name))}
    archives = [file.path for file in files if _ARCHIVE_NAME.fullmatch(file.path.name)]
    if not known and len(archives) == 1 and src.is_dir():
        return _find_batches(archives[0], split)
    parts = [Part(file, file.path.parent, str(key[0]), key[1]) for file, key in known.items()]
    batches = files_of_split(src, files, parts, split, "data_batch_1.bin or test.bin")
    if batches[0].path == src:
        return batches, None
    classes, split = known[batches[0]]
    # The two versions of a dataset hold the same images, so either serves.
    suffix = max(file.path.suffix for file in batches)
    batches = [file for file in batches if file.path.suffix == suffix]
    expected = {name + suffix for name in _BATCHES[classes, split]}
    if missing := expected - {file.path.name for file in batches}:
        return batches, (
            f"{batches[0].path.parent} lacks {', '.join(sorted(missing))}, so the {split} set is "
            "incomplete; download it again"
        )
    return batches, None


def _files_beside(batch: File) -> dict[str, File]:
    folder = batch.name.removesuffix(batch.path.name)
    names = *_BATCH_NAMES, *(name for names in _NAME_FILES.values() for name in names[:2])
    present = (name for name in names if batch.container.has_file(folder + name))
    return {name: File(batch.container, folder + name) for name in present}


def _class_names(files: dict[str, File], classes: int) -> tuple[str, ...] | None:
    """Read the class names. Other sets in this format may have another number of classes."""
    text_name, pickle_name, key = _NAME_FILES[classes]
    if text := files.get(text_name):
        lines = decode_lines(text.mapped()[: 1 << 20], str(text.path))
        names = tuple(line.strip() for _, line in lines if not line.startswith("# "))
        with located(text.path):
            check_utf_8("".join(names))
        if not 0 < len(names) <= classes:
            raise DataError(
                f"{text.path} has {len(names)} lines, but CIFAR has {classes} classes; write one "
                "name on each line and nothing else, or remove the file"
            )
        return names
    if pickled := files.get(pickle_name):
        buffer = pickled.mapped()
        with located(pickled.path):
            if not isinstance(listed := load_dict(buffer).get(key), list):
                raise DataError(f"the pickle has no list of {key}")
            return tuple(map(as_text, listed))
    return None


def _read_batch(file: File, coarse: bool) -> _Batch:
    buffer = file.mapped()
    with located(file.path):
        refuse_placeholder(buffer[:256])
        if is_pickle(buffer):
            return _pickled_batch(load_dict(buffer), coarse)
        key = _BATCH_NAMES.get(file.path.name)
        return _binary_batch(buffer, [key[0]] if key else [10, 100], coarse)


def _binary_batch(buffer: bytes | mmap.mmap, possible: list[int], coarse: bool) -> _Batch:
    """Read the binary version. `possible` are the numbers of classes that its name allows."""
    classes = next((count for count in possible if len(buffer) % _ROW_BYTES[count] == 0), None)
    if classes is None:
        refuse_other_kind(buffer, "a CIFAR batch", Kind.CIFAR)
        raise DataError(
            f"the file is cut short or is not a CIFAR batch: its {len(buffer):,} bytes are not "
            f"whole rows of {_ROW_BYTES[possible[0]]:,}; download or copy it again"
        )
    rows = np.frombuffer(buffer, np.uint8).reshape(-1, _ROW_BYTES[classes])
    labels = rows[:, 1 if classes == 100 and not coarse else 0]
    return _Batch(classes, rows[:, -_PIXELS:].reshape(-1, *_SHAPE), labels)


def _pickled_batch(content: dict[str, Any], coarse: bool) -> _Batch:
    classes, key = 10, "labels"
    if "fine_labels" in content or "coarse_labels" in content:
        classes, key = 100, "coarse_labels" if coarse else "fine_labels"
    try:
        labels, images = _whole_numbers(content[key]), _pickled_images(content["data"])
        # Datumaro adds each image's height and width when they are not all CIFAR's.
        if any(tuple(size) != _SHAPE[1:] for size in content.get("image_sizes", ())):
            raise ValueError("its image_sizes are not all 32x32")
        if len(images) != len(labels):
            raise ValueError(f"it has {len(images):,} images but {len(labels):,} labels")
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"{error!s:.80}"
        raise DataError(
            f"the pickle is not a CIFAR batch ({cause}); download it again, or save other images "
            "for `caffedb build arrays`"
        ) from None
    return _Batch(classes, images, labels)


def _whole_numbers(items: Any) -> Array:
    if isinstance(items, PickledArray):
        items = items.to_numpy().ravel().tolist()
    numbers = [x.to_numpy().item() if isinstance(x, PickledArray) else x for x in items]
    if not all(type(number) is int for number in numbers):
        raise ValueError("its values are not whole numbers")
    return np.array(numbers)


def _pickled_images(data: Any) -> Array:
    """Read an array of bytes, or one of Python objects (numbers or N arrays) as Datumaro saves."""
    if not isinstance(data.data, list):
        images = data.to_numpy()
    elif len(data.shape) > 1:
        images = _whole_numbers(data.data).reshape(data.shape)
        if ((images >= 0) & (images <= 255)).all():
            images = images.astype(np.uint8)
    else:
        rows = [item.to_numpy() for item in data.data[: _MAX_OBJECT_IMAGES + 1]]
        # Two bytes of a pickle can repeat an image.
        if len(rows) > _MAX_OBJECT_IMAGES or any(row.nbytes != _PIXELS for row in rows):
            raise ValueError("its images are too many, or not of 3,072 bytes each")
        images = np.array(rows)
    if images.dtype != np.uint8 or images.shape[1:] not in ((_PIXELS,), _SHAPE):
        raise ValueError("its data is not N x 3072 bytes from 0 to 255")
    return np.reshape(images, (-1, *_SHAPE))
