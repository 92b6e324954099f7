"""The commands that get data in and out."""

import shlex
from pathlib import Path
from typing import Any

import click

from caffedb._messages import counted
from caffedb.cli import _parameters
from caffedb.cli._console import progress_bar, say
from caffedb.cli._parameters import PATH


@click.command()
@click.argument("path", type=PATH)
@click.argument("out", type=PATH)
@_parameters.channel_order
@_parameters.overwrite
def export(path: Path, out: Path, **options: Any) -> None:
    """Write a database as image files or .npz, or a mean as .npy or .png.

    A folder must be new or empty. It gets the images and a list file that builds them again.

    \b
    Example:
      caffedb export train_lmdb train_images
      caffedb export mean.binaryproto mean.npy
    """
    from caffedb._tools import export as tool

    with progress_bar() as progress:
        done = tool.export(path, out, progress=progress, **options)
    say(f"Wrote {'the mean' if done.count is None else counted(done.count, 'record')} to {out}")
    if done.rebuild:
        arguments = shlex.join([str(out), "DB", *done.rebuild])
        say(f"To build them again: caffedb build images {arguments}")


@click.command()
@click.argument("name", type=click.Choice(["mnist", "fashion-mnist", "cifar10", "cifar100"]))
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--mirror",
    "mirrors",
    multiple=True,
    metavar="URL",
    help="Use this address alone; may be repeated.",
)
def download(name: str, folder: Path, mirrors: tuple[str, ...]) -> None:
    """Fetch a public dataset and check its published checksums.

    \b
    Example:
      caffedb download mnist downloads
    """
    from caffedb._tools import download as tool

    with progress_bar("B") as progress:
        files = list(tool.download(name, folder, mirrors=mirrors, progress=progress))
    for path, was_fetched in files:
        say(f"{'Downloaded' if was_fetched else 'Already have'} {path}")
