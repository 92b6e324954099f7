"""Make the image files, targets and boxes that an export holds in any format."""

import io
import math
import os
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import box_counts, boxes_as_label, only_repeat_labels
from caffedb._format.arrays import Array, Indices
from caffedb._image import tiff
from caffedb._image.codec import check_whole_file, decode_record, encode, red_for_blue
from caffedb._image.header import format_of, orientation_of, read_header
from caffedb._labels.exported import TargetMetadata
from caffedb._loading.fetch import fetch, read_one
from caffedb._loading.render import read_images
from caffedb._schema.boxes import exported
from caffedb._schema.classes import UNUSED, Names, placeholder, with_placeholders
from caffedb._store.scan import SCAN_BYTES, Contents
from caffedb._util.checks import Progress
from caffedb._util.threads import ordered_map, usable_cores
from caffedb._util.wording import located, option, shape_text, some_of, warn
from caffedb.errors import DataError

_SUFFIXES = {"JPEG": "jpg", "TIFF": "tif", "JPEG 2000": "jp2"}
_FORCED_CHANNELS = {"color": 3, "gray": 1}
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Export:
    """An export is the job that the writer of any format is given."""

    data: Dataset
    contents: Contents
    out: Path
    """Where the output will stand, once it is whole."""
    progress: Progress
    has_boxes: bool
    """Whether each image's boxes go with it."""

    @property
    def class_names(self) -> Names | None:
        schema = self.data.schema
        return schema.class_names if schema.is_labelled else None

    def argument(self, *inside: str) -> str:
        """Return the output or a file in it, spelt so that no command takes it for an option."""
        start = [os.curdir] if str(self.out).startswith("-") else []
        return os.path.join(*start, self.out, *inside)


@dataclass(frozen=True)
class ImageFile:
    position: int
    key: bytes
    name_in_key: bytes
    label: int
    content: bytes
    suffix: str

    @property
    def stem(self) -> str:
        """The position, which makes the name unique, and the letters and digits of the key."""
        text = re.sub(r"\.\w{1,4}\Z", "", self.name_in_key.decode(errors="replace"))
        words = re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")[-80:]
        return f"{self.position:08d}_{words}" if words else f"{self.position:08d}"

    @property
    def name(self) -> str:
        return f"{self.stem}.{self.suffix}"


class ImageFiles:
    """These are the records as files in true colours: as they are encoded, or as PNG or TIFF.

    `suffixes` are those that an encoded record may keep, if not all are. Targets with other
    channels than an image file has become .npy files.
    """

    def __init__(
        self, job: Export, suffixes: Collection[str] | None = None, *, are_targets: bool = False
    ) -> None:
        data, contents = job.data, job.contents
        self._job, self._suffixes = job, suffixes
        self._storages = {storage.split()[0] for storage in contents.storage}
        self._channels = {kind.shape[0] for kind in contents.raw_kinds}
        self.has_arrays = not self._channels <= {1, 3}
        if self.has_arrays and not are_targets:
            raise DataError(
                f"{data.name}: image files need 1 or 3 channels; export it alone to a .npz file"
            )
        if data.decode == "native":
            self._channels = {shape[0] for shape in contents.shapes}
        elif "encoded" in self._storages:
            self._channels.add(_FORCED_CHANNELS[data.decode])
        if not self.has_arrays and (len(self._storages) > 1 or self._channels not in ({1}, {3})):
            warn(
                f"{data.name} mixes kinds of record or has alpha, which building again will not "
                "keep"
            )
        self._order, self._needed_flags = data.served_order, set[str]()
        is_stored_as_rgb = (self._order == "rgb") != data.flips()
        self._may_differ_from_files = data.decode != "native" or is_stored_as_rgb

    @property
    def build_options(self) -> list[str]:
        """The flags with which `build images` makes the same records of the written files."""
        options = ["--gray"] if self._channels == {1} else []
        options += " ".join(sorted(self._needed_flags)).split()
        data = self._job.data
        if not (data.schema.is_labelled or data.targets):
            options.append("--no-labels")
        if self._storages == {"encoded"}:
            return [*options, "--encode", "keep"]
        if "float32" in self._storages:
            options.append("--float")
        if self._order == "rgb" and 3 in self._channels:
            options += ["--channel-order", "rgb"]
        return options

    def __iter__(self) -> Iterator[ImageFile]:
        data = self._job.data
        # Small images take their time in Python, where threads only wait for one another.
        threads = 0 if data.records.has_small_records else usable_cores()
        chunks = data.records.chunks(_CHUNK_BYTES)
        with closing(ordered_map(self._files, chunks, threads)) as results:
            for files in results:
                yield from files
                self._job.progress(files[-1].position + 1, len(data))

    def _files(self, positions: Indices) -> list[ImageFile]:
        records, files = self._job.data.records, []
        for position, name in zip(positions.tolist(), records.names(positions), strict=True):
            datum, key = records.datum(position), records.key(position)
            content, suffix = self._content(position, datum.data if datum.encoded else None)
            files.append(ImageFile(position, key, name, datum.label, content, suffix))
        return files

    def _content(self, position: int, file: bytes | None) -> tuple[bytes, str]:
        """Return the bytes and the extension for a record, which holds `file` if it is encoded."""
        data = self._job.data
        if self.has_arrays:
            return as_npy(read_one(data, position)[0]), "npy"
        if file is not None:
            with located(data.records.place(position)):
                check_whole_file(file)
            kind = format_of(file) or "bin"
            suffix = _SUFFIXES.get(kind, kind.lower())
            is_allowed = self._suffixes is None or suffix in self._suffixes
            if self._job.has_boxes and orientation_of(file) != 1:
                data = _rotating(data, file)
            elif is_allowed and self._is_served_as_it_is(position, file):
                self._needed_flags.update(self._flags_for(file))
                return file, suffix
        bgr = self._as_bgr(data, position)
        if bgr.dtype != np.uint8:
            return encode(np.dstack(list(bgr)), ".tif"), "tif"
        pixels = bgr[0] if len(bgr) == 1 else np.dstack(list(red_for_blue(bgr)))
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "PNG", compress_level=1)
        return stream.getvalue(), "png"

    def _flags_for(self, file: bytes) -> Iterator[str]:
        """Yield the flags with which a build accepts this file, and gets Caffe's pixels."""
        header = read_header(file)
        if header.has_alpha:
            yield "--alpha drop"
        if header.bits == 16 and "float32" not in self._storages:
            yield "--bits 16"
        if header.format == "TIFF" and tiff.has_several_pages(file):
            yield "--first-frame"

    def _is_served_as_it_is(self, position: int, file: bytes) -> bool:
        return not self._may_differ_from_files or np.array_equal(
            self._as_bgr(self._job.data, position), decode_record(file, "native")
        )

    def _as_bgr(self, data: Dataset, position: int) -> Array:
        image = read_one(data, position)[0]
        return red_for_blue(image) if self._order == "rgb" else image


