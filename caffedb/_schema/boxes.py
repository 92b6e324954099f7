"""Boxes with a class each, beside their image in SSD's AnnotatedDatum."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf import text_format

from caffedb._format.arrays import Array, Shape
from caffedb._image.convert import ImageOptions
from caffedb._image.jpeg import is_sideways, reversed_axes
from caffedb._image.move import Plan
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
OWN_BACKGROUND = re.compile(r"(?i)_*background_*")
"""What people call it."""
NO_CLASS = re.compile(rf"{OWN_BACKGROUND.pattern}|{BACKGROUND}|{re.escape(UNUSED)}")
LARGEST_FRACTION = 2
"""A box may reach beyond its image, but not by a whole image. Larger corners are pixels."""
SSD_LABEL = -1
"""Of the Datum in a record with boxes."""


class _Boxes(Target):
    name, plural = "boxes", "images with boxes"
    instances, discarded = "boxes", 0
    is_annotation, export_name = True, "objects"

    def shows_classes(self, names: Names | None) -> bool:
        return True

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram:
        summary = f"{counts.total():,}, with {counted(len(counts), 'distinct label')}"
        return Histogram("boxes", summary if counts else "none", counts, names)

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        found = filter(None, map(parse_boxes, records))
        return Counter(label for boxes in found for label in boxes.labels.tolist())

    def summary(self, record: bytes, names: Names) -> str:
        counts = self.count([record]).items()
        shown = [f"{n} {names[own] if 0 <= own < len(names) else f'of {own}'}" for own, n in counts]
        return some_of(shown, 8) or "no boxes"

    def brief(self, record: bytes, names: Names) -> str:
        shown = [
            f"{names[own] if 0 <= own < len(names) else own}{f' x{n}' * (n > 1)}"
            for own, n in self.count([record]).most_common()
        ]
        return some_of(shown, 8) or "no boxes"

    def merged(self, old: Names, new: Names, in_full: Callable[[], Names]) -> tuple[Names, Moves]:
        """Label 0 is the background, whatever its name."""
        if new[0] != old[0] and (own := next(filter(self._names_a_class, (old, new)), None)):
            raise DataError(
                f"one calls label 0 {quoted(own[0])}, which is the background in SSD; give both "
                "the same classes with `caffedb copy --classes`"
            )
        return super().merged(old, (old[0], *new[1:]), in_full)

    def _names_a_class(self, names: Names) -> bool:
        return self.is_a_class(0, names)

    def renumbered(self, record: bytes, moves: Moves) -> bytes:
        """Classes that are merged get one group. A box of the background is no box."""
        message, merged = AnnotatedDatum.FromString(record), dict[int, tuple[int, Any]]()
        message.ClearField("annotation_group")
        for group in AnnotatedDatum.FromString(record).annotation_group:
            old, label = group.group_label, moves.get(group.group_label, group.group_label)
            if label == self.discarded != old:
                continue
            if merged.get(label, (old,))[0] == old:
                merged[label] = old, message.annotation_group.add(group_label=label).annotation
            boxes = merged[label][1]
            for each in group.annotation:
                each.instance_id = len(boxes)
                if each.bbox.HasField("label"):
                    each.bbox.label = moves.get(each.bbox.label, each.bbox.label)
                boxes.append(each)
        return message.SerializeToString()

    def listed(self, classes: Classes) -> Classes:
        """The background comes first, unless they have it."""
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
        """Some databases give label 0 the name of a class, and use it for one."""
        return bool(number) or (names[0] != placeholder(0) and not NO_CLASS.fullmatch(names[0]))

    def lent(self, target: Boxes) -> Boxes:
        return target  # Nothing else has them.

    def taken_back(self, result: Any, target: Boxes, size: Shape) -> Boxes:
        if not isinstance(result, Boxes):
            kind = type(result).__name__
            raise UsageError(f"the type {kind} for boxes; return caffedb.Boxes(corners, labels)")
        if fault := fault_of(result):
            raise UsageError(f"boxes in which {fault}; give xmin, ymin, xmax and ymax")
        are_beyond = (result.corners >= 0).all(axis=1) & (result.corners > LARGEST_FRACTION).any(
            axis=1
        )
        if len(result) and are_beyond.all():
            raise UsageError("boxes in pixels; divide their corners by the width and the height")
        return clipped(result)

    def draw(self, tile: "Tile", target: Boxes, names: Names) -> None:
        tile.outline(target.corners, target.labels.tolist(), names, thin=target.difficult.tolist())
        tile.caption = ["1 box" if len(target) == 1 else f"{len(target):,} boxes"]


BOXES = _Boxes()


def annotation(boxes: Boxes) -> bytes:
    """What follows the Datum in a record, as convert_annoset writes it: a group for each class."""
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
    """The text that SSD's nets name as their label_map_file."""
    message = LabelMap()
    for label, name in enumerate(names):
        if name != UNUSED:
            message.item.add(name=name, label=label, display_name=name)
    return text_format.MessageToString(message, as_utf8=True).encode()


