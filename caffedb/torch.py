"""Read Caffe databases for PyTorch."""

import sys
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from PIL import Image

from caffedb import _upgrade
from caffedb._dataset.dataset import Dataset as Data
from caffedb._dataset.opening import dataset_of
from caffedb._format.arrays import Array
from caffedb._loading.batches import Batches
from caffedb._loading.memory import keep_freed_memory
from caffedb._loading.render import render_records
from caffedb._loading.torch_transforms import (
    apply_steps,
    boxes_to_tensors,
    prepare_transform,
    recipes_in,
    split_transform,
    target_to_tensor,
)
from caffedb._loading.transform import Transform, draw_numbers, settings_of
from caffedb._loading.validation import Colours, dataset_colours, validate_order
from caffedb._schema import Target
from caffedb._store.scan import all_labels
from caffedb._util.imports import require
from caffedb._util.persistence import PickledByArguments
from caffedb._util.wording import warn
from caffedb.errors import UsageError
from caffedb.reader import Database, positions_in, reader_of

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")

__all__ = ["Dataset", "TensorBatches", "batches"]
__getattr__ = _upgrade.in_torch

_TRAINER_MODULES = ("lightning.pytorch", "pytorch_lightning")
_FABRIC_MODULES = ("lightning.fabric", "lightning_fabric")


