"""HDF5 files, as h5py, Caffe's examples and MATLAB write them."""

import os
import pickle
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_holds, assert_same, lmdb_items, pixels, require_module

h5py = require_module("h5py")

IMAGES, LABELS = pixels(6, 3, 5, 7), np.array([0, 1, 2, 300, -1, 5])
BUILD = ("build", "arrays", "x.h5", "db")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="relies on /proc and RLIMIT_AS")


def save(datasets, path="x.h5", **options):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            if isinstance(values, np.ndarray) and values.ndim > 1:
                file.create_dataset(name, data=values, **options)
            else:
                file[name] = values


def save_virtual(parts, count=6):
    """Each part gives three images."""
    layout = h5py.VirtualLayout((count, 3, 5, 7), "u1")
    for number, part in enumerate(parts):
        layout[3 * number : 3 * number + 3] = part
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
        file["label"] = LABELS


def part(path, count=3):
    return h5py.VirtualSource(path, "data", (count, 3, 5, 7))


@pytest.mark.parametrize("label_shape", [(6,), (6, 1), (6, 1, 1, 1)])
def test_caffes_names_and_labels(cli, label_shape):
    label = LABELS.astype("f4").reshape(label_shape)
    save({"data": IMAGES / np.float32(3), "images": IMAGES, "label": label, "label2": LABELS + 1})
    cli(*BUILD)
    assert_holds("db", IMAGES / np.float32(3), LABELS)


@pytest.mark.parametrize("dtype", ["u1", ">f8", "f2", ">i2", "?"])
@pytest.mark.parametrize("chunks", [None, (1, 5, 7, 3), (4, 2, 3, 2)])
def test_types_and_chunks(cli, dtype, chunks):
    images = IMAGES.astype(dtype)
    save({"pictures": images.transpose(0, 2, 3, 1), "kinds": LABELS}, chunks=chunks)
    cli(*BUILD)
    assert_holds("db", images, LABELS)


@pytest.mark.parametrize("size", [512, 8192])
@pytest.mark.parametrize("head", [b"MATLAB 7.3 MAT-file", b"notes"])
def test_a_user_block(cli, size, head):
    with h5py.File("given", "w", userblock_size=size) as file:
        file.update({"x": IMAGES, "y": LABELS[:, None] / 1, "#refs#/a": IMAGES})
    with open("given", "r+b") as stream:
        stream.write(head)
    cli("build", "arrays", "given", "db")
    assert_holds("db", IMAGES, LABELS)


def test_what_only_contains_hdf5_is_not_taken_for_it(cli):
    save({"data": IMAGES})
    with tarfile.open("x.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add("x.h5")
    cli.refuses("build", "arrays", "x.tar", "db", saying=["a tar archive"])
    images = np.zeros((1, 1, 32, 32), "u1")
    images.flat[512 - 128 : 520 - 128] = list(b"\x89HDF\r\n\x1a\n")
    np.save("x.npy", images)
    cli("build", "arrays", "x.npy", "db", "--no-labels")
    assert_holds("db", images, [0])


def test_nested_keys(cli):
    save(
        {"train/images": IMAGES[:4], "train/labels": LABELS[:4], "train/up": h5py.SoftLink("/")}
        | {"test/images": IMAGES[4:], "test/labels": LABELS[4:], "type": np.dtype("f4")}
    )
    outcome = cli.refuses(*BUILD, saying=["'train/images' (4x3x5x7)", "--images-key"])
    assert "type" not in outcome.err
    cli.refuses(*BUILD, "--images-key", "train", saying=["x.h5", "no 'train'", "--images-key"])
    keys = ("--images-key", "/test/images")
    words = ["'train/labels'", "'test/images'", "need 2 labels"]
    cli.refuses(*BUILD, *keys, "--labels-key", "train/labels", saying=words)
    cli(*BUILD, *keys)
    assert_holds("db", IMAGES[4:], LABELS[4:])


def test_caffes_label_goes_only_with_its_data(cli):
    save({"data": IMAGES[::-1], "label": LABELS[::-1], "test_data": IMAGES, "test_label": LABELS})
    cli.refuses(*BUILD, "--images-key", "test_data", saying=["--labels-key"])


@pytest.mark.parametrize("labels", ["y.h5", "y.npy", "y.npz"])
def test_labels_in_another_file(cli, labels):
    save({"data": IMAGES, "label": LABELS + 1})
    save({"data": LABELS}, "y.h5")
    np.save("y.npy", LABELS)
    np.savez("y.npz", data=LABELS)
    cli(*BUILD, "--labels", labels)
    assert_holds("db", IMAGES, LABELS)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--shuffle --seed 3 --workers 3",
        "--shuffle --limit 70 --shards 3",
        "--append --shuffle",
    ],
)
@pytest.mark.parametrize("labels", [(), (1, 1, 1), (4,), (9, 8)])
def test_the_same_records_as_from_npz(cli, options, labels):
    held = {"data": pixels(2100, 3, 9, 8), "label": pixels(2100, *labels, seed=1)}
    np.savez("x.npz", **held)
    with h5py.File("x.h5", "w") as file:
        for name, values in held.items():
            chunks = (2, *values.shape[1:])  # So that there are two bands.
            file.create_dataset(name, data=values, chunks=chunks, compression="gzip")
    made = []
    for kind in ("npz", "h5"):
        build = ("build", "arrays", f"x.{kind}", kind, "--labels-out", f"{kind}_y")
        if "--append" in options:
            cli(*build, "--limit", 5)
        cli(*build, "--mean-out", f"{kind}.mean", *options.split())
        files = [file for db in (kind, f"{kind}_y") for file in sorted(Path(db).rglob("data.mdb"))]
        made.append([Path(f"{kind}.mean").read_bytes(), *(lmdb_items(f.parent) for f in files)])
    assert made[0] == made[1]


