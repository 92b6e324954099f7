"""Whether Caffe can build a net at all, and which of its inputs are not understood."""

from collections.abc import Iterator
from pathlib import Path

from caffedb._format.net import Net, type_of
from caffedb._store.directory import holds_leveldb, holds_lmdb
from caffedb._util.findings import Finding, not_checked
from caffedb._util.wording import command, quoted
from caffedb.proto.net_pb2 import LayerParameter, NetParameter

_NEW_TYPES = {
    name.lower(): name
    for name in (
        *("Data", "AnnotatedData", "ImageData", "HDF5Data", "WindowData", "MemoryData"),
        *("DummyData", "Convolution", "Deconvolution", "InnerProduct", "Pooling", "ReLU"),
        *("Dropout", "Concat", "Slice", "Split", "Silence", "Flatten", "Eltwise", "Sigmoid"),
        *("Accuracy", "Softmax", "SoftmaxWithLoss", "EuclideanLoss", "SigmoidCrossEntropyLoss"),
    )
}
_READ_NOTHING = ("input", "dummydata", "parameter")


def check_form(net: Net) -> Iterator[Finding]:
    whole = net.whole
    if whole.layer and whole.layers:
        text = (
            "it has both `layer` and the old `layers`, which Caffe refuses; write all in one form"
        )
        yield Finding(text).at(str(net.file))
    for layer in (*whole.layer, *whole.layers):
        if layer.include and layer.exclude:
            text = "it has both include and exclude, which Caffe refuses; keep one"
            yield Finding(text).at(net.place_of(layer))
    for layer in [layer for layer in whole.layers if layer.has_quoted_type][:1]:
        text = "Caffe cannot parse a type in quotes in the old `layers`; write `layer`"
        yield Finding(text).at(net.place_of(layer))
    for layer in net.layers:
        right = _NEW_TYPES.get(type_of(layer), layer.type)
        if layer.type != right and layer not in whole.layers:
            text = f'Caffe has no type {quoted(layer.type)}; write type: "{right}"'
            yield Finding(text).at(net.place_of(layer))


def loose_end(net: Net) -> Finding | None:
    """The first blob that no layer gives, or that two do. Caffe stops there too."""
    givers = dict.fromkeys(net.whole.input, "the net's input")
    for layer in net.layers:
        for blob in layer.bottom:
            if blob not in givers:
                text = f"no layer before it gives its bottom {quoted(blob)}; {_to_give(net, blob)}"
                return Finding(text).at(net.place_of(layer), net.phase)
        for number, blob in enumerate(layer.top):
            if blob in givers and layer.bottom[number : number + 1] != [blob]:
                text = (
                    f"its top {quoted(blob)} also comes from {givers[blob]}, which Caffe refuses; "
                    "rename one, or include each layer in a phase or stage of its own"
                )
                return Finding(text).at(net.place_of(layer), net.phase)
            givers.setdefault(blob, f"layer {quoted(layer.name)}")
    return None


def _to_give(net: Net, blob: str) -> str:
    if not net.inputs:
        return f"add a Data layer with include {{ phase: {net.phase} }}, or do not run this phase"
    for layer in (*net.whole.layer, *net.whole.layers):
        if blob in layer.top and blob not in layer.bottom and layer not in net.layers:
            return f"layer {quoted(layer.name)} would, so correct its include or exclude rules"
    if len(net.data_layers) == 1 and len((only := net.data_layers[0].message).top) == 1:
        return f"if that is the labels, add it to layer {quoted(only.name)} as a second top"
    return "correct the name"


def check_wiring(nets: list[Net]) -> Iterator[Finding]:
    """Without a solver, a fault may lie in a state that nobody means to run."""
    faults = {net: loose_end(net) for net in nets}
    sound_phases = {net.phase for net in nets if not faults[net]}
    for net, fault in faults.items():
        if fault is None or (net.is_guessed and net.phase in sound_phases):
            continue
        elsewhere = [own for other in nets if other.phase != net.phase for own in other.inputs]
        is_meant = not sound_phases or any(own not in elsewhere for own in net.inputs)
        if not net.is_guessed or (is_meant and not _has_stages(net.whole)):
            yield fault
        else:
            text = f"{fault.text}. This matters only if it is run so; verify its solver to be sure"
            yield Finding(text, is_error=False).at(fault.place, fault.phase)


def _has_stages(net: NetParameter) -> bool:
    """Or levels."""
    rules = (rule for own in (*net.layer, *net.layers) for rule in (*own.include, *own.exclude))
    return any(field.name != "phase" for rule in rules for field, _ in rule.ListFields())


def other_inputs(net: Net) -> list[LayerParameter]:
    """Those that are no Data layers. With a solver, an Input layer is filled by a program."""
    others = [own for own in net.inputs if all(own is not d.message for d in net.data_layers)]
    readers = [own for own in others if type_of(own) not in _READ_NOTHING]
    if readers or net.data_layers:
        return readers
    return [own for own in others if not net.is_guessed or type_of(own) != "input"]


def check_other_inputs(net: Net) -> Iterator[Finding]:
    for layer in other_inputs(net):
        text = f"its type is {quoted(layer.type)}, so what it reads was not checked"
        source = layer.data_param.source
        if source and (holds_lmdb(Path(source)) or holds_leveldb(Path(source))):
            text += f"; `{command('caffedb', 'verify', source)}` checks that database by itself"
        what = f"the {quoted(layer.type)} layer {quoted(layer.name)}"
        yield not_checked(what, text).at(net.place_of(layer), net.phase)
