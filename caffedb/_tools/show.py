"""A labelled grid of records or arrays."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import decoded_boxes
from caffedb._format.arrays import CHANNEL_COUNTS, Array, Shape, as_numbers
from caffedb._image.tile import LINE, Tile, fitted, font
from caffedb._loading.fetch import read_one
from caffedb._loading.order import permutation
from caffedb._schema import CLASS, Target, infer_kind, kind_of_label
from caffedb._schema.classes import Names
from caffedb._schema.merging import doubt_of_kind
from caffedb._store.scan import labels_and_shapes
from caffedb._tools.pictures import (
    PICTURE_FORMATS,
    array_picture,
    check_has_order,
    has_mark,
    save_picture,
)
from caffedb._tools.select import Labels, files_of, selected
from caffedb._util.options import CHANNEL_ORDERS, MAX_SEED, check_choice, check_whole
from caffedb._util.staging import check_file_target, check_spares_inputs
from caffedb._util.wording import counted, shape_text, warn
from caffedb.blob import load_mean
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, mean_file_in, whole_dataset_of

_SMALLEST_TILE, _LARGEST_TILE, _MEAN_TILE = 84, 160, 256
_GAP, _CAPTION = 6, 18
_MOST_TILES = 4096


@dataclass(frozen=True)
class _Item:
    """What a tile shows."""

    image: Array
    targets: Sequence[tuple[Target, Any, Names]]
    """Each with its kind and its names."""
    kind: Target = CLASS
    """Of the image itself, which may be a record of a label database."""
    names: Names = ()

    def drawn(self, tile: Tile) -> Tile:
        self.kind.draw_alone(tile, self.image, self.names)
        for kind, target, names in self.targets:
            kind.draw(tile, target, names)
        return tile


def grid(database: Any, *, limit: int = 40, channel_order: str | None = None) -> Image.Image:
    """Return a picture of the first images, each above its label and class name.

    database: a path, several paths or a Reader. To see other records, pass a slice or a selection
        of a Reader. It may also be a Batch, an NCHW or NHW array or tensor, a list of CHW ones, a
        mean image or a mean file.
    limit: how many images to draw, at most 4096.
    channel_order: "rgb" or "bgr", for arrays and for a database that does not record its order.

    Masks, keypoints and SSD's boxes are drawn over their images, a picture that is a target stands
    beside its image, and vectors are written out as numbers. Images that were built with such
    targets are drawn with them. A database of masks is drawn in the colours of its classes.
    """
    check_whole("limit", limit, least=1, most=_MOST_TILES)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    if isinstance(database, Iterator):
        database = list(database)
    is_listed = isinstance(database, list | tuple | set)
    if not isinstance(database, str | os.PathLike | Reader) and not (
        is_listed and all(isinstance(path, str | os.PathLike) for path in database)
    ):
        return _of_arrays(database, limit, channel_order)
    if file := mean_file_in(database):
        return _enlarged(array_picture(file, load_mean(file), channel_order))
    return _of_dataset(
        whole_dataset_of(database, stored_order=channel_order, makes_pictures=True), limit
    )


def save_picture_of(
    path: Path,
    output: Path,
    *,
    limit: int,
    stored_order: str | None,
    targets: Path | None,
    no_targets: bool,
    overwrite: bool,
    shuffle: bool,
    seed: int,
    start: int,
    label: Labels,
    only: Path | None,
    without: Path | None,
    list_encoding: str | None,
) -> None:
    """Records are selected, then shuffled, and then the first `start` are skipped."""
    if output.suffix.lower() not in PICTURE_FORMATS:
        raise UsageError(f"{output}: a picture's name must end in {', '.join(PICTURE_FORMATS)}")
    check_spares_inputs(output, files_of(path, targets, only, without))
    check_file_target(output, overwrite=overwrite or has_mark(output))
    if mean_file_in(path):
        if targets or shuffle or start or label or only or without:
            raise UsageError(f"{path} is a mean image, which has no records to choose among")
        save_picture(grid(path, channel_order=stored_order), output, is_marked=True)
        return
    data = whole_dataset_of(
        path, targets, no_targets=no_targets, stored_order=stored_order, makes_pictures=True
    )
    data = selected(data, label, only, without, list_encoding)
    if shuffle:
        data = data.subset(permutation(len(data), check_whole("seed", seed, most=MAX_SEED)))
    if 0 < len(data) <= start:
        raise DataError(
            f"{path}: --start {start} is past the end of {counted(len(data), 'record')}"
        )
    limit = check_whole("limit", limit, least=1, most=_MOST_TILES)
    save_picture(_of_dataset(data.subset(slice(start, None)), limit), output, is_marked=True)


def _of_dataset(data: Dataset, limit: int) -> Image.Image:
    if not data:
        raise DataError(f"{data.name}: the database has no records to show")
    if data.targets is None and (doubt := doubt_of_kind(data.part)):
        warn(doubt)
    orders = [half.served_order if _has_pictures(half) else None for half in data.halves]
    positions = np.arange(min(len(data), limit), dtype=np.int64)
    labels, shapes = labels_and_shapes(data.records, positions)
    schema = data.schema
    # A Datum needs a label, so it is 0 where there is none.
    is_bare = data.kind.has_own_database and not labels.any()
    has_labels = schema.names_of_labels or not is_bare

    def item_at(position: int) -> _Item:
        image, label = read_one(data, position)
        targets: list[tuple[Target, Any, Names]]
        targets = [(CLASS, label, schema.names_of_labels or ())] if has_labels else []
        if schema.target.is_annotation:
            targets = _boxes_at(data, position)
        if (own := data.targets) is not None:
            targets.append((own.kind, read_one(own, position)[0], own.schema.names or ()))
        return _Item(image, targets, schema.target, schema.names or ())

    side = _side_for(shapes, has_marks=_has_marks(data.kind))
    return _sheet(
        [item_at(at).drawn(Tile(side, (orders[0], orders[-1]))) for at in positions.tolist()]
    )


def _has_pictures(data: Dataset) -> bool:
    return infer_kind(data.part.form()).is_picture


def _boxes_at(data: Dataset, position: int) -> list[tuple[Target, Any, Names]]:
    try:
        boxes = decoded_boxes(data, position)
    except DataError as error:
        warn(f"{error}; its image is shown without them")
        return []
    return [] if boxes is None else [(data.schema.target, boxes, data.schema.names or ())]


def _of_arrays(given: Any, limit: int, order: str | None) -> Image.Image:
    images, labels = given, None
    if isinstance(given, tuple | list) and len(given) in (2, 3) and _is_batch(*given[:2]):
        images, labels = given[:2]
        labels = labels if isinstance(labels[0], Boxes | dict) else _numbers(labels)
    if not isinstance(images, list | tuple):
        images = _numbers(images)
        if images.ndim == 2 or (images.ndim == 3 and _is_one_image(images.shape)):
            return _enlarged(array_picture("the array", _as_chw(images), order))
    chosen = [_as_chw(_numbers(image)) for image in images[:limit]]
    if not chosen:
        raise DataError("there are no images to show")
    for image in chosen:
        check_has_order("the array", image, order)
    own = [None] * len(chosen) if labels is None else labels
    items = [_item_of_a_batch(*pair) for pair in zip(chosen, own, strict=False)]
    has_marks = any(_has_marks(kind) for kind, _, _ in items[0].targets)
    side = _side_for([image.shape for image in chosen], has_marks=has_marks)
    return _sheet([item.drawn(Tile(side, (order, order))) for item in items])


def _item_of_a_batch(image: Array, label: Any) -> _Item:
    if isinstance(label, dict):  # As torchvision's detectors take boxes, in pixels.
        corners = _numbers(label["boxes"]) / np.array(image.shape[:0:-1] * 2)
        label = Boxes(corners, _numbers(label["labels"]), _numbers(label["difficult"]))
    return _Item(image, [] if label is None else [(kind_of_label(label), label, ())])


def _is_batch(images: Any, labels: Any) -> bool:
    """Two images in a list are no batch."""
    has_rows = isinstance(labels, list) or np.ndim(labels) > 0
    return getattr(images, "ndim", 0) == 4 and has_rows and 0 < len(labels) == len(images)


def _is_one_image(shape: tuple[int, ...]) -> bool:
    return shape[0] in (1, 3) or (shape[2] == 3 and min(shape[:2]) > 4)


def _numbers(values: Any) -> Array:
    torch: Any = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(values, torch.Tensor)
    array = as_numbers(values.detach().cpu() if is_tensor else values, "what grid shows")
    return np.atleast_1d(array)


def _as_chw(image: Array) -> Array:
    if image.ndim not in (2, 3) or not image.size:
        raise DataError(f"grid shows CHW or HW images, not {shape_text(image.shape)}")
    if image.ndim == 3 and len(image) not in CHANNEL_COUNTS and image.shape[1] > 1:
        return image.transpose(2, 0, 1) if image.shape[2] in CHANNEL_COUNTS else image
    return image if image.ndim == 3 else image[None]


def _has_marks(kind: Target) -> bool:
    """Lines and dots would hide a small tile."""
    return kind.is_annotation or kind.has_coordinates


def _side_for(shapes: Sequence[Shape], *, has_marks: bool) -> int:
    least = _LARGEST_TILE if has_marks else _SMALLEST_TILE
    sides = (max(shape[1:]) for shape in shapes if math.prod(shape) > max(shape))
    return _tile_size(max(sides, default=least), least, _LARGEST_TILE)


def _sheet(tiles: Sequence[Tile]) -> Image.Image:
    side, width = tiles[0].side, tiles[0].width + _GAP
    columns = min(len(tiles), max(8, math.isqrt(len(tiles))) // (tiles[0].width // side))
    height = side + _CAPTION + LINE * (max(len(tile.caption) for tile in tiles) - 1) + _GAP
    legend = sorted({entry for tile in tiles for entry in tile.legend})
    bottom = -(-len(tiles) // columns) * height + _GAP
    legend_height = -(-len(legend) // columns) * _CAPTION
    sheet = Image.new("RGB", (columns * width + _GAP, bottom + legend_height), "white")
    pen = ImageDraw.Draw(sheet)
    for number, tile in enumerate(tiles):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        if picture := tile.picture:
            sheet.paste(
                picture,
                (left + (tile.width - picture.width) // 2, top + (side - picture.height) // 2),
            )
        tile.write(pen, tile.caption, left, top + side + 2)
    for number, (_, text, colour) in enumerate(legend):
        left, top = _GAP + number % columns * width, bottom + number // columns * _CAPTION
        pen.rectangle((left, top + 2, left + 11, top + 13), colour, "gray")
        pen.text((left + 16, top), text, "black", font(12))
    return sheet


def _enlarged(picture: Image.Image) -> Image.Image:
    return fitted(picture, _tile_size(max(picture.size), _MEAN_TILE, 4 * _MEAN_TILE))


def _tile_size(side: int, least: int, most: int) -> int:
    """A whole multiple of a small picture's side, so that its pixels stay square."""
    return min(side * -(-least // side), most)
