"""What databases, taken as one, say of their colours, classes and keys."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Indices, as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import match
from caffedb._store.keys import number_widths, repeated_number, running_width, unpadded_warning
from caffedb._store.lineage import Lineage, in_a_row
from caffedb._store.shard import Shard
from caffedb._targets import BOXES, CLASS, IMAGE, VECTOR, TargetKind, infer_kind
from caffedb._targets.combining import Side, combine
from caffedb._targets.meaning import Meaning
from caffedb._util.parallel import ranges_of
from caffedb._util.wording import located, quoted, some_of, warn
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum

_RECORDS_AT_ONCE = 4096
_CIFAR = RecordKind((3, 32, 32), is_float=False)
_ONE_FLOAT = RecordKind((1, 1, 1), is_float=True)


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
        self._groups = _alike(databases)
        self._grouped = [shard for group in self._groups for shard in group]
        self.warnings: list[str] = []
        self.recorded = self._combined()
        """`meaning`, without reading records to see whether the names cover them."""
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
                    "channel order, or convert one with `caffedb copy --channel-order`"
                )
        return max((colours for _, colours in found), key=lambda c: bool(c.guess), default=None)

    @property
    def starts_in_bgr(self) -> bool:
        """Whether the first record is a BGR image, or is presumed to be one."""
        first = self._groups[0][0]
        form = first.form()
        return bool(form and form.shape[0] in (3, 4)) and _colours(first).order == "bgr"

    def _combined(self) -> Meaning:
        so_far, meaning = self._groups[0], self._groups[0][0].meaning
        for group in self._groups[1:]:
            old, new = _side(so_far, meaning), _side(group, group[0].meaning)
            combination = combine(old, new)
            if combination.targets or combination.labels:
                raise DataError(
                    f"cannot join {old.name} with {new.name}: their class names differ, so one "
                    "number would mean two things; add the second to a copy of the first with "
                    "`caffedb copy --append`, which renumbers it by name"
                )
            self.warnings += combination.warnings
            so_far, meaning = [*so_far, *group], combination.meaning
        return meaning

    @cached_property
    def kind(self) -> TargetKind:
        """Of the records by themselves."""
        return self.recorded.kind or (BOXES if self._groups[0][0].starts_with_boxes else CLASS)

    def kind_as_targets(self, decode: str) -> TargetKind:
        """Records that were built as images may serve as the targets of others."""
        if self.kind.has_own_database:
            return self.kind
        forms = {shard.path: shard.form(decode) for shard in self._grouped}
        kinds = {infer_kind(form): path for path, form in forms.items() if form}
        if len(kinds) > 1 and not all(kind.is_picture for kind in kinds):
            held = " and ".join(f"{path} holds {kind.plural}" for kind, path in kinds.items())
            raise DataError(f"the kinds of the targets differ: {held}; read them apart")
        return next(iter(kinds)) if len(kinds) == 1 else IMAGE

    @cached_property
    def meaning(self) -> Meaning:
        """A database without names takes the others', if they cover its numbers."""
        meaning, kind = self.recorded, self.kind
        named = [group[0].path for group in self._groups if group[0].meaning.class_names]
        for group in self._groups if named and meaning.names else ():
            if group[0].meaning.class_names:
                continue
            numbers = _numbers(group, kind)
            if outside := kind.unnamed(numbers, meaning.names or ()) or [
                n for n in numbers if n < 0
            ]:
                warn(
                    f"the class names of {named[0]} are dropped, because {group[0].path} has none "
                    f"and they do not name its label {outside[0]}; build both with the same "
                    "--classes file"
                )
                return meaning.named(None)
        return meaning

    @cached_property
    def has_names_of_labels(self) -> bool:
        """Whether its class names cannot be those of a mask's values."""
        kind, names = self.meaning.kind, self.meaning.class_names
        return bool(names) and (kind is CLASS or (not kind and any(self.side.numbers(CLASS))))

    @cached_property
    def repeats_its_labels(self) -> bool:
        """Whether each record is its label as one float, as `labels_out` stores classes."""
        shards, meaning = self._grouped, self.meaning
        if meaning.kind not in (None, VECTOR) or {own.kind for own in shards} != {_ONE_FLOAT}:
            return False
        if meaning.column_names and not any(self.side.numbers(CLASS)):
            return False
        datums = (datum for shard in shards for datum in _valid_datums(shard))
        return bool(meaning.label_names) or all(own.float_data == [own.label] for own in datums)

    @property
    def holds_its_labels(self) -> bool:
        """Whether it `repeats_its_labels`, and says nothing more, such as a column's name."""
        return not self.meaning.column_names and self.repeats_its_labels

    @property
    def side(self) -> Side:
        """For `combine`, to join further records."""
        return _side(self._grouped, self.meaning)

    @property
    def lineage(self) -> Lineage:
        firsts = (database[0].sidecar for database in self._databases)
        return in_a_row([sidecar.pair if sidecar else Lineage() for sidecar in firsts])

    @property
    def has_gaps(self) -> bool:
        """Whether any database's last key is something else than its count, less one."""
        for database in self._databases:
            files = [shard.file for shard in database if shard.file.count]
            last = sum(file.count for file in files) - 1
            if files and files[-1].last_key().lstrip(b"0") != (b"%d" % last).lstrip(b"0"):
                return True
        return False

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
    def repeated_numbers(self) -> list[bytes | None]:
        """For each shard, a number that passes for a running one, though several keys have it."""
        found: list[bytes | None] = []
        for database in self._databases:
            width = self.running_widths[len(found)]
            lists = (keys for shard in database for keys in _keys(shard)) if width else ()
            repeated = filter(None, (repeated_number(keys, width) for keys in lists))
            found += [next(repeated, None)] * len(database)
        return found

    @property
    def lost_numbers_warning(self) -> str | None:
        """For new keys, which leave the running numbers out."""
        for shard, number in zip(self.shards, self.repeated_numbers, strict=True):
            if number:
                return (
                    f"{_database_of(shard)}: the new keys leave out the numbers that the old ones "
                    f"start with, though {quoted(number)} repeats; if those are ids, such as a "
                    "patient's, run `caffedb split --group` first"
                )
        return None

    @cached_property
    def unpadded_keys_warning(self) -> str | None:
        """With the database's name. It reads all keys."""
        for shard in self.shards:
            for keys in _keys(shard):
                if warning := unpadded_warning(keys):
                    return f"{shard.path}: {warning}"
        return None


