"""An image file's pixels arrive whole and upright, or the file is refused."""

import struct

import cv2
import numpy as np
import pytest
from PIL import Image, features

import caffedb

from image_files import DEEP, RGB, chunk, exif, place, saved, tiff
from support import assert_same, bgr, numbered, write_lmdb

BUILD = ("build", "images", "root", "db", "--overwrite")
STORAGES = [[], ["--encode", "keep"], ["--encode", "png"]]
GRAY = RGB[..., 0]
HAS_AVIF = "avif" in features.modules and features.check("avif")


def stored(path="db"):
    return caffedb.Reader(path)[0].image


def by_opencv(suffix, image, *settings):
    return bytes(cv2.imencode(suffix, image, settings)[1])


def skip_without_avif(kind):
    if "AVIF" in kind and not HAS_AVIF:
        pytest.skip("this Pillow has no AVIF")


def with_palette(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


def deep_tiff(*planes, photometric, extra=2):
    strip = np.dstack(planes).astype("<u2").tobytes()
    return tiff(
        [strip], bits=16, channels=len(planes), photometric=photometric, more={338: [extra]}
    )


def bmp_with_alpha(bgra):
    """Only a mask in the header makes the fourth byte an alpha."""
    masks = 0xFF0000, 0xFF00, 0xFF, 0xFF000000
    header = struct.pack("<3I2H2I16x4I52x", 108, 64, 48, 1, 32, 3, bgra.size, *masks)
    return b"BM" + struct.pack("<I4xI", 122 + bgra.size, 122) + header + bgra[::-1].tobytes()


INK = np.zeros((48, 64), "u1")
INK[8:24, 16:48] = 1
BLACK = 0 * INK
DRAWING = np.dstack([BLACK, BLACK, BLACK, 255 * INK])
INDEXED = with_palette(INK, [[0, 0, 0], [0, 0, 0]])
# A black drawing on a transparent ground, which hides the gray level given here.
DRAWINGS = {
    "RGBA PNG": (lambda: saved("PNG", DRAWING), 0),
    "gray and alpha PNG": (lambda: saved("PNG", DRAWING[..., 2:]), 0),
    "16-bit PNG": (lambda: by_opencv(".png", DRAWING * np.uint16(257)), 0),
    "palette PNG": (lambda: saved("PNG", INDEXED, transparency=0), 0),
    "keyed RGB PNG": (
        lambda: saved("PNG", np.dstack([9 - 9 * INK] * 3), transparency=(9, 9, 9)),
        9,
    ),
    "keyed gray PNG": (lambda: saved("PNG", 9 - 9 * INK, transparency=9), 9),
    "keyed 1-bit PNG": (lambda: with_key(saved("PNG", INK == 0), 1), 255),
    "GIF": (lambda: saved("GIF", with_palette(INK, [[9] * 3, [0] * 3]), transparency=0), 9),
    "WebP": (lambda: saved("WebP", DRAWING, lossless=True), 0),
    "AVIF": (lambda: saved("AVIF", DRAWING, quality=100), 0),
    "JPEG 2000": (lambda: saved("JPEG2000", DRAWING), 0),
    "BMP": (lambda: bmp_with_alpha(DRAWING), 0),
    "RGBA TIFF": (lambda: saved("TIFF", DRAWING), 0),
    "gray and alpha TIFF": (lambda: saved("TIFF", DRAWING[..., 2:]), 0),
    "16-bit TIFF": (
        lambda: deep_tiff(BLACK, BLACK, BLACK, INK * np.uint16(65535), photometric=2),
        0,
    ),
}


def with_key(png, level):
    return png[:33] + chunk(b"tRNS", struct.pack(">H", level)) + png[33:]


@pytest.mark.parametrize("kind", DRAWINGS)
def test_a_drawing_needs_a_background(cli, kind):
    skip_without_avif(kind)
    make, hidden = DRAWINGS[kind]
    place(make(), "x.png")
    for storage in (*STORAGES, ["--gray"]):
        cli.refuses(*BUILD, *storage, saying=["x.png", "transparent", "--alpha white"])
        for alpha, ground in ("white", 255), ("black", 0), ("drop", hidden):
            cli(*BUILD, *storage, "--alpha", alpha)
            assert_same(
                stored(), np.stack([ground * (1 - INK)] * (1 if "--gray" in storage else 3))
            )


HALF = np.dstack([RGB, np.full_like(GRAY, 51)])  # A fifth is opaque.
FIFTHS = {
    "PNG": lambda: saved("PNG", HALF),
    "TIFF": lambda: saved("TIFF", HALF),
    "16-bit TIFF": lambda: deep_tiff(*HALF.transpose(2, 0, 1) * np.uint16(257), photometric=2),
    "premultiplied TIFF": lambda: deep_tiff(
        *np.rint(RGB.transpose(2, 0, 1) * 51.4), HALF[..., 3] * 257.0, photometric=2, extra=1
    ),
}


@pytest.mark.parametrize("kind", FIFTHS)
def test_partial_alpha_is_blended(cli, kind):
    place(FIFTHS[kind](), "x.png")
    cli(*BUILD, "--alpha", "white")
    assert_same(stored(), np.rint(bgr(RGB) / 5 + 204).astype("u1"))
    cli(*BUILD, "--alpha", "white", "--float")
    scale = 1 if kind in ("PNG", "TIFF") else 257
    assert np.abs(stored() / scale - (bgr(RGB) / 5 + 204)).max() < 0.5


OPAQUE = np.dstack([RGB, np.full_like(GRAY, 255)])
WITHOUT_TRANSPARENCY = {
    "PNG": lambda: saved("PNG", OPAQUE),
    "TIFF": lambda: saved("TIFF", OPAQUE),
    "an unused key": lambda: saved("PNG", transparency=(1, 255, 1)),
    "a BMP's padding": lambda: saved("BMP", np.dstack([RGB, BLACK])),
    "a TIFF's other channel": lambda: tiff(
        [HALF.tobytes()], bits=8, channels=4, photometric=2, more={338: [0]}
    ),
}


@pytest.mark.parametrize("kind", WITHOUT_TRANSPARENCY)
def test_an_opaque_alpha_is_dropped(cli, kind):
    place(WITHOUT_TRANSPARENCY[kind](), "x.png")
    assert cli(*BUILD).err == ""
    assert_same(stored(), bgr(RGB))


def test_any_transparency_counts(cli):
    nearly = OPAQUE.copy()
    nearly[0, 0, 3] = 254
    place(saved("PNG", nearly), "x.png")
    cli.refuses(*BUILD, saying=["transparent"])


def test_an_alpha_that_no_library_reads(cli):
    place(deep_tiff(DEEP[..., 0], INK * np.uint16(65535), photometric=1), "x.tif")
    cli.refuses(*BUILD, "--alpha", "white", saying=["cannot be read", "--alpha drop"])
    cli(*BUILD, "--alpha", "drop", "--gray")
    assert_same(stored()[0], GRAY)
    for depth in ["--float"], ["--bits", 12]:
        cli.refuses(*BUILD, "--alpha", "drop", *depth, saying=["only the top 8"])


def test_a_transparent_picture_in_a_dataset():
    with pytest.raises(caffedb.DataError, match=r"item 0: .*transparent"):
        caffedb.sources.dataset([(Image.fromarray(DRAWING), 0)])
    caffedb.build(caffedb.sources.dataset([(Image.fromarray(OPAQUE), 0)]), "db")
    assert_same(stored(), bgr(RGB))


RAMP = np.arange(48 * 64).reshape(48, 64) % 256


def of_bits(bits):
    """Values that use just so many bits, and whose top 8 are the ramp."""
    return ((RAMP + 1 << bits - 8) - 1).astype("u2")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_than_the_file_has(cli, suffix, bits):
    place(by_opencv(suffix, of_bits(bits)), f"x{suffix}")
    for storage in STORAGES:
        saying = [f"{2**bits - 1:,}", f"--bits {bits}", "--float"]
        cli.refuses(*BUILD, "--gray", *storage, saying=saying)
        assert cli(*BUILD, "--gray", *storage, "--bits", bits).err == ""
        assert_same(stored()[0], RAMP.astype("u1"))
    cli(*BUILD, "--gray", "--float")
    assert_same(stored()[0], of_bits(bits).astype("f4"))


@pytest.mark.parametrize(("value", "level"), [(0, 0), (2**14, 64), (2**16 - 1, 255)])
def test_a_file_that_uses_its_range_needs_no_option(cli, value, level):
    place(by_opencv(".png", INK * np.uint16(value)), "x.png")
    cli(*BUILD, "--gray")
    assert_same(stored()[0], INK * np.uint8(level))


def test_a_hot_pixel_does_not_hide_that_few_bits_are_used(cli):
    image = of_bits(12)
    image[0, 0] = 2**16 - 1
    place(by_opencv(".png", image), "x.png")
    cli.refuses(*BUILD, "--gray", saying=["nearly black", "--float", "--bits 16"])
    cli(*BUILD, "--gray", "--float")
    assert_same(stored()[0], image.astype("f4"))


def test_a_dark_frame_among_bright_ones(cli):
    for name, image in ("a", of_bits(16)), ("b", of_bits(12)), ("c", RAMP.astype("u1")):
        place(by_opencv(".png", image), f"{name}.png")
    cli.refuses(*BUILD, saying=["b.png", "--bits 16"])
    cli.refuses(*BUILD, "--bits", 15, saying=["a.png", "65,535", "--bits 16"])
    cli.refuses(*BUILD, "--bits", 16, "--float", saying=["choose one"], status=2)
    cli(*BUILD, "--bits", 16, "--gray")
    levels = {record.key[-5:]: record.image[0] for record in caffedb.Reader("db")}
    for name, expected in (b"a.png", RAMP), (b"b.png", RAMP // 16), (b"c.png", RAMP):
        assert_same(levels[name], expected.astype("u1"))


@pytest.mark.parametrize("kind", ["AVIF", "JPEG 2000"])
def test_a_file_that_states_its_bits_needs_no_option(cli, kind):
    skip_without_avif(kind)
    if kind == "JPEG 2000":
        # The same coded values, about the middle of 12 bits instead of 16.
        content = bytearray(saved("JPEG2000", of_bits(12) + (2**15 - 2**11), no_jp2=True))
        content[42] = 12 - 1
    elif cv2.haveImageWriter(".avif"):
        settings = cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100
        content = by_opencv(".avif", of_bits(10), *settings)
    else:
        pytest.skip("this OpenCV has no AVIF")
    place(content, "x.png")
    for options in [], ["--bits", 16]:
        cli(*BUILD, "--gray", *options)
        assert np.abs(stored()[0] - RAMP).max() <= 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_float_that_is_no_number(cli, value):
    values = GRAY.astype("f4")
    values[0, 0] = value  # A crop would not reach it.
    place(saved("TIFF", values), "x.tif")
    crop = "--height", 8, "--width", 8, "--resize-mode", "crop"
    cli.refuses(*BUILD, "--float", *crop, saying=["x.tif", "NaN"])


def with_pages(kind, *sizes, **options):
    others = [Image.fromarray(255 - RGB).resize(size) for size in sizes]
    return saved(kind, save_all=True, append_images=others, **options)


@pytest.mark.parametrize(
    "sizes", [[(64, 48)] * 12, [(48, 64)], [(63, 47)], [(128, 96)], [(8, 6), (64, 48)]]
)
def test_a_tiff_of_several_pages(cli, sizes):
    place(with_pages("TIFF", *sizes), "x.tif")
    for storage in STORAGES:
        cli.refuses(*BUILD, *storage, saying=["x.tif", "pages", "--first-frame"])
        cli(*BUILD, *storage, "--first-frame")
        assert_same(stored(), bgr(RGB))


def pointing_at(offset):
    """A TIFF whose next page is there, or else is its first again."""
    content = tiff([RGB.tobytes()], bits=8, channels=3, photometric=2)
    return content[:-4] + (struct.pack("<I", offset) if offset else content[4:8])


ONE_PICTURE = {
    "a pyramid": lambda: with_pages("TIFF", (32, 24), (16, 12)),
    "a marked preview": lambda: with_pages("TIFF", (64, 48), tiffinfo={254: 1}),
    "a loop of pages": lambda: pointing_at(None),
    "a page beyond the end": lambda: pointing_at(10**6),
    "a phone's MPO": lambda: with_pages("MPO", (64, 48), quality=100, subsampling=0),
    "an animated GIF": lambda: with_pages("GIF", (64, 48)),
    "an animated WebP": lambda: with_pages("WebP", (64, 48), lossless=True),
}


@pytest.mark.parametrize("kind", ONE_PICTURE)
def test_other_frames_are_no_pages(cli, kind):
    place(ONE_PICTURE[kind](), "x.tif")
    assert cli(*BUILD).err == ""
    assert np.abs(stored() - bgr(RGB).astype(int)).mean() < 8


def in_colours(count):
    return with_palette((RAMP % count).astype("u1"), [[level, 0, 9] for level in range(count)])


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
def test_a_mask_is_not_made_gray(cli, kind):
    place(saved(kind, in_colours(32)), "x.png")
    cli.refuses(*BUILD, "--gray", saying=["x.png", "--masks", "caffedb copy --gray"])
    cli(*BUILD, "--encode", "keep")
    cli("copy", "db", "gray", "--gray")
    assert np.abs(stored("gray")[0] - (0.299 * (RAMP % 32) + 0.114 * 9)).max() <= 1


@pytest.mark.parametrize(
    ("kind", "picture"),
    [
        ("PNG", in_colours(33)),
        ("PNG", with_palette(INK, [[200] * 3, [7] * 3])),
        ("GIF", in_colours(3)),
    ],
)
def test_a_picture_with_a_palette_is_made_gray(cli, kind, picture):
    place(saved(kind, picture), "x.png")
    assert cli(*BUILD, "--gray").err == ""
    assert np.abs(stored()[0] - np.array(picture.convert("L"), int)).max() <= 1


def xmp(orientation):
    return f'<x:xmpmeta><rdf:Description tiff:Orientation="{orientation}"/></x:xmpmeta>'.encode()


def with_xmp(kind, image, orientation):
    if kind == "TIFF":
        return saved(kind, image, tiffinfo={700: xmp(orientation)})
    if kind == "WebP":
        return saved(kind, image, xmp=xmp(orientation))
    png = saved(kind, image, exif=b"Exif\0\0II*\0\x08\0\0\0" + bytes(6))
    text = chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp(orientation))
    return png[:33] + text + png[33:]


# What EXIF's orientations do to the stored pixels.
TURNS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: np.transpose,
    6: lambda image: np.rot90(image, -1),
    7: lambda image: np.rot90(image, 2).T,
    8: np.rot90,
}
OBJECT = np.zeros((48, 64), "u1")
OBJECT[8:16, 16:32] = 255
ROTATED = [
    *(("EXIF", kind, turn) for kind in ("PNG", "WebP", "TIFF", "AVIF") for turn in TURNS),
    *(("XMP", kind, 6) for kind in ("PNG", "WebP", "TIFF")),
]


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize(("place_of_turn", "kind", "turn"), ROTATED)
def test_one_orientation_serves_pixels_and_boxes(cli, place_of_turn, kind, turn, has_alpha):
    skip_without_avif(kind)
    image = np.dstack([OBJECT | 255] * 3 + [OBJECT] if has_alpha else [OBJECT] * 3)
    if place_of_turn == "XMP":
        content, turn = with_xmp(kind, image, turn), 1
    else:
        content = saved(kind, image, exif=exif(turn))
    place(content, "x.png")
    box = "<xmin>16</xmin><ymin>8</ymin><xmax>32</xmax><ymax>16</ymax>"
    place(
        f"<annotation><object><name>a</name><bndbox>{box}</bndbox></object></annotation>".encode(),
        "x.xml",
    )
    options = "--boxes", "root/c", "--alpha", "black", "--drawn-on", "stored"
    cli("build", "images", "root/c", "db", *options)
    record, expected = caffedb.Reader("db")[0], TURNS[turn](OBJECT) > 0
    assert_same(record.image[0] > 128, expected)
    rows, columns = np.nonzero(expected)
    corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert np.allclose(record.label.corners[0] * (expected.shape[::-1] * 2), corners)


