"""Finding damage in LMDB's pages and against the checksums."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from caffedb._format.arrays import Indices
from caffedb._store.directory import SIDECAR_NAME
from caffedb._store.lmdb.structure import structure_faults
from caffedb._store.shard import Shard
from caffedb._store.sidecar import BLOCK_RECORDS, Checksums
from caffedb._store.view import View
from caffedb._util.wording import quoted
from caffedb.errors import DataError

_CHUNK_BYTES = 4 << 20
_MOST_ERRORS = 1000


@dataclass
class Findings:
    errors: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    not_finite: int = 0
    """How many errors are of a NaN or an infinity, which may well have been written so."""

    @property
    def damage(self) -> int:
        return len(self.errors) - self.not_finite

    def add_not_finite(self, place: str) -> None:
        if self.not_finite < _MOST_ERRORS:
            self.not_finite += 1
            self.errors.append(f"{place}: a value is NaN or infinite")


RecordCheck = Callable[[View, Indices, Findings], None]
"""Adds what is wrong with the records at these positions."""


def find_damage(view: View, check_records: RecordCheck) -> Findings:
    """Checks all of each database behind the view, whichever records the view shows."""
    findings = Findings()
    for shard in view.shards:
        if shard.sidecar_fault:
            findings.errors.append(shard.sidecar_fault)
        if shard.sidecar is None:
            findings.unchecked.append(
                f"{shard.path} has no checksums (a usable {SIDECAR_NAME}), so changed pixels, "
                "labels or keys cannot be found; `caffedb copy` adds them"
            )
        if shard.file.path in shard.files:  # Not so for LevelDB, which was checked on import.
            for fault in structure_faults(shard.file.path):
                findings.errors.append(f"{shard.file.path}: LMDB's structure: {fault}")
        try:
            _check_shard(view, shard, findings, check_records)
        except DataError as error:
            findings.errors.append(str(error))
            findings.unchecked.append(
                f"{shard.path}: the records after that fault were not checked"
            )
    findings.unchecked = list(dict.fromkeys(findings.unchecked))
    return findings


def stored_count(view: View) -> int:
    """How many records `find_damage` checks."""
    return sum(shard.file.count for shard in view.shards)


def troubles_for_caffe(view: View) -> list[str]:
    """Why Caffe cannot read files that are valid."""
    found = []
    for shard in view.shards:
        if not shard.file.count:
            found.append(f"{shard.path}: there are no records, so Caffe cannot read it")
        if shard.bookkeeping_warning:
            found.append(shard.bookkeeping_warning)
        if shard.file.is_lmdb_1:
            found.append(
                f"{shard.path} is in LMDB 1.0's format, which Caffe cannot open; "
                "`caffedb copy` writes the older one"
            )
    return found


def checksums_of(view: View) -> Checksums:
    checksums = Checksums()
    for positions in view.chunks(_CHUNK_BYTES):
        checksums.add(view.keys(positions), view.values(positions))
    return checksums


class BlockChecker:
    """Holds records against their checksums, and reads each block of them once."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._faults: dict[tuple[Path, int], str | None] = {}

    def faults(self, positions: Indices) -> Iterator[str]:
        for number, _, within in self._view.by_shard(positions):
            shard = self._view.shards[number]
            for block in set((within // BLOCK_RECORDS).tolist()):
                if (shard.path, block) not in self._faults:
                    self._faults[shard.path, block] = _fault_in(self._view, shard, block)
                yield from filter(None, [self._faults[shard.path, block]])


def _check_shard(view: View, shard: Shard, findings: Findings, check_records: RecordCheck) -> None:
    whole = range(shard.file.count)
    alone = replace(
        view, shards=(shard,), selection=whole, decode="native", flips_channels=False, targets=None
    )
    checksums = Checksums()
    for positions in alone.chunks(_CHUNK_BYTES):
        checksums.add(alone.keys(positions), alone.values(positions))
        check_records(alone, positions, findings)
        if findings.damage > _MOST_ERRORS:
            raise DataError(f"{shard.path}: stopped after {_MOST_ERRORS:,} faults")
    expected = shard.sidecar.checksums if shard.sidecar else ()
    for block, (stored, found) in enumerate(zip(expected, checksums.digests(), strict=False)):
        if stored != found:
            findings.errors.append(_mismatch(shard, block))


def _fault_in(view: View, shard: Shard, block: int) -> str | None:
    if shard.sidecar is None:
        return None
    found = checksums_of(replace(view, shards=(shard,), selection=_records_of(shard, block)))
    return None if found.digests()[0] == shard.sidecar.checksums[block] else _mismatch(shard, block)


def _records_of(shard: Shard, block: int) -> range:
    return range(shard.file.count)[block * BLOCK_RECORDS :][:BLOCK_RECORDS]


def _mismatch(shard: Shard, block: int) -> str:
    records = _records_of(shard, block)
    first, last = (quoted(shard.file.key(record)) for record in (records[0], records[-1]))
    return (
        f"{shard.path}: the checksum of keys {first} to {last} (records {records[0]} to "
        f"{records[-1]}) does not match, so one of them has changed since the build"
    )
