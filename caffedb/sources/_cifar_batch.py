"""One CIFAR batch file, binary or python."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from caffedb._files import refuse_impostor
from caffedb.errors import DataError
from caffedb.sources._packed import Rows
from caffedb.sources._pickles import PickledArray, is_pickle, load_dict

SHAPE = (3, 32, 32)
_PIXELS = 3072


@dataclass(frozen=True)
class CifarBatch:
    classes: int
    """10 or 100."""
    rows: Rows


def parse_batch(buffer: bytes | mmap.mmap, classes: int | None, *, coarse: bool) -> CifarBatch:
    """`classes` is what the file's name says, if it says."""
    refuse_impostor(buffer[:256])
    if not is_pickle(buffer):
        return _parse_binary(buffer, classes, coarse)
    content = load_dict(buffer)
    classes = 100 if "fine_labels" in content or "coarse_labels" in content else 10
    key = "labels" if classes == 10 else "coarse_labels" if coarse else "fine_labels"
    try:
        return CifarBatch(classes, _pickled_rows(content["data"], _pickled_labels(content[key])))
    except DataError:
        raise
    except KeyError as error:
        raise DataError(f"the pickle has no {error}, so it is not a CIFAR batch") from None
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"the pickle's arrays are damaged ({error!s:.80})") from None


def _parse_binary(buffer: bytes | mmap.mmap, classes: int | None, coarse: bool) -> CifarBatch:
    strides = {10: 1 + _PIXELS, 100: 2 + _PIXELS}
    fitting = [kind for kind, stride in strides.items() if len(buffer) % stride == 0]
    if len(fitting) == 1:
        classes = classes or fitting[0]
    elif classes is None and fitting:
        classes = 10 if max(buffer[:: strides[10]]) < 10 else 100
    if classes is None or classes not in fitting:
        raise DataError(
            f"the file is cut short or is not a CIFAR batch: its {len(buffer):,} bytes are not "
            f"whole rows of {strides[classes or 10]:,}; download or copy it again"
        )
    stride = strides[classes]
    labels = buffer[int(classes == 100 and not coarse) :: stride]
    return CifarBatch(classes, Rows(buffer, stride - _PIXELS, stride, labels))


def _pickled_labels(labels: Any) -> Sequence[int]:
    if isinstance(labels, PickledArray):
        labels = labels.to_numpy().ravel().tolist()
    numbers = [x.to_numpy().item() if isinstance(x, PickledArray) else x for x in labels]
    if not all(type(number) is int for number in numbers):
        raise DataError("the pickle's labels are not whole numbers")
    return numbers


def _pickled_rows(data: Any, labels: Sequence[int]) -> Rows:
    if not isinstance(data, PickledArray) or data.dtype.name[1:] != "u1":
        raise DataError("the pickle's data is not an array of uint8")
    if tuple(data.shape[1:]) not in ((_PIXELS,), SHAPE):
        raise DataError("the pickle's data is not N x 3072, as CIFAR's is")
    span = data.span
    if data.shape[0] != len(labels) or span.size != len(labels) * _PIXELS:
        raise DataError(
            f"the pickle has {span.size // _PIXELS:,} images but {len(labels):,} labels"
        )
    if data.order != "C":
        return Rows(data.to_numpy().tobytes(), 0, _PIXELS, labels)
    return Rows(span.buffer, span.offset, _PIXELS, labels)
