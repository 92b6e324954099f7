import numpy as np
import pytest

import caffedb

from support import assert_same, pixels, write_images

MEANS = {
    "": None,
    'mean_file: "mean"': "mean",
    "mean_value: 104.1 mean_value: 117 mean_value: 123.7": [104.1, 117, 123.7],
    "mean_value: 33.3": 33.3,
}


@pytest.fixture
def db(caffe):
    write_images("db", pixels(7, 3, 6, 7), range(7))
    caffe("compute_image_mean", "db", "mean")
    return caffedb.Reader("db")


@pytest.mark.parametrize("crop", [0, 3])
@pytest.mark.parametrize("mean", MEANS)
def test_test_phase_is_bit_for_bit_caffes(caffe, db, mean, crop):
    theirs, _ = caffe.data_layer("db", 7, transform=f"{mean} scale: 0.017 crop_size: {crop}")
    transform = caffedb.Transform(train=False, mean=MEANS[mean], scale=0.017, crop_size=crop)
    [(ours, _)] = db.batches(7, transform=transform)
    assert_same(ours, theirs)


@pytest.mark.parametrize("mean", list(MEANS)[1:3])
def test_training_gives_just_the_outputs_that_caffe_can(caffe, db, mean):
    settings = f"{mean} scale: 0.017 crop_size: 5 mirror: true"
    theirs, _ = caffe.data_layer("db", 700, transform=settings, phase="TRAIN", steps=5)
    transform = caffedb.Transform(
        train=True, mean=MEANS[mean], scale=0.017, crop_size=5, mirror=True
    )
    ours = np.concatenate(
        [x for e in range(200) for x, _ in db.batches(7, epoch=e, transform=transform)]
    )
    assert {image.tobytes() for image in ours} == {image.tobytes() for image in theirs}
