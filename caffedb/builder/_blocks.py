"""A job's records, block by block, with their keys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from caffedb._store.keys import MAX_KEY_BYTES, numbered_keys
from caffedb.builder._job import Job
from caffedb.sources._source import Block

if TYPE_CHECKING:
    from caffedb._arrays import Indices
    from caffedb._sums import Sums


@dataclass(frozen=True)
class KeyedBlock:
    numbers: range
    """Its place in the job's order, skipped records included."""
    keys: list[bytes]
    block: Block
    sums: "Sums | None"


def make_block(job: Job, order: "range | Indices", numbers: range) -> KeyedBlock:
    """Safe on any thread: the result depends on the arguments alone."""
    chosen = order[numbers.start : numbers.stop]
    positions = chosen if isinstance(chosen, range) else chosen.tolist()
    block = job.source.records(positions)

    kept: range | list[int] = numbers
    if block.skipped:  # As in Caffe, a skipped record leaves a gap in the numbers.
        kept = [n for n, at in zip(numbers, positions, strict=True) if at not in block.skipped]
    if block.keys is not None and not job.shuffle:
        keys = block.keys
    else:
        keys = numbered_keys(kept, job.key_digits)
        if block.names is not None:
            keys = list(map(_named_key, keys, block.names))

    sums = None
    if job.mean_out and len(block.shapes) <= 1:  # Mixed shapes get a better error in their turn.
        from caffedb.builder._mean import sum_values

        sums = sum_values(block.values, lambda row: job.source.place(int(order[kept[row]])))
    return KeyedBlock(numbers, keys, block, sums)


def _named_key(number: bytes, name: bytes) -> bytes:
    room = MAX_KEY_BYTES - len(number) - 1
    if len(name) > room:
        # The end of a path tells the most. The cut must not fall inside a UTF-8 character.
        name = name[-room:].lstrip(bytes(range(0x80, 0xC0)))
    return b"%b_%b" % (number, name) if name else number
