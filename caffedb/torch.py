"""Caffe databases for PyTorch."""

import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._image.opencv import opencv
from caffedb._loading.batches import Batches
from caffedb._loading.decode import as_targets, read_each, records_at
from caffedb._loading.fill import fill_batch
from caffedb._loading.items import AS_RGB, as_pil, in_colour, transformed
from caffedb._loading.transform import Transform
from caffedb._store.scan import all_labels
from caffedb._store.view import View
from caffedb._util.extras import require
from caffedb._util.pickling import StablePickle
from caffedb._util.wording import warn
from caffedb.errors import UsageError
from caffedb.reader import Database, Reader, positions_in, view_of

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")

__all__ = ["Dataset", "batches"]


class Dataset(StablePickle, torch.utils.data.Dataset[tuple[Any, Any]]):
    """A map-style dataset of (image, label), for a DataLoader with any number and kind of workers.

    database: the records. Pass a Reader to choose its options, a selection or targets.
    transform: a function that is called with each image as a CHW tensor, uint8 or float32 as
        stored. A `caffedb.Transform` uses PyTorch's generator, so it follows `torch.manual_seed`
        and differs by worker and by epoch.
    target_transform: a function that is called with each label, which is an int, or with each
        target.
    pil: give RGB PIL images instead of tensors, also from gray and BGR records.

    A Reader's targets take the place of the labels, and masks become int64 tensors. A
    `caffedb.Transform` moves a mask with its image. Any other transform is called with the image
    and the mask and must return both, as those of torchvision's v2 do.

    The attributes are read on first use. You may assign to them, but as in torchvision's
    ImageFolder, that does not change the items.
    """

    _pickled = "transform target_transform _table:_view _gives_pil"
    _gives_pil = False

    def __init__(
        self,
        database: Database,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        pil: bool = False,
    ) -> None:
        if pil and _first_step(transform) is not None:
            raise UsageError("a caffedb.Transform takes no PIL images; leave out pil=True")
        self.transform, self.target_transform = transform, target_transform
        self._view, self._gives_pil = view_of(database), bool(pil)
        self._view.index_all()
        if ordering := AS_RGB if pil else _ordering_step(transform):
            ordering._check_view(self._view)

    @cached_property
    def targets(self) -> list[int]:
        """Each record's label, before `target_transform`. No image is decoded."""
        labels: list[int] = all_labels(self._view).tolist()
        return labels

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label. The attribute is missing if the database records no names."""
        if self._view.class_names is None:
            raise AttributeError(
                f"{self._view.name} records no class names; assign them to classes, or count the "
                "labels in targets"
            )
        return list(self._view.class_names)

    @cached_property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each name in `classes`."""
        return {name: label for label, name in enumerate(self.classes)}

    @cached_property
    def _images(self) -> View:
        return self._view if self._view.targets is None else replace(self._view, targets=None)

    def _is_cache(self, name: str) -> bool:
        """Users assign and edit these three, so they go into pickles."""
        return name not in ("targets", "classes", "class_to_idx") and super()._is_cache(name)

    def __len__(self) -> int:
        """The number of records."""
        return len(self._view)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        """Return a record's image and label, after their transforms.

        index: the record's position.
        """
        return self._fetch([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        if type(self).__getitem__ is not Dataset.__getitem__:  # A subclass has its own idea.
            return [self[index] for index in indices]
        return self._fetch(indices)

    def _fetch(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        if not len(indices):
            return []
        first = _first_step(self.transform)
        uses_opencv = self._view.is_encoded or (first is not None and first._resamples)
        if uses_opencv and torch.utils.data.get_worker_info() is not None:
            # The workers use the cores. Asked for 1, it would wait for threads that a fork lost.
            opencv().setNumThreads(0)
        positions = positions_in(self._view, indices)
        if self._view.targets is None:
            images, targets = self._read(positions, self.transform)
        else:
            images, targets = self._read_pairs(self._view.targets, positions)
        if self.target_transform is not None:
            targets = [self.target_transform(label) for label in targets]
        return list(zip(images, targets, strict=True))

    def _read_pairs(self, view: View, positions: Indices) -> tuple[list[Any], list[Any]]:
        if all(kind and kind.shape[1:] == (1, 1) for kind in view.kinds):  # Vectors stay as is.
            return self._read(positions, self.transform)[0], _targets_at(view, positions)
        later = _steps(self.transform)
        if not later or not isinstance(first := later[0], Transform):
            images = self._read(positions, None)[0]
            pairs = list(zip(images, _targets_at(view, positions), strict=True))
        elif type(first).__call__ is Transform.__call__:
            draws, later, pairs = _draws(first, len(positions)), later[1:], []
            for rows in map(slice, range(len(positions)), range(1, len(positions) + 1)):
                batch = fill_batch(records_at(self._view, positions[rows]), first, draws[rows])
                pairs.append((torch.from_numpy(batch.images[0]), _target(batch.labels[0])))
        else:
            raise UsageError("a Transform with a __call__ of its own cannot move a mask")
        if later:
            _check_for_masks(later)
            pairs = [_through(later, image, mask) for image, mask in pairs]
        return [image for image, _ in pairs], [mask for _, mask in pairs]

    def _read(self, positions: Indices, transform: Any) -> tuple[list[Any], list[Any]]:
        view, first = self._images, _first_step(transform)
        is_ours = first is transform and type(first).__call__ is Transform.__call__
        if first is not None and is_ours and first._for_photos:
            arrays, labels = transformed(view, positions, first, _draws(first, len(positions)))
            return _tensors(arrays), labels
        records = records_at(view, positions)
        if self._gives_pil:
            images, labels = in_colour(records, AS_RGB, as_pil)
        elif ordering := _ordering_step(self.transform):
            images, labels = in_colour(records, ordering, lambda own: torch.from_numpy(own.copy()))
        else:
            block, stored_labels = read_each(records)
            labels = stored_labels.tolist()
            if type(transform) is Transform and not isinstance(block, list):
                return _tensors(transform(torch.from_numpy(block)).numpy()), labels
            images = _tensors(block)
        return images if transform is None else [transform(image) for image in images], labels


def _parts(transform: object) -> Sequence[Any]:
    """What a Compose, a RandomApply or the like holds."""
    parts = None if isinstance(transform, Transform) else getattr(transform, "transforms", None)
    return list(parts) if isinstance(parts, list | tuple | torch.nn.ModuleList) else []


def _first_step(transform: object) -> Transform | None:
    """The `Transform` that gets the images first, alone or at the head of a Compose."""
    if parts := _parts(transform):
        return _first_step(parts[0])
    return transform if isinstance(transform, Transform) else None


def _ordering_step(transform: object) -> Transform | None:
    """The first `Transform`, at any depth, that asks for a channel order."""
    if isinstance(transform, Transform) and transform._channel_order:
        return transform
    return next(filter(None, map(_ordering_step, _parts(transform))), None)


def _steps(transform: object) -> list[Any]:
    """What is called in turn. Only a Compose is taken apart: a RandomApply has its own idea."""
    if type(transform).__name__ == "Compose" and (parts := _parts(transform)):
        return [step for part in parts for step in _steps(part)]
    return [] if transform is None else [transform]


def _check_for_masks(steps: Sequence[Any], *, are_nested: bool = False) -> None:
    for step in steps:
        if type(step).__module__ == "torchvision.transforms.transforms":
            raise UsageError("torchvision's classic transforms take no mask; use transforms.v2")
        if isinstance(step, Transform) and (are_nested or step._moves_pixels):
            raise UsageError(
                "a caffedb.Transform cannot take a mask from this place; make it the first step "
                "of a plain Compose"
            )
        _check_for_masks(_parts(step), are_nested=True)


def _through(steps: list[Any], image: Any, mask: Any) -> tuple[Any, Any]:
    if wrappers := sys.modules.get("torchvision.tv_tensors"):
        mask = wrappers.Mask(mask)  # This tells v2 transforms to leave its values alone.
    for step in steps:
        image, mask = (step(image), mask) if isinstance(step, Transform) else step(image, mask)
    return image, mask.as_subclass(torch.Tensor) if isinstance(mask, torch.Tensor) else mask


def _targets_at(view: View, positions: Indices) -> list[Any]:
    stored = read_each(records_at(view, positions))[0]
    return [_target(as_targets(target[None], view)[0]) for target in stored]


def _target(array: Array, batch_axes: int = 0) -> torch.Tensor:
    """Losses want class numbers as int64. A target of several channels is an image."""
    holds_classes = array.dtype == np.uint8 and array.ndim - batch_axes < 3
    return torch.from_numpy(array.astype(np.int64) if holds_classes else array)


def _draws(transform: Transform, count: int) -> Array:
    if not transform._is_random:
        return np.zeros((count, transform._draws))
    return torch.rand(count, transform._draws, dtype=torch.float64, device="cpu").numpy()


def _tensors(images: Array | list[Array]) -> list[Any]:
    """Each has its own storage. A slice of one tensor is saved or sent with all the others."""
    return [torch.from_numpy(image) for image in images]


class _TensorBatches(StablePickle):
    """The batches of one epoch, which `caffedb.torch.batches` returns."""

    _pickled = "_arrays _pins _follows_group _lacks_rank"
    _pins = _follows_group = _lacks_rank = False
    batch_sampler = None  # Lightning reads this from whatever has a sampler.

    def __init__(
        self, arrays: Batches, *, pins: bool, follows_group: bool, lacks_rank: bool
    ) -> None:
        self._arrays, self._pins = arrays, pins
        self._follows_group, self._lacks_rank = follows_group, lacks_rank

    def __len__(self) -> int:
        """This rank's number of batches in the whole epoch."""
        return len(self._own_share())

    def __iter__(self) -> Generator[tuple[torch.Tensor, torch.Tensor], None, None]:
        """Iterate over the batches, each as a pair of tensors: the NCHW images and the labels.

        Labels and masks are int64, and float targets are float32.
        """
        if self._lacks_rank and (world_size := _place_in_group()[1]) > 1:
            self._lacks_rank = False
            warn(
                f"each of the {world_size} processes gets all the records, because no rank was "
                'given; pass rank="auto" to divide them, or rank=0 if this is meant'
            )
        if self._pins and not _can_pin():
            self._pins = False
            warn("pin_memory has no effect, because there is no accelerator that can use it")
        return _as_tensors(iter(self._own_share()), self._pins)

    @property
    def sampler(self) -> "_TensorBatches":
        """This same object, because Lightning and many scripts call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the random choices of another epoch.

        epoch: its number.
        """
        self._arrays.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return a state for your checkpoint, as `Batches.state_dict` does."""
        # After the group has ended, the state is still that of the loop that ran in it.
        return (self._own_share() if _place_in_group()[1] > 1 else self._arrays).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give only the batches that remained, as in `Batches`.

        state: what `state_dict` returned.
        """
        arrays = self._own_share()
        if self._follows_group and arrays._schedule.even and isinstance(state, Mapping):
            # Even ranks go in step, and a checkpoint usually holds the state of rank 0 alone.
            state = {**state, "rank": arrays._schedule.rank}
        arrays.load_state_dict(state)

    def _own_share(self) -> Batches:
        """The group is asked at each use: Lightning starts it after the batches are made."""
        if self._follows_group:
            self._arrays._set_rank(*_place_in_group())
        return self._arrays


def batches(
    database: Database, batch_size: int, *, pin_memory: bool = False, **options: Any
) -> _TensorBatches:
    """Return one epoch of batches as tensors. It needs no DataLoader.

    database: the records. Pass a Reader to choose its options, a selection or targets.
    batch_size: the number of records in a batch.
    pin_memory: put the tensors in page-locked memory. Without an accelerator it only warns.
    options: the keywords of `Reader.batches`, such as `shuffle` and `transform`.

    Here `rank` may also be "auto". The rank and the world size then come from torch.distributed
    when the batches are used, or are those of a single process if it has no group. `even` then
    defaults to "pad", so that no rank waits for ever, and the state of any rank resumes them all.
    """
    lacks_rank = not options.keys() & {"rank", "world_size"}
    follows_group = isinstance(options.get("rank"), str)
    if follows_group:
        if (rank := options.pop("rank")) != "auto":
            raise UsageError(f'rank must be a whole number or "auto", not {rank!r}')
        if "world_size" in options:
            raise UsageError('rank="auto" also finds the world size; leave out world_size')
        options.setdefault("even", "pad")
    reader = database if isinstance(database, Reader) else Reader(database)
    arrays = reader.batches(batch_size, **options)
    return _TensorBatches(
        arrays, pins=bool(pin_memory), follows_group=follows_group, lacks_rank=lacks_rank
    )


def _place_in_group() -> tuple[int, int]:
    """The rank and the world size."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def _can_pin() -> bool:
    accelerator = getattr(torch, "accelerator", torch.cuda)  # It came with PyTorch 2.6.
    return accelerator.is_available() and not torch.backends.mps.is_available()


def _as_tensors(
    arrays: Generator[Any, None, None], pins: bool
) -> Generator[tuple[torch.Tensor, torch.Tensor], None, None]:
    with closing(arrays):
        for batch in arrays:
            images, labels = torch.from_numpy(batch.images), _target(batch.labels, batch_axes=1)
            yield (images.pin_memory(), labels.pin_memory()) if pins else (images, labels)
