"""Saving pictures for people to look at."""

from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from caffedb._format.arrays import Array
from caffedb._image.display import Display
from caffedb._util.staging import staged
from caffedb._util.wording import option
from caffedb.errors import DataError

PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}
_MARK = "Drawn by caffedb show"


def array_picture(name: object, image: Array, order: str | None) -> Image.Image:
    check_has_order(name, image, order)
    return Display(order).picture_of(image)


def check_has_order(
    name: object, image: Array, order: str | None, keyword: str = "stored_order"
) -> None:
    """For a CHW image that is in no database."""
    if order is None and len(image) == 3 and image.shape[1:] != (1, 1):
        raise DataError(
            f"{name} does not record its channel order; say rgb or bgr with {option(keyword)}"
        )


def save_picture(picture: Image.Image, path: Path, *, is_marked: bool = False) -> None:
    """A BMP has no place for the mark."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("comment", _MARK)
    mark = {"pnginfo": notes, "comment": _MARK} if is_marked else {}
    with staged(path) as new:
        picture.save(new, PICTURE_FORMATS[path.suffix.lower()], **mark)


def has_mark(path: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        if path.is_file():
            with Image.open(path) as picture:
                return picture.info.get("comment") in (_MARK, _MARK.encode())
    return False
