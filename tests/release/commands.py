"""Cases that run the command line."""

import io
import json
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image
from release.cases import INPUTS, STORED, AtLeast, Cases, Roughly, contents

from caffedb.cli import main

CASES = Cases()
MAKING = {
    "mnist": [
        "build mnist IN/mnist a --shuffle --seed 5 --limit 20 --mean-out mean.binaryproto",
        "build mnist IN/mnist b --split test --transpose --workers 2 --shards 2",
        "build mnist IN/mnist/t10k-images-idx3-ubyte.gz c "
        "--labels IN/mnist/t10k-labels-idx1-ubyte.gz",
    ],
    "cifar": [
        "build cifar IN/cifar a --backend lmdb --resume",
        "build cifar IN/cifar100 b --split test --coarse",
    ],
    "images": [
        "build images IN/sizes a --height 8 --width 9 --classes IN/classes.txt",
        "build images IN/sizes b --height 8 --width 9 --resize-mode pad --gray --float",
        "build images IN/photos c --channel-order rgb --max-pixels 500 --shuffle",
        "build images IN/photos d --encode jpg",
        "build images IN/photos e --encode jpg --quality 50",
    ],
    "lists": [
        "build images IN/photos a --list IN/floats.txt --labels-out labels",
        "build images IN/photos b --list IN/bad.txt --skip-bad --encode keep",
        "build images IN/photos c --list IN/utf-16.txt --list-encoding utf-16-le",
    ],
    "arrays": [
        "build arrays IN/images.npy a --labels IN/labels.npy --channel-order rgb",
        "build arrays IN/sets.npz b --images-key a --labels-key d --layout hwc",
    ],
    "copy": [
        "copy DB/photos a",
        "copy DB/photos a --shuffle --seed 2 --overwrite",
        "copy DB/plain DB/sharded b --limit 50",
    ],
    "split": [
        "split DB/plain a b",
        "split DB/sharded c d",
        "split DB/photos c d --val-fraction 0.3 --seed 7 --overwrite",
    ],
    "mean": [
        "mean DB/plain a.binaryproto",
        "mean DB/float b.npy",
        "mean DB/encoded b.npy --decode gray --overwrite",
    ],
    "show": [
        "show DB/plain",
        "show IN/no_sidecar -o a.png --limit 3 --channel-order rgb",
        "show DB/mean.npy --output b.png",
    ],
    "export": [
        "export DB/photos a",
        "export DB/encoded b",
        "export DB/float c.npz",
        "export IN/no_sidecar c.npz --channel-order rgb --overwrite",
        "export DB/mean.binaryproto d.npy",
        "export DB/mean.binaryproto e.png",
    ],
    "caffe": [
        "caffe convert_mnist_data IN/mnist/train-images-idx3-ubyte "
        "IN/mnist/train-labels-idx1-ubyte a --backend=lmdb",
        "caffe convert_cifar_data IN/cifar . lmdb",
        "caffe convert_imageset --gray --resize_width=6 --resize_height 5 IN/sizes/ IN/list.txt b",
        "caffe convert_imageset --encoded --encode_type=png IN/photos/ IN/list.txt c",
        "caffe convert_imageset --shuffle --check_size IN/photos/ IN/list.txt d",
        "caffe compute_image_mean DB/plain e.binaryproto",
    ],
}
FAILING = [
    "info absent",
    "verify IN/images.npy",
    "copy DB/plain DB/float",
    "copy DB/plain a --limit 0",
    "build images IN/photos a --list IN/bad.txt",
    "build images IN/photos a --max-pixels 10",
    "caffe convert_imageset --check_size IN/sizes/ IN/list.txt a",
]


def outcome_of(line):
    arguments = shlex.split(line.replace("IN/", f"{INPUTS}/").replace("DB/", f"{STORED}/"))
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main(arguments)
        except SystemExit as exit:
            return exit.code, out.getvalue(), err.getvalue()
    raise AssertionError(f"caffedb {line} gave no exit status")


def output_of(line):
    status, out, err = outcome_of(line)
    assert status == 0, f"caffedb {line}: {err}"
    return out


def held_by(path):
    if path.is_dir():
        is_database = any(path.rglob("data.mdb")) or (path / "CURRENT").exists()
        if is_database:
            return contents(path)
        return AtLeast({entry.name: held_by(entry) for entry in path.iterdir()})
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return AtLeast(arrays)
    if path.suffix == ".png":
        with Image.open(path) as picture:
            return np.array(picture)
    return path.read_bytes()


def files_made_by(lines):
    for line in lines:
        output_of(line)
    return {path.name: held_by(path) for path in Path().iterdir()}


for name, lines in MAKING.items():
    CASES.add(f"command {name}", files_made_by, lines)
CASES.add("command leveldb", files_made_by, ["copy DB/plain a --backend leveldb"], needs="plyvel")


@CASES
def info_json():
    names = ["plain", "float", "encoded", "sizes", "sharded", "labels", "mean.binaryproto"]
    seen = {}
    for path in ["IN/no_sidecar", *(f"DB/{name}" for name in names)]:
        assert output_of(f"info {path}")
        seen[path] = fields = AtLeast(json.loads(output_of(f"info {path} --json")))
        if "channel_means" in fields:
            fields["channel_means"] = Roughly(fields["channel_means"])
    return seen


@CASES
def verify_json():
    output_of("verify DB/sharded")
    fields = json.loads(output_of("verify DB/sizes --json"))
    return AtLeast(fields, warnings=bool(fields["warnings"]))


@CASES
def printed_means():
    lines = "mean DB/sizes", "caffe compute_image_mean DB/plain"
    return {line: re.findall(r"\d+\.\d+", output_of(line)) for line in lines}


@CASES
def exit_statuses():
    return {line: outcome_of(line)[0] for line in [*FAILING, "--version", "-h"]}
