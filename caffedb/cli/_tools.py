"""The commands that work on an existing database, and `download`."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import caffedb
from caffedb._options.common import SelectOptions
from caffedb._util.checks import DECODE_MODES
from caffedb._util.wording import command, counted
from caffedb.cli import _parameters
from caffedb.cli._build import say_built
from caffedb.cli._console import FAILED, is_output_ascii, progress_bar, say, say_rows
from caffedb.cli._parameters import PATH, POSITIVE, options_of

_M_ARENA_MAX = -8


@click.command(cls=_parameters.Command)
@click.argument("db", type=PATH)
@click.argument("out", type=PATH, required=False)
@click.option(
    "--decode",
    type=click.Choice(DECODE_MODES),
    default="native",
    help="How encoded records are decoded. The default, native, keeps each file's channels.",
)
@_parameters.ray
@_parameters.overwrite
def mean(db: Path, out: Path | None, decode: str, ray: str | None, overwrite: bool) -> None:
    """Compute the mean image, and each channel's mean and std.

    The channels' figures are printed. The mean image goes to OUT as a BlobProto, or as a NumPy
    array if the name ends in .npy. Without OUT, the records of DB may differ in height and width.

    \b
    Example:
      caffedb mean train_lmdb mean.binaryproto
    """
    from caffedb._tools.mean import stats_of, summarise

    with progress_bar() as progress:
        sums = summarise(
            caffedb.Reader(db, decode=decode),
            out,
            overwrite=overwrite,
            moments=True,
            ray=ray,
            progress=progress,
        )
    for channel, (average, spread) in enumerate(zip(*stats_of(sums), strict=True)):
        say(f"channel {channel}: mean {average:.6g}, std {spread:.6g}")
    if out:
        say(f"Wrote the mean image to {out}")


@click.command(cls=_parameters.Command)
@click.argument("path", type=PATH)
@_parameters.targets
@_parameters.as_json
def info(path: Path, targets: Path | None, as_json: bool) -> None:
    """Describe a database or a mean file.

    For a database, it prints the number of records, their shapes and sizes, how they are stored,
    and how many have each label. For masks, it counts each class's pixels. For a mean file, it
    prints the shape and each channel's mean.

    \b
    Example:
      caffedb info train_lmdb
      caffedb info images_lmdb --targets masks_lmdb
    """
    from caffedb.cli._info import info_json, info_text

    with progress_bar() as progress:
        found = caffedb.info(path, targets=targets, progress=progress)
    say(info_json(found) if as_json else info_text(found))


@click.command(cls=_parameters.Command)
@click.argument("db", type=PATH)
@options_of(SelectOptions)
def ls(db: Path, **choice: Any) -> None:
    """List the records of a database.

    Each line has a record's position, key, label, class name and shape, with tabs between them.
    What a mask, a vector or the boxes hold is given with the class name, or in its place.

    \b
    Example:
      caffedb ls train_lmdb --label cat | head
    """
    from caffedb._tools.ls import listed
    from caffedb._tools.select import select
    from caffedb.reader import whole_dataset_of

    data = whole_dataset_of(db)
    for rows in listed(data, select(data, **choice), is_ascii=is_output_ascii()):
        if not say_rows(rows):
            return


@click.command(cls=_parameters.Command)
@click.argument("path", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="grid.png",
    metavar="FILE",
    help="The picture to write, by default grid.png. One that show drew before is replaced.",
)
@click.option(
    "--limit",
    type=POSITIVE,
    default=40,
    metavar="N",
    help="How many records to draw. The default is 40.",
)
@click.option(
    "--tile",
    type=int,
    metavar="N",
    help="The longer side of each image in pixels. By default, a few large images are drawn large.",
)
@click.option("--shuffle", is_flag=True, help="Draw a random choice of the records.")
@_parameters.seed
@click.option(
    "--start", type=click.IntRange(min=0), default=0, metavar="N", help="Skip the first N records."
)
@options_of(SelectOptions)
@_parameters.targets
@_parameters.no_targets
@_parameters.only_stored_order
@_parameters.overwrite
def show(path: Path, output: Path, **options: Any) -> None:
    """Draw records as a labelled grid, or draw a mean image.

    PATH is a database or a mean file. The records are first selected and then shuffled, before
    --start and --limit apply.

    \b
    Example:
      caffedb show train_lmdb -o grid.png
      caffedb show images_lmdb --shuffle --limit 6 --tile 480
    """
    from caffedb._tools.show import save_picture_of

    save_picture_of(path, output, **options)
    say(f"Wrote {output}")


@click.command(cls=_parameters.Command)
@click.argument("db", type=PATH)
@click.option(
    "--columns",
    type=PATH,
    metavar="FILE",
    help="A table of your own values for each record, such as a loss, to sort and filter by.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Listen on this port. By default a free one is taken.",
)
@click.option("--no-open", is_flag=True, help="Only print the address, and start no web browser.")
@_parameters.targets
@_parameters.no_targets
@_parameters.stored_order
@_parameters.list_encoding
def browse(db: Path, no_open: bool, **options: Any) -> None:
    """Look through a database in a web browser, and mark its mistakes.

    It prints the address of a page, opens it, and serves it to this machine until you press Ctrl-C.
    DB is never changed: the page gives a command that makes a corrected copy.

    \b
    Example:
      caffedb browse train_lmdb
      caffedb browse val_lmdb --columns losses.csv
      caffedb browse train_lmdb --port 8765 --no-open
    """
    _share_one_heap()
    browser = caffedb.browse(db, open=False if no_open else None, **options)
    with browser, suppress(KeyboardInterrupt):
        say(browser.url)
        say("Open this address in a web browser. Press Ctrl-C to stop.", err=True)
        while True:
            time.sleep(1)  # On Windows, Ctrl-C does not end a wait for a lock.


def _share_one_heap() -> None:
    """glibc gives each request's thread its own, and keeps in each all that was freed there."""
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


