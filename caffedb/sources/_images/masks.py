"""Settle what the numbers or colours of a set of masks mean, and make the record of each."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from caffedb._files.container import Folder
from caffedb._format.arrays import NPY_MAGIC, Array, Shape
from caffedb._image.convert import Converter
from caffedb._image.header import read_header
from caffedb._image.mask import (
    IGNORED,
    Colour,
    Mask,
    from_colours,
    from_image,
    from_npy,
    picture_advice,
)
from caffedb._labels.class_file import parse_cvat_colours
from caffedb._labels.classes import without_labelme_ignore
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._labels.splits import training_paths
from caffedb._labels.text import check_decoded, infer_dialect, read_lines
from caffedb._options.building import TargetOptions
from caffedb._schema import MASK, Schema
from caffedb._schema.classes import UNUSED, Classes, Names
from caffedb._schema.target import SAMPLE_SIZE, sample_order
from caffedb._util.persistence import digest_of
from caffedb._util.wording import is_number, located, option, placed, quoted, shape_text, some_of
from caffedb.errors import DataError, UsageError
from caffedb.sources._images.targets import (
    TargetFolder,
    Targets,
    fit_of,
    labels_out_error,
    skip_advice,
)

_LARGE = 1 << 24
"""A mask with more pixels is decoded only once its image is known to have as many."""
# In a row of colours, a zero byte stands between the cells.
_COLOUR = r"[(\[]?" + r"[ ,\0]+".join([r"([0-9]{1,9})(?:\.0*)?"] * 3) + r"[)\]]?"
_NAME_FIRST = re.compile(rf"(?P<name>.+?)(?:\0|[ :=]+){_COLOUR}", re.DOTALL)
_NAME_LAST = re.compile(rf"{_COLOUR}(?:\0|[ :=]+)(?P<name>.+)", re.DOTALL)
_PART_OF_A_COLOUR = re.compile(r"[0-9]\W{1,9}[0-9]|#[0-9a-fA-F]{3}")
_CHANNEL = re.compile(r"\b(?:r|g|b|red|green|blue)\b")
_COMMENT = re.compile(r"#(#|\s|\Z)")
_LONGEST_ROW = 300


def open_masks(
    images: Listing,
    files: Listing,
    folder: TargetFolder | None,
    options: TargetOptions,
    labels: ResolvedImagesOptions,
    converter: Converter,
) -> Targets:
    if options.binary_masks and options.mask_colors is not None:
        raise UsageError(
            f"{option('binary_masks', True)} and {option('mask_colors')} both say what a mask "
            "means; choose one"
        )
    table = options.mask_colors
    colours = _read_colours(Path(table), labels.encoding) if table else {}
    names, numbers = _number_colours(colours, _classes_of_masks(images, labels, colours))
    # Only these are sent to Ray's workers, since a build's other options may not pickle.
    reader = _MaskReader(options.converted_to(TargetOptions), converter, names, numbers)
    if options.binary_masks is None and not colours:
        in_training = _training_masks(folder, reader) if folder else {}
        convention = _infer_convention(images, files, reader, labels.skip_bad)
        reader = replace(reader, convention=convention)
        with_classes = [path for path, mask in in_training.items() if mask.last_class > 1]
        if reader.convention == "white" and with_classes:
            raise DataError(
                f"the masks in {files.root.name} hold only 0 and 255, but {with_classes[0]} of the "
                f"training set holds classes; {_binary_advice()}"
            )
    digest = digest_of((options.binary_masks, options.drawn_on, reader.convention, numbers))
    error, made_binary = labels_out_error(images, files, MASK), reader.convention == "white"
    return Targets(Schema(MASK, names), reader.make, error, files, digest, made_binary)


def _classes_of_masks(
    images: Listing, labels: ResolvedImagesOptions, colours: Mapping[Colour, str]
) -> Classes | None:
    """Return the stated classes, unless they are only those of the images."""
    if (classes := labels.classes) is None:
        return None
    if images.class_names and not (colours and all(map(classes.labels_of, colours.values()))):
        is_stated = labels.label_columns or images.headings or not images.list_file
        if not is_stated and not np.any(images.labels):
            raise UsageError(
                f"{images.list_file}: its labels are all 0, as they are where a list only has to "
                f"have some; give {option('no_labels', True)} if {option('classes')} names the "
                f"values of the masks, or {option('label_column')} if it names these labels"
            )
        return None
    return without_labelme_ignore(classes)


def _number_colours(
    colours: Mapping[Colour, str], classes: Classes | None
) -> tuple[Names | None, dict[Colour, int]]:
    if classes is None:
        names = tuple(colours.values())
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise DataError(
                f"{option('mask_colors')} has {quoted(twice)} twice; rename one, or give "
                f"{option('classes')}, with which several colours may share a class"
            )
        return names or None, {colour: number for number, colour in enumerate(colours)}
    with located(option("mask_colors")):
        numbers = {colour: classes.only_label_of(name) for colour, name in colours.items()}
    if max(numbers.values(), default=0) >= IGNORED:
        raise DataError(f"a mask has room for {IGNORED} classes, and {option('classes')} has more")
    return classes.names, numbers


@dataclass(frozen=True)
class _MaskReader:
    """This reader turns each mask's file into class numbers, by one rule for the whole set."""

    options: TargetOptions
    converter: Converter
    names: Names | None
    colours: Mapping[Colour, int]
    convention: str = ""
    """Without an option, a sample shows "white" (0 and 255), "ones" (0 and 1) or "classes"."""
    palette: dict[int, list[int]] = field(default_factory=dict)
    """The colour of each index that was met so far."""

    def make(self, _: int, data: bytes, image_file: bytes, size: Shape) -> Array:
        """Return a mask's record. A fault of the whole set is a `UsageError`, never skipped."""
        mask = self.read(data, lambda: size)
        if self.convention in ("white", "ones") and not _follows(mask, self.convention):
            raise UsageError(
                f"it holds {some_of(sorted(mask.values))}, but the masks that were sampled hold "
                f"only 0 and {255 if self.convention == 'white' else 1}; {_binary_advice()}"
            )
        is_binary = self.options.binary_masks or self.convention == "white"
        numbers = mask.binary() if is_binary else mask.numbers
        if self.names and not self.colours:
            _check_named({int(numbers.any())} if is_binary else mask.values, self.names)
        fit = fit_of(self.converter, image_file, size, data, numbers.shape, self.options.drawn_on)
        return MASK.fitted(numbers[None], fit, Schema(MASK))

    def read(self, data: bytes, image_size: Callable[[], Shape]) -> Mask:
        if data.startswith(NPY_MAGIC) and not self.colours:
            mask = from_npy(data)
        else:
            header = read_header(data)
            size = header.height, header.width
            if size[0] * size[1] > _LARGE and (image := image_size()) not in (size, size[::-1]):
                raise DataError(
                    f"it is {shape_text(size)}, but the image is {shape_text(image)}; "
                    f"{MASK.size_advice}"
                )
            self.converter.checked_header(data)
            if self.colours:
                return from_colours(data, header, self.colours)
            mask = from_image(data, header)
        binary = self.options.binary_masks
        if mask.is_lossy and not binary:
            raise DataError(
                "it is compressed with losses, as a JPEG is, which changes class numbers; use PNG "
                f"masks, or give {option('binary_masks', True)} if they are black and white, or "
                f"{picture_advice()}"
            )
        is_named = self.names and mask.last_class < len(self.names)
        is_ambiguous = binary is None and not is_named
        if is_ambiguous and mask.has_soft_edges:
            raise DataError(
                "it has soft edges or thin classes beside its white; give "
                f"{option('binary_masks', True)} if its grays are to be black or white, or "
                f"{option('binary_masks', False)} if they are class numbers, or {picture_advice()}"
            )
        if is_ambiguous and mask.is_a_picture:
            raise DataError(
                f"its {len(mask.values)} grays pass into each other; {picture_advice()}, and if "
                f"they are class numbers, {option('binary_masks', False)}"
            )
        if binary is not False:
            self._check_palette(mask.as_shown if binary else mask)
        return mask

    def _check_palette(self, mask: Mask) -> None:
        if mask.palette is None:
            return
        colours = mask.palette.tolist()
        used = [colours[index] for index in mask.values]
        for index in mask.values:
            self.palette.setdefault(index, colours[index])
        for index, colour in self.palette.copy().items():
            if colours[index] != colour and (index in mask.values or colour in used):
                raise UsageError(
                    f"an earlier mask gives the colour {some_of(colour)} the number {index}, and "
                    f"this one does not; give {option('mask_colors')} to go by the colours, "
                    f"{option('binary_masks', True)} if they are black and white, or "
                    f"{option('binary_masks', False)} to go by the numbers"
                )


