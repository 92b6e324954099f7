"""`caffedb verify`."""

import json
from pathlib import Path

import click

import caffedb
from caffedb._util.wording import counted, some_of
from caffedb.cli import _parameters
from caffedb.cli._console import FAILED, progress_bar, say
from caffedb.cli._parameters import PATH


@click.command()
@click.argument("db", type=PATH)
@_parameters.targets
@_parameters.as_json
def verify(db: Path, targets: Path | None, as_json: bool) -> int:
    """Look for damage, and for what will cause trouble in Caffe.

    DB is a database, a mean file, or the .prototxt of a net or a solver. A net's Data layers are
    checked against their databases and means, and SSD's against their label maps too. The last
    line says what was not checked, such as an ImageData layer.
    The exit status is 0 only if there is no error.
    Warnings do not change it.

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
        say(_summary(verdict, db, targets))
    return 0 if verdict.ok else FAILED


def _summary(verdict: "caffedb.Verdict", db: Path, targets: Path | None) -> str:
    from caffedb._tools import verify as kinds

    records, errors = counted(verdict.count, "record"), counted(len(verdict.errors), "error")
    which = f"{db} or {targets}" if targets else db
    match verdict:
        case kinds.NetVerdict(ok=True, count=0):
            return f"{db} was not checked against its data, because it has no Data layer"
        case kinds.NetVerdict(ok=True, unchecked=unchecked):
            rest = f"{some_of(unchecked, 3)}, and " if unchecked else ""
            return f"{db} agrees with its data: {records} (not checked: {rest}the rest of the net)"
        case kinds.NetVerdict():
            return f"{db} is not ready to train: {errors}"
        case kinds.MeanVerdict():
            return f"{db} is valid: a mean image"
        case kinds.OtherKindVerdict():
            return f"{db} is not a database or a mean file that Caffe can read"
        case kinds.MisalignedVerdict():
            return f"{db} and {targets} are not aligned"
        case kinds.DoubtfulVerdict():
            return f"{db} is valid: {records}, but {targets} may not be its targets"
        case kinds.NotFiniteVerdict():
            return f"{which} can be read, but has NaN or infinite values, which spoil training"
        case kinds.WrongBoxesVerdict():
            return f"{which} can be read, but some of its boxes are wrong: {errors}"
        case kinds.MixedVerdict():
            return f"{which} can be read, but its targets are not all of one kind: {errors}"
    if not verdict.ok:
        return f"{which} is damaged: {counted(len(verdict.errors), 'fault')}"
    return f"{db} is valid: {records}" + (f", aligned with {targets}" if targets else "")
