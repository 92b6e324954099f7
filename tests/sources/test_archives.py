"""Zip and tar files give the records that the same files in a folder give."""

import os
import pickle
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from archive_files import image, tar_bytes, under, write_files, zip_bytes

import caffedb

from support import bgr, photo, pixels, records, require_module

CATS = {"b.png": image(1), "a.jpg": image(2, "JPEG"), "no suffix": image(3)}
DOGS = {"old rex.png": image(4), f"{'long' * 20}/{'é' * 30}.png": image(5)}
PETS = under("dog", DOGS) | under("cat", CATS)
LITTER = {"__MACOSX/pets/cat/._b.png": b"fork", "README": b"Pets", "pets/.DS_Store": b"\0"}
PACKERS = {
    "stored": partial(zip_bytes, method=zipfile.ZIP_STORED),
    "deflated": zip_bytes,
    "bzip2 zip": partial(zip_bytes, method=zipfile.ZIP_BZIP2),
    "lzma zip": partial(zip_bytes, method=zipfile.ZIP_LZMA),
    "pax": tar_bytes,
    "gnu": partial(tar_bytes, format=tarfile.GNU_FORMAT),
    "ustar": partial(tar_bytes, format=tarfile.USTAR_FORMAT),
    "gz": partial(tar_bytes, mode="w:gz"),
    "bz2": partial(tar_bytes, mode="w:bz2"),
    "xz": partial(tar_bytes, mode="w:xz"),
}
MAIN_PACKERS = pytest.mark.parametrize("pack", [zip_bytes, tar_bytes, PACKERS["gz"]])


@pytest.fixture(autouse=True)
def pets(here):
    write_files(under("pets", PETS))


def assert_builds_alike(cli, root, *options, folder="pets"):
    cli("build", "images", folder, "expected", "--overwrite", *options)
    outcome = cli("build", "images", root, "db", "--overwrite", *options)
    assert records("db") == records("expected")
    assert caffedb.Reader("db").class_names == caffedb.Reader("expected").class_names
    return outcome


def built():
    return [(record.key[9:].decode(), record.label) for record in caffedb.Reader("db")]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize("files", [PETS, under("./pets", PETS) | LITTER, under("a/b", PETS)])
def test_class_folders(cli, pack, files):
    write_files({"download": pack(files)})
    assert assert_builds_alike(cli, "download", "--no-shuffle").err == ""
    assert [label for _, label in built()] == [0, 0, 0, 1, 1]
    assert np.array_equal(caffedb.Reader("db")[1].image, bgr(photo(seed=1)))


@MAIN_PACKERS
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--no-labels",
        "--classes classes.txt --encode keep",
        "--shuffle --shards 2 --workers 3 --height 8 --width 9 --gray",
        "--list list.txt",
    ],
)
def test_options(cli, pack, options):
    listed = b"dog/old rex.png 3\n./cat/b.png 1\n/cat/a.jpg 2\ncat\\b.png 0\ncat/a 5\n"
    write_files({"x": pack(under("pets", PETS)), "classes.txt": b"dog\ncat\n", "list.txt": listed})
    assert_builds_alike(cli, "x", *options.split())


def test_a_list_may_name_the_top_folder(cli):
    write_files(
        {"x.zip": zip_bytes(under("pets", PETS)), "list": b"pets/cat/b.png 1\npets/cat/a 2"}
    )
    assert_builds_alike(cli, "x.zip", "--list", "list", folder=".")
    write_files({"x.zip": zip_bytes(under("pets", PETS | {"pets/cat/b.png": image()}))})
    cli.refuses("build", "images", "x.zip", "new", "--list", "list", saying=["could be"])


@MAIN_PACKERS
def test_empty_classes_other_files_and_bad_images(cli, pack):
    files = PETS | {"bird/": b"", "cat/notes.txt": b"Notes", "cat/c.jpg": b"junk"}
    write_files(under("pets", files) | {"x": pack(files)})
    cli.refuses("build", "images", "x", "db", saying=["x/cat/c.jpg", "--skip-bad"])
    warned = assert_builds_alike(cli, "x", "--skip-bad").err
    assert all(name in warned for name in ("no images in bird", "cat/notes.txt", "x/cat/c.jpg"))
    assert caffedb.Reader("db").class_names == ["bird", "cat", "dog"]


