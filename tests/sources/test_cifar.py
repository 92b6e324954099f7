import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_holds, pixels, write_cifar10

IMAGES = pixels(4, 3, 32, 32)
DATA, FINE, COARSE = IMAGES.reshape(4, -1), [99, 0, 50, 7], [19, 0, 3, 3]


def python2_pickle(data, labels):
    """What Python 2's cPickle made of the published batches."""
    return (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\n"
        b"q\x04K\x00\x85U\x01b\x87Rq\x05(K\x01K%bM\x00\x0c\x86cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01"
        b"\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T%b%btb"
        b"U\x06labelsq\x08]q\t(%beu."
    ) % (
        bytes([len(data)]),
        struct.pack("<I", data.size),
        data.tobytes(),
        b"".join(b"K" + bytes([label]) for label in labels),
    )


def archive(folder, name, mode="w:gz"):
    with tarfile.open(name, mode) as tar:
        for file in sorted(Path(folder).iterdir(), reverse=True):
            tar.add(file)
    return name


@pytest.mark.parametrize("form", ["folder", "parent", "tar.gz", "tar", "folder of tar.gz"])
def test_cifar10_binary(cli, here, form):
    images, labels = write_cifar10(here / "in/cifar-10-batches-bin")
    src = {"folder": "in/cifar-10-batches-bin", "parent": "in"}.get(form)
    if src is None:
        os.mkdir("got")
        src = archive(
            "in/cifar-10-batches-bin",
            "got/cifar-10-binary.tar.gz",
            "w" if form == "tar" else "w:gz",
        )
        src = "got" if form.startswith("folder") else src
    assert cli("build", "cifar", src, "train").err == ""
    cli("build", "cifar", src, "test", "--split", "test")
    assert_holds("train", images[:20], labels[:20], 5)
    assert_holds("test", images[20:], labels[20:], 5)
    db = caffedb.Reader("train")
    assert db.class_names == list("abcdefghij")
    assert db.channel_order == "rgb"


def test_one_batch_and_missing_batches(cli, here):
    images, labels = write_cifar10(here / "in")
    os.rename("in/data_batch_2.bin", "in/renamed")
    os.remove("in/data_batch_5.bin")
    cli("build", "cifar", "in/renamed", "one")
    assert_holds("one", images[4:8], labels[4:8], 5)
    assert caffedb.Reader("one").class_names == list("abcdefghij")
    cli.refuses("build", "cifar", "in", "some", saying=["data_batch_2.bin, data_batch_5.bin"])
    cli("build", "cifar", "in", "some", "--limit", 12)
    assert_holds("some", images[np.r_[0:4, 8:16]], labels[np.r_[0:4, 8:16]], 5)
    cli.refuses("build", "cifar", "in", "x", "--coarse", saying=["no coarse labels"], status=2)


@pytest.mark.parametrize("version", ["binary", "python"])
def test_cifar100(cli, version):
    os.mkdir("in")
    names = {"fine": [f"f{i}" for i in range(100)], "coarse": [f"c{i}" for i in range(20)]}
    if version == "binary":
        Path("in/train.bin").write_bytes(
            np.column_stack([COARSE, FINE, DATA]).astype("u1").tobytes()
        )
        for kind, listed in names.items():
            Path(f"in/{kind}_label_names.txt").write_text("\r\n".join(listed), encoding="utf-8-sig")
    else:
        Path("in/train").write_bytes(
            pickle.dumps({"data": DATA, "fine_labels": FINE, "coarse_labels": COARSE})
        )
        Path("in/meta").write_bytes(pickle.dumps({f"{k}_label_names": v for k, v in names.items()}))
    cli("build", "cifar", "in", "fine")
    cli("build", "cifar", archive("in", "in.tar.gz"), "coarse", "--coarse")
    for kind, labels in (("fine", FINE), ("coarse", COARSE)):
        assert_holds(kind, IMAGES, labels, 5)
        assert caffedb.Reader(kind).class_names == names[kind]


