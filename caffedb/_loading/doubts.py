"""What reading does to an image, and does not do to the picture that is its target."""

from contextlib import suppress

from caffedb._format.arrays import Indices
from caffedb._image.header import orientation_of
from caffedb._store.view import View
from caffedb._targets import IMAGE
from caffedb._util.wording import warn
from caffedb.errors import DataError


def warn_of_unlike_targets(view: View, positions: Indices, order: str | None = None) -> None:
    """`order` is the one in which a transform wants the colours."""
    targets = view.targets
    if targets is None or not view.target_kind.is_picture:
        return
    is_converted = view.flips_channels != (order not in (None, view.served_order))
    may_differ = is_converted and view.target_kind is IMAGE and not targets.order_was_chosen
    if may_differ and view.colours and targets.served_order == view.colours.order:
        warn(
            f"the images of {view.name} get another channel order, but their targets do not; "
            "to choose theirs, give targets=Reader(path, channel_order=...)"
        )
    if view.decode != "native" and any(_is_turned(view, at) for at in positions.tolist()):
        warn(
            f'decode="{view.decode}" turns images of {view.name} by their EXIF rotation, but not '
            "their targets; unless those were drawn upright, turn both with `caffedb copy "
            "--targets --encode raw`"
        )


def _is_turned(view: View, position: int) -> bool:
    with suppress(DataError):  # It is reported in its turn.
        return (datum := view.datum(position)).encoded and orientation_of(datum.data) != 1
    return False
