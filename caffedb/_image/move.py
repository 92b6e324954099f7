"""Cutting, padding, scaling and mirroring pictures. An image and its mask go the same way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._image.layout import copy_into, is_interleaved, mirrored, padded, windows
from caffedb._image.opencv import opencv
from caffedb._image.resample import Box, Warps, nearest_chw

_SLACK = 1e-6  # Of a pixel, for an edge that arithmetic has only just missed.


@dataclass
class Plan:
    """What a transform does to some images. Each array has a row for each."""

    frames: Indices
    """The height and width of the image, as it is stored."""
    boxes: Array
    """The top, left, height and width of the part that is taken."""
    sizes: Indices
    """The height and width of the result."""
    mirrors: Array
    fits: Array
    """False where the crop is larger than the image."""
    scales: bool
    """Otherwise the boxes are of whole pixels, and have those sizes."""
    padding: int
    """With any, a box may reach beyond its frame."""

    def __getitem__(self, rows: slice) -> "Plan":
        arrays = self.frames[rows], self.boxes[rows], self.sizes[rows], self.mirrors[rows]
        return Plan(*arrays, self.fits[rows], self.scales, self.padding)

    def __setitem__(self, rows: slice, other: "Plan") -> None:
        for name in ("frames", "boxes", "sizes", "mirrors", "fits"):
            getattr(self, name)[rows] = getattr(other, name)

    @property
    def only_mirrors(self) -> bool:
        return not (self.scales or self.padding) and self.sizes.tolist() == self.frames.tolist()


def move_together(images: Array, plan: Plan) -> Array:
    """NCHW images of one size that are not scaled, in a few calls. The result is new."""
    size, (tops, lefts) = tuple(plan.sizes[0].tolist()), plan.boxes[:, :2].T + plan.padding
    result = windows(padded(images, plan.padding), size, np.arange(len(images)), tops, lefts)
    if len(chosen := np.flatnonzero(plan.mirrors)):
        # Reversing whole images and then the order of their rows beats many short rows.
        flat, row = result.reshape(len(result), -1), f"V{size[1] * result.itemsize}"
        flat.view(row)[chosen] = np.ascontiguousarray(mirrored(flat[chosen])).view(row)[:, ::-1]
    return result


class Mover:
    """Carries out a plan image by image. All arithmetic is done first, for all of them.

    reductions: by how much each image's sides are smaller than its frame's.
    fill: what the padding holds.
    blends: False for class numbers, which are scaled by the nearest pixel.
    """

    def __init__(
        self, plan: Plan, reductions: Indices | None = None, fill: int = 0, blends: bool = True
    ) -> None:
        self._scales, self._fill, self._mirrors = plan.scales, fill, plan.mirrors
        self._boxes, sizes, self._insides = plan.boxes, plan.sizes, None
        if plan.padding:
            self._boxes, corners, sizes = _without_padding(plan)
            self._insides = np.concatenate([corners, corners + sizes], axis=1).tolist()
        self._warps = None
        if plan.scales and blends:
            boxes = self._boxes if reductions is None else self._boxes / reductions[:, None]
            self._warps = Warps(boxes, np.maximum(sizes, 1), plan.mirrors)

    def move(self, rows: slice, images: Sequence[Array], out: Array) -> None:
        """Write these rows' HWC images, which are alike, to an NHWC array.

        If they are blended, that must have their layout: interleaved, or in planes.
        """
        places: Sequence[Array] | Array = out
        if self._insides is not None:
            out[...] = self._fill
            insides = zip(out, self._insides[rows], strict=True)
            places = [own[top:bottom, left:right] for own, (top, left, bottom, right) in insides]
        if self._warps is None:
            take = _nearest if self._scales else _cut
            boxes, mirrors = self._boxes[rows].tolist(), self._mirrors[rows].tolist()
            for image, box, mirror, place in zip(images, boxes, mirrors, places, strict=True):
                take(image.transpose(2, 0, 1), box, mirror, place.transpose(2, 0, 1))
        elif not is_interleaved(images[0].transpose(2, 0, 1)):
            for plane in (np.s_[..., channel] for channel in range(out.shape[3])):
                self._warps.run(
                    rows, [own[plane] for own in images], [own[plane] for own in places]
                )
        elif images[0].strides[2] > 0:
            self._warps.run(rows, images, places)
        elif out.strides[3] < 0:  # OpenCV's rounding depends on the order in memory.
            backwards = ([own[..., ::-1] for own in each] for each in (images, places))
            self._warps.run(rows, *backwards)
        else:
            self._warps.run(rows, [own[..., ::-1] for own in images], places)
            together = out.reshape(len(out), -1, 3)
            opencv().cvtColor(together, opencv().COLOR_BGR2RGB, together)


def _cut(image: Array, box: list[int], mirror: bool, out: Array) -> None:
    top, left, height, width = map(int, box)
    image = image[:, top : top + height]
    if mirror and out.size:
        image, left = mirrored(image), image.shape[2] - left - width
    copy_into(out, image[:, :, left : left + width])


def _nearest(image: Array, box: list[float], mirror: bool, out: Array) -> None:
    if out.size:
        out[...] = nearest_chw(image, Box(*box), out.shape[1:], mirror=mirror)


def _without_padding(plan: Plan) -> tuple[Array, Indices, Indices]:
    """The boxes that lie wholly on the images, and their corners and sizes in the results."""
    starts, steps = plan.boxes[:, :2], plan.boxes[:, 2:] / plan.sizes
    firsts = np.ceil(-starts / steps - _SLACK).clip(0, plan.sizes)
    stops = np.floor((plan.frames - starts) / steps + _SLACK).clip(firsts, plan.sizes)
    sizes = stops - firsts
    boxes = np.concatenate([np.maximum(starts + firsts * steps, 0), sizes * steps], axis=1)
    firsts[:, 1] = np.where(plan.mirrors, plan.sizes[:, 1] - stops[:, 1], firsts[:, 1])
    return boxes, firsts.astype(np.int64), sizes.astype(np.int64)
