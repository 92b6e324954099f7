"""The nets that Caffe would run from a .prototxt, and their Data layers."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from caffedb._format.prototxt import Prototxt, read_prototxt
from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError, NotFoundError
from caffedb.proto import net_pb2
from caffedb.proto.net_pb2 import TEST, TRAIN, LayerParameter, NetParameter, NetState, NetStateRule

_DATA = ("data", "annotateddata")
_LAST_LEVEL = 2**31 - 1
_OLD_SETTINGS = ("scale", "mean_file", "crop_size", "mirror")
_OLD_TYPE_NUMBERS = {"4": "convolution", "5": "data", "14": "innerproduct", "21": "softmaxloss"}


@dataclass(frozen=True, eq=False)
class DataLayer:
    file: Path
    message: LayerParameter
    is_training: bool
    transform: net_pb2.TransformationParameter
    """What Caffe goes by."""
    ignored_settings: list[str]
    """Those in data_param that Caffe ignores, because the net is not of the old form."""
    is_seen_by_caffe: bool
    """Caffe upgrades the old form in a net's own file, but ignores it inside a solver."""

    @property
    def is_annotated(self) -> bool:
        """Whether it is SSD's AnnotatedData."""
        return type_of(self.message) == "annotateddata"

    @property
    def fork_settings(self) -> list[str]:
        """Those in transform_param that Caffe does not have."""
        return list(dict.fromkeys(self.transform.unknown_field))

    @property
    def place(self) -> str:
        return f"{self.file}, layer {quoted(self.message.name)}"

    def find(self, role: str, name: str) -> Path:
        """A file that the layer names. Errors do not name the layer."""
        return find_from_current_folder(self.file, role, name)


@dataclass(frozen=True, eq=False)
class Net:
    """The layers that are active in one state."""

    file: Path
    whole: NetParameter
    """With the layers of all states."""
    phase: str
    layers: list[LayerParameter]
    data_layers: list[DataLayer]
    test_iter: int | None = None
    is_guessed: bool = False
    """Whether there is no solver to say that it is ever run in this state."""
    lifts_an_exclusion: bool = False
    """Whether the state was guessed only to get past a layer's exclude rules."""
    level_warning: str | None = None

    @property
    def inputs(self) -> list[LayerParameter]:
        return [layer for layer in self.layers if not layer.bottom]

    def place_of(self, layer: LayerParameter) -> str:
        return f"{self.file}, layer {quoted(layer.name)}"


def read_nets(path: Path) -> list[Net]:
    """A solver's training and test nets, or else a net in each state that its inputs name."""
    file = read_prototxt(path)
    if isinstance(file.message, NetParameter):
        return [
            replace(_net(file, file.message, state), is_guessed=True, lifts_an_exclusion=lifts)
            for state, lifts in _states(file.message)
        ]
    return list(_nets_of_solver(file, file.message))


def no_data_layer(path: Path, nets: list[Net]) -> DataError:
    start = f"{path} has no Data layer"
    if not any(net.layers for net in nets):
        return DataError(
            f"{start}, nor any other layer; give a net, such as train_val.prototxt, or its solver"
        )
    types = sorted({quoted(own.type) for net in nets for own in net.inputs if own.type != "Input"})
    if types:
        return DataError(f"{start}; it reads through {some_of(types)}, which is not understood")
    return DataError(
        f"{start}, and so no database; it looks like a deploy net. Give the net that trains on a "
        "database, such as train_val.prototxt, or its solver"
    )


def type_of(layer: LayerParameter) -> str:
    """The same for "InnerProduct" and for the old INNER_PRODUCT."""
    name = _OLD_TYPE_NUMBERS.get(layer.type, layer.type.lower().replace("_", ""))
    return "softmaxwithloss" if name == "softmaxloss" else name


def find_from_current_folder(file: Path, role: str, name: str) -> Path:
    if not name:
        raise NotFoundError(f"there is no {role}; add one")
    if os.path.exists(name):
        return Path(name)
    remedy = "Caffe looks for it from the current folder"
    if os.path.exists(file.parent / name):
        remedy = f"it lies beside {file.name}, but {remedy}, so run from {file.parent}"
    raise NotFoundError(f"the {role} {quoted(name)} does not exist; {remedy}")


def _states(net: NetParameter) -> Iterator[tuple[NetState, bool]]:
    """Both phases, and each stage and level that only a solver or a flag would switch on.

    With each comes whether it only lifts an exclusion.
    """
    inputs = [layer for layer in (*net.layer, *net.layers) if not layer.bottom]
    seen: list[NetState] = []
    for phase in (TRAIN, TEST):
        plain = _merged(net.state, NetState(phase=phase))
        included = [(own, _meeting(plain, rule)) for own in inputs for rule in own.include]
        lifted = [(own, _missing(plain, own.exclude)) for own in inputs]
        for lifts, states in ((False, [(LayerParameter(), plain), *included]), (True, lifted)):
            for layer, state in states:
                if _is_active(layer, state) and state not in seen:
                    seen.append(state)
                    yield state, lifts


