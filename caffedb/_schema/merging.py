"""One rule puts records together, in an append, a merge or a Reader of several paths.

Both sides must have the same kind of target and the same colours, and names decide which numbers
are the same. Only an append can then renumber records, so the others refuse where that is needed.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache

from caffedb._format.encode import RecordKind
from caffedb._schema import CLASS, Schema, Target, infer_kind
from caffedb._schema.classes import UNUSED, Names, plain_spelling, with_placeholders
from caffedb._schema.label import REPEATED_LABEL
from caffedb._schema.renumbering import Renumbering
from caffedb._util.wording import located, names_flags, option, quoted, shape_text, some_of
from caffedb.errors import DataError


@dataclass(frozen=True)
class Profile:
    """A profile describes records that have one schema. Its functions read them on demand."""

    name: str
    schema: Schema
    form: Callable[[], RecordKind | None]
    """How the first record is stored, or decodes. None if there is no valid one."""
    numbers: Callable[[Target], Collection[int]]
    """The numbers that the records use as targets of a kind, as far as they are known."""
    channel_order: Callable[[], str | None]
    """The order of its colours, or None if it has none. It raises if the order is unknown."""
    has_files: bool
    """Whether it starts with encoded records, whose order is known without being recorded."""
    sample: Callable[[], Iterable[bytes]]
    """Its records, of which only the first few may be taken."""
    made_masks_binary: bool = False

    def names_in_full(self, kind: Target, names: Names) -> Names:
        """Return the names, and a placeholder for each further number that the records use."""
        with located(self.name):
            return with_placeholders(names, kind.unnamed(self.numbers(kind), names))


def merge(old: Profile, new: Profile) -> tuple[Schema, list[Renumbering]]:
    """Return the schema of both, and the renumberings that make the new records fit it."""
    with located(f"cannot join {old.name} with {new.name}"):
        kind = _common_kind(old, new)
        first, second = old.schema, new.schema
        if kind:
            first, second = first.as_kind(kind, None), second.as_kind(kind, None)
        target, order = first.target, _common_order(old, new)
        if target.is_picture or not target.has_label_database:
            _check_same_type(old, new)
        is_guess = new.made_masks_binary and not second.names
        target.check_alike(old.sample(), new.sample(), is_guess=is_guess)
        if not (first.is_labelled and second.is_labelled):
            _check_has_no_classes(old, new)
            _check_has_no_classes(new, old)
            return Schema(kind, None, None, order, is_labelled=False), []
        names, of_targets = _merge_names(target, old, first.names, second.names)
        labels, of_labels = _merge_names(REPEATED_LABEL, old, first.label_names, second.label_names)
    deciding = second if first.stored_certainty is None else first
    schema = replace(deciding, kind=kind, names=names, label_names=labels, channel_order=order)
    return schema, list(filter(None, (of_targets, of_labels)))


def join(old: Profile, new: Profile) -> Schema:
    """Return the schema of both for records that are read as stored, with no renumbering."""
    schema, renumberings = merge(old, new)
    with located(f"cannot join {old.name} with {new.name}"):
        if any(renumbering.moves for renumbering in renumberings):
            raise DataError(
                "their class names differ, so one number would mean two things; add the second to "
                "a copy of the first with `caffedb copy --append`, which renumbers it by name"
            )
        has_names = new.schema.names or new.schema.label_names
        if (schema.names or schema.label_names) and not has_names:
            raise _lacks_names(new)
    with located(new.name):
        for renumbering in renumberings:
            renumbering.check(new.numbers(renumbering.kind))
    return schema


def unknown_order(name: str, alternative: str = "") -> DataError:
    how = "--stored-order where it is the input" if names_flags() else "Reader(path, stored_order=)"
    return DataError(
        f"{name} does not record its channel order; say rgb or bgr with {alternative}{how}, or "
        "else record it first in a copy with that option. `caffedb show` lets you judge it"
    )


def ambiguity_of_names(profile: Profile) -> str | None:
    """Return a message if the class names may be those of the labels or of the pixels."""
    names = profile.schema.names
    if profile.schema.kind or not names or not (kind := infer_kind(profile.form())).holds_classes:
        return None
    if any(profile.numbers(CLASS)) or kind.unnamed(profile.numbers(kind), names):
        return None
    return (
        f"{profile.name} does not record whether its class names are of its labels or of its "
        f"pixels; say which in a copy, with {option('target_kind', 'class')} or "
        f"{option('target_kind', kind.name)}"
    )


def _common_kind(old: Profile, new: Profile) -> Target | None:
    kind = old.schema.kind or new.schema.kind
    if kind is CLASS or (kind is None and old.schema.names != new.schema.names):
        for ambiguity in filter(None, map(ambiguity_of_names, (old, new))):
            raise DataError(ambiguity)
    if kind is None:
        return None
    first, second = (side.schema.kind or _presumed_kind(side, kind) for side in (old, new))
    if first is not second:
        raise DataError(
            f"the kinds differ: the first holds {first.plural}, and the second {second.plural}; "
            "check the paths and the options, keep them in two databases, or if they are of one "
            "kind, state it with `caffedb copy --target-kind`"
        )
    old_form, new_form = (old.form(), new.form()) if kind.has_label_database else (None, None)
    if old_form and new_form and old_form.shape[0] != new_form.shape[0]:
        raise DataError(
            f"the first has targets of {shape_text(old_form.shape)}, and the second of "
            f"{shape_text(new_form.shape)}; build both with the same columns and options"
            + (f", and for tags the same {option('classes')}" if new.schema.names else "")
        )
    return kind


def _presumed_kind(side: Profile, stated: Target) -> Target:
    """Return the kind of records that state none, beside records of the `stated` kind."""
    if stated is CLASS or (form := side.form()) is None:
        return stated
    has_classes = side.schema.names and any(side.numbers(CLASS))
    return infer_kind(form) if stated.has_label_database and not has_classes else CLASS


def _common_order(old: Profile, new: Profile) -> str | None:
    recorded = old.schema.channel_order
    if recorded == new.schema.channel_order and (recorded or old.has_files == new.has_files):
        return recorded
    known = [side for side in (old, new) if side.schema.channel_order or side.has_files]
    if not any(side.channel_order() for side in known):
        return None  # An unknown order matters only beside colours of a known one.
    first, second = old.channel_order(), new.channel_order()
    if first and second and first != second:
        raise DataError(
            f"{old.name} is {first.upper()}, but {new.name} is {second.upper()}; convert the "
            f"second with {option('channel_order', first)}, in a `caffedb copy --encode raw` of "
            f"its own, or in `caffedb build images` without {option('encode')}"
        )
    return first or second


def _check_has_no_classes(labelled: Profile, unlabelled: Profile) -> None:
    if labelled.schema.names_of_labels or any(labelled.numbers(CLASS)):
        raise DataError(
            f"{labelled.name} has labels and {unlabelled.name} has none, so its images would pass "
            "for the class 0; give them labels, or keep them in a database of their own"
        )


def _merge_names(
    kind: Target, old: Profile, known: Names | None, offered: Names | None
) -> tuple[Names | None, Renumbering | None]:
    if known == offered or not kind.has_names(offered):
        return known or offered, None
    if not (known and offered and kind.has_names(known)):
        raise _lacks_names(old)
    names, moves = kind.merge_names(known, offered, cache(lambda: old.names_in_full(kind, known)))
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


def _lacks_names(side: Profile) -> DataError:
    return DataError(
        f"{side.name} has numbers without names, which would take on those of the other; first "
        "name them with `caffedb copy --classes FILE`, in their own order"
    )


def _check_same_type(old: Profile, new: Profile) -> None:
    """Refuse floats beside bytes, since nothing records the range of the floats."""
    first, second = old.form(), new.form()
    if first and second and first.is_float != second.is_float:
        floats, others = (old, new) if first.is_float else (new, old)
        raise DataError(
            f"the kinds of record differ: {floats.name} has floats or 16 bits and {others.name} "
            "has bytes, whose range may be another; store both as bytes, or both as floats of one "
            f"range (for images, with {option('float', True)}), or keep them apart"
        )
