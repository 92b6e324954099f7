"""`caffedb verify`."""

import json
from pathlib import Path

import click

import caffedb
from caffedb.cli import _parameters
from caffedb.cli._console import FAILED, progress_bar, say
from caffedb.cli._parameters import PATH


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
