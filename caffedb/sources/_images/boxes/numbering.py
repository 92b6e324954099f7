"""Which label each class of boxes gets. Label 0 is the background, on whose boxes SSD aborts."""

from collections.abc import Sequence
from dataclasses import replace

from caffedb._labels.classes import check_cells, sorted_names, unknown_class
from caffedb._labels.listing import Listing
from caffedb._labels.text import check_decoded
from caffedb._schema.boxes import BACKGROUND, BOXES, NO_CLASS
from caffedb._schema.classes import LARGEST_NAMED, UNUSED, Classes, Names, with_placeholders
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError
from caffedb.sources._images.boxes.formats import Annotation, Annotations
from caffedb.sources._images.mask_files import without_ignore

Kind = str | int


def class_names(annotations: Annotations) -> Names:
    """Those of the labels from 1, by all the annotations. Bare numbers have none."""
    return _names_in(annotations, _first_places(annotations))


def _names_in(annotations: Annotations, places: dict[Kind, str]) -> Names:
    words = {kind: place for kind, place in places.items() if isinstance(kind, str)}
    for name in (*words, *annotations.categories):
        with located(words.get(name, annotations.name)):
            check_decoded(name)
    check_cells(words, may_be_tags=False)
    return annotations.categories or sorted_names(n for n in words if not NO_CLASS.fullmatch(n))


def label_boxes(
    listing: Listing, chosen: Sequence[Annotation], annotations: Annotations, given: Classes | None
) -> dict[Kind, int]:
    """The label of each class. The listing gets their names, and the images that cannot be stored.

    chosen: the annotation of each image in the listing.
    """
    annotations, classes = _numbered(annotations, given)
    is_renumbered = classes.names[1:] != annotations.categories
    categories = dict[Kind, str](enumerate(annotations.categories if is_renumbered else (), 1))
    names = {box.kind: categories.get(box.kind, box.kind) for a in chosen for box in a.boxes}
    unknown = {n for n in names.values() if isinstance(n, str) and not classes.labels_of(n)}
    new = sorted_names(name for name in unknown if not NO_CLASS.fullmatch(name))
    extended = classes.extended(new) if classes.in_full else classes
    labels, causes = {}, {}
    for kind, name in names.items():
        try:
            labels[kind] = _label(name, extended, annotations)
        except DataError as error:
            causes[kind] = listing.faults, str(error)
        if name in unknown and kind in labels:
            causes[kind] = listing.outsiders, unknown_class(str(name), classes)
    for path, annotation in zip(listing.relative_paths(), chosen, strict=True):
        if annotation.fault:
            listing.faults[path] = annotation.fault
        for box in (box for box in annotation.boxes if box.kind in causes):
            refused, cause = causes[box.kind]
            refused.setdefault(path, f"{box.place}: {cause}")
    listing.class_names = (BACKGROUND, *classes.names[1:])
    listing.appended_names = (BACKGROUND, *extended.names[1:]) if listing.outsiders else None
    return labels


def _first_places(annotations: Annotations) -> dict[Kind, str]:
    places: dict[Kind, str] = {}
    for annotation in annotations.by_name.values():
        for box in annotation.boxes:
            places.setdefault(box.kind, box.place)
    return places


def _numbered(annotations: Annotations, given: Classes | None) -> tuple[Annotations, Classes]:
    """The classes of the database, and the annotations with any names that `given` lends them."""
    places = _first_places(annotations)
    numbers = sorted(kind for kind in places if isinstance(kind, int) and kind <= LARGEST_NAMED)
    lacks_names = annotations.form == "objects" and not annotations.categories
    if numbers and (annotations.form == "yolo" or lacks_names):
        # Numbers from 0 are places in a list of names: YOLO's own, or else the given one.
        names, origin = annotations.categories, "the class file beside it"
        if given:
            listed = given.names[given.has_background or given.names[0] == BACKGROUND :]
            if names in ((), listed):
                names, origin, given = listed, given.origin, None
        if names:
            _check_count_from_zero(names, places, origin)
        annotations = replace(annotations, categories=names)
    unnamed = [] if annotations.categories else numbers
    if given is None:
        names = (BACKGROUND, *_names_in(annotations, places))
        return annotations, Classes(with_placeholders(names, unnamed))
    given = without_ignore(given)
    # SSD's numbers are the labels, so a file that gives numbers needs no background before it.
    keeps_numbers = unnamed and (given.states_numbers or given.names[0].lower() == "bg")
    return annotations, given if keeps_numbers else BOXES.listed(given)


def _check_count_from_zero(names: Names, places: dict[Kind, str], origin: str) -> None:
    """Else every class has its neighbour's name, which no skipping of images would mend."""
    if 1 in places and NO_CLASS.fullmatch(names[0]):
        raise DataError(
            f"{places[1]}: its class is 0, but {origin} calls that {quoted(names[0])}; write the "
            "name of class 0 on the first line there, and the others below it, with no numbers"
        )
    if 1 not in places and len(names) + 1 in places:
        raise DataError(
            f"{places[len(names) + 1]}: its class is {len(names)} and no box has 0, but {origin} "
            f"names 0 to {len(names) - 1}; if the numbers count from 1, the file of their names "
            "needs `background` on its first line"
        )


def _label(kind: Kind, classes: Classes, annotations: Annotations) -> int:
    if isinstance(kind, str):
        if not (classes.labels_of(kind) or NO_CLASS.fullmatch(kind)):
            raise DataError(unknown_class(kind, classes))
        label = classes.only_label_of(kind) if classes.labels_of(kind) else 0
    else:
        label, count = kind, len(annotations.categories) or len(classes.names) - 1
        number = label - (annotations.form != "ssd")
        if (label or number) and not (0 < label <= count and classes.names[label] != UNUSED):
            raise DataError(f"its class {number} has no name; correct it, or the class file")
    if label == 0:
        raise DataError(
            "its class is the background, label 0, on whose boxes SSD aborts; count the classes "
            "from 1, or remove the box"
        )
    return label
