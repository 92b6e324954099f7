"""Small pairs of databases, and appends that are killed between their last steps."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import caffedb
from caffedb.cli import main
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from support import datum_bytes, numbered, photo, pixels, save_image, write_lmdb

KILLED = 77


def write_npz(name, count, seed=0):
    """Each target is the first two pixels of its image."""
    images = pixels(count, 1, 4, 4, seed=seed)
    np.savez(name, x=images, y=images[:, 0, 0, :2].astype("f4"))
    return "build", "arrays", name, "--layout", "chw"


def build_vectors(cli, name, count, seed=0):
    cli(*write_npz(f"{name}.npz", count, seed), name, "--labels-out", f"{name}_y")


def are_matched(images, targets):
    batch = caffedb.Reader(images, targets=targets, verify=True).read()
    return np.array_equal(batch.images[:, 0, 0, :2], batch.labels)


def write_folder(root, *names, size=(4, 5)):
    for name in names:
        save_image(f"{root}/{name}", photo(*size, seed=sum(f"{root}{name}".encode())))
    return "build", "images", root


def write_masks(root, classes, *masks):
    """Each mask is a list of class names or numbers, one for each column of pixels."""
    for number, columns in enumerate(masks):
        row = [cell if isinstance(cell, int) else classes.index(cell) for cell in columns]
        save_image(f"{root}/images/{number}.png", photo(4, len(row), seed=number))
        save_image(f"{root}/masks/{number}.png", np.tile(np.uint8(row), (4, 1)))
    Path(root, "classes.json").write_text(json.dumps(classes))
    named = ["--classes", f"{root}/classes.json"] if classes else []
    return "build", "images", f"{root}/images", "--masks", f"{root}/masks", *named


def write_ssd(path, items, names=None):
    """Each item is an image with its boxes' classes. PATH_raw has them without a sidecar."""
    values = []
    for image, labels in items:
        record = AnnotatedDatum(type=0)
        record.datum.ParseFromString(datum_bytes(image, -1))
        for label in labels:
            box = record.annotation_group.add(group_label=label).annotation.add().bbox
            box.xmax, box.ymax, box.label = 1, 1, label
        values.append(record.SerializeToString())
    caffedb.build(caffedb.sources.database(write_lmdb(f"{path}_raw", numbered(values))), path)
    sidecar = Path(path, "caffedb.json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"class_names": names}))


def named_masks(path):
    db = caffedb.Reader(path, verify=True)
    names = dict(enumerate(db.target_names))
    return [[names.get(value, value) for value in image[0, 0].tolist()] for _, image, _ in db]


def class_of_each(path):
    db = caffedb.Reader(path, verify=True)
    return [db.class_names[label] for label in db.labels]


def as_an_earlier_release(*databases):
    """Leave only the files and the fields that the first two wrote."""
    for path in (file for database in databases for file in Path(database).rglob("caffedb.json")):
        fields = json.loads(path.read_text())
        if "append" in fields:
            fields["build"] += "+" + fields["append"]["job"]
        path.with_name("MANIFEST-1").unlink(missing_ok=True)
        new = ("target_kind", "column_names", "label_names", "pair", "append")
        path.write_text(json.dumps({name: fields[name] for name in fields if name not in new}))


def kill_after(replaced, *arguments):
    """Runs a command in a child, which ends without cleaning up once that output is replaced."""
    old = os.stat(replaced).st_ino
    kill_when(lambda event, _: event == "call" and os.stat(replaced).st_ino != old, *arguments)


def kill_when(is_due, *arguments):
    """Runs a command in a child, which ends at the first event of the profiler that `is_due`."""
    if not (child := os.fork()):

        def watch(frame, event, argument):
            if is_due(event, argument):
                os._exit(KILLED)

        try:
            sys.setprofile(watch)
            main(list(map(str, arguments)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == KILLED
