"""Who gets an answer, and what the answers say."""

import io
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import lmdb
import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb import sources

from browsing import ask, damage, request, shown, write_pets
from support import assert_same, datum_bytes, needs, needs_proc, pixels, write_images, write_lmdb

pytestmark = pytest.mark.usefixtures("settings")


@pytest.fixture
def browser():
    with caffedb.browse(write_pets()) as server:
        yield server


@pytest.mark.parametrize("name", ["", "main.js", "database", "picture?position=0&side=64"])
def test_it_wants_its_token_and_its_own_host(browser, name):
    parts = urlsplit(browser.url)
    root, token = f"http://{parts.netloc}/", parts.path.strip("/")
    for url in (root, f"{root}{token[:-1]}/", f"{root}{token}x/", f"{root}%C3%A9/"):
        status, body, _ = request(url, name)
        assert (status, token.encode() in body) == (403, False)
    for host in ("example.test", f"localhost.example.test:{parts.port}", "127.0.0.1x", ""):
        assert request(browser.url, name, headers={"Host": host})[0] == 403
    for host in (parts.netloc, "localhost:9", "LOCALHOST"):  # SSH may forward any port.
        status, _, headers = request(browser.url, name, headers={"Host": host})
        assert status == 200
        assert "default-src 'self'" in headers["Content-Security-Policy"]


def test_a_change_needs_the_token_too(browser):
    body, root = "positions=0&mark=drop", browser.url.rsplit("/", 2)[0]
    assert request(f"{root}/other/", "mark", body)[0] == 403
    assert request(browser.url, "mark", body, {"Host": "example.test"})[0] == 403
    assert request(browser.url, f"mark?{body}")[0] == 404
    assert request(browser.url, "mark", "", {"Content-Length": str(1 << 30)})[0] == 422
    assert ask(browser, "marks")["dropped"] == 0


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("../server.py", 404),
        ("..%2Fserver.py", 404),
        ("download?number=0&name=../marks.json", 400),
        ("picture?position=30&side=64", 422),
        ("picture?position=0&side=99999", 422),
        ("picture?position=x&side=64", 400),
        ("pixel?position=0&half=0&x=inf&y=nan", 400),
        ("records?count=10&sort=loss", 422),
        ("records?count=1000000", 422),
    ],
)
def test_a_wrong_request_is_refused(browser, capfd, name, status):
    assert request(browser.url, name)[0] == status
    assert capfd.readouterr() == ("", "")


@needs_proc
def test_it_listens_on_loopback_only(browser):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    port = f":{urlsplit(browser.url).port:04X}"
    assert [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"] == [
        f"0100007F{port}"
    ]


def test_each_server_has_its_own_token_and_ends(browser):
    with caffedb.Reader("db") as db:
        other = caffedb.browse(db[5:8])
    assert urlsplit(other.url).path != urlsplit(browser.url).path
    assert shown(other, "name") == ["bird/5.png", "cat/6.png", "dog/7.png"]
    assert f'<iframe src="{other.url}"' in other._repr_html_()
    parts = urlsplit(other.url)
    with closing(HTTPConnection(parts.netloc)) as kept_open:
        for status in (200, 410):
            kept_open.request("GET", f"{parts.path}database")
            with kept_open.getresponse() as response:
                assert (response.status, bool(response.read())) == (status, True)
            other.close()
    with pytest.raises(ConnectionError):
        request(other.url)


@pytest.mark.parametrize(
    ("has_screen", "in_notebook", "asked", "opens"),
    [
        (True, False, None, True),
        (True, True, None, False),
        (True, False, False, False),
        (False, True, True, True),
    ],
)
def test_when_it_opens_the_page(settings, monkeypatch, has_screen, in_notebook, asked, opens):
    monkeypatch.setenv("DISPLAY", ":0" * has_screen)
    if in_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with caffedb.browse(write_pets(), open=asked) as first, caffedb.browse("db", open=True) as last:
        opened = {settings.get(timeout=60) for _ in range(1 + opens)}
    assert opened == {last.url, *[first.url] * opens}
    assert settings.empty()


