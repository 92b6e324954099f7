"""Each bad archive gets one error, with little memory, and nothing is written."""

import gzip
import struct
import tarfile
import tracemalloc
import zipfile

import cv2  # noqa: F401
import numpy as np
import pytest
from archive_files import image, tar_bytes, write_files, zip_bytes

import caffedb

PNG = image()
FILES = {"cat/a.png": PNG, "dog/b.png": image(1)}
TAR, ZIP = tar_bytes(FILES), zip_bytes(FILES)
SECOND_HEADER = TAR.index(b"dog/b.png")
FLAGS, METHOD, CHECKSUM, PACKED_SIZE, SIZE = 8, 10, 16, 20, 24


def changed(field, value, content=ZIP):
    """A zip file with another value in the first entry of its list."""
    at = content.index(b"PK\1\2") + field
    packed = struct.pack("<H" if field < CHECKSUM else "<I", value)
    return content[:at] + packed + content[at + len(packed) :]


def header(name, kind=tarfile.REGTYPE, size=0):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.linkname = kind, size, "a.png"
    return info.tobuf(tarfile.GNU_FORMAT)


def zip_link():
    info = zipfile.ZipInfo("cat/l.png")
    info.external_attr = 0o120777 << 16
    return zip_bytes([*FILES.items(), (info, "a.png")])


def zeros(size, method=zipfile.ZIP_DEFLATED):
    return zip_bytes({"cat/a.png": bytes(size), "dog/b.png": PNG}, method)


CASES = {
    "empty": (lambda: b"", "the file is empty"),
    "web page": (lambda: b"<html>Sign in", "a web page"),
    "image": (lambda: PNG, "this is an image file"),
    "noise": (lambda: bytes(range(256)) * 9, "not a folder or an archive"),
    "7-Zip": (lambda: b"7z\xbc\xaf\x27\x1c" + bytes(99), "unpack it first"),
    "gzip of text": (lambda: gzip.compress(b"hello"), "this is a gzip file"),
    "no members": (lambda: zip_bytes({}), "has no images"),
    "cut zip": (lambda: ZIP[:-30], "cut short"),
    "cut in a member": (lambda: TAR[:700], "cut short"),
    "cut between members": (lambda: TAR[:SECOND_HEADER], "cut short"),
    "cut gzip": (lambda: gzip.compress(TAR)[:-4], "cut short"),
    "cut xz": (lambda: tar_bytes(FILES, "w:xz")[:-40], "cut short"),
    "cut inner tar": (lambda: tar_bytes({"a.tar": TAR[:700], "b.tar": TAR}), "'a.tar': the"),
    "inner tar cut between members": (
        lambda: tar_bytes({"a.tar": TAR[:SECOND_HEADER]}),
        "'a.tar': the archive is cut short",
    ),
    "gzip checksum": (lambda: gzip.compress(TAR)[:-8] + bytes(8), "damaged"),
    "tar checksum": (lambda: TAR.replace(b"dog/b", b"dog/c"), "a damaged header"),
    "zip checksum": (lambda: changed(CHECKSUM, 1), "x/cat/a.png: the file is damaged"),
    "joined": (lambda: TAR + TAR, "goes on after its end"),
    "unfinished": (lambda: TAR[:SECOND_HEADER] + bytes(5 << 20), "goes on after its end"),
    "encrypted": (lambda: changed(FLAGS, 1), "'cat/a.png' is encrypted"),
    "Deflate64": (lambda: changed(METHOD, 9), "Deflate64"),
    "zip in zip": (lambda: zip_bytes({"train.zip": ZIP}), "'train.zip' is an archive inside"),
    "tgz in tar": (lambda: tar_bytes({"a.tgz": gzip.compress(TAR)}), "archive inside"),
    "three deep": (lambda: tar_bytes({"a.tar": tar_bytes({"b.tar": TAR})}), "'b.tar' is an"),
    "absolute in zip": (lambda: zip_bytes({"/cat/a.png": PNG}), "leads outside"),
    "absolute in tar": (lambda: header("/cat/a.png") + TAR, "leads outside"),
    "drive": (lambda: zip_bytes({"C:\\cat\\a.png": PNG}), "leads outside"),
    "parent in zip": (lambda: zip_bytes({"cat/../../a.png": PNG}), "leads outside"),
    "parent in tar": (lambda: tar_bytes({"../a.png": PNG}), "'../a.png' leads outside"),
    "deep name": (lambda: tar_bytes({"a/" * 1500 + "a.png": PNG}), "100 levels"),
    "symbolic link": (lambda: header("cat/l.png", tarfile.SYMTYPE) + TAR, "is a link"),
    "hard link": (lambda: header("cat/l.png", tarfile.LNKTYPE) + TAR, "is a link"),
    "link in zip": (zip_link, "'cat/l.png' is a link"),
    "pipe": (lambda: header("cat/p.png", tarfile.FIFOTYPE) + TAR, "a pipe"),
    "sparse": (lambda: header("cat/s.png", tarfile.GNUTYPE_SPARSE) + TAR, "sparse"),
    "twice in tar": (lambda: tar_bytes(FILES | {"./cat/a.png": PNG}), "'cat/a.png' twice"),
    "twice in zip": (lambda: zip_bytes(FILES | {"cat//a.png": PNG}), "twice"),
    "overlap": (lambda: changed(PACKED_SIZE, len(PNG) + 500), "overlaps"),
    "beyond its header": (lambda: changed(SIZE, 99_000, zeros(40 << 20)), "Bad CRC"),
    "bzip2 beyond": (lambda: changed(SIZE, 99, zeros(1 << 20, zipfile.ZIP_BZIP2)), "Bad CRC"),
    "large and no image": (lambda: zeros(40 << 20), "not an image"),
    "above the limit": (lambda: changed(SIZE, 2 << 30), "limit of 1 GiB"),
    "above it in gzip": (lambda: gzip.compress(header("a.png", size=9 << 30)), "limit of 1 GiB"),
    "huge header": (lambda: header("x", tarfile.XHDTYPE, 1 << 40) + TAR, "above 1 MiB"),
}


