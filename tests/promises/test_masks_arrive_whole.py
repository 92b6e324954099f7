"""A mask is its own image's, lies over it and holds the classes that were drawn, or is refused."""

import io
import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from archive_files import write_files
from PIL import Image, ImageFilter

import caffedb

from image_files import chunk, exif, saved
from support import assert_same, needs, photo, require_module, words_of

BUILD = "build", "images", "root", "db", "--labels-out", "db_y"
PAIR = *BUILD, "--masks", "masks"
BINARY, NUMBERS = "--binary-masks", "--no-binary-masks"
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (128, 0, 0), (0, 128, 0)

SHAPE = np.zeros((24, 32), "u1")
SHAPE[8:16, 8:24] = 1
CORNER = np.zeros_like(SHAPE)
CORNER[:4, :6] = 1
EMPTY, INK = SHAPE * 0, SHAPE * 255
CLASSES = SHAPE * 2 + CORNER * 255
SOFT = np.array(Image.fromarray(INK).filter(ImageFilter.BoxBlur(0.4)))
SPECKED = INK.copy()
SPECKED[0, 0] = 30
SEAM = np.zeros_like(SHAPE)
SEAM[2] = 1
LANE = INK + SEAM


def in_palette(indices, *colours, kind="PNG"):
    picture = Image.fromarray(indices).convert("P")
    picture.putpalette(np.uint8(colours).tobytes())
    return saved(kind, picture, optimize=False)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write_set(masks, image=None):
    image = image or saved("PNG", photo())
    for number, mask in enumerate(masks):
        file = mask if isinstance(mask, bytes) else saved("PNG", mask)
        write_files({f"root/{number:03}.png": image, f"masks/{number:03}.png": file})


def stored(path="db_y"):
    return caffedb.Reader(path).read().images[:, 0]


def named(*names):
    Path("classes").write_text("\n".join(names))
    return "--classes", "classes"


BOTH_WAYS = [in_palette(SHAPE, BLACK, WHITE), in_palette(1 - SHAPE, WHITE, BLACK)]
ADAPTIVE = [in_palette(SHAPE, BLACK, RED), in_palette(SHAPE, BLACK, GREEN)]
ODD_INDEX = in_palette(SHAPE * 3, BLACK, RED, GREEN, WHITE)
JPEG = saved("JPEG", INK, quality=90)
LABELME = SHAPE.astype("i4") - CORNER

