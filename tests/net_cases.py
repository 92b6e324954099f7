"""Nets with phases, windows and several inputs: those that Caffe refuses, and their neighbours."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import caffedb

from image_files import exif, saved
from nets import data, head, solver, write
from support import photo, pixels, require_module

TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"
TESTED = "test_iter: 1 test_interval: 1"
COLOR = "force_color: true"


def encoded(path, files):
    require_module("cv2")
    with caffedb.Writer(path) as out:
        for i, file in enumerate(files):
            out.write_encoded(file, i % 3)


def deep(path):
    files = [saved("PNG", pixels(8, 8, seed=i).astype("u2") * 257) for i in range(4)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", caffedb.DataWarning)
        encoded(path, files)


def turned(path, orientations):
    encoded(path, [saved("JPEG", photo(8, 12, seed=own), exif=exif(own)) for own in orientations])


def raw_among_encoded(path):
    require_module("cv2")
    with caffedb.Writer(path) as out:
        out.write_encoded(saved("PNG", photo(8, 8)), 0)
        out.write(pixels(1, 8, 8), 1)


def leveldb(path):
    require_module("plyvel")
    caffedb.build(
        caffedb.sources.database(write(f"{path}.lmdb", pixels(4, 3, 8, 8))), path, backend="leveldb"
    )


DATABASES = {
    "gray among colour": lambda path: write(path, [pixels(c, 8, 8) for c in (3, 1, 3, 3)]),
    "gray among PNGs": lambda path: encoded(
        path, [saved("PNG", own) for own in (photo(8, 8), pixels(8, 8)) * 2]
    ),
    "sizes": lambda path: write(path, [pixels(3, 8, own) for own in (8, 9, 12, 8)]),
    "deep": deep,
    "some turned": lambda path: turned(path, [1, 5, 1, 3]),
    "all turned": lambda path: turned(path, [5, 6, 7, 8]),
    "upside down": lambda path: turned(path, [1, 2, 3, 4]),
    "PNGs with EXIF": lambda path: encoded(
        path, [saved("PNG", photo(8, 12), exif=exif(own)) for own in (1, 6)]
    ),
    "raw among encoded": raw_among_encoded,
    "level": leveldb,
    "other level": leveldb,
    "sorted": lambda path: write(path, pixels(6, 3, 8, 8, seed=9), [0, 0, 1, 1, 2, 2]),
}


def write_files(net, more=""):
    """A source such as "4 of 3x8x8" is made from its name. Its values are class numbers."""
    for source in re.findall(r'source: "(.*?)"', net):
        if Path(source).exists():
            continue
        if source in DATABASES:
            DATABASES[source](source)
        elif numbers := [int(own) for own in re.findall(r"\d+", source)]:
            write(source, pixels(*numbers, seed=sum(source.encode())) % 3)
    Path("net.prototxt").write_text(net, "utf-8")
    Path("solver.prototxt").write_text(solver(more), "utf-8")


def layer(kind, bottoms, top, settings="", name=None):
    listed = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name or top}" type: "{kind}" {listed} top: "{top}" {settings} }}\n'


def conv(bottom, top, settings="kernel_size: 5", kind="Convolution"):
    return layer(kind, bottom, top, f"convolution_param {{ num_output: 3 {settings} }}")


def pool(bottom, top, settings="pool: MAX kernel_size: 2 stride: 2"):
    return layer("Pooling", bottom, top, f"pooling_param {{ {settings} }}")


def images(source="4 of 3x8x8", transform="", **options):
    return data(source, transform, **({"tops": ["image", "label"]} | options))


def phases(training, test, cut="", test_cut="", **options):
    first = images(training, cut, extra=TRAIN, **options)
    return first + images(test, test_cut, name="val", extra=TEST, **options)


def targets(source, inputs="4 of 3x8x8", **options):
    return images(inputs, tops=["image"]) + data(source, name="y", tops=["label"], **options)


def regression(outputs, kind="EuclideanLoss", bottoms="fc label"):
    settings = f"inner_product_param {{ num_output: {outputs} }}"
    return layer("InnerProduct", "image", "fc", settings) + layer(kind, bottoms, "loss")


def joined(second, size, settings="axis: 0", labels="ya yb"):
    return (
        data("4 of 3x8x8", tops=["a", "ya"])
        + data(second, name="more", tops=["b", "yb"], size=size)
        + layer("Concat", "a b", "data", f"concat_param {{ {settings} }}")
        + layer("Concat", labels, "label", "concat_param { axis: 0 }")
    )


FILLED = 'kernel_size: 5 weight_filler { type: "xavier" }'
LENET = (
    conv("image", "c1", FILLED)
    + pool("c1", "p1")
    + conv("p1", "c2", FILLED)
    + pool("c2", "data")
    + layer("ReLU", "data", "data")
    + head()
)
DENSE = layer("Power", "image", "data") + head()
POOLED = conv("image", "c") + pool("c", "data", "pool: AVE global_pooling: true") + head()
BY_PIXEL = layer("Power", "image", "data") + head(kind="Convolution")
UPSAMPLED = (
    conv("image", "small", "kernel_size: 3 stride: 2 pad: 3")
    + conv("small", "large", "kernel_size: 4 stride: 2", "Deconvolution")
    + layer("Crop", "large image", "data")
    + head(kind="Convolution")
)
BRANCHED = (
    conv("image", "a", "kernel_size: 1")
    + layer("Concat", "a image", "both")
    + layer("Flatten", "both", "data")
    + head()
)
OLD_LOSS = 'layers { name: "loss" type: SOFTMAX_LOSS bottom: "data" bottom: "label" }'
OLD_DATA = (
    'layers { name: "in" type: DATA top: "data" top: "label" '
    'data_param { source: "4 of 3x1x1" backend: LMDB batch_size: 4 } }'
)
MNIST, PLAIN, LEVELDB = "4 of 1x28x28", "4 of 3x8x8", {"backend": "LEVELDB"}


@dataclass(frozen=True)
class Fault:
    net: str
    words: str
    """Of our error."""
    complaint: str
    """What Caffe says as it aborts."""
    mended: str
    """The net after following the error's advice."""
    solver: str = ""


