"""Against a server on loopback. No public address is ever contacted."""

import hashlib
import http.server
import os
import threading
from pathlib import Path

import pytest

import caffedb
from caffedb._tools import download

from support import native

CONTENT = bytes(range(256)) * 1000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        kind = self.path.split("/")[1]
        if kind == "flaky":
            kind = "cut" if len(self.server.asked) == 1 else "good"
        if kind == "silent":
            self.server.finished.wait(5)
            return
        body = {"good": CONTENT, "cut": CONTENT[:1000]}.get(kind, b"<html>Sorry</html>")
        self.send_response({"moved": 302, "gone": 404}.get(kind, 200))
        self.send_header("Location", "/good/file.gz")
        self.send_header("Content-Length", len(CONTENT if kind == "cut" else body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.finished = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        mirrors = (f"{server.url}/gone", f"{server.url}/good/")
        dataset = download.Dataset(mirrors, {"file.gz": hashlib.md5(CONTENT).hexdigest()})
        monkeypatch.setattr(download, "DATASETS", {"mnist": dataset})
        monkeypatch.setattr(download, "PAUSES_SECONDS", (0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_the_next_mirror_and_no_second_download(cli, server):
    assert cli("download", "mnist", "new/dir").out == native("Downloaded new/dir/file.gz\n")
    assert cli("download", "mnist", "new/dir").out == native("Already have new/dir/file.gz\n")
    assert server.asked == ["/gone/file.gz", "/good/file.gz"]
    assert os.listdir("new/dir") == ["file.gz"]
    assert Path("new/dir/file.gz").read_bytes() == CONTENT


@pytest.mark.parametrize("kind", ["moved", "flaky"])
def test_redirects_and_retries_replace_a_bad_file(cli, server, kind):
    Path("file.gz").write_bytes(CONTENT[:5])
    assert (
        "not the published file"
        in cli("download", "mnist", ".", "--mirror", f"{server.url}/{kind}").err
    )
    assert Path("file.gz").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("kind", "words"),
    [("cut", "cut short"), ("gone", "404"), ("page", "MD5"), ("silent", "no answer")],
)
def test_failures_leave_nothing(cli, server, monkeypatch, kind, words):
    if kind == "silent":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.3)
    cli.refuses(
        "download",
        "mnist",
        "dir",
        "--mirror",
        f"{server.url}/{kind}",
        saying=["dir/file.gz", words],
    )
    assert set(server.asked) == {f"/{kind}/file.gz"}


def test_from_python(server):
    for _ in range(2):
        assert caffedb.download("mnist", "dir", mirror=f"{server.url}/good") == [
            Path("dir/file.gz")
        ]
    assert server.asked == ["/good/file.gz"]
    with pytest.raises(caffedb.UsageError, match="mnist"):
        caffedb.download("imagenet", "dir")
