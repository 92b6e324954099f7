"""Cases that go on from a build or an epoch that the release began."""

import json
import warnings
from functools import partial
from itertools import islice
from pathlib import Path

from release.cases import INPUTS, STORED, Cases, contents, reported, rows
from release.reading import augmenting

import caffedb
from caffedb import Reader, sources

CASES = Cases()
resized = {"height": 4, "width": 6, "resize_mode": "crop"}
mnist = partial(sources.mnist, INPUTS / "many_mnist")
BUILDS = {
    "list": (
        partial(sources.image_list, INPUTS, INPUTS / "many.txt", skip_bad=True, **resized),
        {"labels_out": "labels", "mean_out": "mean.binaryproto"},
    ),
    "folder": (partial(sources.image_folder, INPUTS / "many", encode="keep"), {"shuffle": True}),
    "mnist": (mnist, {"mean_out": "db/mean.npy", "limit": 1500}),
    "cifar": (partial(sources.cifar, INPUTS / "many_cifar"), {}),
    "npy": (
        partial(sources.arrays, INPUTS / "many.npy", INPUTS / "many_labels.npy"),
        {"shuffle": True, "seed": 3, "limit": 1500},
    ),
    "database": (partial(sources.database, [INPUTS / "many_lmdb"] * 2), {}),
    "shards": (mnist, {"shards": 2}),
    "leveldb": (mnist, {"backend": "leveldb", "limit": 1500}),
}


def outputs(report, options):
    return {
        "report": reported(report),
        "database": contents("db"),
        "labels": "labels_out" in options and contents(options["labels_out"]),
        "mean": "mean_out" in options and caffedb.load_mean(options["mean_out"]),
        "files": sorted(path.name for path in Path().iterdir()),
    }


def stop(make_source, options):
    """Stops a thousand records into the last shard. Returns how many each shard then has."""
    shards, calls, kept = options.get("shards", 1), [], []

    def progress(done, total):
        size = total // shards
        calls.append(done)
        # After a single call, a fresh start would look just like a resumed one.
        if done >= total - size + 1000 and len(calls) > 1:
            assert done < total, "the build is over before it can be stopped"
            kept.extend([*range(size, done, size), done])
            raise KeyboardInterrupt

    try:
        caffedb.build(make_source(), "db", progress=progress, **options)
    except KeyboardInterrupt:
        return kept
    raise AssertionError("the build was not stopped")


def resume(make_source, options, kept):
    calls = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", caffedb.DataWarning)
        source = make_source()
        caught.clear()
        report = caffedb.build(
            source, "db", resume=True, progress=lambda done, _: calls.append(done), **options
        )
    redone = [done for done in calls if done < kept[-1] and done not in kept]
    assert not redone, f"the build had come to {kept[-1]}, but went through {redone} again"
    assert kept[-1] in calls, f"the build did not go on from {kept[-1]}"
    if report.skipped:
        said = " ".join(str(warning.message) for warning in caught)
        assert "deep.png" in said, "the journal's warning of the 16-bit file was not given again"
    return outputs(report, options)


def _stamps():
    files = [*Path().rglob("data.mdb"), *Path().rglob("CURRENT")]
    return {str(file): (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def finish(make_source, options):
    caffedb.build(make_source(), "db", **options)
    return _stamps()


def recognise(make_source, options, stamps):
    report = caffedb.build(make_source(), "db", resume=True, **options)
    assert stamps
    assert _stamps() == stamps, "the finished database was written again"
    return report.count, report.mean, len(Reader("db", verify=True))


for name, build in BUILDS.items():
    needs = "plyvel" if name == "leveldb" else None
    CASES.add(f"stopped {name}", resume, *build, store=partial(stop, *build), needs=needs)
    CASES.add(f"finished {name}", recognise, *build, store=partial(finish, *build), needs=needs)


LOADERS = {
    "plain": lambda: Reader(STORED / "plain").batches(6, shuffle=True, seed=4, epoch=3),
    "transform": lambda: Reader(STORED / "plain").batches(6, shuffle=True, transform=augmenting()),
    "std": lambda: Reader(STORED / "float").batches(
        6, transform=caffedb.Transform(train=False, mean=[9, 8, 7], std=[5, 6, 7], crop_size=4)
    ),
    "slice": lambda: Reader(STORED / "sharded")[35:2:-2].batches(3, transform=augmenting()),
    "options": lambda: Reader(STORED / "encoded", decode="color", channel_order="rgb").batches(4),
    "rank": lambda: Reader([STORED / "plain", STORED / "sharded"]).batches(
        4, shuffle=True, rank=1, world_size=3, even="pad", drop_last=True
    ),
    "no sidecar": lambda: Reader(INPUTS / "no_sidecar").batches(32, shuffle=True),
}


def mid_epoch(make_batches):
    batches = make_batches()
    list(islice(batches, 2))
    return batches


def with_state_loaded(make_batches):
    batches = make_batches()
    batches.load_state_dict(mid_epoch(make_batches).state_dict())
    return batches


def save_state(make_batches):
    return json.dumps(mid_epoch(make_batches).state_dict())


def load_state(make_batches, state):
    batches = make_batches()
    batches.load_state_dict(json.loads(state))
    rest = rows(batches)
    assert len(rest) == len(batches) - 2
    return {"rest": rest, "next loop": rows(batches)}


for name, loader in LOADERS.items():
    CASES.add(f"loader state, {name}", load_state, loader, store=partial(save_state, loader))
