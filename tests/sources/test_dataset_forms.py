"""MNIST and CIFAR in other archives, and the files that are mistaken for them."""

from pathlib import Path

import pytest
from archive_files import tar_bytes, under, write_files, zip_bytes

from support import assert_holds, pixels, write_cifar10, write_mnist

PACKERS = {
    "zip": zip_bytes,
    "tar": tar_bytes,
    "tar.xz": lambda files: tar_bytes(files, "w:xz"),
    "tar.bz2": lambda files: tar_bytes(files, "w:bz2"),
}


def packed(folder, suffix):
    return PACKERS[suffix](under("top", {p.name: p.read_bytes() for p in folder.iterdir()}))


@pytest.mark.parametrize("suffix", ["zip", "tar.xz", "tar.bz2"])
@pytest.mark.parametrize("is_in_a_folder", [False, True])
def test_cifar_in_any_archive(cli, here, suffix, is_in_a_folder):
    images, labels = write_cifar10(here / "in")
    write_files({f"got/cifar-10.{suffix}": packed(here / "in", suffix)})
    assert (
        cli("build", "cifar", "got" if is_in_a_folder else f"got/cifar-10.{suffix}", "db").err == ""
    )
    assert_holds("db", images[:20], labels[:20], 5)


@pytest.mark.parametrize("suffix", ["tar", "tar.xz"])
@pytest.mark.parametrize("zipped", [False, True])
def test_mnist_in_a_tar(cli, here, suffix, zipped):
    images, labels = write_mnist(here / "in", zipped=zipped)
    Path(f"a.{suffix}").write_bytes(packed(here / "in", suffix))
    cli("build", "mnist", f"a.{suffix}", "db")
    assert_holds("db", images, labels)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_mnist_in_a_zip_that_repeats_a_hidden_file(cli):
    members = [("train.csv", b"7,0,1,2,4\n"), (".DS_Store", b""), (".DS_Store", b"")]
    Path("a.zip").write_bytes(zip_bytes(members))
    cli("build", "mnist", "a.zip", "db")


@pytest.mark.parametrize(("src", "words"), [("train_X.bin", "not a CIFAR"), (".", "no train")])
def test_stl_10_is_not_cifar(cli, src, words):
    write_files({"train_X.bin": pixels(5, 3, 96, 96).tobytes(), "train_y.bin": b"\1\2\3\4\5"})
    cli.refuses("build", "cifar", src, "db", saying=[words])
