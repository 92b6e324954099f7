"""A mean file is CHW, so an array that is plainly HWC is not saved as one."""

from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.blob_pb2 import BlobProto

from support import pixels


@pytest.mark.parametrize("shape", [(17, 10, 3), (1, 17, 10, 3)])
def test_an_hwc_mean_is_refused_until_the_advice_is_followed(shape):
    mean = pixels(*shape)
    with pytest.raises(caffedb.DataError, match=r"17x10x3 looks like HWC.*moveaxis"):
        caffedb.save_mean("mean", mean)
    assert not Path("mean").exists()
    caffedb.save_mean("mean", np.moveaxis(mean, -1, -3))
    assert caffedb.load_mean("mean")[2].tolist() == mean[..., 2].reshape(17, 10).tolist()


@pytest.mark.parametrize(
    "words",
    ["info mean.npy", "show mean.npy", "export mean.npy m.png", "export mean.npy m.binaryproto"],
)
def test_an_hwc_file_is_not_described_drawn_or_converted(cli, words):
    np.save("mean.npy", pixels(32, 32, 3))
    cli.refuses(*words.split(), saying=["mean.npy: a mean of 32x32x3 looks like HWC"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 3, 17, 10), (64, 4, 4), (6, 128, 1)])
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


@pytest.mark.parametrize(
    ("order", "said"), [("rgb", "The channels are in RGB order.\n"), (None, "")]
)
def test_the_command_says_the_order_of_the_channels_if_it_is_known(cli, order, said):
    with caffedb.Writer("db", channel_order=order) as out:
        out.write(pixels(3, 8, 8))
    assert cli("mean", "db").err == said


def test_statistics_are_not_saved_as_an_image_of_two_rows():
    with caffedb.Writer("db") as out:
        out.write(np.uint8([10, 20, 30]).repeat(64).reshape(3, 8, 8))
    with pytest.raises(TypeError, match=r"save its \.mean"):
        caffedb.save_mean("mean", stats := caffedb.channel_stats("db"))
    caffedb.save_mean("mean", stats.mean)
    assert caffedb.load_mean("mean").tolist() == [[[10]], [[20]], [[30]]]


def test_info_names_both_kinds_of_file_that_it_takes(cli):
    Path("other").write_bytes(bytes(range(255, 0, -1)))
    cli.refuses("info", "other", saying=["not a database or a mean file"])
