"""Outputs appear as a set and are read as one build, whatever happens at the same time."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffedb
import caffedb._store.shard
from caffedb.cli import main

from support import (
    FULL,
    LISTED,
    native,
    needs,
    pixels,
    records,
    require,
    run_forked,
    snapshot,
    write_listed,
    write_mnist,
)

SPLIT = ["split", "db", "train", "val", "--val-fraction", "0.5", "--overwrite"]


def build(path, value=0, **options):
    images = np.full((4, 2, 2), value, "u1")
    source = caffedb.sources.arrays(images, [0] * 4, class_names=[str(value)])
    return caffedb.build(source, path, overwrite=True, **options)


def build_distinct(**options):
    caffedb.build(caffedb.sources.arrays(pixels(40, 2, 2), [0] * 40), "db", **options)


def signalled(number, rename, arguments):
    """Return the status of a command that gets a signal just before one of its renames."""
    renames = itertools.count(1)

    def watch(event, paths):
        is_output = event == "os.rename" and "trial" not in paths[1] and ".json" not in paths[1]
        if is_output and next(renames) == rename:
            os.kill(os.getpid(), number)

    def run_watched():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(watch)
        main(arguments)

    return run_forked(run_watched)


def halves():
    return [caffedb.Reader(name).keys() for name in ("train", "val") if os.path.exists(name)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@needs("signals")
def test_a_signal_waits_for_the_whole_set(cli, number):
    build_distinct()
    cli(*SPLIT, "--seed", 1)
    new = halves()
    cli(*SPLIT)
    assert signalled(number, 2, [*SPLIT, "--seed", "1"]) == 128 + number
    assert halves() == new
    assert sorted(os.listdir()) == ["db", "train", "val"]


@pytest.mark.parametrize("rename", range(1, 7))
@needs("signals")
def test_a_kill_leaves_no_mixed_pair_even_after_the_next_job_tidies_up(cli, rename):
    build_distinct()
    cli(*SPLIT)
    old = halves()
    assert signalled(signal.SIGKILL, rename, [*SPLIT, "--seed", "1"]) == -signal.SIGKILL
    assert len(halves()) < 2 or halves() == old
    for name in ("train", "val"):
        with pytest.raises(ZeroDivisionError):
            build(name, progress=lambda *_: 1 / 0)
    assert len(halves()) < 2 or halves() == old


@pytest.mark.parametrize("rename", range(1, 13) if FULL else [3, 10])
@needs("signals")
def test_a_kill_leaves_no_mixed_set_of_a_pair_that_is_split(cli, rename):
    def standing():
        paths = filter(os.path.exists, ("train", "val", "train_y", "val_y"))
        return {path: caffedb.Reader(path).keys() for path in paths}

    build_distinct(labels_out="y")
    command = [*SPLIT, "--targets", "y", "--labels-out", "train_y", "val_y"]
    cli(*command, "--seed", 1)
    new = standing()
    cli(*command)
    old = standing()
    assert signalled(signal.SIGKILL, rename, [*command, "--seed", "1"]) == -signal.SIGKILL
    assert standing().items() <= old.items() or standing().items() <= new.items()
    cli(*command, "--seed", 1)
    assert standing() == new


@pytest.mark.parametrize("rename", range(1, 7) if FULL else [6])
@needs("signals")
def test_a_kill_leaves_no_resized_half_beside_an_old_one(cli, rename):
    caffedb.build(caffedb.sources.arrays(pixels(4, 6, 6), pixels(4, 6, 6)), "db", labels_out="y")
    command = ["copy", "db", "x2", "--targets", "y", "--labels-out", "y2", "--overwrite"]
    cli(*command)
    status = signalled(signal.SIGKILL, rename, [*command, "--short-side", "3"])
    assert status == -signal.SIGKILL
    paths = filter(os.path.exists, ("x2", "y2"))
    assert len({caffedb.Reader(path)[0].image.shape for path in paths}) <= 1


@pytest.mark.parametrize("failing", ["mean", "labels", "db"])
def test_a_failed_rename_keeps_the_old_set_and_the_finished_work(cli, monkeypatch, failing):
    write_listed(6)
    command = [*LISTED, "db", "--labels-out", "labels", "--mean-out", "mean", "--overwrite"]
    cli(*command, "--limit", 2)
    old = records("db"), records("labels"), Path("mean").read_bytes()
    rename = Path.rename

    def refusing(source, destination):
        if (source.name, destination.name) == ("new", failing):
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", refusing)
    outcome = cli.run(*command)
    assert outcome.status == 1
    assert native(".db.caffedb-staging/new") in outcome.err
    assert (records("db"), records("labels"), Path("mean").read_bytes()) == old
    assert len(caffedb.Reader(".db.caffedb-staging/new", verify=True)) == 6


def test_a_file_system_that_cannot_rename_folders_is_refused_at_the_start(here, monkeypatch):
    build("db")
    before, rename = snapshot(here), Path.rename

    def files_only(source, destination):
        if source.is_dir():
            raise OSError(errno.ENOSYS, "Function not implemented")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", files_only)
    for start in (
        lambda: build("other", progress=lambda *_: 1 / 0),
        lambda: caffedb.Writer("other"),
        lambda: caffedb.export("db", "other"),
    ):
        with pytest.raises(caffedb.StorageError, match=r"other: .* could not be renamed"):
            start()
    assert snapshot(here) == before


@pytest.mark.parametrize("mount", ["real 'my db'", "file mean"])
@needs("bind mounts")
def test_a_bind_mount_is_refused_at_the_start(here, mount):
    isolated = ["unshare", "--mount", "--map-root-user"]
    require(shutil.which("unshare") and not subprocess.call([*isolated, "true"]), "unshare --mount")
    write_mnist(here / "in")
    for folder, file in ("real", "file"), ("my db", "mean"):
        os.mkdir(folder)
        Path(file).touch()
    script = f'mount --bind {mount} && "$0" -m caffedb build mnist in "my db" --mean-out mean "$1"'
    command = [*isolated, "sh", "-c", script, sys.executable, "--overwrite"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "is a mount point" in done.stderr


@pytest.mark.parametrize("shards", [None, 2])
@needs("replacing an open file")
def test_a_reader_sees_one_build(monkeypatch, shards):
    build("db", 1, shards=shards)
    read_sidecar = caffedb._store.shard.read_sidecar

    def overwritten_first(directory):
        monkeypatch.setattr(caffedb._store.shard, "read_sidecar", read_sidecar)
        build("db", 2, shards=shards)
        return read_sidecar(directory)

    monkeypatch.setattr(caffedb._store.shard, "read_sidecar", overwritten_first)
    db = caffedb.Reader("db")
    assert list(db.class_names) == ["2"]
    assert (db.read(range(4)).images == 2).all()


def test_a_reader_waits_between_two_renames(monkeypatch):
    build("db")
    os.renames("db", ".db.caffedb-staging/old")
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(caffedb.NotFoundError, match="stopped while replacing"):
        caffedb.Reader("db")
    monkeypatch.setattr("time.sleep", lambda _: os.rename(".db.caffedb-staging/old", "db"))
    assert len(caffedb.Reader("db")) == 4


@needs("fcntl")
def test_the_drive_is_flushed_where_fsync_does_not_do_it(monkeypatch):
    import fcntl

    flushed = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, _: flushed.append(os.fstat(file).st_ino))
    caffedb.save_mean("mean", pixels(1, 2, 2))
    assert flushed == [os.stat("mean").st_ino, os.stat(".").st_ino]
