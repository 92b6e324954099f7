"""A pair is one dataset, and nothing leaks from one set into another."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from promises.slips import (
    CLASSES,
    PARTS,
    flip,
    grays,
    images_of,
    paired_positions,
    positions_in,
    refused,
    refused_in_python,
    run,
    write,
    write_pair,
)

import caffedb
from caffedb import Reader
from caffedb.sources import database

import nets
from support import assert_same, pixels, require_module, save_image, write_images

ALL = list(range(12))
CORNERS = [[0.25, 0.25, 0.5, 0.75]]


@pytest.fixture
def images():
    """Those of the pair `db` and `db_y`."""
    return write_pair("db", grays())


def picture(path):
    with Image.open(path) as image:
        return np.array(image)


def write_boxes(path):
    with caffedb.Writer(path, class_names=["background", *CLASSES]) as out:
        for n, image in enumerate(grays(6)):
            out.write(image, boxes=caffedb.Boxes(CORNERS, [1 + n % 3]))


def write_files(folder, images):
    for n, image in enumerate(images):
        save_image(f"{folder}/{n}.png", image[0])


def file_keys(count):
    return [f"{n:08}_{n}.png" for n in range(count)]


# Tools that only look follow the sidecar.


def test_info_describes_the_targets_of_paired_images(cli, images):
    for given, selected in [
        ("db", images),
        (Reader("db"), images),
        (Reader("db")[3:5], images[3:5]),
    ]:
        info = caffedb.info(given)
        assert (info.target_kind, list(info.target_names or ())) == ("mask", PARTS)
        assert info.target_counts == Counter((selected % 3).ravel().tolist())
    assert run(cli, "info db").out == run(cli, "info db --targets db_y").out
    assert Reader("db")[0].label == 0


def test_ls_shows_and_selects_by_the_targets_of_paired_images(cli):
    write_pair("db", grays(3) // 6 * 3 + np.uint8([1, 2, 1])[:, None, None, None])
    lines = run(cli, "ls db").out.splitlines()
    assert [("road" in line, "sky" in line) for line in lines] == [(1, 0), (0, 1), (1, 0)]
    assert run(cli, "ls db --label sky").out.splitlines() == lines[1:2]


def test_show_draws_the_targets_of_paired_images(cli, images):
    run(cli, "show db -o followed.png")
    run(cli, "show db -o given.png --targets db_y")
    assert_same(picture("followed.png"), picture("given.png"))
    run(cli, "show db -o bare.png --no-targets")
    assert not np.array_equal(picture("bare.png"), picture("given.png"))


@pytest.mark.parametrize("rows", [slice(None), [7, 2]])
def test_grid_draws_the_targets_of_a_reader_of_paired_images(images, rows):
    expected = caffedb.grid(Reader("db", targets="db_y")[rows])
    assert_same(np.array(caffedb.grid(Reader("db")[rows])), np.array(expected))


def test_verify_checks_the_targets_of_paired_images(cli, images):
    assert "db_y" in run(cli, "verify db").out
    flip("db_y", 7)
    assert cli.run("verify", "db").status == 1
    assert "db_y" in " ".join(caffedb.verify("db").errors)


def test_the_targets_are_found_after_both_halves_have_moved(images):
    Path("moved").mkdir()
    for half in ("db", "db_y"):
        shutil.move(half, "moved")
    assert caffedb.info("moved/db").target_kind == "mask"


# Tools that write take both halves, or stop.


def test_export_takes_the_targets_along(cli, images):
    run(cli, "export db all")
    caffedb.export(Reader("db")[[2, 7]], "some")
    for folder, rows in [("all", ALL), ("some", [2, 7])]:
        masks = [picture(file) for file in sorted(Path(folder).glob("masks/*"))]
        assert np.array_equal(masks, images[rows, 0] % 3)
    run(cli, "export db bare --no-targets")
    assert not Path("bare/masks").exists()


@pytest.mark.parametrize("out", ["out.tar", "out.parquet"])
def test_an_exported_pair_is_built_again_with_or_without_its_targets(cli, images, out):
    if out.endswith("parquet"):
        require_module("pyarrow")
    run(cli, f"export db {out}")
    run(cli, f"build images {out} new --gray --labels-out new_y")
    assert paired_positions(images, "new") == ALL
    run(cli, f"build images {out} bare --gray --no-targets")
    assert_same(images_of("bare"), images)


@pytest.mark.parametrize(
    ("command", "parts"),
    [("copy db a", "a"), ("copy db a --shuffle", "a"), ("split db a b", "ab")],
)
def test_paired_images_are_copied_with_their_targets_or_expressly_without(
    cli, images, command, parts
):
    refused(cli, command, "--labels-out", "--no-targets")
    run(cli, f"{command} --labels-out " + " ".join(f"{part}_y" for part in parts))
    assert sorted(n for part in parts for n in paired_positions(images, part)) == ALL
    for part in parts:
        shutil.rmtree(part)
        shutil.rmtree(f"{part}_y")
    run(cli, f"{command} --no-targets")
    assert sorted(n for part in parts for n in positions_in(images, images_of(part))) == ALL
    run(cli, "copy a again")


@pytest.mark.parametrize(
    ("given", "rows"),
    [(lambda: "db", ALL), (lambda: Reader("db"), ALL), (lambda: Reader("db")[2:], ALL[2:])],
    ids=["a path", "a Reader", "a selection"],
)
def test_python_does_not_leave_the_targets_behind_either(images, given, rows):
    refused_in_python(lambda: caffedb.build(database(given()), "new"), "no.targets")
    refused_in_python(lambda: caffedb.split(given(), "a", "b"), "no.targets")
    caffedb.build(database(given()), "new", labels_out="new_y")
    assert paired_positions(images, "new") == rows
    caffedb.split(given(), "a", "b", labels_out=["a_y", "b_y"])
    assert sorted(paired_positions(images, "a") + paired_positions(images, "b")) == rows
    caffedb.build(database(given(), no_targets=True), "bare")
    assert_same(images_of("bare"), images[rows])
    assert sum(part.count for part in caffedb.split(given(), "c", "d", no_targets=True)) == len(
        rows
    )


def test_labels_out_alone_takes_the_targets_through_a_merge_and_an_append(cli, images):
    both = np.concatenate([images, write_pair("more", grays(seed=1))])
    run(cli, "copy db more all --labels-out all_y")
    run(cli, "copy more db --labels-out db_y --append")
    assert paired_positions(both, "all") == paired_positions(both, "db") == list(range(24))


def test_a_label_database_may_be_copied_by_itself(cli, images):
    run(cli, "copy db_y masks")
    assert_same(images_of("masks"), images % 3)


@pytest.mark.parametrize(
    "command", ["copy more_y db_y", "copy more db", "copy plain db", "copy more_y copied_y"]
)
def test_neither_half_grows_alone(cli, images, command):
    write("plain", write_pair("more", grays(seed=1)), labels=[0] * 12)
    run(cli, "copy db copied --targets db_y --labels-out copied_y")
    refused(cli, f"{command} --append")


@pytest.fixture(params=["of another pair", "shuffled apart"])
def strangers(request, cli, images):
    """Makes `wrong`, which has the keys of `db` and other masks."""
    if request.param == "of another pair":
        write_pair("other", grays(seed=1))
        shutil.copytree("other_y", "wrong")
    else:
        run(cli, "copy db_y wrong --shuffle")


@pytest.mark.parametrize(
    "command",
    [
        "copy db new --labels-out new_y",
        "copy db good --labels-out good_y --append",
        "split db a b --labels-out a_y b_y",
        "export db out",
        "show db",
        "info db",
    ],
)
def test_no_command_takes_targets_that_are_not_the_images_own(cli, strangers, command):
    write_pair("good", grays(seed=2))
    refused(cli, f"{command} --targets wrong", "wrong")
    run(cli, f"{command} --targets db_y")


def test_python_takes_no_targets_that_are_not_the_images_own(strangers):
    refused_in_python(lambda: Reader("db", targets="wrong"), "wrong")
    refused_in_python(lambda: Reader("db", targets=Reader("wrong")), "wrong")
    refused_in_python(
        lambda: caffedb.build(database("db", targets="wrong"), "new", labels_out="new_y"), "wrong"
    )
    assert not caffedb.verify("db", targets="wrong").ok


def test_another_pairs_masks_under_the_old_name_are_not_followed(cli, images):
    write_pair("other", grays(seed=1))
    shutil.rmtree("db_y")
    shutil.move("other_y", "db_y")
    refused(cli, "export db out", "db_y")
    refused(cli, "copy db new --labels-out new_y", "db_y")
    run(cli, "copy db new --no-targets")
    assert_same(images_of("new"), images)


@pytest.mark.parametrize(
    "command",
    [
        "copy db_y new_y --targets db --labels-out new --rename 1=2",
        "copy db_y new_y --targets db --labels-out new",
        "split db_y a_y b_y --targets db --labels-out a b",
        "export db_y out --targets db",
    ],
)
def test_swapped_halves_are_refused(cli, images, command):
    refused(cli, command, "db_y")
    run(cli, "copy db new --targets db_y --labels-out new_y --rename road=sky")
    batch = Reader("new", targets="new_y").read()
    assert_same(batch.images, images)
    assert np.array_equal(batch.labels, images[:, 0] % 3 > 0)


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("export db out.npz", 12),
        ("export db out --by-class", 12),
        ("export boxes out.npz", 6),
        ("export boxes out.tar", 6),
        ("export boxes out --by-class", 6),
    ],
)
def test_an_export_that_cannot_hold_the_targets_needs_no_targets(cli, images, command, count):
    write_boxes("boxes")
    refused(cli, command, "--no-targets")
    run(cli, f"{command} --no-targets")
    if command.endswith(".npz"):
        with np.load("out.npz") as arrays:
            assert_same(arrays["images"], grays(count))
    elif command.endswith(".tar"):
        with tarfile.open("out.tar") as tar:
            assert sum(name.endswith(".png") for name in tar.getnames()) == count
    else:
        assert len(list(Path("out").rglob("*.png"))) == count


@pytest.mark.parametrize("path", ["db", "boxes"])
def test_export_from_python_drops_targets_only_on_request(images, path):
    write_boxes("boxes")
    refused_in_python(lambda: caffedb.export(path, "out.npz"), "no.targets")
    assert caffedb.export(path, "out.npz", no_targets=True) == len(Reader(path))


@pytest.mark.parametrize(
    "labels_of",
    [
        lambda db: [db[n].label for n in range(6)],
        lambda db: [record.label for record in db],
        lambda db: [db.get(key).label for key in db.keys()],
        lambda db: db[:].read().labels,
        lambda db: [label for batch in db.batches(4) for label in batch.labels],
    ],
    ids=["index", "iteration", "get", "read", "batches"],
)
def test_the_labels_of_a_database_of_boxes_are_its_boxes(labels_of):
    write_boxes("boxes")
    found = labels_of(Reader("boxes"))
    assert all(isinstance(boxes, caffedb.Boxes) for boxes in found)
    assert [boxes.labels.tolist() for boxes in found] == [[1], [2], [3]] * 2
    assert [boxes.corners.tolist() for boxes in found] == [CORNERS] * 6
    assert list(labels_of(Reader("boxes", boxes=False))) == [-1] * 6


def test_pytorch_gets_the_boxes_from_a_path():
    require_module("torch")
    for_torch = require_module("caffedb.torch")
    write_boxes("boxes")
    _, targets = next(iter(for_torch.batches("boxes", 2)))
    for target in (for_torch.Dataset("boxes")[1][1], targets[1]):
        assert isinstance(target, dict)
        assert (target["labels"].tolist(), target["boxes"].tolist()) == ([2], [[1, 1, 2, 3]])


def test_targets_that_are_given_take_the_place_of_the_boxes():
    write_boxes("boxes")
    masks = write("masks", grays(6) % 3)
    assert np.array_equal(Reader("boxes", targets="masks").read().labels, masks[:, 0])


def test_target_kind_says_that_a_foreign_database_holds_masks(cli):
    masks = np.kron(grays(4) % 2 * 2, np.ones((2, 2), "u1"))
    write_images("masks", masks, [0] * 4)
    refused(cli, "copy masks new --height 12 --width 12", "--target-kind")
    run(cli, "copy masks new --height 12 --width 12 --target-kind mask")
    assert Reader("new").target_kind == "mask"
    assert_same(images_of("new"), np.kron(masks[..., ::2, ::2], np.ones((3, 3), "u1")))


def test_target_kind_says_that_gray_targets_are_pictures(cli):
    np.savez("in.npz", images=grays(), labels=grays(seed=1)[:, 0])
    run(cli, "build arrays in.npz db --layout chw --labels-out db_y --target-kind image")
    source = caffedb.sources.arrays(grays(), grays(seed=1)[:, 0], layout="chw", target_kind="image")
    caffedb.build(source, "new", labels_out="new_y")
    assert Reader("db_y").target_kind == Reader("new_y").target_kind == "image"


# Sets do not leak.


@pytest.mark.parametrize(
    "options",
    [
        "--val-fraction 0.2",
        "--val-fraction 0.2 --seed 1",
        "--folds 5 --fold 3",
        r"--val-fraction 0.2 --group p\d+",
    ],
)
def test_a_split_keeps_equal_images_on_one_side(cli, options):
    """Each patient has two images, which another patient has too."""
    images = grays(40)
    keys = [f"{n:08}_p{n // 2}_{n % 2}.png" for n in range(80)]
    write("db", np.concatenate([images, images]), np.arange(80) % 2, keys)
    run(cli, f"split db a b {options}")
    train, val = (positions_in(images, images_of(part)) for part in "ab")
    assert not set(train) & set(val)
    assert (len(train), len(val)) == (64, 16)


def test_a_split_of_a_pair_keeps_equal_images_together_in_every_fold():
    images = write_pair("db", np.concatenate([grays(), grays()]))
    folds = []
    for fold in range(3):
        parts = {"targets": "db_y", "labels_out": ["a_y", "b_y"], "overwrite": True}
        caffedb.split("db", "a", "b", folds=3, fold=fold, **parts)
        folds += paired_positions(images, "b")
        assert not set(paired_positions(images, "a")) & set(paired_positions(images, "b"))
    assert sorted(folds) == sorted(ALL * 2)


def test_images_are_equal_in_a_split_whatever_their_labels_and_storage():
    images = grays(20)
    with caffedb.Writer("db") as out:
        out.write_batch(images, [0] * 20)
        for image in images:
            out.write_encoded(save_image("0.png", image[0]).read_bytes(), 1)
    caffedb.split("db", "a", "b", val_fraction=0.25)
    train, val = (positions_in(images, images_of(part)) for part in "ab")
    assert not set(train) & set(val)
    assert len(val) == 10


@pytest.mark.parametrize(
    ("options", "val"),
    [
        ({}, [1, 6, 11]),
        ({"val_fraction": 0.25, "seed": 7}, [8, 14, 16, 17, 18, 24, 27, 28]),
        ({"folds": 4, "fold": 2, "seed": 1}, [1, 5, 6, 12, 20, 25, 28]),
        ({"group": r"p\d+", "val_fraction": 0.2}, [12, 13, 14, 27, 28, 29]),
        (
            {"groups": np.arange(30) // 2, "folds": 5, "fold": 0, "seed": 3},
            [10, 11, 12, 13, 20, 21],
        ),
    ],
)
def test_a_seed_splits_distinct_images_as_it_always_has(options, val):
    images = write("db", grays(30), keys=[f"{n:08}_p{n // 3}_{n}.png" for n in range(30)])
    caffedb.split("db", "a", "b", **options)
    assert positions_in(images, images_of("b")) == val


@pytest.fixture(params=["file names", "running numbers"])
def train(request):
    """The images of `train`. Its 3 and 4 are in `val`, under the keys of its 0 and 1."""
    keys = file_keys if request.param == "file names" else lambda count: None
    images = write("train", grays(6), keys=keys(6))
    write("val", np.concatenate([images[3:5], grays(1, seed=1)]), keys=keys(3))
    write("apart", grays(3, seed=2), keys=keys(3))
    return images


def test_without_a_database_goes_by_its_pixels(cli, train):
    run(cli, "copy train clean --without val")
    assert_same(images_of("clean"), train[[0, 1, 2, 5]])
    assert [line[0] for line in run(cli, "ls train --without val").out.splitlines()] == [*"0125"]
    caffedb.export("train", "clean.npz", without="val")
    with np.load("clean.npz") as arrays:
        assert_same(arrays["images"], train[[0, 1, 2, 5]])


def test_without_a_database_that_shares_no_image_is_refused(cli, train):
    refused(cli, "copy train clean --without apart", "apart")
    refused_in_python(lambda: caffedb.export("train", "out", without="apart"), "apart")


def test_only_matches_images_that_have_no_names_by_their_pixels(cli, images):
    write("chosen", images[[9, 4]])
    run(cli, "copy db new --targets db_y --labels-out new_y --only chosen")
    assert paired_positions(images, "new") == [4, 9]


def test_a_label_database_is_selected_by_keys_unless_they_were_numbered_again(cli, images):
    run(cli, "copy db mixed --targets db_y --labels-out mixed_y --shuffle --limit 4")
    refused(cli, "copy db_y masks --only mixed", "mixed")
    run(cli, "copy db first --targets db_y --labels-out first_y --limit 4")
    run(cli, "copy db_y masks --only first")
    run(cli, "copy db_y others --without first")
    assert_same(np.concatenate([images_of("masks"), images_of("others")]), images % 3)


@pytest.mark.parametrize("slip", ["the other way round", "before a shuffle"])
def test_lines_of_duplicates_that_are_about_other_records_are_refused(cli, train, slip):
    lines, source = Path("leaks.txt"), "train"
    if slip == "the other way round":
        lines.write_text(run(cli, "duplicates val train").out)
    else:
        lines.write_text(run(cli, "duplicates train val").out)
        source = "mixed"
        caffedb.build(database(Reader("train")[[3, 4, 5, 0, 1, 2]]), "turned")
        run(cli, "copy turned mixed --shuffle")
        assert positions_in(train, images_of("mixed"))[3:5] != [3, 4]
    refused(cli, f"copy {source} clean --without leaks.txt", "leaks.txt")
    lines.write_text(run(cli, f"duplicates {source} val").out)
    run(cli, f"copy {source} clean --without leaks.txt")
    assert sorted(positions_in(train, images_of("clean"))) == [0, 1, 2, 5]


@pytest.mark.parametrize("command", ["copy db new", "export db out", "ls db", "show db"])
def test_a_misspelt_name_for_without_is_refused(cli, command):
    images = write("db", grays(4), keys=file_keys(4))
    Path("names.txt").write_text("1.png\n2.pgn\n")
    refused(cli, f"{command} --without names.txt", "names.txt", "2.pgn")
    Path("names.txt").write_text("1.png\n2.png\n")
    run(cli, "copy db new --without names.txt")
    assert_same(images_of("new"), images[[0, 3]])


def test_a_group_pattern_that_groups_nothing_is_refused(cli):
    images = write("db", grays(), keys=[f"{n:08}_patient{n // 3}_{n % 3}.png" for n in ALL])
    refused(cli, "split db a b --val-fraction 0.25 --group patient.*", "--group")
    refused_in_python(lambda: caffedb.split("db", "a", "b", group="patient.*"), "group")
    run(cli, r"split db a b --val-fraction 0.25 --group patient\d+")
    first, *rest = positions_in(images, images_of("b"))
    assert (first % 3, rest) == (0, [first + 1, first + 2])


@pytest.mark.parametrize("command", ["copy db new --shuffle", "copy db more new"])
def test_a_number_that_starts_several_keys_stays_in_them(cli, command):
    keys = [f"{17 + n // 2:08}_{n % 2}.png" for n in ALL]
    images = grays()
    write("db", images[:8], keys=keys[:8])
    write("more", images[8:], keys=keys[8:])
    assert "Warning" not in run(cli, command).err
    rows = positions_in(images, images_of("new"))
    assert Reader("new").keys() == [f"{n:08}_{keys[row]}".encode() for n, row in enumerate(rows)]


# Labels that mean different things are not mixed.


@pytest.fixture
def sets(cli):
    """`named`, `numbers` and `unlabelled`, which have three images each."""
    write_files("flat", grays(3))
    Path("list.txt").write_text("0.png 0\n1.png 1\n2.png 2\n")
    Path("classes.txt").write_text("\n".join(CLASSES))
    run(cli, "build images flat named --gray --list list.txt --classes classes.txt")
    run(cli, "build images flat numbers --gray --list list.txt")
    run(cli, "build images flat unlabelled --gray --no-labels")


@pytest.mark.parametrize(
    "command",
    [
        "build images flat named --gray --no-labels --append",
        "build images flat numbers --gray --no-labels --append",
        "build images flat unlabelled --gray --list list.txt --append",
        "build images flat numbers --gray --list list.txt --classes classes.txt --append",
        "copy unlabelled named --append",
        "copy named unlabelled --append",
        "copy named numbers --append",
        *(f"copy {two} new" for two in ("named unlabelled", "unlabelled named")),
        *(f"copy {two} new" for two in ("numbers unlabelled", "unlabelled numbers")),
        *(f"copy {two} new" for two in ("named numbers", "numbers named")),
    ],
)
def test_names_bare_numbers_and_missing_labels_are_not_mixed(cli, sets, command):
    refused(cli, command)


@pytest.mark.parametrize("paths", [["named", "numbers"], ["numbers", "named"]])
def test_named_and_unnamed_classes_are_read_as_one_once_both_have_names(cli, sets, paths):
    refused_in_python(lambda: Reader(paths), "numbers")
    run(cli, "copy numbers renamed --classes classes.txt")
    db = Reader(["renamed", "named"])
    assert [db.class_names[label] for label in db.labels] == CLASSES * 2


def test_bare_numbers_may_be_appended_to_named_classes(cli, sets):
    run(cli, "copy numbers named --append")
    db = Reader("named")
    assert [db.class_names[label] for label in db.labels] == CLASSES * 2


def build_columns(cli, path, headings):
    write_files("flat", grays(3))
    rows = [f"{n}.png" + f",{n + 30.5}" * len(headings.split(",")) for n in range(3)]
    Path(f"{path}.csv").write_text("\n".join([f"path,{headings}", *rows]))
    run(cli, f"build images flat {path} --gray --list {path}.csv --labels-out {path}_y")


@pytest.mark.parametrize(
    "command",
    [
        "build images flat age --gray --list {}.csv --labels-out age_y --append",
        "copy {0} age --targets {0}_y --labels-out age_y --append",
        "copy age {0} new --targets age_y --targets {0}_y --labels-out new_y",
    ],
)
def test_a_column_is_not_added_to_one_of_another_name(cli, command):
    for path, heading in [("age", "age"), ("weight", "weight"), ("more", "age")]:
        build_columns(cli, path, heading)
    refused(cli, command.format("weight"), "age", "weight")
    run(cli, command.format("more"))
    grown = Reader("new_y" if "new" in command else "age_y")
    assert list(grown.target_names) == ["age"]
    assert grown.read().images.ravel().tolist() == [30.5, 31.5, 32.5] * 2


# Nets.


def errors_of(cli, net):
    Path("net.prototxt").write_text(net)
    errors = caffedb.verify("net.prototxt").errors
    assert cli.run("verify", "net.prototxt").status == bool(errors)
    return " ".join(errors)


def in_phases(train, test, **options):
    return "".join(
        nets.data(source, extra=f"include {{ phase: {phase} }}", **options)
        for source, phase in [(train, "TRAIN"), (test, "TEST")]
    )


@pytest.mark.parametrize(
    ("other", "remedy"),
    [
        ({"class_names": CLASSES[::-1]}, "--classes train"),
        ({"class_names": ["cat", "fox"], "labels": [0, 1] * 6}, "--classes train"),
        ({"channel_order": "rgb"}, "--channel-order bgr"),
    ],
)
def test_a_net_whose_sets_mean_different_things_is_an_error(cli, other, remedy):
    usual = {"class_names": CLASSES, "channel_order": "bgr"}
    write("train", pixels(12, 3, 4, 4), **usual)
    write("held_out", pixels(12, 3, 4, 4, seed=1), **usual | other)
    assert "held_out" in errors_of(cli, in_phases("train", "held_out") + nets.head())
    run(cli, f"copy held_out mended {remedy}")
    assert not errors_of(cli, in_phases("train", "mended") + nets.head())


@pytest.mark.parametrize(("headings", "is_error"), [("y,x", True), ("x,z", True), ("x,y", False)])
def test_a_net_whose_sets_have_other_columns_is_an_error(cli, headings, is_error):
    build_columns(cli, "train", "x,y")
    build_columns(cli, "val", headings)
    net = in_phases("train", "val", tops=["data"])
    net += in_phases("train_y", "val_y", name="targets", tops=["label"])
    net += nets.head(2).replace("SoftmaxWithLoss", "EuclideanLoss")
    assert bool(errors_of(cli, net)) == is_error


@pytest.mark.parametrize(
    ("setting", "word"), [("crop_size: 3", "crop"), ("mirror: true", "mirror")]
)
def test_a_net_that_crops_or_mirrors_a_pair_at_random_is_an_error(cli, images, setting, word):
    assert word in errors_of(cli, nets.pair("db_y", setting))
    assert not errors_of(cli, nets.pair("db_y"))


@pytest.mark.parametrize(("renamed", "half"), [("x_y", ""), ("x", "_y")])
def test_a_half_whose_other_was_renamed_is_not_appended_to(cli, renamed, half):
    write_pair("x", grays())
    write_pair("more", grays(seed=1))
    Path(renamed).rename("renamed")
    refused(cli, f"copy more{half} x{half} --append --no-targets", "one half of a pair")


@pytest.mark.parametrize(
    ("part", "count"), [("part-00001", 6), ("part-00001/data.mdb", 6), ("", 12)]
)
def test_a_part_of_a_pair_is_followed_to_the_same_part_of_its_targets(cli, part, count):
    images = write_pair("whole", grays())
    run(cli, "copy whole x --labels-out x_y --shards 2")
    run(cli, f"copy x/{part} out --labels-out out_y")
    assert paired_positions(images, "out") == list(range(12 - count, 12))


def test_a_pair_that_is_named_by_its_file_is_followed_to_its_targets(cli):
    images = write_pair("x", grays())
    run(cli, "copy x/data.mdb out --labels-out out_y")
    assert paired_positions(images, "out") == list(range(12))


def test_a_database_of_only_label_0_joins_named_classes_only_if_that_is_meant(cli):
    write("db", grays(), class_names=CLASSES)
    write("zeros", grays(4, seed=1), [0] * 4)
    refused(cli, "copy zeros db --append", "only the label 0", "--classes db")
    run(cli, "copy zeros db --append --classes db --target-kind class")
    assert caffedb.Reader("db").labels[12:].tolist() == [0] * 4


@pytest.mark.parametrize("out", ["folder", "out.tar"])
def test_images_without_labels_have_none_after_an_export(cli, out):
    save_image("scans/0.png", grays()[0, 0])
    run(cli, "build images scans bare --no-labels --gray")
    again = run(cli, f"export bare {out}").out.partition("again: caffedb ")[2]
    run(cli, again.replace("\\", "/").replace('"', ""))
    write("labelled", grays())
    refused(cli, "copy labelled DB both", "DB has none")


def test_images_without_labels_are_each_given_one_or_left_out(cli):
    for number, image in enumerate(grays(3)):
        save_image(f"scans/{number}.png", image[0])
    run(cli, "build images scans bare --no-labels")
    Path("fixes").write_text("0.png 0\n2.png 1\n")
    refused(cli, "copy bare out --relabel fixes", "gives none to 1 record", "1.png", "--only")
    Path("kept").write_text("0.png\n2.png\n")
    run(cli, "copy bare out --relabel fixes --only kept")
    assert caffedb.Reader("out").labels.tolist() == [0, 1]


def test_vectors_are_not_said_to_be_pictures(cli):
    write("vectors", np.ones((4, 3, 1, 1), np.float32))
    refused(cli, "copy vectors out --target-kind image", "check --target-kind")


@pytest.mark.parametrize("seed", range(6))
def test_groups_that_share_images_with_a_third_stay_together(seed):
    images = grays(8)
    images[[2, 3]] = images[[1, 0]]
    write("db", images, [0] * 8)
    groups = [0, 1, 2, 2, 3, 4, 5, 6]
    caffedb.split("db", "train", "val", groups=groups, val_fraction=0.4, seed=seed)
    assert not set(positions_in(images, images_of("train"))) & set(
        positions_in(images, images_of("val"))
    )


def test_images_that_were_all_relabelled_to_0_do_not_fit_their_old_label_database(cli):
    source = caffedb.sources.arrays(grays(), np.arange(12) % 3, class_names=CLASSES, layout="chw")
    caffedb.build(source, "x", labels_out="y")
    caffedb.build(database("x", relabel=[0] * 12, no_targets=True), "zeros")
    refused(cli, "copy zeros out --targets y --labels-out out_y", "8 images", "another label")


def test_a_number_without_a_name_does_not_take_that_of_a_longer_list(cli):
    write("long", grays(), class_names=CLASSES)
    write("short", grays(seed=1), class_names=CLASSES[:2])
    refused(cli, "copy long short both", "the number 2, which has no name")


def test_ignored_pixels_stay_ignored_in_an_append_whatever_they_are_called(cli):
    for path, names in (
        ("x", ["road", "sky"]),
        ("more", ["sky", "road", *["(unused)"] * 253, "void"]),
    ):
        masks = np.tile(np.uint8([0, 1, 1, 255]), (2, 4, 1))
        source = caffedb.sources.arrays(grays(2), masks, layout="chw", class_names=names)
        caffedb.build(source, path, labels_out=f"{path}_y")
    run(cli, "copy more x --append --labels-out x_y")
    assert Reader("x", targets="x_y")[-1].label[0].tolist() == [1, 0, 0, 255]


def test_a_stranger_in_the_place_of_the_targets_is_not_followed(cli):
    write_pair("x", grays())
    write_pair("other", grays(seed=1))
    shutil.rmtree("x_y")
    Path("other_y").rename("x_y")
    assert "no longer in x_y" in run(cli, "info x").err


@pytest.mark.parametrize("field", ["label_names", "class_names"])
def test_vectors_keep_the_names_of_their_labels_in_either_form(cli, field):
    write("x", grays())
    write("y", np.ones((12, 5, 1, 1), np.float32), class_names=CLASSES)
    run(cli, "copy x x2 --targets y --labels-out y2")
    fields = json.loads(Path("y2/caffedb.json").read_text())
    fields[field] = fields.pop("label_names")
    Path("y2/caffedb.json").write_text(json.dumps(fields))
    assert (Reader("y2").target_kind, Reader("y2").class_names) == ("vector", CLASSES)


@pytest.mark.parametrize(
    "command",
    [
        "copy db new --no-targets --without a --without b",
        "copy db new --no-targets --relabel=a --relabel b",
        "export db new --only a --only b",
        "split db new val --no-targets --group a --group b",
        "build arrays db.npz new --labels-key a --labels-key b",
        "verify db --targets a --targets db_y",
    ],
)
def test_the_first_of_two_values_is_not_dropped(cli, images, command):
    refused(cli, command, "is given 2 times")


def test_a_later_number_still_overrides_an_earlier_one(cli, images):
    run(cli, "copy db new --labels-out new_y --limit 5 --limit 2")
    assert paired_positions(images, "new") == [0, 1]


def test_without_goes_by_the_images_of_a_label_database(cli, images):
    """The keys of the validation set are those of three innocent records."""
    write_pair("val", images[[8, 9, 11]])
    kept = [0, 1, 2, 3, 4, 5, 6, 7, 10]
    run(cli, "copy db new --labels-out new_y --without val_y")
    assert paired_positions(images, "new") == kept
    run(cli, "copy db_y masks --without val")
    assert_same(images_of("masks"), images[kept] % 3)
    with pytest.warns(caffedb.DataWarning, match="holds masks"):
        caffedb.export(Reader("db_y")[7:], "some.npz", without="val")
    assert_same(np.load("some.npz")["images"], images[[7, 10]] % 3)


def test_without_does_not_go_by_images_that_are_out_of_step(cli, images):
    run(cli, "copy db val --no-targets --limit 2")
    run(cli, "copy db mixed --no-targets --shuffle")
    shutil.rmtree("db")
    Path("mixed").rename("db")
    run(cli, "copy db_y masks --without val")
    assert_same(images_of("masks"), images[2:] % 3)


def test_halves_of_other_merges_are_no_pair(cli, images):
    write_pair("other", grays(seed=1))
    caffedb.build(caffedb.sources.arrays(grays(seed=2), layout="chw", no_labels=True), "by_hand")
    run(cli, "copy db_y other_y masks")
    run(cli, "copy db by_hand both --no-targets")
    refused_in_python(lambda: Reader("both", targets="masks"), "different pairs")


def test_one_namesake_does_not_pass_for_groups(cli):
    names = [f"cat/patient{n // 4}_{n % 4}.png" for n in range(11)] + ["dog/patient0_0.png"]
    write("db", grays(), keys=names)
    refused(cli, "split db a b --group patient.*", "10 of its 12 names")
    run(cli, r"split db a b --group patient\d+_\d --val-fraction 0.5")


def test_files_of_one_name_may_be_the_groups(cli):
    write("db", grays(11), keys=[f"{eye}/p{n}.png" for eye in "LR" for n in range(6)][:11])
    run(cli, "split db a b --group p.* --val-fraction 0.5")
    train, val = ({key[2:] for key in Reader(path).keys()} for path in "ab")
    assert (len(train | val), train & val) == (6, set())


def test_an_export_keeps_a_number_that_is_no_running_one(cli):
    write("db", grays(2), keys=["00000017_0.png", "00000017_1.png"])
    run(cli, "export db out")
    names = sorted(path.name for path in Path("out/images").iterdir())
    assert names == ["00000000_00000017_0.png", "00000001_00000017_1.png"]


def test_two_copies_of_a_pair_part_when_each_gets_other_records(cli, images):
    run(cli, "copy db few --labels-out few_y --limit 3")
    for seed, name in enumerate("ab", 1):
        run(cli, f"copy db {name} --labels-out {name}_y")
        new = grays(3, seed)
        source = caffedb.sources.arrays(new, new[:, 0] % 3, layout="chw", class_names=PARTS)
        caffedb.build(source, name, labels_out=f"{name}_y", append=True)
    refused_in_python(lambda: Reader("a", targets="b_y"), "different pairs")
    assert paired_positions(np.concatenate([images, new]), "b") == list(range(15))
    run(cli, "copy a_y masks --only few")
    assert_same(images_of("masks"), images[:3] % 3)


@pytest.mark.parametrize(
    ("of_images", "of_masks"),
    [
        ("--width 4 --resize-mode crop", "--width 4"),
        ("--width 4 --resize-mode crop", "--width 4 --resize-mode pad"),
        ("--width 4 --resize-mode crop", "--width 2 --resize-mode crop"),
    ],
)
def test_halves_that_were_framed_apart_are_refused(cli, images, of_images, of_masks):
    run(cli, f"copy db new --no-targets --height 2 {of_images}")
    run(cli, f"copy db_y new_y --height 2 {of_images}")
    run(cli, f"copy db_y other_y --height 2 {of_masks}")
    assert_same(Reader("new", targets="new_y").read().labels, images[:, 0, 1:3] % 3)
    refused_in_python(lambda: Reader("new", targets="other_y"), "do not line up")
    refused_in_python(lambda: Reader(["new"] * 2, targets=["new_y", "other_y"]), "do not line up")
    run(cli, "copy new last --no-targets --height 2 --width 2 --resize-mode crop")
    run(cli, "copy other_y last_y --height 2 --width 2 --resize-mode crop")
    refused_in_python(lambda: Reader("last", targets="last_y"), "do not line up")


def test_a_crop_keeps_images_with_their_vectors_and_with_masks_made_for_it(cli):
    vectors = np.arange(24, dtype="f4").reshape(12, 2)
    caffedb.build(caffedb.sources.arrays(grays(), vectors, layout="chw"), "db", labels_out="db_y")
    run(cli, "copy db new --no-targets --height 2 --width 4 --resize-mode crop")
    assert_same(Reader("new", targets="db_y").read().labels, vectors)
    masks = write("masks", images_of("new") % 3)
    assert_same(Reader("new", targets="masks").read().labels, masks[:, 0])


def test_images_without_labels_get_none_by_way_of_an_npz(cli):
    images = pixels(4, 3, 4, 4)
    source = caffedb.sources.arrays(images, layout="chw", channel_order="rgb", no_labels=True)
    caffedb.build(source, "db")
    write("labelled", images, channel_order="rgb")
    run(cli, "export db out.npz")
    run(cli, "build arrays out.npz again --layout chw")
    assert_same(images_of("again", channel_order="rgb"), images)
    refused(cli, "copy again labelled --append", "has none")
    np.savez("own.npz", images=images, keys=[3, 2, 1, 0])
    run(cli, "build arrays own.npz own --layout chw")
    assert Reader("own").labels.tolist() == [3, 2, 1, 0]


def test_the_advice_for_a_test_sets_masks_renumbers_them(cli, images):
    masks = images[:, 0] % 3
    source = caffedb.sources.arrays(grays(seed=1), 2 - masks, layout="chw", class_names=PARTS[::-1])
    caffedb.build(source, "val", labels_out="val_y")

    def net(targets):
        layers = in_phases("db", "val", tops=["data"])
        layers += in_phases("db_y", targets, name="masks", tops=["label"])
        return layers + nets.head(kind="Convolution")

    assert "`caffedb copy --classes db_y`" in errors_of(cli, net("val_y"))
    run(cli, "copy val_y new_y --classes db_y")
    assert errors_of(cli, net("new_y")) == ""
    assert_same(images_of("new_y")[:, 0], masks)
