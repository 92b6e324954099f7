"""`copy` with another size, other channels or another storage."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum

from annotations import write_photos, write_voc
from image_files import exif, saved
from support import (
    assert_same,
    datum_bytes,
    lmdb_items,
    numbered,
    photo,
    pixels,
    save_image,
    write_images,
    write_lmdb,
)

SIZE = ["--height", 20, "--width", 16]
GEOMETRIES = [
    SIZE,
    [*SIZE, "--resize-mode", "crop"],
    [*SIZE, "--resize-mode", "pad"],
    ["--short-side", 7],
]
CHANGES = [
    *GEOMETRIES,
    ["--gray"],
    ["--gray", *SIZE],
    ["--channel-order", "rgb", *SIZE],
    ["--encode", "png"],
    ["--encode", "jpg", "--quality", 60, *SIZE],
]


def write_pets(suffix="png"):
    for number, size in enumerate([(24, 32), (45, 31), (20, 16), (64, 90)]):
        save_image(f"pets/{'cat' if number % 2 else 'dog'}/{number}.{suffix}", photo(*size, number))
    save_image(f"pets/cat/0gray.{suffix}", photo()[..., 0])
    return "build", "images", "--no-shuffle", "pets"


def encoded(files):
    values = [Datum(data=file, label=n, encoded=True) for n, file in enumerate(files)]
    return write_lmdb("db", numbered(value.SerializeToString() for value in values))


def formats(path):
    datums = [Datum.FromString(value) for _, value in lmdb_items(path)]
    return [
        Image.open(io.BytesIO(datum.data)).format if datum.encoded else "raw" for datum in datums
    ]


@pytest.mark.parametrize("options", CHANGES, ids=str)
@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_raw_records_become_those_of_a_build(cli, options, order):
    build = write_pets()
    cli(*build, "db", "--channel-order", order)
    cli("copy", "db", "copied", *options)
    keeps_order = not {"--channel-order", "--encode"} & {*options}
    cli(*build, "built", *options, *["--channel-order", order] * keeps_order)
    copied, built = caffedb.Reader("copied", verify=True), caffedb.Reader("built")
    assert (copied.class_names, copied.channel_order) == (["cat", "dog"], built.channel_order)
    assert formats("copied") == formats("built")
    for record, other in zip(copied, built, strict=True):
        assert (record.key, record.label) == (other.key, other.label)
        assert_same(record.image, other.image)


@pytest.mark.parametrize("options", [[], *CHANGES[:7]], ids=str)
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_files_as_caffe_keeps_them_decode_to_the_records_of_a_build(cli, options, suffix):
    build = write_pets(suffix)
    save_image(f"pets/dog/turned.{suffix}", photo(30, 50), exif=exif(6))
    encoded(path.read_bytes() for path in sorted(Path("pets").glob("*/*")))
    cli("copy", "db", "copied", "--encode", "raw", *options)
    cli(*build, "built", *options)
    for record, other in zip(caffedb.Reader("copied"), caffedb.Reader("built"), strict=True):
        assert_same(record.image, other.image)
    assert set(formats("copied")) == {"raw"}


def test_the_storage_stays_and_a_record_that_fits_is_not_decoded(cli):
    fitting = saved("JPEG", photo(20, 16))[:-40]  # No decoder would take it.
    files = [saved("JPEG", photo()), saved("PNG", photo()), fitting]
    values = [Datum(data=file, encoded=True).SerializeToString() for file in files]
    write_lmdb(
        "db", numbered([*values, datum_bytes(pixels(3, 9, 9)), datum_bytes(pixels(3, 20, 16))])
    )
    cli("copy", "db", "copied", *SIZE)
    assert formats("copied") == ["JPEG", "PNG", "JPEG", "raw", "raw"]
    pairs = zip(lmdb_items("db"), lmdb_items("copied"), strict=True)
    assert [old == new for old, new in pairs] == [False, False, True, False, True]


@pytest.mark.parametrize("is_encoded", [False, True])
def test_gray_stays_gray(cli, is_encoded):
    gray = [photo(seed=seed)[..., 0] for seed in range(2)]
    if is_encoded:
        encoded(saved("PNG", image) for image in gray)
    else:
        write_images("db", [image[None] for image in gray], [0, 1])
    assert not cli("copy", "db", "copied", *SIZE).err
    db = caffedb.Reader("copied")
    assert (db.read().images.shape, db.channel_order) == ((2, 1, 20, 16), None)


def test_a_quality_encodes_each_jpeg_again(cli):
    encoded([saved("JPEG", photo(), quality=98), saved("PNG", photo())])
    cli("copy", "db", "same", "--encode", "jpg")
    cli("copy", "db", "worse", "--quality", 20)
    old, same, worse = (
        [value for _, value in lmdb_items(path)] for path in ("db", "same", "worse")
    )
    assert same[0] == old[0]
    assert len(worse[0]) < len(old[0])
    assert worse[1] == old[1]


def test_cifar_as_caffe_converts_it_stays_rgb(cli):
    write_lmdb("db", numbered([datum_bytes(image := pixels(3, 32, 32), 1)], digits=5))
    cli("copy", "db", "larger", "--height", 64, "--width", 64)
    cli("copy", "db", "files", "--encode", "png")
    assert caffedb.Reader("larger").channel_order == "rgb"
    assert_same(caffedb.Reader("files")[0].image, image[::-1])


@pytest.mark.parametrize("channels", [1, 3, 6, 600])
def test_floats_are_resized_as_floats(cli, channels):
    image = (pixels(channels, 4, 6) / 1024 - 300).astype("f4")
    write_images("db", [image], [7])
    cli("copy", "db", "half", "--height", 2, "--width", 3)
    _, half, label = caffedb.Reader("half")[0]
    assert (half.dtype, label) == (np.float32, 7)
    np.testing.assert_allclose(half, image.reshape(-1, 2, 2, 3, 2).mean(axis=(2, 4)), atol=1e-4)


def test_floats_become_gray_without_rounding(cli):
    write_images("db", [np.float32([1, 0.5, 0.25]).reshape(3, 1, 1)], [1])
    cli("copy", "db", "gray", "--gray", "--stored-order", "bgr")
    assert caffedb.Reader("gray")[0].image.item() == pytest.approx(
        0.114 + 0.587 / 2 + 0.299 / 4, 1e-3
    )


def test_deep_files_keep_their_values_unless_an_encoding_is_named(cli):
    deep = np.full((8, 8), 40_000, "u2")
    encoded([saved("PNG", deep)] * 2)
    cli("copy", "db", "small", "--height", 4, "--width", 4)
    cli("copy", "db", "raw", "--encode", "raw")
    assert "reduced to its top 8 bits" in cli("copy", "db", "bytes", "--encode", "png").err
    found = {
        path: np.unique(caffedb.Reader(path)[0].image).tolist()
        for path in ("small", "raw", "bytes")
    }
    assert found == {"small": [40_000], "raw": [40_000], "bytes": [40_000 >> 8]}


@pytest.mark.parametrize(
    ("image", "options", "words", "status"),
    [
        (pixels(3, 4, 4) / 2, ["--encode", "png"], "floats, which --encode", 1),
        (pixels(3, 4, 4) / 2, ["--encode", "jpg", "--skip-bad"], "floats, which --encode", 1),
        (pixels(4, 4, 4), ["--encode", "png"], "4 channels, but", 1),
        (pixels(2, 4, 4), ["--gray"], "2 channels, but --gray", 1),
        (pixels(6, 4, 4), ["--channel-order", "rgb"], "6 channels, but --gray, --channel-order", 1),
        (pixels(3, 4, 4), ["--quality", 50], "needs --encode jpg", 2),
        (pixels(3, 4, 4), ["--height", 50], "both --height and --width", 2),
        (pixels(3, 4, 4), ["--encode", "jpg", "--channel-order", "rgb"], "decode to BGR", 2),
        (None, ["--channel-order", "rgb"], "needs --encode raw", 1),
    ],
)
def test_an_option_that_cannot_apply_is_refused_by_name(cli, image, options, words, status):
    encoded([saved("PNG")]) if image is None else write_images("db", [image], [1])
    order = ["--stored-order", "bgr"] * (image is not None and len(image) == 3)
    cli.refuses("copy", "db", "out", *order, *options, saying=[words], status=status)


@pytest.mark.parametrize("storage", [[], ["--encode", "png"]], ids=str)
@pytest.mark.parametrize("options", GEOMETRIES, ids=str)
def test_boxes_move_as_in_a_build(cli, options, storage):
    write_photos()
    build = "build", "images", "images", *write_voc(), *storage
    cli(*build, "db")
    cli(*build, "built", *options)
    cli("copy", "db", "copied", *options)
    copied, built = (caffedb.Reader(path, boxes=True) for path in ("copied", "built"))
    assert (copied.target_kind, copied.target_names) == ("boxes", built.target_names)
    for record, other in zip(copied, built, strict=True):
        assert_same(record.image, other.image)
        assert_same(record.label.labels, other.label.labels)
        np.testing.assert_allclose(record.label.corners, other.label.corners, atol=1e-6)
    datum = AnnotatedDatum.FromString(lmdb_items("copied")[0][1]).datum
    assert (datum.channels, datum.height, datum.width) == copied[0].image.shape


@pytest.mark.parametrize(
    "options",
    [[], SIZE, ["--shuffle"], ["--classes", "names"], ["--label", 1], ["--relabel", "fixes"]],
    ids=str,
)
def test_skip_bad_names_each_record_that_it_leaves_out(cli, options):
    files = [saved("JPEG", photo())[:-99], saved("JPEG", photo()), saved("PNG", photo())]
    values = [Datum(data=file, label=1, encoded=True).SerializeToString() for file in files]
    write_lmdb("db", numbered([b"junk", *values, datum_bytes(pixels(3, 4, 4))[:-9]]))
    Path("names").write_text("cat\ndog\n")
    Path("fixes").write_text("00000003 7\n")
    outcome = cli("copy", "db", "good", "--skip-bad", *options)
    assert outcome.out == "Wrote 2 records to good; skipped 3 records\n"
    assert [f"skipped db, key '0000000{n}'" in outcome.err for n in range(5)] == [1, 1, 0, 0, 1]
    assert caffedb.verify("good").ok
    if "--shuffle" not in options:
        assert caffedb.Reader("good").keys() == [b"00000002", b"00000003"]
    if "fixes" in options:
        assert caffedb.Reader("good").labels.tolist() == [1, 7]
    if options == SIZE:
        cli.refuses("duplicates", "db", saying=["key '00000000'", "--skip-bad"])
        cli.refuses("copy", "db", "out", *SIZE, saying=["key '00000000'", "--skip-bad"])


def test_a_resume_knows_the_options(cli):
    cli(*write_pets(), "db")
    cli("copy", "db", "out", *SIZE)
    assert "Nothing was left" in cli("copy", "db", "out", *SIZE, "--resume").out
    for other in (["--gray"], ["--encode", "png"], ["--rename", "cat=pet"]):
        cli.refuses("copy", "db", "out", *SIZE, *other, "--resume", saying=["out"])


def test_resized_records_can_be_appended_and_have_a_mean(cli):
    cli(*write_pets(), "db")
    cli(*write_pets(), "small", *SIZE, "--channel-order", "rgb")
    cli.refuses("copy", "db", "small", "--append", *SIZE, saying=["--channel-order rgb"])
    cli("copy", "db", "small", "--append", *SIZE, "--channel-order", "rgb", "--mean-out", "mean")
    images = caffedb.Reader("small").read().images
    assert_same(images[:5], images[5:])
    np.testing.assert_allclose(caffedb.load_mean("mean"), images.mean(axis=0), atol=1e-4)


def test_a_short_side_needs_no_warning_of_mixed_sizes(cli):
    cli(*write_pets(), "db")
    assert not cli("copy", "db", "small", "--short-side", 8).err


def test_files_that_were_encoded_from_rgb_get_their_true_colours(cli):
    encoded([saved("PNG", photo()[..., ::-1])])
    cli("copy", "db", "rgb")
    sidecar = Path("rgb/caffedb.json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"channel_order": "rgb"}))
    save_image("in/a/0.png", photo())
    for number, options in enumerate([["--gray"], ["--encode", "png"]]):
        cli("copy", "rgb", f"copied{number}", *options)
        cli("build", "images", "in", f"built{number}", *options)
        assert_same(*(caffedb.Reader(f"{path}{number}")[0].image for path in ("copied", "built")))


def test_skip_bad_leaves_out_damaged_annotations(cli):
    good = AnnotatedDatum(datum=Datum.FromString(datum_bytes(pixels(3, 4, 4), -1)), type=0)
    write_lmdb("db", numbered([good.SerializeToString() + end for end in (b"", b"\x1a\x01\xff")]))
    assert "skipped 1 record" in cli("copy", "db", "out", "--skip-bad").out
