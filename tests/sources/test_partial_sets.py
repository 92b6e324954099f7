"""A set of which a part is missing is refused, unless the user says that a part is meant."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from archive_files import image, tar_bytes, write_files

import caffedb
from caffedb import sources

from support import assert_holds, assert_same, pixels, require_module, write_cifar10

IMAGES, LABELS = pixels(100, 3, 5, 7), np.arange(100) % 3
ARRAYS = ("build", "arrays", "x.h5", "db")


def count(path="db"):
    with caffedb.Reader(path) as db:
        return len(db)


def assert_needs_a_limit(cli, command, there, *words):
    for limit in ([], ["--limit", there + 1]):
        cli.refuses(*command, *limit, saying=[*words, f"--limit {there}"])
    assert "Warning" not in cli(*command, "--limit", there).err
    assert count() == there


def two_batches():
    images, labels = write_cifar10(Path("in"))
    for number in (2, 4, 5):
        os.remove(f"in/data_batch_{number}.bin")
    kept = [*range(4), *range(8, 12)]
    return images[kept], labels[kept]


@pytest.mark.parametrize("form", [None, "gztar", "zip"])
def test_cifar_without_some_batches(cli, form):
    images, labels = two_batches()
    src = shutil.make_archive("cifar", form, base_dir="in") if form else "in"
    assert_needs_a_limit(cli, ("build", "cifar", src, "db"), 8, "lacks data_batch_2.bin")
    assert_holds("db", images, labels, 5)
    cli("build", "cifar", src, "test", "--split", "test")


def test_a_batch_that_is_named(cli):
    images, labels = two_batches()
    assert cli("build", "cifar", "in/data_batch_1.bin", "db").err == ""
    assert_holds("db", images[:4], labels[:4], 5)


def test_in_python_and_in_an_append():
    two_batches()
    source = sources.cifar("in")
    assert len(source) == 8
    with pytest.raises(caffedb.DataError, match="incomplete"):
        caffedb.build(source, "db")
    caffedb.build(source, "db", limit=3)
    with pytest.raises(caffedb.DataError, match="incomplete"):
        caffedb.build(source, "db", append=True)
    caffedb.build(source, "db", append=True, limit=8)
    assert count() == 11


def shard(number):
    return tar_bytes({f"{number}.png": image(number), f"{number}.cls": b"1"})


def write_shards(stems, ending):
    os.mkdir("in")
    for number, stem in enumerate(stems):
        if ending == "tar":
            write_files({f"in/{stem}.tar": shard(number)})
        else:
            columns = {"image": [{"bytes": image(number), "path": f"{number}.png"}], "label": [1]}
            table = require_module("pyarrow").table(columns)
            require_module("pyarrow.parquet").write_table(table, f"in/{stem}.parquet")


@pytest.mark.parametrize("ending", ["tar", "parquet"])
@pytest.mark.parametrize("root", ["in", "in/*.{}"])
@pytest.mark.parametrize(
    ("stems", "lacks"),
    [
        (["a-00000-of-00004"], "a-00001-of-00004, a-00002-of-00004, a-00003-of-00004;"),
        (["a-00001-of-00003", "a-00003-of-00003"], "a-00002-of-00003;"),
        (["a-000", "a-001", "a-003"], "a-002;"),
        (["a-098", "a-100"], "a-099;"),
        (["train-003", "train-004"], "train-000, train-001, train-002;"),
        (["00000", "00009"], "00001, 00002, 00003, 00004, 00005 and others;"),
    ],
)
def test_numbered_files_that_are_missing(cli, ending, root, stems, lacks):
    write_shards(stems, ending)
    command = "build", "images", root.format(ending), "db"
    assert_needs_a_limit(cli, command, len(stems), f"lacks {lacks}")
    assert "Warning" not in cli("build", "images", f"in/{stems[0]}.{ending}", "one").err


@pytest.mark.parametrize("ending", ["tar", "parquet"])
@pytest.mark.parametrize(
    "stems",
    [
        ["a-00000-of-00002", "a-00001-of-00002"],
        ["a-00001-of-00002", "a-00002-of-00002"],
        ["a-008", "a-009"],
        ["train-001", "train-002"],
        ["train-2019", "train-2024"],
        ["a-2019", "a-2024"],
    ],
)
def test_numbered_files_that_are_whole(ending, stems):
    write_shards(stems, ending)
    caffedb.build(sources.images("in"), "db")
    assert count() == 2


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_braces_and_lists_say_what_is_meant(ending):
    write_shards(["a-000", "a-002"], ending)
    Path("list.txt").write_text("0.png 0\n1.png 1\n")
    caffedb.build(sources.images(f"in/a-{{000,002}}.{ending}"), "db")
    caffedb.build(sources.images("in", "list.txt"), "listed")
    assert count() == count("listed") == 2


@pytest.mark.parametrize("pattern", ["train-01*", "train-01?", "train-0[1]*", "train-{010..011}"])
def test_a_pattern_may_choose_later_shards(pattern):
    write_shards(["train-000", "train-010", "train-011"], "tar")
    caffedb.build(sources.images(f"in/{pattern}.tar"), "db")
    assert count() == 2


def test_boxes_in_numbered_files_that_are_missing(cli):
    objects = {"bbox": [[1.0, 1.0, 2.0, 2.0]], "category": [0]}
    columns = {"image": [{"bytes": image(0), "path": "0.png"}], "objects": [objects]}
    os.mkdir("in")
    file = "in/a-00000-of-00002.parquet"
    require_module("pyarrow.parquet").write_table(require_module("pyarrow").table(columns), file)
    assert_needs_a_limit(cli, ("build", "images", "in", "db", "--boxes", "in"), 1, "lacks")


def test_a_tar_of_shards_with_a_gap(cli):
    write_files({"in.tar": tar_bytes({f"a-00{n}.tar": shard(n) for n in (0, 2)})})
    assert_needs_a_limit(cli, ("build", "images", "in.tar", "db"), 2, "lacks a-001")


def save(images=100, labels=100, *, chunks=None, data=IMAGES, label=LABELS, path="x.h5", **options):
    """`images` and `labels` are how many rows of each are written."""
    with require_module("h5py").File(path, "w") as file:
        for key, values, written in (("data", data, images), ("label", label, labels)):
            own = chunks[: values.ndim] if isinstance(chunks, tuple) else chunks
            dataset = file.create_dataset(key, values.shape, values.dtype, chunks=own, **options)
            dataset[:written] = values[:written]


CHUNKS = [None, True, (1, 3, 5, 7), (16, 3, 5, 7), (16, 1, 2, 7), (100, 3, 5, 7)]


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize(("images", "labels"), [(10, 10), (10, 100), (98, 98)])
def test_hdf5_images_that_were_never_written(cli, chunks, images, labels):
    save(images, labels, chunks=chunks)
    assert_needs_a_limit(cli, ARRAYS, images, "x.h5: 'data'", "never written")
    assert_holds("db", IMAGES[:images], LABELS[:images])


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize("images", [100, 50])
def test_hdf5_labels_that_were_never_written(cli, chunks, images):
    save(images, 11, chunks=chunks)
    assert_needs_a_limit(cli, ARRAYS, 11, "x.h5: 'label'", "never written")
    assert_holds("db", IMAGES[:11], LABELS[:11])


@pytest.mark.parametrize("chunks", CHUNKS)
def test_a_shuffle_takes_only_written_rows(chunks):
    data, label = IMAGES.astype("f4"), np.arange(100, dtype="f4")
    save(10, 10, chunks=chunks, data=data, label=label, fillvalue=np.nan)
    caffedb.build(sources.arrays("x.h5"), "db", shuffle=True, limit=10)
    batch = caffedb.Reader("db").read()
    assert sorted(batch.labels) == list(range(10))
    assert_same(batch.images, data[batch.labels])


def test_masks_with_chunks_that_were_never_written(cli):
    save(100, 10, chunks=(1, 3, 5, 7), label=IMAGES[:, 0] % 3)
    assert_needs_a_limit(cli, (*ARRAYS, "--labels-out", "masks"), 10, "x.h5: 'label'")
    assert count("masks") == 10


@pytest.mark.parametrize("start", [0, 10])
def test_a_gap_before_the_end(cli, start):
    save(start, chunks=(5, 3, 5, 7))
    with require_module("h5py").File("x.h5", "a") as file:
        file["data"][20:] = IMAGES[20:]
    if start:
        assert_needs_a_limit(cli, ARRAYS, start, "from row 10 on")
    else:
        cli.refuses(*ARRAYS, "--limit", 1, saying=["from row 0 on"])


def test_a_virtual_dataset_whose_part_is_partly_written(cli):
    h5py = require_module("h5py")
    save(10, chunks=(4, 3, 5, 7), path="part.h5")
    layout = h5py.VirtualLayout((35, 3, 5, 7), "u1")
    part = h5py.VirtualSource("part.h5", "data", IMAGES.shape)
    layout[:30], layout[30:] = part[:30], part[:5]
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
        file["label"] = LABELS[:35]
    cli.refuses(*ARRAYS, saying=["part.h5", "partly written"])


def blanked(values, rows):
    values = values.copy()
    values[rows] = 0
    return values


def test_one_black_image_does_not_hide_unwritten_ones(cli):
    save(10, 10, data=blanked(IMAGES, 3))
    assert_needs_a_limit(cli, ARRAYS, 10, "holds only 0")


def test_a_blank_end_that_is_meant(cli):
    images = blanked(IMAGES, slice(90, None))
    save(data=images)
    cli.refuses(*ARRAYS, saying=[".npy"])
    np.save("x.npy", images)
    cli("build", "arrays", "x.npy", "db", "--labels", "x.h5")
    assert_holds("db", images, LABELS)


ORDINARY = {
    "a black image last": {"data": blanked(IMAGES, -1)},
    "masks, many of them empty": {"data": blanked(IMAGES % 2, np.arange(100) % 10 > 3)},
    "empty masks last": {"label": blanked(IMAGES[:, 0] % 3, slice(10, None))},
    "class 0 last": {"label": np.repeat([2, 1, 0], [5, 5, 90])},
    "rare classes": {"label": np.isin(np.arange(100), [3, 20, 60]).astype(int)},
    "one class": {"label": np.zeros(100, int)},
}


@pytest.mark.parametrize("chunks", [None, True])
@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_files_with_blank_rows(cli, case, chunks):
    save(chunks=chunks, **ORDINARY[case])
    cli(*ARRAYS, "--labels-out", "targets")
    assert count() == 100


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize(("images", "labels"), [(11, 100), (100, 11), (100, 100)])
def test_datasets_that_the_caller_has_opened(chunks, images, labels):
    save(images, labels, chunks=chunks)
    with require_module("h5py").File("x.h5") as file:
        source = sources.arrays(file["data"], file["label"])
    if (written := min(images, labels)) < 100:
        with pytest.raises(caffedb.DataError, match="limit=11"):
            caffedb.build(source, "db")
    caffedb.build(source, "db", limit=written)
    assert_holds("db", IMAGES[:written], LABELS[:written])
