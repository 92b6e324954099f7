"""The commands that make databases."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import caffedb
from caffedb._messages import counted
from caffedb.cli._console import progress_bar, say
from caffedb.cli._parameters import PATH, build_options

if TYPE_CHECKING:
    from caffedb.sources._source import Source

_split = click.option(
    "--split", type=click.Choice(["train", "test"]), help="Which set to take [train]."
)


@click.group()
def build() -> None:
    """Make a database.

    \b
    Example:
      caffedb build mnist downloads train_lmdb
    """


@build.command()
@click.argument("src", type=PATH)
@click.argument("db", type=PATH)
@_split
@click.option("--labels", type=PATH, metavar="FILE", help="The labels, if not beside the images.")
@click.option("--transpose", is_flag=True, help="Swap rows and columns, as EMNIST needs.")
@build_options
def mnist(
    src: Path, db: Path, split: str | None, labels: Path | None, transpose: bool, **options: Any
) -> None:
    """From MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    SRC is the folder as downloaded, or the images file; gzipped or not.

    \b
    Example:
      caffedb build mnist downloads train_lmdb --mean-out mean.binaryproto
      caffedb build mnist downloads test_lmdb --split test
    """
    source = caffedb.sources.mnist(src, split=split, labels=labels, transpose=transpose)
    build_and_report(source, db, options)


@build.command()
@click.argument("src", type=PATH)
@click.argument("db", type=PATH)
@_split
@click.option("--coarse", is_flag=True, help="Label CIFAR-100 by its 20 superclasses.")
@build_options
def cifar(src: Path, db: Path, split: str | None, coarse: bool, **options: Any) -> None:
    """From CIFAR-10 or CIFAR-100.

    SRC is the folder, one batch file or the .tar.gz, of the binary or the python version.

    \b
    Example:
      caffedb build cifar cifar-10-binary.tar.gz train_lmdb
    """
    build_and_report(caffedb.sources.cifar(src, split=split, coarse=coarse), db, options)


def build_and_report(source: "Source", db: Path, options: dict[str, Any]) -> None:
    with progress_bar() as progress:
        report = caffedb.build(source, db, progress=progress, **options)
    summary = f"Wrote {counted(report.count, 'record')} to {db}"
    if options.get("mean_out"):
        summary += f", their mean to {options['mean_out']}"
    say(summary)
