"""Making the record of each image's mask."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from caffedb._containers.base import Container
from caffedb._format.arrays import NPY_MAGIC, Array, Shape
from caffedb._image import mask as masks
from caffedb._image.convert import ImageOptions
from caffedb._image.header import Header
from caffedb._image.mask import IGNORED, Colour
from caffedb._labels.class_names import number_classes
from caffedb._labels.colours import read_colours
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._labels.masks import Masks, check_masks_exist
from caffedb._schema import MASK, Schema
from caffedb._schema.classes import Classes
from caffedb._util.digest import digest_of
from caffedb._util.files import StrPath
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._images.roots import open_root
from caffedb.sources._images.targets import Targets

_SAMPLED = 32


@dataclass(frozen=True)
class MaskOptions:
    path: StrPath | None = None
    image_suffix: str = ""
    mask_suffix: str = ""
    colours: StrPath | None = None
    is_binary: bool | None = None
    drawn_on: str | None = None


def open_mask_folder(root: Container, options: MaskOptions) -> Masks:
    own = root if options.path is None else open_root(options.path)
    are_among_images = own.identity("") == root.identity("")
    if are_among_images and options.image_suffix == options.mask_suffix:
        raise UsageError(
            "the masks lie among the images; tell them apart with --mask-suffix, such as _mask, "
            "or pair them in a --list instead"
        )
    return Masks(
        root, own.out_of_order(), are_among_images, options.image_suffix, options.mask_suffix
    )


def open_masks(
    listing: Listing,
    folder: Masks | None,
    options: MaskOptions,
    labels: LabelOptions,
    pixels: ImageOptions,
) -> Targets | None:
    """None if neither the options nor the list name any."""
    if options.is_binary and options.colours is not None:
        raise UsageError("--binary-masks and --mask-colors both say what a mask means; choose one")
    colours = None if options.colours is None else read_colours(Path(options.colours))
    files = listing.masks
    if folder:
        if (
            files is not None
            or listing.annotations
            or (listing.labels is not None and listing.labels.shape[1] > 1)
        ):
            raise UsageError(
                "with --masks, a list may give each image one label, and no mask; choose it among "
                f"{listing.columns or 'the columns'} with --label-column, or give --no-labels"
            )
        files = folder.find(listing)
    if not files:
        if listing and (options.is_binary is not None or colours):
            option = "--mask-colors" if colours else "--binary-masks"
            raise UsageError(f"{option} needs masks, from --masks or from a list's second column")
        return None
    numbers = _name_masks(files, _classes_of_masks(listing, labels.classes, colours), colours)
    if not labels.skip_bad:
        check_masks_exist(listing, files, folder)
    unfit = DataError(
        f"{listing.place(0)}: its label is the mask {files.path(0)}, which a "
        "Datum cannot hold; --labels-out DB stores the masks"
    )
    inputs = [files.root.name, *files.root.files, *([str(options.colours)] if colours else [])]
    maker = MaskMaker(files, pixels, _Reading(bool(options.is_binary), numbers))
    digest = digest_of((options.is_binary, numbers))
    return Targets(Schema(MASK, files.class_names), maker.make, unfit, files, digest, inputs)


def _classes_of_masks(
    images: Listing, known: Classes | None, colours: dict[Colour, str] | None
) -> Classes | None:
    """`known`, unless those are only the classes of the images."""
    if known is None:
        return None
    if images.class_names and not (colours and all(map(known.labels_of, colours.values()))):
        if images.list_file and images.labels is not None and not images.labels.any():
            warn(
                f"{images.list_file}: --classes names its labels, which are all 0; to name the "
                "values of the masks instead, add --no-labels"
            )
        return None
    # labelme's labels.txt counts from -1.
    return Classes(known.names[1:]) if known.names[:2] == ("__ignore__", "_background_") else known


def _name_masks(
    masks: Listing, classes: Classes | None, colours: dict[Colour, str] | None
) -> dict[Colour, int] | None:
    """Returns each colour's number: its place in its file, or that of its name in `classes`."""
    if colours is None:
        masks.class_names = classes.names if classes else None
        return None
    if classes is None:
        masks.class_names = names = tuple(colours.values())
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise DataError(
                f"--mask-colors has {quoted(twice)} twice; rename one, or give --classes, with "
                "which several colours may share a class"
            )
        return {colour: number for number, colour in enumerate(colours)}
    places = dict.fromkeys(colours.values(), "--mask-colors")
    masks.class_names, numbers = number_classes(places, classes)
    if max(numbers.values()) >= IGNORED:
        raise DataError(f"a mask has room for {IGNORED} classes, and --classes has more")
    return {colour: numbers[name] for colour, name in colours.items()}


