"""Read pickles of arrays, such as CIFAR's, without running anything that they name.

The few names allowed are given substitutes that only note their arguments, so not even NumPy's
constructors see what a file says. Long byte strings stay in the mapped file.
"""

import io
import mmap
import pickle
import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from caffedb._util.wording import quoted
from caffedb.errors import DataError

_Buffer = bytes | mmap.mmap

_MAX_OPCODES = 2_000_000  # CIFAR-100 has 200,000.
_MAX_CONTAINERS = 10_000  # An opcode of one byte makes a container of hundreds.
_OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_LONG_BYTES = ("BINSTRING", "BINBYTES", "BINBYTES8", "BYTEARRAY8")
_CONTAINERS = ("EMPTY_SET", "FROZENSET", "EMPTY_DICT", "DICT", "EMPTY_LIST", "LIST")
_FORBIDDEN = ("PERSID", "BINPERSID", "EXT1", "EXT2", "EXT4", "NEXT_BUFFER")


@dataclass(frozen=True)
class Span:
    """A span locates a byte string that was left in its buffer."""

    buffer: _Buffer
    offset: int
    size: int


class _PickledType:
    """This takes the place of a NumPy dtype."""

    def __init__(self, code: Any, *_: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: Any) -> None:
        self.byte_order = state[1]

    @property
    def name(self) -> str:
        name = as_text(self.byte_order) + as_text(self.code)
        if not re.fullmatch(r"[<>|=][ui][1248]", name):
            raise DataError(f"an array holds {quoted(name[:20])} values, not whole numbers")
        return name


class PickledArray:
    """This takes the place of a NumPy array or scalar."""

    def __init__(
        self, data: Any = b"", dtype: Any = None, shape: Any = (), order: Any = "C"
    ) -> None:
        self.data, self.dtype, self.shape, self.order = data, dtype, shape, as_text(order)

    def __setstate__(self, state: Any) -> None:
        self.shape, self.dtype, is_fortran, self.data = state[-4:]
        self.order = "F" if is_fortran else "C"

    @property
    def span(self) -> Span:
        if isinstance(self.data, Span):
            return self.data
        data = self.data.encode("latin-1") if isinstance(self.data, str) else self.data
        if not isinstance(data, bytes):
            raise DataError("an array in the pickle holds objects, not numbers")
        return Span(data, 0, len(data))

    def to_numpy(self) -> Any:
        span = self.span
        view = memoryview(span.buffer)[span.offset : span.offset + span.size]
        order: Any = self.order
        return np.frombuffer(view, self.dtype.name).reshape(self.shape, order=order)


_SUBSTITUTES = {
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): _PickledType,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: PickledArray(),
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: PickledArray(data, dtype),
    ("numpy.core.numeric", "_frombuffer"): PickledArray,
    # How Python 3 writes bytes under protocols 0 to 2. Text serves as well as the bytes here.
    ("_codecs", "encode"): lambda text, _: text,
    ("__builtin__", "bytes"): lambda: b"",
}


def as_text(value: Any) -> str:
    if isinstance(value, Span):
        value = value.buffer[value.offset : value.offset + min(value.size, 4096)]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise DataError(f"the pickle has {type(value).__name__} where text belongs")
    return value


def is_pickle(buffer: _Buffer) -> bool:
    return bool(re.match(rb"\x80[\x02-\x05]|\(dp\d|}q", buffer[:4]))


def load_dict(buffer: _Buffer) -> dict[str, Any]:
    """Return the dict in a pickle, with text keys."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            known = module.replace("numpy._core", "numpy.core"), name
            if known not in _SUBSTITUTES:
                raise DataError(
                    f"the pickle refers to {quoted(f'{module}.{name}')}, which is not allowed "
                    "because it could run code; use the binary version of the dataset"
                )
            return _SUBSTITUTES[known]

        def persistent_load(self, pid: Any) -> Span:
            return Span(buffer, *map(int, pid.split()))

    try:
        content = Unpickler(io.BytesIO(_without_long_strings(buffer)), encoding="bytes").load()
    except DataError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"the pickle is damaged ({error!s:.80}); download it again") from None
    if not isinstance(content, dict):
        raise DataError(f"the pickle holds a {type(content).__name__}, not CIFAR's dict")
    return {as_text(key): value for key, value in content.items()}


def _without_long_strings(buffer: _Buffer) -> bytes:
    """Return the pickle with each long byte string as a reference, and every size checked."""
    kept, start, containers = bytearray(), 0, 0
    for _ in range(_MAX_OPCODES):
        opcode, data, end = _read_opcode(buffer, start)
        containers += opcode.name in _CONTAINERS
        if containers > _MAX_CONTAINERS:
            break
        if opcode.name in _FORBIDDEN:
            raise DataError(f"the pickle uses {opcode.name}, which is not allowed")
        if opcode.name in ("PUT", "LONG_BINPUT"):
            # The unpickler allocates its memo up to any index that it is given.
            text = buffer[data:end]
            index = int(text) if opcode.name == "PUT" else int.from_bytes(text, "little")
            if index > _MAX_OPCODES:
                raise DataError("the pickle is damaged (a memo index is absurd); download it again")
        if opcode.name in _LONG_BYTES:
            kept += b"P%d %d\n" % (data, end - data)
        elif opcode.name not in ("FRAME", "READONLY_BUFFER"):
            kept += buffer[start:end]
        if opcode.name == "STOP":
            return bytes(kept)
        start = end
    raise DataError("the pickle has far more items than a CIFAR batch; use the binary version")


def _read_opcode(buffer: _Buffer, start: int) -> tuple[pickletools.OpcodeInfo, int, int]:
    """Return the opcode at `start`, and where its argument's data starts and ends."""
    data, end = start + 1, len(buffer) + 1
    if start < len(buffer):
        opcode = _OPCODES[buffer[start]]
        size = opcode.arg.n if opcode.arg else 0
        if size == pickletools.UP_TO_NEWLINE:
            end = buffer.find(b"\n", data) + 1 or end
            if opcode.name in ("GLOBAL", "INST"):
                end = buffer.find(b"\n", end) + 1 or len(buffer) + 1
        elif size < 0:
            data += _LENGTH_BYTES[size]
            end = data + int.from_bytes(buffer[start + 1 : data], "little")
        else:
            end = data + size
    if end > len(buffer):
        raise DataError("the pickle is cut short; download or copy it again")
    return opcode, data, end
