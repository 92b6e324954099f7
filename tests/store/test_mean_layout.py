"""A mean file is CHW, so an array that is plainly HWC is not saved as one."""

from pathlib import Path

import pytest

import caffedb
from caffedb.proto.blob_pb2 import BlobProto

from support import pixels


def test_an_hwc_mean_is_refused():
    with pytest.raises(caffedb.DataError, match=r"17x10x3 looks like HWC.*mean\[None\]"):
        caffedb.save_mean("mean", pixels(17, 10, 3))
    assert not Path("mean").exists()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 17, 10, 3), (64, 4, 4), (6, 128, 1)])
def test_a_mean_of_many_channels_is_saved_and_loaded_without_a_warning(shape):
    caffedb.save_mean("mean", mean := pixels(*shape))
    blob = BlobProto.FromString(Path("mean").read_bytes())
    assert (blob.channels, blob.height, blob.width) == shape[-3:]
    assert caffedb.load_mean("mean").ravel().tolist() == mean.ravel().tolist()


def test_a_computed_mean_is_known_to_be_chw(cli):
    with caffedb.Writer("db", layout="chw") as out:
        out.write(image := pixels(17, 10, 3))
    cli("mean", "db", "first.binaryproto")
    cli("copy", "db", "new", "--mean-out", "second.binaryproto")
    cli("export", "second.binaryproto", "third.npy")
    for name in ("first.binaryproto", "third.npy"):
        assert caffedb.load_mean(name).tolist() == image.tolist()
