"""Only damage is called damage. Any other file is named for what it is."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.blob_pb2 import BlobProto

from support import datum_bytes, idx_bytes, numbered, photo, pixels, save_image, write_lmdb

BLOB = BlobProto(num=1, channels=1, height=2, width=3, data=range(6)).SerializeToString()
SHAPE_ONLY = BlobProto(num=1, channels=1, height=2, width=3).SerializeToString()


def saved(save):
    stream = io.BytesIO()
    save(stream, pixels(3, 4, 4))
    return stream.getvalue()


def zip_of_text(stream, _):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("a.txt", "a")


FILES = {
    ".prototxt": lambda: b'name: "net"\nlayer {\n  type: "Data"\n}\n',
    ".caffemodel": lambda: b"\x0a\x03net\xa2\x06\x06\x0a\x04conv",
    ".solverstate": lambda: b"\x08\x64\x12\x05a.net\x1a%c%s" % (len(BLOB), BLOB),
    "CSV": lambda: b"path,label\na.png,1\n",
    "JSON": lambda: b'{"mean": [1, 2, 3]}',
    "a text file": lambda: b"104 117 123\n",
    "pickle": lambda: pickle.dumps([1.0, 2.0]),
    ".npz": lambda: saved(np.savez),
    "zip archive": lambda: saved(zip_of_text),
    "7-Zip": lambda: b"7z\xbc\xaf\x27\x1c" + bytes(99),
    "bzip2": lambda: bz2.compress(BLOB),
    "xz": lambda: lzma.compress(BLOB),
    "HDF5": lambda: b"\x89HDF\r\n\x1a\n" + bytes(99),
    "image": lambda: save_image("x.png", photo()).read_bytes(),
    "Datum": lambda: datum_bytes(pixels(1, 5, 5), 1),
    "IDX": lambda: idx_bytes(pixels(3, 4, 4)),
    "CIFAR": lambda: b"\x03" + pixels(3072).tobytes(),
    "web page": lambda: b"<!DOCTYPE html>",
}
READERS = {
    "database": caffedb.Reader,
    "mean": caffedb.load_mean,
    "IDX": caffedb.sources.mnist,
    "CIFAR": caffedb.sources.cifar,
    "npy": caffedb.sources.arrays,
}
WELCOME = [("pickle", "CIFAR"), (".npz", "npy"), ("HDF5", "npy")]
TEXTS = [(kind, wanted) for kind in ("CSV", "a text file") for wanted in ("IDX", "npy")]
ARCHIVES = [("zip archive", "IDX"), ("zip archive", "CIFAR")]
PAIRS = [(kind, wanted) for kind in FILES for wanted in READERS if kind != wanted]


@pytest.mark.parametrize(("kind", "wanted"), ARCHIVES)
def test_an_archive_of_other_files_is_told_what_is_read(kind, wanted):
    Path("given").write_bytes(FILES[kind]())
    with pytest.raises(caffedb.DataError, match=r"given has no train .* such as .* holds 'a.txt'"):
        READERS[wanted]("given")


@pytest.mark.parametrize(
    ("kind", "wanted"), [p for p in PAIRS if p not in WELCOME + TEXTS + ARCHIVES]
)
def test_each_reader_names_each_kind(kind, wanted):
    Path("given").write_bytes(FILES[kind]())
    with pytest.raises(caffedb.DataError, match=f"given: this is [^;]*{kind}.*, not ") as caught:
        READERS[wanted]("given")
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(("kind", "wanted"), TEXTS)
def test_other_text_is_told_what_is_read(kind, wanted):
    Path("given").write_bytes(FILES[kind]())
    with pytest.raises(caffedb.DataError, match=rf"given: .*{wanted}.*`(caffedb )?build arrays`"):
        READERS[wanted]("given")


NEAR_MEANS = {
    "stray newline": lambda: BLOB + b"\n",
    "field 10": lambda: SHAPE_ONLY + b"\x52\x18" + struct.pack("<6f", *range(6)),
    "gzip": lambda: gzip.compress(BLOB),
}


@pytest.mark.parametrize("kind", [*FILES, *NEAR_MEANS])
def test_info_and_verify_name_it(cli, kind):
    Path("mean.npy").write_bytes((FILES | NEAR_MEANS)[kind]())
    cli.refuses("info", "mean.npy", saying=[kind])
    outcome = cli.run("verify", "mean.npy")
    assert outcome.status == 1
    assert kind in outcome.err
    assert "damaged" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    "shape", [{"channels": 1, "height": 2, "width": 3}, {"shape": {"dim": [6]}}]
)
def test_a_mean_is_named(shape):
    Path("given").write_bytes(BlobProto(data=range(6), **shape).SerializeToString())
    with pytest.raises(caffedb.DataError, match="this is a BlobProto"):
        caffedb.sources.cifar("given")


def test_a_zip_archive_may_be_for_build_images(cli):
    Path("given").write_bytes(FILES["zip archive"]())
    assert "give it to `caffedb build images`" in cli.run("info", "given").err


def test_a_gzip_file_is_named():
    Path("given").write_bytes(gzip.compress(FILES["IDX"]()))
    with pytest.raises(caffedb.DataError, match="a gzip file"):
        caffedb.sources.cifar("given")


@pytest.mark.parametrize("name", ["mean.binaryproto", "mean.npy"])
def test_verify_checks_a_mean(cli, name):
    caffedb.save_mean(name, pixels(3, 8, 8))
    assert cli("verify", name).out == f"{name} is valid: a mean image\n"
    Path(name).write_bytes(Path(name).read_bytes()[:-9])
    outcome = cli.run("verify", name)
    assert (outcome.status, outcome.out) == (1, f"{name} is damaged: 1 fault\n")


def test_a_database_of_other_values_is_not_damaged(cli):
    write_lmdb("db", numbered([pickle.dumps(1)] * 20))
    outcome = cli.run("verify", "db")
    assert (outcome.status, outcome.err.count("pickle")) == (1, 1)
    assert "damaged" not in outcome.out + outcome.err
