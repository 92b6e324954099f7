"""Make click's options from the declared ones, and show them in groups."""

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
_TYPES = {"int": click.INT, "float": click.FLOAT, "path": PATH, "text": click.STRING}


class TitledOption(click.Option):
    """`--help` shows this option under the title of its group."""

    def __init__(self, *arguments: Any, title: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.title = title


def options_of(
    *groups: type[Options], without: Collection[str] = ()
) -> Callable[[_Function], _Function]:
    """Give a command a flag for each option of these groups. Its value goes by the keyword."""
    flags: dict[str, Callable[[_Function], _Function]] = {}
    for group in groups:
        for title, keyword, option in declared(group):
            if option.takes and keyword.name not in (*without, *flags):
                flags[keyword.name] = _click_option(keyword.name, keyword.default, option, title)

    def decorate(command: _Function) -> _Function:
        for add_flag in reversed(flags.values()):
            command = add_flag(command)
        return command

    return decorate


def take(options: dict[str, Any], group: type[Options]) -> dict[str, Any]:
    """Remove the options of a group from those that a command was given, and return them."""
    return {field.name: options.pop(field.name) for field in fields(group) if field.name in options}


def _click_option(
    name: str, default: Any, option: Option, title: str
) -> Callable[[_Function], _Function]:
    flag, help = flag_of(name), re.sub(r"`(\w+)`", lambda word: flag_of(word[1]), option.help)
    settings: dict[str, Any] = {"cls": TitledOption, "title": title, "default": default}
    if option.takes == "flag":
        flag += "" if default is False else f"/{flag_of(f'no_{name}')}"
        return click.option(flag, name, is_flag=True, help=help, **settings)
    return click.option(
        *filter(None, [flag, option.alias, name]),
        type=_TYPES.get(str(option.takes)) or click.Choice(option.choices),
        metavar=option.metavar,
        multiple=option.multiple,
        nargs=option.nargs,
        # A wrong number is refused before a source is opened, which may take long.
        callback=lambda _context, _option, value: option.validate(name, value, default),
        help=help if default in (None, ()) else f"{help} The default is {default}.",
        **settings,
    )


class Command(click.Command):
    """This command refuses a second path or text for an option, where click drops the first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        counts = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in () if ctx.resilient_parsing else counts.items():
            if times > 1 and not option.multiple and option.type in (PATH, click.STRING):
                ctx.fail(f"{option.opts[-1]} is given {times} times; a command takes only one")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in groups_of(self.get_params(ctx)):
            with formatter.section(title):
                rows = (option.get_help_record(ctx) for option in options)
                formatter.write_dl(list(filter(None, rows)))


def groups_of(parameters: Sequence[click.Parameter]) -> list[tuple[str, list[click.Option]]]:
    """Divide options by their titles, in the order in which those first occur."""
    groups: dict[str, list[click.Option]] = {}
    for option in parameters:
        if isinstance(option, click.Option):
            groups.setdefault(getattr(option, "title", Options.title), []).append(option)
    return list(groups.items())
