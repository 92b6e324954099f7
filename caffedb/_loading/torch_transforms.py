"""Run a PyTorch Dataset's transform: a first step that we render, and any library's after it."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Shape
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._loading.render import render_records
from caffedb._loading.transform import Transform, recipe_of, settings_of
from caffedb._loading.validation import validate_recipe, validate_targets
from caffedb._schema import Target
from caffedb._schema.boxes import clipped
from caffedb._schema.image import has_holes, is_a_table
from caffedb._util.imports import require
from caffedb._util.wording import shape_text
from caffedb.datum import Boxes
from caffedb.errors import DataError, Error, UsageError

torch = require("torch")
Item = tuple[Any, Any]
_SCALES = re.compile("Resize|Rotation|Affine|Perspective|Elastic|ScaleJitter|ShortestSize")
_AT_ANY_SIZE = re.compile(r"(Flip|Resize)\Z")
_FOR_PIL = Recipe("rgb", bytes_for="pil=True")
_LIBRARIES_OF_RGB = {"torchvision", "timm", "albumentations", "kornia"}
_MOVES = re.compile(
    "Crop|Flip|Resize|Pad|Rotation|Affine|Perspective|Elastic|Zoom|ScaleJitter|ShortestSize"
)
"""The names of torchvision's transforms that do nothing but move pixels."""


def split_transform(transform: object, data: Dataset, *, pil: bool) -> tuple[Recipe, Sequence[Any]]:
    """Return what we render, and the steps to call after it on each image, or with its target."""
    targets = data.kind.plural if data.kind.follows_image else None
    if data.gives_boxes:
        targets = "boxes"
    recipes = recipes_in(transform)
    order = _channel_order(recipes)
    # A Compose is taken apart only where our part has to move targets, or to know the database.
    needs_data = any(r.mean_is_stored or r.forced_channels or r.joint_augment for r in recipes)
    steps = _flatten(transform) if targets or needs_data or transform is None else [transform]
    if steps and (recipe := recipe_of(steps[0], data, order)):
        if recipe.channel_order != order:  # A new recipe would copy its mean image for each call.
            recipe = replace(recipe, channel_order=order)
        steps = steps[1:]
    else:
        recipe = _FOR_PIL if pil else Recipe(order) if order else AS_STORED
        if targets and steps and isinstance(steps[0], Transform):
            raise UsageError(f"a Transform with a __call__ of its own cannot move {targets}")
    if targets:
        _validate_steps(data.kind, targets, steps)
    return recipe, steps


def prepare_transform(transform: object, data: Dataset, *, pil: bool, is_unasked: bool) -> None:
    """Raise if the transform would get colours that it does not expect, and load its kernels."""
    starts_with_ours = isinstance(next(_leaves(transform), None), Transform)
    if pil and starts_with_ours:
        raise UsageError("a caffedb.Transform takes no PIL images; leave out pil=True")
    order = _channel_order(recipes_in(transform))
    # Three channels in an unknown order, for a function of the user's, may be no colours at all.
    libraries = {type(step).__module__.partition(".")[0] for step in _walk(transform)}
    data.check_order(order or ("rgb" if pil or libraries & _LIBRARIES_OF_RGB else None))
    ambiguity = data.targets and data.targets.schema.ambiguity
    if ambiguity and any(map(_MOVES.search, _torchvision_names(transform))):
        raise DataError(f"{data.target_half.name}: {ambiguity}")
    recipes = [replace(recipe, channel_order=order) for recipe in recipes_in(transform)]
    if starts_with_ours:
        validate_recipe(recipes[0], data, is_unasked=is_unasked)
    for recipe in recipes:
        validate_targets(recipe, data)
    # Otherwise each of a DataLoader's forked workers would start Numba, in every epoch.
    for recipe in recipes if data else ():
        stand_in = (lambda image, _: image) if recipe.calls_functions else None
        harmless = replace(recipe, augment=stand_in, joint_augment=None)
        with suppress(Error):  # It is reported in the record's turn.
            draws = np.zeros((1, recipe.geometry.draws))
            render_records(data, np.zeros(1, np.int64), None, harmless, draws)


def _torchvision_names(transform: object) -> list[str]:
    """Return the names of torchvision's steps in a transform, without those that hold others."""
    classes = map(type, _leaves(transform))
    return [cls.__name__ for cls in classes if cls.__module__.startswith("torchvision.")]


def _leaves(transform: object) -> Iterator[Any]:
    return (step for step in _walk(transform) if not _parts(step))


def recipes_in(transform: object) -> list[Recipe]:
    return [settings_of(step) for step in _walk(transform) if isinstance(step, Transform)]


def _parts(transform: object) -> list[Any]:
    """Return the steps that a Compose, a RandomApply or the like holds."""
    parts: Any = None if isinstance(transform, Transform) else getattr(transform, "transforms", ())
    is_list = isinstance(parts, list | tuple) or type(parts).__name__ == "ModuleList"
    return list(parts) if is_list else []


def _walk(transform: object) -> Iterator[Any]:
    """Yield a transform, and its steps at any depth."""
    if transform is not None:
        yield transform
    for part in _parts(transform):
        yield from _walk(part)


def _flatten(transform: object) -> list[Any]:
    """Return the steps of nested Composes. Others, such as RandomApply, must stay whole."""
    if type(transform).__name__ == "Compose" and (parts := _parts(transform)):
        return [step for part in parts for step in _flatten(part)]
    return [] if transform is None else [transform]


