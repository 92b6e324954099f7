"""Cases that read, load and summarise what the release stored."""

from itertools import islice, product

import numpy as np
from release.cases import INPUTS, STORED, Cases, Roughly, contents, refusal, rows, served

import caffedb
from caffedb import Reader, Transform

CASES = Cases()
UNIFORM = ["plain", "float", "photos", "encoded", "paired", "paired_labels", "sharded", "labels"]
TRANSFORMS = {
    "nothing": {},
    "crop": {"crop_size": 7},
    "mirror": {"mirror": True},
    "values": {"mean": [104, 117, 123], "scale": 1 / 255, "crop_size": 8, "mirror": True},
    "std": {"mean": 120, "std": [58, 57, 59], "crop_size": 9, "mirror": True},
    "file": {"mean": STORED / "mean.binaryproto", "scale": 0.5, "crop_size": 5, "mirror": True},
    "file alone": {"mean": STORED / "mean.npy"},
}


def augmenting():
    return Transform(train=True, **TRANSFORMS["file"])


def uniform_database(name):
    path = STORED / name
    reader, verdict, stats = Reader(path), caffedb.verify(path), caffedb.channel_stats(path)
    return {
        "contents": contents(path),
        "keys": reader.keys(),
        "read": rows([reader.read([3, -1, 3]), reader.read([]), reader.read(range(len(reader)))]),
        "batches": rows(reader.batches(13)),
        "shuffled": rows(reader.batches(13, shuffle=True, seed=2)),
        "verdict": (verdict.ok, verdict.count, verdict.errors),
        "mean": caffedb.compute_mean(path),
        "stats": (stats.mean.dtype, Roughly(stats.mean), Roughly(stats.std)),
    }


def reader_options(name):
    options = product(("native", "color", "gray"), (None, "rgb", "bgr"))
    return {
        (decode, order): served(Reader(STORED / name, decode=decode, channel_order=order))
        for decode, order in options
    }


def transform_calls(options, train):
    transform, images = Transform(train=train, **options), np.load(INPUTS / "images.npy")
    generator, reader = np.random.default_rng(8), Reader(STORED / "plain")
    return {
        "seed": transform(images, rng=3),
        "generator": [transform(images[:5], generator), transform(images[0], generator)],
        "generator afterwards": generator.random(),
        "floats": transform(images / 3, 4),
        "batches": rows(reader.batches(16, shuffle=True, seed=5, epoch=2, transform=transform)),
        "threads": rows(reader.batches(7, transform=transform, workers=2)),
    }


def mixed_sizes_with_a_crop(name):
    reader = Reader(STORED / name)
    transform = Transform(train=True, mean=[1, 2, 3], crop_size=8, mirror=True)
    return {
        "contents": contents(STORED / name),
        "batches": rows(reader.batches(5, shuffle=True, transform=transform)),
        "stats": Roughly(tuple(caffedb.channel_stats(reader))),
        "uncropped": refusal(list, reader.batches(5)),
    }


for name in UNIFORM:
    CASES.add(f"database {name}", uniform_database, name)
CASES.add("database leveldb", uniform_database, "leveldb", needs="plyvel")
for name in ("plain", "photos", "encoded", "channels", "four_raw"):
    CASES.add(f"reader options on {name}", reader_options, name)
for name, train in product(TRANSFORMS, (True, False)):
    CASES.add(f"transform {name}, train={train}", transform_calls, TRANSFORMS[name], train)
for name in ("sizes", "encoded_sizes"):
    CASES.add(f"crops of {name}", mixed_sizes_with_a_crop, name)


@CASES
def ranks():
    reader, seen = Reader(STORED / "sharded"), {}
    for choice in product(range(3), (None, "pad", "drop"), (False, True), (False, True)):
        options = dict(zip(("rank", "even", "shuffle", "drop_last"), choice, strict=True))
        batches = reader.batches(
            4, seed=9, epoch=1, world_size=3, transform=augmenting(), **options
        )
        seen[choice] = len(batches), rows(batches)
    return seen


@CASES
def long_epochs():
    """Long enough for the random numbers to be drawn in several pieces."""
    reader = Reader([INPUTS / "many_lmdb"] * 2)
    transform = Transform(train=True, crop_size=2, mirror=True)
    return [
        rows(reader.batches(500, shuffle=True, seed=seed, epoch=epoch, transform=transform))
        for seed, epoch in ((0, 0), (0, 1), (2**32 - 1, 1000))
    ]


@CASES
def keys_and_cursors():
    one, two = Reader(STORED / "early_keys"), Reader([STORED / "early_keys", STORED / "late_keys"])
    readers = {
        "one": one,
        "two": two,
        "reversed": one[::-1],
        "two reversed": two[8:1:-2],
        "slice of a slice": two[1:][::2],
    }
    return {
        (name, key): {
            "cursor": rows(reader.cursor(key)),
            "loop": rows(islice(reader.cursor(start=key, loop=True), 12)),
            "get": (record := reader.get(key)) and (record.key, record.image, record.label),
            "in": key in reader,
        }
        for (name, reader), key in product(readers.items(), [*"abcdeglmnz", b"k"])
    }


@CASES
def slices():
    reader = Reader([STORED / "plain", STORED / "sharded"])
    views = [reader[5:60], reader[::-3], reader[70:10:-1][::2]]
    return [
        (served(view), tuple(view[-1]), rows(view.batches(14)), caffedb.compute_mean(view))
        for view in views
    ]


@CASES
def stored_means():
    return [caffedb.load_mean(STORED / name) for name in ("mean.binaryproto", "mean.npy")]


@CASES
def grids():
    pictures = caffedb.grid(STORED / "plain"), caffedb.grid(Reader(STORED / "encoded"), limit=4)
    return [np.array(picture) for picture in pictures]


@CASES
def last_progress():
    calls = []
    for function in (caffedb.compute_mean, caffedb.channel_stats, caffedb.verify):
        own = []
        function(STORED / "plain", progress=lambda *call, own=own: own.append(call))
        calls.append(own[-1])
    return calls


@CASES
def refusals():
    reader = Reader(STORED / "plain")
    return {
        "no database": refusal(Reader, "absent"),
        "option": refusal(Reader, STORED / "plain", decode="sepia"),
        "position": refusal(reader.__getitem__, 40),
        "rank": refusal(reader.batches, 4, rank=2, world_size=2),
        "state": refusal(reader.batches(4).load_state_dict, reader.batches(5).state_dict()),
        "exists": refusal(caffedb.Writer, STORED / "plain"),
        "label": refusal(caffedb.array_to_datum, reader[0].image, 2**31),
        "no mean": refusal(caffedb.load_mean, INPUTS / "list.txt"),
    }