def test_a_blob_of_whole_numbers_holds_classes_also_with_labels_out(cli):
    save({"data": IMAGES, "label": LABELS.astype("f4").reshape(6, 1, 1, 1)})
    cli(*BUILD, "--labels-out", "y")
    assert_holds("db", IMAGES, LABELS)
    assert_holds("y", LABELS.reshape(6, 1, 1, 1), LABELS)


@pytest.mark.parametrize("compression", [None, "lzf"])
@pytest.mark.parametrize("chunks", [(250, 1, 50, 30), (300, 3, 128, 128), (7, 3, 128, 128)])
def test_bands_larger_than_a_piece(compression, chunks):
    images = pixels(400, 3, 128, 128)
    save({"data": images, "label": np.arange(400)}, chunks=chunks, compression=compression)
    source = caffedb.sources.arrays("x.h5")
    for shuffle in (True, False):
        caffedb.build(source, "db", shuffle=shuffle, workers=2, overwrite=True)
        batch = caffedb.Reader("db").read()
        assert sorted(batch.labels) == list(range(400))
        assert np.array_equal(batch.images, images[batch.labels])


def test_resume_and_reopen(here, monkeypatch):
    images = pixels(5000, 12)
    save({"data": images, "label": np.arange(5000)}, compression="gzip")
    source, done = caffedb.sources.arrays("x.h5", shape="1x3x4"), []
    with pytest.warns(caffedb.DataWarning, match="resume=True"), pytest.raises(ZeroDivisionError):
        caffedb.build(source, "db", progress=lambda done, _: 1 / (done < 3000))
    sent = pickle.dumps(source.reopener())  # As it goes to a Ray worker.
    monkeypatch.chdir(here.parent)
    again = pickle.loads(sent)()
    caffedb.build(again, here / "db", resume=True, progress=lambda count, _: done.append(count))
    assert done[0] >= 3000
    assert_holds(here / "db", images.reshape(-1, 1, 3, 4), range(5000))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.array([b"cat"] * 6), "not plain numbers"),
        (np.array(["cat"] * 6, h5py.string_dtype()), "not plain numbers"),
        (np.zeros(6, [("a", "i4"), ("b", "f4")]), "not plain numbers"),
        (np.array([np.arange(n) for n in range(6)], h5py.vlen_dtype("i8")), "not plain numbers"),
        (np.zeros(6, "c8"), "complex64"),
        (h5py.Empty("f4"), "empty"),
        (np.float32(3), "a single number"),
        (h5py.SoftLink("/gone"), "link to '/gone'"),
        (h5py.ExternalLink("gone.h5", "data"), "in 'gone.h5'"),
    ],
)
@pytest.mark.parametrize("key", ["data", "label"])
def test_what_is_no_array_of_numbers(cli, key, values, words):
    save({"data": IMAGES, "label": LABELS} | {key: values})
    cli.refuses(*BUILD, saying=[f"x.h5: '{key}': ", words])


