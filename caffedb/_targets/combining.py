"""The one rule for putting records together, in an append, a merge or a Reader of several paths.

Both sides must have the same kind of target, stored alike, and names decide which numbers are the
same. Only an append can then renumber records, so the others refuse where that is needed.
"""

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache

from caffedb._format.encode import RecordKind
from caffedb._targets import BOXES, CLASS, MASK, TargetKind, infer_kind
from caffedb._targets.kind import Renumbering
from caffedb._targets.meaning import Meaning
from caffedb._targets.names import UNUSED, Names, with_placeholders
from caffedb._util.wording import located, quoted, shape_text
from caffedb.datum import parse_datum
from caffedb.errors import DataError


@dataclass(frozen=True)
class Side:
    """Some records that have one meaning. The functions read them, and are seldom called."""

    name: str
    meaning: Meaning
    form: Callable[[], RecordKind | None]
    """How the first record is stored, or decodes. None if there is no valid one."""
    _: KW_ONLY
    has_floats: bool
    has_boxes: bool
    numbers: Callable[[TargetKind], Collection[int]]
    """Those that the records use as targets of a kind, as far as they are known."""

    def names_in_full(self, kind: TargetKind, names: Names) -> Names:
        with located(self.name):
            return with_placeholders(names, kind.unnamed(self.numbers(kind), names))


@dataclass(frozen=True)
class Combination:
    meaning: Meaning
    """Of all the records."""
    new: Meaning
    """Of the second side, as it is."""
    targets: Renumbering = field(default_factory=dict)
    labels: Renumbering = field(default_factory=dict)
    """For the label field of a label database."""
    warnings: tuple[str, ...] = ()

    def fitted(self, record: bytes) -> bytes:
        """A record of the second side, with the numbers of the whole."""
        if self.targets:
            kind = self.meaning.kind or CLASS
            self._check_named(kind, record)
            record = kind.renumbered(record, self.targets)
        if self.labels and (label := parse_datum(record).label) in self.labels:
            record = self.meaning.relabelled(record, self.labels[label])
        return record

    def _check_named(self, kind: TargetKind, record: bytes) -> None:
        """Where the orders differ, a number that has no name cannot just stay."""
        own, names = self.new.names, self.meaning.names or ()
        for number in kind.unnamed(kind.count([record]), ()) if own else ():
            is_named = own and number < len(own) and own[number] != UNUSED
            if (
                not is_named
                and number < len(names)
                and names[number] != UNUSED
                and number not in self.targets
            ):
                raise DataError(
                    f"its number {number} has no name, and would pass for the class "
                    f"{quoted(names[number])}; name it in --classes"
                )


def combine(old: Side, new: Side) -> Combination:
    """The old side keeps its numbers. A side without names takes those of the other."""
    with located(f"cannot join {old.name} with {new.name}"):
        kind = _common_kind(old, new)
        first, second = (replace(side.meaning, kind=kind) for side in (old, new))
        names, targets = _merged(kind or CLASS, old, first.names, new, second.names)
        whole = first.named(names)
        if kind is None or not kind.has_own_database:
            for side in (old, new) if targets or kind else ():
                if doubt := doubt_of_kind(side):
                    raise DataError(doubt)
            targets = {} if second.label_names else targets  # Its labels are no classes.
            whole = whole if first.class_names else replace(whole, label_names=second.label_names)
            return Combination(whole, second, targets, warnings=_doubts_of_units(old, new))
        label_names, labels = _merged(
            CLASS, old, first.names_of_labels, new, second.names_of_labels
        )
    return Combination(replace(whole, label_names=label_names), second, targets, labels)


def _common_kind(old: Side, new: Side) -> TargetKind | None:
    stated = [side.meaning.kind or (BOXES if side.has_boxes else None) for side in (old, new)]
    if (kind := stated[0] or stated[1]) is None:
        return None
    kinds = [own or _presumed(side, kind) for own, side in zip(stated, (old, new), strict=True)]
    if kinds[0] is not kinds[1]:
        raise DataError(
            f"the kinds differ: the first holds {kinds[0].plural}, and the second "
            f"{kinds[1].plural}; check the paths and the options, or keep them in two databases"
        )
    if kind.has_own_database:
        first, second = old.form(), new.form()
        if first and second and first.shape[0] != second.shape[0]:
            raise DataError(
                f"the first has targets of {shape_text(first.shape)}, and the second of "
                f"{shape_text(second.shape)}; build both with the same columns and options"
                + (", and for tags the same --classes" if new.meaning.column_names else "")
            )
    return kind


def _presumed(side: Side, other: TargetKind) -> TargetKind:
    """The kind of records that do not say theirs, beside records that do."""
    form = side.form() if other is not CLASS else None
    if form is None:
        return other
    has_classes = side.meaning.class_names and any(side.numbers(CLASS))
    return infer_kind(form) if other.has_own_database and not has_classes else CLASS


def _merged(
    kind: TargetKind, old: Side, known: Names | None, new: Side, offered: Names | None
) -> tuple[Names | None, Renumbering]:
    if not known or not offered or known == offered:
        return known or offered or known, {}
    if known[: len(offered)] == offered:  # Its numbers beyond these are not the longer list's.
        offered = new.names_in_full(kind, offered)
    in_full = cache(lambda: old.names_in_full(kind, known))
    if kind is BOXES and (_has_no_background(old, known) or _has_no_background(new, offered)):
        return CLASS.merged(known, offered, in_full)
    return kind.merged(known, offered, in_full)


def _has_no_background(side: Side, names: Names) -> bool:
    """Whether label 0 is a class like any other: it has the name of one, and boxes."""
    return BOXES.is_a_class(0, names) and 0 in side.numbers(BOXES)


def _doubts_of_units(old: Side, new: Side) -> tuple[str, ...]:
    """Caffe and Reader take bytes, floats and image files in any mixture."""
    if old.has_floats == new.has_floats or not (old.form() and new.form()):
        return ()
    floats, others = (old, new) if old.has_floats else (new, old)
    return (
        f"{floats.name} has float records and {others.name} has not; unless those floats are "
        "from 0 to 255 too, store both alike",
    )


def doubt_of_kind(side: Side) -> str | None:
    """The earlier releases gave masks class names, and did not say that they were masks."""
    names = side.meaning.class_names
    if side.meaning.kind or not names or infer_kind(side.form()) is not MASK:
        return None
    if set(side.numbers(CLASS)) != {0} or MASK.unnamed(side.numbers(MASK), names):
        return None
    return (
        f"{side.name} does not record whether its class names are of its labels or of its pixels; "
        'add "target_kind": "mask" or "class" to its caffedb.json'
    )
