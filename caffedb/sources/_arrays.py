"""Arrays: in memory, or in a .npy, .npz or HDF5 file."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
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
from caffedb._options import with_options
from caffedb._options.building import ArraysOptions
from caffedb._schema import CLASS, KINDS, MASK, Schema, Target
from caffedb._schema.classes import Names
from caffedb._schema.mask import sampled
from caffedb._util.checks import (
    check_class_names,
    check_whole,
)
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, option, shape_text, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._array_files import Input, open_images, open_labels
from caffedb.sources._array_source import ArraySource
from caffedb.sources._base import Source, block_size_for, fingerprint_of
from caffedb.sources._targets import are_binary, as_targets, schemas_of


@with_options(ArraysOptions)
def arrays(images: StrPath | ArrayLike, options: ArraysOptions) -> Source:
    """Return a source of arrays. uint8 is stored as bytes, and any other numbers as float32.

    images: NHW, NCHW or NHWC images, as an array or as a .npy, .npz or HDF5 file. A .npy file is
        memory-mapped. An HDF5 file is read in pieces, and needs the hdf5 extra. NaN and infinity
        are refused.

    `labels` may be an array too, and `shape` a tuple. With `layout="hwc"`, a flat row holds its
    image with the channels last. A .npz that `caffedb.export` wrote has its own class names and
    channel order, which are used unless you give others.
    """
    labels, labels_key, no_labels = options.labels, options.labels_key, options.no_labels
    if no_labels and not (labels is None and labels_key is None):
        raise UsageError(
            f"{option('no_labels', True)} leaves no use for {option('labels')} or "
            f"{option('labels_key')}; drop one of them"
        )
    shape, names = _check_shape(options.shape), check_class_names(options.class_names)
    with ExitStack() as on_failure:
        pixels = open_images(images, options.images_key, shape, on_failure)
        with located(pixels.place):
            pixels = replace(pixels, arrange=_arrangement(pixels.rows, shape, options.layout))
        given = None if no_labels else open_labels(labels, labels_key, pixels, on_failure)
        kind = KINDS.get(options.target_kind or "")
        are_targets = kind and kind.has_own_database
        if not (given or no_labels or are_targets or pixels.export):
            raise DataError(
                f"{pixels.place}: the images have no labels; give them with {option('labels')}, or "
                f"take the images alone with {option('no_labels', True)}"
            )
        if names is None and given and given.export:
            names = check_class_names(given.export.texts("class_names"))
        order = _channel_order(pixels, options.channel_order)
        source = _source(pixels, given, options.layout, names, order, kind, options.binary_masks)
        on_failure.pop_all()
    if pixels.path and (given is None or given.path):
        settled: dict[str, Any] = vars(options) | {
            "labels": None,
            "images_key": pixels.key,
            "labels_key": given and given.key,
            "shape": shape,
            "class_names": names,
        }
        source.fingerprint = fingerprint_of(source.inputs, settled)
        if given and given.path:
            settled["labels"] = given.path.absolute()
        source.reopen = partial(arrays, pixels.path.absolute(), **settled)
    return source


def _source(
    pixels: Input,
    given: Input | None,
    layout: str | None,
    names: Names | None,
    order: str | None,
    kind: Target | None,
    binary_masks: bool,
) -> ArraySource:
    name, inputs = str(pixels.path or pixels.place), [pixels, given] if given else [pixels]
    count, incomplete = _written_rows(pixels, given)
    labels, unfit = _class_labels(given, count)
    targets = None
    size = pixels.empty().shape[2:]
    if given and unfit:
        targets = replace(given, arrange=partial(as_targets, size=size, layout=layout, kind=kind))
    elif kind is MASK:
        pixels = replace(pixels, kind=MASK)

    has_classes = given and (names or labels.any())
    plain = Schema(CLASS if has_classes else None, names, None, order, is_labelled=bool(given))
    first_images, first_targets = pixels.empty(), targets.empty() if targets else None
    with located(targets.place if targets else name):
        schema, of_targets = schemas_of(
            plain, first_images, first_targets, kind, source=given.key if given else None
        )
    if targets:
        targets = replace(targets, kind=of_targets.target)
        with located(targets.place):
            of_targets.target.check_set(_sample(targets, count))
    if binary_masks and targets:
        targets = _made_binary(targets, count, names)
    elif binary_masks and not pixels.export:  # Those of an export have been stored before.
        pixels = _made_binary(pixels, count, names)
    if first_images.dtype != np.uint8 and (warning := wide_bytes_warning(pixels.rows, count)):
        warn(f"{name}: {warning}")

    row_bytes = (math.prod(each.rows.shape[1:]) * each.rows.dtype.itemsize for each in inputs)
    return ArraySource(
        images=pixels.read,
        labels=labels,
        target_arrays=targets.read if targets else None,
        name=name,
        count=count,
        block_size=block_size_for(max(row_bytes)),
        schema=schema,
        targets=of_targets,
        unfit=unfit,
        made_masks_binary=(targets or pixels).is_binary,
        inputs=tuple(dict.fromkeys(file for each in inputs for file in each.files)),
        incomplete=incomplete,
    )


def _sample(targets: Input, count: int) -> Iterator[Array]:
    return (targets.arrange(targets.rows[at : at + 1])[0] for at in sampled(count))


def _made_binary(array: Input, count: int, names: Names | None) -> Input:
    if array.kind is not MASK:
        return array
    with located(array.place):
        blocks = map(array.arrange, pieces_of(array.rows, count))
        return replace(array, is_binary=are_binary(blocks, names))


def _written_rows(pixels: Input, given: Input | None) -> tuple[int, str | None]:
    """How many leading rows of both were written, and what to say if that is not all."""
    count, incomplete = len(pixels.rows), None
    if given and given.rows.shape[:1] != (count,):
        raise DataError(
            f"{given.place}: {count:,} images need {count:,} labels, but the labels are "
            f"{shape_text(given.rows.shape)}; give one for each row of {pixels.place}"
        )
    for each in (pixels, given):
        rows = each.dataset if each else None
        if rows is not None and (written := rows.written(count, are_labels=each is given)) < count:
            count = written
            incomplete = (
                f"{rows.place}: from row {count:,} on, some or all of its {len(rows):,} rows were "
                f"never written, or it holds only {rows.fill} as such rows do; write the rest, "
                "give that array as a .npy file if it is meant so"
            )
    if incomplete and not count:
        raise DataError(incomplete)
    return count, incomplete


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
        remedy = f"{option('labels_out', 'DB')} stores vectors and masks as they are"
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
            f"{option('shape')} must be channels, height and width, such as 3x32x32 or 128x1x1, "
            f"not {shape!r}"
        )
    return tuple(check_whole(f"each size in {option('shape')}", size, least=1) for size in sizes)


def _arrangement(images: Rows, shape: Shape | None, layout: str | None) -> Callable[[Array], Array]:
    """The function that makes NCHW of any rows. It is chosen by their shape, so nothing is read."""
    whole, row = shape_text(images.shape), images.shape[1:]
    size = math.prod(row)
    if not 0 < len(images.shape) <= 4:
        raise DataError(f"images must be NCHW, NHWC, NHW or flat rows, but these are {whole}")
    if size != math.prod(shape) if shape else len(row) < 2:
        raise DataError(
            f"it is {whole}, so each row is {counted(size, 'value')}; reshape the rows with "
            f"{option('shape', shape_text((size, 1, 1)))} for features, or with the CxHxW of "
            f"flattened images of that size, and {option('layout', 'hwc')} if their channels are "
            "last"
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
            f"its rows are not flat but {shape_text(row)}, which is not "
            f"{option('shape', shape_text(shape))} in the layout {layout or 'chw'}; leave "
            f"{option('shape')} out"
        )
    if layout != "chw" and is_plainly_hwc(shape):
        raise DataError(
            f"{option('shape', shape_text(shape))} means {shape[0]:,} channels, which "
            f"{option('layout', 'chw')} confirms; for images with their channels last, give "
            f"{option('shape', shape_text((shape[2], *shape[:2])))} {option('layout', 'hwc')}"
        )
    return lambda rows: as_nchw(rows.reshape(len(rows), *unflat), layout or "chw")
