"""Telling what a file is from its content, so that only damage is called damage."""

import codecs
import math
import mmap
import re
import struct
from collections.abc import Iterator
from enum import Enum
from itertools import islice

from caffedb._util import impostors
from caffedb._util.impostors import OtherKindError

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
_LIST = (
    "a list of images goes to `caffedb build images --list`, and rows of pixels to "
    "`caffedb build mnist`"
)
_IMAGES = "`caffedb build images` packs a folder of them"


class Kind(Enum):
    """What a file is, and what to do with it where something else is wanted."""

    WEB_PAGE = impostors.WEB_PAGE[:2]
    LFS_POINTER = impostors.LFS_POINTER[:2]
    LMDB = "an LMDB database", "`caffedb info` describes it"
    OTHER_LMDB = "an LMDB file of a 32-bit or big-endian machine", "move it with mdb_dump, mdb_load"
    LMDB_LOCK = "LMDB's lock file", "give the database's folder"
    LEVELDB_PART = "one file of a LevelDB", "give the database's folder"
    NPY = "a .npy array", _ARRAYS
    NPZ = "a .npz archive of arrays", _ARRAYS
    TORCH = "a file from torch.save", _SAVE_NPY
    PICKLE = "a Python pickle", _SAVE_NPY
    HDF5 = "an HDF5 file", _ARRAYS
    MATLAB = "a MATLAB file", _FROM_MATLAB
    SAFETENSORS = "a safetensors file", _SAVE_NPY
    PARQUET = "a Parquet file", "`caffedb build images` packs the images in it"
    ARROW = "an Arrow file", ""
    SQLITE = "an SQLite database", ""
    ACCESS = "a Microsoft Access database", ""
    RECORDIO = "an MXNet RecordIO file", ""
    TFRECORD = "a TFRecord file", ""
    PDF = "a PDF document", ""
    PROGRAM = "a compiled program", ""
    ZIP = "a zip archive", _UNPACK_OR_BUILD
    TAR = "a tar archive", _UNPACK_OR_BUILD
    GZIP = "a gzip file", _UNPACK
    BZIP2 = "a bzip2 file", _UNPACK
    XZ = "an xz file", _UNPACK
    ZSTD = "a Zstandard file", _UNPACK
    SEVEN_ZIP = "a 7-Zip archive", _UNPACK
    RAR = "a RAR archive", _UNPACK
    IMAGE = "an image file", _IMAGES
    MEDIA = "a video or sound file", ""
    IDX = "an IDX file, such as MNIST's", "`caffedb build mnist` packs it"
    CIFAR = "a CIFAR batch", "`caffedb build cifar` packs it"
    BLOB = "a BlobProto, such as a mean file", "`caffedb info` describes it"
    BLOBS = "a BlobProtoVector", "take one of its blobs with caffedb.proto.blob_pb2"
    DATUM = "a single Datum", "caffedb.datum_to_array gives its image"
    WEIGHTS = "a net's weights (.caffemodel)", ""
    SOLVER_STATE = "a solver's state (.solverstate)", ""
    PROTOTXT = "a net or solver in text (.prototxt)", "give the source or mean_file that it names"
    JSON = "JSON text", ""
    TABLE = "a table in text (CSV or TSV)", _LIST
    TEXT = "a text file", ""