def _channel_order(recipes: list[Recipe]) -> str | None:
    return next((recipe.channel_order for recipe in recipes if recipe.channel_order), None)


def _validate_steps(kind: Target, targets: str, steps: Iterable[Any]) -> None:
    for outer in steps:
        for step in _walk(outer):
            if type(step).__module__ == "torchvision.transforms.transforms":
                raise UsageError(
                    f"torchvision's classic transforms cannot take {targets}; use transforms.v2"
                )
            if kind.has_coordinates and type(step).__name__.endswith("Flip"):
                raise UsageError(
                    f"{type(step).__name__} would not exchange left and right {targets}; make the "
                    "first step a caffedb.Transform with mirror and flip_pairs"
                )
            ours = settings_of(step) if isinstance(step, Transform) else None
            if ours and (step is not outer or ours.geometry.moves_pixels or ours.joint_augment):
                raise UsageError(
                    f"a caffedb.Transform cannot take {targets} from this place; make it the first "
                    "step of a plain Compose"
                )


def target_to_tensor(array: Array, kind: Target) -> Any:
    """Return labels or targets as a tensor. Class numbers become int64, which losses need."""
    holds_classes = array.dtype == np.uint8 and (kind.holds_classes or not kind.is_picture)
    return torch.from_numpy(array.astype(np.int64) if holds_classes else array)


def boxes_to_tensors(boxes: Boxes, size: Shape) -> dict[str, Any]:
    """Return boxes as torchvision's detectors take them: in pixels, and none without an area."""
    boxes = clipped(boxes)
    pixels = boxes.corners * np.array([size[1], size[0]] * 2, np.float32)
    arrays = {"boxes": pixels, "labels": boxes.labels, "difficult": boxes.difficult}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def apply_steps(steps: Sequence[Any], kind: Target, image: Any, target: Any) -> Item:
    """Call each step with an image, and with its boxes or any other target that has to move."""
    has_boxes = isinstance(target, dict)
    if not (steps and (has_boxes or kind.follows_image)):
        for step in steps:
            image = step(image)
        return image, target
    blends = kind.is_picture and not kind.holds_classes and not has_holes(target.numpy())
    if wrappers := sys.modules.get("torchvision.tv_tensors"):
        target = _wrap_target(wrappers, kind, target, _size(image))
    for step in steps:
        if isinstance(step, Transform):
            image = step(image)
            continue
        if wrappers and type(image) is torch.Tensor:
            image = wrappers.Image(image)  # v2 transforms look up a `fill` by this type.
        if has_boxes and type(step).__name__ == "SanitizeBoundingBoxes":
            image, target = _sanitize_boxes(step, image, target)
        elif wrappers and kind.is_picture and type(target) is wrappers.Mask:
            image, target = _apply_with_picture(wrappers, step, image, target, blends)
        else:
            image, target = step(image, target)
    is_whole = isinstance(target, dict) and target.keys() >= {"boxes", "difficult"}
    if is_whole and len(target["difficult"]) != len(target["boxes"]):
        raise UsageError(
            'the transform has dropped boxes, but not their "difficult"; drop those too, as '
            "SanitizeBoundingBoxes does with labels_getter=lambda item: (item[1]['labels'], "
            "item[1]['difficult'])"
        )
    return _unwrap(image), _unwrap(target)


def _wrap_target(wrappers: Any, kind: Target, target: Any, size: Shape) -> Any:
    """Return a target in the class that makes v2 transforms move it with its image."""
    if isinstance(target, dict):
        boxes = wrappers.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
        return target | {"boxes": boxes}
    if kind.is_picture:
        return target if is_a_table(_size(target), size) else wrappers.Mask(target)
    if not hasattr(wrappers, "KeyPoints"):
        raise UsageError("this torchvision cannot move keypoints; upgrade it, or use joint_augment")
    return wrappers.KeyPoints(target, canvas_size=size)


def _apply_with_picture(wrappers: Any, step: Any, image: Any, target: Any, blends: bool) -> Item:
    """Call a step with a picture as a Mask, which keeps its values, or as an Image to blend it."""
    names = _torchvision_names(step)
    in_pixels = [name for name in names if _MOVES.search(name) and not _AT_ANY_SIZE.search(name)]
    if in_pixels and _size(image) != _size(target):
        raise UsageError(
            f"{in_pixels[0]} cannot move a target of {shape_text(_size(target))} with an image of "
            f"{shape_text(_size(image))}; leave that to a caffedb.Transform or its joint_augment"
        )
    if not (blends and any(map(_SCALES.search, names))):
        return cast(Item, step(image, target))
    if recolouring := [name for name in names if not _MOVES.search(name)]:
        raise UsageError(f"{recolouring[0]} would change the target too; make it a step of its own")
    image, moved = step(image, wrappers.Image(target))
    return image, wrappers.Mask(moved if target.ndim == 3 else moved[0])


def _unwrap(item: Any) -> Any:
    return item.as_subclass(torch.Tensor) if torch.is_tensor(item) else item


def _sanitize_boxes(step: Any, image: Any, target: dict[str, Any]) -> Item:
    """Call SanitizeBoundingBoxes, and drop the `difficult` of the boxes that it drops."""
    image, kept = step(image, target | {"labels": torch.arange(len(target["labels"]))})
    names = target.keys() & {"labels", "difficult"}
    return image, kept | {name: target[name][kept["labels"]] for name in names}


def _size(image: Any) -> Shape:
    return tuple(image.shape[-2:] if torch.is_tensor(image) else image.size[::-1])
