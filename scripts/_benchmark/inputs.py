"""The data that is timed, and where the peers are."""

import os
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import caffedb

Pixels = NDArray[np.uint8]

FASHION = Path(os.environ.get("CAFFEDB_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
FASHION = FASHION.absolute()


def caffe_tool(name: str) -> str | None:
    folder = os.environ.get("CAFFEDB_CAFFE")
    return os.path.join(folder, name) if folder else None


def digits() -> tuple[Pixels, Pixels]:
    if not FASHION.is_dir():
        return _noise((60000, 1, 28, 28))
    images = caffedb.sources.read_idx(FASHION / "train-images-idx3-ubyte.gz")
    return images[:, None], caffedb.sources.read_idx(FASHION / "train-labels-idx1-ubyte.gz")


def cifar(count: int) -> tuple[Pixels, Pixels]:
    return _noise((count, 3, 32, 32))


def _noise(shape: tuple[int, ...]) -> tuple[Pixels, Pixels]:
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, shape, np.uint8), rng.integers(0, 10, shape[0], np.uint8)


def idx_files(times: int) -> tuple[str, str]:
    """The digits `times` over, uncompressed."""
    names = f"x{times}-images-idx3-ubyte", f"x{times}-labels-idx1-ubyte"
    if not os.path.exists(names[0]):
        images, labels = digits()
        count = times * len(labels)
        Path(names[0]).write_bytes(
            struct.pack(">4I", 0x803, count, 28, 28) + images.tobytes() * times
        )
        Path(names[1]).write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes() * times)
    return names


def cifar_folder() -> str:
    if not os.path.exists("cifar"):
        os.mkdir("cifar")
        images, labels = cifar(60000)
        rows = np.column_stack([labels, images.reshape(60000, -1)])
        names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
        for name, batch in zip(names, np.split(rows, 6), strict=True):
            Path(f"cifar/{name}.bin").write_bytes(batch.tobytes())
    return "cifar"
