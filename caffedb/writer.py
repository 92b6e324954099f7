"""Write a database record by record."""

import math
import os
import threading
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from numpy.typing import ArrayLike

from caffedb._format.arrays import Array, as_chw, as_label, as_labels, as_nchw, check_pixels
from caffedb._format.encode import NOT_ENCODED, annotated_value, encode_block, encoded_value
from caffedb._image.codec import check_encoded, decode_record
from caffedb._image.header import shape_from_start
from caffedb._schema import BOXES, Schema
from caffedb._schema.boxes import (
    LARGEST_FRACTION,
    NO_CLASS,
    SSD_LABEL,
    annotation,
    describe_invalid,
)
from caffedb._store.directory import check_database_target
from caffedb._store.keys import KEY_DIGITS, MAX_KEY_BYTES, numbered_keys
from caffedb._store.sink import Sink
from caffedb._util.checks import (
    CHANNEL_ORDERS,
    LAYOUTS,
    check_choice,
    check_class_names,
    check_key,
)
from caffedb._util.files import StrPath
from caffedb._util.staging import Stage, publish
from caffedb._util.wording import counted, located, quoted, warn
from caffedb.datum import Boxes
from caffedb.errors import DataError, Error, UsageError

__all__ = ["Writer"]

_VALUES_AT_ONCE = 1 << 17