def test_names_from_windows_and_macos(cli):
    content = zip_bytes({"caf__\\a.png": image(), "tea\\b.png": image()})
    write_files({"x.zip": content.replace(b"caf__", "café".encode())})
    assert cli("build", "images", "x.zip", "db").err == ""
    assert sorted(built()) == [("café/a.png", 0), ("tea/b.png", 1)]


def test_a_folder_inside_an_archive(cli):
    write_files({"x.zip": zip_bytes(under("train", PETS) | under("test/cat", CATS))})
    assert_builds_alike(cli, "x.zip/train")
    cli.refuses(
        "build", "images", "x.zip/val", "new", saying=["no such folder", "'test/', 'train/'"]
    )


def test_one_more_class_is_appended(cli):
    write_files({"x.tar": tar_bytes({"new/bird/a.png": image()})})
    cli("build", "images", "pets", "db")
    cli.refuses("build", "images", "x.tar", "db", "--append", saying=["--no-labels"])
    write_files({"bird.txt": b"bird\n"})
    cli("build", "images", "x.tar", "db", "--append", "--classes", "bird.txt")
    assert built()[5:] == [("a.png", 2)]
    assert caffedb.Reader("db").class_names == ["cat", "dog", "bird"]


@pytest.mark.parametrize(
    ("root", "masks"),
    [("i.zip", "m.tgz"), ("i", "m.tgz"), ("i.zip", "m"), ("all.zip/i", "all.zip/m")],
)
def test_masks(cli, root, masks):
    numbers = pixels(2, 24, 32) % 5
    images = {f"i/{i}.png": image(i) for i in range(2)}
    outlines = {f"m/{i}.png": image(pixels=numbers[i]) for i in range(2)}
    packed = {"i.zip": zip_bytes(images), "m.tgz": tar_bytes(outlines, "w:gz")}
    write_files(images | outlines | packed | {"all.zip": zip_bytes(images | outlines)})
    cli("build", "images", root, "db", "--masks", masks, "--labels-out", "masks")
    assert built() == [("0.png", 0), ("1.png", 0)]
    assert np.array_equal([record.image[0] for record in caffedb.Reader("masks")], numbers)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_for_each_class(cli, mode):
    tars = {"dog.tar": tar_bytes(DOGS), "cat.tar": tar_bytes(under("cat", CATS))}
    write_files({"train.tar": tar_bytes(under("train", tars), mode)} | under("train", tars))
    assert assert_builds_alike(cli, "train.tar").err == ""
    assert assert_builds_alike(cli, "train").err == ""


def test_stray_archives_leave_a_folder_as_it_is(cli, here):
    cli("build", "images", "pets", "before")
    os.rename("pets", "pets.zip")
    write_files({"pets.zip/old.tar": b"junk", "bare/old.tar": b"junk"})
    cli("build", "images", "pets.zip", "db")
    assert records("db") == records("before")
    Path("list").write_text(f"{here}/pets.zip/cat/b.png 7\n")
    cli("build", "images", "bare", "listed", "--list", "list")
    assert caffedb.Reader("listed")[0].label == 7


def samples(labels, first=0):
    files = {}
    for number, label in enumerate(labels, first):
        files |= {f"{number}.cls": b"%d" % label, f"{number}.png": image(number)}
    return files


def test_what_the_webdataset_library_writes(cli):
    webdataset = require_module("webdataset")
    os.mkdir("shards")
    keys = ["z", "a/b", "v1.2", "c", "d"]
    shards = webdataset.ShardWriter("shards/train-%03d.tar.gz", maxcount=2, verbose=0)
    with shards, webdataset.TarWriter("all.tar") as whole:
        for i, key in enumerate(keys):
            sample = {"__key__": key, "png": photo(seed=i), "cls": 9 - i, "json": {}, "txt": ""}
            shards.write(sample)
            whole.write(sample)
    write_files({"shards/train-000.parquet": b"PAR1"})
    for root in ("all.tar", "shards"):
        assert cli("build", "images", root, "db", "--overwrite").err == ""
        assert built() == [(f"{key}.png", 9 - i) for i, key in enumerate(keys)]
        assert np.array_equal(caffedb.Reader("db").read().images[3], bgr(photo(seed=3)))


