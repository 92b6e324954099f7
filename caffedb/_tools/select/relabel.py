"""New labels for some records, from a table."""

from pathlib import Path

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Indices
from caffedb._labels.table import Table, table_in
from caffedb._labels.text import check_decoded, read_lines
from caffedb._labels.words import LABEL_HEADING, folded, label_columns
from caffedb._schema.classes import Classes
from caffedb._store.scan import all_labels
from caffedb._tools.select.named import KEY_HEADING, KeyIndex
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError

NO_LABEL = 1 << 32
"""Of an image that had none and is given none. No Datum can hold it."""
_NEW_LABEL = rf"(new|correct(ed)?|true){LABEL_HEADING.pattern}|new"


def new_labels(data: Dataset, file: Path, classes: Classes, encoding: str | None) -> Indices:
    """Each record's label, with those that the rows of `file` change."""
    index = KeyIndex(data)
    table = table_in(read_lines(file, encoding), str(file), index.has, headings=["new"])
    if not table:
        raise DataError(f"{file}: there are no records in it to relabel")
    labels, rows = all_labels(data.records), dict[int, int]()
    if not data.schema.is_labelled:
        labels[:] = NO_LABEL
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
    """Without a header, the name comes first. With one, the headings choose the columns."""
    columns = [
        ["" if cell is None else str(cell) for cell in table.column(number)]
        for number in range(table.width)
    ]
    if not table.headings and (table.width <= 2 or table.delimiter == " "):
        # A class such as "grade 2" looks like two columns.
        return columns[0], [" ".join(cells[1:]).strip() for cells in zip(*columns, strict=True)]
    words, labels = list(map(folded, table.headings)), label_columns(table.headings, _NEW_LABEL)
    others = [number for number in range(len(words)) if number not in labels]
    headed = [number for number in others if KEY_HEADING.fullmatch(words[number])]
    names = [number for number in headed or others if any(map(index.has, columns[number]))]
    names = [number for number in names if words[number] == "key"] or names or headed[:1]
    if headed and not labels:
        labels = [number for number in others if words[number] and number not in names]
    if len(names) != 1 or len(labels) != 1:
        raise DataError(
            f"{table.name}: cannot tell the records and their new labels among {table.shown}; "
            "give it a header that calls them key and new_label"
        )
    return columns[names[0]], columns[labels[0]]
