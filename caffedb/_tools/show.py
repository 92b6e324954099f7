"""A labelled grid of records or arrays."""

import math
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from caffedb._format.arrays import CHANNEL_COUNTS, Array, as_numbers
from caffedb._format.encode import RecordKind
from caffedb._image.mask import IGNORED
from caffedb._loading.order import permutation
from caffedb._loading.records import read_one
from caffedb._store.targets import boxes_as_decoded
from caffedb._store.view import View
from caffedb._targets import CLASS, MASK, VECTOR, TargetKind, infer_kind
from caffedb._tools.pictures import (
    PICTURE_FORMATS,
    class_colour,
    coloured,
    guessed_order,
    mean_picture,
    overlaid,
    save_picture,
    to_picture,
)
from caffedb._tools.select import Labels, selected
from caffedb._util.options import CHANNEL_ORDERS, MAX_SEED, check_choice, check_whole
from caffedb._util.staging import check_file_target, check_spares_inputs
from caffedb._util.wording import counted, shape_text, warn
from caffedb.blob import load_mean
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, mean_file_in, view_of

_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SMALLEST_TILE, _LARGEST_TILE, _MEAN_TILE = 84, 160, 256
_GAP, _CAPTION, _LINE, _TAG = 6, 18, 14, 11
_MOST_TILES = 4096
_MOST_VECTOR_LINES = 3


@dataclass(frozen=True)
class _Tile:
    content: Image.Image | Array
    """A picture, or a vector to write out."""
    label: int | None = None
    vector: Array | None = None
    classes: Sequence[int] = ()
    """Those of the mask that lies over the picture."""
    boxes: Boxes | None = None


def grid(database: Any, *, limit: int = 40, channel_order: str | None = None) -> Image.Image:
    """Return a picture of the first images, each above its label and class name.

    database: a path, several paths or a Reader. To see other records, pass a slice or a selection
        of a Reader. It may also be a Batch, an NCHW or NHW array or tensor, a list of CHW ones, a
        mean image or a mean file.
    limit: how many images to draw, at most 4096.
    channel_order: "rgb" or "bgr", for arrays and for a database that does not record its order.

    Masks and SSD's boxes are drawn over their images, and vectors are written out as numbers. A
    database of masks is drawn in the colours of its classes.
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
        return _enlarged(mean_picture(file, load_mean(file), channel_order))
    return _of_view(view_of(database), limit, channel_order)


def save_picture_of(
    path: Path,
    output: Path,
    *,
    limit: int,
    channel_order: str | None,
    targets: Path | None,
    shuffle: bool,
    seed: int,
    start: int,
    label: Labels,
    only: Path | None,
    without: Path | None,
) -> None:
    """Records are selected, then shuffled, and then the first `start` are skipped."""
    if output.suffix.lower() not in PICTURE_FORMATS:
        raise UsageError(f"{output}: a picture's name must end in {', '.join(PICTURE_FORMATS)}")
    check_spares_inputs(output, filter(None, [path, targets, only, without]))
    check_file_target(output, overwrite=True)
    if mean_file_in(path):
        if targets or shuffle or start or label or only or without:
            raise UsageError(f"{path} is a mean image, which has no records to choose among")
        save_picture(grid(path, channel_order=channel_order), output)
        return
    view = selected(view_of(Reader(path, targets=targets)), label, only, without)
    if shuffle:
        view = view.subset(permutation(len(view), check_whole("seed", seed, most=MAX_SEED)))
    if 0 < len(view) <= start:
        raise DataError(
            f"{path}: --start {start} is past the end of {counted(len(view), 'record')}"
        )
    limit = check_whole("limit", limit, least=1, most=_MOST_TILES)
    save_picture(_of_view(view.subset(slice(start, None)), limit, channel_order), output)


def _of_view(view: View, limit: int, order: str | None) -> Image.Image:
    if not view:
        raise DataError(f"{view.name}: the database has no records to show")
    view.warn_of_its_kind()
    kind, own, names = view.target_kind, view.joined.kind, view.target_meaning.names or ()
    has_pictures = view.kind_as_targets is not VECTOR
    order, tiles = view.true_order(order) if has_pictures else None, []
    for position in range(min(len(view), limit)):
        image, label = read_one(view, position)
        if view.targets is not None:
            tile = _tile(image, order, read_one(view.targets, position)[0], kind)
        elif own is MASK:
            tile = _mask_tile(image)
        else:
            tile = _tile(image, order, label, CLASS)
        tiles.append(_with_boxes(tile, view, position))
    label_names = view.joined.meaning.names_of_labels or ()
    if own.has_own_database and not label_names and not any(tile.label for tile in tiles):
        tiles = [replace(tile, label=None) for tile in tiles]  # A Datum needs one, so it is 0.
    return _sheet(tiles, label_names, names if kind.has_own_database else ())


def _mask_tile(mask: Array) -> _Tile:
    scale = min(1, _LARGEST_TILE / max(mask.shape))
    width, height = (max(1, round(side * scale)) for side in mask.shape[:0:-1])
    picture, classes = coloured(mask, (width, height))
    return _Tile(picture.convert("RGB"), classes=classes)


def _with_boxes(tile: _Tile, view: View, position: int) -> _Tile:
    try:
        return replace(tile, boxes=boxes_as_decoded(view, position))
    except DataError as error:
        warn(f"{error}; its image is shown without them")
        return tile


def _of_arrays(given: Any, limit: int, order: str | None) -> Image.Image:
    images, labels = given, None
    if isinstance(given, tuple | list) and len(given) in (2, 3) and _is_batch(*given[:2]):
        images, labels = given[:2]
        labels = labels if isinstance(labels[0], Boxes | dict) else _numbers(labels)
    if not isinstance(images, list | tuple):
        images = _numbers(images)
        if images.ndim == 2 or (images.ndim == 3 and _is_one_image(images.shape)):
            return _enlarged(mean_picture("the array", _as_chw(images), order))
    chosen = [_as_chw(_numbers(image)) for image in images[:limit]]
    if not chosen:
        raise DataError("there are no images to show")
    in_colour = next((image for image in chosen if len(image) == 3), chosen[0])
    order = order or guessed_order("the array", in_colour.shape)
    own = [None] * len(chosen) if labels is None else labels
    pairs = zip(chosen, own, strict=False)
    return _sheet([_tile_of_a_batch(image, order, label) for image, label in pairs])


def _tile_of_a_batch(image: Array, order: str | None, label: Any) -> _Tile:
    if isinstance(label, dict):  # As torchvision's detectors take boxes, in pixels.
        corners = _numbers(label["boxes"]) / np.array(image.shape[:0:-1] * 2)
        label = Boxes(corners, _numbers(label["labels"]), _numbers(label["difficult"]))
    if isinstance(label, Boxes):
        return replace(_tile(image, order, None, CLASS), boxes=label)
    return _tile(image, order, label, _kind_of(label))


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


def _kind_of(label: Any) -> TargetKind:
    """Of a batch's label, which is a number, a vector, a mask or an image."""
    if label is None or (np.ndim(label) == 0 and float(label).is_integer()):
        return CLASS
    shape = (1, *label.shape)[-3:] if label.ndim > 1 else (label.size, 1, 1)
    return infer_kind(RecordKind(shape, is_float=label.dtype.kind == "f"))


