"""A Data layer's labels against the scores that a loss compares them with."""

from collections.abc import Iterator
from math import prod

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.net import DataLayer, Net, type_of
from caffedb._tools.for_caffe import LACKS_VALUES
from caffedb._tools.nets.data import Data, Opened
from caffedb._tools.nets.flow import Blob, Flow
from caffedb._util.findings import Finding, not_checked
from caffedb._util.wording import counted, option, quoted, shape_text, some_of
from caffedb.proto.net_pb2 import LayerParameter

_TAKE_CLASSES = ("softmaxwithloss", "accuracy")
_TAKE_NUMBERS = ("euclideanloss", "sigmoidcrossentropyloss")


def is_used_as_label(flow: Flow, source: DataLayer) -> bool:
    """Whether its images, such as masks, go to a loss."""
    losses = (bottoms for layer, bottoms in flow if type_of(layer) == "softmaxwithloss")
    return any((source, 0) in blob.tops for bottoms in losses for blob in bottoms[1:2])


def check_losses(net: Net, opened: Opened, flow: Flow, *, in_step: bool) -> Iterator[Finding]:
    """Layers that are not `in_step` have their error already, and need none for their shapes."""
    losses = [(own, bottoms) for own, bottoms in flow if "loss" in type_of(own)]
    losses = losses or [(own, bottoms) for own, bottoms in flow if type_of(own) == "accuracy"]
    for loss, bottoms in losses:
        sources = [own for blob in bottoms[1:] for own in blob.rows if not own.is_annotated]
        if not sources:
            continue
        scores, labels = _scores_and_labels(loss, bottoms)
        source = (labels.rows or sources)[0]
        if in_step and (fault := _shape_fault(loss, scores, labels)):
            yield Finding(fault).at(source.place, net.phase)
        elif type_of(loss) in _TAKE_NUMBERS and (lacking := _lacking_values(labels, opened)):
            yield Finding(f"{lacking}: {LACKS_VALUES}").at(source.place, net.phase)
        elif _is_by_class(loss) and scores.shape[1] and labels.tops:
            for own, top in labels.tops:
                for finding in _check_classes(loss, scores, own, opened[own], top):
                    yield finding.at(own.place, net.phase)
        elif not (type_of(loss) in _TAKE_NUMBERS and scores.per_record and labels.per_record):
            yield _unchecked(loss).at(source.place, net.phase)


def _lacking_values(labels: Blob, opened: Opened) -> str | None:
    """The name of a database whose marks for what is missing reach a loss as they are."""
    marking = (opened[own] for own, top in labels.tops if not top)
    return next((data.records.name for data in marking if data.lacks_values), None)


def _unchecked(loss: LayerParameter) -> Finding:
    cause = f"the type {quoted(loss.type)} is not understood"
    if type_of(loss) in (*_TAKE_CLASSES, *_TAKE_NUMBERS):
        cause = "they or the scores pass through a layer or a setting that is not understood"
    what = f"the labels of layer {quoted(loss.name)}"
    return not_checked(what, f"{what} were not checked, because {cause}")


def _scores_and_labels(loss: LayerParameter, bottoms: list[Blob]) -> tuple[Blob, Blob]:
    if type_of(loss) == "euclideanloss" and not bottoms[1].tops and bottoms[0].tops:
        return bottoms[1], bottoms[0]
    return bottoms[0], bottoms[1]


def _is_by_class(loss: LayerParameter) -> bool:
    axes = loss.softmax_param.axis, loss.accuracy_param.axis
    return type_of(loss) in _TAKE_CLASSES and axes == (1, 1)


def _shape_fault(loss: LayerParameter, scores: Blob, labels: Blob) -> str | None:
    if _is_by_class(loss):
        needed, remedy = prod(scores.shape[2:]), "give it one class number for each score"
        if not scores.shape[2:]:
            remedy = "give it one class number, or use EuclideanLoss or SigmoidCrossEntropyLoss"
        elif len(labels.shape) == 4 and labels.shape[1] > 1 and labels.shape[2:] != (1, 1):
            remedy = f"a mask needs one channel of class numbers, as {option('masks')} builds it"
    elif type_of(loss) in _TAKE_NUMBERS:
        needed, remedy = scores.per_record, "make num_output and the labels agree"
    else:
        return None
    name, given = quoted(loss.name), labels.per_record
    if scores.shape[0] and labels.shape[0] and scores.shape[0] != labels.shape[0]:
        return (
            f"it gives {name} labels for {labels.shape[0]} records, but there are scores for "
            f"{scores.shape[0]}; give each record of the batch its label"
        )
    if needed and given and needed != given:
        return (
            f"it gives {name} {counted(given, 'number')} for each record "
            f"({shape_text(labels.shape[1:])}), but scores of {shape_text(scores.shape[1:])} need "
            f"{needed:,}; {remedy}"
        )
    # No net scores three places for each pixel of its masks, whatever their size.
    is_coloured = labels.shape[1] in (3, 4) and labels.shape[2:] not in ((), (1, 1))
    is_unsized = _is_by_class(loss) and not (needed and given)
    if is_unsized and is_coloured and labels.tops and scores.scorer:
        return f"it gives {name} masks of {labels.shape[1]} channels; {remedy}"
    return None


def _check_classes(
    loss: LayerParameter, scores: Blob, layer: DataLayer, data: Data, top: int
) -> Iterator[Finding]:
    """Caffe's SoftmaxWithLoss reads outside the scores without a word."""
    values = np.array(sorted(data.contents.labels), float) if top else _transformed(layer, data)
    if values is None:
        yield _unchecked(loss)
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
        yield Finding(
            f"{data.records.name} has the label {some_of([f'{own:.0f}' for own in outside])}, but "
            f"layer {limit}; {remedy}",
            is_error=not is_accuracy,
        )
    if len(fractions := values[values != np.trunc(values)]):
        text = (
            f"it gives {quoted(loss.name)} the label {fractions[0]:g}, which Caffe cuts to "
            f"{np.trunc(fractions[0]):.0f}; class numbers need no scale and no mean"
        )
        yield Finding(text, is_error=False)


def _transformed(layer: DataLayer, data: Data) -> Array | None:
    settings = layer.transform
    if settings.HasField("mean_file") or len({*settings.mean_value}) > 1:
        return None
    mean = np.float32(settings.mean_value[0] if settings.mean_value else 0)
    values: Array = (data.values - mean) * np.float32(settings.scale)
    return values
