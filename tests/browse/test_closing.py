"""A closed Browser holds none of a pair's files."""

from pathlib import Path

import pytest

import caffedb

from support import needs_proc, pixels

MAPS = Path("/proc/self/maps")


@needs_proc
@pytest.mark.usefixtures("settings")
@pytest.mark.parametrize("half", ["images", "masks"])
def test_no_file_stays_mapped(here, half):
    source = caffedb.sources.arrays(pixels(4, 1, 6, 6), pixels(4, 6, 6) % 3, target_kind="mask")
    caffedb.build(source, "images", labels_out="masks")
    with caffedb.browse(half, open=False) as browser:
        assert str(here) in MAPS.read_text()
    assert str(here) not in MAPS.read_text(), browser
