"""Which file is the mask of which image, and which class each of their colours stands for."""

import os
import posixpath
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from caffedb._files.base import Container
from caffedb._image.header import IMAGE_SUFFIX, TARGET_SUFFIX
from caffedb._image.mask import IGNORED, Colour
from caffedb._labels.class_file import cvat_colours
from caffedb._labels.listing import Listing
from caffedb._labels.matching import find_all
from caffedb._labels.table import find_form
from caffedb._labels.text import check_decoded, read_lines
from caffedb._schema.classes import Classes
from caffedb._util.wording import is_number, located, option, quoted, some_of
from caffedb.errors import DataError

# In a row of colours, a zero byte stands between the cells.
_COLOUR = r"[(\[]?" + r"[ ,\0]+".join([r"([0-9]{1,9})(?:\.0*)?"] * 3) + r"[)\]]?"
_NAME_FIRST = re.compile(rf"(?P<name>.+?)(?:\0|[ :=]+){_COLOUR}", re.DOTALL)
_NAME_LAST = re.compile(rf"{_COLOUR}(?:\0|[ :=]+)(?P<name>.+)", re.DOTALL)
_PART_OF_A_COLOUR = re.compile(r"[0-9]\W{1,9}[0-9]|#[0-9a-fA-F]{3}")
_CHANNEL = re.compile(r"\b(?:r|g|b|red|green|blue)\b")
_COMMENT = re.compile(r"#(#|\s|\Z)")
_LONGEST_ROW = 300


@dataclass(frozen=True)
class MaskFolder:
    """A mask or another picture has its image's path, with one suffix in the place of the other."""

    images: Container
    root: Container
    are_among_images: bool
    image_suffix: str
    mask_suffix: str

    @property
    def are_the_images(self) -> bool:
        """A picture may be its own target, as when a model learns to colour its gray copy."""
        return self.are_among_images and self.image_suffix == self.mask_suffix

    def keeps(self, path: str) -> bool:
        """Whether a path under the images' root may be an image, or lead to one."""
        if path.endswith("/"):
            return self.are_among_images or self.images.identity(path) != self.root.identity("")
        as_image, as_mask = _without(path, self.image_suffix), _without(path, self.mask_suffix)
        if as_image is None or as_mask is None or not self.are_among_images or self.are_the_images:
            return as_image is not None
        return bool(self.image_suffix) and len(as_image) <= len(as_mask)  # The longer counts.

    def find(self, images: Listing) -> tuple[Listing, list[int]]:
        """Their masks, and the positions of those that are missing and only have a likely path."""
        if self.are_the_images:
            return Listing.of(self.root, images.relative_paths()), []
        is_whole = _has_extension(self.mask_suffix)
        real_folder = cache(lambda root, folder: root.identity(folder))
        taken = {
            (real_folder(images.root, folder), name)
            for folder, name in map(posixpath.split, images.relative_paths())
        }

        def probe(path: str) -> list[str]:
            files = [] if is_whole else self.root.images_with_stem(path)
            files = files or [*filter(self.root.has_file, [path if is_whole else f"{path}.npy"])]
            folder = real_folder(self.root, posixpath.dirname(path)) if files else ""
            return [file for file in files if (folder, posixpath.basename(file)) not in taken]

        # An archive's paths leave out its outer folder, which that of the masks may have too.
        outer = posixpath.basename(images.root.top.rstrip("/"))
        start = f"{outer}/" if outer and self.root.has_folder(outer) else ""
        names = [start + self._name(images, position) for position in range(len(images))]
        found = find_all(self.root, names, images.place, probe, beside=images.root)
        extension = "" if is_whole else ".png"
        paths = (path or name + extension for name, path in zip(names, found, strict=True))
        return Listing.of(self.root, paths), [at for at, path in enumerate(found) if not path]

    def _name(self, images: Listing, position: int) -> str:
        if os.path.isabs(path := images.relative_path(position)):
            root = os.path.join(os.path.abspath(images.root.location("")), "")
            path = os.path.abspath(path).removeprefix(root).replace(os.sep, "/").lstrip("/")
        if (stem := _without(path, self.image_suffix)) is None:
            raise DataError(
                f"{images.place(position)}: its name does not end in {quoted(self.image_suffix)}; "
                f"correct {option('image_suffix')}"
            )
        return stem + self.mask_suffix


def _without(path: str, suffix: str) -> str | None:
    """A suffix stands before the extension, or includes it. None if the path does not have it."""
    text = path if _has_extension(suffix) else IMAGE_SUFFIX.sub("", path)
    return text.removesuffix(suffix) if text.endswith(suffix) else None


@cache
def _has_extension(suffix: str) -> bool:
    return bool(TARGET_SUFFIX.search(suffix))


def without_ignore(classes: Classes) -> Classes:
    """labelme's labels.txt counts from -1."""
    is_labelmes = classes.names[:2] == ("__ignore__", "_background_")
    return Classes(classes.names[1:]) if is_labelmes else classes


def read_colours(path: Path, encoding: str | None) -> dict[Colour, str]:
    """The name of each colour, in the order of the rows."""
    lines = {n: text for n, text in read_lines(path, encoding) if not _COMMENT.match(text)}
    form = find_form(iter(lines.items()), str(path))[0]
    names, channels = dict[Colour, str](), "rgb"
    for number, cells in form.split(iter(lines.items())):
        with located(f"{path}, line {number}"):
            check_decoded(text := " ".join(cells))
            if not _PART_OF_A_COLOUR.search(text):
                letters = "".join(word[0] for word in _CHANNEL.findall(text.lower()))
                channels = letters if sorted(letters) == sorted("rgb") else channels
                if letters == channels or not names:  # A header, or a title.
                    continue
            cvat = cvat_colours([lines[number]])
            name, levels = cvat[0] if cvat else _name_and_colour(cells, form.delimiter, len(names))
            if max(levels) > 255:
                raise DataError(f"{some_of(levels)} is no colour; each part must be from 0 to 255")
            if (colour := tuple(levels[channels.index(c)] for c in "rgb")) in names:
                raise DataError(
                    f"{quoted(name)} has the colour of {quoted(names[colour])}; give each class "
                    "its own"
                )
            if len(names) == IGNORED:
                raise DataError(f"a mask has room for {IGNORED} classes, and this is one more")
            names[colour] = name
    if not names:
        raise DataError(f"{path}: there are no colours in it; write lines such as road,128,64,128")
    return names


def _name_and_colour(cells: list[str], delimiter: str, place: int) -> tuple[str, Colour]:
    """A table may number its rows, but any other number leaves in doubt which three are meant."""
    row = "\0".join(filter(None, cells))
    match = len(row) <= _LONGEST_ROW and (_NAME_FIRST.fullmatch(row) or _NAME_LAST.fullmatch(row))
    words = match["name"].split("\0") if match else []
    if match and match.re is _NAME_FIRST and words[1:] and words[0] == str(place):
        words.pop(0)
    if not match or (words[1:] and (delimiter != " " or any(map(is_number, words)))):
        raise DataError(
            f"{quoted(delimiter.join(cells)[:60])} is not just a name and a colour; write a line "
            "such as road,128,64,128, and put a name that has a number or a comma in quotes"
        )
    return " ".join(words), tuple(map(int, match.groups()[match.re is _NAME_FIRST :][:3]))
