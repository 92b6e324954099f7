"""Arrays: in memory, or in a .npy, .npz or HDF5 file."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import (
    Array,
    Indices,
    Rows,
    Shape,
    as_labels,
    as_nchw,
    is_plainly_hwc,
    pieces_of,
    stand_in,
    wide_bytes_warning,
)
from caffedb._schema import KINDS, Target
from caffedb._util.files import StrPath
from caffedb._util.options import (
    CHANNEL_ORDERS,
    LAYOUTS,
    check_choice,
    check_class_names,
    check_whole,
)
from caffedb._util.wording import counted, located, shape_text, warn
from caffedb.datum import form_of_array
from caffedb.errors import DataError, UsageError
from caffedb.sources._array_files import Input, open_images, open_labels
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of, schema_of_images
from caffedb.sources._hdf5.rows import DatasetRows, written_rows
from caffedb.sources._targets import (
    are_binary,
    as_stored,
    as_targets,
    form_of_targets,
    schema_of_labels,
    schema_of_targets,
)


def arrays(
    images: StrPath | ArrayLike,
    labels: StrPath | ArrayLike | None = None,
    *,
    no_labels: bool = False,
    images_key: str | None = None,
    labels_key: str | None = None,
    layout: str | None = None,
    shape: str | Sequence[int] | None = None,
    class_names: Iterable[str] | None = None,
    channel_order: str | None = None,
    target_kind: str | None = None,
    binary_masks: bool = True,
) -> Source:
    """A source of arrays. uint8 is stored as bytes, and any other numbers as float32.

    images: NHW, NCHW or NHWC images, as an array or as a .npy, .npz or HDF5 file. A .npy file is
        memory-mapped. An HDF5 file is read in pieces, and needs the `hdf5` extra. NaN and infinity
        are refused.
    labels: an integer for each image, as an array or a file. With the build's `labels_out`, a label
        may also be a float, a vector or a mask. By default the labels are looked for in the .npz or
        HDF5 file of the images.
    no_labels: take the images alone, and give each the label 0.
    images_key, labels_key: the names of the arrays in a .npz or HDF5 file, if the choice is
        ambiguous. In HDF5, the default is Caffe's `data` and `label`.
    layout: "chw" or "hwc", if the shape does not show where the channels are.
    shape: the channels, height and width of each flat row, as `(128, 1, 1)` or "128x1x1". With
        `layout="hwc"`, a row holds that image with its channels last.
    class_names: the name of each label, from label 0 on.
    channel_order: "rgb" or "bgr", to record which order the images have. No image is converted.
    target_kind: "vector", "mask" or "image", if the shape of the labels suggests another. Without
        such labels, it says that the images are themselves targets of this kind.
    binary_masks: if all the masks hold only 0 and 255, store them as 0 and 1. Otherwise 255 means
        ignore, as -1 always does.

    A .npz that `caffedb.export` wrote has its own class names and channel order, which are used
    unless you give others.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    check_choice("target_kind", target_kind, (None, *KINDS))
    if no_labels and not (labels is None and labels_key is None):
        raise UsageError("--no-labels leaves no use for --labels or --labels-key; drop one of them")
    options: dict[str, Any] = {
        "no_labels": bool(no_labels),
        "layout": layout,
        "shape": _check_shape(shape),
        "class_names": check_class_names(class_names),
        "channel_order": channel_order,
        "target_kind": target_kind,
        "binary_masks": bool(binary_masks),
    }
    with ExitStack() as on_failure:
        pixels = open_images(images, images_key, options["shape"], on_failure)
        with located(pixels.place):
            arrange = _arrangement(pixels.rows, options["shape"], layout)
        given = None if no_labels else open_labels(labels, labels_key, pixels, on_failure)
        are_targets = target_kind and KINDS[target_kind].has_own_database
        if not (given or no_labels or are_targets or pixels.export):
            raise DataError(
                f"{pixels.place}: the images have no labels; give them with --labels, or take "
                "the images alone with --no-labels"
            )
        source = _source(pixels, given, _Converted(pixels.rows, pixels.place, arrange), options)
        on_failure.pop_all()
    if pixels.path and (given is None or given.path):
        options |= {"images_key": pixels.key, "labels_key": given and given.key}
        paths = [each.path.absolute() for each in (pixels, given) if each and each.path]
        source.reopen = partial(arrays, *paths, **options)
        source.fingerprint = fingerprint_of(source.inputs, options)
    return source


