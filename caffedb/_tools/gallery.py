"""Decide what the tile of a record shows, for `show` and for `browse` alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import decoded_boxes
from caffedb._format.arrays import Array, Indices
from caffedb._image.display import Display
from caffedb._image.tile import Tile
from caffedb._loading.fetch import read_one
from caffedb._schema import CLASS, Target, infer_kind
from caffedb._schema.classes import Names
from caffedb._store.keys import name_in_key, number_widths, repeats_a_number, running_width
from caffedb._util.wording import option, printable, warn
from caffedb.errors import DataError

_SAMPLED_KEYS = 1024


def missing_order_error(name: object, keyword: str) -> DataError:
    return DataError(
        f"{name} does not record its channel order; say rgb or bgr with {option(keyword)}"
    )


@dataclass(frozen=True)
class Item:
    """An item is an image with all that is drawn on its tile."""

    image: Array
    targets: Sequence[tuple[Target, Any, Names]]
    """The kind, the value and the names of each target."""
    displays: Sequence[Display]
    """How to show the image, and last how to show a target that is a picture."""
    kind: Target = CLASS
    """The kind of the image itself, which may be a record of a label database."""
    names: Names = ()

    def draw(self, side: int) -> Tile:
        tile = Tile(side, self.displays)
        self.kind.draw_alone(tile, self.image, self.names)
        for kind, target, names in self.targets:
            kind.draw(tile, target, names)
        return tile


@dataclass(frozen=True)
class Gallery:
    """A gallery reads a dataset's items one at a time, so that a huge one appears at once."""

    data: Dataset
    order_keyword: str = "stored_order"
    """The option with which the caller can state a channel order."""

    def has_labels(self, labels: Indices) -> bool:
        """Judge from some labels whether they mean anything, since a Datum without one has 0."""
        schema, kind = self.data.schema, self.data.kind
        is_bare = (kind.has_label_database or not schema.is_labelled) and not labels.any()
        return not schema.target.is_annotation and bool(schema.names_of_labels or not is_bare)

    def item(self, position: int, *, has_label: bool) -> Item:
        data, schema = self.data, self.data.schema
        image, label = read_one(data, position)
        targets: list[tuple[Target, Any, Names]]
        targets = [(CLASS, label, schema.names_of_labels or ())] if has_label else []
        if schema.target.is_annotation:
            targets = self._boxes_at(position)
        displays = [self._display(0, len(image))]
        if data.targets is not None:
            target = read_one(data.targets, position)[0]
            targets.append((data.kind, target, data.targets.schema.names or ()))
            displays.append(self._display(1, len(target)))
        return Item(image, targets, displays, schema.target, schema.names or ())

    def check_orders(self) -> None:
        """Raise if the first record has colours whose order is unknown."""
        for number, half in enumerate(self.data.halves):
            if form := half.profile.form():
                self._display(number, form.shape[0])

    def _display(self, half: int, channels: int) -> Display:
        if channels not in (3, 4) or not self._holds_pictures[half]:
            return Display()
        data = self.data.halves[half]
        if not data.schema.channel_order and data.has_colour and not data.has_files:
            raise missing_order_error(data.name, self.order_keyword)
        return Display(data.served_order)

    @cached_property
    def _holds_pictures(self) -> list[bool]:
        return [infer_kind(half.profile.form()).is_picture for half in self.data.halves]

    def names(self, positions: Indices) -> list[str]:
        """Return each record's file name, or else its key."""
        width = self._running_width
        return [
            printable(name_in_key(key, width) or key if key[width : width + 1] == b"_" else key)
            for key in self.data.records.keys(positions)
        ]

    @cached_property
    def _running_width(self) -> int:
        """The width of the keys' running number, from a sample, since reading all keys is slow."""
        records = self.data.records.whole()
        keys = records.keys(np.arange(min(len(records), _SAMPLED_KEYS), dtype=np.int64))
        return running_width(keys[0], number_widths(keys), repeats=repeats_a_number(keys))

    def _boxes_at(self, position: int) -> list[tuple[Target, Any, Names]]:
        try:
            boxes = decoded_boxes(self.data, position)
        except DataError as error:
            warn(f"{error}; its image is shown without them")
            return []
        schema = self.data.schema
        return [] if boxes is None else [(schema.target, boxes, schema.names or ())]