def _rotating(data: Dataset, file: bytes) -> Dataset:
    """Return the dataset so that it applies the file's EXIF rotation, on which readers disagree."""
    if data.decode != "native" or orientation_of(file) == 1:
        return data
    return replace(data, decode="gray" if len(decode_record(file, "native")) == 1 else "color")


def refuse_colour_floats(job: Export) -> None:
    """Raise for floats in colour, which Pillow, and so the format's readers, cannot open."""
    if any(kind.is_float and kind.shape[0] > 1 for kind in job.contents.raw_kinds):
        raise DataError(
            f"{job.data.name} has float records of several channels, which the readers of a "
            f"{job.out.suffix} file cannot open as images; export to a plain folder, or "
            "without targets to a .npz file"
        )


def as_npy(array: Array) -> bytes:
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


class Targets:
    """These are the targets of a pair. Either `files` or `vectors` gives one for each record."""

    def __init__(self, pair: Export) -> None:
        data = pair.data.served_targets()
        assert data is not None
        self.job = job = replace(
            pair, data=data, contents=Contents(data.records), progress=lambda *_: None
        )
        self.files = ImageFiles(job, are_targets=True) if pair.data.kind.is_picture else None
        shapes = list(job.contents.shapes)
        if self.files is None and len(shapes) > 1:
            listed = some_of(list(map(shape_text, shapes)), 3)
            raise DataError(f"{data.name} has vectors of {listed}; give all one length")
        self.width = math.prod(shapes[0])
        self.exported = TargetMetadata(
            replace(data.schema, channel_order=data.channel_order),
            "float32" if "float32" in job.contents.storage else "uint8",
            bool(pair.class_names),
            data.records.is_encoded,
        )

    def vectors(self) -> Iterator[Array]:
        data = self.job.data
        for positions in data.records.chunks(SCAN_BYTES):
            block = np.asarray(read_images(fetch(data, positions)), self.exported.dtype)
            yield from block.reshape(len(positions), -1)


def targets_of(job: Export) -> Targets | None:
    """Return the targets, unless they only repeat the labels, from which a build makes them."""
    return None if job.data.targets is None or only_repeat_labels(job.data) else Targets(job)


def category_names(job: Export) -> tuple[str, ...]:
    """Return the names of the boxes' classes, from label 1 on."""
    labels = sorted(box_counts(job.data))
    if labels and labels[0] < 1:
        raise DataError(
            f"{job.data.name} has boxes of the class {labels[0]}, which is none; `caffedb verify` "
            f"names such records, and {option('without')} leaves them out"
        )
    names = job.data.schema.names or ("",)
    with located(job.data.name):
        names = with_placeholders(names, [label for label in labels if label >= len(names)])
    return tuple(placeholder(n) if name == UNUSED else name for n, name in enumerate(names))[1:]


def objects_of(job: Export, file: ImageFile) -> tuple[dict[str, int], list[dict[str, Any]]]:
    """Return the size of the image that is written, and its objects."""
    header, datum = read_header(file.content), job.data.records.datum(file.position)
    data = _rotating(job.data, datum.data) if datum.encoded else job.data
    objects = exported(boxes_as_label(data, file.position), (header.height, header.width))
    return {"width": header.width, "height": header.height}, objects
