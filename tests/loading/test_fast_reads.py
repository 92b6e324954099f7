"""Raw records are read in blocks. Calls are counted, since times would vary."""

import sys

import numpy as np
import pytest

import caffedb

from support import datum_bytes, numbered, pixels, write_lmdb

COUNT = 2000
KINDS = {
    "plain": lambda image, label: datum_bytes(image, label),
    "float": lambda image, label: datum_bytes(image.astype(np.float32), label),
    "convert_imageset": lambda image, label: datum_bytes(image, label, encoded=False),
}
EPOCHS = {
    "batches": lambda reader: reader.batches(250, workers=0),
    "shuffled": lambda reader: reader.batches(250, shuffle=True, workers=0),
    "read": lambda reader: [reader.read(np.arange(COUNT))],
    "cursor": iter,
}


def calls_in(function):
    """Of Python functions, and of the compiled message's parser."""
    calls = 0

    def count(frame, event, called):
        nonlocal calls
        calls += event == "call" or (event == "c_call" and "FromString" in called.__name__)

    earlier = sys.getprofile()
    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(earlier)
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_an_epoch_makes_no_call_for_each_record(kind):
    labels = range(0, 10 * COUNT, 10)  # Of one, two and three bytes.
    write_lmdb("db", numbered(map(KINDS[kind], pixels(COUNT, 3, 4, 4), labels)))
    reader = caffedb.Reader("db")
    for name, epoch in EPOCHS.items():
        assert np.sort(np.hstack([item[-1] for item in epoch(reader)])).tolist() == list(labels)
        assert calls_in(lambda epoch=epoch: list(epoch(reader))) < COUNT / 2, name
