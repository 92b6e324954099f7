"""Writing boxes, and training on them."""

import io
import json
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb import Boxes, Transform
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from annotations import FORMATS, bright_part, write_photos
from photos import encoded
from support import assert_same, lmdb_items, numbered, require_module, write_lmdb

IMAGE = np.zeros((3, 60, 100), "u1")
IMAGE[:, 14:34, 30:56] = 255
BOX = Boxes([[0.3, 14 / 60, 0.56, 34 / 60]], [2])
ODD = Boxes(
    [[-0.5, 0.25, 0.5, 1.25], [0.5, 0.5, 0.5, 0.75], [0, 0, 0.25, 0.5]], [1, 1, 2], [1, 0, 0]
)


def write(records, path="db", **options):
    with caffedb.Writer(path, channel_order="bgr", **options) as out:
        for image, boxes in records:
            (out.write_encoded if isinstance(image, bytes) else out.write)(image, boxes=boxes)
    return caffedb.Reader(path, boxes=True)


def fields(boxes):
    return boxes.corners.tolist(), boxes.labels.tolist(), boxes.difficult.tolist()


@pytest.mark.parametrize("options", [[], ["--encode", "keep"]])
def test_a_writer_gives_a_builds_records(cli, options):
    write_photos()
    cli("build", "images", "images", "built", *FORMATS["voc"](), *options)
    built = caffedb.Reader("built", boxes=True)
    images = [built.datum(i).data if options else built[i].image for i in range(4)]
    db = write(
        zip(images, (record.label for record in built), strict=True), class_names=built.class_names
    )
    assert [value for _, value in lmdb_items("db")] == [value for _, value in lmdb_items("built")]
    assert (db.target_kind, db.target_names) == ("boxes", built.class_names)


def test_what_a_writer_refuses():
    with caffedb.Writer("db", class_names=["background", "cat", "dog"]) as out:
        out.write(IMAGE, boxes=Boxes([], []))
        for boxes, words in (
            (Boxes([[30, 14, 56, 34]], [1]), "must be fractions"),
            (Boxes([[0.5, 0, 0.4, 1]], [1]), "box 0 are reversed"),
            (Boxes([[0, 0, np.nan, 1]], [1]), "not all numbers"),
            (Boxes([[0, 0, 1, 1]], [0]), "class 0.*background"),
            (Boxes([[0, 0, 1, 1]], [3]), "class 3"),
        ):
            with pytest.raises(caffedb.DataError, match=f"record 1: .*{words}"):
                out.write(IMAGE, boxes=boxes)
        for call in (lambda: out.write(IMAGE, 1), lambda: out.write_batch(IMAGE[None])):
            with pytest.raises(caffedb.UsageError, match="for all records or for none"):
                call()
        with pytest.raises(caffedb.UsageError, match="no label of its own"):
            out.write(IMAGE, 2, boxes=BOX)
    assert len(caffedb.Reader("db")) == 1
    for arguments in (([0, 0, 1, 1], [1]), ([[0, 0, 1, 1]], [1, 2]), ([[0, 0, 1, 1]], [1.5])):
        with pytest.raises(caffedb.DataError):
            Boxes(*arguments)


def test_a_writer_refuses_a_class_in_the_backgrounds_place():
    with pytest.raises(caffedb.UsageError, match="'cat' names label 0"):
        write([(IMAGE, BOX)], class_names=["cat", "dog", "bird"])


def test_boxes_are_the_label_everywhere():
    stored = [ODD, Boxes([], []), BOX] * 10
    db, expected = write((IMAGE, boxes) for boxes in stored), list(map(fields, stored))
    assert fields(db[2].label) == fields(db.get("00000002").label) == expected[2]
    assert [fields(record.label) for record in db] == expected
    assert list(map(fields, pickle.loads(pickle.dumps(db[::-1])).read().labels)) == expected[::-1]
    assert db.read([]).labels == []
    for images, labels, positions in db.batches(8, shuffle=True, positions=True, workers=3):
        assert list(map(fields, labels)) == [expected[position] for position in positions]
        assert len(images) == len(labels)
    assert db.labels.tolist() == [-1] * 30
    [(_, [clipped])] = db[:1].batches(1, transform=Transform(train=False))
    assert fields(clipped) == ([[0, 0.25, 0.5, 1], [0, 0, 0.25, 0.5]], [1, 2], [True, False])


def test_a_reader_of_something_else_is_refused():
    write([(IMAGE, BOX)])
    with caffedb.Writer("plain") as out:
        out.write(IMAGE)
    with pytest.raises(caffedb.DataError, match="plain has no boxes"):
        caffedb.Reader("plain", boxes=True)
    with pytest.raises(caffedb.UsageError, match="give one"):
        caffedb.Reader("db", boxes=True, targets="plain")


