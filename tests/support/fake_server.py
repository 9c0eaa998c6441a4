"""The HTTP server behind every stand-in in the tests. It needs only the standard library."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer, ThreadingUnixStreamServer
from urllib.parse import parse_qsl

NOT_FOUND = 404, {"detail": "Not Found"}


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # with the query string
    headers: Message  # ignores letter case; a missing header is None
    body: bytes

    @property
    def route(self):
        return self.path.partition("?")[0]

    @property
    def query(self):
        return self.path.partition("?")[2]

    @property
    def params(self):
        """The query string's fields, and those of a posted form."""
        is_form = self.headers.get_content_type() == "application/x-www-form-urlencoded"
        return dict(parse_qsl(self.query) + parse_qsl(self.body.decode() if is_form else ""))

    @property
    def json(self):
        return json.loads(self.body or "null")


class FakeServer:
    """Serves on loopback inside a `with` block, and keeps every request in `received`.

    `routes` maps a path to a reply, and `otherwise` answers the rest; both may be changed while it serves. A reply is a
    body, (status, body), (status, body, headers), or a function of the Request that returns one of those. A body is
    text, bytes or data to send as JSON. `tls` is a server's SSLContext.
    """

    def __init__(
        self, routes=(), *, otherwise=NOT_FOUND, host="127.0.0.1", port=0, tls=None, unix_socket=None, keep_alive=False
    ):
        self.routes, self.otherwise, self.received = dict(routes), otherwise, []
        self.host, self.port, self.keep_alive = host, port, keep_alive
        self._tls, self._unix_socket = tls, unix_socket

    def __enter__(self):
        if self._unix_socket:
            self._server = ThreadingUnixStreamServer(str(self._unix_socket), _Handler)
            self.url = f"unix://{self._unix_socket}"
        else:
            self._server = _TcpServer((self.host, self.port), _Handler)
            self.port = self._server.server_address[1]
            self.address = f"{self.host}:{self.port}"
            self.url = f"{'https' if self._tls else 'http'}://{self.address}"
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self._server.fake, self._server.daemon_threads = self, True
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def asked(self, route):
        return [request for request in self.received if request.route == route]

    def reply_to(self, request):
        """The status, body and headers."""
        self.received.append(request)
        reply = self.routes.get(request.route, self.otherwise)
        reply = reply(request) if callable(reply) else reply
        status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
        if isinstance(body, str | bytes):
            data, content_type = body.encode() if isinstance(body, str) else body, "text/plain; version=0.0.4"
        else:
            data, content_type = json.dumps(body).encode(), "application/json"
        return status, data, {"Content-Type": content_type, "Content-Length": str(len(data)), **dict(*headers)}


class _TcpServer(ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        self.protocol_version = "HTTP/1.1" if self.server.fake.keep_alive else "HTTP/1.0"
        with suppress(OSError):  # a client that gives up is part of some tests
            super().handle()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, data, headers = self.server.fake.reply_to(Request(self.command, self.path, self.headers, body))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