def exported(boxes: Boxes, size: Shape) -> list[dict[str, Any]]:
    """In the pixels of an image of this height and width, as COCO has them."""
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


def fault_of(boxes: Boxes) -> str | None:
    """What makes them no boxes at all."""
    corners = boxes.corners
    is_right = np.isfinite(corners).all(axis=1) & (corners[:, :2] <= corners[:, 2:]).all(axis=1)
    if is_right.all():
        return None
    wrong = corners[number := int(is_right.argmin())]
    shown = ", ".join(f"{corner:g}" for corner in wrong)
    what = "reversed" if np.isfinite(wrong).all() else "not all numbers"
    return f"the corners of box {number} are {what}: xmin, ymin, xmax and ymax are {shown}"


def in_window(boxes: Boxes, frame: Shape, window: Sequence[float]) -> Boxes:
    """As fractions of a top, left, height and width in pixels, which may reach beyond the frame."""
    top, left, height, width = window
    pixels = boxes.corners * np.array([frame[1], frame[0]] * 2, np.float64)
    return _with_corners(boxes, (pixels - [left, top] * 2) / ([width, height] * 2))


def clipped(boxes: Boxes) -> Boxes:
    """To the image, and without those that then have no area."""
    corners = boxes.corners.clip(0, 1)
    # A box that only touched a crop's edge is left with a sliver by rounding.
    kept = (corners[:, 2:] - corners[:, :2] > 1e-6).all(axis=1)
    return Boxes(corners[kept], boxes.labels[kept], boxes.difficult[kept])


def turned(boxes: Boxes, orientation: int) -> Boxes:
    """With an image that is set upright by this EXIF orientation."""
    corners = boxes.corners[:, [1, 0, 3, 2]] if is_sideways(orientation) else boxes.corners.copy()
    across, down = reversed_axes(orientation)
    if across:
        corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
    if down:
        corners[:, [1, 3]] = 1 - corners[:, [3, 1]]
    return _with_corners(boxes, corners)


def fitted(boxes: Boxes, orientation: int, upright: Shape, options: ImageOptions) -> Boxes:
    """With an image that is set upright, so that it has this size, and is then resized."""
    boxes = turned(boxes, orientation) if orientation != 1 else boxes
    if not (window := options.window_of(upright)):
        return boxes
    boxes = in_window(boxes, upright, window)
    return clipped(boxes) if options.resize_mode == "crop" else boxes


def moved(boxes: Boxes, plan: Plan, row: int) -> Boxes:
    """After what the plan does to the image in that row. They are clipped to the result."""
    own = clipped(in_window(boxes, plan.frames[row].tolist(), plan.boxes[row].tolist()))
    return turned(own, 2) if plan.mirrors[row] else own


def _with_corners(boxes: Boxes, corners: Array) -> Boxes:
    return Boxes(corners, boxes.labels, boxes.difficult)
