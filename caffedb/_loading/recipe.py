"""What is to happen to each image, as the renderer takes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._loading.normalise import Normaliser
from caffedb._loading.plan import Geometry
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

Augment = Callable[[Array, "np.random.Generator"], Array]


@dataclass(frozen=True)
class Recipe:
    """The steps in their order. The defaults leave an image as it is stored."""

    channel_order: str | None = None
    geometry: Geometry = field(default_factory=Geometry)
    augment: Augment | None = None
    normaliser: Normaliser | None = None
    dtype: np.dtype[Any] | None = None
    channels_last: bool = False
    bytes_for: str | None = None
    """The setting that can take only uint8 pixels, if there is one."""

    @property
    def is_random(self) -> bool:
        geometry = self.geometry
        return geometry.is_random or geometry.mirror or self.augment is not None

    @property
    def keeps_values(self) -> bool:
        return self.augment is None and self.normaliser is None

    def channels_for(self, shape: Shape, dtype: np.dtype[Any]) -> int:
        """How many a CHW image ends with. It raises `DataError` if a step cannot take the image."""
        if self.channel_order and shape[0] not in (1, 3):
            raise DataError(f"channel_order needs a gray or colour image, not {shape_text(shape)}")
        if self.bytes_for and dtype != np.uint8:
            remedy = ", or for 16-bit files give the Transform a channel_order"
            raise DataError(
                f"{self.bytes_for} needs uint8 pixels, but the image holds float data; leave it "
                f"out{'' if self.channel_order else remedy}"
            )
        channels = 3 if self.channel_order else shape[0]
        if self.normaliser:
            self.normaliser.check((channels, *shape[1:]))
        return channels


AS_STORED = Recipe()
