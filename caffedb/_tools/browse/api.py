"""Answer the page's requests, each with JSON or with a file and its type."""

import io
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices, as_indices
from caffedb._image.display import Colour, Display, class_colour
from caffedb._image.header import format_of
from caffedb._image.tile import are_features
from caffedb._schema import IMAGE
from caffedb._schema.classes import UNUSED, Names
from caffedb._store.scan import labels_and_shapes
from caffedb._tools.browse.columns import Column
from caffedb._tools.browse.marks import DROP, Mark, MarkEditor
from caffedb._tools.browse.scans import DAMAGED, Pending, Scans, scan_labels
from caffedb._tools.browse.views import Query, Views
from caffedb._tools.gallery import Gallery, Item
from caffedb._tools.info import spread_of
from caffedb._tools.ls import target_summaries
from caffedb._util.checks import check_whole
from caffedb._util.wording import escaped, printable, shape_text, size_text
from caffedb.errors import DataError, UsageError

Json = dict[str, Any]
Answer = Json | tuple[bytes, str]

_MOST_RECORDS, _LARGEST_SIDE = 500, 4096
_MOST_BARS, _MOST_CHOICES, _MOST_VALUES = 30_000, 1000, 4096
_SAMPLED_RECORDS = 64
_DRAWN_AT_ONCE = 4
"""How many tiles are drawn at a time. Each may decode a large photo."""


