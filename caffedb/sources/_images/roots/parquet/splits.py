"""Which Parquet files belong together. A download often holds several splits side by side."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from caffedb._util.wording import some_of, warn
from caffedb.errors import DataError

_SHARD = re.compile(r"(?P<split>.*)-[0-9]{5}-of-(?P<count>[0-9]{5})(?![0-9])")
_SPLIT_WORD = re.compile(
    r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?|unlabell?ed|extra)"
    r"(set|data)?(?![a-z])"
)


def one_split(name: str, files: Iterable[str], *, may_mix: bool) -> list[str]:
    """The files in the order of their numbers. `may_mix` if the user chose them by a pattern."""
    ordered = sorted(files, key=_with_padded_numbers)
    splits = defaultdict(list)
    for file in ordered:
        splits[_split_of(file)].append(file)
    if len(splits) > 1:
        patterns = [_pattern(own) for own in splits.values()]
        finding = f"{name} holds several splits or datasets ({some_of(patterns)})"
        if not may_mix:
            raise DataError(f"{finding}; give one of them instead, such as '{patterns[-1]}'")
        warn(f"{finding}, which all go in one database")
    for (_, _, count), own in splits.items():
        if len(own) < count and own != [name]:
            warn(f"{name} has only {len(own):,} of the {count:,} files that {own[0]} is one of")
    return ordered


def _split_of(file: str) -> tuple[str, str, int]:
    """Its folder, its split, and the number of files that the split should have."""
    folder, name = os.path.split(file)
    if shard := _SHARD.match(name):
        return folder, shard["split"], int(shard["count"])
    word = _SPLIT_WORD.search(name)
    return folder, name[: word.end()].lstrip("0123456789") if word else "", 0


def _pattern(files: Sequence[str]) -> str:
    if len(files) == 1:
        return files[0]
    start = _common_start(files).rstrip("0123456789")
    return f"{start}*{_common_start([file[len(start) :][::-1] for file in files])[::-1]}"


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _with_padded_numbers(file: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file), file
