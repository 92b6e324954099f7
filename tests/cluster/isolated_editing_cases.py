"""Views, pairs and appends on Ray. test_ray.py runs this; the import refuses a real network."""

import numpy as np
import pytest
from cluster.isolated_cases import address  # noqa: F401

import caffedb
import caffedb.ray

from annotations import IMAGES, in_pixels, write_photos, write_voc
from support import assert_same, pixels, records, save_image

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def test_a_pair_is_built_appended_to_and_read_through_a_view(cli, address):  # noqa: F811
    images = pixels(9, 5, 6)
    for number, image in enumerate(images):
        lot = "old" if number < 5 else "new"
        save_image(f"{lot}/{number}.png", image)
        save_image(f"masks/{number}.png", image // 32)
    options = ["db", "--masks", "masks", "--labels-out", "labels", "--gray", "--ray", address]
    cli("build", "images", "old", *options, "--shards", 2)
    cli("build", "images", "new", *options, "--append", "--mean-out", "mean.npy")
    pair = caffedb.Reader("db", targets="labels", verify=True)
    assert pair.keys() == [b"%08d_%d.png" % (number, number) for number in range(9)]
    assert_same(pair.read().images[:, 0], images)
    assert_same(pair.read().labels, images // 32)
    assert_same(caffedb.load_mean("mean.npy")[0], images.mean(axis=0).astype("f4"))

    chosen = [7, 0, 7, 3]
    rows = caffedb.ray.read(pair[chosen], override_num_blocks=2).take_all()
    assert_same(np.stack([row["image"][0] for row in rows]), images[chosen])
    assert_same(np.stack([row["label"] for row in rows]), images[chosen] // 32)
    mean = caffedb.compute_mean(pair[chosen], ray=address)
    assert_same(mean[0], images[chosen].mean(axis=0).astype("f4"))
    source = caffedb.sources.database(pair[chosen])
    caffedb.build(source, "some", labels_out="some_labels", shards=2, ray=address)
    assert records("some_labels") == [
        (b"%08d_%d.png" % (row, number), (images[number] // 32).tobytes(), 0)
        for row, number in enumerate(chosen)
    ]


def test_boxes_are_built_and_read(cli, address):  # noqa: F811
    write_photos()
    write_voc(IMAGES | {"000003.png": ((32, 32), [("cat", 1, 1, 1, 1)])})
    options = "--boxes", "voc", "--shards", 2
    assert (
        "000003.png: it has a box of no size"
        in cli("build", "images", "images", "db", *options, "--ray", address).err
    )
    cli("build", "images", "images", "here", *options)
    assert in_pixels("db") == in_pixels("here")
    rows = caffedb.ray.read(caffedb.Reader("db", boxes=True), override_num_blocks=2).take_all()
    assert [row["label"].tolist() for row in rows] == [[2, 2, 1], [3], [1], [1, 3]]
    assert_same(rows[3]["boxes"], caffedb.Reader("db").boxes(3).corners)
