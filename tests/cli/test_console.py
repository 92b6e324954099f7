import contextlib
import os
import subprocess
import sys

import click
import pytest

from caffedb.cli import caffedb as root

from support import WINDOWS, write_mnist


def commands(command, words=()):
    yield words
    if isinstance(command, click.Group):
        for name, child in command.commands.items():
            yield from commands(child, (*words, name))


@pytest.mark.parametrize("words", list(commands(root)), ids=" ".join)
def test_each_help_has_an_example(cli, words):
    assert " ".join(["caffedb", *words]) in cli(*words, "--help").out.split("Example:")[1]


def test_wrong_usage(cli):
    cli.refuses("build", "mnist", "in", "db", "--limit", 0, saying=["--limit"], status=2)


def test_a_build_without_its_kind_shows_the_whole_command(cli, here):
    (here / "my photos").mkdir()
    outcome = cli.run("build", "my photos", "db")
    assert outcome.status == 2
    folder = '"my photos"' if WINDOWS else "'my photos'"
    assert f"caffedb build images {folder} DB" in outcome.err


def test_progress_goes_to_a_terminal_only(here):
    write_mnist(here / "in")
    command = [sys.executable, "-m", "caffedb", "build", "mnist", "in", "db", "--overwrite"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    termios = pytest.importorskip("termios")
    terminal, device = os.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(device, (24, 80))
    assert subprocess.check_output(command, stderr=device) == b"Wrote 30 records to db\n"
    os.close(device)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(terminal, 4096):
            shown += chunk
    os.close(terminal)
    assert b"records/s" in shown
