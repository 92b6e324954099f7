"""Calling a user's function on each image."""

from collections.abc import Callable

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image.layout import copy_into, empty
from caffedb._loading.recipe import Augment
from caffedb._util.wording import shape_text
from caffedb.errors import UsageError

AS_AUGMENT = "augment=lambda image, rng: np.asarray(other(PIL.Image.fromarray(image)))"
"""How to use another library's transform."""


def augmented(
    augment: Augment, images: Array, channels: int, draws: Array, place: Callable[[int], str]
) -> Array:
    """New NCHW bytes. The function may change or keep what it is given, and what it returns."""
    shape = (len(images), channels, *images.shape[2:])
    given, results = (empty(shape, images.dtype, interleaved=True) for _ in range(2))
    copy_into(given, images)
    # The crop's own numbers serve as the seed, so that adding a function changes no crop.
    seeds = np.ascontiguousarray(draws[:, :3]).view(np.uint32)
    slots = results.transpose(0, 2, 3, 1)
    for number, image in enumerate(given.transpose(0, 2, 3, 1)):
        try:
            result = augment(image, np.random.default_rng(seeds[number]))
        except StopIteration as error:  # It would end the epoch without a word.
            raise RuntimeError(f"{place(number)}: augment raised StopIteration") from error
        except Exception as error:
            _say_where(error, f"{place(number)}: in augment")
            raise
        if fault := _fault_of(result, image):
            raise UsageError(f"{place(number)}: augment returned {fault}")
        slots[number] = result
    return results


def _say_where(error: Exception, place: str) -> None:
    """It stays the user's own exception, so that their handlers catch it."""
    if error.args in ((), (str(error),)):
        error.args = (": ".join([place, *error.args]),)
    if place not in str(error):  # It makes its own message, as KeyError and OSError do.
        vars(error).setdefault("__notes__", []).append(place)


def _fault_of(result: object, image: Array) -> str | None:
    if not isinstance(result, np.ndarray):
        if result is None:
            return "None; end it with `return image`"
        return f"the type {type(result).__name__}, not an HWC NumPy array; write {AS_AUGMENT}"
    if result.dtype != np.uint8:
        return (
            f"{result.dtype}, not uint8; leave normalising to the Transform, and return pixels "
            "from 0 to 255, as in result.clip(0, 255).astype('uint8')"
        )
    if result.shape != image.shape:
        remedy = "keep the size and the channel axis, and leave cropping to the Transform"
        if result.shape == (image.shape[2], *image.shape[:2]):
            remedy = "return result.transpose(1, 2, 0), which is HWC"
        return f"{shape_text(result.shape)} for an image of {shape_text(image.shape)}; {remedy}"
    return None
