"""Define the commands for Caffe's tools and SSD's converter, which parse flags as gflags does."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

from caffedb import __version__
from caffedb._util.checks import BACKENDS, check_choice
from caffedb._util.files import decoded_name, reading
from caffedb.cli._build import say_built
from caffedb.cli._console import progress_bar, say
from caffedb.errors import DataError, NotFoundError, UsageError

_HELP = re.compile(r"-h|--?help(short|full|package|xml|on=.*|match=.*)?")
_IMAGE_FLAGS: dict[str, Any] = {
    "gray": False,
    "shuffle": False,
    "backend": "lmdb",
    "resize_width": 0,
    "resize_height": 0,
    "check_size": False,
    "encoded": False,
    "encode_type": "",
}
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)

# Every Caffe tool takes glog's flags, which change no output, and the last four of gflags itself.
_COMMON_FLAGS = {
    **dict.fromkeys(("logtostderr", "alsologtostderr", "colorlogtostderr", "log_prefix"), False),
    **dict.fromkeys(("drop_log_memory", "stop_logging_if_full_disk"), False),
    "symbolize_stacktrace": False,
    **dict.fromkeys(("minloglevel", "stderrthreshold", "v", "logbuflevel", "logbufsecs"), 0),
    **dict.fromkeys(("logemaillevel", "logfile_mode", "max_log_size", "tab_completion_columns"), 0),
    **dict.fromkeys(("log_dir", "log_link", "log_backtrace_at", "vmodule"), ""),
    **dict.fromkeys(("alsologtoemail", "logmailer"), ""),
    **dict.fromkeys(("flagfile", "fromenv", "tryfromenv", "undefok"), ""),
}


@click.group()
def caffe() -> None:
    """Run one of Caffe's data tools, with Caffe's own arguments.

    \b
    Example:
      caffedb caffe convert_imageset --resize_height=256 --resize_width=256 photos/ train.txt db
    """


class _Tool(click.Command):
    """This command takes gflags' spellings, which click cannot parse."""

    def __init__(self, run: Callable[..., None], arguments: str, flags: dict[str, Any]) -> None:
        listed = "".join(f"\n  --{name}={str(value).lower()}" for name, value in flags.items())
        epilog = f"\b\nFlags, with their defaults:{listed}" if flags else None
        super().__init__(
            run.__name__, help=run.__doc__, epilog=epilog, options_metavar=f"[FLAGS] {arguments}"
        )
        self._run, self._arguments, self._flags = run, arguments, flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(map(_HELP.fullmatch, args)):
            return super().parse_args(ctx, ["--help"])
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        parser = _FlagParser({**self._flags, "version": False}, str(self.name))
        positional, flags = parser.parse(ctx.args)
        if flags.pop("version"):
            say(f"{self.name} (caffedb {__version__})")
            return
        names = self._arguments.split()
        if not len(names) - self._arguments.count("[") <= len(positional) <= len(names):
            raise UsageError(f"{self.name} takes {self._arguments}, but got {positional}")
        try:
            self._run(*positional, **flags)
        except (DataError, NotFoundError) as error:
            # Caffe's flags have underscores. One with a hyphen is advice for our own command.
            if not re.search(r"(?<= )--[a-z]+-[a-z]", re.sub("`.*?`", "", str(error))):
                raise
            raise type(error)(f"{error}, which `caffedb build images --list` takes") from None


def _tool(arguments: str, **flags: bool | int | str) -> Callable[[Callable[..., None]], None]:
    return lambda run: caffe.add_command(_Tool(run, arguments, flags))


@_tool("IMAGES LABELS DB", backend="lmdb")
def convert_mnist_data(*arguments: str, **flags: Any) -> None:
    """Build a database from MNIST's IDX files.

    IMAGES and LABELS are the two files, and DB is the new database. --backend is lmdb or leveldb.

    \b
    Example:
      caffedb caffe convert_mnist_data train-images-idx3-ubyte train-labels-idx1-ubyte db
    """
    _convert("convert_mnist_data", *arguments, **flags)


@_tool("IN_DIR OUT_DIR BACKEND")
def convert_cifar_data(*arguments: str) -> None:
    """Build the two databases of CIFAR-10.

    IN_DIR holds the batch files, and BACKEND is lmdb or leveldb. The databases are
    cifar10_train_BACKEND and cifar10_test_BACKEND, in OUT_DIR.

    \b
    Example:
      caffedb caffe convert_cifar_data cifar-10-batches-bin out lmdb
    """
    _convert("convert_cifar_data", *arguments)


@_tool("ROOT LIST DB", **_IMAGE_FLAGS)
def convert_imageset(*arguments: str, **flags: Any) -> None:
    """Build a database from a list of images.

    Each line of LIST has the path of an image under ROOT, and its label. DB is the new database.

    --gray stores one channel, --shuffle stores the records in a random order, and --backend is lmdb
    or leveldb. Give both --resize_width and --resize_height to resize the images. --check_size
    makes images of different sizes an error. --encoded stores image files instead of pixels, and
    --encode_type stores them as jpg or png.

    \b
    Example:
      caffedb caffe convert_imageset --shuffle photos/ train.txt db
    """
    _convert("convert_imageset", *arguments, **flags)


