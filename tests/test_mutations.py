"""Damaged input gives a result or a caffedb.Error. CAFFEDB_EXAMPLES makes the run longer."""

import contextlib
import gzip
import io
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffedb
from caffedb import sources

from support import (
    datum_bytes,
    idx_bytes,
    long_run,
    numbered,
    photo,
    pixels,
    save_image,
    write_listed,
    write_lmdb,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = [
    b"\xff\xff\xff\x7f",
    b"\xff" * 9,
    b"\0\0\0\0",
    b"\n",
    b'"',
    b",",
    b" ",
    b"-1",
    b"1e999",
    b"[",
    b"null",
    b"\t",
    b"#",
]
edits = st.lists(
    st.tuples(
        st.integers(0, 200) | st.integers(-200, -1) | st.integers(0, 1 << 16),
        st.sampled_from([0, 1, None, 4, 1 << 16]),
        st.binary(max_size=4) | st.sampled_from(TOKENS),
    ),
    min_size=1,
    max_size=3,
)


def mutated(content, changes):
    for offset, removed, inserted in changes:
        start = offset % (len(content) + 1)
        content = (
            content[:start]
            + inserted
            + content[start + (len(inserted) if removed is None else removed) :]
        )
    return content


def saved(save, *arguments, **options):
    stream = io.BytesIO()
    save(stream, *arguments, **options)
    return stream.getvalue()


def tarred(stream, content):
    with tarfile.open(fileobj=stream, mode="w") as archive:
        member = tarfile.TarInfo("c/test_batch.bin")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))


def build(source):
    caffedb.build(source, "out", overwrite=True, mean_out="out/mean.binaryproto")


def read_database(**options):
    caffedb.verify("db")
    db = caffedb.Reader("db", **options)
    list(db)
    list(db.batches(16))
    caffedb.grid(db)
    caffedb.channel_stats(db)


def as_record():
    shutil.rmtree("db")
    write_lmdb("db", numbered([Path("file").read_bytes()] * 13))
    read_database(stored_order="bgr")


def as_part(name):
    Path("db", name).unlink()
    shutil.copy("file", Path("db", name))
    read_database()


def as_image():
    Path("one.txt").write_text("file 0\n")
    build(sources.images(".", "one.txt", encode="keep", max_pixels=1 << 20))


def image(suffix):
    return save_image(f"image.{suffix}", photo(8, 8)).read_bytes()


IDX = idx_bytes(pixels(3, 2, 2))
BATCH = {"data": pixels(1, 3072), "labels": [3]}
CASES = {
    "idx": (
        lambda: IDX,
        lambda: (sources.read_idx("file"), build(sources.mnist("file", labels="labels"))),
    ),
    "idx labels": (
        lambda: idx_bytes(np.arange(3, dtype="i4")),
        lambda: build(sources.mnist("images", labels="file")),
    ),
    "idx gzip": (lambda: gzip.compress(IDX, mtime=0), lambda: sources.read_idx("file")),
    "cifar": (lambda: bytes(3073), lambda: build(sources.cifar("file"))),
    "cifar tar": (
        lambda: saved(tarred, bytes(3073)),
        lambda: build(sources.cifar("file", split="test")),
    ),
    **{
        f"cifar pickle {p}": (
            lambda p=p: pickle.dumps(BATCH, p),
            lambda: build(sources.cifar("file")),
        )
        for p in (2, 4, 5)
    },
    "list": (
        lambda: b'path,label\n"0.png",1\n1.png,2\n# x\n2.png,0\n',
        lambda: build(sources.images("root", "file")),
    ),
    "list of words": (
        lambda: "0.png a\n1.png b c\n".encode("utf-16"),
        lambda: build(sources.images("root", "file", skip_bad=True)),
    ),
    **{
        name: (Path("db", name).read_bytes, lambda name=name: as_part(name))
        for name in ("caffedb.json", "MANIFEST-1")
    },
    "datum": (lambda: datum_bytes(pixels(3, 2, 2), 300), as_record),
    "float datum": (lambda: datum_bytes(np.ones((1, 2, 2)), 1), as_record),
    "encoded datum": (
        lambda: caffedb.proto.datum_pb2.Datum(data=image("png"), encoded=True).SerializeToString(),
        as_record,
    ),
    "mean": (lambda: Path("mean").read_bytes(), lambda: caffedb.load_mean("file")),
    "mean npy": (lambda: saved(np.save, np.ones((3, 2, 2))), lambda: caffedb.load_mean("file")),
    "npz": (
        lambda: saved(np.savez_compressed, x=pixels(3, 2, 2), y=np.arange(3)),
        lambda: build(sources.arrays("file")),
    ),
    **{suffix: (lambda suffix=suffix: image(suffix), as_image) for suffix in ("jpg", "tif", "bmp")},
}


