"""Give each class of boxes its label. Label 0 is the background, on whose boxes SSD aborts."""

from collections.abc import Sequence
from dataclasses import replace

from caffedb._labels.classes import (
    check_cells,
    describe_unknown_class,
    sorted_names,
    without_labelme_ignore,
)
from caffedb._labels.listing import Listing
from caffedb._labels.text import check_decoded
from caffedb._schema.boxes import BACKGROUND, BOXES, NO_CLASS
from caffedb._schema.classes import LARGEST_NAMED, UNUSED, Classes, Names, with_placeholders
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError
from caffedb.sources._images.boxes.formats import Annotation, Annotations

Category = str | int


def class_names(annotations: Annotations) -> Names:
    """Return the names of the labels from 1, by all the annotations. Bare numbers have none."""
    places = _first_places(annotations)
    words = {category: place for category, place in places.items() if isinstance(category, str)}
    for name in (*words, *annotations.categories):
        with located(words.get(name, annotations.name)):
            check_decoded(name)
    check_cells(words, may_be_tags=False)
    return annotations.categories or sorted_names(n for n in words if not NO_CLASS.fullmatch(n))


def label_boxes(
    listing: Listing, chosen: Sequence[Annotation], annotations: Annotations, stated: Classes | None
) -> dict[Category, int]:
    """Return each category's label, and give the listing their names and the images' faults.

    chosen: the annotation of each image in the listing.
    """
    annotations, classes = _settle_classes(annotations, stated)
    is_renumbered = classes.names[1:] != annotations.categories
    renamed = dict[Category, str](enumerate(annotations.categories if is_renumbered else (), 1))
    used = (box.category for annotation in chosen for box in annotation.boxes)
    names = {category: renamed.get(category, category) for category in used}
    unknown = {n for n in names.values() if isinstance(n, str) and not classes.labels_of(n)}
    new = sorted_names(name for name in unknown if not NO_CLASS.fullmatch(name))
    extended = classes.extended(new) if classes.in_full else classes
    labels, causes = {}, {}
    for category, name in names.items():
        try:
            labels[category] = _label(name, extended, annotations)
        except DataError as error:
            causes[category] = listing.faults, str(error)
        if name in unknown and category in labels:
            causes[category] = listing.new_class_faults, describe_unknown_class(str(name), classes)
    for path, annotation in zip(listing.relative_paths(), chosen, strict=True):
        if annotation.fault:
            listing.faults[path] = annotation.fault
        for box in (box for box in annotation.boxes if box.category in causes):
            refused, cause = causes[box.category]
            refused.setdefault(path, f"{box.place}: {cause}")
    listing.class_names = (BACKGROUND, *classes.names[1:])
    listing.appended_names = (BACKGROUND, *extended.names[1:]) if listing.new_class_faults else None
    return labels


def _first_places(annotations: Annotations) -> dict[Category, str]:
    places: dict[Category, str] = {}
    for annotation in annotations.by_name.values():
        for box in annotation.boxes:
            places.setdefault(box.category, box.place)
    return places


def _settle_classes(
    annotations: Annotations, stated: Classes | None
) -> tuple[Annotations, Classes]:
    """Return the annotations, with any names that `stated` lends them, and the final classes."""
    places = _first_places(annotations)
    numbers = sorted(key for key in places if isinstance(key, int) and key <= LARGEST_NAMED)
    lacks_names = annotations.format == "objects" and not annotations.categories
    if numbers and (annotations.format == "yolo" or lacks_names):
        # Numbers from 0 are places in a list of names: YOLO's own, or else the given one.
        names, origin = annotations.categories, "the class file beside it"
        if stated:
            has_background = stated.has_background or stated.names[0] == BACKGROUND
            listed = stated.names[1:] if has_background else stated.names
            if names in ((), listed):
                names, origin, stated = listed, stated.origin, None
        if names:
            _check_count_from_zero(names, places, origin)
        annotations = replace(annotations, categories=names)
    unnamed = [] if annotations.categories else numbers
    if stated is None:
        names = (BACKGROUND, *class_names(annotations))
        return annotations, Classes(with_placeholders(names, unnamed))
    stated = without_labelme_ignore(stated)
    # SSD's numbers are the labels, so a file that gives numbers needs no background before it.
    keeps_numbers = unnamed and (stated.states_numbers or stated.names[0].lower() == "bg")
    return annotations, stated if keeps_numbers else BOXES.number_classes(stated)


def _check_count_from_zero(names: Names, places: dict[Category, str], origin: str) -> None:
    """Refuse names that are one off, which no skipping of images would mend."""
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


def _label(category: Category, classes: Classes, annotations: Annotations) -> int:
    if isinstance(category, str):
        if not (classes.labels_of(category) or NO_CLASS.fullmatch(category)):
            raise DataError(describe_unknown_class(category, classes))
        label = classes.only_label_of(category) if classes.labels_of(category) else 0
    else:
        label, count = category, len(annotations.categories) or len(classes.names) - 1
        number = label if annotations.format == "ssd" else label - 1
        if (label or number) and not (0 < label <= count and classes.names[label] != UNUSED):
            raise DataError(f"its class {number} has no name; correct it, or the class file")
    if label == 0:
        raise DataError(
            "its class is the background, label 0, on whose boxes SSD aborts; count the classes "
            "from 1, or remove the box"
        )
    return label
