"""Caffe databases for PyTorch."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from caffedb._loading.batches import Batches
from caffedb._loading.decode import read_each, records_at
from caffedb._loading.transform import Transform
from caffedb._util.extras import require
from caffedb._util.pickling import StablePickle
from caffedb.reader import Database, Reader, positions_in, view_of

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")

__all__ = ["Dataset", "batches"]


class Dataset(StablePickle, torch.utils.data.Dataset[tuple[Any, Any]]):
    """A map-style dataset of (CHW tensor, label), for any number and kind of workers.

    `transform` takes a CHW tensor, uint8 or float32 as stored. A `caffedb.Transform` draws on
    PyTorch's generator, so it follows `torch.manual_seed` and differs by worker and epoch.
    """

    _pickled = "transform target_transform _table:_view"

    def __init__(
        self,
        database: Database,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
    ) -> None:
        self.transform, self.target_transform = transform, target_transform
        self._view = view_of(database)
        self._view.index_all()

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._fetch([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        if type(self).__getitem__ is not Dataset.__getitem__:  # A subclass has its own idea.
            return [self[index] for index in indices]
        return self._fetch(indices)

    def _fetch(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        if not len(indices):
            return []
        block, labels = read_each(records_at(self._view, positions_in(self._view, indices)))
        images: Sequence[Any]
        if type(self.transform) is Transform and not isinstance(block, list):
            images = self.transform(torch.from_numpy(block)).unbind()
        else:
            images = [torch.from_numpy(image) for image in block]
            if self.transform is not None:
                images = [self.transform(image) for image in images]
        targets = labels.tolist()
        if self.target_transform is not None:
            targets = [self.target_transform(label) for label in targets]
        return list(zip(images, targets, strict=True))


class _TensorBatches(StablePickle):
    _pickled = "_arrays"

    def __init__(self, arrays: Batches) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Generator[tuple[torch.Tensor, torch.Tensor], None, None]:
        return _as_tensors(iter(self._arrays))

    def state_dict(self) -> dict[str, Any]:
        return self._arrays.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._arrays.load_state_dict(state)


def batches(database: Database, batch_size: int, **options: Any) -> _TensorBatches:
    """`Reader.batches`, with its options, as (NCHW, int64) tensors that need no DataLoader."""
    reader = database if isinstance(database, Reader) else Reader(database)
    return _TensorBatches(reader.batches(batch_size, **options))


def _as_tensors(
    arrays: Generator[Any, None, None],
) -> Generator[tuple[torch.Tensor, torch.Tensor], None, None]:
    with closing(arrays):
        for images, labels in arrays:
            yield torch.from_numpy(images), torch.from_numpy(labels)
