"""The builder is the one pipeline from any source to a database."""

from dataclasses import replace

from caffedb._options import with_options
from caffedb._options.building import BuildOptions
from caffedb._util.files import StrPath
from caffedb.builder._append import append_to
from caffedb.builder._job import plan_job
from caffedb.builder._run import Report, run
from caffedb.sources._base import Source

__all__ = ["Report", "build"]


@with_options(BuildOptions)
def build(source: Source, path: StrPath, options: BuildOptions) -> Report:
    """Build a database from a source. The outputs appear whole or not at all.

    source: what one of the functions in `caffedb.sources` returns.
    path: the folder of the new database.

    An append costs a copy of the old database, which stays until the new one is complete. The new
    records must have the same kind of target, and are renumbered where their class names are in
    another order.
    """
    if not isinstance(source, Source):
        raise TypeError(f"build takes one of caffedb.sources, not {type(source).__name__}")
    if options.shuffle is None:
        options = replace(options, shuffle=source.is_sorted_by_class)
    if options.append:
        return append_to(source.for_append(), path, options)
    return run([plan_job(source, path, options, offers_resume=True)], options.progress)[0]
