"""Sum records for their mean, on threads or on Ray."""

import pickle
from collections.abc import Callable, Generator
from contextlib import closing
from copy import deepcopy
from functools import partial

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, as_indices
from caffedb._format.gather import match
from caffedb._format.spans import Spans
from caffedb._format.sums import Sums
from caffedb._image.move import kernels
from caffedb._loading.fetch import Fetched, fetch, fetch_each, read_one
from caffedb._loading.memory import keep_freed_memory
from caffedb._loading.render import read_images
from caffedb._util.checks import Progress
from caffedb._util.cluster import cluster_map, connected
from caffedb._util.threads import even_ranges, ordered_map, usable_cores
from caffedb._util.wording import located
from caffedb.datum import datum_to_array, kind_of, parse_datum
from caffedb.errors import DataError

NewSums = Callable[[], Sums]

_TASK_BYTES = 4 << 20
_TASKS_FOR_EACH_CORE = 4
_MOST_THREADS = 8  # Memory bandwidth, not arithmetic, is the limit beyond this.
_SMALL_BYTES = 64 << 10  # Smaller images are summed in blocks, to save calls of NumPy.
_HUGE_BYTES = 4 << 20  # Larger images share one total, since one for each task would not fit.
_HUGE_AT_ONCE = 32
_BYTES_THAT_REPAY_NUMBA = 4 << 30
_BYTES_IN_FLIGHT = 160 << 20
_TASK_MEMORY_IN_IMAGES = 12  # Totals of eight and two bytes for each, and two decoded images.


def sum_records(
    data: Dataset,
    *,
    image: bool,
    moments: bool = False,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Sums:
    if not data:
        raise DataError(f"{data.name}: the database has no records, so it has no mean")
    keep_freed_memory()
    data = data.fully_checked()
    new_sums = partial(Sums, image=image, moments=moments)
    steps = _sum_here(new_sums, data) if ray is None else _sum_on_ray(new_sums, data, ray)
    with closing(steps):
        for total in steps:
            if progress:
                progress(total.count, len(data))
    return total


def _running_totals(pieces: Generator[Sums, None, None]) -> Generator[Sums, None, None]:
    with closing(pieces):
        total = deepcopy(next(pieces))  # What arrives from Ray is read-only.
        yield total
        for sums in pieces:
            total.merge(sums)
            yield total


def _sum_here(new_sums: NewSums, data: Dataset) -> Generator[Sums, None, None]:
    """Yield the sums so far. Tasks do not depend on the machine, or else rounding would."""
    image_bytes = data.records.image_bytes or read_one(data, 0)[0].nbytes
    if image_bytes > _HUGE_BYTES:
        decoders = _threads(image_bytes) if data.records.is_encoded else 0
        total, positions = new_sums(), as_indices(range(len(data)))
        return (_add(total, part, decoders) for part in fetch_each(data, positions, _HUGE_AT_ONCE))
    # Bytes need no wider copy, so fewer and larger tasks fit in the same memory.
    are_bytes = all(kind and not kind.is_float for kind in data.records.kinds)
    size = 4 * _TASK_BYTES if are_bytes else _TASK_BYTES
    threads = _threads(max(size, _TASK_MEMORY_IN_IMAGES * image_bytes))
    if _repays_numba(data):  # The kernel reads the records where they lie, however many.
        size *= 16
    # Records are found here: left to the threads, each would walk the same pages.
    chunks = (fetch(data, positions) for positions in data.records.chunks(size))
    sums = ordered_map(lambda chunk: _add(new_sums(), chunk), chunks, threads, threads + 1)
    return _running_totals(sums)


def _threads(task_memory: int) -> int:
    """Return how many tasks fit in memory, beside a result that waits and one that is in use."""
    return max(1, min(usable_cores(), _MOST_THREADS, _BYTES_IN_FLIGHT // task_memory - 2))


def _add(sums: Sums, records: Fetched, decoders: int = 0) -> Sums:
    data, name = records.data, partial(records.place, -sums.count)
    if data.records.image_bytes and data.records.image_bytes < _SMALL_BYTES:
        images = read_images(records)
        if isinstance(images, list):
            sums.add_each(images, name)
        else:
            sums.add_block(images, name)
        return sums
    records.check(rows := range(len(records)))
    if _repays_numba(data) and (run := records.raw_run(rows)):
        total, squares = kernels().add_up(run)
        sums.add_totals(len(rows), total, squares, name)
    else:
        with closing(ordered_map(partial(_image, records), rows, decoders, decoders)) as decoded:
            sums.add_each(decoded, name)
    records.check(rows)
    return sums


def _repays_numba(data: Dataset) -> bool:
    size = data.records.image_bytes or 0
    return _SMALL_BYTES <= size <= _HUGE_BYTES and len(data) * size >= _BYTES_THAT_REPAY_NUMBA


def _image(records: Fetched, row: int) -> Array:
    [(_, image)] = records.images(range(row, row + 1))
    return image


def _sum_on_ray(new_sums: NewSums, data: Dataset, address: str) -> Generator[Sums, None, None]:
    with connected(address) as ray:
        tasks = _TASKS_FOR_EACH_CORE * int(ray.cluster_resources().get("CPU", 1))
        ranges = even_ranges(len(data), min(max(tasks, 1), len(data)))
        reopen = partial(pickle.loads, pickle.dumps(data))
        yield from _running_totals(cluster_map(ray, partial(_sum_range, new_sums), reopen, ranges))


def _sum_range(new_sums: NewSums, data: Dataset, span: range) -> Sums:
    sums, step = new_sums(), data.records.records_in(_TASK_BYTES)
    for records in fetch_each(data, as_indices(span), step):
        _add(sums, records)
    return sums


def sum_values(values: list[bytes], name: Callable[[int], str]) -> Sums:
    """Sum serialised records, which gives a build exactly the mean that `compute_mean` would."""

    def decode(row: int) -> Array:
        with located(name(row)):
            return datum_to_array(parse_datum(values[row]))

    sums = Sums(image=True)
    kind = kind_of(parse_datum(values[0])) if values else None
    if kind and (matched := match(kind, Spans.of(values))):
        images, is_right = matched.images()
        if is_right.all():
            sums.add_block(images, name)
            return sums
    sums.add_each(map(decode, range(len(values))), name)
    return sums
