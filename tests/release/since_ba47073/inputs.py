"""The files that this folder's cases read, beside the earlier ones."""

import gzip
import json
from importlib.util import find_spec

import numpy as np
from archive_files import tar_bytes, under, zip_bytes
from PIL import Image
from release.inputs import write_lines

from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum

from support import datum_bytes, numbered, photo, pixels, save_image, write_lmdb

LARGE = [(200, 263), (171, 163), (97, 131), (90, 61), (47, 50), (30, 75), (75, 21), (12, 9)]
"""For a crop of 8, JPEGs of these sizes are decoded at an eighth, a quarter, half and in full."""
SCANS = 9


def write_inputs(folder):
    _write_large(folder / "large")
    _write_pairs(folder)
    _write_additions(folder)
    _write_selections(folder)
    _write_boxes(folder / "ssd")
    _write_mnist_forms(folder)
    for name in ("photos", "many"):
        _write_containers(folder / f"packed_{name}", _files_in(folder / name))
    (folder / "outlines.zip").write_bytes(zip_bytes(_files_in(folder / "outlines")))


def _files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _grainy(height, width, seed):
    """On smooth pixels, another filter or scale would hardly show."""
    return photo(height, width, seed) // 2 + pixels(height, width, 3, seed=seed) // 2


def _write_large(folder):
    for i, size in enumerate(LARGE):
        rgb = _grainy(*size, seed=i)
        path = folder / "ab"[i % 2] / f"{i}.jpg"
        save_image(path, rgb, progressive=i == 2, subsampling=2 * (i % 2))
        save_image(folder.with_name("large_masks") / path.parent.name / f"{i}.png", rgb[..., 0] % 5)
        save_image(folder.with_name("large_gray") / path.relative_to(folder), rgb[..., 1])


def _write_pairs(folder):
    for i in range(SCANS):
        save_image(folder / f"scans/{i}.png", _grainy(21, 26, seed=i))
        mask = Image.fromarray(pixels(21, 26, seed=i) % 3)
        if i % 2:
            mask.putpalette([0, 0, 0, 200, 0, 0, 0, 90, 0])
        save_image(folder / f"outlines/{i}.png", mask)
        black_and_white = (photo(21, 26, seed=i)[..., 0] > 127) * np.uint8(255)
        save_image(folder / f"binary/{i}.png", black_and_white)
        save_image(folder / f"binary_jpeg/{i}.jpg", black_and_white, quality=30)
    write_lines(folder / "masks.txt", (f"scans/{i}.png outlines/{i}.png" for i in range(SCANS)))
    rows = (f"{i},{i}.png,{['dog', 'cat'][i % 2]},{i * 3},{i / 4}" for i in range(SCANS))
    write_lines(folder / "table.csv", [",path,label,age,weight", *rows])
    np.save(folder / "vectors.npy", pixels(40, 5) / np.float32(8))
    np.save(folder / "masks.npy", pixels(40, 10, 12, seed=1) % 4)
    np.save(folder / "depths.npy", pixels(40, 10, 12, seed=2) / np.float32(3))
    np.save(folder / "targets.npy", pixels(40, 3, 10, 12, seed=3) / np.float32(5))


def _write_additions(folder):
    """Of the size of `photos`. One class is new, and the others have other numbers here."""
    for i, name in enumerate(["ant", "ant", "bird", "dog", "dog"]):
        save_image(folder / f"additions/{name}/new{i}.png", photo(12, 16, seed=50 + i))


def _write_selections(folder):
    write_lines(folder / "names.txt", ["cat/01.jpg", "03.jpg", "00000012_dog/02.png", "04.png"])
    write_lines(folder / "fixes.txt", ["cat/01.jpg dog", "02.png 0"])


def _write_boxes(path):
    def group(label, *boxes):
        names = ("xmin", "ymin", "xmax", "ymax", "difficult")
        annotations = [{"bbox": dict(zip(names, box, strict=False))} for box in boxes]
        return {"group_label": label, "annotation": annotations}

    groups = [
        [group(300, (0.1, 0.2, 0.3, 0.4), (0, 0, 1, 1, True)), group(2, (0.5, 0.25, 0.75, 1))],
        [],
        [group(2, (0.25, 0.5, 0.75, 0.875, False))],
    ]
    datums = [Datum.FromString(datum_bytes(image, -1)) for image in pixels(3, 3, 20, 24)]
    records = [
        AnnotatedDatum(datum=datum, type=AnnotatedDatum.BBOX, annotation_group=own)
        for datum, own in zip(datums, groups, strict=True)
    ]
    write_lmdb(path, numbered(record.SerializeToString() for record in records))


def _write_mnist_forms(folder):
    for name in ("mnist", "many_mnist"):
        (folder / f"{name}.zip").write_bytes(zip_bytes(under("raw", _files_in(folder / name))))
    table = pixels(2800, 1 + 24 * 24)
    table[:, 0] %= 10
    lines = [",".join(map(str, row)) for row in table.tolist()]
    write_lines(folder / "many.csv", lines)
    write_lines(folder / "bare.csv", lines[:12])
    headings = ",".join(["label", *(f"pixel{i}" for i in range(24 * 24))])
    (folder / "headed.csv.gz").write_bytes(
        gzip.compress("\n".join([headings, *lines[:12]]).encode())
    )


def _write_containers(folder, files):
    """The files of a folder of classes, in each thing that can hold them."""
    classes = sorted({name.split("/")[0] for name in files})
    labels = [classes.index(name.split("/")[0]) for name in files]
    tars = {
        f"{own}.tar": tar_bytes(
            {name.split("/")[1]: files[name] for name in files if name.startswith(own)}
        )
        for own in classes
    }
    members = []
    for (name, content), label in zip(files.items(), labels, strict=True):
        base = name.split("/")[1]
        members += [(base, content), (f"{base.split('.')[0]}.cls", b"%d" % label)]
    contents = {
        "all.zip": zip_bytes(under("top", files)),
        "all.tar": (tar := tar_bytes(files)),
        "all.tar.gz": gzip.compress(tar, 1),
        "nested.tar": tar_bytes(tars),
        **under("tars", tars),
        "shards/train-000.tar": tar_bytes(members[:10]),
        "shards/train-001.tar": tar_bytes(members[10:]),
    }
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    write_lmdb(folder / "lmdb", [(name.encode(), content) for name, content in files.items()])
    if find_spec("pyarrow"):
        _write_parquet(folder, files, labels, classes)


def _write_parquet(folder, files, labels, classes):
    import pyarrow.parquet

    features = {"label": {"names": classes, "_type": "ClassLabel"}}
    table = pyarrow.table(
        {
            "image": [{"bytes": content, "path": name} for name, content in files.items()],
            "label": labels,
            "weight": [i / 4 for i in range(len(labels))],
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    (folder / "parquet").mkdir()
    for number, part in enumerate([table[:7], table[7:]]):
        path = folder / f"parquet/train-{number:05d}-of-00002.parquet"
        pyarrow.parquet.write_table(part, path, row_group_size=len(table) // 4)
    bare = {"img": list(files.values()), "class": [classes[-1 - label] for label in labels]}
    pyarrow.parquet.write_table(pyarrow.table(bare), folder / "bare.parquet")
