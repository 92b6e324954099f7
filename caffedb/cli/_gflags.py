"""Command lines as gflags reads them."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from caffedb._util.files import decoded_name, reading
from caffedb.errors import UsageError

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)

# Every Caffe tool takes glog's flags, and scripts pass them. They change no output.
_LOGGING_FLAGS = {
    **dict.fromkeys(("logtostderr", "alsologtostderr", "colorlogtostderr", "log_prefix"), False),
    **dict.fromkeys(
        ("drop_log_memory", "stop_logging_if_full_disk", "symbolize_stacktrace"), False
    ),
    **dict.fromkeys(("minloglevel", "stderrthreshold", "v", "logbuflevel", "logbufsecs"), 0),
    **dict.fromkeys(("logemaillevel", "logfile_mode", "max_log_size", "tab_completion_columns"), 0),
    **dict.fromkeys(("log_dir", "log_link", "log_backtrace_at", "vmodule"), ""),
    **dict.fromkeys(("alsologtoemail", "logmailer"), ""),
}
# gflags' own. Each takes a list with commas.
_LIST_FLAGS = dict.fromkeys(("flagfile", "fromenv", "tryfromenv", "undefok"), "")


def parse_gflags(
    words: Sequence[str], defaults: Mapping[str, bool | int | str], tool: str
) -> tuple[list[str], dict[str, Any]]:
    """The positional arguments, and each flag's value in the type of its default."""
    parser = _Parser(defaults, tool)
    positional = parser.read(words)
    excused = parser.flags["undefok"].split(",")
    for name, word in parser.unknown.items():
        if name not in excused and name.removeprefix("no") not in excused:
            known = ", ".join(f"--{known}" for known in defaults)
            raise UsageError(f"unknown flag {word}; this tool's flags are: {known}")
    return positional, {name: parser.flags[name] for name in defaults}


class _Parser:
    """Sets flags in order, so that the last word on each holds, wherever it comes from."""

    def __init__(self, defaults: Mapping[str, bool | int | str], tool: str) -> None:
        self.flags: dict[str, Any] = {**_LOGGING_FLAGS, **_LIST_FLAGS, **defaults}
        self.unknown: dict[str, str] = {}
        self._tool = tool
        self._open_files: list[str] = []

    def read(self, words: Sequence[str]) -> list[str]:
        """Sets the flags among `words`, and returns the rest."""
        positional: list[str] = []
        remaining = iter(words)
        for word in remaining:
            if word == "--":
                positional += remaining
                continue
            if word == "-" or not word.startswith("-"):
                positional.append(word)
                continue
            name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
            name = name.replace("-", "_")
            if name[:2] == "no" and isinstance(self.flags.get(name[2:]), bool) and not has_value:
                self._set(name[2:], "false")
            elif name not in self.flags:
                self.unknown[name] = word
            elif has_value or isinstance(self.flags[name], bool):
                self._set(name, value if has_value else "true")
            elif (following := next(remaining, None)) is not None:
                self._set(name, following)
            else:
                raise UsageError(f"the flag {word} needs a value")
        return positional

    def _set(self, name: str, value: str) -> None:
        self.flags[name] = _converted(name, value, self.flags[name])
        for item in filter(None, value.split(",")):
            if name == "flagfile":
                self._read_file(item)
            elif name in ("fromenv", "tryfromenv"):
                self._read_variable(item, is_required=name == "fromenv")

    def _read_variable(self, name: str, *, is_required: bool) -> None:
        if name in ("fromenv", "tryfromenv"):
            raise UsageError(f"--{name} cannot itself come from the environment")
        if (value := os.environ.get(f"FLAGS_{name}")) is not None:
            self.read([f"--{name}={value}"])
        elif is_required:
            raise UsageError(f"--fromenv names {name}, but FLAGS_{name} is not set")

    def _read_file(self, path: str) -> None:
        """One flag to a line. Other lines name the programs that the flags below are for."""
        if path in self._open_files:
            raise UsageError(f"the flag file {path} includes itself")
        with reading(path):
            lines = [decoded_name(line).strip() for line in Path(path).read_bytes().splitlines()]
        self._open_files.append(path)
        applies, follows_programs = True, False
        for line in (line for line in lines if line and not line.startswith("#")):
            if not line.startswith("-"):
                matches = any(fnmatchcase(self._tool, pattern) for pattern in line.split())
                applies = matches or (applies and follows_programs)
            elif applies:
                self.read([line])
            follows_programs = not line.startswith("-")
        self._open_files.pop()


def _converted(name: str, value: str, like: object) -> object:
    try:
        if isinstance(like, bool):
            return _BOOLEANS[value.lower()]
        base = 16 if value.lower().startswith("0x") else 10
        return int(value, base) if isinstance(like, int) else value
    except (KeyError, ValueError):
        wanted = "true or false" if isinstance(like, bool) else "a whole number"
        raise UsageError(f"--{name} must be {wanted}, not {value!r}") from None
