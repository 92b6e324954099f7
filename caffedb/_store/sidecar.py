"""caffedb.json: what a database's records cannot say of themselves, and their checksums."""

import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from caffedb._store.directory import MAX_SHARDS, SIDECAR_NAME, shards_in
from caffedb._store.lineage import Lineage
from caffedb._targets import KINDS
from caffedb._targets.meaning import Meaning
from caffedb._util.files import reading
from caffedb._util.options import CHANNEL_ORDERS
from caffedb._util.staging import replace_durably
from caffedb.errors import DataError, Error

FORMAT_VERSION = 1
BLOCK_RECORDS = 1024
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Append:
    """The append that made a database, by digests."""

    job: str
    """Of the new records' source, and of the options that choose among them."""
    files: str
    """Of the sizes and times of their files."""
    onto: str
    """Of the records that the main database had before."""


@dataclass(frozen=True)
class Sidecar:
    count: int = 0
    meaning: Meaning = field(default_factory=Meaning)
    channel_order: str | None = None
    checksums: tuple[str, ...] = ()
    build: str | None = None
    """Names the job that made it. `Writer` has none."""
    shard: tuple[int, ...] | None = None
    """Its number, and how many there are."""
    siblings: str | None = None
    """A digest of the checksums of all its database's shards."""
    pair: Lineage = field(default_factory=Lineage)
    append: Append | None = None


def write_sidecar(directory: Path, sidecar: Sidecar) -> None:
    path, meaning, pair, append = (
        directory / SIDECAR_NAME,
        sidecar.meaning,
        sidecar.pair,
        sidecar.append,
    )
    fields = {
        "format_version": FORMAT_VERSION,
        "count": sidecar.count,
        "class_names": meaning.class_names,
        "channel_order": sidecar.channel_order,
        "checksums": sidecar.checksums,
    } | _present(
        target_kind=meaning.kind and meaning.kind.name,
        column_names=meaning.column_names,
        label_names=meaning.label_names,
        build=sidecar.build,
        shard=sidecar.shard,
        siblings=sidecar.siblings,
        pair=_present(origins=pair.origins, numbering=pair.numbering, other_half=pair.other_half),
        append=append and {"job": append.job, "files": append.files, "onto": append.onto},
    )
    # A fixed name, so that a resumed build does not publish the draft that a kill left.
    replace_durably(path, json.dumps(fields, indent=1) + "\n", draft=path.with_suffix(".draft"))


def _present(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


def sidecars_in(database: Path) -> list[Sidecar]:
    """One for each shard, without opening any. None at all if one is missing or cannot be used."""
    try:
        found = [read_sidecar(folder) for folder in shards_in(database) or [database]]
    except (Error, OSError):
        return []
    return list(filter(None, found)) if all(found) else []


def read_sidecar(directory: Path) -> Sidecar | None:
    """The sidecar, or None if there is none. Raises `DataError` if it cannot be used."""
    path = directory / SIDECAR_NAME
    with reading(path):
        if not path.is_file():
            return None
        content = path.read_bytes() if path.stat().st_size <= _MAX_BYTES else b""
    try:
        fields = json.loads(content)
        version = fields["format_version"]
        sidecar = _from_fields(fields) if version == FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{path} is damaged ({cause})") from None
    if sidecar is None:
        raise DataError(f"{path} has format version {version!r:.20}, which needs a newer caffedb")
    return sidecar


def _from_fields(fields: dict[str, Any]) -> Sidecar:
    count, checksums = fields["count"], _tuple_of(str, fields, "checksums")
    if type(count) is not int or checksums is None or len(checksums) != -(-count // BLOCK_RECORDS):
        raise ValueError("its count and its checksums disagree")
    if fields["channel_order"] not in CHANNEL_ORDERS:
        raise ValueError('channel_order must be "rgb", "bgr" or null')
    shard = _tuple_of(int, fields, "shard")
    if shard is not None and not (len(shard) == 2 and 0 <= shard[0] < shard[1] <= MAX_SHARDS):
        raise ValueError("shard must be its number and the number of shards")
    if (kind := fields.get("target_kind")) not in (None, *KINDS):
        raise ValueError(f"target_kind must be one of {', '.join(KINDS)}, or is a newer caffedb's")
    names = (_tuple_of(str, fields, f"{what}_names") for what in ("class", "column", "label"))
    pair, append = dict(fields.get("pair", {})), fields.get("append")
    return Sidecar(
        count=count,
        meaning=Meaning(None if kind is None else KINDS[kind], *names),
        channel_order=fields["channel_order"],
        checksums=checksums,
        build=str(fields.get("build", "")) or None,
        shard=shard,
        siblings=str(fields.get("siblings", "")) or None,
        pair=Lineage(
            _tuple_of(str, pair, "origins") or (),
            str(pair.get("numbering", "")),
            str(pair.get("other_half", "")),
        ),
        append=Append(append["job"], append["files"], append["onto"]) if append else None,
    )


def _tuple_of(kind: type, fields: dict[str, Any], name: str) -> tuple[Any, ...] | None:
    items = fields.get(name)
    if items is None:
        return None
    if type(items) is not list or any(type(item) is not kind for item in items):
        raise ValueError(f"{name} must be a list of {kind.__name__}")
    return tuple(items)


class Checksums:
    """Takes records in key order. How they are divided among calls makes no difference."""

    def __init__(self, items: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.count = 0
        self._finished: list[str] = []
        self._streams = [xxh3_64() for _ in range(4)]
        for key, value in items:
            self.add([key], [value])

    def add(self, keys: list[bytes], values: list[bytes]) -> None:
        start = 0
        while start < len(keys):
            end = min(len(keys), start + BLOCK_RECORDS - self.count % BLOCK_RECORDS)
            for column, (sizes, content) in (keys, self._streams[:2]), (values, self._streams[2:]):
                items = column[start:end]
                sizes.update(struct.pack(f"<{len(items)}I", *map(len, items)))
                content.update(b"".join(items))
            self.count += end - start
            start = end
            if self.count % BLOCK_RECORDS == 0:
                self._finished.append(self._open_block())
                self._streams = [xxh3_64() for _ in range(4)]

    def digests(self) -> tuple[str, ...]:
        last = [self._open_block()] if self.count % BLOCK_RECORDS else []
        return (*self._finished, *last)

    def summary(self) -> str:
        """One digest of all the records so far."""
        return xxh3_64("".join(self.digests()).encode()).hexdigest()

    def _open_block(self) -> str:
        return xxh3_64(b"".join(stream.digest() for stream in self._streams)).hexdigest()
