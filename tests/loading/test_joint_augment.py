"""A user's function of an image and its target."""

import threading
import time

import numpy as np
import pytest
from promises.slips import flip

import caffedb
from caffedb import Boxes, Reader, Transform, UsageError
from caffedb._util.threads import usable_cores

from image_files import saved
from support import assert_same, photo, pixels

IMAGES = pixels(24, 3, 12, 12)
TARGETS = {
    "mask": IMAGES[:, 0] // 64,
    "image": IMAGES.repeat(2, 2).repeat(2, 3),
    "depth": IMAGES[:, 0] / np.float32(8),
    "keypoints": np.tile(np.float32([[5, 6], [6, 4], [np.nan, np.nan]]), (24, 1, 1)),
}
GEOMETRY = {"train": True, "crop_size": 8, "mirror": True, "flip_pairs": [(0, 1)]}


def pair(kind, images=IMAGES):
    stated = kind.replace("depth", "image")
    source = caffedb.sources.arrays(images, TARGETS[kind], target_kind=stated)
    caffedb.build(source, "x", labels_out="y", overwrite=True)
    return Reader("x", targets="y")


def epoch(db, workers=0, size=16, **settings):
    batches = db.batches(size, transform=Transform(**settings), workers=workers, seed=0)
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def transposed(image, target, _):
    return image.swapaxes(0, 1), target[:, ::-1] if target.shape == (3, 2) else target.swapaxes(
        0, 1
    )


def turned(image, target, rng):
    times = rng.integers(4)
    return np.rot90(image, times), np.rot90(target, times)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("kind", TARGETS)
def test_it_comes_after_the_geometry_and_before_the_normalising(kind, dtype):
    db = pair(kind, IMAGES / np.float32(3) if dtype == "f4" else IMAGES)
    plain, targets = epoch(db, **GEOMETRY)

    def function(image, target, rng):
        assert (image.shape, image.dtype) == ((8, 8, 3), dtype)
        return transposed(image, target, rng)

    images, changed = epoch(db, **GEOMETRY, joint_augment=function, mean=[1, 2, 3], scale=2)
    assert_same(images, (plain.swapaxes(2, 3) - np.float32([1, 2, 3])[:, None, None]) * 2)
    assert_same(changed, targets[..., ::-1] if kind == "keypoints" else targets.swapaxes(-1, -2))


def test_augment_takes_floats():
    db = pair("mask", IMAGES / np.float32(7))
    images, _ = epoch(db, train=True, augment=lambda image, _: image + np.float32(0.25))
    assert_same(images, IMAGES / np.float32(7) + np.float32(0.25))


def test_augment_comes_after_it_with_other_numbers_and_an_array_of_its_own():
    drawn, kept = [], []

    def joint(image, mask, rng):
        drawn.append(rng.random())
        kept.extend([image, mask])
        return np.broadcast_to(np.uint8(3), image.shape), mask * 0

    def augment(image, rng):
        drawn.append(rng.random())
        image += 1
        return image

    images, masks = epoch(pair("mask"), train=True, joint_augment=joint, augment=augment)
    assert (set(images.ravel()), set(masks.ravel()), len(set(drawn))) == ({4}, {0}, 48)
    assert_same(np.stack(kept[::2]), IMAGES.transpose(0, 2, 3, 1))
    assert_same(np.stack(kept[1::2]), TARGETS["mask"])


def test_a_run_is_the_same_on_any_threads_and_after_a_resume():
    db, threads = pair("mask"), set()

    def function(*arguments):
        threads.add(threading.current_thread())
        return turned(*arguments)

    images, masks = epoch(db, train=True, joint_augment=function)
    assert_same(masks, images[:, 0].astype("u1") // 64)
    assert 5 < (images != IMAGES).any(axis=(1, 2, 3)).sum() < 24
    assert_same(epoch(db, 3, 5, train=True, joint_augment=function)[1], masks)
    assert len(threads) > 1
    threads.clear()
    epoch(db, None, train=True, joint_augment=function)
    assert threading.main_thread() not in threads or usable_cores() == 1

    first, later, other = (
        db.batches(8, transform=Transform(train=True, joint_augment=augment), seed=0)
        for augment in (function, turned, None)
    )
    next(iter(first))
    later.load_state_dict(first.state_dict())
    assert_same(np.concatenate([batch.labels for batch in later]), masks[8:])
    assert not np.array_equal(next(iter(later)).labels, masks[:8])
    with pytest.raises(caffedb.DataError, match="different transform"):
        other.load_state_dict(first.state_dict())


def test_files_of_many_sizes_and_formats():
    for number in range(6):
        rgb = photo(20 + number, 30, number)
        for path, kind in (("x", "JPEG" if number % 3 else "TIFF"), ("y", "PNG")):
            with caffedb.Writer(f"{path}{number}") as out:
                file = (
                    saved(kind, rgb, quality=100, subsampling=0)
                    if kind == "JPEG"
                    else saved(kind, rgb)
                )
                out.write_encoded(file)
    db = Reader([f"x{n}" for n in range(6)], targets=[f"y{n}" for n in range(6)])
    images, targets = epoch(db, train=True, crop_size=16, crop_area=(0.3, 1), joint_augment=turned)
    assert np.abs(images - targets).max() <= 4


def test_a_point_that_leaves_the_image_is_nan():
    def shifted(image, points, _):
        return image, points + np.array([5.5, -6.25])

    _, points = epoch(pair("keypoints"), train=True, joint_augment=shifted)
    assert_same(points[0], np.float32([[10.5, -0.25], [np.nan] * 2, [np.nan] * 2]))


def test_a_point_that_it_leaves_beyond_the_image_stays():
    source = caffedb.sources.arrays(IMAGES[:1], [[[-2, 3]]], target_kind="keypoints")
    caffedb.build(source, "x", labels_out="y")
    _, points = epoch(
        Reader("x", targets="y"), train=True, joint_augment=lambda *arguments: arguments[:2]
    )
    assert points.tolist() == [[[-2, 3]]]


def with_boxes():
    with caffedb.Writer("db") as out:
        out.write(
            IMAGES[0], boxes=Boxes([[0, 0, 0.5, 0.5], [0.75, 0, 1, 1]], [1, 2], [True, False])
        )
    return Reader("db")


def test_boxes_are_moved_first_and_clipped_afterwards():
    def shifted(image, boxes, _):
        assert np.allclose(boxes.corners * 8, [[1, 1, 4, 4], [5.5, 1, 7, 7]])
        corners = boxes.corners + np.array([0.375, 0.625] * 2)
        return image, Boxes(corners, boxes.labels, boxes.difficult)

    transform = Transform(train=True, padding=2, joint_augment=shifted)
    [(_, [boxes])] = with_boxes().batches(1, transform=transform)
    assert np.allclose(boxes.corners * 8, [[4, 6, 7, 8]])
    assert (boxes.labels.tolist(), boxes.difficult.tolist()) == ([1], [True])


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ([[0, 0, 1, 1]], "the type list for boxes"),
        (Boxes([[1, 0, 0, 1]], [1]), "boxes in which .* reversed"),
        (Boxes([[2, 2, 8, 9], [5, 0, 6, 7]], [1, 1]), "boxes in pixels"),
    ],
)
def test_wrong_boxes(result, words):
    transform = Transform(train=True, joint_augment=lambda image, *_: (image, result))
    with pytest.raises(UsageError, match=f"key '00000000': joint_augment returned {words}"):
        list(with_boxes().batches(1, transform=transform))


