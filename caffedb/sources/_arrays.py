"""Arrays: in memory, or in a .npy, .npz or HDF5 file."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import (
    NPY_MAGIC,
    Array,
    Indices,
    Rows,
    as_indices,
    as_labels,
    as_numbers,
    map_npy,
    stand_in,
    wide_bytes_warning,
)
from caffedb._format.encode import encode_block
from caffedb._schema import KINDS, Schema
from caffedb._util.files import StrPath, reading
from caffedb._util.options import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, quoted, shape_text, warn
from caffedb.datum import form_of_array
from caffedb.errors import DataError, UsageError
from caffedb.sources._array_keys import choose_images, choose_labels
from caffedb.sources._array_shape import Arrangement, arrangement_of, check_shape
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import (
    Block,
    Positions,
    Source,
    block_size_for,
    fingerprint_of,
    schema_of_images,
)
from caffedb.sources._hdf5 import Hdf5, is_hdf5, stored_rows
from caffedb.sources._hdf5.rows import DatasetRows
from caffedb.sources._hdf5.written import written_rows
from caffedb.sources._npz import Npz
from caffedb.sources._targets import schema_of_labels, schema_of_targets, target_records


class _Input(NamedTuple):
    rows: Rows
    place: str
    """What messages call it."""


def arrays(
    images: StrPath | ArrayLike,
    labels: StrPath | ArrayLike | None = None,
    *,
    images_key: str | None = None,
    labels_key: str | None = None,
    layout: str | None = None,
    shape: str | Sequence[int] | None = None,
    class_names: Iterable[str] | None = None,
    channel_order: str | None = None,
    target_kind: str | None = None,
) -> Source:
    """A source of arrays. uint8 is stored as bytes, and any other numbers as float32.

    images: NHW, NCHW or NHWC images, as an array or as a .npy, .npz or HDF5 file. A .npy file is
        memory-mapped. An HDF5 file is read in pieces, and needs the `hdf5` extra.
    labels: an integer for each image, as an array or a file. With the build's `labels_out`, a label
        may also be a float, a vector or a mask. By default the labels are looked for in the .npz or
        HDF5 file of the images. If there are none, every label is 0, with a warning.
    images_key, labels_key: the names of the arrays in a .npz or HDF5 file, if the choice is
        ambiguous. In HDF5, the default is Caffe's `data` and `label`.
    layout: "chw" or "hwc", if the shape does not show where the channels are.
    shape: the channels, height and width of each flat row, as `(128, 1, 1)` or "128x1x1". With
        `layout="hwc"`, a row holds that image with its channels last.
    class_names: the name of each label, from label 0 on.
    channel_order: "rgb" or "bgr", to record which order the images have. No image is converted.
    target_kind: "vector", "mask" or "image", if the shape of the labels suggests another. Without
        such labels, it says that the images are themselves targets of this kind.

    A .npz that `caffedb.export` wrote has its own class names and channel order, which are used
    unless you give others.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    check_choice("target_kind", target_kind, (None, *KINDS))
    chw, names = check_shape(shape), check_class_names(class_names)
    images_file, labels_file = _as_path(images), _as_path(labels)
    name = str(images_file or "the array")
    is_all_in_files = images_file and (labels is None or labels_file)

    with ExitStack() as on_failure:
        images_set, labels_set = _open(images_file, on_failure), _open(labels_file, on_failure)
        has_none = isinstance(images_set, Npz) and images_set.is_unlabelled_export
        if labels is None and images_set and not has_none:
            labels_file, labels_set = images_file, images_set

        if images_set:
            images_key = choose_images(images_set, images_key, chw)
        pixels = _input(images, images_set, images_key, "images", name)
        with located(pixels.place):
            arrangement = arrangement_of(pixels.rows, chw, layout)

        count = len(pixels.rows)
        if labels_set:
            # Labels in a file of their own may have the images' name, as NumPy's arr_0 does.
            shapes, is_apart = labels_set.shapes, labels_file != images_file
            is_hdf5 = Hdf5 in map(type, (images_set, labels_set))
            is_free = is_apart and images_key in shapes and (is_hdf5 or len(shapes) == 1)
            taken = None if is_free else images_key
            labels_key = choose_labels(labels_set, labels_key, taken, count)
        has_labels = (labels_key if labels_set else labels) is not None
        if has_labels:
            given = _input(labels, labels_set, labels_key, "labels", str(labels_file or name))
        else:
            given = _input(np.broadcast_to(0, count), None, labels_key, "labels", name)
            if target_kind is None:
                warn(f"{name}: no labels were given, so every label is 0; --labels gives them")
        _check_counts(pixels, given)
        count, incomplete = written_rows(*_as_stored(images, pixels), *_as_stored(labels, given))
        if incomplete:
            pixels, given = _leading(pixels, count), _leading(given, count)
        if warning := wide_bytes_warning(pixels.rows):
            warn(f"{name}: {warning}")
        # Class labels are checked before the build starts. Masks are read along with their images.
        is_one_each = math.prod(given.rows.shape[1:]) == 1
        numbers = given.rows[:] if is_one_each else stand_in(given.rows)
        on_failure.pop_all()

    files = tuple(filter(None, (images_file, labels_file)))
    linked = (own.rows.files for own in (pixels, given) if isinstance(own.rows, DatasetRows))
    inputs = sum(linked, files)
    options: dict[str, Any] = {
        "images_key": images_key,
        "labels_key": labels_key,
        "layout": layout,
        "class_names": names,
        "channel_order": channel_order,
        "shape": chw,
        "target_kind": target_kind,
    }
    reopen = partial(arrays, *(file.absolute() for file in files), **options)
    if names is None and isinstance(labels_set, Npz) and labels_key == "labels":
        names = check_class_names(labels_set.exported_texts("class_names"))
    if isinstance(images_set, Npz) and images_key == "images":
        channel_order = _order_of_export(images_set, channel_order)
    classes, unfit = _classes_in(numbers, given)
    images_form = form_of_array(arrangement.nchw(stand_in(pixels.rows)[:1])) if count else None
    schema = schema_of_images(names, channel_order, has_classes=bool(names or classes.any()))
    if unfit:
        with located(given.place):
            form = form_of_array(target_records(stand_in(given.rows)[:1], layout)[0])
            targets = schema_of_targets(form, target_kind, names)
        schema = Schema(None, None, None, channel_order, is_labelled=False)
    else:
        schema = schema if has_labels else replace(schema, kind=None, is_labelled=False)
        targets = schema_of_labels(schema)
        if target_kind and not (has_labels and targets.target.name == target_kind):
            with located(name):
                schema = schema.as_kind(KINDS[target_kind], images_form)
    return _WithAnyLabels(
        pixels.rows,
        arrangement,
        given if unfit else None,
        layout,
        classes,
        reopen if is_all_in_files else None,
        name=name,
        block_size=block_size_for(max(1, _row_bytes(pixels.rows), _row_bytes(given.rows))),
        schema=schema,
        targets=targets,
        unfit=unfit,
        fingerprint=fingerprint_of(inputs, options) if is_all_in_files else None,
        inputs=inputs,
        incomplete=incomplete,
    )


