"""The commands that make databases."""

import os
from pathlib import Path
from typing import Any

import click

import caffedb
from caffedb._util.wording import command, counted
from caffedb.cli import _parameters
from caffedb.cli._console import progress_bar, say
from caffedb.cli._parameters import PATH, build_options

_split = click.option(
    "--split", type=click.Choice(["train", "test"]), help="Which set to take. The default is train."
)


class _Kinds(click.Group):
    """Says what is missing from `caffedb build photos db`."""

    command_class = _parameters.Command

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and os.path.exists(cmd_name) and not ctx.resilient_parsing:
            ctx.fail(
                f"first say what kind of data it is ({', '.join(self.commands)}), "
                f"as in `caffedb build images {command(cmd_name)} DB`"
            )
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Kinds)
def build() -> None:
    """Build a database, which appears whole or not at all.

    \b
    Example:
      caffedb build mnist downloads train_lmdb
    """


@build.command()
@click.argument("src", type=PATH)
@click.argument("db", type=PATH)
@_split
@click.option(
    "--labels",
    type=PATH,
    metavar="FILE",
    help="The file of labels, if it is not beside the images.",
)
@click.option(
    "--transpose/--no-transpose",
    default=None,
    help="Swap rows and columns. By default only files named emnist* are, which sets them upright.",
)
@build_options
def mnist(src: Path, db: Path, **options: Any) -> None:
    """Build from MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    SRC is the folder or the archive as you downloaded it, or the IDX or CSV file of the images.
    Files may be gzipped. DB is the new database.

    \b
    Example:
      caffedb build mnist downloads train_lmdb --mean-out mean.binaryproto
      caffedb build mnist downloads test_lmdb --split test
    """
    source = caffedb.sources.mnist(src, **take(options, "split labels transpose"))
    build_and_report(source, db, options)


@build.command()
@click.argument("src", type=PATH)
@click.argument("db", type=PATH)
@_split
@click.option("--coarse", is_flag=True, help="Label CIFAR-100 by its 20 superclasses.")
@build_options
def cifar(src: Path, db: Path, split: str | None, coarse: bool, **options: Any) -> None:
    """Build from CIFAR-10 or CIFAR-100.

    SRC is the folder, one batch file or an archive, of the binary or the python version. DB is the
    new database, whose records are RGB.

    \b
    Example:
      caffedb build cifar cifar-10-binary.tar.gz train_lmdb
    """
    build_and_report(caffedb.sources.cifar(src, split=split, coarse=coarse), db, options)


@build.command()
@click.argument("file", type=PATH)
@click.argument("db", type=PATH)
@click.option(
    "--labels",
    type=PATH,
    metavar="FILE",
    help="A .npy, .npz or HDF5 file of labels, if they are not with the images.",
)
@click.option("--no-labels", is_flag=True, help="Take the images alone, and give each the label 0.")
@click.option("--images-key", metavar="K", help="The name of the images in a .npz or HDF5 file.")
@click.option("--labels-key", metavar="K", help="The name of the labels in a .npz or HDF5 file.")
@click.option(
    "--layout",
    type=click.Choice(["chw", "hwc"]),
    help="Where the channels are, if the shape does not show it.",
)
@click.option(
    "--shape",
    metavar="CxHxW",
    help="What each flat row is, such as 128x1x1 for features or 1x28x28 for flattened images.",
)
@click.option(
    "--binary-masks/--no-binary-masks",
    default=True,
    help="Store masks that hold only 0 and 255 as 0 and 1, which is the default.",
)
@_parameters.channel_order
@_parameters.labels_out
@_parameters.target_kind
@build_options
def arrays(file: Path, db: Path, **options: Any) -> None:
    """Build from NumPy arrays or HDF5.

    FILE is a .npy, .npz or HDF5 file of NHW, NCHW or NHWC images, or of flat rows with --shape. In
    HDF5, the default is Caffe's `data` and `label`. DB is the new database. uint8 is stored as
    bytes, and any other numbers as float32.

    \b
    Example:
      caffedb build arrays mnist.npz train_lmdb --images-key x_train
      caffedb build arrays features.h5 features_lmdb --shape 128x1x1
    """
    names = "labels no_labels images_key labels_key layout shape binary_masks channel_order"
    source = caffedb.sources.arrays(file, **take(options, f"{names} target_kind"))
    build_and_report(source, db, options)


def take(options: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names.split()}


def build_and_report(source: Any, db: Path, options: dict[str, Any], skips: str = "file") -> None:
    with progress_bar() as progress:
        report = caffedb.build(source, db, progress=progress, **options)
    say_built(report, db, options.get("labels_out"), options["mean_out"], options["append"], skips)


def say_built(
    report: "caffedb.Report",
    db: Path,
    labels_out: Path | None = None,
    mean_out: Path | None = None,
    is_appended: bool = False,
    skips: str = "file",
) -> None:
    if report.was_finished:
        mean = f", whose mean is in {mean_out}" if mean_out else ""
        say(f"Nothing was left to do for {db}, which has {counted(report.count, 'record')}{mean}")
        return
    summary = f"Wrote {counted(report.count, 'record')} to {db}"
    if is_appended:
        summary = f"Appended to {db}, and wrote all {counted(report.count, 'record')}"
    if labels_out:
        summary += f", their labels to {labels_out}"
    if mean_out:
        summary += f", their mean to {mean_out}"
    if report.skipped:
        summary += f"; skipped {counted(len(report.skipped), skips)}"
    say(summary)
