"""Check that a net's labels stay with their images, and that they fit its losses."""

from collections.abc import Iterator
from math import prod

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.net import type_of
from caffedb._store.pairing import key_mismatch, lineage_mismatch
from caffedb._tools.nets.feeds import Feed, missing_points_text
from caffedb._tools.nets.shapes import Blob, Graph, concat_axis
from caffedb._util.findings import Finding, not_checked, warning
from caffedb._util.wording import counted, quoted, shape_text, some_of
from caffedb.proto.net_pb2 import LayerParameter

_TAKE_CLASSES = ("softmaxwithloss", "accuracy")
_TAKE_NUMBERS = ("euclideanloss", "sigmoidcrossentropyloss")
_JOIN_RECORDS = {
    *("concat", "eltwise", *_TAKE_CLASSES, *_TAKE_NUMBERS),
    *("hingeloss", "contrastiveloss", "multinomiallogisticloss", "infogainloss"),
}


def check_pairs(graph: Graph) -> Iterator[Finding]:
    """Check that Data layers whose records meet stay in step, as Caffe reads each by itself."""
    in_use = (bottoms for layer, bottoms in graph.layers if type_of(layer) != "silence")
    used_tops = {top for bottoms in in_use for blob in bottoms for top in blob.tops}
    for (first, second), is_certain in _find_pairs(graph).items():
        # Layers that each have labels in use may be meant to meet at random.
        if (first, 1) in used_tops and (second, 1) in used_tops:
            is_certain = False
        proviso = "" if is_certain else "if its records belong with those of the other layer: "
        for fault in _alignment_faults(first, second):
            yield second.locate(Finding(proviso + fault, is_error=is_certain))
        for images, targets in ((first, second), (second, first)):
            if is_certain and (text := _unshared_transform(images, targets)):
                yield images.locate(Finding(text))


def _find_pairs(graph: Graph) -> dict[tuple[Feed, Feed], bool]:
    """Return the Data layers whose records meet, and whether they certainly do so one by one."""
    if not graph.layers:  # Nothing uses them yet, so nothing says that they are apart.
        return {(graph.feeds[0], feed): True for feed in graph.feeds[1:]}
    pairs: dict[tuple[Feed, Feed], bool] = {}
    for layer, bottoms in graph.layers:
        kind = type_of(layer)
        if kind == "silence" or (kind == "concat" and concat_axis(layer) == 0):
            continue
        origins = [blob.feeds for blob in bottoms if blob.feeds]
        for feeds in origins[1:]:
            if len(feeds) != len(origins[0]):
                continue
            for pair in zip(origins[0], feeds, strict=True):
                first, second = sorted(pair, key=graph.feeds.index)
                if first is not second:
                    pairs[first, second] = pairs.get((first, second)) or kind in _JOIN_RECORDS
    return pairs


def gives_masks(graph: Graph, feed: Feed) -> bool:
    """Tell whether a layer's images are the labels of a SoftmaxWithLoss."""
    losses = (bottoms for layer, bottoms in graph.layers if type_of(layer) == "softmaxwithloss")
    return any((feed, 0) in blob.tops for bottoms in losses for blob in bottoms[1:2])


def _alignment_faults(first: Feed, second: Feed) -> Iterator[str]:
    records = first.data.records, second.data.records
    sizes = first.batch_size, second.batch_size
    if sizes[0] != sizes[1] and len(records[0]) * sizes[1] == len(records[1]) * sizes[0]:
        return  # They keep in step, as the frames of clips do with a label for each clip.
    if fault := key_mismatch(*records):
        yield (
            f"it is not aligned with layer {first.name}, so Caffe would pair records that do not "
            f"belong together: {fault}; build both with `build --labels-out`, or use `copy --only`"
        )
        return
    if fault := lineage_mismatch(*records):
        yield fault
    if sizes[0] != sizes[1]:
        yield f"its batch_size is {sizes[1]}, but that of layer {first.name} is {sizes[0]}; use one"


def _unshared_transform(images: Feed, targets: Feed) -> str | None:
    """Describe a crop or a mirror of the images that their targets do not follow."""
    crop, mirror = images.layer.transform.crop_size, images.layer.transform.mirror
    is_cropped = crop and any(max(shape[1:]) > crop for shape in images.data.shapes)
    if not images.data.has_pictures or not (mirror or is_cropped):
        return None
    is_cropped_at_random = is_cropped and images.layer.is_training
    if targets.data.has_pictures and (mirror or is_cropped_at_random):
        return (
            f"Caffe draws its random {'crop' if is_cropped_at_random else 'mirror'} apart from "
            f"that of layer {targets.name}, so images and masks will not match; use neither on a "
            "pair"
        )
    if targets.data.schema.target.has_coordinates:
        return (
            f"the keypoints of layer {targets.name} do not follow its "
            f"{'crop' if is_cropped else 'mirror'}; use neither, and give the pair its size in a "
            "build or a copy"
        )
    return targets.data.schema.ambiguity


