"""Cases that read SSD's records."""

import json

import numpy as np
from release.cases import INPUTS, STORED, AtLeast, Cases, refusal, rows, served
from release.commands import output_of
from release.since_ba47073.views import described

import caffedb
from caffedb import Reader, sources

from support import lmdb_items

CASES = Cases()
SSD = INPUTS / "ssd"


def box_fields(boxes):
    return len(boxes), boxes.corners, boxes.labels, boxes.difficult


def all_boxes(reader):
    return [box_fields(reader.boxes(i)) for i in range(len(reader))]


@CASES
def boxes():
    reader = Reader(SSD, verify=True)
    return {
        "served": served(reader),
        "boxes": all_boxes(reader),
        "selection": all_boxes(reader[[2, 0]]),
        "datum": reader.datum(0).SerializeToString(),
        "batches": rows(reader.batches(2)),
        "mean": caffedb.compute_mean(reader),
        "plain record": refusal(Reader(STORED / "plain").boxes, 0),
    }


@CASES
def boxes_described():
    verdict = caffedb.verify(SSD)
    return {
        "info": described(caffedb.info(SSD)),
        "json": AtLeast(json.loads(output_of("info IN/ssd --json"))),
        "verdict": (verdict.ok, verdict.count, verdict.errors),
        "grid": np.array(caffedb.grid(SSD)),
    }


def copy_boxes():
    caffedb.build(sources.database(SSD), "db", shuffle=True, seed=1)


def append_boxes(_):
    caffedb.build(sources.database(Reader(SSD)[::2]), "db", append=True)
    return lmdb_items("db"), all_boxes(Reader("db", verify=True))


CASES.add("boxes, copied and appended to", append_boxes, store=copy_boxes)
