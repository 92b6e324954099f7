"""Choose and order the grid's records by the parameters in the page's address."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._loading.order import permutation
from caffedb._schema.classes import composed
from caffedb._tools.browse.columns import Column
from caffedb._tools.browse.marks import MarkEditor
from caffedb._tools.browse.scans import Pairs, Scans
from caffedb._tools.gallery import Gallery
from caffedb._util.checks import MAX_SEED, check_whole
from caffedb._util.wording import option, quoted, unescaped
from caffedb.errors import UsageError

Query = Mapping[str, str]


@dataclass(frozen=True)
class View:
    positions: Indices | range
    """The records in the grid's order. Among duplicates, each record follows its twin."""
    pairs: Pairs | None = None


class Views:
    """This makes the filtered and sorted views of a dataset, and caches the latest.

    The parameters are `mode`, `near`, `label`, `shows`, `search`, `shuffle`, `sort` and `down`,
    and for a column `min:NAME`, `max:NAME`, `is:NAME` and `wrong:NAME`.
    """

    def __init__(
        self, gallery: Gallery, scans: Scans, columns: Sequence[Column], marks: MarkEditor
    ) -> None:
        self._gallery, self._scans, self._marks = gallery, scans, marks
        self._columns, self._count = {column.name: column for column in columns}, len(gallery.data)
        self._cached_view = lru_cache(2)(self._view)
        self._cached_search = lru_cache(1)(self._search)

    def of(self, query: Query) -> View:
        """Return the view, or raise `Pending` if it needs a scan that is still running."""
        marked = self._marks.positions().tobytes() if query.get("mode") == "marked" else None
        return self._cached_view(frozenset(query.items()), marked)

    def _view(self, parameters: frozenset[tuple[str, str]], marked: bytes | None) -> View:
        if not (query := dict(parameters)):
            return View(range(self._count))
        passes = np.ones(self._count, bool)
        for name, value in query.items():
            passes &= self._passing(name, value)
        if query.get("mode") == "duplicates":
            self._scans.contents.result()  # The search for pairs needs these two to be done.
            self._scans.classes.result()
            pairs = self._scans.pairs["near" in query].result()
            kept = passes[pairs.positions].any(axis=1)
            pairs = Pairs(pairs.positions[kept], pairs.similarities[kept], pairs.disagree[kept])
            return View(pairs.positions.ravel(), pairs)
        positions = np.arange(self._count) if marked is None else np.frombuffer(marked, np.int64)
        positions = positions[passes[positions]]
        if "shuffle" in query:
            seed = check_whole("the seed", int(query["shuffle"]), most=MAX_SEED)
            positions = positions[permutation(len(positions), seed)]
        if "sort" in query:
            positions = self._column(query["sort"]).sorted(positions, down="down" in query)
        return View(positions)

    def _passing(self, name: str, value: str) -> Array | bool:
        test, _, heading = name.partition(":")
        if test == "label":
            return np.isin(self._scans.contents.result().labels, list(map(int, value.split(","))))
        if test == "shows":
            classes, passes = self._scans.classes.result(), np.zeros(self._count, bool)
            for number in map(int, value.split(",")):
                passes[classes.get(number, [])] = True
            return passes
        if test == "search":
            return self._cached_search(value.strip())
        if test == "wrong":
            names = self._gallery.data.schema.names_of_labels or ()
            return self._column(heading).differs_from(self._scans.contents.result().labels, names)
        return self._column(heading).passing(test, value) if heading else True

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            raise UsageError(f"there is no column {quoted(name)}; give it with {option('columns')}")
        return self._columns[name]

    def _search(self, text: str) -> Array:
        """Test whether each name holds the text in any case, or the key or number equals it."""
        records, passes = self._gallery.data.records, np.zeros(self._count, bool)
        needle = _folded(text.replace("\\", "/"))
        for positions in records.pieces(4096):
            # Folding them together is several times as fast, and no name has a line break.
            names = _folded("\n".join(self._gallery.names(positions)).replace("\\", "/"))
            passes[positions] = [needle in name for name in names.split("\n")]
            records.release_pages()
        if (position := records.seek(key := unescaped(text))) < self._count:
            passes[position] |= key in (stored := records.key(position), stored.partition(b"_")[0])
        return passes


def _folded(text: str) -> str:
    return composed(text).casefold()
