"""CIFAR-10 and CIFAR-100, in their binary and python versions."""

import mmap
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._containers.archive import Archive, alone, holds_other_files, open_dataset
from caffedb._containers.base import File
from caffedb._format.arrays import Array, Indices
from caffedb._format.pickles import PickledArray, as_text, is_pickle, load_dict
from caffedb._format.signatures import Kind, refuse_other_kind
from caffedb._format.spans import group_rows
from caffedb._labels.text import check_decoded, lines_in
from caffedb._util.files import StrPath
from caffedb._util.impostors import refuse_impostor
from caffedb._util.options import check_choice
from caffedb._util.wording import located, some_of
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of, schema_of_images

_Files = dict[Path, File]

_SHAPE = (3, 32, 32)
_PIXELS = 3072
_IMAGE_SHAPES = ((_PIXELS,), _SHAPE)
_MOST_OBJECT_IMAGES = 100_000
_ARCHIVE_NAME = re.compile(r"cifar.*\.(tar(\.gz|\.bz2|\.xz)?|tgz|zip)")
_BATCHES = {
    (10, "train"): [f"data_batch_{number}" for number in range(1, 6)],
    (10, "test"): ["test_batch"],
    (100, "train"): ["train"],
    (100, "test"): ["test"],
}
_KINDS = {
    name + end: kind for kind, names in _BATCHES.items() for name in names for end in (".bin", "")
}
# For each number of classes: the binary version's file, and the python version's with its key.
_NAME_FILES = {
    10: ("batches.meta.txt", "batches.meta", "label_names"),
    20: ("coarse_label_names.txt", "meta", "coarse_label_names"),
    100: ("fine_label_names.txt", "meta", "fine_label_names"),
}
_BESIDE_BATCHES = {name for names in _NAME_FILES.values() for name in names[:2]}


@dataclass(frozen=True)
class _Batch:
    classes: int
    """10 or 100."""
    images: Array
    labels: Array


class _Joined:
    """The images of several batches, which stay where they are mapped."""

    def __init__(self, batches: list[Array]) -> None:
        self._batches, self._firsts = batches, list(accumulate(map(len, batches), initial=0))

    def __getitem__(self, asked: slice | Indices, /) -> Array:
        if isinstance(asked, slice):
            number = bisect_right(self._firsts, asked.start) - 1
            first, end = self._firsts[number : number + 2]
            if asked.stop <= end:
                return self._batches[number][asked.start - first : asked.stop - first]
            asked = np.arange(asked.start, asked.stop, dtype=np.int64)
        images = np.empty((len(asked), *_SHAPE), np.uint8)
        for number, rows in group_rows(np.searchsorted(self._firsts, asked, "right") - 1):
            images[rows] = self._batches[number][asked[rows] - self._firsts[number]]
        return images


def cifar(src: StrPath, *, split: str | None = None, coarse: bool = False) -> Source:
    """A source of CIFAR-10 or CIFAR-100, whose records are RGB.

    src: the folder, one batch file or an archive, of the binary or the python version. No code in
        a pickle is ever run.
    split: "train" or "test". A folder or an archive gives "train" by default.
    coarse: label CIFAR-100 by its 20 superclasses.
    """
    check_choice("split", split, (None, "train", "test"))
    src = Path(src)
    files = _gather(src)
    if src in files:
        batches, incomplete = [src], None
        named_split = _KINDS.get(src.name, (None, split))[1]
        if split not in (None, named_split):
            raise UsageError(f"{src} is the {named_split} split; give its folder to take {split}")
    else:
        batches, incomplete = _choose_batches(src, files, split or "train")

    parsed = []
    for path in batches:
        buffer = files[path].mapped()
        with located(path):
            parsed.append(_parse_batch(buffer, _KINDS.get(path.name, [None])[0], coarse=coarse))
    if coarse and parsed[0].classes == 10:
        raise UsageError(f"{src} is CIFAR-10, which has no coarse labels; leave out --coarse")
    classes = 20 if coarse else parsed[0].classes
    names = _class_names(files, batches[0].parent, classes)
    for path, batch in zip(batches, parsed, strict=True):
        _check_labels(path, batch.labels, len(names) if names else classes)

    labels = np.concatenate([batch.labels for batch in parsed]).astype(np.int64)
    inputs = tuple(dict.fromkeys(file.on_disk for file in files.values()))
    return ArraySource(
        images=_Joined([batch.images for batch in parsed]),
        labels=labels,
        count=len(labels),
        reopen=partial(cifar, src.absolute(), split=split, coarse=coarse),
        name=str(src),
        block_size=block_size_for(_PIXELS),
        schema=schema_of_images(names, "rgb"),
        fingerprint=fingerprint_of(inputs, [path.name for path in batches], bool(coarse)),
        inputs=inputs,
        incomplete=incomplete,
        key_digits=5,
    )


