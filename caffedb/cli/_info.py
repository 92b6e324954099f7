"""How `caffedb info` prints."""

import json
from collections import Counter

from caffedb._tools.info import DatabaseInfo, MeanInfo
from caffedb._util.wording import counted, printable, shape_text, size_text, some_of

_MOST_LABELS = 20
_BAR_WIDTH = 30
_SSD_LABEL = -1


def info_json(info: DatabaseInfo | MeanInfo) -> str:
    if isinstance(info, MeanInfo):
        return json.dumps({"kind": "mean", **vars(info)}, indent=2)
    fields = {
        "kind": "database",
        "count": info.count,
        "shapes": {shape_text(shape): count for shape, count in info.shapes.most_common()},
        "storage": info.storage,
        "labels": dict(sorted(info.label_counts.items())),
        "first_key": info.first_key,
        "last_key": info.last_key,
        "size": info.size,
        "class_names": info.class_names,
        "channel_order": info.channel_order,
        "guessed_order": info.guessed_order,
        "boxes": None if info.box_counts is None else dict(sorted(info.box_counts.items())),
    }
    return json.dumps(fields, indent=2, default=lambda key: key.decode(errors="backslashreplace"))


def info_text(info: DatabaseInfo | MeanInfo) -> str:
    if isinstance(info, MeanInfo):
        means = " ".join(f"{mean:.{2 if abs(mean) >= 1 else 4}f}" for mean in info.channel_means)
        return _table({"mean image": shape_text(info.shape), "channel means": means})
    rows = {"records": f"{info.count:,}", "size": size_text(info.size)}
    if info.first_key is None or info.last_key is None:
        return _table(rows)
    if info.box_counts is not None:
        rows["format"] = "SSD's AnnotatedDatum: images with boxes"
    rows["shapes"] = _counts(Counter({shape_text(shape): n for shape, n in info.shapes.items()}))
    rows["storage"] = _counts(info.storage)
    if info.channel_order:
        rows["channel order"] = info.channel_order.upper()
    elif info.guessed_order:
        rows["channel order"] = f"not recorded; taken as {info.guessed_order.upper()}"
    rows["first key"], rows["last key"] = printable(info.first_key), printable(info.last_key)
    lines, labels, boxes = [_table(rows)], info.label_counts, info.box_counts
    if boxes is None or set(labels) != {_SSD_LABEL}:
        fewest, most = min(labels.values()), max(labels.values())
        sizes = f"{fewest:,} to " * (fewest < most) + counted(most, "record")
        summary = f"{len(labels):,} distinct, from {min(labels)} to {max(labels)}; {sizes} each"
        lines += [_table({"labels": summary}), *_histogram(labels, info.class_names)]
    if boxes:
        summary = f"{boxes.total():,}, with {counted(len(boxes), 'distinct label')}"
        lines += [_table({"boxes": summary}), *_histogram(boxes, info.class_names)]
    elif boxes is not None:
        lines.append(_table({"boxes": "none"}))
    return "\n".join(lines)


def _table(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def _counts(counts: Counter[str]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return some_of([f"{name} ({count:,})" for name, count in counts.most_common()])


def _histogram(counts: Counter[int], class_names: list[str] | None) -> list[str]:
    names = dict(enumerate(class_names or ()))
    shown = sorted(counts)[:_MOST_LABELS]
    digits = max(len(str(label)) for label in shown)
    titles = [f"{label:>{digits}} {printable(names.get(label, ''))[:30]}" for label in shown]
    most, width = max(counts.values()), max(map(len, titles))
    lines = []
    for label, title in zip(shown, titles, strict=True):
        count = counts[label]
        bar = "#" * max(1, round(_BAR_WIDTH * count / most))
        lines.append(f"  {title:<{width}} {count:>{len(f'{most:,}')},}  {bar}")
    if len(counts) > len(shown):
        lines.append(f"  and {len(counts) - len(shown):,} more labels; --json lists all")
    return lines
