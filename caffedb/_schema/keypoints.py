"""Keypoints are stored as a vector of the x and the y of each. A point that is missing is NaN.

They are in pixels, and whole numbers are the centres of pixels, as in OpenCV. So the point (x, y)
lies on `image[:, y, x]`, and an image reaches from -0.5 to half a pixel below its width.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from string import digits
from typing import TYPE_CHECKING, Any

import numpy as np

from caffedb._format.arrays import Array, Shape, as_floats
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan
from caffedb._image.orientation import is_sideways, reversed_axes
from caffedb._image.resize import Fit
from caffedb._schema.classes import Names
from caffedb._schema.target import Histogram, Motion
from caffedb._schema.vector import POINTS_NAME, Vector, coordinates_among, numbers_of
from caffedb._util.wording import counted, option, quoted, shape_text, some_of
from caffedb.errors import DataError, UsageError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile
    from caffedb._schema import Schema

_AXIS = re.compile(r"(?<![a-zA-Z])[xy](?![a-z])|(?<![A-Z])[XY](?![a-zA-Z])")
_VISIBILITY = re.compile(r"(?i)(?<![a-z])(v|vis|visible|visibility)(?![a-z])")
_BOX = re.compile(r"(?i)(b|bounding|face)?[_ ]?box")
_FEWEST_FLAGS = 8
"""Fewer numbers that look like visibility flags may well be points at the edge of an image."""
_AS_MISSING = "write a missing point as NaN, or as empty cells"


class _Keypoints(Vector):
    name = plural = "keypoints"
    items, width = "points", 2
    follows_image = may_lack_values = True

    # Reading a user's labels.

    def columns(self, names: Names | None) -> Names | None:
        return names and tuple(f"{name}_{axis}" for name in names for axis in "xy")

    def names_of_columns(self, columns: Names | None) -> Names | None:
        if not (columns and (pairs := coordinates_among(columns))):
            return None
        if [at for _, *places in pairs for at in places] != [*range(len(columns))]:
            raise DataError(
                f"the columns {some_of([*map(quoted, columns)], 8)} are not the x and then the y "
                f"of each point; choose them with {option('label_column')} in a build, or first "
                "put them in that order with `caffedb copy --classes`"
            )
        return tuple(name for name, _, _ in pairs)

    def choose_columns(self, headings: Sequence[str], *, are_given: bool) -> list[int]:
        pairs = coordinates_among(tuple(headings))
        paired = [at for _, *places in pairs for at in places]
        for heading in (text for at, text in enumerate(headings) if at not in paired):
            if _AXIS.search(heading):
                raise DataError(
                    f"{quoted(heading)} has no column for its other coordinate; head the two "
                    f"alike, or choose whole pairs with {option('label_column')}"
                )
            if paired and _VISIBILITY.search(heading):
                raise DataError(
                    f"{quoted(heading)} may mark points as missing, whatever their x and y are; "
                    f"{_AS_MISSING}, and remove such columns"
                )
        points = [places for name, *places in pairs if are_given or not _BOX.match(name)]
        if points:
            return [at for places in points for at in places]
        named = [at for at, heading in enumerate(headings) if POINTS_NAME.search(heading)]
        if len(named) == 1:
            return named
        if not are_given and len({heading.rstrip(digits) for heading in headings}) > 1:
            raise DataError(
                f"its headings ({some_of([*map(quoted, headings)], 8)}) do not show the points; "
                "head them as in nose_x and nose_y, or name each x and then its y with "
                f"{option('label_column')}"
            )
        return []

    def arrange(self, labels: Array) -> Array:
        sides = [side for side in labels.shape[1:] if side != 1]
        if not sides or sides[-1] % 2 or sides[1:] not in ([], [2]):
            raise DataError(
                f"keypoints are pairs of x and y, as K x 2 or as 2K numbers in a row, but an image "
                f"has {shape_text(labels.shape[1:] or (1,))}; leave out all else, and {_AS_MISSING}"
            )
        points = as_floats(labels).reshape(len(labels), math.prod(sides) // 2, 2)
        whole = np.where(np.isnan(points).any(axis=2, keepdims=True), np.nan, points)
        return whole.reshape(len(labels), math.prod(sides))

    def check_sample(self, sample: Iterable[Array]) -> None:
        rows = [target.ravel() for target in sample]
        numbers = np.concatenate([np.empty(0), *rows])
        known = numbers[~np.isnan(numbers)]
        if (np.abs(known) <= 1.5).all() and len(np.unique(known % 1)) > 2:
            raise DataError(
                "the keypoints seem to be fractions of the image, as none is beyond 1.5; multiply "
                "them by its width and its height, or keep them with "
                f"{option('target_kind', 'vector')}"
            )
        flags = numbers[2::3] if all(len(row) % 3 == 0 for row in rows) else numbers[:0]
        could_be_flags = ((flags == 2) | ((flags >= 0) & (flags <= 1))).all()
        if could_be_flags and np.count_nonzero(flags) >= _FEWEST_FLAGS and numbers.max() > 2:
            raise DataError(
                "every third number is 2 or from 0 to 1, as COCO's visibility or a confidence is, "
                f"but keypoints are pairs of x and y; leave those out, and {_AS_MISSING}"
            )

    def first_invalid(self, targets: Array, size: Shape) -> tuple[int, str] | None:
        points, sides = self.served(targets), np.array(size[::-1])
        # A point may lie beyond its image, as a chin does, but not by half of that.
        is_far = (np.abs(points - sides / 2) > sides).any(axis=2)
        # COCO and YOLO put missing points at (0, 0), but one of several may be in that corner.
        is_zero = (points == 0).all(axis=2)
        is_suspect = (is_zero.sum(axis=1) > 1) | is_zero.all(axis=1)
        is_marker = (points == -1).all(axis=2) | (is_zero & is_suspect[:, None])
        for row, number in np.argwhere(is_far | is_marker)[:1].tolist():
            x, y = points[row, number]
            cause = "far outside its image; give the points in the image's pixels"
            if not is_far[row, number]:
                cause = "which is how some tools mark a missing point; if it is real, add 0.01 to x"
            return row, f"its point {number} is at x {x:g} and y {y:g}, {cause}, and {_AS_MISSING}"
        return None

    # Storing and counting.

    def is_stored_as(self, form: RecordKind) -> bool:
        """Accept K x 2 as well, in which an array whose kind was not stated is stored."""
        channels, height, width = form.shape
        return channels % 2 == 0 if (height, width) == (1, 1) else (channels, width) == (1, 2)

    def served(self, block: Array) -> Array:
        if not self.is_stored_as(RecordKind(block.shape[1:], is_float=True)):
            raise DataError(
                f"a record of {shape_text(block.shape[1:])} is among the keypoints; `caffedb ls` "
                "shows which, and `caffedb copy --without` leaves it out"
            )
        return block.reshape(len(block), block[0].size // 2, 2).astype(np.float32, copy=False)

    def shows_classes(self, names: Names | None) -> bool:
        return True

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """Count the records that have each point."""
        rows = (numbers_of(record)[::2] for record in records)
        return Counter(point for xs in rows for point, x in enumerate(xs) if not math.isnan(x))

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram:
        points = Counter(dict.fromkeys(range(len(names)), 0) | counts)
        summary = f"{len(points):,}, each with the number of records that have it"
        return Histogram("points", summary, points, names)

    def summary(self, record: bytes, names: Names) -> str:
        numbers = numbers_of(record)
        points = zip(names or count(), numbers[::2], numbers[1::2], strict=False)
        shown = [f"{name}=({x:g}, {y:g})" for name, x, y in points if not math.isnan(x)]
        if not (missing := len(numbers) // 2 - len(shown)):
            return some_of(shown, 8)
        return f"{some_of(shown, 8)}; {missing} missing" if shown else f"{missing} missing"

    def caption(self, record: bytes, names: Names) -> str:
        known, total = len(self.count([record])), len(numbers_of(record)) // 2
        return (f"{known} of " if known < total else "") + counted(total, "point")

    # Moving and drawing.

    def fitted(self, target: Array, fit: Fit, schema: "Schema") -> Array:
        if not fit.moves:
            return target
        points = self.served(target[None]).astype(np.float64)
        points = points[..., ::-1] if is_sideways(fit.orientation) else points
        points = np.where(
            reversed_axes(fit.orientation), np.subtract(fit.size[::-1], 1) - points, points
        )
        window = fit.options.window_of(fit.size) or (0, 0, *fit.size)
        plan = (np.array([row]) for row in (fit.size, window, fit.new_size))
        points = _in_boxes(points, *plan)
        return points.astype(np.float32).reshape(target.shape)

    def check_motion(self, motion: Motion) -> None:
        if motion.mirrors and motion.flip_pairs is None:
            raise UsageError(
                "a mirror makes a left eye a right one, so it needs flip_pairs for keypoints: the "
                "pairs that change places, by number or by name, as in [(0, 1)], or [] if none do"
            )
        _partners(motion)

    def moved(self, targets: Array, plan: Plan, motion: Motion) -> Array:
        points = _in_boxes(self.served(targets), plan.frames, plan.boxes, plan.sizes)
        partners = _partners(motion)
        if max(partners, default=0) >= (known := points.shape[1]):
            raise UsageError(
                f"flip_pairs has the number {max(partners)}, but there are "
                f"{counted(known, 'point')}; number the points from 0, and not their x and y"
            )
        mirrored = points * (-1, 1) + (plan.sizes[:, None, ::-1] - 1) * (1, 0)
        mirrored[:, list(partners)] = mirrored[:, list(partners.values())]
        points = np.where(plan.mirrors[:, None, None], mirrored, points)
        return points.astype(np.float32).reshape(targets.shape)

    def from_user(self, result: Any, target: Array, size: Shape) -> Array:
        """Accept any floats, as arithmetic makes float64. A point that left the image is lost."""
        before = self.served(target[None])[0]
        if isinstance(result, np.ndarray) and result.dtype.kind == "f":
            if result.shape[1:] == (2,) and len(result) < len(before):
                raise UsageError(
                    f"{len(result)} of the {len(before)} keypoints; keep each in its place, as "
                    "albumentations does with remove_invisible=False"
                )
            result = result.astype(np.float32)
        points = super().from_user(result, target, size).reshape(-1, 2)
        if np.isnan(points).any(axis=1).sum() < np.isnan(before).any(axis=1).sum():
            raise UsageError(
                "a place for a point that was missing; keep its NaN, by giving another library "
                "only the points that have none"
            )
        is_inside = ((points >= -0.5) & (points < np.subtract(size[::-1], 0.5))).all(axis=1)
        is_kept = is_inside | (points == before).all(axis=1)
        return np.where(is_kept[:, None], points, np.float32("nan")).reshape(target.shape)

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.draw_points(target.reshape(-1, 2), names)

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        tile.draw_image(record.reshape(-1, 1, 1), self.columns(names) or ())


def _in_boxes(points: Array, frames: Array, boxes: Array, sizes: Array) -> Array:
    """Return N x K x 2 points after a box of each image is scaled to a size, as in a `Plan`.

    A point is lost with the pixel that is nearest to it. So one that lies beyond an edge of its
    image stays for as long as that edge does.
    """
    corners, sides = boxes[:, None, 1::-1], boxes[:, None, :1:-1]
    from_edge = points.astype(np.float64) + 0.5
    nearest = from_edge.clip(0.001, frames[:, None, ::-1] - 0.001)
    is_kept = ((nearest >= corners) & (nearest < corners + sides)).all(axis=2, keepdims=True)
    return np.where(is_kept, (from_edge - corners) * sizes[:, None, ::-1] / sides - 0.5, np.nan)


def _partners(motion: Motion) -> dict[int, int]:
    """Map each point that a mirror exchanges to the point that takes its place."""
    partners: dict[int, int] = {}
    for pair in motion.flip_pairs or ():
        left, right = (_number_of(point, motion.schema.names or ()) for point in pair)
        if partners.setdefault(left, right) != right or partners.setdefault(right, left) != left:
            raise UsageError(f"flip_pairs has {pair} and another pair with such a point; drop one")
    return partners


def _number_of(point: int | str, names: Names) -> int:
    if isinstance(point, str) and names.count(point) != 1:
        known = f"theirs are {some_of([*map(quoted, names)], 20)}" if names else "they have none"
        raise UsageError(
            f"flip_pairs has {quoted(point)}, which is not the name of one of the keypoints: "
            f"{known}; correct it, or give its number from 0"
        )
    return names.index(point) if isinstance(point, str) else point


KEYPOINTS = _Keypoints()
