"""Parquet files as the root of `build images`."""

import json
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from archive_files import tar_bytes, under, write_files, zip_bytes

import caffedb

from support import (
    ROOT,
    bgr,
    lmdb_items,
    needs,
    photo,
    pixels,
    require_module,
    run_page,
    save_image,
    write_lmdb,
)

os.environ.update(HF_DATASETS_OFFLINE="1", HF_HUB_OFFLINE="1")  # They are read at import.
arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")

NAMES = ["cats", "dogs", "owls"]
LABELS = [0] * 4 + [1] * 4 + [2] * 4
PATHS = [f"{NAMES[label]}/{i:02d}.png" for i, label in enumerate(LABELS)]
PIXELS = [bgr(photo(seed=i)).tobytes() for i in range(12)]


@pytest.fixture
def images():
    files = [save_image(f"photos/{path}", photo(seed=i)) for i, path in enumerate(PATHS)]
    return [{"bytes": f.read_bytes(), "path": path} for f, path in zip(files, PATHS, strict=True)]


def write(path, names=NAMES, group=5, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    features = {"label": {"names": names, "_type": "ClassLabel"}} if names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(arrow.table(columns, metadata=metadata), path, row_group_size=group)


def held(path):
    db = caffedb.Reader(path)
    return [r.image.tobytes() for r in db], db.labels.tolist(), list(db.class_names or [])


def stored(path):
    db = caffedb.Reader(path)
    return [(r.key, r.image.tobytes(), r.label) for r in db], db.class_names


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--shuffle --limit 7 --workers 3",
        "--height 9 --width 8 --gray --shards 3",
        "--encode keep --workers 4",
        "--no-labels",
        "--classes classes.txt",
        "--list list.txt",
    ],
)
def test_the_same_records_as_from_a_folder(cli, images, options):
    Path("classes.txt").write_text("owls\nbats\ncats\ndogs\n")
    Path("list.txt").write_text("".join(f"{PATHS[i]} {i}\n" for i in (9, 2, 4, 2)))
    write("one.parquet", image=images, label=LABELS)
    write("in/data/part-9.parquet", image=images[:7], label=LABELS[:7])
    write("in/data/part-10.parquet", image=images[7:], label=LABELS[7:])
    Path("in/README.md").write_text("Pets\n")
    for number, root in enumerate(["photos", "one.parquet", "in"]):
        build = "build", "images", root, f"db{number}", "--no-shuffle"
        assert cli(*build, *options.split()).err == ""
        assert stored(f"db{number}") == stored("db0")


def test_rows_may_be_asked_for_in_any_order(images):
    write("a.parquet", image=images, label=LABELS)
    order = [7, 5, 11, 5, 0, 7, 6]
    source, folder = map(caffedb.sources.images, ["a.parquet", "photos"])
    assert list(source.records(order).values) == list(folder.records(order).values)


def test_masks(cli, images):
    for i, path in enumerate(PATHS):
        save_image(f"masks/{path}", pixels(24, 32, seed=i) % 3)
    write("a.parquet", image=images)
    cli("build", "images", "a.parquet", "db", "--masks", "masks", "--labels-out", "out")
    assert held("out")[0] == [(pixels(24, 32, seed=i) % 3).tobytes() for i in range(12)]


@pytest.mark.parametrize("is_embedded", [True, False])
def test_what_the_datasets_library_writes(cli, images, is_embedded):
    datasets = require_module("datasets")
    given = images if is_embedded else [os.path.abspath(f"photos/{path}") for path in PATHS]
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES[::-1])}
    rows = datasets.Dataset.from_dict(
        {"image": given, "label": LABELS}, datasets.Features(features)
    )
    rows.to_parquet("a.parquet")
    cli("build", "images", "a.parquet", "db")
    caffedb.build(
        caffedb.sources.dataset(rows.cast_column("image", datasets.Image(decode=False))), "b"
    )
    assert held("db") == held("b") == (PIXELS, LABELS, NAMES[::-1])


def test_an_export_builds_back(cli, images):
    cli("build", "images", "photos", "db", "--no-shuffle")
    cli("export", "db", "a.parquet")
    cli("build", "images", "a.parquet", "back")
    assert held("back") == (PIXELS, LABELS, NAMES)


