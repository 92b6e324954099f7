"""How `caffedb info` prints."""

import json
from collections import Counter

from caffedb._messages import printable, shape_text, size_text, some_of
from caffedb._tools.info import DatabaseInfo, MeanInfo

_MOST_LABELS = 20
_BAR_WIDTH = 30


def info_json(info: DatabaseInfo | MeanInfo) -> str:
    if isinstance(info, MeanInfo):
        return json.dumps({"kind": "mean", **vars(info)}, indent=2)
    fields = {
        "kind": "database",
        **vars(info),
        "shapes": {shape_text(shape): count for shape, count in info.shapes.most_common()},
        "labels": dict(sorted(info.labels.items())),
    }
    return json.dumps(fields, indent=2, default=lambda key: key.decode(errors="backslashreplace"))


def info_text(info: DatabaseInfo | MeanInfo) -> str:
    if isinstance(info, MeanInfo):
        means = " ".join(f"{mean:.{2 if abs(mean) >= 1 else 4}f}" for mean in info.channel_means)
        return _table({"mean image": shape_text(info.shape), "channel means": means})
    rows = {"records": f"{info.count:,}", "size": size_text(info.size)}
    if info.first_key is None or info.last_key is None:
        return _table(rows)
    rows["shapes"] = _tally(Counter({shape_text(shape): n for shape, n in info.shapes.items()}))
    rows["storage"] = _tally(info.storage)
    if info.channel_order:
        rows["channel order"] = info.channel_order.upper()
    elif info.guessed_order:
        rows["channel order"] = f"not recorded; taken as {info.guessed_order.upper()}"
    rows["first key"], rows["last key"] = printable(info.first_key), printable(info.last_key)
    rows["labels"] = (
        f"{len(info.labels):,} distinct, from {min(info.labels)} to {max(info.labels)}; "
        f"{min(info.labels.values()):,} to {max(info.labels.values()):,} records each"
    )
    return "\n".join([_table(rows), *_histogram(info)])


def _table(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def _tally(counts: Counter[str]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return some_of([f"{name} ({count:,})" for name, count in counts.most_common()])


def _histogram(info: DatabaseInfo) -> list[str]:
    names = dict(enumerate(info.class_names or ()))
    shown = sorted(info.labels)[:_MOST_LABELS]
    digits = max(len(str(label)) for label in shown)
    titles = [f"{label:>{digits}} {printable(names.get(label, ''))[:30]}" for label in shown]
    most, width = max(info.labels.values()), max(map(len, titles))
    lines = []
    for label, title in zip(shown, titles, strict=True):
        count = info.labels[label]
        bar = "#" * max(1, round(_BAR_WIDTH * count / most))
        lines.append(f"  {title:<{width}} {count:>{len(f'{most:,}')},}  {bar}")
    if len(info.labels) > len(shown):
        lines.append(f"  and {len(info.labels) - len(shown):,} more labels; --json lists all")
    return lines
