"""An export that fails closes its files, since Windows cannot remove one that is open."""

import errno
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import pixels


def test_a_full_disk_leaves_the_table_of_vectors_closed(monkeypatch):
    source = caffedb.sources.arrays(pixels(3, 1, 5, 5), np.ones((3, 2), np.float32), layout="chw")
    caffedb.build(source, "x", labels_out="y")
    streams, real_open = [], Path.open

    def open_until_full(path, *arguments, **options):
        if path.suffix == ".png":
            raise OSError(errno.ENOSPC, "No space left on device")
        stream = real_open(path, *arguments, **options)
        if path.suffix == ".csv":
            streams.append(stream)
        return stream

    monkeypatch.setattr(Path, "open", open_until_full)
    monkeypatch.setattr(Path, "write_bytes", lambda path, _: path.open("wb").close())
    with pytest.raises(caffedb.StorageError) as failure:  # Its traceback keeps the frames alive.
        caffedb.export("x", "out")
    assert "out" in str(failure.value)
    assert [stream.closed for stream in streams] == [True]