def test_paths_that_are_absent_repeated_or_odd(cli, images):
    paths = [None, "a.png", "a.png", "/x/../b.png", "row-0", ".c.png"]
    rows = [image | {"path": path} for image, path in zip(images, paths, strict=False)]
    write("a.parquet", image=rows, label=LABELS[:6])
    cli("build", "images", "a.parquet", "db")
    assert held("db")[0] == PIXELS[:6]
    names = [key[9:].decode() for key, _ in lmdb_items("db")]
    assert names == ["row-0/row-0", "row-1/a.png", "row-2/a.png", "x/b.png", "row-0", ".c.png"]


def test_choosing_columns(cli, images):
    words = [NAMES[2 - label] for label in LABELS]
    boxes = [[i, i / 2] for i in range(12)]
    write("a.parquet", None, left=images, right=images[::-1], kind=words, box=boxes)
    build = ("build", "images", "a.parquet")
    cli.refuses(*build, "db", saying=["'left', 'right'", "--path-column"])
    cli.refuses(*build, "db", "--path-column", "left", saying=["(kind)", "--label-column"])
    cli.refuses(*build, "db", "--path-column", "up", saying=["'up' is not among"])
    cli(*build, "db", "--path-column", "2", "--label-column", "kind")
    assert held("db") == (PIXELS[::-1], LABELS[::-1], NAMES)
    cli(*build, "b", "--path-column", "left", "--label-column", "box", "--labels-out", "boxes")
    assert caffedb.Reader("boxes").read().images.reshape(12, 2).tolist() == boxes


def test_plain_bytes_named_by_another_column(cli, images):
    write("a.parquet", None, jpg=[image["bytes"] for image in images], label=LABELS, id=PATHS)
    cli("build", "images", "a.parquet", "db", "--path-column", "id")
    cli("build", "images", "photos", "expected", "--no-shuffle")
    assert lmdb_items("db") == lmdb_items("expected")


TAG = {"_type": "ClassLabel", "names": ["road", "fog"]}
LISTS = [{"_type": kind, "feature": TAG} for kind in ("List", "Sequence", "LargeList")]


@pytest.mark.parametrize("column", ["tags", "objects"])
@pytest.mark.parametrize("feature", [*LISTS, [TAG]])
def test_a_list_of_classes_keeps_its_names(cli, images, feature, column):
    metadata = {"huggingface": json.dumps({"info": {"features": {column: feature}}})}
    table = arrow.table({"image": images[:2], column: [[1], [0, 1]]}, metadata=metadata)
    parquet.write_table(table, "a.parquet")
    options = "--label-column", column, "--tags", ",", "--labels-out", "out"
    cli("build", "images", "a.parquet", "db", *options)
    db = caffedb.Reader("db", targets="out")
    assert list(db.target_names) == ["road", "fog"]
    assert caffedb.Reader("out").read().images.reshape(2, 2).tolist() == [[0, 1], [1, 1]]


def test_hidden_labels_are_kept(cli, images):
    write("a.parquet", image=images, label=[-1] * 12)
    assert cli("build", "images", "a.parquet", "db").err == ""
    assert held("db")[1] == [-1] * 12


@pytest.mark.parametrize(
    "files",
    [
        ("train-00000-of-00001", "holdout-00000-of-00001"),
        ("pets_train", "pets_test"),
        ("train/0000", "test/0000"),
        ("big/train-00000-of-00001", "small/train-00000-of-00001"),
    ],
)
def test_splits_are_not_mixed_silently(cli, images, files):
    for file in files:
        write(f"in/{file}.parquet", image=images, label=LABELS)
    cli.refuses("build", "images", "in", "db", saying=["several splits", *files])


