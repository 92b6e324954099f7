"""What `verify` says of nets that tests/caffe/test_net_cases.py gives to real Caffe."""

import json
from pathlib import Path

import pytest
from net_cases import (
    DENSE,
    FAULTS,
    LEVELDB,
    MISSING_LISTS,
    PLAIN,
    TEST,
    TRAIN,
    TRAINABLE,
    UNFOLLOWED,
    WINDOWS,
    images,
    joined,
    layer,
    phases,
    pool,
    targets,
    with_masks,
    write_files,
)

import caffedb

from nets import data, head
from support import pixels

pytestmark = pytest.mark.usefixtures("here")

LISTED = 'top: "label" image_data_param { source: "list.txt" }'


def verdict(net, more=None):
    write_files(net, more or "")
    return caffedb.verify("net.prototxt" if more is None else "solver.prototxt")


def assert_only(texts, words):
    assert len(texts) == 1, texts
    assert words in texts[0]


@pytest.mark.parametrize("case", FAULTS)
def test_what_caffe_aborts_on_is_an_error(case):
    fault = FAULTS[case]
    assert_only(verdict(fault.net, fault.solver).errors, fault.words)
    if case not in ("nothing to test", "a level in the solver"):  # The solver decides these.
        assert_only(caffedb.verify("net.prototxt").errors, fault.words)


@pytest.mark.parametrize("case", TRAINABLE)
def test_what_caffe_trains_is_no_error(case):
    found = verdict(*TRAINABLE[case])
    assert found.errors == []
    assert [own for own in found.warnings if "abort" in own or "not checked" in own] == []
    if case != "a level that is replaced":
        assert caffedb.verify("net.prototxt").errors == []


@pytest.mark.parametrize("case", UNFOLLOWED)
def test_a_shape_that_is_not_followed_is_no_error(case):
    assert verdict(UNFOLLOWED[case], "").errors == []


@pytest.mark.parametrize(("layers", "size"), WINDOWS)
def test_masks_need_the_size_of_the_scores(layers, size):
    assert verdict(with_masks(layers, size), "").errors == []
    errors = verdict(with_masks(layers, (5, 5)), "").errors
    assert_only(errors, "scores of 3x{}x{} need".format(*size))


def test_the_level_of_a_solver_is_said_to_be_replaced():
    assert_only(verdict(*TRAINABLE["a level that is replaced"]).warnings, "-level flag")
    with pytest.warns(caffedb.DataWarning, match="-level flag"):
        caffedb.Transform.from_prototxt("solver.prototxt", layer="in")


@pytest.mark.parametrize(
    "rules",
    [
        'exclude { not_stage: "a" }',
        'exclude { not_stage: "a" } exclude { not_stage: "b" } exclude { phase: TEST }',
        "exclude { max_level: 1 }",
        "exclude { min_level: 0 }",
        "include { max_level: -1 }",
    ],
)
def test_a_layer_that_is_off_by_default_is_checked(rules):
    assert_only(verdict(images("gone", extra=rules) + DENSE).errors, "'gone' does not exist")
    caffedb.Transform.from_prototxt("net.prototxt")


def test_a_transform_is_that_of_the_layer_that_is_not_excluded():
    usual = images(PLAIN, "crop_size: 4", extra='exclude { stage: "a" }')
    assert verdict(
        images(name="b", extra='exclude { not_stage: "a" }') + usual + layer("Power", "image", "x")
    ).ok
    for name, size in ((None, 4), ("b", 8)):
        transform = caffedb.Transform.from_prototxt("net.prototxt", layer=name)
        assert transform(pixels(3, 8, 8)).shape == (3, size, size)


@pytest.mark.parametrize(
    ("net", "words"),
    [
        (images(extra=TRAIN) + DENSE, "(TEST): no layer before it gives its bottom 'image'"),
        (images("level", **LEVELDB) + DENSE, "if it opens a LevelDB twice"),
        (
            images() + layer("Power", "image", "data", 'include { stage: "a" }') + head(),
            "layer 'data' would, so correct its include",
        ),
    ],
)
def test_without_a_solver_a_state_may_never_be_run(net, words):
    found = verdict(net)
    assert found.ok
    assert_only(found.warnings, words)


