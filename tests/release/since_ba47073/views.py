"""Cases that select, list, describe and relabel records."""

import numpy as np
from release.cases import STORED, Cases, Roughly, contents, refusal, reported, rows, served
from release.commands import files_made_by, output_of

import caffedb
from caffedb import Reader, sources

CASES = Cases()
VIEWS = {
    "list": lambda reader: reader[[7, -1, 7, 0, 12, 3]],
    "array": lambda reader: reader[np.arange(1, 18, 3, dtype=np.uint8)],
    "mask": lambda reader: reader[reader.labels != 1],
    "nested": lambda reader: reader[::-1][reader.labels[::-1] > 0][[4, 0, 2, 2, 1]],
}
SELECTIONS = {
    "label": "--label cat --label 0",
    "only": "--only IN/names.txt",
    "without": "--without IN/names.txt",
    "only a database": "--only DB/photos_val",
    "without a database": "--without DB/photos_val",
    "all three": "--label cat --only IN/names.txt --without DB/photos_val",
}
INFO_FIELDS = [
    *("count", "shapes", "storage", "label_counts", "first_key", "last_key", "size"),
    *("class_names", "channel_order", "guessed_order", "box_counts"),
]


def viewed(select):
    seen = {}
    for name in ("sharded", "encoded"):
        view = select(Reader(STORED / name))
        seen[name] = {
            "served": served(view),
            "labels": (view.labels, view.labels.flags.writeable),
            "keys": view.keys(),
            "read": tuple(view.read()),
            "batches": rows(view.batches(4, shuffle=True, seed=6)),
            "mean": caffedb.compute_mean(view),
            "copy": (reported(caffedb.build(sources.database(view), name)), contents(name)),
        }
    return seen


def selected(options):
    lines = [f"copy DB/photos a {options}", f"export DB/photos b.npz {options}"]
    made = files_made_by([*lines, f"show DB/photos -o c.png {options}"])
    return output_of(f"ls DB/photos {options}"), made


def described(info):
    """Later versions may add fields."""
    assert isinstance(info, caffedb.DatabaseInfo)
    return {name: getattr(info, name) for name in INFO_FIELDS}


def described_mean(info):
    assert isinstance(info, caffedb.MeanInfo)
    return info.shape, Roughly(info.channel_means)


for name, select in VIEWS.items():
    CASES.add(f"view by {name}", viewed, select)
for name, options in SELECTIONS.items():
    CASES.add(f"selection, {name}", selected, options)
CASES.add(
    "command relabel",
    files_made_by,
    [
        "copy DB/encoded a --relabel IN/fixes.txt",
        "copy DB/photos b --relabel IN/fixes.txt --label dog",
    ],
)
CASES.add(
    "command show, a part",
    files_made_by,
    ["show DB/plain --shuffle --seed 3 --start 2 --limit 4"],
)


@CASES
def relabelled():
    reader = Reader(STORED / "plain")[5:20]
    caffedb.build(sources.database(reader, relabel=3 - reader.labels), "db")
    return contents("db")


@CASES
def listings():
    paths = "DB/sharded", "DB/encoded_sizes", "DB/float", "DB/labels", "IN/no_sidecar"
    return {path: output_of(f"ls {path}") for path in paths}


@CASES
def infos():
    databases = STORED / "sharded", STORED / "encoded_sizes", Reader(STORED / "photos")[[9, 2]]
    mean = caffedb.info(STORED / "mean.binaryproto")
    return [described(caffedb.info(database)) for database in databases], described_mean(mean)


@CASES
def refusals_of_views():
    reader = Reader(STORED / "plain")
    return {
        "position": refusal(reader.__getitem__, [0, 40]),
        "short mask": refusal(reader.__getitem__, np.ones(39, bool)),
        "few labels": refusal(sources.database, reader, relabel=[1, 2]),
    }
