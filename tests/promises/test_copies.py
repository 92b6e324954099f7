"""A copy has the right labels, pixels, masks and boxes, or is refused."""

from pathlib import Path

import numpy as np
import pytest
from promises.slips import images_of, refused, refused_in_python, run, write

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum

from image_files import exif, saved
from support import assert_same, numbered, photo, pixels, write_images, write_lmdb

PAIR = "copy x x2 --targets y --labels-out y2"


def write_files(path, *files):
    write_lmdb(path, numbered(Datum(data=file, encoded=True).SerializeToString() for file in files))


def write_masks(*rows):
    write_images("x", pixels(len(rows), 1, 1, 2), [0] * len(rows))
    write_images("y", np.uint8(rows)[:, None, None], [0] * len(rows))
    Path("names").write_text("skin\nlesion\n")


@pytest.mark.parametrize(
    ("options", "advice", "as_a_class", "as_ignored"),
    [
        ("--classes names", "255=lesion", [0, 1], [0, 255]),
        ("--rename 0=2", "255=1", [2, 1], [2, 255]),
        ("--height 1 --width 4 --resize-mode pad", "255=1", [255, 0, 1, 255], [255, 0, 255, 255]),
    ],
)
def test_the_white_of_black_and_white_masks_is_asked_about(
    cli, options, advice, as_a_class, as_ignored
):
    """One mask of many shows the object."""
    write_masks(*[[0, 0]] * 99, [0, 255])
    refused(cli, f"{PAIR} {options}", "only 0 and 255", advice, "--rename 255=255")
    for rename, expected in (advice, as_a_class), ("255=255", as_ignored):
        assert not run(cli, f"{PAIR} {options} --rename {rename} --overwrite").err
        assert images_of("y2")[-1].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([[0, 255], [0, 1]], "--classes names --limit 1"),
        ([[0, 255], [0, 1]], "--classes names --only first"),
        ([[0, 0]], "--classes names"),
        ([[0, 255]], "--classes void.json"),
        ([[0, 255]], "--height 1 --width 2"),
    ],
)
def test_other_masks_are_copied_as_they_are(cli, rows, options):
    write_masks(*rows)
    Path("first").write_text("00000000")
    Path("void.json").write_text('{"0": "skin", "255": "void"}')
    assert not run(cli, f"{PAIR} {options}").err
    assert images_of("y2").ravel().tolist() == rows[0]


