"""Read a .prototxt of any fork or age of Caffe, and find the nets that Caffe would run from it."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf import text_format

from caffedb._format.signatures import Kind, identify, map_file, refuse_other_kind
from caffedb._util.wording import located, printable, quoted, some_of
from caffedb.errors import DataError, NotFoundError
from caffedb.proto.net_pb2 import (
    TEST,
    TRAIN,
    LayerParameter,
    NetParameter,
    NetState,
    NetStateRule,
    Phase,
    SolverParameter,
    TransformationParameter,
    WindowParameter,
)

_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|[][{}<>:]""")
_NETS_IN_A_SOLVER = ("net_param", "train_net_param", "test_net_param")
_SOLVER_FIELDS = {"net", "train_net", "test_net", "base_lr", "max_iter", *_NETS_IN_A_SOLVER}
_KNOWN_FIELDS = {
    "transform_param": TransformationParameter.DESCRIPTOR.fields_by_name,
    "convolution_param": WindowParameter.DESCRIPTOR.fields_by_name,
    "pooling_param": WindowParameter.DESCRIPTOR.fields_by_name,
}
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MAX_FILE_BYTES = 64 << 20
_MAX_LEVEL = 2**31 - 1
_OLD_SETTINGS = ("scale", "mean_file", "crop_size", "mirror")
_OLD_TYPE_NUMBERS = {"4": "convolution", "5": "data", "14": "innerproduct", "21": "softmaxloss"}


@dataclass(frozen=True, eq=False)
class DataLayer:
    """This is a Data layer, or SSD's AnnotatedData layer, as it is in one state of a net."""

    file: Path
    message: LayerParameter
    is_training: bool
    transform: TransformationParameter
    """The settings that Caffe applies, wherever the layer states them."""
    ignored_settings: list[str]
    """The settings in data_param that Caffe ignores, because the net is not of the old form."""
    is_seen_by_caffe: bool
    """False for the old form inside a solver. Caffe upgrades it only in a net's own file."""

    @property
    def is_annotated(self) -> bool:
        return type_of(self.message) == "annotateddata"

    @property
    def fork_settings(self) -> list[str]:
        """The settings in transform_param that Caffe does not have."""
        return list(dict.fromkeys(self.transform.unknown_field))

    @property
    def place(self) -> str:
        return f"{self.file}, layer {quoted(self.message.name)}"

    def find(self, role: str, name: str) -> Path:
        """Return a file that the layer names. An error does not name the layer."""
        return find_named_file(self.file, role, name)


@dataclass(frozen=True, eq=False)
class Net:
    """A net has the layers that are active in one state: a phase, a level and some stages."""

    file: Path
    message: NetParameter
    """The net as it is written, with the layers of all states."""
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


def is_prototxt(path: Path) -> bool:
    """Tell a net or a solver by its extension, or by its content unless it is named as a mean."""
    if path.suffix in (".binaryproto", ".npy"):
        return False
    if not path.is_file():
        return path.suffix == ".prototxt" and not path.exists()
    return path.suffix == ".prototxt" or identify(map_file(path)) is Kind.PROTOTXT


def read_nets(path: Path) -> list[Net]:
    """Return a solver's training and test nets, or a net in each state that its inputs name."""
    message = _parse(path)
    if isinstance(message, SolverParameter):
        return list(_nets_of_solver(path, message))
    return [
        replace(_net(path, message, state), is_guessed=True, lifts_an_exclusion=lifts)
        for state, lifts in _guess_states(message)
    ]


def no_data_layer(path: Path, nets: list[Net]) -> DataError:
    """Return the error for nets without a Data layer, which says what they have instead."""
    start = f"{path} has no Data layer"
    if not any(net.layers for net in nets):
        return DataError(
            f"{start}, nor any other layer; give a net, such as train_val.prototxt, or its solver"
        )
    types = {layer.type for net in nets for layer in net.inputs} - {"Input"}
    if types:
        listed = some_of(sorted(map(quoted, types)))
        return DataError(f"{start}; it reads through {listed}, which is not understood")
    return DataError(
        f"{start}, and so no database; it looks like a deploy net. Give the net that trains on a "
        "database, such as train_val.prototxt, or its solver"
    )


def type_of(layer: LayerParameter) -> str:
    """Return a layer's type in one spelling: "innerproduct" for InnerProduct and INNER_PRODUCT."""
    name = _OLD_TYPE_NUMBERS.get(layer.type, layer.type.lower().replace("_", ""))
    return "softmaxwithloss" if name == "softmaxloss" else name


