"""The usual way to use a Caffe database from Python: py-lmdb and protobuf, record by record."""

from collections.abc import Iterable, Iterator
from typing import Any

import lmdb
import numpy as np

from caffedb.proto.datum_pb2 import Datum

Pair = tuple[Any, Any]


def write(path: str, images: Any, labels: Any, **fields: Any) -> None:
    with lmdb.open(path, map_size=1 << 32, lib_version=0) as env, env.begin(write=True) as txn:
        for i, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
            channels, height, width = image.shape
            datum = Datum(channels=channels, height=height, width=width, label=label, **fields)
            if image.dtype == np.uint8:
                datum.data = image.tobytes()
            else:
                datum.float_data.extend(image.ravel().tolist())
            txn.put(b"%08d" % i, datum.SerializeToString())


def stored_files(path: str) -> list[bytes]:
    """The image files in a database of encoded records."""
    with lmdb.open(path, readonly=True, lock=False) as env, env.begin() as txn:
        return [Datum.FromString(value).data for value in txn.cursor().iternext(keys=False)]


def parse(values: Iterable[Any]) -> Iterator[Pair]:
    datum = Datum()
    for value in values:
        datum.ParseFromString(value)
        data = datum.data
        flat: Any = (
            np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
        )
        yield flat.reshape(datum.channels, datum.height, datum.width), datum.label


class Database:
    """Also a map-style dataset for a DataLoader, whose forked workers inherit the handle."""

    def __init__(self, path: str) -> None:
        self.env = lmdb.open(path, readonly=True, lock=False)
        self._txn = self.env.begin()
        self._keys: list[bytes] = []

    def keys(self) -> list[bytes]:
        self._keys = self._keys or list(self._txn.cursor().iternext(values=False))
        return self._keys

    def __len__(self) -> int:
        return len(self.keys())

    def __getitem__(self, index: int) -> Pair:
        datum = Datum.FromString(self._txn.get(self._keys[index]) or b"")
        image = np.frombuffer(datum.data, np.uint8).copy()
        return image.reshape(datum.channels, datum.height, datum.width), datum.label

    def records(self, shuffle: bool = False) -> Iterator[Pair]:
        if not shuffle:
            return parse(self._txn.cursor().iternext(keys=False))
        keys = self.keys()
        order = np.random.default_rng(0).permutation(len(keys)).tolist()
        return parse(self._txn.get(keys[i]) for i in order)

    def batches(self, size: int, shuffle: bool = False) -> Iterator[Pair]:
        images, labels = [], []
        for image, label in self.records(shuffle):
            images.append(image)
            labels.append(label)
            if len(images) == size:
                yield np.stack(images), np.array(labels)
                images, labels = [], []
        if images:
            yield np.stack(images), np.array(labels)