def _tile(image: Array, order: str | None, label: Any, kind: TargetKind) -> _Tile:
    are_features = image.dtype.kind == "f" and image.size == max(image.shape)
    content = image.ravel() if are_features else to_picture(image, order)
    classes: Sequence[int] = ()
    if isinstance(content, Image.Image):
        content.thumbnail((_LARGEST_TILE, _LARGEST_TILE))
        if kind.is_picture:
            content, classes = overlaid(content, label.reshape(-1, *label.shape[-2:]), kind, order)
    if label is None or kind.is_picture:
        return _Tile(content, classes=classes)
    return _Tile(content, int(label)) if kind is CLASS else _Tile(content, vector=np.ravel(label))


def _sheet(
    tiles: Sequence[_Tile], names: Sequence[str] = (), target_names: Sequence[str] = ()
) -> Image.Image:
    """`names` are those of the labels, and `target_names` of masks' values or vectors' columns."""
    sides = (max(tile.content.size) for tile in tiles if isinstance(tile.content, Image.Image))
    least = _LARGEST_TILE if any(tile.boxes for tile in tiles) else _SMALLEST_TILE
    side = _tile_size(max(sides, default=least), least, _LARGEST_TILE)
    font = ImageFont.load_default(12)
    captions = [_caption(tile, names, target_names, font, side) for tile in tiles]
    columns = min(len(tiles), max(8, math.isqrt(len(tiles))))
    width = side + _GAP
    height = side + _CAPTION + _LINE * (max(map(len, captions)) - 1) + _GAP
    classes = sorted({number for tile in tiles for number in tile.classes})
    bottom = -(-len(tiles) // columns) * height + _GAP
    legend_height = -(-len(classes) // columns) * _CAPTION
    sheet = Image.new("RGB", (columns * width + _GAP, bottom + legend_height), "white")
    pen = ImageDraw.Draw(sheet)

    def write(lines: Iterable[str], left: int, top: int) -> None:
        for number, line in enumerate(lines):
            corner = left + (side - font.getlength(line)) / 2, top + number * _LINE
            pen.text(corner, line, "black", font)

    for number, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        if isinstance(tile.content, Image.Image):
            fitted = _fitted(tile.content, side)
            if tile.boxes:
                fitted = _boxed(fitted, tile.boxes, names)
            sheet.paste(
                fitted, (left + (side - fitted.width) // 2, top + (side - fitted.height) // 2)
            )
        else:
            pen.rectangle((left, top, left + side - 1, top + side - 1), outline="silver")
            columns_of = target_names if tile.vector is None else ()
            lines = _vector_lines(tile.content, columns_of, font, side - 4, (side - 4) // _LINE)
            write(lines, left, top + 2)
        write(caption, left, top + side + 2)
    for number, own in enumerate(classes):
        left, top = _GAP + number % columns * width, bottom + number // columns * _CAPTION
        pen.rectangle(
            (left, top + 2, left + 11, top + 13), class_colour(own) if own else "black", "gray"
        )
        text = f"{own} ignored" if own == IGNORED else _named(own, target_names, font, side - 16)
        pen.text((left + 16, top), text, "black", font)
    return sheet


def _boxed(picture: Image.Image, boxes: Boxes, names: Sequence[str]) -> Image.Image:
    """Each box in its class's colour, with a tag. A difficult one has a thinner line."""
    picture, font = picture.convert("RGB"), ImageFont.load_default(10)
    pen, labels = ImageDraw.Draw(picture), boxes.labels.tolist()
    ends = np.clip(np.nan_to_num(boxes.corners), 0, 1).reshape(-1, 2, 2)
    frames = np.rint(np.sort(ends, axis=1) * np.subtract(picture.size, 1)).reshape(-1, 4).tolist()
    for frame, label, is_difficult in zip(frames, labels, boxes.difficult, strict=True):
        pen.rectangle(frame, outline=class_colour(label), width=1 if is_difficult else 2)
    for (left, top, _, _), label in zip(frames, labels, strict=True):  # No line crosses a tag.
        text, colour = _named(label, names, font, _LARGEST_TILE // 2), class_colour(label)
        width = font.getlength(text) + 3
        left, top = max(min(left, picture.width - width), 0), max(top - _TAG, 0)
        pen.rectangle((left, top, left + width, top + _TAG), colour)
        is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 128
        pen.text((left + 2, top - 1), text, "black" if is_light else "white", font)
    return picture


def _enlarged(picture: Image.Image) -> Image.Image:
    return _fitted(picture, _tile_size(max(picture.size), _MEAN_TILE, 4 * _MEAN_TILE))


def _tile_size(side: int, least: int, most: int) -> int:
    """A whole multiple of a small picture's side, so that its pixels stay square."""
    return min(side * -(-least // side), most)


def _fitted(picture: Image.Image, side: int) -> Image.Image:
    scale = side / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX)


def _caption(
    tile: _Tile, names: Sequence[str], columns: Sequence[str], font: _Font, width: int
) -> list[str]:
    if tile.vector is not None:
        return _vector_lines(tile.vector, columns, font, width, _MOST_VECTOR_LINES)
    if tile.boxes is not None:
        return ["1 box" if len(tile.boxes) == 1 else f"{len(tile.boxes):,} boxes"]
    return ["" if tile.label is None else _named(tile.label, names, font, width)]


def _named(label: int, names: Sequence[str], font: _Font, width: int) -> str:
    name = _drawable(names, label)
    caption = f"{label} {name}".strip()
    while name and font.getlength(caption) > width:
        name = name[:-1]
        caption = f"{label} {name}..."
    return caption


def _drawable(names: Sequence[str], number: int) -> str:
    # Pillow's own font has little beyond ASCII: accents are dropped, and other scripts left out.
    name = unicodedata.normalize("NFKD", names[number][:80]) if 0 <= number < len(names) else ""
    return "".join(c for c in name if c.isascii() and c.isprintable()).strip()


def _vector_lines(
    vector: Array, columns: Sequence[str], font: _Font, width: int, most: int
) -> list[str]:
    lines: list[str] = []
    for count, value in enumerate(vector[: 20 * most].tolist()):
        word = f"{value:.4g}" if abs(value) < 1e4 or abs(value) >= 1e7 else f"{value:.0f}"
        name = _drawable(columns, count)
        while name and font.getlength(f"{name} {word}") > width:
            name = name[:-1]
        word = f"{name} {word}".lstrip()
        if lines and font.getlength(f"{lines[-1]},  {word}") <= width:
            lines[-1] += f",  {word}"
        elif len(lines) < most - 1 or (len(lines) < most and len(vector) - count == 1):
            lines.append(word)
        else:
            return [*lines[: most - 1], f"... of {len(vector):,}"]
    return lines
