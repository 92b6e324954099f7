"""The masks of a set of images: what their numbers mean, and the record of each."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from caffedb._files.folder import Folder
from caffedb._format.arrays import NPY_MAGIC, Array, Shape
from caffedb._image.convert import ImageOptions
from caffedb._image.header import read_header
from caffedb._image.mask import (
    IGNORED,
    Colour,
    Mask,
    check_size,
    from_colours,
    from_image,
    from_npy,
    picture_advice,
)
from caffedb._labels.layouts import training_paths
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._schema import MASK, Schema
from caffedb._schema.classes import UNUSED, Classes, Names
from caffedb._schema.mask import SAMPLED, spread
from caffedb._util.digest import digest_of
from caffedb._util.files import StrPath
from caffedb._util.wording import located, option, placed, quoted, some_of
from caffedb.errors import DataError, UsageError
from caffedb.sources._images.mask_files import MaskFolder, read_colours, without_ignore
from caffedb.sources._images.targets import Targets, fit_of, lacks_labels_out, skip_advice

_LARGE = 1 << 24
"""A mask with more pixels is decoded only once its image is known to have as many."""


@dataclass(frozen=True)
class MaskOptions:
    colours: StrPath | None = None
    is_binary: bool | None = None
    drawn_on: str | None = None


def open_masks(
    images: Listing,
    files: Listing,
    folder: MaskFolder | None,
    options: MaskOptions,
    labels: LabelOptions,
    pixels: ImageOptions,
) -> Targets:
    if options.is_binary and options.colours is not None:
        raise UsageError(
            f"{option('binary_masks', True)} and {option('mask_colors')} both say what a mask "
            "means; choose one"
        )
    colours = read_colours(Path(options.colours), labels.encoding) if options.colours else {}
    names, numbers = _numbered(colours, _classes_of_masks(images, labels, colours))
    reader = _MaskReader(options, pixels, names, numbers)
    if options.is_binary is None and not colours:
        in_training = _training_masks(folder, reader) if folder else {}
        reader = replace(reader, form=_form_of(images, files, reader, labels.skip_bad))
        others = [path for path, mask in in_training.items() if mask.last_class > 1]
        if reader.form == "white" and others:
            raise DataError(
                f"the masks in {files.root.name} hold only 0 and 255, but {others[0]} of the "
                f"training set holds classes; {_binary_advice()}"
            )
    inputs = [files.root.name, *files.root.files, *([str(options.colours)] if colours else [])]
    digest = digest_of((options.is_binary, options.drawn_on, reader.form, numbers))
    unfit, is_guess = lacks_labels_out(images, files, MASK), reader.form == "white"
    return Targets(Schema(MASK, names), reader.make, unfit, files, digest, inputs, is_guess)


def _classes_of_masks(
    images: Listing, labels: LabelOptions, colours: Mapping[Colour, str]
) -> Classes | None:
    """`--classes`, unless those are only the classes of the images."""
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
    return without_ignore(classes)


def _numbered(
    colours: Mapping[Colour, str], classes: Classes | None
) -> tuple[Names | None, dict[Colour, int]]:
    """The names of the masks' numbers, and the number of each colour."""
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
    options: MaskOptions
    pixels: ImageOptions
    names: Names | None
    colours: Mapping[Colour, int]
    form: str = ""
    """What a sample has shown, where no option says it: "white", "ones" or "classes"."""
    palette: dict[int, list[int]] = field(default_factory=dict)
    """The colour of each index that was met so far."""

    def make(self, _: int, data: bytes, image_file: bytes, size: Shape) -> Array:
        """A `Make`. What puts the whole set in doubt is no `DataError`, so it is never skipped."""
        mask = self.read(data, lambda: size)
        if self.form in ("white", "ones") and not _fits(mask, self.form):
            raise UsageError(
                f"it holds {some_of(sorted(mask.values))}, but the masks that were sampled hold "
                f"only 0 and {255 if self.form == 'white' else 1}; {_binary_advice()}"
            )
        is_binary = self.options.is_binary or self.form == "white"
        numbers = mask.binary() if is_binary else mask.numbers
        if self.names and not self.colours:
            _check_named({int(numbers.any())} if is_binary else mask.values, self.names)
        fit = fit_of(self.pixels, image_file, size, data, numbers.shape, self.options.drawn_on)
        return MASK.fitted(numbers[None], fit, Schema(MASK))

    def read(self, data: bytes, image_size: Callable[[], Shape]) -> Mask:
        if data.startswith(NPY_MAGIC) and not self.colours:
            mask = from_npy(data)
        else:
            header = read_header(data)
            size = header.height, header.width
            if size[0] * size[1] > _LARGE and size[::-1] != image_size():
                check_size(size, image_size())
            self.pixels.checked_header(data)
            if self.colours:
                return from_colours(data, header, self.colours)
            mask = from_image(data, header)
        if mask.is_lossy and not self.options.is_binary:
            raise DataError(
                "it is compressed with losses, as a JPEG is, which changes class numbers; use PNG "
                f"masks, or give {option('binary_masks', True)} if they are black and white, or "
                f"{picture_advice()}"
            )
        is_named = self.names and mask.last_class < len(self.names)
        is_in_doubt = self.options.is_binary is None and not is_named
        if is_in_doubt and mask.has_soft_edges:
            raise DataError(
                "it has soft edges or thin classes beside its white; give "
                f"{option('binary_masks', True)} if its grays are to be black or white, or "
                f"{option('binary_masks', False)} if they are class numbers, or {picture_advice()}"
            )
        if is_in_doubt and mask.is_a_picture:
            raise DataError(
                f"its {len(mask.values)} grays pass into each other; {picture_advice()}, and if "
                f"they are class numbers, {option('binary_masks', False)}"
            )
        if self.options.is_binary is not False:
            self._check_palette(mask.as_shown if self.options.is_binary else mask)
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