def whole_cifar(src: Path, split: str) -> Source:
    """For convert_cifar_data, which needs every batch. It is not public."""
    source = cifar(src, split=split)
    if incomplete := source.incomplete:
        raise NotFoundError(
            f"{incomplete}, or take what is there with `caffedb build cifar --limit {len(source)}`"
        )
    return source


def _gather(src: Path) -> _Files:
    """The files that may matter, in a folder, in an archive or beside one batch."""
    if (container := open_dataset(src)) is None:
        beside = (file for file in alone(src).container.below(0) if file.name in _BESIDE_BATCHES)
        return {file.path: file for file in (alone(src), *beside)}
    files = {file.path: file for file in container.below(100 if container.files else 2)}
    if not any(path.name in _KINDS for path in files):
        if isinstance(container, Archive):
            raise holds_other_files(container, "CIFAR's batches")
        if archives := [path for path in files if _ARCHIVE_NAME.fullmatch(path.name)]:
            gzipped = [path for path in archives if path.suffix in (".tar", ".gz", ".tgz")]
            return _gather(_only(src, gzipped or archives))
    return {p: file for p, file in files.items() if p.name in _KINDS or p.name in _BESIDE_BATCHES}


def _only(src: Path, choices: list[Path]) -> Path:
    if len(choices) > 1:
        raise DataError(f"{src} holds several datasets ({some_of(choices)}); give just one")
    return choices[0]


def _choose_batches(src: Path, files: _Files, split: str) -> tuple[list[Path], str | None]:
    """Those that are there, and what to say if others are not."""
    found = [path for path in files if _KINDS.get(path.name, (0, ""))[1] == split]
    if not found:
        other = "test" if split == "train" else "train"
        has_other = any(path.name in _KINDS for path in files)
        raise NotFoundError(
            f"{src} has no {split} batches, such as {_BATCHES[10, split][0]}.bin or {split}.bin; "
            + (f"use --split {other}" if has_other else "give CIFAR's folder or its .tar.gz")
        )
    found = [path for path in found if path.parent == src] or found
    # The two versions of a dataset hold the same images, so either serves.
    binary = {_KINDS[path.name] for path in found if path.suffix}
    found = [path for path in found if path.suffix or _KINDS[path.name] not in binary]
    datasets = {(path.parent, _KINDS[path.name]): path for path in reversed(found)}
    first = _only(src, sorted(datasets.values()))
    expected = [first.with_name(name + first.suffix) for name in _BATCHES[_KINDS[first.name]]]
    missing = ", ".join(path.name for path in expected if path not in files)
    finding = f"{first.parent} lacks {missing}, so the {split} set is incomplete; download it again"
    return [path for path in expected if path in files], finding if missing else None


def _class_names(files: _Files, folder: Path, classes: int) -> tuple[str, ...] | None:
    """Other sets in this format have other numbers of classes, which a pickle lists exactly."""
    text_name, pickle_name, key = _NAME_FILES[classes]
    if (path := folder / text_name) in files:
        lines = lines_in(files[path].mapped()[: 1 << 20], str(path))
        names = tuple(text.strip() for _, text in lines if not text.startswith("# "))
        with located(path):
            check_decoded("".join(names))
        if not 0 < len(names) <= classes:
            raise DataError(
                f"{path} has {len(names)} lines, but CIFAR has {classes} classes; write one name "
                "on each line and nothing else, or remove the file"
            )
        return names
    if (path := folder / pickle_name) in files:
        buffer = files[path].mapped()
        with located(path):
            if not isinstance(listed := load_dict(buffer).get(key), list):
                raise DataError(f"the pickle has no list of {key}")
            return tuple(map(as_text, listed))
    return None


def _check_labels(path: Path, labels: Array, classes: int) -> None:
    if (outside := (labels < 0) | (labels >= classes)).any():
        raise DataError(
            f"{path}: the label of row {outside.argmax()} is outside its {classes} classes, so the "
            "file or its class names are damaged, or it is not CIFAR; download it again"
        )