@pytest.mark.parametrize(("orientation", "quarters"), [(3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_a_mask_lands_on_its_upright_image(cli, orientation, quarters, drawn_on):
    """Each mask is its own gray image."""
    stored = pixels(8, 16)
    upright = np.rot90(stored, quarters)
    write_files("x", saved("PNG", stored, exif=exif(orientation)))
    write_images("y", [(stored if drawn_on == "stored" else upright)[None]], [0])
    said, unsaid = "--drawn-on upright", ""
    right, wrong = (unsaid, said) if drawn_on == "stored" else (said, unsaid)
    if quarters != 2:
        refused(cli, f"{PAIR} --encode raw {wrong}", "'00000000'", f"--drawn-on {drawn_on}")
    assert not run(cli, f"{PAIR} --encode raw {right}").err
    assert_same(images_of("x2"), upright[None, None])
    assert_same(images_of("y2"), upright[None, None])


@pytest.mark.parametrize(
    ("options", "corners"),
    [("--encode raw", [0.75, 0, 1, 0.5]), ("--drawn-on upright", [0, 0, 0.5, 0.25])],
)
def test_boxes_land_on_their_upright_image(cli, options, corners):
    record = AnnotatedDatum(type=0)
    record.datum.data, record.datum.encoded = saved("JPEG", photo(24, 32), exif=exif(6)), True
    box = record.annotation_group.add(group_label=1).annotation.add().bbox
    box.xmin, box.ymin, box.xmax, box.ymax = 0, 0, 0.5, 0.25
    write_lmdb("db", numbered([record.SerializeToString()]))
    run(cli, f"copy db out {options}")
    _, image, boxes = caffedb.Reader("out")[0]
    assert (image.shape, boxes.corners.tolist()) == ((3, 32, 24), [corners])


def test_images_that_were_set_upright_do_not_fit_their_old_masks(cli):
    write_files("photos", saved("PNG", pixels(8, 8), exif=exif(3)))
    write_images("masks", pixels(1, 1, 8, 8), [0])
    run(cli, "copy photos x --targets masks --labels-out y")
    run(cli, f"{PAIR} --encode raw")
    refused_in_python(lambda: caffedb.Reader("x2", targets="y"), "set upright without the other")


def test_a_new_label_needs_a_name_in_python_too(cli):
    write("db", pixels(2, 1, 2, 2), class_names=["cat", "dog"])
    refused_in_python(lambda: caffedb.sources.database("db", [0, 2]), "label 2 .* --classes")
    Path("names").write_text("cat\ndog\nfox\n")
    run(cli, "copy db more --classes names")
    caffedb.build(caffedb.sources.database("more", [0, 2]), "out")
    assert caffedb.Reader("out").labels.tolist() == [0, 2]


def test_a_large_image_is_converted_as_its_error_advises(cli):
    write_files("db", saved("PNG", photo(8, 8)))
    refused(cli, "copy db out --encode raw --max-pixels 63", "raise --max-pixels")
    run(cli, "copy db out --encode raw --max-pixels 64")


@pytest.mark.parametrize(("alpha", "value"), [("white", 255), ("black", 0), ("drop", 40)])
def test_a_transparent_file_is_converted_as_its_error_advises(cli, alpha, value):
    write_files("db", saved("PNG", np.full((4, 4, 4), [40, 40, 40, 0], np.uint8)))
    refused(cli, "copy db out --encode raw --skip-bad", "'00000000'", f"--alpha {alpha}")
    assert not run(cli, f"copy db out --alpha {alpha}").err
    assert_same(images_of("out"), np.full((1, 3, 4, 4), value, np.uint8))


def test_a_dim_file_is_converted_as_its_error_advises(cli):
    write_files("db", saved("PNG", np.full((4, 4), 4000, np.uint16)))
    refused(cli, "copy db out --encode png", "--bits 12", "--encode raw")
    refused(cli, "copy db out --bits 12", "needs --encode jpg or png")
    for options, value in ("--encode png --bits 12", 4000 >> 4), ("--encode raw", 4000):
        assert not run(cli, f"copy db out {options} --overwrite").err
        assert np.unique(images_of("out")).tolist() == [value]


def write_pets():
    keys = ["00000000_a/tom.jpg", "00000001_a/zoë b.jpg", "00000002_b/tom.png", "00000003_rex"]
    write("db", pixels(4, 1, 2, 2), [0] * 4, keys=keys, class_names=["cat", "grade 2", "büffel"])


@pytest.mark.parametrize(
    "text",
    [
        "a/zoë b.jpg grade 2\nrex büffel\n",
        "zoë b.jpg,1\n,\n00000003_rex,2.0\n",
        "Review\n\nfile;verdict\na\\zoë b.jpg;grade 2\nrex;büffel\n",
        "path,key,label,new\ntom.jpg,00000001_a/zoë b.jpg,cat,1\ntom.png,00000003_rex,cat,2\n",
        "sample\tlabel\tnote\nzoë b.jpg\t1\t\nrex\t2\tseen twice\n",
        ",file,verdict\n0,zoë b.jpg,1\n1,rex,2\n",
        "name,file,label\nZ,zoë b.jpg,1\nR,rex,2\n",
        '{"file_name": "zoë b.jpg", "label": 1}\n{"file_name": "rex", "label": "büffel"}\n',
        "path,label,note\na/zoë b.jpg,grade 2,seen twice\nrex,büffel,\n",
        'id;note;File Name;class\n7;"x;y";a/zoë b.jpg;1\n8;;rex;2\n',
        "label\tkey\n1\t00000001_a/zoë b.jpg\n2\t00000003_rex\n",
        "# Review\nfile,old_label,new_label\nzoë b.jpg,cat,1\nrex,cat,2\n# more to come\n",
        "file,label,new label\nzoë b.jpg,cat,1\nrex,cat,2\n",
        "sep=;\nReview of May\nfile;label\nzoë b.jpg;1\nrex;2\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_each_form_of_new_labels_gives_the_same_records(cli, text, encoding):
    write_pets()
    Path("fixes").write_text(text, encoding, newline="\r\n")
    command = "copy db out --relabel fixes"
    if encoding == "cp1252":
        refused(cli, command, "fixes, line", "--list-encoding")
        command += " --list-encoding cp1252"
    run(cli, command)
    assert caffedb.Reader("out").labels.tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tom.jgp cat\ntom.png cat\n", "tom.jgp"),
        ("tom.jgp büffel\ntom.png cat\n", "tom.jgp"),
        ("tom.jpg,cat,1\ntom.png,cat,2\n", "key and new_label"),
        ("file,path,label\ntom.jpg,tom.png,1\n", "key and new_label"),
        ("file,label\ntom.jpg,1\ntom.png,\n", "line 3: there is no label"),
        ("file,label\ngone.jpg,1\n", "line 2: no record"),
        ('{"file": "rex", "label": null}', "line 1: there is no label"),
        ("file,label,class\nrex,cat,1\n", "3 (class)"),
        ("rex", "line 1: there is no label"),
        ("rex bird", "'bird'"),
        ("rex 1.5", "'1.5'"),
        ("rex 3", "no name"),
        ("rex 1\n00000003_rex 2", "line 1 gives"),
        ("", "no records"),
    ],
)
def test_new_labels_that_are_in_doubt_are_refused(cli, text, words):
    write_pets()
    Path("fixes").write_text(text, "utf-8")
    refused(cli, "copy db out --relabel fixes", "fixes", words)


@pytest.mark.parametrize(("option", "kept"), [("--only", [1, 3]), ("--without", [0, 2])])
def test_a_column_from_a_spreadsheet_selects_records(cli, option, kept):
    write_pets()
    Path("names").write_text('File name;\n"zoë b.jpg";\n;\n# seen twice\nrex;\nrex;\n', "cp1252")
    refused(cli, f"copy db out {option} names", "names, line 2", "--list-encoding")
    run(cli, f"copy db out {option} names --list-encoding cp1252")
    assert caffedb.Reader("out").keys() == caffedb.Reader("db")[kept].keys()
    Path("names").write_text("rex\nfile\n")
    refused(cli, f"copy db new {option} names", "'file' on line 2")


def test_an_empty_cell_names_no_record_whose_key_is_only_a_number(cli):
    write("db", pixels(2, 1, 2, 2), [0, 0])
    Path("fixes").write_text("key,label\n00000000,1\n,1\n")
    refused(cli, "copy db out --relabel fixes", "line 3: no record")


def test_one_encoding_serves_every_file_of_a_copy(cli):
    write("db", pixels(2, 1, 2, 2), [0, 1])
    Path("names").write_text("büffel\nlöwe\n", "cp1252")
    Path("fixes").write_text("00000000 löwe\n", "cp1252")
    run(cli, "copy db out --classes names --relabel fixes --list-encoding cp1252")
    out = caffedb.Reader("out")
    assert (out.class_names, out.labels.tolist()) == (["büffel", "löwe"], [1, 1])


def test_a_label_that_had_no_name_may_stay_while_others_change(cli):
    write("db", pixels(3, 1, 2, 2), [0, 1, 2], class_names=["cat", "dog"])
    Path("fixes").write_text("00000000 dog\n")
    run(cli, "copy db out --relabel fixes")
    assert caffedb.Reader("out").labels.tolist() == [1, 1, 2]


def test_skip_bad_decodes_a_file_that_needs_no_change(cli):
    write_files("db", saved("JPEG", photo(32, 32))[:-99], saved("JPEG", photo(32, 32)))
    run(cli, "copy db out --height 32 --width 32 --skip-bad")
    assert caffedb.Reader("out").keys() == [b"00000001"]


def test_a_resume_knows_what_the_boxes_were_drawn_on(cli):
    write_files("db", saved("JPEG", photo(), exif=exif(3)))
    run(cli, "copy db out --encode raw")
    refused(cli, "copy db out --encode raw --drawn-on upright --resume", "out")
