"""Masks as public datasets have them: under other names, in colour, or with an odd palette."""

import io
from pathlib import Path

import numpy as np
import pytest
from archive_files import image, write_files, zip_bytes
from PIL import Image

import caffedb

from image_files import exif, saved
from support import assert_same, lmdb_items, pixels

BUILD = ("build", "images", "root", "db", "--labels-out", "labels")
PAIR = (*BUILD, "--masks", "masks")
MASKS = pixels(2, 24, 32) % 3
COLOURS = np.uint8([[0, 0, 0], [128, 64, 1], [1, 64, 128]])
COLOUR_LINES = "void,0,0,0\nroad,128,64,1\ntraffic light,1,64,128\n"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write_pairs(images, masks, as_file=lambda mask: saved("PNG", mask)):
    for seed, (stem, mask) in enumerate(zip("ab", MASKS, strict=True)):
        write_files({images.format(stem): image(seed), masks.format(stem): as_file(mask)})


def built():
    return caffedb.Reader("db", targets="labels", verify=True)


def assert_as_from_a_list(cli, images):
    """`images` is the pattern of their paths under the root."""
    write_pairs(f"plain/{images}", "plain/{}.mask.png")
    Path("pairs").write_text("".join(f"{images.format(x)}\t{x}.mask.png\n" for x in "ab"))
    cli("build", "images", "plain", "plain_db", "--list", "pairs", "--labels-out", "plain_labels")
    assert lmdb_items("db") == lmdb_items("plain_db")
    assert lmdb_items("labels") == lmdb_items("plain_labels")
    assert_same(built().read().labels, MASKS)


@pytest.mark.parametrize(
    ("images", "masks", "options"),
    [
        ("{}.png", "masks/{}_mask.png", "--masks masks --mask-suffix _mask"),
        ("{}.png", "root/{}_mask.png", "--mask-suffix _mask"),
        ("{}.png", "root/{}_mask.png", "--masks root --mask-suffix _mask.png"),
        ("{}.png", "root/{}-seg.png", "--mask-suffix=-seg"),
        ("{}.bmp", "root/{}.png", "--mask-suffix .png"),
        ("{}_sat.png", "root/{}_mask.png", "--image-suffix _sat --mask-suffix _mask"),
        ("{}_img.png", "root/{}.png", "--image-suffix _img"),
        ("{}_x.png", "root/{}_gt_x.png", "--image-suffix _x --mask-suffix _gt_x"),
        (
            "ulm/{}_leftImg8bit.png",
            "masks/ulm/{}_gtFine_labelIds.png",
            "--masks masks --image-suffix _leftImg8bit --mask-suffix _gtFine_labelIds --no-labels",
        ),
    ],
)
def test_suffixes(cli, images, masks, options):
    write_pairs(f"root/{images}", masks)
    assert cli(*BUILD, *options.split()).err == ""
    assert_as_from_a_list(cli, images)


def test_suffixes_in_an_archive_with_classes_and_with_a_list(cli):
    write_pairs("files/{0}/{0}.png", "files/{0}/{0}_mask.png")
    files = {str(file): file.read_bytes() for file in Path("files").rglob("*.png")}
    write_files({"root": zip_bytes(files), "list": b"b/b\n"})
    assert cli(*BUILD, "--mask-suffix", "_mask", "--no-shuffle").err == ""
    assert built().class_names == ["a", "b"]
    assert_same(built().read().labels, MASKS)
    cli(*BUILD, "--mask-suffix", "_mask", "--list", "list", "--overwrite")
    assert_same(built().read().labels, MASKS[1:])


