"""Exports in other tools' formats, opened without those tools."""

import io
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.datum_pb2 import Datum

from support import (
    assert_same,
    bgr,
    datum_bytes,
    numbered,
    photo,
    pixels,
    require_module,
    save_image,
    write_lmdb,
)

FORMS = ["folder", "by class", "out.tar", "out.parquet"]


def members(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def exported_files(database, form, **options):
    """The content of each image file, in the order of the records."""
    parquet = require_module("pyarrow.parquet") if form == "out.parquet" else None
    caffedb.export(database, form, by_class=form == "by class", **options)
    if parquet:
        return [image["bytes"] for image in parquet.read_table(form)["image"].to_pylist()]
    if form == "out.tar":
        return [content for name, content in members(form).items() if not name.endswith(".cls")]
    lines = Path(form, "list.txt").read_text().splitlines()
    return [Path(form, line.rsplit(maxsplit=1)[0]).read_bytes() for line in lines]


def opened(content):
    return np.array(Image.open(io.BytesIO(content)))


def write_files(*contents, keys=None):
    values = [Datum(data=content, encoded=True).SerializeToString() for content in contents]
    return write_lmdb("db", zip(keys, values, strict=True) if keys else numbered(values))


def file_of(image, suffix="png", **options):
    return save_image(f"x.{suffix}", image, **options).read_bytes()


def write_labelled(labels, names=None, keys=None):
    with caffedb.Writer("db", class_names=names) as out:
        out.write_batch(pixels(len(labels), 1, 2, 2), labels, keys=keys)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).glob("*/*"))


@pytest.mark.parametrize("name", ["a.csv", "a.ZIP", "a.h5", "a.mat", "a.npy"])
def test_the_suffix_of_another_format_is_refused(cli, name):
    write_labelled([0])
    cli.refuses("export", "db", name, saying=[name, ".tar", ".parquet"], status=2)


@pytest.mark.parametrize("name", ["a.csv", "a.tar", "a.parquet", "a.npz"])
def test_a_folder_that_exists_is_a_folder(cli, name):
    write_labelled([0])
    os.mkdir(name)
    cli("export", "db", name)
    assert files_in(name) == ["images/00000000.png"]


def test_any_other_name_is_a_folder(cli):
    write_labelled([0])
    cli("export", "db", "set.v2")
    assert files_in("set.v2") == ["images/00000000.png"]


def test_by_class_is_only_for_folders(cli):
    write_labelled([0])
    caffedb.save_mean("mean", np.zeros((1, 2, 2)))
    cli.refuses("export", "db", "a.tar", "--by-class", saying=["--by-class"], status=2)
    cli.refuses("export", "mean", "a.npy", "--by-class", saying=["a mean image"], status=2)


def test_the_members_of_a_tar(cli):
    write_labelled([1, -1], ["a", "é"], ["00000000_v1.2/tom.cat.jpg", "00000001"])
    cli("export", "db", "a.tar")
    found = members("a.tar")
    assert json.loads(found.pop("__classes__")) == ["a", "é"]
    stems = ["00000000_v1_2_tom_cat", "00000001"]
    assert list(found) == [f"{stem}.{suffix}" for stem in stems for suffix in ("png", "cls")]
    assert [found[f"{stem}.cls"] for stem in stems] == [b"1", b"-1"]
    cli.refuses("export", "db", "a.tar", saying=["--overwrite"])


def test_a_tar_of_several_formats_warns(cli):
    write_files(file_of(photo()), file_of(photo(), "jpg"))
    assert "'jpg;png'" in cli("export", "db", "a.tar").err


def test_parquet_is_written_in_bounded_groups():
    parquet = require_module("pyarrow.parquet")
    write_labelled([0] * 2001)
    caffedb.export("db", "many.parquet")
    caffedb.build(caffedb.sources.arrays(pixels(5, 1, 2400, 2400), [0] * 5), "large")
    caffedb.export("large", "large.parquet")
    for name, sizes in {"many": [1000, 1000, 1], "large": [3, 2]}.items():
        footer = parquet.read_metadata(f"{name}.parquet")
        assert [footer.row_group(n).num_rows for n in range(footer.num_row_groups)] == sizes


@pytest.mark.parametrize("form", FORMS)
def test_encoded_records_keep_their_bytes(form):
    contents = [file_of(photo(seed=seed), "jpg") for seed in range(30)]
    assert exported_files(write_files(*contents), form) == contents


@pytest.mark.parametrize("form", FORMS)
def test_a_fault_in_a_late_record_leaves_nothing(form):
    whole = file_of(pixels(64, 64, 3), "jpg")
    with pytest.raises(caffedb.DataError, match=r"'00000030'.*cut short"):
        exported_files(write_files(*[whole] * 30, whole[:-900]), form)
    assert sorted(os.listdir()) == ["db", "x.jpg"]


