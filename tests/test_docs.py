"""The manual's examples, run as written."""

import re
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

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
    Path("table.csv").write_text(
        re.search(r"```csv\n(.*?)```", (ROOT / "docs/lists.md").read_text(), re.S)[1]
    )
    net = re.search(r"```prototxt\n(.*?)```", (ROOT / "docs/nets.md").read_text(), re.S)
    Path("train_val.prototxt").write_text(net[1])
    Path("fixes.txt").write_text("cats/tom.jpg dogs\n")
    for name in "abcdefghij":
        save_image(f"scans/{name}.png", photo())
        save_image(f"outlines/{name}.png", photo()[..., 0] // 64)
    x, y = pixels(9, 28, 28), np.arange(9)
    np.savez("mnist.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])


@pytest.mark.parametrize(
    ("page", "needs"),
    [
        ("docs/building.md", "plyvel"),
        ("docs/caffe.md", "cv2"),
        ("docs/editing.md", "cv2"),
        ("docs/images.md", "cv2"),
        ("docs/lists.md", "cv2"),
        ("docs/nets.md", "cv2"),
        ("docs/pairs.md", "torch"),
        ("docs/safety.md", "cv2"),
        ("README.md", "cv2"),
    ],
)
def test_page(cli, page, needs):
    require_module(needs)
    run_page(cli, page)


def test_the_pytorch_example_learns(cli):
    require_module("lightning")
    assert run_page(cli, "docs/training.md")["accuracy"] > 0.8


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_photos_example_learns_with_a_small_model_in_place_of_timms(cli, monkeypatch):
    torch = require_module("torch")

    def create_model(name, pretrained, num_classes):
        head = torch.nn.Linear(3, num_classes)
        for values in head.parameters():
            torch.nn.init.zeros_(values)
        return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), head)

    def create_transform(size, **options):
        return lambda image: np.array(image.resize((size, size)))

    data = SimpleNamespace(create_transform=create_transform)
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=create_model, data=data))
    for seed in range(9):
        dim = photo(300, 400, seed) // 4
        save_image(f"photos/cats/{seed}.jpg", dim + np.uint8([190, 0, 0]))
        save_image(f"photos/dogs/{seed}.jpg", dim + np.uint8([0, 0, 190]))
    Path("photos/cats/tom.jpg").unlink()
    Path("photos/dogs/old rex.png").unlink()
    variables = run_page(cli, "docs/photos.md")
    assert variables["classes"] == ["cats", "dogs"]
    assert variables["right"].tolist() == [True] * 4
