"""Recognise files and values of the wrong kind, so that only damage is called damage."""

import codecs
import mmap
import re
import stat
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from caffedb._util.files import map_descriptor, mapping, reading
from caffedb._util.wording import located
from caffedb.errors import DataError

Content = bytes | mmap.mmap

HEAD_BYTES = 4096
"""This much of a file tells most kinds apart."""

_UNPACK = "unpack it first"
_UNPACK_OR_BUILD = f"{_UNPACK}, or if it holds image files, give it to `caffedb build images`"
_ARRAYS = "`caffedb build arrays` packs images from such a file"
_SAVE_NPY = "load it with the code that wrote it, and save it with numpy.save"
_FROM_MATLAB = (
    "load it with scipy.io.loadmat, and save its images and labels with numpy.savez for "
    "`caffedb build arrays`"
)
_FOR_A_WEB_PAGE = (
    "download the file itself, or if it has annotations, give it to `caffedb build images --boxes`"
)
_TABLES = (
    "`caffedb build images --list` reads a table that names image files, and "
    "`caffedb build mnist` one with a column for each pixel"
)


class Kind(Enum):
    """Each kind of file has a name, and advice for when another kind was wanted."""

    WEB_PAGE = "a web page (HTML or XML)", _FOR_A_WEB_PAGE
    LFS_POINTER = "a Git LFS pointer", "fetch it with `git lfs pull`"
    LMDB = "an LMDB database", "`caffedb info` describes it"
    OTHER_LMDB = "an LMDB file of a 32-bit or big-endian machine", "move it with mdb_dump, mdb_load"
    NPY = "a .npy array", _ARRAYS
    NPZ = "a .npz archive of arrays", _ARRAYS
    PICKLE = "a Python pickle", _SAVE_NPY
    HDF5 = "an HDF5 file", _ARRAYS
    MATLAB = "a MATLAB file", _FROM_MATLAB
    PARQUET = "a Parquet file", "if it holds image files, `caffedb build images` packs them"
    ZIP = "a zip archive", _UNPACK_OR_BUILD
    TAR = "a tar archive", _UNPACK_OR_BUILD
    GZIP = "a gzip file", _UNPACK
    BZIP2 = "a bzip2 file", _UNPACK
    XZ = "an xz file", _UNPACK
    OTHER_ARCHIVE = "a 7-Zip, RAR or Zstandard file", _UNPACK
    IMAGE = "an image file", "`caffedb build images` packs a folder of them"
    IDX = "an IDX file, such as MNIST's", "`caffedb build mnist` packs it"
    CIFAR = "a CIFAR batch", "`caffedb build cifar` packs it"
    BLOB = "a BlobProto, such as a mean file", "`caffedb info` describes it"
    DATUM = "a single Datum", "caffedb.datum_to_array gives its image"
    WEIGHTS = "a net's weights (.caffemodel)", ""
    SOLVER_STATE = "a solver's state (.solverstate)", ""
    PROTOTXT = "a net or solver in text (.prototxt)", "give the source or mean_file that it names"
    JSON = "JSON text", ""
    TABLE = "a table in text (CSV or TSV)", _TABLES
    TEXT = "a text file", ""


_SIGNATURES = {
    Kind.WEB_PAGE: rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)",
    Kind.LFS_POINTER: rb"version https://git-lfs",
    Kind.LMDB: rb"\0{8}(.{8}|.{16})\xde\xc0\xef\xbe",
    Kind.OTHER_LMDB: rb"\0{4}(.{8}\xde\xc0\xef\xbe|(.{8}|.{12}|.{20})\xbe\xef\xc0\xde)",
    Kind.NPY: rb"\x93NUMPY",
    Kind.NPZ: rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    # torch.save puts its pickle into a zip.
    Kind.PICKLE: rb"\x80[\x02-\x05]|\([dl]p\d+\n|\(?cnumpy|[}\]]q[\0\x01]"
    rb"|PK\x03\x04.{26}[^\0]{1,200}?/data\.pkl",
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Kind.HDF5: rb"\x89HDF\r\n|MATLAB 7\.3",
    Kind.MATLAB: rb"MATLAB \d",
    Kind.PARQUET: rb"PAR1",
    Kind.TAR: rb".{257}ustar",
    Kind.GZIP: rb"\x1f\x8b\x08",
    Kind.BZIP2: rb"BZh[1-9]1AY",
    Kind.XZ: rb"\xfd7zXZ",
    Kind.OTHER_ARCHIVE: rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
    Kind.IMAGE: rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+(#|\d+\s+\d)|....(jP  |ftyp(avi[fs]|hei[cx]|mif1))",
    Kind.IDX: rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]\0",
}
_TEXTS = {
    Kind.PROTOTXT: r"(?m)^\s*(layers?\s*:?\s*\{|(net|train_net|base_lr|input_dim|max_iter)\s*:)",
    Kind.JSON: r'\A\s*(\{\s*"|\[\s*[\[{"\d])',
    Kind.TABLE: r"\A[^\n]*([,;\t])[^\n]*\n[^\n]*\1",
    Kind.TEXT: r"",
}
# Protobuf has no signature, but writes fields in order: each a tag, then a number or a length.
_MESSAGES = {
    Kind.WEIGHTS: rb"(\x0a#[ -~]*.{0,200}?)?(\xa2\x06#\x0a|\x12#[\x12\x1a\x22])#\w\w",
    Kind.SOLVER_STATE: rb"\x08#\x12#[ -~]+[\x1a\x20]",
    Kind.DATUM: rb"\x08#\x10#\x18#[\x22\x28\x35]",
    Kind.BLOB: rb"(\x08#)?\x10#\x18#\x20",
}
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"

