import re
from pathlib import Path

import numpy as np

from support import save_image

NET = """
layer { name: "images" type: "Data" top: "data" transform_param { scale: 0.004 }
        data_param { source: "images" backend: LMDB batch_size: 20 } }
layer { name: "points" type: "Data" top: "label"
        data_param { source: "points" backend: LMDB batch_size: 20 } }
layer { name: "guess" type: "InnerProduct" bottom: "data" top: "guess"
        inner_product_param { num_output: 4 } }
layer { name: "loss" type: "EuclideanLoss" bottom: "guess" bottom: "label" top: "loss" }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" max_iter: 600
display: 100 solver_mode: CPU snapshot_after_train: false"""


def test_caffe_learns_to_find_points(cli, caffe):
    """The files have many sizes, so only points that were resized with them can be learnt."""
    rng, lines = np.random.default_rng(0), ["image,blue_x,blue_y,red_x,red_y"]
    for number in range(400):
        scale, points = 1 + number % 3, rng.integers(3, 9, (2, 2))
        rows, columns = (np.mgrid[: 12 * scale, : 12 * scale] + 0.5) / scale - 0.5
        blue, red = (np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 4) for x, y in points)
        save_image(f"root/{number}.png", np.uint8(250 * np.dstack([red, 0 * red, blue])))
        lines.append(",".join(map(str, [f"{number}.png", *(points.ravel() + 0.5) * scale - 0.5])))
    Path("points.csv").write_text("\n".join(lines))
    options = "--list points.csv --target-kind keypoints --height 12 --width 12 --shuffle"
    cli("build", "images", "root", "images", "--labels-out", "points", *options.split())
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(SOLVER)
    cli("verify", "solver.prototxt")
    log = caffe("caffe", "train", "--solver=solver.prototxt")
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    # The best constant guess has half the variance of four such numbers, which is 5.8.
    assert losses[0] > 50
    assert losses[-1] < 0.05
