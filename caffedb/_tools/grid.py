"""A labelled contact sheet of a database's first records."""

import math
import unicodedata
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from caffedb._options import check_whole
from caffedb._staging import check_file_target, check_spares_inputs
from caffedb._store.parts import is_database
from caffedb._store.table import Table
from caffedb._tools.pictures import check_picture_name, mean_picture, save_picture, to_picture
from caffedb.blob import load_mean
from caffedb.errors import DataError
from caffedb.reader import Database, table_of

_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_SMALLEST_TILE, _LARGEST_TILE, _MEAN_TILE = 84, 160, 256
_GAP, _CAPTION = 6, 18
_MOST_TILES = 4096


def grid(database: Database, *, limit: int = 40) -> Image.Image:
    """The first `limit` records in their true colours, each above its label and class name.

    Pass a slice of a Reader to see other records.
    """
    return _grid(table_of(database), limit, None)


def show(path: Path, output: Path, *, limit: int, channel_order: str | None) -> None:
    """Save the grid of a database, or the picture of a mean. `channel_order` is the stored one."""
    check_picture_name(output)
    check_spares_inputs(output, [path])
    check_file_target(output, overwrite=True)
    if is_database(path):
        picture = _grid(table_of(path), limit, channel_order)
    else:
        picture = mean_picture(path, load_mean(path), channel_order)
        picture = _fitted(picture, _tile_size(max(picture.size), _MEAN_TILE, 4 * _MEAN_TILE))
    save_picture(picture, output)


def _grid(table: Table, limit: int, order: str | None) -> Image.Image:
    count = min(len(table), check_whole("limit", limit, least=1, most=_MOST_TILES))
    if not count:
        raise DataError(f"{table.name}: the database has no records to show")
    order = table.true_order(order)
    pictures, labels = [], []
    for position in range(count):
        image, label = table.image(*table.locate(position))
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
        caption = _caption(label, table.class_names or (), font, side)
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