def unshared(net, words, mended):
    return Fault(net, words, "Cannot share param", mended, TESTED)


FAULTS = {
    "gray to train, colour to test": unshared(
        phases(MNIST, "4 of 3x28x28") + LENET,
        "layer 'c1' gets 3 channels, but its weights are for 1 channel; build both",
        phases(MNIST, "5 of 1x28x28") + LENET,
    ),
    "a larger test": unshared(
        phases(MNIST, "4 of 1x32x32") + LENET,
        "gets 75 numbers, but its weights are for 48 numbers; give both phases the same size",
        phases(MNIST, "4 of 1x32x32", "crop_size: 28", "crop_size: 28") + LENET,
    ),
    "a test that is one pixel larger": unshared(
        phases(MNIST, "4 of 1x28x29") + LENET,
        "1x28x29 here and 1x28x28 in training",
        phases(MNIST, "4 of 1x27x25") + LENET,
    ),
    "a crop in one phase": unshared(
        phases(MNIST, "5 of 1x28x28", "crop_size: 24") + LENET,
        "the same crop_size",
        phases(MNIST, "5 of 1x28x28", "crop_size: 24", "crop_size: 24") + LENET,
    ),
    "other channels, though pooled": unshared(
        phases(PLAIN, "4 of 1x9x9") + POOLED, "gets 1 channel", phases(PLAIN, "4 of 3x9x9") + POOLED
    ),
    "other sizes through branches": unshared(
        phases(PLAIN, "4 of 3x8x9") + BRANCHED,
        "gets 432 numbers, but its weights are for 384",
        phases(PLAIN, "4 of 3x4x16") + BRANCHED,
    ),
    "gray among colour, one by one": Fault(
        images("gray among colour", size=1) + POOLED,
        "mixes channels (1x8x8, 3x8x8)",
        "Input size incompatible",
        images("sizes", size=1) + POOLED,
    ),
    "gray among PNGs, one by one": Fault(
        images("gray among PNGs", size=1) + POOLED,
        f"add {COLOR}",
        "Input size incompatible",
        images("gray among PNGs", COLOR, size=1) + POOLED,
    ),
    "16 bits": Fault(
        images("deep") + DENSE,
        "16-bit PNG, on which Caffe aborts; add force_gray: true",
        "must be unsigned byte",
        images("deep", "force_gray: true") + DENSE,
    ),
    "turned by EXIF": Fault(
        images("some turned", COLOR) + DENSE,
        "by their EXIF",
        "Check failed.*img_",
        images("some turned", f"{COLOR} crop_size: 8") + DENSE,
    ),
    "raw gray among forced colour": Fault(
        images("raw among encoded", COLOR) + DENSE,
        "build it again",
        "Check failed.*channels",
        images() + DENSE,
    ),
    "a top that is another bottom": Fault(
        images()
        + layer("Power", "image", "data")
        + layer("Eltwise", "image data", "data", name="sum")
        + head(),
        "its top 'data' also comes from layer 'data'",
        "multiple sources",
        images() + layer("Power", "image", "x") + layer("Eltwise", "image x", "data") + head(),
    ),
    "one LevelDB": Fault(
        phases("level", "level", **LEVELDB) + DENSE,
        "opens a LevelDB twice",
        "already held",
        phases("level", "other level", **LEVELDB) + DENSE,
        TESTED,
    ),
    "one LevelDB in one net": Fault(
        images("level", **LEVELDB) + data("level", name="b", tops=["b"], **LEVELDB) + DENSE,
        "opens a LevelDB twice",
        "already held",
        images("level", **LEVELDB) + data("other level", name="b", tops=["b"], **LEVELDB) + DENSE,
    ),
    "a mask in colour": Fault(
        targets("4 masks of 3x8x8") + BY_PIXEL,
        "a mask needs one channel",
        "Number of labels must match",
        targets("4 of 1x8x8") + BY_PIXEL,
    ),
    "a mask of another size": Fault(
        targets("4 of 1x8x9") + UPSAMPLED,
        "scores of 3x8x8 need 64",
        "Number of labels must match",
        targets("4 of 1x8x8") + UPSAMPLED,
    ),
    "a mask in colour, of unknown size": Fault(
        images("sizes", size=1, tops=["image"])
        + data("sizes", name="y", size=1, tops=["label"])
        + BY_PIXEL,
        "masks of 3 channels",
        "Number of labels must match",
        targets("4 of 1x8x8") + BY_PIXEL,
    ),
    "vectors as classes": Fault(
        targets("4 of 3x1x1") + DENSE,
        "or use EuclideanLoss",
        "Number of labels must match",
        targets("4 of 3x1x1") + regression(3),
    ),
    "three numbers for two": Fault(
        targets("4 of 3x1x1") + regression(2),
        "3 numbers for each record (3x1x1), but scores of 2 need 2",
        "same dimension",
        targets("4 of 2x1x1") + regression(2),
    ),
    "scaled numbers": Fault(
        targets("4 of 3x1x1") + layer("Power", "label", "label") + regression(2),
        "scores of 2 need 2",
        "same dimension",
        targets("4 of 3x1x1") + layer("Power", "label", "label") + regression(3),
    ),
    "labels first": Fault(
        images() + regression(2, bottoms="label fc"),
        "1 number for each record",
        "same dimension",
        images() + regression(1, bottoms="label fc"),
    ),
    "three tags for two": Fault(
        targets("4 of 3x1x1") + regression(2, "SigmoidCrossEntropyLoss"),
        "make num_output and the labels agree",
        "same count",
        targets("4 of 3x1x1") + regression(3, "SigmoidCrossEntropyLoss"),
    ),
    "no label top": Fault(
        images(tops=["image"]) + DENSE,
        "add it to layer 'in' as a second top",
        "Unknown bottom blob 'label'",
        images() + DENSE,
    ),
    "three tops": Fault(
        images(tops=["image", "label", "more"]) + DENSE,
        "it has 3 tops",
        "at most 2 top",
        images() + DENSE,
    ),
    "nothing to test": Fault(
        images(extra=TRAIN) + DENSE,
        "add a Data layer with include { phase: TEST }",
        "Unknown bottom blob",
        phases(PLAIN, "5 of 3x8x8") + DENSE,
        TESTED,
    ),
    "one top twice": Fault(
        images() + images("5 of 3x8x8", name="val", extra=TEST) + DENSE,
        "its top 'image' also comes from layer 'in'",
        "multiple sources",
        phases(PLAIN, "5 of 3x8x8") + DENSE,
        TESTED,
    ),
    "include and exclude": Fault(
        images(extra=f"{TRAIN} exclude {{ phase: TEST }}") + DENSE,
        "both include and exclude",
        "not both",
        images(extra="exclude { phase: TEST }") + DENSE,
    ),
    "both forms": Fault(
        data("4 of 3x1x1") + OLD_LOSS,
        "both `layer` and the old `layers`",
        "inconsistent",
        OLD_DATA + OLD_LOSS,
    ),
    "an old type in a new net": Fault(
        images().replace('"Data"', '"DATA"') + DENSE,
        'write type: "Data"',
        "Unknown layer type: DATA",
        images() + DENSE,
    ),
    "an old loss in a new net": Fault(
        images() + DENSE.replace("SoftmaxWithLoss", "SOFTMAX_LOSS"),
        'write type: "SoftmaxWithLoss"',
        "Unknown layer type",
        images() + DENSE,
    ),
    "a new type in an old net": Fault(
        OLD_DATA.replace("DATA", '"Data"') + OLD_LOSS,
        "a type in quotes",
        "Failed to parse",
        data("4 of 3x1x1") + layer("SoftmaxWithLoss", "data label", "loss"),
    ),
    "joined images with half their labels": Fault(
        joined("6 of 3x8x8", 2, labels="ya") + head(),
        "labels for 4 records, but there are scores for 6",
        "same first dimension",
        joined("6 of 3x8x8", 2) + head(),
    ),
    "a level in the solver": Fault(
        images(extra="include { min_level: 1 }") + DENSE,
        "no layer before it gives",
        "Unknown bottom blob",
        images(extra='include { stage: "a" }') + DENSE,
        'train_state { level: 1 stage: "a" }',
    ),
}