def test_a_python2_pickle(cli):
    content = python2_pickle(DATA, [6, 9, 0, 4])
    assert pickle.loads(content, encoding="bytes")[b"data"].tolist() == DATA.tolist()
    Path("data_batch_1").write_bytes(content)
    cli("build", "cifar", "data_batch_1", "db")
    assert_holds("db", IMAGES, [6, 9, 0, 4], 5)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "batch",
    [
        {"data": DATA, "labels": [6, 9, 0, 4]},
        {b"data": np.asfortranarray(DATA), b"labels": np.array([6, 9, 0, 4]), b"note": b""},
        {
            "data": np.frombuffer(DATA.tobytes(), "u1").reshape(4, -1),
            "labels": list(np.array([6, 9, 0, 4])),
        },
    ],
    ids=["plain", "bytes keys and arrays", "read-only and scalars"],
)
def test_pickles_saved_again(cli, batch, protocol):
    Path("test_batch").write_bytes(pickle.dumps(batch, protocol))
    cli("build", "cifar", ".", "db", "--split", "test")
    assert_holds("db", IMAGES, [6, 9, 0, 4], 5)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


BAD_BATCHES = {
    "empty": (b"", "empty"),
    "cut": (bytes(3073 * 2 - 1), "cut short"),
    "html": (b"<html>".ljust(3073), "web page"),
    "label": (b"\x0a" * 3073, "outside its 10 classes"),
    "cut pickle": (python2_pickle(DATA, COARSE)[:5000], "cut short"),
    "code": (pickle.dumps({"data": MakesAFolder()}), "mkdir', which is not allowed"),
    "no labels": (pickle.dumps({"data": DATA}), "no 'labels'"),
    "counts": (pickle.dumps({"data": DATA, "labels": [1]}), "4 images but 1 labels"),
    "floats": (pickle.dumps({"data": DATA / 2, "labels": COARSE}), "not whole numbers"),
    "objects": (
        pickle.dumps({"data": DATA.astype(object) / 2, "labels": COARSE}),
        "not whole numbers",
    ),
    "hwc": (pickle.dumps({"data": DATA.reshape(4, 32, 32, 3), "labels": COARSE}), "not N x 3072"),
}


@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_bad_batches(cli, here, fault):
    content, words = BAD_BATCHES[fault]
    write_cifar10(here / "in")
    Path("in/data_batch_3.bin").write_bytes(content)
    for src in ("in", archive("in", "in.tar.gz")):
        cli.refuses("build", "cifar", src, "db", saying=["data_batch_3.bin", words])


@pytest.mark.parametrize(("mode", "size"), [("w:gz", -4), ("w:gz", 30000), ("w", 30000)])
def test_a_cut_archive(cli, here, mode, size):
    write_cifar10(here / "in")
    Path("cut.tar.gz").write_bytes(Path(archive("in", "whole", mode)).read_bytes()[:size])
    cli.refuses("build", "cifar", "cut.tar.gz", "db", saying=["cut.tar.gz", "cut short"])


def test_both_versions(cli, here):
    images, labels = write_cifar10(here / "in/binary")
    python = pickle.dumps({"data": DATA, "labels": [6, 9, 0, 4]})
    Path("in/binary/data_batch_1").write_bytes(python)
    cli("build", "cifar", "in", "db")
    assert_holds("db", images[:20], labels[:20], 5)
    os.renames("in/binary/data_batch_1", "in/python/data_batch_1")
    cli.refuses("build", "cifar", "in", "x", saying=["several datasets", "binary", "python"])


def test_a_dataset_in_the_folder_itself_comes_before_those_below(cli, here):
    images, labels = write_cifar10(here / "in")
    write_cifar10(here / "in/copy")
    cli("build", "cifar", "in", "db")
    assert_holds("db", images[:20], labels[:20], 5)


def test_a_changed_name_is_another_build(cli, here):
    write_cifar10(here / "in")
    cli("build", "cifar", "in", "db")
    Path("in/batches.meta.txt").write_text("\n".join(["plane", *"bcdefghij"]))
    cli("build", "cifar", "in", "db", "--resume", "--overwrite")
    assert caffedb.Reader("db").class_names[0] == "plane"


def test_no_output_replaces_the_other_split(cli, here):
    write_cifar10(here / "in")
    before = Path("in/test_batch.bin").read_bytes()
    mean = "--mean-out", "in/test_batch.bin", "--overwrite"
    assert cli.run("build", "cifar", "in", "db", *mean).status
    assert Path("in/test_batch.bin").read_bytes() == before


def test_an_archive_of_one_batch_is_a_part(cli, here):
    write_cifar10(here / "in")
    os.renames("in/data_batch_2.bin", "one/data_batch_2.bin")
    cli.refuses("build", "cifar", archive("one", "a.tgz"), "db", saying=["lacks", "--limit 4"])
