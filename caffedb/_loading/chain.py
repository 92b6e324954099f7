"""What a PyTorch Dataset's transform is made of: a part that we render, and the steps after it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from caffedb._dataset.dataset import Dataset
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._loading.transform import Transform, has_a_stored_mean, recipe_of, settings_of
from caffedb._util.wording import warn
from caffedb.errors import UsageError

_FOR_PIL = Recipe("rgb", bytes_for="pil=True")
_LIBRARIES_OF_RGB = {"torchvision", "timm", "albumentations", "kornia"}


def chain_of(transform: object, data: Dataset, *, pil: bool) -> tuple[Recipe, Sequence[Any]]:
    """The steps are to be called in turn, each with one image, or with an image and its target."""
    targets = "boxes" if data.gives_boxes else "a mask" if data.kind.is_picture else None
    order = _channel_order(transform)
    # A Compose is taken apart only where our part has to move targets, or to convert its mean.
    has_a_mean = any(map(_has_a_stored_mean, _all_in(transform)))
    steps = (
        _in_turn(transform) if targets or has_a_mean else [] if transform is None else [transform]
    )
    if steps and (recipe := recipe_of(steps[0], data, order)):
        recipe, steps = replace(recipe, channel_order=order), steps[1:]
    else:
        recipe = _FOR_PIL if pil else Recipe(order) if order else AS_STORED
        if targets and steps and isinstance(steps[0], Transform):
            raise UsageError(f"a Transform with a __call__ of its own cannot move {targets}")
    later = (step for outer in steps for step in _all_in(outer))
    if (
        has_a_mean
        and any(map(_has_a_stored_mean, later))
        and data.flips(order or recipe.channel_order)
    ):
        raise UsageError(
            "a mean file is converted with the images only in the first step; give a later "
            "caffedb.Transform an array in their order, such as caffedb.load_mean(path)[::-1]"
        )
    if targets:
        _check_steps_for(targets, steps)
    return recipe, steps


def check_colours(data: Dataset, transform: object, *, pil: bool) -> None:
    """Warns if the transform may get its colours in an order that it does not expect."""
    if pil and _starts_with_ours(transform):
        raise UsageError("a caffedb.Transform takes no PIL images; leave out pil=True")
    if pil or _channel_order(transform):
        data.check_order(_channel_order(transform) or "rgb")
        return
    foreign = [step for step in _all_in(transform) if not isinstance(step, Transform)]
    first = data.part.form() if foreign and not data.asked_order and data.decode != "gray" else None
    if not first or first.shape[0] not in (3, 4):
        return
    order = data.schema.channel_order or ("bgr" if data.records.is_encoded else None)
    # Three channels in an unknown order, for a function of the user's, may be no colours at all.
    libraries = {type(step).__module__.partition(".")[0] for step in foreign}
    if order is None and first.shape[0] == 3 and libraries & _LIBRARIES_OF_RGB:
        data.check_order("rgb")
    if order == "bgr":
        warn(
            f"{data.name}: the transform gets BGR images, but pretrained models of PyTorch expect "
            'RGB; give the Dataset a Reader(path, channel_order="rgb"), or channel_order="bgr" if '
            "this is meant"
        )


def _has_a_stored_mean(step: object) -> bool:
    return isinstance(step, Transform) and has_a_stored_mean(step)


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
    ours = (settings_of(step) for step in _all_in(transform) if isinstance(step, Transform))
    return next((recipe.channel_order for recipe in ours if recipe.channel_order), None)


def _check_steps_for(targets: str, steps: Iterable[Any]) -> None:
    for outer in steps:
        for step in _all_in(outer):
            if type(step).__module__ == "torchvision.transforms.transforms":
                raise UsageError(
                    f"torchvision's classic transforms cannot take {targets}; use transforms.v2"
                )
            is_ours = isinstance(step, Transform)
            if is_ours and (step is not outer or settings_of(step).geometry.moves_pixels):
                raise UsageError(
                    f"a caffedb.Transform cannot take {targets} from this place; make it the first "
                    "step of a plain Compose"
                )
