"""Draw records or arrays as a labelled grid, and save pictures."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import mean_file_in, whole_dataset_of
from caffedb._format.arrays import CHANNEL_COUNTS, Array, Shape, as_numbers
from caffedb._image.display import Display
from caffedb._image.tile import LINE, Tile, drawable, fitted, font, number_text, shortened
from caffedb._loading.order import permutation
from caffedb._options import with_options
from caffedb._options.tools import GridOptions, ShowOptions
from caffedb._schema import Target, kind_of_label
from caffedb._schema.merging import ambiguity_of_names
from caffedb._store.scan import labels_and_shapes
from caffedb._tools.gallery import Gallery, Item, missing_order_error
from caffedb._tools.select import files_of, select_records
from caffedb._util.checks import CHANNEL_ORDERS, check_choice
from caffedb._util.staging import check_file_target, check_spares_inputs, staged
from caffedb._util.wording import counted, option, printable, shape_text, warn
from caffedb.blob import load_chw_mean
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}

_SIGNATURE = "Drawn by caffedb show"
_SMALLEST_TILE, _ANNOTATED_TILE, _MEAN_TILE, _LARGEST_TILE = 84, 160, 256, 1024
_USUAL_WIDTH, _USUAL_AREA = 1700, 1600 * 1000
_GAP, _LEGEND_WIDTH, _LEGEND_LINE, _MOST_CAPTION_LINES = 6, 140, 18, 4
_MOST_PIXELS = 1 << 27


@with_options(GridOptions)
def grid(database: Any, options: GridOptions) -> Image.Image:
    """Return a picture of the first images, each above its label and its file name or key.

    database: a path, several paths or a Reader. To see other records, pass a slice or a selection
        of a Reader. It may also be a Batch, an NCHW or NHW array or tensor, a list of CHW ones, a
        mean image or a mean file.

    Masks, keypoints and SSD's boxes are drawn over their images, a picture that is a target stands
    beside its image, and vectors are written out as numbers. Images that were built with such
    targets are drawn with them. A database of masks is drawn in the colours of its classes.
    """
    order = options.channel_order
    check_choice("channel_order", order, CHANNEL_ORDERS)
    if isinstance(database, Iterator):
        database = list(database)
    is_listed = isinstance(database, list | tuple | set)
    if not isinstance(database, str | os.PathLike | Reader) and not (
        is_listed and all(isinstance(path, str | os.PathLike) for path in database)
    ):
        return _draw_arrays(database, options)
    if file := mean_file_in(database):
        return _draw_one(file, load_chw_mean(file), options, "channel_order")
    try:
        data = whole_dataset_of(database, stored_order=order, makes_pictures=True)
    except UsageError as error:  # It names the option as all the other tools do.
        message = str(error).replace(option("stored_order"), option("channel_order"))
        raise UsageError(message) from None
    return _draw_records(data, options, "channel_order")


def save_grid(path: Path, output: Path, options: ShowOptions) -> None:
    """Draw a mean file, or records that are first selected, then shuffled and then skipped."""
    if output.suffix.lower() not in PICTURE_FORMATS:
        raise UsageError(f"{output}: a picture's name must end in {', '.join(PICTURE_FORMATS)}")
    assert isinstance(options.targets, Path | None)
    check_spares_inputs(output, files_of(path, options.targets, options.only, options.without))
    check_file_target(output, overwrite=options.overwrite or _is_signed(output))
    if mean_file_in(path):
        if options.targets or options.shuffle or options.start or options.is_selection:
            raise UsageError(f"{path} is a mean image, which has no records to choose among")
        options = replace(options, channel_order=options.stored_order)
        picture = _draw_one(path, load_chw_mean(path), options, "stored_order")
    else:
        picture = _draw_records(_records_to_show(path, options), options, "stored_order")
    save_picture(picture, output, is_signed=True)


def _records_to_show(path: Path, options: ShowOptions) -> Dataset:
    data = whole_dataset_of(
        path,
        options.targets,
        no_targets=options.no_targets,
        stored_order=options.stored_order,
        makes_pictures=True,
    )
    data, start = select_records(data, options), options.start
    if options.shuffle:
        data = data.subset(permutation(len(data), options.seed))
    if 0 < len(data) <= start:
        raise DataError(
            f"{path}: {option('start', start)} is past the end of {counted(len(data), 'record')}"
        )
    return data.subset(slice(start, None))


def save_picture(picture: Image.Image, path: Path, *, is_signed: bool = False) -> None:
    """Save a picture. A signed one may be replaced without asking, but a BMP cannot be signed."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("comment", _SIGNATURE)
    signature = {"pnginfo": notes, "comment": _SIGNATURE} if is_signed else {}
    with staged(path) as new:
        picture.save(new, PICTURE_FORMATS[path.suffix.lower()], **signature)


