"""The manual's examples, run as written."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, photo, pixels, require_module, run_page, save_image, write_cifar10


@pytest.fixture(autouse=True)
def inputs(here, fashion):
    Path("downloads").symlink_to(fashion)
    write_cifar10(here / "cifar-10-batches-bin")
    with tarfile.open("cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add("cifar-10-batches-bin")
    save_image("photos/cats/tom.jpg", photo())
    save_image("photos/dogs/old rex.png", photo())
    listing = re.search(r"```text\n(.*?)```", (ROOT / "docs/building.md").read_text(), re.DOTALL)
    Path("train.txt").write_text(listing[1])
    Path("classes.txt").write_text("cats\ndogs\n")
    x, y = pixels(9, 28, 28), np.arange(9)
    np.savez("mnist.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        ("docs/building.md", "plyvel"),
        ("docs/caffe.md", "cv2"),
        ("docs/images.md", "cv2"),
        ("docs/safety.md", "cv2"),
        ("README.md", "cv2"),
    ],
)
def test_page(cli, page, needs):
    require_module(needs)
    run_page(cli, page)


def test_the_pytorch_example_learns(cli):
    require_module("torch")
    assert run_page(cli, "docs/training.md")["accuracy"] > 0.8