def all_layers(message: NetParameter) -> list[LayerParameter]:
    """Return the layers of all states, in the new form and in the old one."""
    return [*message.layer, *message.layers]


def find_named_file(prototxt: Path, role: str, name: str) -> Path:
    """Return a file that a .prototxt names. As in Caffe, it is relative to the current folder."""
    if not name:
        raise NotFoundError(f"there is no {role}; add one")
    if os.path.exists(name):
        return Path(name)
    remedy = "Caffe looks for it from the current folder"
    if os.path.exists(prototxt.parent / name):
        remedy = f"it lies beside {prototxt.name}, but {remedy}, so run from {prototxt.parent}"
    raise NotFoundError(f"the {role} {quoted(name)} does not exist; {remedy}")


def _parse(path: Path) -> NetParameter | SolverParameter:
    content = map_file(path)
    with located(path):
        if identify(content) not in (Kind.PROTOTXT, Kind.TEXT, Kind.TABLE, None):
            refuse_other_kind(content, "a net or a solver in text")
        if len(content) > _MAX_FILE_BYTES:
            raise DataError("this is far larger than any net or solver in text")
        if content[:3].startswith(_BYTE_ORDER_MARKS):
            raise DataError(
                "it starts with a byte order mark (BOM), which Caffe cannot parse; save it as "
                "UTF-8 without one"
            )
    text, top_fields = _preprocess(path, content[:].decode(errors="replace"))
    message = SolverParameter() if top_fields & _SOLVER_FIELDS else NetParameter()
    try:
        text_format.Parse(text, message, allow_unknown_field=True)
    except text_format.ParseError as error:
        line = error.GetLine() or text.rstrip().count("\n") + 1
        cause = printable(re.sub(r"\A\d+:\d+ : ('.*': )?", "", str(error)))[:200]
        raise _syntax_error(path, line, cause.rstrip(".")) from None
    except RecursionError:
        raise DataError(f"{path}: its blocks are nested too deeply to be a net's") from None
    return message


def _syntax_error(path: Path, line: int, cause: str) -> DataError:
    return DataError(f"{path}, line {line}: this is not valid prototxt ({cause})")


def _preprocess(path: Path, text: str) -> tuple[str, set[str]]:
    """Rewrite the text for the parser, on the same lines, and return it with its top fields.

    The parser skips unknown fields without naming them, and refuses unknown enum values.
    """
    top_fields: set[str] = set()
    blocks: list[str] = []
    field, is_value, in_list = "", False, False

    def rewrite(match: re.Match[str]) -> str:
        nonlocal field, is_value, in_list
        token, block = match[0], blocks[-1] if blocks else ""
        if token in "{<":
            if (block, field) == ("layers", "layer"):
                raise DataError(
                    f"{path}: this net is in Caffe's oldest form; run upgrade_net_proto_text"
                )
            if block == field and field in ("layer", "layers"):
                line = text.count("\n", 0, match.start()) + 1
                raise _syntax_error(path, line, "the layer before this one lacks a closing brace")
            blocks.append(field)
        elif token in "}>":
            del blocks[-1:]
        elif is_value and (block, field) == ("layers", "type"):
            if token[0].isalnum():
                token = f'"{token}"'
            elif token[0] in "\"'":
                token += " has_quoted_type: true"
        elif is_value and (block, field) == ("data_param", "backend"):
            if token[0] in "\"'":
                line = text.count("\n", 0, match.start()) + 1
                raise _syntax_error(path, line, "write the backend without quotes")
            if token[0].isalpha() and token not in ("LMDB", "LEVELDB"):
                token = "OTHER"
        elif not is_value and token.isidentifier():
            field = token
            if not blocks:
                top_fields.add(field)
            elif block in _KNOWN_FIELDS and field not in _KNOWN_FIELDS[block]:
                token = f'unknown_field: "{field}" {field}'
        if token[0] != "#":
            in_list = token == "[" or (in_list and token not in "]{<")
            is_value = in_list or token == ":"
        return token

    return _TOKEN.sub(rewrite, text), top_fields


