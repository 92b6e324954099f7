"""Define the commands that make databases."""

import os
from pathlib import Path
from typing import Any

import click

import caffedb
from caffedb._options.building import (
    ArraysOptions,
    BuildOptions,
    CifarOptions,
    CopyOptions,
    ImagesOptions,
    MnistOptions,
)
from caffedb._options.common import SelectOptions
from caffedb._util.wording import command, counted
from caffedb.cli._console import progress_bar, say
from caffedb.cli._parameters import PATH, Command, TitledOption, options_of, take

_NO_LABEL_DATABASE = ("labels_out", "labelmap_out")


class _BuildGroup(click.Group):
    """This group of commands says what is missing from `caffedb build photos db`."""

    command_class = Command

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and os.path.exists(cmd_name) and not ctx.resilient_parsing:
            ctx.fail(
                f"first say what kind of data it is ({', '.join(self.commands)}), "
                f"as in `caffedb build images {command(cmd_name)} DB`"
            )
        return super().get_command(ctx, cmd_name)


@click.group(cls=_BuildGroup)
def build() -> None:
    """Build a database, which appears whole or not at all.

    \b
    Example:
      caffedb build mnist downloads train_lmdb
    """


@build.command()
@click.argument("src", type=PATH)
@click.argument("db", type=PATH)
@options_of(MnistOptions, BuildOptions, without=_NO_LABEL_DATABASE)
def mnist(src: Path, db: Path, **options: Any) -> None:
    """Build from MNIST, Fashion-MNIST, KMNIST, QMNIST or EMNIST.

    SRC is the folder or the archive as you downloaded it, or the IDX or CSV file of the images.
    Files may be gzipped. DB is the new database.

    \b
    Example:
      caffedb build mnist downloads train_lmdb --mean-out mean.binaryproto
      caffedb build mnist downloads test_lmdb --split test
    """
    _build(caffedb.sources.mnist(src, **take(options, MnistOptions)), db, options)


@build.command()
@click.argument("src", type=PATH)
@click.argument("db", type=PATH)
@options_of(CifarOptions, BuildOptions, without=_NO_LABEL_DATABASE)
def cifar(src: Path, db: Path, **options: Any) -> None:
    """Build from CIFAR-10 or CIFAR-100.

    SRC is the folder, one batch file or an archive, of the binary or the python version. DB is the
    new database, whose records are RGB.

    \b
    Example:
      caffedb build cifar cifar-10-binary.tar.gz train_lmdb
    """
    _build(caffedb.sources.cifar(src, **take(options, CifarOptions)), db, options)


@build.command()
@click.argument("file", type=PATH)
@click.argument("db", type=PATH)
@options_of(ArraysOptions, BuildOptions, without=["labelmap_out"])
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
    _build(caffedb.sources.arrays(file, **take(options, ArraysOptions)), db, options)


@build.command()
@click.argument("root", type=PATH)
@click.argument("db", type=PATH)
@options_of(ImagesOptions, BuildOptions)
def images(root: Path, db: Path, **options: Any) -> None:
    """Build from your own image files.

    ROOT is a folder, a zip or tar archive, a WebDataset, Parquet files, or an LMDB of image files.
    DB is the new database.

    With --list, the list names the images under ROOT and gives their labels. Without it, each
    subfolder is a class, unless ROOT has labels of its own, as a Parquet file does.

    \b
    Example:
      caffedb build images photos train_lmdb --height 256 --width 256
      caffedb build images photos.zip train_lmdb --short-side 256 --encode jpg
      caffedb build images photos val_lmdb --list val.txt --classes classes.txt --encode keep
      caffedb build images train.parquet train_lmdb --label-column label --encode keep
      caffedb build images photos photos_lmdb --list tags.csv --tags ' ' --labels-out tags_lmdb
      caffedb build images scans images_lmdb --masks outlines --labels-out masks_lmdb
      caffedb build images rgb images_lmdb --targets depth --labels-out depth_lmdb --encode keep
      caffedb build images faces db --list xy.csv --target-kind keypoints --labels-out points_lmdb
      caffedb build images JPEGImages voc_lmdb --boxes Annotations --encode keep
    """
    with progress_bar("B") as progress:
        source = caffedb.sources.images(root, progress=progress, **take(options, ImagesOptions))
    _build(source, db, options)


@click.command(cls=Command)
@click.argument("databases", metavar="DB...", type=PATH, nargs=-1, required=True)
@click.argument("out", type=PATH)
@click.option(
    "--relabel",
    cls=TitledOption,
    title=CopyOptions.title,
    type=PATH,
    metavar="LIST",
    help="Change labels. Each line has a key or a file name, and its new label.",
)
@options_of(SelectOptions, CopyOptions, BuildOptions, without=["labelmap_out"])
def copy(databases: tuple[Path, ...], out: Path, relabel: Path | None, **options: Any) -> None:
    """Copy, merge, shuffle, select, relabel or resize records.

    The records of each DB go to the new database OUT. One that needs no change is not decoded.
    They keep their keys, unless you shuffle, merge or append. Then they are numbered again.

    --label and --relabel go by the old classes. Then --rename applies, and last --classes.

    \b
    Example:
      caffedb copy day1_lmdb day2_lmdb all_lmdb --shuffle
      caffedb copy all_lmdb clean_lmdb --without blurry.txt --relabel fixes.txt
      caffedb copy all_lmdb small_lmdb --height 64 --width 64 --encode jpg
      caffedb copy all_lmdb pets_lmdb --label cat --label dog --classes pets.txt
      caffedb copy scans small_scans --labels-out small_masks --short-side 256
    """
    from caffedb._tools.copy import source_for_copy

    if options["targets"] and not options["labels_out"]:
        raise click.UsageError("--targets needs --labels-out DB, where the targets go")
    options |= {"rename": _parse_renames(options["rename"]), "targets": options["targets"] or None}
    selection = SelectOptions(**take(options, SelectOptions))
    edits = selection.converted_to(CopyOptions, **take(options, CopyOptions))
    _build(source_for_copy(databases, relabel, selection, edits), out, options, skips="record")


def _parse_renames(texts: tuple[str, ...]) -> dict[str | int, str | int]:
    renames: dict[str | int, str | int] = {}
    for text in texts:
        old, _, new = map(str.strip, text.partition("="))
        if not (old and new) or renames.setdefault(old, new) != new:
            raise click.BadParameter(
                f"write OLD=NEW, once for each class, and not {text!r}", param_hint="--rename"
            )
    return renames


def _build(source: Any, db: Path, options: dict[str, Any], skips: str = "file") -> None:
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
