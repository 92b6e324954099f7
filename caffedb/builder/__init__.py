"""The one pipeline from any source to a database."""

from pathlib import Path

from caffedb._files import StrPath
from caffedb._options import Progress
from caffedb.builder._job import Job
from caffedb.builder._pipeline import Report, run
from caffedb.sources._source import Source

__all__ = ["Report", "build"]


def build(
    source: Source,
    path: StrPath,
    *,
    shuffle: bool = False,
    seed: int = 0,
    limit: int | None = None,
    mean_out: StrPath | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Make a database at `path` from one of `caffedb.sources`.

    The outputs appear whole or not at all. `limit` applies after `shuffle`, whose order depends
    on `seed` and the source's length alone. `mean_out` is computed in the same pass.
    """
    job = Job(
        source,
        Path(path),
        shuffle=shuffle,
        seed=seed,
        limit=limit,
        mean_out=None if mean_out is None else Path(mean_out),
        overwrite=overwrite,
    )
    return run([job], progress)[0]
