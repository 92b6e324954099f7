"""Serve the page's files and its answers over HTTP, to this machine and one token only."""

import json
import re
import secrets
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from caffedb._tools.browse.api import Api
from caffedb._tools.browse.scans import Pending
from caffedb._util.wording import option, printable
from caffedb.errors import Error, StorageError, UsageError

_LOOPBACK = "127.0.0.1"
# Any port, since SSH may forward another one. Another name could be a site that points here.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_MOST_BODY_BYTES = 1 << 20
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(ThreadingTCPServer):
    """This HTTP server runs on a thread from the moment when it is made."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would share a port that is in use.
    request_queue_size = 64

    def __init__(self, api: Api, port: int) -> None:
        self.api, self.token, self.is_closed = api, secrets.token_urlsafe(24), False
        page = resources.files(__package__) / "page"
        self.files = {file.name: file.read_bytes() for file in page.iterdir()}
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise StorageError(
                f"cannot listen on port {port} ({error.strerror}); give another {option('port')}, "
                "or none"
            ) from None
        # A cookie would go to every port of this machine, and not into a notebook's frame.
        self.url = f"http://{_LOOPBACK}:{self.server_address[1]}/{self.token}/"
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self.is_closed = True
        self.shutdown()
        self.server_close()

    def handle_error(self, *details: Any) -> None:
        """Ignore a page that hangs up as it scrolls on, and reads that closing has ended."""
        if not (self.is_closed or isinstance(sys.exc_info()[1], ConnectionError)):
            super().handle_error(*details)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 60, True

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since the library never prints and each line would have the token."""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        if not _LOCAL_HOST.fullmatch(self.headers.get("Host", "").lower()):
            self._refuse(HTTPStatus.FORBIDDEN, "Open this page under 127.0.0.1 or localhost.")
        elif not (slash and secrets.compare_digest(token.encode(), self.server.token.encode())):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that caffedb has printed.")
        elif self.server.is_closed:
            self._refuse(HTTPStatus.GONE, "This server has been closed.")
        elif self.command == "GET" and (name := name or "index.html") in self.server.files:
            self._send(HTTPStatus.OK, self.server.files[name], _TYPES[name.rpartition(".")[2]])
        elif (self.command, name) in self.server.api.routes:
            self._answer(name, query)
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is nothing at this address.")

    do_POST = do_GET

    def _answer(self, name: str, query: str) -> None:
        try:
            if self.command == "POST":
                size = int(self.headers.get("Content-Length", 0))
                if not 0 <= size <= _MOST_BODY_BYTES:
                    raise UsageError("the request is too long")
                query = self.rfile.read(size).decode()
            answer = self.server.api.routes[self.command, name](dict(parse_qsl(query)))
        except Pending as pending:
            answer = {"pending": pending.state}
        except (Error, MemoryError) as error:
            return self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, str(error) or "out of memory")
        except (ValueError, LookupError, OverflowError) as error:  # People edit the address.
            return self._refuse(HTTPStatus.BAD_REQUEST, f"the address has a wrong value: {error}")
        if isinstance(answer, tuple):
            return self._send(HTTPStatus.OK, *answer)
        return self._send(HTTPStatus.OK, json.dumps(answer).encode(), "application/json")

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        self.close_connection = True  # The rest of the request may be unread.
        self._send(status, printable(cause).encode(), "text/plain")

    def _send(self, status: HTTPStatus, body: bytes, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close" if self.close_connection else "keep-alive")
        for header in _HEADERS.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
