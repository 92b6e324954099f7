"""One batch of records: their images, and their labels or targets."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import exif_turn
from caffedb._format.arrays import Array, Indices
from caffedb._image.layout import Allocator
from caffedb._image.move import Plan
from caffedb._loading.canvas import Images
from caffedb._loading.fetch import Fetched, fetch
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._loading.render import Rendering
from caffedb._schema.boxes import clipped, moved
from caffedb._util.pickling import public
from caffedb._util.wording import placed
from caffedb.datum import Boxes
from caffedb.errors import DataError

_NO_DRAWS = np.empty((0, 0))


@public
class Batch(NamedTuple):
    """The images and labels of several records. It is a named tuple."""

    images: Array
    """The NCHW images. They are uint8 or float32 as stored, or of a transform's `dtype`."""
    labels: Any
    """The int64 labels, or the targets if the Reader has them: (N, K), (N, H, W) or NCHW. With
    `boxes=True`, it is a list of `Boxes`."""


def read_batch(data: Dataset, positions: Indices) -> Batch:
    return _filled(data, positions, AS_STORED, _NO_DRAWS, np.empty).batch()


def read_each(
    data: Dataset, positions: Indices, recipe: Recipe = AS_STORED, draws: Array = _NO_DRAWS
) -> tuple[Images, Sequence[Any]]:
    """For callers that take records one by one, so that their shapes may differ.

    A label is an int, or else a target.
    """
    return _filled(data, positions, recipe, draws, None).each()


def images_of(records: Fetched) -> Images:
    records.find_files()
    rendering = Rendering(records, AS_STORED, _NO_DRAWS, None)
    rendering.fill(rows := range(len(records)))
    return rendering.canvas.take(rows)


def check_is_upright(data: Dataset, positions: Indices) -> None:
    """A decode to colour or gray turns an image by its EXIF rotation, but not its target."""
    for position in positions.tolist() if data.decode != "native" and data.kind.is_picture else ():
        if exif_turn(data, position) != 1:
            raise DataError(
                f'{data.records.place(position)}: decode="{data.decode}" would turn this image by '
                "its EXIF rotation, but not its target; turn both with `caffedb copy --encode raw`"
            )


def _filled(
    data: Dataset, positions: Indices, recipe: Recipe, draws: Array, allocate: Allocator | None
) -> "Filling":
    served = data.served_targets(recipe.channel_order)
    targets = fetch(served, positions) if served else None
    filling = Filling(fetch(data, positions), targets, recipe, draws, allocate)
    filling.fill(range(len(positions)))
    return filling


class Filling:
    """A batch on its way. Threads may fill different rows at the same time."""

    def __init__(
        self,
        records: Fetched,
        targets: Fetched | None,
        recipe: Recipe,
        draws: Array,
        allocate: Allocator | None,
        *,
        skip_bad: bool = False,
    ) -> None:
        self._records = records
        records.find_files()
        self._images = Rendering(records, recipe, draws, allocate)
        self.faults: dict[int, DataError] = {}
        """Of the rows that are left out."""
        records.faults = self.faults if skip_bad else None
        self._boxes: dict[int, Boxes] = {}
        self._clips = recipe.dtype is not None  # As every Transform does.
        self._targets = None
        if targets is not None:
            check_is_upright(records.data, records.positions)
            targets.faults = records.faults
            self._kind, self._place_of_target = targets.data.kind, targets.place
            plan = self._images.plan
            stock = targets if plan is None else _Moved(targets, plan)
            self._targets = Rendering(stock, AS_STORED, _NO_DRAWS, allocate)

    def fill(self, rows: range) -> None:
        self._images.fill(rows)
        if self._targets is not None:
            self._targets.fill(rows)
        for row in rows if self._records.data.gives_boxes else ():
            if (own := self._records.boxes(row)) is not None:
                plan = self._images.plan
                own = clipped(own) if self._clips else own
                self._boxes[row] = own if plan is None else moved(own, plan, row)

    @property
    def positions(self) -> Indices:
        """Of the records that are not left out."""
        return np.delete(self._records.positions, list(self.faults))

    def batch(self) -> Batch:
        rows: Sequence[int] = range(len(self._records))
        labels: Any = self._records.labels
        if self.faults:
            rows = [row for row in rows if row not in self.faults]
            labels = labels[rows]
        if not rows:
            raise DataError(
                f"skip_bad would leave a batch empty, as it has no good record: {self.faults[0]}; "
                "give a larger batch_size and drop_last=True, or leave the damaged records out of "
                "the Reader, as db[positions] does"
            )
        images = self._images.canvas.take_stacked(rows, self._records.place)
        if self._targets is not None:
            targets = self._targets.canvas.take_stacked(rows, self._place_of_target)
            labels = self._kind.served(targets)
        return Batch(images, [self._boxes[row] for row in rows] if self._boxes else labels)

    def each(self) -> tuple[Images, Sequence[Any]]:
        rows = range(len(self._records))
        images = self._images.canvas.take(rows)
        if self._boxes:
            return images, [self._boxes[row] for row in rows]
        if self._targets is None:
            return images, self._records.labels.tolist()
        return images, [self._kind.served(own[None])[0] for own in self._targets.canvas.take(rows)]


class _Moved:
    """Targets, each after what was done to its image."""

    def __init__(self, targets: Fetched, plan: Plan) -> None:
        self._targets, self._plan = targets, plan
        self._kind = targets.data.kind
        self.are_small, self.sizes = targets.are_small, targets.sizes
        self.place, self.check = targets.place, targets.check

    def __len__(self) -> int:
        return len(self._targets)

    def block(self, rows: range, order: str | None) -> Array | None:
        return self._targets.block(rows, order) if not self._kind.is_picture else None

    def images(
        self, rows: range, order: str | None, reductions: Sequence[int]
    ) -> Iterator[Array | None]:
        for row, target in zip(rows, self._targets.images(rows), strict=True):
            if target is not None:
                try:
                    moved = self._kind.moved(target.transpose(2, 0, 1), self._plan[row : row + 1])
                except DataError as error:
                    raise placed(self.place(row), error) from None
                target = moved.transpose(1, 2, 0)
            yield target
