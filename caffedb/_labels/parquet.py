"""Parquet files as one table."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from caffedb._files.parquet import Parquet, ParquetFile
from caffedb._labels.table import Column, Table
from caffedb._util.wording import option, quoted, some_of
from caffedb.errors import DataError


def open_parquet(name: str, files: Sequence[str], path_column: Column | None) -> Parquet:
    if path_column is None:
        return Parquet(name, files, None)
    headings = list(ParquetFile(files[0]).types)
    header = Table(name, headings, len(headings), lambda _: (), lines=())
    return Parquet(name, files, headings[header.number_of(path_column, option("path_column"))])


def parquet_table(root: Parquet) -> Table:
    """A column is read when it is first asked for."""
    first, headings = root.tables[0], list(root.tables[0].types)
    stated = first.class_names

    @cache
    def column(number: int) -> list[Any]:
        heading, cells = headings[number], list[Any]()
        for file in root.tables:
            if heading not in file.types:
                fault = f"it has no column {quoted(heading)}, unlike"
            elif (names := file.class_names.get(heading)) != stated.get(heading):
                fault = f"its class names ({some_of(names or ['none'])}) are not those of"
            elif ("string" in file.types[heading]) != ("string" in first.types[heading]):
                fault = f"its labels are of the type {file.types[heading]}, unlike those of"
            else:
                cells += file.values(heading)
                continue
            raise DataError(f"{file.name}: {fault} {first.name}; give the files of one dataset")
        return cells

    return Table(
        root.name,
        headings,
        len(headings),
        column,
        range(len(root.paths)),
        class_names={headings.index(name): stated[name] for name in stated if name in headings},
        row_place=lambda row: root.place(root.paths[row]),
    )
