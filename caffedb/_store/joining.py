"""What databases, taken as one, say of their colours, classes and keys."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caffedb._format.arrays import Indices, as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import match
from caffedb._store.keys import number_widths, running_width, unpadded_warning
from caffedb._store.shard import Shard
from caffedb._util.parallel import ranges_of
from caffedb._util.wording import warn
from caffedb.errors import DataError

_RECORDS_AT_ONCE = 4096
_CIFAR = RecordKind((3, 32, 32), is_float=False)


@dataclass(frozen=True)
class Colours:
    order: str
    guess: str | None = None
    """Why `order` is only a guess."""

    def rely_on(self) -> str:
        if self.guess:
            warn(self.guess)
        return self.order


class Joined:
    """The shards of each database. Records are read only where the sidecars leave a question."""

    def __init__(self, databases: Sequence[Sequence[Shard]]) -> None:
        self._databases = databases
        self.shards = tuple(shard for database in databases for shard in database)
        self._named = [(shard, names) for shard in self.shards if (names := _class_names(shard))]
        self._named.sort(key=lambda pair: -len(pair[1]))  # One list may extend another.
        for shard, names in self._named:
            if names != self._named[0][1][: len(names)]:
                raise DataError(
                    f"cannot join {self._named[0][0].path} with {shard.path}: their class names "
                    "differ, so one label would mean two things; build both with the same "
                    "--classes, such as the first database"
                )
        recorded = {s.sidecar.channel_order if s.sidecar else None for s in self.shards}
        self.presumed_orders = {_colours(shard).order for shard in self.shards}
        self.channel_order = recorded.pop() if len(recorded) == 1 else None
        """The order of all colour records, unless it is a guess."""
        is_in_question = len(recorded) > 1 or len(self.presumed_orders) > 1
        if is_in_question and self.colours and not self.colours.guess:
            self.channel_order = self.colours.order

    @cached_property
    def colours(self) -> Colours | None:
        """The channel order of the colour records, if there are any."""
        found = [(shard, _colours(shard)) for shard in self.shards if _has_colour(shard)]
        for shard, colours in found:
            first, expected = found[0]
            if colours.order != expected.order:
                guesses = "".join(f" ({c.guess})" for c in (expected, colours) if c.guess)
                raise DataError(
                    f"cannot join {first.path}, which is {expected.order.upper()}, with "
                    f"{shard.path}, which is {colours.order.upper()}{guesses}; build both in one "
                    "channel order"
                )
        return max((colours for _, colours in found), key=lambda c: bool(c.guess), default=None)

    @cached_property
    def class_names(self) -> tuple[str, ...] | None:
        """A database without names takes the others', if they cover its labels."""
        if not self._named:
            return _class_names(self.shards[0])
        named, names = self._named[0]
        for shard in self.shards:
            for labels, _ in () if _class_names(shard) else _outline(shard):
                if len(outside := labels[(labels < 0) | (labels >= len(names))]):
                    warn(
                        f"the class names of {named.path} are dropped, because {shard.path} has "
                        f"none and they do not name its label {outside[0]}; build both with the "
                        "same --classes file"
                    )
                    return None
        return names

    @cached_property
    def running_widths(self) -> list[int]:
        """For each shard, the width of the running number in its database's keys, or 0."""
        widths = []
        for database in self._databases:
            filled = [shard for shard in database if shard.file.count]
            found = {w for shard in filled for keys in _keys(shard) for w in number_widths(keys)}
            width = running_width(filled[0].file.key(0), found) if filled else 0
            widths += [width] * len(database)
        return widths

    @cached_property
    def unpadded_keys_warning(self) -> str | None:
        for shard in self.shards:
            for keys in _keys(shard):
                if warning := unpadded_warning(keys):
                    return f"{shard.path}: {warning}"
        return None


def _class_names(shard: Shard) -> tuple[str, ...] | None:
    return shard.sidecar.class_names if shard.sidecar else None


def _colours(shard: Shard) -> Colours:
    """The order that the shard's colour records have, if it has any."""
    if shard.sidecar and shard.sidecar.channel_order:
        return Colours(shard.sidecar.channel_order)
    if shard.starts_encoded:
        return Colours("bgr")
    unrecorded = f"{shard.path} does not record its channel order, and is taken as"
    has_cifar_key = shard.kind == _CIFAR and re.fullmatch(rb"\d{5}", shard.file.key(0))
    if has_cifar_key and not shard.datum(0).HasField("encoded"):
        return Colours("rgb", f"{unrecorded} RGB because it looks like convert_cifar_data's")
    return Colours("bgr", f"{unrecorded} BGR, which is usual for Caffe")


def _has_colour(shard: Shard) -> bool:
    def is_colour(kind: RecordKind | None) -> bool:
        return kind is None or kind.shape[0] == 3

    if shard.starts_encoded or (shard.kind and is_colour(shard.kind)):
        return True
    return any(is_colour(kind) for _, unusual in _outline(shard) for kind in unusual)


def _outline(shard: Shard) -> Iterator[tuple[Indices, list[RecordKind | None]]]:
    """Labels, with the kinds of the records that are not like the first."""
    for positions in _chunks(shard):
        shard.file.ask_for_ends(positions)
        matched = shard.kind and match(shard.kind, shard.file.spans(positions))
        if matched:
            yield matched.labels[matched.is_plain], []
        for position in (positions[~matched.is_plain] if matched else positions).tolist():
            with suppress(DataError):  # A record's fault is reported when it is read.
                label, kind = shard.label_and_kind(position)
                yield np.array([label]), [kind]


def _keys(shard: Shard) -> Iterator[list[bytes]]:
    """All keys, in lists that overlap by one."""
    for positions in _chunks(shard):
        yield shard.file.keys(np.arange(max(positions[0] - 1, 0), positions[-1] + 1))


def _chunks(shard: Shard) -> Iterator[Indices]:
    return map(as_indices, ranges_of(range(shard.file.count), _RECORDS_AT_ONCE))
