"""Stores tiny things of every kind with a release's own code, and the values that it reads.

    PYTHONPATH=RELEASE_TREE:tests python -P -m stored.record RELEASE

It writes RELEASE.tar.xz beside this file. It needs Linux, Python 3.11, and the extras images,
leveldb and torch. It also needs NumPy 1, since that could not load the pickles of NumPy 2.
"""

import io
import json
import operator
import os
import pickle
import shutil
import sys
import tarfile
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath

import numpy as np
from PIL import Image
from stored import things
from stored.things import LOADERS, MTIME, cropping, pair, reader, values_of

import caffedb
import caffedb.torch
from caffedb import Transform, Writer, build, sources, verify
from caffedb.torch import Dataset

from support import (
    datum_bytes,
    idx_bytes,
    numbered,
    photo,
    pixels,
    save_image,
    write_cifar10,
    write_lmdb,
)

RELEASES = ["4d607c7", "ba47073", "436e493"]
FIRST_LOADERS = {"4d607c7": "plain", "ba47073": "selection", "436e493": "boxes"}
"""Where each release's additions start in `LOADERS`, if it has any."""
RELEASE = sys.argv[1]
IN = Path("inputs")
IMAGES, LABELS = pixels(8, 3, 4, 5), np.arange(8) % 3
NAMES = ["cat", "dog", "émeu"]


def since(release):
    return RELEASES.index(RELEASE) >= RELEASES.index(release)