class Writer:
    """A Writer makes a new LMDB database, which appears whole when the Writer closes.

    path: the folder of the new database.
    overwrite: replace a database that is already there.
    class_names: the name of each label, from label 0 on.
    channel_order: "rgb" or "bgr", to record which order your colour images have. No image is
        converted.
    layout: "chw" or "hwc", which says where your arrays have their channels. Without it they are
        CHW, and one that could be HWC, such as 32x32x3, is refused.

    Use it in a `with` block. If the block raises an exception, nothing appears, and what was at
    `path` is untouched. A call that is refused for its arguments adds nothing, and you can go on
    writing. Records without a key are numbered with eight digits. If a Writer is never closed, its
    database stays in a hidden folder beside `path`, which a warning names.

    Threads may share a Writer, and their calls take turns. A forked child may not use it.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        overwrite: bool = False,
        class_names: Iterable[str] | None = None,
        channel_order: str | None = None,
        layout: str | None = None,
    ) -> None:
        check_choice("layout", layout, LAYOUTS)
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        self._schema = Schema(None, check_class_names(class_names), None, channel_order)
        self._path, self._overwrite, self._layout = Path(path), overwrite, layout
        self._warnings: set[str] = set()
        self._colours_are_encoded: bool | None = None
        self._process, self._lock = os.getpid(), threading.RLock()
        self._stage = Stage(self._path)
        try:
            check_database_target(self._path, overwrite=overwrite)
            self._stage.check_folder_can_move()
            self._stage.clear()
            self._sink = Sink(self._stage.new, self._path)
        except BaseException:
            self._stage.release()
            raise
        self._unfinished = self._finalizer()

    def write(
        self,
        image: ArrayLike,
        label: int = 0,
        *,
        key: str | bytes | None = None,
        boxes: Boxes | None = None,
    ) -> None:
        """Add one image.

        image: an HW array, or one with channels in the Writer's `layout`. uint8 is stored as bytes,
            and any other numbers as float32, so float64 is rounded. NaN, infinity and integers that
            float32 cannot hold exactly are refused.
        label: an integer that fits in int32.
        key: a key of 1 to 511 bytes that no other record has. By default it is the record's number.
        boxes: store the image with these in the place of a label, as SSD does. Their classes count
            from 1, since 0 is the background. Give them for all records, or for none.
        """
        with located(self._next_record(key)):
            images = as_chw(image, self._layout, expects_chw=True)[None]
            labels = [self._checked_label(label, boxes)]
            self._check_images(images)
        value = encode_block(images, labels)[0]
        if boxes is not None:
            value = annotated_value(value + NOT_ENCODED, None, annotation(boxes))
        self._add_one(key, value, has_boxes=boxes is not None)

    def write_batch(
        self,
        images: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        keys: Iterable[str | bytes] | None = None,
    ) -> None:
        """Add several images of one shape.

        images: an array of images as `write` takes them, such as NCHW or NHW. A memory-mapped array
            is read a piece at a time.
        labels: an integer for each image. By default they are all 0.
        keys: a key for each image, in the same order. By default the records are numbered.
        """
        if isinstance(keys, str | bytes | bytearray | set | frozenset):
            raise UsageError(
                f"{self._path}: keys must be a list with a key for each image, in their order, "
                f"not a {type(keys).__name__} object"
            )
        with located(f"{self._path}, batch from record {self._sink.count}"):
            batch = as_nchw(images, self._layout, expects_chw=True)
            numbers = [0] * len(batch) if labels is None else as_labels(labels, len(batch)).tolist()
            step = max(1, _VALUES_AT_ONCE // math.prod(batch.shape[1:]))
            pieces = [slice(first, first + step) for first in range(0, len(batch), step)]
            for piece in pieces:
                self._check_images(batch[piece], range(len(batch))[piece])
        with self._locked():
            new_keys = self._new_keys(keys, len(batch))
            self._check_kind(has_boxes=False)
            for piece in pieces:
                self._add(new_keys[piece], encode_block(batch[piece], numbers[piece]))

    def write_encoded(
        self,
        data: bytes,
        label: int = 0,
        *,
        key: str | bytes | None = None,
        boxes: Boxes | None = None,
    ) -> None:
        """Add an image file as it is. Caffe and `Reader` decode it to BGR.

        data: the bytes of the file, such as a JPEG or a PNG. GIF, JPEG 2000 and AVIF are refused.
            WebP, BigTIFF and files of more than 8 bits get a warning, as Caffe may abort on them.
        label, key, boxes: the same as in `write`.
        """
        if self._schema.channel_order == "rgb":
            raise UsageError(f'{self._path}: encoded records decode to BGR, so it cannot be "rgb"')
        with located(self._next_record(key)):
            content = bytes(memoryview(data))
            check_encoded(content)
            self._check_colours(are_encoded=True)
            value = encoded_value(content, self._checked_label(label, boxes))
            if boxes is not None:
                shape = shape_from_start(content) or decode_record(content, "native").shape
                value = annotated_value(value, shape, annotation(boxes))
        self._add_one(key, value, has_boxes=boxes is not None)

    def close(self) -> None:
        """Flush the database to disk and move it into place. Closing again does nothing.

        If no record was written, it raises `DataError` and makes no database.
        """
        with self._locked():
            if self._stage.is_published:
                return
            self._check_open()
            try:
                if not self._sink.count:
                    raise DataError(f"{self._path}: no records were written, so it was not made")
                self._sink.finish(self._schema)
                place, overwrite = self._stage.place, self._overwrite
                publish([self._stage], lambda: check_database_target(place, overwrite=overwrite))
            finally:
                self._release()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        if os.getpid() != self._process:
            return  # A forked child must leave its parent's work alone.
        if kind is None:
            self.close()
        else:
            with self._locked():
                self._release()

    def _finalizer(self) -> "weakref.finalize[..., Writer]":
        return weakref.finalize(
            self, _abandon, self._stage, self._sink, self._schema, self._process
        )

    def _locked(self) -> AbstractContextManager[object]:
        if os.getpid() != self._process:
            raise UsageError(
                f"{self._path}: this Writer belongs to the process that made it; "
                "send the images to that process, or write a database in each"
            )
        return self._lock

    def _next_record(self, key: str | bytes | None) -> str:
        which = f"record {self._sink.count}" if key is None else f"key {quoted(check_key(key))}"
        return f"{self._path}, {which}"

    def _check_colours(self, *, are_encoded: bool) -> None:
        """Refuse colour arrays beside image files, which decode to BGR, unless they are BGR too."""
        if self._colours_are_encoded is (not are_encoded) and not self._schema.channel_order:
            raise UsageError(
                'colour arrays beside image files must be BGR; say so with channel_order="bgr"'
            )
        self._colours_are_encoded = are_encoded

    def _check_images(self, images: Array, numbers: range | None = None) -> None:
        warning = check_pixels(images, numbers)
        if images.shape[1] == 3:
            self._check_colours(are_encoded=False)
        if warning and warning not in self._warnings:
            warn(f"{self._next_record(None)}: {warning}")
            self._warnings.add(warning)

    def _new_keys(self, stated: Iterable[str | bytes] | None, count: int) -> list[bytes]:
        self._check_open()
        if stated is None:
            if self._sink.count + count > 10**KEY_DIGITS:
                raise DataError(f"{self._path}: eight digits are used up; pass longer keys")
            keys = numbered_keys(range(self._sink.count, self._sink.count + count), KEY_DIGITS)
            if not keys or keys[0] > self._sink.last_key:
                return keys
        else:
            keys = [check_key(key) for key in stated]
        if len(keys) != count:
            raise DataError(f"{self._path}: {count:,} images came with {len(keys):,} keys")
        seen: set[bytes] = set()
        for key in keys:
            if not 1 <= len(key) <= MAX_KEY_BYTES:
                raise DataError(
                    f"{self._path}: the key {quoted(key[:40])} has {len(key)} bytes, "
                    f"but LMDB takes 1 to {MAX_KEY_BYTES}"
                )
            if key in seen or key in self._sink:
                raise DataError(
                    f"{self._path}: the key {quoted(key)} is repeated; each record needs its own"
                )
            seen.add(key)
        return keys

    def _checked_label(self, label: int, boxes: Boxes | None) -> int:
        if boxes is None:
            return as_label(label)
        if not isinstance(boxes, Boxes):
            raise TypeError(f"boxes must be a caffedb.Boxes, not {type(boxes).__name__}")
        if as_label(label) not in (0, SSD_LABEL):
            raise UsageError("a record with boxes has no label of its own; leave that out")
        if fault := describe_invalid(boxes):
            raise DataError(fault)
        if len(boxes) and boxes.corners.max() > LARGEST_FRACTION:
            raise DataError("the corners must be fractions; divide them by the width and height")
        names = self._schema.names
        if names and not NO_CLASS.fullmatch(names[0]):
            raise UsageError(
                f"{self._path}: {quoted(names[0])} names label 0, which is the background; start "
                'class_names with "background", and count the classes of the boxes from 1'
            )
        most = len(names) - 1 if names else 2**31 - 1
        if wrong := [number for number in boxes.labels.tolist() if not 1 <= number <= most]:
            raise DataError(
                f"a box has the class {wrong[0]}, which is not from 1 to {most:,}; label 0 is the "
                "background, also in class_names"
            )
        return SSD_LABEL

    def _check_kind(self, *, has_boxes: bool) -> None:
        if self._sink.count and has_boxes != self._schema.target.is_annotation:
            raise UsageError(
                f"{self._next_record(None)}: give boxes for all records or for none; an image with "
                "no objects has Boxes([], [])"
            )
        if has_boxes and not self._sink.count:
            self._schema = replace(self._schema, kind=BOXES)
            self._unfinished.detach()
            self._unfinished = self._finalizer()

    def _add_one(self, key: str | bytes | None, value: bytes, *, has_boxes: bool) -> None:
        with self._locked():
            keys = self._new_keys(None if key is None else [key], 1)
            self._check_kind(has_boxes=has_boxes)
            self._add(keys, [value])

    def _add(self, keys: list[bytes], values: list[bytes]) -> None:
        ascending = all(low < high for low, high in pairwise([self._sink.last_key, *keys]))
        try:
            self._sink.add(keys, values, ascending=ascending)
        except BaseException:
            self._release()  # Part of a call may be stored, so this must never be published.
            raise

    def _check_open(self) -> None:
        if not self._unfinished.alive:
            state = "is closed" if self._stage.is_published else "has failed, and wrote nothing"
            raise UsageError(f"{self._path}: this Writer {state}")

    def _release(self) -> None:
        if self._unfinished.detach():
            self._sink.close()
            self._stage.release()


def _abandon(stage: Stage, sink: Sink, schema: Schema, owner: int) -> None:
    """Keep the records of an unclosed Writer, but do not publish them, as they may be too few."""
    if os.getpid() != owner:  # A forked child must leave its parent's work alone.
        return
    if sink.owns_current_thread:  # The collector has interrupted a commit, which has to end first.
        threading.Thread(target=_abandon, args=(stage, sink, schema, owner)).start()
        return
    kept = ""
    with suppress(Error), closing(sink):
        if sink.count:
            sink.finish(schema)
            kept = (
                f". Its {counted(sink.count, 'record')} can be read from {stage.new}; move that "
                "folder before anything else is written to this place"
            )
    stage.release(keep=bool(kept))
    warn(f"{stage.target} was not made, because its Writer was never closed; use `with`{kept}")
