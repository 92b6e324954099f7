"""Check that a net and its data agree. Where they do not, Caffe aborts or trains on nonsense.

This file checks the net's wiring, and compares its test phase with its training phase. `feeds.py`
checks each Data layer, `shapes.py` follows their tops through the net, and `labels.py` checks the
labels where they arrive.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np

from caffedb._format.net import Net, all_layers, find_named_file, no_data_layer, read_nets, type_of
from caffedb._store.directory import holds_plain_database
from caffedb._tools.nets.feeds import Facts, Feed, check_layer, open_facts, require_matching_type
from caffedb._tools.nets.labels import check_losses, check_pairs, gives_masks
from caffedb._tools.nets.shapes import Graph, check_reshaping, check_shared_weights, infer_graph
from caffedb._util.findings import Finding, not_checked, warning
from caffedb._util.wording import command, counted, quoted
from caffedb.errors import DataError, MissingExtraError, NotFoundError
from caffedb.proto.net_pb2 import LayerParameter

_SPELLINGS = {
    name.lower(): name
    for name in (
        *("Data", "AnnotatedData", "ImageData", "HDF5Data", "WindowData", "MemoryData"),
        *("DummyData", "Convolution", "Deconvolution", "InnerProduct", "Pooling", "ReLU"),
        *("Dropout", "Concat", "Slice", "Split", "Silence", "Flatten", "Eltwise", "Sigmoid"),
        *("Accuracy", "Softmax", "SoftmaxWithLoss", "EuclideanLoss", "SigmoidCrossEntropyLoss"),
    )
}
_READ_NOTHING = ("input", "dummydata", "parameter")
_LIST_SETTINGS = {
    "imagedata": "image_data_param",
    "hdf5data": "hdf5_data_param",
    "windowdata": "window_data_param",
}

_Opener = Callable[[Path], tuple[Facts | None, list[Finding]]]


def check_nets(path: Path, verify: Callable[[Path], list[Finding]]) -> tuple[int, list[Finding]]:
    """Return the number of records that a net or a solver reads, and the findings.

    `verify` gives the findings of a database by itself.
    """
    nets = read_nets(path)
    findings = [warning(net.level_warning) for net in nets if net.level_warning]
    if not findings and not any(net.data_layers or _other_inputs(net) for net in nets):
        raise no_data_layer(path, nets)
    findings += _check_wiring(nets)
    open_once = cache(lambda source: open_facts(source, verify(source)))
    graphs = []
    for net in nets:
        graph, net_findings = _check_net(net, open_once)
        findings += net_findings
        if graph.feeds:
            graphs.append(graph)
    findings += _compare_phases(graphs)
    databases = {feed.data for graph in graphs for feed in graph.feeds}
    return sum(len(data.records) for data in databases), findings


def _check_net(net: Net, open_once: _Opener) -> tuple[Graph, list[Finding]]:
    findings, feeds = [*_check_syntax(net), *_check_other_inputs(net)], []
    for layer in net.data_layers:
        feed = None
        try:
            data, source_findings = open_once(layer.find("source", layer.message.data_param.source))
            if data is not None:
                require_matching_type(layer, data)
                feeds.append(feed := Feed(net, layer, data))
        except (DataError, NotFoundError) as error:
            source_findings = [Finding(str(error))]
        for finding in (*source_findings, *check_layer(layer, feed)):
            findings.append(finding.at(layer.place, net.phase))
    graph = infer_graph(net, feeds)
    pair_findings = list(check_pairs(graph))
    in_step = not any(finding.is_error for finding in pair_findings)
    findings += [*pair_findings, *check_losses(graph, in_step=in_step)]
    for feed in feeds:
        findings += map(feed.locate, check_reshaping(graph, feed))
    return graph, findings


def _check_syntax(net: Net) -> Iterator[Finding]:
    old_layers = net.message.layers
    if net.message.layer and old_layers:
        text = (
            "it has both `layer` and the old `layers`, which Caffe refuses; write all in one form"
        )
        yield Finding(text).at(str(net.file))
    for layer in all_layers(net.message):
        if layer.include and layer.exclude:
            text = "it has both include and exclude, which Caffe refuses; keep one"
            yield Finding(text).at(net.place_of(layer))
    if in_quotes := [layer for layer in old_layers if layer.has_quoted_type]:
        text = "Caffe cannot parse a type in quotes in the old `layers`; write `layer`"
        yield Finding(text).at(net.place_of(in_quotes[0]))
    for layer in net.layers:
        spelling = _SPELLINGS.get(type_of(layer), layer.type)
        if layer.type != spelling and layer not in old_layers:
            text = f'Caffe has no type {quoted(layer.type)}; write type: "{spelling}"'
            yield Finding(text).at(net.place_of(layer))


def _other_inputs(net: Net) -> list[LayerParameter]:
    """Return the inputs that are no Data layers. Under a solver, a program fills an Input layer."""
    data_layers = [layer.message for layer in net.data_layers]
    inputs = [layer for layer in net.inputs if layer not in data_layers]
    readers = [layer for layer in inputs if type_of(layer) not in _READ_NOTHING]
    if readers or data_layers:
        return readers
    return [layer for layer in inputs if not net.is_guessed or type_of(layer) != "input"]


def _check_other_inputs(net: Net) -> Iterator[Finding]:
    for layer in _other_inputs(net):
        text = f"its type is {quoted(layer.type)}, so what it reads was not checked"
        source = layer.data_param.source
        if source and holds_plain_database(Path(source)):
            text += f"; `{command('caffedb', 'verify', source)}` checks that database by itself"
        finding = not_checked(f"the {quoted(layer.type)} layer {quoted(layer.name)}", text)
        if settings := _LIST_SETTINGS.get(type_of(layer)):
            try:
                find_named_file(net.file, "source", getattr(layer, settings).source)
            except NotFoundError as error:
                finding = Finding(str(error))
        yield finding.at(net.place_of(layer), net.phase)


def _check_wiring(nets: list[Net]) -> Iterator[Finding]:
    """Check each state. Without a solver, a fault may lie in one that nobody means to run."""
    faults = {net: _wiring_fault(net) for net in nets}
    sound_phases = {net.phase for net in nets if not faults[net]}
    for net, fault in faults.items():
        if fault is None or (net.is_guessed and net.phase in sound_phases):
            continue
        elsewhere = [layer for state in nets if state.phase != net.phase for layer in state.inputs]
        is_meant = not sound_phases or any(layer not in elsewhere for layer in net.inputs)
        if not net.is_guessed or (is_meant and not _has_stages_or_levels(net)):
            yield fault
        else:
            text = f"{fault.text}. This matters only if it is run so; verify its solver to be sure"
            yield replace(fault, text=text, is_error=False)


def _has_stages_or_levels(net: Net) -> bool:
    rules = (rule for layer in all_layers(net.message) for rule in (*layer.include, *layer.exclude))
    return any(field.name != "phase" for rule in rules for field, _ in rule.ListFields())


def _wiring_fault(net: Net) -> Finding | None:
    """Find the first blob that no layer gives, or that two do. Caffe stops there too."""
    producers = dict.fromkeys(net.message.input, "the net's input")
    for layer in net.layers:
        for blob in layer.bottom:
            if blob not in producers:
                remedy = _remedy_for_missing_blob(net, blob)
                text = f"no layer before it gives its bottom {quoted(blob)}; {remedy}"
                return Finding(text).at(net.place_of(layer), net.phase)
        for index, blob in enumerate(layer.top):
            is_in_place = layer.bottom[index : index + 1] == [blob]
            if blob in producers and not is_in_place:
                return Finding(
                    f"its top {quoted(blob)} also comes from {producers[blob]}, which Caffe "
                    "refuses; rename one, or include each layer in a phase or stage of its own"
                ).at(net.place_of(layer), net.phase)
            producers.setdefault(blob, f"layer {quoted(layer.name)}")
    return None


def _remedy_for_missing_blob(net: Net, blob: str) -> str:
    if not net.inputs:
        return f"add a Data layer with include {{ phase: {net.phase} }}, or do not run this phase"
    for layer in all_layers(net.message):
        if blob in layer.top and blob not in layer.bottom and layer not in net.layers:
            return f"layer {quoted(layer.name)} would, so correct its include or exclude rules"
    if len(net.data_layers) == 1 and len((only := net.data_layers[0].message).top) == 1:
        return f"if that is the labels, add it to layer {quoted(only.name)} as a second top"
    return "correct the name"


def _compare_phases(graphs: list[Graph]) -> Iterator[Finding]:
    trainings = [graph for graph in graphs if graph.net.phase == "TRAIN"]
    tests = [graph for graph in graphs if graph.net.phase == "TEST"]
    for test in tests:
        yield from _check_test_iter(test.feeds[0])
    # Beside a real test, one on the training set itself is meant to give the training score.
    trained_on = {feed.data for graph in trainings for feed in graph.feeds}
    real_tests = [test for test in tests if test.feeds[0].data not in trained_on]
    for training, test in product(trainings, real_tests or tests):
        yield from _compare_databases(training, test)
    sound = [graph for graph in graphs if not _wiring_fault(graph.net)]
    yield from _check_leveldb_locks(sound)
    for test in (graph for graph in tests if graph in sound):
        faults = [check_shared_weights(graph, test) for graph in trainings if graph in sound]
        if faults and all(faults):  # Without a solver, it may be the test of any one of them.
            yield min(filter(None, faults), key=lambda fault: fault.is_error)


def _check_test_iter(feed: Feed) -> Iterator[Finding]:
    test_iter, batch_size, count = feed.net.test_iter, feed.batch_size, len(feed.data.records)
    if test_iter is None or not batch_size or (seen := test_iter * batch_size) == count:
        return
    size = next(size for size in range(min(batch_size, count), 0, -1) if count % size == 0)
    effect = f"misses {count - seen:,}" if seen < count else f"repeats {seen - count:,}"
    text = (
        f"test_iter {test_iter} times batch_size {batch_size} {effect} of the "
        f"{counted(count, 'test record')}; test_iter {count // size} with batch_size {size} "
        "covers each once"
    )
    yield feed.locate(warning(text))


def _compare_databases(training: Graph, test: Graph) -> Iterator[Finding]:
    """Compare each test database with the training one that has its top's name, or its place."""
    for index, feed in enumerate(test.feeds):
        top = feed.layer.message.top[:1]
        matches = [trained for trained in training.feeds if trained.layer.message.top[:1] == top]
        if not (matches := matches or training.feeds[index:]):
            continue
        # Without a solver, nothing says that a layer for both phases is ever used in a test.
        if matches[0].layer.message == feed.layer.message and test.net.is_guessed:
            continue
        yield from map(feed.locate, _compare_schemas(matches[0].data, feed.data))
        if (feed.data.has_pictures or index == 0) and not gives_masks(test, feed):
            yield from map(feed.locate, _check_leak(matches[0].data, feed.data))


