"""Windows does not rename or remove a file that is open or mapped, nor a folder that holds one.

Wine allows some of that, so Linux's account of what a process holds is the judge here.
"""

from pathlib import Path

import pytest

import caffedb

from pairs import write_folder
from support import needs_proc, require_module, run_forked, write_listed

pytestmark = needs_proc

WATCHED = """
import gc, os, sys, warnings
from contextlib import suppress
import numpy as np
import caffedb, caffedb._util.staging, caffedb.builder._shard, caffedb.cli

warnings.simplefilter("ignore", caffedb.DataWarning)
gc.disable()  # A file must not wait for the collector.
caffedb._util.staging._exchange = lambda *_: False  # Windows has no such call.
caffedb.builder._shard.CHECKPOINT_SECONDS = 0
here = os.getcwd()

def held():
    with open("/proc/self/maps") as maps:
        yield from [line.rstrip("\\n").split(None, 5)[-1] for line in maps]
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            yield os.readlink(f"/proc/self/fd/{descriptor}")

def watch(event, arguments):
    if event not in ("os.rename", "os.remove", "shutil.rmtree"):
        return
    paths = [os.path.realpath(path) for path in arguments[: 1 + (event == "os.rename")]]
    if paths[-1].endswith(("staging/lock", "staging/trial/second")):
        return  # Windows takes other steps for these two.
    for file in held():
        if file.startswith(here) and any(f"{file}/".startswith(f"{path}/") for path in paths):
            print(event, *paths, "with", file, file=sys.__stdout__, flush=True)

def cli(line):
    try:
        caffedb.cli.main(line.split())
    except SystemExit as exit:
        assert exit.code == 0

def stopped(path, **options):
    def stop(done, total):
        raise KeyboardInterrupt
    try:
        caffedb.build(many, path, progress=stop, **options)
    except KeyboardInterrupt as error:
        return error  # A notebook keeps it, and with it every frame.
    raise AssertionError

many = caffedb.sources.images("root", "list.txt")
sys.stdout = sys.stderr
sys.addaudithook(watch)
"""
BUILD = "build images root --list list.txt"
PAIR = "--labels-out y --mean-out x/mean.binaryproto"

COMMANDS = {
    "build": [f"{BUILD} new --labels-out new_y --mean-out mean --shards 2"],
    "overwrite": [f"{BUILD} db --overwrite", f"{BUILD} x {PAIR} --overwrite"],
    "append": [f"{BUILD} db --append --workers 2", f"{BUILD} db --append --classes db"],
    "append to a pair, with a mean": [f"{BUILD} x {PAIR} --append"] * 2,
    "append to shards": [f"{BUILD} parts --append --mean-out mean"] * 2,
    "append what is already there": [f"{BUILD} x {PAIR} --append --resume"] * 2,
    "resume what is finished": [f"{BUILD} new --resume --mean-out new/mean.binaryproto"] * 2,
    "copy": [
        "copy db parts --overwrite --shuffle",
        "copy parts db --append",
        "copy x new --targets y --labels-out new_y",
        "copy new x --targets new_y --labels-out y --append",
    ],
    "split": ["split x a b --val-fraction 0.5 --targets y --labels-out c d --overwrite"] * 2,
    "mean and show": ["mean db db/mean.binaryproto --overwrite", "show db -o grid.png"] * 2,
    "export": ["export db folder", *[f"export db out.{end} --overwrite" for end in ("npz", "tar")]],
}
CODE = {
    "resume": """
error = stopped("db", overwrite=True, mean_out="mean", shards=2)
caffedb.build(many, "db", overwrite=True, mean_out="mean", shards=2, resume=True)
""",
    "resume an append": """
error = stopped("x", append=True, labels_out="y")
caffedb.build(many, "x", append=True, labels_out="y", resume=True)
""",
    "resume work that is damaged": """
stopped("new")
with open(".new.caffedb-staging/new/data.mdb", "r+b") as file:
    file.seek(-2000, os.SEEK_END)
    file.write(bytes(2000))
caffedb.build(many, "new", resume=True)
""",
    "append after a refusal": """
try:
    caffedb.build(caffedb.sources.arrays(np.zeros((1, 2, 2), "u1"), [0]), "db", append=True)
except caffedb.DataError as refusal:
    error = refusal
caffedb.build(many, "db", append=True)
""",
    "Writer": """
with caffedb.Writer("db", overwrite=True) as writer, caffedb.Reader("db") as old:
    writer.write_batch(*old.read(range(len(old)))[-2:])
with suppress(ZeroDivisionError), caffedb.Writer("db", overwrite=True) as writer:
    writer.write(np.zeros((2, 2), "u1"))
    1 / 0
""",
    "a Reader that was closed": """
with caffedb.Reader("x", targets="y", verify=True) as db:
    db[0], db.labels, db.keys(), list(db.batches(2, shuffle=True))
caffedb.build(many, "x", labels_out="y", overwrite=True)
""",
}


@pytest.fixture(autouse=True)
def _databases():
    write_listed(6)
    Path("names.txt").write_text("a\nb\nc\n")
    source = caffedb.sources.images("root", "list.txt", classes="names.txt")
    caffedb.build(source, "db")
    caffedb.build(source, "parts", shards=2)
    caffedb.build(source, "x", labels_out="y")


@pytest.fixture
def forbidden_steps(capfd):
    def run_watched(code):
        status = run_forked(exec, WATCHED + code, {})
        steps, errors = capfd.readouterr()
        assert status == 0, errors
        return steps.splitlines()

    return run_watched


def as_code(commands):
    return "\n".join(f"cli({line!r})" for line in commands)


@pytest.mark.parametrize("job", [*COMMANDS, *CODE])
def test_a_job_lets_go_of_what_it_renames_or_removes(forbidden_steps, job):
    assert forbidden_steps(CODE.get(job) or as_code(COMMANDS[job])) == []


@pytest.mark.parametrize("source", ["build images folders", BUILD, "copy parts"])
def test_a_job_lets_go_of_the_database_that_gave_its_classes(forbidden_steps, source):
    write_folder("folders", "a/1.png", "b/2.png")
    commands = [f"{source} new --classes db", f"{BUILD} db --overwrite"]
    assert forbidden_steps(as_code(commands)) == []


def test_a_job_on_leveldb_lets_go_too(forbidden_steps):
    require_module("plyvel")
    options = ["--backend leveldb", "--append", "--overwrite --backend leveldb"]
    commands = [*(f"{BUILD} level {option}" for option in options), "copy level db --overwrite"]
    assert forbidden_steps(as_code(commands)) == []


@pytest.mark.parametrize("holder", ["caffedb.Reader('db')", "open('db/caffedb.json')"])
def test_the_watch_sees_what_is_held(forbidden_steps, holder):
    code = f"kept = {holder}\n" + as_code([f"{BUILD} db --overwrite"])
    assert forbidden_steps(code)[0].startswith("os.rename")
