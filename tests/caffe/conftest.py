import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import require

READ_WITH_DATA_LAYER = """
import json, sys, caffe, numpy as np
phase, steps = json.loads(sys.argv[1])
net = caffe.Net("layer.prototxt", getattr(caffe, phase))
outputs = [{name: blob.copy() for name, blob in net.forward().items()} for _ in range(steps)]
np.savez("layer.npz", **{name: np.concatenate([o[name] for o in outputs]) for name in outputs[0]})
"""


class Caffe:
    def __init__(self, tools):
        self._tools = tools

    def __call__(self, tool, *arguments):
        """Run one of Caffe's programs, and return its log."""
        done = self.run(tool, *arguments)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stderr

    def run(self, tool, *arguments):
        command = [self._tools / tool, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")

    def data_layer(self, source, count, *, backend="LMDB", transform="", phase="TEST", steps=1):
        """The images and labels that a net is given."""
        Path("layer.prototxt").write_text(
            f'layer {{ name: "in" type: "Data" top: "data" top: "label" '
            f"transform_param {{ {transform} }} "
            f'data_param {{ source: "{source}" backend: {backend} batch_size: {count} }} }}'
        )
        return self.forward(phase, steps)

    def forward(self, phase, steps=1):
        """What the net in layer.prototxt gives."""
        self("python", "-c", READ_WITH_DATA_LAYER, json.dumps([phase, steps]))
        with np.load("layer.npz") as blobs:
            return blobs["data"], blobs["label"].astype(np.int64)


@pytest.fixture(scope="session")
def caffe():
    tools = os.environ.get("CAFFEDB_CAFFE")
    require(tools, "real Caffe: export CAFFEDB_CAFFE=$(scripts/install-caffe)")
    return Caffe(Path(tools))
