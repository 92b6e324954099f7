"""Targets as PyTorch takes them, and their way through another library's transforms."""

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape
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
    if not (steps and wrappers) or (kind.is_picture and is_a_table(_size(target), _size(image))):
        wrappers = None
    else:
        target = _wrapped(wrappers, kind, target, _size(image))
    before = _size(image), _size(target)
    for step in steps:
        is_ours = isinstance(step, Transform)
        image, target = (step(image), target) if is_ours else step(_as_image(image), target)
    is_multiple = wrappers and kind.is_picture and before[0] != before[1]
    if is_multiple and (_size(image), _size(target)) != before:
        raise UsageError(
            f"torchvision gives targets of {shape_text(before[1])} the same crop or size in pixels "
            f"as their images of {shape_text(before[0])}; leave that to a caffedb.Transform"
        )
    return _plain(image), _plain(target)


def _wrapped(wrappers: Any, kind: Target, target: Any, size: Shape) -> Any:
    if kind.torchvision_type is None:
        return _picture_type()(target)
    if not (wrapper := getattr(wrappers, kind.torchvision_type, None)):
        raise UsageError(
            f"this torchvision cannot move {kind.plural}; upgrade it, or use joint_augment"
        )
    return wrapper(target) if kind.is_picture else wrapper(target, canvas_size=size)


@cache
def _picture_type() -> Any:
    """It is scaled as an Image is, but keeps its values as a Mask does."""
    wrappers, functional = (
        import_module(f"torchvision.{name}") for name in ("tv_tensors", "transforms.v2.functional")
    )
    picture = type("Picture", (wrappers.Mask,), {})

    def as_an_image(function: Any, target: Any, *arguments: Any, **options: Any) -> Any:
        planes = _plain(target).reshape(-1, *_size(target))
        result = function(planes, *arguments, **options)
        return picture(result if target.ndim == 3 else result[0])

    for name in ("resize", "resized_crop", "rotate", "affine", "perspective", "elastic"):
        function = getattr(functional, name)
        functional.register_kernel(function, picture)(partial(as_an_image, function))
    return picture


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
