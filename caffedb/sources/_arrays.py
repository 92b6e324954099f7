"""NumPy arrays: in memory, in a .npy file, or in a .npz file."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import (
    Array,
    Indices,
    Shape,
    as_indices,
    as_labels,
    as_nchw,
    as_numbers,
    channels_first,
    map_npy,
    value_warning,
    wide_bytes_warning,
)
from caffedb._format.encode import encode_block
from caffedb._format.spans import group_rows
from caffedb._util.files import StrPath, map_file
from caffedb._util.options import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, quoted, shape_text, some_of, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._archives import ZIP_MAGIC, map_npz_array, npz_shapes
from caffedb.sources._base import Block, Positions, Source, SourceInfo, block_size_for, version_of
from caffedb.sources._exported import exported_texts
from caffedb.sources._targets import target_records

_LABEL_WORDS = r"y|labels?|targets?|masks?"


def arrays(
    images: StrPath | ArrayLike,
    labels: StrPath | ArrayLike | None = None,
    *,
    images_key: str | None = None,
    labels_key: str | None = None,
    layout: str | None = None,
    class_names: Iterable[str] | None = None,
    channel_order: str | None = None,
) -> Source:
    """A source of NumPy arrays. uint8 is stored as bytes, and any other numbers as float32.

    images: NHW, NCHW or NHWC images, as an array or as a .npy or .npz file. A .npy file is
        memory-mapped.
    labels: an integer for each image, as an array or a file. With the build's `labels_out`, a label
        may also be a float, a vector or a mask. By default the labels are looked for in the .npz of
        the images. If there are none, every label is 0, with a warning.
    images_key, labels_key: the names of the arrays in a .npz, if the choice is ambiguous.
    layout: "chw" or "hwc", if the shape does not show where the channels are.
    class_names: the name of each label, from label 0 on.
    channel_order: "rgb" or "bgr", to record which order the images have. No image is converted.

    A .npz that `caffedb.export` wrote has its own class names and channel order, which are used
    unless you give others.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    images_file, labels_file = _as_path(images), _as_path(labels)
    name = str(images_file or "the array")
    is_all_in_files = images_file and (labels is None or labels_file)
    if labels is None and images_file and _is_npz(images_file):
        labels_file = images_file

    if images_file and _is_npz(images_file):
        images_key = _choose_images(images_file, images_key)
        images = map_npz_array(images_file, images_key)
    else:
        images = _plain(images, images_file, "images", images_key)
    with located(name):
        array = as_numbers(images, "the images")
        array = as_nchw(channels_first(array, layout) if array.ndim == 4 else array)

    if warning := wide_bytes_warning(array):
        warn(f"{name}: {warning}")

    if labels_file and _is_npz(labels_file):
        labels_key = _choose_labels(labels_file, labels_key, images_key, len(array))
        labels = None if labels_key is None else map_npz_array(labels_file, labels_key)
    else:
        labels = _plain(labels, labels_file, "labels", labels_key)
    if labels is None:
        warn(f"{name}: no labels were given, so every label is 0; --labels gives them")
        labels = np.zeros(len(array), np.int64)
    with located(labels_file or name):
        given = as_numbers(labels, "a label (an int32)")
        if given.shape[:1] != (len(array),):
            as_labels(given, len(array))  # It raises, and says what is needed.

    files, names = tuple(filter(None, (images_file, labels_file))), check_class_names(class_names)
    options: dict[str, Any] = {
        "images_key": images_key,
        "labels_key": labels_key,
        "layout": layout,
        "class_names": names,
        "channel_order": channel_order,
    }
    reopen = partial(arrays, *(file.absolute() for file in files), **options)
    # What the files say stays out of `options`, whose digest stopped builds have kept.
    if names is None and labels_file and labels_key == "labels":
        names = check_class_names(exported_texts(labels_file, "class_names"))
    if images_file and images_key == "images":
        channel_order = _order_of_export(images_file, channel_order)
    info = SourceInfo(
        name=name,
        count=len(array),
        block_size=block_size_for(array[:1].nbytes or 1),
        inputs=files,
        version=version_of(files, options) if is_all_in_files else None,
        reopen=reopen if is_all_in_files else None,
        class_names=names,
        channel_order=channel_order,
    )
    return _WithAnyLabels(array, given, str(labels_file or name), layout, info)


