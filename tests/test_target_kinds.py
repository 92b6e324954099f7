"""A database says what it holds, and every tool goes by that."""

import json
import pickle
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb._options.building import LABEL_KINDS
from caffedb._schema import KINDS

from pairs import as_an_earlier_release, write_folder, write_masks
from support import assert_same, pixels, require_module, write_images

IMAGES = pixels(6, 3, 8, 8)
NAMES = ["Sky", "Car", "Road"]
TARGETS = {
    "vector": np.arange(18.0).reshape(6, 3),
    "mask": pixels(6, 8, 8) % 3,
    "image": pixels(6, 8, 8).astype("f4"),
}


def build(labels, images=IMAGES, **options):
    source = caffedb.sources.arrays(images, labels, channel_order="bgr", **options)
    caffedb.build(source, "x", labels_out="y", overwrite=True)
    return caffedb.Reader("x", targets="y")


def described(*paths, **options):
    db = caffedb.Reader(*paths, **options)
    return db.target_kind, db.target_names


def lines_of(outcome):
    return [" ".join(line.split()) for line in outcome.out.splitlines()]


@pytest.mark.parametrize("kind", TARGETS)
def test_the_kind_and_the_names_survive_everything(cli, kind):
    pair, expected = (
        build(TARGETS[kind], class_names=NAMES),
        (kind, None if kind == "image" else NAMES),
    )
    cli("copy", "y", "sharded", "--shards", 2, "--shuffle")
    cli("copy", "y", "sharded", "merged")
    cli("copy", "y", "merged", "--append")
    cli("split", "merged", "a", "b", "--val-fraction", 0.5)
    caffedb.build(caffedb.sources.database(pair[1:4]), "x2", labels_out="y2")
    for path in ("y", "sharded", "sharded/part-00001", "merged", "a", "b", "y2", ["a", "y"]):
        assert described(path) == expected, path
    view = pickle.loads(pickle.dumps(pair[[3, 1]]))
    assert (view.target_kind, view.target_names) == expected
    assert described("x") == ("class", None)


@pytest.mark.parametrize("kind", TARGETS)
def test_a_database_that_does_not_say_gets_its_kind_from_its_shape_as_targets(kind):
    build(TARGETS[kind])
    as_an_earlier_release("x", "y")
    assert described("y") == ("class", None)
    assert described("x", targets="y") == (kind, None)


@pytest.mark.filterwarnings("ignore:Caffe aborts on records encoded as 16-bit")
def test_encoded_targets_are_what_they_decode_to():
    write_images("x", IMAGES[:1], [0])
    gray = TARGETS["mask"][0]
    for name, array in (
        ("gray", gray),
        ("deep", gray.astype("u2")),
        ("rgb", np.dstack([gray] * 3)),
    ):
        Image.fromarray(array).save("mask.png")
        with caffedb.Writer(name) as out:
            out.write_encoded(Path("mask.png").read_bytes())
    kinds = [described("x", targets=name)[0] for name in ("gray", "deep", "rgb")]
    assert kinds == ["mask", "image", "image"]
    found = caffedb.info("x", targets=caffedb.Reader("rgb", decode="gray"))
    assert (found.target_kind, found.target_counts) == ("mask", Counter(gray.ravel().tolist()))


def test_a_dataset_names_its_targets_and_keeps_to_one_kind():
    items = list(zip(IMAGES, TARGETS["mask"], strict=True))
    caffedb.build(caffedb.sources.dataset(items, class_names=NAMES), "x", labels_out="y")
    assert described("y") == ("mask", NAMES)
    source = caffedb.sources.dataset([*items, (IMAGES[0], [1.0, 2.0])])
    with pytest.raises(caffedb.DataError, match=r"item 6.* vector.* item 0 .* mask"):
        caffedb.build(source, "x2", labels_out="y2")


@pytest.mark.parametrize(
    ("text", "options", "names"),
    [
        ("path,Left Eye,größe\n1.png,1,2", [], ["Left Eye", "größe"]),
        (",a,path,b\n0,1,1.png,2", ["--label-column", "b", "--label-column", "a"], ["b", "a"]),
        ("path,label,x\n1.png,1,0.5", [], None),
        ("path,label,x\n1.png,1,0.5", ["--label-column=label", "--label-column=x"], ["label", "x"]),
        ("path label\n1.png 1 2", [], None),
        ("1.png 1 2", [], None),
        ("1.png 1 0 1", ["--classes", "classes"], NAMES),
    ],
)
def test_columns_are_named_by_the_lists_headings(cli, text, options, names):
    Path("list").write_text(text, "utf-8")
    Path("classes").write_text("\n".join(NAMES))
    cli(*write_folder("a", "1.png"), "x", "--list", "list", "--labels-out", "y", *options)
    assert described("x", targets="y") == ("vector", names)