@pytest.mark.parametrize(
    "as_array",
    [lambda m: m, lambda m: np.asfortranarray(m.astype(">i8")), lambda m: m[..., None] * 1.0],
)
def test_masks_that_are_arrays(cli, as_array):
    write_pairs("root/{}.png", "masks/{}.npy", lambda mask: npy(as_array(mask)))
    cli(*PAIR)
    cli(*PAIR, "--mask-suffix", ".npy", "--overwrite")
    assert_as_from_a_list(cli, "{}.png")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (npy(MASKS[0])[:-5], "cut short"),
        (npy(np.dstack([MASKS[0]] * 3)), "24x32x3"),
        (npy(MASKS[0] / 2), "0.5"),
        (npy(MASKS[0].astype(object)), "object"),
        (npy(MASKS[0]).replace(b"(24, 32), }" + b" " * 6, b"(99999, 99999), }"), "short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays(cli, content, words):
    write_files({"root/a.png": image(), "masks/a.npy": content})
    cli.refuses(*PAIR, "--mask-suffix", ".npy", saying=["masks/a.npy", words])


@pytest.mark.parametrize(
    ("images", "masks", "options"),
    [
        ("{}.png", "{}_mask.png", "--mask-suffix _mask"),
        ("{}.png", "{}-1.png", "--mask-suffix=-1"),
        ("{}_x.png", "{}.png", "--image-suffix _x"),
        ("{}_1_left.png", "{}_1_gt_ids.png", "--image-suffix _left --mask-suffix _gt_ids"),
    ],
)
def test_the_error_shows_what_was_looked_for_and_what_is_there(cli, images, masks, options):
    write_pairs(f"root/{images}", f"masks/{masks}")
    words = [f"such as masks/{images.format('a')}", f"has {masks.format('a')}", "--mask-suffix"]
    cli.refuses(*PAIR, saying=words)
    cli.refuses(*PAIR, "--skip-bad", saying=words)
    cli(*PAIR, *options.split())
    assert_same(built().read().labels, MASKS)


def test_slips_with_suffixes(cli):
    write_pairs("root/{}.png", "root/{}_mask.png")
    cli.refuses(*BUILD, "--masks", "root", saying=["--mask-suffix"], status=2)
    cli.refuses(*BUILD, "--mask-suffix", "mask", saying=["root/amask.png", "a_mask.png"])
    cli.refuses(*BUILD, "--image-suffix", "_sat", saying=["no image", "a_mask.png"])
    cli.refuses(*BUILD[:4], "--mask-suffix", "_mask", saying=["--labels-out"])
    write_files({"root/c.png": image()})
    cli.refuses(*BUILD, "--mask-suffix", "_mask", saying=["1 of 3", "root/c_mask.png"])
    cli(*BUILD, "--mask-suffix", "_mask", "--skip-bad")
    assert_same(built().read().labels, MASKS)
    write_files({"root/a_mask.bmp": image()})
    cli.refuses(*BUILD, "--mask-suffix", "_mask", "--overwrite", saying=["a_mask.bmp or"])


def in_a_palette(mask, colours, kind="PNG"):
    picture = Image.fromarray(mask).convert("P")
    picture.putpalette(np.uint8(colours).tobytes())
    return saved(kind, picture, optimize=False)


@pytest.mark.parametrize(
    "as_file",
    [
        lambda mask: saved("PNG", COLOURS[mask]),
        lambda mask: saved("PNG", np.dstack([COLOURS[mask], np.full_like(mask, 255)])),
        lambda mask: saved("PNG", np.rot90(COLOURS[mask]), exif=exif(6)),
        lambda mask: in_a_palette(2 - mask, COLOURS[::-1]),
    ],
)
def test_colour_masks(cli, as_file):
    write_pairs("root/{}.png", "masks/{}.png", as_file)
    Path("colours").write_text(COLOUR_LINES)
    assert cli(*PAIR, "--mask-colors", "colours").err == ""
    assert built().target_names == ["void", "road", "traffic light"]
    assert_as_from_a_list(cli, "{}.png")


@pytest.mark.parametrize(
    "text",
    [
        "name, r, g, b\r\nvoid, 0, 0, 0\r\nroad, 128, 64, 1\r\n\r\ntraffic light, 1, 64, 128",
        "0 0 0\tvoid\n128 64 1\t\troad\n1 64 128 traffic light\n",
        "# label:color_rgb:parts:actions\nvoid:0,0,0::\nroad:128,64,1::\ntraffic light:1,64,128::",
        ',name,r,g,b\n0,void,0,0,0\n1,"road",128,64,1\n2,"traffic light",1,64,128\n',
        "Our colours\nname;blue;green;red\nvoid;0;0;0\n;;;\nroad;1;64;128\ntraffic light;128;64;1",
        "void 0 0 0\n# sky 0 0 9\nroad 128.0 64.0 1.0\ntraffic light 1 64 128\n",
        'void,"0,0,0"\nroad,"128,64,1"\ntraffic light,"1,64,128"\n',
        "void (0, 0, 0)\nroad (128, 64, 1)\ntraffic light (1, 64, 128)\n",
    ],
)
def test_forms_of_the_file_of_colours(cli, text):
    write_pairs("root/{}.png", "masks/{}.png", lambda mask: saved("PNG", COLOURS[mask]))
    Path("colours").write_text(text)
    cli(*PAIR, "--mask-colors", "colours")
    assert built().target_names == ["void", "road", "traffic light"]
    assert_same(built().read().labels, MASKS)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ('"two\nlines",0,0,0', "two\nlines"),
        ("#1,0,0,0", "#1"),
        ('name,r,g,b\n"# of cars",0,0,0', "# of cars"),
        ('"tench, Tinca",0,0,0', "tench, Tinca"),
        ("car (red),0,0,0", "car (red)"),
        ("red green blue,0,0,0", "red green blue"),
        ('0,0,0,"2 wheels"', "2 wheels"),
        ('0 0 0 "zone 2"', "zone 2"),
        ("0,0,0,zone 2", "zone 2"),
        ("0 0 0\tzone 2", "zone 2"),
        ("0 0 0 b2", "b2"),
        ("forêt,0,0,0", "forêt"),
    ],
)
def test_the_name_of_a_colour_stays_whole(cli, line, name):
    write_files({"root/a.png": image(), "masks/a.png": saved("PNG", MASKS[0] * 0)})
    Path("colours").write_bytes(line.encode("cp1252"))
    build = *PAIR, "--mask-colors", "colours"
    if not line.isascii():
        cli.refuses(*build, saying=["line 1", "--list-encoding"])
    cli(*build, "--list-encoding", "cp1252")
    assert built().target_names == [name]


