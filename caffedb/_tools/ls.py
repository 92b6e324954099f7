"""Make the lines that `caffedb ls` prints, one for each record."""

from collections.abc import Iterator

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import whole_dataset_of
from caffedb._format.arrays import Indices
from caffedb._options.common import SelectOptions
from caffedb._store.scan import labels_and_shapes
from caffedb._tools.select import select_positions
from caffedb._util.checks import check_key
from caffedb._util.wording import escaped, placed, shape_text
from caffedb.errors import DataError
from caffedb.reader import Database

_BYTES_AT_ONCE = 1 << 20


def list_records(
    database: Database, options: SelectOptions, *, is_ascii: bool
) -> Iterator[list[list[str]]]:
    """Yield the position, key, label, class name and shape of a few records at a time."""
    data = whole_dataset_of(database)
    chosen = select_positions(data, options)
    for rows in (data if chosen is None else data.subset(chosen)).records.chunks(_BYTES_AT_ONCE):
        positions = rows if chosen is None else chosen[rows]
        labels, shapes = labels_and_shapes(data.records, positions)
        texts = {shape: shape_text(shape) for shape in set(shapes)}
        names = names_at(data, positions, labels.tolist())
        cells = {name: escaped(check_key(name), is_ascii=is_ascii) for name in set(names)}
        yield [
            [str(position), escaped(key, is_ascii=is_ascii), str(label), cells[name], texts[shape]]
            for position, key, label, name, shape in zip(
                positions.tolist(),
                data.records.keys(positions),
                labels.tolist(),
                names,
                shapes,
                strict=True,
            )
        ]


def names_at(data: Dataset, positions: Indices, labels: list[int]) -> list[str]:
    """Return the name of each record's class, with a summary of its target."""
    names = data.schema.names_of_labels or ()
    classes = [names[label] if 0 <= label < len(names) else "" for label in labels]
    targets = target_summaries(data, positions)
    if data.targets is None or not targets:
        return targets or classes
    pairs = zip(classes, targets, strict=True)
    return [f"{name}; {target}" if name else target for name, target in pairs]


def target_summaries(data: Dataset, positions: Indices, *, briefly: bool = False) -> list[str]:
    """Return a summary of each target, or none if the targets say no more than the labels."""
    holder, kind, has_names = data.target_half, data.kind, data.schema.names_of_labels
    if not (data.shows_classes or kind.is_picture or (kind.has_label_database and not has_names)):
        return []
    targets, summary = [], kind.caption if briefly else kind.summary
    for position, record in zip(positions.tolist(), holder.records.values(positions), strict=True):
        try:
            targets.append(summary(record, holder.schema.names or ()))
        except DataError as error:
            raise placed(holder.records.place(position), error) from None
    return targets
