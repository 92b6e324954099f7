"""Tars that are unusual but whole, and tars whose download stopped."""

import gzip
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from archive_files import image, tar_bytes, under, write_files

import caffedb

from support import assert_holds, pixels, records, require, write_cifar10

FILES = {"cat/a.png": image(), "dog/b.png": image(1)}


def header(name, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, "x"
    return info.tobuf(tarfile.GNU_FORMAT)


def with_field(tar, at, value):
    """With a field of the second header changed, and its checksum right."""
    start = tar.index(b"dog/b.png")
    block = bytearray(tar[start : start + 512])
    block[at : at + len(value)], block[148:156] = value, b" " * 8
    block[148:156] = b"%06o\0 " % sum(block)
    return tar[:start] + block + tar[start + 512 :]


def test_a_download_that_stopped_and_left_zeros(cli):
    files = {f"{i % 2}/{i}.png": image(pixels=pixels(128, 128, 3, seed=i)) for i in range(100)}
    whole = tar_bytes(files)
    Path("a.tar").write_bytes(whole)
    with tarfile.open("a.tar") as archive:
        end = archive.getmembers()[42].offset
    Path("a.tar").write_bytes(whole[:end].ljust(len(whole), b"\0"))
    words = [f"a.tar ends in {len(whole) - end:,} zero bytes", "--limit 42"]
    cli.refuses("build", "images", "a.tar", "part", saying=words)
    assert cli("build", "images", "a.tar", "part", "--limit", 42).err == ""
    Path("a.tar").write_bytes(whole)
    assert cli("build", "images", "a.tar", "all").err == ""
    assert (len(caffedb.Reader("part")), len(caffedb.Reader("all"))) == (42, 100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tool", ["tarfile", "tar"])
def test_usual_padding_is_not_taken_for_a_stopped_download(tool):
    require(tool == "tarfile" or shutil.which("tar"), "tar")
    for blocks in range(20):
        files = FILES | {".filler": b"x" * 512 * blocks}
        Path("a.tar").write_bytes(tar_bytes(files))
        if tool == "tar":
            write_files(files)
            subprocess.run(["tar", "cf", "a.tar", *files], check=True)
        source = caffedb.sources.images("a.tar")
        assert (source.count, source.incomplete) == (2, None)


@pytest.mark.parametrize(
    "options", ["--incremental", "--label=Pets", "--format=v7", "--format=posix"]
)
def test_what_gnu_tar_writes(cli, options):
    require(sys.platform == "linux" and shutil.which("tar"), "GNU tar")
    write_files(under("pets", FILES))
    subprocess.run(["tar", options, "-cf", "a.tar", "pets"], check=True)
    assert cli("build", "images", "a.tar", "db").err == ""
    cli("build", "images", "pets", "expected")
    assert records("db") == records("expected")


def test_an_empty_tar_is_an_empty_class(cli):
    write_files({"in/a.tar": tar_bytes({}), "in/b.tar": tar_bytes({"b.png": image()})})
    cli("build", "images", "in", "db")
    assert caffedb.Reader("db").labels.tolist() == [1]


def test_the_times_of_an_incremental_tar_are_no_folders(cli):
    tar = tar_bytes(FILES, format=tarfile.GNU_FORMAT)
    write_files({"plain.tar": tar, "odd.tar": with_field(tar, 345, b"14000000000\0")})
    cli("build", "images", "plain.tar", "plain")
    cli("build", "images", "odd.tar", "odd")
    assert records("odd") == records("plain")


@pytest.mark.parametrize(("at", "value"), [(108, b"99999999"), (136, b"yesterday"), (329, b"none")])
def test_a_field_that_is_no_number_is_not_taken_for_the_end(cli, at, value):
    write_files({"odd.tar": with_field(tar_bytes(FILES, format=tarfile.GNU_FORMAT), at, value)})
    cli.refuses("build", "images", "odd.tar", "db", saying=["damaged", "unpack it"])


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_cifar_under_a_long_name(cli, here, form):
    images, labels = write_cifar10(here / "in")
    files = under("x" * 150, {path.name: path.read_bytes() for path in here.glob("in/*")})
    Path("a.tar").write_bytes(tar_bytes(files, format=form))
    assert cli("build", "cifar", "a.tar", "db").err == ""
    assert_holds("db", images[:20], labels[:20], 5)


@pytest.mark.parametrize("command", ["images", "cifar", "mnist"])
def test_every_command_refuses_a_link(cli, command):
    Path("a.tar").write_bytes(header("l", tarfile.SYMTYPE) + tar_bytes(FILES))
    cli.refuses("build", command, "a.tar", "db", saying=["a.tar: 'l' is a link"])


def test_hidden_links_count_for_the_limit_on_files(cli):
    Path("a.tgz").write_bytes(gzip.compress(header(".l", tarfile.SYMTYPE) * 10_001 + bytes(1024)))
    cli.refuses("build", "cifar", "a.tgz", "db", saying=["10,000 files"])
