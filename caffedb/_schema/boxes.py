"""Boxes have a class each, and are stored beside their image in SSD's AnnotatedDatum."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf import text_format

from caffedb._format.arrays import Shape
from caffedb._image.move import Plan
from caffedb._image.orientation import is_sideways, reversed_axes
from caffedb._image.resize import Resizer
from caffedb._schema.classes import UNUSED, Classes, Names, placeholder
from caffedb._schema.target import Histogram, Moves, Target
from caffedb._util.wording import counted, quoted, some_of
from caffedb.datum import Boxes, parse_boxes
from caffedb.errors import DataError, UsageError
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.label_map_pb2 import LabelMap

if TYPE_CHECKING:
    from caffedb._image.tile import Tile

BACKGROUND = "none_of_the_above"
"""SSD's name for label 0."""
NO_CLASS = re.compile(rf"(?i)_*background_*|{BACKGROUND}|{re.escape(UNUSED)}")
"""The names that say that a label is the background."""
LARGEST_FRACTION = 2
"""A box may reach beyond its image, but not by a whole image. Larger corners are pixels."""
SSD_LABEL = -1
"""The label of the Datum in a record with boxes."""


class _Boxes(Target):
    name, plural = "boxes", "images with boxes"
    items, ignore_label = "boxes", 0
    is_annotation, export_name = True, "objects"

    def shows_classes(self, names: Names | None) -> bool:
        return True

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram:
        summary = f"{counts.total():,}, with {counted(len(counts), 'distinct label')}"
        return Histogram("boxes", summary if counts else "none", counts, names)

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        annotated = filter(None, map(parse_boxes, records))
        return Counter(label for boxes in annotated for label in boxes.labels.tolist())

    def summary(self, record: bytes, names: Names) -> str:
        shown = [
            f"{count} {names[label]}" if 0 <= label < len(names) else f"{count} of {label}"
            for label, count in self.count([record]).items()
        ]
        return some_of(shown, 8) or "no boxes"

    def caption(self, record: bytes, names: Names) -> str:
        shown = []
        for label, count in self.count([record]).most_common():
            name = names[label] if 0 <= label < len(names) else label
            shown.append(f"{name} x{count}" if count > 1 else name)
        return some_of(shown, 8) or "no boxes"

    def merge_names(
        self, old: Names, new: Names, in_full: Callable[[], Names]
    ) -> tuple[Names, Moves]:
        """Match label 0, the background, whatever its name."""
        for names in (old, new):
            if new[0] != old[0] and self.is_a_class(0, names):
                raise DataError(
                    f"one calls label 0 {quoted(names[0])}, which is the background in SSD; give "
                    "both the same classes with `caffedb copy --classes`"
                )
        return super().merge_names(old, (old[0], *new[1:]), in_full)

    def renumber(self, record: bytes, moves: Moves) -> bytes:
        """Give merged classes one group, and drop the boxes that become background."""
        message = AnnotatedDatum.FromString(record)
        message.ClearField("annotation_group")
        first_old: dict[int, int] = {}
        groups = {}
        for group in AnnotatedDatum.FromString(record).annotation_group:
            old, label = group.group_label, moves.get(group.group_label, group.group_label)
            if label == self.ignore_label != old:
                continue
            if first_old.setdefault(label, old) == old:  # Groups of one old class stay apart.
                groups[label] = message.annotation_group.add(group_label=label).annotation
            for box in group.annotation:
                box.instance_id = len(groups[label])
                if box.bbox.HasField("label"):
                    box.bbox.label = moves.get(box.bbox.label, box.bbox.label)
                groups[label].append(box)
        return message.SerializeToString()

    def number_classes(self, classes: Classes) -> Classes:
        """Put the background first, unless the classes have it."""
        if classes.has_background or NO_CLASS.fullmatch(classes.names[0]):
            return classes
        in_full = classes.in_full
        return replace(
            classes,
            names=(BACKGROUND, *classes.names),
            aliases=[(alias, label + 1) for alias, label in classes.aliases],
            in_full=in_full and (lambda: (BACKGROUND, *in_full())),
        )

    def is_a_name(self, number: int, name: str) -> bool:
        return bool(number) and super().is_a_name(number, name)

    def is_a_class(self, number: int, names: Sequence[str]) -> bool:
        """Accept label 0 only where it has the name of a class, as in some databases."""
        return bool(number) or (names[0] != placeholder(0) and not NO_CLASS.fullmatch(names[0]))

    def to_user(self, target: Boxes) -> Boxes:
        return target  # They were parsed for this call, so they need no copy.

    def from_user(self, result: Any, target: Boxes, size: Shape) -> Boxes:
        if not isinstance(result, Boxes):
            kind = type(result).__name__
            raise UsageError(f"the type {kind} for boxes; return caffedb.Boxes(corners, labels)")
        if fault := describe_invalid(result):
            raise UsageError(f"boxes in which {fault}; give xmin, ymin, xmax and ymax")
        corners = result.corners
        if len(result) and (corners >= 0).all() and (corners > LARGEST_FRACTION).any(axis=1).all():
            raise UsageError("boxes in pixels; divide their corners by the width and the height")
        return clipped(result)

    def draw(self, tile: "Tile", target: Boxes, names: Names) -> None:
        tile.draw_boxes(
            target.corners, target.labels.tolist(), names, thin=target.difficult.tolist()
        )
        tile.caption = ["1 box" if len(target) == 1 else f"{len(target):,} boxes"]


