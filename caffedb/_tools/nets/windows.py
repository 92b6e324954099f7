"""The height and width that Caffe's Convolution, Deconvolution and Pooling give."""

from collections.abc import Sequence

from caffedb._format.arrays import Shape
from caffedb.proto.net_pb2 import WindowParameter

_LEAVE_THE_SIZE = {"weight_filler", "bias_filler", "bias_term", "group", "engine", "pool"}


def size_after(kind: str, window: WindowParameter, size: Shape) -> Shape:
    """A length that is not known is 0. Forks have settings that change it, such as ceil_mode."""
    if window.global_pooling:
        return 1, 1
    if len(size) != 2 or {*window.unknown_field} - _LEAVE_THE_SIZE:
        return 0, 0
    kernels = _both(window.kernel_size, 0, window.kernel_h, window.kernel_w)
    strides = _both(window.stride, 1, window.stride_h, window.stride_w)
    pads = _both(window.pad, 0, window.pad_h, window.pad_w)
    spans = [
        step * (kernel - 1) + 1
        for step, kernel in zip(_both(window.dilation, 1), kernels, strict=True)
    ]
    axes = zip(size, spans, strides, pads, strict=True)
    return tuple(_length(kind, *own, is_padded=any(pads)) for own in axes)


def _both(listed: Sequence[int], default: int, height: int = 0, width: int = 0) -> Shape:
    if height or width:
        return height, width
    return (listed[0], listed[-1]) if listed else (default, default)


def _length(kind: str, length: int, span: int, stride: int, pad: int, *, is_padded: bool) -> int:
    if min(length, span, stride) < 1:
        return 0
    if kind == "deconvolution":
        return max(stride * (length - 1) + span - 2 * pad, 0)
    room = length + 2 * pad - span
    if kind == "convolution":
        return max(room // stride + 1, 0)
    steps = -(-room // stride)  # Pooling rounds up, unless its last window starts in the padding.
    return max(steps if is_padded and steps * stride >= length + pad else steps + 1, 0)