@dataclass(frozen=True)
class _Converted:
    """Rows that are converted as they are read."""

    rows: Rows
    place: str
    convert: Callable[[Array], Array]

    def __getitem__(self, asked: slice | Indices, /) -> Array:
        rows = self.rows[asked]
        with located(self.place):
            return self.convert(rows)

    def empty(self) -> Array:
        """No rows, for their shape and type."""
        with located(self.place):
            return self.convert(stand_in(self.rows)[:0])

    def stored_as(self, kind: Target, *, is_binary: bool) -> "_Converted":
        return replace(
            self, convert=lambda rows: as_stored(self.convert(rows), kind, is_binary=is_binary)
        )


class _Arrays(ArraySource):
    def out_of_order(self) -> Source:
        images, targets = map(_for_a_shuffle, (self.images, self.target_arrays))
        return replace(self, images=images, target_arrays=targets)


def _for_a_shuffle(array: Any) -> Any:
    is_hdf5 = array is not None and isinstance(array.rows, DatasetRows)
    return replace(array, rows=array.rows.for_a_shuffle()) if is_hdf5 else array


def _source(
    pixels: Input, given: Input | None, images: _Converted, options: dict[str, Any]
) -> ArraySource:
    name, count = str(pixels.path or pixels.place), len(pixels.rows)
    if given and given.rows.shape[:1] != (count,):
        raise DataError(
            f"{given.place}: {count:,} images need {count:,} labels, but the labels are "
            f"{shape_text(given.rows.shape)}; give one for each row of {pixels.place}"
        )
    count, incomplete = written_rows(count, pixels.dataset, given.dataset if given else None)
    kind, order = options["target_kind"], _channel_order(pixels, options["channel_order"])
    names = options["class_names"]
    if names is None and given and given.export:
        names = check_class_names(given.export.texts("class_names"))

    is_binary = False

    def stored(array: _Converted, kind: Target, may_be_binary: bool) -> _Converted:
        nonlocal is_binary
        is_binary = may_be_binary and are_binary(pieces_of(array.rows, count))
        return array.stored_as(kind, is_binary=is_binary)

    labels, unfit = _class_labels(given, count)
    schema = schema_of_images(names, order, has_classes=bool(names or labels.any()))
    if given is None or unfit:
        schema = replace(schema, kind=None, names=None if unfit else names, is_labelled=False)
    targets, target_arrays = schema_of_labels(schema), None
    if given and unfit:
        arrange = partial(as_targets, size=images.empty().shape[2:], layout=options["layout"])
        target_arrays = _Converted(given.rows, given.place, arrange)
        form = form_of_targets(target_arrays.empty())
        with located(given.place):
            targets = schema_of_targets(form, kind, names)
        may_be_binary = options["binary_masks"] and targets.target.holds_classes
        target_arrays = stored(target_arrays, targets.target, may_be_binary)
    elif kind and not (given and kind == "vector"):
        if kind == "mask":  # Those of an export have been stored before.
            images = stored(images, KINDS[kind], options["binary_masks"] and not pixels.export)
        with located(name):
            schema = schema.as_kind(KINDS[kind], form_of_array(images.empty()))
    if images.empty().dtype != np.uint8 and (warning := wide_bytes_warning(pixels.rows, count)):
        warn(f"{name}: {warning}")

    inputs = [pixels, given] if given else [pixels]
    row_bytes = (math.prod(each.rows.shape[1:]) * each.rows.dtype.itemsize for each in inputs)
    return _Arrays(
        images=images,
        labels=labels,
        target_arrays=target_arrays,
        reopen=None,
        name=name,
        count=count,
        block_size=block_size_for(max(row_bytes)),
        schema=schema,
        targets=targets,
        unfit=unfit,
        made_masks_binary=is_binary,
        inputs=tuple(file for each in inputs for file in each.files),
        incomplete=incomplete,
    )