def _classes_in(numbers: Array, labels: _Input) -> tuple[Indices, DataError | None]:
    """The labels, or else zeros and why they are none. Caffe's HDF5 has them as N x 1 x 1 x 1."""
    count, is_blob = len(labels.rows), labels.rows.shape[1:] == (1, 1, 1)
    try:
        return as_labels(numbers[:, 0, 0] if is_blob else numbers, count), None
    except DataError as error:
        remedy = "--labels-out DB stores vectors and masks as they are"
        return np.broadcast_to(np.int64(0), count), DataError(f"{labels.place}: {error}; {remedy}")


class _WithAnyLabels(ArraySource):
    """`given` are its labels if those are vectors or masks, which only a label database takes."""

    def __init__(
        self,
        images: Rows,
        arrangement: Arrangement,
        given: _Input | None,
        layout: str | None,
        *others: Any,
        **facts: Any,
    ) -> None:
        super().__init__([images], *others, **facts)
        self._arrangement, self._given, self._layout = arrangement, given, layout

    def out_of_order(self) -> Source:
        served, given = copy(self), self._given
        served._images = [_out_of_order(self._images[0])]
        served._given = given and given._replace(rows=_out_of_order(given.rows))
        return served

    def records(self, positions: Positions) -> Block:
        block, chosen = super().records(positions), as_indices(positions)
        if self._given is None:
            return block
        given = self._given.rows[chosen]
        with located(self._given.place):
            arrays, warnings = target_records(given, self._layout)
        targets = encode_block(arrays, self._labels[chosen])
        return replace(block, targets=targets, warnings={**block.warnings, **warnings})

    def _take(self, asked: Positions) -> Array:
        return self._arrangement.nchw(super()._take(asked))