def test_without_a_solver_a_test_may_be_that_of_any_stage():
    net = "".join(
        images(f"{count} of 3x{size}x{size}", extra=f'include {{ phase: {phase} stage: "{size}" }}')
        for size in (8, 9)
        for count, phase in ((4, "TRAIN"), (5, "TEST"))
    )
    found = verdict(net + DENSE)
    assert (found.errors, found.warnings) == ([], [])


@pytest.mark.parametrize(
    ("kind", "settings", "advice"),
    [
        ("ImageData", 'image_data_param { source: "list.txt" }', False),
        ("HDF5Data", 'hdf5_data_param { source: "list.txt" }', False),
        ("Python", 'python_param { module: "a" layer: "B" }', False),
        ("DummyData", "", False),
        ("ImageSegData", 'data_param { source: "list.txt" }', False),
        ("DetectionData", f'data_param {{ source: "{PLAIN}" }}', True),
    ],
)
def test_other_inputs_are_not_checked(cli, kind, settings, advice):
    Path("list.txt").write_text("a.png 0\n", "utf-8")
    found = verdict(layer(kind, "", "image", f'top: "label" {settings}') + DENSE)
    assert (found.ok, found.count) == (True, 0)
    assert_only(found.warnings, f"its type is '{kind}', so what it reads was not checked")
    assert ("caffedb verify" in found.warnings[0]) == advice
    assert "solver.prototxt was not checked" in cli("verify", "solver.prototxt").out
    with pytest.raises(caffedb.DataError, match=f"no Data layer; it reads through '{kind}'"):
        caffedb.Transform.from_prototxt("net.prototxt")


@pytest.mark.parametrize("case", MISSING_LISTS)
def test_a_missing_list_is_an_error(cli, case):
    assert_only(verdict(MISSING_LISTS[case]).errors, "the source 'gone.txt' does not exist")
    outcome = cli.run("verify", "solver.prototxt")
    assert (outcome.status, outcome.out) == (1, "solver.prototxt is not ready to train: 1 error\n")


def test_an_input_layer_is_a_deploy_nets_unless_a_solver_trains_it():
    net = layer("Input", "", "image", 'top: "label"') + DENSE
    assert_only(verdict(net).errors, "deploy net")
    assert_only(verdict(net, "").warnings, "not checked")


def two_sizes(layers):
    return phases(PLAIN, "4 of 3x9x9") + layers + head()


@pytest.mark.parametrize(
    ("net", "what"),
    [
        (
            images(extra=TRAIN) + layer("ImageData", "", "image", f"{LISTED} {TEST}") + DENSE,
            "the 'ImageData' layer 'image'",
        ),
        (images() + DENSE.replace("SoftmaxWithLoss", "FocalLoss"), "the labels of layer 'loss'"),
        (
            images() + DENSE.replace("Dropout", "Odd").replace("t: 3", "t: 2"),
            "the labels of layer 'loss'",
        ),
        (
            images()
            + head(2)
            .replace("loss_param", "softmax_param { axis: 0 } loss_param")
            .replace('"data"', '"image"'),
            "the labels of layer 'loss'",
        ),
        (two_sizes(layer("Resize", "image", "data")), "the input size of layer 'score'"),
        (
            two_sizes(pool("image", "data", "kernel_size: 2 stride: 2 ceil_mode: false")),
            "the input size of layer 'score'",
        ),
        (
            images("sizes", size=1) + layer("SPP", "image", "data") + head(),
            "the input size of layer 'score'",
        ),
    ],
)
def test_the_verdict_says_what_was_not_checked(cli, net, what):
    Path("list.txt").write_text("a.png 0\n", "utf-8")
    assert_only(verdict(net).warnings, "not checked")
    assert f"(not checked: {what}, and the rest of the net)" in cli("verify", "net.prototxt").out
    assert list(json.loads(cli("verify", "net.prototxt", "--json").out)) == [
        "ok",
        "count",
        "errors",
        "warnings",
    ]


