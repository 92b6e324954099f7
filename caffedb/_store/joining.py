"""What several databases, taken as one, say of their colours and classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from caffedb._store.shard import Shard
from caffedb._util.wording import warn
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


def recorded_channel_order(shards: Sequence[Shard]) -> str | None:
    orders = {shard.sidecar.channel_order if shard.sidecar else None for shard in shards}
    return orders.pop() if len(orders) == 1 else None


def joined_colours(shards: Sequence[Shard]) -> Colours | None:
    """The channel order of the shards' colour records, if they have any."""
    found = [(shard, colours) for shard in shards if (colours := _colours(shard))]
    for shard, colours in found:
        first, expected = found[0]
        if colours.order != expected.order:
            guesses = "".join(f" ({c.guess})" for c in (expected, colours) if c.guess)
            raise DataError(
                f"cannot join {first.path}, which is {expected.order.upper()}, with {shard.path}, "
                f"which is {colours.order.upper()}{guesses}; build both in one channel order"
            )
    return max((colours for _, colours in found), key=lambda c: bool(c.guess), default=None)


def joined_class_names(shards: Sequence[Shard]) -> tuple[str, ...] | None:
    names = [shard.sidecar.class_names if shard.sidecar else None for shard in shards]
    named = [(shard, own) for shard, own in zip(shards, names, strict=True) if own is not None]
    for shard, own in named:
        if own != named[0][1]:
            raise DataError(
                f"cannot join {named[0][0].path} with {shard.path}: their class names differ, so "
                "one label would mean two things; build both with the same --classes file"
            )
    return None if None in names else names[0]


def _colours(shard: Shard) -> Colours | None:
    first = shard.first
    if first is not None and not first.encoded and first.channels != 3:
        return None
    if shard.sidecar and shard.sidecar.channel_order:
        return Colours(shard.sidecar.channel_order)
    if first is None:
        return None
    if first.encoded:
        return Colours("bgr")
    unrecorded = f"{shard.path} does not record its channel order, and is taken as"
    is_cifar_sized = (first.height, first.width) == (32, 32) and not first.HasField("encoded")
    if is_cifar_sized and first.data and re.fullmatch(rb"\d{5}", shard.file.key(0)):
        return Colours("rgb", f"{unrecorded} RGB because it looks like convert_cifar_data's")
    return Colours("bgr", f"{unrecorded} BGR, which is usual for Caffe")
