"""The loop that a newcomer writes first is the right one: its colours, its epochs and its ranks."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from itertools import islice, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import caffedb
from caffedb import Boxes, Reader, Transform

from photos import MEAN, STD, encoded, write
from ranks import two_ranks
from support import assert_same, lmdb_items, pixels, require_module, write_images, write_lmdb

RGB = pixels(9, 3, 6, 6)
FILES = [encoded(np.ascontiguousarray(image.transpose(1, 2, 0)), "PNG") for image in RGB]
CROP = Transform(train=True, crop_size=3)


@pytest.fixture
def db():
    return write("db", RGB[:, ::-1], channel_order="bgr")


@pytest.fixture
def torch():
    return require_module("torch")


@pytest.fixture(params=["batches", "Dataset"])
def load(request, torch):
    """All the images of a database, by either of PyTorch's routes."""

    def images(database, transform=None):
        if request.param == "batches":
            return next(iter(caffedb.torch.batches(database, 99, transform=transform)))[0].numpy()
        return np.array([image.numpy() for image, _ in caffedb.torch.Dataset(database, transform)])

    return images


def labels(batches):
    return [label for _, some in batches for label in some.tolist()]


def content(batches):
    return [(np.asarray(images).tobytes(), some.tolist()) for images, some in batches]


def order(epoch, seed=0):
    return np.random.RandomState([seed, 0, epoch, 0]).permutation(9).tolist()


def less(images, mean):
    return images - np.float32(mean).reshape(-1, 1, 1)


# Colours.


def test_pytorch_gets_rgb_wherever_the_stored_order_is_known(db, load):
    write("rgb", RGB, channel_order="rgb")
    write("files", FILES)
    write_lmdb("caffes", lmdb_items("files"))
    for path in ("db", "rgb", "files", "caffes"):
        assert_same(load(path), RGB)
        assert_same(load(Reader(path), Transform(train=False, mean=5)), less(RGB, 5))
        assert_same(load(Reader(path, channel_order="bgr")), RGB[:, ::-1])
        as_bgr = Transform(train=False, channel_order="bgr", dtype="uint8")
        assert_same(load(path, as_bgr), RGB[:, ::-1])
    assert_same(db.read().images, RGB[:, ::-1])
    assert_same(load(write_images("unknown", RGB, range(9))), RGB)


def test_a_mean_file_is_converted_with_the_images(db, load):
    caffedb.save_mean("mean.npy", RGB[0, ::-1].astype("f4"))
    assert_same(load(db, Transform(train=False, mean="mean.npy")), RGB - RGB[0].astype("f4"))


@pytest.mark.parametrize(
    "numbers", [{"mean": [1, 2, 3]}, {"mean": RGB[0]}, {"std": [2, 2, 3]}, {"scale": [3, 2, 2]}]
)
def test_numbers_that_may_be_for_either_order_are_refused(db, load, numbers):
    with pytest.raises(caffedb.UsageError, match='channel_order="rgb" if they start with red'):
        load(db, Transform(train=False, **numbers))
    plain, stated = (Transform(train=False, channel_order=own, **numbers) for own in (None, "rgb"))
    assert_same(load(db, stated), plain(RGB))
    assert_same(load(Reader("db", channel_order="bgr"), plain), plain(RGB[:, ::-1]))
    assert_same(load(write("rgb", RGB, channel_order="rgb"), plain), plain(RGB))
    assert_same(load(db, Transform(train=False, mean=[7, 9, 7])), less(RGB, [7, 9, 7]))


def test_a_transform_inside_a_function_is_held_to_the_same_rules(db, torch):
    def first(database, **settings):
        transform = Transform(train=False, **settings)
        return caffedb.torch.Dataset(database, lambda image: transform(image))[0][0].numpy()

    caffedb.save_mean("mean.npy", np.float32([1, 2, 3]).reshape(3, 1, 1))
    for settings in ({"mean": [1, 2, 3]}, {"mean": "mean.npy"}, {"channel_order": "bgr"}):
        with pytest.raises(caffedb.UsageError, match="channel_order="):
            first(db, **settings)
        expected = less(RGB[0, ::-1], [1, 2, 3] if "mean" in settings else 0)
        assert_same(first(Reader("db", channel_order="bgr"), **settings), expected)
    with pytest.raises(caffedb.UsageError, match=r'wants RGB.*gives BGR.*channel_order="rgb"'):
        first(Reader("db", channel_order="bgr"), channel_order="rgb")
    assert_same(first(db, mean=[1, 2, 3], channel_order="rgb"), less(RGB[0], [1, 2, 3]))
    assert_same(Transform(train=False, mean="mean.npy")(RGB), less(RGB, [1, 2, 3]))


