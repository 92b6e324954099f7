"""Peers that live in other environments. This file also runs on Caffe's Python 3.6.

As a program it answers each line of input: "time" with the seconds of one epoch, and anything
else with the epoch's digest.
"""

import importlib
import json
import sys
import time
import zlib
from typing import Any


def digest(batches: Any) -> Any:
    """Of the labels, and of the labelled images, whatever their order."""
    labels_sum = images_sum = 0
    for images, labels in batches:
        for image, label in zip(images, labels):  # noqa: B905
            labels_sum += int(label) + 1
            images_sum += zlib.crc32(image.tobytes(), int(label))
    return [labels_sum, images_sum]


def data_layer(path: str, count: int, transform: str) -> Any:
    caffe = importlib.import_module("caffe")
    with open("layer.prototxt", "w") as file:
        file.write(
            f'layer {{ name: "in" type: "Data" top: "data" top: "label" transform_param '
            f'{{ {transform} }} data_param {{ source: "{path}" backend: LMDB batch_size: 250 }} }}'
        )
    net = caffe.Net("layer.prototxt", caffe.TRAIN)

    def epoch() -> Any:
        for _ in range(count // 250):
            blobs = net.forward()
            yield blobs["data"], blobs["label"]

    return epoch


def dali(path: str, count: int, shuffle: bool) -> Any:
    library = importlib.import_module("nvidia.dali")
    pipeline = library.Pipeline(batch_size=256, num_threads=2, device_id=None)
    with pipeline:
        pipeline.set_outputs(
            *library.fn.readers.caffe(path=path, random_shuffle=shuffle, pad_last_batch=True)
        )
    pipeline.build()

    def epoch() -> Any:
        for first in range(0, count, 256):
            images, labels = (output.as_array()[: count - first] for output in pipeline.run())
            yield images, labels.ravel()

    return epoch


if __name__ == "__main__":
    peer_epoch = globals()[sys.argv[1]](*json.loads(sys.argv[2]))
    for request in sys.stdin:
        if request.strip() == "time":
            start = time.perf_counter()
            for _ in peer_epoch():
                pass
            print(time.perf_counter() - start, flush=True)
        else:
            print(json.dumps(digest(peer_epoch())), flush=True)
