"""Real Caffe on the nets that tests/tools/test_verify_net_cases.py gives to `verify`."""

import re

import pytest
from net_cases import FAULTS, MISSING_LISTS, TRAINABLE, UNFOLLOWED, WINDOWS, with_masks, write_files

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("case", FAULTS)
def test_caffe_aborts(caffe, case):
    fault = FAULTS[case]
    write_files(fault.net, fault.solver)
    done = caffe.run("caffe", "train", "--solver=solver.prototxt")
    assert done.returncode != 0
    assert re.search(fault.complaint, done.stderr), done.stderr[-1500:]


@pytest.mark.parametrize("case", MISSING_LISTS)
def test_caffe_aborts_without_its_list(caffe, case):
    write_files(MISSING_LISTS[case])
    done = caffe.run("caffe", "train", "--solver=solver.prototxt")
    assert done.returncode != 0
    assert re.search("File is empty|Failed to open (source|window) file", done.stderr)


@pytest.mark.parametrize("case", TRAINABLE)
def test_caffe_trains(caffe, case):
    write_files(*TRAINABLE[case])
    assert "Optimization Done" in caffe("caffe", "train", "--solver=solver.prototxt")


@pytest.mark.parametrize("case", UNFOLLOWED)
def test_caffe_trains_what_is_not_followed(caffe, case):
    write_files(UNFOLLOWED[case])
    assert "Optimization Done" in caffe("caffe", "train", "--solver=solver.prototxt")


@pytest.mark.parametrize(("layers", "size"), WINDOWS)
def test_the_sizes_of_windows_are_caffes(caffe, layers, size):
    write_files(with_masks(layers, size))
    log = caffe("caffe", "train", "--solver=solver.prototxt")
    assert "Top shape: 4 3 {} {} ".format(*size) in log
