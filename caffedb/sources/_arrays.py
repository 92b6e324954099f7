"""Make a source of a user's arrays, in memory or in a .npy, .npz or HDF5 file."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from caffedb._files.archive import Archive, open_zip
from caffedb._files.container import File
from caffedb._files.streams import read_chunks, spool
from caffedb._format.arrays import (
    NPY_MAGIC,
    Array,
    Indices,
    Rows,
    Shape,
    as_label_numbers,
    as_labels,
    as_nchw,
    as_numbers,
    broadcast_zeros,
    check_plain_numbers,
    is_plainly_hwc,
    read_npy_header,
    row_chunks,
    view_npy,
    wide_bytes_warning,
)
from caffedb._format.signatures import Kind, map_file, refuse_other_kind
from caffedb._options import with_options
from caffedb._options.building import ArraysOptions
from caffedb._schema import CLASS, KINDS, MASK, Schema, Target
from caffedb._schema.classes import Names
from caffedb._schema.target import sample_positions
from caffedb._util.checks import check_class_names, check_whole
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, option, quoted, shape_text, some_of, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._array_source import (
    ArraySource,
    are_binary,
    arrange_targets,
    infer_schemas,
    narrow_targets,
)
from caffedb.sources._base import Source, block_size_for, fingerprint_of
from caffedb.sources._hdf5 import DatasetRows, Hdf5, is_hdf5

_FORMATS = "a .npy, .npz or HDF5 file"
_MAX_TEXT_BYTES = 256 << 20
_IMAGE_WORDS = r"x|images?|imgs?|data"
_LABEL_WORDS = r"y|labels?|targets?"
_TARGET_WORDS = r"masks?|depths?|(key)?points?|landmarks?"


class _Npz:
    """This reader of a .npz file unpacks each array on request to a scratch file, and maps it."""

    def __init__(self, path: Path, archive: Archive) -> None:
        self.path, self._archive = path, archive
        self.shapes: dict[str, Shape] = {}
        self.types: dict[str, np.dtype[Any]] = {}
        for key in (name[:-4] for name in archive.paths if name.endswith(".npy")):
            with self._opened(key) as stream:
                self.shapes[key], _, self.types[key] = read_npy_header(stream)

    def array(self, key: str) -> Array:
        with located(f"{self.path}: {quoted(key)}"):
            check_plain_numbers(self.types[key])
        with self._opened(key) as stream:
            return _unpack_npy(stream)

    def texts(self, key: str) -> list[str] | None:
        if key not in self.types or self.types[key].kind != "U":
            return None
        if not 0 < math.prod(self.shapes[key]) * self.types[key].itemsize <= _MAX_TEXT_BYTES:
            return None
        with self._opened(key) as stream:
            return _unpack_npy(stream).ravel().tolist()

    @contextmanager
    def _opened(self, key: str) -> Iterator[BinaryIO]:
        try:
            yield File(self._archive, f"{key}.npy").stream()
        except (DataError, SystemError) as error:  # The latter is for a character beyond Unicode.
            raise DataError(f"{self.path}: {quoted(key)} is damaged: {error}") from None


def _unpack_npy(stream: BinaryIO) -> Array:
    shape, is_fortran, dtype = read_npy_header(stream)
    size = math.prod(shape) * dtype.itemsize
    content = spool(read_chunks(stream, size + 1))  # One more reaches the checksum.
    if len(content) != size:
        raise DataError(f"its header promises another size, {shape_text(shape)}; save it again")
    return np.ndarray(shape, dtype, content, order="F" if is_fortran else "C")


@dataclass(frozen=True)
class _Input:
    """An input holds the images or the labels that a user gave."""

    rows: Rows
    place: str
    """Its name in messages."""
    path: Path | None = None
    file: _Npz | Hdf5 | None = None
    key: str | None = None
    dataset: DatasetRows | None = None
    """Its storage, if that is HDF5."""
    arrange: Callable[[Array], Array] = np.asarray
    """The function that makes NCHW of any rows."""
    kind: Target | None = None
    """Their kind, if the rows are targets."""
    is_binary: bool = False

    def read(self, rows: slice | Indices) -> Array:
        return self._convert(self.rows[rows])

    def empty(self) -> Array:
        """Return an array of no rows, which shows their shape and type."""
        return self._convert(broadcast_zeros(self.rows)[:0])

    def _convert(self, rows: Array) -> Array:
        with located(self.place):
            rows = self.arrange(rows)
            return narrow_targets(rows, self.kind, is_binary=self.is_binary) if self.kind else rows

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that a build reads it from."""
        return (self.path, *(self.dataset.files if self.dataset else ())) if self.path else ()

    @property
    def export(self) -> _Npz | None:
        """Its file, if this is an array that `caffedb.export` wrote."""
        if isinstance(self.file, _Npz) and self.key in ("images", "labels"):
            return self.file if {"images", "keys"} <= self.file.shapes.keys() else None
        return None


