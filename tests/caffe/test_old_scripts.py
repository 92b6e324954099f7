"""One old script, run by real pycaffe and with its imports changed."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import inspect, sys
import numpy as np
import caffe
from caffe.proto import caffe_pb2

def show(thing):
    if isinstance(thing, np.ndarray):
        thing = thing.dtype.name, thing.shape, thing.flags.writeable, thing.tolist()
    elif hasattr(thing, "SerializeToString"):
        thing = type(thing).__name__, thing.SerializeToString()
    out.write(repr(thing) + "\\n")

out = open(sys.argv[1], "w")
numbers = np.arange(24).reshape(1, 4, 6)
arrays = [numbers.astype(kind) for kind in "u1 i1 u2 i8 f2 f4 ?".split()] + [numbers / 7]
arrays += [arrays[0].transpose(0, 2, 1), np.asfortranarray(arrays[-1])[:, ::-1]]
for array in arrays:
    for label in ({}, {"label": 0}, {"label": -1}, {"label": np.int64(300)}):
        datum = caffe.io.array_to_datum(arr=array, **label)
        show(datum)
    again = caffe.proto.caffe_pb2.Datum()
    again.ParseFromString(datum.SerializeToString())
    show(caffe.io.datum_to_array(datum=again))
blobs = arrays + [numbers.ravel(), numbers.reshape(1, 2, 1, 3, 4), np.zeros((0, 3)), np.array(2.5)]
for array in blobs:
    show(caffe.io.array_to_blobproto(array))
    blob = caffe_pb2.BlobProto.FromString(
        caffe.io.array_to_blobproto(arr=array, diff=array * 2).SerializeToString()
    )
    show(blob)
    show(caffe.io.blobproto_to_array(blob))
    show(caffe.io.blobproto_to_array(blob=blob, return_diff=True))
legacy = caffe.io.caffe_pb2.BlobProto(num=1, channels=2, height=1, width=2, data=[1, 2, 3, 4.5])
show(caffe.io.blobproto_to_array(legacy))
packed = caffe.io.arraylist_to_blobprotovector_str(arraylist=blobs)
show(packed)
for array in caffe.io.blobprotovector_str_to_arraylist(str=packed):
    show(array)
for wrong in (
    lambda: caffe.io.array_to_datum(numbers[0]),
    lambda: caffe.io.datum_to_array(caffe_pb2.Datum(channels=1, height=1, width=3, data=b"ab")),
    lambda: caffe.io.blobproto_to_array(legacy, True),
):
    try:
        wrong()
    except ValueError:
        show("refused")
for name in sorted(dir(caffe.io)):
    if "_to_" in name:
        show((name, [(parameter.name, parameter.default) for parameter in
                     inspect.signature(getattr(caffe.io, name)).parameters.values()]))
out.close()
"""


def test_the_ported_script_gives_pycaffes_bytes_types_and_errors(caffe):
    ported = SCRIPT.replace("import caffe\n", "import caffedb as caffe\n")
    ported = ported.replace("from caffe.proto", "from caffedb.proto")
    caffe("python", "-c", SCRIPT, "theirs")
    subprocess.run([sys.executable, "-W", "error", "-c", ported, "ours"], check=True)
    theirs = Path("theirs").read_text().splitlines()
    assert theirs.count("'refused'") == 3
    assert Path("ours").read_text().splitlines() == theirs
