"""Parsing a net or a solver in text, whichever fork or age of Caffe it is for."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_format

from caffedb._format.signatures import Kind, identify, refuse_other_kind
from caffedb._util.files import map_file
from caffedb._util.wording import located, printable
from caffedb.errors import DataError
from caffedb.proto.net_pb2 import (
    NetParameter,
    SolverParameter,
    TransformationParameter,
    WindowParameter,
)

_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|[][{}<>:]""")
_NETS_IN_A_SOLVER = ("net_param", "train_net_param", "test_net_param")
_SOLVER_FIELDS = {"net", "train_net", "test_net", "base_lr", "max_iter", *_NETS_IN_A_SOLVER}
_TEXT_KINDS = (Kind.PROTOTXT, Kind.TEXT, Kind.TABLE, None)
_NAME_UNKNOWN_FIELDS = {
    "transform_param": TransformationParameter.DESCRIPTOR.fields_by_name,
    "convolution_param": WindowParameter.DESCRIPTOR.fields_by_name,
    "pooling_param": WindowParameter.DESCRIPTOR.fields_by_name,
}
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Prototxt:
    path: Path
    message: NetParameter | SolverParameter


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
        if content[:3].startswith(_BYTE_ORDER_MARKS):
            raise DataError(
                "it starts with a byte order mark (BOM), which Caffe cannot parse; save it as "
                "UTF-8 without one"
            )
    text, fields = _survey(path, content[:].decode(errors="replace"))
    message = SolverParameter() if fields & _SOLVER_FIELDS else NetParameter()
    try:
        text_format.Parse(text, message, allow_unknown_field=True)
    except text_format.ParseError as error:
        line = error.GetLine() or text.rstrip().count("\n") + 1
        cause = printable(re.sub(r"\A\d+:\d+ : ('.*': )?", "", str(error)))[:200]
        raise _syntax_error(path, line, cause.rstrip(".")) from None
    except RecursionError:
        raise DataError(f"{path}: its blocks are nested too deeply to be a net's") from None
    return Prototxt(path, message)


def _syntax_error(path: Path, line: int, cause: str) -> DataError:
    return DataError(f"{path}, line {line}: this is not valid prototxt ({cause})")


def _survey(path: Path, text: str) -> tuple[str, set[str]]:
    """The text made fit to parse, on the same lines, and its top fields.

    The parser skips unknown fields without naming them, and refuses unknown enum values.
    """
    top_fields: set[str] = set()
    blocks: list[str] = []
    field, is_value, in_list = "", False, False

    def visit(match: re.Match[str]) -> str:
        nonlocal field, is_value, in_list
        token, inside = match[0], blocks[-1] if blocks else ""
        if token in "{<":
            if (inside, field) == ("layers", "layer"):
                raise DataError(
                    f"{path}: this net is in Caffe's oldest form; run upgrade_net_proto_text"
                )
            if inside == field and field in ("layer", "layers"):
                line = text.count("\n", 0, match.start()) + 1
                raise _syntax_error(path, line, "the layer before this one lacks a closing brace")
            blocks.append(field)
        elif token in "}>":
            del blocks[-1:]
        elif is_value and (inside, field) == ("layers", "type") and token[0].isalnum():
            token = f'"{token}"'
        elif is_value and (inside, field) == ("layers", "type") and token[0] in "\"'":
            token += " has_quoted_type: true"
        elif is_value and (inside, field) == ("data_param", "backend"):
            if token[0] in "\"'":
                line = text.count("\n", 0, match.start()) + 1
                raise _syntax_error(path, line, "write the backend without quotes")
            if token[0].isalpha() and token not in ("LMDB", "LEVELDB"):
                token = "OTHER"
        elif not is_value and token.isidentifier():
            field = token
            if not blocks:
                top_fields.add(field)
            elif inside in _NAME_UNKNOWN_FIELDS and field not in _NAME_UNKNOWN_FIELDS[inside]:
                token = f'unknown_field: "{field}" {field}'
        if token[0] != "#":
            in_list = token == "[" or (in_list and token not in "]{<")
            is_value = in_list or token == ":"
        return token

    return _TOKEN.sub(visit, text), top_fields