def _follows(mask: Mask, convention: str) -> bool:
    """Return whether a mask suits the sample. Beside 0 and 1, only 0 and 255 is ambiguous."""
    if convention == "white":
        return mask.is_black_and_white
    return mask.has_minus_one or mask.palette is not None or mask.values - {0} != {IGNORED}


def _infer_convention(images: Listing, files: Listing, reader: _MaskReader, skip_bad: bool) -> str:
    """Infer whether 255 is white from masks all over the set. Empty ones show nothing."""
    ones = whites = inverted = ""  # Each is the path of such a mask.
    sampled, has_palette = 0, False
    for path, mask in _readable_masks(images, files, reader, skip_bad):
        if not (mask.is_black_and_white or mask.values <= {0, 1}):
            return "classes"
        if not mask.is_black_and_white:
            ones = path
        elif max(mask.values) > 1:
            whites, has_palette = path, mask.palette is not None
        elif 1 in mask.values and mask.palette is not None and not mask.palette[1, 0]:
            inverted = path
        if ones and has_palette:  # White is one colour among others.
            return "classes"
        sampled += mask.values != {0}
        if sampled == SAMPLE_SIZE:
            break
    if inverted and not (ones or whites):
        raise DataError(
            f"{inverted} is black and white, but its palette gives black the number 1; give "
            f"{option('binary_masks', True)} if white is the object, or "
            f"{option('binary_masks', False)} if black is"
        )
    if whites and (ones or len(reader.names or ()) > 2):
        clash = f"{ones} holds 0 and 1" if ones else f"{option('classes')} has more than two names"
        raise DataError(f"{whites} is black and white, but {clash}; {_binary_advice()}")
    return "white" if whites else "ones"