STORED = {
    "black and white": ([INK, EMPTY], [], [SHAPE, EMPTY]),
    "all white": ([EMPTY + 255, EMPTY], [], [EMPTY + 1, EMPTY]),
    "in RGB": ([np.dstack([INK] * 3)], [], [SHAPE]),
    "255 is meant": ([INK, EMPTY], [NUMBERS], [INK, EMPTY]),
    "mostly empty": ([EMPTY] * 49 + [INK], [], [EMPTY] * 49 + [SHAPE]),
    "mostly empty classes": ([INK, *[EMPTY] * 48, CLASSES], [], [INK, *[EMPTY] * 48, CLASSES]),
    "classes come late": ([INK] * 30 + [CLASSES] * 9, [], [INK] * 30 + [CLASSES] * 9),
    "one class, and ignore": ([INK, SHAPE + CORNER * 255], [], [INK, SHAPE + CORNER * 255]),
    "a second class is rare": (
        [SHAPE, CLASSES, *[SHAPE] * 61],
        [],
        [SHAPE, CLASSES, *[SHAPE] * 61],
    ),
    "a thin class": ([LANE], [], [LANE]),
    "a class of 200": ([SHAPE * 200 + CORNER * 255], [], [SHAPE * 200 + CORNER * 255]),
    "1 bit beside 8": ([saved("PNG", SHAPE > 0), INK], [], [SHAPE] * 2),
    "1 and 255": ([SHAPE, INK], [BINARY], [SHAPE] * 2),
    "a JPEG": ([JPEG], [BINARY], [SHAPE]),
    "soft edges": ([SOFT, SPECKED], [BINARY], [SHAPE] * 2),
    "half white": ([INK + SEAM * 127, INK + SEAM * 128], [BINARY], [SHAPE, SHAPE + SEAM]),
    "gray is no white": ([in_palette(SHAPE, BLACK, (99, 99, 99))], [BINARY], [SHAPE]),
    "-1 comes late": ([SHAPE, npy(SHAPE * -1.0), *[SHAPE] * 61], [], [SHAPE, INK, *[SHAPE] * 61]),
    "a palette's 255 comes late": (
        [ADAPTIVE[0], in_palette(INK, BLACK, RED, *[GREEN] * 254), *ADAPTIVE[:1] * 61],
        [],
        [SHAPE, INK, *[SHAPE] * 61],
    ),
    "thin classes": ([SOFT], [NUMBERS], [SOFT]),
    "white anywhere": (BOTH_WAYS, [BINARY], [SHAPE] * 2),
    "white at an odd index": ([ODD_INDEX, INK], [], [SHAPE] * 2),
    "white among classes": ([ODD_INDEX, CLASSES], [], [SHAPE * 3, CLASSES]),
    "white is the background": (BOTH_WAYS[1:], [NUMBERS], [1 - SHAPE]),
    "a palette of black and white": (BOTH_WAYS[:1], [], [SHAPE]),
    "white in 16 bits": ([SHAPE * np.uint16(65535)], [], [SHAPE]),
    "a lossless WebP": ([saved("WEBP", CLASSES, lossless=True)], [], [CLASSES]),
    "white first in a GIF": ([in_palette(1 - SHAPE, WHITE, BLACK, kind="GIF")], [], [SHAPE]),
    "a gray GIF": ([saved("GIF", SHAPE * 7 + CORNER * 3)], [], [SHAPE * 7 + CORNER * 3]),
    "two colours": (ADAPTIVE[:1], [BINARY], [SHAPE]),
    "any colours": (ADAPTIVE, [NUMBERS], [SHAPE] * 2),
    "classes of one colour": (
        [in_palette(SHAPE * n, BLACK, RED, RED) for n in (1, 2)],
        [],
        [SHAPE, SHAPE * 2],
    ),
    "a palette cut short": ([ADAPTIVE[0], ODD_INDEX], [], [SHAPE, SHAPE * 3]),
    "labelme's -1": ([npy(LABELME)], [], [SHAPE + CORNER * 255]),
    "-1 is not white": ([npy(SHAPE * -1.0)], [], [INK]),
    "-1 stays ignored": ([npy(LABELME)], [BINARY], [SHAPE + CORNER * 255]),
    "one is skipped": ([SOFT, INK, JPEG], ["--skip-bad"], [SHAPE]),
}


@pytest.mark.parametrize(("masks", "options", "right"), STORED.values(), ids=list(STORED))
def test_what_is_stored(cli, masks, options, right):
    write_set(masks)
    assert cli(*PAIR, *options).err == "" or options == ["--skip-bad"]
    assert_same(stored(), np.stack(right))


