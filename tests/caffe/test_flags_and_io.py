"""gflags' own flags, and caffe.io, against real Caffe."""

from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_same, lmdb_items, write_listed

FLAG_FILE = """# Sizes
--resize_height=8
other_tool convert_*
--resize_width=9
other_tool
--resize_width=5
"""


@pytest.mark.parametrize(
    "flags",
    [
        "--flagfile=flags",
        "--resize_height=3 --flagfile flags --resize_width=0x10",
        "--colour --nofast --undefok=colour,fast",
        "--vmodule=io=2 --logbuflevel -1 --nolog_prefix --max_log_size=5",
        "--fromenv=resize_width,resize_height --tryfromenv=shuffle",
    ],
)
def test_the_same_flags_give_the_same_records(caffe, cli, monkeypatch, flags):
    write_listed()
    Path("flags").write_text(FLAG_FILE)
    monkeypatch.setenv("FLAGS_resize_width", "7")
    monkeypatch.setenv("FLAGS_resize_height", "6")
    caffe("convert_imageset", *flags.split(), "root/", "list.txt", "theirs")
    cli("caffe", "convert_imageset", *flags.split(), "root/", "list.txt", "ours")
    assert lmdb_items("ours") == lmdb_items("theirs")


@pytest.mark.parametrize("kind", ["bmp", "tiff", "ppm"])
def test_a_lossless_encode_type_gives_caffe_the_same_pixels(caffe, cli, kind):
    write_listed()
    words = ["convert_imageset", "--encoded", f"--encode_type={kind}", "root/", "list.txt"]
    caffe(*words, "theirs")
    assert "storing PNG" in cli("caffe", *words, "ours").err
    assert_same(caffe.data_layer("ours", 6)[0], caffe.data_layer("theirs", 6)[0])


def test_version(caffe, cli):
    caffe("convert_imageset", "--version")
    assert cli("caffe", "convert_imageset", "--version").out.startswith("convert_imageset")


READ_BLOB = """import caffe, numpy
blob = caffe.proto.caffe_pb2.BlobProto.FromString(open("blob", "rb").read())
numpy.save("read.npy", caffe.io.blobproto_to_array(blob))"""


def test_caffe_io_reads_a_blob_of_float64(caffe):
    values = np.arange(6).reshape(2, 3) / 7
    blob = caffedb.array_to_blob(values)
    Path("blob").write_bytes(blob.SerializeToString())
    caffe("python", "-c", READ_BLOB)
    assert_same(np.load("read.npy").astype(np.float32), values.astype(np.float32))
    assert_same(caffedb.blob_to_array(blob), values)
