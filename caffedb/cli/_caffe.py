"""Caffe's four tools and SSD's converter, with their own arguments."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from caffedb import __version__
from caffedb._util.checks import BACKENDS, check_choice
from caffedb.cli._build import say_built
from caffedb.cli._console import progress_bar, say
from caffedb.cli._gflags import parse_gflags
from caffedb.errors import UsageError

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


@click.group()
def caffe() -> None:
    """Run one of Caffe's data tools, with Caffe's own arguments.

    \b
    Example:
      caffedb caffe convert_imageset --resize_height=256 --resize_width=256 photos/ train.txt db
    """


class _Tool(click.Command):
    """Takes gflags' spellings, which click cannot parse."""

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
        positional, flags = parse_gflags(
            ctx.args, {**self._flags, "version": False}, str(self.name)
        )
        if flags.pop("version"):
            say(f"{self.name} (caffedb {__version__})")
            return
        names = self._arguments.split()
        if not len(names) - self._arguments.count("[") <= len(positional) <= len(names):
            raise UsageError(f"{self.name} takes {self._arguments}, but got {positional}")
        self._run(*positional, **flags)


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

    check_choice("--backend", backend, BACKENDS)  # Which one it is shows in its content.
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
