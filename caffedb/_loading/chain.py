"""What a PyTorch Dataset's transform is made of: a part that we render, and the steps after it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._loading.render import rendered
from caffedb._loading.suitability import check_suits, check_targets
from caffedb._loading.transform import Transform, recipe_of, settings_of
from caffedb._schema import Target
from caffedb.errors import DataError, Error, UsageError

_FOR_PIL = Recipe("rgb", bytes_for="pil=True")
_LIBRARIES_OF_RGB = {"torchvision", "timm", "albumentations", "kornia"}
MOVES = re.compile(
    "Crop|Flip|Resize|Pad|Rotation|Affine|Perspective|Elastic|Zoom|ScaleJitter|ShortestSize"
)
"""Matches the names of torchvision's transforms that do nothing but move pixels."""


def chain_of(transform: object, data: Dataset, *, pil: bool) -> tuple[Recipe, Sequence[Any]]:
    """Return what we render, and the steps to call after it on each image, or with its target."""
    has_targets = data.gives_boxes or data.kind.follows_image
    targets = ("boxes" if data.gives_boxes else data.kind.plural) if has_targets else None
    order, ours = _channel_order(transform), _recipes_in(transform)
    # A Compose is taken apart only where our part has to move targets, or to know the database.
    is_needed = targets or any(
        own.mean_is_stored or own.forced_channels or own.joint_augment for own in ours
    )
    steps = _in_turn(transform) if is_needed or transform is None else [transform]
    if steps and (recipe := recipe_of(steps[0], data, order)):
        if recipe.channel_order != order:  # A new recipe would copy its mean image for each call.
            recipe = replace(recipe, channel_order=order)
        steps = steps[1:]
    else:
        recipe = _FOR_PIL if pil else Recipe(order) if order else AS_STORED
        if targets and steps and isinstance(steps[0], Transform):
            raise UsageError(f"a Transform with a __call__ of its own cannot move {targets}")
    if targets:
        _check_steps_for(data.kind, targets, steps)
    return recipe, steps


def prepare(transform: object, data: Dataset, *, pil: bool, is_unasked: bool) -> None:
    """Raise if the transform would get colours that it does not expect, and load its kernels."""
    if pil and _starts_with_ours(transform):
        raise UsageError("a caffedb.Transform takes no PIL images; leave out pil=True")
    order = _channel_order(transform)
    # Three channels in an unknown order, for a function of the user's, may be no colours at all.
    libraries = {type(step).__module__.partition(".")[0] for step in _all_in(transform)}
    data.check_order(order or ("rgb" if pil or libraries & _LIBRARIES_OF_RGB else None))
    doubt = data.targets and data.targets.schema.doubt
    if doubt and any(map(MOVES.search, torchvision_steps(transform))):
        raise DataError(f"{data.holder.name}: {doubt}")
    recipes = [replace(own, channel_order=order) for own in _recipes_in(transform)]
    if _starts_with_ours(transform):
        check_suits(recipes[0], data, is_unasked=is_unasked)
    for recipe in recipes[1:] if _starts_with_ours(transform) else recipes:
        check_targets(recipe, data)
    # Otherwise each of a DataLoader's forked workers would start Numba, in every epoch.
    for recipe in recipes if data else ():
        stand_in = (lambda image, _: image) if recipe.calls_functions else None
        harmless = replace(recipe, augment=stand_in, joint_augment=None)
        with suppress(Error):  # It is reported in the record's turn.
            draws = np.zeros((1, recipe.geometry.draws))
            rendered(data, np.zeros(1, np.int64), None, harmless, draws)


def torchvision_steps(transform: object) -> list[str]:
    """The names of that library's transforms in it, at any depth, without those that hold them."""
    leaves = (type(step) for step in _all_in(transform) if not _parts(step))
    return [leaf.__name__ for leaf in leaves if leaf.__module__.startswith("torchvision.")]


def _recipes_in(transform: object) -> list[Recipe]:
    return [settings_of(step) for step in _all_in(transform) if isinstance(step, Transform)]


def _parts(transform: object) -> list[Any]:
    """What a Compose, a RandomApply or the like holds."""
    parts: Any = None if isinstance(transform, Transform) else getattr(transform, "transforms", ())
    is_list = isinstance(parts, list | tuple) or type(parts).__name__ == "ModuleList"
    return list(parts) if is_list else []


def _all_in(transform: object) -> Iterator[Any]:
    """It, and its parts at any depth."""
    if transform is not None:
        yield transform
    for part in _parts(transform):
        yield from _all_in(part)


def _in_turn(transform: object) -> list[Any]:
    """Only a Compose is taken apart: a RandomApply has its own idea."""
    if type(transform).__name__ == "Compose" and (parts := _parts(transform)):
        return [step for part in parts for step in _in_turn(part)]
    return [] if transform is None else [transform]


def _starts_with_ours(transform: object) -> bool:
    parts = _parts(transform)
    return _starts_with_ours(parts[0]) if parts else isinstance(transform, Transform)


def _channel_order(transform: object) -> str | None:
    """That of the first `Transform`, at any depth, that asks for one."""
    return next(filter(None, (own.channel_order for own in _recipes_in(transform))), None)


def _check_steps_for(kind: Target, targets: str, steps: Iterable[Any]) -> None:
    for outer in steps:
        for step in _all_in(outer):
            if type(step).__module__ == "torchvision.transforms.transforms":
                raise UsageError(
                    f"torchvision's classic transforms cannot take {targets}; use transforms.v2"
                )
            if kind.has_coordinates and type(step).__name__.endswith("Flip"):
                raise UsageError(
                    f"{type(step).__name__} would not exchange left and right {targets}; make the "
                    "first step a caffedb.Transform with mirror and flip_pairs"
                )
            is_ours = isinstance(step, Transform)
            if is_ours and (step is not outer or settings_of(step).moves_targets):
                raise UsageError(
                    f"a caffedb.Transform cannot take {targets} from this place; make it the first "
                    "step of a plain Compose"
                )