@pytest.mark.parametrize(("make", "words"), CASES.values(), ids=CASES)
def test_one_error_with_little_memory(cli, make, words):
    write_files({"x": make()})
    cli.refuses("build", "images", "x", "db", saying=["Error: x", words])
    tracemalloc.start()
    try:
        with pytest.raises(caffedb.DataError):
            caffedb.build(caffedb.sources.images("x"), "db")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_lzma_is_expanded_a_little_at_a_time():
    write_files({"x": changed(SIZE, 99_000, zeros(120 << 20, zipfile.ZIP_LZMA))})
    tracemalloc.start()
    try:
        with pytest.raises(caffedb.DataError, match="damaged"):
            caffedb.sources.images("x").records(range(1))
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_skip_bad_goes_past_a_damaged_member(cli):
    write_files({"x": changed(CHECKSUM, 1)})
    assert "Bad CRC" in cli("build", "images", "x", "db", "--skip-bad", "--no-shuffle").err
    assert [record.key for record in caffedb.Reader("db")] == [b"00000001_dog/b.png"]


def test_an_archive_that_changes_during_the_build_is_not_skipped():
    write_files({"x": TAR})
    source = caffedb.sources.images("x", skip_bad=True)
    write_files({"x": TAR + bytes(512)})
    with pytest.raises(caffedb.StorageError, match="has changed"):
        caffedb.build(source, "db")


@pytest.mark.filterwarnings("ignore::caffedb.DataWarning")
@pytest.mark.parametrize(
    "content",
    [ZIP, zip_bytes(FILES, zipfile.ZIP_LZMA), tar_bytes(FILES, "w:bz2"), TAR],
    ids=["zip", "lzma", "bz2", "tar"],
)
def test_any_changed_byte_gives_a_source_or_one_of_our_errors(content):
    rng, refused = np.random.default_rng(0), 0
    for at in [*range(60), *range(len(content) - 140, len(content))]:
        other = bytearray(content)
        other[at] ^= rng.integers(1, 256)
        write_files({"x": other})
        try:
            caffedb.sources.images("x").records(range(1))
        except caffedb.Error:
            refused += 1
    assert refused > 40
