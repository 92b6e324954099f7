"""Parameters that several commands share."""

from collections import Counter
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

_STORED_ORDER = "The order of the input's colours, if it does not record that itself."
stored_order = click.option("--stored-order", type=click.Choice(["rgb", "bgr"]), help=_STORED_ORDER)
only_stored_order = click.option(
    "--stored-order",
    "--channel-order",
    "stored_order",
    type=click.Choice(["rgb", "bgr"]),
    help=_STORED_ORDER,
)
"""For the commands that convert no colours."""
LABEL_KINDS = ("vector", "keypoints", "mask", "image")
"""Those that a label database can hold."""
target_kind = click.option(
    "--target-kind",
    type=click.Choice(["class", *LABEL_KINDS]),
    help="What the targets are, or without any what the database itself holds.",
)
no_targets = click.option(
    "--no-targets", is_flag=True, help="Take only the images, and leave out their targets."
)
targets = click.option(
    "--targets",
    type=PATH,
    metavar="DB",
    help="A label database with the same keys, unless the images were built with it.",
)
labels_out = click.option(
    "--labels-out",
    type=PATH,
    metavar="DB",
    help="Store the labels in this second database. All but whole numbers and boxes need it.",
)
ray = click.option(
    "--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address, such as auto."
)

_BUILD_OPTIONS = (
    click.option(
        "--shuffle/--no-shuffle",
        default=None,
        help="Store the records in a random order. By default, only class folders are shuffled.",
    ),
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


list_encoding = click.option(
    "--list-encoding", metavar="NAME", help="The encoding of the text files, if it is not Unicode."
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
        help="Leave out the images that this database has too, or the records named in this list.",
    ),
    list_encoding,
)
_SIZE = (
    click.option(
        "--height", type=POSITIVE, metavar="H", help="Resize to this height. It needs --width."
    ),
    click.option(
        "--width", type=POSITIVE, metavar="W", help="Resize to this width. It needs --height."
    ),
    click.option(
        "--resize-mode",
        type=click.Choice(["squash", "crop", "pad"]),
        default="squash",
        help="Stretch each image, take its centre, or centre it on black. The default is squash.",
    ),
    click.option(
        "--short-side",
        type=POSITIVE,
        metavar="N",
        help="Shrink larger images to this short side, and keep their aspect ratio.",
    ),
)
_COLOURS = (
    click.option("--gray", is_flag=True, help="Store one channel."),
    click.option(
        "--channel-order",
        type=click.Choice(["rgb", "bgr"]),
        help="The order in which pixels are stored. A build stores bgr by default.",
    ),
)
alpha = click.option(
    "--alpha",
    type=click.Choice(["white", "black", "drop"]),
    help="Put transparent images on this background, or drop their alpha.",
)
quality = click.option(
    "--quality",
    type=click.IntRange(1, 100),
    metavar="N",
    help="The quality of the JPEGs that are encoded. The default is 95.",
)


def title(text: str) -> Callable[[_Function], _Function]:
    """Heads the options below it, in the help of a `Titled` command."""

    def mark(command: Any) -> Any:
        command.__click_params__[-1].title = text  # Decorators apply from the bottom up.
        return command

    return mark


class Command(click.Command):
    """Refuses a second path or text for one option, of which click would drop the first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in () if ctx.resilient_parsing else given.items():
            if times > 1 and not option.multiple and option.type in (PATH, click.STRING):
                ctx.fail(f"{option.opts[-1]} is given {times} times; a command takes only one")
        return super().parse_args(ctx, args)


class Titled(Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in groups_of(self.get_params(ctx)):
            with formatter.section(heading):
                formatter.write_dl(
                    list(filter(None, (own.get_help_record(ctx) for own in options)))
                )


def groups_of(parameters: Sequence[click.Parameter]) -> list[tuple[str, list[click.Option]]]:
    groups: list[tuple[str, list[click.Option]]] = []
    for option in (each for each in parameters if isinstance(each, click.Option)):
        if hasattr(option, "title") or not groups:
            groups.append((getattr(option, "title", "Options"), []))
        groups[-1][1].append(option)
    return groups


def _together(options: Sequence[Callable[[Any], Any]]) -> Callable[[_Function], _Function]:
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


build_options, selection, size, colours = map(
    _together, (_BUILD_OPTIONS, _SELECTION, _SIZE, _COLOURS)
)