@with_options(ArraysOptions)
def arrays(images: StrPath | ArrayLike, options: ArraysOptions) -> Source:
    """Return a source of arrays. uint8 is stored as bytes, and any other numbers as float32.

    images: NHW, NCHW or NHWC images, as an array or as a .npy, .npz or HDF5 file. A .npy file is
        memory-mapped. An HDF5 file is read in pieces, and needs the hdf5 extra. NaN and infinity
        are refused.

    In HDF5, a key may be nested, as "train/images" is, and links and virtual datasets are followed.
    A filter that h5py lacks, such as Blosc, needs HDF5_PLUGIN_PATH.

    `labels` may be an array too, and `shape` a tuple. With `layout="hwc"`, a flat row holds its
    image with the channels last. A .npz that `caffedb.export` wrote has its own class names and
    channel order, which are used unless you give others.
    """
    if options.no_labels and not (options.labels is None and options.labels_key is None):
        raise UsageError(
            f"{option('no_labels', True)} leaves no use for {option('labels')} or "
            f"{option('labels_key')}; drop one of them"
        )
    shape, names = _parse_shape(options.shape), check_class_names(options.class_names)
    with ExitStack() as on_failure:
        pixels = _open_images(images, options.images_key, shape, on_failure)
        with located(pixels.place):
            pixels = replace(pixels, arrange=_arranger(pixels.rows, shape, options.layout))
        labels = None if options.no_labels else _open_labels(options, pixels, on_failure)
        if names is None and labels and labels.export:
            names = check_class_names(labels.export.texts("class_names"))
        source = _make_source(pixels, labels, names, options)
        on_failure.pop_all()
    if pixels.path and (labels is None or labels.path):
        settled: dict[str, Any] = vars(options) | {
            "labels": None,
            "images_key": pixels.key,
            "labels_key": labels and labels.key,
            "shape": shape,
            "class_names": names,
        }
        source.fingerprint = fingerprint_of(source.inputs, settled)
        if labels and labels.path:
            settled["labels"] = labels.path.absolute()
        source.reopen = partial(arrays, pixels.path.absolute(), **settled)
    return source


