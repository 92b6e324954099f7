"""Each image gets its own mask, boxes and columns, where another's would fit as well."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import caffedb

from annotations import bright_part, in_pixels, voc, write_photos, write_text
from image_files import exif, saved
from support import needs, photo, require_module, save_image, words_of

BUILD = "build", "images"
YOLO = "--box-format", "yolo"
WHOLE = 0, 0, 8, 8
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


@pytest.fixture(autouse=True)
def _images(here):
    require_module("cv2")


def write_images(folder, *names):
    write_photos(dict.fromkeys(names, ((8, 8), [])), folder)


def absolute_list(*paths):
    return "--list", write_text("list.txt", "\n".join(map(os.path.abspath, paths)))


def box_labels(database="db"):
    return [boxes.labels.tolist() for _, _, boxes in caffedb.Reader(database, boxes=True)]


def mask_values():
    return [mask.max() for _, _, mask in caffedb.Reader("db", targets="targets")]


def write_mask(path, value):
    save_image(path, np.full((8, 8), value, "u1"))


@pytest.mark.parametrize(("root", "boxes"), [("set", "set"), (".", "set"), ("set", "labels")])
def test_absolute_paths_find_their_own_boxes(cli, root, boxes):
    write_images("set", "a.png", "c.png", "deep/a.png", "deep/b.png", "deep/c.png")
    for kind, name in enumerate(("a", "c", "deep/a", "deep/b")):
        write_text(f"{boxes}/{name}.txt", f"{kind} .5 .5 1 1")
    listed = absolute_list("set/deep/a.png", "set/deep/b.png", "set/deep/c.png")
    cli(*BUILD, root, "db", *listed, "--boxes", boxes, *YOLO)
    assert box_labels() == [[3], [4], []]


def test_absolute_paths_find_their_own_masks_and_else_go_by_their_names(cli):
    write_images("set", "a.png", "deep/a.png", "deep/b.png")
    for value, name in enumerate(("a.png", "deep/a.png", "b.png"), 1):
        write_mask(f"masks/{name}", value)
    listed = absolute_list("set/a.png", "set/deep/a.png", "set/deep/b.png")
    build = *BUILD, "set", "db", *listed, "--masks", "masks", "--labels-out", "targets"
    assert (cli(*build).err, mask_values()) == ("", [1, 2, 3])
    os.remove("masks/deep/a.png")
    cli.refuses(*build, "--overwrite", saying=["has no mask, such as masks/deep/a.png"])


@pytest.mark.parametrize(
    ("root", "masks", "mask"),
    [("set/day", "set", "a.png"), ("other", "set", "a.png"), (".", "masks", "day/a.png")],
)
def test_an_absolute_path_takes_neither_itself_nor_a_namesakes_mask(cli, root, masks, mask):
    write_mask("set/day/a.png", 77)
    write_mask("masks/a.png", 2)
    write_mask(f"{masks}/{mask}", 1)
    os.mkdir("other")
    options = "--masks", masks, "--labels-out", "targets"
    cli(*BUILD, root, "db", *absolute_list("set/day/a.png"), *options)
    assert mask_values() == [1]


@needs("symbolic links")
@pytest.mark.parametrize(("root", "listed"), [("link", "set/day/a.png"), ("set", "set/out/a.png")])
def test_an_absolute_path_counts_from_its_root_through_a_link(cli, root, listed):
    write_images(".", "set/a.png", "set/day/a.png", "night/a.png")
    os.symlink("set", "link")
    os.symlink("../night", "set/out")
    write_mask("masks/a.png", 1)
    build = *BUILD, root, "db", *absolute_list(listed), "--masks", "masks", "--labels-out", "y"
    cli.refuses(*build, saying=[f"has no mask, such as masks/{listed[4:]}"])


def test_absolute_paths_with_masks_among_the_images(cli):
    write_images("set", "deep/a.png")
    write_mask("set/deep/a_mask.png", 7)
    options = "--mask-suffix", "_mask", "--labels-out", "targets"
    cli(*BUILD, "set", "db", *absolute_list("set/deep/a.png"), *options)
    assert mask_values() == [7]


def test_one_mask_for_two_namesakes_gets_a_warning(cli):
    write_images("set", "x/a.png", "y/a.png")
    write_mask("masks/a.png", 1)
    options = "--masks", "masks", "--labels-out", "targets", "--overwrite"
    for second, is_doubtful in (("set/y/a.png", True), ("set/x/a.png", False)):
        outcome = cli(*BUILD, "set", "db", *absolute_list("set/x/a.png", second), *options)
        assert ("as does its namesake" in outcome.err) == is_doubtful


def test_a_listed_image_with_an_unusual_ending_has_its_boxes(cli):
    write_images("set", "a.png", "b.png")
    os.rename("set/b.png", "set/b.photo")
    for kind, name in enumerate("ab"):
        write_text(f"set/{name}.txt", f"{kind} .5 .5 1 1")
    listed = write_text("list.txt", "a.png\nb.photo")
    cli(*BUILD, "set", "db", "--list", listed, "--boxes", "set", *YOLO)
    assert box_labels() == [[1], [2]]


def test_a_whole_folder_without_yolos_files_gets_a_warning(cli):
    write_images("set", "train/images/a.png", "train/images/b.png", "valid/images/c.png")
    write_text("set/train/labels/a.txt", "0 .5 .5 1 1")
    outcome = cli(*BUILD, "set", "db", "--boxes", "set/train/labels", *YOLO)
    assert "no image in set/valid/images has a file" in outcome.err


@pytest.mark.parametrize("names", ["1,cat\n2,dog", "background\ncat\ndog"])
def test_yolos_zero_without_a_class_is_never_skipped(cli, names):
    write_images("set", "a.png", "b.png")
    for kind, name in enumerate("ab"):
        write_text(f"set/{name}.txt", f"{kind} .5 .5 1 1")
    build = *BUILD, "set", "db", "--boxes", "set", *YOLO, "--skip-bad", "--classes"
    cli.refuses(*build, write_text("names", names), saying=["a.txt, line 1: its class is 0"])
    cli(*build, write_text("names", "cat\ndog"))
    assert in_pixels("db") == [[("cat", *WHOLE)], [("dog", *WHOLE)]]


@pytest.mark.parametrize(
    ("classes", "numbers", "is_doubtful"),
    [
        ("pets", (1, 1), True),
        ("pets", (1, 2), True),
        ("pets", (0, 1), False),
        ("pets.txt", (1, 2), True),
        ("pets.txt", (1, 1), False),
    ],
)
def test_yolo_files_that_may_count_from_one_get_a_warning(cli, classes, numbers, is_doubtful):
    write_images("set", "a.png", "b.png")
    for kind, name in zip(numbers, "ab", strict=True):
        write_text(f"set/{name}.txt", f"{kind} .5 .5 1 1")
    with caffedb.Writer("pets", class_names=["background", "cat", "dog"]) as writer:
        writer.write(photo(8, 8)[None, ..., 0], boxes=caffedb.Boxes([[0, 0, 1, 1]], [1]))
    write_text("pets.txt", "cat\ndog")
    build = *BUILD, "set", "db", "--boxes", "set", *YOLO, "--skip-bad", "--overwrite", "--classes"
    warning = "no box has class 0, which gets the name 'cat'"
    assert (warning in cli(*build, classes).err) == is_doubtful
    if is_doubtful:
        assert cli(*build, write_text("advised", "background\ncat\ndog")).err == ""
        assert in_pixels("db") == [[(("cat", "dog")[kind - 1], *WHOLE)] for kind in numbers]
        cli("copy", "db", "earlier")
        assert cli(*build, "earlier").err == ""


@pytest.mark.parametrize("out", ["folder", "table.parquet"])
def test_a_first_class_named_background_builds_back(cli, out):
    require_module("cv2" if out == "folder" else "pyarrow")
    with caffedb.Writer("db", class_names=["none_of_the_above", "background", "cat"]) as writer:
        writer.write(photo(8, 8)[None, ..., 0], boxes=caffedb.Boxes([[0, 0, 1, 1]] * 2, [1, 2]))
    cli("export", "db", out)
    cli(*BUILD, out, "again", "--boxes", f"{out}/annotations.json" if out == "folder" else out)
    assert box_labels("again") == [[1, 2]]
    assert caffedb.Reader("again").class_names == caffedb.Reader("db").class_names


def test_a_database_of_masks_names_yolos_classes_as_its_class_file_would(cli):
    write_images("set", "a.png")
    write_mask("masks/a.png", 1)
    write_text("set/a.txt", "1 .5 .5 1 1")
    names = "--classes", write_text("names", "background\ncat\ndog")
    cli(*BUILD, "set", "x", "--masks", "masks", "--labels-out", "y", *names)
    cli(*BUILD, "set", "db", "--boxes", "set", *YOLO, "--classes", "y")
    assert in_pixels("db") == [[("cat", *WHOLE)]]
    refusal = cli.refuses("copy", "db", "db2", *names, saying=["drop it with"])
    advice = words_of(refusal.err.partition("drop it with")[2])
    assert advice == ["--rename", "background=0"]
    cli("copy", "db", "db2", *names, *advice)
    assert box_labels("db2") == [[1]]


def write_parquet(path, image_path, **columns):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    image = {"bytes": saved("PNG", photo(8, 8)), "path": image_path}
    parquet.write_table(arrow.Table.from_pylist([{"image": image, **columns}]), path)
    return path


def test_parquets_columns_take_the_order_of_classes(cli):
    columns = "--label-column", "cat", "--label-column", "dog", "--labels-out", "targets"
    table = write_parquet("a.parquet", "a.png", cat=1, dog=2)
    cli(*BUILD, table, "db", *columns, "--classes", write_text("names", "dog\ncat"))
    db = caffedb.Reader("db", targets="targets")
    assert (db.target_names, db[0].label.tolist()) == (["dog", "cat"], [2, 1])


def test_parquets_boxes_are_not_matched_by_row_numbers(cli):
    for kind, (name, image) in enumerate((("train", None), ("test", None), ("named", "a.png"))):
        write_parquet(f"{name}.parquet", image, objects={"bbox": [WHOLE], "category": [kind]})
    write_images("set", "a.png")
    cli(*BUILD, "set", "by name", "--boxes", "named.parquet")
    assert box_labels("by name") == [[3]]
    build = *BUILD, "test.parquet", "db", "--skip-bad", "--boxes"
    cli.refuses(*build, "train.parquet", saying=["give the same files"], status=2)
    cli(*build, os.path.abspath("test.parquet"))
    assert box_labels() == [[2]]


@pytest.mark.parametrize(
    ("root", "folders", "odd"),
    [
        ("set/train", ("val", "train"), "val/1.png"),
        ("train/images", ("valid/images", "valid/images"), "valid/images/1.png"),
        ("a/b", ("/home/ann", "/home/bob"), "/home/bob/2.png"),
        ("set/val", ("C:/valid", "C:/valid"), None),
        ("a/b", ("train", "train"), None),
    ],
)
def test_a_row_that_names_another_folder_gets_a_warning(cli, root, folders, odd):
    write_images(root, "1.png", "2.png")
    rows = [f"{folder}/{number}.png,cat,0,0,8,8" for number, folder in enumerate(folders, 1)]
    outcome = cli(*BUILD, root, "db", "--boxes", write_text("a.csv", HEADER + "\n".join(rows)))
    assert f"'{odd}' is taken for" in outcome.err if odd else outcome.err == ""


@pytest.mark.parametrize(
    ("corners", "size"), [((20, 10, 60, 50), (80, 160)), ((30, 20, 70, 60), (160, 80))]
)
def test_boxes_of_a_turned_image_that_was_resized_later(cli, corners, size):
    image = np.zeros((40, 80, 3), "u1")
    image[5:25, 10:30] = 255
    Path("set").mkdir()
    Path("set/a.jpg").write_bytes(saved("JPEG", image, exif=exif(6), quality=100))
    write_text("set/a.xml", voc([("cat", *corners)], size))
    assert "EXIF" not in cli(*BUILD, "set", "db", "--boxes", "set").err
    assert bright_part(caffedb.Reader("db")[0].image) == [15, 10, 35, 30]
    assert in_pixels("db") == [[("cat", 15, 10, 35, 30)]]


@pytest.mark.parametrize(
    ("turn", "width", "is_doubtful"), [(1, 8, False), (3, 9, True), (6, 9, False), (6, 8, True)]
)
def test_a_mask_that_may_have_been_upright_gets_a_warning(cli, turn, width, is_doubtful):
    Path("set").mkdir()
    Path("set/a.jpg").write_bytes(saved("JPEG", photo(8, width), exif=exif(turn)))
    save_image("masks/a.png", np.ones((8, width), "u1"))
    outcome = cli(*BUILD, "set", "db", "--masks", "masks", "--labels-out", "targets")
    assert ("if it was drawn on the upright image" in outcome.err) == is_doubtful
    Path("masks/a.png").write_bytes(saved("PNG", np.ones((8, width), "u1"), exif=exif(turn)))
    assert cli(*BUILD, "set", "x", "--masks", "masks", "--labels-out", "y").err == ""


@pytest.mark.parametrize(
    ("classes", "names", "vector"),
    [("eel dog cat", "eel dog cat", [3, 1, 2]), ("eel fox cat", "dog cat eel", [1, 2, 3])],
)
def test_headed_columns_take_the_order_of_classes(cli, classes, names, vector):
    write_images("set", "a.png")
    listed = write_text("list.csv", "filename,dog,cat,eel\na.png,1,2,3\n")
    options = "--labels-out", "targets", "--classes", write_text("c", classes.replace(" ", "\n"))
    outcome = cli(*BUILD, "set", "db", "--list", listed, *options)
    assert ("keep their own names and order" in outcome.err) == (classes != names)
    db = caffedb.Reader("db", targets="targets")
    assert (db.target_names, db[0].label.tolist()) == (names.split(), vector)


def test_one_hot_columns_headed_from_one(cli):
    write_images("set", "a.png", "b.png")
    listed = write_text("list.csv", "filename,1,2,3\na.png,0,0,1\nb.png,1,0,0\n")
    cli(*BUILD, "set", "db", "--list", listed, "--one-hot")
    db = caffedb.Reader("db")
    assert [db.class_names[label] for label in db.labels] == ["3", "1"]


def test_nan_in_json_is_no_tag(cli):
    write_images("set", "a.png", "b.png")
    rows = [{"file_name": "a.png", "tags": "x"}, {"file_name": "b.png", "tags": float("nan")}]
    listed = write_text("list.jsonl", "\n".join(map(json.dumps, rows)))
    cli(*BUILD, "set", "db", "--list", listed, "--tags", " ", "--labels-out", "targets")
    assert [tags.tolist() for _, _, tags in caffedb.Reader("db", targets="targets")] == [[1], [0]]


@pytest.mark.parametrize("gap", ["nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "\\N"])
def test_a_tag_that_may_mark_a_missing_value_gets_a_warning(cli, gap):
    write_images("set", "a.png", "b.png")
    listed = write_text("list.csv", f"image,tags\na.png,x\nb.png,{gap}\n")
    outcome = cli(*BUILD, "set", "db", "--list", listed, "--tags", " ", "--labels-out", "targets")
    assert f"{gap}' becomes a tag, though it may mark a missing value" in outcome.err


@pytest.mark.parametrize(
    "line", ["0,0,0,0,sky", "0,0,0,sky,0.5", "0 0 0 255 sky", "0 0 0 sky 1", "0 0 0 sky 1 up"]
)
def test_a_further_number_after_a_colour_is_no_part_of_its_name(cli, line):
    write_images("set", "a.png")
    write_mask("masks/a.png", 0)
    build = *BUILD, "set", "db", "--masks", "masks", "--labels-out", "targets", "--mask-colors"
    cli.refuses(*build, write_text("colours", line), saying=["has more numbers"])
    for clear in (
        '0,0,0,"2 wheels"',
        '0 0 0 "zone 2"',
        "0,0,0,zone 2",
        "0 0 0\tzone 2",
        "0 0 0 b2",
    ):
        cli(*build, write_text("colours", clear), "--overwrite")
        assert caffedb.Reader("targets").target_names == [clear[6:].strip('"')]


@pytest.mark.parametrize(
    ("images", "targets", "warnings"),
    [
        ("images/val", "targets/train", 1),
        ("test/images", "train/targets", 1),
        ("images/val", "targets/valid", 0),
        ("train/images", "targets", 0),
        ("images", "train/targets", 0),
        ("dev/images/val", "dev/targets/train", 1),
    ],
)
def test_targets_of_another_split(cli, images, targets, warnings):
    write_images(images, "0.png")
    write_mask(f"{targets}/0.png", 1)
    write_text(f"{targets}/0.txt", "0 .5 .5 1 1")
    build = *BUILD, images, "db", "--overwrite"
    with_boxes = cli(*build, *absolute_list(f"{images}/0.png"), "--boxes", targets, *YOLO)
    with_masks = cli(*build, "--masks", targets, "--labels-out", "masks")
    assert [own.err.count("another split") for own in (with_boxes, with_masks)] == [warnings] * 2


def test_no_image_is_its_own_mask(cli):
    write_images("set", "a.jpg")
    write_mask("set/a.png", 1)
    write_mask("set/b.png", 1)
    build = *BUILD, "set", "db", "--list", write_text("list", "a.jpg\nb.png"), "--labels-out", "m"
    cli.refuses(*build, "--mask-suffix", ".png", saying=["line 2", "its own mask"])


def masked(value, names):
    write_images("set", "a.png")
    write_mask("masks/a.png", value)
    known = "--classes", write_text("classes", names)
    return *BUILD, "set", "db", "--masks", "masks", "--labels-out", "targets", *known, "--overwrite"


@pytest.mark.parametrize(("value", "warnings"), [(1, 0), (2, 1), (255, 0)])
def test_a_value_of_a_mask_that_has_no_name(cli, value, warnings):
    assert cli(*masked(value, "cat\ndog")).err.count("the names in --classes are for") == warnings


def test_the_class_file_of_labelme_counts_from_its_background(cli):
    cli(*masked(1, "__ignore__\n_background_\ncat"))
    assert caffedb.Reader("targets").target_names == ["_background_", "cat"]


def test_labels_that_only_fill_a_list_of_masks(cli):
    build = *masked(7, "sky\nroad"), "--list", write_text("list", "a.png 0")
    assert "add --no-labels" in cli(*build).err
    assert "holds the value 7" in cli(*build, "--no-labels").err
    assert cli(*build, "--mask-colors", write_text("colours", "7,7,7,road\n0,0,0,sky")).err == ""
    assert mask_values() == [1]
    write_text("list", "a.png 1")
    assert cli(*build, "--mask-colors", write_text("colours", "7,7,7,tar\n0,0,0,sky")).err == ""
    assert mask_values() == [0]


def test_one_class_folder_is_no_filler(cli):
    write_images("set", "cat/a.png")
    write_mask("masks/cat/a.png", 1)
    build = *BUILD, "set", "db", "--masks", "masks", "--labels-out", "targets"
    assert cli(*build, "--classes", write_text("classes", "cat\ndog")).err == ""


def test_a_column_of_masks_beside_the_label_is_read_when_it_is_named(cli):
    write_images("set", "a.png")
    write_mask("set/m.png", 2)
    table = "--list", write_text("list", "image,mask,label\na.png,m.png,1")
    build = *BUILD, "set", "db", *table, "--overwrite"
    assert cli(*build).err == ""
    cli.refuses(*build, "--labels-out", "targets", saying=["'mask'", "--label-column"], status=2)
    assert cli(*build, "--labels-out", "targets", "--label-column", "label").err == ""
    assert caffedb.Reader("db", targets="targets").read().labels.tolist() == [[1]]
    assert cli(*build, "--labels-out", "targets", "--label-column", "mask").err == ""
    assert mask_values() == [2]


@pytest.mark.parametrize("names", ["0 none\n1 cat\n2 dog", "BG\ncat\ndog", "cat\ndog"])
def test_the_numbers_of_ssd_are_those_that_the_classes_state(cli, names):
    write_images("set", "a.png")
    write_text("boxes/a.txt", "1 0 0 8 8")
    boxes = "--boxes", "boxes", "--box-format", "ssd"
    cli(*BUILD, "set", "db", *boxes, "--classes", write_text("classes", names))
    assert (box_labels(), caffedb.Reader("db").class_names[1:]) == ([[1]], ["cat", "dog"])


def test_a_class_of_boxes_that_may_mark_a_missing_value(cli):
    write_images("set", "a.png")
    table = write_text("boxes.csv", f"{HEADER}a.png,cat,0,0,8,8\na.png,nan,0,0,8,8")
    assert "may mark a missing value" in cli(*BUILD, "set", "db", "--boxes", table).err