# The net, and more for its solver. Caffe trains each.
TRAINABLE = {f"mended: {name}": (own.mended, own.solver) for name, own in FAULTS.items()} | {
    "joined, with another count": (joined("7 of 3x8x8", 4, "concat_dim: 0") + head(), ""),
    "two tasks": (
        images()
        + DENSE
        + data("7 of 1x2x2", name="b", tops=["b", "yb"], size=3)
        + layer("InnerProduct", "b", "fb", "inner_product_param { num_output: 3 }")
        + layer("SoftmaxWithLoss", "fb yb", "lb")
        + 'layer { type: "Silence" bottom: "b" bottom: "image" }',
        "",
    ),
    "a label for each clip": (
        images("8 of 3x8x8", tops=["image"])
        + data("4 of 1x1x1", name="y", tops=["label"], size=2)
        + layer("Reshape", "image", "data", "reshape_param { shape { dim: [2, -1] } }")
        + head(),
        "",
    ),
    "convolutional in two sizes": (
        images(tops=["image"], extra=TRAIN)
        + data("4 of 1x8x8", name="y", tops=["label"], extra=TRAIN)
        + images("4 of 3x11x13", tops=["image"], extra=TEST)
        + data("4 of 1x11x13", name="y", tops=["label"], extra=TEST)
        + UPSAMPLED,
        TESTED,
    ),
    "other layers in each phase": (
        phases(PLAIN, "4 of 1x5x5")
        + layer(
            "InnerProduct", "image", "data", f"{TRAIN} inner_product_param {{ num_output: 5 }}", "a"
        )
        + layer(
            "InnerProduct", "image", "data", f"{TEST} inner_product_param {{ num_output: 5 }}", "b"
        )
        + head(),
        TESTED,
    ),
    "a test that is pooled to the size": (
        phases(PLAIN, "4 of 3x16x16")
        + pool("image", "data").replace("top:", f"{TEST} top:")
        + layer("Power", "image", "data", TRAIN)
        + head(),
        TESTED,
    ),
    "16 bits in colour": (images("deep", COLOR) + DENSE, ""),
    "EXIF in PNGs": (images("PNGs with EXIF", COLOR) + DENSE, ""),
    "EXIF, not forced": (images("some turned") + DENSE, ""),
    "all turned": (images("all turned", COLOR) + DENSE, ""),
    "upside down": (images("upside down", COLOR) + DENSE, ""),
    "a LevelDB that is not tested": (images("level", **LEVELDB) + DENSE, ""),
    "a net's own input": (
        'input: "image" input_dim: [4, 3, 8, 8]' + images(tops=["x", "label"]) + DENSE,
        "",
    ),
    "a level that is replaced": (
        images(extra="include { max_level: 0 }")
        + images("gone", name="b", extra="include { min_level: 1 }")
        + DENSE,
        "train_state { level: 1 }",
    ),
    "an autoencoder": (
        images(tops=["image"]) + layer("Flatten", "image", "label") + regression(192),
        "",
    ),
}

