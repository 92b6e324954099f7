"""What several databases, taken as one, say of their colours and classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from caffedb._messages import warn
from caffedb._store.parts import Part
from caffedb.errors import DataError


@dataclass(frozen=True)
class Colours:
    order: str
    guess: str | None = None
    """Why `order` is only a guess."""

    def rely_on(self) -> str:
        if self.guess:
            warn(self.guess)
        return self.order


def recorded_channel_order(parts: Sequence[Part]) -> str | None:
    orders = {part.sidecar.channel_order if part.sidecar else None for part in parts}
    return orders.pop() if len(orders) == 1 else None


def joined_colours(parts: Sequence[Part]) -> Colours | None:
    """The channel order of the parts' colour records, if they have any."""
    found = [(part, colours) for part in parts if (colours := _colours(part))]
    for part, colours in found:
        first, expected = found[0]
        if colours.order != expected.order:
            guesses = "".join(f" ({c.guess})" for c in (expected, colours) if c.guess)
            raise DataError(
                f"cannot join {first.path}, which is {expected.order.upper()}, with {part.path}, "
                f"which is {colours.order.upper()}{guesses}; build both in one channel order"
            )
    return max((colours for _, colours in found), key=lambda c: bool(c.guess), default=None)


def joined_class_names(parts: Sequence[Part]) -> tuple[str, ...] | None:
    names = [part.sidecar.class_names if part.sidecar else None for part in parts]
    named = [(part, own) for part, own in zip(parts, names, strict=True) if own is not None]
    for part, own in named:
        if own != named[0][1]:
            raise DataError(
                f"cannot join {named[0][0].path} with {part.path}: their class names differ, so "
                "one label would mean two things; build both with the same --classes file"
            )
    return None if None in names else names[0]


def _colours(part: Part) -> Colours | None:
    first = part.first
    if first is not None and not first.encoded and first.channels != 3:
        return None
    if part.sidecar and part.sidecar.channel_order:
        return Colours(part.sidecar.channel_order)
    if first is None:
        return None
    if first.encoded:
        return Colours("bgr")
    unrecorded = f"{part.path} does not record its channel order, and is taken as"
    is_cifar_sized = (first.height, first.width) == (32, 32) and not first.HasField("encoded")
    if is_cifar_sized and first.data and re.fullmatch(rb"\d{5}", part.file.key(0)):
        return Colours("rgb", f"{unrecorded} RGB because it looks like convert_cifar_data's")
    return Colours("bgr", f"{unrecorded} BGR, which is usual for Caffe")
