"""Making the record of each image's mask."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caffedb._format.arrays import NPY_MAGIC, Array, Shape
from caffedb._image import codec
from caffedb._image import mask as masks
from caffedb._image.convert import ImageOptions
from caffedb._image.header import Header, orientation_of
from caffedb._image.mask import IGNORED, Colour
from caffedb._labels.listing import Exported, Listing
from caffedb._schema.image import Picture
from caffedb._util.digest import digest_of
from caffedb._util.wording import located, placed
from caffedb.errors import DataError

_SAMPLED = 32


@dataclass(frozen=True)
class MaskOptions:
    is_binary: bool = False
    colours: Mapping[Colour, int] | None = None

    @property
    def description(self) -> str:
        return "binary" * self.is_binary + (digest_of(dict(self.colours)) if self.colours else "")


class MaskMaker:
    def __init__(self, listing: Listing, options: ImageOptions, own: MaskOptions) -> None:
        self.listing = listing
        self._options, self._own = options, own

    def make(self, position: int, image_file: bytes, size: Shape) -> tuple[Array, dict[str, str]]:
        """1 x H x W, with the geometry of its image, whose upright size was `size`."""
        path = self.listing.path(position)
        try:
            data = self.listing.read(position)
            mask, doubts = self._numbers(data)
            turn = masks.turn_from_image(data, image_file)
            fitted = self._options.fitted_target(mask, IGNORED, turn, size)
        except DataError as error:
            raise placed(f"its mask {path}", error) from None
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
        warnings = {kind: f"its mask {path} {doubt}" for kind, doubt in doubts.items()}
        return fitted[None], warnings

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


@dataclass(frozen=True)
class TargetMaker:
    """`MaskMaker`, for the files that `export` made of a pair's targets."""

    listing: Listing
    options: ImageOptions
    exported: Exported

    def make(self, position: int, image_file: bytes, size: Shape) -> tuple[Array, dict[str, str]]:
        kind = self.exported.schema.kind
        assert isinstance(kind, Picture)
        with located(f"its target {self.listing.path(position)}"):
            header = self.options.checked_header(data := self.listing.read(position))
            pixels = (
                masks.class_numbers(data, header)
                if kind.holds_classes
                else codec.decode(data, "native")
            )
            pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
            if orientation_of(image_file) != 1 or self.options.size_for(size) != size:
                turn = masks.turn_from_image(data, image_file)
                pixels = self.options.fitted_target(pixels, kind.padding, turn, size)
        target = codec.to_chw(pixels)
        return codec.red_for_blue(
            target
        ) if self.exported.schema.channel_order == "rgb" else target, {}


def _is_black_and_white(mask: Array) -> bool:
    return bool(((mask == 0) | (mask == IGNORED)).all())
