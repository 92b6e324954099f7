"""Whether boxes and masks were drawn on a photo as it is stored, or as it is shown."""

from collections.abc import Sequence

from caffedb._format.arrays import Shape
from caffedb._image.jpeg import is_sideways
from caffedb.errors import DataError

DRAWN_ON = (None, "upright", "stored")


def turn_for(
    orientation: int, upright: Shape, stated: Sequence[float] | None, drawn_on: str | None
) -> int:
    """The EXIF orientation by which an annotation is turned to fit its upright image.

    stated: the height and width that the annotation has or states. Which of them is longer tells
        how it was drawn, even if the image was resized later. Where it cannot, `drawn_on` does.
    """
    if stated and is_sideways(orientation):
        agreement = (stated[0] - stated[1]) * (upright[0] - upright[1])
        if agreement:
            return 1 if agreement > 0 else orientation
    if orientation != 1 and drawn_on is None:
        raise DataError(
            f"the image has an EXIF rotation (orientation {orientation}), and no size shows "
            "whether it was annotated before or after that turn; give --drawn-on upright if the "
            "tool showed it upright, as most do, or else --drawn-on stored"
        )
    return orientation if drawn_on == "stored" else 1
