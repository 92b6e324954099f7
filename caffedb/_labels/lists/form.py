"""A list's form, decided once from its first lines: its header, and which column is the path."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.cells import SEPARATOR, delimiter_in, split_cells, without_empty_end
from caffedb._labels.listing import Column
from caffedb._labels.lists.rows import NAMES_IMAGE, RowForm, without_empty_cells
from caffedb._labels.words import LABEL_HEADING, PATH_HEADING, folded
from caffedb._util.numerals import is_number
from caffedb._util.wording import quoted, some_of, warn
from caffedb.errors import DataError, UsageError

Lines = Sequence[tuple[int, str]]

_LOOSE_PATH_HEADING = re.compile(r"(photo|pic|picture|frame|scan|sample|x)s?|.*(path|file(name)?)")
_MOST_HEADER_LINES = 10
_MOST_PROBES = 24
_MOST_COLUMNS = 256


@dataclass(frozen=True)
class ListForm:
    rows: RowForm
    header_line: str | None
    headings: Sequence[str]
    """Empty without a header."""
    first_line: int
    """The number of the first line that is a record."""


def decide_form(file: str, lines: Lines, root: Container, path_column: Column | None) -> ListForm:
    """`lines` are the first of the list, without comments."""
    start = _count_header_lines(lines, root, path_column)
    if not any(_has_headings(text) for _, text in lines[:start]):
        start += _starts_with_column_numbers(file, lines[start:])
    above = [text for _, text in lines[:start] if not text.lower().startswith("sep=")]
    header = next(filter(_has_headings, reversed(above)), above[-1] if above else None)
    if header and _has_headings(header) and not NAMES_IMAGE.search(lines[-1][1]):
        # Without suffixes, a line below the header that names no file is a missing image.
        start = 1 + max(i for i in range(start) if lines[i][1] == header)
    records = [text for _, text in lines[start:]]
    probes = _probes(lines[start:])
    rows = _find_paths(file, probes, header, root, path_column)
    if not rows.by_stem and rows.is_path_first:
        # A few names without a suffix may lie between the probes.
        bare = [text for text in records if not NAMES_IMAGE.search(text)][:_MOST_PROBES]
        by_stem = replace(rows, by_stem=True)
        rows = by_stem if _hits(by_stem, bare, root) > _hits(rows, bare, root) else rows
    first = records[0] if records else ""
    is_plain = NAMES_IMAGE.search(first) or (_ends_in_a_number(first) and not rows.by_stem)
    if header and records and not is_plain and not _has_headings(header):
        # Nothing tells a header from a missing file in such a list.
        numbers = some_of([number for number, _ in lines[:start]])
        warn(f"{file}: line {numbers} names no file, and is taken as a header")
    first_line = lines[start][0] if records else lines[-1][0] + 1 if lines else 1
    headings = _headings(header, rows)
    if _leaves_out_the_path(headings, rows, probes, root):
        headings = ["", *headings]
    return ListForm(rows, header, headings, first_line)


def form_of_table(
    file: str, lines: Lines, root: Container, path_column: Column | None, headings: Sequence[str]
) -> ListForm:
    """For rows of CSV that were made here, so that only the column of paths is in question."""
    columns = range(min(len(headings), _MOST_COLUMNS))
    if path_column is not None:
        number = column_number(path_column, headings, "--path-column", file)
        columns = range(number, min(number + 1, len(headings)))
    if not columns:
        raise DataError(f"{file}: there is no such column of paths among {some_of(headings, 20)}")
    probes = _probes(lines)

    def merit(form: RowForm) -> tuple[bool, bool, bool, bool]:
        heading, has_hits = folded(headings[form.path_column]), bool(_hits(form, probes, root))
        is_headed = bool(PATH_HEADING.fullmatch(heading))
        finds_stems = has_hits and form.by_stem and (is_headed or path_column is not None)
        is_likely = (has_hits and not form.by_stem) or finds_stems
        return is_likely, not form.by_stem, heading == "filename", is_headed

    forms = (RowForm(",", i, False, by_stem) for i in columns for by_stem in (False, True))
    return ListForm(max(forms, key=merit), None, headings, 0)


def names_files(lines: Lines, root: Container) -> bool:
    probes = _probes(lines)
    forms = list(_forms(probes))
    stems = (replace(form, by_stem=True) for form in forms)
    return any(_hits(form, probes, root) for form in chain(forms, stems))


def _probes(lines: Lines) -> list[str]:
    return [text for _, text in lines[:: len(lines) // _MOST_PROBES + 1]]


def column_number(column: Column, headings: Sequence[str], option: str, file: str) -> int:
    """From 0. Text matches a heading first, and only then counts as a number."""
    if isinstance(column, str):
        for spell in (str, str.casefold):
            matches = [i for i, name in enumerate(headings) if spell(name) == spell(column.strip())]
            if len(matches) > 1:
                raise DataError(f"{file}: two columns are headed {quoted(column)}; give a number")
            if matches:
                return matches[0]
        if not re.fullmatch(r"-?[0-9]{1,9}", column):
            known = some_of([quoted(name) for name in headings], 20)
            raise DataError(
                f"{file}: {option} {quoted(column)} is not a heading; "
                + (f"the header has {known}" if headings else "without a header, give a number")
            )
    if int(column) < 1:
        raise UsageError(f"{option} counts from 1, so it cannot be {column}")
    return int(column) - 1


def _count_header_lines(lines: Lines, root: Container, path_column: Column | None) -> int:
    """Titles and a header come before the first line that names an image or ends in a number."""
    count = 0
    for position, (_, text) in enumerate(lines[: _MOST_HEADER_LINES + 1]):
        if NAMES_IMAGE.search(text) or _hits(RowForm(), [text], root):
            break
        is_named = isinstance(path_column, str) and not path_column.isdigit()
        is_count = position == 0 and text.isdigit() and NAMES_IMAGE.search(lines[-1][1])
        if is_count or _has_headings(text) or (is_named and path_column in _words(text)):
            count = position + 1  # A header makes titles of all above it, even "Survey 2024".
        elif any(_hits(replace(form, by_stem=True), [text], root) for form in _forms([text])):
            break
        elif count == position < _MOST_HEADER_LINES and not _ends_in_a_number(text):
            count += 1
    return count


def _starts_with_column_numbers(file: str, lines: Lines) -> bool:
    """As pandas heads columns that have no names. But "0,1" may be the image 0 and its label."""
    cells = _words(lines[0][1]) if len(lines) > 1 and re.search("[,;\t]", lines[0][1]) else []
    if len(cells) < 2 or cells != [*map(str, range(len(cells)))]:
        return False
    if all(map(NAMES_IMAGE.search, _probes(lines[1:]))):
        return True
    if _words(lines[1][1])[:1] != ["1"]:
        warn(
            f"{file}, line {lines[0][0]}: {quoted(lines[0][1])} is taken as the image 0; if it is "
            "the header that pandas writes, remove it"
        )
    return False


def _words(text: str) -> list[str]:
    return [word.strip("\"'") for word in re.split(r"[\s,;|]+", text) if word]


def _has_headings(text: str) -> bool:
    words = [folded(word) for word in _words(text)]
    if is_number(_words(text)[-1] if words else ""):  # pandas heads unnamed columns 0, 1, 2.
        numbers = [word for word in words if word.isdigit()]
        has_path = bool(PATH_HEADING.fullmatch(words[0]))
        first = int(has_path and numbers[:1] == ["1"])  # Classes often count from 1.
        is_counted = len(numbers) > 1 and numbers == [str(first + i) for i in range(len(numbers))]
        return is_counted and (has_path or text[0] in ",;\t")
    has_path = any(map(PATH_HEADING.fullmatch, words))
    return len(words) > 1 and (has_path or any(map(LABEL_HEADING.fullmatch, words)))


def _ends_in_a_number(text: str) -> bool:
    return is_number(SEPARATOR.split(text.rstrip(" \t,;"))[-1].strip("\"'"))


def _headings(header: str | None, rows: RowForm) -> list[str]:
    if header is None:
        return []
    is_alike = rows.delimiter != " " and rows.delimiter in header
    headings = split_cells(header, rows.delimiter if is_alike else delimiter_in(header))
    headings = without_empty_end(headings)
    named = [i for i, name in enumerate(headings) if PATH_HEADING.fullmatch(folded(name))]
    if rows.path_column == 1 and named == [0] and folded(headings[0]) not in ("id", "name"):
        return ["", *headings] if not rows.by_stem and rows.delimiter in " \t" else headings
    return headings


def _leaves_out_the_path(
    headings: Sequence[str], rows: RowForm, probes: Sequence[str], root: Container
) -> bool:
    """CelebA and R head only the columns after the file's name."""
    if len(headings) < 2 or rows.path_column or rows.delimiter not in " \t":
        return False
    # "photo label" heads a path and two numbers.
    first = folded(headings[0])
    if not first or PATH_HEADING.fullmatch(first) or _LOOSE_PATH_HEADING.fullmatch(first):
        return False
    return bool(probes) and all(
        len(cells := rows.read(text, root)[2]) == len(headings) and all(map(is_number, cells))
        for text in probes
    )