def test_colours_meet_classes_resizing_and_appending(cli):
    write_pairs("root/{}.png", "root/{}_L.png", lambda mask: saved("PNG", COLOURS[mask]))
    write_files({"colours": COLOUR_LINES.encode(), "classes": b"road\ntraffic light\nsky\nvoid"})
    build = (*BUILD, "--mask-suffix", "_L", "--mask-colors", "colours", "--height=48", "--width=64")
    cli(*build, "--classes", "classes")
    expected = np.uint8([3, 0, 1])[MASKS].repeat(2, 1).repeat(2, 2)
    assert_same(built().read().labels, expected)
    cli(*build, "--append")
    assert built().target_names == ["road", "traffic light", "sky", "void"]
    assert_same(built().read().labels, np.concatenate([expected] * 2))


def test_an_unknown_colour(cli):
    odd = COLOURS[MASKS[1]]
    odd[0, :5], odd[1, 0] = (9, 8, 7), (255, 255, 255)
    write_pairs("root/{}.png", "masks/{}.png", lambda mask: saved("PNG", COLOURS[mask]))
    write_files({"masks/b.png": saved("PNG", odd), "colours": COLOUR_LINES.encode()})
    cli.refuses(*PAIR, saying=["masks/a.png", "--mask-colors"])
    words = ["masks/b.png", "9, 8, 7 of 5 pixels", "1 other colour"]
    cli.refuses(*PAIR, "--mask-colors", "colours", saying=words)
    cli(*PAIR, "--mask-colors", "colours", "--skip-bad")
    assert_same(built().read().labels, MASKS[:1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no colours"),
        ("void,0,0,0\nroad,128,64\n", "line 2: 'road,128,64' is not just a name and a colour"),
        ("road,128,64\nvoid,0,0,0\n", "line 1"),
        ("road,#804001\nvoid,0,0,0\n", "line 1"),
        ("void,0,0,0\nroad,128,64,256\n", "line 2: 128, 64, 256 is no colour"),
        ("void,0,0,0\nroad,128,-64,1\n", "line 2"),
        ("void,0,0,0\nroad,0.5,0.25,0\n", "line 2"),
        ("void,0,0,0\nroad,0,0,0\n", "line 2: 'road' has the colour of 'void'"),
        ("void,0,0,0\nroad,128,64,1,255\n", "line 2: 'road,128,64,1,255' is not just"),
        ("void 0 0 0 255\nroad 128 64 1 255\n", "line 1: 'void 0 0 0 255' is not just"),
        ("0,0,0\n128,64,1\n", "line 1"),
        ("void:0,0,0::\nroad:::\n", "line 2"),
        ("void:0,0,0::\nroad:1,2,300::\n", "line 2: 1, 2, 300 is no colour"),
        ("void,0,0,0\nroad\n", "line 2"),
        ("id,name,r,g,b\n1,void,0,0,0\n", "line 2"),
        *((line, "line 1") for line in ("0,0,0,0,sky", "0,0,0,sky,0.5", "0 0 0 255 sky")),
        *((line, "line 1") for line in ("0 0 0 sky 1", "0 0 0 sky 1 up", "sky,blue,0,0,0")),
        ("".join(f"c{i},{i},0,0\n" for i in range(256)), "line 256: a mask has room for 255"),
        ("void,0,0,0\n" + "1, " * 100_000, "line 2"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_of_colours(cli, text, words):
    write_pairs("root/{}.png", "masks/{}.png")
    Path("colours").write_text(text)
    cli.refuses(*PAIR, "--mask-colors", "colours", saying=["colours", words])


def test_slips_with_colours(cli):
    write_pairs("root/{}.png", "masks/{}.png")
    Path("colours").write_text(COLOUR_LINES)
    option = ("--mask-colors", "colours")
    cli.refuses(*PAIR, *option, "--binary-masks", saying=["choose one"], status=2)
    cli.refuses(*BUILD[:4], "--no-labels", *option, saying=["needs masks"], status=2)
    cli.refuses(*PAIR, *option, "--mean-out", "colours", "--overwrite", saying=["the input"])


def test_masks_in_an_archive_that_has_the_images_folder_too(cli):
    masks = {"train/a.png": saved("PNG", MASKS[0]), "val/a.png": saved("PNG", MASKS[1])}
    write_files({"root": zip_bytes({"train/a.png": image()}), "masks": zip_bytes(masks)})
    cli(*PAIR)
    assert_same(built().read().labels, MASKS[:1])


def test_colours_that_share_a_class(cli):
    write_pairs("root/{}.png", "masks/{}.png", lambda mask: saved("PNG", COLOURS[mask]))
    Path("colours").write_text(COLOUR_LINES.replace("traffic light", "void"))
    build = (*PAIR, "--mask-colors", "colours")
    cli.refuses(*build, saying=["'void' twice", "--classes"])
    Path("classes").write_text("void\n" + "".join(f"c{i}x\n" for i in range(254)) + "road\n")
    cli.refuses(*build, "--classes", "classes", saying=["room for 255"])
    Path("classes").write_text("void\nroad\n")
    cli(*build, "--classes", "classes")
    assert_same(built().read().labels, MASKS % 2)


@pytest.mark.filterwarnings("ignore:the work so far")
def test_a_build_resumes_only_with_the_same_colours():
    def stop(done, total):
        if done > 1100:
            raise KeyboardInterrupt

    def build(colours, **options):
        Path("colours").write_text(colours)
        source = caffedb.sources.images("root", "list", masks="masks", mask_colors="colours")
        caffedb.build(source, "db", labels_out="labels", **options)

    write_pairs("root/{}.png", "masks/{}.png", lambda mask: saved("PNG", COLOURS[mask]))
    Path("list").write_text("a.png\nb.png\n" * 700)
    with pytest.raises(KeyboardInterrupt):
        build(COLOUR_LINES, progress=stop)
    with pytest.raises(caffedb.DataError, match="changed"):
        build("void,128,64,1\nroad,0,0,0\ntraffic light,1,64,128\n", resume=True)
    build(COLOUR_LINES, resume=True)
    assert_same(built().read().labels, np.tile(MASKS, (700, 1, 1)))
