"""Cases that use objects that the release pickled."""

import pickle
from functools import partial

import numpy as np
from release.cases import INPUTS, STORED, Cases, refusal, reported, rows, served
from release.reading import TRANSFORMS, augmenting
from release.resuming import LOADERS, mid_epoch, with_state_loaded

import caffedb
from caffedb import Reader, Transform, sources

CASES = Cases()


class NamedTransform(Transform):
    """A user's subclass."""

    def __init__(self, name, **options):
        super().__init__(**options)
        self.name, self._notes = name, {"made by": "a user"}


def add_pickle(cases, name, store, use, needs=None):
    """What was unpickled must also survive being pickled again, as on its way to a worker."""

    def use_twice(kept):
        again = pickle.loads(pickle.dumps(kept))
        return use(kept), use(again)

    cases.add(f"pickle of {name}", use_twice, store=store, needs=needs)


def use_reader(reader):
    assert type(reader) is Reader
    return served(reader), served(reader[::2]), rows(reader.batches(1, shuffle=True))


def closed_reader():
    with Reader(STORED / "plain") as reader:
        return reader


def used(transform):
    transform(np.load(INPUTS / "images.npy"), 0)
    return transform


def use_transform(transform):
    assert isinstance(transform, Transform)
    batches = Reader(STORED / "plain").batches(16, transform=transform)
    return transform(np.load(INPUTS / "images.npy"), 1), rows(batches)


def use_subclass(transform):
    assert type(transform) is NamedTransform
    return transform.name, transform._notes, use_transform(transform)


def use_batches(batches):
    return len(batches), batches.state_dict()["step"], rows(batches), rows(batches)


def use_record(record):
    assert type(record) is caffedb.Record
    return record.key, record.image, record.label


def use_batch(batch):
    assert type(batch) is caffedb.Batch
    return batch.images, batch.labels


def report_with_skips():
    source = sources.image_list(INPUTS / "photos", INPUTS / "bad.txt", skip_bad=True)
    return caffedb.build(source, "db", mean_out="mean.npy")


def use_report(report):
    assert type(report) is caffedb.builder.Report
    [skipped] = report.skipped
    return reported(report), skipped.reason


def use_stats(stats):
    assert type(stats) is type(caffedb.channel_stats(STORED / "plain"))
    return stats.mean, stats.std


def use_verdict(verdict):
    assert type(verdict) is type(caffedb.verify(STORED / "plain"))
    return verdict.ok, verdict.count, verdict.errors, verdict.warnings


add = partial(add_pickle, CASES)
READERS = {
    "plain": lambda: Reader(STORED / "plain"),
    "sliced": lambda: Reader(STORED / "sharded")[30:3:-2],
    "gray": lambda: Reader(STORED / "encoded", decode="gray"),
    "rgb": lambda: Reader(STORED / "channels", channel_order="rgb"),
    "several paths": lambda: Reader([STORED / "plain", STORED / "sharded"], channel_order="bgr"),
    "no sidecar": lambda: Reader(INPUTS / "no_sidecar")[:20],
}
for name, reader in READERS.items():
    add(f"Reader, {name}", reader, use_reader)
add("Reader, leveldb", lambda: Reader(STORED / "leveldb"), use_reader, needs="plyvel")
add("Reader, closed", closed_reader, partial(refusal, len))
for name, options in TRANSFORMS.items():
    add(f"Transform, {name}", partial(Transform, train=True, **options), use_transform)
add("Transform, central", partial(Transform, train=False, **TRANSFORMS["file"]), use_transform)
add("Transform, used", lambda: used(augmenting()), use_transform)
add(
    "Transform, subclass",
    lambda: used(NamedTransform("mine", train=True, **TRANSFORMS["file"])),
    use_subclass,
)
for name in ("plain", "transform", "options", "rank"):
    add(f"Batches, {name}, mid-epoch", partial(mid_epoch, LOADERS[name]), use_batches)
    add(f"Batches, {name}, state loaded", partial(with_state_loaded, LOADERS[name]), use_batches)
add("Record", lambda: Reader(STORED / "plain")[3], use_record)
add("Batch", lambda: Reader(STORED / "float").read([4, 1]), use_batch)
add("Report", report_with_skips, use_report)
add("ChannelStats", lambda: caffedb.channel_stats(STORED / "plain"), use_stats)
add("Verdict, warnings", lambda: caffedb.verify(STORED / "sizes"), use_verdict)
add("Verdict, errors", lambda: caffedb.verify(INPUTS / "images.npy"), use_verdict)
