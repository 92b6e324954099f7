"""What is to happen to each image, and whether an image can take it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image.move import Plan, Run, kernels
from caffedb._loading.augment import Augment, JointAugment, augmented
from caffedb._loading.memory import empty
from caffedb._loading.plan import Geometry, plan
from caffedb._schema import Schema
from caffedb._schema.target import FlipPairs, Motion
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

Place = Callable[[int], str]
"""Names an image of a run, for an error."""
WithTarget = Callable[[int, Array], Array]
"""Gives an HWC image of a run to `joint_augment`, and keeps what becomes of its target."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """The steps in their order. The defaults leave an image as it is stored."""

    channel_order: str | None = None
    forced_channels: int | None = None
    """How many a net asks for with force_gray or force_color."""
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
    """None where there is no Transform, so that pixels are only copied."""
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

    @property
    def moves_targets(self) -> bool:
        return self.geometry.moves_pixels or self.joint_augment is not None

    def motion(self, targets: Schema) -> Motion:
        return Motion(targets, self.interpolation, self.geometry.mirror, self.flip_pairs)

    @property
    def takes_any_size(self) -> bool:
        """Whether images of different sizes give results of one."""
        return self.geometry.size is not None and self._mean_image is None

    def reading(self, data: Dataset) -> Dataset:
        """Return the records as the recipe wants them decoded."""
        wanted = {1: "gray", 3: "color"}.get(self.forced_channels or 0)
        return replace(data, decode=wanted) if wanted and data.decode == "native" else data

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
            given = empty(out.shape, run.values.dtype, interleaved=True)
            move(run, planned, given, self.interpolation)
            pixels = np.empty_like(given)  # A function may keep what it gets.
            for number, image in enumerate(given.transpose(0, 2, 3, 1)):
                image = joint(number, image) if joint else image
                if self.augment is not None:
                    # What the first function returned may be a view, or something that it keeps.
                    image = image.copy() if joint else image
                    image = augmented(self.augment, image, draws[number], partial(place, number))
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

    # Checks.

    def channels_for(self, shape: Shape, dtype: np.dtype[Any], place: Place) -> int:
        """Return how many channels a CHW image ends with, or raise if a step cannot take it."""
        channels = 3 if self.channel_order else shape[0]
        if cause := self._misfit(shape, channels, dtype):
            raise DataError(f"{place(0)}: {cause}")
        return channels

    def _misfit(self, shape: Shape, channels: int, dtype: np.dtype[Any]) -> str | None:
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

    def plan_that_fits(self, frames: Indices, channels: int, draws: Array, place: Place) -> Plan:
        planned, fits = plan(self.geometry, frames, draws)
        if not fits[number := int(fits.argmin())]:
            cause = self.geometry.misfit((channels, *frames[number].tolist()))
            raise DataError(f"{place(number)}: {cause}")
        return planned


AS_STORED = Recipe()