def _training_masks(folder: TargetFolder, reader: _MaskReader) -> dict[str, Mask]:
    """Return a few masks of the training set beside this one. `reader` learns their palette."""
    paths = () if folder.are_among_images else training_paths(folder.root.name)
    masks = {}
    ending = folder.target_suffix.removesuffix(".png") + ".png"
    for training in map(Folder, islice(filter(os.path.isdir, paths), 1)):
        names = (file.name for file in training.below(2) if file.name.endswith(ending))
        for name in islice(names, SAMPLE_SIZE):
            with suppress(DataError), located(training.place(name)):  # It is that set's fault.
                masks[training.place(name)] = reader.read(training.read(name), lambda: (0, 0))
    return masks


def _readable_masks(
    images: Listing, files: Listing, reader: _MaskReader, skip_bad: bool
) -> Iterator[tuple[str, Mask]]:
    def image_size() -> Shape:
        header = read_header(images.read(at))
        return header.height, header.width

    for at in sample_order(len(files)):
        if images.relative_path(at) in images.faults:
            continue
        place = f"{images.place(at)}: its mask {files.path(at)}"
        try:
            yield files.path(at), reader.read(files.read(at), image_size)
        except UsageError as error:
            raise placed(place, error) from None
        except DataError as error:
            if not skip_bad:
                raise DataError(f"{place}: {error}; {skip_advice()}") from None


def _check_named(values: set[int], names: Names) -> None:
    for value in sorted(values - {IGNORED}, reverse=True):
        if value >= len(names) or names[value] == UNUSED:
            raise DataError(
                f"it holds the value {value}, which {option('classes')} does not name; name every "
                "value from the background's 0 on, or say what the masks show with "
                f"{option('binary_masks', True)} or {option('mask_colors')}"
            )


def _binary_advice() -> str:
    return (
        f"give {option('binary_masks', True)} if white is the object, or "
        f"{option('binary_masks', False)} if 255 means ignore"
    )


# Tables of colours.


def _read_colours(path: Path, encoding: str | None) -> dict[Colour, str]:
    """Return the name of each colour in a table, in the order of the rows."""
    lines = {n: text for n, text in read_lines(path, encoding) if not _COMMENT.match(text)}
    dialect = infer_dialect(iter(lines.items()), str(path))[0]
    names, channels = dict[Colour, str](), "rgb"
    levels: Colour
    for number, cells in dialect.split(iter(lines.items())):
        with located(f"{path}, line {number}"):
            check_decoded(text := " ".join(cells))
            if not _PART_OF_A_COLOUR.search(text):
                letters = "".join(word[0] for word in _CHANNEL.findall(text.lower()))
                channels = letters if sorted(letters) == sorted("rgb") else channels
                if letters == channels or not names:  # A header, or a title.
                    continue
            if cvat := parse_cvat_colours([lines[number]]):
                name, levels = cvat[0]
            else:
                name, levels = _name_and_colour(cells, dialect.delimiter, len(names))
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
    """Parse a row. It may start with its own number, but any other number is ambiguous."""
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
    levels = match.groups()[1:] if match.re is _NAME_FIRST else match.groups()[:3]
    return " ".join(words), tuple(map(int, levels))
