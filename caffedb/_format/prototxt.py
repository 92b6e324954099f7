"""Parsing a net or a solver in text, whichever fork or age of Caffe it is for."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format

from caffedb._util.files import map_file
from caffedb._util.signatures import Kind, identify, refuse_other_kind
from caffedb._util.wording import located, printable
from caffedb.errors import DataError
from caffedb.proto.net_pb2 import NetParameter, SolverParameter, TransformationParameter

_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|[{}<>:]""")
_NETS_IN_A_SOLVER = ("net_param", "train_net_param", "test_net_param")
_SOLVER_FIELDS = {"net", "train_net", "test_net", "base_lr", "max_iter", *_NETS_IN_A_SOLVER}
_TEXT_KINDS = (Kind.PROTOTXT, Kind.TEXT, Kind.TABLE, None)
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Prototxt:
    path: Path
    message: NetParameter | SolverParameter
    fork_settings: dict[str, list[str]]
    """For each layer's name, the fields of its transform_param that Caffe does not have."""


def is_prototxt(path: Path) -> bool:
    """By its name, or by its content unless it is named as a mean is."""
    if path.suffix in (".binaryproto", ".npy"):
        return False
    if not path.is_file():
        return path.suffix == ".prototxt" and not path.exists()
    return path.suffix == ".prototxt" or identify(map_file(path)) is Kind.PROTOTXT


def read_prototxt(path: Path) -> Prototxt:
    content = map_file(path)
    with located(path):
        if identify(content) not in _TEXT_KINDS:
            refuse_other_kind(content, "a net or a solver in text")
        if len(content) > _MOST_BYTES:
            raise DataError("this is far larger than any net or solver in text")
        text, fields, fork_settings = _survey(content[:].decode(errors="replace"))
    message = SolverParameter() if fields & _SOLVER_FIELDS else NetParameter()
    try:
        text_format.Parse(text, message, allow_unknown_field=True)
    except text_format.ParseError as error:
        line = error.GetLine() or text.rstrip().count("\n") + 1
        cause = printable(re.sub(r"\A\d+:\d+ : ('.*': )?", "", str(error)))[:200]
        raise DataError(f"{path}, line {line}: this is not valid prototxt ({cause})") from None
    except RecursionError:
        raise DataError(f"{path}: its blocks are nested too deeply to be a net's") from None
    return Prototxt(path, message, fork_settings)


def _survey(text: str) -> tuple[str, set[str], dict[str, list[str]]]:
    """The text made fit to parse, on the same lines; its top fields; and forks' settings.

    The parser passes over unknown fields without naming them, and refuses unknown enum values.
    """
    top_fields: set[str] = set()
    fork_settings: dict[str, list[str]] = defaultdict(list)
    blocks: list[str] = []
    field, is_value, layer_name = "", False, ""
    unknown: list[str] = []

    def visit(match: re.Match[str]) -> str:
        nonlocal field, is_value, layer_name
        token, inside = match[0], blocks[-1] if blocks else ""
        if token in "{<":
            if (inside, field) == ("layers", "layer"):
                raise DataError("this net is in Caffe's oldest form; run upgrade_net_proto_text")
            blocks.append(field)
        elif token in "}>" and blocks:
            if blocks.pop() in ("layer", "layers"):
                fork_settings[layer_name] += unknown
                layer_name, unknown[:] = "", []
        elif is_value and inside in ("layer", "layers") and field == "name":
            layer_name = token[1:-1]
        elif is_value and (inside, field) == ("layers", "type") and token[0].isalnum():
            token = f'"{token}"'
        elif is_value and (inside, field) == ("data_param", "backend") and token[0].isalpha():
            token = token if token in ("LMDB", "LEVELDB") else "OTHER"
        elif not is_value and (token[0].isalpha() or token[0] == "_"):
            field = token
            if not blocks:
                top_fields.add(field)
            elif inside == "transform_param" and field not in _TRANSFORM_FIELDS:
                unknown.append(field)
        if token[0] != "#":
            is_value = token == ":"
        return token

    return _TOKEN.sub(visit, text), top_fields, dict(fork_settings)


_TRANSFORM_FIELDS = TransformationParameter.DESCRIPTOR.fields_by_name.keys()
