"""An existing database, whose records are passed on as they are."""

import pickle
from collections.abc import Callable
from copy import copy
from functools import partial

from caffedb._format.arrays import Shape, as_indices
from caffedb._store.integrity import BlockChecker
from caffedb._store.keys import unpadded_warning
from caffedb._store.scan import scan
from caffedb._store.view import View
from caffedb._util.digest import digest_of
from caffedb.errors import UsageError
from caffedb.reader import Database, view_of
from caffedb.sources._base import BLOCK_BYTES, Block, Positions, Source, SourceInfo


def database(path: Database) -> Source:
    """The records of a database, of several, or of a Reader or its slice, without decoding.

    Keys are kept. If the build shuffles or there are several databases, they are numbered
    afresh, and each keeps what it held beside a running number.
    """
    return DatabaseSource(view_of(path))


class DatabaseSource(Source):
    def __init__(self, view: View) -> None:
        if view.flips_channels:
            raise UsageError(
                "records are copied as stored, so open the Reader without channel_order"
            )
        self._view, self._checker = view, BlockChecker(view)
        self._is_on_a_worker = False
        self._keeps_keys = len(view.paths) == 1 and view.keys_ascend
        if view.is_encoded:
            self._refuse_decoding()
        order = view.channel_order
        if order is None and "rgb" in view.joined.presumed_orders and view.colours:
            order = view.colours.rely_on()  # New keys would hide what the guess rests on.
        self.info = SourceInfo(
            name=view.name,
            count=len(view),
            block_size=min(4096, view.records_in(4 * BLOCK_BYTES)),
            inputs=tuple(view.files),
            version=digest_of((view.version, view.selection_digest, self._keeps_keys)),
            class_names=view.class_names,
            channel_order=order,
        )

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        sent._is_on_a_worker = True
        return partial(pickle.loads, pickle.dumps(sent))

    def place(self, position: int) -> str:
        return self._view.place(position)

    def records(self, positions: Positions) -> Block:
        chosen, is_in_order = as_indices(positions), isinstance(positions, range)
        # A copy gets fresh checksums, which must not vouch for damaged records. But in a
        # shuffle, each of many workers would have to read the whole database for this.
        if is_in_order or not self._is_on_a_worker:
            self._checker.check(chosen)
        _, kinds = scan(self._view, chosen, whole=True)
        if None in kinds:
            self._refuse_decoding()
        shapes: dict[Shape, str] = {}
        for kind in filter(None, dict.fromkeys(kinds)):
            shapes.setdefault(kind.shape, self.place(positions[kinds.index(kind)]))
        values = self._view.values(chosen)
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