@click.command(cls=_parameters.Command)
@click.argument("path", type=PATH)
@click.argument("out", type=PATH)
@click.option(
    "--by-class",
    is_flag=True,
    help="Make a subfolder for each class, which torchvision's ImageFolder reads.",
)
@options_of(SelectOptions)
@_parameters.targets
@_parameters.no_targets
@_parameters.only_stored_order
@_parameters.overwrite
def export(path: Path, out: Path, **options: Any) -> None:
    """Write a database or a mean file in another format.

    The name of OUT chooses the format. A database becomes a .npz, a .tar (WebDataset), a .parquet
    (as Hugging Face has it), or a folder of image files with a list of their labels. The folder
    must be new or empty. A mean file becomes a .npy, a .binaryproto or a picture, such as a .png.

    \b
    Example:
      caffedb export train_lmdb train_images --by-class
      caffedb export train_lmdb train.parquet
      caffedb export images_lmdb pair.parquet --targets masks_lmdb
      caffedb export mean.binaryproto mean.npy
    """
    from caffedb._tools.export import export_files

    with progress_bar() as progress:
        count, rebuild = export_files(path, out, progress=progress, **options)
    say(f"Wrote {'the mean' if count is None else counted(count, 'record')} to {out}")
    if rebuild:
        say(f"To build them again: {command('caffedb', 'build', *rebuild)}")


@click.command(cls=_parameters.Command)
@click.argument("name", type=click.Choice(["mnist", "fashion-mnist", "cifar10", "cifar100"]))
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--mirror",
    "mirrors",
    multiple=True,
    metavar="URL",
    help="Download from this address and no other. Repeat it to try several in turn.",
)
def download(name: str, folder: Path, mirrors: tuple[str, ...]) -> None:
    """Download a public dataset and check its checksums.

    The files go to the folder DIR. A valid file that is already there is not downloaded again.

    \b
    Example:
      caffedb download mnist downloads
    """
    before = {path: path.stat() for path in folder.glob("*.gz") if path.exists()}
    with progress_bar("B") as progress:
        files = caffedb.download(name, folder, mirror=mirrors, progress=progress)
    for path in files:
        is_old = path in before and os.path.samestat(before[path], path.stat())
        say(f"{'Already have' if is_old else 'Downloaded'} {path}")


@click.command(cls=_parameters.Command)
@click.argument("db", type=PATH)
@_parameters.targets
@_parameters.as_json
def verify(db: Path, targets: Path | None, as_json: bool) -> int:
    """Look for damage, and for what will cause trouble in Caffe.

    DB is a database, a mean file, or the .prototxt of a net or a solver. A net's Data layers are
    checked against their databases and means, and SSD's against their label maps too. The last
    line says what was not checked, such as an ImageData layer.
    Images that were built with targets are checked with those. The exit status is 0 only if there
    is no error. Warnings do not change it.

    \b
    Example:
      caffedb verify train_lmdb
      caffedb verify images_lmdb --targets masks_lmdb
      caffedb verify solver.prototxt
    """
    with progress_bar() as progress:
        verdict = caffedb.verify(db, targets=targets, progress=progress)
    if as_json:
        fields = ("ok", "count", "errors", "warnings")
        say(json.dumps({name: getattr(verdict, name) for name in fields}, indent=2))
    else:
        for kind, findings in (("Warning", verdict.warnings), ("Error", verdict.errors)):
            for finding in findings:
                say(f"{kind}: {finding}", err=True)
        say(verdict.summary)
    return 0 if verdict.ok else FAILED


