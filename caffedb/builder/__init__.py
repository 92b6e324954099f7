"""The one pipeline from any source to a database."""

from pathlib import Path

from caffedb._util.files import StrPath
from caffedb._util.options import Progress
from caffedb.blob import load_mean
from caffedb.builder._append import appending, count_if_appended
from caffedb.builder._job import Job
from caffedb.builder._pipeline import Report, run
from caffedb.sources._base import Source

__all__ = ["Report", "build"]


def build(
    source: Source,
    path: StrPath,
    *,
    shuffle: bool = False,
    seed: int = 0,
    limit: int | None = None,
    mean_out: StrPath | None = None,
    labels_out: StrPath | None = None,
    overwrite: bool = False,
    append: bool = False,
    resume: bool = False,
    workers: int | None = None,
    backend: str = "lmdb",
    shards: int | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Make a database at `path` from one of `caffedb.sources`.

    The outputs appear whole or not at all. `limit` applies after `shuffle`, whose order depends
    on `seed` and the source's length alone. `mean_out` is computed in the same pass. `labels_out`
    gets an image source's labels as float records under the same keys. The records are the same
    for any number of `workers`; by default, images are decoded on all cores.

    `append` adds the records to the database at `path`, and to that at `labels_out`. The old ones
    keep their keys and bytes, and `shuffle` and `limit` apply to the new ones. It costs a copy of
    the old database, which stays until the new one is whole.

    `resume` goes on from the work that a stopped build kept, if there is any, and gives what an
    unbroken build would. It raises `DataError` if the source or the options have changed.

    `shards` writes that many plain databases under `path`. With `ray`, the address of a cluster,
    each is written by a task there, and the records are the same.
    """
    job = Job(
        source,
        Path(path),
        shuffle=shuffle,
        seed=seed,
        limit=limit,
        mean_out=None if mean_out is None else Path(mean_out),
        labels_out=None if labels_out is None else Path(labels_out),
        overwrite=overwrite,
        resume=resume,
        offers_resume=True,
        workers=workers,
        backend=backend,
        shards=None if append else shards,
        ray=None if append else ray,
    )
    if append:
        if resume and (count := count_if_appended(job)):
            return Report(count, (), None if mean_out is None else load_mean(mean_out))
        job = appending(job, shards, ray)
    return run([job], progress)[0]