def test_a_transform_that_is_assigned_later_is_checked_too(db, torch):
    dataset = caffedb.torch.Dataset(db)
    dataset.transform = Transform(train=False, mean=[1, 2, 3])
    for own in (dataset, pickle.loads(pickle.dumps(dataset))):
        with pytest.raises(caffedb.UsageError, match="may be for either"):
            own[0]


def test_a_resumed_run_keeps_the_colours_that_it_began_with(db, torch):
    for began, expected in ((db, RGB), (Reader("db", channel_order="bgr"), RGB[:, ::-1])):
        first, second = caffedb.torch.batches(began, 4), caffedb.torch.batches(db, 4)
        next(iter(first))
        second.load_state_dict(first.state_dict())
        assert_same(next(iter(second))[0].numpy(), expected[4:8])
    other = caffedb.torch.batches(db, 9)
    for state in (first.state_dict(), None):
        with pytest.raises(caffedb.DataError, match=r"different batch_size|not a state"):
            other.load_state_dict(state)
    assert_same(next(iter(other))[0].numpy(), RGB)


@pytest.mark.parametrize("mean", [255 * MEAN, [123.68, 116.779, 103.939], [123, 117, 104]])
def test_imagenets_mean_in_the_other_order_is_refused(db, mean):
    for database in (db, write("files", FILES), Reader("db", channel_order="bgr")):
        with pytest.raises(caffedb.UsageError, match=r'for RGB.* as BGR.*channel_order="rgb"'):
            database.batches(9, transform=Transform(train=False, mean=mean))
    with pytest.raises(caffedb.UsageError, match=r'for BGR.* as RGB.*channel_order="bgr"'):
        db.batches(9, transform=Transform(train=False, mean=mean[::-1], channel_order="rgb"))
    for own, step in (("rgb", 1), ("bgr", -1)):
        transform = Transform(train=False, mean=mean[::step], channel_order=own)
        [(images, _)] = db.batches(9, transform=transform)
        assert_same(images, less(RGB, mean)[:, ::step])


@pytest.fixture(params=[6, 600])
def warm(request):
    """RGB images that differ a lot, and are on average a little redder than blue, as photos are."""
    rng = np.random.RandomState(0)
    colours = rng.normal([140, 100, 125], 25, (request.param, 3)).clip(0, 255)
    images = np.tile(colours.astype("u1")[:, :, None, None], (4, 4))
    write("db", images[:, ::-1], channel_order="bgr")
    return images


def test_a_mean_of_the_stored_order_is_refused_for_the_other(warm, load):
    as_rgb = Reader("db", channel_order="rgb")
    for measure in (caffedb.compute_mean, lambda db: caffedb.channel_stats(db).mean.round(1)):
        with pytest.raises(caffedb.DataError, match=r'red and blue exchanged.*channel_order="rgb"'):
            load("db", Transform(train=False, mean=measure("db"), channel_order="rgb"))
        with pytest.raises(caffedb.DataError, match="red and blue exchanged"):
            Reader("db").batches(9, transform=Transform(train=False, mean=measure(as_rgb)))
        images = load("db", Transform(train=False, mean=measure(as_rgb), channel_order="rgb"))
        np.testing.assert_allclose(images[:6], (warm - warm.mean(axis=0))[:6], atol=0.06)


def test_a_mean_file_of_converted_images_is_refused(warm, load):
    as_rgb = Reader("db", channel_order="rgb")
    caffedb.save_mean("rgb.npy", caffedb.compute_mean(as_rgb))
    with pytest.raises(caffedb.DataError, match="exchanged; a file must be in the stored order"):
        load(as_rgb, Transform(train=False, mean="rgb.npy"))
    images = load(as_rgb, Transform(train=False, mean=caffedb.load_mean("rgb.npy")))
    np.testing.assert_allclose(images[:6], (warm - warm.mean(axis=0))[:6], atol=1e-3)


def test_a_models_mean_need_not_be_that_of_the_images(load):
    sea = np.tile(np.uint8([104, 116, 124])[:, None, None], (2, 1, 4, 4))
    db = write("db", sea, channel_order="rgb")
    for mean in (255 * MEAN, [140, 90, 60]):
        assert_same(load(db, Transform(train=False, mean=mean)), less(sea, mean))