def _nets_of_solver(path: Path, solver: SolverParameter) -> Iterator[Net]:
    def read(name: str) -> tuple[Path, NetParameter]:
        try:
            message = _parse(file := find_named_file(path, "net", name))
        except NotFoundError as error:
            raise DataError(f"{path}: {error}") from None
        if not isinstance(message, NetParameter):
            raise DataError(f"{path}: its net {quoted(name)} is a solver; name a net")
        return file, message

    def nets_in(field: str) -> list[tuple[Path, NetParameter]]:
        nets = [read(getattr(solver, field))] if solver.HasField(field) else []
        if solver.HasField(f"{field}_param"):
            nets.append((path, getattr(solver, f"{field}_param")))
        return nets

    shared = nets_in("net")
    training = shared + nets_in("train_net")
    if len(training) != 1:
        raise DataError(f"{path}: a solver needs one net or train_net, not {len(training)}")
    [(file, message)] = training
    state = _merged(NetState(phase=TRAIN), message.state, solver.train_state)
    level, state.level = state.level, 0
    warning = (
        f"{path}: `caffe train` replaces the training level {level} with that of its -level "
        "flag, which is 0 by default, so the layers of level 0 were taken; use a stage instead"
    )
    net = _net(file, message, state, is_in_solver=file == path)
    yield replace(net, level_warning=warning if level else None)

    tests = [(path, message) for message in solver.test_net_param]
    tests += map(read, solver.test_net)
    tests += shared * (len(solver.test_iter) - len(tests))
    if len(tests) != len(solver.test_iter) or len(solver.test_state) not in (0, len(tests)):
        raise DataError(f"{path}: each test net needs one test_iter, and all or none a test_state")
    for index, (file, message) in enumerate(tests):
        state = _merged(NetState(phase=TEST), message.state, *solver.test_state[index : index + 1])
        net = _net(file, message, state, is_in_solver=file == path)
        yield replace(net, test_iter=solver.test_iter[index])


def _net(file: Path, message: NetParameter, state: NetState, *, is_in_solver: bool = False) -> Net:
    layers = [layer for layer in all_layers(message) if _is_active(layer, state)]
    data_layers = []
    for layer in layers:
        if type_of(layer) not in ("data", "annotateddata"):
            continue
        transform = TransformationParameter()
        transform.CopyFrom(layer.transform_param)
        misplaced = [name for name in _OLD_SETTINGS if layer.data_param.HasField(name)]
        if is_old := layer in message.layers:
            for name in misplaced:
                setattr(transform, name, getattr(layer.data_param, name))
        is_training = (layer.phase if layer.HasField("phase") else state.phase) == TRAIN
        ignored, is_seen = [] if is_old else misplaced, not (is_old and is_in_solver)
        data_layers.append(DataLayer(file, layer, is_training, transform, ignored, is_seen))
    return Net(file, message, Phase.Name(state.phase), layers, data_layers)


def _guess_states(message: NetParameter) -> Iterator[tuple[NetState, bool]]:
    """Yield both phases, and each stage and level that switches an input layer on.

    With each state comes whether it only lifts an exclusion.
    """
    inputs = [layer for layer in all_layers(message) if not layer.bottom]
    seen: list[NetState] = []
    for phase in (TRAIN, TEST):
        plain = _merged(message.state, NetState(phase=phase))
        guesses = [(LayerParameter(), plain, False)]
        for layer in inputs:
            guesses += [(layer, _state_meeting(plain, rule), False) for rule in layer.include]
        guesses += [(layer, _state_avoiding(plain, layer.exclude), True) for layer in inputs]
        for layer, state, lifts in guesses:
            if _is_active(layer, state) and state not in seen:
                seen.append(state)
                yield state, lifts


def _state_meeting(plain: NetState, rule: NetStateRule) -> NetState:
    state = _merged(plain)
    if rule.HasField("phase") and rule.phase != state.phase:
        return state
    state.stage.extend(stage for stage in rule.stage if stage not in plain.stage)
    if rule.HasField("min_level") and state.level < rule.min_level:
        state.level = rule.min_level
    if rule.HasField("max_level") and state.level > rule.max_level:
        state.level = rule.max_level
    return state


def _state_avoiding(plain: NetState, rules: Iterable[NetStateRule]) -> NetState:
    state = _merged(plain)
    for rule in rules:
        if not _meets(state, rule):
            continue
        if rule.not_stage:
            state.stage.append(rule.not_stage[0])
        elif rule.HasField("max_level"):
            state.level = min(rule.max_level + 1, _MAX_LEVEL)
        elif rule.HasField("min_level"):
            state.level = max(rule.min_level - 1, -_MAX_LEVEL)
    return state


def _merged(*states: NetState) -> NetState:
    merged = NetState()
    for state in states:
        merged.MergeFrom(state)
    return merged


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