class Api:
    """These methods are the endpoints of the page. Each takes the parameters of a request."""

    def __init__(self, data: Dataset, columns: Sequence[Column]) -> None:
        self._data, self._columns, self._gallery = data, columns, Gallery(data)
        self._scans, self._marks = Scans(data), MarkEditor(data)
        self._views = Views(self._gallery, self._scans, columns, self._marks)
        self._class_names: Names = data.schema.names_of_labels or ()
        self._drawing = threading.Semaphore(_DRAWN_AT_ONCE)
        self._item = partial(self._gallery.item, has_label=False)
        self._last_item = lru_cache(1)(self._item)
        first = scan_labels(data.records.subset(slice(_SAMPLED_RECORDS)))
        if not first.shapes:
            labels_and_shapes(data.records, as_indices([0]))  # It raises why none can be read.
        self._first_side = max(next(iter(first.shapes))[1:])
        self._has_labels = self._gallery.has_labels(first.labels[first.labels != DAMAGED])
        self._gallery.check_orders()
        self.routes: dict[tuple[str, str], Callable[[Query], Answer]] = {
            ("GET", "database"): self.database,
            ("GET", "summary"): self.summary,
            ("GET", "records"): self.records,
            ("GET", "locate"): self.locate,
            ("GET", "picture"): self.picture,
            ("GET", "record"): self.record,
            ("GET", "pixel"): self.pixel,
            ("GET", "marks"): self.marks,
            ("GET", "corrections"): self.corrections,
            ("GET", "download"): self.download,
            ("POST", "mark"): self.mark,
            ("POST", "undo"): self.undo,
        }

    def close(self) -> None:
        self._scans.is_closed = True
        for store in self._marks.stores:
            store.close()
        for half in self._data.halves:
            half.records.close()

    # The whole database.

    def database(self, _: Query) -> Json:
        data, kind, names = self._data, self._data.kind, self._class_names
        is_small = self._first_side <= 64 and not (kind.is_annotation or kind.has_coordinates)
        return {
            "name": printable(data.name),
            "count": len(data),
            "size": (112 if self._columns else 96) if is_small else 160,
            "hasPictureBeside": data.targets is not None and kind is IMAGE,
            "hasLabels": self._has_labels,
            "hasTargets": kind.has_label_database or kind.is_annotation,
            "hasOverlays": kind.is_annotation or (data.targets is not None and kind.follows_image),
            "classes": [[n, printable(name)] for n, name in enumerate(names) if name != UNUSED],
            "columns": [
                {
                    "name": column.name,
                    "isText": column.texts is not None,
                    "choices": column.texts if len(column.texts or ()) <= _MOST_CHOICES else None,
                    "holdsClasses": self._has_labels and column.as_labels(names) is not None,
                }
                for column in self._columns
            ],
        }

    def summary(self, _: Query) -> Json:
        contents, data = self._scans.contents.result(), self._data
        numbers, counts = np.unique(contents.labels, return_counts=True)
        labels = Counter(dict(zip(numbers.tolist(), counts.tolist(), strict=True)))
        summary: Json = {
            "damaged": [DAMAGED, labels.pop(DAMAGED, 0)],
            "heights": spread_of(contents.shapes, axis=1),
            "widths": spread_of(contents.shapes, axis=2),
            "shapes": [[shape_text(shape), n] for shape, n in contents.shapes.most_common(3)],
            "shapeCount": len(contents.shapes),
            "bytes": size_text(sum(half.records.size_on_disk for half in data.halves)),
        }
        if self._has_labels or self._gallery.has_labels(as_indices(list(labels))):
            summary["label"] = _bars(labels, self._class_names)
        try:
            classes = self._scans.classes.result()
        except Pending as pending:
            return summary | {"pending": pending.state}
        class_counts = Counter({number: len(members) for number, members in classes.items()})
        histogram = data.kind.histogram(class_counts, data.target_half.schema.names or ())
        if classes and histogram:
            summary["shows"] = _bars(class_counts, histogram.names, data.kind.ignore_label)
            # A class 0 of a mask stays clear, and tags are not drawn.
            drawn = filter(None, classes) if data.kind.holds_classes else ()
            summary["shows"]["colours"] = {number: _css(class_colour(number)) for number in drawn}
        return summary

    # The grid.

    def records(self, query: Query) -> Json:
        parameters = dict(query)
        start = check_whole("the start", int(parameters.pop("start", 0)))
        count = check_whole("the count", int(parameters.pop("count", 0)), most=_MOST_RECORDS)
        view = self._views.of(parameters)
        self._scans.give_way()
        positions = as_indices(view.positions[start : start + count])
        records = self._tiles(positions)
        self._scans.release_pages()
        disagree = None
        if pairs := view.pairs:
            disagree = int(pairs.disagree.sum())
            for index, record in enumerate(records, start):
                record["similarity"] = pairs.similarities.item(index // 2)
                record["disagrees"] = pairs.disagree.item(index // 2)
        return {"total": len(view.positions), "disagree": disagree, "records": records}

    def locate(self, query: Query) -> Json:
        """Return where a record first stands in a view."""
        parameters, position = dict(query), self._position(query)
        del parameters["position"]
        indices = np.flatnonzero(as_indices(self._views.of(parameters).positions) == position)
        return {"index": indices.item(0) if len(indices) else None}

    def _tiles(self, positions: Indices) -> list[Json]:
        names, marks = self._gallery.names(positions), self._marks.at(positions)
        return [
            {"position": position, "name": name, "mark": mark, **self._labels_at(position)}
            | {"columns": [column.text_at(position) for column in self._columns]}
            for position, name, mark in zip(positions.tolist(), names, marks, strict=True)
        ]

    def _labels_at(self, position: int) -> Json:
        data, positions = self._data, as_indices([position])
        try:
            data.records.check(positions)
            labels = labels_and_shapes(data.records, positions)[0]
            has_label = self._has_labels or self._gallery.has_labels(labels)
            [summary] = target_summaries(data, positions, briefly=True) or [""]
        except DataError as error:
            return {"error": printable(str(error))}
        return {"label": labels.item(0) if has_label else None, "target": printable(summary)}

    def picture(self, query: Query) -> Answer:
        """Return a tile as `show` draws it. With `half`, it has only the image or the target."""
        side = check_whole("the side", int(query["side"]), least=16, most=_LARGEST_SIDE)
        with self._drawing:
            self._scans.give_way()
            read = self._last_item if "half" in query else self._item
            item = read(self._position(query))
            displays = [_adjust_display(query, *pair) for pair in enumerate(item.displays)]
            item = replace(item, displays=displays)
            item = _halves(item)[int(query["half"])] if "half" in query else item
            tile = (replace(item, targets=()) if "plain" in query else item).draw(side)
            assert tile.picture
            tile.picture.save(stream := io.BytesIO(), "PNG", compress_level=1)
            self._scans.give_way()
        return stream.getvalue(), "image/png"

    # One record.

    def record(self, query: Query) -> Json:
        position = self._position(query)
        [record] = self._tiles(as_indices([position]))
        record["key"] = escaped(self._data.records.key(position))
        try:
            item = self._last_item(position)
        except DataError as error:
            return record | {"error": printable(str(error))}
        halves = zip(_halves(item), self._data.halves, strict=False)
        legend = sorted(item.draw(16).legend.items())
        return record | {
            "halves": [_describe(part, half, position) for part, half in halves],
            "legend": [[n, printable(name), _css(rgb)] for n, (name, rgb) in legend],
            "values": _numbers_of(item),
        }

    def pixel(self, query: Query) -> Json:
        """Return the values under a point, which is given as fractions of width and height."""
        item = _halves(self._last_item(self._position(query)))[int(query["half"])]
        height, width = sizes = item.image.shape[1:]
        y = min(max(int(float(query["y"]) * height), 0), height - 1)
        x = min(max(int(float(query["x"]) * width), 0), width - 1)
        values = zip(_band_names(item), map(str, item.image[:64, y, x]), strict=False)
        texts = [f"{name} {value}".strip() for name, value in values]
        layers = [(item.kind, item.image, item.names), *item.targets]
        for kind, mask, names in layers:
            if kind.is_picture and kind.holds_classes and mask.shape[1:] == sizes:
                number = int(mask[0, y, x])
                texts.append(f"class {number} {printable(''.join(names[number : number + 1]))}")
        return {"x": x, "y": y, "values": texts}

    def _position(self, query: Query) -> int:
        return check_whole("the position", int(query["position"]), most=len(self._data) - 1)

    # Marks.

    def marks(self, _: Query) -> Json:
        marks = [mark for store in self._marks.stores for mark in store.read().values()]
        return {
            "dropped": marks.count(DROP),
            "relabelled": len(marks) - marks.count(DROP),
            "undoable": len(self._marks.undoable),
        }

    def mark(self, query: Query) -> Json:
        """Mark some records. A label that a record already has clears its mark."""
        positions = [self._position({"position": text}) for text in query["positions"].split(",")]
        marks: list[Mark] = [query.get("mark")] * len(positions)
        if query.get("mark") not in (None, DROP):
            if not self._has_labels:
                raise UsageError(f"{self._data.name} has no class labels to change")
            label = check_whole("the label", int(query["mark"]), least=-(2**31), most=2**31 - 1)
            old = labels_and_shapes(self._data.records, as_indices(positions))[0].tolist()
            marks = [None if stored == label else label for stored in old]
        self._marks.set(as_indices(positions), marks)
        return self.marks(query)

    def undo(self, query: Query) -> Json:
        return {"position": self._marks.undo()} | self.marks(query)

    def corrections(self, _: Query) -> Json:
        """Return the files of each database that has marks, and the command that applies them."""
        marked = self._marks.positions()
        is_damaged = DAMAGED in scan_labels(self._data.records.subset(marked)).labels
        with suppress(Pending):
            is_damaged |= DAMAGED in self._scans.contents.result().labels
        databases = [
            {"number": number, "files": list(store.files(store.read()))}
            | {"command": store.command(skips_bad=is_damaged)}
            for number, store in enumerate(self._marks.stores)
            if store.read()
        ]
        return {"databases": databases, "skipsBad": is_damaged}

    def download(self, query: Query) -> Answer:
        store = self._marks.stores[int(query["number"])]
        return store.files(store.read())[query["name"]].encode(), "text/plain"


def _bars(counts: Counter[int], names: Sequence[str], ignored: int | None = None) -> Json:
    """Return the bars of a histogram, in which a class without records has one too."""
    named = {n: printable(name) for n, name in enumerate(names) if name not in ("", UNUSED)}
    counts = Counter({number: 0 for number in named if number != ignored} | counts)
    bars = [[n, named.get(n, ""), count] for n, count in sorted(counts.most_common(_MOST_BARS))]
    return {"bars": bars, "count": len(counts)}


def _css(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"


def _adjust_display(query: Query, half: int, display: Display) -> Display:
    """Apply the bands and the range that the page has chosen for the image or its target."""
    bands = tuple(check_whole("a band", int(n)) for n in query.get(f"bands{half}", "").split())
    if len(bands) not in (0, 1, 3):
        raise UsageError("choose one band, or three")
    low, high = (query.get(f"{end}{half}") for end in ("low", "high"))
    return replace(
        display, bands=bands, low=float(low) if low else None, high=float(high) if high else None
    )


def _halves(item: Item) -> list[Item]:
    """Split off a target that would stand beside its image, as an item of its own."""
    for kind, target, _ in item.targets:
        if kind is IMAGE:
            display = replace(item.displays[-1], stretches=len(target) != 3)
            return [replace(item, targets=()), Item(target, (), [display])]
    return [item]


def _band_names(item: Item) -> list[str]:
    count, order = len(item.image), item.displays[0].order
    if order and count in (3, 4):
        return [*order.upper(), "A"][:count]
    return [f"band {number}" for number in range(count)] if count > 1 else [""]


def _describe(item: Item, half: Dataset, position: int) -> Json:
    image, display, datum = item.image, item.displays[0], half.records.datum(position)
    storage = f"encoded {format_of(datum.data)}" if datum.encoded else f"raw {image.dtype}"
    described: Json = {
        "shape": shape_text(image.shape),
        "storage": f"{storage}, {size_text(len(half.records.value(position)))}",
    }
    if are_features(image) or image.shape[1:] == (1, 1):
        return described
    bands = display.bands_of(image)
    return described | {
        "bands": [
            [name, *_band_statistics(band)]
            for name, band in zip(_band_names(item), image, strict=True)
        ],
        "shown": None if item.kind.is_picture and item.kind.holds_classes else bands,
        "range": [f"{end:.6g}" for end in display.range_of(image[list(bands)])],
    }


def _band_statistics(plane: Array) -> list[str]:
    """Return the least, the mean and the greatest of the finite values."""
    values = plane if plane.dtype == np.uint8 else plane[np.isfinite(plane)]
    if not values.size:
        return ["nan"] * 3
    return [f"{value:.5g}" for value in (values.min(), values.mean(dtype=np.float64), values.max())]


def _numbers_of(item: Item) -> list[list[str]]:
    """Return the name and the value of each number of a vector or of keypoints."""
    for kind, values, names in reversed([(item.kind, item.image, item.names), *item.targets]):
        if isinstance(values, np.ndarray) and (
            kind.has_coordinates or values.shape[1:] == (1, 1) or are_features(values)
        ):
            headings = kind.columns(names or tuple(map(str, range(values.size)))) or ()
            return [
                [printable(headings[n]) if n < len(headings) else str(n), str(value)]
                for n, value in enumerate(values.ravel()[:_MOST_VALUES])
            ]
    return []
