"""Apply a transform's steps to images, call users' functions, and check what those return."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Shape
from caffedb._image.move import Plan, Run, kernels
from caffedb._loading.memory import empty
from caffedb._loading.plan import Geometry, plan
from caffedb._schema import Schema
from caffedb._schema.target import FlipPairs, Motion, Target, check_result
from caffedb._util.wording import shape_text
from caffedb.errors import DataError, UsageError

Augment = Callable[[Array, "np.random.Generator"], Array]
JointAugment = Callable[[Array, Any, "np.random.Generator"], tuple[Array, Any]]

AS_AUGMENT = "augment=lambda image, rng: np.asarray(other(PIL.Image.fromarray(image)))"
"""How to use another library's transform."""
Place = Callable[[int], str]
"""A function that names an image of a run, for an error."""
WithTarget = Callable[[int, Array], Array]
"""A function that gives an HWC image of a run to `joint_augment`, and keeps the new target."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """A recipe lists what happens to each image, in order. The defaults change nothing."""

    channel_order: str | None = None
    forced_channels: int | None = None
    """The number of channels that a net asks for with force_gray or force_color."""
    from_net: bool = False
    """Whether the steps are a Caffe net's, whose model expects the stored channel order."""
    geometry: Geometry = field(default_factory=Geometry)
    interpolation: str = "bilinear"
    flip_pairs: FlipPairs | None = None
    joint_augment: JointAugment | None = None
    augment: Augment | None = None
    mean: Array = field(default_factory=lambda: np.zeros((1, 1, 1), np.float32))
    """An image, or C x 1 x 1 as the scale and the std are. One value may stand for all."""
    mean_is_stored: bool = False
    """Whether the mean has colours in the order of the database, as a file has."""
    scale: Array = field(default_factory=lambda: np.ones((1, 1, 1), np.float32))
    std: Array = field(default_factory=lambda: np.ones((1, 1, 1), np.float32))
    dtype: Any = None
    """The type of the result. It is None without a Transform, when pixels are only copied."""
    channels_last: bool = False
    bytes_for: str | None = None
    """The setting that can take only uint8 pixels, if there is one."""

    @property
    def transforms(self) -> bool:
        return self.dtype is not None

    @property
    def is_random(self) -> bool:
        return self.geometry.is_random or self.geometry.mirror or self.calls_functions

    @property
    def calls_functions(self) -> bool:
        return self.augment is not None or self.joint_augment is not None

    def motion(self, targets: Schema) -> Motion:
        return Motion(targets, self.interpolation, self.geometry.mirror, self.flip_pairs)

    @property
    def takes_any_size(self) -> bool:
        """Whether images of different sizes give results of one."""
        return self.geometry.size is not None and self._mean_image is None

    def with_decoding(self, data: Dataset) -> Dataset:
        """Return the records as the recipe wants them decoded."""
        decode = {1: "gray", 3: "color"}.get(self.forced_channels or 0)
        return replace(data, decode=decode) if decode and data.decode == "native" else data

    def apply(
        self,
        run: Run,
        planned: Plan,
        draws: Array,
        out: Array,
        place: Place,
        joint: WithTarget | None = None,
    ) -> None:
        """Write a run to an NCHW array."""
        move, mean = kernels().move, self._mean_image
        if self.calls_functions:
            cropped = empty(out.shape, run.values.dtype, interleaved=True)
            move(run, planned, cropped, self.interpolation)
            pixels = np.empty_like(cropped)  # A function may keep what it gets.
            for number, image in enumerate(cropped.transpose(0, 2, 3, 1)):
                image = joint(number, image) if joint else image
                if self.augment is not None:
                    # What the first function returned may be a view, or something that it keeps.
                    image = image.copy() if joint else image
                    name = partial(place, number)
                    image = _call_augment(self.augment, image, draws[number], name)
                pixels[number] = image.transpose(2, 0, 1)
            if mean is not None:  # It has to go the way that the images have gone.
                means = np.empty(out.shape, np.float32)
                copies = Run(mean.ravel(), np.zeros_like(run.starts), planned.frames, len(mean))
                move(copies, planned, means)
                pixels, mean = pixels - means, None
            run = Run.of_block(pixels)
            planned = plan(Geometry(), run.sizes, draws)[0]
        move(run, planned, out, self.interpolation, self._terms, mean)

    @cached_property
    def _mean_image(self) -> Array | None:
        return None if self.mean.shape[1:] == (1, 1) else np.array(self.mean, order="C")

    @cached_property
    def _terms(self) -> Array:
        mean = self.mean if self._mean_image is None else np.float32(0)
        return np.array(np.broadcast_arrays(mean, self.scale, self.std), np.float32).reshape(3, -1)

    def channels_for(self, shape: Shape, dtype: np.dtype[Any], place: Place) -> int:
        """Return how many channels a CHW image ends with, or raise if a step cannot take it."""
        channels = 3 if self.channel_order else shape[0]
        if cause := self._describe_misfit(shape, channels, dtype):
            raise DataError(f"{place(0)}: {cause}")
        return channels

    def _describe_misfit(self, shape: Shape, channels: int, dtype: np.dtype[Any]) -> str | None:
        if self.channel_order and shape[0] not in (1, 3):
            return f"channel_order needs a gray or colour image, not {shape_text(shape)}"
        if self.forced_channels not in (None, shape[0]):
            return (
                f"the net has force_{'gray' if self.forced_channels == 1 else 'color'}, but the "
                f"image is {shape_text(shape)}, and only decoding converts one; leave that out of "
                "the net, or store the images with the channels that it asks for"
            )
        if self.bytes_for and dtype != np.uint8:
            remedy = ", or for 16-bit files give the Transform a channel_order"
            return (
                f"{self.bytes_for} needs uint8 pixels, but the image holds float data; leave it "
                f"out{'' if self.channel_order else remedy}"
            )
        fitting = (1, 1, 1), (channels, 1, 1), (channels, *shape[1:])
        for name, values in (("mean", self.mean), ("scale", self.scale), ("std", self.std)):
            if values.shape not in fitting:
                return (
                    f"the {name} is {shape_text(values.shape)}, but the image is "
                    f"{shape_text(fitting[2])}; give one value for each channel"
                    + (", or a mean image of the size before cropping" if name == "mean" else "")
                )
        return None

    def checked_plan(self, run: Run, draws: Array, place: Place) -> Plan:
        planned, fits = plan(self.geometry, run.sizes, draws)
        if not fits[number := int(fits.argmin())]:
            cause = self.geometry.describe_misfit((run.channels, *run.sizes[number].tolist()))
            raise DataError(f"{place(number)}: {cause}")
        return planned