# Caffe trains these too, but their shapes cannot be followed.
UNFOLLOWED = {
    "a crop of one axis": targets("4 of 1x8x5")
    + pool("image", "narrow", "kernel_h: 7 kernel_w: 4")
    + layer("Crop", "image narrow", "data", "crop_param { axis: 3 }")
    + head(kind="Convolution"),
    "a flatten of some axes": targets("4 of 1x8x8")
    + layer("Flatten", "image", "flat", "flatten_param { axis: 2 }")
    + layer("SoftmaxWithLoss", "flat label", "loss"),
    "a product on the last axis": targets("4 of 3x8x2") + regression("2 axis: 3"),
    "a concat with an unknown part": targets("4 of 6x8x8")
    + layer("Tile", "image", "same", "tile_param { tiles: 1 }")
    + layer("Concat", "image same", "both")
    + layer("EuclideanLoss", "both label", "loss"),
}

# Layers on a 3x11x14 image, and the height and width that Caffe gives for them.
WINDOWS = [
    (conv("image", "data", "kernel_size: 3 stride: 2 pad: 1"), (6, 7)),
    (conv("image", "data", "kernel_size: [3, 5] dilation: 2"), (7, 6)),
    (
        conv("image", "data", "kernel_h: 1 kernel_w: 3 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 2"),
        (6, 16),
    ),
    (conv("image", "data", "kernel_size: 4 stride: 2 pad: 1", "Deconvolution"), (22, 28)),
    (pool("image", "data", "kernel_size: 3 stride: 2"), (5, 7)),
    (pool("image", "data", "kernel_size: 2 stride: 2 pad: 1"), (6, 8)),
    (pool("image", "data", "kernel_size: 2 stride: 7"), (3, 3)),
    (pool("image", "data", "kernel_size: 2 stride: 7 pad_h: 1 pad_w: 0"), (2, 2)),
]


def with_masks(layers, size):
    return targets("4 of 1x{}x{}".format(*size), "4 of 3x11x14") + layers + head(kind="Convolution")


MISSING_LISTS = {
    kind: layer(kind, "", "image", f'top: "label" {name} {{ source: "gone.txt" batch_size: 4 }}')
    + DENSE
    for kind, name in (
        ("ImageData", "image_data_param"),
        ("HDF5Data", "hdf5_data_param"),
        ("WindowData", "window_data_param"),
    )
}
