"""One line for each record."""

from collections.abc import Iterator

from caffedb._format.arrays import Indices
from caffedb._store.keys import escaped
from caffedb._store.scan import labels_and_shapes
from caffedb._store.view import View
from caffedb._util.wording import shape_text

_BYTES_AT_ONCE = 1 << 20


def listed(view: View, chosen: Indices | None, *, is_ascii: bool) -> Iterator[list[list[str]]]:
    """Position, key, label, class name and shape, for a few records at a time."""
    names = [
        escaped(name.encode(errors="surrogateescape"), is_ascii=is_ascii)
        for name in view.class_names or ()
    ]
    for rows in (view if chosen is None else view.subset(chosen)).chunks(_BYTES_AT_ONCE):
        positions = rows if chosen is None else chosen[rows]
        labels, shapes = labels_and_shapes(view, positions)
        texts = {shape: shape_text(shape) for shape in set(shapes)}
        yield [
            [
                str(position),
                escaped(key, is_ascii=is_ascii),
                str(label),
                names[label] if 0 <= label < len(names) else "",
                texts[shape],
            ]
            for position, key, label, shape in zip(
                positions.tolist(), view.keys(positions), labels.tolist(), shapes, strict=True
            )
        ]