def test_xmp_does_not_turn_a_mask(cli):
    place(saved("PNG"), "x.png")
    png = saved("PNG", with_palette(INK, [[0, 0, 0], [128, 0, 0]]))
    text = chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp(3))
    place(png[:-12] + text + png[-12:], "x_mask.png")
    cli("build", "images", "root/c", "db", "--mask-suffix", "_mask", "--labels-out", "masks")
    assert_same(stored("masks")[0], INK)


def test_caffes_tools_refuse_none_of_these(cli):
    files = {
        "drawing.png": (saved("PNG", DRAWING), BLACK),
        "dim.png": (saved("PNG", of_bits(12)), RAMP // 16),
        "pages.tif": (
            saved("TIFF", GRAY, save_all=True, append_images=[Image.fromarray(INK)]),
            GRAY,
        ),
        "mask.png": (saved("PNG", with_palette(INK, [[0, 0, 0], [255, 0, 0]])), 76 * INK),
    }
    for name, (content, _) in files.items():
        place(content, name)
    place("".join(f"{name} 0\n" for name in files).encode(), "list.txt")
    for tool in "convert_imageset", "convert_annoset":
        cli("caffe", tool, "--gray", "root/c/", "root/c/list.txt", tool)
        for record, (_, expected) in zip(caffedb.Reader(tool), files.values(), strict=True):
            assert_same(record.image[0], expected.astype("u1"))


@pytest.mark.parametrize(("image", "words"), [(RGB, "HWC"), (np.full((1, 2, 2), np.nan), "NaN")])
def test_only_pycaffes_conversion_takes_any_array(image, words):
    with pytest.raises(caffedb.DataError, match=words):
        caffedb.array_to_datum(image)
    with pytest.warns(caffedb.DataWarning, match=words):
        datum = caffedb.io.array_to_datum(image)
    assert np.array_equal(caffedb.io.datum_to_array(datum), image, equal_nan=True)


MSGPACK = {
    "a map": b"\x82\xa5image\xc4\x03abc\xa5label\x01",
    "a list of bytes and a label": b"\x92\xc5\x01\0" + bytes(256) + b"\x01",
    "a list of NumPy's arrays": b"\x92\x85\xc4\x02nd\xc3" + bytes(99),
}


@pytest.mark.parametrize("kind", MSGPACK)
def test_msgpack_values_are_not_called_damaged(cli, kind):
    write_lmdb("db", numbered([MSGPACK[kind]] * 3))
    for command in "info", "verify":
        outcome = cli.run(command, "db")
        assert outcome.status == 1
        assert "msgpack" in outcome.err
        assert "damaged" not in outcome.out + outcome.err