def test_labels_that_are_not_whole(cli):
    save({"data": IMAGES, "label": LABELS.reshape(6, 1, 1, 1) / 2})
    cli.refuses(*BUILD, saying=["x.h5: 'label'", "0.5", "--labels-out"])


def test_a_refused_file_can_be_mended_at_once():
    save({"data": IMAGES, "label": LABELS[:5]})
    with pytest.raises(caffedb.DataError) as caught:
        caffedb.sources.arrays("x.h5")
    save({"data": IMAGES, "label": LABELS})
    assert "need 6 labels" in str(caught.value)


def test_damage(cli):
    save({"data": IMAGES, "label": LABELS}, compression="gzip", chunks=(2, 3, 5, 7))
    with h5py.File("x.h5") as file:
        at = file["data"].id.get_chunk_info(2).byte_offset + 20
    whole = Path("x.h5").read_bytes()
    for content, words in (
        (whole[:-9], "truncated file"),
        (whole[:8] + bytes(99), "x.h5: HDF5 cannot read it"),
        (whole[:at] + bytes(9) + whole[at + 9 :], "x.h5: 'data': HDF5 cannot read it"),
    ):
        Path("x.h5").write_bytes(content)
        cli.refuses(*BUILD, saying=[words, "copy it again"])


def test_a_missing_filter(cli):
    with h5py.File("x.h5", "w") as file:
        options = {"chunks": IMAGES.shape, "compression": 300, "allow_unknown_filter": True}
        data = file.create_dataset("data", IMAGES.shape, "u1", **options)
        data.id.write_direct_chunk((0, 0, 0, 0), b"packed")
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "filter 300", "HDF5_PLUGIN_PATH"])


def test_values_that_were_never_written(cli):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("data", IMAGES.shape, "u1", chunks=(4, 3, 5, 7))
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "never written"])
    with h5py.File("x.h5", "a") as file:
        file["data"][:4] = IMAGES[:4]
        file["label"] = LABELS
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "never written", "--limit 4"])


def test_external_storage(cli):
    Path("raw").write_bytes(b"head" + IMAGES.tobytes())
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("data", IMAGES.shape, "u1", external=[("raw", 4, h5py.h5f.UNLIMITED)])
        file["label"] = LABELS
    cli("build", "arrays", "x.h5", "whole")
    assert_holds("whole", IMAGES, LABELS)
    os.truncate("raw", IMAGES.size + 3)
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "raw', which is missing or cut short"])
    os.remove("raw")
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "raw', which is missing"])


@pytest.mark.parametrize("second", [lambda: part("b.h5"), lambda: part("b.h5", 9)[:3]])
def test_a_virtual_dataset(cli, here, monkeypatch, second):
    save({"data": IMAGES[:3]}, "a.h5", compression="gzip")
    save({"data": IMAGES[3:]}, "b.h5")
    save_virtual([part("a.h5"), second()])
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    resume = ("build", "arrays", "../x.h5", "db", "--resume")
    assert "Warning" not in cli(*resume).err
    assert_holds("db", IMAGES, LABELS)
    os.utime(here / "b.h5", (1, 1))
    assert cli.run(*resume).status == 1
    monkeypatch.chdir(here)
    for held in ({"other": IMAGES[3:]}, {"data": IMAGES[4:]}):
        save(held, "b.h5")
        cli.refuses(*BUILD, saying=["x.h5: 'data'", "b.h5", "missing, too small"])
    os.remove("b.h5")
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "'b.h5' is missing"])


def test_virtual_datasets_with_a_gap_or_a_circle(cli):
    save_virtual([part(".", 6)[3:]] * 2)
    cli.refuses(*BUILD, saying=["without end"])
    save({"data": IMAGES[:3]}, "a.h5")
    save_virtual([part("a.h5")])
    cli.refuses(*BUILD, saying=["parts do not fill"])


def test_an_external_link(cli):
    save({"x": IMAGES}, "a.h5")
    save({"data": h5py.ExternalLink("a.h5", "x"), "label": LABELS})
    cli(*BUILD)
    assert_holds("db", IMAGES, LABELS)


@on_linux
def test_a_file_that_is_being_written():
    with h5py.File("x.h5", "w") as file:
        file["data"] = IMAGES
        file.flush()
        assert "a program is writing it" in capped(*BUILD).stderr