@long_run
@pytest.mark.parametrize("case", CASES)
def test_a_result_or_our_error(case):
    write_listed(3, size=(4, 4))
    Path("images").write_bytes(IDX)
    Path("labels").write_bytes(idx_bytes(pixels(3)))
    caffedb.save_mean("mean", np.ones((3, 2, 2)))
    with caffedb.Writer("db", class_names=["a", "b"], channel_order="rgb") as out:
        out.write_batch(pixels(3, 3, 2, 2), [0, 1, 1])
    make, use = CASES[case]
    original = make()
    Path("file").write_bytes(original)
    use()

    @given(edits)
    def check(changes):
        Path("file").unlink()  # An earlier example may still have it mapped.
        Path("file").write_bytes(mutated(original, changes))
        with contextlib.suppress(caffedb.Error):
            use()

    check()


CAPPED = """
import resource, sys
from caffedb.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (200 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20,) * 2)
main(sys.argv[1:])
"""


def expanding(head):
    """A gzip of `head` and then 1 GiB of zeros."""
    return gzip.compress(head) + gzip.compress(bytes(1 << 24)) * 64


def tar_header(kind, size):
    member = tarfile.TarInfo("data_batch_1.bin")
    member.type, member.size = kind, size
    return member.tobuf()


def expanding_npz(stream):
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", saved(np.save, pixels(1, 2, 2)) + bytes(1 << 25))


BOMBS = {
    "idx": ("mnist", lambda: expanding(IDX), "holds more than"),
    "huge record": (
        "mnist",
        lambda: gzip.compress(struct.pack(">4I", 0x803, 0, 2**16, 2**16)),
        "1 GiB",
    ),
    "after the tar": ("cifar", lambda: expanding(saved(tarred, bytes(3073))), "after its end"),
    "tar header": (
        "cifar",
        lambda: expanding(tar_header(tarfile.GNUTYPE_LONGNAME, 1 << 30)),
        "above 1 MiB",
    ),
    "tar member": (
        "cifar",
        lambda: expanding(tar_header(tarfile.REGTYPE, 3 << 30)),
        "limit of 1 GiB",
    ),
    "pickle string": (
        "cifar",
        lambda: b"\x80\x04\x8e" + struct.pack("<Q", 1 << 33) + b".",
        "cut short",
    ),
    "pickle memo": ("cifar", lambda: b"\x80\x02}r\xff\xff\xff\x7f.", "memo"),
    "pickle of sets": ("cifar", lambda: b"\x80\x04" + b"\x8f" * 1_900_000 + b".", "far more"),
    "npz": ("arrays", lambda: saved(expanding_npz), "header promises"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="relies on RLIMIT_DATA")
@pytest.mark.parametrize("bomb", BOMBS)
def test_what_expands_is_refused_under_a_memory_cap(bomb):
    command, make, words = BOMBS[bomb]
    Path("file").write_bytes(make())
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, "build", command, "file", "db"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr
