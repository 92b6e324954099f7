"""What both the recorder and the tests open, and how they describe it.

This runs on every release and on the working tree, so it uses the public interface alone. The
stored pickles name `darken`, and the stored values are filed under these tables' names.
"""

import inspect
from collections.abc import Mapping

import numpy as np

import caffedb
from caffedb import Transform

MTIME = 1_700_000_000
"""That of every stored file. A pickled Reader and a journal hold their database's."""

ATTRIBUTES = """
    key image label images labels positions corners difficult
    class_names channel_order target_kind target_names
    count skipped path reason mean std ok errors warnings shape channel_means
    shapes storage label_counts first_key last_key size box_counts target_counts label_names
""".split()  # noqa: SIM905


def reader(path, **options):
    """It gives the stored labels unless it is asked for boxes, whatever the default is."""
    if "boxes" in inspect.signature(caffedb.Reader).parameters:
        options.setdefault("boxes", False)
    return caffedb.Reader(path, **options)


def pair(name, **options):
    return reader(name, targets=f"{name}_y", **options)


def darken(image, rng):
    return image // np.uint8(rng.integers(1, 4))


def cropping(**options):
    return Transform(train=True, crop_size=3, mirror=True, **options)


def with_mean_file():
    return cropping(mean="mean.binaryproto", scale=0.5)


def shuffled(records, **options):
    return records.batches(2, shuffle=True, seed=4, epoch=3, **options)


def tensors(records, **options):
    import caffedb.torch

    return caffedb.torch.batches(records, 2, shuffle=True, seed=1, epoch=0, **options)


def elastic(rank, world_size):
    records = reader(["colour", "shards"])
    return shuffled(records, rank=rank, world_size=world_size, even="pad", elastic=True)


LOADERS = {
    "plain": lambda: shuffled(reader("colour")),
    "mean file": lambda: shuffled(reader("colour"), transform=with_mean_file()),
    "std": lambda: reader("float").batches(
        2, transform=Transform(train=False, mean=[9, 8, 7], std=[5, 6, 7], crop_size=4)
    ),
    "slice": lambda: shuffled(reader("shards")[7:1:-1], transform=cropping()),
    "channel_order": lambda: shuffled(reader("png", decode="color", channel_order="rgb")),
    "rank": lambda: shuffled(
        reader(["colour", "shards"]), rank=1, world_size=3, even="pad", drop_last=True
    ),
    "torch": lambda: tensors("colour", rank=1, world_size=2, transform=with_mean_file()),
    "selection": lambda: shuffled(reader("colour")[[7, 0, 7, 3, 1]]),
    "imagenet": lambda: shuffled(reader("jpeg"), transform=Transform.imagenet(True, 3)),
    "masks": lambda: shuffled(pair("masks", channel_order="rgb"), transform=cropping()),
    "vectors": lambda: shuffled(pair("vectors")),
    "pictures": lambda: shuffled(pair("pictures"), transform=cropping()),
    "torch, masks": lambda: tensors(pair("masks"), transform=cropping()),
    "boxes": lambda: shuffled(reader("boxes", boxes=True), transform=cropping()),
    "augment": lambda: shuffled(
        reader("colour"),
        transform=cropping(padding=1, augment=darken, dtype="uint8", channels_last=True),
        positions=True,
        skip_bad=True,
    ),
    "elastic": lambda: elastic(1, 2),
}


def stopped_build(**options):
    return caffedb.build(caffedb.sources.database("source"), "db", shuffle=True, **options)


EXPORTS = {
    "masks.tar": {},
    "masks_folder": {"list": "masks_folder/list.txt"},
    "columns_folder": {"list": "columns_folder/list.txt"},
}


def rebuilt(export, folder):
    images, targets = folder / "images", folder / "targets"
    source = caffedb.sources.images(export, **EXPORTS[export])
    caffedb.build(source, images, labels_out=targets)
    return reader(images, targets=targets)


def values_of(thing):
    """All that `thing` gives, as JSON. A later release may have more attributes to give."""
    if thing is None or isinstance(thing, str | int | float):
        return thing
    if isinstance(thing, bytes):
        return thing.decode("latin-1")
    if hasattr(thing, "__array__"):
        array = np.asarray(thing)
        return {"dtype": array.dtype.name, "array": array.tolist()}
    if isinstance(thing, Mapping):
        return [values_of(item) for item in sorted(thing.items())]
    if type(thing) in (list, tuple):
        return [values_of(item) for item in thing]
    if isinstance(thing, Transform):
        images = reader("colour").read([0, 1]).images
        return values_of(
            [thing(images, 1), list(reader("colour")[:4].batches(4, seed=0, transform=thing))]
        )
    if hasattr(thing, "state_dict"):
        step = thing.state_dict()["step"]
        return {"length": len(thing), "step": step, "batches": values_of(list(thing))}
    if hasattr(thing, "__getitems__"):
        import torch

        torch.manual_seed(6)
        return values_of([thing[i] for i in range(len(thing))])
    found = {name: getattr(thing, name) for name in ATTRIBUTES if hasattr(thing, name)}
    if isinstance(thing, caffedb.Reader):
        found["records"] = list(thing)
    return {name: values_of(value) for name, value in found.items() if not callable(value)}
