"""Cases that check small nets against their data, and take transforms from them."""

import json
from pathlib import Path

from release.cases import STORED, Cases, refusal, rows
from release.commands import outcome_of

import caffedb
from caffedb import Reader, Transform

from nets import data, head, solver

CASES = Cases()
# Their counts differ, so a verdict's count shows which layers were taken.
PLAIN, OTHERS, SCANS = ((STORED / name).as_posix() for name in ("plain", "others", "scans"))
MEAN = f'mean_file: "{(STORED / "mean.binaryproto").as_posix()}"'
SOFTMAX = head(4)


def either(first_rule, second_rule):
    """Two Data layers, of which the rules should leave one."""
    first = data(PLAIN, f"{MEAN} scale: 0.5 crop_size: 7 mirror: true", extra=first_rule)
    second = data(OTHERS, "mean_value: [1, 2, 3] crop_size: 7", name="other", extra=second_rule)
    return first + second + SOFTMAX


def segmenting(classes):
    masks = data(f"{SCANS}_y", name="masks", tops=["label"])
    return data(SCANS, "scale: 0.25", tops=["data"]) + masks + head(classes, "Convolution")


PHASES = either("include { phase: TRAIN }", "include { phase: TEST }")
STAGES = either('include { not_stage: "b" }', 'include { stage: "b" }')
NETS = {
    "phases": PHASES,
    "excluded phases": either("exclude { phase: TEST }", "exclude { phase: TRAIN }"),
    "stages": STAGES,
    "masks": segmenting(3),
    "old": f"""
        layers {{ name: "in" type: DATA top: "data" top: "label"
                  data_param {{ source: "{PLAIN}" backend: LMDB batch_size: 4 {MEAN} }} }}
        layers {{ name: "ip" type: INNER_PRODUCT bottom: "data" top: "ip"
                  inner_product_param {{ num_output: 4 }} }}
        layers {{ name: "loss" type: SOFTMAX_LOSS bottom: "ip" bottom: "label" }}""",
    "ignored label": data(PLAIN) + head(3, loss="ignore_label: 3"),
    "no source": data("absent") + SOFTMAX,
    "no mean": data(PLAIN, 'mean_file: "absent"') + SOFTMAX,
    "wrong backend": data(PLAIN, backend="LEVELDB") + SOFTMAX,
    "shards": data((STORED / "sharded").as_posix()) + SOFTMAX,
    "mean of another shape": data(SCANS, MEAN) + SOFTMAX,
    "two mean values": data(PLAIN, "mean_value: [1, 2]") + SOFTMAX,
    "large crop": data(PLAIN, "crop_size: 11") + SOFTMAX,
    "mixed sizes": data((STORED / "sizes").as_posix()) + SOFTMAX,
    "few outputs": data(PLAIN) + head(3),
    "few outputs for the masks": segmenting(2),
    "syntax": "layer { name: ",
}
STAGED = {
    "include": STAGES,
    "exclude": either('exclude { stage: "b" }', 'exclude { not_stage: "b" }'),
    "every stage of a rule": either(
        'include { not_stage: "a" } include { not_stage: "b" }', 'include { stage: ["a", "b"] }'
    ),
    "any not_stage of a rule": either(
        'include { not_stage: ["a", "b"] }', 'include { stage: "a" } include { stage: "b" }'
    ),
}


def written(text, name="net.prototxt"):
    Path(name).write_text(text)
    return name


def summary(verdict):
    return verdict.ok, verdict.count, len(verdict.errors)


def inputs_of(path, *arguments, database=PLAIN, **options):
    transform = Transform.from_prototxt(path, *arguments, **options)
    return rows(Reader(database)[:6].batches(6, transform=transform))


def staged(net):
    seen = {"no solver": caffedb.verify(written(net)).ok}
    for stages in (["c"], ["a"], ["b"], ["a", "b"]):
        path = written(solver(f"train_state {{ stage: {json.dumps(stages)} }}"), "solver.prototxt")
        seen[tuple(stages)] = summary(caffedb.verify(path)), inputs_of(path)
    return seen


for name, net in NETS.items():
    CASES.add(f"net, {name}", lambda net: summary(caffedb.verify(written(net))), net)
for name, net in STAGED.items():
    CASES.add(f"net with stages, {name}", staged, net)


@CASES
def solver_with_a_test_stage():
    written(STAGES)
    tests = 'test_iter: 3 test_interval: 1 test_state { stage: "b" }'
    path = written(solver(tests), "solver.prototxt")
    return summary(caffedb.verify(path)), inputs_of(path, "train"), inputs_of(path, "test")


@CASES
def transforms_from_nets():
    two = written(NETS["masks"], "two.prototxt")
    return {
        "train": inputs_of(written(PHASES)),
        "test": inputs_of(written(PHASES), phase="test"),
        "old": inputs_of(written(NETS["old"])),
        "named": inputs_of(two, layer="in", database=SCANS),
        "no such layer": refusal(Transform.from_prototxt, two, layer="absent"),
    }


@CASES
def exit_statuses_of_nets():
    return [outcome_of(f"verify {written(NETS[name])}")[0] for name in ("phases", "large crop")]
