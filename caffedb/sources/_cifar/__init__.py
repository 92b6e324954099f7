"""CIFAR-10 and CIFAR-100, in their binary and python versions."""

import io
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._util.files import (
    StrPath,
    is_hidden,
    map_file,
    reading,
    visible_files,
)
from caffedb._util.options import check_choice
from caffedb._util.signatures import Kind, refuse_impostor, refuse_other_kind
from caffedb._util.wording import located, some_of, warn
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._archives import GZIP_MAGIC, read_members
from caffedb.sources._arrays import ArraySource
from caffedb.sources._base import Source, SourceInfo, block_size_for, version_of
from caffedb.sources._cifar.pickles import PickledArray, as_text, is_pickle, load_dict
from caffedb.sources._images.class_names import parse_class_names
from caffedb.sources._text import stream_lines

_Files = dict[PurePath, Callable[[], bytes | mmap.mmap]]

_SHAPE = (3, 32, 32)
_PIXELS = 3072
_MOST_OBJECT_IMAGES = 100_000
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


@dataclass(frozen=True)
class _Batch:
    classes: int
    """10 or 100."""
    images: Array
    labels: Array


def cifar(src: StrPath, *, split: str | None = None, coarse: bool = False) -> Source:
    """A source of CIFAR-10 or CIFAR-100, whose records are RGB.

    src: the folder, one batch file or the .tar.gz, of the binary or the python version. No code in
        a pickle is ever run.
    split: "train" or "test". A folder or an archive gives "train" by default.
    coarse: label CIFAR-100 by its 20 superclasses.
    """
    check_choice("split", split, (None, "train", "test"))
    return open_cifar(Path(src), split, coarse=coarse, on_missing=warn)


def open_cifar(
    src: Path, split: str | None, *, coarse: bool, on_missing: Callable[[str], None]
) -> Source:
    files, archive = _gather(src, split or "train")
    if src in files:
        batches: list[PurePath] = [src]
        named_split = _KINDS.get(src.name, (None, split))[1]
        if split not in (None, named_split):
            raise UsageError(f"{src} is the {named_split} split; give its folder to take {split}")
    else:
        batches = _choose_batches(src, files, split or "train", on_missing)

    parsed = []
    for path in batches:
        buffer = files[path]()
        with located(path):
            parsed.append(_parse_batch(buffer, _KINDS.get(path.name, [None])[0], coarse=coarse))
    if coarse and parsed[0].classes == 10:
        raise UsageError(f"{src} is CIFAR-10, which has no coarse labels; leave out --coarse")
    classes = 20 if coarse else parsed[0].classes
    names = _class_names(files, batches[0].parent, classes)
    for path, batch in zip(batches, parsed, strict=True):
        _check_labels(path, batch.labels, len(names) if names else classes)

    inputs = (archive,) if archive else tuple(map(Path, files))
    info = SourceInfo(
        name=str(src),
        count=sum(len(batch.labels) for batch in parsed),
        block_size=block_size_for(_PIXELS),
        inputs=inputs,
        version=version_of(inputs, [path.name for path in batches], bool(coarse)),
        reopen=partial(cifar, src.absolute(), split=split, coarse=coarse),
        class_names=names,
        channel_order="rgb",
        key_digits=5,
    )
    labels = np.concatenate([batch.labels for batch in parsed]).astype(np.int64)
    return ArraySource([batch.images for batch in parsed], labels, info)


def _is_names_file(name: str) -> bool:
    return any(name in files[:2] for files in _NAME_FILES.values())


def _gather(src: Path, split: str) -> tuple[_Files, Path | None]:
    """The files that may matter, and the archive that they are in, if any."""
    with reading(src):
        is_folder = src.is_dir()
    if is_folder:
        found = visible_files(src, 2)
        archives = [
            file for file in found if re.fullmatch(r"cifar.*\.(tar|tar\.gz|tgz)", file.name)
        ]
        if archives and not any(file.name in _KINDS for file in found):
            return _gather(_only(src, archives), split)
        found = [file for file in found if file.name in _KINDS or _is_names_file(file.name)]
        return {file: partial(map_file, file) for file in found}, None

    buffer = map_file(src)
    if buffer[:2] != GZIP_MAGIC and buffer[257:262] != b"ustar":
        found = [src, *(file for file in visible_files(src.parent, 0) if _is_names_file(file.name))]
        return {file: partial(map_file, file) for file in found}, None

    def is_wanted(member: PurePath) -> bool:
        matters = _is_names_file(member.name) or _KINDS.get(member.name, (0, ""))[1] == split
        return matters and not any(map(is_hidden, member.parts))

    with located(src):
        members = read_members(buffer, is_wanted)
    inside = {src / str(name).lstrip("/"): name for name in members}
    return {path: partial(members.__getitem__, name) for path, name in inside.items()}, src


