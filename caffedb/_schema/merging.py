"""The one rule for putting records together, in an append, a merge or a Reader of several paths.

Both parts must have the same kind of target and the same colours, and names decide which numbers
are the same. Only an append can then renumber records, so the others refuse where that is needed.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache

from caffedb._format.encode import RecordKind
from caffedb._schema import CLASS, Schema, Target, infer_kind
from caffedb._schema.classes import UNUSED, Names, plain_spelling, with_placeholders
from caffedb._schema.label import REPEATED_LABEL
from caffedb._schema.renumbering import Renumbering
from caffedb._util.wording import located, option, quoted, shape_text, some_of
from caffedb.errors import DataError


@dataclass(frozen=True)
class Part:
    """Records that have one schema. The functions read them, and are seldom called."""

    name: str
    schema: Schema
    form: Callable[[], RecordKind | None]
    """How the first record is stored, or decodes. None if there is no valid one."""
    numbers: Callable[[Target], Collection[int]]
    """Those that the records use as targets of a kind, as far as they are known."""
    channel_order: Callable[[], str | None]
    """None if no record is in colour. It raises if some are, and their order is unknown."""
    has_files: bool
    """Whether it starts with encoded records, whose order is known without being recorded."""
    sample: Callable[[], Iterable[bytes]]
    """Its records, of which only the first few may be taken."""
    made_masks_binary: bool = False

    def names_in_full(self, kind: Target, names: Names) -> Names:
        with located(self.name):
            return with_placeholders(names, kind.unnamed(self.numbers(kind), names))


def merge(old: Part, new: Part) -> tuple[Schema, list[Renumbering]]:
    """The schema of both, and what the new records need to fit it. The old keep their numbers."""
    with located(f"cannot join {old.name} with {new.name}"):
        kind = _common_kind(old, new)
        first, second = (p.schema.as_kind(kind, None) if kind else p.schema for p in (old, new))
        target, order = first.target, _common_order(old, new)
        if target.is_picture or not target.has_own_database:
            _check_same_type(old, new)
        is_guess = new.made_masks_binary and not second.names
        target.check_alike(old.sample(), new.sample(), is_guess=is_guess)
        if not (first.is_labelled and second.is_labelled):
            _check_has_no_classes(old, new)
            _check_has_no_classes(new, old)
            return Schema(kind, None, None, order, is_labelled=False), []
        names, of_targets = _merged(target, old, first.names, second.names)
        labels, of_labels = _merged(REPEATED_LABEL, old, first.label_names, second.label_names)
    is_sure = second.kind_is_sure if first.kind_is_sure is None else first.kind_is_sure
    schema = Schema(kind, names, labels, order, kind_is_sure=is_sure)
    return schema, list(filter(None, (of_targets, of_labels)))


def join(old: Part, new: Part) -> Schema:
    """`merge`, for records that are read as they are stored."""
    schema, renumberings = merge(old, new)
    with located(f"cannot join {old.name} with {new.name}"):
        if any(each.moves for each in renumberings):
            raise DataError(
                "their class names differ, so one number would mean two things; add the second to "
                "a copy of the first with `caffedb copy --append`, which renumbers it by name"
            )
        if (schema.names or schema.label_names) and not (
            new.schema.names or new.schema.label_names
        ):
            raise _lacks_names(new)
    with located(new.name):
        for each in renumberings:
            each.check(new.numbers(each.kind))
    return schema


def unknown_order(name: str, other: str = "") -> DataError:
    return DataError(
        f"{name} does not record its channel order; say rgb or bgr with "
        f"{other}{option('stored_order')} where it is the input, or else record it first in a copy "
        "with that option. `caffedb show` lets you judge it"
    )


def doubt_of_kind(part: Part) -> str | None:
    """For records of no known kind whose names may be those of their labels or of their pixels."""
    names = part.schema.names
    if part.schema.kind or not names or not (kind := infer_kind(part.form())).holds_classes:
        return None
    if any(part.numbers(CLASS)) or kind.unnamed(part.numbers(kind), names):
        return None
    return (
        f"{part.name} does not record whether its class names are of its labels or of its pixels; "
        f"say which in a copy, with {option('target_kind', 'class')} or "
        f"{option('target_kind', kind.name)}"
    )


def _common_kind(old: Part, new: Part) -> Target | None:
    kind = old.schema.kind or new.schema.kind
    if kind is CLASS or (kind is None and old.schema.names != new.schema.names):
        for doubt in filter(None, map(doubt_of_kind, (old, new))):
            raise DataError(doubt)
    if kind is None:
        return None
    first, second = (part.schema.kind or _presumed(part, kind) for part in (old, new))
    if first is not second:
        raise DataError(
            f"the kinds differ: the first holds {first.plural}, and the second {second.plural}; "
            "check the paths and the options, keep them in two databases, or if they are of one "
            "kind, state it with `caffedb copy --target-kind`"
        )
    forms = [part.form() for part in (old, new)] if kind.has_own_database else [None, None]
    if forms[0] and forms[1] and forms[0].shape[0] != forms[1].shape[0]:
        raise DataError(
            f"the first has targets of {shape_text(forms[0].shape)}, and the second of "
            f"{shape_text(forms[1].shape)}; build both with the same columns and options"
            + (f", and for tags the same {option('classes')}" if new.schema.names else "")
        )
    return kind


def _presumed(part: Part, other: Target) -> Target:
    """The kind of records that do not say theirs, beside records that do."""
    if other is CLASS or (form := part.form()) is None:
        return other
    has_classes = part.schema.names and any(part.numbers(CLASS))
    return infer_kind(form) if other.has_own_database and not has_classes else CLASS


def _common_order(old: Part, new: Part) -> str | None:
    recorded = old.schema.channel_order, new.schema.channel_order
    if recorded[0] == recorded[1] and (recorded[0] or old.has_files == new.has_files):
        return recorded[0]
    found = [
        part.channel_order() for part in (old, new) if part.schema.channel_order or part.has_files
    ]
    if any(found):  # Only then does the order of a part that records none matter.
        found = [part.channel_order() for part in (old, new)]
    if len(orders := [*filter(None, found)]) == 2 and orders[0] != orders[1]:
        raise DataError(
            f"{old.name} is {orders[0].upper()}, but {new.name} is {orders[1].upper()}; convert "
            f"the second with {option('channel_order', orders[0])}, in a `caffedb copy --encode "
            f"raw` of its own, or in `caffedb build images` without {option('encode')}"
        )
    return orders[0] if orders else None


def _check_has_no_classes(labelled: Part, unlabelled: Part) -> None:
    if labelled.schema.names_of_labels or any(labelled.numbers(CLASS)):
        raise DataError(
            f"{labelled.name} has labels and {unlabelled.name} has none, so its images would pass "
            "for the class 0; give them labels, or keep them in a database of their own"
        )


def _merged(
    kind: Target, old: Part, known: Names | None, offered: Names | None
) -> tuple[Names | None, Renumbering | None]:
    if known == offered or not kind.has_names(offered):
        return known or offered, None
    if not (known and offered and kind.has_names(known)):
        raise _lacks_names(old)
    names, moves = kind.merged(known, offered, cache(lambda: old.names_in_full(kind, known)))
    _check_are_new(known, names[len(known) :])
    # Among other names, a number that has none would pass for another class.
    placed = frozenset(number for number, name in enumerate(offered) if name != UNUSED)
    remedy = (
        f"it could pass for one of {some_of([*map(quoted, names)])}, so name it in "
        f"{option('classes')}, or with `caffedb copy --rename NUMBER=NAME`"
    )
    return names, Renumbering(kind, moves, placed, remedy=remedy)


def _check_are_new(known: Names, added: Names) -> None:
    spellings = {plain_spelling(name): name for name in known}
    for name in added:
        if (twin := spellings.get(plain_spelling(name), name)) != name:
            raise DataError(
                f"{quoted(name)} and {quoted(twin)} would be two classes; spell them alike, or "
                "first give the database both with `caffedb copy --classes FILE`"
            )


def _lacks_names(part: Part) -> DataError:
    return DataError(
        f"{part.name} has numbers without names, which would take on those of the other; first "
        "name them with `caffedb copy --classes FILE`, in their own order"
    )


def _check_same_type(old: Part, new: Part) -> None:
    """Nothing records the range of floats, which may be 0 to 1 or 0 to 65,535."""
    first, second = old.form(), new.form()
    if first and second and first.is_float != second.is_float:
        floats, others = (old, new) if first.is_float else (new, old)
        raise DataError(
            f"the kinds of record differ: {floats.name} has floats or 16 bits and {others.name} "
            "has bytes, whose range may be another; store both as bytes, or both as floats of one "
            f"range (for images, with {option('float', True)}), or keep them apart"
        )