class Dataset(PickledByArguments, torch.utils.data.Dataset[tuple[Any, Any]]):
    """A Dataset gives (image, label) by position, to a DataLoader with any workers.

    database: the records. Pass a Reader to choose its options, a selection or targets.
    transform: a function that is called with each image as a CHW tensor, uint8 or float32 as
        stored. A `caffedb.Transform` uses PyTorch's generator, so it follows `torch.manual_seed`
        and differs by worker and by epoch.
    target_transform: a function that is called with each label, which is an int, or with each
        target.
    pil: give RGB PIL images instead of tensors, also from gray and BGR records. They cannot be
        made of floats, or of raw records with neither one nor three channels.

    A Reader's targets take the place of the labels, and masks become int64 tensors. A
    `caffedb.Transform` moves a mask, a picture or keypoints with their image. Any other transform
    is called with the image and such a target and must return both, as those of torchvision's v2
    do. To those, a mask is a `Mask` and keypoints are `KeyPoints`. A picture is scaled as its image
    is, or as a mask if it has holes, and its values are left alone.

    In a database of boxes, the label is a dict as torchvision's detectors take it: "boxes"
    (K x 4 float32, in pixels), "labels" and "difficult". The boxes are clipped to the image, and
    those with no area are dropped. Other transforms get the image and this dict, whose boxes are
    `BoundingBoxes` if torchvision is loaded. Beside those or a target, the image is an `Image`.

    Colours come as RGB, unless the Reader or a `caffedb.Transform` has another `channel_order`.
    They come as they are stored if the database does not record its order, or the transform is a
    Caffe net's.

    The attributes are read on first use. You may assign to them, but as in torchvision's
    ImageFolder, that does not change the items.
    """

    _pickled = "database pil order_is_unasked"
    _derived = ("_prepared",)
    _pil = _order_is_unasked = False
    _prepared: tuple[object, Data] | None = None
    """The transform that was last validated, and the records as it gets them."""

    def __init__(
        self,
        database: Database,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        pil: bool = False,
    ) -> None:
        self.transform, self.target_transform = transform, target_transform
        data = dataset_of(database)
        self._database, self._pil = reader_of(_in_rgb(data)), bool(pil)
        self._order_is_unasked = self._data is not data and not pil
        self._prepare()
        for half in self._data.halves:
            half.records.index_all()

    @property
    def _data(self) -> Data:
        return self._database._data

    def _prepare(self) -> Data:
        """Return the records as the transform gets them. Users may assign another at any time."""
        transform, data = self.transform, self._data
        if self._prepared is None or self._prepared[0] is not transform:
            if self._order_is_unasked and any(step.from_net for step in recipes_in(transform)):
                data = replace(data, asked_order=None)
            prepare_transform(transform, data, pil=self._pil, is_unasked=self._order_is_unasked)
            self._prepared = transform, data
        return self._prepared[1]

    @cached_property
    def targets(self) -> list[int]:
        """Each record's label, before `target_transform`. No image is decoded."""
        labels: list[int] = all_labels(self._data.records).tolist()
        return labels

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label. The attribute is missing if the database records no names."""
        if self._data.schema.class_names is None:
            raise AttributeError(
                f"{self._data.name} records no class names; assign them to classes, or count the "
                "labels in targets"
            )
        return list(self._data.schema.class_names)

    @cached_property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each name in `classes`."""
        return {name: label for label, name in enumerate(self.classes)}

    def _is_cache(self, name: str) -> bool:
        """Keep these three attributes in pickles, because users assign and edit them."""
        return name not in ("targets", "classes", "class_to_idx") and super()._is_cache(name)

    def __len__(self) -> int:
        """Return the number of records."""
        return len(self._data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        """Return a record's image and label, after their transforms.

        index: the record's position.
        """
        return self._fetch([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        if type(self).__getitem__ is not Dataset.__getitem__:  # A subclass overrides it.
            return [self[index] for index in indices]
        return self._fetch(indices)

    def _fetch(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        if not len(indices):
            return []
        data = self._prepare()
        kind = data.kind
        recipe, steps = split_transform(self.transform, data, pil=self._pil)
        keep_freed_memory()
        positions = positions_in(data, indices)
        draws = draw_numbers(recipe, len(positions), torch)
        arrays, labels = render_records(data, positions, None, recipe, draws).unstacked()
        # Each has its own storage. A slice of one tensor is saved or sent with all the others.
        images = list(map(_as_pil if self._pil else torch.from_numpy, arrays))
        if data.gives_boxes:
            labels = list(map(boxes_to_tensors, labels, (array.shape[1:] for array in arrays)))
        elif data.targets is not None:
            labels = [target_to_tensor(target, kind) for target in labels]
        colours = Colours.of(data, recipe.channel_order, is_unasked=self._order_is_unasked)
        outer = dataset_colours.set(colours)
        try:
            items = [apply_steps(steps, kind, *item) for item in zip(images, labels, strict=True)]
        finally:
            dataset_colours.reset(outer)
        if self.target_transform is None:
            return items
        return [(image, self.target_transform(label)) for image, label in items]


def _in_rgb(data: Data) -> Data:
    """Return the records in RGB, as PyTorch expects, if their order is known and none is asked."""
    is_known = Colours.of(data, None).order is not None
    return replace(data, asked_order="rgb") if is_known and not data.asked_order else data


def _as_pil(rgb: Array) -> Image.Image:
    return Image.merge("RGB", [Image.fromarray(plane) for plane in rgb])


class TensorBatches(PickledByArguments):
    """`caffedb.torch.batches` returns these. Each loop over them is one epoch."""

    _pickled = "batches pin_memory follows_group order_is_unasked"
    _derived = ("_place",)
    _pin_memory = _follows_group = _order_is_unasked = False
    _place: tuple[int, int] | None = None
    """The rank and the world size, where Lightning has divided the model."""
    batch_sampler = None  # Lightning reads this from whatever has a sampler.

    def __init__(
        self, arrays: Batches, *, pins: bool, follows_group: bool, is_unasked: bool
    ) -> None:
        self._batches, self._pin_memory = arrays, pins
        self._follows_group, self._order_is_unasked = follows_group, is_unasked

    def __len__(self) -> int:
        """Return this rank's number of batches in the whole epoch."""
        return len(self._for_this_rank())

    def __iter__(self) -> Generator[tuple[Any, ...], None, None]:
        """Iterate over the batches, each as a pair of tensors: the NCHW images and the labels.

        Labels and masks are int64, keypoints are float32, and pictures have their stored type.
        Boxes are a list with a dict for each image, as a Dataset gives them. `positions` adds a
        third tensor.
        """
        if self._pin_memory and not _can_pin():
            self._pin_memory = False
            warn("pin_memory has no effect, because there is no accelerator that can use it")
        return _as_tensors(iter(self._for_this_rank()), self._batches._data.kind, self._pin_memory)

    @property
    def sampler(self) -> "TensorBatches":
        """This same object, because Lightning and many scripts call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the random choices of another epoch.

        epoch: its number.
        """
        self._batches.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return a state for your checkpoint, as `Batches.state_dict` does."""
        # After the group has ended, the state is still that of the loop that ran in it.
        return (self._for_this_rank() if _place_in_group()[1] > 1 else self._batches).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give only the batches that remained, as in `Batches`.

        state: what `state_dict` returned.
        """
        arrays = self._for_this_rank()
        state = state if isinstance(state, Mapping) else {}  # That is refused as no state.
        if self._follows_group and arrays._schedule.even and not arrays._elastic:
            # Even ranks go in step, and a checkpoint usually holds the state of rank 0 alone.
            state = {**state, "rank": arrays._schedule.rank}
        served, as_stored = arrays._data.content_digest, replace(arrays._data, asked_order=None)
        # A run keeps the colours that its model has been trained on.
        if self._order_is_unasked and served != state.get("database") == as_stored.content_digest:
            arrays.load_state_dict({**state, "database": served})
            arrays._database = reader_of(as_stored)
        else:
            arrays.load_state_dict(state)

    def _for_this_rank(self) -> Batches:
        """Return this rank's batches. Lightning starts the group late, so it is asked each time."""
        arrays, place = self._batches, _place_in_group()
        if place[1] > 1:
            arrays._give_up_drawn_seed()
            arrays._ranks_on_host = min(place[1], torch.cuda.device_count() or place[1])
            self._place = _data_parallel_place() or self._place
            place = self._place or place
        if self._follows_group:
            arrays._set_rank(*place)
        return arrays


def batches(
    database: Database, batch_size: int, *, pin_memory: bool = False, **options: Any
) -> TensorBatches:
    """Return batches of tensors to loop over, once for each epoch. They need no DataLoader.

    database: the records. Pass a Reader to choose its options, a selection or targets.
    batch_size: the number of records in a batch.
    pin_memory: put the tensors in page-locked memory. Without an accelerator it only warns.
    options: the keywords of `Reader.batches`, such as `shuffle` and `transform`.

    Colours come as in a `Dataset`. A seed that is drawn follows `torch.manual_seed`.

    Here `rank` may also be "auto", which is the default with a shuffle. The rank and the world size
    then come from torch.distributed when the batches are used, or are those of a single process if
    it has no group. The state of any rank resumes them all. With a shuffle or with `elastic`,
    `even` then defaults to "pad".
    """
    rank = options.get("rank")
    if isinstance(rank, str) and rank != "auto":
        raise UsageError(f'rank must be a whole number or "auto", not {rank!r}')
    if rank == "auto" and "world_size" in options:
        raise UsageError('rank="auto" also finds the world size; leave out world_size')
    lacks_rank = rank is None and "world_size" not in options
    follows_group = rank == "auto" or (lacks_rank and bool(options.get("shuffle")))
    if follows_group and (options.get("shuffle") or options.get("elastic")):
        options.setdefault("even", "pad")
    if follows_group or lacks_rank:
        options["rank"] = 0

    data, transform = dataset_of(database), options.get("transform")
    recipe = settings_of(transform) if isinstance(transform, Transform) else None
    served = data if recipe and (recipe.channel_order or recipe.from_net) else _in_rgb(data)
    if recipe and served is not data:
        validate_order(recipe, Colours.of(served, None, is_unasked=True))
    served.check_order()
    arrays = reader_of(served).batches(batch_size, **options)
    if lacks_rank and options.get("seed") is None and options.get("epoch") is None:
        arrays._draw_seed(lambda most: int(torch.randint(most, (), device="cpu")))
    return TensorBatches(
        arrays, pins=bool(pin_memory), follows_group=follows_group, is_unasked=served is not data
    )


def _place_in_group() -> tuple[int, int]:
    """Return this process's rank and the world size."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def _data_parallel_place() -> tuple[int, int] | None:
    """Return the rank and the world size among the copies of a model that Lightning has divided.

    The ranks that hold the parts of one copy must get the same batches. Lightning has no interface
    for a loader to ask, so its Trainer or Fabric is found on the stack.
    """
    runners = [getattr(sys.modules.get(name), "Trainer", None) for name in _TRAINER_MODULES]
    runners += [getattr(sys.modules.get(name), "Fabric", None) for name in _FABRIC_MODULES]
    for frame, _ in traceback.walk_stack(sys._getframe(1)) if any(runners) else ():
        for local in list(frame.f_locals.values()):
            is_a_runner = not {*type(local).__mro__}.isdisjoint(runners)
            if is_a_runner and getattr(local.strategy, "_device_mesh", None) is not None:
                place = local.strategy.distributed_sampler_kwargs
                return place["rank"], place["num_replicas"]
    return None


def _can_pin() -> bool:
    accelerator = getattr(torch, "accelerator", torch.cuda)  # It came with PyTorch 2.6.
    return accelerator.is_available() and not torch.backends.mps.is_available()


def _as_tensors(
    arrays: Generator[Any, None, None], kind: Target, pins: bool
) -> Generator[tuple[Any, ...], None, None]:
    with closing(arrays):
        for images, labels, *more in arrays:
            if isinstance(labels, list):
                labels = [boxes_to_tensors(boxes, images.shape[2:]) for boxes in labels]
            else:
                labels = target_to_tensor(labels, kind)
            batch = torch.from_numpy(images), labels, *map(torch.from_numpy, more)
            yield tuple(map(_pin, batch)) if pins else batch


def _pin(item: Any) -> Any:
    if isinstance(item, list):
        return [{name: array.pin_memory() for name, array in target.items()} for target in item]
    return item.pin_memory()
