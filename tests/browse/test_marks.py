"""Marks are kept, and their command changes just the marked records."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import caffedb
from caffedb import Reader, sources

from browsing import apply_marks, ask, damage, mark, request, shown, write_pets
from support import FULL, WINDOWS, assert_same, pixels, snapshot, write_images

pytestmark = pytest.mark.usefixtures("settings")


def test_marks_follow_the_content_and_not_the_place():
    before = snapshot(Path(write_pets()))
    with caffedb.browse(Reader("db")[[7, 3, 7]]) as some, caffedb.browse("db") as whole:
        mark(some, 0, "drop")
        mark(whole, 3, 2)
        assert shown(some, "mark") == ["drop", 2, "drop"]
        assert shown(some, mode="marked") == [0, 1, 2]
    assert snapshot(Path("db")) == before
    shutil.move("db", "moved")
    with caffedb.browse("moved") as moved, caffedb.browse(write_pets(seed=1)) as rebuilt:
        assert shown(moved, mode="marked") == [3, 7]
        assert shown(rebuilt, mode="marked") == []


def test_undo_and_clearing(cli):
    with caffedb.browse(write_pets(count=4)) as browser:
        mark(browser, [0, 1, 2], "drop")
        mark(browser, [1, 2, 3], 2)
        assert shown(browser, "mark") == ["drop", 2, None, 2]
        assert mark(browser, 0, "drop") == {"dropped": 1, "relabelled": 2, "undoable": 2}
        ask(browser, "undo")
        assert shown(browser, "mark") == ["drop", "drop", "drop", None]
        for wrong in (3, -1):
            assert request(browser.url, "mark", f"positions=0&mark={wrong}")[0] == 422
        apply_marks(cli, browser)
        mark(browser, [0, 1], None)
        apply_marks(cli, browser)
    assert Reader("db_clean").labels.tolist() == [0]
    assert Reader("db_clean2").labels.tolist() == [0, 1, 0]


ODD = [
    "key",
    "file",
    "# a",
    "//",
    '"a',
    "a,b",
    "a\tb",
    "a\nb",
    " a",
    '{"a"',
    "1",
    "a.jpg 1 #x",
    "\\x41",
    "A",
]
KEYS = st.one_of(st.sampled_from(ODD).map(str.encode), st.binary(min_size=1, max_size=6))


@hypothesis_settings(max_examples=30 if FULL else 10)
@given(
    st.dictionaries(KEYS, st.sampled_from([None, "drop", 1, 2]), min_size=1, max_size=8),
    st.sampled_from(
        [None, ["2", "0", "1"], ["a", "b", "b"], ["", "x\ty", "NA"], ["z", "\u732b", "a, b"]]
    ),
)
@example(dict.fromkeys(map(str.encode, ODD), 1), None)
@example(dict.fromkeys(map(str.encode, ODD), "drop"), None)
def test_any_keys_and_class_names_arrive_in_the_copy(cli, marks, names):
    marks = dict(sorted({**marks, b"stays": None}.items()))
    for folder in ("settings", "db_clean"):
        shutil.rmtree(folder, ignore_errors=True)
    with caffedb.Writer("db", class_names=names, overwrite=True) as out:
        for key in marks:
            out.write(pixels(1, 2, 2), 0, key=key)
    with caffedb.browse("db") as browser:
        for position, choice in enumerate(marks.values()):
            mark(browser, position, choice)
        apply_marks(cli, browser)
    if any(marks.values()):
        with Reader("db_clean") as copy:
            labels = {key: label for key, _, label in copy}
        assert labels == {key: choice or 0 for key, choice in marks.items() if choice != "drop"}


def test_databases_with_the_same_keys_get_a_command_each(cli):
    write_pets("a", 3)
    caffedb.build(sources.database(write_pets("whole", 4, seed=1)), "b", shards=2)
    with caffedb.browse(["a", "b"]) as browser:
        mark(browser, [0, 4], "drop")
        mark(browser, 6, 1)
        assert shown(browser, mode="marked") == [0, 4, 6]
        apply_marks(cli, browser)
    with caffedb.browse("b/part-00001") as browser:
        mark(browser, 0, "drop")
        apply_marks(cli, browser)
    assert len(Reader("part-00001_clean")) == 1
    assert [Reader(f"{name}_clean").labels.tolist() for name in "ab"] == [[1, 2], [0, 2, 1]]


@pytest.mark.parametrize(("half", "options"), [("x", {}), ("y", {}), ("x", {"no_targets": True})])
def test_a_pair_is_corrected_as_a_pair(cli, half, options):
    images, masks = pixels(3, 1, 6, 6), pixels(3, 6, 6, seed=1) % 5
    caffedb.build(sources.arrays(images, masks), "x", labels_out="y")
    with caffedb.browse(half, **options) as browser:
        mark(browser, 1, "drop")
        assert request(browser.url, "mark", "positions=0&mark=1")[0] == 422
        apply_marks(cli, browser)
    copy = Reader("x_clean", targets="y_clean").read()
    assert_same(copy.images, images[::2])
    assert_same(copy.labels, masks[::2])


def test_a_label_database_of_classes_is_relabelled_too(cli):
    caffedb.build(sources.arrays(pixels(3, 1, 6, 6), [0, 1, 2]), "x", labels_out="y")
    with caffedb.browse("x") as browser:
        mark(browser, 0, 7)
        apply_marks(cli, browser)
    assert np.ravel(Reader("y_clean").read().images).tolist() == [7, 1, 2]


@pytest.mark.parametrize("dropped", [4, 5])
def test_the_command_gets_past_a_damaged_record(cli, dropped):
    damage(write_pets(count=7), pixels(7, 1, 8, 8)[4])
    with caffedb.browse("db") as browser:
        ask(browser, "summary")
        mark(browser, dropped, "drop")
        mark(browser, 0, 1)
        assert ask(browser, "corrections")["skipsBad"]
        apply_marks(cli, browser)
    assert Reader("db_clean").labels.tolist() == [1, 1, 2, 0, *[2] * (dropped == 4), 0]


def test_another_tools_database_that_differs_in_one_record():
    images = pixels(5000, 1, 2, 2)
    with caffedb.browse(write_images("a", images, [0] * 5000)) as browser:
        mark(browser, [700, 8], "drop")
    images[700] += 1
    with caffedb.browse(write_images("b", images, [0] * 5000)) as browser:
        assert shown(browser, mode="marked") == [8]


def test_the_marks_of_a_pair_are_those_of_both_halves(cli):
    for name, seed in (("a", 1), ("b", 2)):
        source = sources.arrays(pixels(3, 1, 6, 6), pixels(3, 6, 6, seed=seed) % 5)
        caffedb.build(source, name, labels_out=f"{name}_y")
    with caffedb.browse("a") as a, caffedb.browse("a_y") as masks, caffedb.browse("b") as b:
        mark(a, 1, "drop")
        assert [shown(browser, mode="marked") for browser in (masks, b)] == [[1], []]
    shutil.rmtree("b_y")
    with caffedb.browse("b", no_targets=True) as browser:
        mark(browser, 1, "drop")
        apply_marks(cli, browser)
    assert len(Reader("b_clean")) == 2


def test_marks_that_cannot_be_read_or_saved_are_an_error(cli):
    with caffedb.browse(write_pets()) as browser:
        Path("settings").write_text("This is no folder.")
        status, body, _ = request(browser.url, "mark", "positions=0&mark=drop")
        assert (status, b"cannot write" in body) == (422, True)
        Path("settings").unlink()
        mark(browser, 0, "drop")
    [file] = Path("settings").rglob("marks.json")
    assert WINDOWS or not file.parent.stat().st_mode & 0o077, "Keys may be private."
    file.write_text('{"marks": [["a", "keep", ""]]}')
    cli.refuses("browse", "db", saying=["marks.json is damaged"])
