"""Which file is the mask of which image."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.finding import (
    find_file,
    images_with_stem,
    is_absolute,
    path_inside,
    relative_paths,
)
from caffedb._labels.listing import Listing
from caffedb._labels.splits import warn_of_other_split
from caffedb._util.wording import command, counted, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError

_TRIED = 20
_MOST_GUESSES = 50


@dataclass(frozen=True)
class Masks:
    """A mask has its image's relative path, with one suffix in the place of the other."""

    images: Container
    root: Container
    are_among_images: bool = False
    image_suffix: str = ""
    mask_suffix: str = ""

    def keeps(self, path: str) -> bool:
        """Whether a path under the images' root may be an image, or lead to one."""
        if path.endswith("/"):
            return self.are_among_images or self.images.identity(path) != self.root.identity("")
        return not self.is_a_mask(path) and self.is_an_image(path)

    def is_a_mask(self, path: str) -> bool:
        """Of a file among the images. Where it has both suffixes, the longer counts."""
        if not self.are_among_images or (as_mask := _without(path, self.mask_suffix)) is None:
            return False
        as_image = _without(path, self.image_suffix)
        return as_image is None or len(as_mask) < len(as_image) or not self.image_suffix

    def is_an_image(self, path: str) -> bool:
        return _without(path, self.image_suffix) is not None

    def find(self, listing: Listing) -> Listing:
        """A mask that is missing is listed under the path that it should have."""
        masks, owners, shared = Listing(self.root), dict[str, str](), []
        for position in range(len(listing)):
            image, (stem, stems) = listing.relative_path(position), self._stems(listing, position)
            each = (self._files(own, listing.root.top) for own in stems)
            if len(found := next(filter(None, each), [])) > 1:
                raise DataError(
                    f"{listing.place(position)}: its mask could be "
                    f"{some_of([self.root.place(path) for path in found], 5, ' or ')}; keep only "
                    "one there, or add its ending to --mask-suffix"
                )
            usual = stem + self.mask_suffix + ("" if _has_ending(self.mask_suffix) else ".png")
            path = found[0] if found else usual
            if self.are_among_images and path == image:
                raise DataError(
                    f"{listing.place(position)}: with --mask-suffix {self.mask_suffix} it would be "
                    "its own mask; leave it out of the list, or name each mask in the list"
                )
            masks.append(path, path)
            folder = posixpath.dirname(image)
            if found and is_absolute(image) and owners.setdefault(path, folder) != folder:
                shared.append(position)
        if shared:
            warn(
                f"{listing.place(shared[0])} gets the mask {masks.path(shared[0])}, as does its "
                f"namesake in {owners[masks.relative_path(shared[0])]}; give the folders under "
                "which images and masks have the same paths, or name each mask in the list"
            )
        if listing:
            warn_of_other_split(listing.path(0), masks.path(0))
        return masks

    def advice(self, listing: Listing) -> str | None:
        """The suffixes with which half of the first images would have a mask."""
        tried, working = range(min(len(listing), _TRIED)), {}
        for guess, near in self._guesses(listing):
            paths = map(listing.relative_path, tried)
            stems = (_without(path, guess.image_suffix) for path in paths)
            found = sum(bool(stem and guess._files(stem, listing.root.top)) for stem in stems)
            if 2 * found >= len(tried):
                options = {"--image-suffix": guess.image_suffix, "--mask-suffix": guess.mask_suffix}
                words = (_option(name, value) for name, value in options.items() if value)
                working[near] = " ".join(words) or "no suffix"
        return (
            some_of([f"for {near}, give {own}" for near, own in working.items()], 6, "; ") or None
        )

    def _guesses(self, listing: Listing) -> Iterator[tuple["Masks", str]]:
        folder, name = posixpath.split(IMAGE_SUFFIX.sub("", listing.relative_path(0)))
        try:
            files = [own for own, is_folder in self.root.entries(folder) if not is_folder]
        except NotFoundError:
            return
        ends = [len(name), *(gap.start() for gap in re.finditer(r"(?<=.)[-_. ]", name))]
        for end in sorted(ends, reverse=True):
            near = [own for own in files if re.match(rf"{re.escape(name[:end])}[\W_]", own)]
            for own in near[:_MOST_GUESSES]:
                path = posixpath.join(folder, own)
                is_itself = self.are_among_images and path == listing.relative_path(0)
                if _has_ending(own) and not is_itself:
                    suffix = IMAGE_SUFFIX.sub("", own[end:])
                    guess = replace(self, image_suffix=name[end:], mask_suffix=suffix)
                    yield guess, self.root.place(path)
            if len(near) > self.are_among_images:
                return

    def _stems(self, listing: Listing, position: int) -> tuple[str, list[str]]:
        image = listing.relative_path(position)
        usual, paths = relative_paths(image, [listing.root])
        if is_absolute(image) and self.mask_suffix == self.image_suffix:
            itself = path_inside(self.root, image)  # The masks' folder may hold the images' too.
            paths = [path for path in paths if path != itself]
        if (stem := _without(usual, self.image_suffix)) is None:
            raise DataError(
                f"{listing.place(position)}: its name does not end in {quoted(self.image_suffix)}; "
                "correct --image-suffix"
            )
        return stem, [own for path in paths if (own := _without(path, self.image_suffix))]

    def _files(self, stem: str, top: str) -> list[str]:
        """`top` is that of the images' archive, whose last folder the masks may have too."""
        for start in dict.fromkeys(["", top and posixpath.basename(top[:-1]) + "/"]):
            path = start + stem + self.mask_suffix
            if _has_ending(self.mask_suffix):
                found = [file[1] for file in [find_file(self.root, path)] if file]
            else:
                found = images_with_stem(self.root, path)
            if found:
                return found
        return []


def check_masks_exist(listing: Listing, masks: Listing, finder: Masks | None) -> None:
    missing = [i for i in range(len(masks)) if not masks.root.has_file(masks.relative_path(i))]
    if not missing:
        return
    advice = finder.advice(listing) if finder and len(missing) == len(masks) else None
    remedy = advice or "add them, or go on without those images with --skip-bad"
    suffix = finder.mask_suffix if finder and finder.are_among_images else ""
    if suffix and not advice and suffix in posixpath.basename(listing.relative_path(missing[0])):
        remedy = f"if files with {quoted(suffix)} inside their names are further masks, join them "
        remedy += "into one for each image, since --skip-bad would only leave them out"
    lines = [f"{listing.place(i)} has no mask, such as {masks.path(i)}" for i in missing[:10]]
    count = f"{len(missing):,} of {counted(len(masks), 'mask')}"
    raise NotFoundError("\n  ".join([f"cannot find {count}; {remedy}", *lines]))


def _without(path: str, suffix: str) -> str | None:
    """A suffix stands before the ending, or includes it. None if the path does not have it."""
    text = path if _has_ending(suffix) else IMAGE_SUFFIX.sub("", path)
    return text.removesuffix(suffix) if text.endswith(suffix) else None


def _has_ending(name: str) -> bool:
    return bool(IMAGE_SUFFIX.search(name)) or os.path.splitext(f"x{name}")[1] == ".npy"


def _option(name: str, value: str) -> str:
    return f"{name}{'=' if value.startswith('-') else ' '}{command(value)}"