def _is_signed(path: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        if path.is_file():
            with Image.open(path) as picture:
                return picture.info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    return False


def check_has_order(name: object, image: Array, order: str | None, keyword: str) -> None:
    """Raise if a CHW image is in colour and the option `keyword` has not said in which order."""
    if order is None and len(image) == 3 and image.shape[1:] != (1, 1):
        raise missing_order_error(name, keyword)


def _draw_records(data: Dataset, options: GridOptions, keyword: str) -> Image.Image:
    if not data:
        raise DataError(f"{data.name}: the database has no records to show")
    if data.targets is None and (ambiguity := ambiguity_of_names(data.profile)):
        warn(ambiguity)
    gallery = Gallery(data, keyword)
    positions = np.arange(min(len(data), options.limit), dtype=np.int64)
    labels, shapes = labels_and_shapes(data.records, positions)
    side, has_label = _side_for(shapes, options.tile, data.kind), gallery.has_labels(labels)
    texts = _caption_texts(options.captions, len(data), len(positions))
    tiles = [gallery.item(at, has_label=has_label).draw(side) for at in positions.tolist()]
    names = map(_name_to_draw, gallery.names(positions), data.records.keys(positions))
    return _lay_out(tiles, texts, list(names))


def _name_to_draw(name: str, key: bytes) -> str:
    """Add the key's running number to a name that the font lacks, so that it leads to a record."""
    number = printable(key).removesuffix(name).rstrip("_")
    return f"{name} {number}".strip() if "?" in drawable(name) else name


def _draw_one(name: object, image: Array, options: GridOptions, keyword: str) -> Image.Image:
    check_has_order(name, image, options.channel_order, keyword)
    display = Display(options.channel_order)
    side = options.tile or _tile_size(max(image.shape), _MEAN_TILE, _LARGEST_TILE)
    if options.captions is None:
        return fitted(display.picture_of(image), side)
    return _lay_out([Item(image, (), [display]).draw(side)], _caption_texts(options.captions, 1, 1))


def _draw_arrays(images: Any, options: GridOptions) -> Image.Image:
    labels, order = None, options.channel_order
    if isinstance(images, tuple | list) and len(images) in (2, 3) and _is_batch(*images[:2]):
        images, labels = images[:2]
        labels = labels if isinstance(labels[0], Boxes | dict) else _to_array(labels)
    if not isinstance(images, list | tuple):
        images = _to_array(images)
        if images.ndim == 2 or (images.ndim == 3 and _is_one_image(images.shape)):
            return _draw_one("the array", _as_chw(images), options, "channel_order")
    items = [
        _batch_item(_as_chw(_to_array(image)), None if labels is None else labels[row], order)
        for row, image in enumerate(images[: options.limit])
    ]
    if not items:
        raise DataError("there are no images to show")
    kinds = (kind for kind, _, _ in items[0].targets)
    side = _side_for([item.image.shape for item in items], options.tile, *kinds)
    texts = _caption_texts(options.captions, len(images), len(items))
    return _lay_out([item.draw(side) for item in items], texts)


def _batch_item(image: Array, label: Any, order: str | None) -> Item:
    check_has_order("the array", image, order, "channel_order")
    if isinstance(label, dict):  # As torchvision's detectors take boxes, in pixels.
        corners = _to_array(label["boxes"]) / np.array(image.shape[:0:-1] * 2)
        label = Boxes(corners, _to_array(label["labels"]), _to_array(label["difficult"]))
    targets = [] if label is None else [(kind_of_label(label), label, ())]
    return Item(image, targets, [Display(order)])


def _is_batch(images: Any, labels: Any) -> bool:
    """Tell images with their labels from a list of two images."""
    has_rows = isinstance(labels, list) or np.ndim(labels) > 0
    return getattr(images, "ndim", 0) == 4 and has_rows and 0 < len(labels) == len(images)


def _is_one_image(shape: tuple[int, ...]) -> bool:
    return shape[0] in (1, 3) or (shape[2] == 3 and min(shape[:2]) > 4)


def _to_array(values: Any) -> Array:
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


def _caption_texts(captions: Any, count: int, drawn: int) -> list[str]:
    if captions is None:
        return []
    if isinstance(captions, str | bytes | Mapping) or not isinstance(captions, Iterable):
        raise UsageError("captions is a list, with a text or a number for each image")
    if len(values := list(captions)) not in (count, drawn):
        raise UsageError(
            f"there are {counted(len(values), 'caption')} for {counted(count, 'image')}; give one "
            "for each, in their order"
        )
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values[:drawn]]
    return [number_text(value) if isinstance(value, float) else str(value) for value in values]


def _side_for(shapes: Sequence[Shape], tile: int | None, *kinds: Target) -> int:
    if tile and len(shapes) * tile**2 > _MOST_PIXELS:
        raise UsageError(
            f"{len(shapes):,} tiles of {tile:,} pixels make too large a picture; lower "
            f"{option('tile')} or {option('limit')}"
        )
    # Lines and dots would hide a small tile.
    is_annotated = any(kind.is_annotation or kind.has_coordinates for kind in kinds)
    least = _ANNOTATED_TILE if is_annotated else _SMALLEST_TILE
    most = min(max(math.isqrt(_USUAL_AREA // len(shapes)), _ANNOTATED_TILE), _LARGEST_TILE)
    sides = (max(shape[1:]) for shape in shapes if math.prod(shape) > max(shape))
    return tile or _tile_size(max(sides, default=least), least, most)


def _lay_out(tiles: Sequence[Tile], texts: Sequence[str], names: Sequence[str] = ()) -> Image.Image:
    for tile, text in zip(tiles, texts, strict=False):
        tile.caption += _wrap(text, tile.width)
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


def _wrap(text: str, width: int) -> list[str]:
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
    """Return a whole multiple of a small picture's side, so that its pixels stay square."""
    return min(side * -(-least // side), most)
