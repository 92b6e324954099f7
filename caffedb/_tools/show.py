"""A labelled grid of records or arrays."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import CHANNEL_COUNTS, Array, Shape, as_numbers
from caffedb._image.display import Display
from caffedb._image.tile import LINE, Tile, drawable, fitted, font, number_text, shortened
from caffedb._loading.order import permutation
from caffedb._schema import Target, kind_of_label
from caffedb._schema.merging import doubt_of_kind
from caffedb._store.scan import labels_and_shapes
from caffedb._tools.gallery import Gallery, Item
from caffedb._tools.pictures import (
    PICTURE_FORMATS,
    check_has_order,
    has_mark,
    save_picture,
)
from caffedb._tools.select import Labels, files_of, selected
from caffedb._util.checks import CHANNEL_ORDERS, MAX_SEED, check_choice, check_whole
from caffedb._util.staging import check_file_target, check_spares_inputs
from caffedb._util.wording import counted, option, printable, shape_text, warn
from caffedb.blob import load_mean
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, mean_file_in, whole_dataset_of

_SMALLEST_TILE, _MARKED_TILE, _MEAN_TILE, _LARGEST_TILE = 84, 160, 256, 1024
_USUAL_WIDTH, _USUAL_AREA = 1700, 1600 * 1000
_GAP, _LEGEND_WIDTH, _LEGEND_LINE, _MOST_CAPTION_LINES = 6, 140, 18, 4
_MOST_TILES, _TILE_LIMITS, _MOST_PIXELS = 4096, (32, 4096), 1 << 27


def grid(
    database: Any,
    *,
    limit: int = 40,
    tile: int | None = None,
    captions: Iterable[object] | None = None,
    channel_order: str | None = None,
) -> Image.Image:
    """Return a picture of the first images, each above its label and its file name or key.

    database: a path, several paths or a Reader. To see other records, pass a slice or a selection
        of a Reader. It may also be a Batch, an NCHW or NHW array or tensor, a list of CHW ones, a
        mean image or a mean file.
    limit: how many images to draw, at most 4096.
    tile: the longer side of each image, from 32 to 4096 pixels. By default, a few large images are
        drawn large, and many are drawn small.
    captions: a text or a number to write under each image, such as a model's prediction.
    channel_order: "rgb" or "bgr", for arrays and for a database that does not record its order.

    Masks, keypoints and SSD's boxes are drawn over their images, a picture that is a target stands
    beside its image, and vectors are written out as numbers. Images that were built with such
    targets are drawn with them. A database of masks is drawn in the colours of its classes.
    """
    check_whole("limit", limit, least=1, most=_MOST_TILES)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    _check_tile(tile)
    if isinstance(database, Iterator):
        database = list(database)
    is_listed = isinstance(database, list | tuple | set)
    if not isinstance(database, str | os.PathLike | Reader) and not (
        is_listed and all(isinstance(path, str | os.PathLike) for path in database)
    ):
        return _of_arrays(database, limit, tile, captions, channel_order)
    if file := mean_file_in(database):
        check_has_order(file, mean := load_mean(file), channel_order)
        return _of_one(mean, tile, captions, channel_order)
    return _of_dataset(
        whole_dataset_of(database, stored_order=channel_order, makes_pictures=True),
        limit,
        tile,
        captions,
    )


def save_picture_of(
    path: Path,
    output: Path,
    *,
    limit: int,
    tile: int | None,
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
        save_picture(grid(path, tile=tile, channel_order=stored_order), output, is_marked=True)
        return
    data = whole_dataset_of(
        path, targets, no_targets=no_targets, stored_order=stored_order, makes_pictures=True
    )
    data = selected(data, label, only, without, list_encoding)
    if shuffle:
        data = data.subset(permutation(len(data), check_whole("seed", seed, most=MAX_SEED)))
    if 0 < len(data) <= start:
        raise DataError(
            f"{path}: {option('start', start)} is past the end of {counted(len(data), 'record')}"
        )
    limit = check_whole("limit", limit, least=1, most=_MOST_TILES)
    picture = _of_dataset(data.subset(slice(start, None)), limit, _check_tile(tile), None)
    save_picture(picture, output, is_marked=True)


def _check_tile(tile: int | None) -> int | None:
    least, most = _TILE_LIMITS
    return None if tile is None else check_whole("tile", tile, least=least, most=most)


def _of_dataset(data: Dataset, limit: int, tile: int | None, captions: Any) -> Image.Image:
    if not data:
        raise DataError(f"{data.name}: the database has no records to show")
    if data.targets is None and (doubt := doubt_of_kind(data.part)):
        warn(doubt)
    gallery, positions = Gallery(data), np.arange(min(len(data), limit), dtype=np.int64)
    labels, shapes = labels_and_shapes(data.records, positions)
    side, has_label = _side_for(shapes, tile, data.kind), gallery.has_labels(labels)
    texts = _texts(captions, len(data), len(positions))
    tiles = [gallery.item(at, has_label=has_label).drawn(side) for at in positions.tolist()]
    names = map(_traceable, gallery.names(positions), data.records.keys(positions))
    return _sheet(tiles, texts, list(names))


def _traceable(name: str, key: bytes) -> str:
    """Where a name cannot be drawn, the running number of its key still leads to the record."""
    number = printable(key).removesuffix(name).rstrip("_")
    return f"{name} {number}".strip() if "?" in drawable(name) else name


def _of_one(image: Array, tile: int | None, captions: Any, order: str | None) -> Image.Image:
    side = tile or _tile_size(max(image.shape), _MEAN_TILE, _LARGEST_TILE)
    if captions is None:
        return fitted(Display(order).picture_of(image), side)
    return _sheet([Item(image, (), [Display(order)]).drawn(side)], _texts(captions, 1, 1))


def _of_arrays(
    given: Any, limit: int, tile: int | None, captions: Any, order: str | None
) -> Image.Image:
    images, labels = given, None
    if isinstance(given, tuple | list) and len(given) in (2, 3) and _is_batch(*given[:2]):
        images, labels = given[:2]
        labels = labels if isinstance(labels[0], Boxes | dict) else _numbers(labels)
    if not isinstance(images, list | tuple):
        images = _numbers(images)
        if images.ndim == 2 or (images.ndim == 3 and _is_one_image(images.shape)):
            check_has_order("the array", _as_chw(images), order, "channel_order")
            return _of_one(_as_chw(images), tile, captions, order)
    chosen = [_as_chw(_numbers(image)) for image in images[:limit]]
    if not chosen:
        raise DataError("there are no images to show")
    for image in chosen:
        check_has_order("the array", image, order, "channel_order")
    own = [None] * len(chosen) if labels is None else labels
    items = [_item_of_a_batch(*pair, order) for pair in zip(chosen, own, strict=False)]
    kinds = (kind for kind, _, _ in items[0].targets)
    side = _side_for([image.shape for image in chosen], tile, *kinds)
    return _sheet([item.drawn(side) for item in items], _texts(captions, len(images), len(items)))


def _item_of_a_batch(image: Array, label: Any, order: str | None) -> Item:
    if isinstance(label, dict):  # As torchvision's detectors take boxes, in pixels.
        corners = _numbers(label["boxes"]) / np.array(image.shape[:0:-1] * 2)
        label = Boxes(corners, _numbers(label["labels"]), _numbers(label["difficult"]))
    targets = [] if label is None else [(kind_of_label(label), label, ())]
    return Item(image, targets, [Display(order)])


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


def _texts(captions: Any, count: int, drawn: int) -> list[str]:
    if captions is None:
        return []
    if isinstance(captions, str | bytes | Mapping) or not isinstance(captions, Iterable):
        raise UsageError("captions is a list, with a text or a number for each image")
    if len(given := list(captions)) not in (count, drawn):
        raise UsageError(
            f"there are {counted(len(given), 'caption')} for {counted(count, 'image')}; give one "
            "for each, in their order"
        )
    plain = (own.tolist() if hasattr(own, "tolist") else own for own in given[:drawn])
    return [number_text(own) if isinstance(own, float) else str(own) for own in plain]


def _side_for(shapes: Sequence[Shape], tile: int | None, *kinds: Target) -> int:
    if tile and len(shapes) * tile**2 > _MOST_PIXELS:
        raise UsageError(
            f"{len(shapes):,} tiles of {tile:,} pixels make too large a picture; lower "
            f"{option('tile')} or {option('limit')}"
        )
    # Lines and dots would hide a small tile.
    has_marks = any(kind.is_annotation or kind.has_coordinates for kind in kinds)
    least = _MARKED_TILE if has_marks else _SMALLEST_TILE
    most = min(max(math.isqrt(_USUAL_AREA // len(shapes)), _MARKED_TILE), _LARGEST_TILE)
    sides = (max(shape[1:]) for shape in shapes if math.prod(shape) > max(shape))
    return tile or _tile_size(max(sides, default=least), least, most)


def _sheet(tiles: Sequence[Tile], texts: Sequence[str], names: Sequence[str] = ()) -> Image.Image:
    for tile, text in zip(tiles, texts, strict=False):
        tile.caption += _wrapped(text, tile.width)
    pictures = [tile.picture for tile in tiles if tile.picture]
    width, tallest = tiles[0].width + _GAP, max(picture.height for picture in pictures)
    lines = max(len(tile.caption) for tile in tiles)
    height = tallest + LINE * (lines + bool(names)) + 4 + _GAP
    most_columns = max(min(8, _USUAL_WIDTH // width), math.isqrt(len(tiles) * height // width), 1)
    rows = math.ceil(len(tiles) / most_columns)
    columns, bottom = math.ceil(len(tiles) / rows), rows * height + _GAP
    legend = sorted({entry for tile in tiles for entry in tile.legend.items()})
    across = max(columns * width // _LEGEND_WIDTH, 1)
    size = columns * width + _GAP, bottom + math.ceil(len(legend) / across) * _LEGEND_LINE
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for number, (tile, picture) in enumerate(zip(tiles, pictures, strict=True)):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        corner = left + (tile.width - picture.width) // 2, top + (tallest - picture.height) // 2
        sheet.paste(picture, corner)
        tile.write(pen, tile.caption, left, top + tallest + 2)
        if names:
            name = shortened(names[number], tile.width, keeps_end=True)
            tile.write(pen, [name], left, top + tallest + 2 + LINE * len(tile.caption), "dimgray")
    entry_width = columns * width // across
    for place, (number, (name, colour)) in enumerate(legend):
        left, top = _GAP + place % across * entry_width, bottom + place // across * _LEGEND_LINE
        pen.rectangle((left, top + 2, left + 11, top + 13), colour, "gray")
        pen.text(
            (left + 16, top), shortened(f"{number} {name}", entry_width - 22), "black", font(12)
        )
    return sheet


def _wrapped(text: str, width: int) -> list[str]:
    lines: list[str] = []
    for paragraph in text.splitlines():
        lines.append("")
        for word in map(drawable, paragraph.split()):
            is_full = lines[-1] and font(12).getlength(f"{lines[-1]} {word}") > width
            if is_full and len(lines) < _MOST_CAPTION_LINES:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".lstrip()
    return [shortened(line, width) for line in lines[:_MOST_CAPTION_LINES]]


def _tile_size(side: int, least: int, most: int) -> int:
    """A whole multiple of a small picture's side, so that its pixels stay square."""
    return min(side * -(-least // side), most)
