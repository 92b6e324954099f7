"""One line for each record."""

from collections.abc import Iterator

from caffedb._format.arrays import Indices
from caffedb._store.keys import escaped
from caffedb._store.scan import labels_and_shapes
from caffedb._store.view import View
from caffedb._targets import BOXES
from caffedb._util.options import check_key
from caffedb._util.wording import located, shape_text

_BYTES_AT_ONCE = 1 << 20


def listed(view: View, chosen: Indices | None, *, is_ascii: bool) -> Iterator[list[list[str]]]:
    """Position, key, label, class name and shape, for a few records at a time."""
    for rows in (view if chosen is None else view.subset(chosen)).chunks(_BYTES_AT_ONCE):
        positions = rows if chosen is None else chosen[rows]
        labels, shapes = labels_and_shapes(view, positions)
        texts = {shape: shape_text(shape) for shape in set(shapes)}
        names = names_at(view, positions, labels.tolist())
        cells = {name: escaped(check_key(name), is_ascii=is_ascii) for name in set(names)}
        yield [
            [str(position), escaped(key, is_ascii=is_ascii), str(label), cells[name], texts[shape]]
            for position, key, label, name, shape in zip(
                positions.tolist(),
                view.keys(positions),
                labels.tolist(),
                names,
                shapes,
                strict=True,
            )
        ]


def names_at(view: View, positions: Indices, labels: list[int]) -> list[str]:
    """Each record's class, or else what it holds as a target."""
    kind, meaning = view.target_kind, view.target_meaning
    if kind is BOXES or kind.is_picture or (kind.has_own_database and not meaning.names_of_labels):
        with located(view.name):
            return [kind.summary(record, meaning.names or ()) for record in view.values(positions)]
    names = meaning.names_of_labels or ()
    return [names[label] if 0 <= label < len(names) else "" for label in labels]
