"""What each release stored opens whole, with the values that it read. See record.py."""

import json
import os
import pickle
import shutil
import tarfile
from functools import cache, partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps
from stored.things import LOADERS, MTIME, reader, rebuilt, stopped_build, values_of

import caffedb
from caffedb import sources

from photos import MEAN, STD
from support import lmdb_items, require_module


def read_archive(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


FILES = {path.name[:-7]: read_archive(path) for path in Path(__file__).parent.glob("*.tar.xz")}
VALUES = {release: json.loads(FILES[release]["values.json"]) for release in sorted(FILES)}
each_release = pytest.mark.parametrize("release", VALUES)


def each(section, names=None):
    cases = [(r, name) for r in VALUES for name in VALUES[r][section] if name in (names or [name])]
    return pytest.mark.parametrize(("release", "name"), cases)


def unpack(release, folder, prefix=""):
    for name, content in FILES[release].items():
        if name.startswith(prefix):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            os.utime(folder / name, (MTIME, MTIME))
    return folder


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda release: unpack(release, tmp_path_factory.mktemp(release)))


@pytest.fixture
def stored(release, name, folder_of, here, monkeypatch):
    """Enters the release's folder, which the tests share, and gives the values that it read."""
    for word, module in (("torch", "torch"), ("leveldb", "plyvel")):
        if word in name:
            require_module(module)
    monkeypatch.chdir(folder_of(release))
    return VALUES[release]


def any_box(picture):
    spans = (combinations(range(side + 1), 2) for side in picture.size)
    for (left, right), (top, bottom) in product(*spans):
        part = picture.crop((left, top, right, bottom)).resize((3, 3), Image.Resampling.BILINEAR)
        yield from ((np.asarray(part)[:, ::step] - 255 * MEAN) / (255 * STD) for step in (1, -1))


def any_window(size, padding, crop, picture):
    whole = ImageOps.expand(picture.resize(size[::-1], Image.Resampling.BILINEAR), padding)
    return sliding_window_view(np.asarray(whole), (*crop, 3)).reshape(-1, *crop, 3)


SCALED = {
    "Transform, imagenet": ("colour", any_box, 1 / 57),
    "imagenet": ("jpeg", any_box, 1 / 57),
    "resize, float16": ("colour", partial(any_window, (5, 6), 1, (2, 3)), 1),
    "resize": ("colour", partial(any_window, (3, 3), 0, (2, 2)), 1),
}
"""The records behind what is scaled, all that Pillow can make of each, and what a level is."""


def assert_scales_the_same_parts(actual, recorded, path, parts_of, level):
    """A release's pixels were some levels from Pillow's, but they show which part it took."""
    images = reader(path, channel_order="rgb").read().images.transpose(0, 2, 3, 1)
    parts = np.array([part for image in images for part in parts_of(Image.fromarray(image))], float)
    parts = parts.transpose(0, 3, 1, 2)
    expected = [parts[np.abs(parts - image).sum(axis=(1, 2, 3)).argmin()] for image in recorded]
    np.testing.assert_allclose(actual, expected, atol=1.01 * level)


def assert_gives(actual, recorded, place="values"):
    if isinstance(recorded, dict) and recorded.get("dtype", "").startswith("float"):
        assert actual["dtype"] == recorded["dtype"], place
        assert np.shape(actual["array"]) == np.shape(recorded["array"]), place
        if how := next((SCALED[words] for words in SCALED if words in place), None):
            assert_scales_the_same_parts(actual["array"], recorded["array"], *how)
        else:
            np.testing.assert_allclose(actual["array"], recorded["array"], 1e-6, err_msg=place)
    elif isinstance(recorded, dict) and "dtype" not in recorded:
        for key, value in recorded.items():
            assert_gives(actual[key], value, f"{place}.{key}")
    elif isinstance(recorded, list):
        assert len(actual) == len(recorded), place
        for i, pair in enumerate(zip(actual, recorded, strict=True)):
            assert_gives(*pair, f"{place}[{i}]")
    else:
        assert actual == recorded, place


@each("databases")
def test_a_database_opens(stored, name):
    options, values = stored["databases"][name]
    assert_gives(values_of(reader(**options, verify=True)), values)
    assert caffedb.verify(options["path"], targets=options.get("targets")).errors == []


@each("means")
def test_a_mean_opens(stored, name):
    assert values_of(caffedb.load_mean(name)) == stored["means"][name]
    assert caffedb.verify(name).ok


@each("exports")
def test_an_exported_pair_builds(stored, name, here):
    assert_gives(values_of(rebuilt(name, here)), stored["exports"][name])


@each("states")
def test_a_loader_state_gives_the_rest_of_its_epoch(stored, name):
    loader, state, values = stored["states"][name]
    batches = LOADERS[loader]()
    batches.load_state_dict(state)
    assert_gives(values_of(batches), values, name)


@each("pickles")
def test_a_pickle_loads_and_can_be_pickled_again(stored, name):
    first = pickle.loads(Path("pickles", name).read_bytes())
    for thing in (first, pickle.loads(pickle.dumps(first))):
        home = caffedb.torch if name.startswith("Batches, torch") else caffedb
        kind = "TensorBatches" if home is not caffedb else name.partition(",")[0]
        assert isinstance(thing, getattr(home, kind, object))
        assert_gives(values_of(thing), stored["pickles"][name], name)


EDITED = ["colour", "shards", "leveldb", "float", "mnist", "folders", "jpeg", "written", "ssd"]
EDITED += ["boxes with boxes"]
PAIRS = ["classes", "vectors", "masks", "array_masks", "pictures", "columns", "appended", "halves"]


@each("databases", EDITED + [f"{name} with targets" for name in PAIRS])
def test_a_copy_and_an_append_keep_the_records(stored, name, here):
    options, values = stored["databases"][name]
    halves = {half: options[half] for half in ("path", "targets") if half in options}
    copied = {half: here / f"copy_of_{path}" for half, path in halves.items()}
    caffedb.build(sources.database(**halves), copied["path"], labels_out=copied.get("targets"))
    assert_gives(values_of(reader(**options | copied, verify=True)), values)

    grown = {half: shutil.copytree(path, here / path) for half, path in halves.items()}
    source = sources.database(**copied)
    caffedb.build(source, grown["path"], labels_out=grown.get("targets"), append=True)
    records = values_of(list(reader(**options | grown, verify=True)))
    added = [{"image": record["image"], "label": record["label"]} for record in values["records"]]
    assert_gives(records, values["records"] + added)


@each_release
def test_a_stopped_build_starts_again_and_says_so(release, here, monkeypatch):
    monkeypatch.chdir(unpack(release, here, "stopped/") / "stopped")
    with pytest.warns(caffedb.DataWarning, match="starts again.*another release"):
        stopped_build(resume=True)
    resumed = lmdb_items("db")
    assert (sorted(os.listdir()), caffedb.verify("db").errors) == (["db", "source"], [])
    stopped_build(overwrite=True)
    assert (len(resumed), resumed) == (4100, lmdb_items("db"))


@each_release
def test_an_output_that_a_killed_job_moved_aside_comes_back(release, here, monkeypatch):
    monkeypatch.chdir(unpack(release, here, "killed/") / "killed")
    assert os.listdir() == [".db.caffedb-staging"]
    with pytest.raises(caffedb.ExistsError):
        caffedb.build(sources.arrays(np.zeros((2, 1, 4, 5), np.uint8), [0, 1]), "db")
    assert_gives(values_of(reader("db", verify=True)), VALUES[release]["databases"]["colour"][1])