@pytest.mark.parametrize("storage", ["raw", "JPEG", "BMP"])
@pytest.mark.parametrize(
    "settings",
    [
        {"mirror": True},
        {"crop_size": (20, 30), "mirror": True},
        {"crop_size": 50, "padding": 30, "mirror": True},
        {"resize": (90, 45), "mirror": True},
        {"resize": 8, "padding": 2},
        {"resize": 90, "crop_size": 40, "padding": 9, "mirror": True},
        {"crop_area": (0.05, 1), "crop_size": (48, 64), "mirror": True},
        {"crop_area": (0.05, 1), "crop_size": 48, "padding": 20, "mirror": True},
    ],
    ids=str,
)
def test_a_bright_rectangle_stays_in_its_box(storage, settings):
    image = IMAGE if storage == "raw" else encoded(IMAGE.transpose(1, 2, 0).copy(), storage)
    db, transform = write([(image, BOX)] * 60), Transform(train=True, **settings)
    [(images, labels)] = db.batches(60, seed=0, transform=transform, workers=3)
    for result, boxes in zip(images, labels, strict=True):
        pixels, bright = boxes.corners * (result.shape[:0:-1] * 2), bright_part(result)
        if bright is None:
            assert not len(boxes) or (pixels[0, 2:] - pixels[0, :2]).min() < 1
        else:
            np.testing.assert_allclose(pixels[0], bright, atol=1)
    alone = [boxes for _, [boxes] in db.batches(1, seed=0, transform=transform, workers=0)]
    assert list(map(fields, alone)) == list(map(fields, labels))


@pytest.mark.parametrize("decode", ["native", "color"])
def test_boxes_turn_where_decoding_turns_their_image(decode):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(IMAGE[0]).save(file, "JPEG", exif=exif)
    write([(file.getvalue(), BOX)])
    db = caffedb.Reader("db", boxes=True, decode=decode)
    for image, boxes in (db[0][1:], next(zip(*db.read(), strict=True))):
        np.testing.assert_allclose(
            boxes.corners[0] * (image.shape[:0:-1] * 2), bright_part(image), atol=0.01
        )


def test_wrong_boxes_are_damage():
    write([(IMAGE, BOX)])
    [(_, good)] = lmdb_items("db")
    record = AnnotatedDatum.FromString(good)
    record.annotation_group[0].annotation[0].bbox.xmax = 0
    values = [good, record.SerializeToString(), record.datum.SerializeToString(), good]
    db = caffedb.Reader(write_lmdb("wrong", numbered(values)), boxes=True)
    with pytest.raises(caffedb.DataError, match=r"00000001.*reversed"):
        db.read()
    with pytest.warns(caffedb.DataWarning, match="reversed|class label") as caught:
        [(images, labels, positions)] = db.batches(4, skip_bad=True, positions=True)
    assert (len(caught), len(images), len(labels), positions.tolist()) == (2, 2, 2, [0, 3])


def test_both_routes_of_pytorch_give_what_detectors_take():
    torch = require_module("torch")
    db = write([(IMAGE, ODD), (IMAGE, Boxes([], []))])
    for transform, scale in ((None, 1), (Transform(train=False, resize=30), 0.5)):
        [(_, batched)] = caffedb.torch.batches(db, 2, transform=transform)
        items = caffedb.torch.Dataset(db, transform).__getitems__([0, 1])
        for first, second in (batched, [target for _, target in items]):
            assert_same(
                first["boxes"].numpy(), scale * np.float32([[0, 15, 50, 60], [0, 0, 25, 30]])
            )
            assert_same(first["labels"].numpy(), np.int64([1, 2]))
            assert_same(first["difficult"].numpy(), np.array([True, False]))
            assert (second["boxes"].shape, second["labels"].dtype) == ((0, 4), torch.int64)


class SanitizeBoundingBoxes:
    """As torchvision's, it drops small boxes and their labels."""

    def __call__(self, image, target):
        kept = target["boxes"][:, 2] > 30
        return image, target | {name: target[name][kept] for name in ("boxes", "labels")}


def test_other_transforms_get_the_image_and_real_bounding_boxes(monkeypatch):
    require_module("torch")
    wrapped = []
    wrappers = SimpleNamespace(BoundingBoxes=lambda boxes, **how: wrapped.append(how) or boxes)
    wrappers.Image = lambda image: image
    monkeypatch.setitem(sys.modules, "torchvision.tv_tensors", wrappers)
    write([(IMAGE, Boxes(ODD.corners[::-1], [5, 6, 7], [False, False, True]))])
    db = caffedb.Reader("db", boxes=True, channel_order="rgb")
    _, target = caffedb.torch.Dataset(db, SanitizeBoundingBoxes())[0]
    assert wrapped == [{"format": "XYXY", "canvas_size": (60, 100)}]
    assert [target[name].tolist() for name in ("labels", "difficult")] == [[7], [True]]
    with pytest.raises(caffedb.UsageError, match="difficult"):
        caffedb.torch.Dataset(db, lambda *item: SanitizeBoundingBoxes()(*item))[0]


def test_no_box_reaches_into_the_padding():
    db = write([(IMAGE, Boxes([[-0.5, -0.5, 1.5, 1.5]], [1]))])
    [(_, [boxes])] = db.batches(1, transform=Transform(train=False, padding=20))
    np.testing.assert_allclose(boxes.corners[0] * [140, 100, 140, 100], [20, 20, 120, 80], 1e-6)


@pytest.mark.parametrize("decode", ["native", "color"])
def test_an_export_has_the_boxes_of_the_pixels_that_it_writes(decode):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(IMAGE.transpose(1, 2, 0)).save(file, "JPEG", exif=exif)
    write([(file.getvalue(), BOX)])
    caffedb.export(caffedb.Reader("db", decode=decode), "out")
    content = json.loads(Path("out/annotations.json").read_text())
    x, y, width, height = content["annotations"][0]["bbox"]
    with Image.open(Path("out", content["images"][0]["file_name"])) as image:
        bright = bright_part(np.array(image).transpose(2, 0, 1))
    np.testing.assert_allclose([x, y, x + width, y + height], bright, atol=0.01)
