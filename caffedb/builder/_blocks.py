"""A job's records, block by block, with their keys."""

from dataclasses import dataclass

from caffedb._store.keys import MAX_KEY_BYTES, numbered_keys
from caffedb.builder._job import Job
from caffedb.builder._tally import Tally


@dataclass(frozen=True)
class KeyedBlock:
    keys: list[bytes]
    columns: tuple[list[bytes], list[bytes]]
    """The values of the main database, and of the label database."""
    tally: Tally


def make_block(job: Job, numbers: range) -> KeyedBlock:
    """The records at these places in the job's order. Safe on any thread."""
    source, positions = job.source, job.positions(numbers)
    stamp = source.stamp(positions)  # First, so that a change during the reading shows later.
    block = source.records(positions)

    kept: range | list[int] = numbers
    if block.skipped:  # As in Caffe, a skipped record leaves a gap in the numbers.
        kept = [n for n, at in zip(numbers, positions, strict=True) if at not in block.skipped]
    if block.keys is not None and not job.shuffle:
        keys = block.keys
    else:
        keys = numbered_keys(kept, job.key_digits)
        if block.names is not None:
            keys = list(map(_named_key, keys, block.names))

    notes = {
        f"skip {at}": f"skipped {source.place(at)}: {why}" for at, (_, why) in block.skipped.items()
    }
    tally = Tally(
        done=len(numbers),
        count=len(keys),
        stamp=stamp,
        skipped=list(block.skipped.values()),
        notes=notes | dict(block.doubts),
        shapes=dict(block.shapes),
    )
    if job.mean_out and len(block.shapes) <= 1:  # Mixed shapes get a better error in their turn.
        from caffedb.builder._mean import sum_values

        tally.sums = sum_values(
            block.values, lambda row: source.place(positions[kept[row] - numbers[0]])
        )
    return KeyedBlock(keys, (block.values, block.label_values or []), tally)


def _named_key(number: bytes, name: bytes) -> bytes:
    room = MAX_KEY_BYTES - len(number) - 1
    if len(name) > room:
        # The end of a path tells the most. The cut must not fall inside a UTF-8 character.
        name = name[-room:].lstrip(bytes(range(0x80, 0xC0)))
    return b"%b_%b" % (number, name) if name else number
