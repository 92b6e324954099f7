"""A user's function between the geometry and the normalising."""

import threading

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb import Transform

from photos import encoded, epoch, textured, write
from support import assert_same, bgr, pixels

PHOTOS = [textured(20, 24, seed) for seed in range(30)]


@pytest.fixture(params=["JPEG", "raw"])
def db(request):
    return write(
        "db", map(encoded if request.param == "JPEG" else bgr, PHOTOS), channel_order="bgr"
    )


def noise(image, rng):
    return rng.integers(0, 256, image.shape, np.uint8)


@pytest.mark.parametrize("scaling", [{}, {"crop_area": (0.2, 1)}])
def test_it_gets_the_cropped_pixels_and_its_result_is_normalised(db, scaling):
    settings = {
        "train": True,
        "crop_size": (8, 6),
        "mirror": True,
        "channel_order": "rgb",
        **scaling,
    }
    seen, plain = [], epoch(db, Transform(**settings, dtype="uint8"))

    def halve_red(image, rng):
        assert (image.flags.c_contiguous, type(rng)) == (True, np.random.Generator)
        seen.append(image)
        return image // np.uint8([2, 1, 1])

    actual = epoch(db, Transform(**settings, mean=10, augment=halve_red), 7, workers=0)
    assert_same(np.array(seen), plain.transpose(0, 2, 3, 1))
    assert_same(actual, plain // np.uint8([2, 1, 1])[:, None, None] - np.float32(10))


def test_it_may_work_in_place_and_gets_gray_with_one_channel():
    def invert(image, _):
        assert image.shape == (4, 5, 1)
        return np.invert(image, out=image)

    images, transform = pixels(20, 1, 4, 5), Transform(train=True, augment=invert, dtype="uint8")
    assert_same(epoch(write("db", images), transform), ~images)
    assert_same(transform(images), ~pixels(20, 1, 4, 5))
    assert_same(images, pixels(20, 1, 4, 5))


def test_its_generator_depends_on_seed_epoch_and_position_alone(db):
    transform = Transform(train=True, augment=noise)
    usual = epoch(db, transform, workers=0)
    assert len({image.tobytes() for image in usual}) == 30
    assert_same(epoch(db, transform, 7, workers=5), usual)
    assert_same(epoch(db, transform, rank=1, world_size=2), usual[1::2])
    for other in (epoch(db, transform, epoch=1), epoch(db, transform, seed=1)):
        assert (other != usual).any(axis=(1, 2, 3)).all()
    images = pixels(2, 3, 4, 4)
    assert_same(transform(images, 1), transform(images, 1))
    assert (transform(images) != transform(images)).any()


def test_it_runs_on_the_workers_and_only_in_training(db):
    threads = set()

    def note(image, _):
        threads.add(threading.current_thread())
        return image

    epoch(db, Transform.imagenet(False, 8, augment=note))
    assert not threads
    epoch(db, Transform(train=True, augment=note))
    assert threads
    assert threading.current_thread() not in threads


def test_masks_do_not_go_through_it(db):
    write("masks", [rgb[..., 0] for rgb in PHOTOS])
    pair = caffedb.Reader("db", targets="masks")
    [(_, plain)], [(_, masks)] = (
        pair.batches(30, seed=0, transform=Transform.imagenet(True, 8, augment=function))
        for function in (None, noise)
    )
    assert_same(masks, plain)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image, _: None, "None; end it with `return image`"),
        (lambda image, _: Image.fromarray(image), "the type Image, not .*np.asarray"),
        (lambda image, _: image.transpose(2, 0, 1), r"3x20x24 .*transpose\(1, 2, 0\)"),
        (lambda image, _: image / 255, "float64, not uint8"),
        (lambda image, _: image[1:], "19x24x3 for an image of 20x24x3"),
        (lambda image, _: image[..., :1], "20x24x1 for an image of 20x24x3"),
    ],
)
def test_a_wrong_result(db, function, words):
    with pytest.raises(caffedb.UsageError, match=f"key '00000000': augment returned {words}"):
        epoch(db, Transform(train=True, augment=function))


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    ("kind", "arguments", "raised"),
    [
        (ZeroDivisionError, ["by zero"], ZeroDivisionError),
        (AssertionError, [], AssertionError),
        (KeyError, ["hue"], KeyError),
        (FileNotFoundError, [2, "no such file"], FileNotFoundError),
        (caffedb.DataError, ["its own"], caffedb.DataError),
        (StopIteration, [], RuntimeError),
    ],
)
def test_its_exception_arrives_in_its_turn_with_the_key(workers, kind, arguments, raised):
    def fail(image, _):
        if image.item() == 13:
            raise kind(*arguments)
        return image

    db, seen = write("db", np.arange(30, dtype="u1").reshape(30, 1, 1, 1)), []
    transform = Transform(train=True, augment=fail)
    with pytest.raises(raised, match="db, key '00000013'") as caught:
        seen.extend(db.batches(4, transform=transform, workers=workers, skip_bad=True))
    assert len(seen) == 3
    assert all(str(argument) in str(caught.value) for argument in arguments)


def test_what_it_cannot_take_is_refused(db):
    for wrong in ("rand-m9", lambda image: image):
        with pytest.raises(caffedb.UsageError, match=r"augment must be a function.*image, rng"):
            Transform(train=True, augment=wrong)
    with pytest.raises(caffedb.UsageError, match="00000000': augment returned uint8, not float32"):
        epoch(write("floats", np.ones((2, 1, 2, 2), "f4")), Transform(train=True, augment=noise))
    with pytest.raises(TypeError, match="augment="):
        db.batches(4, transform=lambda image: image)
