"""A webhook on loopback that keeps what Alertmanager sends it."""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tokenpager.live.server import Handler, Server


@dataclass(frozen=True)
class Notification:
    receiver: str  # page, ticket or watchdog
    status: str  # firing or resolved
    group_key: str
    alerts: tuple[Mapping[str, Any], ...]
    at: float  # Unix time

    @property
    def subjects(self) -> list[Mapping[str, Any]]:
        """Without the bystanders: Prometheus repeats a resolved alert for 15 minutes, so a new page may list one."""
        return [alert for alert in self.alerts if alert["status"] == self.status]

    @property
    def names(self) -> list[str]:
        return sorted(alert["labels"]["alertname"] for alert in self.subjects)


@dataclass(frozen=True)
class Inbox:
    url: str
    received: list[Notification]

    def of(self, receiver: str, status: str = "firing") -> list[Notification]:
        return [found for found in self.received if (found.receiver, found.status) == (receiver, status)]

    @property
    def receivers(self) -> dict[str, Any]:
        """A spec's `receivers`, all delivering here."""
        return {name: {"webhook_configs": [{"url": self.url}]} for name in ("page", "ticket", "watchdog")}


@contextmanager
def open_inbox() -> Iterator[Inbox]:
    received: list[Notification] = []

    class Webhook(Handler):
        def do_POST(self) -> None:
            try:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                alerts = tuple(body["alerts"])
                received.append(Notification(body["receiver"], body["status"], body["groupKey"], alerts, time.time()))
            except (KeyError, TypeError, ValueError):
                self.send_error(400, "not a notification from Alertmanager")
                return
            self.send_response(204)
            self.end_headers()

    with Server("127.0.0.1", 0, Webhook) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield Inbox(f"http://127.0.0.1:{server.server_address[1]}/", received)
        finally:
            server.shutdown()
