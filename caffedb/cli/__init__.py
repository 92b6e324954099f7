"""Run the command line. Each command imports what it needs only when it runs."""

import gc
import os
from collections.abc import Sequence
from typing import NoReturn

import click

from caffedb import __version__
from caffedb.cli import _build, _caffe, _tools
from caffedb.cli._console import run_reporting


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        _build.build,
        _build.copy,
        _tools.split,
        _tools.duplicates,
        _caffe.caffe,
        _tools.mean,
        _tools.info,
        _tools.ls,
        _tools.show,
        _tools.browse,
        _tools.verify,
        _tools.export,
        _tools.download,
    ],
)
@click.version_option(__version__, prog_name="caffedb")
def caffedb() -> None:
    """Build, inspect and convert Caffe's databases.

    \b
    Example:
      caffedb build mnist downloads train_lmdb --mean-out mean.binaryproto
      caffedb show train_lmdb
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Nothing here multiplies matrices, and starting BLAS's threads delays every command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator reserves 1 GiB, which under `ulimit -v` leaves no room for OpenCV.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if arguments is None:
        gc.set_threshold(10_000)  # Imports make many objects, and no garbage to search for.
    status = run_reporting(caffedb, arguments)
    if arguments is None:
        gc.freeze()  # The process is ending, and a last search for garbage would only delay that.
    raise SystemExit(status)