def _make_source(
    pixels: _Input, labels: _Input | None, names: Names | None, options: ArraysOptions
) -> ArraySource:
    kind = KINDS.get(options.target_kind or "")
    are_targets = kind and kind.has_label_database
    if not (labels or options.no_labels or are_targets or pixels.export):
        raise DataError(
            f"{pixels.place}: the images have no labels; give them with {option('labels')}, or "
            f"take the images alone with {option('no_labels', True)}"
        )
    order = _channel_order(pixels, options.channel_order)
    name, inputs = str(pixels.path or pixels.place), [pixels, labels] if labels else [pixels]
    count, incomplete = _count_written_rows(pixels, labels)
    numbers, label_error = _class_labels(labels, count)
    has_classes = labels and (names or numbers.any())
    plain = Schema(CLASS if has_classes else None, names, None, order, is_labelled=bool(labels))
    no_images, targets = pixels.empty(), None
    if labels and label_error:
        size = no_images.shape[2:]
        arrange = partial(arrange_targets, size=size, layout=options.layout, kind=kind)
        targets = replace(labels, arrange=arrange)
        no_targets = targets.empty()
        with located(labels.place):
            schema, target_schema = infer_schemas(plain, no_images, no_targets, kind, labels.key)
            sample = (arrange(labels.rows[row : row + 1])[0] for row in sample_positions(count))
            target_schema.target.check_sample(sample)
        targets = replace(targets, kind=target_schema.target)
        if options.binary_masks:
            targets = _detect_binary(targets, count, names)
    else:
        if kind is MASK:
            pixels = replace(pixels, kind=MASK)
            no_images = pixels.empty()
        with located(name):
            schema, target_schema = infer_schemas(plain, no_images, None, kind, None)
        if options.binary_masks and not pixels.export:  # An export's masks were stored before.
            pixels = _detect_binary(pixels, count, names)
    if no_images.dtype != np.uint8 and (warning := wide_bytes_warning(pixels.rows, count)):
        warn(f"{name}: {warning}")

    row_bytes = (math.prod(array.rows.shape[1:]) * array.rows.dtype.itemsize for array in inputs)
    return ArraySource(
        images=pixels.read,
        labels=numbers,
        target_arrays=targets.read if targets else None,
        name=name,
        count=count,
        block_size=block_size_for(max(row_bytes)),
        schema=schema,
        targets=target_schema,
        needs_labels_out=label_error,
        made_masks_binary=(targets or pixels).is_binary,
        inputs=tuple(dict.fromkeys(file for array in inputs for file in array.files)),
        incomplete=incomplete,
    )


def _detect_binary(array: _Input, count: int, names: Names | None) -> _Input:
    if array.kind is not MASK:
        return array
    with located(array.place):
        blocks = map(array.arrange, row_chunks(array.rows, count))
        return replace(array, is_binary=are_binary(blocks, names))


def _count_written_rows(pixels: _Input, labels: _Input | None) -> tuple[int, str | None]:
    """Return how many leading rows of both were written, and what to say if that is not all."""
    count, incomplete = len(pixels.rows), None
    if labels and labels.rows.shape[:1] != (count,):
        raise DataError(
            f"{labels.place}: {count:,} images need {count:,} labels, but the labels are "
            f"{shape_text(labels.rows.shape)}; give one for each row of {pixels.place}"
        )
    for array in (pixels, labels):
        if array is None or (rows := array.dataset) is None:
            continue
        if (written := rows.count_written(count, are_labels=array is labels)) < count:
            count = written
            incomplete = (
                f"{rows.place}: from row {count:,} on, some or all of its {len(rows):,} rows were "
                f"never written, or it holds only {rows.fill} as such rows do; write the rest, "
                "or give that array as a .npy file if it is meant so"
            )
    if incomplete and not count:
        raise DataError(incomplete)
    return count, incomplete


def _class_labels(labels: _Input | None, count: int) -> tuple[Indices, DataError | None]:
    """Return the labels as a Datum's int32, or else zeros and the error that says why not."""
    zeros = np.broadcast_to(np.int64(0), count)
    if labels is None:
        return zeros, None
    # Vectors and masks are refused by their shape, so they need not be read.
    is_one_each = math.prod(labels.rows.shape[1:]) == 1
    numbers = (labels.rows if is_one_each else broadcast_zeros(labels.rows))[:count]
    is_blob = numbers.shape[1:] == (1, 1, 1)  # Caffe's HDF5 files have their labels so.
    try:
        return as_labels(numbers[:, 0, 0] if is_blob else numbers, count), None
    except DataError as error:
        remedy = f"{option('labels_out', 'DB')} stores vectors and masks as they are"
        return zeros, DataError(f"{labels.place}: {error}; {remedy}")