def _fits(mask: Mask, form: str) -> bool:
    """Masks of 0 and 1 may come to show more classes, but one of 0 and 255 could be either."""
    if form == "white":
        return mask.is_black_and_white
    return mask.has_minus_one or mask.palette is not None or mask.values - {0} != {IGNORED}


def _form_of(images: Listing, files: Listing, reader: _MaskReader, skip_bad: bool) -> str:
    """Whether 255 is white, by masks from all over the set. Empty ones show nothing."""
    sampled, ones, whites, inverted, has_palette = 0, "", "", "", False
    for path, mask in _sound_masks(images, files, reader, skip_bad):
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
        if (sampled := sampled + (mask.values != {0})) == SAMPLED:
            break
    if inverted and not (ones or whites):
        raise DataError(
            f"{inverted} is black and white, but its palette gives black the number 1; give "
            f"{option('binary_masks', True)} if white is the object, or "
            f"{option('binary_masks', False)} if black is"
        )
    if whites and (ones or len(reader.names or ()) > 2):
        doubt = f"{ones} holds 0 and 1" if ones else f"{option('classes')} has more than two names"
        raise DataError(f"{whites} is black and white, but {doubt}; {_binary_advice()}")
    return "white" if whites else "ones"


def _training_masks(folder: MaskFolder, reader: _MaskReader) -> dict[str, Mask]:
    """A few of the training set beside this one. Reading them also gives `reader` their palette."""
    paths = () if folder.are_among_images else training_paths(folder.root.name)
    masks = {}
    for other in map(Folder, islice(filter(os.path.isdir, paths), 1)):
        names = (
            file.name
            for file in other.below(2)
            if file.name.endswith(f"{folder.mask_suffix.removesuffix('.png')}.png")
        )
        for name in islice(names, SAMPLED):
            with suppress(DataError), located(other.place(name)):  # It is that set's fault.
                masks[other.place(name)] = reader.read(other.read(name), lambda: (0, 0))
    return masks


def _sound_masks(
    images: Listing, files: Listing, reader: _MaskReader, skip_bad: bool
) -> Iterator[tuple[str, Mask]]:
    def image_size() -> Shape:
        header = read_header(images.read(at))
        return header.height, header.width

    for at in spread(len(files)):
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
