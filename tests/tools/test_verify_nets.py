import json
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import caffedb

from nets import ERRORS, GOOD, data, head, pair, solver, write, write_databases
from support import assert_same, pixels

TRAIN, TEST = "include { phase: TRAIN }", "include: { phase: TEST }"


@pytest.fixture(autouse=True)
def databases(here):
    write_databases()


def verdict(net, more=None):
    Path("net.prototxt").write_text(net, "utf-8")
    Path("solver.prototxt").write_text(solver(more or ""))
    return caffedb.verify("net.prototxt" if more is None else "solver.prototxt")


@pytest.mark.parametrize("case", ERRORS)
def test_each_error_names_its_layer(cli, case):
    net, words, _ = ERRORS[case]
    [error] = verdict(net).errors
    assert words in error
    assert error.startswith(
        ("net.prototxt, layer 'in' (TRAIN and TEST): ", "net.prototxt, layer 'masks' (")
    )
    outcome = cli.run("verify", "solver.prototxt")
    assert outcome.status == 1
    assert words in outcome.err


@pytest.mark.parametrize("case", GOOD)
def test_good_nets(cli, case):
    assert verdict(GOOD[case]).warnings == []
    assert "agrees with its data" in cli("verify", "solver.prototxt").out
    assert json.loads(cli("verify", "net.prototxt", "--json").out)["count"] in (12, 24)


def test_paths_start_from_the_current_folder(monkeypatch):
    verdict(data("db", 'mean_file: "db.mean"') + head())
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    errors = caffedb.verify("../net.prototxt").errors + caffedb.verify("../solver.prototxt").errors
    assert len(errors) == 3
    assert all("lies beside" in error and "run from .." in error for error in errors)
    with pytest.raises(caffedb.NotFoundError, match=r"layer 'in'.*lies beside"):
        caffedb.Transform.from_prototxt("../net.prototxt")


def test_the_databases_are_checked_as_usual():
    file = Path("db/data.mdb")
    file.write_bytes(file.read_bytes().replace(pixels(12, 3, 8, 8)[5].tobytes(), bytes(192)))
    [error] = verdict(data() + head()).errors
    assert "layer 'in'" in error
    assert "checksum" in error


def both(test="val", transform=""):
    return data("db", transform, extra=TRAIN) + data(test, transform, extra=TEST) + head()


def test_training_and_test_sets_that_disagree():
    found = verdict(both())
    assert (found.errors, found.warnings) == ([], [])
    images = pixels(12, 3, 8, 8)
    write("db", images, class_names=["a", "b", "c"], channel_order="bgr")
    leaky = [*pixels(9, 3, 8, 8, seed=3), *images[3:6, ::-1]]
    write("val", leaky, [0] * 12, class_names=["b", "a"], channel_order="rgb")
    found = verdict(both())
    [order, names], [shared] = found.errors, found.warnings
    assert "layer 'in' (TEST): val is RGB, but the training set db is BGR" in order
    assert "class names" in names
    assert (
        "3 of the 12 records of val are also in the training set db, such as '00000009'" in shared
    )


