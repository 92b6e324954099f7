"""Opening a user's arrays, and choosing the images and labels in a .npz or HDF5 file."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from caffedb._files.archive import Archive, open_archive
from caffedb._files.base import File
from caffedb._files.streams import first_bytes, spooled
from caffedb._format.arrays import (
    NPY_MAGIC,
    Array,
    Indices,
    Rows,
    Shape,
    as_numbers,
    check_plain_numbers,
    read_npy_header,
    stand_in,
    view_npy,
)
from caffedb._format.signatures import Kind, refuse_other_kind
from caffedb._schema import Target
from caffedb._util.files import map_file
from caffedb._util.wording import located, option, quoted, shape_text, some_of
from caffedb.errors import DataError, UsageError
from caffedb.sources._hdf5 import DatasetRows, Hdf5, is_hdf5
from caffedb.sources._targets import as_stored

_READ = "a .npy, .npz or HDF5 file"
_MOST_TEXT_BYTES = 256 << 20
_IMAGE_WORDS = r"x|images?|imgs?|data"
_LABEL_WORDS = r"y|labels?|targets?"
_TARGET_WORDS = r"masks?|depths?|(key)?points?|landmarks?"


class Npz:
    """Each array that is asked for is unpacked to a scratch file, and mapped."""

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
            return _unpacked(stream)

    def texts(self, key: str) -> list[str] | None:
        if key not in self.types or self.types[key].kind != "U":
            return None
        if not 0 < math.prod(self.shapes[key]) * self.types[key].itemsize <= _MOST_TEXT_BYTES:
            return None
        with self._opened(key) as stream:
            return _unpacked(stream).ravel().tolist()

    @contextmanager
    def _opened(self, key: str) -> Iterator[BinaryIO]:
        try:
            yield File(self._archive, f"{key}.npy").stream()
        except (DataError, SystemError) as error:  # The latter is for a character beyond Unicode.
            raise DataError(f"{self.path}: {quoted(key)} is damaged: {error}") from None


def _unpacked(stream: BinaryIO) -> Array:
    shape, is_fortran, dtype = read_npy_header(stream)
    size = math.prod(shape) * dtype.itemsize
    content = spooled(first_bytes(stream, size + 1))  # One more reaches the checksum.
    if len(content) != size:
        raise DataError(f"its header promises another size, {shape_text(shape)}; save it again")
    return np.ndarray(shape, dtype, content, order="F" if is_fortran else "C")


@dataclass(frozen=True)
class Input:
    """The images or the labels that a user gave."""

    rows: Rows
    place: str
    """What messages call it."""
    path: Path | None = None
    file: Npz | Hdf5 | None = None
    key: str | None = None
    dataset: DatasetRows | None = None
    """Its storage, if that is HDF5."""
    arrange: Callable[[Array], Array] = np.asarray
    """It makes NCHW of any rows."""
    kind: Target | None = None
    """If these are targets."""
    is_binary: bool = False

    def read(self, asked: slice | Indices) -> Array:
        return self._converted(self.rows[asked])

    def empty(self) -> Array:
        """No rows, for their shape and type."""
        return self._converted(stand_in(self.rows)[:0])

    def _converted(self, rows: Array) -> Array:
        with located(self.place):
            rows = self.arrange(rows)
            return as_stored(rows, self.kind, is_binary=self.is_binary) if self.kind else rows

    @property
    def files(self) -> tuple[Path, ...]:
        """All that a build reads of it."""
        return (self.path, *(self.dataset.files if self.dataset else ())) if self.path else ()

    @property
    def export(self) -> Npz | None:
        """Its file, if this is an array that `caffedb.export` wrote."""
        if isinstance(self.file, Npz) and self.key in ("images", "labels"):
            return self.file if {"images", "keys"} <= self.file.shapes.keys() else None
        return None


def open_images(images: Any, key: str | None, shape: Shape | None, on_failure: ExitStack) -> Input:
    if (file := _open(images, on_failure)) is None:
        return _one_array(images, key, "images", "the array")
    shapes = file.shapes
    if isinstance(file, Hdf5) and "data" in shapes:
        return _member(file, key, ["data"], "images")
    if shape:
        fitting = [name for name in shapes if math.prod(shapes[name][1:]) == math.prod(shape)]
    else:
        fitting = [name for name in shapes if len(shapes[name]) >= 3]
    fitting = fitting or list(shapes)
    # Masks have as many axes as images do.
    unlike_labels = [n for n in fitting if "*" not in _stem(n, f"{_LABEL_WORDS}|{_TARGET_WORDS}")]
    return _member(file, key, unlike_labels or fitting, "images")


def open_labels(labels: Any, key: str | None, images: Input, on_failure: ExitStack) -> Input | None:
    """None if none are given, and the file of the images has none."""
    file = images.file if labels is None else _open(labels, on_failure)
    if file is None:
        is_absent = labels is None and key is None
        return None if is_absent else _one_array(labels, key, "labels", images.place)
    is_apart = file.path != images.path
    # Labels in a file of their own may have the images' name, as NumPy's arr_0 does.
    may_share_name = is_apart and (len(file.shapes) == 1 or isinstance(file, Hdf5))
    others = {n: shape for n, shape in file.shapes.items() if may_share_name or n != images.key}
    export = None if is_apart else images.export
    if export and "labels" not in others:  # Its keys and its channel order are texts.
        others = {n: shape for n, shape in others.items() if export.types[n].kind not in "SU"}
    if not (others or is_apart or key):
        return None
    if isinstance(file, Hdf5) and "label" in others and images.key in (None, "data"):
        return _member(file, key, ["label"], "labels")
    return _member(file, key, _fitting_labels(others, images), "labels")


def _fitting_labels(shapes: dict[str, Shape], images: Input) -> list[str]:
    """By their names, where x_train goes with y_train; or else by having a number for each."""
    stem, count = _stem(images.key or "", _IMAGE_WORDS), len(images.rows)
    stems = {name: _stem(name, _LABEL_WORDS) for name in shapes}
    are_several = all(math.prod(shape[1:]) > 1 for shape in shapes.values())
    if "*" not in "".join(stems.values()) and are_several:
        stems = {name: _stem(name, _TARGET_WORDS) for name in shapes}
    if named := [name for name in shapes if "*" in stems[name]]:
        return [name for name in named if stems[name] in (stem, "*") or "*" not in stem]
    return [name for name, shape in shapes.items() if shape in ((count,), (count, 1))]


def _stem(key: str, words: str) -> str:
    """The key with a star for each of these words."""
    return re.sub(rf"(?<![a-z])({words})(?![a-z])", "*", key.lower())


def _open(given: Any, on_failure: ExitStack) -> Npz | Hdf5 | None:
    """None for anything but a file of named arrays."""
    if not (isinstance(given, str | os.PathLike) and os.path.isfile(given)):
        return None
    archive = open_archive(path := Path(given))
    if archive and any(name.endswith(".npy") for name in archive.paths):
        return Npz(path, archive)
    # Whoever mends the file must be able to open it, even while the error is still held.
    return on_failure.enter_context(closing(Hdf5(path))) if is_hdf5(path) else None


def _member(file: Npz | Hdf5, key: str | None, fitting: list[str], role: str) -> Input:
    # HDF5's own tools print each name with a slash in front.
    chosen = fitting if key is None else [key if key in file.shapes else key.removeprefix("/")]
    if len(chosen) != 1 or chosen[0] not in file.shapes:
        held = [f"{quoted(name)} ({shape_text(shape)})" for name, shape in file.shapes.items()]
        missing = "" if key is None else f", but no {quoted(key)}"
        other = f", or give {option('no_labels', True)}" if role == "labels" else ""
        raise DataError(
            f"{file.path} holds {some_of(held, 12) or 'no arrays'}{missing}; say which are the "
            f"{role} with {option(role + '_key')}{other}"
        )
    rows, place = file.array(chosen[0]), f"{file.path}: {quoted(chosen[0])}"
    dataset = rows if isinstance(rows, DatasetRows) else None
    return Input(rows, place, file.path, file, chosen[0], dataset)


def _one_array(given: Any, key: str | None, role: str, place: str) -> Input:
    if key is not None:
        raise UsageError(
            f"{option(role + '_key')} chooses an array of a .npz or HDF5 file, and there is none"
        )
    if not isinstance(given, str | os.PathLike):
        with located(place):
            rows = as_numbers(given, "the images" if role == "images" else "a label (an int32)")
        # An open HDF5 dataset is read whole, but only its storage tells what was written.
        is_dataset = (h5py := sys.modules.get("h5py")) and isinstance(given, h5py.Dataset)
        return Input(rows, place, dataset=DatasetRows(given, place) if is_dataset else None)
    content = map_file(path := Path(given))
    with located(path):
        if content[: len(NPY_MAGIC)] != NPY_MAGIC:
            refuse_other_kind(content, _READ, Kind.TEXT, Kind.TABLE)
            raise DataError(
                f"this is not {_READ}, which are what `build arrays` reads; give one such file, "
                f"and add any others with {option('append', True)}"
            )
        return Input(view_npy(content), str(path), path)
