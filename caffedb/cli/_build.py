"""The commands that make databases."""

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
    "--split", type=click.Choice(["train", "test"]), help="Which set to take [train]."
)
_labels_out = click.option(
    "--labels-out",
    type=PATH,
    metavar="DB",
    help="Store vector or mask labels in a second database.",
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


@build.command()
@click.argument("root", type=PATH)
@click.argument("db", type=PATH)
@click.option("--list", "list_file", type=PATH, metavar="FILE", help="Lines of a path and labels.")
@click.option("--list-encoding", metavar="NAME", help="The list's encoding, if not Unicode.")
@click.option("--path-column", metavar="C", help="The list's paths: a heading, or a number from 1.")
@click.option("--label-column", metavar="C", multiple=True, help="Its labels; may be repeated.")
@click.option(
    "--classes", type=PATH, metavar="FILE", help="Class names in the labels' order, or a database."
)
@click.option("--no-labels", is_flag=True, help="Take every image, with label 0.")
@click.option("--masks", type=PATH, metavar="DIR", help="A folder or archive of masks.")
@click.option("--binary-masks", is_flag=True, help="Store masks of 0 and 255 as 0 and 1.")
@_labels_out
@click.option("--height", type=POSITIVE, metavar="H", help="Resize to this height.")
@click.option("--width", type=POSITIVE, metavar="W", help="Resize to this width.")
@click.option(
    "--resize-mode",
    type=click.Choice(["squash", "crop", "pad"]),
    default="squash",
    help="What to do about the aspect ratio [squash].",
)
@click.option(
    "--short-side", type=POSITIVE, metavar="N", help="Shrink to this short side; keep the aspect."
)
@click.option("--gray", is_flag=True, help="Store one channel.")
@click.option("--channel-order", type=click.Choice(["rgb", "bgr"]), help="Of raw records [bgr].")
@click.option("--float", is_flag=True, help="Store float32, keeping 16-bit values.")
@click.option(
    "--encode", type=click.Choice(["keep", "jpg", "png"]), help="Store files, not pixels."
)
@click.option("--quality", type=click.IntRange(1, 100), metavar="N", help="JPEG quality [95].")
@click.option(
    "--max-pixels",
    type=POSITIVE,
    default=MAX_PIXELS,
    metavar="N",
    help=f"Refuse larger images [{MAX_PIXELS}].",
)
@click.option("--skip-bad", is_flag=True, help="Go on past missing and damaged files.")
@build_options
def images(root: Path, db: Path, list_file: Path | None, **options: Any) -> None:
    """From your own image files.

    ROOT is a folder, a .zip or a .tar. It has a subfolder for each class, or is where the paths
    of --list start. It may also be a WebDataset: one tar, or a folder of shards.

    \b
    Example:
      caffedb build images photos train_lmdb --height 256 --width 256 --shuffle
      caffedb build images photos.zip train_lmdb --short-side 256 --encode jpg
      caffedb build images photos val_lmdb --list val.txt --classes classes.txt --encode keep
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
@click.option("--labels", type=PATH, metavar="FILE", help="The labels, as .npy or .npz.")
@click.option("--images-key", metavar="K", help="The images' name in a .npz.")
@click.option("--labels-key", metavar="K", help="The labels' name in a .npz.")
@click.option("--layout", type=click.Choice(["chw", "hwc"]), help="Where the channels are.")
@_parameters.channel_order
@_labels_out
@build_options
def arrays(file: Path, db: Path, **options: Any) -> None:
    """From NumPy arrays in a .npy or .npz file.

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
    "--relabel", type=PATH, metavar="LIST", help="Lines of a key or file name, and its new label."
)
@build_options
def copy(databases: tuple[Path, ...], out: Path, relabel: Path | None, **options: Any) -> None:
    """Merge, shuffle, select or relabel records, or change their backend.

    Records are not decoded. Keys are numbered afresh only to shuffle or merge.

    \b
    Example:
      caffedb copy day1_lmdb day2_lmdb all_lmdb --shuffle
      caffedb copy all_lmdb clean_lmdb --without blurry.txt --relabel fixes.txt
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
@click.option("--val-fraction", type=float, default=0.1, metavar="F", help="VAL's share [0.1].")
@_parameters.seed
@_parameters.overwrite
def split(db: Path, train: Path, val: Path, **options: Any) -> None:
    """Divide a database in two, keeping each label's share.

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
