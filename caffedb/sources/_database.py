"""An existing database, whose records are passed on as they are."""

import pickle
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import Indices, Shape, as_indices, as_labels
from caffedb._store.integrity import BlockChecker
from caffedb._store.keys import unpadded_warning
from caffedb._store.scan import scan
from caffedb._store.view import View
from caffedb._util.digest import digest_of
from caffedb._util.wording import located, warn
from caffedb.datum import with_label
from caffedb.errors import UsageError
from caffedb.reader import Database, view_of
from caffedb.sources._base import BLOCK_BYTES, Block, Positions, Source, SourceInfo


def database(path: Database, relabel: ArrayLike | None = None) -> Source:
    """A source of the records of existing databases, which are copied without decoding.

    path: the records. A slice or a selection of a Reader gives just those. If the Reader has
        targets, they go to the build's `labels_out`.
    relabel: a new label for each record.

    The records keep their keys. They are numbered again only if the build shuffles or appends, if
    there are several databases, or if a Reader repeats or reorders records. Each new key then ends
    in the old one, without its running number.
    """
    view = view_of(path)
    with located(f"relabel, for {view.name}"):
        labels = None if relabel is None else as_labels(relabel, len(view))
    if labels is not None and view.class_names and labels.max(initial=0) >= len(view.class_names):
        warn(f"{view.name}: the new label {labels.max()} has no class name")
    return DatabaseSource(view, labels)


class DatabaseSource(Source):
    def __init__(self, view: View, labels: Indices | None = None) -> None:
        if view.flips_channels:
            raise UsageError(
                "records are copied as stored, so open the Reader without channel_order"
            )
        self._view, self._checker = view, BlockChecker(view)
        self._labels, self._is_on_a_worker = labels, False
        self._targets: DatabaseSource | None = None
        self._keeps_keys = len(view.paths) == 1 and view.keys_ascend
        if view.is_encoded:
            self._refuse_decoding()
        order = view.channel_order
        if order is None and view.may_be_rgb and view.colours:
            order = view.colours.rely_on()  # New keys would hide what the guess rests on.
        others = [] if labels is None else [digest_of(labels.tobytes())]
        others += [] if view.targets is None else [view.targets.content_digest]
        self.info = SourceInfo(
            name=view.name,
            count=len(view),
            block_size=min(4096, view.records_in(4 * BLOCK_BYTES)),
            inputs=tuple(view.files),
            version=digest_of((view.version, view.selection_digest, self._keeps_keys, *others)),
            class_names=view.class_names,
            target_class_names=None if view.targets is None else view.targets.class_names,
            channel_order=order,
        )

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        sent._is_on_a_worker = True
        return partial(pickle.loads, pickle.dumps(sent))

    def place(self, position: int) -> str:
        return self._view.place(position)

    def presumed_order(self) -> str | None:
        return self._view.served_order if self._view.colours else None

    def check_labels(self, *, has_labels_out: bool) -> None:
        targets = self._view.targets
        if targets is None:
            super().check_labels(has_labels_out=has_labels_out)
        elif not has_labels_out:
            warn(f"the targets of {self.info.name} are not copied; labels_out would take them")
        self._targets = DatabaseSource(targets) if targets is not None and has_labels_out else None

    def records(self, positions: Positions) -> Block:
        block = self._own_records(positions)
        if self._targets is None:
            return block
        return replace(block, label_values=self._targets._own_records(positions).values)

    def _own_records(self, positions: Positions) -> Block:
        chosen, is_in_order = as_indices(positions), isinstance(positions, range)
        # A copy gets fresh checksums, which must not vouch for damaged records. But in a
        # shuffle, each of many workers would have to read the whole database for this.
        if is_in_order or not self._is_on_a_worker:
            self._checker.check(chosen)
        labels, kinds = scan(self._view, chosen, whole=True)
        if None in kinds:
            self._refuse_decoding()
        shapes: dict[Shape, str] = {}
        for kind in filter(None, dict.fromkeys(kinds)):
            shapes.setdefault(kind.shape, self.place(positions[kinds.index(kind)]))
        values = self._view.values(chosen)
        if self._labels is not None:
            for row in np.flatnonzero(labels != self._labels[chosen]).tolist():
                with located(self.place(positions[row])):
                    values[row] = with_label(values[row], self._labels.item(positions[row]))
        if not (is_in_order and self._keeps_keys):
            warning = self._view.unpadded_keys_warning()
            warnings = {"keys": warning} if warning else {}
            return Block(values, names=self._view.names(chosen), shapes=shapes, warnings=warnings)
        # Only these keys and the one before them, so that --limit leaves the rest unread.
        keys = self._view.keys(as_indices(range(max(positions[0] - 1, 0), positions[-1] + 1)))
        warning = unpadded_warning(keys)
        warnings = {"keys": f"{self.info.name}: {warning}"} if warning else {}
        return Block(values, keys=keys[-len(values) :], shapes=shapes, warnings=warnings)

    def _refuse_decoding(self) -> None:
        if self._view.decode != "native":
            raise UsageError(
                "records are copied as stored, so open the Reader without decode; to store the "
                "decoded pixels, write its records with Writer"
            )
