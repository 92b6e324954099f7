"""`import caffedb as caffe`, beyond what real pycaffe can confirm."""

from operator import attrgetter

import numpy as np
import pytest

import caffedb as caffe
from caffedb.proto import caffe_pb2

from image_files import saved
from support import assert_same, bgr, datum_bytes, photo, pixels


@pytest.mark.parametrize(
    "name",
    [
        *("Net", "SGDSolver", "set_mode_gpu", "TEST", "layers"),
        *("io.Transformer", "io.oversample", "proto.caffe_pb2.NetParameter"),
    ],
)
def test_the_rest_of_pycaffe_says_that_we_handle_only_data(name):
    with pytest.raises(AttributeError, match="caffedb handles only data"):
        attrgetter(name)(caffe)


def test_a_misspelling_is_not_blamed_on_that():
    with pytest.raises(AttributeError, match=r"has no attribute 'Raeder'$"):
        _ = caffe.Raeder


def test_a_star_import_leaves_the_standard_io_alone():
    assert "io" not in caffe.__all__


def test_a_datum_without_a_label_has_no_such_field():
    image = pixels(3, 4, 5)
    assert caffe.io.array_to_datum(image).SerializeToString() == datum_bytes(image)


def test_what_pycaffe_cannot_read_is_read():
    datum = caffe_pb2.Datum(data=saved("PNG", photo()), encoded=True)
    assert_same(caffe.io.datum_to_array(datum), bgr(photo()))
    blob = caffe_pb2.BlobProto(shape={"dim": [2]}, double_data=[0.1, 2], double_diff=[3, 4])
    assert caffe.io.blobproto_to_array(blob).tolist() == [0.1, 2]
    assert caffe.io.blobproto_to_array(blob, return_diff=True).tolist() == [3, 4]


def test_what_pycaffe_gets_wrong_in_silence_is_said():
    with pytest.warns(caffe.DataWarning, match="looks like HWC"):
        caffe.io.array_to_datum(photo())
    with pytest.raises(caffe.DataError, match="float32"):
        caffe.io.array_to_datum(np.full((1, 1, 1), 2**24 + 1))
    with pytest.raises(caffe.DataError, match="BlobProtoVector"):
        caffe.io.blobprotovector_str_to_arraylist(b"\x0a\x09cut")


def test_a_mean_is_exported_in_both_directions(cli):
    np.save("mean.npy", mean := pixels(1, 3, 4, 5) / 3)
    assert cli("export", "mean.npy", "mean.binaryproto").out.startswith("Wrote the mean")
    with open("mean.binaryproto", "rb") as file:
        blob = caffe_pb2.BlobProto.FromString(file.read())
    assert (blob.num, blob.channels, blob.height, blob.width) == (1, 3, 4, 5)
    assert blob.data == mean.astype("f4").ravel().tolist()
    cli.refuses("export", "mean.npy", "mean.binaryproto", saying=["--overwrite"])
    cli("export", "mean.binaryproto", "again.npy")
    assert_same(np.load("again.npy"), mean[0].astype("f4"))
