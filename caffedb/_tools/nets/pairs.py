"""Caffe reads each Data layer by itself, and trusts those of a pair to stay in step."""

from collections.abc import Iterator

from caffedb._format.net import DataLayer, Net, type_of
from caffedb._store.pairing import estrangement, first_difference
from caffedb._tools.nets.data import Opened
from caffedb._tools.nets.flow import Flow, is_stacking, joins_records
from caffedb._util.findings import Finding
from caffedb._util.wording import option, quoted

Pair = tuple[DataLayer, DataLayer]


def check_pairs(net: Net, opened: Opened, flow: Flow) -> Iterator[Finding]:
    for (first, second), is_sure in _pairs(opened, flow).items():
        # Layers that each have labels in use may be meant to meet at random.
        is_sure &= not (_has_own_labels(first, flow) and _has_own_labels(second, flow))
        for finding in _check_step(first, second, opened, is_sure=is_sure):
            yield finding.at(second.place, net.phase)
        for layer, other in ((first, second), (second, first)) if is_sure else ():
            if opened[layer].is_spatial and (text := _lone_change(layer, other, opened)):
                yield Finding(text).at(layer.place, net.phase)


def _pairs(opened: Opened, flow: Flow) -> dict[Pair, bool]:
    """The layers whose records meet, and whether they surely do so one by one."""
    order = list(opened)
    if not flow:  # Nothing uses them yet, so nothing says that they are apart.
        return {(order[0], other): True for other in order[1:]}
    pairs: dict[Pair, bool] = {}
    for layer, bottoms in flow:
        if is_stacking(layer) or type_of(layer) == "silence":
            continue
        rows = [blob.rows for blob in bottoms if blob.rows]
        for others in (own for own in rows[1:] if len(own) == len(rows[0])):
            for met in zip(rows[0], others, strict=True):
                first, second = sorted(met, key=order.index)
                if first is not second:
                    pairs[first, second] = pairs.get((first, second)) or joins_records(layer)
    return pairs


def _has_own_labels(source: DataLayer, flow: Flow) -> bool:
    used = (blob for layer, bottoms in flow if type_of(layer) != "silence" for blob in bottoms)
    return any((source, 1) in blob.tops for blob in used)


def _check_step(
    first: DataLayer, second: DataLayer, opened: Opened, *, is_sure: bool
) -> Iterator[Finding]:
    records, name = (opened[first].records, opened[second].records), quoted(first.message.name)
    sizes = [own.message.data_param.batch_size for own in (first, second)]
    if sizes[0] != sizes[1] and len(records[0]) * sizes[1] == len(records[1]) * sizes[0]:
        return  # They keep in step, as the frames of clips do with a label for each clip.
    proviso = "" if is_sure else "if its records belong with those of the other layer: "
    if fault := first_difference(*records):
        yield Finding(
            f"{proviso}it is not aligned with layer {name}, so Caffe would pair records that do "
            f"not belong together: {fault}; build both with {option('labels_out')}, or use `copy "
            "--only`",
            is_error=is_sure,
        )
        return
    if fault := estrangement(*records):
        yield Finding(proviso + fault, is_error=is_sure)
    if sizes[0] != sizes[1]:
        text = f"its batch_size is {sizes[1]}, but that of layer {name} is {sizes[0]}; use one"
        yield Finding(proviso + text, is_error=is_sure)


def _lone_change(layer: DataLayer, other: DataLayer, opened: Opened) -> str | None:
    """What a layer of images does to them, and not to the targets that should move with them."""
    crop, mirror, targets = layer.transform.crop_size, layer.transform.mirror, opened[other]
    is_cut = crop and any(max(own[1:]) > crop for own in opened[layer].shapes)
    name = quoted(other.message.name)
    if targets.is_spatial and (mirror or (is_cut and layer.is_training)):
        return (
            f"Caffe draws its random {'crop' if is_cut and layer.is_training else 'mirror'} apart "
            f"from that of layer {name}, so images and masks will not match; use neither on a pair"
        )
    if targets.schema.target.has_coordinates and (mirror or is_cut):
        return (
            f"the keypoints of layer {name} do not follow its {'crop' if is_cut else 'mirror'}; "
            "use neither, and give the pair its size in a build or a copy"
        )
    return targets.schema.doubt if mirror or is_cut else None
