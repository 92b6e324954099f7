"""Making click's options from the declared ones, and showing them in groups."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from caffedb._options import Option, Options, declared
from caffedb._util.wording import flag_of

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Whether a path can be read is the library's to say, with status 1 and a remedy.
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)


class TitledOption(click.Option):
    """An option that `--help` shows under the title of its group."""

    def __init__(self, *arguments: Any, title: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.title = title


def options_of(
    *groups: type[Options], without: Collection[str] = ()
) -> Callable[[_Function], _Function]:
    """Give a command a flag for each option of these groups. Its value goes by the keyword."""
    made: dict[str, Callable[[_Function], _Function]] = {}
    for group in groups:
        for title, each, option in declared(group):
            if option.has_flag and each.name not in without:
                made.setdefault(each.name, _click_option(each.name, each.default, option, title))

    def decorate(command: _Function) -> _Function:
        for add in reversed(made.values()):
            command = add(command)
        return command

    return decorate


def take(given: dict[str, Any], group: type[Options]) -> dict[str, Any]:
    """Remove the options of a group from those that a command was given, and return them."""
    return {each.name: given.pop(each.name) for each in fields(group) if each.name in given}


def _click_option(
    name: str, default: Any, option: Option, title: str
) -> Callable[[_Function], _Function]:
    flag, help = flag_of(name), re.sub(r"`(\w+)`", lambda word: flag_of(word[1]), option.help)
    if option.takes == "flag":
        flag += "" if default is False else f"/{flag_of(f'no_{name}')}"
        settings: dict[str, Any] = {"is_flag": True}
    else:
        help += "" if default is None else f" The default is {default}."
        settings = {
            "type": _type_of(option),
            "metavar": option.metavar,
            "multiple": option.multiple,
        }
    return click.option(
        flag, name, cls=TitledOption, title=title, default=default, help=help, **settings
    )


def _type_of(option: Option) -> Any:
    if option.takes == "int":
        return click.IntRange(min=option.least)  # The library checks the upper bound.
    if option.takes == "choice":
        return click.Choice(option.choices)
    return {"float": click.FLOAT, "path": PATH, "text": click.STRING}[option.takes]


overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that already exist.")
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The seed of the random order. The default is 0.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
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
no_targets = click.option(
    "--no-targets", is_flag=True, help="Take only the images, and leave out their targets."
)
targets = click.option(
    "--targets",
    type=PATH,
    metavar="DB",
    help="A label database with the same keys, unless the images were built with it.",
)
ray = click.option(
    "--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address, such as auto."
)

list_encoding = click.option(
    "--list-encoding", metavar="NAME", help="The encoding of the text files, if it is not Unicode."
)


class Command(click.Command):
    """Refuses a second path or text for one option, of which click would drop the first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in () if ctx.resilient_parsing else given.items():
            if times > 1 and not option.multiple and option.type in (PATH, click.STRING):
                ctx.fail(f"{option.opts[-1]} is given {times} times; a command takes only one")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in groups_of(self.get_params(ctx)):
            with formatter.section(title):
                formatter.write_dl([row for each in options if (row := each.get_help_record(ctx))])


def groups_of(parameters: Sequence[click.Parameter]) -> list[tuple[str, list[click.Option]]]:
    """Divide options by their titles, in the order in which those first occur."""
    groups: dict[str, list[click.Option]] = {}
    for option in (each for each in parameters if isinstance(each, click.Option)):
        groups.setdefault(getattr(option, "title", Options.title), []).append(option)
    return list(groups.items())
