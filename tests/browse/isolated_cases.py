"""The page in real Chromium. test_page.py runs these."""

import io
import re
import shutil
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

import caffedb
from caffedb import Reader, sources
from caffedb.proto.datum_pb2 import Datum

from browsing import damage, write_pets
from image_files import saved
from photos import textured
from support import (
    assert_same,
    numbered,
    pixels,
    save_image,
    serving,
    snapshot,
    words_of,
    write_lmdb,
)

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(chromium, settings):
    """No test may cause an error in a script, or a request to another place."""
    with chromium.new_context(viewport={"width": 1280, "height": 720}) as context:
        tab, faults = context.new_page(), []
        tab.on("pageerror", faults.append)
        tab.on("dialog", faults.append)
        tab.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        tab.on(
            "request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent)
        )
        yield tab
    assert faults == []


@pytest.fixture
def visit(page):
    with ExitStack() as stack:

        def start(database, view="", **options):
            page.goto(f"{stack.enter_context(caffedb.browse(database, **options)).url}#{view}")
            expect(tile(page, 0)).to_be_visible()

        yield start


def tile(page, index):
    return page.locator(f".tile[data-index='{index}']")


def expect_first(page, positions):
    for index, position in enumerate(positions):
        expect(tile(page, index)).to_have_attribute("data-position", str(position))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def pixels_of(page, image):
    expect(image).not_to_have_js_property("naturalWidth", 0)
    content = page.request.get(image.evaluate("image => image.src")).body()
    return np.asarray(Image.open(io.BytesIO(content)))


