"""Get the pixels of stored records. Every read goes through here, and then to render.py."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import boxes_as_label
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._format.gather import match_files, parse_ends
from caffedb._format.spans import LARGE_BYTES, Buffer, Spans
from caffedb._image import jpeg, png
from caffedb._image.codec import decode_record, red_for_blue, to_chw
from caffedb._image.jpeg_segments import Frame
from caffedb._image.move import Run
from caffedb._util.wording import placed
from caffedb.datum import Boxes, datum_to_array, parse_datum
from caffedb.errors import DataError

_FEWEST_FOR_FAST_PATH = 12  # Below this, its fixed cost outweighs the compiled message's.
_JOINED_BYTES = 512 << 10  # Copying more would cost more than the calls that it saves.
_LONGEST_SIDE = 1 << 24  # A damaged header may say anything.


class Fetched:
    """These records, of one or more batches, are found but not yet copied or decoded.

    Where a method takes an `order`, the images are gray or in that channel order, with 8 bits and
    no alpha if they are decoded. Without one, they are as the dataset serves them.
    """

    def __init__(self, data: Dataset, positions: Indices) -> None:
        records = data.records
        is_worth_it = len(positions) >= min(_FEWEST_FOR_FAST_PATH, records.records_in(LARGE_BYTES))
        matched = records.match(positions) if is_worth_it else None
        if matched and not matched.is_plain.all():
            matched = None
        self.data, self.positions, self._matched = data, positions, matched
        self.labels = matched.labels if matched else np.empty(len(positions), np.int64)
        """The records' labels. Each is valid only once its image has been read."""
        self.faults: dict[int, DataError] | None = None
        """The errors of damaged records by row, or None if they are to be raised."""
        self._spans = matched.payloads if matched else data.records.spans(positions)
        self._shapes: Sequence[Shape | None] = ()
        self._files = self._spans
        """The image file in each record, which is empty for a raw one."""
        self._frames: Sequence[Frame | None] = ()
        """The frame header of each file that is a JPEG."""

    def find_files(self) -> None:
        """Locate the image files in the records. `sizes` needs that, and `images` gains by it."""
        if self._matched:
            return
        self.check(range(0))
        if len(self) >= 2 * _FEWEST_FOR_FAST_PATH and (encoded := match_files(self._spans)):
            self._shapes, (self._files, self.labels) = [None] * len(self), encoded
        else:
            outlines = [parse_ends(value) or _file_in(value) for value in self._spans.views()]
            self._shapes, _, self.labels[:] = zip(*outlines, strict=True)
            self._files = Spans.apart([b"" if shape else file for shape, file, _ in outlines])
        self._frames = jpeg.frames_of(self._files)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def are_small(self) -> bool:
        return self._matched is not None and self._matched.kind.payload_size < LARGE_BYTES

    def sizes(self) -> tuple[Indices, Array | None]:
        """Return the size that each header states, and which images can be decoded smaller."""
        if self._matched:
            return np.full((len(self), 2), self._matched.kind.shape[1:], np.int64), None
        sizes = [frame[:2] if frame else self._size(row) for row, frame in enumerate(self._frames)]
        flat = np.fromiter(chain.from_iterable(sizes), np.int64).clip(1, _LONGEST_SIDE)
        return flat.reshape(-1, 2), np.fromiter(map(bool, self._frames), bool)

    def _size(self, row: int) -> Shape:
        shape = self._shapes[row]
        return shape[1:] if shape else png.stated_size(self._files.view(row).data) or (1, 1)

    def block(self, rows: range, order: str | None = None) -> Array | None:
        """Return a new NCHW array, if these records are all plain and can be copied together."""
        if self._matched is None:
            return None
        images, is_right = self._matched[rows.start : rows.stop].images()
        if self._matched.kind.is_float and not is_right.all():
            return None
        return np.ascontiguousarray(_in_order(images, self.data, order))

    def runs(
        self, rows: range, order: str | None, reductions: Sequence[int], *, mixes_sizes: bool
    ) -> Iterator[tuple[range, Run]]:
        """Yield the images as a kernel takes them: in runs that are alike, each with its rows."""
        while rows:
            run = self.raw_run(rows, order) or self._jpeg_run(rows, order, reductions, mixes_sizes)
            if run:
                yield rows[: len(run.starts)], run
                rows = rows[len(run.starts) :]
                continue
            # All up to the next JPEG are taken one by one.
            stop = next((row for row in rows[1:] if self._frames and self._frames[row]), rows.stop)
            yield from _join_runs(
                self.images(range(rows.start, stop), order, reductions), mixes_sizes
            )
            rows = range(stop, rows.stop)

    def raw_run(self, rows: range, order: str | None = None) -> Run | None:
        """Return raw records of one shape, which need no Python for each, or else None."""
        if (matched := self._matched) is None or (self.faults and self.faults.keys() & rows):
            return None
        if self.are_small:  # Copying them brings them into the cache sooner than a kernel would.
            return None if (block := self.block(rows, order)) is None else Run.of_block(block)
        spans, (channels, *size) = self._spans[rows.start : rows.stop], matched.kind.shape
        owners = {0} if spans.owners is None else set(spans.owners.tolist())
        if matched.kind.is_float or len(owners) > 1:
            return None
        file, sizes = np.frombuffer(spans.buffers[owners.pop()], np.uint8), [size] * len(rows)
        flips = channels == 3 and self.data.flips(order)
        return Run(file, spans.starts, np.array(sizes, np.int64), channels, flips=flips)

    def _jpeg_run(
        self, rows: range, order: str | None, reductions: Sequence[int], mixes_sizes: bool
    ) -> Run | None:
        if not (self._frames and self._frames[rows.start]):
            return None
        damaged = (row for row in rows if row in self.faults) if self.faults else iter(())
        cut = slice(rows.start, next(damaged, rows.stop))
        files = zip(self._files[cut].views(), self._frames[cut], reductions[cut], strict=True)
        run = jpeg.decode_run(files, self.data.decode, mixes_sizes=mixes_sizes)
        return run._replace(flips=True) if run and self.data.flips(order) else run

    def images(
        self, rows: range, order: str | None = None, reductions: Sequence[int] = ()
    ) -> Iterator[tuple[int, Array]]:
        """Yield each row that is not left out, with its CHW image, which may be any view.

        reductions: for each row of the batch. A JPEG's sides are divided by that, or not at all.
        """
        data, frames = self.data, self._frames
        for row in rows:
            if self.faults and row in self.faults:
                continue
            try:
                if frames and (frame := frames[row]):
                    file = self._files.view(row).data
                    reduction = reductions[row] if reductions else 1
                    image = to_chw(jpeg.decode_reduced(file, frame, data.decode, reduction)[0])
                    image = _in_order(image, data, order)
                elif self._matched and (pixels := self._matched.image(row)) is not None:
                    image = _in_order(pixels, data, order)
                else:
                    value = data.records.value(self.positions.item(row))
                    image, self.labels[row] = _parse(value, data, order)
            except DataError as error:
                self._report(row, placed(self.place(row), error))
            else:
                yield row, image

    def boxes(self, row: int) -> Boxes | None:
        """Return the boxes of a row whose image has been read, or None if it is left out."""
        try:
            if not (self.faults and row in self.faults):
                return boxes_as_label(self.data, self.positions.item(row))
        except DataError as error:
            self._report(row, error)
        return None

    def _report(self, row: int, fault: DataError) -> None:
        self.check(range(row, row + 1))  # A record that was written over is not a damaged one.
        if self.faults is None:
            raise fault from None
        self.faults[row] = fault.with_traceback(None)

    def place(self, row: int, offset: int = 0) -> str:
        return self.data.records.place(self.positions.item(row + offset))

    def check(self, rows: range) -> None:
        """Compare these rows with their checksums. Call it before and after copying from them."""
        records = self.data.records
        if records.are_checked():
            return
        if faults := records.damage(self.positions[rows.start : rows.stop]):
            if self.faults is None:
                raise faults[min(faults)] from None
            self.faults.update((rows[row], faults[row]) for row in sorted(faults))


