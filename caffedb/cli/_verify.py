"""`caffedb verify`."""

import json
from pathlib import Path

import click

import caffedb
from caffedb._util.wording import counted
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
    checked against their databases and means. The exit status is 0 only if there is no error.
    Warnings do not change it.

    \b
    Example:
      caffedb verify train_lmdb
      caffedb verify images_lmdb --targets masks_lmdb
      caffedb verify solver.prototxt
    """
    from caffedb._tools.verify import MeanVerdict, MisalignedVerdict, NetVerdict, OtherKindVerdict

    with progress_bar() as progress:
        verdict = caffedb.verify(db, targets=targets, progress=progress)
    if as_json:
        say(json.dumps({"ok": verdict.ok, **vars(verdict)}, indent=2))
    else:
        for kind, findings in (("Warning", verdict.warnings), ("Error", verdict.errors)):
            for finding in findings:
                say(f"{kind}: {finding}", err=True)
        if isinstance(verdict, NetVerdict) and verdict.ok:
            say(f"{db} agrees with its data: {counted(verdict.count, 'record')}")
        elif isinstance(verdict, NetVerdict):
            say(f"{db} is not ready to train: {counted(len(verdict.errors), 'error')}")
        elif isinstance(verdict, MeanVerdict):
            say(f"{db} is valid: a mean image")
        elif isinstance(verdict, OtherKindVerdict):
            say(f"{db} is not a database or a mean file that Caffe can read")
        elif isinstance(verdict, MisalignedVerdict):
            say(f"{db} and {targets} are not aligned")
        elif verdict.ok:
            aligned = f", aligned with {targets}" if targets else ""
            say(f"{db} is valid: {counted(verdict.count, 'record')}{aligned}")
        else:
            which = f"{db} or {targets}" if targets else db
            say(f"{which} is damaged: {counted(len(verdict.errors), 'fault')}")
    return 0 if verdict.ok else FAILED