def _channel_order(images: _Input, stated: str | None) -> str | None:
    texts = images.export.texts("channel_order") if images.export else None
    if not texts or texts not in (["rgb"], ["bgr"]):
        return stated
    if stated not in (None, texts[0]):
        warn(f"{images.path} records that it is {texts[0]}, but is stored as {stated}, as asked")
    return stated or texts[0]


def _parse_shape(shape: str | Sequence[int] | None) -> Shape | None:
    if shape is None:
        return None
    sizes: Sequence[int] = ()
    if not isinstance(shape, str):
        sizes = shape if np.iterable(shape) and not isinstance(shape, bytes | set) else ()
    elif match := re.fullmatch(r"(\d{1,12})x(\d{1,12})x(\d{1,12})", shape.lower()):
        sizes = [int(size) for size in match.groups()]
    name = option("shape").removesuffix("=")
    if len(sizes := tuple(sizes)) != 3:
        raise UsageError(
            f"{name} must be channels, height and width, such as 3x32x32 or 128x1x1, not {shape!r}"
        )
    return tuple(check_whole(f"each size in {name}", size, least=1) for size in sizes)


def _arranger(images: Rows, shape: Shape | None, layout: str | None) -> Callable[[Array], Array]:
    """Return the function that makes NCHW of any rows. It goes by their shape, and reads none."""
    whole, row = shape_text(images.shape), images.shape[1:]
    size = math.prod(row)
    if not 0 < len(images.shape) <= 4:
        raise DataError(f"images must be NCHW, NHWC, NHW or flat rows, but these are {whole}")
    fits = size == math.prod(shape) if shape else len(row) >= 2
    if not fits:
        raise DataError(
            f"it is {whole}, so each row is {counted(size, 'value')}; reshape the rows with "
            f"{option('shape', shape_text((size, 1, 1)))} for features, or with the CxHxW of "
            f"flattened images of that size, and {option('layout', 'hwc')} if their channels are "
            "last"
        )
    if shape is None:
        as_nchw(broadcast_zeros(images), layout)  # This refuses an ambiguous layout.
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


def _open_images(
    images: Any, key: str | None, shape: Shape | None, on_failure: ExitStack
) -> _Input:
    if (file := _open_file(images, on_failure)) is None:
        return _single_array(images, key, "images", "the array")
    shapes = file.shapes
    if isinstance(file, Hdf5) and "data" in shapes:
        return _named_array(file, key, ["data"], "images")
    if shape:
        fitting = [name for name in shapes if math.prod(shapes[name][1:]) == math.prod(shape)]
    else:
        fitting = [name for name in shapes if len(shapes[name]) >= 3]
    fitting = fitting or list(shapes)
    # Masks have as many axes as images do.
    unlike_labels = [n for n in fitting if "*" not in _stem(n, f"{_LABEL_WORDS}|{_TARGET_WORDS}")]
    return _named_array(file, key, unlike_labels or fitting, "images")


def _open_labels(options: ArraysOptions, images: _Input, on_failure: ExitStack) -> _Input | None:
    """Return None if no labels are given, and the file of the images has none."""
    labels, key = options.labels, options.labels_key
    file = images.file if labels is None else _open_file(labels, on_failure)
    if file is None:
        is_absent = labels is None and key is None
        return None if is_absent else _single_array(labels, key, "labels", images.place)
    is_apart = file.path != images.path
    # Labels in a file of their own may have the images' name, as NumPy's arr_0 does.
    may_share_name = is_apart and (len(file.shapes) == 1 or isinstance(file, Hdf5))
    shapes = {n: shape for n, shape in file.shapes.items() if may_share_name or n != images.key}
    export = None if is_apart else images.export
    if export and "labels" not in shapes:  # Its keys and its channel order are texts.
        shapes = {n: shape for n, shape in shapes.items() if export.types[n].kind not in "SU"}
    if not (shapes or is_apart or key):
        return None
    if isinstance(file, Hdf5) and "label" in shapes and images.key in (None, "data"):
        return _named_array(file, key, ["label"], "labels")
    return _named_array(file, key, _label_candidates(shapes, images), "labels")


