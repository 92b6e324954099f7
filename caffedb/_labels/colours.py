"""The file of `--mask-colors`: a class on each line, with its red, green and blue."""

import re
from pathlib import Path

from caffedb._image.mask import IGNORED, Colour
from caffedb._labels.cells import unquoted
from caffedb._labels.class_names import parse_class_names
from caffedb._labels.text import numbered_lines
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError

_GAP = r"""[\s,;:|()\[\]"']+"""
_LEVEL = r"([0-9]{1,9})(?:\.0*)?"
_COLOUR = _GAP.join([_LEVEL] * 3)
_NAME_FIRST = re.compile(rf"(?P<name>.+?)(?P<gap>{_GAP}){_COLOUR}(?:{_GAP})?")
_NAME_LAST = re.compile(rf"(?:{_GAP})?{_COLOUR}(?P<gap>[\s,;:|)\]]+)(?P<name>.+?)[,;]*")
_FURTHER_NUMBER = re.compile(r"\A[0-9.]+[\s,;]|[,;\t]\s*[0-9.]+\s*([,;\t]|\Z)")
_PART_OF_A_COLOUR = re.compile(r"\d|#[0-9a-fA-F]{3}")
_LONGEST_LINE = 300
_MOST_TITLES = 5


def read_colours(path: Path) -> dict[Colour, str]:
    """The name of each colour, in the order of the lines."""
    names: dict[Colour, str] = {}
    titles = 0
    for number, line in numbered_lines(path):
        if line.startswith("#") or not line.strip(',;\t" '):
            continue
        parse_class_names([(number, line)], path)  # It refuses what is not UTF-8.
        with located(f"{path}, line {number}"):
            found = _parsed(line, len(names))
            may_be_title = not (names or titles == _MOST_TITLES or _PART_OF_A_COLOUR.search(line))
            if found is None and may_be_title:
                _check_heading(line)
                titles += 1
            elif found is None:
                raise DataError(
                    f"{quoted(line[:60])} is not a name and a colour; write a line such as "
                    "`road, 128, 64, 128`"
                )
            elif found[0] in names:
                raise DataError(
                    f"{quoted(found[1])} has the colour of {quoted(names[found[0]])}; give each "
                    "class its own"
                )
            elif len(names) == IGNORED:
                raise DataError(f"a mask has room for {IGNORED} classes, and this is one more")
            else:
                names[found[0]] = found[1]
    if not names:
        raise DataError(
            f"{path}: there are no colours in it; write lines such as `road,128,64,128`"
        )
    return names


def _check_heading(line: str) -> None:
    order = [word[0] for word in re.findall(r"\b(?:r|g|b|red|green|blue)\b", line.lower())]
    if sorted(order) == ["b", "g", "r"] and order != ["r", "g", "b"]:
        raise DataError("its header has the channels in another order; write them as r, g, b")


def _parsed(line: str, place: int) -> tuple[Colour, str] | None:
    if len(line) > _LONGEST_LINE:
        return None
    if match := _NAME_FIRST.fullmatch(line):
        name, levels = _name_before(line, match, place), match.groups()[2:]
    elif match := _NAME_LAST.fullmatch(line):
        name, levels = match["name"], match.groups()[:3]
        cells = name if match["gap"].strip(" ") else ",".join(name.split())
        if _FURTHER_NUMBER.search(cells) and unquoted(name) == name:
            raise _too_many_numbers(line)
    else:
        return None
    red, green, blue = map(int, levels)
    if max(red, green, blue) > 255:
        raise DataError(f"{red}, {green}, {blue} is no colour; each part must be from 0 to 255")
    return (red, green, blue), unquoted(name.strip())


def _name_before(line: str, match: re.Match[str], place: int) -> str:
    """A table may number its rows, but any other number leaves in doubt which three are meant."""
    name = match["name"] + re.match(r"""["')\]]*""", match["gap"])[0]  # type: ignore[index]
    cells = re.split(r"\s*[,;\t]\s*" if match["gap"].strip(" ") else r"\s+", name)
    if len(cells) > 1 and (cells[0] == str(place) or not cells[0]):
        name = name[len(cells.pop(0)) :].lstrip(" ,;\t")
    if len(cells) > 1 and any(cell.isdigit() for cell in cells):
        raise _too_many_numbers(line)
    return name


def _too_many_numbers(line: str) -> DataError:
    return DataError(
        f"{quoted(line[:60])} has more numbers than r, g and b; keep only those and the name, "
        "with commas between them, and put a name that has a number in quotes"
    )