def test_parquet_names_its_columns(cli):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    write_folder("a", "1.png")
    table = {"image": [Path("a/1.png").read_bytes()], "u": [0.5], "v": [2]}
    parquet.write_table(arrow.table(table), "a.parquet")
    columns = "--label-column", "v", "--label-column", "u"
    cli("build", "images", "a.parquet", "x", "--labels-out", "y", *columns)
    assert described("y") == ("vector", ["v", "u"])


def test_info_ls_and_show_of_masks(cli):
    masks = [["Car"] * 4, ["Car", "Car", "Sky", 255]]
    cli(*write_masks("a", NAMES, *masks), "x", "--labels-out", "y")
    for arguments in (["y"], ["x", "--targets", "y"]):
        lines = lines_of(cli("info", *arguments))
        assert lines[-6:] == [
            "targets masks",
            "pixels 32",
            "0 Sky 4 #####",
            "1 Car 24 " + "#" * 30,
            "2 Road 0",
            "255 (ignored) 4 #####",
        ]
        assert not any(line.startswith("labels") for line in lines)
        fields = json.loads(cli("info", *arguments, "--json").out)
        assert fields["target_counts"] == {"0": 4, "1": 24, "255": 4}
        assert (fields["target_kind"], fields["target_names"]) == ("mask", NAMES)
    cells = [line.split("\t")[3] for line in cli("ls", "y").out.splitlines()]
    assert cells == ["mask of Car", "mask of Sky, Car"]
    assert [line[0] for line in cli("ls", "y", "--label", "Sky").out.splitlines()] == ["1"]
    assert "no record has the label 'Road'" in cli("ls", "y", "--label", "Road", "--label", 1).err
    picture = caffedb.grid("y")
    assert picture.getpixel((40, 40)) == (255, 0, 0)
    assert [picture.getpixel((96 + x, 40)) for x in (50, 75)] == [(0, 0, 0), (255, 255, 255)]
    assert "holds masks" in cli("export", "y", "out").err


def test_info_and_ls_of_vectors(cli):
    build(np.array([[1, 0, 0.5]] * 4 + [[1, 0, 0]] * 2), class_names=NAMES)
    assert lines_of(cli("info", "y"))[-3:] == [
        "0 Sky 6 " + "#" * 30,
        "1 Car 0",
        "2 Road 4 " + "#" * 20,
    ]
    assert cli("ls", "y").out.split("\t")[3] == "Sky=1, Car=0, Road=0.5"
    named = np.array(caffedb.grid(caffedb.Reader("x", targets="y")))
    as_an_earlier_release("y")
    assert named.tobytes() != np.array(caffedb.grid(caffedb.Reader("x", targets="y"))).tobytes()


def test_a_label_database_of_classes_has_their_names(cli):
    cli(*write_folder("a", "cat/1.png", "dog/2.png"), "x", "--labels-out", "y")
    assert "1 dog 1 " + "#" * 30 in lines_of(cli("info", "y"))
    assert cli("ls", "y", "--label", "dog").out.split("\t")[2:4] == ["1", "dog"]


def test_info_of_a_mean_takes_no_targets(cli):
    caffedb.save_mean("mean", IMAGES[0])
    cli.refuses("info", "mean", "--targets", "y", saying=["no targets"], status=2)


def test_verify_holds_records_against_what_is_recorded():
    build(TARGETS["vector"], class_names=NAMES)
    sidecar = Path("y/caffedb.json")
    fields = json.loads(sidecar.read_text())
    for change, words in (
        ({"column_names": ["a"]}, "names 1 column"),
        ({"target_kind": "mask"}, "holds masks, but also"),
        ({"target_kind": "masks"}, "target_kind must be one of"),
        ({"pair": 3}, "damaged"),
    ):
        sidecar.write_text(json.dumps(fields | change))
        assert words in caffedb.verify("y").errors[0]
    caffedb.build(caffedb.sources.arrays(IMAGES, [-1, 0, 1, 2, 3, 3], class_names=NAMES), "db")
    assert "but also uses 3;" in caffedb.verify("db").warnings[0]


@pytest.mark.parametrize("count", [1, 1500])
def test_a_nan_is_not_damage(cli, count):
    np.savez("nan.npz", x=np.zeros((count, 5, 5), "u1"), y=np.full((count, 5, 5), np.nan))
    cli("build", "arrays", "nan.npz", "images", "--labels-out", "db")
    outcome = cli.run("verify", "db")
    assert outcome.status == 1
    assert "has NaN" in outcome.out
    assert "damaged" not in outcome.out + outcome.err


