"""The commands that make databases."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

import caffedb
from caffedb._util.options import MAX_PIXELS
from caffedb._util.wording import counted
from caffedb.cli import _parameters
from caffedb.cli._console import progress_bar, say
from caffedb.cli._parameters import PATH, POSITIVE, build_options

_split = click.option(
    "--split", type=click.Choice(["train", "test"]), help="Which set to take. The default is train."
)
_labels_out = click.option(
    "--labels-out",
    type=PATH,
    metavar="DB",
    help="Store the labels in this second database. Floats, vectors and masks need it.",
)


class _Kinds(click.Group):
    """Says what is missing from `caffedb build photos db`."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and os.path.exists(cmd_name) and not ctx.resilient_parsing:
            ctx.fail(
                f"first say what kind of data it is ({', '.join(self.commands)}), "
                f"as in `caffedb build images {shlex.quote(cmd_name)} DB`"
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
@click.option("--transpose", is_flag=True, help="Swap rows and columns, as EMNIST needs.")
@build_options
def mnist(
    src: Path, db: Path, split: str | None, labels: Path | None, transpose: bool, **options: Any
) -> None:
    """Build from MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    SRC is the folder or the zip as you downloaded it, or the IDX or CSV file of the images. Files
    may be gzipped. DB is the new database.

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
    """Build from CIFAR-10 or CIFAR-100.

    SRC is the folder, one batch file or the .tar.gz, of the binary or the python version. DB is the
    new database, whose records are RGB.

    \b
    Example:
      caffedb build cifar cifar-10-binary.tar.gz train_lmdb
    """
    build_and_report(caffedb.sources.cifar(src, split=split, coarse=coarse), db, options)


@build.command()
@click.argument("root", type=PATH)
@click.argument("db", type=PATH)
@click.option(
    "--list",
    "list_file",
    type=PATH,
    metavar="FILE",
    help="A text or CSV file with an image's path and its labels on each line.",
)
@click.option("--list-encoding", metavar="NAME", help="The list's encoding, if it is not Unicode.")
@click.option(
    "--path-column",
    metavar="C",
    help="The list's or Parquet file's column of images, by heading or by number from 1.",
)
@click.option(
    "--label-column",
    metavar="C",
    multiple=True,
    help="The column of labels, named in the same way. Repeat it for several.",
)
@click.option(
    "--classes",
    type=PATH,
    metavar="FILE",
    help="A file of class names in the order of their labels, or a database that has them.",
)
@click.option(
    "--no-labels", is_flag=True, help="Take every image at any depth, and give it the label 0."
)
@click.option(
    "--masks",
    type=PATH,
    metavar="DIR",
    help="A folder or archive with a mask for each image. They go to --labels-out.",
)
@click.option("--binary-masks", is_flag=True, help="Store masks of 0 and 255 as 0 and 1.")
@_labels_out
@click.option(
    "--height", type=POSITIVE, metavar="H", help="Resize to this height. It needs --width."
)
@click.option(
    "--width", type=POSITIVE, metavar="W", help="Resize to this width. It needs --height."
)
@click.option(
    "--resize-mode",
    type=click.Choice(["squash", "crop", "pad"]),
    default="squash",
    help="Stretch each image, take its centre, or centre it on black. The default is squash.",
)
@click.option(
    "--short-side",
    type=POSITIVE,
    metavar="N",
    help="Shrink larger images to this short side, and keep their aspect ratio.",
)
@click.option("--gray", is_flag=True, help="Store one channel.")
@click.option(
    "--channel-order",
    type=click.Choice(["rgb", "bgr"]),
    help="The order in which pixels are stored. The default is bgr.",
)
@click.option("--float", is_flag=True, help="Store float32, which keeps 16-bit values.")
@click.option(
    "--encode",
    type=click.Choice(["keep", "jpg", "png"]),
    help="Store image files instead of pixels. With keep, a file stays as it is if it can.",
)
@click.option(
    "--quality",
    type=click.IntRange(1, 100),
    metavar="N",
    help="The quality of the JPEGs that are encoded. The default is 95.",
)
@click.option(
    "--max-pixels",
    type=POSITIVE,
    default=MAX_PIXELS,
    metavar="N",
    help=f"Refuse an image with more pixels. The default is {MAX_PIXELS}.",
)
@click.option(
    "--skip-bad", is_flag=True, help="Leave out missing and damaged files, and name each."
)
@build_options
def images(root: Path, db: Path, list_file: Path | None, **options: Any) -> None:
    """Build from your own image files.

    ROOT is a folder, a zip or tar archive, a WebDataset, Parquet files, or an LMDB of image files.
    DB is the new database.

    With --list, the list names the images under ROOT and gives their labels. Without it, each
    subfolder is a class, unless ROOT has labels of its own, as a Parquet file does.

    \b
    Example:
      caffedb build images photos train_lmdb --height 256 --width 256 --shuffle
      caffedb build images photos.zip train_lmdb --short-side 256 --encode jpg
      caffedb build images photos val_lmdb --list val.txt --classes classes.txt --encode keep
      caffedb build images train.parquet train_lmdb --label-column label --encode keep
      caffedb build images scans images_lmdb --masks outlines --labels-out masks_lmdb
    """
    own = _take(
        options,
        "classes height width resize_mode gray channel_order float encode quality max_pixels "
        "short_side skip_bad no_labels masks binary_masks list_encoding path_column label_column",
    )
    with progress_bar("B") as progress:
        source = caffedb.sources.images(root, list_file, progress=progress, **own)
    build_and_report(source, db, options)


@build.command()
@click.argument("file", type=PATH)
@click.argument("db", type=PATH)
@click.option(
    "--labels",
    type=PATH,
    metavar="FILE",
    help="A .npy or .npz file of labels, if they are not with the images.",
)
@click.option("--images-key", metavar="K", help="The name of the images in a .npz.")
@click.option("--labels-key", metavar="K", help="The name of the labels in a .npz.")
@click.option(
    "--layout",
    type=click.Choice(["chw", "hwc"]),
    help="Where the channels are, if the shape does not show it.",
)
@_parameters.channel_order
@_labels_out
@build_options
def arrays(file: Path, db: Path, **options: Any) -> None:
    """Build from NumPy arrays.

    FILE is a .npy or .npz file of NHW, NCHW or NHWC images. DB is the new database. uint8 is stored
    as bytes, and any other numbers as float32.

    \b
    Example:
      caffedb build arrays mnist.npz train_lmdb --images-key x_train
    """
    own = _take(options, "labels images_key labels_key layout channel_order")
    build_and_report(caffedb.sources.arrays(file, **own), db, options)


@click.command()
@click.argument("databases", metavar="DB...", type=PATH, nargs=-1, required=True)
@click.argument("out", type=PATH)
@_parameters.selection
@click.option(
    "--relabel",
    type=PATH,
    metavar="LIST",
    help="Change labels. Each line has a key or a file name, and its new label.",
)
@build_options
def copy(databases: tuple[Path, ...], out: Path, relabel: Path | None, **options: Any) -> None:
    """Copy, merge, shuffle, select or relabel records.

    The records of each DB go to the new database OUT, and are not decoded. They keep their keys,
    unless you shuffle, merge or append. Then they are numbered again.

    \b
    Example:
      caffedb copy day1_lmdb day2_lmdb all_lmdb --shuffle
      caffedb copy all_lmdb clean_lmdb --without blurry.txt --relabel fixes.txt
      caffedb copy old_leveldb new_lmdb
    """
    from caffedb._tools.select import new_labels, select
    from caffedb.reader import view_of

    db = caffedb.Reader(databases)
    labels = None if relabel is None else new_labels(view_of(db), relabel)
    chosen = select(view_of(db), **_take(options, "label only without"))
    if chosen is not None:
        db, labels = db[chosen], None if labels is None else labels[chosen]
    build_and_report(caffedb.sources.database(db, labels), out, options)


@click.command()
@click.argument("db", type=PATH)
@click.argument("train", type=PATH)
@click.argument("val", type=PATH)
@click.option(
    "--val-fraction",
    type=float,
    default=0.1,
    metavar="F",
    help="The share of the records that goes to VAL. The default is 0.1.",
)
@_parameters.seed
@_parameters.overwrite
def split(db: Path, train: Path, val: Path, **options: Any) -> None:
    """Divide a database into a training and a validation set.

    The records of DB go to two new databases, TRAIN and VAL. Each label is divided in the same
    proportion, and the records keep their keys and their order.

    \b
    Example:
      caffedb split all_lmdb train_lmdb val_lmdb --val-fraction 0.1
    """
    with progress_bar() as progress:
        reports = caffedb.split(db, train, val, progress=progress, **options)
    for report, path in zip(reports, (train, val), strict=True):
        say_built(report, path)


def _take(options: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names.split()}


def build_and_report(source: Any, db: Path, options: dict[str, Any]) -> None:
    with progress_bar() as progress:
        report = caffedb.build(source, db, progress=progress, **options)
    say_built(report, db, options.get("labels_out"), options["mean_out"], options["append"])


def say_built(
    report: "caffedb.Report",
    db: Path,
    labels_out: Path | None = None,
    mean_out: Path | None = None,
    is_appended: bool = False,
) -> None:
    summary = f"Wrote {counted(report.count, 'record')} to {db}"
    if is_appended:
        summary = f"Appended to {db}, and wrote all {counted(report.count, 'record')}"
    if labels_out:
        summary += f", their labels to {labels_out}"
    if mean_out:
        summary += f", their mean to {mean_out}"
    if report.skipped:
        summary += f"; skipped {counted(len(report.skipped), 'file')}"
    say(summary)
