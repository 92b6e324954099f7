"""Asking the server of `browse` as its page does."""

import http.client
import json
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np

import caffedb

from support import pixels, words_of

NAMES = ["cat", "dog", "bird"]


def write_pets(path="db", count=30, seed=0, **options):
    """The labels go 0, 1, 2, 0, and the keys are as those of a folder."""
    with caffedb.Writer(path, class_names=NAMES, **options) as out:
        for number, image in enumerate(pixels(count, 1, 8, 8, seed=seed)):
            out.write(image, number % 3, key=f"{number:08}_{NAMES[number % 3]}/{number}.png")
    return path


def request(url, name="", body=None, headers=None):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        connection.request(
            "GET" if body is None else "POST", parts.path + name, body, headers or {}
        )
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def ask(browser, route, /, **query):
    """Waits for what needs a pass over the records."""
    is_change = route in ("mark", "undo")
    for _ in range(6000):
        address = route if is_change else f"{route}?{urlencode(query)}"
        status, body, _ = request(browser.url, address, urlencode(query) if is_change else None)
        assert status == 200, body
        if "pending" not in (answer := json.loads(body)):
            return answer
        time.sleep(0.01)
    raise AssertionError(f"{route} is still pending")


def shown(browser, field="position", **query):
    return [record[field] for record in ask(browser, "records", count=500, **query)["records"]]


def mark(browser, positions, value):
    given = {} if value is None else {"mark": value}
    return ask(browser, "mark", positions=",".join(map(str, np.ravel(positions))), **given)


def apply_marks(cli, browser):
    for database in ask(browser, "corrections")["databases"]:
        cli(*words_of(database["command"])[1:])


def damage(path, image):
    """Flips a bit in the record that has these bytes."""
    file = Path(path, "data.mdb")
    content = bytearray(file.read_bytes())
    content[content.index(bytes(image))] ^= 1
    file.write_bytes(content)
