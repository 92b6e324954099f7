"""Make the source of `caffedb copy`: selected records, with any new labels from a table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from caffedb import sources
from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import whole_dataset_of
from caffedb._format.arrays import Indices
from caffedb._labels.class_file import read_classes
from caffedb._labels.table import Table, parse_table
from caffedb._labels.text import (
    LABEL_HEADING,
    check_decoded,
    find_label_columns,
    fold_heading,
    read_lines,
)
from caffedb._options.building import CopyOptions
from caffedb._options.common import SelectOptions
from caffedb._schema.classes import Classes
from caffedb._store.directory import is_database
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._tools.select import (
    KEY_HEADING,
    KeyIndex,
    check_not_empty,
    classes_of_labels,
    files_of,
    likeliest_key_columns,
    select_positions,
)
from caffedb._util.wording import counted, located, option, quoted
from caffedb.errors import DataError
from caffedb.reader import Database, reader_of
from caffedb.sources._base import Source

_NO_LABEL = 1 << 32
"""The label of an image that had none and is given none. No Datum can hold it."""
_NEW_LABEL = rf"(new|correct(ed)?|true){LABEL_HEADING.pattern}|new"


def source_for_copy(
    database: Database, relabel: Path | None, selection: SelectOptions, edits: CopyOptions
) -> Source:
    """Return the selected records, with the labels of the table `relabel` and then with `edits`."""
    data = whole_dataset_of(
        database,
        edits.targets,
        required=True,
        no_targets=edits.no_targets,
        target_kind=edits.target_kind,
        stored_order=edits.stored_order,
    )
    needs_names = relabel or selection.labels
    classes = read_classes(edits.classes, edits.list_encoding) if needs_names else None
    data, labels = _select(data.fully_checked(), relabel, selection, classes, edits.skip_bad)
    if labels is not None and (unlabelled := np.flatnonzero(labels == _NO_LABEL)).size:
        raise DataError(
            f"{data.name} has no labels, and {relabel} gives none to "
            f"{counted(len(unlabelled), 'record')}, such as "
            f"{quoted(data.records.key(unlabelled[0]))}; give each a label, or leave those out "
            f"with {option('only')}"
        )
    edits = replace(edits, relabel=labels, targets=None, target_kind=None, stored_order=None)
    source = sources.database(reader_of(data), **vars(edits))
    source.inputs += tuple(files_of(relabel, selection.only, selection.without))
    return source


def _select(
    data: Dataset,
    relabel: Path | None,
    selection: SelectOptions,
    classes: Classes | None,
    skip_bad: bool,
) -> tuple[Dataset, Indices | None]:
    """Return the records and their new labels. A damaged one is taken, for `skip_bad` to report."""
    # A list may name a damaged record, so it is held against all. The other tests read records.
    paths = {"only": selection.only, "without": selection.without}
    lists: dict[str, Any] = {
        name: path for name, path in paths.items() if path and not is_database(Path(path))
    }
    by_key = SelectOptions(list_encoding=selection.list_encoding, **lists)
    by_content = selection.converted_to(SelectOptions, **dict.fromkeys(lists))
    sound = np.arange(len(data), dtype=np.int64)
    if skip_bad and (relabel or by_content.is_selection):
        chunks = data.records.chunks(SCAN_BYTES)
        sound = np.delete(sound, [position for chunk in chunks for position in data.damage(chunk)])
    readable = data if len(sound) == len(data) else data.subset(sound)
    labels = None
    if relabel is not None:
        labels, names = np.zeros(len(data), np.int64), classes_of_labels(readable, classes)
        labels[sound] = _read_labels(readable, relabel, names, selection.list_encoding)
    chosen = select_positions(data, by_key)
    if (among_sound := select_positions(readable, by_content, classes)) is not None:
        passing = np.delete(np.arange(len(data)), np.delete(sound, among_sound))
        chosen = passing if chosen is None else np.intersect1d(chosen, passing)
    if chosen is None:
        return data, labels
    return data.subset(check_not_empty(data, chosen)), None if labels is None else labels[chosen]


def _read_labels(data: Dataset, file: Path, classes: Classes, encoding: str | None) -> Indices:
    """Return each record's label, with those that the rows of `file` change."""
    index = KeyIndex(data)
    table = parse_table(read_lines(file, encoding), str(file), index.has, headings=["new"])
    if not table:
        raise DataError(f"{file}: there are no records in it to relabel")
    labels, rows = all_labels(data.records), dict[int, int]()
    if not data.schema.is_labelled:
        labels[:] = _NO_LABEL
    for row, (name, text) in enumerate(zip(*_names_and_labels(table, index), strict=True)):
        with located(table.place(row)):
            if not (positions := index.find(name)):
                raise DataError(
                    f"no record of {data.name} has the key or file name {quoted(name)}; correct "
                    "or remove it, and see the keys with `caffedb ls`"
                )
            if not text:
                raise DataError("there is no label; write a new one after the key or file name")
            check_decoded(text)
            if (label := classes.label_of(text)) >= len(classes.names) > 0:
                raise DataError(
                    f"the label {label} has no name; first add one with `caffedb copy --classes`"
                )
            for position in positions:
                if rows.setdefault(position, row) != row and labels[position] != label:
                    line = table.lines[rows[position]]
                    raise DataError(f"line {line} gives this record another label; remove one")
                labels[position] = label
    return labels


def _names_and_labels(table: Table, index: KeyIndex) -> tuple[list[str], list[str]]:
    """Return the column of the records and that of their labels, by position or by heading."""
    columns = [
        ["" if cell is None else str(cell) for cell in table.column(number)]
        for number in range(table.width)
    ]
    if not table.headings and (table.width <= 2 or table.delimiter == " "):
        # A class such as "grade 2" looks like two columns.
        return columns[0], [" ".join(cells[1:]).strip() for cells in zip(*columns, strict=True)]
    words = list(map(fold_heading, table.headings))
    labels = find_label_columns(table.headings, _NEW_LABEL)
    others = [number for number in range(len(words)) if number not in labels]
    headed = [number for number in others if KEY_HEADING.fullmatch(words[number])]
    names = [number for number in headed or others if any(map(index.has, columns[number]))]
    names = likeliest_key_columns(table, names) or headed[:1]
    if headed and not labels:
        labels = [number for number in others if words[number] and number not in names]
    if len(names) != 1 or len(labels) != 1:
        raise DataError(
            f"{table.name}: cannot tell the records and their new labels among "
            f"{table.column_summary}; give it a header that calls them key and new_label"
        )
    return columns[names[0]], columns[labels[0]]
