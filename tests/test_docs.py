"""The manual: its examples run as written, print what it shows, and its links lead somewhere."""

import re
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

import caffedb
from caffedb.proto import caffe_pb2

from annotations import IMAGES, write_photos, write_text, write_voc
from support import (
    ROOT,
    assert_same,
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

# What each page says that it starts from, as the names of fixtures. A section that is listed here
# or below runs by itself in an empty folder, and the rest of its page runs without it.
INPUTS = {
    "README.md": ["photos", "settings"],
    "docs/building.md": ["downloads", "cifar", "photos", "arrays", "hdf5"],
    "docs/caffe.md": ["photos"],
    "docs/editing.md": ["patients", "settings"],
    "docs/editing.md#convert-to-or-from-leveldb": ["patients", "leveldb"],
    "docs/formats.md": ["photos"],
    "docs/images.md": ["photos"],
    "docs/installing.md": [],
    "docs/pytorch.md#use-a-pretrained-model": ["photos_lmdb", "timm"],
    "docs/recipes.md#balance-the-classes": ["unbalanced"],
    "docs/recipes.md#keypoints": ["scenes", "torch"],
    "docs/recipes.md#segmentation": ["scans", "torch"],
    "docs/recipes.md#super-resolution": ["scenes", "torch"],
    "docs/recipes.md#train-caffe-on-mnist": ["downloads"],
    "docs/recipes.md#use-a-database-that-you-inherited": ["inherited"],
    "docs/targets.md": ["scans", "voc", "albumentations"],
    "docs/training.md": ["downloads"],
}
# These have tests of their own, which check more or need special inputs.
TESTED_IN = {
    "docs/building.md#build-on-a-ray-cluster": "cluster/isolated_cases.py",
    "docs/editing.md#export": "test_docs.py",
    "docs/images.md#build-from-archives-and-parquet": "sources/test_parquet.py",
    "docs/pytorch.md": "test_docs.py",
    "docs/recipes.md#detection": "test_docs.py",
    "docs/recipes.md#find-bad-labels-and-leaks": "test_docs.py",
    "docs/recipes.md#fine-tune-a-model-on-your-photos": "test_docs.py",
    "docs/recipes.md#get-two-views-of-each-image": "test_docs.py",
}
# The first has no examples, the next two are for contributors, and the last is generated.
NOT_RUN = ["CHANGELOG.md", "docs/architecture.md", "docs/performance.md", "docs/reference.md"]


def anchor(heading):
    """Returns the anchor that GitHub gives a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def parts(page):
    """Returns the text of each section that runs by itself, and the rest under the page's name."""
    texts = {page: ""}
    for section in re.split(r"^(?=## )", (ROOT / page).read_text("utf-8"), flags=re.M):
        name = f"{page}#{anchor(section.splitlines()[0].removeprefix('## '))}"
        if name in INPUTS or name in TESTED_IN:
            texts[name] = section
        else:
            texts[page] += section
    return texts


def run_part(cli, name, given=""):
    """Runs a page or a section after the Python code `given`, and returns the variables."""
    page = name.partition("#")[0]
    excerpt = Path(Path(page).name).absolute()
    excerpt.write_text(f"```python\n{given}\n```\n" * bool(given) + parts(page)[name], "utf-8")
    return run_page(cli, excerpt)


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
def photos_lmdb(photos):
    caffedb.build(caffedb.sources.images("photos"), "photos_lmdb")


@pytest.fixture
def scans():
    require_module("cv2")
    for seed, name in enumerate("abcdefghij"):
        rgb = photo(seed=seed)
        save_image(f"scans/{name}.png", rgb)
        save_image(f"outlines/{name}.png", rgb[..., 0] // 64)
        save_image(f"depth/{name}.png", rgb[..., 0].astype("u2") * 20)
        save_image(f"painted/{name}.png", np.full_like(rgb, (128, 64, 128)))


@pytest.fixture
def scenes():
    require_module("cv2")
    for seed in range(10):
        rgb = photo(48, 64, seed)
        save_image(f"faces/{seed}.png", rgb)
        save_image(f"sharp/{seed}.png", rgb)
        save_image(f"small/{seed}.png", Image.fromarray(rgb).reduce(4))


@pytest.fixture
def voc():
    require_module("cv2")
    photos = {name.replace("png", "jpg"): objects for name, objects in IMAGES.items()}
    write_photos(photos, "VOC/JPEGImages")
    write_voc(photos, "VOC/Annotations")
    write_text("VOC/ImageSets/Main/trainval.txt", "".join(f"{name[:-4]}\n" for name in photos))


@pytest.fixture
def unbalanced():
    with caffedb.Writer("train_lmdb", channel_order="bgr") as out:
        out.write_batch(pixels(1000, 3, 16, 16), np.arange(1000) // 900)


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
        ("test_lmdb", tests, lambda image: image, {"encoded": False}),  # As convert_imageset does.
    ]:
        keys = (f"{n:08}_{name}".encode() for n, (name, _, _) in enumerate(own))
        values = (
            datum_bytes(channels(bgr(photo(48, 64, seed))), label, **fields)
            for _, seed, label in own
        )
        write_lmdb(path, zip(keys, values, strict=True))


@pytest.fixture
def patients(inherited):
    classes = ["healthy", "cyst", "polyp", "large polyp"]
    source = caffedb.sources.database("old_lmdb", stored_order="rgb", classes=classes)
    caffedb.build(source, "scans_lmdb")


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
def leveldb():
    require_module("plyvel")


@pytest.fixture
def torch():
    return require_module("torch")


@pytest.fixture
def timm(monkeypatch, torch):
    """Stands in for timm and torchvision, with a model that sees only the average colour."""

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


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("name", INPUTS)
def test_page(cli, request, name):
    for fixture in INPUTS[name]:
        request.getfixturevalue(fixture)
    run_part(cli, name)


def test_the_pytorch_example_learns(cli, downloads):
    require_module("lightning")
    assert run_part(cli, "docs/pytorch.md")["accuracy"] > 0.8


def test_the_fine_tuning_recipe_learns(cli, timm):
    require_module("cv2")
    for seed in range(9):
        dim = photo(300, 400, seed) // 4
        save_image(f"photos/cats/{seed}.jpg", dim + np.uint8([190, 0, 0]))
        save_image(f"photos/dogs/{seed}.jpg", dim + np.uint8([0, 0, 190]))
    variables = run_part(cli, "docs/recipes.md#fine-tune-a-model-on-your-photos")
    assert variables["classes"] == ["cats", "dogs"]
    assert variables["right"].tolist() == [True] * 4


def test_the_detection_recipe_with_stand_ins_for_torchvision(cli, monkeypatch, torch, voc):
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
    assert len(run_part(cli, "docs/recipes.md#detection")["images"]) == 4


def test_the_two_views_are_different_crops_of_one_image(cli, torch, unbalanced):
    variables = run_part(cli, "docs/recipes.md#get-two-views-of-each-image")
    assert_same(variables["twice"][0::2], variables["twice"][1::2])
    assert_same(variables["labels"].numpy(), variables["db"].labels[variables["twice"][-100:]])
    assert not any(map(torch.equal, variables["first"], variables["second"]))
    assert not torch.equal(variables["view"], variables["other_view"])


def test_the_cleaning_recipe_finds_the_leak_and_the_bad_label(cli, settings, torch):
    require_module("cv2")
    with caffedb.Writer("train_lmdb", class_names=["red", "green"], channel_order="bgr") as out:
        for seed in range(10):
            rgb = photo(96, 128, seed) // 2 + np.uint8([[127, 0, 0], [0, 127, 0]][seed % 2])
            out.write(bgr(rgb), seed % 2 if seed != 7 else 0)
    leak = caffedb.sources.database(caffedb.Reader("train_lmdb")[:1], short_side=64, encode="jpg")
    caffedb.build(leak, "test_lmdb")
    model = "model = lambda images: images.mean((2, 3))[:, :2]"
    variables = run_part(cli, "docs/recipes.md#find-bad-labels-and-leaks", given=model)
    variables["browser"].close()
    keys = variables["db"].keys()
    assert keys == caffedb.Reader("train_lmdb").keys()[1:]
    assert keys[variables["loss"].argmax()] == b"00000007"


def test_other_libraries_read_the_exports(cli, monkeypatch, patients):
    for name in ("HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE"):  # They are read at import.
        monkeypatch.setenv(name, "1")
    require_module("datasets")
    require_module("webdataset")
    variables = run_part(cli, "docs/editing.md#export")
    first, row = caffedb.Reader("scans_lmdb")[0], variables["rows"][0]
    for image, label in [(variables["image"], variables["label"]), (row["image"], row["label"])]:
        assert label == first.label
        assert_same(np.array(image).transpose(2, 0, 1), first.image)


def test_every_example_is_run():
    texts = {name: text for page in {*PAGES} - {*NOT_RUN} for name, text in parts(page).items()}
    assert {name for name, text in texts.items() if "```" in text} == {*INPUTS, *TESTED_IN}
    for name, test in TESTED_IN.items():
        source = (ROOT / "tests" / test).read_text("utf-8")
        if test == "test_docs.py":
            assert f'run_part(cli, "{name}"' in source
        else:  # It runs the page from this heading to the end.
            assert f'"{texts[name].splitlines()[0]}"' in source


def test_the_table_of_pycaffes_names_is_true():
    page = (ROOT / "docs/caffe.md").read_text("utf-8")
    for title, module in [("caffe.io", caffedb.io), ("caffe_pb2", caffe_pb2)]:
        row = re.search(rf"^\| `{title}` \|(.*)\|(.*)\|", page, re.M)
        present, absent = (re.findall(r"`(\w+)`", cell) for cell in row.groups())
        assert sorted(present) == sorted(module.__all__)
        assert not any(hasattr(module, name) for name in absent)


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
    split = [target.partition("#") for target in targets if "://" not in target]
    return [((path.parent / file).resolve() if file else path, name) for file, _, name in split]


def anchors(path):
    return set(map(anchor, re.findall(r"^#+ (.*)", prose(path), re.M)))


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for file, name in links(ROOT / page):
        assert file.exists()
        assert not name or name in anchors(file), f"{file.name} has no #{name}"


def test_the_readme_links_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked] == []
