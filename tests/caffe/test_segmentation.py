import re
from pathlib import Path

import numpy as np

from support import save_image

NET = """
layer { name: "images" type: "Data" top: "data" transform_param { scale: 0.01 mean_value: 100 }
        data_param { source: "images" backend: LMDB batch_size: 4 } }
layer { name: "masks" type: "Data" top: "label"
        data_param { source: "labels" backend: LMDB batch_size: 4 } }
layer { name: "score" type: "Convolution" bottom: "data" top: "score"
        convolution_param { num_output: 3 kernel_size: 1 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss"
        loss_param { ignore_label: 255 } }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.2 lr_policy: "fixed" max_iter: 60 display: 10
solver_mode: CPU snapshot_after_train: false"""


def test_caffe_learns_to_segment_from_a_pair(cli, caffe):
    """Each pixel's brightest channel is its class, so only aligned masks can be learnt."""
    rng = np.random.default_rng(0)
    for number in range(12):
        mask = np.kron(rng.integers(0, 3, (3, 4 + number % 2)), np.ones((8, 8))).astype("u1")
        save_image(f"root/{number}.png", np.eye(3, dtype="u1")[mask] * 200)
        save_image(f"masks/{number}.png", mask)
    geometry = ("--height", 32, "--width", 32, "--resize-mode", "pad")
    outputs = ("images", "--labels-out", "labels")
    cli("build", "images", "root", *outputs, "--masks", "masks", "--shuffle", *geometry)
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(SOLVER)
    log = caffe("caffe", "train", "--solver=solver.prototxt")
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert abs(losses[0] - np.log(3)) < 0.01
    assert losses[-1] < 0.2
