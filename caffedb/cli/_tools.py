"""Define the commands that work on an existing database, and `download`."""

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
from caffedb._options.tools import (
    BrowseOptions,
    DownloadOptions,
    DuplicatesOptions,
    ExportOptions,
    InfoOptions,
    MeanOptions,
    ShowOptions,
    SplitOptions,
)
from caffedb._util.wording import command, counted
from caffedb.cli._build import say_built
from caffedb.cli._console import FAILED, is_output_ascii, progress_bar, say, say_rows
from caffedb.cli._parameters import PATH, Command, options_of

_M_ARENA_MAX = -8
_as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


@click.command(cls=Command)
@click.argument("db", type=PATH)
@click.argument("out", type=PATH, required=False)
@options_of(MeanOptions)
def mean(db: Path, out: Path | None, decode: str, **options: Any) -> None:
    """Compute the mean image, and each channel's mean and std.

    The channels' figures are printed. The mean image goes to OUT as a BlobProto, or as a NumPy
    array if the name ends in .npy. Without OUT, the records of DB may differ in height and width.

    \b
    Example:
      caffedb mean train_lmdb mean.binaryproto
    """
    from caffedb._tools.mean import stats_of, summarise

    with progress_bar() as progress:
        reader = caffedb.Reader(db, decode=decode)
        sums = summarise(reader, out, moments=True, progress=progress, **options)
    stats = stats_of(sums)
    for channel, (average, spread) in enumerate(zip(*stats, strict=True)):
        say(f"channel {channel}: mean {average:.6g}, std {spread:.6g}")
    if len(stats.mean) == 3 and reader.channel_order:
        say(f"The channels are in {reader.channel_order.upper()} order.", err=True)
    if out:
        say(f"Wrote the mean image to {out}")


@click.command(cls=Command)
@click.argument("path", type=PATH)
@options_of(InfoOptions)
@_as_json
def info(path: Path, as_json: bool, **options: Any) -> None:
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
        result = caffedb.info(path, progress=progress, **options)
    say(info_json(result) if as_json else info_text(result))


@click.command(cls=Command)
@click.argument("db", type=PATH)
@options_of(SelectOptions)
def ls(db: Path, **options: Any) -> None:
    """List the records of a database.

    Each line has a record's position, key, label, class name and shape, with tabs between them.
    What a mask, a vector or the boxes hold is given with the class name, or in its place.

    \b
    Example:
      caffedb ls train_lmdb --label cat | head
    """
    from caffedb._tools.ls import list_records

    for rows in list_records(db, SelectOptions(**options), is_ascii=is_output_ascii()):
        if not say_rows(rows):
            return


@click.command(cls=Command)
@click.argument("path", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="grid.png",
    metavar="FILE",
    help="The picture to write, by default grid.png. One that show drew before is replaced.",
)
@options_of(ShowOptions)
def show(path: Path, output: Path, **options: Any) -> None:
    """Draw records as a labelled grid, or draw a mean image.

    PATH is a database or a mean file. The records are first selected and then shuffled, before
    --start and --limit apply.

    \b
    Example:
      caffedb show train_lmdb -o grid.png
      caffedb show images_lmdb --shuffle --limit 6 --tile 480
    """
    from caffedb._tools.show import save_grid

    save_grid(path, output, ShowOptions(**options))
    say(f"Wrote {output}")


@click.command(cls=Command)
@click.argument("db", type=PATH)
@options_of(BrowseOptions)
@click.option("--no-open", is_flag=True, help="Only print the address, and start no web browser.")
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
    """Save memory: glibc would give each request's thread a heap, which keeps all that it frees."""
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


@click.command(cls=Command)
@click.argument("path", type=PATH)
@click.argument("out", type=PATH)
@options_of(ExportOptions)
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
        count, rebuild = export_files(path, out, ExportOptions(progress=progress, **options))
    say(f"Wrote {'the mean' if count is None else counted(count, 'record')} to {out}")
    if rebuild:
        say(f"To build them again: {command('caffedb', 'build', *rebuild)}")


