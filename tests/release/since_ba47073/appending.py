"""Cases that append to what the release built, or go on from an append that it began."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from release.cases import INPUTS, STORED, Cases, refusal
from release.commands import files_made_by
from release.resuming import BUILDS, finish, outputs, recognise, resume, stop
from release.since_ba47073.databases import MASK_CLASSES, arrays_with, scans

import caffedb
from caffedb import Reader, sources

CASES = Cases()
photos = partial(sources.images, INPUTS / "photos")
additions = partial(sources.images, INPUTS / "additions")
vectors = partial(arrays_with, "vectors")
named_masks = partial(scans, classes=MASK_CLASSES)
numbers = partial(sources.arrays, INPUTS / "images.npy", INPUTS / "labels.npy")
skipping = partial(sources.images, INPUTS / "photos", INPUTS / "bad.txt", skip_bad=True)
PAIR = {"labels_out": "labels"}
MEAN = {"mean_out": "mean.binaryproto"}

# The old records, the new ones, and the options of both builds.
APPENDS = {
    "plain": (numbers, numbers, {"shuffle": True, "seed": 4, "limit": 7, **MEAN}),
    "other classes": (photos, additions, {}),
    "other classes, copied": (additions, partial(sources.database, STORED / "encoded"), {}),
    "other classes, with labels": (photos, additions, PAIR),
    "vectors": (vectors, vectors, PAIR | {"mean_out": "db/mean.binaryproto"}),
    "named masks": (named_masks, named_masks, PAIR),
    "masks that are named once": (named_masks, scans, PAIR),
    "skipped files": (skipping, skipping, {"shuffle": True}),
    "short side": (partial(photos, short_side=9), partial(additions, short_side=10), {}),
    "shards": (vectors, vectors, PAIR | {"shards": 3}),
    "leveldb": (numbers, numbers, {"backend": "leveldb"}),
}
KILLED = {"short": PAIR | MEAN, "shards": PAIR | {"shards": 2}}
"""Only the second has journals."""
KILLED_STATUS = 9


def appending(options):
    """The database already says how it is laid out."""
    own = {name: value for name, value in options.items() if name not in ("shards", "backend")}
    return own | {"append": True}


def build_old(make_source, options):
    caffedb.build(make_source(), "db", **options)


def append(make_source, options, _):
    return outputs(caffedb.build(make_source(), "db", **appending(options)), options)


def finish_append(old, new, options):
    build_old(old, options)
    return finish(new, appending(options))


def stop_append(make_source, options):
    build_old(make_source, options | {"limit": 10})
    return stop(make_source, options | {"append": True})


def _append_until_the_labels_are_published(name):
    """Ends the process with no cleaning up, as a kill does."""
    old = os.stat("labels").st_ino

    def watch(frame, event, argument):
        if event == "call" and os.path.exists("labels") and os.stat("labels").st_ino != old:
            os._exit(KILLED_STATUS)

    source = vectors()
    sys.setprofile(watch)
    caffedb.build(source, "db", **appending(KILLED[name]))


def kill_between_the_swaps(name):
    build_old(vectors, KILLED[name] | {"limit": 10})
    outcome = subprocess.run([sys.executable, "-m", __name__, name], capture_output=True)
    assert outcome.returncode == KILLED_STATUS, outcome.stderr
    [staged] = Path().glob(".db*/new")
    assert [len(Reader(path, verify=True)) for path in ("db", "labels", staged)] == [10, 50, 50]


for name, (old, new, options) in APPENDS.items():
    add = partial(CASES.add, needs="plyvel" if name == "leveldb" else None)
    add(f"append, {name}", append, new, options, store=partial(build_old, old, options))
for name in ("plain", "other classes", "named masks", "skipped files", "shards"):
    old, new, options = APPENDS[name]
    store = partial(finish_append, old, new, options)
    CASES.add(f"finished append, {name}", recognise, new, appending(options), store=store)
for name in ("list", "npy", "shards"):
    source, options = BUILDS[name]
    store = partial(stop_append, source, options)
    CASES.add(f"stopped append, {name}", resume, source, appending(options), store=store)
for name, options in KILLED.items():
    store, options = partial(kill_between_the_swaps, name), options | {"resume": True}
    CASES.add(f"append killed between its swaps, {name}", append, vectors, options, store=store)
CASES.add(
    "command append",
    files_made_by,
    [
        "build images IN/photos a",
        "build images IN/additions a --append --mean-out mean.npy",
        "copy DB/photos_val a --append --resume --mean-out mean.npy",
        "copy DB/photos_val a --append --resume --mean-out mean.npy",
        "build images IN/additions b --classes DB/photos",
    ],
)


@CASES
def refusals_of_appends():
    build_old(vectors, PAIR)

    def refused(source, path="db", **options):
        return refusal(caffedb.build, source, path, append=True, **options)

    return {
        "no database": refused(numbers(), "absent"),
        "overwrite": refused(vectors(), overwrite=True, **PAIR),
        "other images": refused(scans(channel_order="rgb"), **PAIR),
        "other labels": refused(arrays_with("depths"), **PAIR),
        "left": (len(Reader("db")), len(Reader("labels"))),
    }


if __name__ == "__main__":
    _append_until_the_labels_are_published(sys.argv[1])
