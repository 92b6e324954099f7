"""Our reading of LMDB's pages against liblmdb's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caffedb

from support import WINDOWS, datum_bytes, lmdb_items, needs, pixels, write_images, write_lmdb

ENGINES = [0] if WINDOWS else [0, 1]  # Under Wine, py-lmdb cannot write LMDB 1.0.


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(ENGINES), st.sampled_from([3, 40, 511]))
def test_any_history_of_puts_and_deletes(seed, engine, longest_key):
    rng = np.random.default_rng(seed)
    shutil.rmtree("db", ignore_errors=True)
    with lmdb.open("db", map_size=1 << 28, lib_version=engine, sync=False) as env:
        for _ in range(rng.integers(1, 5)):
            with env.begin(write=True) as txn:
                for key in list(txn.cursor().iternext(values=False)):
                    if rng.random() < 0.4:
                        txn.delete(key)
                for label in range(rng.integers(0, 400)):
                    image = pixels(1, 1, rng.choice([1, 50, 700, 2010, 4070, 9000]))
                    txn.put(rng.bytes(rng.integers(1, longest_key + 1)), datum_bytes(image, label))
    expected = lmdb_items("db")
    with caffedb.Reader("db") as db:
        assert [(key, datum_bytes(image, label)) for key, image, label in db] == expected
        for key, value in expected[::17]:
            assert datum_bytes(*db.get(key)[1:]) == value


@pytest.mark.parametrize("side", [20, 70])
def test_a_cut_file_is_refused_when_opened(side):
    whole = Path(
        write_images("db", pixels(200, 1, side, side), range(200)), "data.mdb"
    ).read_bytes()
    for size in (0, 10, 100, 4096, 4200, 8192, len(whole) // 2, len(whole) - 4096, len(whole) - 1):
        Path("db/data.mdb").write_bytes(whole[:size])
        with pytest.raises(caffedb.DataError, match=r"data\.mdb: .*(cut short|empty|not an LMDB)"):
            caffedb.Reader("db")


@needs("files that are shorter than their map")
def test_a_sound_file_may_end_before_its_last_page():
    value = datum_bytes(pixels(1, 100, 100), 1)
    with lmdb.open("db", lib_version=0) as env:
        for _ in range(4):
            with env.begin(write=True) as txn:
                txn.put(b"kept", value)
        with env.begin(write=True) as txn:
            txn.put(b"gone", value * 50)
            txn.delete(b"gone")
        claimed = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    assert Path("db/data.mdb").stat().st_size < claimed
    assert caffedb.Reader("db").keys() == [b"kept"]


@pytest.mark.parametrize("engine", [0, 1])
def test_a_value_may_keep_the_pages_of_a_longer_one(engine):
    long, short = (datum_bytes(pixels(1, side, 100), 1) for side in (200, 50))
    items = [(b"%03d" % i, value) for i in range(250) for value in (long, short)]
    verdict = caffedb.verify(write_lmdb("db", items, lib_version=engine))
    assert (verdict.count, verdict.errors) == (250, [])


def test_named_sub_databases_are_listed(cli):
    with lmdb.open("db", max_dbs=2, lib_version=0) as env:
        for name in (b"images", b"labels"):
            env.open_db(name)
    with pytest.raises(caffedb.DataError, match=r"sub-databases \('images', 'labels'\)"):
        caffedb.Reader("db")
    outcome = cli.run("verify", "db")
    assert outcome.status == 1
    assert "damaged" not in outcome.out + outcome.err


def run_limited(limit, code):
    command = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", sys.executable, "-c", code]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@needs("ulimit")
def test_more_shards_than_a_process_may_open_files():
    for number in range(100):
        write_lmdb(f"{number}", [(b"a", datum_bytes(pixels(1, 2, 2), number))], sync=False)
    code = "import caffedb; print(sum(r.label for r in caffedb.Reader(map(str, range(100)))))"
    done = run_limited("-n 32", code)
    assert done.stdout == "4950\n", done.stderr


@needs("ulimit")
def test_a_file_larger_than_the_address_space():
    os.truncate(Path(write_images("db", pixels(1, 1, 2, 2), [0]), "data.mdb"), 8 * 10**9)
    done = run_limited("-v 4000000", "from caffedb.cli import main; main(['info', 'db'])")
    assert done.stderr.startswith("Error: db/data.mdb: cannot map its 8.0 GB")
    assert "ulimit -v" in done.stderr
