"""Records as image files, for the formats that hold those."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices
from caffedb._image import tiff
from caffedb._image.codec import check_whole_file, decode_record, encode, red_for_blue
from caffedb._image.header import format_of, orientation_of, read_header
from caffedb._loading.fetch import read_one
from caffedb._tools.export.job import Export
from caffedb._util.threads import ordered_map, usable_cores
from caffedb._util.wording import located, warn
from caffedb.errors import DataError

_SUFFIXES = {"JPEG": "jpg", "TIFF": "tif", "JPEG 2000": "jp2"}
_FORCED_CHANNELS = {"color": 3, "gray": 1}
_CHUNK_BYTES = 1 << 20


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
        """The position makes it unique. Of the key, only letters and digits go into it."""
        text = re.sub(r"\.\w{1,4}\Z", "", self.name_in_key.decode(errors="replace"))
        words = re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")[-80:]
        return f"{self.position:08d}{words and '_'}{words}"

    @property
    def name(self) -> str:
        return f"{self.stem}.{self.suffix}"


class ImageFiles:
    """Each record in its true colours: an encoded one as it is, bytes as PNG and floats as TIFF.

    `suffixes` are those that an encoded record may keep, if not all are. Where the records
    `are_targets`, those with other channels than an image file has are .npy files.
    """

    def __init__(
        self, job: Export, suffixes: Collection[str] | None = None, *, are_targets: bool = False
    ) -> None:
        data, contents = job.data, job.contents
        self._job, self._suffixes = job, suffixes
        self._kinds = {storage.split()[0] for storage in contents.storage}
        self._channels = {kind.shape[0] for kind in contents.raw_kinds}
        self.has_arrays = not self._channels <= {1, 3}
        if self.has_arrays and not are_targets:
            raise DataError(
                f"{data.name}: image files need 1 or 3 channels; export it alone to a .npz file"
            )
        if data.decode == "native":
            self._channels = {shape[0] for shape in contents.shapes}
        elif "encoded" in self._kinds:
            self._channels.add(_FORCED_CHANNELS[data.decode])
        if not self.has_arrays and (len(self._kinds) > 1 or self._channels not in ({1}, {3})):
            warn(
                f"{data.name} mixes kinds of record or has alpha, which building again will not "
                "keep"
            )
        self._order, self._needed = data.served_order, set[str]()
        is_stored_as_rgb = (self._order == "rgb") != data.flips()
        self._may_differ_from_files = data.decode != "native" or is_stored_as_rgb

    @property
    def build_options(self) -> list[str]:
        """Those with which `build images` makes the same records of these files, once written."""
        options = ["--gray"] if self._channels == {1} else []
        options += " ".join(sorted(self._needed)).split()
        data = self._job.data
        if not (data.schema.is_labelled or data.targets):
            options.append("--no-labels")
        if self._kinds == {"encoded"}:
            return [*options, "--encode", "keep"]
        if "float32" in self._kinds:
            options.append("--float")
        if self._order == "rgb" and 3 in self._channels:
            options += ["--channel-order", "rgb"]
        return options

    def __iter__(self) -> Iterator[ImageFile]:
        data = self._job.data
        # Small images take their time in Python, where threads only wait for one another.
        threads = 0 if data.records.has_small_records else usable_cores()
        with closing(
            ordered_map(self._files, data.records.chunks(_CHUNK_BYTES), threads)
        ) as chunks:
            for files in chunks:
                yield from files
                self._job.progress(files[-1].position + 1, len(data))

    def _files(self, positions: Indices) -> list[ImageFile]:
        return list(map(self._file, positions.tolist(), self._job.data.records.names(positions)))

    def _file(self, position: int, name: bytes) -> ImageFile:
        data = self._job.data
        key, datum = data.records.key(position), data.records.datum(position)
        if self.has_arrays:
            return ImageFile(
                position, key, name, datum.label, as_npy(read_one(data, position)[0]), "npy"
            )
        if datum.encoded:
            with located(data.records.place(position)):
                check_whole_file(datum.data)
            kind = format_of(datum.data) or "bin"
            suffix = _SUFFIXES.get(kind, kind.lower())
            is_allowed = self._suffixes is None or suffix in self._suffixes
            if self._job.has_boxes and orientation_of(datum.data) != 1:
                data, is_allowed = set_upright(data, datum.data), False
            if is_allowed and self._is_served_as_it_is(position, datum.data):
                self._needed.update(self._options_for(datum.data))
                return ImageFile(position, key, name, datum.label, datum.data, suffix)
        return ImageFile(
            position, key, name, datum.label, *_without_loss(self._as_bgr(data, position))
        )

    def _options_for(self, file: bytes) -> Iterator[str]:
        """Without which a build may refuse it. They give the pixels that Caffe reads."""
        header = read_header(file)
        if header.has_alpha:
            yield "--alpha drop"
        if header.bits == 16 and "float32" not in self._kinds:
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


def set_upright(data: Dataset, file: bytes) -> Dataset:
    """Readers of boxes disagree on whether an EXIF rotation counts, so none is left to them."""
    if data.decode != "native" or orientation_of(file) == 1:
        return data
    return replace(data, decode="gray" if len(decode_record(file, "native")) == 1 else "color")


def refuse_colour_floats(job: Export) -> None:
    """For the formats whose readers open images with Pillow, which has floats only in gray."""
    if any(kind.is_float and kind.shape[0] > 1 for kind in job.contents.raw_kinds):
        raise DataError(
            f"{job.data.name} has float records of several channels, which the readers of a "
            f"{job.out.suffix} file cannot open as images; export to a plain folder, or "
            "without targets to a .npz file"
        )


def as_npy(array: Array) -> bytes:
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def _without_loss(bgr: Array) -> tuple[bytes, str]:
    if bgr.dtype != np.uint8:
        return encode(np.dstack(list(bgr)), ".tif"), "tif"
    pixels = bgr[0] if len(bgr) == 1 else np.dstack(list(red_for_blue(bgr)))
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", compress_level=1)
    return stream.getvalue(), "png"