REFUSED = {
    "a JPEG": ([JPEG], [], ["JPEG", BINARY]),
    "a JPEG of classes": ([JPEG], [NUMBERS], ["JPEG", "PNG"]),
    "a lossy WebP": ([saved("WEBP", SHAPE * 3)], [], ["losses"]),
    "a JPEG in a TIFF": ([saved("TIFF", SHAPE * 9, compression="jpeg")], [], ["losses"]),
    "two pages": (
        [saved("TIFF", SHAPE, save_all=True, append_images=[Image.fromarray(CORNER)])],
        [],
        ["several pages"],
    ),
    "white comes first": (BOTH_WAYS[1:], [], ["black the number 1", BINARY, NUMBERS]),
    "a faint JPEG": ([saved("JPEG", SHAPE)], [BINARY], ["no pixel above 127"]),
    "soft edges": ([INK, SOFT], [], ["001.png", "soft edges", BINARY]),
    "a speck": ([INK, SPECKED], [], ["001.png", "soft edges", BINARY]),
    "soft edges come late": ([INK, SOFT, *[INK] * 61], [], ["001.png", "soft edges"]),
    "classes are not binary": ([CLASSES], [BINARY], ["holds 0, 2, 255"]),
    "1 and 255": ([SHAPE, INK], [], ["000.png", "001.png", BINARY, NUMBERS]),
    "red and 255": ([ADAPTIVE[0], INK], [], [BINARY, NUMBERS]),
    "two numbers for white": (BOTH_WAYS, [], ["masks/001.png", BINARY, "--mask-colors"]),
    "two colours for 1": (ADAPTIVE, [], ["128, 0, 0 the number 1", "--mask-colors", NUMBERS]),
    "two numbers for red": (
        [ADAPTIVE[0], in_palette(SHAPE * 2, BLACK, GREEN, RED)],
        ["--skip-bad"],
        ["128, 0, 0 the number 1"],
    ),
    "the sample missed classes": (
        [INK, CLASSES, *[INK] * 61],
        ["--skip-bad"],
        ["001.png", NUMBERS],
    ),
    "the sample missed white": ([SHAPE, INK, *[SHAPE] * 61], ["--skip-bad"], ["001.png", BINARY]),
    "-2": ([npy(LABELME * 2)], [], ["the value -2"]),
}


@pytest.mark.parametrize(("masks", "options", "words"), REFUSED.values(), ids=list(REFUSED))
def test_what_is_refused(cli, masks, options, words):
    write_set(masks)
    cli.refuses(*PAIR, *options, saying=words, status=None)


def test_soft_edges_that_were_enlarged_are_not_many_objects(cli):
    ramp = np.uint8([0] * 9 + [*range(5, 250, 5)] + [255] * 70)[None].repeat(4, 0).repeat(4, 1)
    write_set([ramp], saved("PNG", ramp))
    cli.refuses(*PAIR, saying=["soft edges"])
    write_set([objects := ramp * (ramp < 255)], saved("PNG", ramp))
    cli(*PAIR)
    assert_same(stored()[0], objects)


def test_a_sampled_mask_is_refused_before_any_record_is_made():
    write_set([INK] * 15 + [SOFT])
    with pytest.raises(caffedb.DataError, match="soft edges"):
        caffedb.sources.images("root", masks="masks")


def test_a_mask_that_is_only_in_its_transparency_has_no_colours(cli):
    write_set([np.dstack([EMPTY] * 3 + [INK])])
    write_files({"colours": b"sky,0,0,0"})
    cli.refuses(*PAIR, "--mask-colors", "colours", saying=["transparency"])


def test_each_value_needs_a_name(cli):
    write_set([CLASSES])
    for names in (["sky", "road"], ["0 sky", "1 road", "3 car"]):
        cli.refuses(*PAIR, *named(*names), saying=["the value 2", BINARY, "--mask-colors"])
    cli(*PAIR, *named("__ignore__", "_background_", "road", "car"))
    assert caffedb.Reader("db_y").target_names == ["_background_", "road", "car"]


def test_a_speck_that_has_a_name_is_a_class(cli):
    write_set([SPECKED])
    cli(*PAIR, *named(*(f"c{number}x" for number in range(31))))
    assert_same(stored()[0], SPECKED)


def test_black_and_white_have_two_names(cli):
    write_set([INK])
    cli.refuses(*PAIR, *named("road"), saying=["the value 1"])
    cli.refuses(*PAIR, *named("sky", "road", "car"), saying=[BINARY, NUMBERS])
    cli(*PAIR, *named("sky", "road"))
    assert_same(stored()[0], SHAPE)


def test_labels_that_may_only_fill_a_list(cli):
    write_set([SHAPE])
    write_files({"list": b"000.png 0", "colours": b"1,1,1,sky\n0,0,0,road"})
    build = *PAIR, "--list", "list", *named("sky", "road"), "--overwrite"
    cli.refuses(*build, saying=["--no-labels", "--label-column"], status=2)
    cli(*build, "--no-labels")
    assert caffedb.Reader("db_y").target_names == ["sky", "road"]
    cli(*build, "--label-column", 2)
    assert caffedb.Reader("db").class_names == ["sky", "road"]
    assert caffedb.Reader("db_y").target_names is None
    cli(*build, "--mask-colors", "colours")
    assert_same(stored()[0], 1 - SHAPE)