AS_STORED = Recipe()


def validate_functions(augment: Augment | None, joint_augment: JointAugment | None) -> None:
    if not _accepts(augment, "image", "rng"):
        raise UsageError(
            f"augment must be a function of an image and a generator; for one of the image alone, "
            f"write {AS_AUGMENT}"
        )
    if not _accepts(joint_augment, "image", "target", "rng"):
        raise UsageError(
            "joint_augment must be a function of an image, its target and a generator, and return "
            "the first two; call another library's transform from such a function"
        )


def _accepts(function: Any, *arguments: str) -> bool:
    try:
        if function is not None:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(getattr(function, "forward", function)).bind(*arguments)
    except TypeError:
        return False
    return True


def _call_augment(function: Augment, image: Array, draws: Array, place: Callable[[], str]) -> Array:
    """Return what the function makes of an HWC image, which it may change or keep."""
    result = _call("augment", place, function, image, _generator(draws))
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


def call_joint_augment(
    function: JointAugment,
    image: Array,
    target: Any,
    kind: Target,
    draws: Array,
    place: Callable[[], str],
) -> tuple[Array, Any]:
    """Return what the function makes of an HWC image and its CHW target or boxes."""
    # Another stream than that of `augment`, so that a turn does not always come with one colour.
    rng = _generator(draws[2::-1])
    result = _call("joint_augment", place, function, image, kind.to_user(target), rng)
    try:
        if not isinstance(result, tuple | list) or len(result) != 2:
            returned = "None" if result is None else f"the type {type(result).__name__}"
            raise UsageError(f"{returned}; end it with `return image, target`")
        _check_image(result[0], image)
        return result[0], kind.from_user(result[1], target, image.shape[:2])
    except UsageError as error:
        raise UsageError(f"{place()}: joint_augment returned {error}") from None


def _generator(draws: Array) -> "np.random.Generator":
    """Return a generator seeded by the crop's numbers, so that a function changes no crop."""
    return np.random.default_rng(np.ascontiguousarray(draws[:3]).view(np.uint32))


def _call(name: str, place: Callable[[], str], function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except StopIteration as error:  # It would end the epoch without a word.
        raise RuntimeError(f"{place()}: {name} raised StopIteration") from error
    except Exception as error:
        # It stays the user's exception, so that their handlers catch it.
        location = f"{place()}: in {name}"
        if error.args in ((), (str(error),)):
            error.args = (": ".join([location, *error.args]),)
        if location not in str(error):  # It makes its own message, as KeyError and OSError do.
            vars(error).setdefault("__notes__", []).append(location)
        raise


def _check_image(result: Any, image: Array) -> None:
    chw = (image.shape[2], *image.shape[:2])
    if isinstance(result, np.ndarray) and image.shape != result.shape == chw:
        raise UsageError(f"{shape_text(chw)} for HWC; return result.transpose(1, 2, 0)")
    check_result(result, image, "an image")
