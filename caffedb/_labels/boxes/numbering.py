"""Which label each class of boxes gets. Label 0 is the background, on whose boxes SSD aborts."""

from collections.abc import Sequence
from dataclasses import replace

from caffedb._labels.boxes.formats import Annotation, Annotations
from caffedb._labels.classes import check_cells, sorted_names, unknown_class
from caffedb._labels.listing import Listing
from caffedb._labels.text import check_decoded
from caffedb._schema.boxes import BACKGROUND, BOXES, NO_CLASS, OWN_BACKGROUND
from caffedb._schema.classes import LARGEST_NAMED, UNUSED, Classes, Names, with_placeholders
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError

_Kind = str | int
_IS_BACKGROUND = (
    "its class is the background, label 0, on whose boxes SSD aborts; count the classes from 1, or "
    "remove the box"
)


def class_names(annotations: Annotations) -> Names:
    """Those of the labels from 1, by all the annotations. Bare numbers have none."""
    places = _first_places(annotations)
    words = {kind: place for kind, place in places.items() if isinstance(kind, str)}
    for name in (*words, *annotations.categories):
        with located(words.get(name, annotations.name)):
            check_decoded(name)
    check_cells(words)
    return annotations.categories or sorted_names(n for n in words if not NO_CLASS.fullmatch(n))


def label_boxes(
    listing: Listing, chosen: Sequence[Annotation], annotations: Annotations, given: Classes | None
) -> dict[_Kind, int]:
    """The label of each class. The listing gets their names, and the images that cannot be stored.

    chosen: the annotation of each image in the listing.
    """
    places = _first_places(annotations)
    if annotations.counts_from_zero and not any(isinstance(kind, str) for kind in places):
        annotations, given = _named_from_zero(annotations, places, given)
    classes = _classes(annotations, places, given)
    is_renumbered = classes.names[1:] != annotations.categories
    kinds = {kind: _name(kind, annotations, classes) if is_renumbered else kind for kind in places}
    used = {kinds[box.kind] for annotation in chosen for box in annotation.boxes}
    words = (kind for kind in used if isinstance(kind, str) and not NO_CLASS.fullmatch(kind))
    new = sorted_names(name for name in words if not classes.labels_of(name))
    extended = classes.extended(new) if classes.in_full else classes
    labels, causes, outsiders = {}, {}, {}
    for kind, name in kinds.items():
        try:
            labels[kind] = _label(name, extended, annotations)
        except DataError as error:
            causes[kind] = str(error)
        if isinstance(name, str) and kind in labels and not classes.labels_of(name):
            outsiders[kind] = unknown_class(name, classes)
    for position, annotation in enumerate(chosen):
        if annotation.fault:
            listing.faults[listing.relative_path(position)] = annotation.fault
        for box in annotation.boxes if causes or outsiders else ():
            if cause := causes.get(box.kind) or outsiders.get(box.kind):
                refused = listing.faults if box.kind in causes else listing.outsiders
                refused.setdefault(listing.relative_path(position), f"{box.place}: {cause}")
    listing.class_names = (BACKGROUND, *classes.names[1:])
    listing.appended_names = (BACKGROUND, *extended.names[1:]) if listing.outsiders else None
    return labels


def _first_places(annotations: Annotations) -> dict[_Kind, str]:
    places: dict[_Kind, str] = {}
    for annotation in annotations.by_name.values():
        for box in annotation.boxes:
            places.setdefault(box.kind, box.place)
    return places


def _named_from_zero(
    annotations: Annotations, places: dict[_Kind, str], given: Classes | None
) -> tuple[Annotations, Classes | None]:
    """Numbers from 0 are places in a list of names: the annotations' own, or else the given one."""
    names, origin = annotations.categories, "the class file beside it"
    if names and annotations.form != "yolo":
        return annotations, given
    if given:
        listed = given.names[given.has_background or given.names[0] == BACKGROUND :]
        # A file takes the place of YOLO's own if it has other names, or says that 0 is no class.
        is_renaming = not (given.has_background or all(map(given.labels_of, names)))
        is_from_one = 1 not in places and any(map(OWN_BACKGROUND.fullmatch, listed[:1]))
        if is_renaming or is_from_one or names in ((), listed):
            names, origin, given = listed, given.origin, None
    if names and 1 in places and NO_CLASS.fullmatch(names[0]):
        fault = "counts from 1" if names[0] == UNUSED else f"calls that {quoted(names[0])}"
        raise DataError(
            f"{places[1]}: its class is 0, but {origin} {fault}; give --classes a file with the "
            "name of class 0 on its first line and the others below it, with no numbers"
        )
    if names and 1 not in places and len(names) + 1 in places:
        raise DataError(
            f"{places[len(names) + 1]}: its class is {len(names)} and no box has 0, but {origin} "
            f"names 0 to {len(names) - 1}; if the numbers count from 1, give --classes a file with "
            "`background` on its first line and the classes below it"
        )
    return replace(annotations, categories=names), given


def _classes(annotations: Annotations, places: dict[_Kind, str], given: Classes | None) -> Classes:
    numbers = [] if annotations.categories else [n for n in places if isinstance(n, int)]
    if given is None:
        names = (BACKGROUND, *class_names(annotations))
        return Classes(with_placeholders(names, sorted(n for n in numbers if n <= LARGEST_NAMED)))
    # SSD's numbers are the labels, so a file that gives numbers needs no background before it.
    if numbers and (given.states_numbers or given.names[0].lower() == "bg"):
        return given
    return BOXES.listed(given)


def _name(kind: _Kind, annotations: Annotations, classes: Classes) -> _Kind:
    """A category's name, or its id in a label map that has the ids as its only names."""
    if isinstance(kind, str) or not 0 < kind <= len(annotations.categories):
        return kind
    names = annotations.categories[kind - 1], *annotations.category_ids[kind - 1 : kind]
    return names[-1] if names[-1] in classes.names and not classes.labels_of(names[0]) else names[0]


def _label(kind: _Kind, classes: Classes, annotations: Annotations) -> int:
    if isinstance(kind, int):
        count = len(annotations.categories) or len(classes.names) - 1
        is_named = 0 < kind <= count and classes.names[kind] != UNUSED
        if not is_named and (kind or annotations.counts_from_zero):
            number = kind - annotations.counts_from_zero
            raise DataError(f"its class {number} has no name; correct it, or name it in --classes")
        label = kind
    elif classes.labels_of(kind):
        label = classes.only_label_of(kind)
    elif NO_CLASS.fullmatch(kind):
        label = 0
    else:
        raise DataError(unknown_class(kind, classes))
    if label == 0:
        raise DataError(_IS_BACKGROUND)
    return label