def _parse_batch(buffer: bytes | mmap.mmap, classes: int | None, *, coarse: bool) -> _Batch:
    """`classes` is what the file's name says, if it says."""
    refuse_impostor(buffer[:256])
    if not is_pickle(buffer):
        return _parse_binary(buffer, classes, coarse)
    content = load_dict(buffer)
    classes = 100 if "fine_labels" in content or "coarse_labels" in content else 10
    key = "labels" if classes == 10 else "coarse_labels" if coarse else "fine_labels"
    try:
        if isinstance(labels := content[key], PickledArray):
            labels = labels.to_numpy().ravel().tolist()
        labels = _whole_numbers(labels, "labels")
        # Datumaro adds each image's height and width when they are not all CIFAR's.
        if any(tuple(size) != _SHAPE[1:] for size in content.get("image_sizes", ())):
            raise DataError("the pickle's image_sizes are not all 32x32, as CIFAR's are")
        return _Batch(classes, _pickled_images(content["data"], len(labels)), labels)
    except DataError:
        raise
    except KeyError as error:
        raise DataError(f"the pickle has no {error}, so it is not a CIFAR batch") from None
    except (AttributeError, IndexError, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"the pickle's arrays are damaged ({error!s:.80})") from None


def _parse_binary(buffer: bytes | mmap.mmap, classes: int | None, coarse: bool) -> _Batch:
    strides = {10: 1 + _PIXELS, 100: 2 + _PIXELS}
    fitting = [kind for kind, stride in strides.items() if len(buffer) % stride == 0]
    if len(fitting) == 1:
        classes = classes or fitting[0]
    elif classes is None and fitting:
        classes = 10 if max(buffer[:: strides[10]]) < 10 else 100
    if classes is None or classes not in fitting:
        refuse_other_kind(buffer, "a CIFAR batch", Kind.CIFAR)
        raise DataError(
            f"the file is cut short or is not a CIFAR batch: its {len(buffer):,} bytes are not "
            f"whole rows of {strides[classes or 10]:,}; download or copy it again"
        )
    if buffer[0] >= classes:  # Another file may have whole rows by chance, as pixels may be text.
        refuse_other_kind(buffer, "a CIFAR batch", Kind.CIFAR, Kind.TEXT)
    rows = np.frombuffer(buffer, np.uint8).reshape(-1, strides[classes])
    labels = rows[:, int(classes == 100 and not coarse)]
    return _Batch(classes, rows[:, -_PIXELS:].reshape(-1, *_SHAPE), labels)


def _whole_numbers(items: Any, what: str) -> Array:
    numbers = [x.to_numpy().item() if isinstance(x, PickledArray) else x for x in items]
    if not all(type(number) is int for number in numbers):
        raise DataError(f"the pickle's {what} are not whole numbers")
    return np.array(numbers)


def _pickled_images(data: Any, count: int) -> Array:
    """Beside arrays of bytes, Datumaro saves arrays of Python objects: numbers, or N arrays."""
    if data.shape[0] != count:
        raise DataError(f"the pickle has {data.shape[0]:,} images but {count:,} labels")
    has_objects, is_whole = isinstance(data.data, list), tuple(data.shape[1:]) in _IMAGE_SHAPES
    images: Array
    if not has_objects:
        images = data.to_numpy()
        if images.dtype != np.uint8 or not is_whole:
            raise DataError("the pickle's data is not N x 3072 uint8 values, as CIFAR's is")
    elif is_whole:
        images = _whole_numbers(data.data, "pixels")
        if ((images < 0) | (images > 255)).any():
            raise DataError("the pickle's pixels are not all from 0 to 255")
    elif count > _MOST_OBJECT_IMAGES:  # Two bytes of a pickle can repeat an image.
        raise DataError("the pickle has far more images than CIFAR; use the binary version")
    else:
        images = np.empty((count, _PIXELS), np.uint8)
        for row, item in zip(range(count), data.data, strict=True):
            image = item.to_numpy() if isinstance(item, PickledArray) else np.empty(0)
            if image.dtype != np.uint8 or image.shape not in _IMAGE_SHAPES:
                raise DataError(f"image {row} of the pickle is not 3,072 uint8 values")
            images[row] = image.ravel()
    return images.astype(np.uint8, copy=False).reshape(count, *_SHAPE)