CAPPED = """
import resource, sys
import caffedb.builder, caffedb.sources._arrays, h5py
from caffedb.cli import main
def number(name): return int(dict(line.split() for line in open("/proc/self/io"))[name])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20),) * 2)
before = number("rchar:")
try: main(sys.argv[1:])
finally: print(number("rchar:") - before)
"""


def capped(*arguments):
    """It may map 150 MB more than it starts with. Its last line is the bytes that it read."""
    command = [sys.executable, "-c", CAPPED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@on_linux
@pytest.mark.parametrize("chunks", [None, (3000, 1, 4, 64), (20, 1, 256, 256)])
@pytest.mark.parametrize("order", [[], ["--shuffle"]])
def test_more_data_than_address_space(chunks, order):
    images = pixels(3000, 1, 1, 256) + pixels(1, 1, 256, 1)
    save({"data": images, "label": np.arange(3000)}, chunks=chunks, fletcher32=bool(chunks))
    done = capped(*BUILD, "--limit", 400, *order)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) < 2.5 * images.nbytes  # No chunk is read again and again.
    batch = caffedb.Reader("db").read()
    assert_same(batch.images, images[batch.labels])


@on_linux
def test_masks_are_read_in_pieces():
    masks = np.broadcast_to(pixels(3000, 1, 256), (3000, 256, 256))
    save({"data": masks[:, :1], "label": masks}, chunks=(100, 1, 256), fletcher32=True)
    done = capped(*BUILD, "--labels-out", "y", "--shuffle", "--limit", 200)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) < 3 * masks.nbytes
    assert_same(
        caffedb.Reader("y").read().images, caffedb.Reader("db").read().images.repeat(256, 2)
    )


@on_linux
def test_tiny_chunks_are_not_read_all_at_once():
    save({"data": pixels(60000, 1, 1)})
    with h5py.File("x.h5", "a") as file:
        file.create_dataset("label", data=pixels(60000), chunks=(1,))
    done = capped(*BUILD)
    assert done.returncode == 0, done.stderr


@on_linux
def test_a_virtual_dataset_is_read_along_the_chunks_of_its_parts():
    images = np.broadcast_to(pixels(1500, 1, 256), (1500, 256, 256))
    save({"data": images}, "a.h5", chunks=(1500, 4, 64), fletcher32=True)
    layout = h5py.VirtualLayout(images.shape, "u1")
    layout[:] = h5py.VirtualSource("a.h5", "data", images.shape)
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    done = capped(*BUILD, "--no-labels", "--limit", 600)
    assert int(done.stdout.split()[-1]) < 3 * images.nbytes
    assert_holds("db", images[:600, None], [0] * 600)


def test_a_chunk_too_large_to_hold(cli):
    with h5py.File("x.h5", "w") as file:
        shape = (5000, 1, 256, 256)
        data = file.create_dataset("data", shape, "u1", chunks=shape, compression="gzip")
        data.id.write_direct_chunk((0, 0, 0, 0), zlib.compress(b"never read"))
    cli.refuses(*BUILD, saying=["x.h5: 'data'", "too large", "chunks=True"])


@on_linux
def test_a_plain_chunk_of_any_size_is_read_in_pieces():
    images = np.broadcast_to(pixels(3000, 1, 256), (3000, 256, 256))
    save({"data": images}, chunks=images.shape)
    done = capped(*BUILD, "--no-labels", "--limit", 9)
    assert done.returncode == 0, done.stderr
    assert_holds("db", images[:9, None], [0] * 9)


@on_linux
@pytest.mark.parametrize("append", [False, True])
def test_rows_in_order_need_little_scratch_space(append):
    def scratch_bytes():
        links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
        return sum(link.stat().st_size for link in links if not link.stat().st_nlink)

    images = np.broadcast_to(pixels(640, 1, 256), (640, 256, 256))
    save({"data": images}, chunks=(16, 256, 256), compression="lzf")
    source = caffedb.sources.arrays("x.h5", no_labels=True)
    caffedb.build(source, "db", limit=1)
    before = scratch_bytes()
    caffedb.build(source, "db", append=append, overwrite=not append)
    assert scratch_bytes() - before < images.nbytes / 2


def test_other_commands_point_to_build_arrays(cli):
    save({"data": IMAGES})
    Path("x.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(512) + Path("x.h5").read_bytes())
    for name in ("x.h5", "x.mat"):
        cli.refuses("info", name, saying=["an HDF5 file", "`caffedb build arrays`"])
