"""Dividing a database into a training and a validation set."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.pairs import check_can_be_written
from caffedb._dataset.targets import counts_in_each
from caffedb._format.arrays import Array, Indices
from caffedb._options.building import BuildOptions
from caffedb._schema import infer_kind
from caffedb._schema.classes import Names, composed
from caffedb._store.scan import all_labels
from caffedb._tools.dividing import Memberships, in_folds, in_groups, linked, stratified
from caffedb._tools.duplicates import links_in
from caffedb._util.checks import MAX_SEED, Progress, check_whole
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, option, quoted, shape_text, some_of, warn
from caffedb.builder._job import plan_job
from caffedb.builder._run import Report, run
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, whole_dataset_of
from caffedb.sources._database.source import DatabaseSource

_EXTENSION = re.compile(r"\.[A-Za-z]{3,4}\Z")


def split(
    database: Database,
    train: StrPath,
    val: StrPath,
    *,
    val_fraction: float | None = None,
    group: str | re.Pattern[str] | None = None,
    groups: ArrayLike | None = None,
    folds: int | None = None,
    fold: int | None = None,
    near: bool = False,
    seed: int = 0,
    targets: Database | None = None,
    labels_out: Sequence[StrPath] | None = None,
    no_targets: bool = False,
    stored_order: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> tuple[Report, Report]:
    """Divide a database into a training set and a validation set, and return their reports.

    database: the records to divide. It is not changed.
    train, val: the folders of the two new databases.
    val_fraction: the share of each label's records that goes to `val`, between 0 and 1. By default
        it is 0.1.
    group: a regular expression that is searched for in each record's file name. Records with the
        same match stay together. If it has parentheses, only what they match counts.
    groups: a number or a text for each record, in the place of `group`.
    folds, fold: divide the records into `folds` parts, and give `val` the part `fold`, from 0. With
        the same seed, the parts together have every record once.
    near: also keep together the copies that `duplicates` finds with `near`.
    seed: the seed of the random choice.
    targets: a database of masks or vectors with the same keys, unless the Reader has its own or
        the images were built with theirs.
    labels_out: the folders for the targets of `train` and of `val`.
    no_targets: leave the images' targets behind.
    stored_order: "rgb" or "bgr", for a database that does not record the order of its colours.
    overwrite: replace databases that are already there.
    progress: a function that is called with the number of records that are done, and the total.

    Both sets keep their keys and their order, and equal images stay in one set. All the outputs
    appear together. With groups or folds, each class has its share as nearly as the groups allow,
    and a class that one set lacks gets a warning.
    """
    data = whole_dataset_of(
        database, targets, no_targets=no_targets, required=True, stored_order=stored_order
    )
    choice = Choice(data, val_fraction, group, groups, folds, fold, near, seed)
    return choice.write(train, val, labels_out, overwrite, progress)


@dataclass(frozen=True)
class Choice:
    data: Dataset
    val_fraction: float | None
    """None if the user has not stated one."""
    group: str | re.Pattern[str] | None
    groups: ArrayLike | None
    folds: int | None
    fold: int | None
    near: bool
    seed: int

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, most=MAX_SEED)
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
        if self.folds is None and self.fold is None:
            return
        if self.folds is None or self.fold is None:
            raise UsageError(
                f"{option('folds')} K and {option('fold')} I go together; I is from 0 to K - 1"
            )
        check_whole("fold", self.fold, most=check_whole("folds", self.folds, least=2) - 1)
        if self.val_fraction is not None:
            raise UsageError(
                f"{option('folds')} decides the share, so leave out {option('val_fraction')}"
            )

    @property
    def is_plain(self) -> bool:
        return self.folds is None and self._groups is None

    def write(
        self,
        train: StrPath,
        val: StrPath,
        labels_out: Sequence[StrPath] | None,
        overwrite: bool,
        progress: Progress | None,
    ) -> tuple[Report, Report]:
        if labels_out is not None and (
            not isinstance(labels_out, tuple | list) or len(labels_out) != 2
        ):
            raise UsageError("labels_out takes two folders, for the targets of train and of val")
        check_can_be_written(self.data)
        if not labels_out and (unfit := DatabaseSource(self.data).unfit):
            raise unfit  # Before the images are compared.
        outs = [None, None] if labels_out is None else list(map(Path, labels_out))
        jobs = [
            plan_job(
                DatabaseSource(self.data.subset(np.flatnonzero(chosen))),
                Path(path),
                BuildOptions(labels_out=out, overwrite=overwrite),
            )
            for chosen, path, out in zip(
                (~self._in_val, self._in_val), (train, val), outs, strict=True
            )
        ]
        train_report, val_report = run(jobs, progress)
        if not self.is_plain:
            shares = self.class_shares.items()
            for path, none in ((train, 1), (val, 0)):
                if lacking := [name for name, share in shares if share == none]:
                    warn(
                        f"{path} has nothing of the class {some_of(lacking)}, which has too few "
                        "records or groups for this split"
                    )
        return train_report, val_report

    @cached_property
    def class_shares(self) -> dict[str, float]:
        """The share of each class's records that is in the validation set."""
        members, names = self._classes
        classes, places = np.unique(members.classes, return_inverse=True)
        shares = np.bincount(places, self._in_val[members.records]) / np.bincount(places)
        shown = (quoted(names[n]) if 0 <= n < len(names) else str(n) for n in classes.tolist())
        return dict(zip(shown, shares.tolist(), strict=True))

    @cached_property
    def _in_val(self) -> Array:
        data, count, fraction = self.data, len(self.data), self.val_fraction or 0.1
        if self.is_plain:
            if not 0 < round(fraction * count) < count:
                raise DataError(
                    f"{data.name}: a {option('val_fraction')} of {fraction} of its {count:,} "
                    "records would leave one of the sets empty"
                )
            return stratified(all_labels(data.records), fraction, self.seed)
        groups, wanted = self._groups, self.folds or 2
        if (found := count if groups is None else int(groups.max(initial=-1)) + 1) < wanted:
            what = counted(found, "record" if groups is None else "group")
            stated = self._stated_groups()
            are_linked = found < (count if stated is None else stated.max(initial=-1) + 1)
            hint = _about_patterns() * bool(self.group)
            hint = (
                f", as {'similar' if self.near else 'equal'} images stay together"
                if are_linked
                else hint
            )
            raise DataError(f"{data.name} has {what}, too few for {wanted} parts{hint}")
        members = self._classes[0]
        if groups is None and np.array_equal(members.records, np.arange(count)):
            parts = in_folds(members.classes, wanted, self.seed)
        else:
            shares = (
                np.full(wanted, 1 / wanted) if self.folds else np.array([fraction, 1 - fraction])
            )
            groups = np.arange(count, dtype=np.int64) if groups is None else groups
            parts = in_groups(groups, members, shares, self.seed)
        in_val: Array = parts == (self.fold or 0)
        return in_val

    @cached_property
    def _classes(self) -> tuple[Memberships, Names]:
        """The labels, or where those are all the same, the classes that the targets show."""
        data, labels = self.data, all_labels(self.data.records)
        if (labels != labels[0]).any() or not data.shows_classes:
            return Memberships(np.arange(len(data)), labels), data.schema.names_of_labels or ()
        each, discarded = enumerate(counts_in_each(data)), data.kind.discarded
        pairs = np.fromiter(
            (own for at, shown in each for n in shown if n != discarded for own in (at, n)),
            np.int64,
        )
        return Memberships(pairs[::2], pairs[1::2]), data.holder.schema.names or ()

    @cached_property
    def _groups(self) -> Indices | None:
        """Numbered from 0. Equal images are in one, and so are all that are grouped with them."""
        data, groups = self.data, self._stated_groups()
        holds_images = (
            not data.schema.target.has_own_database and infer_kind(data.part.form()).is_picture
        )
        if not (holds_images or self.near):
            return groups
        stated = np.arange(len(data), dtype=np.int64) if groups is None else groups
        joined = linked(stated, links_in(data, near=self.near))
        return groups if np.array_equal(joined, stated) else joined

    def _stated_groups(self) -> Indices | None:
        if self.group is not None:
            given: Sequence[Any] = _matches(self.data, self.group)
        elif self.groups is not None:
            if (array := np.asarray(self.groups)).shape != (len(self.data),):
                raise UsageError(
                    f"groups needs a value for each of the {len(self.data):,} records, but it is "
                    f"{shape_text(array.shape)}"
                )
            given = array.tolist()
            if missing := [at for at, own in enumerate(given) if own is None or own != own]:
                raise DataError(f"groups has no value at position {missing[0]}; give each a group")
        else:
            return None
        numbers: dict[object, int] = {}
        return np.fromiter((numbers.setdefault(own, len(numbers)) for own in given), np.int64)