def test_a_forks_own_settings_may_resize(cli):
    assert verdict(phases("sizes", "4 of 3x9x9", "crop_h: 9 crop_w: 9") + DENSE).ok
    assert "(not checked: crop_h, crop_w in transform_param" in cli("verify", "net.prototxt").out
    assert verdict(images(PLAIN, "min_side: 12 crop_size: 10") + DENSE).ok


def test_only_a_training_set_needs_shuffling():
    assert verdict(phases(PLAIN, "sorted") + DENSE).warnings == []
    assert_only(
        verdict(phases("sorted", PLAIN) + DENSE).warnings, "(TRAIN): sorted: the records are sorted"
    )


def test_the_labels_of_each_joined_layer_are_checked():
    found = verdict(joined("6 of 3x8x8", 2) + head(2), "")
    assert ["layer 'in'" in error for error in found.errors] == [True, False]
    assert found.warnings == []


def test_layers_that_may_be_no_pair_only_get_a_warning():
    streams = joined("6 of 3x8x8", 4, "axis: 1", "ya") + head()
    assert_only(verdict(streams.replace('top: "yb"', ""), "").errors, "not aligned")
    apart = streams + layer("SoftmaxWithLoss", "score yb", "other")
    odd = targets("6 of 1x8x8") + layer("Odd", "image label", "out")
    for net in (apart, odd):
        found = verdict(net, "")
        assert found.ok
        assert_only(found.warnings, "if its records belong with those of the other layer")


def test_a_test_net_with_only_an_accuracy():
    net = images() + head(2).replace("SoftmaxWithLoss", "Accuracy").replace('"data"', '"image"')
    found = verdict(net)
    assert found.ok
    assert_only(found.warnings, "has the label 2")
    assert verdict(net.replace("loss_param {", "accuracy_param { ignore_label: 2")).warnings == []


def test_scores_that_are_flattened():
    net = images() + layer("InnerProduct", "image", "fc", "inner_product_param { num_output: 2 }")
    net += layer("Flatten", "fc", "flat") + layer("SoftmaxWithLoss", "flat label", "loss")
    assert_only(verdict(net).errors, "label 2, but layer 'loss' gets scores for the labels 0 to 1")


def test_silence_neither_pairs_layers_nor_uses_their_labels():
    silence = 'layer { type: "Silence" bottom: "ya" bottom: "yb" }'
    layers = data(PLAIN, tops=["a", "ya"]) + data("6 of 3x8x8", name="b", tops=["b", "yb"])
    assert verdict(layers + silence).warnings == []
    errors = verdict(layers + silence + layer("EuclideanLoss", "a b", "loss")).errors
    assert_only(errors, "not aligned")


def test_stages_of_one_phase_may_share_a_leveldb():
    rules = [f'include {{ phase: TRAIN stage: "{stage}" }}' for stage in "ab"]
    found = verdict("".join(images("level", extra=rule, **LEVELDB) for rule in rules) + DENSE)
    assert [text for text in found.errors + found.warnings if "LevelDB" in text] == []


def test_a_new_data_layer_keeps_its_form_beside_old_layers():
    found = verdict(images(more="crop_size: 9") + 'layers { type: RELU bottom: "image" top: "x" }')
    assert_only(found.errors, "both `layer` and the old `layers`")
    assert_only(found.warnings, "ignores crop_size")


def test_a_class_of_boxes_that_has_no_name():
    with caffedb.Writer("boxes", class_names=["none_of_the_above", "cat", "dog"]) as out:
        out.write(pixels(3, 8, 8), boxes=caffedb.Boxes([[0, 0, 1, 1]], [2]))
    sidecar = json.loads(Path("boxes/caffedb.json").read_text("utf-8"))
    del sidecar["class_names"][2]
    Path("boxes/caffedb.json").write_text(json.dumps(sidecar), "utf-8")
    assert_only(caffedb.verify("boxes").warnings, "but also uses 2;")
