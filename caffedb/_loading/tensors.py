"""Targets as PyTorch takes them, and their way through another library's transforms."""

import re
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._loading.chain import MOVES, torchvision_steps
from caffedb._loading.transform import Transform
from caffedb._schema import Target
from caffedb._schema.boxes import clipped
from caffedb._schema.image import is_a_table
from caffedb._util.extras import require
from caffedb._util.wording import shape_text
from caffedb.datum import Boxes
from caffedb.errors import UsageError

torch = require("torch")
Item = tuple[Any, Any]
_SCALES = re.compile("Resize|Rotation|Affine|Perspective|Elastic|ScaleJitter|ShortestSize")
_AT_ANY_SIZE = re.compile(r"(Flip|Resize)\Z")


def as_losses_take(array: Array, kind: Target) -> Any:
    """They want class numbers as int64."""
    holds_classes = array.dtype == np.uint8 and (kind.holds_classes or not kind.is_picture)
    return torch.from_numpy(array.astype(np.int64) if holds_classes else array)


def as_detectors_take(boxes: Boxes, size: Shape) -> dict[str, Any]:
    """torchvision's raise at a box with no area."""
    boxes = clipped(boxes)
    pixels = boxes.corners * np.array([size[1], size[0]] * 2, np.float32)
    arrays = {"boxes": pixels, "labels": boxes.labels, "difficult": boxes.difficult}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def alone(steps: Sequence[Any], image: Any, label: Any) -> Item:
    for step in steps:
        image = step(image)
    return image, label


def with_target(kind: Target, steps: Sequence[Any], image: Any, target: Any) -> Item:
    """v2 transforms go by a target's class, and pass a plain tensor on as it is."""
    wrappers = sys.modules.get("torchvision.tv_tensors")
    is_table = kind.is_picture and is_a_table(_size(target), _size(image))
    if steps and wrappers and not is_table:
        target = _wrapped(wrappers, kind, target, _size(image))
    for step in steps:
        if isinstance(step, Transform):
            image = step(image)
        elif wrappers and kind.is_picture and type(target) is wrappers.Mask:
            image, target = _with_picture(wrappers, kind, step, _as_image(image), target)
        else:
            image, target = step(_as_image(image), target)
    return _plain(image), _plain(target)


def _wrapped(wrappers: Any, kind: Target, target: Any, size: Shape) -> Any:
    if kind.is_picture:
        return wrappers.Mask(target)
    if not hasattr(wrappers, "KeyPoints"):
        raise UsageError("this torchvision cannot move keypoints; upgrade it, or use joint_augment")
    return wrappers.KeyPoints(target, canvas_size=size)


def _with_picture(wrappers: Any, kind: Target, step: Any, image: Any, target: Any) -> Item:
    """As a Mask, a picture keeps its values. So it is an Image only for a step that scales it."""
    names = torchvision_steps(step)
    in_pixels = [name for name in names if MOVES.search(name) and not _AT_ANY_SIZE.search(name)]
    if in_pixels and _size(image) != _size(target):
        raise UsageError(
            f"{in_pixels[0]} cannot move a target of {shape_text(_size(target))} with an image of "
            f"{shape_text(_size(image))}; leave that to a caffedb.Transform or its joint_augment"
        )
    if kind.holds_classes or not any(map(_SCALES.search, names)):
        return cast(Item, step(image, target))
    if others := [name for name in names if not MOVES.search(name)]:
        raise UsageError(f"{others[0]} would change the target too; make it a step of its own")
    image, moved = step(image, wrappers.Image(target))
    return image, wrappers.Mask(moved if target.ndim == 3 else moved[0])


def with_boxes(steps: Sequence[Any], image: Any, target: dict[str, Any]) -> Item:
    if steps and (wrappers := sys.modules.get("torchvision.tv_tensors")):
        size = _size(image)
        target["boxes"] = wrappers.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
    for step in steps:
        if isinstance(step, Transform):
            image = step(image)
        elif type(step).__name__ == "SanitizeBoundingBoxes":
            image, target = _sanitized(step, _as_image(image), target)
        else:
            image, target = step(_as_image(image), target)
    is_whole = isinstance(target, dict) and target.keys() >= {"boxes", "difficult"}
    if is_whole and len(target["difficult"]) != len(target["boxes"]):
        raise UsageError(
            'the transform has dropped boxes, but not their "difficult"; drop those too, as '
            "SanitizeBoundingBoxes does with labels_getter=lambda item: (item[1]['labels'], "
            "item[1]['difficult'])"
        )
    return _plain(image), target


def _as_image(image: Any) -> Any:
    """v2 transforms look up a `fill` by its type, and find none for a plain tensor."""
    wrappers = sys.modules.get("torchvision.tv_tensors")
    return wrappers.Image(image) if wrappers and type(image) is torch.Tensor else image


def _plain(item: Any) -> Any:
    return item.as_subclass(torch.Tensor) if torch.is_tensor(item) else item


def _sanitized(step: Any, image: Any, target: dict[str, Any]) -> Item:
    """It drops the labels of the boxes that it drops, and knows nothing of `difficult`."""
    image, own = step(image, target | {"labels": torch.arange(len(target["labels"]))})
    names = target.keys() & {"labels", "difficult"}
    return image, own | {name: target[name][own["labels"]] for name in names}


def _size(image: Any) -> Shape:
    return tuple(image.shape[-2:] if torch.is_tensor(image) else image.size[::-1])
