"""Declare each option once, for Python and for the command line.

An option is a field of a frozen dataclass. Its declaration gives the keyword, the flag, the
default, the check of its value and the help. In a help, a single word in backticks is another
option, and the command line shows it as a flag.

This package imports no large library, because `caffedb --help` loads it.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields
from functools import wraps
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar, overload

from caffedb._util.checks import check_choice, check_whole

_Keywords = ParamSpec("_Keywords")
_Options = TypeVar("_Options", bound="Options")
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Option:
    """An option holds what a field declares beyond its name, its type and its default."""

    help: str
    takes: str | None
    """What the command line reads: "flag", "int", "float", "choice", "path", "text" or nothing."""
    metavar: str | None = None
    choices: Sequence[str] = ()
    least: int = 0
    most: int | None = None
    multiple: bool = False
    """Whether the flag may be repeated."""
    nargs: int = 1
    """How many values follow the flag."""
    alias: str | None = None
    """A second spelling of the flag."""

    def validate(self, name: str, value: Any, default: object) -> Any:
        """Return the checked value in Python's own type, which digests and JSON need."""
        if value is None and (default is None or self.takes == "flag"):
            return None
        if self.takes == "flag":
            return bool(value)
        if self.takes == "int":
            return check_whole(name, value, least=self.least, most=self.most)
        if self.takes == "choice":
            check_choice(name, value, self.choices)
            return str(value)
        return value


def flag(help: str, default: bool | None = False) -> Any:
    """Declare a switch. Unless its default is False, the command line also has `--no-NAME`."""
    return _declare(default, Option(help, "flag"))


def number(
    help: str,
    default: int | None = None,
    metavar: str = "N",
    least: int = 0,
    most: int | None = None,
) -> Any:
    return _declare(default, Option(help, "int", metavar, least=least, most=most))


def fraction(help: str) -> Any:
    return _declare(None, Option(help, "float", "F"))


def choice(
    help: str, choices: Sequence[str], default: str | None = None, *, alias: str | None = None
) -> Any:
    return _declare(default, Option(help, "choice", choices=choices, alias=alias))


def path(help: str, metavar: str, *, multiple: bool = False, nargs: int = 1) -> Any:
    return _declare(None, Option(help, "path", metavar, multiple=multiple, nargs=nargs))


def text(help: str, metavar: str, *, multiple: bool = False, default: object = None) -> Any:
    return _declare(default, Option(help, "text", metavar, multiple=multiple))


def python_only(help: str) -> Any:
    """Declare a keyword that has no flag."""
    return _declare(None, Option(help, None))


def _declare(default: object, option: Option) -> Any:
    return field(default=default, metadata={"option": option})


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """A group of options checks its numbers and choices when it is made.

    Groups do without `eq` and `repr`, because generating those would delay every command.
    """

    title: ClassVar[str] = "Options"
    """The heading of the group in `--help`."""

    def __post_init__(self) -> None:
        for _, keyword, option in declared(type(self)):
            value = option.validate(keyword.name, getattr(self, keyword.name), keyword.default)
            object.__setattr__(self, keyword.name, value)

    def converted_to(self, group: type[_Options], **others: Any) -> _Options:
        """Make a `group` from the options that it shares with this one, and from `others`."""
        shared = {keyword.name for keyword in fields(group)} & vars(self).keys()
        return group(**{name: getattr(self, name) for name in shared} | others)


def declared(group: type[Options]) -> Iterator[tuple[str, "Field[Any]", Option]]:
    """Yield each option with the title of its group: first the class's own, then its bases'."""
    remaining = {keyword.name: keyword for keyword in fields(group) if keyword.metadata}
    for base in group.__mro__:
        for name in inspect.get_annotations(base):
            if keyword := remaining.pop(name, None):
                yield getattr(base, "title", ""), keyword, keyword.metadata["option"]


class _Decorator(Generic[_Keywords, _Options]):
    """Type checkers see the function's own arguments, followed by the options as keywords."""

    def __init__(self, group: Callable[_Keywords, _Options]) -> None:
        self._group: Any = group

    @overload
    def __call__(
        self, function: Callable[[_A, _Options], _Result]
    ) -> Callable[Concatenate[_A, _Keywords], _Result]: ...

    @overload
    def __call__(
        self, function: Callable[[_A, _B, _Options], _Result]
    ) -> Callable[Concatenate[_A, _B, _Keywords], _Result]: ...

    @overload
    def __call__(
        self, function: Callable[[_A, _B, _C, _Options], _Result]
    ) -> Callable[Concatenate[_A, _B, _C, _Keywords], _Result]: ...

    def __call__(self, function: Any) -> Any:
        group, inner = self._group, inspect.signature(function)
        leading = list(inner.parameters.values())[:-1]
        keywords = inspect.signature(group).parameters
        options = [keywords[keyword.name] for _, keyword, _ in declared(group)]
        signature = inner.replace(parameters=leading + options)

        @wraps(function)
        def public(*arguments: Any, **named: Any) -> Any:
            try:
                bound = signature.bind(*arguments, **named).arguments
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            return function(*[bound.pop(parameter.name) for parameter in leading], group(**bound))

        public.__doc__ = documented(inspect.getdoc(function) or "", group)
        vars(public)["__signature__"] = signature
        return public


def with_options(group: Callable[_Keywords, _Options]) -> _Decorator[_Keywords, _Options]:
    """Let callers give as keywords the options that a function takes as its last argument."""
    return _Decorator(group)


def documented(docstring: str, group: type[Options]) -> str:
    """Add each option's help to the list of arguments, which is a docstring's second paragraph."""
    entries = [
        textwrap.fill(
            f"{keyword.name}: {option.help}", 96, subsequent_indent="    ", break_on_hyphens=False
        )
        for _, keyword, option in declared(group)
    ]
    paragraphs = docstring.split("\n\n")
    paragraphs[1:2] = ["\n".join([*paragraphs[1:2], *entries])]
    return "\n\n".join(paragraphs)
