"""docs/reference.md is up to date, and its script refuses what is not explained."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import caffedb

from support import ROOT, long_run

PAGE = "docs/reference.md"


def write_reference(root, *flags):
    paths = os.pathsep.join(map(str, (root, root / "scripts")))
    return subprocess.run(
        [sys.executable, "-m", "_reference", *flags],
        cwd=root,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )


@pytest.fixture
def edit(tmp_path):
    """Changes one piece of text in a copy of the project."""
    for folder in ("caffedb", "scripts/_reference"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / PAGE, tmp_path / PAGE)

    def replace(file, old, new):
        path = tmp_path / "caffedb" / file
        text = path.read_text("utf-8")
        assert old in text
        path.write_text(text.replace(old, new, 1), "utf-8")

    return replace


def test_the_page_is_up_to_date_and_explains_everything():
    result = write_reference(ROOT, "--check")
    assert result.returncode == 0, result.stderr


def test_what_python_finds_is_on_the_page():
    """The script reads the source, and so could miss what is inherited or made at import."""
    page = (ROOT / PAGE).read_text("utf-8")
    entries = dict(re.findall(r"^### `(.*?)`$(.*?)(?=^###? |\Z)", page, re.S | re.M))
    for name in caffedb.sources.__all__:
        assert f"caffedb.sources.{name}" in entries
    for name in set(caffedb.__all__) - {"sources"}:
        thing = getattr(caffedb, name)
        if isinstance(thing, type) and issubclass(thing, Exception):
            assert f"| `{name}` |" in page
            continue
        for member in {*dir(thing), *getattr(thing, "__dataclass_fields__", ())} - {*dir(tuple)}:
            if not member.startswith("_"):
                assert re.search(rf"`({name}\.)?{member}`", entries[f"caffedb.{name}"]), member


@long_run
def test_a_stale_page_fails_until_it_is_written_again(edit, tmp_path):
    edit("writer.py", "overwrite: bool = False", "overwrite: bool = True")
    before = (tmp_path / PAGE).read_bytes()
    result = write_reference(tmp_path, "--check")
    assert result.returncode == 1
    assert "is stale" in result.stderr
    assert (tmp_path / PAGE).read_bytes() == before
    assert write_reference(tmp_path).returncode == 0
    assert "overwrite: bool = True" in (tmp_path / PAGE).read_text("utf-8")
    assert write_reference(tmp_path, "--check").returncode == 0


@long_run
@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("writer.py", "def _release(", "def release(", "Writer.release has no docstring"),
        ("writer.py", "def close(self", "def close(self, fast", "close does not explain fast"),
        ("writer.py", "overwrite: bool = False,", "", "Writer explains overwrite, but"),
        ("writer.py", "data: bytes", "data: Buffer", "cannot look up the type Buffer"),
        ("reader.py", "key: bytes\n", "extra: int\n    key: bytes\n", "extra has no docstring"),
        ("sources/_cifar.py", "def cifar(src:", "def cifar(where:", "does not explain where"),
        ("ray.py", '__all__ = ["', '__all__ = ["new", "', "caffedb.ray.new needs a place"),
        ("cli/_build.py", "Example:", "Try:", "`caffedb build` has no example"),
        (
            "cli/_build.py",
            '@click.argument("src", type=PATH)',
            '@click.option("--x")',
            "not explain --x",
        ),
    ],
)
def test_what_is_not_explained_is_refused(edit, tmp_path, file, old, new, complaint):
    edit(file, old, new)
    result = write_reference(tmp_path)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert "Traceback" not in result.stderr