@click.command(cls=_parameters.Command)
@click.argument("db", type=PATH)
@click.argument("train", type=PATH)
@click.argument("val", type=PATH)
@click.option(
    "--val-fraction",
    type=float,
    metavar="F",
    help="The share of the records that goes to VAL. The default is 0.1.",
)
@click.option(
    "--group",
    metavar="PATTERN",
    help="Keep records together whose file names have the same match of this regular expression.",
)
@click.option("--folds", type=int, metavar="K", help="Divide the records into K folds.")
@click.option("--fold", type=int, metavar="I", help="The fold that goes to VAL, from 0 to K - 1.")
@click.option("--near", is_flag=True, help="Also keep together what `duplicates --near` finds.")
@_parameters.seed
@_parameters.targets
@click.option(
    "--labels-out",
    type=PATH,
    nargs=2,
    metavar="TRAIN VAL",
    help="The two new databases of the targets.",
)
@_parameters.no_targets
@_parameters.stored_order
@_parameters.overwrite
def split(
    db: Path,
    train: Path,
    val: Path,
    targets: Path | None,
    labels_out: tuple[Path, Path] | None,
    no_targets: bool,
    stored_order: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Divide a database into a training and a validation set.

    The records of DB go to two new databases, TRAIN and VAL. Each label is divided in the same
    proportion, as far as any groups allow. Equal images stay together, and the records keep their
    keys and their order.

    \b
    Example:
      caffedb split all_lmdb train_lmdb val_lmdb --val-fraction 0.1
      caffedb split all_lmdb train_lmdb val_lmdb --group 'patient[0-9]+' --folds 5 --fold 0
      caffedb split scans train val --labels-out train_masks val_masks
    """
    from caffedb._tools.split import Choice
    from caffedb.reader import whole_dataset_of

    if targets and not labels_out:
        raise click.UsageError("--targets needs --labels-out TRAIN VAL, where the targets go")
    data = whole_dataset_of(
        db, targets, no_targets=no_targets, required=True, stored_order=stored_order
    )
    choice = Choice(data, groups=None, **options)
    with progress_bar() as progress:
        reports = choice.write(train, val, labels_out, overwrite, progress)
    for report, path, out in zip(reports, (train, val), labels_out or (None, None), strict=True):
        say_built(report, path, out)
    if not choice.is_plain:
        share = reports[1].count / len(data)
        say(f"{val} has {share:.1%} of the records{_spread(choice.class_shares)}")


def _spread(shares: dict[str, float]) -> str:
    if len(shares) < 2:
        return ""
    low, high = (extreme(shares, key=shares.__getitem__) for extreme in (min, max))
    if low == high:
        return f", and {shares[low]:.1%} of each class"
    return f": from {shares[low]:.1%} of the class {low} to {shares[high]:.1%} of {high}"


@click.command(cls=_parameters.Command)
@click.argument("db", type=PATH)
@click.argument("other", type=PATH, required=False)
@click.option(
    "--near",
    is_flag=True,
    help="Also find copies that were resized, stretched, recompressed, mirrored or made gray.",
)
@_parameters.stored_order
def duplicates(db: Path, other: Path | None, near: bool, stored_order: str | None) -> None:
    """List the records whose pixels are repeated, or are also in another database.

    Without OTHER, it prints each record of DB whose pixels equal an earlier record's. With OTHER,
    it prints each that is also there.

    A line has the key and the label, the twin's key and label, and a digest of the pixels, with
    tabs between them. --near adds a similarity, which is 1.000 only for equal pixels. The lines can
    be given to --without as they are.

    \b
    Example:
      caffedb duplicates train_lmdb test_lmdb --near > leaks.txt
      caffedb copy train_lmdb clean_lmdb --without leaks.txt
    """
    from caffedb._tools.duplicates import find_twins

    with progress_bar() as progress:
        found = find_twins(db, other, near, stored_order, progress)
    count = unlike = 0
    for rows, disagree in found.rows(is_ascii=is_output_ascii()):
        say_rows(rows)
        count, unlike = count + len(rows), unlike + disagree
    where = "an earlier record" if other is None else f"a record of {other}"
    what = "the picture" if near else "the pixels"
    summary = f"{count:,} of {counted(len(found.data), 'record')} in {db} "
    summary += f"{'has' if count == 1 else 'have'} {what} of {where}"
    summary += f"; the labels disagree for {unlike:,}" if count else ""
    say(summary, err=True)
    if not near:
        say("Only exact copies were looked for; --near also finds resized ones.", err=True)
