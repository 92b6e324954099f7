"""Calling a user's functions on images, and holding them to what they were given."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._schema.target import Target, check_result
from caffedb._util.wording import shape_text
from caffedb.errors import UsageError

Augment = Callable[[Array, "np.random.Generator"], Array]
JointAugment = Callable[[Array, Any, "np.random.Generator"], tuple[Array, Any]]

AS_AUGMENT = "augment=lambda image, rng: np.asarray(other(PIL.Image.fromarray(image)))"
"""How to use another library's transform."""


def check_functions(augment: Augment | None, joint_augment: JointAugment | None) -> None:
    if not _takes(augment, "image", "rng"):
        raise UsageError(
            f"augment must be a function of an image and a generator; for one of the image alone, "
            f"write {AS_AUGMENT}"
        )
    if not _takes(joint_augment, "image", "target", "rng"):
        raise UsageError(
            "joint_augment must be a function of an image, its target and a generator, and return "
            "the first two; call another library's transform from such a function"
        )


def _takes(function: Any, *arguments: str) -> bool:
    try:
        if function is not None:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(getattr(function, "forward", function)).bind(*arguments)
    except TypeError:
        return False
    return True


def augmented(function: Augment, image: Array, draws: Array, place: Callable[[], str]) -> Array:
    """Return what the function makes of an HWC image, which it may change or keep."""
    result = _called("augment", place, function, image, _generator(draws))
    try:
        if result is None:
            raise UsageError("None; end it with `return image`")
        if not isinstance(result, np.ndarray):
            kind = type(result).__name__
            raise UsageError(f"the type {kind}, not an HWC NumPy array; write {AS_AUGMENT}")
        _check_image(result, image)
    except UsageError as error:
        raise UsageError(f"{place()}: augment returned {error}") from None
    return result


def jointly_augmented(
    function: JointAugment,
    image: Array,
    target: Any,
    kind: Target,
    draws: Array,
    place: Callable[[], str],
) -> tuple[Array, Any]:
    """As `augmented`, with a CHW target or boxes."""
    # Another stream than that of `augment`, so that a turn does not always come with one colour.
    rng = _generator(draws[2::-1])
    result = _called("joint_augment", place, function, image, kind.lent(target), rng)
    try:
        if not isinstance(result, tuple | list) or len(result) != 2:
            found = "None" if result is None else f"the type {type(result).__name__}"
            raise UsageError(f"{found}; end it with `return image, target`")
        _check_image(result[0], image)
        return result[0], kind.taken_back(result[1], target, image.shape[:2])
    except UsageError as error:
        raise UsageError(f"{place()}: joint_augment returned {error}") from None


def _generator(draws: Array) -> "np.random.Generator":
    """The crop's own numbers serve as the seed, so that adding a function changes no crop."""
    return np.random.default_rng(np.ascontiguousarray(draws[:3]).view(np.uint32))


def _called(name: str, place: Callable[[], str], function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except StopIteration as error:  # It would end the epoch without a word.
        raise RuntimeError(f"{place()}: {name} raised StopIteration") from error
    except Exception as error:
        _say_where(error, f"{place()}: in {name}")
        raise


def _say_where(error: Exception, place: str) -> None:
    """It stays the user's own exception, so that their handlers catch it."""
    if error.args in ((), (str(error),)):
        error.args = (": ".join([place, *error.args]),)
    if place not in str(error):  # It makes its own message, as KeyError and OSError do.
        vars(error).setdefault("__notes__", []).append(place)


def _check_image(result: Any, image: Array) -> None:
    chw = (image.shape[2], *image.shape[:2])
    if isinstance(result, np.ndarray) and image.shape != result.shape == chw:
        raise UsageError(f"{shape_text(chw)} for HWC; return result.transpose(1, 2, 0)")
    check_result(result, image, "an image")
