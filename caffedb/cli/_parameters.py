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
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The seed of the random order. The default is 0.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
channel_order = click.option(
    "--channel-order",
    type=click.Choice(["rgb", "bgr"]),
    help="The order of the input's colours, if it does not record that itself.",
)

targets = click.option(
    "--targets", type=PATH, metavar="DB", help="A database of masks or vectors with the same keys."
)
ray = click.option(
    "--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address, such as auto."
)

_BUILD_OPTIONS = (
    click.option("--shuffle", is_flag=True, help="Store the records in a random order."),
    seed,
    click.option(
        "--limit",
        type=POSITIVE,
        metavar="N",
        help="Take only the first N records, after any shuffle.",
    ),
    click.option(
        "--mean-out", type=PATH, metavar="FILE", help="Also write the mean image to this file."
    ),
    overwrite,
    click.option(
        "--append", is_flag=True, help="Add the records to an output that already exists."
    ),
    click.option("--resume", is_flag=True, help="Continue from where this command was stopped."),
    click.option(
        "--workers",
        type=POSITIVE,
        metavar="N",
        help="The number of threads. By default, image files are decoded on all cores.",
    ),
    click.option(
        "--backend",
        type=click.Choice(BACKENDS),
        default="lmdb",
        help="The kind of database to write. The default is lmdb.",
    ),
    click.option(
        "--shards",
        type=POSITIVE,
        metavar="N",
        help="Divide the output into N databases, which are read as one. --ray needs this.",
    ),
    ray,
)


_SELECTION = (
    click.option(
        "--label",
        multiple=True,
        metavar="L",
        help="Take only this class, by name or by number. Repeat it for several.",
    ),
    click.option(
        "--only",
        type=PATH,
        metavar="NAMES",
        help="Take only the records named in this database, or in this list of keys or file names.",
    ),
    click.option(
        "--without",
        type=PATH,
        metavar="NAMES",
        help="Leave out the records named in this database or list.",
    ),
)


def _together(options: Sequence[Callable[[Any], Any]]) -> Callable[[_Function], _Function]:
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


build_options, selection = _together(_BUILD_OPTIONS), _together(_SELECTION)
