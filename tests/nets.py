"""Small nets, good and bad, and their databases."""

from pathlib import Path

import numpy as np

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.blob_pb2 import BlobProto
from caffedb.proto.datum_pb2 import Datum

from support import datum_bytes, numbered, pixels, write_lmdb


def write(path, images, labels=None, keys=None, **options):
    with caffedb.Writer(path, overwrite=True, **options) as out:
        for i, image in enumerate(images):
            out.write(image, i % 3 if labels is None else labels[i], key=keys and keys[i])
    return path


def write_databases():
    images, masks = pixels(12, 3, 8, 8), pixels(12, 1, 8, 8, seed=1) % 3
    write("db", images, channel_order="bgr")
    write("val", pixels(12, 3, 8, 8, seed=2), channel_order="bgr")
    write("mixed", [pixels(3, 8, 8 + i % 2, seed=i) for i in range(12)])
    write("masks", masks)
    write("ignored", np.where(masks == 2, np.uint8(255), masks))
    write("wide masks", masks + 1)
    write("fewer", masks[:8])
    write("renamed", masks, keys=[f"k{i:02}" for i in range(12)])
    write_lmdb("foreign", [*numbered([datum_bytes(images[0], 0)] * 2), (b"__len__", b"2")])
    annotated = AnnotatedDatum(datum=Datum.FromString(datum_bytes(images[0], 0)), type=0)
    write_lmdb("ssd", numbered([annotated.SerializeToString()] * 2))
    caffedb.build(caffedb.sources.database("db"), "sharded", shards=2)
    caffedb.save_mean("db.mean", images.mean(axis=0))
    caffedb.save_mean("db.npy", images.mean(axis=0))
    caffedb.save_mean("small.mean", images.mean(axis=0)[:, :5, :5])
    blobs = {"3 axes": {"shape": {"dim": [3, 8, 8]}}, "4 axes": {"shape": {"dim": [1, 3, 8, 8]}}}
    for name, shape in (blobs | {"no num": {"channels": 3, "height": 8, "width": 8}}).items():
        Path(name).write_bytes(BlobProto(data=[127] * 192, **shape).SerializeToString())


def data(
    source="db",
    transform="",
    *,
    name="in",
    tops=("data", "label"),
    backend="LMDB",
    size=4,
    more="",
    extra="",
):
    listed = " ".join(f'top: "{top}"' for top in tops)
    return (
        f'layer {{ name: "{name}" type: "Data" {listed} {extra}\n'
        f"  transform_param {{ {transform} }}\n"
        f'  data_param {{ source: "{source}" {backend and "backend:"} {backend}'
        f" batch_size: {size} {more} }} }}\n"
    )


def head(classes=3, kind="InnerProduct", loss=""):
    settings = {
        "InnerProduct": f"inner_product_param {{ num_output: {classes} }}",
        "Convolution": f"convolution_param {{ num_output: {classes} kernel_size: 1 }}",
    }
    return (
        f'layer {{ name: "score" type: "{kind}" bottom: "data" top: "score" {settings[kind]} }}\n'
        'layer { name: "drop" type: "Dropout" bottom: "score" top: "score" }\n'
        'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" '
        f"loss_param {{ {loss} }} }}\n"
    )


def pair(masks="masks", transform="", loss="", **options):
    images = data("db", transform, tops=["data"])
    second = data(masks, transform, name="masks", tops=["label"], **options)
    return images + second + head(kind="Convolution", loss=loss)


def solver(more=""):
    return (
        'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 3 solver_mode: CPU\n'
        f"snapshot_after_train: false {more}"
    )


# The net, the words of our error, and what Caffe says as it aborts. None: it goes on in silence.
ERRORS = {
    "no source": (data("gone") + head(), "source 'gone' does not exist", "No such file"),
    "no mean": (data("db", 'mean_file: "gone"') + head(), "mean_file 'gone' does not", "not found"),
    "wrong backend": (
        data(backend="LEVELDB") + head(),
        "write backend: LMDB",
        "Failed to open leveldb",
    ),
    "no backend": (data(backend="") + head(), "no backend", "Failed to open leveldb"),
    "shards": (data("sharded") + head(), "has shards", "No such file"),
    "foreign key": (data("foreign") + head(), "__len__", "Check failed"),
    "SSD's records": (data("ssd") + head(), "AnnotatedData layer", "Check failed"),
    "mean shape": (
        data("db", 'mean_file: "small.mean" crop_size: 5') + head(),
        "is 3x5x5",
        "data_mean_",
    ),
    "mean axes": (data("db", 'mean_file: "3 axes"') + head(), "four axes, 1x3x8x8", "data_mean_"),
    "mean num": (data("db", 'mean_file: "no num"') + head(), "is 0x3x8x8", "Check failed"),
    "long source": (data("x" * 300) + head(), "does not exist", "too long"),
    "mixed sizes, one by one": (data("mixed", size=1) + head(), "mixed sizes", "Input size"),
    ".npy mean": (data("db", 'mean_file: "db.npy"') + head(), "cannot read the .npy", "ReadProto"),
    "mean values": (data("db", "mean_value: [1, 2]") + head(), "2 mean_values", "mean_value"),
    "both means": (data("db", 'mean_file: "db.mean" mean_value: 1') + head(), "both", "same time"),
    "crop": (data("db", "crop_size: 9") + head(), "crop_size of 9", "crop_size"),
    "mixed sizes": (data("mixed") + head(), "mixed sizes", "width"),
    "label": (data() + head(2), "label 2, but layer 'score' gives 'loss' a num_output of 2", None),
    "mask label": (pair("wide masks"), "the label 3", None),
    "ignored label": (pair("ignored"), "set ignore_label: 255", None),
    "counts": (pair("fewer"), "12 and 8 records", None),
    "keys": (pair("renamed"), "'k00'", None),
    "batch sizes": (pair(size=2), "batch_size is 2", "same first dimension"),
}
GOOD = {
    "plain": data("db", 'mean_file: "db.mean" crop_size: 6 mirror: true') + head(),
    "mixed with a crop": data("mixed", "crop_size: 8 mean_value: 128") + head(),
    "mean with a shape": data("db", 'mean_file: "4 axes"') + head(),
    "mixed and pooled": data("mixed", size=1, tops=["image", "label"])
    + 'layer { type: "Pooling" bottom: "image" top: "data" pooling_param { global_pooling: true } }'
    + head(),
    "ignored": data() + head(2, loss="ignore_label: 2"),
    "pair": pair("ignored", loss="ignore_label: 255"),
    "old": """
        layers { name: "in" type: DATA top: "data" top: "label"
                 data_param { source: "db" backend: LMDB batch_size: 4 mean_file: "db.mean" } }
        layers { name: "ip" type: INNER_PRODUCT bottom: "data" top: "ip" blobs_lr: 1 blobs_lr: 2
                 inner_product_param { num_output: 3 } }
        layers { name: "loss" type: SOFTMAX_LOSS bottom: "ip" bottom: "label" }""",
}