def test_class_names_of_a_webdataset(cli):
    files = {"__classes__": b'["dog", "cat"]'} | samples([1, 0])
    write_files({"s/0.tar": tar_bytes(files), "s/1.tar": tar_bytes(files), "c": b"cat\nx\ndog"})
    cli("build", "images", "s", "db")
    assert built() == [("0/0.png", 1), ("0/1.png", 0), ("1/0.png", 1), ("1/1.png", 0)]
    assert caffedb.Reader("db").class_names == ["dog", "cat"]
    cli("build", "images", "s/0.tar", "db", "--overwrite", "--classes", "c")
    assert built() == [("0.png", 0), ("1.png", 2)]
    cli("build", "images", "s/0.tar", "db", "--overwrite", "--no-labels")
    assert built() == [("0.png", 0), ("1.png", 0)]
    write_files({"s/1.tar": tar_bytes(files | {"__classes__": b'["cat", "dog"]'})})
    cli.refuses("build", "images", "s", "new", saying=["different class names"])


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"x.png": image()}, "x.png: it has no .cls"),
        ({"x.png": image(), "x.cls": b"cat"}, "'cat' is not a whole number"),
        ({"x.npy": b"1", "x.cls": b"1"}, "x.cls: this label has no image"),
    ],
)
def test_a_sample_that_lacks_a_part(cli, extra, words):
    write_files({"x.tar": tar_bytes(samples([4, 5]) | extra)})
    cli.refuses("build", "images", "x.tar", "db", saying=[words, "--skip-bad"])
    assert words in cli("build", "images", "x.tar", "db", "--skip-bad").err
    assert built() == [("0.png", 4), ("1.png", 5)]


@pytest.mark.parametrize(
    ("shards", "words"),
    [
        ({"a.tar": samples([1]) | {"0.seg.png": image()}}, "two images"),
        ({"a.tar": {"0.in.png": image(), "0.a.cls": b"1", "0.b.cls": b"2"}}, "'0.b.cls'"),
        ({"train-0.tar": samples([1]), "validation-0.tar": samples([1], 1)}, "several splits"),
        ({"00000.tar": {"a.png": image()}, "00001.tar": {"b.png": image()}}, "--no-labels"),
    ],
)
def test_unclear_shards(cli, shards, words):
    write_files({f"s/{name}": tar_bytes(files) for name, files in shards.items()})
    cli.refuses("build", "images", "s", "db", saying=[words])


@MAIN_PACKERS
@pytest.mark.filterwarnings("ignore:the work so far")
def test_resume(pack):
    def stop(done, total):
        if done > 1100:
            raise KeyboardInterrupt

    def build(path, **options):
        return caffedb.build(caffedb.sources.images("x", encode="keep"), path, **options)

    write_files({"x": pack({f"{i % 3}/{i}.png": CATS["b.png"] for i in range(1300)})})
    with pytest.raises(KeyboardInterrupt), pytest.warns(caffedb.DataWarning, match="is kept"):
        build("db", progress=stop)
    status, steps = os.stat("x"), []
    os.utime("x", (0, 0))
    with pytest.raises(caffedb.DataError, match="have changed"):
        build("db", resume=True)
    os.utime("x", ns=(status.st_atime_ns, status.st_mtime_ns))
    build("db", resume=True, progress=lambda done, _: steps.append(done))
    build("whole")
    assert steps[0] > 1100
    assert records("db") == records("whole")


def tars_in_a_tgz(_):
    return tar_bytes({"cat.tar": tar_bytes(CATS), "dog.tar": tar_bytes(DOGS)}, "w:gz")