def _alike(databases: Sequence[Sequence[Shard]]) -> list[list[Shard]]:
    """The shards of each database, apart if their sidecars were edited apart. None is empty."""
    groups = [
        list(group)
        for database in databases
        for _, group in groupby(database, lambda shard: shard.meaning)
    ]
    filled = [[shard for shard in group if shard.file.count] for group in groups]
    return list(filter(None, filled)) or groups[:1]


def _side(shards: Sequence[Shard], meaning: Meaning) -> Side:
    first = shards[0]
    name = some_of(list(dict.fromkeys(map(_database_of, shards))), 3)
    return Side(
        name,
        meaning,
        first.form,
        has_floats=bool(first.kind and first.kind.is_float),
        has_boxes=first.starts_with_boxes,
        numbers=partial(_numbers, shards),
    )


def _database_of(shard: Shard) -> Path:
    is_part = shard.sidecar and shard.sidecar.shard and len(shard.path.parts) > 1
    return shard.path.parent if is_part else shard.path


def _numbers(shards: Sequence[Shard], kind: TargetKind) -> set[int]:
    numbers: set[int] = set()
    for shard in shards:
        if kind is CLASS:  # These need no pixel to be read.
            for labels, _ in _outline(shard):
                numbers.update(labels.tolist())
            continue
        for position in range(shard.file.count):
            with located(shard.place(position)):
                numbers.update(kind.count([shard.file.value(position)]))
    return numbers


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


def _valid_datums(shard: Shard) -> Iterator[Datum]:
    for position in range(shard.file.count):
        with suppress(DataError):  # A record's fault is reported when it is read.
            yield shard.datum(position)


def _keys(shard: Shard) -> Iterator[list[bytes]]:
    """All keys, in lists that overlap by one."""
    for positions in _chunks(shard):
        yield shard.file.keys(np.arange(max(positions[0] - 1, 0), positions[-1] + 1))


def _chunks(shard: Shard) -> Iterator[Indices]:
    return map(as_indices, ranges_of(range(shard.file.count), _RECORDS_AT_ONCE))