BOXES = _Boxes()


def annotation(boxes: Boxes) -> bytes:
    """Encode what follows the Datum in a record: a group for each class, as in convert_annoset."""
    # SSD's layer goes by the presence of the type, though it is 0.
    message, groups = AnnotatedDatum(type=AnnotatedDatum.BBOX), {}
    fields = boxes.corners.tolist(), boxes.labels.tolist(), boxes.difficult.tolist()
    for (xmin, ymin, xmax, ymax), label, difficult in zip(*fields, strict=True):
        if label not in groups:
            groups[label] = message.annotation_group.add(group_label=label).annotation
        box = groups[label].add(instance_id=len(groups[label])).bbox
        box.xmin, box.ymin, box.xmax, box.ymax, box.difficult = xmin, ymin, xmax, ymax, difficult
    return message.SerializeToString()


def label_map(names: Names) -> bytes:
    """Return the text that SSD's nets name as their label_map_file."""
    message = LabelMap()
    for label, name in enumerate(names):
        if name != UNUSED:
            message.item.add(name=name, label=label, display_name=name)
    return text_format.MessageToString(message, as_utf8=True).encode()


def exported(boxes: Boxes, size: Shape) -> list[dict[str, Any]]:
    """Return the boxes as COCO has them, in the pixels of an image of this height and width."""
    sides = np.array(size[::-1] * 2)
    pixels = boxes.corners * sides.astype(np.float64)
    # Two decimals, wherever they give the same float32 again.
    short = pixels.round(2)
    pixels = np.where((short / sides).astype(np.float32) == boxes.corners, short, pixels)
    bboxes = np.concatenate([pixels[:, :2], (pixels[:, 2:] - pixels[:, :2]).round(12)], axis=1)
    return [
        {"bbox": bbox, "area": round(bbox[2] * bbox[3], 4), "label": label, "difficult": difficult}
        for bbox, label, difficult in zip(
            bboxes.tolist(), boxes.labels.tolist(), boxes.difficult.tolist(), strict=True
        )
    ]


def describe_invalid(boxes: Boxes) -> str | None:
    """Describe the first box whose corners are reversed or not finite, if there is one."""
    corners = boxes.corners
    is_right = np.isfinite(corners).all(axis=1) & (corners[:, :2] <= corners[:, 2:]).all(axis=1)
    if is_right.all():
        return None
    wrong = corners[number := int(is_right.argmin())]
    shown = ", ".join(f"{corner:g}" for corner in wrong)
    what = "reversed" if np.isfinite(wrong).all() else "not all numbers"
    return f"the corners of box {number} are {what}: xmin, ymin, xmax and ymax are {shown}"


def _in_window(boxes: Boxes, frame: Shape, window: Sequence[float]) -> Boxes:
    """Express boxes as fractions of a window: a top, left, height and width in pixels."""
    top, left, height, width = window
    pixels = boxes.corners * np.array([frame[1], frame[0]] * 2, np.float64)
    return Boxes((pixels - [left, top] * 2) / ([width, height] * 2), boxes.labels, boxes.difficult)


def clipped(boxes: Boxes) -> Boxes:
    """Clip boxes to the image, and drop those that then have no area."""
    corners = boxes.corners.clip(0, 1)
    # A box that only touched a crop's edge is left with a sliver by rounding.
    kept = (corners[:, 2:] - corners[:, :2] > 1e-6).all(axis=1)
    return Boxes(corners[kept], boxes.labels[kept], boxes.difficult[kept])


def turned(boxes: Boxes, orientation: int) -> Boxes:
    """Turn boxes with an image that is set upright by this EXIF orientation."""
    corners = boxes.corners[:, [1, 0, 3, 2]] if is_sideways(orientation) else boxes.corners.copy()
    across, down = reversed_axes(orientation)
    if across:
        corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
    if down:
        corners[:, [1, 3]] = 1 - corners[:, [3, 1]]
    return Boxes(corners, boxes.labels, boxes.difficult)


def fitted(boxes: Boxes, orientation: int, upright: Shape, options: Resizer) -> Boxes:
    """Move boxes with an image that is set upright, which gives it this size, and is resized."""
    boxes = turned(boxes, orientation) if orientation != 1 else boxes
    if not (window := options.window_of(upright)):
        return boxes
    boxes = _in_window(boxes, upright, window)
    return clipped(boxes) if options.resize_mode == "crop" else boxes


def moved(boxes: Boxes, plan: Plan, row: int) -> Boxes:
    """Move boxes as the plan moves the image in that row, and clip them to the result."""
    boxes = clipped(_in_window(boxes, plan.frames[row].tolist(), plan.boxes[row].tolist()))
    return turned(boxes, 2) if plan.mirrors[row] else boxes