def test_the_manual(cli, images):
    write("pets/data/train-00000-of-00003.parquet", image=images[:5], label=LABELS[:5])
    write("pets/data/train-00001-of-00003.parquet", image=images[5:9], label=LABELS[5:9])
    cli.refuses("build", "images", "pets", "db", saying=["only 2 of 3 numbered files"])
    write("pets/data/train-00002-of-00003.parquet", image=images[9:], label=LABELS[9:])
    write("pets/data/test-00000-of-00001.parquet", image=images[:2], label=LABELS[:2])
    pattern = "'pets/data/train-*-of-00003.parquet'"
    cli.refuses("build", "images", "pets", "x", saying=[pattern])
    write_lmdb("bedroom_train_lmdb", [(b"a1", images[0]["bytes"])])
    cats = {"b.png": images[0]["bytes"]}
    pets = under("cat", cats) | under("dog", cats)
    write_files(
        {
            "pets.zip": zip_bytes(under("pets", pets)),
            "data.zip": zip_bytes(under("train", pets) | under("test", pets)),
            "val.tar.gz": tar_bytes(cats, "w:gz"),
            "val.txt": b"b.png 1\n",
            "ILSVRC2012_img_train.tar": tar_bytes({f"n0{n}.tar": tar_bytes(cats) for n in (1, 2)}),
            "shards/train-000.tar": tar_bytes(pets | {"cat/b.cls": b"1", "dog/b.cls": b"0"}),
        }
    )
    page = (ROOT / "docs/images.md").read_text("utf-8")
    section = page[page.index("## Build from archives and Parquet") :]
    Path("section.md").write_text(section, "utf-8")
    run_page(cli, Path("section.md").absolute())
    assert held("hub_lmdb")[1:] == (LABELS, NAMES)


def test_a_folder_of_images_with_a_stray_table(cli, images):
    write("photos/a.parquet", image=images[:1], label=[2])
    cli("build", "images", "photos", "db", "--no-shuffle")
    assert held("db") == (PIXELS, LABELS, NAMES)


def test_a_row_is_counted_within_its_file(cli, images):
    write("in/0.parquet", image=images[:3], label=LABELS[:3])
    write("in/1.parquet", image=[images[3], None], label=LABELS[3:5])
    cli.refuses("build", "images", "in", "db", saying=["1.parquet, row 1: the image is null"])


def test_the_category_within_another_column_is_no_label(cli, images):
    metadata = {"huggingface": json.dumps({"info": {"features": {"faces": {"category": TAG}}}})}
    table = arrow.table({"image": images[:1], "faces": [{"category": 1}]}, metadata=metadata)
    parquet.write_table(table, "a.parquet")
    cli.refuses("build", "images", "a.parquet", "db", saying=["no one column of labels"])


def test_files_with_other_class_names(cli, images):
    write("in/0.parquet", image=images, label=LABELS)
    write("in/1.parquet", NAMES[::-1], image=images, label=LABELS)
    cli.refuses("build", "images", "in", "db", saying=["1.parquet: its class names"])


BAD_COLUMNS = {
    "no images": (lambda _: {"text": PATHS, "label": LABELS}, "none holds image files"),
    "no labels": (lambda images: {"image": images}, "--no-labels"),
    "null label": (
        lambda images: {"image": images[:2], "label": [0, None]},
        "row 1 (cats/01.png): there is no label",
    ),
    "null image": (
        lambda images: {"image": [images[0], None], "label": [0, 1]},
        "row 1: the image",
    ),
    "no file": (lambda _: {"image": [{"bytes": None, "path": "x.png"}], "label": [0]}, "missing"),
    "ragged": (lambda images: {"image": images[:2], "label": [[0], [0, 1]]}, "has 2 numbers"),
    "masks": (lambda images: {"image": images, "label": images}, "sources.dataset"),
}


@pytest.mark.parametrize("fault", BAD_COLUMNS)
def test_bad_columns(cli, images, fault):
    columns, words = BAD_COLUMNS[fault]
    write("a.parquet", **columns(images))
    cli.refuses("build", "images", "a.parquet", "db", saying=["a.parquet", words])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: content[:4] + b"\xff" * 40 + content[44:], "damaged"),
        (lambda content: b"", "empty"),
        (lambda content: b"PARE" + content[4:], "encrypted"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: b"a,b\n1,2\n", "not a Parquet file"),
    ],
)
def test_bad_files(cli, images, spoil, words):
    write("a.parquet", image=images, label=LABELS)
    Path("a.parquet").write_bytes(spoil(Path("a.parquet").read_bytes()))
    cli.refuses("build", "images", "a.parquet", "db", saying=["a.parquet", words])