_LABEL = 5
_WIRE_VARINT, _WIRE_BYTES = 0, 2
_MSGPACK = re.compile(rb"[\x91-\x9f]?[\x81-\x8f]([\xa1-\xbf]|\xc4.)\w|[\x91-\x9f][\xc4-\xc6]", re.S)
"""A map with named fields, or a list that starts with one or with bytes."""
_REWRITE = "load the values with the code that wrote them, and store them with Writer"
_VALUE_KINDS = {
    Kind.IMAGE: "a bare image file; `caffedb build images DB NEW_DB` packs an LMDB of those",
    Kind.PICKLE: f"a Python pickle, which caffedb never loads; {_REWRITE}",
    Kind.NPY: f"a .npy array; {_REWRITE}",
}


def identify(content: Content) -> Kind | None:
    """Return the kind of a file with this content, or None if it is unknown."""
    head = content[:HEAD_BYTES]
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if text := _as_text(head):
        return next(kind for kind, pattern in _TEXTS.items() if re.search(pattern, text))
    for kind, fields in _MESSAGES.items():
        if re.match(fields.replace(b"#", _VARINT), head, re.DOTALL):
            return kind
    if head[:1] == b"\x2a" and re.search(rb"\x3a.\x0a", content[-24:], re.DOTALL):
        return Kind.BLOB  # A newer blob starts with its values, and ends with its shape.
    return Kind.CIFAR if _is_cifar(content) else None


def refuse_other_kind(content: Content, wanted: str, *expected: Kind) -> None:
    """Raise if `content` is of a known kind, other than those that make up what is `wanted`.

    Pixels can spell any signature, so call this once reading the file as `wanted` has failed.
    """
    kind = identify(content)
    if kind is not None and kind not in expected:
        name, remedy = kind.value
        raise OtherKindError(f"this is {name}, not {wanted}" + (f"; {remedy}" if remedy else ""))


def _as_text(head: bytes) -> str | None:
    encoding = "utf-16" if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    text = head.decode(encoding, "replace")
    # Latin-1 leaves a few letters that do not decode.
    is_binary = re.search(r"[\0-\x08\x0b\x0e-\x1f]", text) or text.count("\ufffd") > len(text) / 8
    return None if is_binary else text


def _is_cifar(content: Content) -> bool:
    """Return whether the content is rows of one or two labels and 3,072 pixels."""
    return any(content[:HEAD_BYTES]) and any(
        len(content) % row == 0 and max(content[: 256 * row : row]) < classes
        for row, classes in ((3073, 10), (3074, 20))
    )


def map_file(path: Path, mapper: Callable[[int], mmap.mmap] = map_descriptor) -> mmap.mmap:
    """Map a data file for as long as it is referred to, and refuse what cannot be one."""
    with reading(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{path}: expected a file, but this is a folder, pipe or device")
        with path.open("rb") as file, located(path), mapping(path, status.st_size):
            refuse_placeholder(file.read(256))
            return mapper(file.fileno())


class OtherKindError(DataError):
    """The file may well be whole, but it is not the kind of file that is wanted."""


def refuse_placeholder(head: bytes) -> None:
    """Raise if a file that starts like this is what a failed download leaves behind."""
    if not head:
        raise DataError("the file is empty; download or copy it again")
    if any(re.match(_SIGNATURES[kind], head) for kind in (Kind.WEB_PAGE, Kind.LFS_POINTER)):
        refuse_other_kind(head, "the data")


def _fields(value: bytes) -> list[Any]:
    """Return the fields of any protobuf message, or none if `value` is not one."""
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(value))
        return list(fields)
    except DecodeError:
        return []


def wrapped_messages(value: bytes) -> list[bytes]:
    """Return what field 1 holds: the Datum of SSD's AnnotatedDatum, or the tensors of Caffe2."""
    return [f.data for f in _fields(value) if (f.field_number, f.wire_type) == (1, _WIRE_BYTES)]


def has_fork_label(value: bytes) -> bool:
    """Return whether the label is kept in a way that Caffe's own Datum would misread or drop."""
    fields = _fields(value)
    labels = [field for field in fields if field.field_number == _LABEL]
    if not labels:
        return any(field.field_number > 7 for field in fields)
    if len(labels) > 1 or labels[0].wire_type != _WIRE_VARINT:
        return True
    return bool(2**31 <= labels[0].data < 2**64 - 2**31)


def other_format(value: bytes) -> str | None:
    """Describe the format of a value that is no Datum, or return None if it is unknown."""
    tensors = wrapped_messages(value)
    if tensors and all(_is_tensor(tensor) for tensor in tensors):
        return "Caffe2's TensorProtos, a different format; export it with Caffe2"
    if _MSGPACK.match(value):
        return f"MessagePack (msgpack); {_REWRITE}"
    kind = identify(value)
    # A damaged Datum may look like any of Caffe's messages.
    if kind in (None, Kind.DATUM, Kind.BLOB, Kind.CIFAR):
        return None
    if kind is Kind.TEXT:
        return f"text (it starts with {value[:12]!r})"
    return _VALUE_KINDS.get(kind, kind.value[0])


def _is_tensor(message: bytes) -> bool:
    # A Caffe2 tensor keeps its values in one of the packed fields from 3 on.
    fields = _fields(message)
    return any(field.field_number >= 3 and field.wire_type == _WIRE_BYTES for field in fields)