@dataclass(frozen=True)
class _Reading:
    is_binary: bool
    colours: Mapping[Colour, int] | None


class MaskMaker:
    def __init__(self, listing: Listing, options: ImageOptions, own: _Reading) -> None:
        self.listing = listing
        self._options, self._own = options, own

    def make(self, position: int, data: bytes, image_file: bytes, size: Shape) -> Array:
        """1 x H x W, with the geometry of its image, whose upright size was `size`."""
        path = self.listing.path(position)
        mask, doubts = self._numbers(data)
        turn = masks.turn_from_image(data, image_file)
        fitted = self._options.fitted_target(mask, IGNORED, turn, size)
        if not doubts and _is_black_and_white(mask) and mask.any() and not self._have_other_classes:
            doubts = {
                "binary mask": "holds only 0 and 255, and 255 means ignore; --binary-masks stores "
                "such masks as 0 and 1"
            }
        names = self.listing.class_names
        if names and (unnamed := mask[(mask >= len(names)) & (mask != IGNORED)]).size:
            doubts["unnamed value"] = (
                f"holds the value {unnamed.max()}, but the names in --classes are for 0 to "
                f"{len(names) - 1}; name every value in order, starting with the background"
            )
        if masks.may_be_upright(turn, size):
            doubts["turned mask"] = (
                "is turned by the image's EXIF rotation, which is wrong if it was drawn on the "
                "upright image; check with `caffedb show --targets`, and if so save the images "
                "upright"
            )
        for doubt in doubts.values():
            warn(f"its mask {path} {doubt}")
        return fitted[None]

    def _numbers(self, data: bytes) -> tuple[Array, dict[str, str]]:
        if data.startswith(NPY_MAGIC) and not self._own.colours:
            mask = masks.from_npy(data)
            return masks.as_binary(mask) if self._own.is_binary else mask, {}
        header = self._options.checked_header(data)
        if self._own.colours:
            return masks.from_colours(data, header, self._own.colours), {}
        mask = masks.class_numbers(data, header)
        if header.format == "JPEG" and self._own.is_binary:  # It blurs the two values.
            doubt = "is a JPEG with no pixel above 127, so it is stored as empty; use PNG masks"
            is_faint = 0 < mask.max() <= 127
            return (mask > 127).astype(np.uint8), {"faint mask": doubt} if is_faint else {}
        if header.format == "JPEG":
            return mask, {
                "lossy mask": "is a JPEG, which changes class numbers; use PNG masks, or "
                "--binary-masks if there are two classes"
            }
        if (is_white := masks.white_in_palette(data, header, mask)) is not None:
            return self._of_two_colours(mask, is_white, header)
        return masks.as_binary(mask) if self._own.is_binary else mask, {}

    def _of_two_colours(
        self, indices: Array, is_white: Array, header: Header
    ) -> tuple[Array, dict[str, str]]:
        """A program that writes a GIF may put black and white anywhere in its palette."""
        is_binary = masks.is_binary(indices)
        if is_binary and np.array_equal(indices != 0, is_white):
            return masks.as_binary(indices) if self._own.is_binary else indices, {}
        are_chosen = is_binary and header.format != "GIF"
        if self._own.is_binary:
            how = "indices, so white is 0" if are_chosen else "colours, so white is 1"
            doubt = f"has white first in its palette, and is read by its {how}; for the reverse"
            mask = masks.as_binary(indices) if are_chosen else is_white.astype(np.uint8)
            return mask, {"palette": f"{doubt}, give --mask-colors"} if is_binary else {}
        doubt = (
            "is black and white, but its palette gives those the numbers "
            f"{', '.join(map(str, np.unique(indices)))}; --binary-masks stores them as 0 and 1"
        )
        return indices, {} if are_chosen else {"palette": doubt}

    @cached_property
    def _have_other_classes(self) -> bool:
        """Among many classes, one mask may well hold only the background and ignored pixels."""
        for position in range(0, len(self.listing), len(self.listing) // _SAMPLED + 1):
            with suppress(DataError):  # It is reported in its turn.
                if not _is_black_and_white(self._numbers(self.listing.read(position))[0]):
                    return True
        return False


def _is_black_and_white(mask: Array) -> bool:
    return bool(((mask == 0) | (mask == IGNORED)).all())