@pytest.mark.parametrize("form", FORMS[2:])
def test_gray_floats_keep_their_values(form):
    image = pixels(1, 3, 4) / np.float32(-7)
    [content] = exported_files(write_lmdb("db", numbered([datum_bytes(image)])), form)
    assert_same(opened(content), image[0])


@pytest.mark.parametrize("form", FORMS[1:])
def test_colour_floats_are_refused_by_name(form):
    write_lmdb("db", numbered([datum_bytes(np.ones((3, 2, 2), "f4"))]))
    with pytest.raises(caffedb.DataError, match=r"float records.*\.npz"):
        exported_files("db", form)


@pytest.mark.parametrize("form", FORMS)
def test_a_readers_decode_is_honoured(form):
    gray = pixels(24, 32)
    colour = file_of(photo(), "bmp" if form != "out.tar" else "png")
    db = caffedb.Reader(write_files(file_of(gray), colour), decode="color")
    converted, kept = exported_files(db, form)
    assert_same(opened(converted), np.dstack([gray] * 3))
    assert kept == colour


def test_a_readers_decode_is_honoured_in_an_array():
    gray = pixels(24, 32)
    write_files(file_of(gray), file_of(photo()))
    caffedb.export(caffedb.Reader("db", decode="color"), "a.npz")
    assert_same(np.load("a.npz")["images"], np.stack([[gray] * 3, bgr(photo())]))


def test_an_array_refuses_an_image_that_decode_turns():
    exif = Image.Exif()
    exif[0x0112] = 6
    write_files(file_of(photo(), "jpg"), file_of(photo(), "jpg", exif=exif))
    with pytest.raises(caffedb.DataError, match=r"'00000001'.*3x24x32, 3x32x24"):
        caffedb.export(caffedb.Reader("db", decode="color"), "a.npz")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stored", ["rgb", "bgr", "encoded"])
@pytest.mark.parametrize("served", ["rgb", "bgr"])
def test_files_have_true_colours_in_any_channel_order(form, stored, served):
    if stored == "encoded":
        write_files(file_of(photo()))
    else:
        with caffedb.Writer("db", channel_order=stored) as out:
            out.write(bgr(photo())[:: -1 if stored == "rgb" else 1])
    [content] = exported_files(caffedb.Reader("db", channel_order=served), form)
    assert_same(opened(content), photo())


def test_a_stated_order_is_honoured_for_encoded_records():
    write_files(file_of(photo()[:, :, ::-1]))
    [content] = exported_files("db", "folder", channel_order="rgb")
    assert_same(opened(content), photo())


def test_class_folders_keep_the_original_names(cli):
    keys = ["a/Tom.JPEG", "b/tom.jpeg", "old rex.v2.png", "é", "a/Tom.JPEG"]
    contents = [file_of(photo(seed=seed), "jpg") for seed in range(6)]
    with caffedb.Writer("db", class_names=["cats", "dogs", "unused"]) as out:
        for number, (key, label) in enumerate(zip(keys, [0, 0, 1, 1, 1], strict=True)):
            out.write_encoded(contents[number], label, key=f"{number:08d}_{key}")
        out.write_encoded(contents[5], 1, key="00000005")
    assert cli("export", "db", "out", "--by-class").err == ""
    paths = ["cats/Tom.JPEG", "cats/tom_1.jpeg", "dogs/old rex.v2.jpg", "dogs/é.jpg"]
    paths += ["dogs/Tom.JPEG", "dogs/00000005.jpg"]
    assert files_in("out") == sorted(paths)
    assert [Path("out", path).read_bytes() for path in paths] == contents


def test_numbers_as_class_folders_sort_as_numbers(cli):
    write_labelled(range(11))
    assert cli("export", "db", "out", "--by-class").err == ""
    assert files_in("out") == [f"{label:02d}/{label:08d}.png" for label in range(11)]


@pytest.mark.parametrize(
    ("labels", "names", "words"),
    [
        ([0, 1], ["dog", "cat"], "'cat' gets 0, not 1; 'dog' gets 1, not 0"),
        ([0, 2], ["a", "b", "c"], "'c' gets 1, not 2"),
        ([1, 2], None, "'1' gets 0, not 1"),
        ([0, 1], ["T-shirt/top", "Trouser"], "'T-shirt/top' is 'T-shirt_top'"),
        ([0, 1], ["crane", "crane"], "'crane' is 'crane_1'"),
    ],
)
def test_class_folders_warn_of_what_changes(cli, labels, names, words):
    write_labelled(labels, names)
    assert words in cli("export", "db", "out", "--by-class").err


def test_class_folders_hold_only_what_images_takes(cli):
    gray = pixels(4, 5)
    write_files(file_of(gray, "pgm"), file_of(np.dstack([gray] * 3), "gif"))
    cli("export", "db", "out", "--by-class")
    assert files_in("out") == ["0/00000000.ppm", "0/00000001.png"]
    assert_same(np.array(Image.open("out/0/00000001.png").convert("L")), gray)