def _forms(probes: Sequence[str]) -> Iterator[RowForm]:
    """Every place where the path might stand, starting with Caffe's."""
    yield RowForm()
    for delimiter in "\t;,| ":
        if table := [split_cells(text, delimiter) for text in probes if delimiter in text]:
            for column in range(delimiter != "|", min(max(map(len, table)), _MOST_COLUMNS)):
                yield RowForm(delimiter, column, is_path_first=False)


def _find_paths(
    file: str, probes: Sequence[str], header: str | None, root: Container, wanted: Column | None
) -> RowForm:
    forms = [_path_first(probes, root), *list(_forms(probes))[1:]]
    if wanted is not None:
        forms = _forms_with_column(file, forms, header, wanted, probes)

    def heading(form: RowForm) -> str | None:
        headings = _headings(header, form)
        return folded(headings[form.path_column]) if form.path_column < len(headings) else None

    def is_headed(form: RowForm) -> bool:
        return bool(PATH_HEADING.fullmatch(heading(form) or ""))

    # Caffe's form needs no search, unless a header points elsewhere.
    if (is_headed(forms[0]) or not any(map(is_headed, forms))) and _hits(forms[0], probes, root):
        return forms[0]
    found = [(hits, form) for form in forms if (hits := _hits(form, probes, root))]
    if not found:
        if with_suffix := [form for form in forms if _names_images(form, probes, root)]:
            return _alone(with_suffix)
        # An index or a label may be the stem of some image by chance.
        stems = [
            replace(form, by_stem=True)
            for form in forms
            if wanted is not None
            or (heading(form) != "" and not LABEL_HEADING.fullmatch(heading(form) or ""))
        ]
        found = [(hits, form) for form in stems if (hits := _hits(form, probes, root))]
    if not found:
        return next(filter(is_headed, forms), forms[0])
    found = [(hits, form) for hits, form in found if is_headed(form)] or found
    if found[0][1].is_path_first and not any(is_headed(form) for _, form in found):
        return found[0][1]
    best = [form for hits, form in found if hits == max(hits for hits, _ in found)]
    rivals = [form for form in best if form.delimiter == best[0].delimiter]
    if best[0].by_stem and len({form.path_column for form in rivals}) > 1:
        raise DataError(
            f"{file}: several columns could name the images "
            f"({shown_columns(split_cells(probes[0], best[0].delimiter), [])}); "
            "choose one with --path-column"
        )
    return best[0]


