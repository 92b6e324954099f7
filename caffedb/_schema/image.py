"""A picture that is no mask, such as a depth map or a sharper copy of the image."""

from typing import TYPE_CHECKING

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan, moved
from caffedb._schema.classes import Names
from caffedb._schema.target import Target
from caffedb._util.wording import shape_text, warn
from caffedb.errors import DataError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile

_WIDEST_TABLE = 4


class Picture(Target):
    name, plural = "image", "images that are targets"
    has_own_database = is_picture = True
    holds_classes = False
    padding = 0
    """What it holds where its image is padded."""

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[1:] != (1, 1)

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.blend(target.reshape(-1, *target.shape[-2:]))

    def moved(self, target: Array, plan: Plan) -> Array:
        size, frame = target.shape[1:], tuple(plan.frames[0].tolist())
        if plan.only_mirrors:
            _check_for_a_mirror(target, frame)
            return target[:, :, ::-1] if plan.mirrors[0] else target
        if size != frame:
            raise DataError(
                f"{_sizes(size, frame)}, so they cannot be cropped or scaled alike; build both in "
                "one size"
            )
        interpolation = "nearest" if target.dtype == np.uint8 else "bilinear"
        return moved(target, plan, interpolation, self.padding)


def is_a_table(size: Shape, frame: Shape) -> bool:
    """Numbers such as the corners of a shape have rows and columns too, but few of either."""
    return min(size) <= _WIDEST_TABLE and not _has_proportions(size, frame)


def _has_proportions(size: Shape, frame: Shape) -> bool:
    """Whether a picture of `size` is one of `frame` at some scale, to the nearest pixel."""
    return abs(size[0] * frame[1] - size[1] * frame[0]) < max(*size, *frame)


def _check_for_a_mirror(target: Array, frame: Shape) -> None:
    size = target.shape[1:]
    remedy = "store numbers that are no picture as one vector, with reshape(len(labels), -1)"
    if is_a_table(size, frame):
        raise DataError(
            f"{_sizes(size, frame)}, so it is no picture of it, and cannot be mirrored; {remedy}, "
            "or leave out mirror"
        )
    if size != frame and (min(size) <= _WIDEST_TABLE or not _has_proportions(size, frame)):
        warn(f"targets of {shape_text(size)} are mirrored as pictures of their images; {remedy}")


def _sizes(size: Shape, frame: Shape) -> str:
    return f"the target is {shape_text(size)}, but its image is {shape_text(frame)}"


IMAGE = Picture()
