"""Choose a table's columns of images and of labels, and read the labels in them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from caffedb._files.container import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.classes import (
    Places,
    assign_classes,
    assign_stated_classes,
    assign_tags,
    check_cells,
    name_columns,
    name_numeric_labels,
    read_tags,
    sorted_names,
    tag_names,
    training_classes,
)
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._labels.matching import find_image
from caffedb._labels.splits import training_set_note
from caffedb._labels.table import Table, is_numeric, parse_numbers
from caffedb._labels.text import (
    INDEX_HEADING,
    LABEL_HEADING,
    MASK_HEADING,
    PATH_HEADING,
    check_decoded,
    find_label_columns,
    fold_heading,
    is_usual_heading,
)
from caffedb._schema.classes import Classes, Names
from caffedb._util.wording import located, option, quoted, some_of
from caffedb.errors import DataError

_PARQUET_LABELS = ("label", "labels", "finelabel", "target", "class")
_CORNER_HEADINGS = ("xmin ymax", "x1 y2", "xtl ybr")
_BOX_HEADINGS = (*_CORNER_HEADINGS, "x y w h", "x y width height", "bboxx", "bbox", "objects")
_PANDAS_INDEX = re.compile(r"|unnamed\d*")
_CAPTION_HEADING = re.compile(r"(text|caption|prompt|description|sentence)s?")
_LEAST_CAPTION_WORDS = 4
_SAMPLED_CELLS = 24
_ONE_HOT_VALUES = {"0": False, "1": True, "false": False, "true": True}


def most_cells_pass(table: Table, column: int, test: Callable[[str], object]) -> bool:
    """Tell whether most of a sample of a column's cells pass a test."""
    cells = _sample_cells(table, column)
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _sample_cells(table: Table, column: int) -> list[str]:
    cells = list(filter(None, table.texts(column, len(table) // _SAMPLED_CELLS + 1)))
    cells = cells or list(filter(None, table.texts(column)))
    return cells[:: len(cells) // _SAMPLED_CELLS + 1]


def choose_path_column(table: Table, root: Container, options: ResolvedImagesOptions) -> int:
    """Return the column that names the images. Raise if several could."""
    if options.path_column is not None:
        return table.column_index(options.path_column, "path_column")
    labels = [table.column_index(column, "label_column") for column in options.label_columns]
    headings = [fold_heading(table.heading(i)) for i in range(table.width)]
    headed = [i for i, text in enumerate(headings) if PATH_HEADING.fullmatch(text)]
    numeric = [i for i in range(table.width) if most_cells_pass(table, i, str.isdecimal)]
    files = [i for i in range(table.width) if most_cells_pass(table, i, IMAGE_SUFFIX.search)]
    files = [i for i in files if i not in labels] or files
    # Without extensions, a label or pandas' index may find images by chance.
    stems = [
        i
        for i, heading in enumerate(headings)
        if i not in files + labels and not LABEL_HEADING.fullmatch(heading)
        if not (table.headings and i in numeric and _PANDAS_INDEX.fullmatch(heading))
    ]
    if files:  # A column of stems can then only name the images whose masks these are.
        is_mask = MASK_HEADING.fullmatch(headings[files[0]])
        stems = [i for i in stems if i < files[0] and (is_mask or i not in numeric)]
    candidates = [i for i in files if i in headed] or files
    choices = sorted(_finding_images(table, candidates, root) + _finding_images(table, stems, root))
    if not choices:  # The paths start elsewhere, or their files are missing.
        choices = candidates or [i for i in stems if i in headed][:1] or stems[:1] or [0]
    choices = [i for i in choices if not MASK_HEADING.fullmatch(headings[i])] or choices
    if choices[0] in numeric and not is_usual_heading(table.heading(choices[0])):
        # Ages or folds may find images by chance, where the true column finds nothing.
        first = [] if LABEL_HEADING.fullmatch(headings[0]) else [0]
        choices = sorted({*choices, *(headed or first)} - set(labels)) or choices
    is_in_order = table.delimiter == " " or 0 in headed
    is_pair = (1 in files and not options.no_labels) or (is_in_order and options.needs_labels)
    samples = {tuple(find_image(root, cell) for cell in _sample_cells(table, i)) for i in choices}
    if len(samples) > 1 and not (table.width == 2 and is_pair):
        raise DataError(
            f"{table.name}: several columns could name the images ({table.column_summary}); choose "
            f"one with {option('path_column')}, and build a database from each if they are pairs"
        )
    return choices[0]


def _finding_images(table: Table, columns: list[int], root: Container) -> list[int]:
    """Return the columns that find more than half as many different images as the best one does."""
    counts = {}
    for column in columns:
        hits = [bool(find_image(root, cell)) for cell in _sample_cells(table, column)]
        counts[column] = any(hits) and len(set(table.texts(column))) * sum(hits) / len(hits)
    return [column for column in columns if 2 * counts[column] > max(counts.values())]


def choose_label_columns(table: Table, path: int, options: ResolvedImagesOptions) -> list[int]:
    """Return the columns of the labels, given that of the images. There may be none."""
    if options.label_columns:
        chosen = [table.column_index(column, "label_column") for column in options.label_columns]
        if path in chosen:
            raise DataError(
                f"{table.name}: {option('label_column', path + 1)} is the path, among "
                f"{table.column_summary}"
            )
        ordered = _kind_columns(table, chosen, options)
        return ordered if sorted(ordered) == sorted(chosen) else chosen
    rest = [i for i in range(table.width) if i != path and not _is_index(table, i, path, options)]
    if columns := _kind_columns(table, rest, options):
        return columns
    if options.one_hot:
        return [i for i in rest if not table.is_typed or is_numeric(table.column(i)[0], table)]
    headings = [fold_heading(table.heading(i)) for i in range(table.width)]
    preferred = _PARQUET_LABELS if table.is_typed else ("label|class|target",)
    usual = find_label_columns(headings, *(["tags?|keywords?"] if options.tags else []), *preferred)
    headed = [i for i in usual if i in rest] or list(table.class_names)
    # Parquet files have too many other columns for one without a usual heading to be the label.
    labels = headed if headed or table.is_typed else rest
    is_vector = not headed and (bool(table.headings) or labels[:1] > [path])
    is_vector &= options.numeric_kind.may_lack_values or all(
        most_cells_pass(table, i, lambda cell: is_numeric(cell, table)) for i in labels
    )
    if labels and is_vector:
        return labels
    # Beside corners, a label is one box's. Beside nested boxes it is the image's, if it has one.
    has_boxes = any(set(words.split()) <= set(headings) for words in _BOX_HEADINGS)
    if has_boxes and headed and (table.is_typed or "objects" in headings):
        has_boxes = set(table.texts(headed[0])) == {"-1"}
    if has_boxes and options.needs_labels:
        fault = (
            f"has boxes; give it as {option('boxes')}, or choose one label with "
            f"{option('label_column')}"
        )
    elif len(labels) > 1 or (not labels and table.is_typed and options.needs_labels):
        fault = (
            f"has no one column of labels; choose with {option('label_column')}, or give "
            f"{option('no_labels', True)}"
        )
    elif not labels or options.tags or options.classes:
        return labels
    elif headings[labels[0]] in ("tags", "keywords"):
        fault = (
            f"has tags; give {option('tags')} and their separator, or make classes with "
            f"{option('label_column')}"
        )
    elif _has_captions(table, labels[0]):
        fault = (
            "has a caption or other long text for each image, which a Datum cannot hold; give "
            f"{option('no_labels', True)}, or make classes of them with {option('label_column')}"
        )
    else:
        return labels
    raise DataError(f"{table.place(0)}: the table {fault}. It has {table.column_summary}")


def _kind_columns(table: Table, columns: list[int], options: ResolvedImagesOptions) -> list[int]:
    """Return the columns that the kind of target picks by their headings, such as x and y."""
    headings, are_given = [*map(table.heading, columns)], bool(options.label_columns)
    with located(table.name):
        chosen = options.numeric_kind.choose_columns(headings, are_given=are_given)
    return [columns[i] for i in chosen]


def _is_index(table: Table, column: int, path: int, options: ResolvedImagesOptions) -> bool:
    """Tell whether a column is empty or numbers the rows. After the path, `id` may be a label."""
    if not table.headings:
        cells = table.texts(column)
        never_repeats = column < path and len(set(cells)) == len(table) > 1
        is_margin = not any(any(table.texts(i)) for i in range(min(column, path + 1), column + 1))
        return is_margin or (never_repeats and all(map(str.isdecimal, cells)))
    heading = fold_heading(table.heading(column)) or table.heading(column).strip("#")
    is_placed = column < path or not heading or (options.one_hot and heading != "no")
    return is_placed and bool(INDEX_HEADING.fullmatch(heading))


def _has_captions(table: Table, column: int) -> bool:
    if _CAPTION_HEADING.fullmatch(fold_heading(table.heading(column))):
        return True
    is_long = most_cells_pass(
        table, column, lambda cell: cell[0].isalpha() and len(cell.split()) >= _LEAST_CAPTION_WORDS
    )
    return is_long and 2 * len(set(table.texts(column))) > len(table) > 1


# Reading the labels.


def read_labels(
    listing: Listing,
    table: Table,
    columns: Sequence[int],
    options: ResolvedImagesOptions,
    read_training: Callable[[], Table | None],
) -> None:
    """Label a listing, which has a file for each row, with the numbers, names or tags in columns.

    `read_training` returns the table of the training set beside this one, or None.
    """
    listing.column_summary, classes = table.column_summary, options.classes
    may_be_names = len(columns) == 1 and not options.numeric_kind.may_lack_values
    has_names = may_be_names and _has_names(table, columns[0], classes)
    if not (options.tags or options.one_hot or has_names):
        return _read_numbers(listing, table, columns, options)
    stated = tuple(dict.fromkeys(name for i in columns for name in table.class_names.get(i, ())))
    if classes is None and not stated and (training_table := read_training()):
        with located(f"{table.name} {training_set_note()}"):
            matching = _matching_columns(table, columns, training_table, options)
            if matching and (names := _training_names(training_table, matching, options)):
                listing.inputs.append(training_table.name)
                classes = training_classes(names, training_table.name)
    classes = classes or (Classes(stated) if stated else None)
    if options.tags:
        tags, places = read_tags(table, columns, options.tags)
        return assign_tags(listing, tags, places, classes or Classes(tag_names(table, places)))
    if options.one_hot:
        names = _one_hot_names(table, columns)
        marked = _decode_one_hot(table, columns, names)
        return assign_classes(listing, marked, classes or Classes(names))
    places = _first_places(table, columns[0])
    classes = classes or Classes(_checked_class_names(table, places))
    names_of = {cell: classes.name_like(cell) or cell for cell in places}
    return assign_classes(listing, list(map(names_of.get, table.texts(columns[0]))), classes)


def _read_numbers(
    listing: Listing, table: Table, columns: Sequence[int], options: ResolvedImagesOptions
) -> None:
    kind, classes = options.numeric_kind, options.classes
    headings = tuple(map(table.heading, columns))
    numbers = parse_numbers(table, columns, has_gaps=kind.may_lack_values, are_labels=True)
    width = numbers.shape[1]
    listing.set_labels(numbers, None)
    listing.vector_heading = headings[0] if len(columns) == 1 else ""
    if len(headings) == width and all(headings):
        with located(table.name):
            listing.headings = kind.columns(kind.names_of_columns(headings)) or ()
    if len(columns) == 1 and (stated := table.class_names.get(columns[0])):
        if width > 1:
            raise DataError(
                f"{table.name}: {quoted(headings[0])} has a list of classes for each image; store "
                f"those with {option('tags', ',')} and {option('labels_out')}"
            )
        assign_stated_classes(listing, tuple(dict.fromkeys(stated)), classes)
    elif classes and width > 1:
        name_columns(listing, kind.columns(classes.names) or ())
    elif classes:
        are_places = fold_heading(headings[0]) in ("classindex", "labelindex")
        name_numeric_labels(listing, classes, () if are_places else table.texts(columns[0]))


def _matching_columns(
    table: Table, columns: Sequence[int], training: Table, options: ResolvedImagesOptions
) -> Sequence[int]:
    """Return the training table's columns that match these, by heading or by cells, if any do."""
    ours = list(map(fold_heading, table.headings))
    theirs = list(map(fold_heading, training.headings))
    chosen = [ours[i] for i in columns if ours]
    if options.one_hot and theirs and not options.label_columns:  # A set may lack a class's column.
        return [i for i, heading in enumerate(theirs) if heading in chosen or heading not in ours]
    if chosen and set(chosen) <= set(theirs):
        return list(map(theirs.index, chosen))
    if len(columns) == 1 and not training.is_typed:
        cells = set(table.texts(columns[0])) - {""}
        shared = [len(cells.intersection(training.texts(i))) for i in range(training.width)]
        if any(shared):
            return [shared.index(max(shared))]
    return columns if training.width == table.width and not (ours and theirs) else ()


def _training_names(table: Table, columns: Sequence[int], options: ResolvedImagesOptions) -> Names:
    """Return a table's classes in the order of their labels. A column of numbers has none."""
    if options.tags:
        return tag_names(table, read_tags(table, columns, options.tags)[1])
    if options.one_hot:
        return _one_hot_names(table, columns)
    if not _has_names(table, columns[0], None):
        return ()
    return _checked_class_names(table, _first_places(table, columns[0]))


def _checked_class_names(table: Table, places: Places) -> Names:
    if numbers := [name for name in places if is_numeric(name, table)]:
        word = next(name for name in places if not is_numeric(name, table))
        raise DataError(
            f"{places[word]} has the word {quoted(word[:60])} as its label, but "
            f"{places[numbers[0]]} has a number; correct one, or list all the classes in a file, "
            f"and give that as {option('classes')}"
        )
    check_cells(places)
    return sorted_names(places)


def _has_names(table: Table, column: int, classes: Classes | None) -> bool:
    """Tell whether any cell is something other than numbers. JSON's true and false are names."""
    if table.is_typed:
        return not all(cell is None or is_numeric(cell, table) for cell in table.column(column))
    texts = set(table.texts(column)) - {""}
    listed = texts.intersection(classes.names if classes else ())
    is_listed = any(not re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", text) for text in listed)
    return is_listed or not all(is_numeric(text, table) for text in texts)


def _first_places(table: Table, column: int) -> Places:
    """Return where each name in a column first stands. Raise for a cell that can be no name."""
    places: dict[str, str] = {}
    for row, name in enumerate(table.texts(column)):
        if name in places:
            continue
        places[name] = table.place(row)
        with located(places[name]):
            check_decoded(name)
            if not name:
                raise DataError("there is no label, as its cell is empty; fill it in")
            if isinstance(table.column(column)[row], list | dict | bytes):
                raise DataError(
                    f"{quoted(name[:60])} is no number and no class name; read a list of tags with "
                    f"{option('tags', ',')} and {option('labels_out')}, pack masks with "
                    f"caffedb.sources.dataset, or choose another {option('label_column')}"
                )
    return places


def _one_hot_names(table: Table, columns: Sequence[int]) -> Names:
    names = tuple(map(table.heading, columns))
    with located(table.name):
        check_decoded("".join(names))
        if len(names) < 2 or not all(names):
            raise DataError(
                f"{option('one_hot', True)} needs a header, and a column that is headed by its "
                "name for each of two or more classes"
            )
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise DataError(f"two columns are headed {quoted(twice)}; give each class one")
    return names


def _decode_one_hot(table: Table, columns: Sequence[int], names: Names) -> list[str]:
    """Return the name of the column that has each row's 1."""
    marks = np.empty((len(table), len(columns)), bool)
    for index, texts in enumerate(map(table.texts, columns)):
        plain = {text: re.sub(r"[.,]0*(e\+00)?\Z", "", text.lower()) for text in set(texts)}
        if invalid := [row for row, text in enumerate(texts) if plain[text] not in _ONE_HOT_VALUES]:
            raise DataError(
                f"{table.place(invalid[0])}: {quoted(texts[invalid[0]][:60])} under "
                f"{quoted(names[index])} is neither 0 nor 1; correct it, or name the classes' "
                f"columns with {option('label_column')}"
            )
        marks[:, index] = [_ONE_HOT_VALUES[plain[text]] for text in texts]
    if wrong := np.flatnonzero(marks.sum(axis=1) != 1).tolist():
        marked = [quoted(name) for name, mark in zip(names, marks[wrong[0]], strict=True) if mark]
        raise DataError(
            f"{table.place(wrong[0])}: it has a 1 under {some_of(marked) or 'no class'}, but "
            f"{option('one_hot', True)} needs exactly one; correct it, or store the rows as "
            f"vectors, with {option('labels_out')} and no {option('one_hot', True)}"
        )
    return [names[index] for index in marks.argmax(axis=1).tolist()]
