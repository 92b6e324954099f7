"""Pictures for people to look at: of a record, of a mean, and a labelled grid of records."""

import math
import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from caffedb._format.arrays import Array
from caffedb._loading.decode import read_one
from caffedb._store.directory import is_database
from caffedb._store.view import View
from caffedb._util.options import check_whole
from caffedb._util.staging import check_file_target, check_spares_inputs, staged
from caffedb._util.wording import warn
from caffedb.blob import load_mean
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, view_of

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SMALLEST_TILE, _LARGEST_TILE, _MEAN_TILE = 84, 160, 256
_GAP, _CAPTION = 6, 18
_MOST_TILES = 4096


def grid(database: Database, *, limit: int = 40) -> Image.Image:
    """The first `limit` records in their true colours, each above its label and class name.

    Pass a slice of a Reader to see other records.
    """
    return _grid(view_of(database), limit, None)


def save_picture_of(path: Path, output: Path, *, limit: int, channel_order: str | None) -> None:
    """Save the grid of a database, or the picture of a mean. `channel_order` is the stored one."""
    if output.suffix.lower() not in PICTURE_FORMATS:
        raise UsageError(f"{output}: a picture's name must end in {', '.join(PICTURE_FORMATS)}")
    check_spares_inputs(output, [path])
    check_file_target(output, overwrite=True)
    if is_database(path):
        picture = _grid(view_of(path), limit, channel_order)
    else:
        picture = mean_picture(path, load_mean(path), channel_order)
        picture = _fitted(picture, _tile_size(max(picture.size), _MEAN_TILE, 4 * _MEAN_TILE))
    save_picture(picture, output)


def _grid(view: View, limit: int, order: str | None) -> Image.Image:
    count = min(len(view), check_whole("limit", limit, least=1, most=_MOST_TILES))
    if not count:
        raise DataError(f"{view.name}: the database has no records to show")
    order = view.true_order(order)
    pictures, labels = [], []
    for position in range(count):
        image, label = read_one(view, position)
        picture = to_picture(image, order)
        picture.thumbnail((_LARGEST_TILE, _LARGEST_TILE))
        pictures.append(picture)
        labels.append(label)

    side = _tile_size(max(max(picture.size) for picture in pictures), _SMALLEST_TILE, _LARGEST_TILE)
    columns = min(count, max(8, math.isqrt(count)))
    width, height = side + _GAP, side + _CAPTION + _GAP
    size = (columns * width + _GAP, -(-count // columns) * height + _GAP)
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for number, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        tile = _fitted(picture, side)
        sheet.paste(tile, (left + (side - tile.width) // 2, top + (side - tile.height) // 2))
        caption = _caption(label, view.class_names or (), font, side)
        pen.text(
            (left + (side - font.getlength(caption)) / 2, top + side + 2), caption, "black", font
        )
    return sheet


def _tile_size(side: int, least: int, most: int) -> int:
    """A whole multiple of a small picture's side, so that its pixels stay square."""
    return min(side * -(-least // side), most)


def _fitted(picture: Image.Image, side: int) -> Image.Image:
    scale = side / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX)


def _caption(label: int, names: tuple[str, ...], font: _Font, width: int) -> str:
    # Pillow's own font has little beyond ASCII: accents are dropped, and other scripts left out.
    name = unicodedata.normalize("NFKD", names[label][:80]) if 0 <= label < len(names) else ""
    name = "".join(c for c in name if c.isascii() and c.isprintable()).strip()
    caption = f"{label} {name}".strip()
    while name and font.getlength(caption) > width:
        name = name[:-1]
        caption = f"{label} {name}..."
    return caption


def to_picture(image: Array, order: str | None) -> Image.Image:
    """Gray or RGB. Of an image that is neither gray nor colour, the first channel is taken."""
    if len(image) in (3, 4):
        planes = image[:3] if order == "rgb" else image[2::-1]
        return Image.fromarray(np.ascontiguousarray(_as_bytes(planes).transpose(1, 2, 0)))
    if image.shape[1:] == (1, 1):  # A vector, such as a record of labels.
        return Image.fromarray(_as_bytes(image.reshape(1, -1)))
    return Image.fromarray(_as_bytes(image[0]))


def mean_picture(path: Path, mean: Array, order: str | None) -> Image.Image:
    if order is None and len(mean) == 3:
        order = "rgb" if mean.shape == (3, 32, 32) else "bgr"
        reason = "it has CIFAR's size" if order == "rgb" else "that is usual for Caffe"
        warn(
            f"{path} does not record its channel order, and is taken as {order.upper()} because "
            f"{reason}; --channel-order says otherwise"
        )
    return to_picture(mean, order)


def save_picture(picture: Image.Image, path: Path) -> None:
    with staged(path) as new:
        picture.save(new, PICTURE_FORMATS[path.suffix.lower()])


def _as_bytes(values: Array) -> Array:
    """Floats from 0 to 1 or to 255 keep their brightness; others are stretched to fit."""
    if values.dtype == np.uint8:
        return values
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = finite.min(), finite.max()
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    scaled: Array = np.rint((finite - low) * (255 / (high - low or 1))).astype(np.uint8)
    return scaled
