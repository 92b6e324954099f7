"""The entry of each command, as blocks of Markdown.

They hold what `--help` says, but are laid out here, because click's layout differs by version.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from _reference.names import bullet, wrapped
from _reference.source import UnexplainedError
from caffedb.cli._parameters import groups_of

_FLAG = re.compile(r"(?<![\w`-])--[a-z][\w-]*")


def commands(command: click.Command, words: str) -> Iterator[tuple[str, click.Command]]:
    yield words, command
    if isinstance(command, click.Group):
        for name, child in command.commands.items():
            yield from commands(child, f"{words} {name}")


def entry(words: str, command: click.Command) -> Iterator[str]:
    description, _, example = inspect.cleandoc(command.help or "").partition("\b\nExample:\n")
    if words not in example:
        raise UnexplainedError(f"the help of `{words}` has no example")
    yield f"### `{words}`"
    yield f"```text\n{_usage(words, command)}\n```"
    yield from (wrapped(_quote_flags(paragraph)) for paragraph in description.strip().split("\n\n"))
    yield f"```sh\n{textwrap.dedent(example)}\n```"
    groups = groups_of(command.params)
    for title, options in groups:
        if len(groups) > 1:
            yield f"{title}:"
        yield "\n".join(_option(words, option) for option in options)
    if command.epilog:
        heading, *lines = command.epilog.removeprefix("\b\n").splitlines()
        yield f"{heading}\n\n" + "\n".join(f"- `{line.strip()}`" for line in lines)


def _usage(words: str, command: click.Command) -> str:
    if isinstance(command, click.Group):
        return f"{words} {{{'|'.join(command.commands)}}} ..."
    pieces = [words, str(command.options_metavar)]
    for argument in command.params:
        if isinstance(argument, click.Argument):
            name = argument.metavar or _choices(argument) or str(argument.name).upper()
            pieces.append(name if argument.required else f"[{name}]")
    return " ".join(pieces)


def _option(words: str, option: click.Option) -> str:
    if not option.help:
        raise UnexplainedError(f"`{words}` does not explain {option.opts[-1]}")
    value = "" if option.is_flag else option.metavar or _choices(option) or "VALUE"
    usage = f"{', '.join([*option.opts, *option.secondary_opts])} {value}".strip()
    return bullet(f"`{usage}`: {_quote_flags(option.help)}")


def _choices(parameter: click.Parameter) -> str | None:
    kind = parameter.type
    return f"{{{'|'.join(kind.choices)}}}" if isinstance(kind, click.Choice) else None


def _quote_flags(text: str) -> str:
    return _FLAG.sub(r"`\g<0>`", text)