_SIGNATURES = {
    Kind.WEB_PAGE: impostors.WEB_PAGE.signature,
    Kind.LFS_POINTER: impostors.LFS_POINTER.signature,
    Kind.LMDB: rb"\0{8}(.{8}|.{16})\xde\xc0\xef\xbe",
    Kind.OTHER_LMDB: rb"\0{4}(.{8}\xde\xc0\xef\xbe|(.{8}|.{12}|.{20})\xbe\xef\xc0\xde)",
    Kind.LMDB_LOCK: rb"\xde\xc0\xef\xbe",
    Kind.LEVELDB_PART: rb"MANIFEST-\d+\n\Z|.{9}leveldb\.",
    Kind.NPY: rb"\x93NUMPY",
    Kind.NPZ: rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    Kind.TORCH: rb"PK\x03\x04.{26}[^\0]{1,200}?/data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF",
    Kind.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Kind.PICKLE: rb"\x80[\x02-\x05]|\([dl]p\d+\n|\(?cnumpy|[}\]]q[\0\x01]",
    Kind.HDF5: rb"\x89HDF\r\n|MATLAB 7\.3",
    Kind.MATLAB: rb"MATLAB \d",
    Kind.SAFETENSORS: rb'.{3}\0{5}\{"',
    Kind.PARQUET: rb"PAR1",
    Kind.ARROW: rb"ARROW1",
    Kind.SQLITE: rb"SQLite format 3",
    Kind.ACCESS: rb"\0\x01\0\0Standard (Jet|ACE)",
    Kind.RECORDIO: rb"\x0a\x23\xd7\xce",
    Kind.TFRECORD: rb"(?!\0{4}).{4}\0{4}.{4}\x0a.{1,5}\x0a.{1,5}\x0a.[\w/]{3}",
    Kind.PDF: rb"%PDF-",
    Kind.PROGRAM: rb"\x7fELF",
    Kind.TAR: rb".{257}ustar",
    Kind.GZIP: rb"\x1f\x8b\x08",
    Kind.BZIP2: rb"BZh[1-9]1AY",
    Kind.XZ: rb"\xfd7zXZ",
    Kind.ZSTD: rb"\x28\xb5\x2f\xfd",
    Kind.SEVEN_ZIP: rb"7z\xbc\xaf",
    Kind.RAR: rb"Rar!\x1a",
    Kind.IMAGE: rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+(#|\d+\s+\d)|....(jP  |ftyp(avi[fs]|hei[cx]|mif1))",
    Kind.MEDIA: rb"....ftyp|RIFF....(AVI |WAVE)|\x1a\x45\xdf\xa3|OggS|fLaC",
}
_TEXTS = {
    Kind.PROTOTXT: r"(?m)^\s*(layers?\s*:?\s*\{|(net|train_net|base_lr|input_dim|max_iter)\s*:)",
    Kind.JSON: r'\A\s*(\{\s*"|\[\s*[\[{"\d])',
    Kind.TABLE: r"\A[^\n]*([,;\t])[^\n]*\n[^\n]*\1",
    Kind.TEXT: r"",
}
# Protobuf has no signature, but writes fields in order. Each is its number, then v for a varint,
# f for a float, t for a short text, or b for other bytes.
_MESSAGES = {
    Kind.WEIGHTS: r"(1t )?(\d[vt] |[68]b )*100b |1t (\d[vt] )*2b |2b 2b ",
    Kind.SOLVER_STATE: r"1v 2t (3b |4v )",
    Kind.DATUM: r"1v 2v 3v (4[bt] |(5v )?6f )|4b 5v 7v ",
    Kind.BLOB: r"(1v )?2v 3v 4v |5[bt] (6[bt] )?7b $|7b 8b $",
}
_IDX_ITEM_SIZES = {0x08: 1, 0x09: 1, 0x0B: 2, 0x0C: 4, 0x0D: 4, 0x0E: 8}
_LEVELDB_TABLE_END = struct.pack("<Q", 0xDB4775248B80FB57)


def identify(content: Content) -> Kind | None:
    """What a file with this content is. None if it is of no kind that is known here."""
    head = content[:HEAD_BYTES]
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if content[-8:] == _LEVELDB_TABLE_END:
        return Kind.LEVELDB_PART
    if text := _as_text(head):
        return next(kind for kind, pattern in _TEXTS.items() if re.search(pattern, text))
    if _is_idx(content):
        return Kind.IDX
    return _message_kind(content) or (Kind.CIFAR if _is_cifar(content) else None)


def refuse_other_kind(content: Content, wanted: str, *own: Kind) -> None:
    """Raise if `content` is of a known kind, other than those that make up what is `wanted`.

    Pixels can spell any signature, so call this once reading the file as `wanted` has failed.
    """
    kind = identify(content)
    if kind is not None and kind not in own:
        name, remedy = kind.value
        raise OtherKindError(f"this is {name}, not {wanted}" + (f"; {remedy}" if remedy else ""))


def _as_text(head: bytes) -> str | None:
    encoding = "utf-16" if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    text = head.decode(encoding, "replace")
    # Latin-1 leaves a few letters that do not decode.
    is_binary = re.search(r"[\0-\x08\x0b\x0e-\x1f]", text) or text.count("\ufffd") > len(text) / 8
    return None if is_binary else text


def _is_idx(content: Content) -> bool:
    if len(content) < 8 or content[:2] != b"\0\0" or content[2] not in _IDX_ITEM_SIZES:
        return False
    start = 4 + 4 * content[3]
    if start > len(content):
        return False
    shape = struct.unpack(f">{content[3]}I", content[4:start])
    return bool(len(content) == start + math.prod(shape) * _IDX_ITEM_SIZES[content[2]])


def _is_cifar(content: Content) -> bool:
    """Rows of one or two labels and 3,072 pixels."""
    return any(content[:HEAD_BYTES]) and any(
        len(content) % row == 0 and max(content[: 256 * row : row]) < classes
        for row, classes in ((3073, 10), (3074, 20))
    )


def _message_kind(content: Content) -> Kind | None:
    fields = "".join(islice(_fields(content), 64))
    if re.fullmatch(r"(1b )+", fields):
        _, start = _varint(content, 1)
        is_blob = re.match(rb"\x08.\x10|\x2a", content[start : start + 3], re.DOTALL)
        return Kind.BLOBS if is_blob else None
    return next((kind for kind, form in _MESSAGES.items() if re.match(form, fields)), None)


def _fields(content: Content) -> Iterator[str]:
    """The leading fields of a protobuf message, as `_MESSAGES` spells them, and ? at a flaw."""
    position = 0
    while position < len(content):
        tag, start = _varint(content, position)
        value, position = _varint(content, start)
        form = {0: "v", 2: "b", 5: "f"}.get(tag & 7)
        if form == "f":
            position = start + 4
        elif form == "b":
            if value < 256 and re.fullmatch(rb"[^\0-\x1f]*", content[position : position + value]):
                form = "t"
            position += value
        if form is None or position > len(content):
            yield "?"
            return
        yield f"{tag >> 3}{form} "


def _varint(content: Content, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends: past the content if it is not one."""
    value = 0
    for count, byte in enumerate(content[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    return 0, len(content) + 1
