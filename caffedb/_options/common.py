"""Declare the options that several jobs take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

from caffedb._options import Options, choice, flag, number, path, python_only, text
from caffedb._util.checks import MAX_SEED
from caffedb._util.files import StrPath

ORDERS = ("rgb", "bgr")

seed = partial(number, "The seed of the random order.", 0, most=MAX_SEED)
overwrite = partial(flag, "Replace outputs that already exist, once the new ones are complete.")
progress = partial(python_only, "A function that is called with the records done, and the total.")
targets = partial(
    path, "A label database with the same keys, unless the images already have theirs.", "DB"
)
no_targets = partial(flag, "Take only the images, and leave out their targets.")
stored_order = partial(
    choice,
    'The channel order of the input, "rgb" or "bgr", if it does not record that itself.',
    ORDERS,
)
list_encoding = partial(text, "The encoding of the text files, if it is not Unicode.", "NAME")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SelectOptions(Options):
    title: ClassVar[str] = "Selection"

    label: str | int | Iterable[str | int] = text(
        "Take only this class, by name or by number. You may give several.",
        "L",
        multiple=True,
        default=(),
    )
    only: StrPath | None = path(
        "Take only the records named in this database, or in this list of keys or file names.",
        "NAMES",
    )
    without: StrPath | None = path(
        "Leave out the images that this database has too, or the records named in this list.",
        "NAMES",
    )
    list_encoding: str | None = list_encoding()

    @cached_property
    def labels(self) -> list[str | int]:
        """The classes to take, however many were given."""
        label = self.label
        return [label] if isinstance(label, str) or not isinstance(label, Iterable) else list(label)

    @property
    def is_selection(self) -> bool:
        """Whether any test of the records is asked for."""
        return bool(self.labels) or self.only is not None or self.without is not None
