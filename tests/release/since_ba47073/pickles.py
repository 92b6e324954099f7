"""Cases that use the pickles and loader states of views, pairs and photo transforms."""

from functools import partial

from release.cases import INPUTS, STORED, Cases
from release.pickles import add_pickle, use_batches, use_reader, use_transform
from release.resuming import load_state, mid_epoch, save_state, with_state_loaded
from release.since_ba47073.boxes import SSD, all_boxes, box_fields
from release.since_ba47073.databases import pair
from release.since_ba47073.nets import NETS, PHASES, summary, written
from release.since_ba47073.photos import TRANSFORMS
from release.since_ba47073.views import VIEWS, described, described_mean

import caffedb
from caffedb import Reader, Transform

CASES = Cases()
READERS = {
    "masks": partial(pair, "scans", channel_order="rgb"),
    "vectors": lambda: pair("vectors")[[30, 2, 2, 11, 7]],
    "image targets": lambda: pair("targets")[::-4],
    "list": lambda: VIEWS["list"](Reader(STORED / "sharded")),
    "mask": lambda: VIEWS["mask"](Reader(STORED / "encoded")),
}


def from_net():
    return Transform.from_prototxt(written(PHASES))


def batches_of(make_reader, make_transform=lambda: None):
    return make_reader().batches(2, shuffle=True, seed=4, epoch=1, transform=make_transform())


jpegs = partial(Reader, STORED / "large_jpeg")
LOADERS = {
    **{name: partial(batches_of, reader) for name, reader in READERS.items()},
    **{
        name: partial(batches_of, jpegs, partial(make, train=True))
        for name, make in TRANSFORMS.items()
    },
    "central": partial(batches_of, jpegs, partial(Transform.imagenet, False, 8)),
    "moved masks": partial(batches_of, READERS["masks"], partial(Transform.imagenet, True, 8)),
    "net": partial(batches_of, partial(Reader, STORED / "others"), from_net),
    "boxes": lambda: Reader([INPUTS / "ssd"] * 2).batches(2, shuffle=True),
}

add = partial(add_pickle, CASES)
for name, reader in READERS.items():
    add(f"Reader, {name}", reader, use_reader)
add("Reader, boxes", lambda: Reader(SSD)[[2, 0]], all_boxes)
for name, make in TRANSFORMS.items():
    add(f"Transform, {name}", partial(make, train=True), use_transform)
add("Transform, central imagenet", partial(Transform.imagenet, False, 8), use_transform)
add("Transform, from a net", from_net, use_transform)
for name in ("moved masks", "vectors", "mask"):
    add(f"Batches, {name}, mid-epoch", partial(mid_epoch, LOADERS[name]), use_batches)
    add(f"Batches, {name}, state loaded", partial(with_state_loaded, LOADERS[name]), use_batches)
for name, loader in LOADERS.items():
    CASES.add(f"loader state, {name}", load_state, loader, store=partial(save_state, loader))
add("Boxes", lambda: Reader(SSD).boxes(0), box_fields)
add("DatabaseInfo", lambda: caffedb.info(STORED / "encoded_sizes"), described)
add("MeanInfo", lambda: caffedb.info(STORED / "mean.npy"), described_mean)
add("Verdict, of a net", lambda: caffedb.verify(written(NETS["large crop"])), summary)