def _alone(forms: Sequence[RowForm]) -> RowForm:
    """For files that are all missing. Read as Caffe's, "1,a.png" would be one name."""
    return next((form for form in forms if form.delimiter != " " and form.path_column), forms[0])


def _forms_with_column(
    file: str, forms: Sequence[RowForm], header: str | None, wanted: Column, probes: Sequence[str]
) -> list[RowForm]:
    matching, errors = [], []
    for form in forms:
        try:
            column = column_number(wanted, _headings(header, form), "--path-column", file)
        except DataError as error:
            errors.append(error)
            continue
        if column == form.path_column:
            matching.append(form)
    if matching or not probes:
        return matching or [RowForm()]
    if len(errors) == len(forms):
        raise errors[0]
    cells = split_cells(probes[0], delimiter_in(probes[0]))
    raise DataError(f"{file}: --path-column {wanted} is not among {shown_columns(cells, [])}")


def _path_first(probes: Sequence[str], root: Container) -> RowForm:
    if not probes:
        return RowForm()
    text = without_empty_cells(probes[0])
    _, path, rest = RowForm().split_path(text, root)
    gap = SEPARATOR.match(rest)
    delimiter = delimiter_in(gap[0] if gap and (path or NAMES_IMAGE.search(text)) else text)
    empty = probes[0][: len(probes[0]) - len(text)]
    return RowForm(delimiter, empty.count(delimiter) if delimiter != " " else 0)


def _hits(form: RowForm, probes: Sequence[str], root: Container) -> int:
    count = 0
    for text in probes:
        try:
            count += form.read(text, root)[1] is not None
        except DataError:  # A stem that several images share. Reading the line will say so.
            count += form.by_stem
    return count


def _names_images(form: RowForm, probes: Sequence[str], root: Container) -> bool:
    names = [form.read(text, root)[0] for text in probes]
    return 2 * sum(bool(IMAGE_SUFFIX.search(name)) for name in names) > len(names)


def shown_columns(cells: Sequence[str], headings: Sequence[str]) -> str:
    names = [f" ({name})" if name else "" for name in headings] + [""] * len(cells)
    shown = [f"{i + 1}{names[i]}: {quoted(cell[:60])}" for i, cell in enumerate(cells)]
    return f"the columns {some_of(shown, 20)}"