def _matches(data: Dataset, given: str | re.Pattern[str]) -> list[tuple[str, ...]]:
    pattern, flags = (given, 0) if isinstance(given, str) else (given.pattern, given.flags)
    try:
        search = re.compile(composed(pattern), flags).search
    except re.error as error:
        raise UsageError(
            f"{option('group', pattern)} is no regular expression, such as 'patient\\d+' ({error})"
        ) from None
    found, takes_extensions = [], True
    names = (name for own in data.records.pieces() for name in data.records.names(own))
    for position, name in enumerate(names):
        match = search(composed(name.decode(errors="surrogateescape")))
        if not any(parts := (match.groups() or (match[0],)) if match else ()):
            raise DataError(
                f"{data.records.place(position)}: its name {quoted(name)} does not match "
                f"{option('group', pattern)}; change the pattern, or leave the record out with "
                "`caffedb copy --without`"
                if name
                else (
                    f"{data.records.place(position)}: its key has no file name for "
                    f"{option('group')} to match; in Python, split takes a group for each record "
                    "as `groups`"
                )
            )
        found.append(parts)
        takes_extensions &= any(_EXTENSION.search(part or "") for part in parts)
    # A match that includes the extension groups only namesakes, of which there may be a few.
    alone = list(Counter(found).values()).count(1)
    if alone == len(found) > 1 or (takes_extensions and 2 * alone > len(found) > 1):
        raise DataError(
            f"{data.name}: {alone:,} of its {len(found):,} names have a match of {option('group')} "
            f"that no other has, so they would not stay together{_about_patterns()}"
        )
    return found


def _about_patterns() -> str:
    return (
        f"; {option('group')} is a regular expression, such as 'patient\\d+', and if it has "
        "parentheses, only what they match counts"
    )
