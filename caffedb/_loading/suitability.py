"""Refusing a transform whose mean is for other pixels, or which would leave targets behind."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array
from caffedb._loading.fetch import read_one
from caffedb._loading.recipe import Recipe
from caffedb._util.wording import located
from caffedb.errors import DataError, UsageError

IMAGENET_MEAN = np.multiply((0.485, 0.456, 0.406), 255)
_SAMPLED = 16
_FAR_ABOVE_ONE = 16
_suited: WeakSet[Recipe] = WeakSet()
"""Those that have been called with the right units, so that a dark image cannot stop them."""


class Colours(NamedTuple):
    """How the images that reach a Transform have been served."""

    order: str | None = None
    flips: bool = False
    """Whether that is the reverse of the stored order."""
    is_unasked: bool = False
    """Whether they were reversed although nobody named an order."""

    @classmethod
    def of(cls, data: Dataset, order: str | None, *, is_unasked: bool = False) -> "Colours":
        served = order or data.channel_order or ("bgr" if data.records.is_encoded else None)
        return cls(served, flips := data.flips(order), is_unasked and flips and not order)


dataset_colours: ContextVar[Colours | None] = ContextVar("dataset_colours", default=None)
"""A PyTorch Dataset sets this, since a Transform may be called from inside any other function."""


def check_suits(recipe: Recipe, data: Dataset, *, is_unasked: bool = False) -> None:
    """Raise if a recipe would give wrong values for these records."""
    data, order = recipe.reading(data), recipe.channel_order
    data.check_order(order)
    check_targets(recipe, data)
    _check_order(recipe, Colours.of(data, order, is_unasked=is_unasked))
    are_bytes = order and data.records.is_encoded  # So a mean for bytes needs no decoding.
    if not (are_bytes and recipe.mean.min() > 1):
        _check_units(recipe, _sample(data))


def check_call(recipe: Recipe, images: Array) -> None:
    """Raise if a recipe would give wrong values for NCHW images that it cannot convert."""
    colours, order = dataset_colours.get() or Colours(), recipe.channel_order
    if recipe.joint_augment is not None:
        raise UsageError(
            "joint_augment needs each image's target, so such a Transform cannot be called with "
            "images alone; give it to batches or to a Dataset, or use augment"
        )
    if recipe.mean_is_stored and (colours.flips or order):
        raise UsageError(
            "a mean file is in its database's channel order, which a Transform learns only as the "
            "first step of batches or of a Dataset; to call it elsewhere, give mean= an array in "
            "the order of the images, such as caffedb.load_mean(path)[::-1]"
            + (f", or give the Dataset {_reader('bgr')}" if colours.is_unasked else "")
        )
    if order and colours.order not in (None, order) and images.shape[1] == 3:
        raise UsageError(
            f"a Transform inside a function wants {order.upper()}, but its Dataset gives "
            f"{order[::-1].upper()}; give the Dataset {_reader(order)}"
        )
    _check_order(recipe, Colours(order, colours.flips) if order else colours)
    if images.size and recipe not in _suited and _check_units(recipe, images):
        _suited.add(recipe)


def check_targets(recipe: Recipe, data: Dataset) -> None:
    if recipe.joint_augment is not None and data.targets is None and not data.gives_boxes:
        raise UsageError(
            f"joint_augment takes an image with its target, but {data.name} gives class labels; "
            "give a Reader its targets=, or use augment"
        )
    if data.targets is not None and recipe.geometry.moves_pixels:
        with located(data.targets.name):
            data.kind.check_motion(recipe.motion(data.targets.schema))


def _reader(order: str) -> str:
    return f'a Reader(path, channel_order="{order}")'


def _check_order(recipe: Recipe, colours: Colours) -> None:
    numbers = recipe.scale, recipe.std, *([] if recipe.mean_is_stored else [recipe.mean])
    if colours.is_unasked and any(len(own) == 3 and (own[0] != own[2]).any() for own in numbers):
        raise UsageError(
            "the database stores BGR and PyTorch gets RGB, so the Transform's numbers for each "
            'channel may be for either; give it channel_order="rgb" if they start with red, or '
            f"open {_reader('bgr')} if they start with blue"
        )
    if recipe.mean_is_stored or recipe.mean.shape != (3, 1, 1):
        return
    if colours.order == "bgr" or colours.flips:
        other = "rgb" if colours.order == "bgr" else "bgr"
        # The published figures differ by a level, and are given for bytes or for fractions.
        shares = recipe.mean.ravel() / IMAGENET_MEAN[:: 1 if other == "rgb" else -1]
        if any(np.abs(shares * unit - 1).max() < 0.01 for unit in (1, 255)):
            raise UsageError(
                f"the mean is ImageNet's for {other.upper()}, but the images come as "
                f'{other[::-1].upper()}; give the Transform channel_order="{other}"'
            )


def _check_units(recipe: Recipe, sample: Iterable[Array]) -> bool:
    """Return whether the sample shows that a mean for bytes is right. It reads only that far."""
    mean, std = float(recipe.mean.max()), float(recipe.std.max())
    if 0 <= mean < 1 and std <= 1 and (mean > 0 or std < 1):
        for image in sample:
            # Sparse images can truly have a mean below 1, but no such std.
            has_levels = std < 1 and image.dtype == np.uint8 and image.max() > 1
            if has_levels or image.mean() > _FAR_ABOVE_ONE:
                raise DataError(
                    "the mean and std are those for pixels from 0 to 1, but these images go from 0 "
                    "to 255; multiply the mean and the std by 255"
                )
    elif mean > _FAR_ABOVE_ONE:
        largest = 0.0
        for image in sample:
            if image.dtype == np.uint8 or not (largest := np.abs(image).max(initial=largest)) <= 1:
                return True
        if largest:
            raise DataError(
                "the mean is one for pixels from 0 to 255, but these images are floats of at most "
                "1; give a Transform the mean and the std divided by 255, or store them as uint8"
            )
    return False


def _sample(data: Dataset) -> Iterator[Array]:
    for position in range(0, len(data), len(data) // _SAMPLED + 1):
        with suppress(DataError):  # It is reported in the record's turn.
            yield read_one(data, position)[0]
