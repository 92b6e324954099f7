"""Which of a list's columns are labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import PurePath

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.finding import find_file, images_with_stem
from caffedb._labels.listing import Wanted
from caffedb._labels.lists.form import Lines, ListForm, column_number, shown_columns
from caffedb._labels.lists.rows import RowForm
from caffedb._labels.numbers import is_numeric
from caffedb._labels.one_hot import mark_in
from caffedb._labels.words import (
    ANNOTATION_SUFFIX,
    INDEX_HEADING,
    LABEL_HEADING,
    MASK_HEADING,
    PATH_HEADING,
    TAG_HEADING,
    folded,
    label_columns,
)
from caffedb._util.wording import counted, located, quoted, warn
from caffedb.errors import DataError

_MOST_PROBED = 8
NO_LABEL = "there is no label beside the path; give every line one, or use --no-labels"
_TWO_IMAGES = (
    "a second column names images, but pairs of images are not built, so that column is dropped "
    "unless it is the label, which makes it a mask; build a database from each with --path-column"
)


@dataclass(frozen=True)
class Selection:
    """Positions among the cells other than the path."""

    positions: Sequence[int] | None = None
    """None takes every cell from `start` on."""
    start: int = 0
    most_cells: int | None = None
    heading: str | None = None
    """Of the first, folded."""
    headings: tuple[str, ...] = ()
    """Of all, as they are written."""

    def takes(self, position: int) -> bool:
        return position >= self.start if self.positions is None else position in self.positions

    def of(self, cells: Sequence[str]) -> Sequence[str]:
        if self.positions is None:
            if len(cells) <= self.start:
                raise DataError(NO_LABEL)
            return cells[self.start :]
        if self.most_cells is not None and len(cells) > self.most_cells:
            raise DataError(
                f"it has {counted(len(cells) + 1, 'column')}, not {self.most_cells + 1}; "
                "quote any cell that holds a separator"
            )
        return [cells[i] if i < len(cells) else "" for i in self.positions]


@dataclass(frozen=True)
class LabelColumns:
    rows: RowForm
    labels: Selection
    shown: str
    """The first row, for messages."""
    are_masks: bool = False
    are_annotations: bool = False
    unused_masks: str = ""
    """The heading of a column of masks, where another was found to be the label."""

    def tag_cells(self, separator: str, row: Sequence[str]) -> Sequence[str]:
        """Tags that are not quoted may have become several cells, and there may be none."""
        if self.labels.positions is not None:
            return self.labels.of(row)
        cells, delimiter = row[self.labels.start :], self.rows.delimiter
        if len(cells) < 2 or delimiter.strip() == separator.strip():
            return cells
        if delimiter == " ":
            return [" ".join(cells)]
        raise DataError(
            "it has several cells beside the path; name that of the tags with --label-column"
        )


def choose_labels(
    file: str, form: ListForm, records: Lines, root: Container, wanted: Wanted
) -> LabelColumns:
    table = _Table(file, form, records, root)
    place = f"{file}, line {records[0][0]}"
    class_names = wanted.classes.names if wanted.classes else ()
    if names := wanted.label_columns:
        numbers = [column_number(name, form.headings, "--label-column", file) for name in names]
        chosen = table.choose([table.position_of(number, place) for number in numbers])
    elif wanted.one_hot:
        chosen = table.find_one_hot()
    else:
        chosen = table.find_tags(place) if wanted.tags else table.find_labels(place)
    if not form.headings and any(not chosen.labels.takes(i) for i, _ in table.other_images):
        warn(f"{place}: {_TWO_IMAGES}")
    if wanted.tags or wanted.one_hot:
        return chosen
    image, _, cells = chosen.rows.read(records[0][1], root)
    positions = chosen.labels.positions or range(chosen.labels.start, len(cells))
    own = [cells[position] for position in positions if position < len(cells)]
    files = [cell for cell in own if IMAGE_SUFFIX.search(cell) and cell not in class_names]
    if files and len(own) > 1:
        raise DataError(
            f"{place}: {quoted(files[0])} is an image file among labels, but a mask must be the "
            f"only label; choose among {table.shown} with --label-column"
        )
    are_annotations = (
        len(own) == 1
        and own[0] not in class_names
        and _is_an_annotation(own[0], image, root, wanted)
    )
    others = () if files or names else table.other_images
    unused = next((heading for _, heading in others if MASK_HEADING.fullmatch(heading)), "")
    return replace(
        chosen, are_masks=bool(files), are_annotations=are_annotations, unused_masks=unused
    )


def _is_an_annotation(cell: str, image: str, root: Container, wanted: Wanted) -> bool:
    """A class may be called pom.xml."""
    if not ANNOTATION_SUFFIX.search(cell):
        return False
    is_named_alike = PurePath(cell).stem == PurePath(image).stem
    return wanted.has_boxes or is_named_alike or find_file(root, cell) is not None


def check_one_path_column(
    file: str, form: ListForm, records: Lines, root: Container, labels: Selection | None
) -> None:
    """Raise if a column that is no label names images too, and the header favours neither."""
    if len(form.headings) <= max(1, form.rows.path_column):
        return
    table = _Table(file, form, records, root)
    rivals = [
        heading
        for position, heading in table.other_images
        if not (labels and labels.takes(position))
    ]
    own = folded(form.headings[form.rows.path_column])
    if PATH_HEADING.fullmatch(own):
        rivals = list(filter(PATH_HEADING.fullmatch, rivals))
    elif not MASK_HEADING.fullmatch(own):
        rivals = [heading for heading in rivals if not MASK_HEADING.fullmatch(heading)]
    if rivals:
        raise DataError(
            f"{file}: several columns could name the images ({table.shown}); choose one with "
            "--path-column"
        )
    if form.rows.by_stem and (rival := table.other_stems()):
        warn(
            f"{file}: the images are found by column {form.rows.path_column + 1}, though "
            f"{quoted(rival)} could name them too ({table.shown}); choose or confirm the column "
            "with --path-column"
        )


class _Table:
    """The first rows. Positions leave out the path and any empty columns before it."""

    def __init__(self, file: str, form: ListForm, records: Lines, root: Container) -> None:
        self._form = rows = form.rows
        self._root = root
        read = []
        for number, text in records:
            with located(f"{file}, line {number}"):
                read.append(rows.read(text, root))
        # A missing file's name may end anywhere, so its cells prove nothing.
        read = [row for row in read if row[1]] or read
        self._rows = [cells for _, _, cells in read]
        self._paths = [path for _, path, _ in read]
        self._joined = replace(rows, joins_words=True)
        self._first_joined = self._joined.read(records[0][1], root)[2]
        self._before = 0 if rows.is_path_first else rows.path_column
        self._empty = rows.path_column - self._before
        self._width = max(map(len, self._rows))
        headings = form.headings[self._empty :]
        self._written = (*headings[: self._before], *headings[self._before + 1 :])
        self._headings = list(map(folded, self._written))
        name, _, cells = read[0]
        first = [*[""] * self._empty, *cells[: self._before], name, *cells[self._before :]]
        self.shown = shown_columns(first, form.headings)

    def position_of(self, column: int, place: str) -> int:
        position = column - self._empty - (column > self._form.path_column)
        width = max(self._width, len(self._written))
        if column == self._form.path_column or not 0 <= position < width:
            what = "is the path" if column == self._form.path_column else "holds nothing"
            raise DataError(f"{place}: --label-column {column + 1} {what}; there are {self.shown}")
        return position

    def choose(self, positions: Sequence[int]) -> LabelColumns:
        last = len(self._headings) - 1
        if list(positions) == [last] == [self._before] and self._form.delimiter == " ":
            return self._all_after_path()
        return LabelColumns(self._form, self._selection(positions), self.shown)

    def find_labels(self, place: str) -> LabelColumns:
        before = [i for i in range(self._before) if not self._is_index(i)]
        after = range(self._before, self._width)
        headed = label_columns(self._headings, "label|class|target")
        # "path,label" may head several numbers, or a label that tabs line up.
        is_narrow = not self._before and len(self._first_joined) == 1 == sum(
            map(bool, self._headings)
        )
        is_overrun = self._width > len(self._headings) and all(map(self._is_numeric, after))
        if len(headed) == 1 and len(self._headings) > 1 and not (is_narrow or is_overrun):
            return self.choose(headed)
        are_numbers = bool(self._headings and before) and all(map(self._is_numeric, before))
        if (len(before) == 1 or are_numbers) and not after:
            return self.choose(before)
        cells = self._first_joined[self._before :]
        if not before and not after and self._before:
            raise DataError(
                f"{place}: there is no label, only a running number, in {self.shown}; add labels, "
                "or name their column with --label-column"
            )
        if not before and (len(cells) < 2 or all(is_numeric(cell) for cell in cells if cell)):
            return self._all_after_path()
        raise DataError(
            f"{place}: beside the path are neither all numbers nor one class name, but "
            f"{self.shown}; choose with --label-column, or quote a name that holds a separator"
            + "".join(f". Here {_TWO_IMAGES}" for _ in islice(self.other_images, 1))
        )

    def find_tags(self, place: str) -> LabelColumns:
        others = [
            i for i in range(len(self._headings)) if i >= self._before or not self._is_index(i)
        ]
        if others in ([], [self._before]):
            return self._all_after_path()
        headed = label_columns(self._headings, TAG_HEADING) if len(others) > 1 else others
        if len(headed) != 1:
            raise DataError(f"{place}: choose the tags among {self.shown} with --label-column")
        return self.choose(headed)

    def find_one_hot(self) -> LabelColumns:
        """All the headed columns but a running number. A class may well be called "no"."""
        positions = [
            position
            for position, heading in enumerate(self._headings)
            if heading or self._written[position]
            if not INDEX_HEADING.fullmatch(heading)
            or (heading == "no" and None not in map(mark_in, self._column(position)))
        ]
        selection = self._selection(positions) if positions else Selection([])
        return LabelColumns(self._form, selection, self.shown)

    @property
    def other_images(self) -> Iterator[tuple[int, str]]:
        """The position and heading of each column that names other images than the path does."""
        root = self._root
        for position, heading in enumerate(self._headings or [""] * min(self._width, _MOST_PROBED)):
            found = (
                (find_file(root, row[position]), path)
                for row, path in zip(self._rows, self._paths, strict=True)
                if position < len(row) and IMAGE_SUFFIX.search(row[position])
            )
            if any(file and file[1] != path for file, path in found):
                yield position, heading

    def other_stems(self) -> str | None:
        """The heading of a column that names other images, and as many, without their suffixes."""
        for position, heading in enumerate(self._headings):
            cells = self._column(position)
            is_other = LABEL_HEADING.fullmatch(heading) or self._is_index(position)
            if not is_other and len(set(cells)) >= len(set(self._paths)) > 1:
                found = takewhile(bool, (images_with_stem(self._root, cell) for cell in cells))
                if len(paths := [own[0] for own in found]) == len(cells) and paths != self._paths:
                    return self._written[position]
        return None

    def _all_after_path(self) -> LabelColumns:
        is_headed = len(self._headings) == self._before + 1
        labels = Selection(
            start=self._before,
            heading=self._headings[-1] if is_headed else None,
            headings=self._written[self._before :],
        )
        return LabelColumns(self._joined, labels, self.shown)

    def _selection(self, positions: Sequence[int]) -> Selection:
        heading = self._headings[positions[0]] if positions[0] < len(self._headings) else None
        most = len(self._headings) if heading is not None else None
        if most is None and self._form.delimiter == " ":
            most = min(map(len, self._rows))  # Otherwise "tabby cat" would pass for "tabby".
        written = tuple(self._written[i] for i in positions if i < len(self._written))
        return Selection(positions, most_cells=most, heading=heading, headings=written)

    def _column(self, position: int) -> list[str]:
        return [row[position] for row in self._rows if position < len(row) and row[position]]

    def _is_numeric(self, position: int) -> bool:
        cells = self._column(position)
        return bool(cells) and all(map(is_numeric, cells))

    def _is_index(self, position: int) -> bool:
        cells = self._column(position)
        if cells and position < len(self._headings):
            heading = self._headings[position]
            if not heading.isdigit():
                return bool(INDEX_HEADING.fullmatch(heading))
        if not all(cell.isascii() and cell.isdigit() and len(cell) < 19 for cell in cells):
            return False
        # Labels repeat. A running number does not, even in a shuffled part of a list.
        numbers = list(map(int, cells))
        is_distinct = len(set(numbers)) == len(numbers)
        return is_distinct and (len(numbers) > 20 or numbers == sorted(numbers))
