"""What our HTTP servers share: the probe's, the viewer's and the demo's webhook."""

import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from tokenpager.errors import UserError


class Handler(BaseHTTPRequestHandler):
    def handle(self) -> None:
        # A load balancer hangs up once it has the status, and a page when its time range changes.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingTCPServer):
    """Not HTTPServer, which looks up the host's name first. That can take seconds."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, host: str, port: int, handler: type[Handler], setting: str = "--listen") -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), handler)
        except (OSError, TypeError) as error:
            problem = f"cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}"
            raise UserError(f"{problem}; choose another address with {setting}") from None
