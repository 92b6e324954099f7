"""Whether a net and its data agree. Where they do not, Caffe aborts or trains on nonsense."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path

from caffedb._format.net import DataLayer, Net, read_nets
from caffedb._store.pairing import first_difference
from caffedb._tools.nets.data import Data, Finding, open_data
from caffedb._tools.nets.labels import check_labels, is_used_as_label
from caffedb._tools.nets.layer import check_layer
from caffedb._util.wording import counted, quoted
from caffedb.errors import DataError, NotFoundError

Opened = list[tuple[DataLayer, Data]]


def check_nets(
    path: Path, verify: Callable[[Path], tuple[list[str], list[str]]]
) -> tuple[int, list[str], list[str]]:
    """The count of all its records, the errors and the warnings. `verify` gives a database's."""
    nets, open_once = read_nets(path), cache(lambda source: open_data(source, *verify(source)))
    findings: list[Finding] = []
    opened: list[tuple[Net, Opened]] = []
    for net in nets:
        layers: Opened = []
        for layer in net.data_layers:
            try:
                source = layer.find("source", layer.message.data_param.source)
                data, own = open_once(source)
            except (DataError, NotFoundError) as error:
                data, own = None, [Finding(str(error))]
            own = [*own, *check_layer(net, layer, data)]
            if data is not None:
                own += check_labels(net, layer, data)
                layers.append((layer, data))
            findings += [finding.at(layer.place, net.phase) for finding in own]
        findings += _check_together(net, layers)
        opened.append((net, layers))
    trainings = [layers for net, layers in opened if net.phase == "TRAIN"]
    tests = [(net, layers) for net, layers in opened if net.phase == "TEST" and layers]
    # Beside a real test, one on the training set itself is meant to give the training score.
    trained_on = {data for layers in trainings for _, data in layers}
    real_tests = [(net, layers) for net, layers in tests if layers[0][1] not in trained_on]
    for training, (test_net, test) in product(trainings, real_tests or tests):
        findings += _check_across(training, test_net, test)
    count = sum(len(data.view) for data in {data for _, layers in opened for _, data in layers})
    return count, _texts(findings, are_errors=True), _texts(findings, are_errors=False)


def _texts(findings: list[Finding], *, are_errors: bool) -> list[str]:
    """A layer that serves both phases is named once."""
    phases: dict[tuple[str, str], dict[str, None]] = {}
    for finding in findings:
        if finding.is_error == are_errors:
            phases.setdefault((finding.place, finding.text), {})[finding.phase] = None
    return [f"{place} ({' and '.join(own)}): {text}" for (place, text), own in phases.items()]


def _check_together(net: Net, layers: Opened) -> Iterator[Finding]:
    """Caffe reads each Data layer by itself, and trusts them to stay in step."""
    for layer, data in layers[1:]:
        first, first_data = layers[0]
        name = quoted(first.message.name)
        sizes = [own.message.data_param.batch_size for own in (first, layer)]
        if fault := first_difference(first_data.view, data.view):
            text = (
                f"it is not aligned with layer {name}, so Caffe would pair records that do not "
                f"belong together: {fault}; build both with --labels-out, or use `copy --only`"
            )
            yield Finding(text).at(layer.place, net.phase)
        elif sizes[0] != sizes[1]:
            text = f"its batch_size is {sizes[1]}, but that of layer {name} is {sizes[0]}; use one"
            yield Finding(text).at(layer.place, net.phase)
    spatial = [(layer, data) for layer, data in layers if data.is_spatial]
    for layer, data in spatial if len(spatial) > 1 else ():
        crop = layer.transform.crop_size
        is_cut = layer.is_training and crop and any(max(own[1:]) > crop for own in data.shapes)
        if is_cut or layer.transform.mirror:
            other = next(quoted(own.message.name) for own, _ in spatial if own is not layer)
            text = (
                f"Caffe draws its random {'crop' if is_cut else 'mirror'} apart from that of layer "
                f"{other}, so images and masks will not match; use neither on a pair"
            )
            yield Finding(text, is_error=False).at(layer.place, net.phase)
    if layers and net.test_iter is not None:
        layer, data = layers[0]
        if fault := _coverage(net.test_iter, layer.message.data_param.batch_size, len(data.view)):
            yield Finding(fault, is_error=False).at(layer.place, net.phase)


def _coverage(test_iter: int, batch_size: int, count: int) -> str | None:
    seen = test_iter * batch_size
    if seen == count or not batch_size:
        return None
    size = next(size for size in range(batch_size, 0, -1) if count % size == 0)
    effect = f"misses {count - seen:,}" if seen < count else f"repeats {seen - count:,}"
    return (
        f"test_iter {test_iter} times batch_size {batch_size} {effect} of the "
        f"{counted(count, 'test record')}; test_iter {count // size} with batch_size {size} "
        "covers each once"
    )


def _check_across(training: Opened, test_net: Net, test: Opened) -> Iterator[Finding]:
    for number, (layer, data) in enumerate(test):
        alike = [pair for pair in training if pair[0].message.top[:1] == layer.message.top[:1]]
        for other_layer, other in (alike or training[number:])[:1]:
            # Without a solver, nothing says that a layer for both phases is ever used in a test.
            if other_layer.message == layer.message and test_net.test_iter is None:
                continue
            are_inputs = data.is_spatial or number == 0
            are_inputs &= not is_used_as_label(test_net, layer)
            for text in data.differences(other, may_share=not are_inputs):
                yield Finding(text, is_error=False).at(layer.place, test_net.phase)
