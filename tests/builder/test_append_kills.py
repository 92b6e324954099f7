import os
import shutil
from pathlib import Path

import pytest
from builder.test_resume import stopped_build  # noqa: F401

from support import LISTED, long_run, records, write_listed

BOTH = ["--labels-out", "out/labels", "--mean-out", "out/mean"]


def outputs():
    return {
        path.name: path.read_bytes() if path.is_file() else records(path)
        for path in Path("out").glob("[!.]*")
    }


@long_run
@pytest.mark.parametrize(
    ("options", "can_exchange"),
    [([], True), (BOTH, True), (BOTH, False)],
    ids=["alone", "with labels and mean", "two renames"],
)
def test_a_kill_in_the_last_steps_of_an_append(cli, stopped_build, options, can_exchange):  # noqa: F811
    write_listed(3, size=(4, 4))
    build = [*LISTED, "out/db", *options]
    cli(*build, "--limit", 2)
    old, append = outputs(), [*build, "--append"]
    shutil.copytree("out", "old")
    steps = stopped_build(append, None, can_exchange)
    new, counts = outputs(), set()
    assert new["db"][:2] == old["db"]
    for step in range(steps - 60, steps + 1, 4) if options else range(steps - 20, steps + 1, 2):
        shutil.rmtree("out")
        shutil.copytree("old", "out")
        stopped_build(append, step, can_exchange)
        left = outputs()
        assert all(left[name] in (old[name], new[name]) for name in left), step
        if can_exchange:
            assert left.keys() == old.keys(), step
        counts.add(len(left.get("db", ())))
        cli(*append, "--resume")
        assert outputs() == new, step
        assert sorted(os.listdir("out")) == sorted(new), step
    assert counts >= {2, 5}