def test_what_the_command_refuses(cli):
    write_images("colours", pixels(2, 3, 4, 4), [0, 1])
    cli.refuses("browse", "colours", saying=["--stored-order"])
    cli.refuses("browse", write_images("empty", [], []), saying=["no records"])
    cli.refuses("browse", write_lmdb("other", [(b"a", b"text")]), saying=["Datum"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli.refuses("browse", write_pets(), "--port", taken.getsockname()[1], saying=["--port"])


@needs("signals")
def test_the_command_serves_until_ctrl_c():
    command = [sys.executable, "-m", "caffedb", "browse", write_pets(), "--no-open"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            assert request(server.stdout.readline().strip())[0] == 200
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate()[1]
    assert server.returncode == 0


def test_filters_and_orders(browser):
    assert shown(browser, label="0,2", search="/1") == [11, 12, 14, 15, 17, 18]
    assert shown(browser, search="BIRD\\2") == [2, 20, 23, 26, 29]
    assert shown(browser, search="00000007_dog/7.png") == [7]
    assert (shown(browser, search="0000"), shown(browser, search="00000007")) == ([], [7])
    shuffled = shown(browser, shuffle=3)
    assert sorted(shuffled) == [*range(30)] != shuffled != shown(browser, shuffle=4)
    assert ask(browser, "locate", shuffle=3, position=9)["index"] == shuffled.index(9)
    assert ask(browser, "locate", label=1, position=9)["index"] is None


def test_the_summary_counts_around_damage():
    images = [pixels(1, 4 + n, 20, seed=n) for n in range(6)]
    with caffedb.Writer("db", class_names=["a", "b", "none"]) as out:
        for image, label in zip([*images, images[0]], [0, 0, 1, 1, 0, 0, 1], strict=True):
            out.write(image, label)
    damage("db", images[1])
    with caffedb.browse("db") as browser:
        summary = ask(browser, "summary")
        assert summary["label"]["bars"] == [[0, "a", 3], [1, "b", 3], [2, "none", 0]]
        assert (summary["heights"], summary["widths"]) == ([4, 6.5, 9], [20, 20, 20])
        assert shown(browser, label=summary["damaged"][0]) == [1]
        assert "checksum" in ask(browser, "record", position=1)["error"]
        assert shown(browser, mode="duplicates") == [0, 6]


def test_twins_whose_labels_or_classes_differ_come_first():
    images, masks = pixels(3, 1, 16, 16)[[0, 1, 2, 0, 1, 2]], np.zeros((6, 16, 16), "u1")
    images[4] = images[4, :, :, ::-1]
    masks[5, 0, 0] = 1
    caffedb.build(sources.arrays(images, [0, 0, 0, 0, 1, 0]), "db")
    caffedb.build(sources.arrays(images, masks), "x", labels_out="y")
    with caffedb.browse("db") as labelled, caffedb.browse("x") as masked:
        assert shown(labelled, mode="duplicates") == [0, 3, 2, 5]
        assert shown(labelled, mode="duplicates", near=1) == [1, 4, 0, 3, 2, 5]
        assert shown(labelled, "disagrees", mode="duplicates", near=1)[::2] == [True, False, False]
        assert shown(labelled, mode="duplicates", near=1, label=1) == [1, 4]
        assert shown(masked, mode="duplicates", near=1) == [2, 5, 0, 3, 1, 4]
        assert shown(masked, mode="duplicates") == [2, 5, 0, 3]


def test_the_classes_of_masks():
    masks = np.zeros((2, 6, 6), "u1")
    masks[0, 1, 4], masks[1] = 1, pixels(6, 6) % 3
    source = sources.arrays(pixels(2, 1, 6, 6), masks, class_names=["road", "car", "sky"])
    caffedb.build(source, "x", labels_out="y")
    damage("y", masks[1])
    with caffedb.browse("x") as browser:
        bars = ask(browser, "summary")["shows"]["bars"]
        assert bars == [[0, "road", 1], [1, "car", 1], [2, "sky", 0]]
        assert (
            ask(browser, "pixel", position=0, half=0, x=0.7, y=0.2)["values"][-1] == "class 1 car"
        )


def test_a_number_that_several_keys_share_is_part_of_their_names():
    keys = [b"00000017_0.png", b"00000017_1.png"]
    write_lmdb("db", [(key, datum_bytes(pixels(1, 2, 2), 0)) for key in keys])
    with caffedb.browse("db") as browser:
        assert shown(browser, "name") == [key.decode() for key in keys]


def picture(browser, query):
    return np.asarray(Image.open(io.BytesIO(request(browser.url, f"picture?{query}")[1])))


def test_bands_and_a_range():
    image = np.float32(pixels(5, 16, 16)) * 4 - 100
    write_images("db", [image], [0])
    with caffedb.browse("db") as browser:
        chosen = picture(browser, "position=0&side=16&bands0=4+0+2&low0=-100&high0=920")
        assert_same(chosen, pixels(5, 16, 16)[[4, 0, 2]].transpose(1, 2, 0))
        narrow = picture(browser, "position=0&side=16&bands0=3&low0=0&high0=255")
        assert_same(narrow[..., 0], np.uint8(image[3].clip(0, 255)))
        found = ask(browser, "pixel", position=0, half=0, x=1, y=0.26)
        assert found["values"] == [f"band {n} {image[n, 4, 15]}" for n in range(5)]


@needs("writing to a mapped file")
def test_a_database_that_is_written_to_gives_an_error():
    with caffedb.browse(write_images("db", pixels(9, 1, 4, 4), range(9))) as browser:
        with lmdb.open("db") as env, env.begin(write=True) as txn:
            txn.delete(b"00000003")
        status, body, _ = request(browser.url, "records?count=9")
        assert (status, b"something wrote to the database" in body) == (422, True)
