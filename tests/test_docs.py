"""The manual: its examples run as written, print what it shows, and its links lead somewhere."""

import re
import shutil
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

from annotations import IMAGES, write_photos, write_text, write_voc
from support import (
    ROOT,
    bgr,
    datum_bytes,
    photo,
    pixels,
    require_module,
    run_page,
    save_image,
    write_cifar10,
    write_lmdb,
)

PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md")),
]

# What each page says that it starts from. These are the names of fixtures.
INPUTS = {
    "README.md": ["downloads", "photos", "zipped_photos", "parquet", "scans", "settings"],
    "docs/browsing.md": ["photos", "settings"],
    "docs/building.md": ["downloads", "cifar", "photos", "arrays", "hdf5"],
    "docs/caffe.md": ["photos"],
    "docs/editing.md": ["photos", "leveldb"],
    "docs/formats.md": ["photos", "weights"],
    "docs/images.md": ["photos"],
    "docs/lists.md": ["photos"],
    "docs/nets.md": ["photos"],
    "docs/pairs.md": ["scans", "painted", "torch", "albumentations"],
    "docs/reworking.md": ["inherited"],
    "docs/safety.md": ["downloads"],
    "docs/targets.md": ["scenes", "torch"],
    "docs/training.md": ["downloads"],
}
# These have tests of their own, which check more or need special inputs.
TESTED_IN = {
    "docs/archives.md": "sources/test_parquet.py",
    "docs/detection.md": "test_docs.py",
    "docs/exporting.md": "tools/test_export_peers.py",
    "docs/photos.md": "test_docs.py",
    "docs/pytorch.md": "test_docs.py",
    "docs/scaling.md": "cluster/isolated_cases.py",
}
# The first has no examples, the next two are for contributors, and the last is generated.
NOT_RUN = ["CHANGELOG.md", "docs/architecture.md", "docs/performance.md", "docs/reference.md"]


@pytest.fixture
def downloads(fashion):
    Path("downloads").symlink_to(fashion)