def _compare_schemas(training: Facts, test: Facts) -> Iterator[Finding]:
    schema, trained = test.schema, training.schema
    have_colour = test.dataset.has_colour and training.dataset.has_colour
    order, trained_order = schema.channel_order, trained.channel_order
    if order and trained_order and order != trained_order and have_colour:
        yield Finding(
            f"{test.name} is {order.upper()}, but the training set {training.name} is "
            f"{trained_order.upper()}; build both in one channel order"
        )
    renumber = f"renumber it with `caffedb copy --classes {training.name}`"
    comparisons = [("class names", schema.label_names, trained.label_names, renumber)]
    if schema.is_labelled and trained.is_labelled:
        what, remedy = "columns", "build both with the same `build images --label-column` options"
        if schema.target.holds_classes:
            what, remedy = "class names", renumber
        comparisons.insert(0, (what, schema.names, trained.names, remedy))
    for what, names, trained_names, remedy in comparisons:
        if names and trained_names and names != trained_names:
            yield Finding(
                f"the {what} of {test.name} differ from those of the training set "
                f"{training.name}; {remedy}",
                is_error=any(map(str.__ne__, names, trained_names)),  # One may only have more.
            )


def _check_leak(training: Facts, test: Facts) -> Iterator[Finding]:
    with suppress(MissingExtraError):  # That is among the warnings already.
        shared = np.flatnonzero(test.digests.first_duplicates(training.digests) >= 0)
        if len(shared):
            yield warning(
                f"{len(shared):,} of the {len(test.records):,} records of {test.name} are also in "
                f"the training set {training.name}, such as "
                f"{quoted(test.records.key(shared.item(0)))}, so the score will be too high; save "
                f"the lines of `{command('caffedb', 'duplicates', training.name, test.name)}`, and "
                "give them to `caffedb copy --without`"
            )


def _check_leveldb_locks(graphs: list[Graph]) -> list[Finding]:
    """Find each LevelDB that is opened twice under one name, which it refuses."""
    feeds = [feed for graph in graphs for feed in graph.feeds if feed.data.backend == "LEVELDB"]
    worst: dict[str, Finding] = {}
    for first, second in combinations(feeds, 2):
        source = second.layer.message.data_param.source
        if source != first.layer.message.data_param.source:
            continue
        is_certain = first.net is second.net or not second.net.is_guessed
        if not is_certain and first.net.phase == second.net.phase:
            continue
        # A layer for both phases may never be tested, and a stage may never be switched on.
        is_certain |= first.layer.message != second.layer.message and len(graphs) == 2
        text = (
            f"layer {first.name} ({first.net.phase}) also opens {source}, and Caffe aborts "
            f"{'when' if is_certain else 'if'} it opens a LevelDB twice; give one of them another, "
            "which `caffedb copy --backend leveldb` makes"
        )
        if source not in worst or is_certain > worst[source].is_error:
            worst[source] = second.locate(Finding(text, is_error=is_certain))
    return list(worst.values())
