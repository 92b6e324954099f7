"""Format the result of `caffedb info` as text or as JSON."""

import json
from collections import Counter

from caffedb._schema import BOXES, KINDS, Target
from caffedb._schema.boxes import SSD_LABEL
from caffedb._schema.target import Histogram
from caffedb._tools.info import DatabaseInfo, MeanInfo
from caffedb._util.wording import counted, printable, shape_text, size_text, some_of

_BAR_WIDTH = 30


def info_json(info: DatabaseInfo | MeanInfo) -> str:
    if isinstance(info, MeanInfo):
        return json.dumps({"kind": "mean", **vars(info)}, indent=2)
    fields = {
        "kind": "database",
        "count": info.count,
        "shapes": {shape_text(shape): count for shape, count in info.shapes.most_common()},
        "heights": _spread_json(info.heights),
        "widths": _spread_json(info.widths),
        "storage": info.storage,
        "labels": dict(sorted(info.label_counts.items())),
        "first_key": info.first_key,
        "last_key": info.last_key,
        "size": info.size,
        "class_names": info.class_names,
        "channel_order": info.channel_order,
        "boxes": _sorted_counts(info.box_counts),
        "target_kind": info.target_kind,
        "target_names": info.target_names,
        "target_counts": _sorted_counts(info.target_counts),
        "label_names": info.label_names,
    }
    return json.dumps(fields, indent=2, default=lambda key: key.decode(errors="backslashreplace"))


def _spread_json(spread: tuple[int, float, int] | None) -> dict[str, float] | None:
    return spread and dict(zip(("least", "median", "greatest"), spread, strict=True))


def _sorted_counts(counts: Counter[int] | None) -> dict[int, int] | None:
    return None if counts is None else dict(sorted(counts.items()))


def info_text(info: DatabaseInfo | MeanInfo) -> str:
    if isinstance(info, MeanInfo):
        means = " ".join(f"{mean:.{2 if abs(mean) >= 1 else 4}f}" for mean in info.channel_means)
        return _table({"mean image": shape_text(info.shape), "channel means": means})
    rows = {"records": f"{info.count:,}", "size": size_text(info.size)}
    if info.first_key is None or info.last_key is None:
        return _table(rows)
    if info.box_counts is not None:
        rows["format"] = "SSD's AnnotatedDatum: images with boxes"
    rows["shapes"] = _counts_text(
        Counter({shape_text(shape): n for shape, n in info.shapes.items()})
    )
    for title, spread in {"height": info.heights, "width": info.widths}.items():
        if spread and len(info.shapes) > 1:
            rows[title] = "least {:,}, median {:,}, greatest {:,}".format(*spread)
    rows["storage"] = _counts_text(info.storage)
    if info.channel_order:
        rows["channel order"] = info.channel_order.upper()
    elif any(shape[0] == 3 and shape[1:] != (1, 1) for shape in info.shapes):
        rows["channel order"] = "not recorded"
    rows["first key"], rows["last key"] = printable(info.first_key), printable(info.last_key)
    lines, labels, kind = [_table(rows)], info.label_counts, KINDS[info.target_kind]
    if _has_labels(info, kind):
        fewest, most = min(labels.values()), max(labels.values())
        sizes = counted(most, "record")
        if fewest < most:
            sizes = f"{fewest:,} to {sizes}"
        summary = f"{len(labels):,} distinct, from {min(labels)} to {max(labels)}; {sizes} each"
        lines += _histogram(Histogram("labels", summary, labels, info.label_names or ()))
    if kind.has_label_database:
        lines.append(_table({"targets": kind.plural}))
    if info.box_counts is not None and not kind.is_annotation:
        lines += _histogram(BOXES.histogram(info.box_counts, info.class_names or ()))
    if info.target_counts is not None:
        lines += _histogram(kind.histogram(info.target_counts, info.target_names or ()))
    return "\n".join(lines)


def _has_labels(info: DatabaseInfo, kind: Target) -> bool:
    """Tell real labels from the one number that fills a Datum's label beside other targets."""
    if kind.is_annotation:
        return set(info.label_counts) != {SSD_LABEL}
    return not kind.has_label_database or any(info.label_counts) or bool(info.label_names)


def _table(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def _counts_text(counts: Counter[str]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    return some_of([f"{name} ({count:,})" for name, count in counts.most_common()])


def _histogram(chart: Histogram | None) -> list[str]:
    if chart is None:
        return []
    lines = [_table({chart.title: chart.summary})]
    counts, names = chart.counts, dict(enumerate(chart.names))
    if not counts:
        return lines
    shown = sorted(counts)[: chart.most_lines]
    digits = max(len(str(label)) for label in shown)
    titles = [f"{label:>{digits}} {printable(names.get(label, ''))[:30]}" for label in shown]
    most, width = max(counts.values()), max(map(len, titles))
    for label, title in zip(shown, titles, strict=True):
        count = counts[label]
        bar = "#" * max(1, round(_BAR_WIDTH * count / most)) if count else ""
        lines.append(f"  {title:<{width}} {count:>{len(f'{most:,}')},}  {bar}".rstrip())
    if len(counts) > len(shown):
        lines.append(f"  and {len(counts) - len(shown):,} more labels; --json lists all")
    return lines