@_tool(
    "ROOT LIST DB",
    anno_type="classification",
    label_type="xml",
    label_map_file="",
    check_label=False,
    min_dim=0,
    max_dim=0,
    **_IMAGE_FLAGS,
)
def convert_annoset(*arguments: str, **flags: Any) -> None:
    """Build a database for SSD from a list of images and their annotations.

    With --anno_type=detection, each line of LIST has the path of an image under ROOT, and that of
    its annotation. Otherwise it has a label, as for convert_imageset. DB is the new database.

    --label_type is xml, json or txt. --label_map_file numbers the classes, and --check_label
    refuses a name that it repeats. --min_dim enlarges a shorter side to that, and --max_dim limits
    the longer one. --gray, --shuffle, --backend, --resize_width, --resize_height, --check_size,
    --encoded and --encode_type are those of convert_imageset.

    \b
    Example:
      caffedb caffe convert_annoset --anno_type=detection --label_map_file=map.prototxt voc/ list db
    """
    _convert("convert_annoset", *arguments, **flags)


@_tool("DB [OUT]", backend="lmdb")
def compute_image_mean(db: str, out: str | None = None, *, backend: str) -> None:
    """Compute the mean image of a database.

    It prints each channel's mean, and writes the image to OUT, which is replaced if it exists. The
    backend is found from DB itself, whichever one --backend names.

    \b
    Example:
      caffedb caffe compute_image_mean db mean.binaryproto
    """
    from caffedb._tools.mean import summarise

    check_choice("--backend", backend, BACKENDS)  # The content shows which backend it is.
    with progress_bar() as progress:
        sums = summarise(
            Path(db), Path(out) if out else None, overwrite=True, moments=False, progress=progress
        )
    for channel, mean in enumerate(sums.mean().mean(axis=(1, 2), dtype=float)):
        say(f"mean_value channel [{channel}]: {mean:.6g}")


def _convert(tool: str, *arguments: str, **flags: Any) -> None:
    from caffedb._tools import caffe_tools
    from caffedb.builder._run import run

    jobs = getattr(caffe_tools, tool)(*arguments, **flags)
    with progress_bar() as progress:
        reports = run(jobs, progress)
    for job, report in zip(jobs, reports, strict=True):
        say_built(report, job.out.path)


class _FlagParser:
    """This parser sets flags in order, so the last value of each holds, wherever it is from."""

    def __init__(self, defaults: dict[str, Any], tool: str) -> None:
        self._defaults, self._tool = defaults, tool
        self._flags: dict[str, Any] = {**_COMMON_FLAGS, **defaults}
        self._unknown: dict[str, str] = {}
        self._open_files: list[str] = []

    def parse(self, words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
        """Return the positional arguments, and each flag's value in the type of its default."""
        positional = self._read(words)
        excused = self._flags["undefok"].split(",")
        for name, word in self._unknown.items():
            if name not in excused and name.removeprefix("no") not in excused:
                known = ", ".join(f"--{flag}" for flag in self._defaults)
                raise UsageError(f"unknown flag {word}; this tool's flags are: {known}")
        return positional, {name: self._flags[name] for name in self._defaults}

    def _read(self, words: Sequence[str]) -> list[str]:
        """Set the flags among `words`, and return the rest."""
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
            if name[:2] == "no" and isinstance(self._flags.get(name[2:]), bool) and not has_value:
                self._set(name[2:], "false")
            elif name not in self._flags:
                self._unknown[name] = word
            elif has_value or isinstance(self._flags[name], bool):
                self._set(name, value if has_value else "true")
            elif (following := next(remaining, None)) is not None:
                self._set(name, following)
            else:
                raise UsageError(f"the flag {word} needs a value")
        return positional

    def _set(self, name: str, value: str) -> None:
        self._flags[name] = _parse_value(name, value, self._flags[name])
        for item in filter(None, value.split(",")):
            if name == "flagfile":
                self._read_file(item)
            elif name in ("fromenv", "tryfromenv"):
                self._read_variable(item, is_required=name == "fromenv")

    def _read_variable(self, name: str, *, is_required: bool) -> None:
        if name in ("fromenv", "tryfromenv"):
            raise UsageError(f"--{name} cannot itself come from the environment")
        if (value := os.environ.get(f"FLAGS_{name}")) is not None:
            self._read([f"--{name}={value}"])
        elif is_required:
            raise UsageError(f"--fromenv names {name}, but FLAGS_{name} is not set")

    def _read_file(self, path: str) -> None:
        """Read one flag from each line. Other lines name the programs that later flags are for."""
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
                self._read([line])
            follows_programs = not line.startswith("-")
        self._open_files.pop()


def _parse_value(name: str, value: str, default: object) -> object:
    try:
        if isinstance(default, bool):
            return _BOOLEANS[value.lower()]
        base = 16 if value.lower().startswith("0x") else 10
        return int(value, base) if isinstance(default, int) else value
    except (KeyError, ValueError):
        expected = "true or false" if isinstance(default, bool) else "a whole number"
        raise UsageError(f"--{name} must be {expected}, not {value!r}") from None
