"""A picture is a target that has pixels and is no mask, such as a depth map or a sharper copy."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from caffedb._format.arrays import Array, Shape, as_floats
from caffedb._format.encode import RecordKind
from caffedb._image.codec import to_chw, to_hwc
from caffedb._image.move import Plan, moved
from caffedb._image.orientation import upright
from caffedb._image.resize import Extent, Fit
from caffedb._schema.classes import Names
from caffedb._schema.target import Motion, Target, check_result
from caffedb._util.wording import option, shape_text
from caffedb.datum import form_of
from caffedb.errors import DataError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile
    from caffedb._schema import Schema

_WIDEST_TABLE = 4
_SAMPLED_PIXELS = 4096


class Picture(Target):
    name, plural = "image", "images that are targets"
    has_label_database = follows_image = is_picture = True
    holds_classes = False
    padding = 0
    """What it holds where its image is padded."""

    @property
    def size_advice(self) -> str:
        """The remedy for a picture that does not fit its image."""
        return "give it the image's size, or a whole multiple of that such as 2x"

    def arrange(self, labels: Array) -> Array:
        return labels if labels.dtype in (np.uint8, np.bool_) else as_floats(labels)

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[1:] != (1, 1)

    def summary(self, record: bytes, names: Names) -> str:
        return f"image of {shape_text(form_of(record).shape)}"

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.draw_beside(target.reshape(-1, *target.shape[-2:]))

    def scale_factor(self, size: Shape, image: Shape) -> int | None:
        """Return how many times as high and as wide as its image a target is, if that is whole."""
        multiple = size[0] // image[0]
        return multiple if size == (multiple * image[0], multiple * image[1]) else None

    def blends(self, target: Array, schema: "Schema") -> bool:
        """Return whether scaling may mix its values. If not, it takes the nearest pixel."""
        if target.dtype != np.uint8:
            return not has_holes(target)
        # Bytes that are neither gray nor colour may be several masks, unless someone has said.
        return len(target) in (1, 3) or schema.kind_is_stated

    def fitted(self, target: Array, fit: Fit, schema: "Schema") -> Array:
        pixels = upright(to_hwc(target), fit.orientation)
        if not (multiple := self.scale_factor(size := pixels.shape[:2], fit.size)):
            raise DataError(
                f"it is {shape_text(size)}, but the image is {shape_text(fit.size)}; "
                f"{self.size_advice}"
            )
        extent = Extent(fit.size, multiple=multiple)
        blends = not fit.moves or self.blends(target, schema)  # Looking for holes takes time.
        return to_chw(fit.options.resize(pixels, extent, blends=blends, fill=self.padding))

    def moved(self, targets: Array, plan: Plan, motion: Motion) -> Array:
        [target], size, frame = targets, targets.shape[2:], tuple(plan.frames[0].tolist())
        if plan.only_mirrors:
            _check_for_a_mirror(size, frame, motion.schema)
            return targets[..., ::-1] if plan.mirrors[0] else targets
        if not (multiple := self.scale_factor(size, frame)):
            remedy = _numbers_advice() if is_a_table(size, frame) else self.size_advice
            raise DataError(
                f"{_sizes(size, frame)}, so they cannot be cropped or scaled alike; {remedy}"
            )
        if multiple > 1:
            plan = replace(plan, boxes=plan.boxes * multiple, sizes=plan.sizes * multiple)
        blends = not plan.scales or self.blends(target, motion.schema)
        interpolation = motion.interpolation if blends else "nearest"
        return moved(target, plan, interpolation, self.padding)[None]

    def to_user(self, target: Array) -> Array:
        return to_hwc(target).copy()

    def from_user(self, result: Any, target: Array, size: Shape) -> Array:
        check_result(result, to_hwc(target))
        return to_chw(result)


def has_holes(values: Array) -> bool:
    """Return whether a deep CHW or HW picture marks missing values, which scaling must not blend.

    A hole is NaN or infinite. In a single channel it may also be 0, unless the other values run
    down to 0 as those of a photo or a heat map do: to 1% of their median, or in even steps.
    """
    if values.dtype == np.uint8:
        return False
    if values.ndim == 3 and len(values) > 1:
        return not np.isfinite(values).all()
    low, high = float(values.min()), float(values.max())
    if low != 0 or not 0 < high < np.inf:
        return not np.isfinite(low + high)
    positive = values[values > 0]
    least = float(positive.min())
    # The largest value would not do as the scale, since the sky may be at any distance.
    median = float(np.median(positive[:: len(positive) // _SAMPLED_PIXELS + 1]))
    near = positive[(positive > least) & (positive <= 2 * least)]
    return least >= median / 100 and not (near.size and near.min() == 2 * least)


def is_a_table(size: Shape, frame: Shape) -> bool:
    """Return whether a target has too few rows or columns for a picture, as corners do."""
    return min(size) <= _WIDEST_TABLE and not _has_proportions(size, frame)


def _has_proportions(size: Shape, frame: Shape) -> bool:
    """Return whether a picture of `size` is one of `frame` at some scale, to the nearest pixel."""
    return abs(size[0] * frame[1] - size[1] * frame[0]) < max(*size, *frame)


def _check_for_a_mirror(size: Shape, frame: Shape, schema: "Schema") -> None:
    if is_a_table(size, frame):
        raise DataError(
            f"{_sizes(size, frame)}, so it is no picture of it, and cannot be mirrored; "
            f"{_numbers_advice()}"
        )
    is_unlike = size != frame and (min(size) <= _WIDEST_TABLE or not _has_proportions(size, frame))
    if is_unlike and not schema.kind_is_stated:
        raise DataError(
            f"{_sizes(size, frame)}, so it may be no picture of it. If it is one, say so with "
            f"`caffedb copy --target-kind {schema.target.name}`; {_numbers_advice()}"
        )


def _sizes(size: Shape, frame: Shape) -> str:
    return f"the target is {shape_text(size)}, but its image is {shape_text(frame)}"


def _numbers_advice() -> str:
    return (
        f"if it is points, say so with {option('target_kind', 'keypoints')} in a build or a "
        "copy, and store other numbers as one vector, with reshape(len(labels), -1)"
    )


IMAGE = Picture()
