"""An error advises only the options that its build has."""

from pathlib import Path

import pytest

import caffedb
from caffedb import sources

from support import write_cifar10


def test_cifar_names_that_are_not_utf_8(cli):
    write_cifar10(Path("in"))
    Path("in/batches.meta.txt").write_bytes(b"caf\xe9\n" * 10)
    outcome = cli.refuses("build", "cifar", "in", "db", saying=["save the file as UTF-8"])
    assert "encoding" not in outcome.err


def test_an_mnist_table_in_utf_16_that_is_cut(cli):
    Path("train.csv").write_bytes(("1,0,0,0,9\n" * 100).encode("utf-16") + b"\x00\xd8\x31\x00")
    outcome = cli.refuses("build", "mnist", "train.csv", "db", saying=["save the file as UTF-8"])
    assert "--list-encoding" not in outcome.err


def test_a_label_database_for_cifar():
    write_cifar10(Path("in"))
    with pytest.raises(caffedb.UsageError, match="leave that out") as raised:
        caffedb.build(sources.cifar("in"), "db", labels_out="labels")
    assert "targets=" not in str(raised.value)