def test_imagenets_mean_for_rgb_asks_for_an_unknown_order(load):
    write_images("unknown", RGB[:, ::-1], range(9))
    with pytest.raises(caffedb.DataError, match="stored_order"):
        load("unknown", Transform(train=False, mean=255 * MEAN))
    stated = Transform(train=False, mean=255 * MEAN, channel_order="rgb")
    assert_same(load(Reader("unknown", stored_order="bgr"), stated), less(RGB, 255 * MEAN))
    caffes = [104, 117, 123]
    assert_same(load("unknown", Transform(train=False, mean=caffes)), less(RGB[:, ::-1], caffes))


def test_imagenets_fractions_in_the_other_order_are_refused():
    fractions = write("db", RGB / np.float32(255), channel_order="bgr")
    with pytest.raises(caffedb.UsageError, match="ImageNet's for RGB"):
        fractions.batches(9, transform=Transform(train=False, mean=MEAN, std=STD))


@pytest.mark.parametrize(
    "settings", [{"mean": MEAN, "std": STD}, {"mean": 0.5, "scale": 1 / 255}, {"std": 0.25}]
)
def test_a_mean_for_fractions_is_refused_on_bytes(settings):
    transform = Transform(train=False, channel_order="rgb", **settings)
    for records in (RGB, RGB.astype("f4"), FILES, [RGB[0] * 0, *RGB]):
        with pytest.raises(caffedb.DataError, match="multiply the mean and the std by 255"):
            write("db", records, channel_order="bgr").batches(9, transform=transform)
    with pytest.raises(caffedb.DataError, match="multiply the mean and the std by 255"):
        transform(RGB)
    for suited in (RGB / np.float32(255), RGB // 128):
        [(images, _)] = write("db", suited, channel_order="rgb").batches(9, transform=transform)
        assert_same(images, transform(suited))


def test_a_mean_for_bytes_is_refused_on_fractions(load):
    imagenet, fractions = Transform.imagenet(False, 4), RGB / np.float32(255)
    with pytest.raises(caffedb.DataError, match="floats of at most 1"):
        load(write("db", fractions, channel_order="rgb"), imagenet)
    with pytest.raises(caffedb.DataError, match="floats of at most 1"):
        imagenet(fractions)
    one_is_dark = np.float32([fractions[0], *RGB])
    assert_same(
        load(write("db", one_is_dark, channel_order="rgb"), imagenet), imagenet(one_is_dark)
    )
    assert imagenet(fractions).shape == Transform.imagenet(False, 4)(fractions * 0).shape


def test_sparse_images_may_have_a_mean_below_one():
    sparse = np.zeros((9, 1, 40, 40), "u1")
    sparse[:, 0, 0, 0] = 200
    [(images, _)] = write("db", sparse).batches(9, transform=Transform(train=False, mean=0.125))
    assert_same(images, less(sparse, 0.125))
    with pytest.raises(caffedb.DataError, match="multiply the mean and the std by 255"):
        Transform(train=False, mean=0.0005, std=0.02)(sparse)


def test_imagenet_has_to_be_told_whether_it_trains():
    with pytest.raises(TypeError, match="train"):
        Transform.imagenet()


def forcing(what):
    Path("net.prototxt").write_text(f"""layer {{ name: "in" type: "Data" top: "data"
        data_param {{ source: "db" backend: LMDB batch_size: 2 }}
        transform_param {{ {what} }} }}""")
    return pickle.loads(pickle.dumps(Transform.from_prototxt("net.prototxt")))


@pytest.mark.parametrize("mean", ["", "mean_value: [1, 2, 3]", 'mean_file: "mean.binaryproto"'])
def test_a_nets_transform_gives_pytorch_the_colours_that_caffe_gives(db, load, mean):
    caffedb.save_mean("mean.binaryproto", np.tile(np.float32([1, 2, 3])[:, None, None], (6, 6)))
    expected = less(RGB[:, ::-1], [1, 2, 3] if mean else 0)
    assert_same(load(db, forcing(mean)), expected)
    assert_same(load(Reader("db", channel_order="rgb"), forcing(mean)), expected[:, ::-1])
    hidden = forcing(mean)
    with pytest.raises(caffedb.UsageError, match='channel_order="bgr"'):
        caffedb.torch.Dataset(db, lambda image: hidden(image))[0]


def test_a_net_that_forces_its_channels_gets_them(db):
    gray, files = forcing("force_gray: true"), write("files", FILES)
    [(images, _)] = files.batches(9, transform=gray)
    assert_same(images, Reader("files", decode="gray").read().images.astype("f4"))
    grays = write("grays", [encoded(image[0], "PNG") for image in RGB])
    [(images, _)] = grays.batches(9, transform=forcing("force_color: true"))
    assert_same(images, RGB[:, [0, 0, 0]].astype("f4"))
    for use in (lambda: list(db.batches(9, transform=gray)), lambda: gray(RGB)):
        with pytest.raises(caffedb.DataError, match="force_gray, but the image is 3x6x6"):
            use()
    with pytest.raises(caffedb.DataError, match="force_color with force_gray"):
        forcing("force_gray: true force_color: true")


def test_pytorch_gets_the_forced_channels_too(load):
    assert load(write("files", FILES), forcing("force_gray: true")).shape == (9, 1, 6, 6)


def test_the_first_step_of_a_compose_forces_the_channels(torch):
    class Compose(SimpleNamespace):
        pass

    steps = Compose(transforms=[forcing("force_gray: true"), torch.neg])
    assert caffedb.torch.Dataset(write("files", FILES), steps)[0][0].shape == (1, 6, 6)


def test_an_image_beside_a_mask_or_boxes_is_torchvisions_image(db, torch, monkeypatch):
    """v2 transforms look up `fill={tv_tensors.Image: 100}` by the exact type."""

    class Image(torch.Tensor):
        def __new__(cls, tensor):
            return tensor.as_subclass(cls)

    wrappers = SimpleNamespace(
        Image=Image, Mask=lambda own: own, BoundingBoxes=lambda own, **_: own
    )
    monkeypatch.setitem(sys.modules, "torchvision.tv_tensors", wrappers)

    def pad(image, target):
        return torch.nn.functional.pad(
            image, [1, 0], value={Image: 100}.get(type(image), 0)
        ), target

    write("masks", RGB[:, 0])
    with caffedb.Writer("boxes") as out:
        out.write(RGB[0], boxes=Boxes([[0, 0, 1, 1]], [1]))
    for database in (Reader("db", targets="masks"), "boxes"):
        image, _ = caffedb.torch.Dataset(database, pad)[0]
        assert (type(image), image[0, 0, 0]) == (torch.Tensor, 100)


# Epochs.


def test_each_loop_takes_the_next_epoch(db):
    batches = db.batches(4, shuffle=True, seed=5)
    assert [labels(batches) for _ in range(2)] == [order(0, 5), order(1, 5)]
    for _ in batches:
        break
    iter(batches)  # As frameworks do.
    assert labels(batches) == order(3, 5)
    for epoch in (3, 3, 8):
        batches.set_epoch(epoch)
        assert labels(batches) == order(epoch, 5)
    assert labels(pickle.loads(pickle.dumps(batches))) == labels(batches) == order(9, 5)
    later = db.batches(4, shuffle=True, epoch=6)
    assert [labels(later) for _ in range(2)] == [order(6), order(7)]


def test_each_loop_has_new_crops_without_a_shuffle(db):
    batches = db.batches(9, seed=0, transform=CROP)
    first, second = content(batches), content(batches)
    assert first != second
    assert second == content(db.batches(9, epoch=1, transform=CROP))


@pytest.mark.parametrize("options", [{"shuffle": True}, {"transform": CROP}])
def test_new_batches_draw_their_seed_and_their_state_holds_it(db, options):
    def two_epochs(seed):
        np.random.seed(seed)
        return [content(db.batches(2, **options)) for _ in range(2)]

    first, second = two_epochs(1)
    assert first != second
    assert two_epochs(1) == [first, second] != two_epochs(2)
    stopped, resumed = db.batches(2, **options), db.batches(2, **options)
    loop = iter(stopped)
    next(loop)
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    resumed.set_epoch(0)
    assert content(resumed) == content(loop)
    stopped.set_epoch(1)
    assert content(resumed) == content(stopped)


def test_pytorch_draws_the_seed_from_its_own_generator_and_only_if_it_needs_one(db, torch):
    def two_epochs(seed):
        torch.manual_seed(seed)
        return [labels(caffedb.torch.batches(db, 2, shuffle=True)) for _ in range(2)]

    first, second = two_epochs(1)
    assert first != second
    assert two_epochs(1) == [first, second] != two_epochs(2)
    before = torch.get_rng_state()
    list(caffedb.torch.batches(db, 2, transform=Transform(train=False)))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("route", ["Reader", "torch"])
def test_a_seed_an_epoch_or_a_rank_gives_the_usual_order(db, route):
    make = (
        Reader.batches if route == "Reader" else require_module("torch") and caffedb.torch.batches
    )
    for given in ({"seed": 0}, {"epoch": 0}, {"rank": 0}, {"rank": 0, "world_size": 1}):
        assert labels(make(db, 4, shuffle=True, **given)) == order(0)
    assert labels(make(db, 4, shuffle=True, world_size=2)) == order(0)[::2]
    batches = make(db, 4, shuffle=True)
    batches.set_epoch(2)
    assert labels(batches) == order(2)
    batches = make(db, 4, shuffle=True)
    first = labels(batches)
    for _ in range(2):  # A seed that has been used stays.
        batches.set_epoch(0)
    assert labels(batches) == first


def test_a_state_from_between_two_loops_goes_on_with_the_next(db):
    stopped, resumed = db.batches(4, shuffle=True), db.batches(4, shuffle=True)
    list(zip(range(3), stopped, strict=False))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    named = db.batches(4, shuffle=True, epoch=0)
    named.load_state_dict(stopped.state_dict())
    assert labels(named) == []
    assert [labels(resumed) for _ in range(2)] == [labels(stopped) for _ in range(2)]
    stopped.set_epoch(7)  # Whoever counts the epochs gets the rest of that one, which is nothing.
    list(stopped)
    resumed.load_state_dict(stopped.state_dict())
    assert [labels(resumed) for _ in range(2)] == [[], labels(stopped)]


# Ranks.


def sizes(batches):
    return [len(some) for _, some in batches]


def test_ranks_get_as_many_batches_and_each_record_once(db):
    assert [sizes(db.batches(4, rank=rank, world_size=2)) for rank in (0, 1)] == [[4, 1], [2, 2]]
    for count, size, world_size in product(range(4, 10), range(2, 6), range(1, 5)):
        ranks = [db[:count].batches(size, rank=r, world_size=world_size) for r in range(world_size)]
        given = list(map(list, ranks))
        assert {*map(len, ranks), *map(len, given)} == {-(-count // (size * world_size))}
        assert sorted(label for own in given for label in labels(own)) == list(range(count))
        assert all(0 < own <= size for batches in given for own in sizes(batches))


@pytest.mark.parametrize(("count", "size"), [(9, 1), (1, 4)])
def test_ranks_that_cannot_be_even_are_refused(db, count, size):
    for rank in (0, 1):
        with pytest.raises(caffedb.UsageError, match=r'even="pad".*even="drop".*even=None'):
            db[:count].batches(size, rank=rank, world_size=2)
        meant = db[:count].batches(size, rank=rank, world_size=2, even=None)
        assert labels(meant) == list(range(rank, count, 2))
        assert len(db[:count].batches(size, rank=rank, world_size=2, drop_last=True)) == count // 2


def test_pytorch_pads_only_with_a_shuffle_or_for_an_elastic_resume(db, torch):
    cases = [({}, "split"), ({"shuffle": True}, "pad"), ({"elastic": True}, "pad")]
    for options, even in cases:
        assert caffedb.torch.batches(db, 4, rank="auto", **options).state_dict()["even"] == even


@pytest.mark.parametrize("peeks", [1, 3])
def test_one_rank_may_peek_alone(db, peeks):
    first, second = (db.batches(2, shuffle=True, rank=rank, world_size=2) for rank in (0, 1))
    for epoch in range(2):
        for _ in range(peeks):
            next(iter(first))
        assert [labels(first), labels(second)] == [order(epoch)[::2], order(epoch)[1::2]]
    for _ in first:
        next(iter(first))
    assert labels(first) == order(3)[::2]


def test_a_peek_does_not_use_up_a_loaded_state(db):
    stopped, resumed = (db.batches(1, shuffle=True, world_size=3) for _ in range(2))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    next(iter(resumed))
    resumed.set_epoch(0)
    assert labels(resumed) == order(0)[3::3]


def test_a_rank_that_only_peeks_moves_on(db):
    batches = db.batches(2, shuffle=True, world_size=2)
    seen = [labels(islice(batches, 1)) for _ in range(6)]
    assert seen == [order(epoch)[:4:2] for epoch in (0, 0, 0, 0, 1, 2)]


def test_the_state_of_an_uneven_run_resumes_as_it_was(db):
    stopped = db.batches(4, rank=1, world_size=2, even=None, epoch=0)
    assert sizes(islice(stopped, 1)) == [4]
    resumed = db.batches(4, rank=1, world_size=2)
    resumed.load_state_dict(stopped.state_dict())
    assert labels(resumed) == []


IN_A_GROUP = """
import threading
warnings.simplefilter("error", caffedb.DataWarning)
torch.manual_seed(rank)
def in_step(batches):
    seen = []
    for _, labels in batches:
        seen.append(labels.tolist())
        torch.distributed.all_reduce(torch.zeros(1))
    return seen
early, seen_early = (caffedb.torch.batches("db", 4, shuffle=True) for _ in range(2))
next(iter(seen_early))
join()
scored, again = (caffedb.torch.batches("db", 4, rank="auto") for _ in range(2))
seen = {"shuffled": [in_step(early), in_step(early)], "scored": in_step(scored)}
seen["after a look"] = in_step(seen_early)
seen["given"] = in_step(caffedb.torch.batches("db", 4, rank=rank, world_size=2))
seen["whole"] = in_step(caffedb.torch.batches("db", 4))
again.load_state_dict({**scored.state_dict(), "rank": 0, "step": 1, "has_ended": False})
seen["resumed"] = in_step(again)
try:
    len(caffedb.torch.batches("db", 1, rank="auto"))
except caffedb.UsageError as error:
    seen["error"] = str(error)
before, scaling = threading.active_count(), caffedb.Transform(train=False, resize=3)
for _ in caffedb.torch.batches("db", 4, transform=scaling):
    seen["threads"] = threading.active_count() - before
report(seen)
torch.distributed.barrier()
"""


def test_two_real_ranks(db, torch, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    for rank, seen in enumerate(two_ranks(IN_A_GROUP)):
        shares = [[*order(epoch), order(epoch)[0]][rank::2] for epoch in (0, 1)]
        assert seen["shuffled"] == [[own[:4], own[4:]] for own in shares]
        assert seen["after a look"] == seen["shuffled"][0]
        assert seen["scored"] == seen["given"] == [[[0, 2, 4, 6], [8]], [[1, 3], [5, 7]]][rank]
        assert seen["resumed"] == seen["scored"][1:]
        assert seen["whole"] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]
        assert "cannot each get the same number of batches" in seen["error"]
        assert seen["threads"] == 1


DIVIDED_MODEL = """
import lightning
from lightning.pytorch.strategies import ModelParallelStrategy

class Model(lightning.LightningModule):
    def configure_model(self):
        self.weight = torch.nn.Parameter(torch.zeros(1))
    def training_step(self, batch, index):
        self.seen += batch[1].tolist()
        return self.weight.sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def fit(copies, **options):
    model, batches = Model(), caffedb.torch.batches("db", 4, shuffle=True, **options)
    model.seen = []
    strategy = ModelParallelStrategy(data_parallel_size=copies, tensor_parallel_size=2 // copies)
    lightning.Trainer(
        max_epochs=1, accelerator="cpu", devices=2, strategy=strategy, logger=False,
        enable_progress_bar=False, enable_model_summary=False, enable_checkpointing=False,
    ).fit(model, batches)
    return model.seen, batches.state_dict()["world_size"]

join()
report([fit(1, rank="auto"), fit(1), fit(2, rank="auto")])
torch.distributed.barrier()
"""


def test_ranks_that_share_a_model_share_its_batches(db, torch):
    require_module("lightning")
    for rank, (auto, unranked, copied) in enumerate(two_ranks(DIVIDED_MODEL)):
        assert auto == unranked == [order(0), 1]
        assert copied == [[*order(0), order(0)[0]][rank::2], 2]


# Cores.


def threads_of(batches):
    before = threading.active_count()
    return max(threading.active_count() - before for _ in batches)


def test_the_ranks_on_a_host_share_its_cores(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(os.cpu_count()))
    assert threads_of(write("files", FILES).batches(2)) == 1


UNDER_A_QUOTA = """
import os, threading, caffedb
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))
print(max(threading.active_count() - 1 for _ in caffedb.Reader(["files"] * 20).batches(90)))
"""


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_threads_follow_a_containers_quota():
    """The process sees a folder of ours where `docker --cpus 2` would put its quota."""
    write("files", FILES)
    Path("cgroup").mkdir()
    Path("cgroup/cpu.max").write_text("200000 100000\n")
    inside = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    inside += ['mount --bind cgroup /sys/fs/cgroup && exec "$@"', "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    assert subprocess.check_output([*inside, sys.executable, "-c", UNDER_A_QUOTA]) == b"2\n"
