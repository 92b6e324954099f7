"""Looking through a database in a web browser, and marking what is wrong in it."""

import copy
import os
import sys
import threading
import webbrowser
from collections.abc import Mapping
from typing import Any

from caffedb._tools.browse.answers import Answers
from caffedb._tools.browse.columns import columns_of
from caffedb._tools.browse.server import Server
from caffedb._util.checks import check_whole
from caffedb._util.files import StrPath
from caffedb.errors import DataError
from caffedb.reader import Database, Reader, whole_dataset_of


class Browser:
    """The server that `caffedb.browse` has started. A notebook shows its page.

    It runs until it is closed or Python ends. A `with` block closes it.
    """

    url: str
    """The address of the page. Anyone on this machine who has it can see the records."""

    def __init__(self, answers: Answers, port: int) -> None:
        self._answers, self._server = answers, Server(answers, port)
        self.url = self._server.url

    def close(self) -> None:
        """Stop the server, and let go of the database's files. The marks are already saved."""
        if not self._server.is_closed:
            self._server.close()
            self._answers.close()

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<caffedb.Browser at {self.url}>"

    def _repr_html_(self) -> str:
        return (
            f'<iframe src="{self.url}" title="caffedb" allow="clipboard-write" '
            'style="width: 100%; height: 640px; border: 1px solid #8884"></iframe>'
            f'<a href="{self.url}" target="_blank" rel="noreferrer">Open in a new tab</a>'
        )


def browse(
    database: Database,
    *,
    columns: Mapping[str, Any] | StrPath | None = None,
    port: int = 0,
    open: bool | None = None,
    targets: Database | None = None,
    no_targets: bool = False,
    stored_order: str | None = None,
    list_encoding: str | None = None,
) -> Browser:
    """Serve a page on which to look through a database and mark its mistakes. It does not block.

    database: a path, several paths, or a Reader or any selection of one. It is never changed.
    columns: your own values to show, sort and filter by, such as a loss. It is a dict or a data
        frame with a number or a text for each record under each name, or the path of a table.
        They are in the records' order, unless a column or the index has keys, files or positions.
    port: the port to listen on. By default a free one is taken.
    open: whether to open the page in a web browser. By default it is, unless this is a notebook or
        there is no screen.
    targets: a label database with the same keys, unless the images were built with it.
    no_targets: show only the images.
    stored_order: "rgb" or "bgr", for a database that does not record the order of its colours.
    list_encoding: the encoding of the table of columns, if it is not Unicode.

    The server listens on 127.0.0.1 only, and answers only requests with the token in its address.
    """
    port = check_whole("port", port, most=65535)
    data = whole_dataset_of(
        database, targets, no_targets=no_targets, stored_order=stored_order, makes_pictures=True
    )
    if not data:
        raise DataError(f"{data.name}: the database has no records to show")
    if isinstance(database, Reader) or isinstance(targets, Reader):
        data = copy.deepcopy(data)  # This opens the files again, so that a Reader may be closed.
    browser = Browser(Answers(data, columns_of(columns, data, list_encoding)), port)
    if _has_a_screen() if open is None else open:
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[browser.url], daemon=True).start()
    return browser


def _has_a_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    is_named = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return "ipykernel" not in sys.modules and (is_named or sys.platform in ("win32", "darwin"))
