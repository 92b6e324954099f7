"""Cases that export records, and that build from what the release exported."""

import json
import tarfile
from functools import partial
from pathlib import Path

from release.cases import INPUTS, STORED, AtLeast, Cases, contents
from release.commands import files_made_by, held_by

import caffedb
from caffedb import Reader, sources

CASES = Cases()
DATABASES = {
    "raw": lambda: Reader(STORED / "plain")[[9, 2, 4, 3]],
    "encoded": lambda: STORED / "encoded",
    "gray": lambda: Reader(STORED / "encoded", decode="gray")[::4],
    "no sidecar": lambda: Reader(INPUTS / "no_sidecar")[:8],
}


def _held_by_file(name, content):
    """PNGs are compared by their pixels."""
    path = Path("member").with_suffix(Path(name).suffix)
    path.write_bytes(content)
    return held_by(path)


def _held_by_tar(path):
    with tarfile.open(path) as tar:
        return [(own.name, _held_by_file(own.name, tar.extractfile(own).read())) for own in tar]


def _held_by_parquet(path):
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)
    rows = [AtLeast(row) for row in table.to_pylist()]
    for row in rows:
        row["image"]["bytes"] = _held_by_file(row["image"]["path"], row["image"]["bytes"])
    features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
    return rows, AtLeast(features), AtLeast({field.name: str(field.type) for field in table.schema})


def _listed(folder):
    return sources.images(folder, f"{folder}/list.txt", classes=f"{folder}/classes.txt")


# The name of the output, what it holds, and the source that reads it back.
FORMATS = {
    "by class": ("out", held_by, _listed),
    "npz": ("out.npz", held_by, partial(sources.arrays, layout="chw")),
    "tar": ("out.tar", _held_by_tar, sources.images),
    "parquet": ("out.parquet", _held_by_parquet, sources.images),
}


def export(database, out, **options):
    return caffedb.export(database, out, by_class=out.endswith("out"), **options)


def exported(out, held):
    return {
        name: (export(make(), f"{name} {out}"), held(Path(f"{name} {out}")))
        for name, make in DATABASES.items()
    }


def built_again(out, make_source, count):
    assert caffedb.build(make_source(out), "db").count == count
    return contents("db")


for name, (out, held, make_source) in FORMATS.items():
    add = partial(CASES.add, needs="pyarrow" if name == "parquet" else None)
    add(f"export, {name}", exported, out, held)
    store = partial(export, STORED / "photos", out, label=["dog", 0], without=INPUTS / "names.txt")
    add(f"build from an export, {name}", built_again, out, make_source, store=store)
CASES.add("command export by class", files_made_by, ["export DB/photos a --by-class --label cat"])