def _only(src: Path, choices: list[Path]) -> Path:
    if len(choices) > 1:
        raise DataError(f"{src} holds several datasets ({some_of(choices)}); give just one")
    return choices[0]


def _choose_batches(
    src: Path, files: _Files, split: str, on_missing: Callable[[str], None]
) -> list[PurePath]:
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
    datasets = {(path.parent, _KINDS[path.name]): Path(path) for path in reversed(found)}
    first = _only(src, sorted(datasets.values()))
    expected = [first.with_name(name + first.suffix) for name in _BATCHES[_KINDS[first.name]]]
    if missing := [path.name for path in expected if path not in files]:
        on_missing(f"{first.parent} lacks {', '.join(missing)}, so the {split} set is incomplete")
    return [path for path in expected if path in files]


def _class_names(files: _Files, folder: PurePath, classes: int) -> tuple[str, ...] | None:
    text_name, pickle_name, key = _NAME_FILES[classes]
    if (path := folder / text_name) in files:
        content = files[path]()[: 1 << 20]
        names = parse_class_names(stream_lines(io.BytesIO(content), content[:256], str(path)), path)
    elif (path := folder / pickle_name) in files:
        buffer = files[path]()
        with located(path):
            listed = load_dict(buffer).get(key)
            if not isinstance(listed, list):
                raise DataError(f"the pickle has no list of {key}")
            names = tuple(map(as_text, listed))
    else:
        return None
    if len(names) != classes:
        warn(f"{path} has {len(names)} class names, where CIFAR has {classes}")
    return names


def _check_labels(path: PurePath, labels: Array, classes: int) -> None:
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
        labels = _pickled_labels(content[key])
        _check_sizes(content.get("image_sizes", ()))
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


def _pickled_labels(labels: Any) -> Array:
    if isinstance(labels, PickledArray):
        labels = labels.to_numpy().ravel().tolist()
    return _whole_numbers(labels, "labels")


def _whole_numbers(items: Any, what: str) -> Array:
    numbers = [x.to_numpy().item() if isinstance(x, PickledArray) else x for x in items]
    if not all(type(number) is int for number in numbers):
        raise DataError(f"the pickle's {what} are not whole numbers")
    return np.array(numbers)


def _check_sizes(sizes: Any) -> None:
    """Datumaro adds each image's height and width when they are not all CIFAR's."""
    if isinstance(sizes, list) and any(tuple(size) != _SHAPE[1:] for size in sizes):
        raise DataError("the pickle's image_sizes are not all 32x32, as CIFAR's are")


def _images_of_objects(data: PickledArray, count: int) -> Array:
    """An array of Python objects, as Datumaro saves: N x 3072 numbers, or N arrays."""
    if data.shape[0] != count:
        raise DataError(f"the pickle has {data.shape[0]:,} images but {count:,} labels")
    if tuple(data.shape[1:]) in ((_PIXELS,), _SHAPE):
        values = _whole_numbers(data.data, "pixels")
        if ((values < 0) | (values > 255)).any():
            raise DataError("the pickle's pixels are not all from 0 to 255")
        return values.astype(np.uint8).reshape(count, *_SHAPE)
    if count > _MOST_OBJECT_IMAGES:  # Two bytes of a pickle can repeat an image.
        raise DataError("the pickle has far more images than CIFAR; use the binary version")
    images = np.empty((count, *_SHAPE), np.uint8)
    for row, item in zip(range(count), data.data, strict=True):
        image = item.to_numpy() if isinstance(item, PickledArray) else np.empty(0)
        if image.dtype != np.uint8 or image.shape not in ((_PIXELS,), _SHAPE):
            raise DataError(f"image {row} of the pickle is not 3,072 uint8 values, as CIFAR's are")
        images[row] = image.reshape(_SHAPE)
    return images


def _pickled_images(data: Any, count: int) -> Array:
    if isinstance(data, PickledArray) and isinstance(data.data, list):
        return _images_of_objects(data, count)
    if not isinstance(data, PickledArray) or data.dtype.name[1:] != "u1":
        raise DataError("the pickle's data is not an array of uint8")
    if tuple(data.shape[1:]) not in ((_PIXELS,), _SHAPE):
        raise DataError("the pickle's data is not N x 3072, as CIFAR's is")
    if data.shape[0] != count or data.span.size != count * _PIXELS:
        raise DataError(f"the pickle has {data.span.size // _PIXELS:,} images but {count:,} labels")
    images: Array = data.to_numpy().reshape(count, *_SHAPE)
    return images