def _label_candidates(shapes: dict[str, Shape], images: _Input) -> list[str]:
    """Choose by name, as y_train goes with x_train, or else by having a number for each image."""
    stem, count = _stem(images.key or "", _IMAGE_WORDS), len(images.rows)
    stems = {name: _stem(name, _LABEL_WORDS) for name in shapes}
    are_several = all(math.prod(shape[1:]) > 1 for shape in shapes.values())
    if "*" not in "".join(stems.values()) and are_several:
        stems = {name: _stem(name, _TARGET_WORDS) for name in shapes}
    if named := [name for name in shapes if "*" in stems[name]]:
        return [name for name in named if stems[name] in (stem, "*") or "*" not in stem]
    return [name for name, shape in shapes.items() if shape in ((count,), (count, 1))]


def _stem(key: str, words: str) -> str:
    """Replace each of these words in the key with a star, as "x_train" becomes "*_train"."""
    return re.sub(rf"(?<![a-z])({words})(?![a-z])", "*", key.lower())


def _open_file(value: Any, on_failure: ExitStack) -> _Npz | Hdf5 | None:
    if not (isinstance(value, str | os.PathLike) and os.path.isfile(value)):
        return None
    archive = open_zip(path := Path(value))
    if archive and any(name.endswith(".npy") for name in archive.paths):
        return _Npz(path, archive)
    # Whoever mends the file must be able to open it, even while the error is still held.
    return on_failure.enter_context(closing(Hdf5(path))) if is_hdf5(path) else None


def _named_array(file: _Npz | Hdf5, key: str | None, candidates: list[str], role: str) -> _Input:
    """Take the array that `key` names, or without a key the only candidate."""
    # HDF5's own tools print each name with a slash in front.
    chosen = candidates if key is None else [key if key in file.shapes else key.removeprefix("/")]
    if len(chosen) != 1 or chosen[0] not in file.shapes:
        held = [f"{quoted(name)} ({shape_text(shape)})" for name, shape in file.shapes.items()]
        missing = "" if key is None else f", but no {quoted(key)}"
        opt_out = f", or give {option('no_labels', True)}" if role == "labels" else ""
        raise DataError(
            f"{file.path} holds {some_of(held, 12) or 'no arrays'}{missing}; say which are the "
            f"{role} with {option(role + '_key')}{opt_out}"
        )
    rows, place = file.array(chosen[0]), f"{file.path}: {quoted(chosen[0])}"
    dataset = rows if isinstance(rows, DatasetRows) else None
    return _Input(rows, place, file.path, file, chosen[0], dataset)


def _single_array(value: Any, key: str | None, role: str, place: str) -> _Input:
    if key is not None:
        raise UsageError(
            f"{option(role + '_key')} chooses an array of a .npz or HDF5 file, and there is none"
        )
    if not isinstance(value, str | os.PathLike):
        with located(place):
            rows = as_numbers(value, "the images") if role == "images" else as_label_numbers(value)
        # An open HDF5 dataset is read whole, but only its storage tells what was written.
        is_dataset = (h5py := sys.modules.get("h5py")) and isinstance(value, h5py.Dataset)
        return _Input(rows, place, dataset=DatasetRows(value, place) if is_dataset else None)
    content = map_file(path := Path(value))
    with located(path):
        if content[: len(NPY_MAGIC)] != NPY_MAGIC:
            refuse_other_kind(content, _FORMATS, Kind.TEXT, Kind.TABLE)
            raise DataError(
                f"this is not {_FORMATS}, which are what `build arrays` reads; give one such file, "
                f"and add any others with a build's {option('append', True)}"
            )
        return _Input(view_npy(content), str(path), path)