@pytest.mark.parametrize(
    ("mean", "words"),
    [("[50, 100, 150]", None), ("[150, 100, 50]", "reversed"), ("[0.2, 0.4, 0.6]", "far from")],
)
def test_a_mean_that_is_not_the_datas(mean, words):
    write("db", pixels(12, 3, 8, 8) // 4 + np.uint8([20, 70, 120])[:, None, None])
    warnings = verdict(data("db", f"mean_value: {mean}") + head()).warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(("test_iter", "words"), [(3, None), (2, "misses 4"), (5, "repeats 8")])
def test_test_iter(test_iter, words):
    warnings = verdict(both(), f"test_iter: {test_iter} test_interval: 1").warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(
    ("transform", "words"),
    [("crop_size: 4", "(TRAIN): Caffe draws its random crop"), ("mirror: true", "random mirror")],
)
def test_random_changes_to_a_pair(transform, words):
    found = verdict(pair(transform=transform))
    assert [words in error for error in found.errors] == [True, True]
    whole = verdict(pair(transform="crop_size: 8"))
    assert (whole.errors, whole.warnings) == ([], [])


def test_masks_that_are_scaled():
    write("masks", pixels(12, 1, 8, 8) // 128 * 255)
    net = data(tops=["data"]) + data("masks", "scale: 0.00390625", name="m", tops=["label"])
    [warning] = verdict(net + head(2, "Convolution")).warnings
    assert "0.996094, which Caffe cuts to 0" in warning


def test_stages_levels_and_nets_inside_a_solver():
    staged = data("gone", extra='include { phase: TEST stage: "val" min_level: 2 }')
    net = data(extra="exclude { phase: TEST }") + staged + head()
    assert ["(TEST)" in error for error in verdict(net).errors] == [True]
    for stage, words in (("other", "add a Data layer"), ("val", "'gone' does not exist")):
        [error] = verdict(net, f'test_iter: 3 test_state {{ stage: "{stage}" level: 2 }}').errors
        assert words in error
    inside = f"train_net_param {{ {data()}{head()} }} test_net_param {{ {data('val')}{head(2)} }}"
    Path("inside.txt").write_text(f"base_lr: 0.1 test_iter: 3\n{inside}")
    assert ["val has the label 2" in error for error in caffedb.verify("inside.txt").errors] == [
        True
    ]


FORK = """
# layer { type: "Data" } is a comment.
layer { name: "in" type: "Data" top: "data" top: "label" engine: MKL2017
  transform_param { scale: 0.5 max_rotation: -1e1 distort { hue: [1, 2] } modes: [A, B]
    mirror: true force_gray: true }
  data_param { source: "db" backend: LMDB batch_size: 4 shuffle: true } }
layer { name: "odd" type: "Focal#Loss" bottom: "data" focal_param < alpha: .25f kind: WILD > }
"""


def test_forks_parse_and_what_is_not_followed_is_said():
    assert verdict(FORK).ok
    with pytest.raises(caffedb.DataError, match="max_rotation, distort, modes, which only a fork"):
        caffedb.Transform.from_prototxt("net.prototxt", "test")
    Path("net.prototxt").write_text(re.sub("max_rotation.*", "", FORK))
    with pytest.warns(caffedb.DataWarning, match="does not follow mirror"):
        transform = caffedb.Transform.from_prototxt("net.prototxt", "test")
    assert_same(transform(pixels(1, 2, 2)), pixels(1, 2, 2) * np.float32(0.5))
    assert verdict(GOOD["old"] + '\nlayers { name: "x" type: A_FORKS_OWN bottom: "ip" }').ok
    assert "not one of Caffe's" in verdict(data(backend="ROCKSDB")).errors[0]


@pytest.mark.parametrize(
    ("net", "words"),
    [
        (data() + 'layer { name: "x" type "ReLU" }\n' + head(), "line 4"),
        (data() + 'layer { name: "x"\n', "line 4"),
        (data(size="many"), "line 3"),
        (data().rstrip("}\n") + "\n" + head(), "line 4: .* lacks a closing brace"),
        (data(backend='"LMDB"'), "line 3: .* without quotes"),
        ("\ufeff" + data(), "byte order mark"),
        ('item { name: "cat" label: 1 }', "nor any other layer"),
        (
            'input: "data"\ninput_dim: 1\n' + head(),
            "no Data layer, and so no database; it looks like a deploy",
        ),
        ('layers { layer { type: "data" } }', "oldest form"),
    ],
)
def test_nets_that_cannot_be_checked(net, words):
    [error] = verdict(net).errors
    assert re.search(words, error)
    with pytest.raises(caffedb.DataError, match=words):
        caffedb.Transform.from_prototxt("net.prototxt")


def test_an_unknown_setting_is_named_for_its_own_layer_alone():
    net = data("db", "crop_szie: 4", extra=TRAIN) + data("val", "scale: 2", extra=TEST) + head()
    [warning] = verdict(net).warnings
    assert "(TRAIN): Caffe has no crop_szie" in warning
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        caffedb.Transform.from_prototxt("net.prototxt", "test")


def test_forcing_the_colours_of_raw_records_does_nothing():
    found = verdict(data("db", "force_color: true force_gray: true") + head())
    assert found.ok
    assert ["not encoded" in warning for warning in found.warnings] == [True]


def test_a_second_test_may_score_the_training_set():
    on_training = data(extra='include { phase: TEST stage: "a" }')
    net = data(extra=TRAIN) + on_training + head()
    assert ["12 of the 12" in warning for warning in verdict(net).warnings] == [True]
    assert verdict(data("val", extra='include { phase: TEST stage: "b" }') + net).warnings == []
    transform = caffedb.Transform.from_prototxt("net.prototxt", "test")
    assert np.array_equal(transform(pixels(3, 8, 8)), pixels(3, 8, 8))


def test_from_prototxt_asks_which_layer():
    verdict(
        data("db", "crop_size: 4 mirror: true", tops=["data"]) + data("masks", "scale: 2", name="m")
    )
    for layer in (None, "other"):
        with pytest.raises(caffedb.UsageError, match=r"layer=.*'in', 'm'"):
            caffedb.Transform.from_prototxt("solver.prototxt", layer=layer)
    images, alike = pixels(9, 3, 8, 8), caffedb.Transform(train=True, crop_size=4, mirror=True)
    transform = caffedb.Transform.from_prototxt("solver.prototxt", layer="in")
    assert_same(transform(images, rng=0), alike(images, rng=0))
