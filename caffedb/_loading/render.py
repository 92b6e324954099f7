"""The one loop from stored images to their places in a batch.

Python that runs for each image holds the GIL, and so caps every core. So the geometry is planned
for the whole batch, an image by itself is only decoded and moved, and all else is done for runs of
images that are small enough to stay in the processor's cache.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image import layout
from caffedb._image.jpeg import reductions_within
from caffedb._image.move import Mover, Plan, move_together
from caffedb._image.resample import block_sides
from caffedb._loading.augment import augmented
from caffedb._loading.canvas import Canvas
from caffedb._loading.plan import plan
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._util.wording import placed
from caffedb.errors import DataError

_RUN_VALUES = 1 << 21


class Stock(Protocol):
    """Images to be rendered. `Fetched` explains the methods."""

    @property
    def are_small(self) -> bool: ...
    def __len__(self) -> int: ...
    def sizes(self) -> tuple[Indices, Array | None]: ...
    def block(self, rows: range, order: str | None) -> Array | None: ...
    def images(
        self, rows: range, order: str | None, reductions: Sequence[int]
    ) -> Iterator[Array | None]: ...
    def place(self, row: int) -> str: ...
    def check(self, rows: range) -> None: ...


class Rendering:
    """The images of one batch, on their way. Threads may fill different rows at the same time."""

    def __init__(
        self, stock: Stock, recipe: Recipe, draws: Array, allocate: layout.Allocator | None
    ) -> None:
        self._stock, self._recipe, self._draws = stock, recipe, draws
        self.canvas = Canvas(len(stock), allocate, recipe.channels_last)
        geometry = recipe.geometry
        # Large records are copied one by one if that can be into memory that was used before.
        is_bare_copy = recipe is AS_STORED and allocate is None
        self._goes_together = is_bare_copy or (stock.are_small and not geometry.scales)
        self.plan: Plan | None = None
        """A row of it is certain once that row is filled."""
        self._mover: Mover | None = None
        self._reductions: list[int] = []
        self._expected: list[Shape] = []
        """The height and width with which the mover takes each image to arrive."""
        if geometry.moves_pixels:
            frames, can_reduce = stock.sizes()
            self.plan = plan(geometry, frames, draws)
            if not self._goes_together:
                self._prepare(self.plan, can_reduce)

    def _prepare(self, planned: Plan, can_reduce: Array | None) -> None:
        """A JPEG that is to shrink a lot is decoded at a reduced scale."""
        reductions, expected = None, planned.frames
        if planned.scales and can_reduce is not None:
            most = reductions_within(block_sides(planned.boxes[:, 2:], planned.sizes))
            reductions = np.where(can_reduce, most, 1)
            self._reductions, expected = reductions.tolist(), -(-expected // reductions[:, None])
        self._mover = Mover(planned, reductions)
        # No image is expected where the crop does not fit, so that it gets a second look.
        self._expected = list(zip(*(expected.T * planned.fits).tolist(), strict=True))

    def fill(self, rows: range) -> None:
        stock, order = self._stock, self._recipe.channel_order
        stock.check(rows)
        if self._goes_together and (block := stock.block(rows, order)) is not None:
            self._fill_together(rows, block)
        else:
            for first, images in self._runs(rows):
                self._fill_run(range(first, first + len(images)), images)
                images.clear()  # Before the next are decoded.
        stock.check(rows)

    def _fill_together(self, rows: range, block: Array) -> None:
        """Small raw images of one shape need no Python of their own."""
        recipe, planned = self._recipe, self.plan and self.plan[rows.start : rows.stop]
        channels = self._channels(rows[0], block.shape[1:], block.dtype)
        if recipe.normaliser:
            recipe.normaliser.check_units([block])
        if planned:
            self._check_fit(rows, planned, block.shape[1])
            block = move_together(block, planned)
        is_ready = recipe.keeps_values and channels == block.shape[1] and not recipe.channels_last
        if is_ready and len(rows) == len(self._stock):
            self.canvas.adopt(block)
            return
        out = self.canvas.place(rows, (channels, *block.shape[2:]), recipe.dtype or block.dtype)
        self._finish(rows, out, block, planned)

    def _runs(self, rows: range) -> Iterator[tuple[int, list[Array]]]:
        """The HWC images that follow each other and are alike, each run with its first row."""
        geometry = self._recipe.geometry
        has_one_size = geometry.scales and geometry.size is not None
        moved = geometry.size[0] * geometry.size[1] * 3 if geometry.size else 0
        images = self._stock.images(rows, self._recipe.channel_order, self._reductions)
        run: list[Array] = []
        kind: object = None
        first = room = 0
        for row, image in zip(rows, images, strict=True):
            if image is None:
                kind = None
                continue
            shape = image.shape
            own = shape[2] if has_one_size else shape, image.dtype, image.strides[1:]
            if own != kind or not run:
                if run:
                    yield first, run
                first, run, kind, room = row, [], own, _RUN_VALUES
            run.append(image)
            if (room := room - image.size - (moved or image.size)) <= 0:
                yield first, run
                run = []
        if run:
            yield first, run

    def _fill_run(self, rows: range, images: list[Array]) -> None:
        recipe, own = self._recipe, slice(rows.start, rows.stop)
        first = images[0].transpose(2, 0, 1)
        channels, size = self._channels(rows[0], first.shape, first.dtype), first.shape[1:]
        mover, planned = self._mover, self.plan and self.plan[own]
        if planned:
            found = [image.shape[:2] for image in images]
            if mover is None or found != self._expected[own]:
                mover = self._plan_again(rows, planned, found, len(first))
                own = slice(0, len(rows))
            size = tuple(planned.sizes[0].tolist())
        out = self.canvas.place(rows, (channels, *size), recipe.dtype or first.dtype)
        pixels = self._room_for(first, out)
        if mover:
            mover.move(own, images, pixels.transpose(0, 2, 3, 1))
        else:
            for place, image in zip(pixels, images, strict=True):
                layout.copy_into(place, image.transpose(2, 0, 1))
        if recipe.normaliser:
            recipe.normaliser.check_units(images)
        self._finish(rows, out, pixels, planned)

    def _room_for(self, image: Array, out: Array) -> Array:
        """Where a run of such CHW images is moved to: its place in the batch, if it can be."""
        recipe = self._recipe
        # OpenCV scales an image in the type and the layout that it has.
        interleaved = recipe.geometry.scales and layout.is_interleaved(image)
        if recipe.geometry.scales:
            suits = (image.dtype, interleaved) == (out.dtype, recipe.channels_last)
        else:
            suits = out.dtype != np.float16
        if suits and len(image) == out.shape[1] and not recipe.augment:
            return out
        room = layout.empty((len(out), len(image), *out.shape[2:]), image.dtype, interleaved)
        # Taking the planes apart puts reversed channels in order at no cost.
        is_taken_apart = interleaved and not (recipe.channels_last or recipe.augment)
        return room[:, ::-1] if is_taken_apart and image.strides[0] < 0 else room

    def _plan_again(self, rows: range, planned: Plan, found: list[Shape], channels: int) -> Mover:
        """For images whose sizes only decoding has told. It corrects `planned`."""
        own, frames = slice(rows.start, rows.stop), np.array(found)
        reductions = np.array(self._reductions[own] or [1] * len(rows))
        are_reduced = (frames == -(-planned.frames // reductions[:, None])).all(axis=1)
        frames[are_reduced] = planned.frames[are_reduced]
        planned[:] = plan(self._recipe.geometry, frames, self._draws[own])
        self._check_fit(rows, planned, channels)
        return Mover(planned, np.where(are_reduced, reductions, 1))

    def _finish(self, rows: range, out: Array, pixels: Array, planned: Plan | None) -> None:
        """All that follows the geometry."""
        recipe, place = self._recipe, self._stock.place
        if recipe.augment is not None:
            draws, channels = self._draws[rows.start : rows.stop], out.shape[1]
            pixels = augmented(recipe.augment, pixels, channels, draws, lambda n: place(rows[n]))
        if recipe.geometry.scales and layout.is_interleaved(pixels) and not recipe.channels_last:
            planes = np.empty(pixels.shape, pixels.dtype) if recipe.normaliser else out
            layout.split_into(planes, pixels)
            pixels = planes
        if recipe.normaliser is not None:
            recipe.normaliser.write(out, pixels, planned)
        elif pixels is not out:
            layout.copy_into(out, pixels)

    def _channels(self, row: int, shape: Shape, dtype: np.dtype[Any]) -> int:
        try:
            return self._recipe.channels_for(shape, dtype)
        except DataError as error:
            raise placed(self._stock.place(row), error) from None

    def _check_fit(self, rows: range, planned: Plan, channels: int) -> None:
        if not planned.fits[number := int(planned.fits.argmin())]:
            cause = self._recipe.geometry.misfit((channels, *planned.frames[number].tolist()))
            raise DataError(f"{self._stock.place(rows[number])}: {cause}")