def _join_runs(
    images: Iterator[tuple[int, Array]], mixes_sizes: bool
) -> Iterator[tuple[range, Run]]:
    """Yield runs of the CHW images that follow each other and are alike."""
    run: list[Array] = []
    run_form: object = None
    stop = size = 0
    for row, image in images:
        form = len(image) if mixes_sizes else image.shape, image.dtype
        if run and (form != run_form or row != stop or size + image.nbytes > _JOINED_BYTES):
            yield range(stop - len(run), stop), Run.of(run)
            run, size = [], 0
        run.append(image)
        run_form, stop, size = form, row + 1, size + image.nbytes
    if run:
        yield range(stop - len(run), stop), Run.of(run)


def fetch_each(data: Dataset, positions: Indices, count: int) -> Iterator[Fetched]:
    """Yield the records at these positions, `count` at a time. The disk works a step ahead."""
    data.records.prefetch(positions[:count])
    for first in range(0, len(positions), count):
        data.records.prefetch(positions[first + count : first + 2 * count])
        yield Fetched(data, positions[first : first + count])


def fetch(data: Dataset, positions: Indices) -> Fetched:
    data.records.prefetch(positions)
    return Fetched(data, positions)


def read_one(data: Dataset, position: int) -> tuple[Array, int]:
    """Return a writable copy of a record's image, and its label."""
    records = data.records
    records.prefetch_one(position)
    records.check_one(position)
    value = records.value(position)
    try:
        image, label = _parse(value, data, None)
        if not (image.flags.c_contiguous and image.flags.writeable):
            image = image.copy()
    except DataError as error:
        raise placed(records.place(position), error) from None
    finally:
        records.check_one(position)
    return image, label


def _file_in(value: memoryview) -> tuple[None, Buffer, int]:
    """Return what `parse_ends` would, for a record that needs the compiled message."""
    with suppress(DataError):  # It is reported in the record's turn.
        if (datum := parse_datum(bytes(value))).encoded:
            return None, datum.data, datum.label
    return None, b"", 0


def _parse(value: memoryview, data: Dataset, order: str | None) -> tuple[Array, int]:
    """Return any record's CHW image, perhaps where it lies in the file, and its label."""
    if fields := parse_ends(value):
        shape, payload, label = fields
        if shape:
            return _in_order(np.ndarray(shape, np.uint8, payload), data, order), label
        file = bytes(payload)
    else:
        datum = parse_datum(bytes(value))
        if not datum.encoded:
            return _in_order(datum_to_array(datum), data, order), datum.label
        file, label = datum.data, datum.label
    image = decode_record(file, data.decode, as_photo=order is not None)
    return red_for_blue(image) if len(image) > 1 and data.flips(order) else image, label


def _in_order(raw: Array, data: Dataset, order: str | None) -> Array:
    """Return a view of raw CHW or NCHW pixels in this channel order."""
    return raw[..., ::-1, :, :] if raw.shape[-3] == 3 and data.flips(order) else raw
