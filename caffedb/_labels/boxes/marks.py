"""What an annotation says of one image, whatever its format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from caffedb._util.wording import quoted
from caffedb.errors import DataError

Class = str | int
"""A name, or else a label."""

_LARGEST_CORNER = 1e9


@dataclass(slots=True)
class Marks:
    size: tuple[float, float] | None = None
    """The height and width that the annotation gives its image."""
    are_fractions: bool = False
    """Whether the corners are shares of the image's sides, and not pixels."""
    counts_from_zero: bool = False
    """Whether its file numbers the classes from 0, so that each number here is one more."""
    classes: list[Class] = field(default_factory=list)
    corners: list[float] = field(default_factory=list)
    """xmin, ymin, xmax and ymax, box after box."""
    difficult: list[bool] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    """Which object of its file each box is."""
    fault: str | None = None
    """The first, if the image is to be refused or skipped. It names its place."""

    def add(self, place: str, kind: Class, corners: Sequence[float], difficult: bool) -> None:
        left, top, right, bottom = corners
        if kind == "":
            raise DataError("it has no class")
        if right < left or bottom < top:
            shown = ", ".join(f"{corner:g}" for corner in corners)
            raise DataError(f"its corners are reversed: xmin, ymin, xmax and ymax are {shown}")
        self.places.append(place)
        self.classes.append(kind)
        self.corners += corners
        self.difficult.append(difficult)


@dataclass(frozen=True)
class Table:
    """A file that annotates many images."""

    by_name: dict[str, Marks]
    class_names: Sequence[str] = ()
    """In its own order, if it has one. Its classes are then labels, from 1."""
    class_ids: Sequence[str] = ()
    """What else `--classes` may call each."""


def number_in(value: object, what: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _LARGEST_CORNER:
        shown = "missing" if value in (None, "") else f"{quoted(str(value)[:40])}, not a number"
        raise DataError(f"its {what} is {shown}")
    return number


def size_in(height: object, width: object) -> tuple[float, float] | None:
    """None where a size is missing, 0 or unreadable, as it often is."""
    try:
        size = number_in(height, "height"), number_in(width, "width")
    except DataError:
        return None
    return size if min(size) >= 1 else None


def is_set(flag: object) -> bool:
    """Tools write "1", "true" and "Unspecified"."""
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