def test_a_changed_footer_neither_crashes_nor_loses_a_row(images):
    write("a.parquet", image=images[:2], label=LABELS[:2])
    content = Path("a.parquet").read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    for at in range(start, content.index(b"huggingface"), 3):
        changed = bytearray(content)
        changed[at] ^= 16
        Path(f"{at}.parquet").write_bytes(changed)
        with suppress(caffedb.DataError):
            assert len(caffedb.sources.images(f"{at}.parquet").records(range(2)).values) == 2


@pytest.mark.parametrize("order", [[], ["--shuffle"]])
def test_skipping_a_damaged_row_group_and_a_null(cli, images, order):
    write("a.parquet", image=[*images[:11], None], label=LABELS)
    content = Path("a.parquet").read_bytes()
    Path("a.parquet").write_bytes(content[:4] + b"\xff" * 40 + content[44:])
    assert "skipped 6" in cli("build", "images", "a.parquet", "db", "--skip-bad", *order).out
    assert sorted(held("db")[0]) == sorted(PIXELS[5:11])


@pytest.mark.parametrize("shuffle", [False, True])
def test_resume_and_another_process(images, shuffle, monkeypatch):
    def stop(done, total):
        if done >= 6:
            raise KeyboardInterrupt

    monkeypatch.setattr("caffedb.builder._shard.WORTH_RESUMING", 1)
    write("a.parquet", image=images, label=LABELS)
    caffedb.build(caffedb.sources.images("photos"), "expected", shuffle=shuffle)
    source = caffedb.sources.images("a.parquet")
    with pytest.raises(KeyboardInterrupt), pytest.warns(caffedb.DataWarning, match="--resume"):
        caffedb.build(source, "db", shuffle=shuffle, progress=stop)
    caffedb.build(pickle.loads(pickle.dumps(source.reopener()))(), "sent", shuffle=shuffle)
    caffedb.build(caffedb.sources.images("a.parquet"), "db", shuffle=shuffle, resume=True)
    assert stored("db") == stored("sent") == stored("expected")


MEASURE = """
import re, sys, caffedb, cv2, pyarrow.parquet

def figure(file, name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/" + file).read())[1])

def build(file):
    source = caffedb.sources.images(file, height=4, width=4)
    caffedb.build(source, file + ".db", shuffle=sys.argv[1] == "True", workers=3)
    return figure("status", "VmHWM") << 10, figure("io", "rchar")

print(*(after - before for before, after in zip(build("small.parquet"), build("large.parquet"))))
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's /proc")
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_huge_row_group_is_neither_held_nor_read_again(shuffle):
    file = save_image("a.bmp", pixels(256, 256, 3)).read_bytes()
    for name, count in (("small", 20), ("large", 1000)):
        table = arrow.table({"image": [{"bytes": file}] * count, "label": np.arange(count)})
        options = {"use_dictionary": False, "compression": "none", "write_batch_size": 8}
        parquet.write_table(table, f"{name}.parquet", **options)
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, str(shuffle)])
    memory, read = map(int, printed.split())
    assert memory < 1000 * len(file) / 2
    assert read < 2.2 * 1000 * len(file)  # A shuffle also reads its scratch file.


@needs("ulimit")
@pytest.mark.parametrize("kilobytes", [1_400_000, 1_500_000, 1_600_000])
def test_arrow_leaves_address_space_for_opencv(images, kilobytes):
    write("pets.parquet", image=images, label=LABELS)
    build = [sys.executable, "-m", "caffedb", "build", "images", "pets.parquet", "db"]
    command = ["sh", "-c", f'ulimit -v {kilobytes} && exec "$@"', "sh", *build]
    # A command that has run in this process has left its own choice there.
    environment = {name: os.environ[name] for name in os.environ if "ARROW" not in name}
    subprocess.run(command, env=environment, check=True)
    assert held("db") == (PIXELS, LABELS, NAMES)
