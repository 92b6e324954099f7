"""Parameters that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from caffedb._util.options import BACKENDS

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Whether a path can be read is the library's to say, with status 1 and a remedy.
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)

overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that already exist.")
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed of the shuffle [0]."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
channel_order = click.option(
    "--channel-order",
    type=click.Choice(["rgb", "bgr"]),
    help="How colours are stored, where the file does not say.",
)

targets = click.option("--targets", type=PATH, metavar="DB", help="Its masks or vectors.")
ray = click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as auto.")

_BUILD_OPTIONS = (
    click.option("--shuffle", is_flag=True, help="Store the records in random order."),
    seed,
    click.option("--limit", type=POSITIVE, metavar="N", help="Take N records, after any shuffle."),
    click.option("--mean-out", type=PATH, metavar="FILE", help="Also write the mean image."),
    overwrite,
    click.option("--append", is_flag=True, help="Add the records to those that DB has."),
    click.option("--resume", is_flag=True, help="Go on from where this command was stopped."),
    click.option("--workers", type=POSITIVE, metavar="N", help="Threads [all cores, for images]."),
    click.option(
        "--backend", type=click.Choice(BACKENDS), default="lmdb", help="The store [lmdb]."
    ),
    click.option("--shards", type=POSITIVE, metavar="N", help="Write N databases under DB."),
    ray,
)


_SELECTION = (
    click.option(
        "--label", multiple=True, metavar="L", help="A class name or number; may be repeated."
    ),
    click.option(
        "--only",
        type=PATH,
        metavar="NAMES",
        help="Those in this database, or file of keys or file names.",
    ),
    click.option("--without", type=PATH, metavar="NAMES", help="All but those."),
)


def _together(options: Sequence[Callable[[Any], Any]]) -> Callable[[_Function], _Function]:
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


build_options, selection = _together(_BUILD_OPTIONS), _together(_SELECTION)