@pytest.fixture
def cifar(here):
    write_cifar10(here / "cifar-10-batches-bin")
    with tarfile.open("cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add("cifar-10-batches-bin")


@pytest.fixture
def photos():
    require_module("cv2")
    save_image("photos/cats/tom.jpg", photo(300, 400, seed=1))
    save_image("photos/dogs/old rex.png", photo(300, 400, seed=2))


@pytest.fixture
def zipped_photos(photos):
    shutil.make_archive("photos", "zip", base_dir="photos")


@pytest.fixture
def parquet(photos):
    arrow = require_module("pyarrow")
    files = [{"bytes": path.read_bytes(), "path": path.name} for path in Path("photos").glob("*/*")]
    table = arrow.table({"image": files, "label": [0, 1]})
    require_module("pyarrow.parquet").write_table(table, "pets.parquet")


@pytest.fixture
def painted(scans):
    for scan in Path("scans").iterdir():
        with Image.open(scan) as image:
            Path("painted").mkdir(exist_ok=True)
            Image.new("RGB", image.size, (128, 64, 128)).save(f"painted/{scan.name}")


@pytest.fixture
def scans():
    require_module("cv2")
    for seed, name in enumerate("abcdefghij"):
        save_image(f"scans/{name}.png", photo(seed=seed))
        save_image(f"outlines/{name}.png", photo(seed=seed)[..., 0] // 64)


@pytest.fixture
def scenes():
    require_module("cv2")
    for seed in range(10):
        rgb = photo(48, 64, seed)
        save_image(f"photos/{seed}.png", rgb)
        save_image(f"depth/{seed}.png", rgb[..., 0].astype("u2") * 20)
        save_image(f"small/{seed}.png", Image.fromarray(rgb).reduce(4))


@pytest.fixture
def albumentations():
    require_module("albumentations")


@pytest.fixture
def inherited():
    require_module("cv2")
    scans = [(f"patient{n // 3:02}_{n % 3}.png", n, n // 3 % 4) for n in range(60)]
    scans.append(("patient19_3.png", 0, 3))
    tests = [(f"{n}.png", 100 + n if n else 12, 0) for n in range(10)]
    for path, own, channels, fields in [
        ("old_lmdb", scans, lambda image: image[::-1], {}),
        ("masks_lmdb", scans, lambda image: image[:1] // 128, {}),
        ("test_lmdb", tests, lambda image: image, {"encoded": False}),  # As convert_imageset does.
    ]:
        keys = (f"{n:08}_{name}".encode() for n, (name, _, _) in enumerate(own))
        values = (
            datum_bytes(channels(bgr(photo(48, 64, seed))), label, **fields)
            for _, seed, label in own
        )
        write_lmdb(path, zip(keys, values, strict=True))


@pytest.fixture
def arrays():
    x, y = pixels(9, 28, 28), np.arange(9)
    np.savez("mnist.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])
    np.savez("features.npz", x=pixels(9, 128) / 255, y=y)


@pytest.fixture
def hdf5():
    with require_module("h5py").File("train.h5", "w") as file:
        file.update(data=pixels(9, 1, 28, 28) / np.float32(255), label=np.arange(9, dtype="f4"))


@pytest.fixture
def weights():
    layer = b"\x0a\x04data\x12\x04Data"  # Its name and its type.
    Path("net.caffemodel").write_bytes(b"\x0a\x05LeNet\xa2\x06" + bytes([len(layer)]) + layer)


@pytest.fixture
def leveldb():
    require_module("plyvel")


@pytest.fixture
def torch():
    return require_module("torch")


@pytest.mark.parametrize("page", INPUTS)
def test_page(cli, request, page):
    for name in INPUTS[page]:
        request.getfixturevalue(name)
    run_page(cli, page)


def test_the_pytorch_example_learns(cli, downloads):
    require_module("lightning")
    assert run_page(cli, "docs/pytorch.md")["accuracy"] > 0.8


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_photos_example_learns_with_a_small_model_in_place_of_timms(cli, monkeypatch, torch):
    def create_model(name, pretrained, num_classes):
        head = torch.nn.Linear(3, num_classes)
        for values in head.parameters():
            torch.nn.init.zeros_(values)
        return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), head)

    def create_transform(size, **options):
        return lambda image: np.array(image.resize((size, size)))

    config = {"input_size": (3, 224, 224), "crop_pct": 0.95, "mean": [0.5] * 3, "std": [0.5] * 3}
    config["interpolation"] = "bicubic"
    data = SimpleNamespace(
        create_transform=create_transform,
        resolve_model_data_config=lambda model: config,
        rand_augment_transform=lambda *_: ImageOps.invert,
    )
    steps = SimpleNamespace(ColorJitter=lambda *_: ImageOps.solarize)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(transforms=steps))
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=create_model, data=data))
    for seed in range(9):
        dim = photo(300, 400, seed) // 4
        save_image(f"photos/cats/{seed}.jpg", dim + np.uint8([190, 0, 0]))
        save_image(f"photos/dogs/{seed}.jpg", dim + np.uint8([0, 0, 190]))
    variables = run_page(cli, "docs/photos.md")
    assert variables["classes"] == ["cats", "dogs"]
    assert variables["right"].tolist() == [True] * 4


def test_the_detection_example_with_stand_ins_for_torchvision(cli, monkeypatch, torch):
    class Detector(torch.nn.Linear):
        def forward(self, images, targets):
            assert (images.shape, len(targets)) == ((4, 3, 320, 320), 4)
            return {"loss": self.weight.sum()}

    def any_step(*_, **__):
        return lambda *item: item

    names = ("Compose", "RandomIoUCrop", "SanitizeBoundingBoxes", "ToDtype")
    detection = SimpleNamespace(ssdlite320_mobilenet_v3_large=lambda **_: Detector(1, 1))
    torchvision = SimpleNamespace(
        models=SimpleNamespace(detection=detection),
        transforms=SimpleNamespace(v2=SimpleNamespace(**dict.fromkeys(names, any_step))),
    )
    monkeypatch.setitem(sys.modules, "torchvision", torchvision)
    monkeypatch.setitem(sys.modules, "torchvision.transforms", torchvision.transforms)
    photos = {name.replace("png", "jpg"): own for name, own in IMAGES.items()}
    write_photos(photos, "VOC/JPEGImages")
    write_voc(photos, "VOC/Annotations")
    write_text("VOC/ImageSets/Main/trainval.txt", "".join(f"{name[:-4]}\n" for name in photos))
    assert len(run_page(cli, "docs/detection.md")["images"]) == 4


def test_every_page_is_run():
    assert not set(PAGES) - {*INPUTS, *TESTED_IN, *NOT_RUN}
    for page, test in TESTED_IN.items():
        assert f'run_page(cli, "{page}")' in (ROOT / "tests" / test).read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nprint(1)\n```\n", r"shows\s+no output"),
        ("```sh\ncaffedb --version\n```\n", r"shows\s+no output"),
        ("```python\nprint(1)\n```\n```output\n2\n```\n", r"shows\s+2"),
        ("```python\npass\n```\n```output\n1\n```\n", r"shows\s+1"),
        ("```python\npass\n```\n```py\nprint(1)\n```\n", "nothing checks"),
        ("```python\npass\n```\n```console\n$ caffedb info db\nError: no\n```\n", r"shows\s+Error"),
        ("No example.\n", "runs nothing"),
    ],
)
def test_a_wrong_page_fails(cli, here, text, complaint):
    Path("page.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        run_page(cli, here / "page.md")


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.S | re.M)


def links(path):
    """The file and the anchor of each link within the project."""
    targets = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(path)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((path.parent / file).resolve() if file else path, name) for file, _, name in parts]


def anchors(path):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for file, anchor in links(ROOT / page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name} has no #{anchor}"


def test_the_readme_links_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked] == []