PADDED = "--height", 37, "--width", 32, "--resize-mode", "pad"


@pytest.mark.parametrize("size", [(), PADDED], ids=["whole", "padded"])
@pytest.mark.parametrize(
    ("old", "first", "new", "second", "words"),
    [
        (INK, [NUMBERS], INK, [], NUMBERS),
        (INK, [NUMBERS], INK, [BINARY], NUMBERS),
        (INK, [NUMBERS], SHAPE, [], "--rename 255=1"),
        (INK, [], INK, [NUMBERS], BINARY),
        (CLASSES, [], INK, [], NUMBERS),
        (SHAPE + CORNER * 255, [], INK, [], NUMBERS),
        (INK, [], INK, [], None),
        (INK, [], EMPTY, [], None),
        (EMPTY, [], INK, [], None),
        (SHAPE, [], CLASSES, [], None),
        (INK, [NUMBERS], INK, [NUMBERS], None),
        (CLASSES, [], INK, [NUMBERS], None),
        (CLASSES, [], INK, [BINARY], None),
    ],
)
def test_255_means_one_thing_after_an_append(cli, size, old, first, new, second, words):
    write_set([EMPTY] * 20 + [old])
    cli(*PAIR, *size, *first)
    write_set([EMPTY] * 20 + [new])
    if words:
        cli.refuses(*PAIR, *size, *second, "--append", saying=[words])
    else:
        cli(*PAIR, *size, *second, "--append")


@pytest.mark.parametrize("old", [INK, CLASSES], ids=["white", "classes"])
@pytest.mark.parametrize("route", ["arrays", "dataset"])
def test_and_after_an_append_of_arrays(old, route):
    def build(mask, binary_masks, **options):
        given = (INK[None], mask[None]) if route == "arrays" else ([(INK, mask)],)
        source = getattr(caffedb.sources, route)(*given, binary_masks=binary_masks)
        caffedb.build(source, "db", labels_out="db_y", **options)

    build(old, False)
    with pytest.raises(caffedb.DataError, match="binary_masks=False"):
        build(INK, True, append=True)
    build(INK, False, append=True)
    assert_same(stored(), np.stack([old, INK]))


def test_and_after_a_merge(cli):
    write_set([INK])
    cli(*PAIR)
    cli("build", "images", "root", "old", "--masks", "masks", "--labels-out", "old_y", NUMBERS)
    for parts in (["db", "old"], ["old", "db"]):
        cli.refuses("copy", *parts, "all", "--labels-out", "all_y", saying=["--rename 255=1"])
    cli.refuses("copy", "old", "db", "--labels-out", "db_y", "--append", saying=["--rename 255=1"])
    cli("copy", "old", "new", "--labels-out", "new_y", "--rename", "255=1")
    cli("copy", "db", "new", "all", "--labels-out", "all_y")
    assert_same(stored("all_y"), np.stack([SHAPE] * 2))


