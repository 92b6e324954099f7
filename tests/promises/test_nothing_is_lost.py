"""No job replaces what it should not, damage is an error, and stopped work can be finished."""

import gc
import json
import os
import pickle
import pickletools
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import lmdb
import numpy as np
import pytest
import xxhash
from promises.slips import (
    CLASSES,
    add_a_stray_comma,
    flip,
    grays,
    images_of,
    kill_with,
    paired_positions,
    positions_in,
    refused,
    refused_in_python,
    run,
    touch,
    write,
    write_pair,
)

import caffedb
from caffedb import DataError, Reader, Transform
from caffedb.sources import database

from support import (
    LISTED,
    assert_same,
    datum_bytes,
    lmdb_items,
    needs,
    photo,
    pixels,
    require_module,
    save_image,
    write_images,
    write_listed,
    write_lmdb,
)

KEYS = [f"{n:08}_{n}.png" for n in range(12)]
KEY = "00000007"


def for_torch():
    require_module("torch")
    return require_module("caffedb.torch")


# What may be replaced.


@pytest.mark.parametrize(
    "other",
    [np.arange(1000), np.zeros(16, "f4"), np.zeros((1, 5, 5), "f4"), np.zeros((3, 4, 4), "f4")],
    ids=["labels", "as many numbers as pixels", "another size", "other channels"],
)
def test_an_append_replaces_only_a_mean_of_its_records_shape(cli, other):
    images = np.concatenate([write("a", grays(3)), write("b", grays(3, seed=1))])
    np.save("other.npy", other)
    refused(cli, "copy b a --append --mean-out other.npy", "other.npy")
    refused_in_python(
        lambda: caffedb.build(database("b"), "a", append=True, mean_out="other.npy"), "other.npy"
    )
    run(cli, "mean a mean.npy")
    run(cli, "copy b a --append --mean-out mean.npy")
    np.testing.assert_allclose(np.load("mean.npy"), images.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize(
    ("command", "read", "kept"),
    [
        ("copy train {} --without test", "test", [2, 3, 4, 5]),
        ("copy train {} --only test", "test", [0, 1]),
        ("copy train {} --classes test", "test", range(6)),
        ("copy train new --mean-out {} --relabel fixes.txt", "fixes.txt", range(6)),
        ("copy train new --mean-out {} --without names.txt", "names.txt", range(1, 6)),
        ("copy train new --mean-out {} --only names.txt", "names.txt", [0]),
        ("copy train new --mean-out {} --classes classes.txt", "classes.txt", range(6)),
    ],
)
def test_whatever_a_copy_reads_is_never_replaced(cli, command, read, kept):
    images = write("train", grays(6), keys=KEYS[:6], class_names=CLASSES)
    write("test", images[:2], keys=KEYS[:2], class_names=CLASSES)
    Path("fixes.txt").write_text("0.png dog\n")
    Path("names.txt").write_text("0.png\n")
    Path("classes.txt").write_text("fox\ndog\ncat\n")
    refused(cli, command.format(read) + " --overwrite", read)
    run(cli, command.format("mean" if "--mean-out" in command else "new"))
    assert_same(images_of("new"), images[list(kept)])


def test_what_a_source_reads_is_never_replaced_from_python():
    write("db", grays(), class_names=CLASSES)
    Path("classes.txt").write_text("fox\ndog\ncat\n")
    source = database("db", classes="classes.txt")
    refused_in_python(
        lambda: caffedb.build(source, "new", mean_out="classes.txt", overwrite=True), "classes.txt"
    )


def test_a_build_never_replaces_the_database_that_gives_its_classes(cli):
    write("train", grays(), class_names=CLASSES)
    save_image("val/dog/0.png", photo(4, 4))
    save_image("val/fox/0.png", photo(4, 4, seed=1))
    refused(cli, "build images val train --classes train --overwrite", "train")
    run(cli, "build images val new --classes train")
    assert sorted(Reader("new").labels) == [1, 2]


@pytest.mark.parametrize(
    "command",
    [
        "copy db new --labels-out db_y",
        "copy db db_y --labels-out new_y",
        "split db a b --labels-out a_y db_y",
    ],
)
def test_targets_that_the_sidecar_leads_to_are_never_replaced(cli, command):
    write_pair("db", grays())
    refused(cli, f"{command} --overwrite", "db_y")


@pytest.mark.parametrize("shown", ["db", "mean.binaryproto"])
@pytest.mark.parametrize("name", ["photos/a/0.png", "photos/a/0.jpg", "grid.png"])
def test_show_replaces_only_a_picture_that_it_drew(cli, shown, name):
    caffedb.save_mean("mean.binaryproto", write("db", grays()).mean(axis=0))
    command = f"show {shown}" + f" -o {name}" * (name != "grid.png")
    before = save_image(name, photo()).read_bytes()
    refused(cli, command, name, "--overwrite")
    run(cli, f"{command} --overwrite")
    drawn = Path(name).read_bytes()
    run(cli, f"show db --limit 1 -o {name}")
    assert len({before, drawn, Path(name).read_bytes()}) == 3


def test_show_does_not_replace_a_file_that_is_no_picture(cli):
    write("db", grays())
    Path("notes.png").write_text("notes")
    refused(cli, "show db -o notes.png", "notes.png", "--overwrite")


# A checksum for each record.


def assert_has_checksums(path):
    with lmdb.open(str(path), readonly=True, lock=False) as env:
        transaction = env.info()["last_txnid"]
    sums = [
        (xxhash.xxh3_64_intdigest(key) ^ xxhash.xxh3_64_intdigest(value)) % 2**32
        for key, value in lmdb_items(path)
    ]
    expected = struct.pack(f"<QQ{len(sums)}I", transaction, len(sums), *sums)
    assert Path(path, "MANIFEST-1").read_bytes() == expected
    assert json.loads(Path(path, "caffedb.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("build images root out/db --list list.txt", 1),
        ("build images root out/db --list list.txt --encode jpg --shuffle --shards 2", 2),
        ("build images root out/db --list list.txt --labels-out out/labels", 2),
        ("copy foreign out/db", 1),
        ("copy foreign out/db --shuffle", 1),
        ("split foreign out/a out/b", 2),
    ],
)
def test_every_database_gets_a_checksum_for_each_record(cli, command, count):
    write_listed(size=(4, 4))
    write_lmdb("foreign", [(b"%08d" % n, datum_bytes(x, 0)) for n, x in enumerate(grays(1030))])
    Path("out").mkdir()
    run(cli, command)
    files = list(Path("out").rglob("data.mdb"))
    assert len(files) == count
    for file in files:
        assert_has_checksums(file.parent)


@pytest.mark.parametrize("keys", [KEYS, KEYS[::-1]], ids=["ascending", "descending"])
def test_a_writers_checksums_are_in_the_order_of_the_keys(keys):
    write("db", grays(), keys=keys)
    assert_has_checksums("db")


def test_an_append_gives_checksums_to_old_and_new_records(cli):
    write("db", grays())
    write("more", grays(seed=1))
    Path("db/MANIFEST-1").unlink(missing_ok=True)
    for _ in range(2):
        run(cli, "copy more db --append")
        assert_has_checksums("db")


def test_a_leveldb_needs_no_file_of_checksums(cli):
    require_module("plyvel")
    images = write("db", grays())
    run(cli, "copy db level --backend leveldb")
    assert not Path("level/MANIFEST-1").exists()
    assert_same(images_of("level"), images)


def write_damaged(part, position=7):
    """Returns the options with which to read `db`."""
    if part == "target":
        write_pair("db", grays())
        flip("db_y", position)
        return {"targets": "db_y"}
    if part == "jpeg":
        with caffedb.Writer("db") as out:
            for n, key in enumerate(KEYS):
                file = save_image("0.jpg", photo(16, 16, seed=n)[..., 0])
                out.write_encoded(file.read_bytes(), n % 3, key=key)
        flip("db", position, part)
    elif part == "shard":
        write("whole", grays(), keys=KEYS)
        caffedb.build(database("whole"), "db", shards=2)
        flip(sorted(Path("db").glob("*/data.mdb"))[position // 6].parent, position % 6)
    else:
        write("db", grays(), keys=KEYS)
        flip("db", position, part)
    return {}


DAMAGE = ["pixels", "label", "key", "jpeg", "shard", "target"]
CROP = {"train": True, "crop_size": 3, "mirror": True}
ROUTES = {
    "batches": lambda db: list(db.batches(4, workers=0)),
    "batches on threads": lambda db: list(db.batches(4, workers=2, shuffle=True)),
    "transformed batches": lambda db: list(db.batches(4, transform=Transform(**CROP))),
    "an index": lambda db: db[7],
    "a key": lambda db: db.get(db.keys()[7]),
    "a cursor": lambda db: list(db.cursor()),
    "iteration": list,
    "read": lambda db: db.read(),
    "a selection": lambda db: db[[9, 7]].read(),
    "a pickle": lambda db: pickle.loads(pickle.dumps(db))[7],
    "a Dataset": lambda db: for_torch().Dataset(db)[7],
    "tensors": lambda db: list(for_torch().batches(db, 4)),
    "grid": caffedb.grid,
    "export": lambda db: caffedb.export(db, "out"),
}
ROUTES_TO_IMAGES = {
    "datum": lambda db: db.datum(7),
    "compute_mean": caffedb.compute_mean,
    "channel_stats": caffedb.channel_stats,
    "duplicates": caffedb.duplicates,
    "a copy": lambda db: caffedb.build(database(db), "out"),
    "split": lambda db: caffedb.split(db, "a", "b"),
}


@pytest.mark.parametrize(
    ("route", "part"),
    [(route, part) for route in ROUTES for part in DAMAGE]
    + [(route, part) for route in ROUTES_TO_IMAGES for part in DAMAGE[:-1]],
)
def test_a_flipped_bit_is_an_error_that_names_the_key_each_time_it_is_read(route, part):
    db = Reader("db", **write_damaged(part))
    for _ in range(2):
        with pytest.raises(DataError, match="checksum") as caught:
            (ROUTES | ROUTES_TO_IMAGES)[route](db)
        assert KEY in str(caught.value)
    assert len(db[[6, 8]].read().images) == 2


@pytest.mark.parametrize("part", DAMAGE)
@pytest.mark.parametrize(
    "command",
    [
        *("mean db m", "duplicates db", "export db out", "export db out.tar", "export db out.npz"),
        *("show db", "copy db new", "copy db new --shuffle", "split db a b"),
    ],
)
def test_a_flipped_bit_stops_every_command_that_reads_pixels(cli, command, part):
    if write_damaged(part):
        if command.startswith(("mean", "duplicates")) or command.endswith(".npz"):
            flip("db", 7)  # These read only the images.
        command += {
            "copy": " --targets db_y --labels-out new_y",
            "split": " --targets db_y --labels-out a_y b_y",
            "export": " --no-targets" * command.endswith(".npz"),
        }.get(command.split()[0], "")
    cli.refuses(*command.split(), saying=[KEY, "checksum"])


@pytest.mark.parametrize("part", DAMAGE)
def test_verify_names_the_damaged_record_itself(part):
    options = write_damaged(part)
    assert any(KEY in e and "checksum" in e for e in caffedb.verify("db", **options).errors)


@pytest.mark.parametrize(
    "route", [lambda db: db.boxes(7), lambda db: db[7], lambda db: list(db.batches(4))]
)
def test_a_flipped_bit_in_a_box_is_an_error(route):
    with caffedb.Writer("db") as out:
        for image in grays():
            out.write(image, boxes=caffedb.Boxes([[0.1, 0.2, 0.7, 0.8]], [1]))
    flip("db", 7, struct.pack("<f", 0.7))
    with pytest.raises(DataError, match=f"(?s)(?=.*checksum).*{KEY}"):
        route(Reader("db", boxes=True))


def test_a_changed_label_of_a_small_record_is_not_listed(cli):
    write_damaged("label")
    for command in ("ls db", "info db"):
        refused(cli, command, "00000007", "checksum")
    refused_in_python(lambda: Reader("db").labels, "00000007")


@pytest.mark.parametrize("part", DAMAGE)
@pytest.mark.parametrize(
    ("position", "options"),
    [(7, {"workers": 0}), (0, {"workers": 2}), (7, {"transform": Transform(train=False)})],
)
def test_skip_bad_leaves_just_the_damaged_record_out_of_each_epoch(part, position, options):
    db = Reader("db", **write_damaged(part, position))
    good = [n for n in range(12) if n != position]
    with pytest.warns(caffedb.DataWarning, match=f"{position:08}"):
        batches = db.batches(4, skip_bad=True, positions=True, **options)
        epochs = [list(batches), list(batches)]
    for epoch in epochs:
        images, labels, positions = map(np.concatenate, zip(*epoch, strict=True))
        assert positions.tolist() == good
        assert part == "jpeg" or np.array_equal(images, grays()[good])
        assert np.array_equal(labels, (images[:, 0] if part == "target" else positions) % 3)


@pytest.mark.parametrize("part", DAMAGE)
@pytest.mark.parametrize("position", [0, 7])
def test_a_copy_with_skip_bad_leaves_out_just_the_damaged_record(cli, part, position):
    pair = " --targets db_y --labels-out new_y" * bool(write_damaged(part, position))
    assert f"{position:08}" in run(cli, f"copy db new --skip-bad{pair}").err
    good = [n for n in range(12) if n != position]
    assert [int(key[:8]) for key in Reader("new", verify=True).keys()] == good
    assert not pair or paired_positions(grays(), "new") == good


@pytest.mark.filterwarnings("ignore::caffedb.DataWarning")
def test_a_damaged_image_takes_its_target_with_it():
    images = write_pair("db", grays())
    flip("db", 7)
    source = database("db", targets="db_y", skip_bad=True)
    assert caffedb.build(source, "new", labels_out="new_y").count == 11
    assert paired_positions(images, "new") == [n for n in range(12) if n != 7]


@pytest.mark.parametrize("position", [7, 12], ids=["the same count", "another count"])
def test_another_programs_commit_is_not_damage(cli, position):
    images = pixels(13, 3, 4, 4)
    write("db", images[:12], class_names=CLASSES, channel_order="rgb")
    write_lmdb("db", [(b"%08d" % position, datum_bytes(images[12], 1))])
    expected = images[[12 if n == position else n for n in range(max(12, position + 1))]]
    verdict = caffedb.verify("db")
    assert (verdict.errors, bool(verdict.warnings)) == ([], True)
    assert "Warning" not in run(cli, "copy db new").err
    assert_has_checksums("new")
    for path in ("db", "new"):
        db = Reader(path)
        assert (list(db.class_names), db.channel_order) == (CLASSES, "rgb")
        assert_same(np.concatenate([batch.images for batch in db.batches(5)]), expected)


@pytest.mark.parametrize(
    "command",
    [
        *("copy db new", "split db a b", "export db out", "export db out.npz", "mean db m"),
        *("duplicates db", "duplicates good db"),
    ],
)
def test_the_tools_check_a_database_that_has_only_block_checksums(cli, command):
    write("good", grays())
    write_damaged("pixels")
    Path("db/MANIFEST-1").unlink(missing_ok=True)
    cli.refuses(*command.split(), saying=["checksum"])


def test_with_only_block_checksums_the_loader_reads_all_and_a_copy_skips_the_block(cli):
    images = write("db", grays(1030))
    flip("db", 1027)
    Path("db/MANIFEST-1").unlink(missing_ok=True)
    assert sum(len(batch.labels) for batch in Reader("db").batches(500)) == 1030
    for tool in (caffedb.compute_mean, caffedb.duplicates):
        with pytest.raises(DataError, match="checksum"):
            tool("db")
    run(cli, "copy db new --skip-bad")
    assert_same(images_of("new"), images[:1024])
    assert_has_checksums("new")


# Files that change, or cannot be read.

DAY = 24 * 60 * 60
LOOPS = {
    "batches": lambda db: (image for b in db.batches(2, workers=0) for image in b.images),
    "indexes": lambda db: (db[n].image for n in range(len(db))),
}


@needs("the overwriting of a mapped file")
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("state", ["first epoch", "second epoch", "only block checksums"])
def test_another_file_copied_over_the_database_during_a_loop_is_an_error(loop, state):
    images = write_pair("db", grays())
    write_pair("other", grays(seed=1))
    touch("db/data.mdb", -10)
    if state == "only block checksums":
        Path("db/MANIFEST-1").unlink(missing_ok=True)
    db = Reader("db", targets="db_y")
    if state == "second epoch":
        list(LOOPS[loop](db))
    steps = LOOPS[loop](db)
    seen = [next(steps)]
    with open("db/data.mdb", "r+b") as file:
        file.write(Path("other/data.mdb").read_bytes())
    with pytest.raises(DataError):
        seen.extend(steps)
    assert_same(np.stack(seen), images[: len(seen)])


@needs("the overwriting of a mapped file")
def test_a_write_in_the_tick_of_the_opening_does_not_pass_for_a_touch(monkeypatch):
    """The clock of files moves in ticks. Here they last a day, so that this always happens."""
    for seed, path in enumerate(["db", "other"]):
        write_images(path, grays(seed=seed), range(12))
    touch("db/data.mdb", -10 * DAY)
    stat = os.stat

    def coarse_stat(*arguments, **options):
        status = stat(*arguments, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        for name in ("st_atime_ns", "st_mtime_ns", "st_ctime_ns"):
            fields[name] -= fields[name] % (DAY * 10**9)
        return SimpleNamespace(**fields)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", coarse_stat)
        db = Reader("db")
        with open("db/data.mdb", "r+b") as file:
            file.write(Path("other/data.mdb").read_bytes())
        time.sleep(0.01)
        with pytest.raises(DataError, match="something wrote"):
            db.read()


@needs("the touching of a mapped file")
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_goes_on_if_the_database_is_only_touched(loop):
    images = write("db", grays())
    steps = LOOPS[loop](Reader("db"))
    first = next(steps)
    touch("db/data.mdb")
    assert_same(np.stack([first, *steps]), images)


@pytest.mark.parametrize(
    "command", ["copy db new", "export db out", "show db", "info db", "ls db", "split db a b"]
)
def test_a_sidecar_that_cannot_be_read_is_refused(cli, command):
    write("db", pixels(12, 3, 4, 4), class_names=CLASSES, channel_order="rgb")
    add_a_stray_comma("db/caffedb.json")
    refused(cli, command, "caffedb.json", "mend", "delete")


def test_a_sidecar_that_cannot_be_read_can_be_mended_or_deleted():
    images = write("db", pixels(12, 3, 4, 4), class_names=CLASSES, channel_order="rgb")
    sidecar = Path("db/caffedb.json")
    mended = add_a_stray_comma(sidecar)
    refused_in_python(lambda: Reader("db"), "caffedb.json", DataError)
    assert "caffedb.json" in " ".join(caffedb.verify("db").errors)
    sidecar.write_text(mended)
    assert list(Reader("db").class_names) == CLASSES
    assert_same(images_of("db", channel_order="bgr"), images[:, ::-1])
    sidecar.unlink()
    assert (Reader("db").class_names, Reader("db").channel_order) == (None, None)
    assert_same(images_of("db"), images)


@pytest.mark.parametrize("length", [0, 9, 16 + 4 * 11])
def test_a_file_of_checksums_that_is_cut_short_is_refused_until_it_is_deleted(cli, length):
    images, file = write("db", grays()), Path("db/MANIFEST-1")
    os.truncate(file, length)
    refused(cli, "copy db new", "MANIFEST-1", "delete")
    refused_in_python(lambda: Reader("db"), "MANIFEST-1", DataError)
    assert "MANIFEST-1" in " ".join(caffedb.verify("db").errors)
    file.unlink()
    assert_same(images_of("db", verify=True), images)


# Work that is run again.


@pytest.mark.parametrize("is_changed", [True, False], ids=["changed", "touched"])
def test_a_finished_append_is_not_resumed_once_one_of_its_files_differs(cli, is_changed):
    write_listed(size=(4, 4))
    cli(*LISTED, "db", "--limit", 2)
    for _ in range(2):
        cli(*LISTED, "db", "--append", "--resume")
    if is_changed:
        save_image("root/3.png", photo(4, 4, seed=9))
    touch("root/3.png")
    refused(cli, " ".join(LISTED) + " db --append --resume", "--resume")
    refused_in_python(
        lambda: caffedb.build(
            caffedb.sources.images("root", "list.txt"), "db", append=True, resume=True
        )
    )
    assert len(Reader("db")) == 8
    cli(*LISTED, "db", "--append")
    assert len(Reader("db")) == 14


@pytest.mark.parametrize(
    ("half", "old", "new", "field", "expected"),
    [
        ("", "dgo", "dog", "class_names", ["cat", "dog", "fox"]),
        ("", "bgr", "rgb", "channel_order", list("rgb")),
        ("_y", "road", "lane", "target_names", ["ground", "lane", "sky"]),
    ],
)
def test_a_resumed_copy_takes_up_a_corrected_sidecar(cli, half, old, new, field, expected):
    if half:
        write_pair("db", grays())
    else:
        write("db", pixels(6, 3, 4, 4), class_names=["cat", "dgo", "fox"], channel_order="bgr")
    command = "copy db new --resume --overwrite" + " --targets db_y --labels-out new_y" * bool(half)
    run(cli, command)
    sidecar = Path(f"db{half}/caffedb.json")
    sidecar.write_text(sidecar.read_text().replace(f'"{old}"', f'"{new}"'))
    run(cli, command)
    assert list(getattr(Reader(f"new{half}"), field)) == expected


SPLIT = "split db a b --targets db_y --labels-out a_y b_y"


@needs("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("command", "outputs", "in_place"),
    [
        ("split plain a b", "a b", 1),
        *((SPLIT, "a b a_y b_y", in_place) for in_place in (1, 2, 3)),
        ("build arrays db.npz a --layout chw --labels-out a_y", "a a_y", 1),
    ],
)
def test_a_job_killed_between_its_renames_finishes_when_run_again(cli, command, outputs, in_place):
    images = write("plain", write_pair("db", grays()))
    before, outputs = set(os.listdir()), outputs.split()
    kill_with(in_place, outputs, *command.split())
    run(cli, command)
    assert set(os.listdir()) == before | set(outputs)
    found = [
        paired_positions(images, part)
        if "a_y" in outputs
        else positions_in(images, images_of(part))
        for part in {"a", "b"} & set(outputs)
    ]
    assert sorted(np.concatenate(found)) == list(range(12))
    refused(cli, command, "--overwrite")


FORGETFUL = """
import caffedb, numpy
out = caffedb.Writer("db", class_names=["cat", "dog"])
out.write_batch(numpy.arange(48, dtype="u1").reshape(3, 1, 4, 4), [0, 1, 1])
"""


@pytest.mark.parametrize("end", ["of the program", "of the variable"])
def test_a_writer_that_is_never_closed_keeps_its_records_and_says_where(end):
    if end == "of the program":
        command = [sys.executable, "-c", FORGETFUL]
        message = subprocess.run(command, capture_output=True, text=True).stderr
    else:
        with pytest.warns(caffedb.DataWarning) as caught:
            exec(FORGETFUL + "del out", {})
            gc.collect()
        message = str(caught[0].message)
    [staged] = [file.parent for file in Path().rglob("data.mdb")]
    assert str(staged) in message
    assert not Path("db").exists()
    staged.rename("db")
    db = Reader("db", verify=True)
    assert_same(db.read().images, np.arange(48, dtype="u1").reshape(3, 1, 4, 4))
    assert [db.class_names[label] for label in db.labels] == ["cat", "dog", "dog"]


# Pickles.

PICKLED = {
    "a Reader": lambda: Reader("db"),
    "several paths": lambda: Reader(["db", "db"]),
    "a selection of a pair": lambda: Reader("db", targets="db_y")[[5, 1, 1]],
    "a Transform": lambda: Transform(**CROP, mean=[3]),
    "a Transform with a mean file": lambda: Transform(train=False, mean="mean.binaryproto"),
    "ImageNet's Transform": lambda: Transform.imagenet(train=False),
    "batches": lambda: Reader("db")[2:].batches(4, shuffle=True, transform=Transform(**CROP)),
    "a Dataset": lambda: for_torch().Dataset("db", Transform(train=False, mean=[3])),
    "tensors": lambda: for_torch().batches("db", 4, shuffle=True),
}


@pytest.mark.parametrize("what", PICKLED)
def test_a_pickle_names_only_what_is_public(what):
    caffedb.save_mean("mean.binaryproto", write_pair("db", grays()).mean(axis=0))
    original = PICKLED[what]()
    content = pickle.dumps(original, protocol=3)  # The last that writes each name in one piece.
    names = [text.split() for code, text, _ in pickletools.genops(content) if code.name == "GLOBAL"]
    for module, name in names:
        if module.partition(".")[0] not in {"numpy", *sys.stdlib_module_names}:
            assert module in ("caffedb", "caffedb.torch")
            assert name in sys.modules[module].__all__
    again = pickle.loads(content)
    if isinstance(original, Transform):
        assert type(again) is Transform
    else:
        for ours, theirs in zip(again, original, strict=True):
            assert all(map(np.array_equal, ours, theirs))


@pytest.mark.parametrize(
    "command",
    ["copy x x_y --no-targets", "copy x_y x", "split x x_y val --no-targets"],
)
def test_the_half_that_a_job_leaves_behind_is_not_replaced(cli, command):
    write_pair("x", grays())
    refused(cli, f"{command} --overwrite", "would overwrite the input")


def test_an_image_of_the_right_shape_is_not_replaced_by_a_mean(cli):
    write("old", grays())
    write("new", grays(seed=1))
    np.save("image.npy", grays()[0])
    refused(cli, "copy new old --append --mean-out image.npy", "is no mean of these records")


@pytest.mark.parametrize("command", ["copy db ones", "export db ones.npz"])
def test_a_large_record_whose_label_is_damaged_is_not_passed_over(cli, command):
    images = pixels(4, 1, 200, 200)
    write("db", images, [3, 3, 2, 2])
    content, end = Path("db/data.mdb").read_bytes(), images[1].tobytes()[-16:]
    Path("db/data.mdb").write_bytes(content.replace(end + b"\x28\x03", end + b"\x28\x02"))
    refused(cli, f"{command} --label 3", "00000001", "checksum")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no time of the last change")
def test_a_touch_does_not_end_the_reading_of_a_database_without_checksums():
    images = grays()
    write_images("db", images, range(len(images)))
    db = caffedb.Reader("db")
    time.sleep(0.02)  # The clock of files moves in ticks.
    Path("db/data.mdb").touch()
    assert_same(db.read().images, images)


def test_checksums_still_apply_to_a_compacted_copy():
    write("db", pixels(10_000, 1, 32, 32))
    Path("small").mkdir()
    with lmdb.open("db", readonly=True, lock=False) as old:
        old.copy("small", compact=True)
    shutil.copy("db/MANIFEST-1", "small")
    flip("small", 7)
    with pytest.raises(DataError, match="checksum"):
        Reader("small")[7]


@needs("the touching of a mapped file")
def test_a_file_that_is_copied_with_its_times_is_not_taken_for_a_touch():
    for seed, path in enumerate(["db", "other"]):
        write_images(path, grays(seed=seed), range(12))
    db = Reader("db")
    with open("db/data.mdb", "r+b") as file:
        file.write(Path("other/data.mdb").read_bytes())
    os.utime("db/data.mdb", (1e9, 1e9))
    with pytest.raises(DataError, match="something wrote"):
        db.read()


@needs("the touching of a mapped file")
def test_a_file_whose_size_changes_is_read_no_further():
    write("db", grays())
    db = Reader("db")
    os.truncate("db/data.mdb", os.path.getsize("db/data.mdb") + 4096)
    with pytest.raises(DataError, match="something wrote"):
        db.read()


def test_a_job_that_another_version_finished_is_not_taken_for_this_one(cli):
    write("old", grays())
    shutil.copytree(Path(caffedb.__file__).parent, "later/caffedb")
    Path("later/caffedb/_version.py").write_text('__version__ = "99.0"\n')
    command = sys.executable, "-m", "caffedb", "copy", "old", "db"
    subprocess.run(command, env=os.environ | {"PYTHONPATH": "later"}, check=True)
    refused(cli, "copy old db --resume", "already exists")
    assert "Wrote 12" in run(cli, "copy old db --resume --overwrite").out


def test_a_script_of_several_appends_can_be_run_again(cli):
    images = grays()
    for name, part in zip("dabc", np.split(images, 4), strict=True):
        np.savez(f"{name}.npz", images=part, labels=[0, 1, 2])
    run(cli, "build arrays d.npz db --layout chw")
    for name in "abcabc":
        run(cli, f"build arrays {name}.npz db --layout chw --append --resume")
    assert_same(Reader("db").read().images, images)
    touch("a.npz")
    refused(
        cli, "build arrays a.npz db --layout chw --append --resume", "an earlier append", "twice"
    )


def test_only_the_last_append_of_unknown_inputs_stops_a_resume(cli):
    """An earlier release recorded none."""
    for seed, name in enumerate(["db", "a", "b", "c"]):
        write(name, grays(3, seed))
    run(cli, "copy a db --append")
    fields = json.loads(Path("db/caffedb.json").read_text("utf-8"))
    del fields["append"]["inputs"], fields["append"]["earlier"]
    Path("db/caffedb.json").write_text(json.dumps(fields), "utf-8")
    refused(cli, "copy b db --append --resume", "may have read")
    run(cli, "copy b db --append")
    run(cli, "copy c db --append --resume")
    assert len(Reader("db")) == 12
