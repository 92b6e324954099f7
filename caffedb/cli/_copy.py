"""The commands that rework a database."""

from pathlib import Path
from typing import Any

import click

import caffedb
from caffedb._util.options import MAX_PIXELS
from caffedb._util.wording import counted
from caffedb.cli import _parameters
from caffedb.cli._build import build_and_report, say_built, take
from caffedb.cli._console import is_output_ascii, progress_bar, say, say_rows
from caffedb.cli._parameters import PATH, POSITIVE, title


@click.command(cls=_parameters.Titled)
@click.argument("databases", metavar="DB...", type=PATH, nargs=-1, required=True)
@click.argument("out", type=PATH)
@title("Selection")
@_parameters.selection
@title("Classes")
@click.option(
    "--classes",
    type=PATH,
    metavar="FILE",
    help="Name the labels by this file. If they have names, renumber them to its order.",
)
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    help="Rename a class, or merge it into another. Repeat it for several.",
)
@click.option(
    "--relabel",
    type=PATH,
    metavar="LIST",
    help="Change labels. Each line has a key or a file name, and its new label.",
)
@title("Pairs")
@click.option(
    "--targets",
    type=PATH,
    multiple=True,
    metavar="DB",
    help="The label database of DB, unless it was built with them. Repeat it for each DB.",
)
@click.option("--labels-out", type=PATH, metavar="DB", help="The new database of the targets.")
@_parameters.no_targets
@_parameters.target_kind
@click.option(
    "--drawn-on",
    type=click.Choice(["upright", "stored"]),
    default="stored",
    help="What the boxes or targets of files with an EXIF rotation were drawn on. The default is "
    "the stored pixels, which Caffe decodes.",
)
@title("Size")
@_parameters.size
@title("Storage")
@_parameters.colours
@_parameters.stored_order
@click.option(
    "--encode",
    type=click.Choice(["jpg", "png", "raw"]),
    help="Store image files, or with raw their pixels. By default each record stays as it is.",
)
@_parameters.quality
@click.option(
    "--bits",
    type=click.IntRange(8, 16),
    metavar="N",
    help="How many bits the values of 16-bit files use, such as 12. --encode keeps their top 8.",
)
@_parameters.alpha
@click.option(
    "--max-pixels",
    type=POSITIVE,
    default=MAX_PIXELS,
    metavar="N",
    help=f"Refuse to convert an image with more pixels. The default is {MAX_PIXELS}.",
)
@click.option("--skip-bad", is_flag=True, help="Leave out damaged records, and name each.")
@title("Options of every build")
@_parameters.build_options
def copy(
    databases: tuple[Path, ...],
    out: Path,
    targets: tuple[Path, ...],
    relabel: Path | None,
    rename: tuple[str, ...],
    **options: Any,
) -> None:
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
    from caffedb._labels.class_file import read_classes
    from caffedb._tools.select import chosen_for_copy, files_of
    from caffedb.reader import reader_of, whole_dataset_of

    _check_pair(targets, options["labels_out"], "--labels-out DB")
    renames, choice = _renames(rename), take(options, "label only without")
    encoding = choice["list_encoding"] = options["list_encoding"]
    said = take(options, "no_targets target_kind stored_order")
    data = whole_dataset_of(databases, targets or None, required=True, **said)
    classes = read_classes(options["classes"], encoding) if relabel or choice["label"] else None
    data, labels = chosen_for_copy(data, relabel, classes, skip_bad=options["skip_bad"], **choice)
    own = take(
        options,
        "classes height width resize_mode short_side gray channel_order encode quality bits alpha "
        "max_pixels drawn_on list_encoding skip_bad",
    )
    source = caffedb.sources.database(
        reader_of(data), labels, no_targets=said["no_targets"], rename=renames, **own
    )
    source.inputs += tuple(files_of(relabel, choice["only"], choice["without"]))
    build_and_report(source, out, options, skips="record")


def _renames(given: tuple[str, ...]) -> dict[str | int, str | int]:
    renames: dict[str | int, str | int] = {}
    for text in given:
        old, _, new = map(str.strip, text.partition("="))
        if not (old and new) or renames.setdefault(old, new) != new:
            raise click.BadParameter(
                f"write OLD=NEW, once for each class, and not {text!r}", param_hint="--rename"
            )
    return renames


def _check_pair(targets: object, labels_out: object, wanted: str) -> None:
    if targets and not labels_out:
        raise click.UsageError(f"--targets needs {wanted}, where the targets go")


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

    _check_pair(targets, labels_out, "--labels-out TRAIN VAL")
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
