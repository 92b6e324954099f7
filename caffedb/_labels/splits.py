"""Tell from files' names which split they belong to, and whether all its shards are there."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import PurePath

from caffedb._util.wording import option, printable, quoted, some_of
from caffedb.errors import DataError

_HOLDOUT = r"h[eo]ld[-_ ]?out"
WORD = re.compile(rf"t10k|(?i:{_HOLDOUT})(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
SPLIT = re.compile(
    rf"(?i)(train|test|t10k|val|dev|eval|{_HOLDOUT}|unlabell?ed|extra)"
    r"(?:ing|id|idate|idation|uation|val)?(set|data|images|masks|labels|annot)?"
)
_SHARD_SUFFIX = re.compile(r"-[0-9*]+-of-[0-9*][^.]*(?=\.parquet\Z)")
_QUALIFIER = re.compile(r"(?i)(?<=\0)([-_ ]?(set|data)|[0-9])(?![a-z0-9])")
_NAMING_PARTS = 3

_SHARD_WITH_TOTAL = re.compile(r"(?P<split>.*)-[0-9]{5}-of-(?P<count>[0-9]{5})(?![0-9])")
_NUMBER_OF_TOTAL = re.compile(
    r"(?P<start>.*?)(?P<number>[0-9]{1,9})-of-(?P<total>[0-9]{1,9})(?![0-9]).*"
)
_RUNNING_NUMBER = re.compile(
    r"(?P<start>|.*[-_.])(?P<number>[0-9]{3,9})(?:\.[A-Za-z][A-Za-z0-9]*)+"
)
_MOST_NAMED = 5


def splits_in(name: str) -> dict[str, int]:
    """Return the splits that a name mentions, each with the offset at which its word ends."""
    splits = {}
    for word in WORD.finditer(name):
        if match := SPLIT.fullmatch(word[0]):
            split = re.sub(_HOLDOUT, "holdout", match[1].lower())
            splits[split.replace("t10k", "test")] = word.end()  # MNIST calls its test set t10k.
        if word[0].lower().startswith("trainval"):
            splits["val"] = word.end()
    return splits


def training_paths(path: str | os.PathLike[str]) -> list[str]:
    """Return where the training set may be, if this path ends in a validation or test set."""
    parts, paths = PurePath(os.path.abspath(path)).parts, []
    for count in range(1, _NAMING_PARTS + 1):  # As in val/images, and in seg_test/seg_test.
        end = _SHARD_SUFFIX.sub("-*", WORD.sub(_blank_held_out, os.path.join(*parts[-count:])))
        for template in (end, _QUALIFIER.sub("", end)) if "\0" in end else ():
            for word in ("train", "training", "Train", "Training", "TRAIN", "trainval"):
                training = os.path.join(*parts[:-count], template.replace("\0", word))
                paths.append(training if os.path.isabs(path) else os.path.relpath(training))
    return list(dict.fromkeys(paths))


def _blank_held_out(word: re.Match[str]) -> str:
    """Return the word, with a zero character in place of a name for a held-out split."""
    match = SPLIT.fullmatch(word[0])
    is_held_out = match and re.fullmatch(f"(?i)test|val|dev|eval|{_HOLDOUT}", match[1])
    return f"\0{match[2] or ''}" if match and is_held_out else word[0]


def training_set_note() -> str:
    """Return what an error in the training set says of the set that lies beside it."""
    return f"takes its classes from the training set beside it, unless you give {option('classes')}"


def check_one_split(name: str, files: Iterable[str]) -> None:
    """Raise if the files, which the folder, pattern or tar `name` gave, are of several splits."""
    groups, is_folder = defaultdict(list), os.path.isdir(name)
    for file in files:
        folder, base = os.path.split(file)
        # A pattern may gather one split from several folders.
        where = folder if is_folder else tuple(filter(None, map(_prefix, PurePath(folder).parts)))
        shard = _SHARD_WITH_TOTAL.match(base)
        groups[where, shard.groups() if shard else _prefix(base)].append(file)
    if len(groups) > 1:
        patterns = list(map(_common_pattern, groups.values()))
        usual = next((text for text in patterns if "train" in splits_in(text)), patterns[-1])
        unpack = "unpack it, and " if os.path.isfile(name) else ""
        raise DataError(
            f"{name} holds several splits or datasets ({printable(some_of(patterns))}); "
            f"{unpack}give one of them, such as {quoted(usual)}, "
            "or to merge them, name each in braces, as in '{train,val}-*'"
        )


def _prefix(name: str) -> str:
    """Return the start of a name, up to the end of its first word for a split."""
    return name[: min(splits_in(name).values(), default=0)].lstrip("0123456789")


def _common_pattern(files: Sequence[str]) -> str:
    """Return a glob pattern that matches all these files."""
    if len(files) == 1:
        return files[0]
    start = os.path.commonprefix(files).rstrip("0123456789")  # noqa: RUF071
    reversed_end = os.path.commonprefix([file[len(start) :][::-1] for file in files])  # noqa: RUF071
    return f"{start}*{reversed_end[::-1]}"


def describe_missing_shards(name: str, files: Iterable[str]) -> str | None:
    """Return a message if numbered files are missing from the folder, pattern or tar `name`.

    Without a total in their names, only a gap shows that, or a split that starts after 0 or 1.
    Other shards may start anywhere, as they do when the last few are set aside for validation.
    """
    series: dict[tuple[str, ...], dict[int, re.Match[str]]] = defaultdict(dict)
    for folder, file in map(os.path.split, files):
        if match := _NUMBER_OF_TOTAL.fullmatch(file) or _RUNNING_NUMBER.fullmatch(file):
            total = match.groupdict().get("total", "")
            series[folder, match["start"], total][int(match["number"])] = match
    for (_, start, total), shards in series.items():
        first, last = min(shards), max(shards)
        if total:
            first = int(first > 0 and last == int(total))  # Some writers count from 1.
        elif not shards[first]["number"].startswith("0"):  # They may be years or dates.
            continue
        elif first > 1 and splits_in(start) and _would_take_shard_0(name, shards[first]):
            first = 0
        expected = range(first, first + int(total) if total else last + 1)
        if len(shards) < len(expected):
            absent = (number for number in expected if number not in shards)
            width, end = len(shards[last]["number"]), f"-of-{total}" if total else ""
            names = [f"{start}{n:0{width}}{end}" for n in islice(absent, _MOST_NAMED)]
            more = " and others" if len(expected) - len(shards) > _MOST_NAMED else ""
            return (
                f"{name} has only {len(shards):,} of {len(expected):,} numbered files, and lacks "
                f"{printable(some_of(names))}{more}; fetch the rest"
            )
    return None


def _would_take_shard_0(name: str, shard: re.Match[str]) -> bool:
    """Tell whether `name` would give this series' shard 0. The pattern train-01*.tar would not."""
    file = shard["start"] + "0" * len(shard["number"]) + shard.string[shard.end("number") :]
    return os.path.exists(name) or fnmatch(file, os.path.basename(name))