def check_losses(graph: Graph, *, in_step: bool) -> Iterator[Finding]:
    """Check the labels of each loss. Layers that are not `in_step` need no error for a shape."""
    losses = [entry for entry in graph.layers if "loss" in type_of(entry[0])]
    losses = losses or [entry for entry in graph.layers if type_of(entry[0]) == "accuracy"]
    for loss, bottoms in losses:
        feeds = [feed for blob in bottoms[1:] for feed in blob.feeds if not feed.layer.is_annotated]
        if not feeds:
            continue
        scores, labels = bottoms[:2]
        if type_of(loss) == "euclideanloss" and scores.tops and not labels.tops:
            scores, labels = labels, scores
        source, takes_numbers = (labels.feeds or feeds)[0], type_of(loss) in _TAKE_NUMBERS
        targets = [feed.data for feed, top in labels.tops if top == 0]
        if in_step and (fault := _shape_fault(loss, scores, labels)):
            yield source.locate(Finding(fault))
        elif takes_numbers and (lacking := [data for data in targets if data.lacks_values]):
            yield source.locate(Finding(missing_points_text(lacking[0].name)))
        elif _takes_classes(loss) and scores.shape[1] and labels.tops:
            for feed, top in labels.tops:
                yield from map(feed.locate, _check_classes(loss, scores, feed, top))
        elif not (takes_numbers and scores.per_record and labels.per_record):
            yield source.locate(_unchecked_labels(loss))


def _takes_classes(loss: LayerParameter) -> bool:
    axes = loss.softmax_param.axis, loss.accuracy_param.axis
    return type_of(loss) in _TAKE_CLASSES and axes == (1, 1)


def _unchecked_labels(loss: LayerParameter) -> Finding:
    cause = f"the type {quoted(loss.type)} is not understood"
    if type_of(loss) in (*_TAKE_CLASSES, *_TAKE_NUMBERS):
        cause = "they or the scores pass through a layer or a setting that is not understood"
    what = f"the labels of layer {quoted(loss.name)}"
    return not_checked(what, f"{what} were not checked, because {cause}")


def _shape_fault(loss: LayerParameter, scores: Blob, labels: Blob) -> str | None:
    are_pictures = labels.shape[2:] not in ((), (1, 1))
    if _takes_classes(loss):
        needed, remedy = prod(scores.shape[2:]), "give it one class number for each score"
        if not scores.shape[2:]:
            remedy = "give it one class number, or use EuclideanLoss or SigmoidCrossEntropyLoss"
        elif are_pictures and labels.shape[1] > 1:
            remedy = (
                "a mask needs one channel of class numbers, as `build images --masks` builds it"
            )
    elif type_of(loss) in _TAKE_NUMBERS:
        needed, remedy = scores.per_record, "make num_output and the labels agree"
    else:
        return None
    name = quoted(loss.name)
    if scores.shape[0] and labels.shape[0] and scores.shape[0] != labels.shape[0]:
        return (
            f"it gives {name} labels for {labels.shape[0]} records, but there are scores for "
            f"{scores.shape[0]}; give each record of the batch its label"
        )
    if needed and labels.per_record:
        if needed == labels.per_record:
            return None
        return (
            f"it gives {name} {counted(labels.per_record, 'number')} for each record "
            f"({shape_text(labels.shape[1:])}), but scores of {shape_text(scores.shape[1:])} need "
            f"{needed:,}; {remedy}"
        )
    # Though a size is unknown, no net scores three places for each pixel of its masks.
    are_coloured = are_pictures and labels.shape[1] in (3, 4)
    if _takes_classes(loss) and are_coloured and labels.tops and scores.scorer:
        return f"it gives {name} masks of {labels.shape[1]} channels; {remedy}"
    return None


def _check_classes(loss: LayerParameter, scores: Blob, feed: Feed, top: int) -> Iterator[Finding]:
    """Check that each label has a score. Caffe's SoftmaxWithLoss silently reads outside them."""
    values = np.array(sorted(feed.data.contents.labels), float) if top else _image_values(feed)
    if values is None:
        yield _unchecked_labels(loss)
        return
    labels, classes = np.unique(np.trunc(values)), scores.shape[1]
    is_accuracy = type_of(loss) == "accuracy"
    settings = loss.accuracy_param if is_accuracy else loss.loss_param
    if settings.HasField("ignore_label"):
        labels = labels[labels != settings.ignore_label]
    if len(outside := labels[(labels < 0) | (labels >= classes)]):
        remedy = "raise num_output, or correct the labels, which count from 0"
        if len(outside) == 1 and outside[0] in (-1, 255):
            remedy = f"to leave it out of the loss, set ignore_label: {outside[0]:.0f}"
        limit = f"{quoted(loss.name)} gets scores for the labels 0 to {classes - 1}"
        if scorer := scores.scorer:
            limit = f"{quoted(scorer.name)} gives {quoted(loss.name)} a num_output of {classes}"
        listed = some_of([f"{label:.0f}" for label in outside])
        text = f"{feed.data.name} has the label {listed}, but layer {limit}; {remedy}"
        yield Finding(text, is_error=not is_accuracy)
    if len(fractions := values[values != np.trunc(values)]):
        yield warning(
            f"it gives {quoted(loss.name)} the label {fractions[0]:g}, which Caffe cuts to "
            f"{np.trunc(fractions[0]):.0f}; class numbers need no scale and no mean"
        )


def _image_values(feed: Feed) -> Array | None:
    """Return the numbers in a layer's images after its mean and scale, if one mean serves all."""
    transform = feed.layer.transform
    if transform.HasField("mean_file") or len(set(transform.mean_value)) > 1:
        return None
    mean = np.float32(transform.mean_value[0] if transform.mean_value else 0)
    values: Array = (feed.data.values - mean) * np.float32(transform.scale)
    return values
