"""Our reading of LMDB's pages against liblmdb's."""

import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caffedb

from support import datum_bytes, lmdb_items, pixels, write_images


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0, 1]), st.sampled_from([3, 40, 511]))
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
    expected, db = lmdb_items("db"), caffedb.Reader("db")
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