class ArraySource(Source):
    """NCHW arrays, in memory or mapped, that follow one another."""

    def __init__(self, images: Sequence[Array], labels: Indices, info: SourceInfo) -> None:
        self.info = info
        self._images, self._labels = images, labels
        self._firsts = list(accumulate(map(len, images), initial=0))

    def records(self, positions: Positions) -> Block:
        images = self._take(positions)
        with located(self.info.name):
            warning = value_warning(images)
        return Block(
            encode_block(images, self._labels[as_indices(positions)].tolist()),
            warnings={warning: f"{self.info.name}: {warning}"} if warning else {},
        )

    def _take(self, asked: Positions) -> Array:
        number = bisect_right(self._firsts, asked[0]) - 1
        first, end = self._firsts[number : number + 2]
        if isinstance(asked, range) and asked.stop <= end:
            return self._images[number][asked.start - first : asked.stop - first]
        positions = as_indices(asked)
        images = np.empty((len(positions), *self._images[0].shape[1:]), self._images[0].dtype)
        for number, rows in group_rows(np.searchsorted(self._firsts, positions, "right") - 1):
            images[rows] = self._images[number][positions[rows] - self._firsts[number]]
        return images


class _WithAnyLabels(ArraySource):
    """Its labels may be vectors or masks, which only a label database can take."""

    def __init__(
        self, images: Array, labels: Array, name: str, layout: str | None, info: SourceInfo
    ) -> None:
        self._given, self._name, self._layout = labels, name, layout
        self._has_labels_out, self._fault = False, None
        try:
            numbers = as_labels(labels, len(images))
        except DataError as error:
            numbers, self._fault = np.zeros(len(images), np.int64), f"{name}: {error}"
        super().__init__([images], numbers, info)

    def check_labels(self, *, has_labels_out: bool) -> None:
        self._has_labels_out = has_labels_out
        if self._fault and not has_labels_out:
            raise DataError(f"{self._fault}; --labels-out DB stores vectors and masks as they are")

    def records(self, positions: Positions) -> Block:
        block, chosen = super().records(positions), as_indices(positions)
        if not self._has_labels_out:
            return block
        with located(self._name):
            targets, warnings = target_records(self._given[chosen], self._layout)
        label_values = encode_block(targets, self._labels[chosen].tolist())
        return replace(block, label_values=label_values, warnings={**block.warnings, **warnings})


def _order_of_export(path: Path, stated: str | None) -> str | None:
    texts = exported_texts(path, "channel_order")
    if not texts or texts not in (["rgb"], ["bgr"]):
        return stated
    if stated not in (None, texts[0]):
        warn(f"{path} records that it is {texts[0]}, but is stored as {stated}, as was asked")
    return stated or texts[0]


def _as_path(given: object) -> Path | None:
    return Path(given) if isinstance(given, str | os.PathLike) else None


def _is_npz(path: Path) -> bool:
    return map_file(path)[:2] == ZIP_MAGIC


def _plain(given: Any, file: Path | None, role: str, key: str | None) -> Any:
    if key is not None:
        raise UsageError(f"--{role}-key chooses an array of a .npz file, and there is none")
    return given if file is None else map_npy(file)


def _choose_images(path: Path, key: str | None) -> str:
    shapes = npz_shapes(path)
    fitting = [name for name, shape in shapes.items() if len(shape) >= 3] or list(shapes)
    if len(fitting) > 1:  # Masks have as many axes as images do.
        fitting = [name for name in fitting if "*" not in _without(_LABEL_WORDS, name)] or fitting
    return _choose(path, shapes, "images", fitting if key is None else [key])


def _choose_labels(path: Path, key: str | None, images_key: str | None, count: int) -> str | None:
    shapes = npz_shapes(path)
    others = [name for name in shapes if name != images_key]
    if key is None and not others:
        return None
    # x_train goes with y_train, and train_images with train_labels.
    stem = _without(r"x|images?|imgs?|data", images_key or "")
    stems = {name: _without(r"y|labels?|targets?", name) for name in others}
    if not any("*" in own for own in stems.values()) and all(
        len(shapes[name]) > 2 for name in others
    ):
        stems = {name: _without(_LABEL_WORDS, name) for name in others}
    if named := [name for name in others if "*" in stems[name]]:
        fitting = [name for name in named if stems[name] in (stem, "*") or "*" not in stem]
    else:
        fitting = [name for name in others if shapes[name] in ((count,), (count, 1))]
    return _choose(path, shapes, "labels", fitting if key is None else [key])


def _without(words: str, key: str) -> str:
    return re.sub(rf"(?<![a-z])({words})(?![a-z])", "*", key.lower())


def _choose(path: Path, shapes: dict[str, Shape], role: str, candidates: list[str]) -> str:
    if len(candidates) == 1 and candidates[0] in shapes:
        return candidates[0]
    held = some_of([f"{quoted(name)} ({shape_text(shape)})" for name, shape in shapes.items()], 12)
    raise DataError(
        f"{path} holds {held or 'no arrays'}; say which are the {role} with --{role}-key"
    )
