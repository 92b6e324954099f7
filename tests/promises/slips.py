"""Tiny databases, and the accidents that befall them."""

import operator
import os
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.datum_pb2 import Datum

from pairs import kill_when
from support import lmdb_items, pixels, snapshot

CLASSES = ["cat", "dog", "fox"]
PARTS = ["ground", "road", "sky"]


def run(cli, command):
    return cli(*command.split())


def refused(cli, command, *saying):
    return cli.refuses(*command.split(), saying=saying, status=None)


def refused_in_python(job, match=None, kind=caffedb.Error):
    before = snapshot(Path())
    with pytest.raises(kind, match=match):
        job()
    assert snapshot(Path()) == before


def write(path, images, labels=None, keys=None, **options):
    """The labels are 0, 1, 2, 0, ... unless they are given."""
    with caffedb.Writer(path, **options) as out:
        out.write_batch(images, np.arange(len(images)) % 3 if labels is None else labels, keys=keys)
    return images


def write_pair(path, images):
    """Each mask is its gray image modulo 3. The masks are in PATH_y, and the keys are numbers."""
    np.savez(f"{path}.npz", images=images, labels=images[:, 0] % 3)
    source = caffedb.sources.arrays(f"{path}.npz", layout="chw", class_names=PARTS)
    caffedb.build(source, path, labels_out=f"{path}_y")
    return images


def grays(count=12, seed=0):
    return pixels(count, 1, 4, 4, seed=seed)


def images_of(path, **options):
    return caffedb.Reader(path, **options).read().images


def positions_in(images, found):
    """Where each of the found images first is among the images."""
    known = [image.tobytes() for image in images]
    return [known.index(image.tobytes()) for image in found]


def paired_positions(images, path):
    """The same for what `write_pair` made, whose masks must still be their images'."""
    batch = caffedb.Reader(path, targets=f"{path}_y", verify=True).read()
    assert np.array_equal(batch.labels, batch.images[:, 0] % 3)
    return positions_in(images, batch.images)


def flip(path, position, part="pixels"):
    """Changes one bit of a small record in the file, and leaves it a valid record."""
    key, value = lmdb_items(path)[position]
    if part == "key":
        offset = len(key) - 1
    elif part == "label":
        datum = Datum.FromString(value)
        datum.label ^= 1
        offset = len(key) + [*map(operator.eq, value, datum.SerializeToString())].index(False)
    elif part == "jpeg":
        offset = len(key) + value.index(b"\xff\xdb") + 5  # The first step of quantisation.
    else:
        offset = len(key) + value.index(Datum.FromString(value).data if part == "pixels" else part)
    damaged, file = bytearray(key + value), Path(path, "data.mdb")
    damaged[offset] ^= 1
    content = file.read_bytes()
    assert key + value in content
    file.write_bytes(content.replace(key + value, damaged))


def add_a_stray_comma(sidecar):
    """Returns the text that mends it."""
    text = Path(sidecar).read_text("utf-8")
    Path(sidecar).write_text(text.rstrip().removesuffix("}") + ",}", "utf-8")
    return text


def touch(path, seconds=10):
    status = os.stat(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + seconds * 10**9))


def kill_with(in_place, outputs, *arguments):
    """Runs a command in a child, which ends without cleaning up once so many outputs exist."""

    def is_due(event, function):
        is_renamed = event == "c_return" and function.__name__ in ("rename", "replace")
        return is_renamed and sum(map(os.path.exists, outputs)) >= in_place

    kill_when(is_due, *arguments)
    assert sum(map(os.path.exists, outputs)) == in_place