def test_a_huge_mask_is_refused_from_its_header(cli):
    side, squeeze = 15_000, zlib.compressobj(1)
    rows = b"".join(squeeze.compress(bytes(1 + side // 8) * 100) for _ in range(side // 100))
    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 1, 0, 0, 0, 0))
    body = chunk(b"IDAT", rows + squeeze.flush())
    write_set([b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")])
    tracemalloc.start()
    try:
        for options in ([], [BINARY]):
            cli.refuses(*PAIR, *options, saying=["it is 15000x15000, but the image is 24x32"])
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("turn", "width", "quarters", "is_told_by_size"),
    [(3, 32, 2, False), (6, 24, -1, False), (6, 32, -1, True), (8, 32, 1, True)],
)
def test_a_size_or_the_option_says_how_a_mask_was_drawn(
    cli, turn, width, quarters, is_told_by_size
):
    mask = CORNER[:, :width]
    upright = np.rot90(mask, quarters).copy()
    for drawn_on, drawn in {"stored": mask, "upright": upright}.items():
        write_set([drawn], saved("PNG", mask * 200, exif=exif(turn)))
        if not is_told_by_size:
            cli.refuses(*PAIR, "--overwrite", saying=["masks/000.png", "--drawn-on"])
        cli(*PAIR, "--overwrite", *["--drawn-on", drawn_on] * (not is_told_by_size))
        assert_same(stored()[0], upright)
        assert_same(stored("db")[0], upright * 200)
    write_files({"masks/000.png": saved("PNG", mask, exif=exif(turn))})
    cli(*PAIR, "--overwrite")
    assert_same(stored()[0], upright)


def test_a_large_mask_may_lie_on_its_side(cli):
    mask = np.zeros((4000, 4200), "u1")
    mask[:2000] = 1
    write_set([mask], saved("JPEG", mask * 200, exif=exif(6)))
    cli(*PAIR, "--height", 2, "--width", 2)
    assert stored().tolist() == [[[0, 1], [0, 1]]]


@pytest.mark.filterwarnings("ignore:the work so far")
def test_a_build_resumes_only_with_masks_drawn_alike():
    def stop(done, total):
        if done > 1100:
            raise KeyboardInterrupt

    def build(drawn_on, **options):
        source = caffedb.sources.images("root", "list", masks="masks", drawn_on=drawn_on)
        caffedb.build(source, "db", labels_out="db_y", **options)

    write_set([CORNER], saved("PNG", CORNER, exif=exif(3)))
    Path("list").write_text("000.png\n" * 1400)
    with pytest.raises(KeyboardInterrupt):
        build("stored", progress=stop)
    with pytest.raises(caffedb.DataError, match="changed"):
        build("upright", resume=True)


def write_numbered(*paths):
    """Each file is full of its place among these, from 1."""
    write_files({path: saved("PNG", EMPTY + value) for value, path in enumerate(paths, 1)})


def absolute_list(*paths):
    Path("list").write_text("\n".join(map(os.path.abspath, paths)))
    return "--list", "list"


@pytest.mark.parametrize(
    ("files", "root", "options"),
    [
        ("masks/day/a.png set/day/a.png masks/a.png", "set", "--masks masks"),
        ("masks/a.png set/day/a.png", "set", "--masks masks"),
        ("masks/day/a.png set/day/a.png masks/a.png", ".", "--masks masks"),
        ("set/a.png set/day/a.png", "set/day", "--masks set"),
        ("set/day/a_mask.png set/day/a.png", "set", "--mask-suffix _mask"),
        ("set/masks/a.png set/day/a.png", "set/day", "--masks set"),
    ],
)
def test_an_absolute_path_finds_its_own_mask(cli, files, root, options):
    write_numbered(*files.split())
    listed = absolute_list("set/day/a.png")
    cli("build", "images", root, "db", "--labels-out", "db_y", *listed, *options.split())
    assert stored().max() == 1


def test_no_mask_serves_two_namesakes(cli):
    write_numbered("root/x/a.png", "root/y/a.png", "masks/a.png")
    cli.refuses(*PAIR, saying=["namesake"])
    cli.refuses(*PAIR, *absolute_list("root/x/a.png", "root/y/a.png"), saying=["namesake"])
    cli(*PAIR, *absolute_list("root/x/a.png", "root/x/a.png"))


def test_no_image_is_its_own_mask(cli):
    write_numbered("root/a.jpg", "root/a.png", "root/b.png")
    Path("list").write_text("a.jpg\nb.png")
    build = *BUILD, "--list", "list", "--mask-suffix", ".png"
    cli.refuses(*build, saying=["line 2: root/b.png: it has no mask"])
    cli(*build, "--skip-bad")
    assert stored().max(axis=(1, 2)).tolist() == [2]


@needs("symbolic links")
def test_no_image_is_its_own_mask_through_a_link(cli):
    write_numbered("root/day/a.png", "masks/b.png")
    os.symlink("../root/day", "masks/day")
    cli.refuses(*PAIR, saying=["has no mask"])


@pytest.mark.parametrize(
    ("images", "masks", "is_refused"),
    [
        ("images/val", "masks/train", True),
        ("test/images", "train/masks", True),
        ("dev/images/val", "dev/masks/train", True),
        ("images/val", "masks/valid", False),
        ("train/images", "masks", False),
        ("images", "train/masks", False),
    ],
)
def test_masks_of_another_split(cli, images, masks, is_refused):
    write_numbered(f"{images}/0.png", f"{masks}/0.png")
    build = "build", "images", images, "db", "--masks", masks, "--labels-out", "db_y"
    if is_refused:
        cli.refuses(*build, saying=["another split"])
    else:
        assert cli(*build).err == ""


def rebuilt(cli, out):
    if out.endswith(".parquet"):
        require_module("pyarrow")
    command = cli("export", "db", out).out.split("again: caffedb ")[1]
    cli(*words_of(command.replace("LABELS_DB", "again_y").replace(" DB", " again")))


@pytest.mark.parametrize("out", ["out", "out.tar", "out.parquet"])
def test_an_exported_255_still_means_ignore(cli, out):
    write_set([INK, SOFT])
    cli(*PAIR, NUMBERS)
    rebuilt(cli, out)
    assert_same(stored("again_y"), np.stack([INK, SOFT]))


@pytest.mark.filterwarnings("ignore::caffedb.DataWarning")
@pytest.mark.parametrize(
    "names", [None, ["a.png", "b.png"], ["7", "3"], ["a;b;c", ""], ["# a", 'b"\n']]
)
def test_exported_vectors_come_back_whatever_they_are_called(cli, names):
    vectors = np.float32([[1.125, np.nan], [1e-5, -np.inf]])
    source = caffedb.sources.arrays(np.stack([INK] * 2), vectors, class_names=names)
    caffedb.build(source, "db", labels_out="db_y")
    rebuilt(cli, "out")
    assert_same(stored("again_y"), stored())
    assert caffedb.Reader("again_y").target_names == names


def test_exported_vectors_that_a_spreadsheet_saved(cli):
    caffedb.build(caffedb.sources.arrays(INK[None], [[1.5, 2]]), "db", labels_out="db_y")
    cli("export", "db", "out")
    text = Path("out/targets.csv").read_text().replace(",", ";").replace("1.5;2.0", "1,5;2")
    Path("out/targets.csv").write_text(text, "utf-16")
    cli("build", "images", "out", "again", "--list", "out/list.txt", "--labels-out", "again_y")
    assert caffedb.Reader("again_y")[0].image.ravel().tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("training", "held_out", "option", "expected"),
    [(saved("PNG", CLASSES), saved("PNG", INK), NUMBERS, INK), (*ADAPTIVE, NUMBERS, SHAPE)],
    ids=["255", "palettes"],
)
def test_masks_mean_what_those_of_the_training_set_do(cli, training, held_out, option, expected):
    write_files({"root/a.png": saved("PNG", photo()), "m/train/b.png": training})
    write_files({"m/val/a.png": held_out})
    cli.refuses(*BUILD, "--masks", "m/val", saying=[option], status=None)
    cli(*BUILD, "--masks", "m/val", option)
    assert_same(stored(), expected[None])


def test_a_dataset_gives_no_mask_whose_palette_has_white_first():
    mask = Image.open(io.BytesIO(BOTH_WAYS[1]))
    image = Image.fromarray(SHAPE)
    with pytest.raises(caffedb.DataError, match="gives white the number 0"):
        caffedb.build(caffedb.sources.dataset([(image, mask)]), "db", labels_out="db_y")
    caffedb.build(caffedb.sources.dataset([(image, mask.convert("L"))]), "db", labels_out="db_y")
    assert_same(stored(), SHAPE[None])