@pytest.mark.parametrize("pack", [zip_bytes, tar_bytes, PACKERS["gz"], tars_in_a_tgz])
def test_a_pickled_source_reads_the_archive_itself(pack):
    write_files({"x": pack(PETS)})
    sent = pickle.dumps(caffedb.sources.images("x"))
    assert CATS["b.png"] not in sent
    caffedb.build(pickle.loads(sent), "db")
    caffedb.build(caffedb.sources.images("pets"), "expected")
    assert records("db") == records("expected")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@MAIN_PACKERS
def test_forks_read_one_source_at_once(pack):
    write_files({"x": pack({f"{i % 2}/{i}.png": image(i) for i in range(100)})})
    source = caffedb.sources.images("x", encode="keep")
    expected = list(source.records(range(100)).values)

    def reads_rightly():
        return all(list(source.records(range(100)).values) == expected for _ in range(5))

    if not (child := os.fork()):
        try:
            os._exit(not reads_rightly())
        finally:
            os._exit(1)
    assert (reads_rightly(), os.waitpid(child, 0)[1]) == (True, 0)


def test_pickled_shards_are_unpacked_in_any_order():
    write_files({f"s/{i}.tgz": tar_bytes(samples([i], i), "w:gz") for i in range(3)})
    source = caffedb.sources.images("s", encode="keep")
    sent = pickle.loads(pickle.dumps(source))
    assert list(sent.records([2, 0, 1]).values) == list(source.records([2, 0, 1]).values)


def test_a_webdataset_in_one_folder_keeps_its_class_names(cli):
    files = {"__classes__": b'["dog", "cat"]'} | under("pets", samples([1, 0]))
    write_files({"x.tar": tar_bytes(files)})
    cli("build", "images", "x.tar", "db")
    assert caffedb.Reader("db").class_names == ["dog", "cat"]


def test_a_zip_that_starts_with_an_array_is_no_npz(cli):
    write_files({"x.zip": zip_bytes({"mean.npy": b"1"} | under("pets", PETS))})
    assert_builds_alike(cli, "x.zip")


@pytest.mark.parametrize("name", [".DS_Store", "cat/"])
def test_a_hidden_file_or_a_folder_may_come_twice(cli, name):
    write_files({"x.tar": tar_bytes([*PETS.items(), (name, b""), (name, b"")])})
    assert_builds_alike(cli, "x.tar")


def test_a_pattern_chooses_the_shards_of_one_set(cli):
    shards = {"train-1": samples([6], 2), "val-0": samples([9], 3), "train-0": samples([4, 5])}
    write_files({f"s/{name}.tar": tar_bytes(files) for name, files in shards.items()})
    cli("build", "images", "s/train-*.tar", "db")
    assert built() == [("0.png", 4), ("1.png", 5), ("2.png", 6)]
    cli.refuses("build", "images", "s", "other", saying=["several splits", "'s/train-*.tar'"])
    cli.refuses("build", "images", "s/test-*.tar", "other", saying=["no such folder or file"])


@pytest.mark.parametrize("option", ["--list", "--classes"])
def test_a_text_file_inside_the_archive_is_to_be_extracted(cli, option):
    write_files({"a.zip": zip_bytes(PETS | {"text.txt": b"cat/b.png 0"})})
    words = ["a.zip/text.txt", "a.zip is a file", "extract this first"]
    cli.refuses("build", "images", "a.zip", "db", option, "a.zip/text.txt", saying=words)


def test_no_output_replaces_a_shard(cli):
    write_files({"s/0.tar": tar_bytes(samples([1]))})
    options = ["--mean-out", "s/0.tar", "--overwrite"]
    cli.refuses("build", "images", "s", "db", *options, saying=["would overwrite the input"])


def test_sets_do_not_pass_for_classes(cli):
    write_files({"sets.zip": zip_bytes(under("train", PETS) | under("val", PETS))})
    write_files(under("parts", dict.fromkeys(["part1.tar", "part2.tar"], tar_bytes(PETS))))
    for root, folders in {"sets.zip": "train, val", "parts": "part1, part2"}.items():
        cli.refuses("build", "images", root, "db", saying=[f"{folders} would be the classes"])
    assert cli("build", "images", "sets.zip/train", "db").err == ""
