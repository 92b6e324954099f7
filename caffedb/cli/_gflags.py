"""Command lines as gflags reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

from caffedb.errors import UsageError

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)

# Every Caffe tool takes glog's flags, and scripts pass them. They change no output.
_LOGGING_FLAGS = {
    **dict.fromkeys(("logtostderr", "alsologtostderr", "colorlogtostderr"), False),
    **dict.fromkeys(("minloglevel", "stderrthreshold", "v"), 0),
    "log_dir": "",
}


def parse_gflags(
    words: Sequence[str], defaults: Mapping[str, bool | int | str]
) -> tuple[list[str], dict[str, Any]]:
    """The positional arguments, and each flag's value in the type of its default."""
    flags: dict[str, Any] = {**_LOGGING_FLAGS, **defaults}
    positional: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            positional += remaining
        elif word == "-" or not word.startswith("-"):
            positional.append(word)
        else:
            name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
            name = name.replace("-", "_")
            if name.startswith("no") and isinstance(flags.get(name[2:]), bool) and not has_value:
                name, value = name[2:], "false"
            elif name not in flags:
                known = ", ".join(f"--{known}" for known in defaults) or "none"
                raise UsageError(f"unknown flag {word}; this tool's flags are: {known}")
            elif not has_value:
                following = "true" if isinstance(flags[name], bool) else next(remaining, None)
                if following is None:
                    raise UsageError(f"the flag {word} needs a value")
                value = following
            flags[name] = _converted(name, value, flags[name])
    return positional, {name: flags[name] for name in defaults}


def _converted(name: str, value: str, like: object) -> object:
    try:
        if isinstance(like, bool):
            return _BOOLEANS[value.lower()]
        return int(value) if isinstance(like, int) else value
    except (KeyError, ValueError):
        wanted = "true or false" if isinstance(like, bool) else "a whole number"
        raise UsageError(f"--{name} must be {wanted}, not {value!r}") from None