def _class_labels(given: Input | None, count: int) -> tuple[Indices, DataError | None]:
    """The labels, or else zeros and why they are none. Caffe's HDF5 has them as N x 1 x 1 x 1."""
    zeros = np.broadcast_to(np.int64(0), count)
    if given is None:
        return zeros, None
    # Vectors and masks are refused by their shape, so they need not be read.
    is_one_each = math.prod(given.rows.shape[1:]) == 1
    numbers = (given.rows if is_one_each else stand_in(given.rows))[:count]
    is_blob = numbers.shape[1:] == (1, 1, 1)
    try:
        return as_labels(numbers[:, 0, 0] if is_blob else numbers, count), None
    except DataError as error:
        remedy = "--labels-out DB stores vectors and masks as they are"
        return zeros, DataError(f"{given.place}: {error}; {remedy}")


def _channel_order(images: Input, stated: str | None) -> str | None:
    texts = images.export.texts("channel_order") if images.export else None
    if not texts or texts not in (["rgb"], ["bgr"]):
        return stated
    if stated not in (None, texts[0]):
        warn(f"{images.path} records that it is {texts[0]}, but is stored as {stated}, as asked")
    return stated or texts[0]


def _check_shape(shape: str | Sequence[int] | None) -> Shape | None:
    if shape is None:
        return None
    sizes: Sequence[int] = ()
    if not isinstance(shape, str):
        sizes = shape if np.iterable(shape) and not isinstance(shape, bytes | set) else ()
    elif match := re.fullmatch(r"(\d{1,12})x(\d{1,12})x(\d{1,12})", shape.lower()):
        sizes = [int(size) for size in match.groups()]
    if len(sizes := tuple(sizes)) != 3:
        raise UsageError(
            f"--shape must be channels, height and width, such as 3x32x32 or 128x1x1, not {shape!r}"
        )
    return tuple(check_whole("each size in --shape", size, least=1) for size in sizes)


def _arrangement(images: Rows, shape: Shape | None, layout: str | None) -> Callable[[Array], Array]:
    """The function that makes NCHW of any rows. It is chosen by their shape, so nothing is read."""
    whole, row = shape_text(images.shape), images.shape[1:]
    size = math.prod(row)
    if not 0 < len(images.shape) <= 4:
        raise DataError(f"images must be NCHW, NHWC, NHW or flat rows, but these are {whole}")
    if size != math.prod(shape) if shape else len(row) < 2:
        fault = "without a height or a width"
        if shape:
            fault = f"but --shape {shape_text(shape)} needs {math.prod(shape):,}"
        raise DataError(
            f"it is {whole}, so each row is {counted(size, 'value')}, {fault}; {_shapes_for(size)}"
        )
    if shape is None:
        as_nchw(stand_in(images), layout)
        if len(row) == 2:
            return lambda rows: rows[:, None]
        return partial(as_nchw, layout=layout)

    unflat = (*shape[1:], shape[0]) if layout == "hwc" else shape
    long_axes = [side for side in row if side != 1]
    # To reshape what has a height and a width already would scramble its pixels.
    if len(long_axes) > 1 and long_axes != [side for side in unflat if side != 1]:
        raise DataError(
            f"its rows are not flat but {shape_text(row)}, which is not --shape "
            f"{shape_text(shape)} in the layout {layout or 'chw'}; leave --shape out"
        )
    if layout != "chw" and is_plainly_hwc(shape):
        raise DataError(
            f"--shape {shape_text(shape)} means {shape[0]:,} channels, which --layout chw "
            "confirms; for images with their channels last, give "
            f"--shape {shape_text((shape[2], *shape[:2]))} --layout hwc"
        )
    return lambda rows: as_nchw(rows.reshape(len(rows), *unflat), layout or "chw")


def _shapes_for(size: int) -> str:
    advice = f"reshape it with --shape {size}x1x1 for features, or"
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if side > 1 and channels * side * side == size:
            last = " (and --layout hwc if their channels are last)" if channels > 1 else ""
            return f"{advice} --shape {channels}x{side}x{side} for flattened images{last}"
    return f"{advice} the CxHxW of flattened images" if size else "save it again with its values"