def test_from_the_command_to_a_corrected_copy(page, cli):
    before = snapshot(Path(write_pets()))
    rows = [f"{n}.png,{n * 7 % 30},{'cat' if n % 2 else 'dog'}\n" for n in range(30)]
    Path("losses.csv").write_text("".join(["file,loss,predicted\n", *rows]))
    with serving("db", "--columns", "losses.csv") as address:
        page.goto(address)
        page.get_by_title("Sort by loss").click()
        expect_first(page, [17, 4, 21, 8, 25, 12])
        expect(tile(page, 0)).to_contain_text(
            re.compile("2 bird.*bird/17.png.*loss29.*predictedcat")
        )
        tile(page, 0).hover()
        tile(page, 0).get_by_text("Drop").click()
        tile(page, 1).hover()
        tile(page, 1).get_by_text("Relabel").click()
        page.locator("#choices").get_by_text("2 bird").click()
        # The keys come faster than the server answers.
        press(page, "ArrowRight", "r", "d", "o", "Enter", "ArrowRight", "d", "ArrowRight", "d", "u")
        expect(tile(page, 2).locator(".mark")).to_have_text("→ 1 dog")
        press(page, "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "Delete")
        expect(page.locator("#mark-count")).to_have_text("7")
        page.get_by_text("Undo", exact=True).first.click()
        expect(page.locator("#mark-count")).to_have_text("4")
        page.reload()
        expect(tile(page, 3).locator(".mark")).to_have_text("drop")
    with serving("db") as address:
        page.goto(address)
        page.get_by_role("button", name="Marked").click()
        expect_first(page, [4, 8, 17, 21])
        command = page.locator("code").inner_text()
        for name in ("without.txt", "relabel.tsv"):
            with page.expect_download() as download:
                page.get_by_role("link", name=name).click()
            download.value.save_as(download.value.suggested_filename)
    cli(*words_of(command)[1:])
    cli("copy", "db", "other", "--without", "without.txt", "--relabel", "relabel.tsv")
    expected = [{4: 2, 21: 1}.get(n, n % 3) for n in range(30) if n not in (8, 17)]
    assert Reader("db_clean").labels.tolist() == Reader("other").labels.tolist() == expected
    assert snapshot(Path("db")) == before
    page.get_by_role("button", name="Records").click()
    expect(page.locator("#notice")).to_contain_text("The server has stopped")


def test_the_address_holds_the_view(page, visit):
    visit(write_pets(count=3000), columns={"said": ["dog"] * 3000})
    page.get_by_title("2 bird").and_(page.locator(".bar")).click()
    expect_first(page, [2, 5])
    page.locator(".bar[title='1 dog']").click(modifiers=["Control"])
    expect(page.locator("#total")).to_have_text("2,000 of 3,000 records")
    page.get_by_label("differs from the label").check()
    page.get_by_label("Search by name").fill("/29")
    expect_first(page, [29, 290, 293])
    page.go_back()
    expect_first(page, [2, 5, 8])
    page.get_by_label("Size").fill("208")
    page.get_by_label("Go to position").fill("1,502")
    press(page, "Enter")
    expect(page.locator(".selected")).to_have_attribute("data-position", "1502")
    page.wait_for_url(re.compile("at=4"))
    page.reload()
    expect(tile(page, 500)).to_be_in_viewport()
    assert tile(page, 500).bounding_box()["width"] == 208
    expect(page.get_by_label("differs from the label")).to_be_checked()
    page.get_by_label("Go to position").fill("2997")  # A cat, which this view does not have.
    press(page, "Enter")
    expect(page.locator(".selected")).to_have_attribute("data-index", "2997")
    page.get_by_role("button", name="Shuffle").click()
    seed = int(re.search(r"shuffle=(\d+)", page.url)[1])
    expect_first(page, np.random.RandomState([seed, 0, 0, 0]).permutation(3000)[:3])
    page.get_by_label("Go to position").fill("3000")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("from 0 to 2,999")


def test_a_change_just_after_going_back_keeps_the_earlier_view(page, visit):
    visit(write_pets())
    page.goto(page.url + "label=2")
    expect_first(page, [2, 5])
    # The grid writes its place into the address on a timer, which may fire at this very moment.
    page.evaluate("""() => addEventListener(
        "popstate", () => document.getElementById("size").dispatchEvent(new Event("input")))""")
    page.go_back()
    expect_first(page, [0, 1])


def test_scrolling_through_more_than_a_browser_can_lay_out(page, visit):
    with caffedb.Writer("db") as out:
        out.write_batch(np.zeros((300_000, 1, 2, 2), "u1"))
    visit("db", "size=480")  # That is 80 million pixels.
    page.mouse.move(700, 400)
    page.mouse.wheel(0, 1100)
    expect(tile(page, 4)).to_be_in_viewport()
    page.locator("#grid").evaluate("grid => grid.scrollTop = grid.scrollHeight")
    expect(tile(page, 299_999)).to_be_in_viewport(ratio=0.99)
    assert page.locator(".tile").count() < 12
    press(page, "Home")
    expect(tile(page, 0)).to_be_in_viewport()


def test_an_opened_record(page, visit):
    images = np.float32(pixels(2, 4, 16, 16)[:, [0, 1, 2, 3, 0]]) * 100
    caffedb.build(sources.arrays(images, [4, 5], layout="chw"), "db")
    visit("db")
    tile(page, 0).locator(".frame").click(position={"x": 9, "y": 9})
    press(page, "ArrowRight")
    facts, large = page.locator("#facts"), page.locator("#pictures img")
    expect(facts).to_contain_text(re.compile("key00000001.*label5.*5x16x16.*raw float32"))
    side = large.bounding_box()["width"]
    large.hover(position={"x": side * 3.5 / 16, "y": side * 12.5 / 16})
    expect(page.locator(".readout")).to_contain_text(f"x 3, y 12: band 0 {images[1, 0, 12, 3]}, ")
    page.get_by_label("Gray").select_option("band 2")
    expect(large).to_have_attribute("src", re.compile("bands0=2"))
    page.get_by_label("White at").fill("25500")
    press(page, "Enter")
    expect(large).to_have_attribute("src", re.compile("high0=25500"))
    page.get_by_label("Black at").fill("0")
    press(page, "Enter")
    page.reload()
    expect(page.get_by_label("Black at")).to_have_value("0")
    drawn = Image.fromarray(pixels_of(page, large)).resize((16, 16), Image.Resampling.NEAREST)
    assert_same(np.asarray(drawn)[..., 0], np.uint8(images[1, 2] / 100))
    press(page, "r", "4", "Enter")
    expect(facts).to_contain_text("mark→ 4")
    press(page, "Escape")
    expect(page.locator(".selected")).to_have_attribute("data-position", "1")
    assert "open=" not in page.url


def build_with(kind):
    images = np.stack([textured(48, 48, seed) for seed in range(2)])
    if kind == "boxes":
        for number, image in enumerate(images):
            save_image(f"in/{number}.png", image)
        Path("b.csv").write_text(
            "path,xmin,ymin,xmax,ymax,label\n0.png,9,9,40,40,sky\n1.png,1,2,9,9,car\n"
        )
        return caffedb.build(sources.images("in", boxes="b.csv"), "x", shuffle=False)
    masks = np.zeros((2, 48, 48), "u1")
    masks[0, :20], masks[1, 20:] = 2, 1
    targets = {
        "mask": masks,
        "keypoints": [[[9, 30], [np.nan, np.nan]], [[3, 4], [5, 6]]],
        "image": np.float32(images[..., 0]) / 9,
        "vector": np.float32([[0, 0, 1], [0, 1, 0]]),
    }
    names = ["road", "car", "sky"] if kind in ("mask", "vector") else None
    options = {"target_kind": kind, "class_names": names, "channel_order": "rgb"}
    return caffedb.build(sources.arrays(images, targets[kind], **options), "x", labels_out="y")


@pytest.mark.parametrize(
    ("kind", "caption", "fact"),
    [
        ("boxes", "sky", "2 sky"),
        ("mask", "road, sky", "2 sky"),
        ("keypoints", "1 of 2 points", "0_y30.0"),
        ("image", "image of 1x48x48", "Targetshape1x48x48"),
        ("vector", "sky", "sky1.0"),
    ],
)
def test_each_kind_of_target(page, visit, cli, kind, caption, fact):
    build_with(kind)
    visit("x", "size=192")
    expect(tile(page, 0).locator(".label")).to_have_text(caption)
    drawn = pixels_of(page, tile(page, 0).locator("img"))
    assert_same(drawn, np.asarray(caffedb.grid("x", tile=192))[6:198, 6 : 6 + drawn.shape[1]])
    bare = textured(48, 48, 0).repeat(4, axis=0).repeat(4, axis=1)
    assert np.array_equal(drawn, bare) == (kind == "vector")
    press(page, "ArrowRight", "Enter")
    expect(page.locator("#facts")).to_contain_text(fact)
    expect(page.locator("#pictures img")).to_have_count(2 if kind == "image" else 1)
    expect(page.locator("#relabel")).to_be_hidden()
    press(page, "d")
    expect(page.locator("#drop")).to_have_text("Keep")
    if kind in ("boxes", "mask", "keypoints"):
        page.get_by_label("Draw the targets").uncheck()
        expect(page.locator("#pictures img")).to_have_attribute("src", re.compile("plain=1"))
    press(page, "Escape")
    if kind == "image":
        page.get_by_label("Targets").uncheck()
    if kind != "vector":
        expect(tile(page, 0).locator("img")).to_have_attribute("src", re.compile("plain=1"))
        assert_same(pixels_of(page, tile(page, 0).locator("img")), bare)
    page.get_by_role("button", name="Marked").click()
    cli(*words_of(page.locator("code").inner_text())[1:])
    assert (caffedb.info("x_clean").count, caffedb.info("x_clean").target_kind) == (1, kind)
    if kind in ("boxes", "mask", "vector"):
        page.get_by_role("button", name="Records").click()
        page.locator(".bar[title='1 car']").click()
        expect_first(page, [1])


def test_duplicates_stand_side_by_side(page, visit):
    a, b, c = (Image.fromarray(textured(60, 80, seed)) for seed in range(3))
    with caffedb.Writer("db") as out:
        for picture, label in ((a, 0), (b, 0), (c, 0), (a, 0), (ImageOps.mirror(c).reduce(2), 1)):
            out.write_encoded(saved("JPEG", picture), label)
    visit("db")
    page.get_by_role("button", name="Duplicates").click()
    expect(page.locator("#total")).to_have_text("1 pair; the labels differ in 0")
    page.get_by_label("Also near copies").check()
    expect_first(page, [2, 4, 0, 3])
    for index, words in ((0, "labels differ"), (1, "% alike"), (3, "exact copy")):
        expect(tile(page, index)).to_contain_text(words)
    left, right = (tile(page, index).bounding_box() for index in (0, 1))
    assert left["y"] == right["y"]
    assert 0 < right["x"] - left["x"] - left["width"] < 10
    press(page, "ArrowRight", "ArrowRight", "Shift+End", "d")
    expect(page.locator("#mark-count")).to_have_text("2")
    page.get_by_role("button", name="Marked").click()
    expect_first(page, [3, 4])


def test_nothing_is_marked_unseen_or_passed_over(page, visit):
    visit(write_pets(count=3000), "label=0")
    press(page, "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight")
    expect(page.locator(".selected")).to_have_count(3)
    page.locator("#grid").evaluate("grid => grid.scrollTop = 5000")
    expect(tile(page, 0)).to_be_hidden()
    press(page, "d", "d")  # The first only goes back to them.
    expect(page.locator("#mark-count")).to_have_text("3")
    press(page, "End", "d", "Home", "u")
    expect(tile(page, 999)).to_be_in_viewport()
    page.wait_for_url(re.compile("at=9"))
    page.get_by_role("button", name="Marked").click()
    expect(page.locator("#total")).to_have_text("3 of 3,000 records")
    press(page, "ArrowRight", "Enter", "d", "ArrowRight")
    expect(page.locator("#facts h1")).to_have_text("cat/3.png")
    press(page, "Escape")
    page.get_by_role("button", name="Records").click()
    expect(tile(page, 999)).to_have_attribute("data-position", "2997")


def test_odd_names_stay_text(page, visit, cli):
    odd = "<img src=x onerror=alert(1)>&amp;'\"$(id)#%"
    with caffedb.Writer("a b'<i>", class_names=["\u732b", odd]) as out:
        for label, key in enumerate([odd.encode(), b"\xff\n\xe2\x80\xae"]):
            out.write(pixels(1, 4, 4), label, key=key)
    visit("a b'<i>", columns={odd: [f"{odd}!", "b"]})
    expect(page.locator("#name")).to_have_text("a b'<i>")
    expect(tile(page, 0).locator("figcaption")).to_have_text(f"0 \u732b{odd * 3}!")
    expect(tile(page, 1).locator(".name")).to_have_text(r"\xff\n\u202e")
    page.get_by_label(odd, exact=True).select_option(f"{odd}!")
    expect(page.locator("#total")).to_have_text("1 of 2 records")
    page.get_by_text("Clear the filters").click()
    page.get_by_label("Search by name").fill("$(id)#%")
    expect(page.locator("#total")).to_have_text("1 of 2 records")
    press(page, "Escape", "ArrowRight", "Enter")
    expect(page.locator("#facts h1")).to_have_text(odd)
    press(page, "r", "1", "Enter")
    expect(page.locator("#facts")).to_contain_text(f"→ 1 {odd}")
    press(page, "Escape")
    page.get_by_role("button", name="Marked").click()
    cli(*words_of(page.locator("code").inner_text())[1:])
    assert Reader("a b'<i>_clean").labels.tolist() == [1, 1]
    assert page.locator("img[src=x], i:not(.swatch)").count() == 0


def test_damaged_records_are_marked_tiles(page, visit):
    damage(write_pets(), pixels(30, 1, 8, 8)[0])
    visit("db")
    expect(tile(page, 0)).to_contain_text("Damaged")
    assert pixels_of(page, tile(page, 1).locator("img")).any()
    page.locator(".bar[title=Damaged]").click()
    expect(page.locator("#total")).to_have_text("1 of 30 records")
    press(page, "ArrowRight", "Enter")
    expect(page.locator("#pictures")).to_contain_text("checksum")
    whole = saved("JPEG", textured(64, 64))
    values = [Datum(data=file, encoded=True).SerializeToString() for file in (whole, whole[:-500])]
    visit(write_lmdb("cut", numbered(values)))
    expect(page.locator(".damaged")).to_have_attribute("data-position", "1")


def test_a_page_without_its_token_shows_nothing(page):
    with caffedb.browse(write_pets()) as browser:
        assert page.goto(browser.url.rsplit("/", 2)[0]).status == 403
        expect(page.locator("body")).to_contain_text("Open the whole address")


def test_in_a_notebook_and_in_the_dark(page):
    page.emulate_media(color_scheme="dark")
    with caffedb.browse(write_pets()) as browser:
        Path("notebook.html").write_text(browser._repr_html_())
        handler = partial(SimpleHTTPRequestHandler, directory=Path.cwd())
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as notebook:
            threading.Thread(target=notebook.serve_forever, daemon=True).start()
            page.goto(f"http://127.0.0.1:{notebook.server_port}/notebook.html")
            frame = page.frame_locator("iframe")
            expect(frame.locator(".tile img").first).not_to_have_js_property("naturalWidth", 0)
            expect(frame.locator("body")).to_have_css("background-color", "rgb(21, 23, 28)")
            notebook.shutdown()
