"""Each image's mask: finding its file, and making its record."""

import posixpath
from contextlib import suppress
from functools import cached_property

from caffedb._format.arrays import Array, Shape
from caffedb._image.mask import IGNORED, as_binary, class_numbers, like_its_image
from caffedb._image.prepare import ImageOptions
from caffedb._util.wording import counted, some_of
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._images.finding import images_with_stem
from caffedb.sources._images.listing import Listing
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, Root

_SAMPLED = 32


def find_masks(listing: Listing, root: Root) -> Listing:
    """The files under `root` with the images' relative paths, and any suffix."""
    masks = Listing(root)
    for position in range(len(listing)):
        stem = IMAGE_SUFFIX.sub("", listing.relative_path(position))
        stem = posixpath.basename(stem) if posixpath.isabs(stem) else stem
        found = images_with_stem(root, stem)
        if not found and listing.root.top:
            found = images_with_stem(root, posixpath.basename(listing.root.top[:-1]) + "/" + stem)
        if len(found) > 1:
            raise DataError(
                f"{listing.place(position)}: its mask could be "
                f"{some_of([root.place(path) for path in found], 5, ' or ')}; keep only one there"
            )
        path = found[0] if found else f"{stem}.png"
        masks.append(path, path)
    return masks


def check_masks_exist(listing: Listing, masks: Listing, root: Root) -> None:
    missing = [i for i in range(len(masks)) if not root.has_file(masks.relative_path(i))]
    if missing:
        lines = [f"{listing.place(i)} has no mask, such as {masks.path(i)}" for i in missing[:10]]
        raise NotFoundError(
            f"cannot find {len(missing):,} of {counted(len(masks), 'mask')}; add them, or go on "
            "without those images with --skip-bad\n  " + "\n  ".join(lines)
        )


class MaskMaker:
    def __init__(self, masks: Listing, options: ImageOptions, is_binary: bool) -> None:
        self.listing = masks
        self._options, self._is_binary = options, is_binary

    def make(self, position: int, image_file: bytes, size: Shape) -> tuple[Array, dict[str, str]]:
        """1 x H x W, with the geometry of its image, whose upright size was `size`."""
        path, warnings = self.listing.path(position), {}
        try:
            data = self.listing.read(position)
            header = self._options.checked_header(data)
            mask = like_its_image(class_numbers(data, header), data, image_file, size)
            mask = as_binary(mask, header) if self._is_binary else mask
        except DataError as error:
            raise DataError(f"its mask {path}: {error}") from None
        if header.format == "JPEG" and not self._is_binary:
            warnings["lossy mask"] = (
                f"its mask {path} is a JPEG, which changes class numbers; use PNG masks, or "
                "--binary-masks if there are two classes"
            )
        elif _is_black_and_white(mask) and mask.any() and not self._have_other_classes:
            warnings["binary mask"] = (
                f"its mask {path} holds only 0 and 255, and 255 means ignore; --binary-masks "
                "stores such masks as 0 and 1"
            )
        return self._options.fitted_mask(mask)[None], warnings

    @cached_property
    def _have_other_classes(self) -> bool:
        """Among many classes, one mask may well hold only the background and ignored pixels."""
        for position in range(0, len(self.listing), len(self.listing) // _SAMPLED + 1):
            with suppress(DataError):  # It is reported in its turn.
                data = self.listing.read(position)
                if not _is_black_and_white(class_numbers(data, self._options.checked_header(data))):
                    return True
        return False


def _is_black_and_white(mask: Array) -> bool:
    return bool(((mask == 0) | (mask == IGNORED)).all())
