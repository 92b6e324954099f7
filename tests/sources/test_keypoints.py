"""Keypoints, from tables and arrays to a database and back."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from promises.slips import refused, refused_in_python, run

import caffedb
from caffedb import Reader, sources
from caffedb.proto.datum_pb2 import Datum

from image_files import exif
from support import assert_same, lmdb_items, photo, pixels, require_module, save_image

NAN = float("nan")
POINTS = np.float32([[[1.5, 2], [30, 4]], [[NAN, NAN], [7, 8]], [[9, 10], [NAN, NAN]]])
IMAGES = pixels(3, 1, 24, 32)
BUILD = "build images faces x --list list --target-kind keypoints --labels-out y"
NAMED = "path,eye_x,eye_y,nose_x,nose_y\na.png,1.5,2,30,4\nb.png,,,7,8\nc.png,9,10,,\n"
NAMES = ["eye", "nose"]


def json_lines(*cells):
    rows = zip("abc", cells, strict=True)
    return "".join(
        json.dumps({"file": f"{n}.png", "id": 7, "keypoints": c}) + "\n" for n, c in rows
    )


LISTS = {
    "named": (NAMED, NAMES),
    "tabs": (NAMED.replace(",", "\t"), NAMES),
    "German": (NAMED.replace(",", ";").replace("1.5", "1,5"), NAMES),
    "R": (NAMED.replace(",,,", ",NA,NA,").replace(",,", ",NaN,nan"), NAMES),
    "half a point": (NAMED.replace(",,,", ",3,,"), NAMES),
    "numbered": (NAMED.replace("eye_x,eye_y,nose_x,nose_y", "X0,Y0,X1,Y1"), ["0", "1"]),
    "no header": (NAMED.partition("\n")[2], None),
    "pandas' header": (NAMED.replace("eye_x,eye_y,nose_x,nose_y", "0,1,2,3"), None),
    "Caffe's": ("a.png 1.5 2 30 4\nb.png nan nan 7 8\nc.png 9 10 nan nan\n", None),
    "CelebA's": (
        "3\neye_x eye_y nose_x nose_y\na.png 1.5  2 30  4\nb.png NaN NaN 7 8\nc.png 9 10 NaN NaN\n",
        NAMES,
    ),
    "other columns and orders": (
        "label,y_eye,y_nose,path,x_eye,x_nose,age\n"
        "m,2,4,a.png,1.5,30,5\nf,,8,b.png,,7,6\nf,10,,c.png,9,,7\n",
        NAMES,
    ),
    "a list in a cell": (
        'path,points\na.png,"[(1.5, 2), (30, 4)]"\n'
        'b.png,"[[nan, nan], [7, 8]]"\nc.png,9 10 nan nan',
        None,
    ),
    "a pair in each cell": (
        'path,p1,p2\na.png,"(1.5, 2)","(30, 4)"\nb.png,,"(7, 8)"\nc.png,"(9, 10)",NA\n',
        None,
    ),
    "beside a box": (
        NAMED.replace("path,", "path,bbox_x,bbox_y,")
        .replace("png,", "png,1,1,")
        .replace("e_x", "e (x)")
        .replace("e_y", "e (y)"),
        NAMES,
    ),
    "JSON": (json_lines([1.5, 2, 30, 4], [None, None, 7, 8], [9, 10, NAN, NAN]), None),
    "JSON pairs": (json_lines([[1.5, 2], [30, 4]], [None, [7, 8]], [[9, 10], [None, None]]), None),
}


def write(text=NAMED):
    for seed, name in enumerate("abc"):
        save_image(f"faces/{name}.png", photo(24, 32, seed))
    Path("list").write_text(text)


def assert_has(points, names=None, images="x", targets="y"):
    db = Reader(images, targets=targets, verify=True)
    assert (db.target_kind, db.target_names) == ("keypoints", names)
    assert_same(db.read().labels, np.float32(points))
    assert_same(db[-1].label, np.float32(points[-1]))


@pytest.mark.parametrize("form", LISTS)
def test_a_list(cli, form):
    write(LISTS[form][0])
    assert run(cli, BUILD).err == ""
    assert_has(POINTS, LISTS[form][1])


def test_a_source_can_be_sent_to_another_process():
    write()
    source = sources.images("faces", "list", target_kind="keypoints", height=48, width=64)
    caffedb.build(pickle.loads(pickle.dumps(source)), "x", labels_out="y")
    assert_has(POINTS * 2 + 0.5, NAMES)


def test_a_record_is_a_vector_of_x_and_y(cli):
    write()
    run(cli, BUILD)
    datum = Datum.FromString(lmdb_items("y")[0][1])
    assert (datum.channels, datum.height, datum.width) == (4, 1, 1)
    assert datum.float_data == [1.5, 2, 30, 4]


def test_columns_are_chosen_and_named(cli):
    write()
    run(cli, f"{BUILD} --label-column nose_y --label-column nose_x")
    assert_has(POINTS[:, 1:], ["nose"])
    Path("names").write_text("nose\neye\n")
    run(cli, f"{BUILD} --classes names --overwrite")
    assert_has(POINTS[:, ::-1], ["nose", "eye"])
    write(LISTS["no header"][0])
    run(cli, f"{BUILD} --classes names --overwrite")
    assert_has(POINTS, ["nose", "eye"])


@pytest.mark.parametrize(
    ("text", "options", "saying"),
    [
        ("a.png 1 2 3\n", "", ["list", "pairs of x and y", "has 3"]),
        ("a.png 1\n", "", ["list", "two numbers for each point"]),
        ("a.png cat\n", "", ["line 1", "'cat' is not"]),
        ("a.png b.png\n", "", ["names files"]),
        ("a.png 1 inf\n", "", ["line 1", "'inf' is not"]),
        ("a.png 5 5\nb.png 49 3\n", "", ["line 2", "b.png", "x 49", "far outside"]),
        ("a.png 5 5 3 37\n", "", ["point 1", "y 37"]),
        ("a.png 5 5 -1 -1\n", "", ["point 1", "missing point as NaN"]),
        ("a.png 5 5 0 0 7 7\nb.png 5 5 0 0 0 0\n", "", ["line 2", "point 1", "mark a missing"]),
        ("a.png 5 5\nb.png 0 0\n", "", ["line 2", "mark a missing", "add 0.01 to x"]),
        ("a.png 0.21 0.3 0.7 0.94\n", "", ["fractions", "--target-kind vector"]),
        ("a.png" + " 5 6 2 9 9 1" * 4, "", ["COCO's visibility"]),
        (NAMED.replace("nose_y", "nsoe_y"), "", ["'nose_x' has no column for its other"]),
        ("a.png" + " 5 6 0.9 9 9 0.3" * 4, "", ["a confidence"]),
        ("path,nose_row,nose_col\na.png,5,6\n", "", ["do not show the points", "--label-column"]),
        (NAMED, "--label-column eye_x --label-column nose_x", ["'eye_x' has no column"]),
        ("path,x1,y1,v1\na.png,0,0,0\n", "", ["'v1' may mark"]),
        (NAMED, "--label-column eye_x --label-column eye_y --label-column nose_x", ["'nose_x'"]),
    ],
)
def test_a_list_that_is_refused(cli, text, options, saying):
    write(text)
    refused(cli, f"{BUILD} {options}", *saying)


def test_columns_of_any_name_are_taken_in_the_order_that_is_given(cli):
    write("path,row,column\na.png,5,6\n")
    run(cli, f"{BUILD} --label-column column --label-column row")
    assert_has([[[6, 5]]])


def test_an_empty_cell_among_what_may_be_points_names_their_kind(cli):
    write()
    refused(cli, "build images faces x --list list --labels-out y", "line 3", "kind keypoints")


def test_points_are_held_against_the_side_of_the_image_that_they_were_placed_on(cli):
    save_image("faces/a.png", photo(8, 40), exif=exif(6))
    Path("list").write_text("a.png 39 0")
    run(cli, f"{BUILD} --drawn-on stored")
    assert_has([[[7, 39]]])
    refused(cli, f"{BUILD} --drawn-on upright --overwrite", "far outside")
    Path("list").write_text("a.png 7 5")
    for side, point in (("stored", [2, 7]), ("upright", [7, 5])):
        run(cli, f"{BUILD} --drawn-on {side} --overwrite --resume")
        assert_has([[point]])


def test_an_only_point_may_be_beside_the_corner(cli):
    write("a.png 0.01 0\nb.png 0 9\n")
    run(cli, BUILD)
    assert_has([[[0.01, 0]], [[0, 9]]])


def test_a_point_may_lie_a_little_beyond_its_image(cli):
    write("a.png -3 5 33 30 0 0\n")
    run(cli, f"{BUILD} --height 48 --width 64")
    assert_has([[[-5.5, 10.5], [66.5, 60.5], [0.5, 0.5]]])
    run(cli, f"{BUILD} --height 24 --width 24 --resize-mode crop --overwrite")
    assert_has(np.full((1, 3, 2), NAN))


def from_npz(points):
    np.savez("faces.npz", images=IMAGES, landmarks=points)
    return sources.arrays("faces.npz", target_kind="keypoints")


def from_hdf5(points):
    with require_module("h5py").File("faces.h5", "w") as file:
        file.update(data=IMAGES, label=points)
    return sources.arrays("faces.h5", target_kind="keypoints")


def from_dataset(points):
    return sources.dataset(list(zip(IMAGES, points, strict=True)), target_kind="keypoints")


ROUTES = [from_npz, from_hdf5, from_dataset]


@pytest.mark.parametrize("shape", [(2, 2), (4,), (4, 1, 1), (1, 2, 2)])
@pytest.mark.parametrize("route", ROUTES)
def test_arrays(route, shape):
    caffedb.build(route(POINTS.astype("f8").reshape(3, *shape)), "x", labels_out="y")
    assert_has(POINTS)


@pytest.mark.parametrize(
    ("points", "words"),
    [
        (np.full((3, 2, 3), 5), "2x3"),
        (np.full((3, 2, 4), 5), "2x4"),
        (np.full((3, 5), 5), "has 5"),
        (np.arange(12).reshape(3, 4) / 12, "fractions"),
        (np.array([[5, 5], [5, 5], [5, 99]]), "item 2.*y 99"),
        (np.array([[5, 5], [5, np.inf], [5, 5]]), "item 1.*y inf"),
    ],
)
@pytest.mark.parametrize("route", ROUTES)
def test_arrays_that_are_refused(route, points, words):
    with pytest.raises(caffedb.DataError, match=words):
        caffedb.build(route(points), "x", labels_out="y")


def test_points_in_a_dataset_turn_with_their_photo():
    with Image.open(save_image("a.jpg", photo(24, 32), exif=exif(6))) as picture:
        items = [(picture, [[3, 5]])]
        refused_in_python(lambda: sources.dataset(items, target_kind="keypoints"), "drawn_on=")
        source = sources.dataset(items, target_kind="keypoints", drawn_on="stored")
        caffedb.build(source, "x", labels_out="y")
    assert_has([[[18, 3]]])


def test_a_reader_as_a_dataset_keeps_its_kind(cli):
    write()
    run(cli, BUILD)
    caffedb.build(sources.dataset(Reader("x", targets="y")), "x2", labels_out="y2")
    assert_has(POINTS, NAMES, "x2", "y2")


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_stored_numbers_are_said_to_be_keypoints(cli, shape):
    points = np.nan_to_num(POINTS)
    caffedb.build(sources.arrays(IMAGES, points.reshape(3, *shape)), "x", labels_out="old")
    run(cli, "copy old y --target-kind keypoints")
    assert_has(points)
    caffedb.build(sources.arrays(IMAGES, points.reshape(3, *shape) / 32), "x2", labels_out="y2")
    refused(cli, "copy y2 y3 --target-kind keypoints", "y2", "fractions")


@pytest.mark.parametrize(("point", "halves"), [([-1, -1], "y"), ([5, 90], "x --labels-out y2")])
def test_every_stored_point_is_checked_when_it_is_said_to_be_one(cli, point, halves):
    points = np.array([[5, 5]] * 40 + [point])
    caffedb.build(sources.arrays(pixels(41, 1, 24, 32), points), "x", labels_out="y")
    refused(cli, f"copy {halves} new --target-kind keypoints", "y, key '00000040'", "point 0")


def test_names_and_arrays_that_are_not_those_of_the_points():
    np.savez("faces.npz", images=IMAGES, landmarks=POINTS, labels=[0, 1, 2])
    options = {"target_kind": "keypoints", "class_names": [*NAMES, "chin"]}
    refused_in_python(lambda: sources.arrays("faces.npz", **options), "labels_key=")
    refused_in_python(lambda: sources.arrays(IMAGES, POINTS, **options), "3 points .* has 2")


@pytest.mark.filterwarnings("ignore:.*NaN or infinite")
def test_infinity_is_no_missing_point():
    caffedb.build(sources.arrays(IMAGES[:1], [[np.inf, 1]]), "x", labels_out="y")
    sidecar = Path("y/caffedb.json")
    sidecar.write_text(sidecar.read_text().replace('"vector"', '"keypoints"'))
    assert "NaN or infinite" in caffedb.verify("y").errors[0]


def test_an_export_is_built_back_as_the_kind_that_is_stated(cli):
    write("path,x1,y1\na.png,9,5\n")
    run(cli, "build images faces old --list list --labels-out old_y")
    run(cli, "export old out")
    build = "build images out x --list out/list.txt --labels-out y --short-side 12 --overwrite"
    refused(cli, build, "--target-kind keypoints")
    refused(cli, f"{build} --target-kind mask", "leave out --target-kind")
    run(cli, f"{build} --target-kind vector")
    assert Reader("x", targets="y")[0].label.tolist() == [9, 5]
    run(cli, f"{build} --target-kind keypoints")
    assert_has([[[4.25, 2.25]]], ["1"])


def test_a_point_that_was_stored_builds_back_wherever_it_has_come_to_lie(cli):
    write("a.png -0.75 -0.75\nb.png 9 9")
    run(cli, f"{BUILD} --height 48 --width 64")
    run(cli, run(cli, "export x out").out.partition("again: caffedb ")[2])
    assert_has([[[-1, -1]], [[18.5, 18.5]]], None, "DB", "LABELS_DB")


def test_stored_columns_in_another_order_are_refused_until_they_are_in_pairs(cli):
    write("path,x1,x2,y1,y2\na.png,1,3,2,4\n")
    run(cli, "build images faces x --list list --labels-out old")
    refused(cli, "copy old y --target-kind keypoints", "copy --classes")
    Path("order").write_text("x1\ny1\nx2\ny2\n")
    run(cli, "copy old paired --classes order")
    run(cli, "copy paired y --target-kind keypoints")
    assert_has([[[1, 2], [3, 4]]], ["1", "2"])


def test_an_append_goes_by_the_names(cli):
    write()
    run(cli, BUILD)
    write(NAMED.replace("eye_x,eye_y,nose_x,nose_y", "nose_x,nose_y,eye_x,eye_y"))
    run(cli, f"{BUILD} --append")
    assert_has([*POINTS, *POINTS[:, ::-1]], NAMES)
    write(NAMED.replace("eye", "ear"))
    refused(cli, f"{BUILD} --append", "the points 'eye', 'nose'")


def test_the_tools(cli):
    write()
    run(cli, BUILD)
    lines = run(cli, "ls x").out.splitlines()
    assert lines[1].split("\t")[3] == "nose=(7, 8); 1 missing"
    assert caffedb.info("x").target_counts == {0: 2, 1: 2}
    assert "keypoints\npoints         2, each" in run(cli, "info x").out
    verdict = caffedb.verify("x")
    assert verdict.ok
    assert ["EuclideanLoss" in text for text in verdict.warnings] == [True]

    Path("gaps").write_text("\n".join(line for line in lines if "missing" in line))
    run(cli, "copy x x2 --labels-out y2 --without gaps --rename eye=ear")
    assert_has(POINTS[:1], ["ear", "nose"], "x2", "y2")
    assert caffedb.verify("x2").warnings == []
    run(cli, "copy x x3 --labels-out y3 --label nose")
    assert_has(POINTS[:2], NAMES, "x3", "y3")
    run(cli, "split x a b --labels-out a_y b_y --val-fraction 0.3")
    assert_has(POINTS[[int(key[:8]) for key in Reader("a").keys()]], NAMES, "a", "a_y")
    run(cli, "show y -o alone.png")
    refused(cli, "copy y y4 --short-side 8", "beside its images")


@pytest.mark.parametrize("out", ["out", "out.tar", "out.parquet"])
@pytest.mark.parametrize("form", ["named", "no header"])
def test_an_export_builds_back_and_can_be_resized_on_the_way(cli, out, form):
    if "parquet" in out:
        require_module("pyarrow")
    write(LISTS[form][0])
    run(cli, BUILD)
    command = run(cli, f"export x {out}").out.partition("again: caffedb ")[2]
    run(cli, command)
    assert_has(POINTS, LISTS[form][1], "DB", "LABELS_DB")
    run(cli, f"{command} --overwrite --height 48 --width 64")
    assert_has(POINTS * 2 + 0.5, LISTS[form][1], "DB", "LABELS_DB")


NET = """
layer { name: "faces" type: "Data" top: "data" transform_param { %s }
        data_param { source: "x" backend: LMDB batch_size: 1 } }
layer { name: "points" type: "Data" top: "points"
        data_param { source: "y" backend: LMDB batch_size: 1 } }
layer { name: "guess" type: "InnerProduct" bottom: "data" top: "guess"
        inner_product_param { num_output: 4 } }
layer { name: "loss" type: "EuclideanLoss" bottom: "guess" bottom: "points" top: "loss" }
"""


@pytest.mark.parametrize(
    ("options", "transform", "words"),
    [
        ("--target-kind keypoints --limit 1", "scale: 0.5", None),
        ("--target-kind keypoints --limit 1", "mirror: true", "do not follow its mirror"),
        ("--target-kind keypoints --limit 1", "crop_size: 20", "do not follow its crop"),
        ("--target-kind keypoints", "", "points are missing"),
        ("", "mirror: true", "may be points"),
        ("--target-kind vector", "mirror: true", None),
    ],
)
def test_a_net_is_checked(cli, options, transform, words):
    write(NAMED if "keypoints" in options else NAMED.partition("b.png")[0])
    run(cli, f"build images faces x --list list --labels-out y {options}")
    Path("net.prototxt").write_text(NET % transform)
    errors = caffedb.verify("net.prototxt").errors
    assert [words in text for text in errors] == [True] * bool(words)
