"""Which files belong together, and whether they are all there, by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import PurePath

from caffedb._labels.words import splits_in
from caffedb._util.wording import printable, quoted, some_of
from caffedb.errors import DataError

_SHARD = re.compile(r"(?P<split>.*)-[0-9]{5}-of-(?P<count>[0-9]{5})(?![0-9])")
_NUMBERED = (
    re.compile(r"(.*?)([0-9]{1,9})(-of-([0-9]{1,9}))(?![0-9]).*"),
    re.compile(r"(|.*[-_.])([0-9]{3,9})()()(?:\.[A-Za-z][A-Za-z0-9]*)+"),
)
_MOST_NAMED = 5


def check_one_split(name: str, files: Iterable[str]) -> None:
    """`name` is the folder, the pattern or the tar that gave `files`."""
    groups, is_folder = defaultdict(list), os.path.isdir(name)
    for file in files:
        folder, base = os.path.split(file)
        # A pattern may gather one split from several folders.
        where = folder if is_folder else tuple(filter(None, map(_word, PurePath(folder).parts)))
        shard = _SHARD.match(base)
        groups[where, shard.groups() if shard else _word(base)].append(file)
    if len(groups) > 1:
        patterns = list(map(_pattern, groups.values()))
        usual = next((each for each in patterns if "train" in splits_in(each)), patterns[-1])
        raise DataError(
            f"{name} holds several splits or datasets ({printable(some_of(patterns))}); "
            f"{'unpack it, and ' * os.path.isfile(name)}give one of them, such as {quoted(usual)}, "
            "or to merge them, name each in braces, as in '{train,val}-*'"
        )


def _word(name: str) -> str:
    """The start of a name, up to the end of its first word for a split."""
    return name[: min(splits_in(name).values(), default=0)].lstrip("0123456789")


def _pattern(files: Sequence[str]) -> str:
    if len(files) == 1:
        return files[0]
    start = _common_start(files).rstrip("0123456789")
    return f"{start}*{_common_start([file[len(start) :][::-1] for file in files])[::-1]}"


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def missing_from(name: str, files: Iterable[str]) -> str | None:
    """What to say if some are missing. Without a total in their names, only a gap shows that."""
    series: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for folder, file in map(os.path.split, files):
        if match := _NUMBERED[0].fullmatch(file) or _NUMBERED[1].fullmatch(file):
            series[folder, match[1], match[3], match[4]][int(match[2])] = match[2]
    for (_, start, end, total), found in series.items():
        first, last = min(found), max(found)
        if total:
            first = int(first > 0 and last == int(total))  # Some writers count from 1.
        expected = range(first, first + int(total) if total else last + 1)
        # A leading zero tells running numbers from years or dates.
        if len(found) < len(expected) and (total or found[first].startswith("0")):
            absent = (number for number in expected if number not in found)
            names = [f"{start}{n:0{len(found[last])}}{end}" for n in islice(absent, _MOST_NAMED)]
            more = " and others" if len(expected) - len(found) > _MOST_NAMED else ""
            return (
                f"{name} has only {len(found):,} of {len(expected):,} numbered files, and lacks "
                f"{printable(some_of(names))}{more}; fetch the rest"
            )
    return None
