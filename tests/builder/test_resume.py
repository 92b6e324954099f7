import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import (
    LISTED,
    assert_holds,
    assert_same,
    lmdb_items,
    long_run,
    needs,
    photo,
    records,
    require,
    require_module,
    save_image,
    write_listed,
    write_mnist,
)


@pytest.fixture
def stopped_build():
    command = [sys.executable, Path(__file__).with_name("stopping.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as runner:

        def run(arguments, kill_at=None, can_exchange=True):
            print(json.dumps([arguments, kill_at, can_exchange]), file=runner.stdin, flush=True)
            return json.loads(runner.stdout.readline())

        yield run


@long_run
@pytest.mark.parametrize(
    ("options", "can_exchange"),
    [([], True), (["--overwrite"], True), (["--overwrite"], False)],
    ids=["new", "exchange", "two renames"],
)
def test_a_kill_at_any_step_loses_nothing(cli, stopped_build, options, can_exchange):
    write_listed(100, size=(8, 8))
    Path("root/5.png").write_bytes(b"")
    outputs = ["out/db", "--labels-out", "out/labels", "--mean-out", "out/mean"]
    build = [
        *LISTED,
        *outputs,
        "--shuffle",
        "--skip-bad",
        "--height",
        "8",
        "--width",
        "8",
        *options,
    ]
    os.mkdir("old")
    if "--overwrite" in options:
        cli(*build, "--limit", 3)
        os.rmdir("old")
        os.rename("out", "old")
    old = {name: records(f"old/{name}") for name in ("db", "labels") if os.listdir("old")}
    cli(*build)
    new, mean = (
        {name: records(f"out/{name}") for name in ("db", "labels")},
        Path("out/mean").read_bytes(),
    )

    def reset():
        shutil.rmtree("out")
        shutil.copytree("old", "out")

    reset()
    steps, kills, resumed = stopped_build(build, None, can_exchange), 0, 0
    # Every one of the last steps, where the outputs are swapped, and a seeded choice of the rest.
    early = np.random.default_rng(0).choice(steps - 75, 20, replace=False) + 1
    for step in [*early.tolist(), *range(steps - 74, steps + 1)]:
        reset()
        kills += stopped_build(build, step, can_exchange) == "killed"
        resumed += any(Path("out").glob(".db.*/journal-*.json"))
        for name in ("db", "labels"):
            aside = [Path(f"out/.{name}.caffedb-staging", each) for each in ("old", "replaced")]
            found = next((path for path in [Path("out", name), *aside] if path.exists()), None)
            assert (found and records(found)) in (old.get(name), new[name]), step
        are_new = {
            records(f"out/{name}") == new[name] for name in new if Path("out", name).exists()
        }
        if Path("out/mean").exists():
            are_new.add(Path("out/mean").read_bytes() == mean)
        assert len(are_new) <= 1, step
        outcome = cli(*build, "--resume")
        assert "unusable" not in outcome.err
        assert {name: records(f"out/{name}") for name in new} == new, step
        assert Path("out/mean").read_bytes() == mean
        assert sorted(os.listdir("out")) == ["db", "labels", "mean"]
    assert kills >= 50
    assert resumed >= 20


def interrupted(source, path, after=1200, **options):
    def progress(done, total):
        if done >= after:
            raise KeyboardInterrupt

    with pytest.warns(caffedb.DataWarning, match="resume=True"), pytest.raises(KeyboardInterrupt):
        caffedb.build(source, path, progress=progress, **options)


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_resume_goes_on_from_where_it_stopped(here, backend):
    require_module("plyvel" if backend == "leveldb" else "lmdb")
    images, labels = write_mnist(here / "in", 4000)
    options, calls = {"backend": backend, "mean_out": "db/mean.npy"}, []
    interrupted(caffedb.sources.mnist("in"), "db", **options)
    interrupted(caffedb.sources.mnist("in"), "db", 2500, resume=True, **options)
    report = caffedb.build(
        caffedb.sources.mnist("in"),
        "db",
        resume=True,
        progress=lambda done, _: calls.append(done),
        **options,
    )
    assert calls[0] >= 2500
    assert_same(report.mean, images.mean(axis=0).astype("f4"))
    caffedb.build(caffedb.sources.database(caffedb.Reader("db", verify=True)), "copy")
    assert_holds("copy", images, labels)


def test_a_bad_image_since_mended(cli):
    write_listed(3, size=(4, 4))
    Path("list.txt").write_text("0.png 0\n" * 1100 + "1.png 1\n2.png 2\n")
    good = Path("root/1.png").read_bytes()
    Path("root/1.png").write_bytes(good[:40])
    outcome = cli.run(*LISTED, "db")
    assert outcome.status == 1
    assert "line 1101" in outcome.err
    assert "--resume" in outcome.err
    Path("root/1.png").write_bytes(good)
    shutil.copytree(".db.caffedb-staging", ".other.caffedb-staging")
    cli(*LISTED, "db", "--resume")
    cli(*LISTED, "unbroken")
    assert lmdb_items("db") == lmdb_items("unbroken")
    save_image("root/0.png", photo(4, 4, seed=9))
    assert "already packed have changed" in cli.run(*LISTED, "other", "--resume").err
    cli.refuses(*LISTED, "db", "--resume", saying=["already exists"])


def test_changes_are_refused_and_a_plain_rerun_starts_clean(cli, here):
    write_mnist(here / "in", 3000)
    interrupted(caffedb.sources.mnist("in"), "db")
    build = ("build", "mnist", "in", "db")
    for option in (["--shuffle"], ["--limit", 2000], ["--mean-out", "mean"]):
        cli.refuses(*build, "--resume", *option, saying=[f"{option[0]} changed"])
    cli.refuses(*build, "--resume", "--transpose", saying=["source or its options changed"])
    digits = write_mnist(here / "in", 3000, seed=4)
    cli.refuses(*build, "--resume", saying=["source or its options changed"])
    cli(*build)
    assert_holds("db", *digits)
    assert sorted(os.listdir()) == ["db", "in"]


def test_damaged_work_is_done_again(cli, here):
    digits = write_mnist(here / "in", 3000)
    interrupted(caffedb.sources.mnist("in"), "db")
    data = Path(".db.caffedb-staging/new/data.mdb")
    data.write_bytes(data.read_bytes().replace(digits[0][7].tobytes(), bytes(784)))
    assert "done again" in cli("build", "mnist", "in", "db", "--resume").err
    assert_holds("db", *digits)


def test_a_source_that_cannot_tell_is_neither_kept_nor_resumed():
    source = caffedb.sources.arrays(np.zeros((5000, 2, 2), "u1"), np.zeros(5000))
    with pytest.raises(ZeroDivisionError):
        caffedb.build(source, "db", progress=lambda done, _: 1 / (done < 3000))
    with pytest.raises(caffedb.DataError, match="cannot tell"):
        caffedb.build(source, "db", resume=True)
    assert os.listdir() == []


@needs("signals")
def test_ctrl_c_and_a_second_build(cli):
    write_listed(1, size=(300, 300))
    Path("list.txt").write_text("0.png 0\n" * 50000)
    build = [*LISTED, "db", "--height", "4", "--width", "4"]
    with subprocess.Popen(
        [sys.executable, "-m", "caffedb", *build],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        while first.poll() is None and not any(Path().glob(".db.*/journal-*.json")):
            time.sleep(0.02)
        assert "another job" in cli.run(*build, "--resume").err
        first.send_signal(signal.SIGINT)
        said = first.communicate()[1]
    assert first.returncode == 130
    assert "--resume" in said
    assert "Traceback" not in said


FILLING = """
import os, shutil, subprocess, sys, warnings
import numpy as np, caffedb, caffedb.builder._shard
caffedb.builder._shard.CHECKPOINT_SECONDS = 0
warnings.simplefilter("ignore")
backend, source = sys.argv[1], caffedb.sources.mnist("in")
mount = lambda *words: subprocess.run(["mount", *words, "disk"], check=True)
mount("-t", "tmpfs", "tmpfs")
def build(**options):
    return caffedb.build(
        source, "disk/db", mean_out="disk/mean", overwrite=True, backend=backend, **options)
def content():
    db = caffedb.Reader("disk/db", verify=True)
    return db.keys(), db.read(range(len(db))).images.tobytes()
mean, new, failures, kept = build().mean, content(), 0, 0
needed = shutil.disk_usage("disk").used
rng = np.random.default_rng(0)
for room in [0, *rng.integers(0, needed, 55), *range(needed - 20480, needed, 4096)]:
    build(limit=5)
    old = content()
    mount("-o", f"remount,size={shutil.disk_usage('disk').used + room}")
    try:
        build()
    except caffedb.StorageError as error:
        assert "disk is full" in str(error) and error.errno == 28, error
        assert content() == old
        failures += 1
        kept += len(os.listdir("disk")) > 2
    mount("-o", "remount,size=100m")
    build(resume=True)
    assert content() == new and (caffedb.load_mean("disk/mean") == mean).all()
    assert sorted(os.listdir("disk")) == ["db", "mean"]
print(failures, kept)
"""


@long_run
@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_a_full_disk_at_any_point_loses_nothing(here, backend):
    require_module("plyvel" if backend == "leveldb" else "lmdb")
    isolated = ["unshare", "--mount", "--map-root-user"]
    require(shutil.which("unshare") and not subprocess.call([*isolated, "true"]), "unshare --mount")
    write_mnist(here / "in", 2000)
    os.mkdir("disk")
    failures, kept = map(
        int, subprocess.check_output([*isolated, sys.executable, "-c", FILLING, backend]).split()
    )
    assert failures >= 50
    assert kept >= 30


def test_a_build_stopped_by_a_bad_file_can_go_on_past_it(cli):
    write_listed(2, size=(4, 4))
    Path("list.txt").write_text("0.png 0\n" * 1100 + "1.png 1\n0.png 2\n")
    Path("root/1.png").write_bytes(b"")
    assert "is kept" in cli.run(*LISTED, "db").err
    cli(*LISTED, "db", "--resume", "--skip-bad")
    cli(*LISTED, "unbroken", "--skip-bad")
    assert lmdb_items("db") == lmdb_items("unbroken")
    cli.refuses(*LISTED, "db", "--resume", saying=["already exists"])


def test_a_finished_build_is_trusted_only_if_it_is_sound(cli, here):
    digits = write_mnist(here / "in")
    build = ("build", "mnist", "in", "db", "--resume", "--overwrite")
    assert cli(*build).err == ""
    again = cli(*build)
    assert (again.out[:22], again.err) == ("Nothing was left to do", "")
    data = Path("db/data.mdb")
    data.write_bytes(data.read_bytes().replace(digits[0][7].tobytes(), bytes(784)))
    cli(*build)
    assert_holds("db", *digits)
    shutil.copytree("in", "twin")
    cli.refuses("build", "mnist", "twin", "db", "--resume", saying=["already exists"])
