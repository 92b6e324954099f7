"""What `verify` says of a net, against what real Caffe does with it."""

import re
from pathlib import Path

import pytest

import caffedb

from nets import ERRORS, GOOD, data, solver, write_databases
from support import assert_same


@pytest.fixture(autouse=True)
def databases(here):
    write_databases()


def train(caffe, net):
    """Caffe's exit status, and its log."""
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(solver())
    done = caffe.run("caffe", "train", "--solver=solver.prototxt")
    return done.returncode, done.stderr


@pytest.mark.parametrize("case", ERRORS)
def test_each_error_aborts_caffe_or_passes_in_silence(caffe, case):
    net, _, complaint = ERRORS[case]
    status, log = train(caffe, net)
    if complaint:
        assert status != 0
        assert re.search(complaint, log), log[-1500:]
    else:
        assert "Starting Optimization" in log
        # A label out of range makes it write outside its memory, which may or may not end it.
        assert status == 0 or "label" in case, log[-1500:]
        assert not re.search(r"^[EFW]\d{4}", log, re.MULTILINE)


@pytest.mark.parametrize("case", GOOD)
def test_caffe_trains_what_verify_passes(caffe, case):
    status, log = train(caffe, GOOD[case])
    assert status == 0, log[-1500:]


def test_an_old_net_inside_a_solver_aborts_caffe(caffe):
    inside = f"net_param {{ {GOOD['old']} }}"
    Path("solver.prototxt").write_text(solver().replace('net: "net.prototxt"', inside))
    assert "Check failed" in caffe.run("caffe", "train", "--solver=solver.prototxt").stderr
    [error] = caffedb.verify("solver.prototxt").errors
    assert "move the net to a file of its own" in error


def old_form(settings):
    return (
        'layers { name: "in" type: DATA top: "data" top: "label" '
        f'data_param {{ source: "db" backend: LMDB batch_size: 4 {settings} }} }}'
    )


@pytest.mark.parametrize(
    ("net", "phase"),
    [
        (data(transform='mean_file: "db.mean" scale: 0.017'), "train"),
        (data(transform="mean_value: [104, 117.3, 123] crop_size: 5 scale: 0.1"), "test"),
        (old_form('mean_file: "db.mean" scale: 0.3 crop_size: 3'), "test"),
        (data(transform="crop_size: 5", extra="phase: TEST"), "train"),
    ],
)
def test_from_prototxt_gives_the_data_layers_bits(caffe, net, phase):
    Path("layer.prototxt").write_text(net)
    transform = caffedb.Transform.from_prototxt("layer.prototxt", phase)
    ours = next(iter(caffedb.Reader("db").batches(4, transform=transform)))
    assert_same(ours.images, caffe.forward(phase.upper())[0])


def test_a_new_net_passes_over_settings_in_data_param(caffe):
    Path("layer.prototxt").write_text(data(more="scale: 0.5"))
    with pytest.warns(caffedb.DataWarning, match="scale in data_param"):
        transform = caffedb.Transform.from_prototxt("layer.prototxt")
    assert_same(transform(caffedb.Reader("db")[:4].read().images), caffe.forward("TRAIN")[0])
