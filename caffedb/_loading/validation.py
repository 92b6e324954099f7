"""Refuse a transform whose mean is for other pixels, or which would leave targets behind."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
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
_SAMPLED, _ENOUGH_TO_ACCEPT, _MOST_SAMPLED = 16, 256, 4096
_FAR_ABOVE_ONE = 16
_CHANNELS_AND_TINT = np.array([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, -1]])
"""A matrix that adds the first channel less the last, which varies far less than either does."""
_have_right_units: WeakSet[Recipe] = WeakSet()
"""The recipes that were called with the right units, so that a dark image cannot stop them."""


class Colours(NamedTuple):
    """These fields describe the channel order of the images that reach a Transform."""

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
"""The order that a PyTorch Dataset serves, for a Transform that is called inside a function."""


def validate_recipe(recipe: Recipe, data: Dataset, *, is_unasked: bool = False) -> None:
    """Raise if a recipe would give wrong values for these records."""
    data, order = recipe.with_decoding(data), recipe.channel_order
    data.check_order(order)
    validate_targets(recipe, data)
    validate_order(recipe, Colours.of(data, order, is_unasked=is_unasked))
    are_bytes = order and data.records.is_encoded  # So a mean for bytes needs no decoding.
    if not (are_bytes and recipe.mean.min() > 1):
        _validate_units(recipe, _read(data, range(0, len(data), len(data) // _SAMPLED + 1)))
    if len(recipe.mean) == 3 and not recipe.from_net:  # A net's model has learnt its mean as it is.
        _validate_mean(recipe, data)


def validate_call(recipe: Recipe, images: Array) -> None:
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
    if recipe.from_net and colours.is_unasked:
        order = "bgr"
    if order and colours.order not in (None, order) and images.shape[1] == 3:
        raise UsageError(
            f"a Transform inside a function wants {order.upper()}, but its Dataset gives "
            f"{order[::-1].upper()}; give the Dataset {_reader(order)}"
        )
    validate_order(recipe, Colours(order, colours.flips) if order else colours)
    if images.size and recipe not in _have_right_units and _validate_units(recipe, images):
        _have_right_units.add(recipe)


def validate_targets(recipe: Recipe, data: Dataset) -> None:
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


def validate_order(recipe: Recipe, colours: Colours) -> None:
    """Raise if the numbers for each channel may be for either order, or are for the other one."""
    numbers = [recipe.scale, recipe.std] + ([] if recipe.mean_is_stored else [recipe.mean])
    if colours.is_unasked and any(len(n) == 3 and (n[0] != n[2]).any() for n in numbers):
        raise UsageError(
            "the database stores BGR and PyTorch gets RGB, so the Transform's numbers for each "
            'channel may be for either; give it channel_order="rgb" if they start with red, or '
            f"open {_reader('bgr')} if they start with blue"
        )
    if recipe.mean_is_stored or recipe.mean.shape != (3, 1, 1):
        return
    expected = _imagenet_order(recipe.mean.ravel())
    if expected and expected[::-1] == colours.order and (expected == "rgb" or colours.flips):
        raise UsageError(
            f"the mean is ImageNet's for {expected.upper()}, but the images come as "
            f'{expected[::-1].upper()}; give the Transform channel_order="{expected}"'
        )


def _imagenet_order(means: Array) -> str | None:
    """Return the order in which three numbers are ImageNet's mean, or None if they are not."""
    for order, imagenet in ("rgb", IMAGENET_MEAN), ("bgr", IMAGENET_MEAN[::-1]):
        # The published figures differ by a level, and are given for bytes or for fractions.
        if any(np.abs(means / imagenet * unit - 1).max() < 0.01 for unit in (1, 255)):
            return order
    return None


def _validate_mean(recipe: Recipe, data: Dataset) -> None:
    """Raise if a colour mean is for the other channel order. Only its values can tell that."""
    asked = None if recipe.mean_is_stored else recipe.channel_order or data.asked_order
    data, means = replace(data, asked_order=asked), recipe.mean.mean(axis=(1, 2), dtype=np.float64)
    imagenet = _imagenet_order(means)
    if imagenet == "rgb" and recipe.mean.size == 3 and not recipe.mean_is_stored:
        data.flips("rgb")  # This raises if the order is unknown. Caffe's BGR mean needs none.
    is_published = imagenet and Colours.of(data, None).order in (None, imagenet)
    if is_published or not _is_reversed(means, data):
        return
    remedy = "reverse it and any std with [::-1]"
    if recipe.mean_is_stored:
        remedy = "a file must be in the stored order, so make it with `caffedb mean`"
    elif asked:
        remedy = f"compute it and any std from {_reader(asked)}"
    raise DataError(f"the mean fits {data.name} only with red and blue exchanged; {remedy}")


def _is_reversed(means: Array, data: Dataset) -> bool:
    """Return whether these channel means are the records' own, with red and blue exchanged.

    A right mean may be that of other photos. So the reverse must fit these very records closely,
    and the mean must not even fit a larger set that they could have been drawn from.
    """
    colours, areas, rounding = list[Array](), list[int](), np.abs(means).max() / 100

    def fits(candidate: Array, population: float) -> bool:
        weights = np.divide(areas, np.mean(areas))[:, None]
        gaps = weights * (colours - candidate) @ _CHANNELS_AND_TINT
        standard_error = gaps.std(axis=0) * np.sqrt(1 / len(gaps) - 1 / population)
        return bool((np.abs(gaps.mean(axis=0)) <= 4 * standard_error + rounding).all())

    if abs(means[0] - means[2]) <= rounding:
        return False
    sample = np.random.default_rng(0).choice(len(data), min(len(data), _MOST_SAMPLED), False)
    with np.errstate(all="ignore"):
        for count, image in enumerate(_read(data, sample.tolist()), 1):
            colours.append(np.resize(image.mean(axis=(1, 2)), 3))  # Gray is repeated, alpha cut.
            areas.append(image[0].size)
            if count % _SAMPLED == 0 and not fits(means[::-1], len(data)):
                return False
            if count == _ENOUGH_TO_ACCEPT and fits(means, np.inf):
                return False
        return bool(areas) and fits(means[::-1], len(data)) and not fits(means, np.inf)


def _validate_units(recipe: Recipe, sample: Iterable[Array]) -> bool:
    """Raise if the mean is in other units. Return whether a mean for bytes was shown right."""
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


def _read(data: Dataset, positions: Iterable[int]) -> Iterator[Array]:
    for position in positions:
        with suppress(DataError):  # It is reported in the record's turn.
            yield read_one(data, position)[0]