def _out_of_order(rows: Rows) -> Rows:
    return rows.for_order(shuffle=True) if isinstance(rows, DatasetRows) else rows


def _as_stored(given: object, read: _Input) -> _Input:
    """An open HDF5 dataset is read whole, but only its storage tells what was written."""
    return read._replace(rows=stored_rows(given, read.place) or read.rows)


def _leading(whole: _Input, count: int) -> _Input:
    rows = whole.rows
    return _Input(
        rows.leading(count) if isinstance(rows, DatasetRows) else rows[:count], whole.place
    )


def _row_bytes(rows: Rows) -> int:
    return math.prod(rows.shape[1:]) * rows.dtype.itemsize


def _order_of_export(npz: Npz, stated: str | None) -> str | None:
    texts = npz.exported_texts("channel_order")
    if not texts or texts not in (["rgb"], ["bgr"]):
        return stated
    if stated not in (None, texts[0]):
        warn(f"{npz.path} records that it is {texts[0]}, but is stored as {stated}, as was asked")
    return stated or texts[0]


def _as_path(given: object) -> Path | None:
    return Path(given) if isinstance(given, str | os.PathLike) else None


def _open(path: Path | None, on_failure: ExitStack) -> Npz | Hdf5 | None:
    """None for a .npy file, and for whatever `map_npy` has words for."""
    if path is None or not os.path.isfile(path):
        return None
    # A map of the file would not fit under a cap on the address space.
    with reading(path), path.open("rb") as stream:
        head = stream.read(len(NPY_MAGIC))
        if head.startswith(b"PK"):
            return Npz(path)
        if head == NPY_MAGIC or not is_hdf5(stream):
            return None
    # Whoever mends the file must be able to open it, even while the error is still held.
    return on_failure.enter_context(closing(Hdf5(path)))


def _input(given: Any, file: Npz | Hdf5 | None, key: str | None, role: str, name: str) -> _Input:
    if file and key is not None:
        return _Input(file.array(key), f"{name}: {quoted(key)}")
    if key is not None:
        raise UsageError(f"--{role}-key chooses an array of a .npz or HDF5 file, and there is none")
    if path := _as_path(given):
        return _Input(map_npy(path), name)
    with located(name):
        what = "the images" if role == "images" else "a label (an int32)"
        return _Input(as_numbers(given, what), name)


def _check_counts(images: _Input, labels: _Input) -> None:
    count = len(images.rows)
    if labels.rows.shape[:1] != (count,):
        raise DataError(
            f"{labels.place}: {count:,} images need {count:,} labels, but the labels are "
            f"{shape_text(labels.rows.shape)}; give one for each row of {images.place}"
        )
