"""Which files belong together. A download often holds several splits side by side."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from caffedb._labels.words import splits_in
from caffedb._util.wording import some_of, warn
from caffedb.errors import DataError

_SHARD = re.compile(r"(?P<split>.*)-[0-9]{5}-of-(?P<count>[0-9]{5})(?![0-9])")


def one_split(name: str, files: Iterable[str], *, may_mix: bool) -> list[str]:
    """The files in the order of their numbers. `may_mix` if the user chose them by a pattern."""
    ordered = sorted(files, key=_with_padded_numbers)
    splits = defaultdict(list)
    for file in ordered:
        splits[_split_of(file)].append(file)
    _check_one(name, list(splits.values()), may_mix)
    return ordered


def check_shards(name: str, files: Iterable[str], *, may_mix: bool) -> None:
    """For tars, whose names say no more than their split."""
    splits = defaultdict(list)
    for file in files:
        for split in list(splits_in(file))[:1]:
            splits[split].append(os.path.join(name, file) if os.path.isdir(name) else file)
    _check_one(name, list(splits.values()), may_mix)


def splits_of(folders: Iterable[str]) -> set[str]:
    """By their first letters, so that "val" and "valid" are one."""
    return {split[:3] for name in folders for split in splits_in(name)}


def warn_of_other_split(image: str, target: str) -> None:
    """Each split may number its files from 0, so that all targets of another one are found."""
    first, second = ({*PurePath(os.path.abspath(own)).parent.parts} for own in (image, target))
    own, other = splits_of(first - second), splits_of(second - first)
    if own and other and not own & other:
        warn(
            f"{image} is paired with {target}, which seems to be of another split; check the "
            "names of both folders"
        )


def _check_one(name: str, splits: Sequence[Sequence[str]], may_mix: bool) -> None:
    if len(splits) > 1:
        patterns = list(map(_pattern, splits))
        finding = f"{name} holds several splits or datasets ({some_of(patterns)})"
        if not may_mix:
            first = "give" if os.path.isdir(name) else "unpack it, and give"
            usual = next((own for own in patterns if "train" in splits_in(own)), patterns[-1])
            raise DataError(f"{finding}; {first} one of them instead, such as '{usual}'")
        warn(f"{finding}, which all go in one database")


def _split_of(file: str) -> tuple[str, str, int]:
    """Its folder, its split, and the number of files that the split should have."""
    folder, name = os.path.split(file)
    if shard := _SHARD.match(name):
        return folder, shard["split"], int(shard["count"])
    return folder, name[: min(splits_in(name).values(), default=0)].lstrip("0123456789"), 0


def _pattern(files: Sequence[str]) -> str:
    if len(files) == 1:
        return files[0]
    start = _common_start(files).rstrip("0123456789")
    return f"{start}*{_common_start([file[len(start) :][::-1] for file in files])[::-1]}"


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _with_padded_numbers(file: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file), file
