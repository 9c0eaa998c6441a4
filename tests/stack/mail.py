"""A loopback mail server for Alertmanager to send to."""

import base64
import email
import email.policy
import socketserver
import threading
from contextlib import contextmanager


class _Mail(socketserver.StreamRequestHandler):
    def handle(self):
        login = None
        self.wfile.write(b"220 mock\r\n")
        for line in self.rfile:
            verb, reply = line[:4].upper(), b"250 ok"
            if verb == b"EHLO":
                reply = b"250-mock\r\n250 AUTH PLAIN"
            elif verb == b"AUTH":
                login, reply = base64.b64decode(line.split()[2]).decode().split("\0")[1:], b"235 ok"
            elif verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(lambda: self.rfile.readline() or b".\r\n", b".\r\n"))
                self.server.received.append((login, email.message_from_bytes(text, policy=email.policy.default)))
            elif verb == b"QUIT":
                reply = b"221 bye"
            self.wfile.write(reply + b"\r\n")


@contextmanager
def smtp():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Mail) as server:
        server.daemon_threads, server.received = True, []
        server.address = "{}:{}".format(*server.server_address)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