def _meeting(plain: NetState, rule: NetStateRule) -> NetState:
    state = _merged(plain)
    if rule.HasField("phase") and rule.phase != state.phase:
        return state
    state.stage.extend(stage for stage in rule.stage if stage not in plain.stage)
    if rule.HasField("min_level") and state.level < rule.min_level:
        state.level = rule.min_level
    if rule.HasField("max_level") and state.level > rule.max_level:
        state.level = rule.max_level
    return state


def _missing(plain: NetState, rules: Iterable[NetStateRule]) -> NetState:
    state = _merged(plain)
    for rule in rules:
        if not _meets(state, rule):
            continue
        if rule.not_stage:
            state.stage.append(rule.not_stage[0])
        elif rule.HasField("max_level"):
            state.level = min(rule.max_level + 1, _LAST_LEVEL)
        elif rule.HasField("min_level"):
            state.level = max(rule.min_level - 1, -_LAST_LEVEL)
    return state


def _nets_of_solver(file: Prototxt, solver: net_pb2.SolverParameter) -> Iterator[Net]:
    def named(name: str) -> tuple[Prototxt, NetParameter]:
        try:
            other = read_prototxt(find_from_current_folder(file.path, "net", name))
        except NotFoundError as error:
            raise DataError(f"{file.path}: {error}") from None
        if not isinstance(other.message, NetParameter):
            raise DataError(f"{file.path}: its net {quoted(name)} is a solver; name a net")
        return other, other.message

    shared = [(file, solver.net_param)] * solver.HasField("net_param")
    shared += [named(solver.net)] if solver.HasField("net") else []
    training = [*shared, *[(file, solver.train_net_param)] * solver.HasField("train_net_param")]
    training += [named(solver.train_net)] if solver.HasField("train_net") else []
    if len(training) != 1:
        raise DataError(f"{file.path}: a solver needs one net or train_net, not {len(training)}")
    state = _merged(NetState(phase=TRAIN), training[0][1].state, solver.train_state)
    level, state.level = state.level, 0
    warning = (
        f"{file.path}: `caffe train` replaces the training level {level} with that of its -level "
        "flag, which is 0 by default, so the layers of level 0 were taken; use a stage instead"
    )
    yield replace(_net(*training[0], state), level_warning=warning if level else None)

    tests = [(file, net) for net in solver.test_net_param] + list(map(named, solver.test_net))
    tests += shared * (len(solver.test_iter) - len(tests))
    if len(tests) != len(solver.test_iter) or len(solver.test_state) not in (0, len(tests)):
        raise DataError(
            f"{file.path}: each test net needs one test_iter, and all or none a test_state"
        )
    for number, (own, net) in enumerate(tests):
        state = _merged(NetState(phase=TEST), net.state, *solver.test_state[number : number + 1])
        yield _net(own, net, state, solver.test_iter[number])


def _merged(*states: NetState) -> NetState:
    merged = NetState()
    for state in states:
        merged.MergeFrom(state)
    return merged


def _net(file: Prototxt, net: NetParameter, state: NetState, test_iter: int | None = None) -> Net:
    layers = [layer for layer in (*net.layer, *net.layers) if _is_active(layer, state)]
    data = [
        _data_layer(file, layer, state, is_old=layer in net.layers)
        for layer in layers
        if type_of(layer) in _DATA
    ]
    return Net(file.path, net, net_pb2.Phase.Name(state.phase), layers, data, test_iter)


def _is_active(layer: LayerParameter, state: NetState) -> bool:
    if layer.include:
        return any(_meets(state, rule) for rule in layer.include)
    return not any(_meets(state, rule) for rule in layer.exclude)


def _meets(state: NetState, rule: NetStateRule) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or rule.min_level <= state.level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and {*rule.stage} <= {*state.stage}
        and not {*rule.not_stage} & {*state.stage}
    )


def _data_layer(
    file: Prototxt, layer: LayerParameter, state: NetState, *, is_old: bool
) -> DataLayer:
    transform = net_pb2.TransformationParameter()
    transform.CopyFrom(layer.transform_param)
    misplaced = [name for name in _OLD_SETTINGS if layer.data_param.HasField(name)]
    for name in misplaced if is_old else ():
        setattr(transform, name, getattr(layer.data_param, name))
    is_training = (layer.phase if layer.HasField("phase") else state.phase) == TRAIN
    is_seen = not is_old or isinstance(file.message, NetParameter)
    return DataLayer(file.path, layer, is_training, transform, [] if is_old else misplaced, is_seen)