@pytest.mark.parametrize(("workers", "dtype"), [(0, "f4"), (2, "f4"), (0, "u1")])
def test_a_table_of_numbers_is_not_mirrored(workers, dtype):
    pair = build(np.arange(48, dtype=dtype).reshape(6, 2, 4), pixels(6, 3, 16, 16))
    mirror = caffedb.Transform(train=True, mirror=True)
    with pytest.raises(caffedb.DataError, match=r"2x4, but its image is 16x16.*reshape"):
        list(pair.batches(1, transform=mirror, workers=workers))
    [(_, corners)] = pair.batches(6, transform=caffedb.Transform(train=True, scale=2))
    assert_same(corners, np.arange(48, dtype=dtype).reshape(6, 2, 4))


@pytest.mark.parametrize(
    ("size", "is_doubted"), [((8, 11), False), ((15, 21), False), ((8, 8), True), ((3, 4), True)]
)
def test_smaller_pictures_are_still_mirrored(size, is_doubted):
    stored, targets = pixels(6, 3, 30, 43), pixels(6, *size).astype("f4")
    mirror = caffedb.Transform(train=True, mirror=True)
    pair = build(targets, stored)
    if is_doubted:
        with pytest.raises(caffedb.DataError, match=r"may be no picture.*--target-kind image"):
            list(pair.batches(6, transform=mirror))
        stated = caffedb.sources.database(pair, target_kind="image")
        caffedb.build(stated, "stated", labels_out="pictures")
        pair = caffedb.Reader("stated", targets="pictures")
    [(images, moved)] = pair.batches(6, transform=mirror)
    are_mirrored = (images != stored).any(axis=(1, 2, 3))
    assert 0 < are_mirrored.sum() < 6
    assert_same(moved, np.where(are_mirrored[:, None, None], targets[..., ::-1], targets))


@pytest.mark.filterwarnings("ignore:.*the transform gets BGR")
def test_torchvision_is_not_told_that_a_table_is_a_mask(monkeypatch):
    require_module("torch")
    wrapped = []
    wrappers = SimpleNamespace(Mask=lambda mask: wrapped.append(mask.shape) or mask)
    wrappers.Image = lambda image: image
    monkeypatch.setitem(sys.modules, "torchvision.tv_tensors", wrappers)
    for targets in (np.zeros((6, 2, 4)), TARGETS["mask"]):
        caffedb.torch.Dataset(build(targets), lambda *pair: pair)[0]
    assert wrapped == [(8, 8)]


def test_a_picture_among_vectors_is_not_left_unmoved():
    write_images("x", IMAGES[:2], [0, 0])
    write_images("y", [np.ones((1, 1, 1), "u1"), IMAGES[0, :1]], [0, 0])
    mirror = caffedb.Transform(train=True, mirror=True)
    with pytest.raises(caffedb.DataError, match="the first is a vector"):
        list(caffedb.Reader("x", targets="y").batches(2, transform=mirror))


def test_names_of_targets_do_not_name_the_images_labels(cli):
    for names in (["Sky", "Car"], ["Car", "Sky"]):
        masks = np.full((6, 8, 8), names.index("Car"))
        source = caffedb.sources.arrays(IMAGES, masks, class_names=names, channel_order="bgr")
        caffedb.build(source, "x", labels_out="y", append=names[0] == "Car")
    assert caffedb.Reader("x").labels.tolist() == [0] * 12
    assert len(cli("ls", "y", "--label", "Car").out.splitlines()) == 12
    assert caffedb.Reader("x").class_names is None
    assert lines_of(cli("info", "x"))[-2:] == ["0 Sky 0", "1 Car 768 " + "#" * 30]
    assert "Sky" not in cli("ls", "x").out


@pytest.mark.parametrize("command", ["info", "show", "append"])
def test_old_masks_that_may_be_images_are_asked_what_they_are(cli, command):
    cli(*write_masks("a", NAMES, ["Car"] * 4), "x", "--labels-out", "y")
    cli("copy", "y", "apart/y")
    as_an_earlier_release("y", "apart/y")
    cli("copy", "apart/y", "masks", "--target-kind", "mask")
    if command == "append":
        gray = write_folder("b", "cat/1.png", size=(4, 4))
        cli.refuses(*gray, "masks", "--gray", "--append", saying=["masks"])
        cli.refuses(*gray, "apart/y", "--gray", "--append", saying=["--target-kind"])
    else:
        assert cli(command, "x", "--targets", "y").err + cli(command, "masks").err == ""
        assert "--target-kind" in cli(command, "apart/y").err


def test_the_options_offer_each_kind_that_a_label_database_can_hold():
    assert set(LABEL_KINDS) == {name for name, kind in KINDS.items() if kind.has_label_database}