@pytest.mark.parametrize(
    ("kind", "function", "words"),
    [
        ("mask", lambda image, mask: None, "None; end it with `return image, target`"),
        ("mask", lambda image, mask: image, "the type ndarray; end it"),
        ("mask", lambda image, mask: {"image": image, "mask": mask}, "the type dict; end it"),
        ("mask", lambda image, mask: (mask, image), "12x12 for an image of 12x12x3"),
        ("mask", lambda image, mask: (image / 2, mask), "float64, not uint8, for an image"),
        ("mask", lambda image, mask: (image, mask.astype("i8")), "int64, not uint8, for a target"),
        ("mask", lambda image, mask: (image, mask[1:]), "11x12 for a target of 12x12"),
        ("image", lambda image, _: (image, image), "12x12x3 for a target of 24x24x3"),
        ("depth", lambda image, depth: (image, None), "the type NoneType for a target"),
        ("keypoints", lambda image, points: (image, points[:2]), "2 of the 3 .*remove_invisible"),
        (
            "keypoints",
            lambda image, points: (image, np.nan_to_num(points)),
            "a place for a point that",
        ),
        ("keypoints", lambda image, points: (image, points.ravel()), "6 for a target of 3x2"),
        ("keypoints", lambda image, points: (image, points.tolist()), "the type list"),
    ],
)
def test_a_wrong_result(kind, function, words):
    with pytest.raises(UsageError, match=f"x, key '00000000': joint_augment returned {words}"):
        epoch(
            pair(kind), train=True, joint_augment=lambda image, target, _: function(image, target)
        )


@pytest.mark.parametrize(("kind", "raised"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_its_exception_arrives_in_its_turn_with_the_key(kind, raised):
    def fail(image, mask, _):
        if np.array_equal(mask, TARGETS["mask"][13]):
            raise kind
        return image, mask

    seen, transform = [], Transform(train=True, joint_augment=fail)
    with pytest.raises(raised) as caught:
        seen.extend(pair("mask").batches(4, transform=transform, workers=3, skip_bad=True))
    assert "key '00000013'" in str(caught.value)
    assert len(seen) == 3


@pytest.mark.parametrize("half", ["x", "y"])
def test_a_damaged_record_is_skipped_with_its_other_half(half):
    pair("mask").close()
    flip(half, 5)
    transform = Transform(train=True, joint_augment=transposed)
    with pytest.warns(caffedb.DataWarning, match="00000005"):
        [(_, masks)] = Reader("x", targets="y").batches(24, transform=transform, skip_bad=True)
    assert_same(masks, np.delete(TARGETS["mask"], 5, 0).swapaxes(1, 2))


def test_it_is_not_called_outside_training():
    assert_same(epoch(pair("mask"), train=False, joint_augment=turned)[1], TARGETS["mask"])


def test_what_it_cannot_take_is_refused():
    with pytest.raises(UsageError, match="an image, its target and a generator"):
        Transform(train=True, joint_augment=lambda image, rng: image)
    pair("mask")
    transform = Transform.imagenet(True, joint_augment=turned)
    with pytest.raises(UsageError, match="targets=, or use augment"):
        Reader("x", stored_order="rgb").batches(4, transform=transform)
    with pytest.raises(UsageError, match="images alone"):
        transform(IMAGES)


def test_large_targets_count_towards_how_far_threads_work_ahead():
    source = caffedb.sources.arrays(pixels(1, 16, 16), np.zeros((1, 1024, 1024), "f4"))
    caffedb.build(source, "x", labels_out="y")
    calls = []

    def counted(image, target, _):
        calls.append(None)
        return image, target

    transform = Transform(train=True, joint_augment=counted)
    batches = iter(Reader("x", targets="y")[[0] * 200].batches(16, transform=transform, workers=4))
    next(batches)
    time.sleep(0.5)
    batches.close()
    assert 16 <= len(calls) <= 4 * 16  # A batch has 64 MiB of targets.