def write_inputs():
    names = [f"{NAMES[i % 3]}/{i}.png" for i in range(6)]
    for i, name in enumerate(names):
        save_image(IN / "photos" / name, photo(4, 5, i))
        save_image(IN / "sizes" / name, photo(4 + i, 9 - i, i))
        save_image(IN / f"scans/{i}.png", photo(4, 5, i))
        save_image(IN / f"masks/{i}.png", pixels(4, 5, seed=i) % 3)
    texts = {
        "vectors.txt": [f"{name} {i / 4} {-i}" for i, name in enumerate(names)],
        "columns.csv": ["path,x,y", *(f"{name},{i / 4},{-i}" for i, name in enumerate(names))],
        "bad.txt": [f"{names[0]} 0", "absent.png 1", f"{names[2]} 2"],
    }
    for name, lines in texts.items():
        (IN / name).write_text("\n".join(lines) + "\n", "utf-8")
    for name, array in (("images-idx3", pixels(3, 28, 28) // 64), ("labels-idx1", pixels(3) % 10)):
        (IN / f"train-{name}-ubyte").write_bytes(idx_bytes(array))
    write_cifar10(IN / "cifar", rows=1)


def arrays(labels=LABELS, **options):
    return sources.arrays(IMAGES, labels, channel_order="rgb", **options)


def photos(list=None, root="photos", **options):
    if since("ba47073"):
        return sources.images(IN / root, list=list and IN / list, **options)
    if list:
        return sources.image_list(IN / root, IN / list, **options)
    return sources.image_folder(IN / root, **options)


def ssd(path, xmax=1.0):
    from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

    records = [AnnotatedDatum(type=0) for _ in range(4)]
    for i, record in enumerate(records):
        record.datum.ParseFromString(datum_bytes(IMAGES[i], -1))
        for label in range(1, i + 1):
            box = record.annotation_group.add(group_label=label).annotation.add().bbox
            box.xmin, box.xmax, box.ymax, box.difficult = 0.25, xmax, 0.25 * label, label == 2
    return write_lmdb(path, numbered(record.SerializeToString() for record in records))


def write_databases():
    """Returns the options with which each one is opened."""
    opened = {}

    def add(name, source, **options):
        build(source, name, **options)
        opened[name] = {"path": name}

    def add_pair(name, source, **options):
        add(name, source, labels_out=f"{name}_y", **options)
        opened[f"{name}_y"] = {"path": f"{name}_y"}
        if since("ba47073"):
            opened[f"{name} with targets"] = {"path": name, "targets": f"{name}_y"}

    def writer(name, **options):
        opened[name] = {"path": name}
        return Writer(name, **options)

    add("colour", arrays(class_names=NAMES), mean_out="mean.binaryproto")
    add("shards", arrays(class_names=NAMES), shards=3, shuffle=True, mean_out="mean.npy")
    add("leveldb", arrays(class_names=NAMES), backend="leveldb")
    add("gray", sources.arrays(IMAGES[:, :1], LABELS))
    add("float", sources.arrays(IMAGES / np.float32(7) - 9, LABELS))
    add("mnist", sources.mnist(IN))
    add("cifar", sources.cifar(IN / "cifar"), limit=2)
    add("folders", photos())
    add("png", photos(encode="keep"))
    add("jpeg", photos(encode="jpg"))
    add("sizes", photos(root="sizes"))
    add("skipped", photos("bad.txt", skip_bad=True))
    add("copied", sources.database("folders"), shuffle=True)
    add_pair("classes", photos(), shuffle=True)
    add_pair("vectors", photos("vectors.txt"))
    with writer("written") as out:
        out.write_batch(IMAGES, [0, -1, 127, 128, 16384, 2**28, 2**31 - 1, -(2**31)])
    with writer("written_keys", class_names=NAMES, channel_order="bgr") as out:
        out.write_batch(IMAGES[:4], LABELS[:4], keys=["d", "b/1.png", "é", b"\xff\x00"])
    with writer("written_files") as out:
        for mode in ("L", "RGB", "RGBA"):
            Image.fromarray(photo(4, 5)).convert(mode).save(file := io.BytesIO(), "png")
            out.write_encoded(file.getvalue())

    if since("ba47073"):
        masks = partial(photos, root="scans", masks=IN / "masks")
        named = partial(masks, classes=["ground", "road", "car"])
        add_pair("masks", named())
        add_pair("unnamed_masks", masks(), shuffle=True)
        add_pair("array_masks", arrays(pixels(8, 4, 5) % 3))
        add_pair("array_vectors", arrays(IMAGES[:, 0, 0] / 4), shards=2)
        add_pair("depths", arrays(IMAGES[:, 0] / np.float32(3)))
        add_pair("pictures", arrays(255 - IMAGES))
        add_pair("columns", photos("columns.csv"))
        add_pair("appended", named())
        build(named(), "appended", labels_out="appended_y", append=True, limit=2)
        for half in ("", "_y"):
            add(f"halves{half}", sources.database(f"array_masks{half}"), shuffle=True)
        opened["halves with targets"] = {"path": "halves", "targets": "halves_y"}
        caffedb.split("folders", "train", "val", val_fraction=0.5)
        opened |= {name: {"path": name} for name in ("train", "val")}
        add("ssd", sources.database(ssd(IN / "ssd")))

    if since("436e493"):
        add_pair("shuffled", sources.database("masks", targets="masks_y"), shuffle=True)
        add_pair("named_array_masks", arrays(pixels(8, 4, 5) % 3, class_names=NAMES))
        with writer("boxes", class_names=["background", *NAMES], channel_order="rgb") as out:
            for i in range(4):
                out.write(IMAGES[i], boxes=reader("ssd").boxes(i))
        opened |= {f"{name} with boxes": {"path": name, "boxes": True} for name in ("boxes", "ssd")}
    return opened


def write_exports():
    exports = things.EXPORTS if since("436e493") else []
    for name in exports:
        caffedb.export(pair(name.replace(".", "_").partition("_")[0]), name)
    return {name: values_of(things.rebuilt(name, IN / name)) for name in exports}


def write_stopped_build():
    """Blocks have up to 4,096 records, and a build can be stopped only between two."""

    def stop(done, total):
        if 1000 <= done < total:
            raise KeyboardInterrupt

    images = np.arange(4100).astype(np.uint8).reshape(-1, 1, 1, 1)
    build(sources.arrays(images, np.arange(4100) % 3, layout="chw"), "stopped/source")
    set_times()
    os.chdir("stopped")
    with suppress(KeyboardInterrupt):
        things.stopped_build(progress=stop)
    os.chdir("..")
    assert Path("stopped/.db.caffedb-staging/journal-00000.json").exists()


def write_killed_job():
    """An overwrite on a file system that cannot swap two folders, killed between its renames."""
    shutil.copytree("colour", "killed/db")
    if not (child := os.fork()):
        for module in [m for name, m in sys.modules.items() if name.endswith("staging")]:
            module._exchange = lambda *_: False
        old = Path("killed/.db.caffedb-staging/old")
        sys.setprofile(lambda *_: old.exists() and os._exit(9))
        build(sources.database("gray"), "killed/db", overwrite=True)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9


def after_a_step(batches):
    next(iter(batches))
    return batches


def with_state(batches, state):
    batches.load_state_dict(state)
    return batches


def loader_states():
    """Each state, with the name of the loader that takes it."""
    later = [name for release, name in FIRST_LOADERS.items() if not since(release)]
    names = list(LOADERS)[: list(LOADERS).index(later[0]) if later else None]
    states = {name: (name, after_a_step(LOADERS[name]()).state_dict()) for name in names}
    if since("436e493"):
        state = after_a_step(things.elastic(0, 3)).state_dict()
        again = after_a_step(with_state(things.elastic(1, 2), state)).state_dict()
        states |= {"elastic, other ranks": ("elastic", state), "elastic, twice": ("elastic", again)}
    return states


def to_pickle(states):
    """Each name starts with the thing's class. The tests look for some words in the rest."""
    used = things.with_mean_file()
    used(IMAGES, 0)
    report = build(photos("bad.txt", skip_bad=True), IN / "report", mean_out=IN / "mean.npy")
    build(photos(), IN / "finished")
    found = {
        "Reader, plain": reader("colour"),
        "Reader, sliced": reader("shards")[7:1:-2],
        "Reader, several": reader(["colour", "shards"]),
        "Reader, channel_order": reader("colour", channel_order="bgr"),
        "Reader, channel_order as stored": reader("folders", channel_order="bgr"),
        "Reader, channel_order of an unrecorded order": reader("written", channel_order="rgb"),
        "Reader, decode": reader("png", decode="gray"),
        "Reader, decode and channel_order": reader(
            "written_files", decode="color", channel_order="rgb"
        ),
        "Reader, leveldb": reader("leveldb"),
        "Transform, nothing": Transform(train=True),
        "Transform, mean file": things.with_mean_file(),
        "Transform, used": used,
        "Transform, scale": cropping(mean=[104, 117, 123], scale=1 / 255),
        "Transform, std": Transform(train=False, mean=120, std=[58, 57, 59], crop_size=2),
        "Dataset, torch": Dataset("colour"),
        "Dataset, torch, transform": Dataset(reader("shards")[::-2], things.with_mean_file()),
        "Dataset, torch, functions": Dataset("float", operator.neg, float),
        "Record": reader("colour")[3],
        "Batch": reader("float").read([4, 1]),
        "Report": report,
        "Report, already finished": build(photos(), IN / "finished", resume=True),
        "Skipped": report.skipped[0],
        "ChannelStats": caffedb.channel_stats("colour"),
        "Verdict, warnings": verify("sizes"),
        "Verdict, mean": verify("mean.binaryproto"),
        "Verdict, other kind": verify(IN / "photos/cat/0.png"),
    }
    for name, (loader, state) in states.items():
        if name == loader:
            found[f"Batches, {name}, mid-epoch"] = after_a_step(LOADERS[loader]())
        found[f"Batches, {name}, state loaded"] = with_state(LOADERS[loader](), state)

    if since("ba47073"):
        net = IN / "net.prototxt"
        net.write_text("""layer { name: "in" type: "Data" top: "data" top: "label"
            data_param { source: "colour" backend: LMDB batch_size: 2 }
            transform_param { mean_file: "mean.binaryproto" crop_size: 3 mirror: true } }""")
        to_rgb = cropping(channel_order="rgb")
        found |= {
            "Reader, selected": reader("colour")[[7, 0, 7]],
            "Reader, masks": pair("masks", channel_order="rgb"),
            "Reader, vectors": pair("vectors")[[4, 2, 2]],
            "Reader, colour targets": pair("pictures")[::-2],
            "Reader, colour targets and channel_order": pair("pictures", channel_order="bgr"),
            "Reader, stored labels of boxes": reader("ssd"),
            "Transform, imagenet": Transform.imagenet(True, 3),
            "Transform, resize": Transform(train=False, resize=3, crop_size=2),
            "Transform, mean file and channel_order": cropping(
                mean="mean.npy", channel_order="bgr"
            ),
            "Transform, from a net": Transform.from_prototxt(net),
            "Batches, an unrecorded order": things.shuffled(reader("written"), transform=to_rgb),
            "Dataset, torch, masks": Dataset(pair("masks"), to_rgb),
            "Dataset, torch, PIL": Dataset("folders", np.array, pil=True),
            "Boxes": reader("ssd").boxes(3),
            "DatabaseInfo": caffedb.info("png"),
            "DatabaseInfo, boxes": caffedb.info("ssd"),
            "MeanInfo": caffedb.info("mean.npy"),
            "Verdict, misaligned": verify("colour", targets="masks_y"),
            "Verdict, net": verify(net),
        }

    if since("436e493"):
        write_lmdb(IN / "nan", numbered([datum_bytes(np.full((1, 2, 2), np.nan), 0)]))
        plain = datum_bytes(IMAGES[0], 0)
        write_lmdb(ssd(IN / "mixed"), [(b"00000004", plain)])
        found |= {
            "Reader, boxes": reader("boxes", boxes=True)[[3, 0]],
            "Reader, targets with a channel_order": reader(
                "pictures", targets=reader("colour", channel_order="bgr")
            ),
            "Transform, resize, float16": Transform(
                train=True, resize=(5, 6), crop_size=(2, 3), padding=1, dtype="float16"
            ),
            "Dataset, torch, boxes": Dataset(reader("boxes", boxes=True), cropping()),
            "Record, boxes": reader("boxes", boxes=True)[2],
            "BatchWithPositions": next(iter(reader("colour").batches(2, positions=True))),
            "DatabaseInfo, masks": caffedb.info("masks", targets="masks_y"),
            "Verdict, doubtful": verify("array_masks", targets="array_vectors_y"),
            "Verdict, not finite": verify(IN / "nan"),
            "Verdict, mixed": verify(IN / "mixed"),
            "Verdict, wrong boxes": verify(ssd(IN / "wrong", xmax=0)),
        }
    return found


class PortablePickler(pickle.Pickler):
    """Its paths are relative, and load on every system."""

    def reducer_override(self, thing):
        if isinstance(thing, PurePath):
            return Path, (os.path.relpath(thing),)
        return NotImplemented


def write_pickles(states):
    Path("pickles").mkdir()
    values = {}
    for name, thing in to_pickle(states).items():
        path = Path("pickles", name)
        with path.open("wb") as file:
            PortablePickler(file).dump(thing)
        values[name] = values_of(pickle.loads(path.read_bytes()))
    return values


def set_times():
    for path in Path().rglob("*"):
        os.utime(path, (MTIME, MTIME))


def pack(archive):
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(filter(Path.is_file, Path().rglob("*"))):
            content = path.read_bytes()
            assert os.getcwdb() not in content, f"{path} has a path of this machine"
            member = tarfile.TarInfo(path.as_posix())
            member.size, member.mtime = len(content), MTIME
            tar.addfile(member, io.BytesIO(content))


def record():
    write_inputs()
    databases = write_databases()
    write_stopped_build()
    write_killed_job()
    for log in Path().rglob("LOG*"):  # LevelDB's, with the time of day.
        log.write_bytes(b"")
    set_times()
    states = loader_states()
    values = {
        "databases": {name: [own, values_of(reader(**own))] for name, own in databases.items()},
        "means": {path.name: values_of(caffedb.load_mean(path)) for path in Path().glob("mean.*")},
        "exports": write_exports(),
        "states": {
            name: [loader, state, values_of(with_state(LOADERS[loader](), state))]
            for name, (loader, state) in states.items()
        },
        "pickles": write_pickles(states),
    }
    Path("values.json").write_text(json.dumps(values, sort_keys=True))
    shutil.rmtree(IN)
    pack(Path(__file__).with_name(f"{RELEASE}.tar.xz"))


if __name__ == "__main__":
    assert np.__version__.startswith("1."), "record with NumPy 1"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record()
