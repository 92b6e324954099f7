"""The one pipeline from any source to a database."""

from pathlib import Path

from caffedb._util.files import StrPath
from caffedb._util.options import Progress
from caffedb.builder._append import append_to
from caffedb.builder._job import Job
from caffedb.builder._run import Report, run
from caffedb.sources._base import Source

__all__ = ["Report", "build"]


def build(
    source: Source,
    path: StrPath,
    *,
    shuffle: bool | None = None,
    seed: int = 0,
    limit: int | None = None,
    mean_out: StrPath | None = None,
    labels_out: StrPath | None = None,
    labelmap_out: StrPath | None = None,
    overwrite: bool = False,
    append: bool = False,
    resume: bool = False,
    workers: int | None = None,
    backend: str = "lmdb",
    shards: int | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Build a database from a source. The outputs appear whole or not at all.

    source: what one of the functions in `caffedb.sources` returns.
    path: the folder of the new database.
    shuffle: store the records in a random order, which depends only on `seed` and on the length of
        the source. By default only class folders are shuffled, as they are sorted by class.
    seed: the seed of the shuffle.
    limit: take only the first `limit` records, after any shuffle.
    mean_out: also write the mean image to this file, in the same pass. It is a BlobProto, or a
        NumPy array if the name ends in .npy.
    labels_out: store the labels in a second database at this path, under the same keys. Floats,
        vectors and masks need this, because a Datum holds only one integer label.
    labelmap_out: for a source with boxes, also write the label map that SSD's nets need.
    overwrite: replace outputs that already exist, once the new ones are complete.
    append: add the records to the database at `path`, and to that at `labels_out`. The old records
        keep their keys and bytes, and `shuffle` and `limit` apply to the new ones. This costs a
        copy of the old database, which stays until the new one is complete. The new records must
        have the same kind of target, and are renumbered where the names are in another order.
    resume: continue from the work that a stopped build kept, if there is any. The result is the
        same as that of an unbroken build. If the source or the options have changed, it raises
        `DataError`.
    workers: the number of threads that prepare records. By default, image files are decoded on all
        cores. The records are the same for any number.
    backend: "lmdb", or "leveldb", which needs the leveldb extra.
    shards: write this many plain databases under `path`. A `Reader` opens them as one.
    ray: the address of a Ray cluster, such as "auto". A task there writes each shard, so this needs
        `shards`. The records are the same as without it.
    progress: a function that is called with the number of records that are done, and the total.
    """
    if not isinstance(source, Source):
        raise TypeError(f"build takes one of caffedb.sources, not {type(source).__name__}")
    job = Job(
        source.for_append() if append else source,
        Path(path),
        shuffle=source.is_sorted_by_class if shuffle is None else shuffle,
        seed=seed,
        limit=limit,
        mean_out=None if mean_out is None else Path(mean_out),
        labels_out=None if labels_out is None else Path(labels_out),
        labelmap_out=None if labelmap_out is None else Path(labelmap_out),
        overwrite=overwrite,
        resume=resume,
        offers_resume=True,
        workers=workers,
        backend=backend,
        shards=None if append else shards,
        ray=None if append else ray,
    )
    return append_to(job, shards, ray, progress) if append else run([job], progress)[0]
