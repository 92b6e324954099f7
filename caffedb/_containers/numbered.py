"""Whether numbered files, such as shards, are all there."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from caffedb._util.wording import some_of

_NUMBERED = (
    re.compile(r"(.*?)([0-9]{1,9})(-of-([0-9]{1,9}))(?![0-9]).*"),
    re.compile(r"(|.*[-_.])([0-9]{3,9})()()(?:\.[A-Za-z][A-Za-z0-9]*)+"),
)
_MOST_NAMED = 5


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
                f"{some_of(names)}{more}; fetch the rest"
            )
    return None