@click.command(cls=Command)
@click.argument("name", type=click.Choice(["mnist", "fashion-mnist", "cifar10", "cifar100"]))
@click.argument("folder", metavar="DIR", type=PATH)
@options_of(DownloadOptions)
def download(name: str, folder: Path, **options: Any) -> None:
    """Download a public dataset and check its checksums.

    The files go to the folder DIR. A valid file that is already there is not downloaded again.

    \b
    Example:
      caffedb download mnist downloads
    """
    before = {path: path.stat() for path in folder.glob("*.gz") if path.exists()}
    with progress_bar("B") as progress:
        files = caffedb.download(name, folder, progress=progress, **options)
    for path in files:
        is_old = path in before and os.path.samestat(before[path], path.stat())
        say(f"{'Already have' if is_old else 'Downloaded'} {path}")


@click.command(cls=Command)
@click.argument("db", type=PATH)
@options_of(InfoOptions)
@_as_json
def verify(db: Path, as_json: bool, **options: Any) -> int:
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
        verdict = caffedb.verify(db, progress=progress, **options)
    if as_json:
        fields = ("ok", "count", "errors", "warnings")
        say(json.dumps({name: getattr(verdict, name) for name in fields}, indent=2))
    else:
        for kind, findings in (("Warning", verdict.warnings), ("Error", verdict.errors)):
            for finding in findings:
                say(f"{kind}: {finding}", err=True)
        say(verdict.summary)
    return 0 if verdict.ok else FAILED


@click.command(cls=Command)
@click.argument("db", type=PATH)
@click.argument("train", type=PATH)
@click.argument("val", type=PATH)
@options_of(SplitOptions)
def split(db: Path, train: Path, val: Path, **options: Any) -> None:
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
    from caffedb._tools.split import write_split

    if options["targets"] and not options["labels_out"]:
        raise click.UsageError("--targets needs --labels-out TRAIN VAL, where the targets go")
    with progress_bar() as progress:
        reports, shares = write_split(db, train, val, SplitOptions(progress=progress, **options))
    labels_out = options["labels_out"] or (None, None)
    for report, path, out in zip(reports, (train, val), labels_out, strict=True):
        say_built(report, path, out)
    if shares is not None:
        share = reports[1].count / sum(report.count for report in reports)
        say(f"{val} has {share:.1%} of the records{_describe_shares(shares)}")


def _describe_shares(shares: dict[str, float]) -> str:
    if len(shares) < 2:
        return ""
    low, high = (extreme(shares, key=shares.__getitem__) for extreme in (min, max))
    if low == high:
        return f", and {shares[low]:.1%} of each class"
    return f": from {shares[low]:.1%} of the class {low} to {shares[high]:.1%} of {high}"


@click.command(cls=Command)
@click.argument("db", type=PATH)
@click.argument("other", type=PATH, required=False)
@options_of(DuplicatesOptions)
def duplicates(db: Path, other: Path | None, near: bool, **options: Any) -> None:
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
    from caffedb._tools.duplicates import find_duplicates

    with progress_bar() as progress:
        result = find_duplicates(
            db, DuplicatesOptions(other, near=near, progress=progress, **options)
        )
    count = disagreements = 0
    for rows, disagree in result.rows(is_ascii=is_output_ascii()):
        say_rows(rows)
        count += len(rows)
        disagreements += disagree
    where = "an earlier record" if other is None else f"a record of {other}"
    what = "the picture" if near else "the pixels"
    summary = f"{count:,} of {counted(len(result.data), 'record')} in {db} "
    summary += f"{'has' if count == 1 else 'have'} {what} of {where}"
    summary += f"; the labels disagree for {disagreements:,}" if count else ""
    say(summary, err=True)
    if not near:
        say("Only exact copies were looked for; --near also finds resized ones.", err=True)
