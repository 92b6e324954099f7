"""Look through a database in a web browser, and mark what is wrong in it."""

import copy
import os
import sys
import threading
import webbrowser

from caffedb._dataset.opening import whole_dataset_of
from caffedb._options import with_options
from caffedb._options.tools import BrowseOptions
from caffedb._tools.browse.api import Api
from caffedb._tools.browse.columns import read_columns
from caffedb._tools.browse.server import Server
from caffedb.errors import DataError
from caffedb.reader import Database, Reader


class Browser:
    """This is the server that `caffedb.browse` has started. A notebook shows its page.

    It runs until it is closed or Python ends. A `with` block closes it.
    """

    url: str
    """The address of the page. Anyone on this machine who has it can see the records."""

    def __init__(self, api: Api, port: int) -> None:
        self._api, self._server = api, Server(api, port)
        self.url = self._server.url

    def close(self) -> None:
        """Stop the server, and let go of the database's files. The marks are already saved."""
        if not self._server.is_closed:
            self._server.close()
            self._api.close()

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


@with_options(BrowseOptions)
def browse(database: Database, options: BrowseOptions) -> Browser:
    """Serve a page on which to look through a database and mark its mistakes. It does not block.

    database: a path, several paths, or a Reader or any selection of one. It is never changed.

    `columns` is a dict or a data frame with a number or a text for each record under each name, or
    the path of a table. The values are in the records' order, unless a column or the index has
    keys, files or positions.

    The server listens on 127.0.0.1 only, and answers only requests with the token in its address.
    """
    data = whole_dataset_of(
        database,
        options.targets,
        no_targets=options.no_targets,
        stored_order=options.stored_order,
        makes_pictures=True,
    )
    if not data:
        raise DataError(f"{data.name}: the database has no records to show")
    if isinstance(database, Reader) or isinstance(options.targets, Reader):
        data = copy.deepcopy(data)  # This opens the files again, so that a Reader may be closed.
    columns = read_columns(options.columns, data, options.list_encoding)
    browser = Browser(Api(data, columns), options.port)
    if options.open or (options.open is None and _has_a_screen()):
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[browser.url], daemon=True).start()
    return browser


def _has_a_screen() -> bool:
    """Tell whether a window can open. Otherwise a text browser would take over the terminal."""
    is_named = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return "ipykernel" not in sys.modules and (is_named or sys.platform in ("win32", "darwin"))
