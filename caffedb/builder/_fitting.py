"""How the records of an append fit the old ones: their kind, their names and their colours."""

from dataclasses import replace
from functools import partial

from caffedb._store.directory import SIDECAR_NAME
from caffedb._store.pairing import built_with
from caffedb._store.view import View
from caffedb._targets import CLASS, VECTOR, infer_kind
from caffedb._targets.combining import Combination, Side, combine
from caffedb._targets.meaning import Meaning
from caffedb._targets.names import Classes, warn_of_new_classes
from caffedb._targets.storing import form_of
from caffedb._util.numerals import is_number
from caffedb._util.parallel import ranges_of
from caffedb._util.wording import located, quoted, some_of, warn
from caffedb.builder._job import Job
from caffedb.datum import is_annotated, kind_of, parse_datum
from caffedb.errors import DataError
from caffedb.sources._base import Source


def combinations(old: View, job: Job) -> list[Combination]:
    """One for each of the job's databases. It warns only once both are known to fit."""
    olds, news = [old.joined.side], _new_sides(job)
    found = [combine(olds[0], news[0])]
    if old.targets is not None:
        # The images decide the labels of both halves.
        olds.append(replace(old.targets.joined.side, meaning=old.target_meaning))
        found.append(combine(*(_without_label_names(side) for side in (olds[1], news[1]))))
    if found[0].targets and not job.labels_out:
        _refuse_half_without_names(job.source)
    found = [_with_warnings(*each) for each in zip(found, olds, news, strict=True)]
    main = found[0] = _with_bare_numbers(found[0], olds[0], job.source)
    if old.targets is not None:
        has_names = any(side.meaning.label_names for side in (olds[1], news[1]))
        follows = has_names or (main.targets and all(_share_labels(*own) for own in (olds, news)))
        meaning = replace(found[1].meaning, label_names=main.meaning.names if follows else None)
        found[1] = replace(found[1], meaning=meaning, labels=main.targets if follows else {})
    return found


def _share_labels(images: Side, targets: Side) -> bool:
    return {*images.numbers(CLASS)} == {*targets.numbers(CLASS)}


def _new_sides(job: Job) -> list[Side]:
    source = job.source
    blocks = (source.records(list(job.positions(one))) for one in ranges_of(range(job.count), 1))
    block = next((block for block in blocks if block.values), None)
    firsts = [None, None] if block is None else [block.values[0], *(block.label_values or [])]

    def side(number: int, meaning: Meaning) -> Side:
        first = firsts[number]
        raw = first and kind_of(parse_datum(first))
        return Side(
            source.info.name,
            meaning,
            lambda: form_of(first) if first else None,
            has_floats=bool(raw and raw.is_float),
            has_boxes=bool(first and is_annotated(first)),
            numbers=partial(source.numbers, of_labels_out=bool(number)),
        )

    return [side(number, own.meaning) for number, own in enumerate(job.descriptions)]


def _refuse_half_without_names(source: Source) -> None:
    """The label databases of the earlier releases have nothing to renumber their classes by."""
    folders = {file.parent for file in source.info.inputs if file.name == SIDECAR_NAME}
    for other in filter(None, map(built_with, folders)):
        if infer_kind(next(iter(View.open([other]).kinds), None)) is VECTOR:
            raise DataError(
                f"the classes of {source.info.name} are in another order, and its labels in "
                f"{other} cannot be renumbered apart from it; build both again with --classes and "
                "the database that they are added to"
            )


def _without_label_names(side: Side) -> Side:
    return replace(side, meaning=replace(side.meaning, label_names=None))


def _with_warnings(combination: Combination, old: Side, new: Side) -> Combination:
    """Old records without names take the new ones', if those cover their numbers."""
    for warning in combination.warnings:
        warn(warning)
    meaning = combination.meaning
    kind, known = meaning.kind or CLASS, replace(old.meaning, kind=meaning.kind).names
    if known:
        warn_of_new_classes(old.name, known, meaning.names or ())
    elif meaning.column_names:
        warn(
            f"{old.name} has no names for its columns, so those of {new.name} "
            f"({some_of(meaning.column_names)}) are taken in this order, and no names are stored"
        )
        return replace(combination, meaning=meaning.named(None))
    elif meaning.names:
        is_covered = not kind.unnamed(old.numbers(kind), meaning.names)
        fate = "the old records take these names too" if is_covered else "no names are stored"
        warn(
            f"{old.name} has no class names, so the new records keep their own numbers, from 0 for "
            f"{quoted(meaning.names[0])}, and {fate}; if the old labels mean something else, give "
            "--classes"
        )
        return combination if is_covered else replace(combination, meaning=meaning.named(None))
    return combination


def _with_bare_numbers(combination: Combination, old: Side, new: Source) -> Combination:
    """Labels without names are read as they would be with `--classes` and the old database."""
    known, name = old.meaning.class_names, new.info.name
    if not known or combination.new.class_names or combination.meaning.kind not in (None, CLASS):
        return combination
    are_all_zero = not new.info.meaning.kind and {*new.numbers(CLASS, of_labels_out=False)} == {0}
    if are_all_zero or not new.info.has_labels:
        what = "only the label 0" if are_all_zero else "no labels"
        warn(f"{name} gives {what}, so its records join the class {quoted(known[0])}")
        return combination
    classes, labels = Classes(known), dict[int, int]()
    for text, own in (classes.names_like(new.info.numerals) or {}).items():
        with located(old.name):
            label = classes.only_label_of(own)
        if labels.setdefault(int(float(text)), label) != label:
            raise DataError(f"{name} spells one number in several ways; give --classes {old.name}")
    if renumbering := {number: label for number, label in labels.items() if number != label}:
        warn(f"{name}: the labels are names in {old.name}, numbered by it")
    odd = [n for n, own in enumerate(known) if is_number(own) and float(own) != n]
    if odd and not labels:
        warn(
            f"the labels of {name} are taken as numbers and not as class names, so the label "
            f"{odd[0]} is the class {quoted(known[odd[0]])} of {old.name}"
        )
    return replace(combination, targets=renumbering)


def merged_order(old: View, new: Source) -> str | None:
    offered = new.presumed_order()
    if old.colours is None:
        return new.info.channel_order or old.channel_order
    if offered not in (None, old.colours.order):
        guess = f" ({old.colours.guess})" if old.colours.guess else ""
        raise DataError(
            f"{old.name} is {old.colours.order.upper()}{guess}, but {new.info.name} is "
            f"{str(offered).upper()}; make the new records with --channel-order {old.colours.order}"
        )
    if offered is None and old.channel_order:
        warn(
            f"{new.info.name} does not say its channel order, and is taken as "
            f"{old.channel_order.upper()} like {old.name}; --channel-order confirms that"
        )
    return old.channel_order or new.info.channel_order


def merged_label_order(old: View, new: Source) -> str | None:
    known, offered = old.targets and old.targets.channel_order, new.info.label_channel_order
    if known and offered and known != offered:
        raise DataError(
            f"the targets of {old.name} are {known.upper()}, but those of {new.info.name} are "
            f"{offered.upper()}; build both in one channel order"
        )
    return known or offered
