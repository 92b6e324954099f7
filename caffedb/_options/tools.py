"""Declare the options of the jobs that work on existing databases, and of `download`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from caffedb._options import (
    Options,
    choice,
    common,
    flag,
    fraction,
    number,
    path,
    python_only,
    text,
)
from caffedb._options.common import SelectOptions
from caffedb._util.checks import CHANNEL_ORDERS, DECODE_MODES, Progress, check_choice, check_whole
from caffedb._util.files import StrPath
from caffedb._util.wording import option
from caffedb.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from caffedb.reader import Database


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _InputOptions(Options):
    title: ClassVar[str] = Options.title

    targets: Database | None = common.targets()
    no_targets: bool = common.no_targets()
    stored_order: str | None = common.stored_order()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class InfoOptions(Options):
    targets: Database | None = common.targets()
    progress: Progress | None = common.progress()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MeanOptions(Options):
    decode: str = choice(
        'How encoded records are decoded. "native" keeps each file\'s channels.',
        DECODE_MODES,
        "native",
    )
    ray: str | None = text('Run on the Ray cluster at this address, such as "auto".', "ADDRESS")
    overwrite: bool = common.overwrite()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SplitOptions(_InputOptions):
    val_fraction: float | None = fraction(
        "The share of each label's records that goes to the validation set, between 0 and 1. By "
        "default it is 0.1."
    )
    group: str | re.Pattern[str] | None = text(
        "Keep records together whose file names have the same match of this regular expression. If "
        "it has parentheses, only what they match counts.",
        "PATTERN",
    )
    groups: ArrayLike | None = python_only(
        "A number or a text for each record, in place of `group`."
    )
    folds: int | None = number(
        "Divide the records into this many folds. With the same seed, the folds together have "
        "every record once.",
        metavar="K",
        least=2,
    )
    fold: int | None = number("The fold that is the validation set, counted from 0.", metavar="I")
    near: bool = flag("Also keep together the near copies that caffedb's duplicates finds.")
    seed: int = common.seed()
    labels_out: Sequence[StrPath] | None = path(
        "The two new databases of the targets, for training and for validation.",
        "TRAIN VAL",
        nargs=2,
    )
    overwrite: bool = common.overwrite()
    progress: Progress | None = common.progress()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.val_fraction is not None and not 0 < self.val_fraction < 1:
            raise UsageError(
                f"{option('val_fraction')} must be between 0 and 1, not {self.val_fraction}"
            )
        if not isinstance(self.group, str | re.Pattern | None):
            raise UsageError(
                "group is a regular expression; a value for each record goes to groups"
            )
        if self.group is not None and self.groups is not None:
            raise UsageError("group and groups both say which records stay together; give one")
        is_pair = isinstance(self.labels_out, tuple | list) and len(self.labels_out) == 2
        if self.labels_out is not None and not is_pair:
            raise UsageError("labels_out takes two folders, for the targets of train and of val")
        if (self.folds is None) != (self.fold is None):
            raise UsageError(
                f"{option('folds')} K and {option('fold')} I go together; I is from 0 to K - 1"
            )
        if self.folds:
            check_whole("fold", self.fold or 0, most=self.folds - 1)
        if self.folds and self.val_fraction:
            raise UsageError(
                f"{option('folds')} decides the share, so leave out {option('val_fraction')}"
            )


@dataclass(frozen=True, eq=False, repr=False)
class DuplicatesOptions(Options):
    other: Database | None = python_only(
        "Where to look for them, such as a test set. By default it is among the earlier records."
    )
    _: KW_ONLY
    near: bool = flag(
        "Also find copies that were resized, stretched, recompressed, mirrored or made gray."
    )
    stored_order: str | None = common.stored_order()
    progress: Progress | None = common.progress()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExportOptions(_InputOptions, SelectOptions):
    by_class: bool = flag("Make a subfolder for each class, which torchvision's ImageFolder reads.")
    stored_order: str | None = common.stored_order(alias="--channel-order")
    channel_order: str | None = python_only("Another name for `stored_order`. It converts nothing.")
    overwrite: bool = flag("Replace a file that already exists, once the new one is complete.")
    progress: Progress | None = common.progress()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("channel_order", self.channel_order, CHANNEL_ORDERS)
        if self.stored_order and self.channel_order not in (None, self.stored_order):
            raise UsageError(
                "export converts no colours; for that, give it a Reader with channel_order"
            )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GridOptions(Options):
    limit: int = number("How many images to draw, at most 4096.", 40, least=1, most=4096)
    tile: int | None = number(
        "The longer side of each image, from 32 to 4096 pixels. By default, a few large images are "
        "drawn large, and many are drawn small.",
        least=32,
        most=4096,
    )
    captions: Iterable[object] | None = python_only(
        "A text or a number to write under each image, such as a model's prediction."
    )
    channel_order: str | None = python_only(
        'Either "rgb" or "bgr", for arrays and for a database that does not record its order.'
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ShowOptions(GridOptions, _InputOptions, SelectOptions):
    shuffle: bool = flag("Draw a random choice of the records.")
    seed: int = common.seed()
    start: int = number("Skip this many records.", 0)
    stored_order: str | None = common.stored_order(alias="--channel-order")
    overwrite: bool = common.overwrite()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BrowseOptions(_InputOptions):
    columns: Mapping[str, Any] | StrPath | None = path(
        "A table of your own values for each record, such as a loss, to sort and filter by.", "FILE"
    )
    port: int = number("Listen on this port, or with 0 on a free one.", 0, most=65535)
    open: bool | None = python_only(
        "Whether to open the page in a web browser. By default it is opened, unless this is a "
        "notebook or there is no screen."
    )
    list_encoding: str | None = common.list_encoding()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DownloadOptions(Options):
    mirror: str | Sequence[str] = text(
        "The URL of a folder that holds the files. You may give several, which are tried in turn. "
        "No other address is then tried.",
        "URL",
        multiple=True,
        default=(),
    )
    progress: Progress | None = python_only(
        "A function that is called with the bytes of the current file that have arrived, and its "
        "size."
    )
