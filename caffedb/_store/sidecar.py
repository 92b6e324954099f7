"""caffedb.json: what a database's records cannot say of themselves, and their checksums."""

import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from caffedb._store.directory import MAX_SHARDS, SIDECAR_NAME
from caffedb._util.files import reading
from caffedb._util.options import CHANNEL_ORDERS
from caffedb._util.staging import replace_durably
from caffedb.errors import DataError

FORMAT_VERSION = 1
BLOCK_RECORDS = 1024
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Sidecar:
    count: int = 0
    class_names: tuple[str, ...] | None = None
    channel_order: str | None = None
    checksums: tuple[str, ...] = ()
    build: str | None = None
    """Names the job that made it. `Writer` has none."""
    shard: tuple[int, ...] | None = None
    """Its number, and how many there are."""
    siblings: str | None = None
    """A digest of the checksums of all its database's shards."""


def write_sidecar(directory: Path, sidecar: Sidecar) -> None:
    path = directory / SIDECAR_NAME
    optional = {"build": sidecar.build, "shard": sidecar.shard, "siblings": sidecar.siblings}
    fields = {
        "format_version": FORMAT_VERSION,
        "count": sidecar.count,
        "class_names": sidecar.class_names,
        "channel_order": sidecar.channel_order,
        "checksums": sidecar.checksums,
        **{name: value for name, value in optional.items() if value},
    }
    # A fixed name, so that a resumed build does not publish the draft that a kill left.
    replace_durably(path, json.dumps(fields, indent=1) + "\n", draft=path.with_suffix(".draft"))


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
    build, siblings = (str(fields.get(name, "")) or None for name in ("build", "siblings"))
    shard = _tuple_of(int, fields, "shard") if "shard" in fields else None
    if shard is not None and not (len(shard) == 2 and 0 <= shard[0] < shard[1] <= MAX_SHARDS):
        raise ValueError("shard must be its number and the number of shards")
    names = _tuple_of(str, fields, "class_names")
    return Sidecar(count, names, fields["channel_order"], checksums, build, shard, siblings)


def _tuple_of(kind: type, fields: dict[str, Any], name: str) -> tuple[Any, ...] | None:
    items = fields[name]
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
